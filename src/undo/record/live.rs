//! Records a run just in time. A timer thread cuts a long run into several records.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use super::recorder::{Caller, Recorder};
use super::{Journal, Program};
use crate::config::Policy;
use crate::fence::events::{Effect, FsOp};
use crate::sys::descriptors::can_print_now;
use crate::sys::os::files_being_written;
use crate::undo::store::{Head, Record, Store};
use crate::undo::{expiry, finalize::IDLE_GAP};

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
    last_call: Instant,
    is_cut_due: bool,
    /// The command has ended, and nobody hears what its leftovers do.
    is_detached: bool,
    outcome: Outcome,
}

#[derive(Default)]
pub struct Outcome {
    /// Only those with something to say, since a run may go on for weeks.
    pub notable: Vec<Record>,
    /// Losses by an earlier command's leftovers.
    pub unheard: Vec<Record>,
    pub ids: Vec<String>,
    pub failures: usize,
    pub told: usize,
    pub first_untold: Option<String>,
}

impl Live {
    pub fn new(policy: Arc<Policy>, store: Store, head: Head) -> Self {
        let journal = Journal::new(store.clone(), head.clone());
        let state = State {
            recorder: Recorder::new(policy.clone(), journal, head.started),
            head,
            last_call: Instant::now(),
            is_cut_due: false,
            is_detached: false,
            outcome: Outcome::default(),
        };
        Self { policy, store, state: state.into(), timer: Once::new() }
    }

    /// Keeps what `op` would destroy, if that is quick. If not, `keep_slowly` has to.
    /// `is_absent` says that its one path has just been seen not to exist.
    pub fn keep_now(self: &Arc<Self>, op: &FsOp, is_absent: bool, program: Program) -> bool {
        let lock = || self.state.try_lock().ok().filter(|state| !state.is_cut_due);
        let Some(mut state) = lock() else { return false };
        let mut looked = is_absent.then(|| Err(std::io::Error::from_raw_os_error(libc::ENOENT)));
        if !is_absent && let Some(path) = state.recorder.will_look_at(op) {
            // A stalled filesystem must not hold the lock.
            drop(state);
            looked = Some(path.symlink_metadata());
            let Some(again) = lock() else { return false };
            state = again;
        }
        let caller = Caller { program, may_be_slow: false, looked: looked.as_ref() };
        let is_kept = state.recorder.before(op, caller).is_ok();
        state.is_cut_due = state.recorder.journal.is_mostly_waste();
        if !state.recorder.journal.is_empty() {
            state.last_call = Instant::now();
            self.start_timer();
        }
        // Telling of a failure may wait for stderr.
        is_kept && state.recorder.journal.failures.is_empty()
    }

    pub fn keep_slowly(self: &Arc<Self>, op: &FsOp, program: Program) {
        let mut state = self.state();
        if state.is_cut_due {
            self.cut(&mut state, &files_being_written());
        }
        let _ = state.recorder.before(op, Caller { program, may_be_slow: true, looked: None });
        self.tell_failures(&mut state);
        state.last_call = Instant::now();
        self.start_timer();
    }

    /// Ends the current record. The next ones get `label`.
    pub fn start_record(&self, label: Option<String>) {
        let mut state = self.state();
        state.head.label = label;
        self.cut(&mut state, &files_being_written());
    }

    /// Finalizes what there is. Leftovers that are kept go on into a new record.
    pub fn finish(&self, has_leftovers: bool) -> Outcome {
        let mut state = self.state();
        if !state.recorder.journal.is_empty() {
            self.cut(&mut state, &if has_leftovers { files_being_written() } else { Vec::new() });
        }
        if !std::mem::replace(&mut state.is_detached, true) {
            state.outcome.unheard = self.store.take_unheard(&state.head.root);
        }
        std::mem::take(&mut state.outcome)
    }

    /// No call announces a write through an open descriptor, so those files are kept anew.
    fn cut(&self, state: &mut State, open_files: &[PathBuf]) {
        self.tell_failures(state);
        let journal = Journal::new(self.store.clone(), state.head.clone());
        let next = Recorder::new(self.policy.clone(), journal, state.head.started);
        let ended = std::mem::replace(&mut state.recorder, next).journal;
        for path in open_files.iter().filter(|path| ended.has(path)) {
            let caller = Caller { program: &Arc::default, may_be_slow: true, looked: None };
            let _ = state.recorder.before(&FsOp::On(path.clone(), Effect::Write), caller);
        }
        state.recorder.journal.failures.clear();
        state.is_cut_due = false;
        if let Some(finalized) = ended.finalize() {
            expiry::after(&self.store, &finalized.record);
            if state.is_detached {
                return finalized
                    .summary
                    .loss
                    .iter()
                    .for_each(|_| finalized.record.leave_unheard());
            }
            state.outcome.ids.push(finalized.record.id.clone());
            state
                .outcome
                .notable
                .extend(finalized.summary.loss.is_some().then_some(finalized.record));
        }
    }

    fn tell_failures(&self, state: &mut State) {
        let outcome = &mut state.outcome;
        for (path, why) in state.recorder.journal.failures.drain(..) {
            outcome.failures += 1;
            let line = || format!("warning: undo cannot keep {}: {why}", self.policy.show(&path));
            if outcome.told < MOST_TOLD && can_print_now() {
                crate::text::say(&line());
                outcome.told += 1;
            } else {
                outcome.first_untold.get_or_insert_with(line);
            }
        }
    }

    /// Returns the time until it should look again.
    fn cut_if_idle(&self) -> Duration {
        let mut state = self.state();
        if let Some(left) = IDLE_GAP.checked_sub(state.last_call.elapsed()) {
            return left;
        } else if !state.recorder.journal.is_empty() {
            // One long write stays one record, unless something else comes after it.
            state.is_cut_due =
                files_being_written().iter().any(|at| state.recorder.journal.has(at));
            if !state.is_cut_due {
                self.cut(&mut state, &[]);
            }
        }
        IDLE_GAP
    }

    fn start_timer(self: &Arc<Self>) {
        self.timer.call_once(|| {
            let (live, mut pause) = (self.clone(), IDLE_GAP);
            let _ = crate::sys::thread::spawn(move || {
                loop {
                    std::thread::sleep(pause);
                    pause = live.cut_if_idle();
                }
            });
        });
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
