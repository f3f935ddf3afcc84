//! Finds what else a `git reset --hard` did, besides losing work.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::checkouts::Checkouts;
use crate::config::git::objects;
use crate::undo::git::Repositories;
use crate::undo::log::Change;
use crate::undo::store::{Head, Kind};

/// A reset that lost work and moved a branch.
pub struct Reset<'a> {
    /// The branch's file.
    pub branch: &'a Path,
    /// The files of the checkout that followed the branch.
    pub files: HashSet<&'a Path>,
}

pub fn resets<'a>(
    head: &Head,
    changes: &'a [Change],
    repositories: &Repositories,
) -> Vec<Reset<'a>> {
    let mut checkouts = Checkouts::new(changes, false);
    let mut by_reset: Vec<(PathBuf, &Change)> = Vec::new();
    for change in changes.iter().filter(|change| repositories.holding(&change.path).is_none()) {
        // A scan names no program, so there git is known by what its index lists.
        let is_by_reset = match (head.is_scan(), change.after) {
            (false, _) => change.program() == "git reset",
            (true, None) => {
                change.kind() == Kind::Folder || checkouts.is_tracked(change.earlier_path())
            }
            (true, Some(after)) => checkouts.is_in_index_now(&change.path, &after),
        };
        if is_by_reset && let Some(git) = checkouts.git_of(&change.path) {
            by_reset.push((git, change));
        }
    }
    let with_loss: HashSet<_> =
        by_reset.iter().filter(|(_, change)| change.is_lost).map(|(git, _)| git).collect();
    let reset_in = |git: &PathBuf| {
        let files =
            by_reset.iter().filter(|(other, _)| other == git).map(|(_, change)| &*change.path);
        let branch = moved_branch(git, changes, repositories)?;
        (!head.is_scan() || has_only_resets(git, changes))
            .then(|| Reset { branch, files: files.collect() })
    };
    with_loss.into_iter().filter_map(reset_in).collect()
}

/// The file of the branch that is checked out, if it has changed.
fn moved_branch<'a>(
    git: &Path,
    changes: &'a [Change],
    repositories: &Repositories,
) -> Option<&'a Path> {
    let head = String::from_utf8(objects::read(&git.join("HEAD"))).ok()?;
    let file = repositories.holding(git)?.join(head.trim_end().strip_prefix("ref: ")?);
    Change::at(changes, &file).map(|change| &*change.path)
}

/// Whether all that HEAD's reflog has gained are resets.
fn has_only_resets(git: &Path, changes: &[Change]) -> bool {
    let Some(reflog) = Change::at(changes, &git.join("logs/HEAD")) else { return false };
    let (bytes, start) =
        (objects::read(&reflog.path), reflog.before.map_or(0, |at| at.size as usize));
    let gained = String::from_utf8_lossy(bytes.get(start..).unwrap_or_default());
    !gained.is_empty() && gained.lines().all(|line| line.contains("\treset: "))
}
