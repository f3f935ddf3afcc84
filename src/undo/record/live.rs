//! Records a run just in time. A timer thread watches open files, and cuts a long run's log.

use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use super::recorder::{Caller, Recorder};
use super::{Journal, LONG_LOG, Program, Recorded};
use crate::config::Policy;
use crate::fence::events::{Effect, FsOp};
use crate::sys::descriptors::{OpenFile, can_print_now};
use crate::sys::os::files_being_written;
use crate::undo::records::Record;
use crate::undo::store::{Head, Origin, Store, Time};
use crate::undo::{expiry, space};

/// A run that changes nothing for this long starts a new log.
const IDLE_GAP: Duration = Duration::from_secs(10);
/// One that is never quiet does so after this long.
const LONGEST_LOG: Duration = Duration::from_secs(600);
const TICK: Duration = Duration::from_secs(1);
/// Failures beyond these are left to the line at the end.
const MOST_TOLD: usize = 3;

pub struct Live {
    policy: Arc<Policy>,
    store: Store,
    state: Mutex<State>,
    timer: Once,
}

struct State {
    head: Head,
    recorder: Recorder,
    /// `None` until the log has a call of its own.
    last_call: Option<Time>,
    /// The recorded files that the run had open for writing, and when that was looked at.
    open: Vec<OpenFile>,
    watched: (Instant, Time),
    /// The command has ended, and nobody hears what its leftovers do.
    is_detached: bool,
    recorded: Recorded,
    told: usize,
    untold: Option<(String, usize)>,
    has_told_of_space: bool,
}

impl Live {
    pub fn new(policy: Arc<Policy>, store: Store, head: Head) -> Self {
        let journal = Journal::new(store.clone(), head.clone());
        let state = State {
            recorder: Recorder::new(policy.clone(), journal, head.run),
            watched: (Instant::now(), head.run),
            head,
            last_call: None,
            open: Vec::new(),
            is_detached: false,
            recorded: Recorded::default(),
            told: 0,
            untold: None,
            has_told_of_space: false,
        };
        Self { policy, store, state: state.into(), timer: Once::new() }
    }

    /// Keeps what `op` would destroy, if that is quick. If not, `keep_slowly` has to.
    /// `is_absent` says that its one path has just been seen not to exist.
    pub fn keep_now(self: &Arc<Self>, op: &FsOp, is_absent: bool, program: Program) -> bool {
        let Some(mut state) = self.state.try_lock().ok().filter(|state| !state.is_cut_due()) else {
            return false;
        };
        let mut looked = is_absent.then(|| Err(std::io::Error::from_raw_os_error(libc::ENOENT)));
        if !is_absent && let Some(path) = state.recorder.will_look_at(op) {
            // A stalled filesystem must not hold the lock.
            drop(state);
            looked = Some(path.symlink_metadata());
            let Ok(again) = self.state.try_lock() else { return false };
            state = again;
        }
        let caller = Caller { program, may_be_slow: false, looked: looked.as_ref() };
        let is_kept = state.recorder.before(op, caller).is_ok();
        self.after_call(&mut state);
        // Telling of a failure may wait for stderr.
        is_kept && state.recorder.journal.failures.is_empty()
    }

    pub fn keep_slowly(self: &Arc<Self>, op: &FsOp, program: Program) {
        let mut state = self.state();
        if state.is_cut_due() {
            self.cut(&mut state, files_being_written());
        }
        let _ = state.recorder.before(op, Caller { program, may_be_slow: true, looked: None });
        self.tell(&mut state);
        self.after_call(&mut state);
    }

    pub fn keep_for_undo(self: &Arc<Self>, path: &Path, effect: Effect) -> Result<(), String> {
        let mut state = self.state();
        let kept = state.recorder.keep(path, effect);
        self.after_call(&mut state);
        kept
    }

    /// Ends the current log, and returns its records. `alter` changes the head of the next.
    pub fn start_log(&self, alter: impl FnOnce(&mut Head)) -> Vec<Record> {
        let mut state = self.state();
        let mut next = Head { origin: Origin::Run, ..state.head.clone() };
        alter(&mut next);
        self.replace_log(&mut state, next, false, files_being_written())
    }

    /// Finalizes what there is. Leftovers that are kept go on into a new log.
    pub fn finish(&self, has_leftovers: bool) -> Recorded {
        let mut state = self.state();
        if !state.recorder.journal.is_empty() {
            self.cut(&mut state, if has_leftovers { files_being_written() } else { Vec::new() });
        }
        state.is_detached = true;
        let untold = state.untold.take().map(|(first, count)| space::and_more(first, count));
        state.recorded.warnings.extend(untold);
        std::mem::take(&mut state.recorded)
    }

    /// Ends the current log if it has a call, and returns the losses that have not been taken yet.
    pub fn take_losses(&self) -> Vec<Record> {
        let mut state = self.state();
        if state.last_call.is_some() {
            self.cut(&mut state, files_being_written());
        }
        std::mem::take(&mut state.recorded.losses)
    }

    pub fn has_told_of_space(&self) -> bool {
        self.state().has_told_of_space
    }

    /// An undo inside the fence ends its own log, unless it is killed.
    fn cut(&self, state: &mut State, open: Vec<OpenFile>) {
        let next = Head { origin: Origin::Run, ..state.head.clone() };
        self.replace_log(state, next, state.head.is_undo(), open);
    }

    fn replace_log(
        &self,
        state: &mut State,
        next: Head,
        is_interrupted: bool,
        open: Vec<OpenFile>,
    ) -> Vec<Record> {
        self.tell(state);
        state.watch(open);
        let journal = Journal::new(self.store.clone(), next.clone());
        let recorder = Recorder::new(self.policy.clone(), journal, next.run);
        let mut ended = std::mem::replace(&mut state.recorder, recorder).journal;
        (state.head, state.last_call) = (next, None);
        // No call announces a write through an open descriptor, so those files are kept anew.
        for file in &state.open {
            ended.share_blocks();
            let caller = Caller { program: &Arc::default, may_be_slow: true, looked: None };
            let _ = state.recorder.before(&FsOp::On(file.path.clone(), Effect::Write), caller);
        }
        state.recorder.journal.failures.clear();
        let records = ended.finalize(is_interrupted);
        expiry::after(&self.store, &records);
        if state.is_detached {
            let losses = records.iter().filter(|record| record.summary.loss.is_some());
            losses.for_each(|record| self.store.leave_unheard(&record.head.root, &record.id));
        } else {
            state.recorded.add(records.clone());
        }
        records
    }

    fn tell(&self, state: &mut State) {
        for (path, why) in state.recorder.journal.failures.drain(..) {
            let line = || space::cannot_keep(&path, &why, &self.policy);
            if state.told < MOST_TOLD && can_print_now() {
                crate::text::say(&line());
                state.told += 1;
            } else {
                state.untold.get_or_insert_with(|| (line(), 0)).1 += 1;
            }
        }
        // The command may have deleted a file to make room for another as large.
        let largest = std::mem::take(&mut state.recorder.journal.largest);
        if !state.has_told_of_space
            && let Some(line) = space::warning(&self.store, &state.head.root, largest)
            && can_print_now()
        {
            crate::text::say(&line);
            state.has_told_of_space = true;
        }
    }

    fn after_call(self: &Arc<Self>, state: &mut State) {
        if state.recorder.journal.is_empty() {
            return;
        }
        state.last_call = Some(Time::now());
        self.timer.call_once(|| {
            state.watched = (Instant::now(), Time::now());
            let live = self.clone();
            let _ = crate::sys::thread::spawn(move || {
                loop {
                    std::thread::sleep(TICK);
                    live.tick();
                }
            });
        });
    }

    fn tick(&self) {
        let state = self.state();
        // Searching /proc is too slow to do every second for as long as a server runs.
        let has_news = state.last_call.is_some_and(|last| state.watched.1.since(last) < TICK);
        let known = state.open.clone();
        drop(state);
        let is_current = !has_news && known.iter().all(OpenFile::is_still_open);
        let open = if is_current { known } else { files_being_written() };
        let mut state = self.state();
        state.watch(open);
        let (journal, idle) = (&state.recorder.journal, state.last_call.map(Time::age));
        let is_long = idle.is_some_and(|idle| idle >= TICK)
            && journal.age() > LONG_LOG
            && !state.head.is_undo();
        // One long write stays one record, unless something else comes after it.
        let is_over = state.open.is_empty() && idle.is_none_or(|idle| idle >= IDLE_GAP);
        if !journal.is_empty() && (is_long && idle < Some(IDLE_GAP) || is_over) {
            let open = state.open.clone();
            self.cut(&mut state, open);
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl State {
    fn is_cut_due(&self) -> bool {
        let journal = &self.recorder.journal;
        let is_old = |last: Time| last.age() >= IDLE_GAP || journal.age() > LONGEST_LOG;
        self.last_call.is_some_and(is_old) || journal.is_mostly_waste()
    }

    /// Notes the files that may have been written through a descriptor since the last time.
    fn watch(&mut self, mut open: Vec<OpenFile>) {
        let journal = &mut self.recorder.journal;
        let (instant, time) = std::mem::replace(&mut self.watched, (Instant::now(), Time::now()));
        if instant.elapsed() > TICK * 3 / 2 {
            journal.note_gap(time);
        }
        open.retain(|file| journal.has(&file.path));
        self.open.iter().chain(&open).for_each(|file| journal.note_open(&file.path));
        self.open = open;
    }
}
