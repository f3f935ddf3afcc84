//! Finds what other worktrees did in a shared git directory. A scan records their changes along with the run's own.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::files::as_it_was;
use super::refs::Ref;
use crate::config::LeftOut;
use crate::config::git::subcommands::MOVE_THE_CURRENT_BRANCH;
use crate::config::git::{checkout_of_worktree, objects};
use crate::undo::log::Change;
use crate::undo::store::Head;

/// The work of worktrees whose files are not part of the record.
#[derive(Default)]
pub struct OtherWorktrees {
    /// The git directories of the other worktrees that did something and still exist.
    active: Vec<PathBuf>,
    /// Whether another worktree has committed. The reflogs show that even if the worktree has been removed.
    has_commits: bool,
    /// The paths of the branches that only other worktrees have moved.
    branches: Vec<PathBuf>,
}

impl OtherWorktrees {
    /// `refs` are those that `changes` touch in the git directory `outermost`.
    pub fn find(outermost: &Path, refs: &[Ref], head: &Head, changes: &[Change]) -> Self {
        // A change that names its program was made by a fenced command.
        let was_scanned = |file: PathBuf| {
            Change::at(changes, &file).is_some_and(|at| at.program().is_empty() && !at.is_deleted())
        };
        let mut found = Self::default();
        let shared = refs.iter().filter(|at| at.name != "HEAD").map(|at| &*at.git);
        for common in shared.chain([outermost]).collect::<BTreeSet<_>>() {
            let (own, others) = git_dirs(common, head);
            let has_worked = |git: &PathBuf| {
                ["HEAD", "index", "logs/HEAD"].iter().any(|name| was_scanned(git.join(name)))
            };
            found.active.extend(others.into_iter().filter(has_worked));
            let reached: BTreeSet<_> =
                own.iter().flat_map(|git| logged(&git.join("logs/HEAD"), changes)).collect();
            for branch in
                refs.iter().filter(|at| at.git == common && at.name.starts_with("refs/heads/"))
            {
                let log = common.join("logs").join(&branch.name);
                let moves =
                    if was_scanned(log.clone()) { logged(&log, changes) } else { Vec::new() };
                let foreign = moves.iter().filter(|id| !reached.contains(*id)).count();
                found.has_commits |= foreign > 0;
                if foreign > 0 && foreign == moves.len() {
                    found.branches.push(common.join(&branch.name));
                }
            }
        }
        found
    }

    pub fn is_empty(&self) -> bool {
        self.active.is_empty() && !self.has_commits
    }

    pub fn have_index(&self, path: &Path) -> bool {
        self.active.iter().any(|git| path == git.join("index"))
    }

    pub fn have_moved(&self, moved: &Ref) -> bool {
        let is_its = |git: &PathBuf| {
            let head = String::from_utf8_lossy(&objects::read(&git.join("HEAD"))).into_owned();
            let Some(branch) = head.trim_end().strip_prefix("ref: refs/heads/") else {
                return false;
            };
            let is_its_stash = || {
                let log = objects::read(&moved.git.join("logs/refs/stash"));
                let last = String::from_utf8_lossy(&log).lines().last().map(str::to_owned);
                last.is_some_and(|line| line.contains(&format!("n {branch}: ")))
            };
            moved.name.strip_prefix("refs/heads/") == Some(branch)
                || moved.name == "refs/stash" && is_its_stash()
        };
        self.branches.contains(&moved.git.join(&moved.name))
            || self
                .active
                .iter()
                .any(|git| moved.git == *git && moved.name == "HEAD" || is_its(git))
    }
}

/// The git directories of a repository's worktrees: those whose files are recorded, and the others.
fn git_dirs(common: &Path, head: &Head) -> (Vec<PathBuf>, Vec<PathBuf>) {
    let linked = common.join("worktrees").read_dir().into_iter().flatten().flatten();
    let (mut own, mut others, mut is_linked) = (Vec::new(), Vec::new(), false);
    for git in linked.map(|entry| entry.path()) {
        let checkout = checkout_of_worktree(&git);
        let is_top = checkout.as_ref() == Some(&head.top);
        let is_own = is_top || checkout.is_some_and(|checkout| is_scanned(&checkout, head));
        is_linked |= is_top;
        if is_own { &mut own } else { &mut others }.push(git);
    }
    if is_linked { &mut others } else { &mut own }.push(common.to_owned());
    (own, others)
}

/// The commits that work in a checkout has added to a reflog since before `changes`.
fn logged(log: &Path, changes: &[Change]) -> Vec<String> {
    let (before, now) = (as_it_was(log, changes), objects::read(log));
    let (before, now) = (String::from_utf8_lossy(&before), String::from_utf8_lossy(&now));
    let known: BTreeSet<_> = before.lines().collect();
    let commit = |line: &str| {
        let (ids, message) = line.split_once('\t')?;
        let is_work = MOVE_THE_CURRENT_BRANCH.iter().any(|task| message.starts_with(task));
        if is_work { ids.split(' ').nth(1).map(str::to_owned) } else { None }
    };
    now.lines().filter(|line| !known.contains(line)).filter_map(commit).collect()
}

fn is_scanned(path: &Path, head: &Head) -> bool {
    let left_out = head.scan.as_ref().map(LeftOut::from).unwrap_or_default();
    head.places.iter().any(|place| {
        let mut on_the_way = path.ancestors().take_while(|above| above != place);
        path.starts_with(place) && !on_the_way.any(|above| left_out.names(above))
    })
}
