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

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

pub use evidence::Evidence;
pub use fence::{Attached, Fence, Process, Strictness};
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
    pub inherited: Inherited,
    pub timeout: Option<Duration>,
    pub report: Option<Destination>,
    pub audit: Audit,
    pub quiet: bool,
}

/// Runs the command and returns its exit status, or dies of the signal that it died of.
pub fn run(launch: Launch, fence: impl Fence) -> Result<i32> {
    let (to_keeper, to_front) = UnixStream::pair().context("cannot make a socket pair")?;
    let caller = CallerSignals::hold().context("cannot block signals")?;
    fence.adopt_orphans();
    os::process::share_one_heap();
    match fork().context("cannot start a process")? {
        Forked::Child => {
            drop(to_keeper);
            os::process::exit(keeper::run(launch, fence, to_front, &caller))
        }
        Forked::Parent(keeper) => {
            drop(to_front);
            launch.inherited.close();
            front::run(keeper, &to_keeper, &fence)
        }
    }
}

impl Launch {
    /// A line that `--quiet` leaves out.
    fn say(&self, line: &str) {
        if !self.quiet {
            crate::text::say(line);
        }
    }
}
