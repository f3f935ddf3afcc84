//! Records a run by scanning: before it, after it, and every few seconds in between.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::ledger::{NOT_COVERED, Recorded, SealedRecords};
use super::snapshot::{first_baseline, open_scan};
use crate::config::{Masker, Policy};
use crate::error::describe;
use crate::sys::state;
use crate::text;
use crate::undo::log::Entry;
use crate::undo::observe::{Baseline, KeepFailure, Listing, STOOD};
use crate::undo::records::Record;
use crate::undo::seal::Finished;
use crate::undo::store::packs::PackWriter;
use crate::undo::store::{
    self, Content, FileId, Head, LOG, MIRROR, RecordOrigin, Store, Time, encoding,
};
use crate::undo::{expiry, pending, space};

const PAUSE: Duration = Duration::from_secs(4);
/// The pause is at least this many times as long as a scan, which limits the cost in a large tree.
const PAUSE_FACTOR: u32 = 10;
const POLL: Duration = Duration::from_millis(200);
/// A scanned run is one job.
const JOB: u64 = 0;

/// How much the first scan may have to do.
#[derive(Clone, Copy)]
pub struct Budget {
    pub entries: usize,
    pub bytes: u64,
}

pub struct Scanning {
    policy: Arc<Policy>,
    store: Store,
    /// The open step's folder, which has the baseline. Each scan that finds changes seals them into another folder.
    folder: PathBuf,
    state: Mutex<ScanState>,
}

struct ScanState {
    head: Head,
    baseline: Baseline,
    /// `None` once the run is over.
    lock: Option<File>,
    scanned: Time,
    pause: Duration,
    ledger: SealedRecords,
    failures: Vec<KeepFailure>,
}

impl Budget {
    pub const UNLIMITED: Self = Self { entries: usize::MAX, bytes: u64::MAX };
    /// For a scan that nobody has asked for. It takes about a second the first time.
    pub const QUICK: Self = Self { entries: 20_000, bytes: 256 << 20 };
}

impl Scanning {
    /// `head` says what the scans leave out.
    pub fn start(
        policy: Arc<Policy>,
        store: Store,
        mut head: Head,
        budget: Budget,
    ) -> io::Result<Self> {
        let too_slow = |what: String| {
            io::Error::other(format!(
                "scanning {what} would be slow; `--undo-method scan` does it anyway"
            ))
        };
        let listing = Listing::of(&head, budget.entries);
        let listing =
            listing.ok_or_else(|| too_slow(format!("more than {} files", budget.entries)))?;
        head.started = listing.time;
        let command: Vec<_> = head.command.iter().map(Into::into).collect();
        head.command = Head::words_of(&Masker::new(&policy.host).command(&command));
        let shelf = store.shelf(&head);
        let _shelf_lock = store::lock_shelf(&shelf)?;
        let earlier = first_baseline(&shelf, None);
        let touched = earlier.compare(&listing);
        let bytes = earlier.bytes_to_copy(&listing, &touched);
        if bytes > budget.bytes {
            store::remove_if_empty(&shelf);
            return Err(too_slow(text::size(bytes)));
        }
        let (folder, lock, baseline, failures) = open_scan(&store, &head, earlier, &listing)?;
        space::not_kept(&failures, &policy).inspect(|line| text::say(line));
        let (lock, scanned, ledger) = (Some(lock), Time::now(), SealedRecords::default());
        let state =
            ScanState { head, baseline, lock, scanned, pause: PAUSE, ledger, failures: Vec::new() };
        Ok(Self { policy, store, folder, state: state.into() })
    }

    /// Returns when the run has finished.
    pub fn keep_scanning(&self) {
        // The log's time tells a later reader until when its writer lived.
        let log = || state::open(&self.folder.join(LOG), |how| how);
        loop {
            std::thread::sleep(POLL);
            let mut state = self.state();
            if state.lock.is_none() {
                return;
            }
            let _ = log().and_then(|log| log.set_modified(SystemTime::now()));
            // Do not scan during an undo, which has to stay in one record to be taken back as a whole.
            if state.scanned.age() >= state.pause && !state.head.is_undo() {
                let started = Instant::now();
                self.scan(&mut state, false, |_| {});
                state.pause = PAUSE.max(started.elapsed() * PAUSE_FACTOR);
            }
        }
    }

    /// Ends the current record, and returns it. `alter` changes the head of the next.
    pub fn start_record(&self, alter: impl FnOnce(&mut Head)) -> Option<Record> {
        let mut state = self.state();
        let mut records = self.scan(&mut state, false, |head| {
            head.origin = RecordOrigin::Run;
            alter(head);
        });
        state.ledger.end_record(JOB);
        records.pop()
    }

    /// Says why `path` has no copy, if it has none. The scan that started the undo's step has already made the copies.
    pub fn keep_for_undo(&self, path: &Path) -> Result<(), String> {
        let state = self.state();
        let below = path.parent().and_then(FileId::at).zip(path.file_name());
        let entries = below.map(|(folder, name)| Entry::In(folder, name.to_owned()));
        let mut entries =
            entries.into_iter().chain([Entry::Top { path: path.to_owned(), is_temp: false }]);
        match entries.find_map(|entry| state.baseline.item(&entry)).map(|item| &item.content) {
            None | Some(Content::None) => Err(NOT_COVERED.to_owned()),
            Some(Content::Missing(why)) => Err(why.clone()),
            Some(_) => Ok(()),
        }
    }

    pub fn sync(&self) -> Result<(), String> {
        store::sync_record(&self.folder).map_err(|error| describe(&error))
    }

    pub fn record_ids(&self) -> Vec<String> {
        self.state().ledger.ids(None)
    }

    pub fn finish(&self, has_leftovers: bool) -> Recorded {
        let mut state = self.state();
        let is_interrupted = state.head.is_undo();
        let warnings = state.ledger.warnings.len();
        self.scan(&mut state, is_interrupted, |_| {});
        // After a failure the step stays open, and is sealed when it is next read.
        if !state.ledger.warnings[warnings..].iter().any(|line| line.starts_with(SCAN_FAILED)) {
            let _ = self.leave_as_mirror();
        }
        state.lock = None;
        let mut recorded = state.ledger.take(|_| true);
        recorded.warnings.dedup();
        recorded.warnings.extend(space::not_kept(&state.failures, &self.policy));
        if has_leftovers {
            let line = "warning: undo's scan ends here, so it does not cover what the background processes do next";
            recorded.warnings.push(line.to_owned());
        }
        if state.pause > STOOD && recorded.records.iter().any(|(at, ..)| at.summary.loss.is_some())
        {
            let seconds = state.pause.as_secs();
            let line = format!(
                "this tree is so large that undo scanned it only every {seconds} s, and has no newer work"
            );
            recorded.warnings.push(line);
        }
        recorded
    }

    /// The next scanned run starts from this one's last baseline.
    fn leave_as_mirror(&self) -> io::Result<()> {
        let shelf = store::shelf_of(&self.folder);
        let (_lock, mirror) = (store::lock_shelf(shelf)?, shelf.join(MIRROR));
        if mirror.exists() {
            store::remove_record(&mirror)?;
        }
        state::rename(&self.folder, &mirror)?;
        state::remove_file(&mirror.join(LOG))
    }

    /// Seals what has changed since the last scan. `alter` changes the head of the next step.
    fn scan(
        &self,
        state: &mut ScanState,
        is_interrupted: bool,
        alter: impl FnOnce(&mut Head),
    ) -> Vec<Record> {
        let scanned = self.try_scan(state, is_interrupted, alter);
        state.scanned = Time::now();
        scanned.unwrap_or_else(|error| {
            state.ledger.warnings.push(format!("{SCAN_FAILED}: {}", describe(&error)));
            Vec::new()
        })
    }

    fn try_scan(
        &self,
        state: &mut ScanState,
        is_interrupted: bool,
        alter: impl FnOnce(&mut Head),
    ) -> io::Result<Vec<Record>> {
        let listing = Listing::of(&state.head, usize::MAX).ok_or(io::ErrorKind::OutOfMemory)?;
        let shelf = store::shelf_of(&self.folder);
        let observations = pending::scanned(&state.baseline, &listing, (&state.head, shelf), None);
        let mut records = Vec::new();
        if !observations.is_empty() {
            let target = shelf.join(store::new_id());
            let finished = Finished::new(&self.folder, state.head.clone(), observations);
            let finished = Finished { target, was_interrupted: is_interrupted, ..finished };
            let sealed = finished.seal(&self.store, &state.ledger.joinable(JOB));
            // The baseline has to stay as it is until its contents are in a record.
            if sealed.records.iter().any(Record::is_open) {
                return Err(nix::Error::ENOSPC.into());
            }
            records.clone_from(&sealed.records);
            state.ledger.add(JOB, sealed);
        }
        state.head.started = listing.time;
        alter(&mut state.head);
        if !state.baseline.compare(&listing).is_empty() {
            let packs = PackWriter::new(&self.folder);
            let (baseline, failures) =
                state.baseline.update(&listing, (&self.folder, packs), &state.head.limits)?;
            baseline.release_others();
            state.baseline = baseline;
            state.failures.extend(failures);
        }
        state::replace(&self.folder.join(LOG), encoding::json_frame(&state.head)?)?;
        state.ledger.warnings.extend(expiry::after(&self.store, &records));
        Ok(records)
    }

    fn state(&self) -> MutexGuard<'_, ScanState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

const SCAN_FAILED: &str = "warning: undo could not scan the tree";
