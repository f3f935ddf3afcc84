//! A step that is being written. Within a step, each file's content is observed once.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use foldhash::{HashMap, HashSet};

use super::baseline::KeepFailure;
use super::hard_links;
use super::notes::{Note, Risk};
use super::watch::{Watch, staged_digest};
use crate::config::LeftOut;
use crate::error::describe;
use crate::fence::events::{Effect, FsOp, OnTarget};
use crate::sys::paths::split;
use crate::sys::state;
use crate::text;
use crate::undo::disk::{self, Closed};
use crate::undo::log::{Entry, Moment, Observation};
use crate::undo::store::content::{self, BLOCK};
use crate::undo::store::encoding::{self, Appender};
use crate::undo::store::packs::{PackWriter, SMALLEST_SHARED};
use crate::undo::store::{
    self, Content, FileId, Head, Kept, Kind, LOG, RecordOrigin, Stamp, Store, Time,
};

/// Content that has been unchanged for this long can be restored. The documented promise is five seconds.
pub const STOOD: Duration = Duration::from_millis(4500);
/// Deletions that follow each other this closely are one burst.
const BURST: Duration = Duration::from_secs(1);
/// How long a folder's id is cached by path. Only another process can make the cached id wrong.
const FOLDER_MEMORY: Duration = Duration::from_millis(20);
/// With the disk full, this many observations wait in memory for the room that the command frees.
const MOST_UNWRITTEN: usize = 100_000;
/// A step makes way for a new one when it has seen this many of its own files come and go.
const MOST_SCRATCH: usize = 50_000;
/// Files from temp up to this size are kept even when temp's share of the store is used up.
const SMALL: u64 = 1 << 20;
const UNWRITABLE: &str = "the record cannot be written";

/// The name of the calling program. Finding it takes time, and most calls need none.
pub type ProgramName<'a> = &'a dyn Fn() -> Arc<str>;

/// Why a call cannot be observed as things are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Obstacle {
    TooSlow,
    /// It could destroy content that the tree at the start of this step does not have.
    NeedsNewStep,
}

pub struct Step {
    store: Store,
    pub head: Head,
    /// Made for the first observation, so that a run that changes nothing leaves nothing.
    files: Option<Files>,
    watch: Watch,
    folders: HashMap<OsString, (FileId, Instant)>,
    /// Observations that are still to be written, and whether an attempt at that has failed.
    unwritten: Vec<Observation>,
    is_behind: bool,
    has_dropped: bool,
    latest: Time,
    last_destruction: Option<Time>,
    scratch_files: usize,
    temp_bytes: u64,
    /// Hard-linked files that have lost a name.
    unlinked: HashSet<FileId>,
    /// What could not be kept. The recorder takes these to tell the user.
    pub failures: Vec<KeepFailure>,
    /// The size of the largest file that was kept since the recorder last reset this.
    pub largest: u64,
    /// Whether a call could have destroyed content that was there before the step.
    pub has_kept: bool,
}

struct Files {
    folder: PathBuf,
    lock: File,
    log: Appender,
    packs: PackWriter,
    temp_packs: PackWriter,
}

/// A step whose entries have all been observed again.
pub struct ClosedStep {
    pub folder: PathBuf,
    pub head: Head,
    /// The observations that follow those in the log.
    pub unwritten: Vec<Observation>,
    pub lock: File,
    /// There was room for some observations neither in the log nor in memory.
    pub has_dropped: bool,
}

/// Whether a content is old enough to count, when a call at `time` could destroy it.
///
/// A file that keeps growing has not stood. It counts all the same when it `is_cut` or deleted,
/// some time after it was made or `head`'s record began.
pub fn has_stood(file: &Stamp, time: Time, is_cut: bool, head: &Head) -> bool {
    let known_since = file.id.born().unwrap_or_default().max(head.started);
    // File times lag the clock by up to a tick.
    head.job.since(file.written()).as_millis() >= 10
        || time.since(file.written()) >= STOOD
        || is_cut && time.since(known_since) >= STOOD
}

impl Step {
    pub fn new(store: Store, head: Head) -> Self {
        Self {
            store,
            head,
            files: None,
            watch: Watch::default(),
            folders: HashMap::default(),
            unwritten: Vec::new(),
            is_behind: false,
            has_dropped: false,
            latest: Time::default(),
            last_destruction: None,
            scratch_files: 0,
            temp_bytes: 0,
            unlinked: HashSet::default(),
            failures: Vec::new(),
            largest: 0,
            has_kept: false,
        }
    }

    /// Changes the origin of a step that has begun. The step may already have observed files that are still open.
    pub fn set_origin(&mut self, origin: RecordOrigin) {
        self.head.origin = origin;
    }

    pub fn is_empty(&self) -> bool {
        self.watch.entries == 0
    }

    pub fn has_pending(&self) -> bool {
        self.watch.pending > 0
    }

    pub fn is_mostly_scratch(&self) -> bool {
        self.scratch_files > MOST_SCRATCH && 2 * self.scratch_files > self.watch.entries
    }

    pub fn knows(&self, file: FileId) -> bool {
        self.watch.file(file).is_some()
    }

    pub fn has_made(&self, folder: &Path) -> bool {
        FileId::at(folder).is_some_and(|id| self.knows(id) && !self.watch.is_original(id))
    }

    /// Takes note of a call that needs no look at the disk, and says whether this is one.
    pub fn repeats(&mut self, path: &Path, effect: Effect) -> bool {
        let Some((folder, name)) = split(path) else { return false };
        let Some(&(folder, since)) = self.folders.get(folder.as_os_str()) else { return false };
        let (now, started) = (Time::now(), self.head.started);
        let Some(slot) = self.watch.slot_in(folder, name) else { return false };
        let is_young = slot.is_own && now.since(started) < STOOD;
        let is_harmless =
            matches!(effect, Effect::Create | Effect::Metadata | Effect::Times) || is_young;
        if slot.pending.is_none() || !is_harmless || since.elapsed() > FOLDER_MEMORY {
            return false;
        }
        slot.pending = Some(now);
        if effect == Effect::Remove {
            self.scratch_files += 1;
            self.folders.remove(path.as_os_str());
        }
        true
    }

    /// Says why `observe` should not be called with these notes, if it should not.
    pub fn admit(&mut self, notes: &[Note], may_be_slow: bool) -> Result<(), Obstacle> {
        let now = Time::now();
        let is_large = |note: &Note| note.endangered().is_some_and(|file| file.size > BLOCK as u64);
        if !may_be_slow && notes.iter().any(is_large) {
            return Err(Obstacle::TooSlow);
        } else if self.is_empty() {
            return Ok(());
        }
        // A burst of destruction starts a new step, so that the step has every content that the burst destroys.
        let starts_burst = now.since(self.head.started) >= STOOD
            && self.last_destruction.is_none_or(|last| now.since(last) >= BURST)
            && notes.iter().any(|note| self.is_destruction(note, now));
        if starts_burst || notes.iter().any(|note| self.would_lose(note, now)) {
            return Err(Obstacle::NeedsNewStep);
        }
        Ok(())
    }

    /// Writes down what is at each path, with its content if that is in danger.
    pub fn observe(&mut self, notes: &[Note], program: ProgramName) {
        if self.is_empty() && !notes.is_empty() {
            self.head.started = Time::now();
        }
        for note in notes {
            match self.entry_of(note) {
                Ok(Some(entry)) => self.observe_entry(entry, note, program),
                // The folder is missing, so the call will fail.
                Ok(None) => {}
                Err(Closed) => self.fail(&note.path, "a folder above it is closed"),
            }
        }
        if !self.write() && notes.iter().any(|note| note.endangered().is_some()) {
            let is_in_memory = self.unwritten.len() < MOST_UNWRITTEN && !self.head.is_undo();
            if !is_in_memory {
                notes.iter().for_each(|note| self.fail(&note.path, UNWRITABLE));
            }
        }
    }

    /// Whether the step has a copy of the file as it is now.
    pub fn has_copy_of(&self, file: &Stamp) -> bool {
        self.watch
            .file(file.id)
            .is_some_and(|known| known.copied == Some((file.size, file.modified)))
    }

    /// For a call of another job: what happens to these paths from now on is not this step's doing.
    pub fn hand_over(&mut self, notes: &[Note]) {
        for note in notes {
            // A folder that moves would take pending entries to where this step cannot find them.
            if note.risk == Risk::Name
                && note.found.is_some_and(|at| at.is_folder() && self.knows(at.id))
            {
                return self.look_again(|_| true);
            }
            if let Some(entry) = self.pending_entry_at(&note.path)
                && let Some(slot) = self.watch.slot(&entry)
            {
                let seen =
                    self.watch.closing((entry, slot), &note.path, Ok(note.found), Time::default());
                self.add(seen);
            }
        }
        self.write();
    }

    /// Observes the entries whose last call `is_due`.
    pub fn look_again(&mut self, is_due: impl Fn(Time) -> bool) {
        self.watch.look_again(Time::default(), is_due).into_iter().for_each(|seen| self.add(seen));
        self.write();
    }

    /// Keeps `path` pending, since the run has it open and can write with no call. Returns whether it was pending here.
    pub fn note_open(&mut self, path: &Path) -> bool {
        let slot = self.pending_entry_at(path).and_then(|entry| self.watch.slot_mut(&entry));
        slot.map(|slot| slot.pending = Some(Time::now())).is_some()
    }

    /// Counts every change up to now as the pending calls' doing, after a time in which nobody watched the open files.
    pub fn note_gap(&mut self) {
        self.watch.extend_pending(Time::now());
    }

    /// The log's time tells a later reader until when its writer lived.
    pub fn note_alive(&self) {
        if let Some(files) = &self.files {
            let _ = files.log.file.set_modified(SystemTime::now());
        }
    }

    /// For a call that can change what the paths of folders mean.
    pub fn forget_folders(&mut self, op: &FsOp, moves_folder: bool) {
        match op {
            FsOp::On(path, Effect::Remove) => _ = self.folders.remove(path.as_os_str()),
            FsOp::Move { target, .. } if moves_folder || *target == OnTarget::Exchange => {
                self.folders.clear();
            }
            _ => {}
        }
    }

    /// Puts all that has been observed on the disk.
    pub fn sync(&self) -> io::Result<()> {
        self.files.as_ref().map_or(Ok(()), |files| store::sync_record(&files.folder))
    }

    /// Observes every pending entry again. `None` if there is nothing, or no room for a record.
    pub fn close(mut self, left_out: &LeftOut) -> Option<ClosedStep> {
        if self.is_empty() {
            return None;
        }
        self.observe_other_names(left_out);
        // Try the log again: the command may have made room since a write failed.
        self.is_behind = false;
        self.write();
        let has_dropped = self.has_dropped;
        let (mut files, mut unwritten) = (self.files?, self.unwritten);
        files.packs.write_index();
        let trusted = if self.head.is_undo() { Time::now() } else { Time::default() };
        let closings = self.watch.look_again(trusted, |_| true);
        // A test suite's scratch files are not worth reading the log for.
        if !has_dropped && !self.head.is_undo() && self.watch.has_left_no_trace(&closings) {
            let _ = store::remove_record(&files.folder);
            store::remove_if_empty(store::shelf_of(&files.folder));
            return None;
        }
        unwritten.extend(closings);
        unwritten.iter_mut().for_each(|seen| seen.time = seen.time.max(self.latest.next()));
        Some(ClosedStep {
            folder: files.folder,
            head: self.head,
            unwritten,
            lock: files.lock,
            has_dropped,
        })
    }

    fn is_destruction(&self, note: &Note, now: Time) -> bool {
        matches!(note.risk, Risk::Remove | Risk::Truncate)
            && note.endangered().is_some_and(|file| has_stood(file, now, false, &self.head))
    }

    fn would_lose(&mut self, note: &Note, now: Time) -> bool {
        let Ok(Some(entry)) = self.entry_of(note) else { return false };
        let slot = self.watch.slot(&entry);
        let known = note.found.and_then(|found| self.watch.file(found.id));
        if let Some(slot) = slot.filter(|slot| slot.has_had_call && slot.pending.is_none()) {
            let is_as_left = match (note.found, known) {
                (Some(found), Some(known)) => {
                    slot.last == Some(found.id) && known.stamp.resembles(&found)
                }
                (found, _) => found.is_none() && slot.last.is_none(),
            };
            if !is_as_left {
                return true;
            }
        }
        let Some(file) = note.endangered() else { return false };
        // With no time of birth, a file that the step has just unpacked would look old.
        if file.id.born().is_none() && slot.is_some() && now.since(self.head.started) < STOOD {
            return false;
        }
        let is_in_first_tree = match known {
            Some(known) => {
                known.is_original
                    && known.copied.is_none_or(|was| was == (file.size, file.modified))
            }
            None => slot.is_none() && entry.folder().is_none_or(|id| self.watch.is_original(id)),
        };
        !is_in_first_tree && has_stood(file, now, note.risk != Risk::Write, &self.head)
    }

    fn observe_entry(&mut self, entry: Entry, note: &Note, program: ProgramName) {
        let slot = self.watch.slot(&entry);
        let is_pending = slot.is_some_and(|slot| slot.pending.is_some());
        let is_original = |file: &Stamp| match self.watch.file(file.id) {
            // A file that was too large to copy can still be linked when it loses its last name.
            Some(known) if known.copied == Some((file.size, file.modified)) => {
                known.is_original && !known.is_stored && note.risk == Risk::Remove
            }
            Some(known) => known.is_original && known.copied.is_none(),
            None => slot.is_none() && entry.folder().is_none_or(|id| self.watch.is_original(id)),
        };
        let to_keep = note.endangered().filter(|file| is_original(file));
        let is_own = note.risk == Risk::Create && slot.is_none_or(|slot| slot.is_own);
        if self.is_destruction(note, Time::now()) {
            self.last_destruction = Some(Time::now());
        }
        if !is_pending || to_keep.is_some() {
            let moment = if is_pending { Moment::Context } else { Moment::Before };
            let mut seen = Observation::new(Time::now(), moment, entry.clone(), note.found);
            (seen.program, seen.is_left_out) = (Some(program()), note.is_left_out);
            seen.digest = note.found.and_then(|found| staged_digest(&note.path, &found));
            if let Some(file) = to_keep {
                seen.kept = self.keep(note, file);
            }
            self.add(seen);
        }
        if let Some(file) = note.endangered()
            && note.risk == Risk::Remove
            && file.links > 1
            && self.watch.is_original(file.id)
            && !note.is_in_temp
            && !note.path.iter().any(|name| name == ".git")
        {
            self.unlinked.insert(file.id);
        }
        if let Some(slot) = self.watch.slot_mut(&entry) {
            // Copying may have taken a while, and the call comes after it.
            slot.pending = Some(Time::now());
            slot.is_own =
                is_own || slot.is_own && note.risk != Risk::Name && note.risk != Risk::Remove;
        }
    }

    fn observe_other_names(&mut self, left_out: &LeftOut) {
        let links =
            |id: &FileId| Some((id.inode, self.watch.file(*id)?.stamp.links.saturating_sub(1)));
        let mut wanted: HashMap<_, _> = self.unlinked.iter().filter_map(links).collect();
        wanted.retain(|_, missing| *missing > 0);
        let places = self.head.places.clone();
        let is_outermost =
            |place: &&PathBuf| !places.iter().any(|at| at != *place && place.starts_with(at));
        for top in places.iter().filter(is_outermost) {
            for (path, found) in hard_links::find(top, &mut wanted, left_out) {
                let note = Note::new(&path, top.as_path().into(), Some(found), Risk::Name);
                if self.unlinked.contains(&found.id)
                    && let Ok(Some(entry)) = self.entry_of(&note)
                    && self.watch.slot(&entry).is_none()
                {
                    self.add(Observation::new(Time::now(), Moment::Before, entry, Some(found)));
                }
            }
        }
    }

    /// `None` if its folder is not there.
    fn entry_of(&mut self, note: &Note) -> Result<Option<Entry>, Closed> {
        match &note.entry {
            Some(entry) => Ok(Some(entry.clone())),
            None => self.entry_at(&note.path, note),
        }
    }

    fn entry_at(&mut self, path: &Path, note: &Note) -> Result<Option<Entry>, Closed> {
        match split(path) {
            Some((folder, name)) if path.as_os_str().len() > note.top.as_os_str().len() => {
                Ok(self.folder_at(folder, note)?.map(|folder| Entry::In(folder, name.to_owned())))
            }
            _ => Ok(Some(Entry::Top { path: path.to_owned(), is_temp: note.is_in_temp })),
        }
    }

    /// A folder's id. The first time, the entries that lead to the folder are observed.
    fn folder_at(&mut self, path: &Path, note: &Note) -> Result<Option<FileId>, Closed> {
        let known = self.folders.get(path.as_os_str()).copied();
        if let Some((id, since)) = known
            && since.elapsed() <= FOLDER_MEMORY
        {
            return Ok(Some(id));
        }
        let Some(found) = disk::look(path)?.filter(Stamp::is_folder) else { return Ok(None) };
        if known.is_none_or(|(id, _)| id != found.id) {
            let Some(entry) = self.entry_at(path, note)? else { return Ok(None) };
            if self.watch.slot(&entry).is_none_or(|slot| slot.last != Some(found.id)) {
                self.add(Observation::new(Time::now(), Moment::Context, entry, Some(found)));
            }
        }
        self.folders.insert(path.into(), (found.id, Instant::now()));
        Ok(Some(found.id))
    }

    fn pending_entry_at(&self, path: &Path) -> Option<Entry> {
        if !self.has_pending() {
            return None;
        }
        let (folder, name) = split(path)?;
        let top = Entry::Top { path: path.to_owned(), is_temp: false };
        let entries =
            FileId::at(folder).map(|id| Entry::In(id, name.to_owned())).into_iter().chain([top]);
        entries
            .into_iter()
            .find(|entry| self.watch.slot(entry).is_some_and(|at| at.pending.is_some()))
    }

    fn keep(&mut self, note: &Note, file: &Stamp) -> Kept {
        self.has_kept = true;
        let content =
            self.content_of(note, file).unwrap_or_else(|error| Content::Missing(describe(&error)));
        match &content {
            Content::Missing(why) => self.fail(&note.path, why),
            _ => self.largest = self.largest.max(file.size),
        }
        Kept { content, home: None }
    }

    fn content_of(&mut self, note: &Note, file: &Stamp) -> io::Result<Content> {
        let limits = self.head.limits;
        if file.size < SMALLEST_SHARED as u64 && file.size <= limits.largest_copy() {
            let mut bytes = Vec::new();
            let read = content::read_tree(&note.path, file, &mut |block| bytes.write_all(block));
            // A file that cannot be read can still be linked.
            if read.is_ok() || file.kind() == Kind::Link {
                return read.map(|()| Content::Inline(bytes));
            }
        }
        let is_leaving = note.risk == Risk::Remove;
        if !note.is_in_temp {
            return Ok(self.files()?.packs.keep(&note.path, file, is_leaving, &limits));
        }
        let room = limits.temp_size();
        if file.size > SMALL && self.temp_bytes + file.size > room && !self.head.is_undo() {
            let room = text::size(room);
            return Err(io::Error::other(format!("files from temp may take only {room} in all")));
        }
        self.temp_bytes += file.size;
        Ok(self.files()?.temp_packs.keep(&note.path, file, is_leaving, &limits))
    }

    fn fail(&mut self, path: &Path, why: &str) {
        self.failures.push(KeepFailure { path: path.to_owned(), why: why.to_owned() });
    }

    fn add(&mut self, mut seen: Observation) {
        // The clock can be set back, and the order of the log must not depend on that.
        self.latest = seen.time.max(self.latest.next());
        seen.time = self.latest;
        self.watch.add(&seen);
        if !self.is_behind || self.unwritten.len() < MOST_UNWRITTEN {
            self.unwritten.push(seen);
        } else {
            self.has_dropped = true;
        }
    }

    /// Returns whether the log has every observation.
    fn write(&mut self) -> bool {
        if self.unwritten.is_empty() || self.is_behind {
            return !self.is_behind;
        }
        let mut frames = Vec::with_capacity(512);
        self.unwritten.iter().for_each(|seen| encoding::push(&mut frames, seen));
        if self.files().and_then(|files| files.log.append(&frames)).is_ok() {
            self.unwritten.clear();
            return true;
        }
        self.is_behind = true;
        if let Some(files) = &self.files {
            let _ = state::open(&files.folder.join(store::BEHIND), |how| how.create(true));
        }
        false
    }

    fn files(&mut self) -> io::Result<&mut Files> {
        if self.files.is_none() {
            let (folder, lock) = self.store.create(&self.head)?;
            let start = || {
                let mut log =
                    Appender::new(state::open(&folder.join(LOG), |how| how.create_new(true))?);
                log.append(&encoding::json_frame(&self.head)?).map(|()| log)
            };
            let log = start().inspect_err(|_: &io::Error| drop(state::remove_tree(&folder)))?;
            let (packs, temp_packs) = (PackWriter::new(&folder), PackWriter::for_temp(&folder));
            self.files = Some(Files { folder, lock, log, packs, temp_packs });
        }
        self.files.as_mut().ok_or_else(|| io::ErrorKind::NotFound.into())
    }
}
