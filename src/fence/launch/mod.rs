//! The transparent wrapper: two processes that look to the caller like the command itself.
//!
//! The *launcher* is the process that the user started. It passes signals on, and mirrors the
//! command's stops and exit. Its child, the *monitor*, starts the command and supervises it.

mod child;
mod job_control;
mod launcher;
mod leftovers;
mod monitor;

mod protocol;
mod relay;
mod run_folders;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

#[cfg(any(target_os = "macos", test))]
pub use child::become_command;
pub use run_folders::RunFolders;

use nix::unistd::Pid;

use super::Backend;
use super::events::{AllowedHosts, Classifier, Control, Job, Learner, Observer};
pub use super::job_table::Division;
use crate::error::{Context, Result};

use crate::sys::descriptors::Inherited;
use crate::sys::process::{Forked, Process, fork};
use crate::sys::signals::CallerSignals;

/// Everything that the monitor needs for one run.
pub struct Launch<B> {
    pub backend: B,

    pub command: Vec<OsString>,
    pub options: RunOptions,
    pub observers: Vec<Arc<dyn Observer>>,
    pub classifier: Arc<dyn Classifier>,
    pub control: Control,
    pub learner: Option<Arc<dyn Learner>>,
    pub allowed_hosts: AllowedHosts,
    pub whole_run: Arc<Job>,
    pub division: Division,
    /// What the monitor may write and the command may not.
    pub monitor_writes: Vec<PathBuf>,
    pub folders: RunFolders,
}

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub quiet: bool,
    pub timeout: Option<Duration>,
    pub keeps_leftovers: bool,
    /// Picks the leftovers that go on even so, because they are finishing a job in the background.
    pub housekeepers: fn(&[Process]) -> Vec<Pid>,
    /// A block turns exit status 0 into 123.
    pub fails_on_block: bool,
    pub stops_at_block: bool,
    /// Whether blocks that cannot be seen are worth turning stderr into a pipe.
    pub infers_blocks: bool,
}

/// Runs the command and returns its exit status, or dies of the signal that it died of.
///
/// `prepare` runs in the monitor. Forking first leaves less to copy, and nothing to fault in twice.
/// `timeout` holds until `prepare` has settled the real one.
pub fn run<B: Backend>(
    inherited: Inherited,
    timeout: Option<Duration>,
    prepare: impl FnOnce(&Inherited) -> Result<Launch<B>>,
) -> Result<i32> {
    let (to_monitor, to_launcher) = UnixStream::pair().context("cannot make a socket pair")?;
    let caller = CallerSignals::hold().context("cannot block signals")?;
    B::adopt_orphans();
    match fork().context("cannot start a process")? {
        Forked::Child => {
            drop(to_monitor);
            monitor::run(prepare, &to_launcher, &caller, inherited)
        }
        Forked::Parent(monitor) => {
            drop(to_launcher);
            inherited.close();
            launcher::run::<B>(monitor, &to_monitor, timeout)
        }
    }
}

impl RunOptions {
    /// A line that `--quiet` leaves out.
    fn say(&self, line: &str) {
        if !self.quiet {
            crate::text::say(line);
        }
    }
}
