//! Finds the narrowest grant that would have let a blocked action through, if one is safe.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::{Block, Ledger};
use crate::policy::paths::{is_full_folder, is_within};
use crate::policy::{Action, Policy, Rule};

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

/// In home: start-up files, and places whose contents run later or hold keys.
const SENSITIVE: [&str; 30] = [
    ".aws",
    ".bash_aliases",
    ".bash_login",
    ".bash_logout",
    ".bash_profile",
    ".bashrc",
    ".cargo/bin",
    ".cargo/config.toml",
    ".cargo/env",
    ".config/autostart",
    ".config/environment.d",
    ".config/fenced",
    ".config/fish",
    ".config/git",
    ".config/systemd",
    ".gitconfig",
    ".gnupg",
    ".local/bin",
    ".local/state/fenced",
    ".npmrc",
    ".profile",
    ".ssh",
    ".tmux.conf",
    ".vimrc",
    ".xprofile",
    ".zlogin",
    ".zprofile",
    ".zshenv",
    ".zshrc",
    "Library/LaunchAgents",
];

/// In home: folders that many programs share.
const SHARED: [&str; 4] =
    [".cache", ".local/share", "Library/Caches", "Library/Application Support"];

#[derive(Debug, PartialEq, Eq)]
pub enum Advice {
    /// A delete ran away. Granting it would be the accident.
    Runaway,
    Grant(Vec<Wanted>),
    /// The targets are elsewhere in the checkout with this top.
    WidenRoot(PathBuf),
    None,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Wanted {
    pub path: PathBuf,
    /// A folder that has to be made before it can be granted.
    pub missing: bool,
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
    if let Some(top) = &policy.checkout
        && outside.iter().any(|(_, path)| is_within(path, top))
    {
        return Advice::WidenRoot(top.clone());
    }
    let mut wanted =
        safe_cover(outside.iter().map(|(block, path)| narrowest(block.action, path)), policy);
    if wanted.len() > MOST_GRANTS {
        wanted = safe_cover(wanted.iter().map(|grant| folder_of(&grant.path)), policy);
    }
    if (1..=MOST_GRANTS).contains(&wanted.len()) { Advice::Grant(wanted) } else { Advice::None }
}

/// The grants that are safe to name, without those that lie in another.
fn safe_cover(grants: impl Iterator<Item = Wanted>, policy: &Policy) -> Vec<Wanted> {
    let mut cover: Vec<Wanted> = Vec::new();
    let mut tried = HashSet::new();
    for grant in grants.filter(|grant| tried.insert(grant.path.clone())) {
        if !cover.iter().any(|have| is_within(&grant.path, &have.path))
            && is_safe_to_name(&grant.path, policy)
        {
            cover.retain(|have| !is_within(&have.path, &grant.path));
            cover.push(grant);
        }
    }
    cover
}

/// Whether nothing but an accident would delete it: a full folder, or the work beside the project.
fn is_precious(path: &Path, policy: &Policy) -> bool {
    let project = policy.checkout.as_ref().unwrap_or(&policy.root);
    let beside = project.parent().and_then(|folder| path.strip_prefix(folder).ok());
    let is_hidden = |rest: &Path| rest.iter().any(|name| name.as_encoded_bytes().starts_with(b"."));
    is_full_folder(path) || !is_within(path, project) && beside.is_some_and(|rest| !is_hidden(rest))
}

fn narrowest(action: Action, path: &Path) -> Wanted {
    let exists = path.exists();
    // `Create` is nearly always a tool making its own folder, which is narrower than the parent.
    if exists && !action.changes_entry() || !exists && action == Action::Create {
        return Wanted { path: path.to_owned(), missing: !exists };
    }
    folder_of(path)
}

fn folder_of(path: &Path) -> Wanted {
    let folder = path.parent().unwrap_or(path);
    Wanted { path: folder.to_owned(), missing: !folder.exists() }
}

fn is_safe_to_name(path: &Path, policy: &Policy) -> bool {
    let host = &policy.host;
    let overlaps = |other: &Path| is_within(path, other) || is_within(other, path);
    let in_home = |names: &'static [&str]| {
        host.home.iter().flat_map(move |home| names.iter().map(|name| home.join(name)))
    };
    let in_repository = path
        .ancestors()
        .take_while(|above| !host.covers_home(above))
        .any(|above| above.join(".git").exists());
    let holds_repository = || {
        let entries = path.read_dir().into_iter().flatten().flatten();
        entries.take(1000).any(|entry| entry.path().join(".git").exists())
    };
    let is_another_project = policy.root.parent().is_some_and(|beside| {
        path.ancestors().any(|above| above.parent() == Some(beside) && is_project(above))
    });
    !(host.covers_home(path)
        || is_within(&policy.root, path)
        || in_repository
        || is_another_project
        || SYSTEM.iter().any(|folder| overlaps(folder.as_ref()))
        || host.program_folders().iter().any(|folder| overlaps(folder))
        || in_home(&SENSITIVE).any(|place| overlaps(&place))
        || in_home(&SHARED).any(|shared| is_within(&shared, path))
        || holds_repository())
}

fn is_project(folder: &Path) -> bool {
    ["package.json", "Cargo.toml", "pyproject.toml", "go.mod"]
        .iter()
        .any(|m| folder.join(m).exists())
}
