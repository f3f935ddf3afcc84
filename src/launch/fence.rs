//! What the wrapper needs from an operating system's back end.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::unistd::Pid;

use super::Evidence;
use crate::error::{Error, Result};
use crate::policy::Policy;
use crate::report::{Exit, Gap};
use crate::undo::Method;

/// The methods are in the order of a run.
pub trait Fence: Sized {
    /// Takes over a start of fenced that the back end made itself, and returns its exit status.
    fn intercept(_words: &[OsString]) -> Option<i32> {
        None
    }

    /// Makes the calling process the parent of its descendants' orphans, if the system can.
    fn adopt_orphans() -> bool;

    /// How a run would be recorded for undo.
    fn undo_method(strictness: Strictness) -> Method;

    /// Fails if the fence cannot be raised.
    fn prepare(policy: Arc<Policy>, strictness: Strictness) -> Result<Self>;

    /// Whether blocks will be seen directly. If not, they are inferred from stderr.
    fn observes(&self) -> bool;

    /// The same, for reads of hidden paths.
    fn observes_reads(&self) -> bool {
        self.observes()
    }

    /// How this run is recorded for undo.
    fn records(&self) -> Method;

    /// The promises that this run cannot keep.
    fn gaps(&self) -> Vec<Gap>;

    /// A line about gaps that the user did not ask for.
    fn warning(&self) -> Option<String>;

    /// In the child: raises the fence, and returns the words to execute.
    fn enter(&self, channels: &Channels, command: &[OsString]) -> Result<Vec<OsString>>;

    /// In the keeper, once the child is on its way: starts collecting evidence.
    fn attach(&mut self, link: &UnixStream, evidence: &Arc<Evidence>) -> Result<Attached>;

    /// After a child gave up: adapts the fence for another try, or says why there can be none.
    fn recover(&mut self, child: Option<Exit>, reported: Option<Error>) -> Result<()>;

    /// The live processes below the calling one that are certainly inside this fence.
    fn processes() -> Vec<Process>;

    /// Waits for late evidence. Returns the processes that may be leftovers, but not certainly.
    fn finish(&mut self, _evidence: &Evidence) -> Vec<Process> {
        Vec::new()
    }
}

/// The child's ends of its two lines to the keeper. Both close when the command is executed.
pub struct Channels<'a> {
    /// For the back end's own use.
    pub link: BorrowedFd<'a>,
    /// Carries an `Error`.
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    pub failures: BorrowedFd<'a>,
}

pub enum Attached {
    Ready,
    /// The child exits without having run the command.
    GaveUp,
}

pub struct Process {
    pub pid: Pid,
    pub name: OsString,
}

/// The command line's say in how the fence is raised.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct Strictness {
    /// Run with no supervisor: faster, but with fewer promises and an inferred card
    #[arg(long, global = true)]
    pub kernel_only: bool,
    /// Run even where the fence cannot be raised in full, and say what is missing
    #[arg(long, global = true)]
    pub best_effort: bool,
}
