//! Tells what other worktrees did in a shared git directory. A scan records that with all the rest.

use std::path::{Path, PathBuf};

use super::refs::Ref;
use crate::config::git::{checkout_of_worktree, objects};
use crate::undo::store::{Change, change_at};

/// The git directories of the worktrees, outside a checkout, in which git has worked.
#[derive(Default)]
pub struct OtherWorktrees(Vec<PathBuf>);

impl OtherWorktrees {
    pub fn find(common: &Path, top: &Path, changes: &[Change]) -> Self {
        let entries = common.join("worktrees").read_dir().into_iter().flatten().flatten();
        let linked: Vec<_> =
            entries.filter_map(|at| Some((checkout_of_worktree(&at.path())?, at.path()))).collect();
        let is_linked = linked.iter().any(|(checkout, _)| checkout == top);
        // The files of one that lies in this checkout are undone too, so its history goes with them.
        let outside = linked.into_iter().filter(|(checkout, _)| !checkout.starts_with(top));
        let has_worked = |git: &PathBuf| {
            ["HEAD", "index", "logs/HEAD"].iter().any(|name| {
                // A change that names its program was made by a fenced command.
                change_at(changes, &git.join(name))
                    .is_some_and(|change| change.program.is_empty() && !change.is_deleted())
            })
        };
        let all = outside.map(|(_, git)| git).chain(is_linked.then(|| common.to_owned()));
        Self(all.filter(has_worked).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn have_index(&self, path: &Path) -> bool {
        self.0.iter().any(|git| path == git.join("index"))
    }

    /// Whether it is one's HEAD, or is now at a commit that one of them moved to.
    pub fn have_moved(&self, moved: &Ref) -> bool {
        self.0.iter().any(|git| {
            let log = objects::read(&git.join("logs/HEAD"));
            let log = String::from_utf8_lossy(&log);
            let mut reached = log.lines().filter_map(|line| line.split(' ').nth(1));
            moved.git == *git && moved.name == "HEAD"
                || moved.name.starts_with("refs/heads/")
                    && reached.any(|id| Some(id) == moved.is.as_deref())
        })
    }
}
