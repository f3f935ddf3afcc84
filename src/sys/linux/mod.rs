//! Linux's own calls.

pub mod capacity;
mod credentials;
pub mod proc;
pub mod proc_cache;
mod runs;
pub mod seccomp;
pub mod sockets;
pub(super) mod tracer;

use std::ffi::{CString, OsStr};
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

pub use credentials::{Credentials, as_user, drop_capabilities};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
pub use proc::{
    aliases_of, ancestors, arguments, executable, files_being_written, files_written_by_others,
    is_runnable, lineage, open_paths_of, overlays, reads_by, start_of, variables_of,
    working_dir_of,
};
pub use runs::{announce_run, fenced_runs};
pub use tracer::{CAN_INJECT, hold_exit};

/// The flags of `send_descriptor`. The filter lets them pass, since nobody has its listener at that point.
pub const HANDOVER_FLAGS: i32 = libc::MSG_NOSIGNAL | libc::MSG_CONFIRM;
const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;

/// Temp folders besides the usual ones.
pub fn temp_folders() -> Vec<PathBuf> {
    Vec::new()
}

/// Fails with ELOOP if a symlink would have to be followed.
pub fn open_no_links(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// `renameat2`, with each name in its folder. nix has it only for glibc.
pub fn rename_with_flags(
    from: (&OwnedFd, &OsStr),
    to: (&OwnedFd, &OsStr),
    flags: u32,
) -> nix::Result<()> {
    let text = |name: &OsStr| CString::new(name.as_encoded_bytes()).map_err(|_| Errno::EINVAL);
    let (old, new) = (text(from.1)?, text(to.1)?);
    let (source, target) = (from.0.as_raw_fd(), to.0.as_raw_fd());
    // SAFETY: both names are C strings that outlive the call.
    let result = unsafe {
        libc::syscall(libc::SYS_renameat2, source, old.as_ptr(), target, new.as_ptr(), flags)
    };
    Errno::result(result).map(drop)
}

/// Whether it made `to` a clone of `from`. Here an ordinary copy makes a reflink where it can.
pub fn clone_file(_from: &File, _to: &Path) -> bool {
    false
}

/// Whether any process has the file open for writing, also one that /proc does not show. The kernel
/// then refuses a read lease. Only the file's owner can ask.
pub fn is_open_for_writing(file: &File) -> bool {
    // An open by somebody else during the lease sends this signal, which would be fatal.
    let _ = nix::sys::signal::SigSet::from(nix::sys::signal::Signal::SIGIO).thread_block();
    let set = |lease: i32| {
        // SAFETY: F_SETLEASE takes no pointer.
        Errno::result(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETLEASE, lease) })
    };
    // NFS refuses whenever it holds no delegation.
    let is_local = nix::sys::statfs::fstatfs(file)
        .is_ok_and(|at| at.filesystem_type() != nix::sys::statfs::NFS_SUPER_MAGIC);
    is_local && set(libc::F_RDLCK).and_then(|_| set(libc::F_UNLCK)) == Err(Errno::EAGAIN)
}

pub fn has_process_named(name: &str) -> bool {
    proc::Stat::all().iter().any(|process| process.name == name)
}

pub fn process_name(process: i32) -> std::ffi::OsString {
    proc::program(process)
}

pub fn landlock_version() -> nix::Result<i64> {
    // SAFETY: with this flag the kernel reads no attributes.
    Errno::result(unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0usize,
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    })
}

pub fn restrict_self(ruleset: BorrowedFd) -> nix::Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0)
    })
    .map(drop)
}

/// A process's hard RLIMIT_LOCKS, which the kernel hands down to children and otherwise ignores.
/// With `lower_to`, the limit is then set to that.
pub fn lock_limit(process: i32, lower_to: Option<u64>) -> nix::Result<u64> {
    let new = lower_to.map(|limit| libc::rlimit { rlim_cur: limit, rlim_max: limit });
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: `new` is null or points to a live structure, and the kernel fills `old`.
    let result = unsafe { libc::prlimit(process, libc::RLIMIT_LOCKS, new, &raw mut old) };
    Errno::result(result).map(|_| old.rlim_max)
}

/// The very descriptor that a process has, with the same access. It also works for a socket.
pub fn copy_descriptor(process: i32, fd: RawFd) -> nix::Result<OwnedFd> {
    let owned = |result| {
        // SAFETY: both calls return a new descriptor that nothing else owns.
        Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
    };
    // SAFETY: the call takes no pointer.
    let handle = owned(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) })?;
    // SAFETY: nor does this one.
    owned(unsafe { libc::syscall(libc::SYS_pidfd_getfd, handle.as_raw_fd(), fd, 0) })
}

/// Sends one byte, with a descriptor if there is one.
pub fn send_descriptor(link: BorrowedFd, byte: u8, fd: Option<BorrowedFd>) -> nix::Result<()> {
    let fds = fd.map(|fd| [fd.as_raw_fd()]);
    let rights = fds.as_ref().map(|fds| ControlMessage::ScmRights(fds));
    sendmsg::<()>(
        link.as_raw_fd(),
        &[IoSlice::new(&[byte])],
        rights.as_slice(),
        MsgFlags::from_bits_retain(HANDOVER_FLAGS),
        None,
    )
    .map(drop)
}

/// `None` if the other end closed first.
pub fn receive_descriptor(link: &UnixStream) -> nix::Result<Option<(u8, Option<OwnedFd>)>> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!(RawFd);
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = match recvmsg::<()>(
        link.as_raw_fd(),
        &mut buffers,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    ) {
        Err(Errno::ECONNRESET) => return Ok(None),
        message => message?,
    };
    let fd = message.cmsgs()?.find_map(|control| match control {
        ControlMessageOwned::ScmRights(fds) => {
            // SAFETY: the kernel has just installed this descriptor for us alone.
            fds.first().map(|&fd| unsafe { OwnedFd::from_raw_fd(fd) })
        }
        _ => None,
    });
    Ok((message.bytes > 0).then_some((byte[0], fd)))
}
