//! A path inside the fence that stays read-only, and exactly what that refuses.

use std::path::{Path, PathBuf};

use super::git::is_git_dir;
use super::paths::{is_below, is_within};
use super::{Action, Source};

/// The entries of a git directory that cannot be rebuilt.
const HISTORY: [&str; 13] = [
    "HEAD",
    "commondir",
    "config",
    "gitdir",
    "index",
    "logs",
    "modules",
    "objects",
    "packed-refs",
    "refs",
    "reftable",
    "shallow",
    "worktrees",
];

#[derive(Clone, Debug)]
pub struct Protection {
    /// Absolute, with no symlink above it.
    pub path: PathBuf,
    pub kind: Kind,
    pub source: Source,
    /// What `unprotect` calls it, if it is a default.
    pub name: Option<&'static str>,
}

/// In rising order of firmness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A git directory outside the root, from which only git may delete the history.
    History,
    /// A default in the working tree. git may check another version of it out.
    Tracked,
    /// git's hooks folder. The folder itself and its samples run nothing.
    Hooks,
    /// The folder of submodules' git directories, in which only the hooks are protected.
    SubmoduleHooks,
    Firm,
    /// Firm, and not even `--best-effort` runs without it.
    System,
}

impl Protection {
    pub fn refuses(&self, action: Action, path: &Path) -> bool {
        if !is_within(path, &self.path) {
            return is_below(&self.path, path) && self.refuses_above(action, path);
        }
        let hooks = match self.kind {
            Kind::History => return action == Action::Delete && is_history(path, &self.path),
            Kind::Hooks => Some(&*self.path),
            Kind::SubmoduleHooks => {
                let mut folders = path.ancestors().take_while(|above| is_below(above, &self.path));
                folders.find(|above| {
                    above.ends_with("hooks") && above.parent().is_some_and(is_git_dir)
                })
            }
            _ => return true,
        };
        hooks.is_some_and(|hooks| !is_inert_in_hooks(action, path, hooks))
    }

    /// A folder above it must stay a folder, and must not carry it away.
    fn refuses_above(&self, action: Action, above: &Path) -> bool {
        match action {
            Action::Create | Action::Write => !above.is_dir(),
            Action::Rename => {
                self.kind != Kind::SubmoduleHooks && self.path.symlink_metadata().is_ok()
            }
            _ => false,
        }
    }

    /// Whether putting `from` at `to` would bring something to the protected path.
    pub fn arrives_with(&self, from: &Path, to: &Path) -> bool {
        let Ok(rest) = self.path.strip_prefix(to) else { return false };
        let carried = from.join(rest);
        let mut on_the_way = carried.ancestors().take_while(|above| is_within(above, from));
        on_the_way.any(|step| {
            step.symlink_metadata().is_ok_and(|found| step == carried || !found.is_dir())
        })
    }
}

/// Locks and drafts are anybody's to remove, and so is a tool's own file in a worktree's folder.
pub fn is_history(path: &Path, git: &Path) -> bool {
    let names: Vec<_> =
        path.strip_prefix(git).unwrap_or(path).iter().map(|name| name.to_string_lossy()).collect();
    let entry = match &names[..] {
        [first, _, entry, ..] if first == "worktrees" => entry,
        [entry, ..] => entry,
        [] => return true,
    };
    HISTORY.contains(&&**entry)
        && names.last().is_some_and(|name| !name.ends_with(".lock") && !name.starts_with("tmp_"))
}

/// What `git init` and `rm -rf .git` do to a hooks folder that holds no hook.
fn is_inert_in_hooks(action: Action, path: &Path, hooks: &Path) -> bool {
    if path == hooks {
        return action == Action::Mkdir
            || !hooks.is_symlink() && (action == Action::Delete || action.changes_metadata());
    }
    path.extension().is_some_and(|extension| extension == "sample")
}
