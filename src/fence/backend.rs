//! The one seam between fenced and an operating system's sandbox.

use std::ffi::OsString;
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::dispatch::Dispatch;
use super::events::{ChangeEvents, Exit, Gap};
use super::net::Gate;
use crate::error::{Error, Result};
use crate::rules::Rules;
use crate::sys::process::{Process, ProcessRow};

pub trait Backend: Sized {
    // What can be asked without starting a run.

    /// What does the enforcing here, in words.
    fn mechanism() -> String;

    fn planned_change_events(options: EnforcementOptions) -> ChangeEvents;

    /// Whether a signal can make a supervised call fail with EINTR.
    fn may_interrupt_calls(_options: EnforcementOptions) -> bool {
        false
    }

    /// Asks the supervisor of the fence around this process. Returns a number, or the length of
    /// what it put in `answer`.
    fn ask_outer(_question: u32, _text: &[u8], _answer: &mut [u8]) -> Option<usize> {
        None
    }

    /// Whether the kernel lets this process write a resolved path, where that can be told harmlessly.
    fn kernel_allows(_path: &Path) -> Option<bool> {
        None
    }

    /// The hidden name of a file that has several, where a run would know hidden files by inode.
    fn hidden_name(_file: &Path, _rules: &Rules) -> Option<PathBuf> {
        None
    }

    /// Takes over a start of fenced that the back end made itself, and returns its exit status.
    fn intercept(_words: &[OsString]) -> Option<i32> {
        None
    }

    // A run, in order.

    /// Makes the calling process the parent of its descendants' orphans, if the system can.
    fn adopt_orphans() -> bool;

    /// Fails if the fence cannot be raised. `outer_protects` says whether a fence around this
    /// process keeps a path read-only.
    fn prepare(
        rules: Arc<Rules>,
        options: EnforcementOptions,
        outer_protects: &dyn Fn(&Path) -> bool,
    ) -> Result<Self>;

    /// Leaves the calling thread, and those that it starts, only the command's writes and `also`.
    fn confine_monitor(&mut self, _also: &[PathBuf]) -> Result<()> {
        Ok(())
    }

    /// Whether blocks will be seen directly. If not, they are inferred from stderr.
    fn observes(&self) -> bool;

    fn change_events(&self) -> ChangeEvents;

    /// The promises that this run cannot keep.
    fn gaps(&self) -> Vec<Gap>;

    /// Lines about gaps and breakage that the user did not ask for.
    fn warnings(&self) -> Vec<String>;

    /// In the monitor, just before it starts the child and is suspended until the child executes.
    fn expect(&mut self, _link: &UnixStream, _dispatch: &Arc<Dispatch>) -> Result<()> {
        Ok(())
    }

    /// In the child: raises the fence, and returns the words to execute.
    fn enter(&self, channels: &Channels, command: &[OsString]) -> Result<Vec<OsString>>;

    /// In the monitor, once the child is on its way: starts sending events.
    fn attach(&mut self, link: &UnixStream, dispatch: &Arc<Dispatch>) -> Result<Attached>;

    /// After a child gave up: adapts the fence for another try, or says why there can be none.
    fn recover(&mut self, child: Option<Exit>, reported: Option<Error>) -> Result<()>;

    /// The live processes below the calling one that are certainly inside this fence.
    fn processes() -> Vec<Process>;

    /// The same with those that have yet to be reaped, parents first. It costs less.
    fn process_tree() -> Vec<ProcessRow>;

    /// In a run that has a relay, once it is attached.
    fn gate(&self) -> Option<&Gate>;

    /// Waits for late events. If `is_hurried`, the launcher will soon stop waiting for the monitor.
    fn finish(&mut self, command: Exit, is_hurried: bool, dispatch: &Dispatch) -> Aftermath;
}

/// For a run with no supervisor, which alone can give a tool its hidden settings. `why` follows "but".
pub fn require_no_substitutes(rules: &Rules, why: &str) -> Result<()> {
    let Some(probe) = rules.probes.iter().find(|probe| probe.is_needed) else { return Ok(()) };
    let path = crate::text::path(&probe.path, rules.home.as_deref());
    let error = Error::new(format!(
        "{path} is hidden, and tools need the addresses in it. Passing those on needs the supervisor, but {why}"
    ));
    Err(error.hint(format!("to let the command read all of it, pass --readable {path}")))
}

/// `why` follows "but".
pub fn cannot_audit(why: &str) -> Error {
    Error::new(format!("the command was not run: an audit needs the supervisor, but {why}"))
        .hint("audit on Linux with the supervisor, or run the command without --audit")
}

#[derive(Default)]
pub struct Aftermath {
    /// Processes that may be leftovers, but not certainly.
    pub survivors: Vec<Process>,
    /// A line for the user.
    pub note: Option<&'static str>,
}

/// The child's ends of its two lines to the monitor. Both close when the command is executed.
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

#[derive(Clone, Copy, Debug, Default)]
pub struct EnforcementOptions {
    /// Run with no supervisor.
    pub kernel_only: bool,
    /// Run even where the fence cannot be raised in full.
    pub best_effort: bool,
    /// Every block has to be seen, even if that takes waiting.
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    pub is_exact: bool,
    /// The command is an interactive shell, whose prompts the observers want to know of.
    pub is_interactive: bool,
    /// The environment says that there is a fence around this process already.
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    pub is_nested: bool,
}
