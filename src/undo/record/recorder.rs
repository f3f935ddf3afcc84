//! Turns what a call is about to do into entries of the journal.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::journal::Carried;
use super::scope::{Keeping, Scope};
use super::spelling::Spelling;
use super::{Journal, Program};
use crate::config::{CACHE_TAG, Policy};
use crate::fence::events::{Effect, FsOp};
use crate::rules::paths::is_within;
use crate::undo::store::Time;
use crate::undo::tree::{folded, split};

/// It would take long, and nothing slow has been done.
pub struct TooSlow;

#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub program: Program<'a>,
    pub may_be_slow: bool,
    /// What is at the path that `will_look_at` gave.
    pub looked: Option<&'a io::Result<Metadata>>,
}

pub struct Recorder {
    pub journal: Journal,
    scope: Scope,
    root: PathBuf,
    /// `None` until it is needed.
    spelling: Option<Option<Spelling>>,
    /// What is in temp and older than this is not the run's own.
    run_started: Time,
    /// Files that were given a second name, through which they can be changed.
    first_names: HashMap<(u64, u64), PathBuf>,
    /// Files that are kept, and have been moved to where they would not be.
    moved_out: HashSet<(u64, u64)>,
}

impl Recorder {
    pub fn new(policy: Arc<Policy>, journal: Journal, run_started: Time) -> Self {
        let (first_names, moved_out, spelling) = Default::default();
        Self {
            journal,
            root: policy.root().to_owned(),
            scope: Scope::new(policy),
            spelling,
            run_started,
            first_names,
            moved_out,
        }
    }

    /// The first path that `before` would look at on disk, if any.
    pub fn will_look_at<'a>(&self, op: &'a FsOp) -> Option<&'a Path> {
        let (path, is_idle) = match op {
            FsOp::On(path, effect) => match self.scope.known_of(path) {
                Some(Keeping::Kept) => (path, self.journal.is_done_with(path, *effect)),
                Some(Keeping::Noted) => (path, *effect != Effect::Remove),
                keeping => (path, keeping.is_some()),
            },
            FsOp::Link { to, .. } => (to, self.scope.known_of(to) == Some(Keeping::Left)),
            FsOp::Move { from, .. } => (from, self.scope.known_of(from) == Some(Keeping::Left)),
        };
        (!is_idle).then_some(path)
    }

    /// Can be repeated, if it was too slow the first time.
    pub fn before(&mut self, op: &FsOp, caller: Caller) -> Result<(), TooSlow> {
        let (FsOp::On(path, _) | FsOp::Link { to: path, .. } | FsOp::Move { from: path, .. }) = op;
        let may_matter = is_within(path, &self.root) || matches!(op, FsOp::Move { .. });
        let spelling = may_matter
            .then(|| self.spelling.get_or_insert_with(|| Spelling::of(&self.root)).as_mut());
        let Some(spelling) = spelling.flatten() else { return self.before_as_spelled(op, caller) };
        let mut spell = |path| spelling.of_path(path, caller.may_be_slow);
        let op = match op {
            FsOp::On(path, effect) => FsOp::On(spell(path)?, *effect),
            FsOp::Link { from, to } => FsOp::Link { from: spell(from)?, to: spell(to)? },
            &FsOp::Move { ref from, to: ref asked, is_exchange } => {
                let (from, to) = (spell(from)?, spell(asked)?);
                let asked = to.with_file_name(asked.file_name().unwrap_or_default());
                spelling.forget(&to);
                // The name that is replaced may keep its spelling, or take the new one.
                if asked != to && to != from && self.scope.of(&asked) == Keeping::Kept {
                    self.journal.note(&asked, None, Effect::Create, caller.program);
                }
                FsOp::Move { to: if to == from { asked } else { to }, from, is_exchange }
            }
        };
        self.before_as_spelled(&op, caller)
    }

    fn before_as_spelled(&mut self, op: &FsOp, caller: Caller) -> Result<(), TooSlow> {
        match op {
            FsOp::On(path, effect) => self.touch(path, *effect, caller),
            FsOp::Link { from, to } => {
                if self.scope.of(from) == Keeping::Kept
                    && !self.journal.is_new(from)
                    && let Ok(found) = from.symlink_metadata()
                {
                    self.first_names.entry((found.dev(), found.ino())).or_insert(from.clone());
                }
                self.touch(to, Effect::Create, caller)?;
                self.journal.note_linked(from, to);
                Ok(())
            }
            FsOp::Move { from, to, is_exchange } => {
                let mut carried = self.carry(from, to, *is_exchange, caller)?;
                if *is_exchange {
                    carried.extend(self.carry(to, from, true, caller)?);
                }
                carried
                    .into_iter()
                    .for_each(|(path, carried)| self.journal.note_carried(&path, carried));
                [from, to].into_iter().for_each(|top| self.scope.forget(top));
                Ok(())
            }
        }
    }

    /// Keeps one path for an undo inside the fence, or says why it cannot.
    pub fn keep(&mut self, path: &Path, effect: Effect) -> Result<(), String> {
        if self.scope.of(path) != Keeping::Kept {
            return Err(super::NOT_COVERED.to_owned());
        }
        self.journal.note_safely(path, effect)
    }

    /// A rename is kept as the removal of each path and its arrival elsewhere. Then it does not
    /// matter whether the call fails, or what becomes of the folder in its new place.
    fn carry(
        &mut self,
        top: &Path,
        to: &Path,
        is_exchange: bool,
        caller: Caller,
    ) -> Result<Vec<(PathBuf, Carried)>, TooSlow> {
        let (mut pending, mut all) =
            (vec![(top.to_owned(), to.to_owned(), true, false)], Vec::new());
        while let Some((from, to, may_exist, has_kept_folders)) = pending.pop() {
            let [leaves, arrives] = [&from, &to].map(|path| self.scope.of(path) == Keeping::Kept);
            // What is skipped in a folder that is kept has to be renamed back with it.
            let is_skipped = !leaves && !arrives;
            let Some(found) =
                (!is_skipped || has_kept_folders).then(|| from.symlink_metadata().ok()).flatten()
            else {
                continue;
            };
            let is_cache = found.is_dir() && from.join(CACHE_TAG).is_file();
            // Below a link there is nothing, whatever it points at.
            let mut replaced = may_exist.then(|| to.symlink_metadata().ok()).flatten();
            let identity = (found.dev(), found.ino());
            // A case-insensitive volume finds the file itself under its new spelling.
            replaced.take_if(|at| {
                (at.dev(), at.ino()) == identity && folded(from.as_ref()) == folded(to.as_ref())
            });
            let is_slow = found.is_dir()
                || replaced.as_ref().is_some_and(Journal::is_slow)
                || !arrives && Journal::is_slow(&found);
            if is_slow && !caller.may_be_slow {
                return Err(TooSlow);
            }
            if leaves == arrives {
                let carried = self.journal.note_renamed(
                    &from,
                    &found,
                    &to,
                    is_skipped || is_cache,
                    caller.program,
                );
                all.extend([(from.clone(), carried), (to.clone(), carried)]);
            } else if leaves {
                self.journal.note(&from, Some(&found), Effect::Remove, caller.program);
                self.moved_out.insert(identity);
            }
            match &replaced {
                // The other half of the exchange notes it.
                Some(_) if is_exchange && leaves => {}
                // The run did not make it, and nothing is kept to put back where it came from.
                None if arrives && !leaves && self.is_older(&found) => {
                    self.journal.note_moved_in(&to)
                }
                _ if arrives || is_skipped => {
                    self.journal.note(&to, replaced.as_ref(), Effect::Replace, caller.program)
                }
                _ => {}
            }
            if found.is_dir() && !is_cache && !is_skipped {
                let is_folder = replaced.is_some_and(|replaced| replaced.is_dir());
                let entries = from.read_dir().into_iter().flatten().flatten();
                pending.extend(
                    entries.map(|at| {
                        (at.path(), to.join(at.file_name()), is_folder, leaves && arrives)
                    }),
                );
            }
        }
        Ok(all)
    }

    fn touch(&mut self, path: &Path, effect: Effect, caller: Caller) -> Result<(), TooSlow> {
        let may_be_second_name =
            matches!(effect, Effect::Write | Effect::Truncate) && !self.first_names.is_empty();
        if may_be_second_name && let Ok(found) = path.symlink_metadata() {
            let first = self.first_names.get(&(found.dev(), found.ino())).cloned();
            if let Some(first) = first {
                self.note(&first, first.symlink_metadata().ok().as_ref(), effect, caller)?;
            }
        }
        // A build tool makes its folder first and the tag afterwards.
        if let Some((folder, name)) = split(path)
            && name == CACHE_TAG
            && self.journal.is_new(folder)
        {
            self.scope.leave_out(folder);
        }
        let own_look = LazyCell::new(|| path.symlink_metadata());
        let look = || caller.looked.unwrap_or_else(|| &own_look).as_ref();
        match self.scope.of(path) {
            Keeping::Kept if self.journal.is_done_with(path, effect) => {
                self.journal.count(path, effect)
            }
            // The caller works from a folder of its own, which the monitor cannot get to.
            Keeping::Kept
                if look().is_err_and(|why| why.kind() == PermissionDenied)
                    && is_below_closed_folder(path) =>
            {
                self.journal
                    .failures
                    .push((path.to_owned(), "a folder above it is closed".to_owned()));
            }
            // The call fails too, or the path is longer than the kernel can spell.
            Keeping::Kept
                if look().is_err_and(|why| !why.raw_os_error().is_some_and(is_absence)) => {}
            Keeping::Kept => self.note(path, look().ok(), effect, caller)?,
            Keeping::Noted if effect == Effect::Remove => {
                if let Some(found) = look().ok().filter(|at| !at.is_dir() && self.is_older(at)) {
                    self.journal.note_deleted_in_temp(path, found, caller.program);
                }
            }
            _ => {}
        }
        if effect == Effect::Remove {
            self.scope.forget_removed(path);
        }
        Ok(())
    }

    fn note(
        &mut self,
        path: &Path,
        found: Option<&Metadata>,
        effect: Effect,
        caller: Caller,
    ) -> Result<(), TooSlow> {
        if !caller.may_be_slow && found.is_some_and(Journal::is_slow) {
            return Err(TooSlow);
        }
        self.journal.note(path, found, effect, caller.program);
        Ok(())
    }

    fn is_older(&self, found: &Metadata) -> bool {
        // File times lag the clock by up to a tick.
        let born =
            found.created().map_or(Time(found.ctime(), found.ctime_nsec() as u32), Time::from);
        self.run_started.since(born).as_millis() > 20
            && !self.moved_out.contains(&(found.dev(), found.ino()))
    }
}

fn is_below_closed_folder(path: &Path) -> bool {
    path.parent()
        .is_some_and(|at| at.symlink_metadata().is_err_and(|why| why.kind() == PermissionDenied))
}

fn is_absence(errno: i32) -> bool {
    matches!(errno, libc::ENOENT | libc::ENOTDIR)
}
