//! What the fence tells the rest of fenced, and the little that it asks in return.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use super::gap::Gap;
pub use super::job::Job;
use crate::error::Error;
use crate::rules::{Action, Endpoint, Resource, Rule};
pub use crate::sys::process::Exit;

/// Watches a run. Undo, the report and agent notices are observers.
///
/// An observer gets no handle on the kernel, and nothing that it returns is part of a verdict. While
/// the command lives it is never called on the thread that keeps time and passes signals on.
/// Afterwards, a timeout or a signal makes the launcher stop waiting for it.
pub trait Observer: Send + Sync {
    /// Work for a thread of its own, which starts once the command has.
    fn background_work(&self) -> Option<Box<dyn FnOnce() + Send>> {
        None
    }

    /// The run was to have a supervisor, and turns out to have none. The command has not started.
    fn supervisor_unavailable(&self, _why: &'static str) {}

    /// The fence refused something.
    fn denied(&self, _denial: &Denial) {}

    /// An allowed call is about to change files, and waits until this returns.
    fn before_change(&self, _call: &PendingCall) -> Progress {
        Progress::Done
    }

    /// A job is being ended. Its first process is killed only afterwards, so this has to be quick.
    fn limit_reached(&self, _limit: &Limit, _first_process: Option<i32>) {}

    /// The relay could not deliver to a host that is allowed.
    fn relay_failed(&self, _to: &str, _why: &str) {}

    /// An interactive shell is about to show its prompt, and waits until this returns.
    fn before_prompt(&self) {}

    /// The run is over. Observers hear of it one after the other, in their order.
    fn finished(&self, _outcome: &Outcome) {}

    /// The command could not be started, so nothing else will be heard.
    fn failed(&self, _error: &Error) {}

    /// Whether `finished` has found something that turns exit status 0 into 123.
    fn fails_run(&self) -> bool {
        false
    }

    /// The last of the processes that `Outcome::has_leftovers` spoke of has gone.
    fn leftovers_finished(&self) {}
}

/// Tells which blocks count for `on_block`. It has no say in what is refused.
pub trait Classifier: Send + Sync {
    /// Whether programs expect this refusal and carry on.
    fn is_noise(&self, block: &Block) -> bool;

    /// The block that a line of stderr points to.
    fn infer(&self, line: &str) -> Option<Block>;
}

/// For `--learn`. Unlike an observer, it is asked for a fact on which a verdict rests.
pub trait Learner: Send + Sync {
    /// Whether the card would advise a grant that allows this.
    fn would_advise(&self, action: Action, path: &Path) -> bool;

    /// It has been let through.
    fn learn(&self, action: Action, path: &Path);

    fn learn_host(&self, endpoint: &Endpoint);
}

/// Reads the hosts that `fenced allow` has stored, so that a new one applies to a running command.
pub type AllowedHosts = Arc<dyn Fn() -> Vec<Endpoint> + Send + Sync>;

/// Answers a fenced that runs inside: it gets a question's number and text, and the asker's job.
pub type Control = Arc<dyn Fn(u32, &[u8], &Arc<Job>) -> Option<Reply> + Send + Sync>;

/// The question about a path. `cli::control` has the others.
pub const EXPLAIN: u32 = 0;

pub enum Reply {
    Number(u32),
    Bytes(Vec<u8>),
}

pub const CONNECTED_UDP: &str = "a connected UDP socket";
pub const EVERY_PROCESS: &str = "every process (pid -1)";

/// In bytes, for the text of a question.
pub const LONGEST_QUESTION: usize = 1 << 20;

/// One thing that the fence stopped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub action: Action,
    pub target: Target,
    pub rule: Rule,
    /// Empty where the evidence does not name it.
    pub program: OsString,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Path(PathBuf),
    /// Over TCP, or a name that was looked up.
    Host(Endpoint),
    /// A process, a signal or a system call, in words.
    Other(String),
}

/// `kill(-1)`, the machine's own calls and typing into the terminal are what no build needs.
pub fn is_refused_in_audit(action: Action, target: &Target) -> bool {
    matches!(action, Action::System | Action::Type) || target.is_every_process()
}

pub struct Denial {
    pub block: Block,
    pub pid: Option<i32>,
    pub job: Arc<Job>,
    pub is_noise: bool,
}

/// Why a job has been ended.
#[derive(Clone)]
pub struct Limit {
    pub job: Arc<Job>,
    pub cause: LimitCause,
}

#[derive(Clone)]
pub enum LimitCause {
    Excess(Excess),
    /// A runaway delete, in the tree at `top`.
    Delete {
        top: PathBuf,
        program: OsString,
        pid: Option<i32>,
    },
}

#[derive(Clone)]
pub struct Excess {
    pub resource: Resource,
    /// By the job, or with a cap by the whole tree.
    pub used: u64,
    /// Whether the disk was short of inodes, so that the amounts are files.
    pub counts_files: bool,
    /// The cap that was passed, or else what the machine had left.
    pub cap: Option<u64>,
    pub free: Option<u64>,
    /// A path on the disk that was running out.
    pub disk: Option<PathBuf>,
    pub taker: Option<Taker>,
    /// How much was added to it, and its path.
    pub largest_file: Option<(u64, PathBuf)>,
}

/// The program that has taken the most, with the first of its processes.
#[derive(Clone)]
pub struct Taker {
    pub program: OsString,
    pub pid: i32,
    pub processes: u64,
    pub amount: u64,
}

/// A call that is about to change files.
pub struct PendingCall<'a> {
    pub op: &'a FsOp,
    pub job: &'a Arc<Job>,
    /// Its one path has just been seen not to exist.
    pub is_absent: bool,
    /// Whether this is the second try, on a thread that may take as long as it needs.
    pub may_be_slow: bool,
    /// The caller's name, such as `rm` or `git clean`. Finding it takes time.
    pub program: &'a dyn Fn() -> Arc<str>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Progress {
    Done,
    /// The work is slow, so the observer wants the same call again with `may_be_slow`.
    NeedsTime,
}

/// What an allowed call may do. It can still fail.
#[derive(Debug, PartialEq, Eq)]
pub enum FsOp {
    On(PathBuf, Effect),
    Move { from: PathBuf, to: PathBuf, target: OnTarget },
    Link { from: PathBuf, to: PathBuf },
}

/// What a rename does with a file that has the new name already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnTarget {
    Replace,
    Fail,
    Exchange,
}

impl FsOp {
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let (first, second) = match self {
            Self::On(path, _) => (path, None),
            Self::Move { from, to, .. } | Self::Link { from, to } => (from, Some(to)),
        };
        std::iter::once(first).chain(second).map(PathBuf::as_path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Effect {
    /// Makes it, and fails if it exists.
    Create,
    /// Changes its bytes in place, or makes it.
    Write,
    /// The same, and it is cut short first.
    Truncate,
    Remove,
    /// Puts another file in its place, whether or not it exists.
    Replace,
    /// Changes its mode or owner, and perhaps its times.
    Metadata,
    Times,
}

/// Whether a back end calls `before_change`.
#[derive(Clone, Copy)]
pub enum ChangeEvents {
    Sent,
    /// It could on this system, but has no supervisor for this reason.
    Unavailable(&'static str),
    /// The supervisor of the fence around this one gets them.
    SentToOuterFence,
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    NeverOnThisSystem,
}

impl ChangeEvents {
    pub fn are_sent(self) -> bool {
        matches!(self, Self::Sent)
    }
}

pub struct Outcome {
    /// How the command itself ended.
    pub exit: Exit,
    /// How fenced is to exit, unless an observer fails the run.
    pub status: Exit,
    pub ending: Ending,
    pub leftovers: Vec<Leftover>,
    pub gaps: Vec<Gap>,
    /// Whether blocks or changes may have gone unseen.
    pub is_blind: bool,
    /// Whether blocks come from error messages.
    pub is_inferred: bool,
    /// Whether processes that are kept are still running.
    pub has_leftovers: bool,
}

/// A process that has outlived the command.
#[derive(serde::Serialize)]
pub struct Leftover {
    pub pid: i32,
    pub program: String,
    pub ended: bool,
}

/// The exit status for a block, a limit or a runaway delete.
pub const BLOCKED: i32 = 123;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Exited,
    TimedOut,
    /// By `on_block`.
    Stopped,
    /// By a limit, or for a runaway delete.
    Limited,
    /// The launcher was killed.
    Abandoned,
    /// The supervisor could no longer receive calls.
    SupervisorFailed,
}

impl Target {
    pub fn own_sandbox() -> Self {
        Self::Other("a sandbox of its own".to_owned())
    }

    pub fn terminal_input() -> Self {
        Self::Other("input into the terminal".to_owned())
    }

    /// Whether it is that of `kill(-1)`.
    pub fn is_every_process(&self) -> bool {
        matches!(self, Self::Other(words) if words.ends_with(EVERY_PROCESS))
    }

    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            _ => None,
        }
    }

    pub fn host(&self) -> Option<&Endpoint> {
        match self {
            Self::Host(endpoint) => Some(endpoint),
            _ => None,
        }
    }
}
