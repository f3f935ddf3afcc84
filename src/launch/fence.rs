//! What the wrapper needs from an operating system's back end.

use std::ffi::OsString;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::unistd::Pid;

use super::Evidence;
use crate::error::Result;
use crate::report::Gap;

pub trait Fence {
    /// Whether blocks will be seen directly. If not, they are inferred from stderr.
    fn observes(&self) -> bool;

    /// The promises that this run cannot keep.
    fn gaps(&self) -> Vec<Gap>;

    /// A line about gaps that the user did not ask for.
    fn warning(&self) -> Option<String>;

    /// Makes the calling process the parent of its descendants' orphans.
    fn adopt_orphans();

    /// In the child, before the command is executed: raises the fence.
    fn enter(&self, keeper: &UnixStream) -> Result<()>;

    /// In the keeper, once the child is on its way: starts collecting evidence.
    fn attach(&mut self, child: &UnixStream, evidence: &Arc<Evidence>) -> Result<Attached>;

    /// The live processes below the calling one that are certainly inside this fence.
    fn processes() -> Vec<Process>;
}

pub enum Attached {
    Ready,
    /// The child could not be observed and gave up. The fence has adapted, and wants a new one.
    Retry,
}

pub struct Process {
    pub pid: Pid,
    pub name: OsString,
}

/// The command line's say in how the fence is raised.
#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Strictness {
    /// Run with no supervisor: faster, but with fewer promises and an inferred card
    #[arg(long, global = true)]
    pub kernel_only: bool,
    /// Run even where the fence cannot be raised in full, and say what is missing
    #[arg(long, global = true)]
    pub best_effort: bool,
}
