//! A log that is being written: each version of each path, before a call can destroy it.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Program, STOOD};
use crate::error::describe;
use crate::fence::events::Effect;
use crate::rules::paths::is_within;
use crate::sys::state;
use crate::undo::finalize;
use crate::undo::records::Record;
use crate::undo::store::content::BLOCK;
use crate::undo::store::encoding::Log;
use crate::undo::store::packs::PackWriter;
use crate::undo::store::{self, Content, Entry, Event, Head, Kind, LOG, Stamp, Store, Time};
use crate::undo::tree::parent;

/// With the disk full, this many entries wait in memory for the room that the command frees.
const MOST_UNWRITTEN: usize = 100_000;
const MOST_WASTE: usize = 25_000;
const UNWRITABLE: &str = "the record cannot be written";
/// A path that keeps changing is noted this often, which tells the run's changes from later ones.
const MARK_EVERY: Duration = Duration::from_secs(1);

pub struct Journal {
    store: Store,
    head: Head,
    /// Made for the first entry, so that a run that changes nothing leaves nothing.
    files: Option<Files>,
    /// By the path's hash, which keeps a run of millions of files small.
    known: HashMap<u64, Known>,
    hasher: RandomState,
    /// How many of those it made and removed again.
    came_and_went: usize,
    unwritten: Vec<Entry>,
    /// What could not be kept and why, until somebody takes it to tell the user.
    pub failures: Vec<(PathBuf, String)>,
    /// The size of the largest file that was kept, until somebody takes it.
    pub largest: u64,
}

struct Files {
    folder: PathBuf,
    _lock: File,
    log: Log,
    packs: PackWriter,
}

/// A path's current version.
#[derive(Clone, Copy)]
struct Known {
    level: Level,
    since: Time,
    marked: Time,
    /// The inode of a file that was renamed and not copied, and may be here.
    uncopied: Option<u64>,
}

/// How much is written down about it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    /// Nothing. An only copy is being moved here from outside, and must stay.
    MovedIn,
    Stamp,
    Content,
    /// Also who removed it.
    All,
    /// It did not exist.
    New,
}

/// What the new name of a renamed file has to know.
#[derive(Clone, Copy, Default)]
pub struct Carried {
    /// Its content has been there since then, with no copy.
    since: Option<Time>,
    uncopied: Option<u64>,
}

impl Journal {
    pub fn new(store: Store, head: Head) -> Self {
        let (known, hasher, came_and_went, unwritten, failures, largest) = Default::default();
        Self {
            store,
            head,
            files: None,
            known,
            hasher,
            came_and_went,
            unwritten,
            failures,
            largest,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn age(&self) -> Duration {
        self.head.started.age()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.known(path).is_some_and(|known| known.level > Level::MovedIn)
    }

    pub fn count(&mut self, path: &Path, effect: Effect) {
        self.came_and_went += usize::from(effect == Effect::Remove && self.is_new(path));
    }

    /// Whether it should make way for a new one, so that endless scratch files take bounded room.
    pub fn is_mostly_waste(&self) -> bool {
        self.known.len() > MOST_WASTE && self.came_and_went + MOST_WASTE / 100 > self.known.len()
    }

    pub fn is_new(&self, path: &Path) -> bool {
        self.known(path).is_some_and(|known| known.level == Level::New)
    }

    /// Whether there is nothing more to write down, whatever is at `path`.
    pub fn is_done_with(&self, path: &Path, effect: Effect) -> bool {
        self.known(path).is_some_and(|known| {
            let (now, cancels) =
                (Time::now(), known.level == Level::New && effect == Effect::Remove);
            known.level >= needed_for(effect)
                && known.uncopied.is_none()
                && now.since(known.since) < STOOD
                && (cancels || now.since(known.marked) < MARK_EVERY)
        })
    }

    /// Whether `note` may take longer than a few system calls.
    pub fn is_slow(found: &Metadata) -> bool {
        found.is_file() && found.len() > BLOCK as u64
    }

    /// Keeps what `effect` would destroy of `found`, which is at `path`.
    pub fn note(
        &mut self,
        path: &Path,
        found: Option<&Metadata>,
        effect: Effect,
        program: Program,
    ) {
        self.note_as(path, found, effect, None, program);
    }

    /// The same for an undo, which goes on only if that is safely on disk.
    pub fn note_safely(&mut self, path: &Path, effect: Effect) -> Result<(), String> {
        let (earlier, found) = (self.failures.len(), path.symlink_metadata().ok());
        self.note(path, found.as_ref().filter(|_| effect != Effect::Create), effect, &|| {
            "fenced undo".into()
        });
        let destroys =
            needed_for(effect) > Level::Stamp && found.is_some_and(|found| !found.is_dir());
        let unwritten = (destroys && !self.unwritten.is_empty()).then(|| UNWRITABLE.to_owned());
        self.failures.drain(earlier..).next().map(|(_, why)| why).or(unwritten).map_or(Ok(()), Err)
    }

    /// For a file that is about to be renamed. It is copied, unless it is too large or `is_skipped`.
    pub fn note_renamed(
        &mut self,
        from: &Path,
        found: &Metadata,
        to: &Path,
        is_skipped: bool,
        program: Program,
    ) -> Carried {
        let limit = self.head.limits.largest_copy();
        let moves = is_skipped || found.is_file() && found.len() > limit;
        let earlier = self.known(from).map(|known| known.since);
        let is_kept = self.note_as(from, Some(found), Effect::Remove, moves.then_some(to), program);
        Carried {
            since: earlier.filter(|_| !is_kept),
            uncopied: (moves && is_kept).then(|| found.ino()),
        }
    }

    /// To be called for both names, since the rename may fail.
    pub fn note_carried(&mut self, path: &Path, carried: Carried) {
        if let Some(known) = self.known.get_mut(&self.hasher.hash_one(path.as_os_str())) {
            known.since = carried.since.map_or(known.since, |since| since.min(known.since));
            known.uncopied = carried.uncopied.or(known.uncopied);
        }
    }

    /// A write through the new name destroys content that has stood under the first.
    pub fn note_linked(&mut self, from: &Path, to: &Path) {
        let since = self.known(from).filter(|_| self.is_new(from)).map(|known| known.since);
        self.note_carried(to, Carried { since, uncopied: None });
    }

    pub fn note_moved_in(&mut self, path: &Path) {
        if !self.has(path) {
            self.set(path, Level::MovedIn, None);
        }
    }

    pub fn note_deleted_in_temp(&mut self, path: &Path, found: &Metadata, program: Program) {
        if !self.has(path) {
            let event =
                event(path, Some(Stamp::of(found)), Content::InTemp, Effect::Remove, program);
            self.write(Entry::Event(event));
            self.set(path, Level::All, None);
        }
    }

    /// For a file that the run has open, and so can write with no call.
    pub fn note_open(&mut self, path: &Path) {
        let Some(known) = self.known(path).filter(|known| known.level > Level::MovedIn) else {
            return;
        };
        // File times lag the clock by up to a tick.
        let has_changed =
            |found: Metadata| known.marked.since(Stamp::of(&found).changed).as_millis() < 20;
        if path.symlink_metadata().is_ok_and(has_changed) {
            self.write(Entry::Event(event(
                path,
                None,
                Content::None,
                Effect::Metadata,
                &Arc::default,
            )));
            self.set(path, known.level, Some(known));
        }
    }

    pub fn note_gap(&mut self, from: Time) {
        if self.files.is_some() {
            self.write(Entry::Gap(from, Time::now()));
        }
    }

    /// Lets the next log share the blocks of this one.
    pub fn share_blocks(&mut self) {
        self.files.iter_mut().for_each(|files| files.packs.write_index());
    }

    /// Compares the log with the tree. Empty if nothing changed.
    pub fn finalize(mut self, was_interrupted: bool) -> Vec<Record> {
        if !self.unwritten.is_empty() {
            let _ = self.files();
        }
        let Some(mut files) = self.files else { return Vec::new() };
        let records =
            finalize::finalize(&files.folder, &self.head, self.unwritten, was_interrupted);
        files.packs.write_index();
        if records.is_empty() {
            store::remove_if_empty(store::shelf_of(&files.folder));
        }
        records
    }

    /// Returns whether it took care of the content.
    fn note_as(
        &mut self,
        path: &Path,
        found: Option<&Metadata>,
        effect: Effect,
        renamed_to: Option<&Path>,
        program: Program,
    ) -> bool {
        let fails = match found {
            None => matches!(effect, Effect::Remove | Effect::Metadata),
            Some(_) => effect == Effect::Create,
        };
        let mut known = self.known(path);
        let is_moved_in = known.take_if(|known| known.level == Level::MovedIn).is_some();
        if fails || is_moved_in && (found.is_none() || effect == Effect::Metadata) {
            return false;
        }
        let (stamp, now, mut needed) = (found.map(Stamp::of), Time::now(), needed_for(effect));
        // A new time would hide that it is still the file that was renamed, so that needs a copy too.
        let is_uncopied = stamp.is_some_and(|stamp| {
            let is_copied =
                stamp.kind == Kind::File && stamp.size <= self.head.limits.largest_copy();
            known.is_some_and(|known| known.uncopied == Some(stamp.id.inode))
                && (effect != Effect::Metadata || is_copied)
        });
        if is_uncopied {
            needed = needed.max(Level::Content);
        }
        let has_stood = |stamp: Stamp| now.since(stamp.modified.min(stamp.changed)) >= STOOD;
        known.take_if(|known| {
            is_uncopied
                || now.since(known.since) >= STOOD
                    && (needed == Level::All
                        || effect == Effect::Truncate
                        || stamp.is_none_or(has_stood))
        });
        let level = known.map_or(Level::MovedIn, |known| known.level);
        if level >= needed && known.is_some_and(|known| now.since(known.marked) < MARK_EVERY) {
            return false;
        } else if needed == Level::All && level < needed && stamp.is_some() {
            self.note_folder_of(path);
        }
        let keeps = needed > Level::Stamp && level < Level::Content;
        let content = match (stamp.filter(|_| keeps), renamed_to) {
            (Some(_), Some(to)) => Content::Moved(to.to_owned()),
            (Some(stamp), None) if stamp.has_content() => {
                self.keep(path, &stamp, needed == Level::All)
            }
            _ => Content::None,
        };
        let event = event(path, stamp, content, effect, program);
        self.write(Entry::Event(Event { is_new_version: known.is_none(), ..event }));
        let reached = match stamp {
            None if known.is_none() => Level::New,
            // A call that fails on a folder's name leaves a file that comes later its due.
            Some(Stamp { kind: Kind::Folder, .. }) if needed < Level::All => Level::Stamp,
            _ => needed,
        };
        self.set(path, reached.max(level), known);
        keeps
    }

    /// Removing an entry changes its folder's time, and the folder may be next.
    fn note_folder_of(&mut self, path: &Path) {
        let is_recent = |folder: &&Path| {
            self.known(folder).is_some_and(|known| known.marked.age() < MARK_EVERY)
        };
        if let Some(folder) = parent(path).filter(|folder| !is_recent(folder))
            && self.head.places.iter().any(|place| is_within(folder, place))
        {
            self.note(
                folder,
                folder.symlink_metadata().ok().as_ref(),
                Effect::Metadata,
                &Arc::default,
            );
        }
    }

    fn keep(&mut self, path: &Path, stamp: &Stamp, is_leaving: bool) -> Content {
        let limits = self.head.limits;
        let content = match self.files() {
            Ok(files) => files.packs.keep(path, stamp, is_leaving, &limits),
            Err(error) => Content::Missing(describe(&error)),
        };
        match &content {
            Content::Missing(why) => self.failures.push((path.to_owned(), why.clone())),
            _ => self.largest = self.largest.max(stamp.size),
        }
        content
    }

    fn write(&mut self, entry: Entry) {
        // Later entries must not overtake those that wait.
        let is_written = self.unwritten.is_empty()
            && self.files().and_then(|files| files.log.append([&entry])).is_ok();
        if is_written {
        } else if self.unwritten.len() < MOST_UNWRITTEN {
            if let Some(files) = self.files.as_ref().filter(|_| self.unwritten.is_empty()) {
                let _ = state::open(&files.folder.join(store::BEHIND), |how| how.create(true));
            }
            self.unwritten.push(entry);
        } else if let Entry::Event(Event { path, before: Some(_), .. }) = entry {
            self.failures.push((path, UNWRITABLE.to_owned()));
        }
    }

    fn files(&mut self) -> io::Result<&mut Files> {
        Ok(match &mut self.files {
            Some(files) => files,
            none => {
                self.head.started = Time::now();
                let (folder, _lock) = self.store.create(&self.head)?;
                let log = Log::after(state::open(&folder.join(LOG), |how| how)?, 0);
                none.insert(Files { packs: PackWriter::new(&folder), folder, _lock, log })
            }
        })
    }

    fn known(&self, path: &Path) -> Option<Known> {
        self.known.get(&self.hasher.hash_one(path.as_os_str())).copied()
    }

    /// `same` is the version that goes on, if one does.
    fn set(&mut self, path: &Path, level: Level, same: Option<Known>) {
        let marked = Time::now();
        let (since, uncopied) = same.map_or((marked, None), |same| (same.since, same.uncopied));
        self.known.insert(
            self.hasher.hash_one(path.as_os_str()),
            Known { level, since, marked, uncopied },
        );
    }
}

fn event(
    path: &Path,
    before: Option<Stamp>,
    content: Content,
    effect: Effect,
    by: Program,
) -> Event {
    Event {
        path: path.to_owned(),
        time: Time::now(),
        is_new_version: false,
        before,
        content,
        removes: needed_for(effect) == Level::All,
        writes: needed_for(effect) == Level::Content,
        program: by().to_string(),
    }
}

fn needed_for(effect: Effect) -> Level {
    match effect {
        Effect::Create | Effect::Metadata => Level::Stamp,
        Effect::Write | Effect::Truncate => Level::Content,
        Effect::Remove | Effect::Replace => Level::All,
    }
}
