//! Turns a policy into Seatbelt rules. It looks at nothing but the policy.
//!
//! Seatbelt has three rules of precedence: the last match wins, a rule with no filter is only a
//! fallback, and a specific operation beats its wildcard. So that a profile means the same under
//! any reading, grants come first, every rule has a filter, and no specific operation is granted
//! where a wildcard is denied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::policy::paths::is_within;
use crate::policy::{Grant, Kind, Policy, Protection, Reach, Source, is_abstract};

pub const SAMPLE: &str = r"\.sample$";
pub const SUBMODULE_HOOK: &str = r"/modules/.+/hooks/[^/]+$";
/// A branch may be called `hooks/x`.
pub const SUBMODULE_REF: &str = r"/modules/.+/refs/";

const WRITE: &str = "file-write*";
const DATA: &str = "file-write-data";
const CREATE: &str = "file-write-create";
/// Deleting, and also renaming away.
const UNLINK: &str = "file-write-unlink";
const CONNECT: &str = "network-outbound";
const SERVERS_IN_TEMP: [&str; 6] =
    ["com.apple.launchd.", "nvim.", "podman", "tmux-", "vscode-", "zellij-"];

pub struct Rule {
    pub allows: bool,
    pub operations: &'static [&'static str],
    /// All of them have to match.
    pub filters: Vec<Filter>,
}

pub enum Filter {
    Subpath(PathBuf),
    Literal(PathBuf),
    Prefix(PathBuf),
    /// Never built from a user's path, which would need a second layer of escaping.
    Regex(&'static str),
    Folder,
    Not(Box<Filter>),
}

pub fn generate(policy: &Policy) -> Vec<Rule> {
    // The base profile has this system's devices.
    let grants: Vec<_> =
        policy.grants.iter().filter(|grant| grant.source != Source::Device).collect();
    let mut rules: Vec<_> = grants.iter().filter_map(|grant| allow(grant, policy)).collect();
    rules.extend(policy.protections.iter().flat_map(protect));

    // Rules match names, so moving a folder would carry a protected path out from under its rule.
    let is_granted = |path: &&Path| grants.iter().any(|grant| is_within(path, &grant.path));
    let above: BTreeSet<_> = policy
        .protections
        .iter()
        .flat_map(|found| found.path.ancestors().skip(1).filter(is_granted))
        .collect();
    for folder in &above {
        rules.push(deny(&[UNLINK], vec![literal(folder)]));
        if grants.iter().all(|grant| grant.reach != Reach::Tree || grant.path != *folder) {
            rules.push(deny(&[CREATE, DATA], vec![literal(folder), not(Filter::Folder)]));
        }
    }
    // A granted place cannot itself be removed, unless another grant holds it.
    for top in grants.iter().filter(|grant| matches!(grant.reach, Reach::Tree | Reach::File)) {
        if !above.contains(&*top.path) && !grants.iter().any(|grant| grant.holds(&top.path)) {
            rules.push(deny(&[UNLINK], vec![literal(&top.path)]));
        }
    }
    rules
        .extend(policy.hidden.iter().map(|at| deny(&["file-read-data"], vec![subpath(&at.value)])));
    rules.extend(sockets(policy));
    rules
}

/// Seatbelt cannot tell who made a socket, and test runners make theirs in temp. So temp is open,
/// apart from the servers that are known to live there. Here a later rule overrides an earlier one.
fn sockets(policy: &Policy) -> Vec<Rule> {
    let reach = |filters| Rule { allows: true, operations: &[CONNECT], filters };
    let mut rules = Vec::new();
    for temp in policy.grants.iter().filter(|grant| grant.source == Source::Temp) {
        let exceptions = temp.except.iter().map(|entry| not(subpath(entry)));
        rules.push(reach([subpath(&temp.path)].into_iter().chain(exceptions).collect()));
        if policy.own_temp.as_ref() != Some(&temp.path) {
            let starts = SERVERS_IN_TEMP.iter().map(|start| as_matched(&temp.path.join(start)));
            rules.extend(starts.map(|start| deny(&[CONNECT], vec![Filter::Prefix(start)])));
        }
    }
    let listed = policy.sockets.iter().map(|socket| &socket.value).filter(|at| !is_abstract(at));
    let own = policy.own_temp.iter().chain(listed);
    rules.extend(own.map(|place| reach(vec![subpath(place)])));
    rules
}

fn allow(grant: &Grant, policy: &Policy) -> Option<Rule> {
    let path = &grant.path;
    let (operations, filters): (&[_], _) = match grant.reach {
        Reach::Tree => {
            let exceptions = grant.except.iter().map(|entry| not(subpath(entry)));
            let not_itself = (grant.source == Source::Temp).then(|| not(literal(path)));
            (&[WRITE], [subpath(path)].into_iter().chain(not_itself).chain(exceptions).collect())
        }
        Reach::Names => (&[WRITE], vec![Filter::Prefix(as_matched(path))]),
        Reach::File => (&[WRITE], vec![literal(path)]),
        Reach::Stream if policy.protections.iter().any(|found| is_within(path, &found.path)) => {
            return None;
        }
        Reach::Stream => (&[DATA], vec![literal(path)]),
        Reach::Terminals | Reach::Processes => return None,
    };
    Some(Rule { allows: true, operations, filters })
}

fn protect(protection: &Protection) -> Vec<Rule> {
    let path = &protection.path;
    let not_sample = || not(Filter::Regex(SAMPLE));
    match protection.kind {
        // A rule cannot depend on the program, and git has to delete there.
        Kind::History => Vec::new(),
        Kind::Hooks => vec![
            deny(&[WRITE], vec![subpath(path), not(literal(path)), not_sample()]),
            deny(&[WRITE], vec![literal(path), not(Filter::Folder)]),
            deny(&[UNLINK], vec![literal(path)]),
        ],
        Kind::SubmoduleHooks => {
            let is_hook =
                [Filter::Regex(SUBMODULE_HOOK), not(Filter::Regex(SUBMODULE_REF)), not_sample()];
            vec![deny(&[WRITE], [subpath(path)].into_iter().chain(is_hook).collect())]
        }
        // The literal keeps it from being created where it is absent.
        _ => vec![deny(&[WRITE], vec![literal(path)]), deny(&[WRITE], vec![subpath(path)])],
    }
}

fn deny(operations: &'static [&'static str], filters: Vec<Filter>) -> Rule {
    Rule { allows: false, operations, filters }
}

fn not(filter: Filter) -> Filter {
    Filter::Not(Box::new(filter))
}

fn literal(path: &Path) -> Filter {
    Filter::Literal(as_matched(path))
}

fn subpath(path: &Path) -> Filter {
    Filter::Subpath(as_matched(path))
}

/// Rules match /Users, and never its other spelling behind the firmlink.
fn as_matched(path: &Path) -> PathBuf {
    Path::new("/").iter().chain(path.strip_prefix("/System/Volumes/Data").unwrap_or(path)).collect()
}
