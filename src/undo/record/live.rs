//! Records a run call by call. Each job has at most one open step, and a timer looks after them.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};
use std::time::{Duration, Instant};

use super::edit::FileEdit;
use super::ledger::{NOT_COVERED, Recorded, SealedRecords};
use crate::config::{Masker, Policy};
use crate::error::describe;
use crate::fence::events::{Effect, FsOp, Job, PendingCall};
use crate::sys::descriptors::{OpenFile, can_print_now};
use crate::sys::os::files_being_written;
use crate::undo::announce::Announcer;
use crate::undo::observe::{
    ClosedStep, KeepFailure, Note, ObservedCall, Obstacle, Recorder, STOOD, Step,
};
use crate::undo::records::Record;
use crate::undo::store::{Head, RecordOrigin, Store, Time};
use crate::undo::{disk, expiry, seal, space};

const TICK: Duration = Duration::from_secs(1);
/// A step ends when its job has changed nothing for this long.
const IDLE: Duration = Duration::from_secs(10);
/// A step that is this old ends at the first quiet tick, so that its record can expire. One that is
/// never quiet ends when it is ten times as old.
const LONG_STEP: Duration = Duration::from_secs(60);
/// Failures beyond this many are only counted, in a line at the end of the run.
const MOST_TOLD: usize = 3;

pub struct Live {
    policy: Arc<Policy>,
    store: Store,
    state: Mutex<LiveState>,
    /// Held while steps are sealed, which keeps them in order without holding up any call.
    ledger: Mutex<SealedRecords>,
    timer: Once,
}

struct LiveState {
    /// What all of the run's records have in common.
    head: Head,
    recorder: Recorder,
    jobs: Vec<JobState>,
    to_seal: Vec<Unsealed>,
    /// The observed files that the run had open for writing, and when that was looked at.
    open: Vec<OpenFile>,
    watched: Instant,
    has_new_call: bool,
    /// The id and the command of the file tool that the agent itself is running.
    edit: Option<(String, Vec<String>)>,
    /// The command has ended, and nobody hears what its leftovers do.
    is_detached: bool,
    told: usize,
    untold: Option<(String, usize)>,
    has_told_of_space: bool,
}

struct JobState {
    job: Arc<Job>,
    step: Step,
    /// `None` until the step has a call of its own.
    last_call: Option<Time>,
    first_in_temp: Option<Time>,
    /// The job's end has been seen. Its background processes may go on.
    is_over: bool,
}

struct Unsealed {
    job: u64,
    step: Option<ClosedStep>,
    is_interrupted: bool,
    /// The job's next step does not join this one.
    ends_record: bool,
}

impl Live {
    pub fn new(policy: Arc<Policy>, store: Store, head: Head) -> Self {
        let state = LiveState {
            head,
            recorder: Recorder::new(policy.clone()),
            jobs: Vec::new(),
            to_seal: Vec::new(),
            open: Vec::new(),
            watched: Instant::now(),
            has_new_call: false,
            edit: None,
            is_detached: false,
            told: 0,
            untold: None,
            has_told_of_space: false,
        };
        Self { policy, store, state: state.into(), ledger: Mutex::default(), timer: Once::new() }
    }

    /// Observes what the call can change. Returns false if that would be slow and `call.may_be_slow` is false.
    pub fn before(self: &Arc<Self>, op: &FsOp, call: &PendingCall) -> bool {
        let lock =
            || if call.may_be_slow { Some(self.state()) } else { self.state.try_lock().ok() };
        let Some(mut state) = lock() else { return false };
        let Some(index) = self.job_index(&mut state, call.job, call.may_be_slow) else {
            return false;
        };
        let LiveState { recorder, jobs, has_new_call, .. } = &mut *state;
        *has_new_call = true;
        if jobs[index].first_in_temp.is_none() && recorder.makes_in_temp(op) {
            jobs[index].first_in_temp = Some(Time::now());
        }
        if recorder.dismisses(op, call.is_absent, &mut jobs[index].step) {
            return true;
        }
        let mut looked = call.is_absent.then_some(Ok(None));
        if looked.is_none() {
            // A stalled filesystem must not hold the lock.
            drop(state);
            looked = op.paths().next().map(disk::look);
            let Some(again) = lock() else { return false };
            state = again;
        }
        let Some(index) = self.job_index(&mut state, call.job, call.may_be_slow) else {
            return false;
        };
        let first_in_temp = state.jobs[index].first_in_temp;
        let details = ObservedCall { op, looked, may_be_slow: call.may_be_slow, first_in_temp };
        if self.observe(&mut state, index, &details, call.program).is_err() {
            return false;
        }
        // Telling of a failure may wait for stderr.
        let step = &state.jobs[index].step;
        if step.has_kept {
            call.job.note_destruction();
        }
        if call.may_be_slow {
            self.tell(&mut state);
        } else if !step.failures.is_empty() {
            return false;
        }
        true
    }

    /// Keeps one path for an undo inside the fence, or says why it cannot.
    pub fn keep_for_undo(
        self: &Arc<Self>,
        job: &Arc<Job>,
        path: &Path,
        effect: Effect,
    ) -> Result<(), String> {
        let mut state = self.state();
        let index = self.job_index(&mut state, job, true).ok_or(NOT_COVERED)?;
        let op = FsOp::On(path.to_owned(), effect);
        let call = ObservedCall { op: &op, looked: None, may_be_slow: true, first_in_temp: None };
        let _ = self.observe(&mut state, index, &call, &|| crate::undo::store::BY_UNDO.into());
        let step = &mut state.jobs[index].step;
        if let Some(failure) = step.failures.drain(..).next() {
            return Err(failure.why);
        }
        match disk::look(path) {
            Ok(Some(file)) if !step.has_copy_of(&file) => Err(NOT_COVERED.to_owned()),
            _ => Ok(()),
        }
    }

    pub fn sync(&self, job: &Job) -> Result<(), String> {
        let state = self.state();
        let own = state.jobs.iter().find(|own| own.job.number == job.number);
        own.map_or(Ok(()), |own| own.step.sync()).map_err(|error| describe(&error))
    }

    /// Ends every job's record. `alter` changes the head of this job's next step.
    pub fn start_record(&self, job: &Arc<Job>, alter: impl FnOnce(&mut Head)) {
        let mut state = self.state();
        let Some(own) = self.job_index(&mut state, job, true) else { return };
        state.watch(files_being_written());
        let mut next = state.head_for(job);
        alter(&mut next);
        state.head.label.clone_from(&next.label);
        for index in 0..state.jobs.len() {
            // Leave the step open if another job is in the middle of an undo.
            if index == own || !state.jobs[index].step.head.is_undo() {
                self.end_step(&mut state, index, true);
            }
        }
        if next.is_undo() {
            state.jobs[own].step.set_origin(next.origin);
        }
        drop(state);
        self.seal_all();
    }

    /// Ends the record of the agent's own changes. With `edit`, the next one is that of this file tool.
    pub fn set_edit(&self, whole_run: &Arc<Job>, edit: Option<&FileEdit>) -> Recorded {
        let mut state = self.state();
        if let Some(index) = state.jobs.iter().position(|own| own.job.is_whole_run()) {
            self.end_step(&mut state, index, true);
        }
        if let Some(session) = edit.and_then(|edit| edit.session.clone()) {
            whole_run.set_session(Some(session));
        }
        state.edit = edit.map(|edit| (edit.id.clone(), edit.command(self.policy.root())));
        drop(state);
        self.seal_all();
        self.ledger().take(|job| job == whole_run.number)
    }

    /// Ends the step of an undo inside the fence, and returns its record.
    pub fn end_undo(&self, job: &Arc<Job>) -> Option<Record> {
        // Take the ledger's lock first, so that no other thread seals the step meanwhile.
        let ledger = self.ledger();
        let mut state = self.state();
        let own = self.job_index(&mut state, job, true)?;
        self.end_step(&mut state, own, true);
        state.to_seal.last_mut()?.is_interrupted = false;
        drop(state);
        self.seal_with(ledger).pop()
    }

    /// Seals the steps of the jobs that have ended, and takes what there is to say about them.
    pub fn take_ended(&self) -> Recorded {
        let mut state = self.state();
        self.end_jobs(&mut state, None);
        let going: Vec<_> =
            state.jobs.iter().filter(|at| !at.is_over).map(|at| at.job.number).collect();
        drop(state);
        self.seal_all();
        self.ledger().take(|job| !going.contains(&job))
    }

    /// Seals what there is. Leftovers that are kept go on into new steps.
    pub fn finish(&self, has_leftovers: bool) -> Recorded {
        let mut state = self.state();
        let has_steps = state.jobs.iter().any(|job| !job.step.is_empty());
        state.watch(if has_leftovers && has_steps { files_being_written() } else { Vec::new() });
        for index in 0..state.jobs.len() {
            self.end_step(&mut state, index, true);
        }
        let (was_detached, untold) = (state.is_detached, state.untold.take());
        drop(state);
        self.seal_all();
        self.state().is_detached = true;
        let mut recorded = self.ledger().take(|_| !was_detached);
        recorded.warnings.extend(untold.map(|(first, count)| space::and_more(first, count)));
        recorded
    }

    pub fn record_ids(&self, job: Option<u64>) -> Vec<String> {
        self.ledger().ids(job)
    }

    pub fn has_told_of_space(&self) -> bool {
        self.state().has_told_of_space
    }

    /// The job's index in `state.jobs`, adding the job if it is new. `None` if that is slow and `may_be_slow` is false.
    fn job_index(&self, state: &mut LiveState, job: &Arc<Job>, may_be_slow: bool) -> Option<usize> {
        if let Some(index) = state.jobs.iter().position(|own| own.job.number == job.number) {
            return Some(index);
        } else if !may_be_slow && state.jobs.iter().any(|other| !other.step.is_empty()) {
            return None;
        }
        self.end_jobs(state, Some(job));
        state.recorder.coverage.refresh();
        let step = Step::new(self.store.clone(), state.head_for(job));
        // A job that is met again after its end has only its background processes left.
        let is_over = job.has_ended();
        state.jobs.push(JobState {
            job: job.clone(),
            step,
            last_call: None,
            first_in_temp: None,
            is_over,
        });
        Some(state.jobs.len() - 1)
    }

    fn observe(
        self: &Arc<Self>,
        state: &mut LiveState,
        index: usize,
        call: &ObservedCall,
        program: &dyn Fn() -> Arc<str>,
    ) -> Result<(), Obstacle> {
        let notes = match state.admitted_notes(index, call) {
            Err(Obstacle::NeedsNewStep) if call.may_be_slow => {
                state.watch(files_being_written());
                self.end_step(state, index, false);
                let LiveState { recorder, jobs, .. } = state;
                recorder.notes_for(call, &jobs[index].step)?
            }
            admitted => admitted?,
        };
        let moves_folder = call
            .looked
            .is_none_or(|found| found.is_ok_and(|at| at.is_some_and(|at| at.is_folder())));
        for (other, JobState { step, .. }) in state.jobs.iter_mut().enumerate() {
            if other == index {
                step.observe(&notes, program);
            } else {
                step.hand_over(&notes);
            }
            step.forget_folders(call.op, moves_folder);
        }
        state.recorder.forget(call.op);
        if !notes.is_empty() {
            state.jobs[index].last_call = Some(Time::now());
            self.start_timer(state);
        }
        Ok(())
    }

    /// Ends the records of the jobs that are over, and that of the whole run when `new` starts.
    fn end_jobs(&self, state: &mut LiveState, new: Option<&Job>) {
        let ends = |own: &JobState| {
            if own.job.is_whole_run() { new.is_some() } else { !own.is_over && own.job.has_ended() }
        };
        let ending: Vec<_> =
            (0..state.jobs.len()).filter(|&index| ends(&state.jobs[index])).collect();
        if ending.iter().any(|&index| state.jobs[index].step.has_pending()) {
            state.watch(files_being_written());
        }
        for index in ending {
            self.end_step(state, index, true);
            state.jobs[index].is_over = !state.jobs[index].job.is_whole_run();
        }
        state.jobs.retain(|own| !own.is_over || !own.step.is_empty() || own.step.head.is_undo());
    }

    /// Closes a job's step, and starts its next.
    fn end_step(&self, state: &mut LiveState, index: usize, ends_record: bool) {
        self.tell(state);
        let next = Step::new(self.store.clone(), state.head_for(&state.jobs[index].job));
        let own = &mut state.jobs[index];
        let mut ended = std::mem::replace(&mut own.step, next);
        if !ended.is_empty() {
            ended.head.command =
                Head::words_of(&Masker::new(&self.policy.host).command(&own.job.command()));
        }
        ended.head.session = own.job.session();
        if let (Some((id, command)), true) = (&state.edit, own.job.is_whole_run()) {
            (ended.head.edit, ended.head.command) = (Some(id.clone()), command.clone());
        }
        own.last_call = None;
        let open = state.open.iter().map(|file| file.path.clone());
        let still_open: Vec<PathBuf> = open.filter(|path| ended.note_open(path)).collect();
        let (job, is_interrupted) = (own.job.number, ended.head.is_undo());
        let step = ended.close(&self.policy.undo.left_out);
        state.to_seal.push(Unsealed { job, step, is_interrupted, ends_record });
        state.recorder.coverage.refresh();
        // No call announces a write through an open descriptor, so those files are kept anew.
        for path in still_open {
            let op = FsOp::On(path, Effect::Write);
            let call =
                ObservedCall { op: &op, looked: None, may_be_slow: true, first_in_temp: None };
            let notes = state.recorder.notes_for(&call, &own.step).unwrap_or_default();
            own.step.observe(&notes, &Arc::default);
        }
        own.step.failures.clear();
    }

    fn seal_all(&self) {
        self.seal_with(self.ledger());
    }

    /// Returns the records of the last step.
    fn seal_with(&self, mut ledger: MutexGuard<SealedRecords>) -> Vec<Record> {
        let mut last = Vec::new();
        let mut state = self.state();
        let (to_seal, is_detached) = (std::mem::take(&mut state.to_seal), state.is_detached);
        drop(state);
        for Unsealed { job, step, is_interrupted, ends_record } in to_seal {
            last.clear();
            if let Some(step) = step {
                let previous = if is_detached { Vec::new() } else { ledger.joinable(job) };
                let sealed = seal::step(step, &self.store, &previous, is_interrupted);
                last.clone_from(&sealed.records);
                ledger.warnings.extend(expiry::after(&self.store, &sealed.records));
                if is_detached {
                    for record in
                        sealed.records.iter().filter(|record| record.summary.loss.is_some())
                    {
                        self.store.leave_unheard(&record.head.root, &record.id);
                        self.announcer().log(record);
                    }
                } else {
                    ledger.add(job, sealed);
                }
            }
            if ends_record {
                ledger.end_record(job);
            }
        }
        last
    }

    fn tell(&self, state: &mut LiveState) {
        let mut largest = 0;
        for JobState { step, .. } in &mut state.jobs {
            largest = largest.max(std::mem::take(&mut step.largest));
            for KeepFailure { path, why } in step.failures.drain(..) {
                let line = || space::cannot_keep(&path, &why, &self.policy);
                if state.told < MOST_TOLD && can_print_now() {
                    crate::text::say(&line());
                    state.told += 1;
                } else {
                    state.untold.get_or_insert_with(|| (line(), 0)).1 += 1;
                }
            }
        }
        // The command may have deleted a file to make room for another as large.
        if !state.has_told_of_space
            && let Some(line) = space::warning(&self.store, &state.head.root, largest)
            && can_print_now()
        {
            crate::text::say(&line);
            state.has_told_of_space = true;
        }
    }

    fn start_timer(self: &Arc<Self>, state: &mut LiveState) {
        self.timer.call_once(|| {
            state.watched = Instant::now();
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
        let mut state = self.state();
        // Searching /proc is too slow to do every second for as long as a server runs.
        let (has_news, known) = (std::mem::take(&mut state.has_new_call), state.open.clone());
        drop(state);
        let is_current = !has_news && known.iter().all(OpenFile::is_still_open);
        let open = if is_current { known } else { files_being_written() };
        let mut state = self.state();
        state.watch(open);
        for index in 0..state.jobs.len() {
            let JobState { step, last_call, .. } = &mut state.jobs[index];
            step.note_alive();
            let is_quiet = last_call.is_none_or(|last| last.age() >= TICK);
            let wait = if is_quiet { TICK } else { STOOD };
            if step.has_pending() && step.head.started.age() >= wait {
                step.look_again(|call| call.age() >= wait);
            }
            // One long write stays one record, unless something else comes after it.
            let is_idle = !step.has_pending() && last_call.is_none_or(|last| last.age() >= IDLE);
            let is_long = is_quiet
                && last_call.is_some_and(|last| last.age() < IDLE)
                && step.head.started.age() > LONG_STEP;
            if !step.is_empty() && (is_idle || is_long && !step.head.is_undo()) {
                self.end_step(&mut state, index, false);
            }
        }
        let may_print = !state.is_detached && !self.policy.run.is_interactive;
        drop(state);
        if may_print && can_print_now() {
            self.take_ended().say(&self.announcer());
        } else {
            self.end_jobs(&mut self.state(), None);
            self.seal_all();
        }
    }

    fn announcer(&self) -> Announcer<'_> {
        Announcer { store: &self.store, policy: &self.policy }
    }

    fn state(&self) -> MutexGuard<'_, LiveState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn ledger(&self) -> MutexGuard<'_, SealedRecords> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LiveState {
    fn head_for(&self, job: &Job) -> Head {
        let (command, started) = (Head::words_of(&job.command()), job.started.into());
        Head {
            command,
            job: started,
            origin: RecordOrigin::Run,
            session: job.session(),
            ..self.head.clone()
        }
    }

    fn admitted_notes(&mut self, index: usize, call: &ObservedCall) -> Result<Vec<Note>, Obstacle> {
        let JobState { step, last_call, .. } = &mut self.jobs[index];
        let notes = self.recorder.notes_for(call, step)?;
        let is_spent = last_call.is_some_and(|last| {
            last.age() >= IDLE
                || step.head.started.age() > 10 * LONG_STEP
                || step.is_mostly_scratch()
        });
        match step.admit(&notes, call.may_be_slow) {
            Err(Obstacle::TooSlow) => Err(Obstacle::TooSlow),
            // An undo stays in one step, so that it can be taken back as a whole.
            _ if step.head.is_undo() => Ok(notes),
            Ok(()) if !is_spent || notes.is_empty() => Ok(notes),
            _ => Err(Obstacle::NeedsNewStep),
        }
    }

    /// A file that is open may have been written through its descriptor since the last look.
    fn watch(&mut self, mut open: Vec<OpenFile>) {
        let was_late =
            std::mem::replace(&mut self.watched, Instant::now()).elapsed() > TICK * 3 / 2;
        let mut note_open = |file: &OpenFile| {
            self.jobs
                .iter_mut()
                .filter(|own| own.step.has_pending())
                .any(|own| own.step.note_open(&file.path))
        };
        self.open.iter().for_each(|file| _ = note_open(file));
        open.retain(note_open);
        self.open = open;
        if was_late {
            self.jobs.iter_mut().for_each(|own| own.step.note_gap());
        }
    }
}
