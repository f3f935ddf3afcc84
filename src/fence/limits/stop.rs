//! The command's processes, and how to end one job among them.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::fence::job::Job;
use crate::fence::job_table::JobTable;
use crate::sys::process::ProcessRow;
use crate::sys::signals;

/// A process that is stuck in the kernel cannot be ended.
const PATIENCE: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Copy)]
pub struct Tree<'a> {
    /// Lists the processes below the monitor, parents first.
    pub list: fn() -> Vec<ProcessRow>,
    pub jobs: &'a JobTable,
}

impl Tree<'_> {
    pub fn by_job(&self) -> Vec<(ProcessRow, Arc<Job>)> {
        self.jobs.divide((self.list)())
    }

    /// Stops every process of the job before it kills any, since each death makes room for another fork.
    /// `announce` runs once the job can do no more, while its first process still has its descriptors.
    pub fn end(&self, job: &Job, mut seen: Vec<(ProcessRow, Arc<Job>)>, announce: impl FnOnce()) {
        let (started, mut members, mut announce) = (Instant::now(), HashSet::new(), Some(announce));
        let monitor = Pid::this().as_raw();
        let send = |pid, signal| signals::send(Pid::from_raw(pid), signal);
        loop {
            let (mut has_new, mut live, mut watched) = (false, Vec::new(), Vec::new());
            for (process, of) in seen.iter().filter(|(process, _)| !process.is_dead) {
                let has_parent = members.contains(&process.parent);
                if !(job.is_whole_run()
                    || of.number == job.number
                    || has_parent
                    || members.contains(&process.pid))
                {
                    continue;
                }
                live.push(process.pid);
                if !members.insert(process.pid) {
                    continue;
                }
                has_new = true;
                // A shell or the launcher would tell the user that this process has been suspended.
                if !has_parent && process.parent != monitor || self.jobs.is_command(process.pid) {
                    watched.push(process.pid);
                } else {
                    send(process.pid, libc::SIGSTOP);
                }
            }
            announce.take().into_iter().for_each(|announce| announce());
            let is_late = started.elapsed() > PATIENCE;
            let doomed = if has_new && !is_late { &watched } else { &live };
            doomed.iter().for_each(|&pid| send(pid, libc::SIGKILL));
            if live.is_empty() || is_late {
                return;
            } else if !has_new {
                std::thread::sleep(PAUSE);
            }
            seen = self.by_job();
        }
    }
}
