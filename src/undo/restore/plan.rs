//! Decides what an undo will do, and what it leaves alone. It only reads.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use super::layout::FolderPositions;
use super::repositories::{self, GitNote};
use super::step::{Act, How, Options, PlanStep, Scene, StepVerdict};
use super::{groups, sources};
use crate::undo::disk::{self, Disk, database_of};
use crate::undo::log::{Change, Entry};
use crate::undo::store::FileId;
use crate::undo::view::View;

pub struct Plan<'a> {
    /// One for each entry that the undo is about, whether or not there is anything to do.
    pub steps: Vec<PlanStep<'a>>,
    pub left: Vec<(&'a Path, String)>,
    pub git: Vec<GitNote>,
    /// What is worth a line, and is no failure.
    pub notes: Vec<(&'a Path, String)>,
    /// Deleted folders that undo never keeps, since a tool can make them again.
    pub to_rebuild: Vec<&'a Path>,
    pub(super) layout: FolderPositions,
}

impl<'a> Plan<'a> {
    pub fn new(view: &'a View, options: &Options) -> Self {
        let difference = &view.difference;
        let mut disk = Disk::default();
        disk.tell_apart(difference.all().flat_map(|change| [&*change.path, change.earlier_path()]));
        let layout = FolderPositions::find(difference, &mut disk);
        let databases = groups::databases(difference);
        let mut steps = first_steps(view, options, &layout, &databases, &mut disk);
        let shared = sources::shared_files(&steps);
        let mut repositories =
            (!options.is_rollback).then(|| repositories::Planner::new(view, &steps));
        // Leaving one step can make another impossible, so apply the rules until nothing changes.
        let count = |steps: &[PlanStep]| steps.iter().filter(|step| step.is_taken()).count();
        let mut is_first_round = true;
        loop {
            let taken = count(&steps);
            steps.iter_mut().for_each(|step| step.how = How::Plainly);
            shared.iter().for_each(|names| names.assign(&mut steps, &layout, view));
            if std::mem::take(&mut is_first_round) {
                groups::leave_open_files(&mut steps, &databases, &layout, options);
            }
            steps.iter_mut().for_each(|step| step.check(options, &layout));
            groups::keep_databases_whole(&mut steps, &databases, view);
            repositories.iter_mut().for_each(|repositories| repositories.decide(&mut steps));
            shared.iter().for_each(|names| names.keep_together(&mut steps, view));
            leave_full_folders(&mut steps, &layout);
            leave_what_has_no_folder(&mut steps, &layout, &mut disk);
            if count(&steps) == taken {
                break;
            }
        }
        let mut notes: Vec<_> = shared.iter().filter_map(|names| names.note(&steps)).collect();
        notes.sort();
        let git = repositories.map(|all| all.conclude(&steps, &mut notes)).unwrap_or_default();
        let is_gone = |change: &&Change| {
            change.is_left_out
                && change.is_deleted()
                && options.covers(change, view)
                && layout.look(&change.entry, &mut disk) == Ok(None)
        };
        let to_rebuild =
            difference.others.iter().filter(is_gone).map(Change::earlier_path).collect();
        Self { left: reasons(&steps), steps, git, notes, to_rebuild, layout }
    }

    pub fn taken(&self) -> impl Iterator<Item = &PlanStep<'a>> {
        self.steps.iter().filter(|step| step.is_taken())
    }

    pub fn has_work(&self) -> bool {
        self.taken().next().is_some()
    }

    /// Whether, once the steps are taken, every path of the view is as it was.
    pub fn is_complete(&self, view: &View) -> bool {
        self.left.is_empty()
            && self.git.iter().all(|git| !git.is_incomplete)
            && view.incompleteness().is_none()
    }
}

impl Options {
    pub(super) fn covers(&self, change: &Change, view: &View) -> bool {
        let is_named = self.only.iter().any(|only| change.bears_on(only));
        is_named || self.only.is_empty() && view.is_undone_by_default(change)
    }
}

/// A step for each change that is asked for or belongs with one, as if each stood alone.
fn first_steps<'a>(
    view: &'a View,
    options: &Options,
    layout: &FolderPositions,
    databases: &HashSet<&Path>,
    disk: &mut Disk,
) -> Vec<PlanStep<'a>> {
    let difference = &view.difference;
    let part = difference.part(|change| options.covers(change, view));
    let renamed = view.changes().iter().filter(|change| change.renamed_to.is_some());
    let renamed: HashSet<_> = renamed.filter_map(Change::id_before).collect();
    let is_tied = |change: &Change| {
        [change.before, change.after]
            .iter()
            .flatten()
            .any(|file| file.links > 1 || renamed.contains(&file.id))
    };
    let scene =
        Scene { view, options, layout, is_root_gone: disk.stamp(&view.head().root).is_none() };
    let mut steps = Vec::new();
    for (index, change) in difference.all().enumerate().filter(|(index, _)| part.has(*index)) {
        let is_change = index < view.changes().len();
        if !is_change && change.is_left_out {
            continue;
        }
        let mut step = PlanStep::new(change, is_tied(change), &scene, disk);
        // An entry that the view left alone is put back only if it is part of a database.
        let is_harmless = change.is_created() && step.now.is_some_and(|now| now.size == 0);
        let matters = databases.contains(database_of(&change.path)) && !is_harmless;
        if !is_change && !matters || groups::is_wal_index(change) && matters && step.is_left() {
            step.verdict = StepVerdict::Nothing;
        }
        steps.push(step);
    }
    steps
}

/// A folder is removed only if all that is in it goes too.
fn leave_full_folders(steps: &mut [PlanStep], layout: &FolderPositions) {
    let is_removed =
        |step: &PlanStep| step.vacates() && step.now.is_some_and(|now| now.is_folder());
    if !steps.iter().any(is_removed) {
        return;
    }
    let sources = steps.iter().filter(|step| step.is_taken()).filter_map(|step| match step.how {
        How::Rename { from, .. } => Some(from),
        _ => None,
    });
    let sources: HashSet<_> = sources.collect();
    let mut going: HashSet<_> =
        steps.iter().filter(|step| step.vacates()).map(|step| &step.change.entry).collect();
    // Go backwards, so that a folder's contents are decided before the folder.
    for (index, step) in steps.iter_mut().enumerate().rev() {
        if !is_removed(step) || sources.contains(&index) {
            continue;
        }
        let own = step.change.id_after().filter(|&id| layout.has_at(id, &step.change.entry));
        let goes = |name| own.is_some_and(|folder| going.contains(&Entry::In(folder, name)));
        if !disk::names_in(&layout.path(&step.change.entry)).all(goes) {
            step.leave("it holds files that are not this record's");
            going.remove(&step.change.entry);
        }
    }
}

/// Nothing is put back through a link or a file that stands where its folder was.
fn leave_what_has_no_folder(steps: &mut [PlanStep], layout: &FolderPositions, disk: &mut Disk) {
    let is_missing_folder = |step: &&PlanStep| {
        step.change.before.is_some_and(|at| at.is_folder() && !layout.has(at.id))
    };
    let planned = steps.iter().filter(is_missing_folder);
    let mut usable: HashMap<FileId, bool> =
        planned.filter_map(|step| Some((step.change.id_before()?, step.is_taken()))).collect();
    let planned: HashSet<_> = usable.keys().copied().collect();
    for step in steps.iter_mut().filter(|step| step.is_taken() && step.act == Act::Restore) {
        let Some(folder) = step.change.entry.folder().filter(|&folder| !layout.has(folder)) else {
            continue;
        };
        // A folder that somebody else has removed since is made again, if its name is free.
        let is_free = || {
            let path = layout.position(folder).map(|entry| layout.path(entry)).unwrap_or_default();
            let nearest = path.ancestors().find_map(|above| Some((above, disk.stamp(above)?)));
            nearest.is_some_and(|(above, found)| above != path && found.is_folder())
        };
        if *usable.entry(folder).or_insert_with(is_free) {
            continue;
        }
        step.leave(if planned.contains(&folder) {
            "its folder cannot come back"
        } else {
            "a link or a file is where its folder was"
        });
        if let Some(own) = step.change.id_before().and_then(|id| usable.get_mut(&id)) {
            *own = false;
        }
    }
}

fn reasons<'a>(steps: &[PlanStep<'a>]) -> Vec<(&'a Path, String)> {
    let reason = |step: &PlanStep<'a>| match &step.verdict {
        StepVerdict::Leave(why) => Some((step.path(), why.clone())),
        StepVerdict::Take if step.act == Act::Restore && step.change.kept.was_written_since() => {
            Some((step.path(), "it comes back with what was written to it since".to_owned()))
        }
        _ => None,
    };
    steps.iter().filter_map(reason).collect()
}
