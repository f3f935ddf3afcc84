//! Turns what a call is about to do into entries of the journal.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::io::ErrorKind::PermissionDenied;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::scope::{Keeping, Scope};
use super::{Journal, Program};
use crate::config::{CACHE_TAG, Policy};
use crate::fence::events::{Effect, FsOp};
use crate::undo::store::Time;
use crate::undo::tree::split;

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
    /// What is in temp and older than this is not the run's own.
    run_started: Time,
    /// Files that were given a second name, through which they can be changed.
    first_names: HashMap<(u64, u64), PathBuf>,
    /// Files that are kept, and have been moved to where they would not be.
    moved_out: HashSet<(u64, u64)>,
}

impl Recorder {
    pub fn new(policy: Arc<Policy>, journal: Journal, run_started: Time) -> Self {
        let (first_names, moved_out) = Default::default();
        Self { journal, scope: Scope::new(policy), run_started, first_names, moved_out }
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
        match op {
            FsOp::On(path, effect) => self.touch(path, *effect, caller),
            FsOp::Link { from, to } => {
                if !self.journal.is_done_with(from, Effect::Write)
                    && self.scope.of(from) == Keeping::Kept
                    && let Ok(found) = from.symlink_metadata()
                {
                    self.first_names.entry((found.dev(), found.ino())).or_insert(from.clone());
                }
                self.touch(to, Effect::Create, caller)
            }
            FsOp::Move { from, to, is_exchange } => {
                self.carry(from, to, caller)?;
                if *is_exchange {
                    self.carry(to, from, caller)?;
                }
                [from, to].into_iter().for_each(|top| self.scope.forget(top));
                Ok(())
            }
        }
    }

    /// A rename is kept as the removal of each path and its arrival elsewhere. Then it does not
    /// matter whether the call fails, or what becomes of the folder in its new place.
    fn carry(&mut self, from: &Path, to: &Path, caller: Caller) -> Result<(), TooSlow> {
        let mut pending = vec![(from.to_owned(), to.to_owned(), true)];
        while let Some((from, to, may_exist)) = pending.pop() {
            let (leaves, arrives) = (self.scope.of(&from), self.scope.of(&to));
            if leaves != Keeping::Kept && arrives != Keeping::Kept {
                continue;
            }
            let Ok(found) = from.symlink_metadata() else { continue };
            if found.is_dir() && !caller.may_be_slow {
                return Err(TooSlow);
            } else if leaves == Keeping::Kept {
                self.note(&from, Some(&found), Effect::Remove, caller)?;
            }
            // Below a link there is nothing, whatever it points at.
            let replaced = may_exist.then(|| to.symlink_metadata().ok()).flatten();
            let identity = (found.dev(), found.ino());
            if arrives != Keeping::Kept {
                self.moved_out.insert(identity);
            }
            // The run did not make it, and nothing is kept to put back where it came from.
            let is_only_copy = leaves != Keeping::Kept && self.is_older(&found);
            if arrives == Keeping::Kept && (replaced.is_some() || !is_only_copy) {
                self.note(&to, replaced.as_ref(), Effect::Replace, caller)?;
            }
            if found.is_dir() && !from.join(CACHE_TAG).is_file() {
                let is_folder = replaced.is_some_and(|replaced| replaced.is_dir());
                let entries = from.read_dir().into_iter().flatten().flatten();
                pending.extend(entries.map(|at| (at.path(), to.join(at.file_name()), is_folder)));
            }
        }
        Ok(())
    }

    fn touch(&mut self, path: &Path, effect: Effect, caller: Caller) -> Result<(), TooSlow> {
        let may_be_second_name = effect == Effect::Write && !self.first_names.is_empty();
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
        if !caller.may_be_slow && found.is_some_and(|found| self.journal.is_slow(found, effect)) {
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
