//! Which calls are emulated, and their arguments besides the paths.

use std::os::unix::ffi::OsStrExt;

use nix::errno::Errno;

use crate::fence::linux::calls::{self, Call, FileCall, PathPosition};
use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::linux::supervisor::decode::fd_and_path;

#[derive(Clone, Copy)]
pub enum EmulatedCall {
    Open { flags: i32, mode: u32 },
    Truncate { length: i64 },
    Remove { flags: i32, at: PathPosition },
    Rename { flags: u32 },
    Link { flags: i32 },
}

impl EmulatedCall {
    pub fn of(caller: &Caller) -> Option<Self> {
        /// 32-bit x86's `truncate64` has its length in two arguments.
        const TRUNCATE64: u32 = 193;
        let Call::File(call) = calls::numbered(caller.number, caller.is_32_bit)? else {
            return None;
        };
        let mode = |argument| caller.int(argument) as u32;
        Some(match call {
            FileCall::Open(at) => {
                Self::Open { flags: caller.int(at.next()), mode: mode(at.next() + 1) }
            }
            FileCall::Creat => {
                Self::Open { flags: libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC, mode: mode(1) }
            }
            FileCall::Truncate if !caller.is_32_bit => {
                Self::Truncate { length: caller.pointer(1) as i64 }
            }
            FileCall::Truncate if caller.number == TRUNCATE64 => {
                Self::Truncate { length: (caller.pointer(2) << 32 | caller.pointer(1)) as i64 }
            }
            FileCall::Truncate => Self::Truncate { length: caller.int(1).into() },
            FileCall::Unlink => Self::Remove { flags: 0, at: PathPosition::Path(0) },
            FileCall::Rmdir => {
                Self::Remove { flags: libc::AT_REMOVEDIR, at: PathPosition::Path(0) }
            }
            FileCall::Unlinkat => Self::Remove { flags: caller.int(2), at: PathPosition::At(0) },
            FileCall::Rename(..) => Self::Rename { flags: 0 },
            FileCall::Renameat2 => Self::Rename { flags: caller.int(4) as u32 },
            FileCall::Link => Self::Link { flags: 0 },
            FileCall::Linkat => Self::Link { flags: caller.int(4) },
            _ => return None,
        })
    }

    /// The kernel's error for a path that ends in `.` or `..` or is `/`, which gets no pin.
    pub fn error_without_name(self, caller: &Caller) -> Errno {
        match self {
            Self::Remove { flags, at } => {
                let path = fd_and_path(caller, at).map(|(_, path)| path).unwrap_or_default();
                let mut names = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
                match names.find(|name| !name.is_empty()) {
                    _ if flags & libc::AT_REMOVEDIR == 0 => Errno::EISDIR,
                    Some(b".") => Errno::EINVAL,
                    Some(_) => Errno::ENOTEMPTY,
                    None => Errno::EBUSY,
                }
            }
            Self::Rename { .. } => Errno::EBUSY,
            Self::Link { .. } => Errno::EEXIST,
            Self::Open { .. } | Self::Truncate { .. } => Errno::EACCES,
        }
    }
}
