//! Linux's own calls.

pub mod proc;
pub mod proc_cache;
pub mod seccomp;
pub mod sockets;

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
pub use proc::{
    aliases_of, ancestors, arguments, files_being_written, files_written_by_others, is_runnable,
    lineage, overlay_devices, reads_by, start_of, working_dir_of,
};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// Temp folders besides the usual ones.
pub fn temp_folders() -> Vec<PathBuf> {
    Vec::new()
}

/// Fails with ELOOP if a symlink would have to be followed.
pub fn open_no_links(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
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

/// Under `no_new_privs` no program can regain them.
pub fn drop_capabilities(mask: u64) -> nix::Result<()> {
    let mut header = [CAPABILITY_VERSION_3, 0];
    // The effective, permitted and inheritable sets: their low words, then their high words.
    let mut sets = [0u32; 6];
    // SAFETY: both arrays have the size that version 3 writes.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr())
    })?;
    let held = sets;
    sets[..3].iter_mut().for_each(|set| *set &= !(mask as u32));
    sets[3..].iter_mut().for_each(|set| *set &= !((mask >> 32) as u32));
    if sets == held {
        return Ok(());
    }
    // SAFETY: as above, and the kernel only reads them.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })
        .map(drop)
}

pub fn copy_stderr_of(process: i32) -> nix::Result<OwnedFd> {
    copy_descriptor(process, libc::STDERR_FILENO)
}

/// Runs `work` with this effective user and group, on this thread alone. It takes root.
pub fn as_user<T>(user: u32, group: u32, work: impl FnOnce() -> T) -> nix::Result<T> {
    // The C library's functions would change every thread.
    let set = |call, id: u32| {
        // SAFETY: both calls take no pointer.
        Errno::result(unsafe { libc::syscall(call, u32::MAX, id, u32::MAX) })
    };
    let (own_user, own_group) = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    let result = set(libc::SYS_setresgid, group)
        .and_then(|_| set(libc::SYS_setresuid, user))
        .map(|_| work());
    set(libc::SYS_setresuid, own_user).and(set(libc::SYS_setresgid, own_group)).and(result)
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
        MsgFlags::MSG_NOSIGNAL,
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
