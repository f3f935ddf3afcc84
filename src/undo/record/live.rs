//! Records a run just in time. Slow work has a thread of its own, which also cuts long runs.

use std::path::PathBuf;
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::recorder::{Caller, Recorder};
use super::{Deed, Effect, Journal, Program};
use crate::policy::Policy;
use crate::undo::store::{Head, Record, Store};
use crate::undo::{expiry, seal::IDLE_GAP};

/// Failures beyond these are left to the line at the end.
const MOST_TOLD: usize = 3;

type Job = Box<dyn FnOnce(&Live) + Send>;

pub struct Live {
    policy: Arc<Policy>,
    store: Store,
    state: Mutex<State>,
    worker: OnceLock<Option<Sender<Job>>>,
    /// The files that the command's processes have open for writing.
    open_files: fn() -> Vec<PathBuf>,
    /// Prints a line now, if that garbles nothing.
    interject: fn(&str) -> bool,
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
    pub fn new(
        policy: Arc<Policy>,
        store: Store,
        head: Head,
        open_files: fn() -> Vec<PathBuf>,
        interject: fn(&str) -> bool,
    ) -> Self {
        let journal = Journal::new(store.clone(), head.clone());
        let state = State {
            recorder: Recorder::new(policy.clone(), journal, head.started),
            head,
            last_call: Instant::now(),
            is_cut_due: false,
            is_detached: false,
            outcome: Outcome::default(),
        };
        Self { policy, store, state: state.into(), worker: OnceLock::new(), open_files, interject }
    }

    /// Keeps what `deed` would destroy, if that is quick. If not, `keep_later` has to.
    /// `is_absent` says that its one path has just been seen not to exist.
    pub fn keep_now(self: &Arc<Self>, deed: &Deed, is_absent: bool, program: Program) -> bool {
        let lock = || self.state.try_lock().ok().filter(|state| !state.is_cut_due);
        let Some(mut state) = lock() else { return false };
        let mut looked = is_absent.then(|| Err(std::io::Error::from_raw_os_error(libc::ENOENT)));
        if !is_absent && let Some(path) = state.recorder.will_look_at(deed) {
            // A stalled filesystem must not hold the lock.
            drop(state);
            looked = Some(path.symlink_metadata());
            let Some(again) = lock() else { return false };
            state = again;
        }
        let caller = Caller { program, may_be_slow: false, looked: looked.as_ref() };
        let is_kept = state.recorder.before(deed, caller).is_ok();
        state.is_cut_due = state.recorder.journal.is_mostly_waste();
        if !state.recorder.journal.is_empty() {
            state.last_call = Instant::now();
            self.worker();
        }
        // Telling of a failure may wait for stderr.
        is_kept && state.recorder.journal.failures.is_empty()
    }

    pub fn keep_later(
        self: &Arc<Self>,
        deed: Deed,
        program: String,
        then: impl FnOnce() + Send + 'static,
    ) {
        self.later(Box::new(move |live| {
            let mut state = live.state();
            if state.is_cut_due {
                live.cut(&mut state, &(live.open_files)());
            }
            let _ = state.recorder.before(
                &deed,
                Caller { program: &|| program.as_str().into(), may_be_slow: true, looked: None },
            );
            live.tell_failures(&mut state);
            state.last_call = Instant::now();
            then();
        }));
    }

    /// Ends the current record. The next ones get `label`.
    pub fn cut_later(
        self: &Arc<Self>,
        label: Option<String>,
        then: impl FnOnce() + Send + 'static,
    ) {
        self.later(Box::new(move |live| {
            let mut state = live.state();
            state.head.label = label;
            live.cut(&mut state, &(live.open_files)());
            then();
        }));
    }

    /// Seals what there is. Leftovers that are kept go on into a new record.
    pub fn finish(&self, has_leftovers: bool) -> Outcome {
        let mut state = self.state();
        if !state.recorder.journal.is_empty() {
            self.cut(&mut state, &if has_leftovers { (self.open_files)() } else { Vec::new() });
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
            let _ = state.recorder.before(&Deed::On(path.clone(), Effect::Write), caller);
        }
        state.recorder.journal.failures.clear();
        state.is_cut_due = false;
        if let Some(sealed) = ended.seal() {
            expiry::after(&self.store, &sealed.record);
            if state.is_detached {
                return sealed.summary.loss.iter().for_each(|_| sealed.record.leave_unheard());
            }
            state.outcome.ids.push(sealed.record.id.clone());
            state.outcome.notable.extend(sealed.summary.loss.is_some().then_some(sealed.record));
        }
    }

    fn tell_failures(&self, state: &mut State) {
        let outcome = &mut state.outcome;
        for (path, why) in state.recorder.journal.failures.drain(..) {
            outcome.failures += 1;
            let line = || format!("warning: undo cannot keep {}: {why}", self.policy.show(&path));
            if outcome.told < MOST_TOLD && (self.interject)(&line()) {
                outcome.told += 1;
            } else {
                outcome.first_untold.get_or_insert_with(line);
            }
        }
    }

    fn work(&self, jobs: &Receiver<Job>) {
        let mut pause = IDLE_GAP;
        loop {
            match jobs.recv_timeout(pause) {
                Ok(job) => job(self),
                Err(RecvTimeoutError::Timeout) => pause = self.cut_if_idle(),
                Err(RecvTimeoutError::Disconnected) => return,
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
            state.is_cut_due = (self.open_files)().iter().any(|at| state.recorder.journal.has(at));
            if !state.is_cut_due {
                self.cut(&mut state, &[]);
            }
        }
        IDLE_GAP
    }

    fn later(self: &Arc<Self>, job: Job) {
        match self.worker() {
            Some(worker) => drop(worker.send(job)),
            None => job(self),
        }
    }

    fn worker(self: &Arc<Self>) -> Option<&Sender<Job>> {
        let start = || {
            let ((sender, jobs), live) = (channel(), self.clone());
            std::thread::Builder::new().spawn(move || live.work(&jobs)).ok().map(|_| sender)
        };
        self.worker.get_or_init(start).as_ref()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
