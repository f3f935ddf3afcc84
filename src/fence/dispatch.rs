//! Hands events from the back end's threads to the observers.
//!
//! The monitor's main thread reads only the flags here, so no observer can hold it up.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use super::events::{
    AllowedHosts, Block, Classifier, Control, Denial, Learner, Observer, PendingCall, Progress,
};
use super::job_table::JobTable;

pub struct Dispatch {
    pub observers: Vec<Arc<dyn Observer>>,
    pub classifier: Arc<dyn Classifier>,
    pub control: Control,
    pub learner: Option<Arc<dyn Learner>>,
    pub allowed_hosts: AllowedHosts,
    pub jobs: JobTable,
    /// Wakes the monitor's main thread.
    pub waker: UnixStream,
    pub flags: Flags,
}

#[derive(Default)]
pub struct Flags {
    /// A block that is not noise has happened.
    pub has_block: AtomicBool,
    pub stops_at_block: AtomicBool,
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
    }

    pub fn before_change(&self, call: &PendingCall) -> Progress {
        let mut observers = self.observers.iter();
        let needs_time =
            observers.any(|at| at.before_change(call) == Progress::NeedsTime && !call.may_be_slow);
        if needs_time { Progress::NeedsTime } else { Progress::Done }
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
