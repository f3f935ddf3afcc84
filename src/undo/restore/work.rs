//! Carries out a plan. Everything that it would destroy is kept first, and only then is the tree changed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use super::keeper::Keeper;
use super::layout::FolderPositions;
use super::plan::Plan;
use super::sources::shown;
use super::step::{Act, How, Options, PlanStep};
use super::tree_writer::TreeWriter;
use crate::error::describe;
use crate::fence::events::{Effect, FsOp, OnTarget};
use crate::sys::paths::parent;
use crate::sys::state;
use crate::undo::disk::{Disk, folded};
use crate::undo::git::restore_rules;
use crate::undo::log::Entry;
use crate::undo::store::{FileId, Kept, Stamp};
use crate::undo::view::View;

#[derive(Default)]
pub struct Done<'a> {
    pub restored: usize,
    pub removed: usize,
    pub failed: Vec<(&'a Path, String)>,
}

struct Restoration<'a, 'b> {
    view: &'a View,
    steps: &'b [PlanStep<'a>],
    layout: FolderPositions,
    writer: TreeWriter,
    keeper: &'b mut dyn Keeper,
    /// By step: where the file is that has to leave its entry. It may have been put aside.
    leaving: HashMap<usize, Entry>,
    /// The steps whose files are still to be renamed back.
    sources: HashSet<usize>,
    last_folder: PathBuf,
    failures: HashMap<usize, String>,
}

/// Returns the plan as it was carried out. `progress` is told how many steps are done, of how many.
pub fn carry_out<'a>(
    mut plan: Plan<'a>,
    view: &'a View,
    options: &Options,
    keeper: &mut dyn Keeper,
    mut progress: impl FnMut(usize, usize),
) -> (Plan<'a>, Done<'a>) {
    let mut options = options.clone();
    while let unkept @ [_, ..] = &keep_all(&plan, keeper)[..] {
        options.unkept.extend(unkept.iter().cloned());
        plan = Plan::new(view, &options);
    }
    let mut work = Restoration::new(&plan, view, keeper, options.is_fenced);
    let (arrivals, count) = (arrivals(&plan.steps), plan.taken().count());
    work.put_lookalikes_aside();
    let mut failed_groups = HashSet::new();
    for (done, &index) in arrivals.iter().enumerate() {
        let group = plan.steps[index].group;
        let outcome = match group {
            Some(group) if failed_groups.contains(group) => {
                Err(io::Error::other("it belongs with a path that failed"))
            }
            _ => work.put_back(index),
        };
        if let Err(error) = outcome {
            failed_groups.extend(group);
            work.failures.insert(index, describe(&error));
        }
        progress(done + 1, count);
    }
    // Whatever can be is put back before anything is removed, so git never misses an object.
    for (done, index) in work.departures().into_iter().enumerate() {
        let has_failed = plan.steps[index].group.is_some_and(|group| failed_groups.contains(group));
        work.clear_away(index, has_failed);
        progress((arrivals.len() + done + 1).min(count), count);
    }
    progress(count, count);
    let done = work.finish(!options.is_fenced);
    (plan, done)
}

/// Returns what could not be kept, and why.
fn keep_all(plan: &Plan, keeper: &mut dyn Keeper) -> Vec<(PathBuf, String)> {
    let mut at_risk: HashMap<_, _> = HashMap::new();
    for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.is_taken()) {
        if step.how == How::InPlace {
            at_risk.insert(index, Effect::Write);
        } else if step.vacates() {
            at_risk.insert(index, Effect::Replace);
        }
    }
    for step in plan.taken() {
        match step.how {
            How::Rename { from, rewrites: true } => _ = at_risk.insert(from, Effect::Write),
            How::Rename { from, .. } => _ = at_risk.remove(&from),
            _ => {}
        }
    }
    let has_content = |index: &usize| plan.steps[*index].now.is_some_and(|now| now.has_content());
    let mut at_risk: Vec<_> = at_risk.into_iter().filter(|(index, _)| has_content(index)).collect();
    at_risk.sort_unstable_by_key(|(index, _)| *index);
    let path_of = |index: usize| plan.layout.path(&plan.steps[index].change.entry);
    let mut unkept = Vec::new();
    for &(index, effect) in &at_risk {
        let path = path_of(index);
        unkept.extend(keeper.keep(&path, effect).err().map(|why| (path, why)));
    }
    if unkept.is_empty()
        && !at_risk.is_empty()
        && let Err(why) = keeper.sync()
    {
        unkept.extend(at_risk.iter().map(|&(index, _)| (path_of(index), why.clone())));
    }
    unkept
}

/// Folders come first, each after the one that holds it. git's pointers and hard links come last.
fn arrivals(steps: &[PlanStep]) -> Vec<usize> {
    let arrives = |index: &usize| steps[*index].is_taken() && steps[*index].act != Act::Remove;
    let mut order: Vec<_> = (0..steps.len()).filter(arrives).collect();
    order.sort_by_cached_key(|&index| {
        let step = &steps[index];
        let is_folder = step.change.before.is_some_and(|before| before.is_folder());
        let depth = if is_folder { step.change.earlier_path().iter().count() } else { usize::MAX };
        (depth, step.is_pointer, matches!(step.how, How::Link(_)))
    });
    order
}

impl<'a, 'b> Restoration<'a, 'b> {
    fn new(
        plan: &'b Plan<'a>,
        view: &'a View,
        keeper: &'b mut dyn Keeper,
        is_fenced: bool,
    ) -> Self {
        let leaving = plan.steps.iter().enumerate().filter(|(_, step)| step.vacates());
        let sources = plan.taken().filter_map(|step| match step.how {
            How::Rename { from, .. } => Some(from),
            _ => None,
        });
        Self {
            view,
            steps: &plan.steps,
            layout: plan.layout.clone(),
            writer: TreeWriter::new(is_fenced),
            keeper,
            leaving: leaving.map(|(index, step)| (index, step.change.entry.clone())).collect(),
            sources: sources.collect(),
            last_folder: PathBuf::new(),
            failures: HashMap::new(),
        }
    }

    /// On a case-insensitive volume, a name is in the way of its other spellings.
    fn put_lookalikes_aside(&mut self) {
        if self.leaving.is_empty() {
            return;
        }
        let key = |entry: &Entry| (entry.folder(), folded(entry.name()));
        let arrives =
            |step: &&PlanStep| step.is_taken() && step.act == Act::Restore && step.now.is_none();
        let wanted: HashSet<_> =
            self.steps.iter().filter(arrives).map(|step| key(&step.change.entry)).collect();
        let in_the_way = self.leaving.iter().filter(|(_, entry)| wanted.contains(&key(entry)));
        for index in in_the_way.map(|(index, _)| *index).collect::<Vec<_>>() {
            let _ = self.put_aside(index);
        }
    }

    fn put_back(&mut self, index: usize) -> io::Result<()> {
        let step = &self.steps[index];
        let (entry, kept) = (&step.change.entry, &step.change.kept);
        let Some(before) = step.change.before else { return Ok(()) };
        if step.how == How::ByAnother {
            return Ok(());
        } else if step.awaits_objects && !restore_rules::has_objects_for(step.change) {
            return Err(io::Error::other("it names git objects that are no longer there"));
        }
        entry.folder().map_or(Ok(()), |folder| self.make_missing(folder))?;
        let mut replaces = self.leaving.get(&index) == Some(entry);
        let has_folder = before.is_folder() || step.now.is_some_and(|now| now.is_folder());
        if replaces && (has_folder || self.sources.contains(&index)) {
            self.put_aside(index)?;
            replaces = false;
        }
        let path = self.layout.path(entry);
        match step.how {
            _ if step.act == Act::Adjust => {
                self.announce(FsOp::On(path.clone(), Effect::Metadata))?;
                self.writer.adjust(&path, &before)?;
            }
            How::InPlace => self.overwrite(&path, &before, kept)?,
            How::Rename { from, rewrites } => {
                self.rename(from, entry, replaces)?;
                self.sources.remove(&from);
                self.leaving.remove(&from);
                if rewrites {
                    self.overwrite(&path, &before, kept)?;
                } else if !self.steps[from]
                    .now
                    .is_some_and(|now| now.resembles(&before) && now.owner == before.owner)
                {
                    self.writer.adjust(&path, &before)?;
                }
            }
            How::Link(first) if self.failures.contains_key(&first) => {
                return Err(io::Error::other("another name of the same file could not come back"));
            }
            How::Link(first) => {
                let first = self.layout.path(&self.steps[first].change.entry);
                self.announce(FsOp::On(first.clone(), Effect::Metadata))?;
                self.announce_arrival(&path, replaces)?;
                self.writer.link(&first, &path, replaces)?;
            }
            How::Plainly | How::ByAnother => {
                self.announce_arrival(&path, replaces)?;
                self.writer.put(&path, &before, kept, replaces)?;
            }
        }
        if before.is_folder() {
            self.layout.set(before.id, entry);
        }
        if replaces {
            self.leaving.remove(&index);
        }
        Ok(())
    }

    /// The steps whose files are still to go, the deepest first.
    fn departures(&self) -> Vec<usize> {
        let mut order: Vec<_> = self.leaving.keys().copied().collect();
        order.sort_by_cached_key(|index| {
            (std::cmp::Reverse(self.layout.path(&self.leaving[index]).iter().count()), *index)
        });
        order
    }

    /// Removes a step's file. A file that is still needed stays, and gets its name back if it was put aside.
    fn clear_away(&mut self, index: usize, has_group_failed: bool) {
        let (step, Some(entry)) = (&self.steps[index], self.leaving.get(&index).cloned()) else {
            return;
        };
        let why = if self.sources.contains(&index) {
            "it could not be renamed back".to_owned()
        } else if let Some(why) = self.failures.get(&index) {
            why.clone()
        } else if has_group_failed {
            "it belongs with a path that failed".to_owned()
        } else {
            let path = self.layout.path(&entry);
            let removed = self.announce(FsOp::On(path.clone(), Effect::Remove));
            match removed.and_then(|()| {
                self.writer.remove(&path, step.now.is_some_and(|now| now.is_folder()))
            }) {
                Ok(()) => return,
                Err(error) => describe(&error),
            }
        };
        let own = &step.change.entry;
        let is_free = || Stamp::at(&self.layout.path(own)).is_none();
        if entry == *own || is_free() && self.rename(index, own, false).is_ok() {
            self.failures.insert(index, why);
        } else {
            let waiting = shown(&self.layout.path(&entry), self.view);
            self.failures.insert(index, format!("{why}; what was there is now {waiting}"));
        }
    }

    /// Counts only what the tree now shows. `may_change_store` is false inside a fence.
    fn finish(mut self, may_change_store: bool) -> Done<'a> {
        self.writer.finish();
        let (mut done, mut disk) = (Done::default(), Disk::default());
        let paths: Vec<_> =
            self.steps.iter().map(|step| self.layout.path(&step.change.entry)).collect();
        disk.tell_apart(paths.iter().map(PathBuf::as_path));
        for (index, (step, path)) in self.steps.iter().zip(&paths).enumerate() {
            let original = step.change.kept.original();
            if !step.is_taken() && original.is_none() {
                continue;
            }
            let now = disk.stamp(path);
            // A file that was kept as a hard link must not have one link more than it had.
            if let Some(original) = &original
                && may_change_store
                && now.is_some_and(|now| FileId::at(original) == Some(now.id))
            {
                let _ = state::remove_file(original);
            }
            let is_in_tree = step.change.entry.folder().is_none_or(|id| {
                self.view.difference.folders.get(&id).is_some_and(|folder| folder.before.is_some())
            });
            // Some filesystems round times, and a file that was written since is reported already.
            let is_same = |before: Stamp, now: Stamp| {
                before.kind() == now.kind()
                    && (before.size == now.size || before.is_folder() || original.is_some())
            };
            match (self.failures.remove(&index), step.change.before, now) {
                _ if !step.is_taken() => {}
                (Some(why), ..) => done.failed.push((step.path(), why)),
                (None, None, now) if now.is_none() || !is_in_tree => {
                    done.removed += usize::from(step.how != How::ByAnother);
                }
                (None, Some(before), Some(now)) if is_same(before, now) => done.restored += 1,
                _ => {
                    let why = "it is still not as it was; is something writing to it?";
                    done.failed.push((step.path(), why.to_owned()));
                }
            }
        }
        done
    }

    /// Makes a folder again that the view left alone, and that somebody has removed since.
    fn make_missing(&mut self, folder: FileId) -> io::Result<()> {
        if self.layout.has(folder) {
            return Ok(());
        }
        let known = self.view.difference.folders.get(&folder).filter(|known| known.after.is_some());
        let Some((known, entry)) = known.zip(self.layout.position(folder).cloned()) else {
            return Err(io::Error::other("its folder could not be made"));
        };
        entry.folder().map_or(Ok(()), |above| self.make_missing(above))?;
        let path = self.layout.path(&entry);
        self.announce_arrival(&path, false)?;
        self.writer.put(&path, &known.stamp, &Kept::default(), false)?;
        self.layout.set(folder, &entry);
        Ok(())
    }

    /// Gives a step's file another name in the same folder, until it is renamed back or removed.
    fn put_aside(&mut self, index: usize) -> io::Result<()> {
        let mut name = OsString::from(&self.writer.draft);
        name.push(format!("-{index}"));
        let aside = match &self.steps[index].change.entry {
            Entry::In(folder, _) => Entry::In(*folder, name),
            Entry::Top { path, is_temp } => {
                Entry::Top { path: path.with_file_name(name), is_temp: *is_temp }
            }
        };
        self.rename(index, &aside, false)
    }

    /// Moves the file that has to leave a step's entry.
    fn rename(&mut self, index: usize, to: &Entry, replaces: bool) -> io::Result<()> {
        let step = &self.steps[index];
        let from = self.layout.path(self.leaving.get(&index).ok_or(io::ErrorKind::NotFound)?);
        let (path, is_folder) = (self.layout.path(to), step.now.is_some_and(|now| now.is_folder()));
        if !replaces && Stamp::at(&path).is_some() {
            return Err(io::ErrorKind::AlreadyExists.into());
        }
        self.announce(FsOp::Move {
            from: from.clone(),
            to: path.clone(),
            target: OnTarget::Replace,
        })?;
        self.writer.rename(&from, &path, is_folder)?;
        let at = self.leaving.insert(index, to.clone());
        if let Some((folder, at)) = step.change.id_after().zip(at)
            && self.layout.has_at(folder, &at)
        {
            self.layout.set(folder, to);
        }
        Ok(())
    }

    fn overwrite(&mut self, path: &Path, before: &Stamp, kept: &Kept) -> io::Result<()> {
        self.announce(FsOp::On(path.to_owned(), Effect::Truncate))?;
        self.writer.overwrite(path, before, kept)
    }

    fn announce_arrival(&mut self, path: &Path, replaces: bool) -> io::Result<()> {
        if replaces {
            self.announce(FsOp::On(path.with_file_name(&self.writer.draft), Effect::Create))?;
        }
        self.announce(FsOp::On(
            path.to_owned(),
            if replaces { Effect::Replace } else { Effect::Create },
        ))
    }

    /// Has the keeper observe what a call can change, and the folders that have to be opened for it.
    fn announce(&mut self, op: FsOp) -> io::Result<()> {
        for folder in op.paths().filter_map(parent) {
            if folder.as_os_str() != self.last_folder.as_os_str() {
                folder.clone_into(&mut self.last_folder);
                if access(folder, AccessFlags::W_OK | AccessFlags::X_OK) == Err(nix::Error::EACCES)
                {
                    self.keeper
                        .before(&FsOp::On(folder.to_owned(), Effect::Metadata))
                        .map_err(io::Error::other)?;
                }
            }
        }
        self.keeper.before(&op).map_err(io::Error::other)
    }
}
