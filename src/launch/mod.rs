//! The transparent wrapper.
//!
//! The *front* is the process that the user started; it mirrors the command's stops and exit.
//! It forks the *keeper*, which is the command's parent and collects the evidence.

mod child;
mod evidence;
mod fence;
mod front;
mod keeper;
mod leftovers;
mod message;
pub mod os;
mod outcome;
mod relay;
mod watcher;

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

#[cfg(any(target_os = "macos", test))]
pub use child::become_command;
pub use evidence::Evidence;
pub use fence::{Attached, Channels, Fence, Process, Strictness};
use os::descriptors::Inherited;
use os::process::{Forked, fork};
use os::signals::CallerSignals;

use crate::error::{Context, Result};
use crate::policy::Policy;
use crate::report::audit::Audit;
use crate::report::json::Destination;

pub struct Launch {
    pub policy: Arc<Policy>,
    pub command: Vec<OsString>,
    /// The command as a person would know it, if that differs.
    pub title: Option<Vec<OsString>>,
    pub timeout: Option<Duration>,
    pub report: Option<Destination>,
    pub audit: Audit,
    pub quiet: bool,
    pub removes_temp: bool,
}

/// Runs the command and returns its exit status, or dies of the signal that it died of.
///
/// `prepare` runs in the keeper. Forking first leaves less to copy, and nothing to fault in twice.
pub fn run<F: Fence>(
    inherited: &Inherited,
    prepare: impl FnOnce() -> Result<(Launch, F)>,
) -> Result<i32> {
    let (to_keeper, to_front) = UnixStream::pair().context("cannot make a socket pair")?;
    let caller = CallerSignals::hold().context("cannot block signals")?;
    F::adopt_orphans();
    match fork().context("cannot start a process")? {
        Forked::Child => {
            drop(to_keeper);
            keeper::run(prepare, &to_front, &caller, inherited)
        }
        Forked::Parent(keeper) => {
            drop(to_front);
            inherited.close();
            front::run::<F>(keeper, &to_keeper)
        }
    }
}

impl Launch {
    fn title(&self) -> &[OsString] {
        self.title.as_ref().unwrap_or(&self.command)
    }

    /// A line that `--quiet` leaves out.
    fn say(&self, line: &str) {
        if !self.quiet {
            crate::text::say(line);
        }
    }
}
