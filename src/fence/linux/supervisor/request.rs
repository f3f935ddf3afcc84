//! What a system call asks for, as it passes from one step to the next.

use std::path::PathBuf;

use nix::errno::Errno;

use crate::fence::linux::calls::MachineOp;
use crate::rules::{Action, Aim, ProcessOp};
use crate::sys::precondition::Precondition;

/// With paths and pids as the caller gave them.
pub type Decoded = CallRequest<PathArg, PidArg>;
/// With the files and processes that they name.
pub type Resolved = CallRequest<PathBuf, Aim>;

#[derive(Debug, PartialEq)]
pub enum CallRequest<P, T> {
    /// Rename and link have two paths, source first.
    Files(Vec<PathOp<P>>, Detail),
    /// With the flags of an open, or `None` to execute it.
    Read(Result<P, Unresolved>, Option<i32>),
    Connect(Result<P, Unresolved>),
    Process(ProcessOp, Result<T, Unresolved>),
    Other(Other),
}

/// What a call does to one path.
#[derive(Debug, PartialEq)]
pub struct PathOp<P> {
    pub action: Action,
    pub needs: Precondition,
    pub path: Result<P, Unresolved>,
    /// The path has just been seen not to exist, which spares undo a second look.
    pub is_absent: bool,
}

/// The arguments of a file call that matter besides its paths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Open {
        flags: i32,
    },
    Bind,
    Mode(u32),
    /// A user and a group, where `u32::MAX` leaves one as it is.
    Owner(u32, u32),
}

/// Calls that name no file and no process.
#[derive(Debug, PartialEq)]
pub enum Other {
    /// It changes nothing that the fence guards.
    Harmless,
    Fails(Errno),
    Machine(MachineOp),
    /// Pushing input into a terminal.
    Type,
    /// Setting the terminal's modes or its foreground group.
    TakeTerminal {
        sets_modes: bool,
    },
    /// Asking for a seccomp listener.
    Listener,
    Chroot,
    /// Entering a Landlock domain of its own.
    RestrictSelf,
    /// Making its own memory unreadable.
    HideMemory,
    /// A question from a fenced that runs inside, with the size of its buffer for the answer.
    Control {
        question: u32,
        text: Vec<u8>,
        room: u64,
    },
}

#[derive(Debug, PartialEq)]
pub enum PathArg {
    /// The file behind a descriptor.
    Descriptor(i32),
    /// A path from the folder behind `fd`. With `is_root`, that folder also stands for `/`.
    At { fd: i32, path: PathBuf, follow: bool, is_root: bool },
    /// An abstract socket, spelled as /proc/net/unix spells it.
    Abstract(PathBuf),
}

#[derive(Debug, PartialEq)]
pub enum PidArg {
    /// As `kill` takes it, apart from 0 and -1: a negative number is a group.
    Signed(i32),
    OwnGroup,
    Everyone,
    Pidfd {
        fd: i32,
        to_group: bool,
    },
}

/// Why an argument has nothing to judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unresolved {
    /// Looking it up failed with this error, and so does the call.
    Fails(Errno),
    /// A pipe, a socket or a file that no longer has a name.
    Nameless,
    /// The caller keeps its memory or descriptors from the supervisor.
    Unreadable,
}

impl From<Errno> for Unresolved {
    fn from(errno: Errno) -> Self {
        Self::Fails(errno)
    }
}
