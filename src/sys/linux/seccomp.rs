//! Installing a seccomp filter, and the listener that receives its notifications.

use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};

use libc::{c_ulong, sock_filter};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// A `prctl` option that no kernel has ("FENC"). A supervisor answers it.
pub const CONTROL_CALL: i32 = 0x4645_4e43;

/// Linux 5.19: once a call has been received, only a fatal signal interrupts it.
pub const WAIT_KILLABLE_RECV: c_ulong = libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
/// Linux 7.4: a call that is interrupted before that restarts, instead of failing with EINTR.
pub const RESTART_BEFORE_RECV: c_ulong = 1 << 6;
const NEW_LISTENER: c_ulong = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;

const SECCOMP_IOCTL_NOTIF_SET_FLAGS: u32 = 0x4008_2104;
const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: u64 = 1;

pub fn has_filters() -> bool {
    accepts(0)
}

/// The flags above that this kernel takes.
pub fn listener_flags() -> c_ulong {
    best_flags(|flags| accepts(NEW_LISTENER | flags))
}

fn best_flags(accepts: impl Fn(c_ulong) -> bool) -> c_ulong {
    let newest_first = [WAIT_KILLABLE_RECV | RESTART_BEFORE_RECV, WAIT_KILLABLE_RECV];
    newest_first.into_iter().find(|&flags| accepts(flags)).unwrap_or(0)
}

/// The kernel answers EINVAL to a flag that it lacks, before it looks at the program.
fn accepts(flags: c_ulong) -> bool {
    // SAFETY: the program is a null pointer, so nothing can be installed.
    let result =
        unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, 0usize) };
    Errno::result(result) == Err(Errno::EFAULT)
}

pub fn install_filter(program: &[sock_filter]) -> nix::Result<()> {
    install_raw(program, 0).map(drop)
}

pub fn install_with_listener(program: &[sock_filter], flags: c_ulong) -> nix::Result<OwnedFd> {
    let listener = install_raw(program, NEW_LISTENER | flags)?;
    // SAFETY: with NEW_LISTENER the result is a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener) })
}

fn install_raw(program: &[sock_filter], flags: c_ulong) -> nix::Result<RawFd> {
    let header = libc::sock_fprog {
        len: program.len().try_into().map_err(|_| Errno::E2BIG)?,
        filter: program.as_ptr().cast_mut().cast(),
    };
    // Some kernels would otherwise slow every filtered process with a speculation barrier.
    let flags = flags | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the header gives the program's true length, and the kernel only copies it.
    let result = unsafe {
        libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const header)
    };
    Errno::result(result).map(|fd| fd as RawFd)
}

/// Asks an outer fence's supervisor something. Returns a number, or the length of the answer.
pub fn control_call(question: u32, text: &CStr, answer: &mut [u8]) -> nix::Result<usize> {
    let (room, question) = (answer.len(), question as usize);
    // SAFETY: no kernel knows this option. The supervisor writes at most `room` bytes.
    let length =
        unsafe { libc::prctl(CONTROL_CALL, text.as_ptr(), answer.as_mut_ptr(), room, question) };
    Errno::result(length).map(|length| length as usize)
}

/// The supervisor's end of the filter.
pub struct Listener(pub OwnedFd);

impl Listener {
    /// Asks the scheduler to run caller and supervisor on one CPU. Needs Linux 6.6.
    pub fn set_sync_wakeup(&self, prefers: bool) {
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

    /// POLLIN: another call waits. POLLHUP: the last filtered process has gone.
    pub fn has_event(&self, event: PollFlags) -> bool {
        let mut polled = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut polled, PollTimeout::ZERO);
        polled[0].revents().is_some_and(|events| events.contains(event))
    }

    /// Lets the kernel carry the call out.
    pub fn respond_continue(&self, id: u64) {
        let flags = libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32;
        self.send(libc::seccomp_notif_resp { id, val: 0, error: 0, flags });
    }

    /// Ends the call with a new descriptor of `file` as its result.
    pub fn respond_with_file(
        &self,
        id: u64,
        file: BorrowedFd,
        closes_on_exec: bool,
    ) -> nix::Result<()> {
        self.add_file(id, file, closes_on_exec, (libc::SECCOMP_ADDFD_FLAG_SEND, 0)).map(drop)
    }

    /// Gives the caller a new descriptor of `file`, and returns its number. The call goes on waiting.
    pub fn give_file(&self, id: u64, file: BorrowedFd, closes_on_exec: bool) -> nix::Result<RawFd> {
        self.add_file(id, file, closes_on_exec, (0, 0))
    }

    /// Puts `file` in the place of one of the caller's descriptors. The call goes on waiting.
    pub fn replace_file(
        &self,
        id: u64,
        fd: RawFd,
        file: BorrowedFd,
        closes_on_exec: bool,
    ) -> nix::Result<()> {
        self.add_file(id, file, closes_on_exec, (libc::SECCOMP_ADDFD_FLAG_SETFD, fd)).map(drop)
    }

    fn add_file(
        &self,
        id: u64,
        file: BorrowedFd,
        closes_on_exec: bool,
        (flags, number): (c_ulong, RawFd),
    ) -> nix::Result<RawFd> {
        let request = libc::seccomp_notif_addfd {
            id,
            flags: flags as u32,
            srcfd: file.as_raw_fd() as u32,
            newfd: number as u32,
            newfd_flags: if closes_on_exec { libc::O_CLOEXEC as u32 } else { 0 },
        };
        // SAFETY: the request number encodes the size of the structure that it reads.
        let result = unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ADDFD, &raw const request)
        };
        Errno::result(result)
    }

    /// Ends the call with a result of ours.
    pub fn respond(&self, id: u64, result: nix::Result<i64>) {
        let (val, error) = (result.unwrap_or(0), result.err().map_or(0, |errno| -(errno as i32)));
        self.send(libc::seccomp_notif_resp { id, val, error, flags: 0 });
    }

    /// A caller that has died needs no answer, so failures are dropped.
    fn send(&self, mut response: libc::seccomp_notif_resp) {
        // SAFETY: the request number encodes the size of the structure that it reads.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_SEND, &raw mut response)
        };
    }

    /// Whether the caller still waits, which proves that its pid has not been reused.
    pub fn id_valid(&self, id: u64) -> bool {
        // SAFETY: the kernel reads one `u64` from the pointer.
        unsafe {
            libc::ioctl(self.0.as_raw_fd(), libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &raw const id) == 0
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kernel_gets_the_newest_flags_that_it_knows() {
        for known in [WAIT_KILLABLE_RECV | RESTART_BEFORE_RECV, WAIT_KILLABLE_RECV, 0] {
            assert_eq!(best_flags(|flags| flags & !known == 0), known);
        }
        assert!(accepts(NEW_LISTENER | listener_flags()) && !accepts(NEW_LISTENER | 1 << 30));
    }
}
