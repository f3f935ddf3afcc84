//! A git directory is rewound as a whole, or else only gets missing files back.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::step::{Act, PlanStep, StepVerdict};
use crate::text;
use crate::undo::disk::files_below;
use crate::undo::git::refs::{self, Ref};
use crate::undo::git::restore_rules::{GitRestoreRules, Role, has_objects_for};
use crate::undo::git::worktrees::OtherWorktrees;
use crate::undo::log::{Change, Digest};
use crate::undo::observe::SLACK;
use crate::undo::store::{Kind, Time};
use crate::undo::view::View;

/// A git directory that cannot be rewound.
pub struct GitNote {
    pub path: PathBuf,
    pub why: &'static str,
    /// `refs` are the refs that the view moved. `pending` has the indexes of those that are still to be moved back.
    pub refs: Vec<Ref>,
    pub pending: Vec<usize>,
    /// Whether anything that matters stays as it is.
    pub is_incomplete: bool,
}

pub struct Planner<'a> {
    view: &'a View,
    repositories: Vec<Repository>,
}

struct Repository {
    path: PathBuf,
    rules: GitRestoreRules,
    others: OtherWorktrees,
    /// Whether git has done anything else since the view began.
    has_later_work: bool,
    obstacle: Option<&'static str>,
    /// Whether an index or a ref stays as it is.
    has_skipped: bool,
    kept_objects: usize,
}

impl<'a> Planner<'a> {
    /// `steps` are those that the user has asked for.
    pub fn new(view: &'a View, steps: &[PlanStep]) -> Self {
        let mut repositories = Vec::new();
        for path in crate::undo::git::repositories(view.head(), view.changes()).0 {
            let chosen: HashSet<_> =
                steps.iter().map(PlanStep::path).filter(|at| at.starts_with(&path)).collect();
            if !chosen.is_empty() {
                repositories.push(Repository::new(path, view, &chosen));
            }
        }
        Self { view, repositories }
    }

    pub fn decide(&mut self, steps: &mut [PlanStep<'a>]) {
        for repository in &mut self.repositories {
            let rules = &repository.rules;
            let mut inside: Vec<_> = steps
                .iter_mut()
                .filter(|step| rules.role(step.change) != Role::Independent)
                .collect();
            let is_intact = |step: &PlanStep| match step.verdict {
                StepVerdict::Leave(_) => false,
                // Not even `--force` rewinds what git has moved on from.
                StepVerdict::Take => {
                    step.is_as_left || step.now.is_none() && step.change.is_deleted()
                }
                StepVerdict::Nothing => true,
            };
            // Objects that are there are sound whatever their times, and new ones harm nobody.
            let matters = |step: &&&mut PlanStep| {
                rules.role(step.change) != Role::Object || step.now.is_none()
            };
            if !inside.iter().filter(matters).all(|step| is_intact(step)) {
                repository.obstacle.get_or_insert("it has changed since");
            }
            let group = repository.path_in(self.view);
            for step in &mut inside {
                let role = rules.role(step.change);
                (step.group, step.is_pointer) = (
                    if repository.obstacle.is_none() { group } else { None },
                    role != Role::Object && step.change.kind() != Kind::Folder,
                );
                let is_missing = step.now.is_none();
                let is_spare_object = role == Role::Object && !is_missing;
                if step.verdict == StepVerdict::Nothing {
                } else if is_spare_object
                    && (repository.has_later_work
                        || repository.obstacle.is_some()
                        || step.is_left()
                        || rules.may_be_sole_pack(step.change))
                {
                    repository.kept_objects +=
                        usize::from(step.act == Act::Remove && step.change.kind() == Kind::File);
                    step.verdict = StepVerdict::Nothing;
                } else if repository.obstacle.is_none() {
                    step.awaits_objects = is_index(step.change) && !is_missing;
                } else if is_missing && rules.admits(step.change) {
                    step.awaits_objects = role == Role::Pointer;
                } else if rules.is_missed(step.change) {
                    step.leave("the repository has moved on without it");
                } else {
                    repository.has_skipped |= step.change.name() == b"index"
                        && !repository.others.have_index(step.path());
                    step.verdict = StepVerdict::Nothing;
                }
            }
        }
    }

    /// Returns the repositories that cannot be rewound, and adds lines about the others to `notes`.
    pub fn conclude(
        self,
        steps: &[PlanStep<'a>],
        notes: &mut Vec<(&'a Path, String)>,
    ) -> Vec<GitNote> {
        let mut unrewound = Vec::new();
        if self.repositories.is_empty() {
            return unrewound;
        }
        let restored: HashSet<_> =
            steps.iter().filter(|step| step.is_taken()).map(PlanStep::path).collect();
        for repository in self.repositories {
            let own = repository.path_in(self.view);
            let Repository { path, others, obstacle, has_skipped, kept_objects, .. } = repository;
            let Some(why) = obstacle else {
                if let Some(own) = own
                    && kept_objects > 0
                {
                    let objects = text::count(kept_objects as u64, "new object", "new objects");
                    notes.push((own, format!("it keeps {objects}, which later work may need")));
                }
                continue;
            };
            let mut refs = refs::touched(&path, self.view.changes());
            refs.retain(|moved| !others.have_moved(moved));
            let is_covered = |at: &Ref| {
                steps.iter().any(|step| {
                    !step.path().starts_with(at.git.join("objects"))
                        && step.path().starts_with(&at.git)
                        && step.change.kind() == Kind::File
                })
            };
            let is_pending = |at: &Ref| {
                (at.was != at.is || !at.dropped_stashes.is_empty())
                    && !restored.contains(&*at.git.join(&at.name))
                    && is_covered(at)
            };
            let pending: Vec<_> =
                (0..refs.len()).filter(|&index| is_pending(&refs[index])).collect();
            let is_incomplete = has_skipped || !pending.is_empty();
            unrewound.push(GitNote { path, why, refs, pending, is_incomplete });
        }
        unrewound
    }
}

fn is_index(change: &Change) -> bool {
    matches!(change.digest_before, Some(Digest::Staged(_)))
}

impl Repository {
    /// Its path, borrowed from the view.
    fn path_in<'a>(&self, view: &'a View) -> Option<&'a Path> {
        view.changes().iter().find_map(|at| at.path.ancestors().find(|above| *above == self.path))
    }

    fn new(path: PathBuf, view: &View, chosen: &HashSet<&Path>) -> Self {
        let rules = GitRestoreRules::new(&path, view.changes());
        let inside =
            || view.changes().iter().filter(|change| rules.role(change) != Role::Independent);
        let started =
            inside().map(|at| at.started).min().unwrap_or_default().min(view.first().head.started);
        let (first, last) =
            (inside().map(|at| at.started).min(), inside().map(|at| at.ended).max());
        let looked = view.records.iter().map(|record| record.summary.checked).max();
        let is_meanwhile = |time: Time| {
            !view.head().is_scan()
                && first <= Some(time)
                && Some(time) <= looked
                && last.is_some_and(|last| time.since(last) <= SLACK)
        };
        let (mut has_later_work, mut obstacle) = (false, None);
        for (file, stamp) in
            files_below(&path, |_| true).filter(|(_, stamp)| stamp.modified >= started)
        {
            if Change::at(view.changes(), &file).is_some() {
                continue;
            }
            has_later_work = true;
            // If another git ran at the same time, its refs and commits cannot be told from those of the view.
            if is_meanwhile(stamp.modified)
                && (file.ends_with("COMMIT_EDITMSG") || rules.role_of(&file) == Role::Object)
            {
                obstacle = Some("something else changed it at the same time");
            } else if (file.ends_with("HEAD") || file.ends_with("packed-refs"))
                && inside().any(|at| rules.role(at) == Role::Pointer && !at.is_deleted())
            {
                obstacle = obstacle.or((!file
                    .parent()
                    .is_some_and(|at| at.ends_with("logs") || at.ends_with("origin")))
                .then_some("it has changed since"));
            }
        }
        let restores_objects = inside().any(|at: &Change| {
            rules.role(at) == Role::Object && at.is_deleted() && at.kind() == Kind::File
        });
        let is_scanned = view.records.iter().any(|record| record.head.is_scan());
        let refs = refs::touched(&path, view.changes());
        let find_others = || OtherWorktrees::find(&path, &refs, view.head(), view.changes());
        let others = is_scanned.then(find_others).unwrap_or_default();
        if !others.is_empty() {
            obstacle = Some("another worktree has used it too");
        } else if !inside().all(|change| chosen.contains(&*change.path)) {
            obstacle = Some("--only names a part of it");
        } else if !restores_objects && refs.iter().any(Ref::has_lost_its_commit) {
            obstacle = Some("commits that it had are gone");
        } else if !restores_objects && inside().any(|at| is_index(at) && !has_objects_for(at)) {
            obstacle = Some("what was staged in it has been pruned");
        } else if inside().any(|at| {
            rules.role(at) == Role::Pointer
                && at.is_deleted()
                && rules.is_packed_since(at)
                && Change::at(view.changes(), &path.join("packed-refs")).is_none()
        }) {
            obstacle = Some("it has changed since");
        }
        Self { path, rules, others, has_later_work, obstacle, has_skipped: false, kept_objects: 0 }
    }
}
