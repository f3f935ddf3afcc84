//! Finds the narrowest grant that would have let a blocked action through, if one is safe.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::Ledger;
use crate::config::Policy;
use crate::fence::events::Block;
use crate::rules::paths::is_within;
use crate::rules::{Action, Rule, Verdict};
use crate::sys::paths::is_full_folder;

const MOST_GRANTS: usize = 3;
/// More deletions than any tool's own clean-up is likely to need.
const RUNAWAY: u64 = 10;

const SYSTEM: [&str; 13] = [
    "/bin",
    "/boot",
    "/dev",
    "/etc",
    "/lib",
    "/lib64",
    "/proc",
    "/run",
    "/sbin",
    "/sys",
    "/usr",
    "/System",
    "/private/etc",
];

/// In home: how the names start of what runs later or holds keys.
const SENSITIVE: &str = ".aider .aws .bash .cargo/config .cargo/env .claude .codex .config/Code \
    .config/autostart .config/environment.d .config/fish .config/git .config/nvim .config/opencode \
    .config/systemd .config/tmux .config/zsh .cursor .docker .emacs .gemini .gitconfig .gnupg .kube \
    .local/share/pnpm .netrc .npmrc .nvm .oh-my- .profile .pyenv .rustup .ssh .tmux .vim .vscode \
    .xprofile .xsession .zlog .zprofile .zsh Library/LaunchAgents Library/pnpm";

/// In home: folders that many programs share.
const SHARED: [&str; 4] =
    [".cache", ".local/share", "Library/Caches", "Library/Application Support"];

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
        block.action == Action::Delete && is_precious(path, policy)
    };
    if ledger.deletions() >= RUNAWAY || outside.iter().any(wipes) {
        return Advice::Runaway;
    }
    // A grant would open to untrusted code what the profile has closed.
    if policy.profiles.iter().any(|profile| profile.is_private) {
        return Advice::None;
    }
    let top = policy.project.top();
    if top != policy.root() && outside.iter().any(|(_, path)| is_within(path, top)) {
        return Advice::WidenRoot(top.to_owned());
    }
    let mut wanted =
        safe_cover(outside.iter().map(|(block, path)| narrowest(block.action, path)), policy);
    if wanted.len() > MOST_GRANTS {
        wanted = safe_cover(wanted.iter().filter_map(|path| path.parent()), policy);
    }
    if (1..=MOST_GRANTS).contains(&wanted.len()) {
        return Advice::Grant(wanted);
    }
    let lifted_by = |block: &Block| match policy.judge(block.action, block.target.path()?) {
        Verdict::Protected(protection) if block.action != Action::Delete => protection.name,
        _ => None,
    };
    let names: BTreeSet<_> = entries.iter().filter_map(|(block, _)| lifted_by(block)).collect();
    if names.is_empty() { Advice::None } else { Advice::Unprotect(names) }
}

/// The grants that are safe to name, without those that lie in another.
fn safe_cover<'a>(grants: impl Iterator<Item = &'a Path>, policy: &Policy) -> Vec<PathBuf> {
    let mut cover: Vec<PathBuf> = Vec::new();
    let mut tried = HashSet::new();
    for grant in grants.filter(|grant| tried.insert(*grant)) {
        if !cover.iter().any(|have| is_within(grant, have)) && is_safe_to_name(grant, policy) {
            cover.retain(|have| !is_within(have, grant));
            cover.push(grant.to_owned());
        }
    }
    cover
}

/// Whether deleting it looks like an accident. Tools clean up only in hidden folders of their own.
fn is_precious(path: &Path, policy: &Policy) -> bool {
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

/// `fenced allow` makes a folder that is missing, which is narrower than granting its parent.
fn narrowest(action: Action, path: &Path) -> &Path {
    let is_enough = if path.exists() {
        !action.changes_entry()
    } else {
        action == Action::Mkdir && !has_random_name(path)
    };
    if is_enough { path } else { path.parent().unwrap_or(path) }
}

/// The next run would pick another name, so granting this one would not help.
fn has_random_name(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_random =
        |part: &str| part.len() >= 6 && part.bytes().filter(u8::is_ascii_digit).count() >= 3;
    name.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random) || name.starts_with("tmp")
}

fn is_safe_to_name(path: &Path, policy: &Policy) -> bool {
    let host = &policy.host;
    let overlaps = |other: &Path| is_within(path, other) || is_within(other, path);
    let in_home = |name: &str| host.home.as_ref().map(|home| home.join(name));
    let is_sensitive = |start: PathBuf| {
        is_within(&start, path)
            || path.as_os_str().as_encoded_bytes().starts_with(start.as_os_str().as_encoded_bytes())
    };
    let in_repository = path
        .ancestors()
        .take_while(|above| !host.covers_home(above))
        .any(|above| above.join(".git").exists());
    let holds_repository = || {
        let entries = path.read_dir().into_iter().flatten().flatten();
        entries.take(1000).any(|entry| entry.path().join(".git").exists())
    };
    let is_another_project = policy.root().parent().is_some_and(|beside| {
        path.ancestors().any(|above| above.parent() == Some(beside) && is_project(above))
    });
    !(host.covers_home(path)
        || is_within(policy.root(), path)
        || [host.config_folder(), host.state_folder()].iter().flatten().any(|own| overlaps(own))
        || path.iter().any(|name| name == "bin")
        || path.join("bin").is_dir()
        || policy.rules.hidden_around(path).is_some()
        || in_repository
        || is_another_project
        || SYSTEM.iter().any(|folder| overlaps(folder.as_ref()))
        || host.program_folders().iter().any(|folder| overlaps(folder))
        || SENSITIVE.split_whitespace().filter_map(in_home).any(is_sensitive)
        || SHARED.into_iter().filter_map(in_home).any(|shared| is_within(&shared, path))
        || holds_repository())
}

fn is_project(folder: &Path) -> bool {
    ["package.json", "Cargo.toml", "pyproject.toml", "go.mod"]
        .iter()
        .any(|m| folder.join(m).exists())
}
