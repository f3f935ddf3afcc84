//! Works out which paths a call can change, among those that undo covers.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashSet;

use super::coverage::{Area, Coverage, Location};
use super::hard_links::{KeptNames, TICK};
use super::notes::{Note, Risk};
use super::spelling::Spelling;
use super::step::{Obstacle, Step};
use crate::config::{CACHE_TAG, Policy};
use crate::fence::events::{Effect, FsOp, OnTarget};
use crate::rules::paths::is_within;
use crate::sys::paths::{parent, split};
use crate::undo::disk::{self, Closed, database_of, is_database, with_journals};
use crate::undo::log::Entry;
use crate::undo::store::{FileId, Stamp, Time};

pub struct ObservedCall<'a> {
    pub op: &'a FsOp,
    /// What was just found at the first of its paths, if that has been looked at.
    pub looked: Option<Result<Option<Stamp>, Closed>>,
    pub may_be_slow: bool,
    /// When the job first asked to make something in temp. Nothing older in temp was made by the job.
    pub first_in_temp: Option<Time>,
}

pub struct Recorder {
    pub coverage: Coverage,
    root: PathBuf,
    /// `None` until first needed, and then `Some(None)` on a volume where case counts.
    spelling: Option<Option<Spelling>>,
    kept_names: KeptNames,
    /// What has been copied, and then moved to where undo does not look.
    moved_out: HashSet<FileId>,
}

/// The notes for one call.
struct Survey<'a> {
    recorder: &'a mut Recorder,
    step: &'a Step,
    call: &'a ObservedCall<'a>,
    notes: Vec<Note>,
}

impl Recorder {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self {
            root: policy.root().to_owned(),
            coverage: Coverage::new(policy),
            spelling: None,
            kept_names: KeptNames::default(),
            moved_out: HashSet::default(),
        }
    }

    /// Whether the call makes something in temp.
    pub fn makes_in_temp(&mut self, op: &FsOp) -> bool {
        match op {
            FsOp::On(_, Effect::Remove | Effect::Metadata | Effect::Times) | FsOp::Move { .. } => {
                false
            }
            FsOp::On(path, _) | FsOp::Link { to: path, .. } => {
                self.coverage.of(path).area == Area::Temp
            }
        }
    }

    /// Handles a call that needs no look at the disk. Returns false if `notes_for` has to look.
    pub fn dismisses(&mut self, op: &FsOp, is_absent: bool, step: &mut Step) -> bool {
        let FsOp::On(path, effect) = op else {
            return op.paths().all(|path| self.coverage.of(path).area == Area::Elsewhere);
        };
        let may_be_second_name = reaches_every_name(*effect) && !is_absent;
        let is_dismissed = match self.coverage.of(path).area {
            Area::Kept => !matches!(self.spelling, Some(Some(_))) && step.repeats(path, *effect),
            Area::Edge | Area::Temp if *effect == Effect::Remove => false,
            Area::Edge | Area::Temp | Area::Elsewhere => !may_be_second_name,
        };
        if is_dismissed && *effect == Effect::Remove {
            self.coverage.forget_removed(path);
        }
        is_dismissed
    }

    /// What `step` has to observe before the call.
    pub fn notes_for(&mut self, call: &ObservedCall, step: &Step) -> Result<Vec<Note>, Obstacle> {
        let respelled = self.respell(call)?;
        let op = respelled.as_ref().unwrap_or(call.op);
        let mut survey = Survey { recorder: self, step, call, notes: Vec::new() };
        match op {
            FsOp::On(path, effect) => survey.on(path, *effect)?,
            FsOp::Link { from, to } => survey.link(from, to),
            FsOp::Move { from, to, target } => {
                survey.rename(from, to, *target)?;
                if *target == OnTarget::Exchange {
                    survey.rename(to, from, *target)?;
                }
            }
        }
        Ok(survey.notes)
    }

    /// To be called once the notes have been observed.
    pub fn forget(&mut self, op: &FsOp) {
        match op {
            FsOp::On(path, Effect::Remove) => self.coverage.forget_removed(path),
            FsOp::Move { from, to, .. } => {
                for path in [from, to] {
                    self.coverage.forget_renamed(path);
                    self.spelling.iter_mut().flatten().for_each(|spelling| spelling.forget(path));
                }
            }
            _ => {}
        }
    }

    /// The call with its paths as a case-insensitive volume spells them. `None` on any other volume.
    fn respell(&mut self, call: &ObservedCall) -> Result<Option<FsOp>, Obstacle> {
        if !call.op.paths().any(|path| is_within(path, &self.root)) {
            return Ok(None);
        }
        let Some(spelling) = self.spelling.get_or_insert_with(|| Spelling::of(&self.root)) else {
            return Ok(None);
        };
        let mut spell = |path| spelling.of_path(path, call.may_be_slow).ok_or(Obstacle::TooSlow);
        Ok(Some(match call.op {
            FsOp::On(path, effect) => FsOp::On(spell(path)?, *effect),
            FsOp::Link { from, to } => FsOp::Link { from: spell(from)?, to: spell(to)? },
            FsOp::Move { from, to, target } => {
                FsOp::Move { from: spell(from)?, to: spell(to)?, target: *target }
            }
        }))
    }
}

impl Survey<'_> {
    fn on(&mut self, path: &Path, effect: Effect) -> Result<(), Obstacle> {
        let location = self.recorder.coverage.of(path);
        let Ok(found) = self.look(path) else {
            // The caller may work from a folder of its own, which the monitor cannot get to.
            if location.area == Area::Kept && parent(path).is_some_and(|at| disk::look(at).is_err())
            {
                self.add(path, &location, None, Risk::Name);
            }
            return Ok(());
        };
        let Some(risk) = Risk::of(effect, found.as_ref()) else { return Ok(()) };
        if let Some(file) = found.filter(|file| file.links > 1 && file.has_content())
            && reaches_every_name(effect)
        {
            self.add_other_names(path, &file, risk)?;
        }
        match (location.area, found) {
            (Area::Kept, _) => {
                if let Some((folder, name)) = split(path)
                    && name == CACHE_TAG
                    && self.step.has_made(folder)
                {
                    self.recorder.coverage.leave_out(folder);
                    return Ok(());
                }
                self.add(path, &location, found, risk);
            }
            (Area::Edge, _) if risk == Risk::Remove && found.is_some_and(|at| at.is_folder()) => {
                self.add(path, &location, found, risk);
            }
            (Area::Temp, _)
                if risk == Risk::Remove && found.is_some_and(|at| self.is_older(&at)) =>
            {
                self.add(path, &location, found, risk);
            }
            _ => {}
        }
        Ok(())
    }

    /// Notes the covered names of a hard-linked file, other than the one in the call.
    fn add_other_names(&mut self, named: &Path, file: &Stamp, risk: Risk) -> Result<(), Obstacle> {
        let Recorder { kept_names, coverage, .. } = &mut *self.recorder;
        // Installers link files and set their modes by turns, which must not cost a walk each time.
        let is_excused = risk == Risk::Name && kept_names.was_searched_since(self.step.head.job);
        if !is_excused {
            if kept_names.needs_search(file) {
                if !self.call.may_be_slow {
                    return Err(Obstacle::TooSlow);
                }
                kept_names.search(&self.step.head.places, coverage);
            }
            kept_names.note_complete(file);
        }
        for name in kept_names.of(file.id).iter().filter(|name| *name != named) {
            if let Some(found) = Stamp::at(name).filter(|found| found.id == file.id) {
                let location = self.recorder.coverage.of(name);
                self.add(name, &location, Some(found), risk);
            }
        }
        Ok(())
    }

    fn link(&mut self, from: &Path, to: &Path) {
        let Ok(Some(found)) = self.look(from) else { return };
        let [source, target] = [from, to].map(|path| self.recorder.coverage.of(path));
        if found.links == 1 {
            let names = [(from, &source), (to, &target)].into_iter();
            let kept =
                names.filter(|(_, at)| at.area == Area::Kept).map(|(name, _)| name.to_owned());
            self.recorder.kept_names.add_first_link(found.id, kept.collect());
        }
        if target.area == Area::Kept && disk::look(to) == Ok(None) {
            if source.area == Area::Kept {
                self.add(from, &source, Some(found), Risk::Name);
            }
            self.add(to, &target, None, Risk::Name);
        }
    }

    fn rename(&mut self, from: &Path, to: &Path, on_target: OnTarget) -> Result<(), Obstacle> {
        let (Ok(Some(found)), Ok(mut replaced)) = (self.look(from), disk::look(to)) else {
            return Ok(());
        };
        let [source, target] = [from, to].map(|path| self.recorder.coverage.of(path));
        if let FsOp::Move { to: asked, .. } = self.call.op
            && on_target != OnTarget::Exchange
            && asked.file_name() != to.file_name()
        {
            // On a case-insensitive volume the name may keep its spelling, or take the new one.
            self.add(
                &to.with_file_name(asked.file_name().unwrap_or_default()),
                &target,
                None,
                Risk::Name,
            );
            if from == to {
                replaced = None;
            }
        }
        if on_target == OnTarget::Fail && replaced.is_some() {
            return Ok(());
        }
        let is_covered = |location: &Location| matches!(location.area, Area::Kept | Area::Edge);
        let (leaves, arrives) = (source.area == Area::Kept, target.area == Area::Kept);
        if arrives && !leaves {
            self.recorder.kept_names.note_arrival(&found);
        }
        // Whether to record a rename, which undo reverses. A file from before the job may exist nowhere else.
        let follows = match source.area {
            // A folder that moves to a left-out name takes its contents out of sight, so it counts as deleted.
            Area::Kept => arrives || is_covered(&target) && !found.is_folder(),
            Area::Edge => is_covered(&target) && self.is_older(&found),
            Area::Temp => target.area != Area::Elsewhere && self.is_older(&found),
            Area::Elsewhere => arrives && self.is_older(&found),
        };
        let walks = found.is_folder()
            && (leaves && !arrives || !follows && (arrives || self.is_older(&found)));
        if walks && !self.call.may_be_slow {
            return Err(Obstacle::TooSlow);
        }
        if leaves && !arrives || source.area == Area::Temp && !follows && self.is_older(&found) {
            self.add_tree(from, found);
        } else if follows {
            self.add(from, &source, Some(found), Risk::Name);
        } else if arrives && found.is_folder() {
            self.add_arrivals(from, to, found.id, &target);
        }
        let destroys = on_target == OnTarget::Replace && replaced.is_some();
        let replaces_older = destroys && replaced.is_some_and(|at| self.is_older(&at));
        if from != to && (follows || arrives || target.area == Area::Temp && replaces_older) {
            let is_kept = destroys && (target.area != Area::Temp || replaces_older);
            self.add(to, &target, replaced, if is_kept { Risk::Remove } else { Risk::Name });
        }
        Ok(())
    }

    /// Notes a tree that is about to be moved to where undo does not look. Such a move counts as a deletion.
    fn add_tree(&mut self, top: &Path, found: Stamp) {
        let mut pending = vec![(top.to_owned(), found)];
        while let Some((path, found)) = pending.pop() {
            let location = self.recorder.coverage.of(&path);
            if location.area == Area::Elsewhere || location.area == Area::Edge && !found.is_folder()
            {
                continue;
            }
            self.add(&path, &location, Some(found), Risk::Remove);
            self.recorder.moved_out.insert(found.id);
            if found.is_folder() && self.notes.last().is_some_and(|note| !note.is_left_out) {
                let below = disk::names_in(&path).map(|name| path.join(name));
                pending.extend(
                    below
                        .filter_map(|path| Some((Stamp::at(&path)?, path)))
                        .map(|(at, path)| (path, at)),
                );
            }
        }
    }

    /// Notes the contents of a folder that the job made out of sight and now moves in, so that undo removes them.
    fn add_arrivals(&mut self, from: &Path, to: &Path, folder: FileId, target: &Location) {
        let mut pending = vec![(from.to_owned(), to.to_owned(), folder)];
        while let Some((from, to, folder)) = pending.pop() {
            if from.join(CACHE_TAG).is_file() {
                continue;
            }
            for name in disk::names_in(&from) {
                let (from, to) = (from.join(&name), to.join(&name));
                if self.recorder.coverage.of(&to).area != Area::Kept {
                    continue;
                }
                let mut note = Note::new(&to, target.top.clone(), None, Risk::Name);
                note.entry = Some(Entry::In(folder, name));
                self.notes.push(note);
                if let Some(found) = Stamp::at(&from).filter(Stamp::is_folder) {
                    pending.push((from, to, found.id));
                }
            }
        }
    }

    fn add(&mut self, path: &Path, location: &Location, found: Option<Stamp>, risk: Risk) {
        let mut note = Note::new(path, location.top.clone(), found, risk);
        note.is_in_temp = !location.is_in_place;
        note.is_left_out = location.area == Area::Edge
            || location.area == Area::Kept
                && found.is_some_and(|found| found.is_folder())
                && self.recorder.coverage.leaves_out_contents(path);
        if location.area == Area::Kept && !note.is_left_out {
            self.add_journals(&note);
        }
        self.notes.push(note);
    }

    /// A database and its journals only make sense as they were at one moment.
    fn add_journals(&mut self, note: &Note) {
        let database = database_of(&note.path);
        let found = if database.as_os_str() == note.path.as_os_str() {
            note.endangered().copied()
        } else {
            Stamp::at(database)
        };
        let is_known = |found: &Stamp| self.step.has_copy_of(found) && note.risk != Risk::Remove;
        if !found.is_some_and(|found| !is_known(&found) && is_database(database, &found)) {
            return;
        }
        for path in with_journals(database).iter().filter(|path| **path != note.path) {
            let found = Stamp::at(path);
            let risk = if found.is_some() { Risk::Write } else { Risk::Name };
            self.notes.push(Note::new(path, note.top.clone(), found, risk));
        }
    }

    fn look(&self, path: &Path) -> Result<Option<Stamp>, Closed> {
        match self.call.looked {
            Some(looked)
                if self.call.op.paths().next().is_some_and(|at| at.as_os_str() == path) =>
            {
                looked
            }
            _ => disk::look(path),
        }
    }

    /// Whether `found` existed before the job, and undo has no copy from when it was in the project.
    fn is_older(&self, found: &Stamp) -> bool {
        let born = found.id.born().unwrap_or(found.modified.min(found.changed));
        let is_before_job = born.since(self.step.head.job) < TICK
            && self.call.first_in_temp.is_none_or(|first| first.since(born) > TICK);
        // A folder of the job's own matters once something older has been moved into it.
        let holds_older = found.is_folder() && self.step.knows(found.id);
        (is_before_job || holds_older) && !self.recorder.moved_out.contains(&found.id)
    }
}

/// Times do too, but installers set those on every file, and looking for links would slow them.
fn reaches_every_name(effect: Effect) -> bool {
    matches!(effect, Effect::Write | Effect::Truncate | Effect::Metadata)
}
