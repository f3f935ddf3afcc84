//! The Linux system calls that have no safe form.
#![allow(unsafe_code)]

use std::ffi::CStr;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use seccompiler::sock_filter;

use super::calls::{ASK_SUPERVISOR, Question};

const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
const SECCOMP_IOCTL_NOTIF_SET_FLAGS: u32 = 0x4008_2104;
const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: u64 = 1;
const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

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

pub fn has_seccomp_filters() -> bool {
    // SAFETY: a kernel with filters fails on the null pointer, and any other fails before that.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, 0usize) };
    Errno::result(result) == Err(Errno::EFAULT)
}

pub fn install_filter(program: &[sock_filter]) -> nix::Result<()> {
    install_raw(program, 0).map(drop)
}

/// Also says whether a call that has been received is safe from signals.
pub fn install_listening_filter(program: &[sock_filter]) -> nix::Result<(OwnedFd, bool)> {
    let listen = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
    let (listener, holds) =
        match install_raw(program, listen | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV) {
            Err(Errno::EINVAL) => (install_raw(program, listen)?, false),
            listener => (listener?, true),
        };
    // SAFETY: with NEW_LISTENER the result is a new descriptor that nothing else owns.
    Ok((unsafe { OwnedFd::from_raw_fd(listener) }, holds))
}

fn install_raw(program: &[sock_filter], flags: libc::c_ulong) -> nix::Result<RawFd> {
    let header = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::E2BIG)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // Some kernels would otherwise slow every filtered process with a speculation barrier.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: seccompiler's instruction has the kernel's layout, and the kernel only copies it.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header)
    };
    Errno::result(result).map(|fd| fd as RawFd)
}

/// Asks an outer fence's supervisor something. Returns a number, or the length of the answer.
pub fn ask_supervisor(question: Question, text: &CStr, answer: &mut [u8]) -> nix::Result<usize> {
    let (room, question) = (answer.len(), question as usize);
    // SAFETY: no kernel knows this option. The supervisor writes at most `room` bytes.
    let length =
        unsafe { libc::prctl(ASK_SUPERVISOR, text.as_ptr(), answer.as_mut_ptr(), room, question) };
    Errno::result(length).map(|length| length as usize)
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

/// Unlike opening it in /proc, this also works for a socket.
pub fn copy_stderr_of(process: i32) -> nix::Result<OwnedFd> {
    let owned = |result| {
        // SAFETY: both calls return a new descriptor that nothing else owns.
        Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
    };
    // SAFETY: the call takes no pointer.
    let handle = owned(unsafe { libc::syscall(libc::SYS_pidfd_open, process, 0) })?;
    // SAFETY: nor does this one.
    owned(unsafe { libc::syscall(libc::SYS_pidfd_getfd, handle.as_raw_fd(), 2, 0) })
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

/// The supervisor's end of the filter.
pub struct Listener(pub OwnedFd);

impl Listener {
    /// Asks the scheduler to run caller and supervisor on one CPU. Needs Linux 6.6.
    pub fn prefer_same_cpu(&self, prefers: bool) {
        let flags = if prefers { SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP } else { 0 };
        // SAFETY: this request takes its flags by value.
        unsafe { libc::ioctl(self.0.as_raw_fd(), SECCOMP_IOCTL_NOTIF_SET_FLAGS as _, flags) };
    }

    pub fn receive(&self) -> nix::Result<libc::seccomp_notif> {
        // SAFETY: the structure holds only integers, and the kernel wants it zeroed.
        let mut notification: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        // SAFETY: the request number encodes the size of the structure that it fills.
        Errno::result(unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut notification)
        })?;
        Ok(notification)
    }

    /// Lets the kernel carry the call out.
    pub fn proceed(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.answer(libc::seccomp_notif_resp { id, val: 0, error: 0, flags });
    }

    /// Ends the call with a new descriptor of `file` as its result.
    pub fn hand_over(&self, id: u64, file: BorrowedFd, closes_on_exec: bool) -> nix::Result<()> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: 0,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request number encodes the size of the structure that it reads.
        let result = unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        };
        Errno::result(result).map(drop)
    }

    /// Ends the call with a result of ours.
    pub fn settle(&self, id: u64, result: nix::Result<i64>) {
        let (val, error) = (result.unwrap_or(0), result.err().map_or(0, |errno| -(errno as i32)));
        self.answer(libc::seccomp_notif_resp { id, val, error, flags: 0 });
    }

    /// A caller that has died needs no answer, so failures are dropped.
    fn answer(&self, mut response: libc::seccomp_notif_resp) {
        // SAFETY: the request number encodes the size of the structure that it reads.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response)
        };
    }

    /// Whether the caller still waits, which proves that its pid has not been reused.
    pub fn is_waiting(&self, id: u64) -> bool {
        // SAFETY: the kernel reads one `u64` from the pointer.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0
        }
    }
}
