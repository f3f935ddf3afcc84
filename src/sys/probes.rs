//! Calls for `doctor` that do no harm if they get through.

use std::os::fd::AsRawFd;

use nix::errno::Errno;

/// TIOCSTI where nobody reads it.
pub fn type_into_nowhere() -> nix::Result<()> {
    let terminal = nix::pty::openpty(None, None)?;
    // Linux refuses other terminals than the controlling one by itself, so there a non-terminal is
    // asked, which the filter cannot tell apart.
    let null = std::fs::File::open("/dev/null").map_err(|_| Errno::ENOENT)?;
    let fd = if cfg!(target_os = "linux") { null.as_raw_fd() } else { terminal.slave.as_raw_fd() };
    // SAFETY: the kernel reads one byte of a static string.
    Errno::result(unsafe { libc::ioctl(fd, libc::TIOCSTI as _, c" ".as_ptr()) }).map(drop)
}

#[cfg(target_os = "linux")]
pub fn reboot_with_bad_magic() -> nix::Result<()> {
    // SAFETY: without its two magic numbers the call only returns EINVAL.
    Errno::result(unsafe { libc::syscall(libc::SYS_reboot, 0, 0, 0, 0usize) }).map(drop)
}

#[cfg(target_os = "linux")]
pub fn lower_priority(victim: nix::unistd::Pid) -> nix::Result<()> {
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::setpriority(libc::PRIO_PROCESS, victim.as_raw() as _, 19) })
        .map(drop)
}
