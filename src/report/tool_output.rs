//! The way into the output of an agent's tool.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};

use nix::sys::stat::Mode;

use crate::config::Policy;
use crate::rules::Action;
use crate::sys::descriptors::has_room;
use crate::sys::fs::SEARCH;
use crate::sys::os;

/// A write of this much to a pipe with room does not wait.
pub const LONGEST: usize = 4096;

pub enum ToolOutput {
    Open(File),
    /// The tool's descriptor of a socket. Only a copy would do, and Docker's default profile forbids taking one.
    OutOfReach(i32),
}

impl ToolOutput {
    /// The tool's stderr, or its stdout if nobody reads that.
    pub fn of(tool: i32, policy: &Policy) -> Option<Self> {
        let fd = read_by_agent(tool)?;
        let opened =
            os::copy_descriptor(tool, fd).ok().map(File::from).or_else(|| reopen(tool, fd, policy));
        let is_socket = || {
            std::fs::metadata(format!("/proc/{tool}/fd/{fd}"))
                .is_ok_and(|found| found.file_type().is_socket())
        };
        opened.map(Self::Open).or_else(|| is_socket().then_some(Self::OutOfReach(fd)))
    }

    pub fn write(&self, text: &str) {
        if let Self::Open(file) = self
            && text.len() <= LONGEST
            && has_room(file.as_fd())
        {
            let _ = (&*file).write(text.as_bytes());
        }
    }
}

/// The agent shares fenced's own output. A tool's descriptor that leads elsewhere is read by the agent.
pub fn read_by_agent(process: i32) -> Option<i32> {
    let identity = |path: &str| std::fs::metadata(path).ok().map(|at| (at.dev(), at.ino()));
    let (null, of_process) =
        (identity("/dev/null"), |fd| identity(&format!("/proc/{process}/fd/{fd}")));
    match of_process(libc::STDERR_FILENO) {
        stderr if stderr == identity("/proc/self/fd/2") => None,
        stderr if stderr.is_some() && stderr != null => Some(libc::STDERR_FILENO),
        _ => {
            let unread = [identity("/proc/self/fd/1"), null, None];
            (!unread.contains(&of_process(libc::STDOUT_FILENO))).then_some(libc::STDOUT_FILENO)
        }
    }
}

/// Opening it anew would give write access that the tool may not have. So it has to be open for
/// writing, and, since the tool can swap it meanwhile, be something that the tool may write.
fn reopen(tool: i32, fd: i32, policy: &Policy) -> Option<File> {
    let link = format!("/proc/{tool}/fd/{fd}");
    let pinned = File::from(nix::fcntl::open(&*link, SEARCH, Mode::empty()).ok()?);
    let own_link = format!("/proc/self/fd/{}", pinned.as_raw_fd());
    // A descriptor's link has the permissions that it was opened with.
    let is_for_writing = std::fs::symlink_metadata(&link).ok()?.mode() & 0o200 != 0;
    let path = std::fs::read_link(&own_link).ok()?;
    let may_write = if path.is_absolute() {
        policy.allows(Action::Write, &path)
    } else {
        pinned.metadata().ok()?.file_type().is_fifo()
    };
    let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
    (is_for_writing && may_write)
        .then(|| File::options().append(true).custom_flags(flags).open(own_link).ok())?
}
