//! The descriptors that came from the caller. They belong to the command.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, IntoRawFd, RawFd};
use std::path::PathBuf;
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::termios::{LocalFlags, tcgetattr};

const LISTING: &str = if cfg!(target_os = "linux") { "/proc/self/fd" } else { "/dev/fd" };
const STDERR: RawFd = 2;

pub struct Inherited(Vec<RawFd>);

/// A file that another process has open for writing.
#[derive(Clone)]
pub struct OpenFile {
    pub process: i32,
    pub path: PathBuf,
    /// Its entry in /proc.
    pub link: PathBuf,
}

impl OpenFile {
    pub fn is_still_open(&self) -> bool {
        self.link.read_link().is_ok_and(|path| path == self.path)
    }
}

impl Inherited {
    /// To be called before anything is opened.
    pub fn find() -> Self {
        let listed: Vec<RawFd> = match std::fs::read_dir(LISTING) {
            Ok(entries) => entries
                .flatten()
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .collect(),
            Err(_) => (0..=STDERR).collect(),
        };
        let open: Vec<_> = listed.into_iter().filter(|&fd| status_flags(fd).is_some()).collect();
        // Nothing of ours may land on a closed standard descriptor. The stand-in closes on exec.
        for _ in (0..=STDERR).filter(|fd| !open.contains(fd)) {
            let _ = File::open("/dev/null").map(IntoRawFd::into_raw_fd);
        }
        Self(open)
    }

    /// The named files and devices among them that are open for writing.
    pub fn writable_paths(&self) -> Vec<PathBuf> {
        let writes = |flags| flags & libc::O_ACCMODE != libc::O_RDONLY;
        let writable = self.0.iter().filter(|&&fd| status_flags(fd).is_some_and(writes));
        let mut paths: Vec<_> = writable.filter_map(|&fd| path_of(fd)).collect();
        paths.dedup();
        paths.retain(|path| path.is_absolute() && path.symlink_metadata().is_ok());
        paths
    }

    /// Closes all but stderr, so that a pipe's other end sees only the command.
    pub fn close(self) {
        for &fd in self.0.iter().filter(|&&fd| fd != STDERR) {
            if fd < STDERR {
                replace_with_null(fd);
            } else {
                // SAFETY: the descriptor predates everything we opened, so no Rust value owns it.
                unsafe { libc::close(fd) };
            }
        }
    }
}

/// False for the stand-in of a closed standard descriptor.
pub fn is_inherited(fd: BorrowedFd) -> bool {
    fcntl(fd, FcntlArg::F_GETFD).is_ok_and(|flags| flags & libc::FD_CLOEXEC == 0)
}

/// Takes a descriptor that was passed to this process by number, and keeps it from the next program.
#[cfg(any(target_os = "macos", test))]
pub fn take_over(fd: RawFd) -> Option<File> {
    use std::os::fd::FromRawFd;
    // SAFETY: F_SETFD takes no pointer, and fails on a number that is not open.
    let is_open = fd > STDERR && unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) } == 0;
    // SAFETY: it is open, and this process has opened nothing yet, so no Rust value owns it.
    is_open.then(|| unsafe { File::from_raw_fd(fd) })
}

/// For the monitor, once the command has inherited the caller's limit.
pub fn raise_limit() {
    let _ = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

pub fn release_stderr() {
    replace_with_null(STDERR);
}

/// Which descriptors can be read, or have closed. A signal ends the wait early.
pub fn wait_readable<const N: usize>(fds: [BorrowedFd; N], within: Option<Duration>) -> [bool; N] {
    let mut polled = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
    let timeout = within.map_or(PollTimeout::NONE, |within| {
        PollTimeout::try_from(within.as_micros().div_ceil(1000)).unwrap_or(PollTimeout::MAX)
    });
    let ready = poll(&mut polled, timeout).is_ok();
    polled.map(|fd| ready && fd.any().unwrap_or(true))
}

pub fn has_room(fd: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(fd, PollFlags::POLLOUT)], PollTimeout::ZERO) == Ok(1)
}

/// Whether a line can be printed while the command runs. It would garble a program that has taken
/// the terminal out of line mode, and a full pipe would block the writer.
pub fn can_print_now() -> bool {
    let stderr = std::io::stderr();
    let is_full_screen =
        tcgetattr(&stderr).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON));
    !is_full_screen && has_room(stderr.as_fd())
}

fn replace_with_null(standard: RawFd) {
    if let Ok(null) = File::open("/dev/null") {
        // SAFETY: a standard descriptor stays open across `dup2`, which is all that std assumes.
        unsafe { libc::dup2(null.as_raw_fd(), standard) };
    }
}

fn status_flags(fd: RawFd) -> Option<i32> {
    // SAFETY: F_GETFL only reads, and fails on a number that is not open.
    Some(unsafe { libc::fcntl(fd, libc::F_GETFL) }).filter(|&flags| flags >= 0)
}

#[cfg(target_os = "linux")]
fn path_of(fd: RawFd) -> Option<PathBuf> {
    std::fs::read_link(format!("{LISTING}/{fd}")).ok()
}

#[cfg(target_os = "macos")]
fn path_of(fd: RawFd) -> Option<PathBuf> {
    let mut path = PathBuf::new();
    // SAFETY: inherited descriptors stay open until `close` consumes their list.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    fcntl(fd, FcntlArg::F_GETPATH(&mut path)).ok().map(|_| path)
}
