//! Finds the grants that would have let all of a run's blocks through, if they are safe to name.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Ledger;
use crate::config::advised::Advised;
use crate::config::{Adviser, NetworkMode, Policy};
use crate::fence::events::Block;
use crate::rules::paths::is_within;
use crate::rules::{Action, Endpoint, Rule, Verdict};
use crate::sys::paths::{is_full_folder, looks_like_file};
use crate::text;

const MOST_GRANTS: usize = 8;
pub const MOST_HOSTS: usize = 16;
/// More deletions than any tool's own clean-up is likely to need.
const RUNAWAY: u64 = 10;

#[derive(Debug, PartialEq, Eq)]
pub enum Advice {
    /// A delete ran away. Granting it would be the accident.
    Runaway,
    Grant(Vec<PathBuf>),
    /// The targets have these default protections.
    Unprotect(BTreeSet<&'static str>),
    /// The targets are elsewhere in the checkout with this top.
    WidenRoot(PathBuf),
    None,
}

pub fn advise(ledger: &Ledger, policy: &Policy) -> Advice {
    let entries = ledger.real.in_order();
    let outside: Vec<(&Block, &Path)> = entries
        .iter()
        .filter(|(block, _)| block.rule == Rule::Outside)
        .filter_map(|(block, _)| Some((*block, block.target.path()?)))
        .collect();
    let wipes = |&(block, path): &(&Block, &Path)| {
        // A file that is granted by itself can be written, and not deleted.
        let is_granted = || policy.judge(Action::Write, path).refusal().is_none();
        block.action == Action::Delete && is_precious(path, policy) && !is_granted()
    };
    let is_gits_work =
        |(block, _): &(&Block, &Path)| block.action != Action::Delete || block.program == "git";
    let is_checkout = super::git::deletes_only_its_own(ledger) && outside.iter().all(is_gits_work);
    let adviser = Adviser::new(policy);
    let deleted = outside.iter().filter(|(block, _)| block.action == Action::Delete);
    let caches: BTreeSet<_> = deleted.map(|(_, path)| adviser.cache_holding(path)).collect();
    let cleans_one_cache = caches.len() == 1
        && !caches.contains(&None)
        && ledger.real.omitted == 0
        && entries
            .iter()
            .all(|(block, _)| block.rule == Rule::Outside || block.action != Action::Delete);
    // In an audit a tool gets far enough to delete its own scratch files.
    let is_many =
        ledger.deletions() >= RUNAWAY && !policy.rules.is_audit || outside.iter().any(wipes);
    if ledger.has_runaway_delete() || is_many && !is_checkout && !cleans_one_cache {
        return Advice::Runaway;
    }
    // A grant would open to untrusted code what the profile has closed.
    if policy.profiles.iter().any(|profile| profile.is_private) {
        return Advice::None;
    }
    if let Some(store) = outside.iter().find_map(|(block, path)| jj_store(block, path))
        && policy.admitted.lock_on("writable").is_none()
    {
        return Advice::Grant(store);
    }
    let top = policy.project.top();
    if top != policy.root() && outside.iter().any(|(_, path)| is_within(path, top)) {
        return Advice::WidenRoot(top.to_owned());
    }
    let mut seen = HashMap::new();
    let mut wanted = Vec::<PathBuf>::new();
    for (block, path) in &outside {
        // Whoever has switched the default profiles off wants to name folders instead.
        let by_profile = || {
            let name = crate::config::that_would_allow(path, &policy.profiles, &policy.host);
            name.is_some_and(|name| policy.profiles.iter().all(|profile| profile.name != name))
        };
        // Of a flood in one folder, the first few stand for all.
        let tries = seen.entry(path.parent()).or_insert(0);
        *tries += 1;
        if *tries <= 2 * MOST_GRANTS
            && !wanted.iter().any(|have| is_within(path, have))
            && !by_profile()
        {
            (ledger.real.kept[block].grant_then.clone())
                .unwrap_or_else(|| adviser.grant_for(block.action, path))
                .into_iter()
                .for_each(|grant| add_to_cover(&mut wanted, grant));
        }
    }
    if wanted.len() > MOST_GRANTS {
        let parents = std::mem::take(&mut wanted)
            .into_iter()
            .filter_map(|path| Some(path.parent()?.to_owned()));
        parents
            .filter(|at| adviser.is_safe_to_name(at))
            .for_each(|at| add_to_cover(&mut wanted, at));
    }
    if (1..=MOST_GRANTS).contains(&wanted.len()) && policy.admitted.lock_on("writable").is_none() {
        return Advice::Grant(wanted);
    }
    let lifted_by = |block: &Block| match policy.judge(block.action, block.target.path()?) {
        Verdict::Protected(protection) if block.action != Action::Delete => protection.name,
        _ => None,
    };
    let names: BTreeSet<_> = entries.iter().filter_map(|(block, _)| lifted_by(block)).collect();
    if names.is_empty() || policy.admitted.lock_on("unprotect").is_some() {
        Advice::None
    } else {
        Advice::Unprotect(names)
    }
}

/// A second workspace of jj keeps its history in the first. These folders hold that, and no config or hook.
fn jj_store(block: &Block, path: &Path) -> Option<Vec<PathBuf>> {
    let is_store = |above: &&Path| {
        block.program == "jj"
            && above.file_name().is_some_and(|name| name == ".jj" || name == ".git")
    };
    let top =
        path.ancestors().find(is_store)?.parent().filter(|top| top.join(".jj/repo").is_dir())?;
    let own = ["index", "op_heads", "op_store", "store", "workspace_store"]
        .map(|name| top.join(".jj/repo").join(name));
    let gits = ["objects", "refs"].map(|name| top.join(".git").join(name));
    Some(own.into_iter().chain(gits).filter(|folder| folder.is_dir()).collect())
}

/// Keeps a list free of grants that lie in another.
pub fn add_to_cover(cover: &mut Vec<PathBuf>, grant: PathBuf) {
    if !cover.iter().any(|have| is_within(&grant, have)) {
        cover.retain(|have| !is_within(have, &grant));
        cover.push(grant);
    }
}

/// With a slash after a missing folder that would be taken for a file.
pub fn spelled(grant: &Path) -> PathBuf {
    if looks_like_file(grant) && !grant.exists() { grant.join("") } else { grant.to_owned() }
}

pub fn allow_line(wanted: &Advised, policy: &Policy) -> String {
    let paths = wanted.paths.iter().map(|grant| {
        let slash = if grant.as_os_str().as_encoded_bytes().ends_with(b"/") { "/" } else { "" };
        let grant: PathBuf = grant.components().collect();
        format!(" {}{slash}", text::quote_path(&grant, policy.host.home.as_deref()))
    });
    let hosts = wanted.hosts.iter().map(|host| format!(" --host {}", text::quote(host)));
    format!("fenced allow{}", paths.chain(hosts).collect::<String>())
}

/// The refused hosts that listing would help.
pub fn hosts_to_allow(ledger: &Ledger, policy: &Policy, most: usize) -> Vec<String> {
    let entries = ledger.real.in_order();
    let refused = entries
        .iter()
        .filter(|(block, _)| block.rule == Rule::Network)
        .filter_map(|(block, _)| block.target.host());
    let mut hosts = Vec::new();
    for entry in refused.filter(|to| !policy.lists_exactly(to)).filter_map(Endpoint::advisable) {
        hosts.extend(Some(entry.short()).filter(|host| !hosts.contains(host)));
    }
    let helps = policy.run.network.value == NetworkMode::Hosts
        && policy.admitted.lock_on("hosts").is_none()
        && !went_for_credentials(ledger, policy);
    hosts.truncate(if helps { most } else { 0 });
    hosts
}

/// Whether the run tried to read a known store of keys or tokens.
pub fn went_for_credentials(ledger: &Ledger, policy: &Policy) -> bool {
    let adviser = Adviser::new(policy);
    let mut reads = ledger.real.kept.keys().filter(|block| block.action == Action::Read);
    reads.any(|block| block.target.path().is_some_and(|path| adviser.is_credential(path)))
}

/// Whether deleting it looks like an accident. Tools clean up only in hidden folders of their own.
pub fn is_precious(path: &Path, policy: &Policy) -> bool {
    let known = [policy.project.top().parent(), policy.host.home.as_deref()];
    let rest = known
        .into_iter()
        .flatten()
        .find_map(|folder| path.strip_prefix(folder).ok())
        .unwrap_or(path);
    let is_tools = |name: &OsStr| {
        name != ".git" && name.as_encoded_bytes().starts_with(b".") || name == "Library"
    };
    is_full_folder(path) || !rest.parent().is_some_and(|folder| folder.iter().any(is_tools))
}
