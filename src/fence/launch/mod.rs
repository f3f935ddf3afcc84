//! The transparent wrapper: two processes that look to the caller like the command itself.
//!
//! The *launcher* is the process that the user started. It passes signals on, and mirrors the
//! command's stops and exit. Its child, the *monitor*, starts the command and supervises it.

mod child;
mod job_control;
mod launcher;
mod leftovers;
mod monitor;
mod plan;
mod protocol;
mod relay;
mod run_folders;

use std::os::unix::net::UnixStream;
use std::time::Duration;

#[cfg(any(target_os = "macos", test))]
pub use child::become_command;
pub use plan::{Launch, RunOptions};
pub use run_folders::RunFolders;

use super::Backend;
pub use super::job_table::Division;
use crate::error::{Context, Result};

use crate::sys::descriptors::Inherited;
use crate::sys::process::{Forked, fork};
use crate::sys::signals::CallerSignals;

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
