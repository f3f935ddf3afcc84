//! Hands events from the back end's threads to the observers, and ends a job that has reached a limit.
//!
//! The monitor's main thread reads only the flags here, so no observer can hold it up.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Instant;

use super::events::{
    AllowedHosts, Block, Classifier, Control, Denial, Effect, FsOp, Job, Learner, Limit,
    LimitCause, Observer, PendingCall, Progress, Target,
};
use super::job_table::JobTable;
use super::limits::{DeleteGuard, LimitWatch, Tree, WrittenFiles};
use crate::rules::{Action, Rule, Rules};
use crate::sys::process::ProcessRow;

pub struct Dispatch {
    pub observers: Vec<Arc<dyn Observer>>,
    pub classifier: Arc<dyn Classifier>,
    pub control: Control,
    pub learner: Option<Arc<dyn Learner>>,
    pub allowed_hosts: AllowedHosts,
    pub jobs: JobTable,
    pub process_tree: fn() -> Vec<ProcessRow>,
    /// Each is `None` where its limit is off.
    pub deletes: Option<DeleteGuard>,
    pub written: Option<WrittenFiles>,
    /// Held while the processes of a whole run are being killed.
    pub killing: Mutex<()>,
    /// Wakes the monitor's main thread.
    pub waker: UnixStream,
    pub flags: Flags,
}

#[derive(Default)]
pub struct Flags {
    /// A block that is not noise has happened.
    pub has_block: AtomicBool,
    pub stops_at_block: AtomicBool,
    /// A limit has ended the whole run.
    pub is_limited: AtomicBool,
    pub is_blind: AtomicBool,
    pub is_inferred: AtomicBool,
    pub has_supervisor_failed: AtomicBool,
}

impl Dispatch {
    pub fn denied(&self, block: Block, pid: Option<i32>) {
        let job = pid.map_or_else(|| self.jobs.whole_run(), |pid| self.jobs.of(pid, || pid));
        let denial = Denial { is_noise: self.classifier.is_noise(&block), block, pid, job };
        self.observers.iter().for_each(|observer| observer.denied(&denial));
        if !denial.is_noise && !self.flags.has_block.swap(true, SeqCst) {
            self.wake();
        }
        if let (Action::Delete, Some(path), Some(guard)) =
            (denial.block.action, denial.block.target.path(), &self.deletes)
            && denial.block.rule != Rule::Optional
            && let Some(top) = guard.refused(path, pid, denial.job.number)
        {
            self.end_delete(top, denial.block.program.clone(), pid, denial.job.clone());
        }
    }

    /// A delete outside has failed as it would without the fence.
    pub fn delete_failed(&self, folder: &Path, pid: i32, program: impl FnOnce() -> OsString) {
        if let Some(top) = self.deletes.as_ref().and_then(|guard| guard.failed(folder, pid)) {
            self.refuse_tree(top, program(), pid);
        }
    }

    /// Returns whether the call must not go through, because its job is being ended.
    pub fn ends_before(&self, call: &PendingCall, thread: i32) -> bool {
        if let (FsOp::On(path, Effect::Remove), Some(guard)) = (call.op, &self.deletes)
            && *(call.program)() == *"rm"
            && let Some(top) = guard.before_rm(path, thread)
        {
            self.refuse_tree(top, "rm".into(), thread);
            return true;
        }
        call.job.is_being_ended.load(SeqCst) || self.flags.is_limited.load(SeqCst)
    }

    /// For a runaway delete that is found before any call of it was blocked.
    fn refuse_tree(&self, top: PathBuf, program: OsString, pid: i32) {
        let job = self.jobs.of(pid, || pid);
        let block = Block {
            action: Action::Delete,
            target: Target::Path(top.clone()),
            rule: Rule::Outside,
            program: program.clone(),
        };
        let denial = Denial { block, pid: Some(pid), job: job.clone(), is_noise: false };
        self.observers.iter().for_each(|observer| observer.denied(&denial));
        self.end_delete(top, program, Some(pid), job);
    }

    fn end_delete(&self, top: PathBuf, program: OsString, pid: Option<i32>, job: Arc<Job>) {
        self.end_job(
            self.tree().by_job(),
            &Limit { job, cause: LimitCause::Delete { top, program, pid } },
        );
    }

    /// Samples the machine for as long as the monitor lives.
    pub fn watch(&self, rules: &Rules, is_supervised: bool) {
        let (mut watch, unused) =
            (LimitWatch::new(rules, is_supervised), WrittenFiles::new([].into_iter()));
        while let Some(next) = watch.next_check() {
            std::thread::sleep(next.saturating_duration_since(Instant::now()));
            if let Some((processes, limit)) =
                watch.check(self.tree(), self.written.as_ref().unwrap_or(&unused))
            {
                self.end_job(processes, &limit);
            }
        }
    }

    fn end_job(&self, processes: Vec<(ProcessRow, Arc<Job>)>, limit: &Limit) {
        let job = &limit.job;
        if job.is_being_ended.swap(true, SeqCst) {
            return;
        }
        let first =
            processes.iter().find(|(process, of)| of.number == job.number && !process.is_dead);
        let (first, mut killing) = (first.map(|(process, _)| process.pid), None);
        self.tree().end(job, processes, || {
            self.observers.iter().for_each(|observer| observer.limit_reached(limit, first));
            if job.is_whole_run() {
                killing = Some(self.killing.lock().unwrap_or_else(PoisonError::into_inner));
                self.flags.is_limited.store(true, SeqCst);
            }
            self.flags.has_block.store(true, SeqCst);
        });
        // A shell's next line can count as the same job.
        job.is_being_ended.store(job.is_whole_run(), SeqCst);
        drop(killing);
        self.wake();
    }

    /// Whether a limit has ended the run. If so, this waits until its processes have been killed.
    pub fn was_limited(&self) -> bool {
        let is_limited = self.flags.is_limited.load(SeqCst);
        if is_limited {
            drop(self.killing.lock());
        }
        is_limited
    }

    fn tree(&self) -> Tree<'_> {
        Tree { list: self.process_tree, jobs: &self.jobs }
    }

    pub fn before_change(&self, call: &PendingCall) -> Progress {
        let mut observers = self.observers.iter();
        if observers.any(|at| at.before_change(call) == Progress::NeedsTime && !call.may_be_slow) {
            return Progress::NeedsTime;
        }
        self.written.iter().for_each(|written| written.note(call));
        Progress::Done
    }

    pub fn before_prompt(&self, sets_modes: bool) {
        self.jobs.before_prompt(sets_modes);
        self.observers.iter().for_each(|observer| observer.before_prompt());
    }

    /// Notes that a block or a change may have gone unseen.
    pub fn missed(&self) {
        self.flags.is_blind.store(true, SeqCst);
    }

    pub fn supervisor_failed(&self) {
        self.flags.has_supervisor_failed.store(true, SeqCst);
        self.wake();
    }

    /// Whether a block has ended the run, so that nothing more may be let through.
    pub fn demands_stop(&self) -> bool {
        self.flags.stops_at_block.load(SeqCst) && self.flags.has_block.load(SeqCst)
    }

    fn wake(&self) {
        let _ = nix::unistd::write(&self.waker, &[0]);
    }
}
