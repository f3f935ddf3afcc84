//! What a path led to, held open so that nothing can be swapped in after it has been judged.

use std::ffi::OsString;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use nix::fcntl::{OFlag, openat};
use nix::sys::stat::Mode;

use crate::sys::fs::SEARCH;

pub struct Pinned {
    /// The path that the rules are asked about. For a pipe or a deleted file, what /proc calls it.
    pub path: PathBuf,
    pub handle: Handle,
}

/// Each descriptor is opened with O_PATH.
pub enum Handle {
    File(OwnedFd),
    /// A file that was reached through a link such as /proc/PID/fd/N.
    ThroughProc(OwnedFd),
    /// A name that need not exist. It keeps a trailing slash, which the kernel gives a meaning.
    Entry {
        folder: OwnedFd,
        name: OsString,
    },
}

impl Handle {
    /// The file itself, which may be a symlink.
    pub fn into_file(self) -> nix::Result<OwnedFd> {
        match self {
            Self::File(file) | Self::ThroughProc(file) => Ok(file),
            Self::Entry { folder, name } => {
                openat(folder, &*name, SEARCH | OFlag::O_NOFOLLOW, Mode::empty())
            }
        }
    }
}
