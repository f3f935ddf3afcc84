//! What an undo does about one entry.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::layout::FolderPositions;
use crate::undo::disk::Disk;
use crate::undo::git;
use crate::undo::log::Change;
use crate::undo::store::{Content, Kind, Stamp};
use crate::undo::view::View;

#[derive(Clone, Default)]
pub struct Options {
    pub only: Vec<PathBuf>,
    pub force: bool,
    pub is_fenced: bool,
    /// The undo takes back an interrupted undo, so git directories get no special rules.
    pub is_rollback: bool,
    /// What is there now and could not be kept, with the reason.
    pub unkept: HashMap<PathBuf, String>,
}

pub struct PlanStep<'a> {
    pub change: &'a Change,
    pub act: Act,
    pub how: How,
    pub(super) now: Option<Stamp>,
    /// Nobody has touched the entry since its last change in the view.
    pub(super) is_as_left: bool,
    /// Once a step of a group has failed, the rest of that group is not taken.
    pub(super) group: Option<&'a Path>,
    /// The file names git objects, and so is restored after them.
    pub(super) is_pointer: bool,
    /// Before this pointer is restored, the objects that it names have to be checked for.
    pub(super) awaits_objects: bool,
    pub(super) verdict: StepVerdict,
    is_checked: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Restore,
    /// Set only the file's mode, owner and time.
    Adjust,
    Remove,
}

/// How a step restores its file. Each number is the index of another step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum How {
    /// From the store, or as a new folder.
    Plainly,
    /// Into the file that is there, so that its other names get the content too.
    InPlace,
    /// By renaming back what is at another step's entry. Then the content may have to be put into it.
    Rename { from: usize, rewrites: bool },
    /// As a hard link to another step's file.
    Link(usize),
    /// Another step does it: by renaming it away, or by writing through another name.
    ByAnother,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum StepVerdict {
    Take,
    Leave(String),
    /// The entry needs no change, or stays as it is for a reason that is reported once for many entries.
    Nothing,
}

/// What the steps of one plan are decided from.
pub(super) struct Scene<'a> {
    pub view: &'a View,
    pub options: &'a Options,
    pub layout: &'a FolderPositions,
    /// With the root gone, what is missing has not "changed since".
    pub is_root_gone: bool,
}

impl<'a> PlanStep<'a> {
    /// `is_tied` says that the file there now, or the earlier one, has a part in another step.
    pub(super) fn new(change: &'a Change, is_tied: bool, scene: &Scene, disk: &mut Disk) -> Self {
        let look = scene.layout.look(&change.entry, disk);
        let now = look.ok().flatten();
        let mut step = Self {
            change,
            act: if change.is_created() { Act::Remove } else { Act::Restore },
            how: How::Plainly,
            now,
            is_as_left: !change.is_disturbed && is_as_left(change, now, scene),
            group: None,
            is_pointer: false,
            awaits_objects: false,
            verdict: StepVerdict::Take,
            is_checked: false,
        };
        let may_take =
            scene.options.force || step.is_as_left || now.is_none() && scene.is_root_gone;
        if look.is_err() {
            step.leave("a folder above it is closed; open that, and undo again");
        } else if step.is_done(is_tied, may_take, scene) {
            step.verdict = StepVerdict::Nothing;
        } else if !may_take && change.is_disturbed {
            step.leave("it was also changed outside the run; --force takes it too");
        } else if !may_take {
            step.leave("it has changed since; --force takes it too");
        }
        step
    }

    pub fn path(&self) -> &'a Path {
        &self.change.path
    }

    pub fn is_taken(&self) -> bool {
        self.verdict == StepVerdict::Take
    }

    pub(super) fn is_left(&self) -> bool {
        matches!(self.verdict, StepVerdict::Leave(_))
    }

    pub(super) fn leave(&mut self, why: impl Into<String>) {
        self.verdict = StepVerdict::Leave(why.into());
    }

    /// Whether what is there now has to go, or to move.
    pub(super) fn vacates(&self) -> bool {
        self.is_taken()
            && self.now.is_some()
            && (self.act == Act::Remove
                || self.act == Act::Restore && !matches!(self.how, How::InPlace | How::ByAnother))
    }

    /// Whether the file there now is the one that the view left there.
    pub(super) fn holds_last_file(&self) -> bool {
        self.now.zip(self.change.after).is_some_and(|(now, after)| {
            self.is_as_left && now.kind() == after.kind() || now.id == after.id
        })
    }

    /// Leaves the step if what it would destroy has no copy, or what it would write has no sound copy.
    pub(super) fn check(&mut self, options: &Options, layout: &FolderPositions) {
        let writes =
            matches!(self.how, How::Plainly | How::InPlace | How::Rename { rewrites: true, .. });
        let kept = &self.change.kept;
        if !self.is_taken() {
            return;
        }
        if !options.unkept.is_empty()
            && let Some(why) = options.unkept.get(&layout.path(&self.change.entry))
        {
            self.leave(format!(
                "what is there now could not be kept ({why}); move it away, and undo again"
            ));
        } else if self.act == Act::Restore
            && writes
            && !std::mem::replace(&mut self.is_checked, true)
        {
            let flaw = match &kept.content {
                Content::None if self.change.kind() == Kind::Folder => None,
                Content::None => Some("its content was not kept".to_owned()),
                Content::OtherName => {
                    Some("it was too large to copy, and its other name is gone".to_owned())
                }
                _ if options.force && kept.original().is_some() && kept.was_written_since() => None,
                Content::Missing(_) | Content::Whole { is_link: true, .. } => {
                    kept.flaw().map(|why| format!("it was not kept: {why}"))
                }
                _ => kept.flaw(),
            };
            flaw.into_iter().for_each(|why| self.leave(why));
        }
    }

    /// Whether the entry is already as it was. If the content is, `act` becomes `Adjust`.
    fn is_done(&mut self, is_tied: bool, may_take: bool, scene: &Scene) -> bool {
        let change = self.change;
        let (Some(before), Some(now)) = (change.before, self.now) else {
            return change.before.is_none() && self.now.is_none();
        };
        let path = scene.layout.path(&change.entry);
        // git refreshes its index at any time, which alters nothing that is staged.
        if git::is_staged_as(&path, change.digest_before) {
            return true;
        }
        let is_other_file =
            self.is_as_left && change.id_after() != Some(before.id) && now.id != before.id;
        let has_content = match before.kind() {
            Kind::Folder => scene.layout.has_at(before.id, &change.entry),
            kind if kind != now.kind() => false,
            _ if is_other_file && (is_tied || !change.kept.is_stored()) => false,
            _ if change.kept.is_stored() => change.kept.matches(&path, &now),
            _ if change.kept.is_observed() => before.is_unwritten_in(&now),
            // No call put the bytes at risk, so whatever the same file holds now can stay.
            _ => {
                now.id == before.id && now.size == before.size
                    || self.is_as_left
                    || before.is_unwritten_in(&now)
            }
        };
        if !has_content {
            return false;
        }
        self.act = Act::Adjust;
        // Only root can give a file away.
        let is_owned_alike = before.owner == now.owner || !nix::unistd::geteuid().is_root();
        // Somebody may have put the same bytes back, or made the folder again.
        before.resembles(&now) && is_owned_alike || change.is_deleted() && !may_take
    }
}

fn is_as_left(change: &Change, now: Option<Stamp>, scene: &Scene) -> bool {
    match (change.after, now) {
        _ if change.is_unseen => true,
        (Some(after), Some(now)) if after.is_folder() => {
            // Move back only the same folder, or one that was made anew in one of the view's `recorded` spans.
            let moves = change.id_before() != Some(after.id)
                && scene
                    .view
                    .difference
                    .folders
                    .get(&after.id)
                    .is_some_and(|at| at.before.is_some());
            let is_copy = now
                .id
                .born()
                .is_none_or(|born| scene.view.recorded.iter().any(|span| span.contains(&born)));
            // A record that has no time of birth for the folder can only go by its number.
            let is_same =
                now.id == after.id || after.id.born().is_none() && now.id.inode == after.id.inode;
            scene.layout.has_at(after.id, &change.entry)
                && after.mode == now.mode
                && (!moves || is_same || is_copy)
        }
        (Some(after), Some(now)) => {
            after.resembles(&now)
                || git::is_staged_as(&scene.layout.path(&change.entry), change.digest_after)
        }
        (after, now) => after.is_none() && now.is_none(),
    }
}
