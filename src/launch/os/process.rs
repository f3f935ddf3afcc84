//! Forking, waiting and exiting. Signals are plain numbers, since real-time ones have no name.

use std::ffi::OsStr;

use nix::errno::Errno;
use nix::unistd::{ForkResult, Pid};

use crate::report::Exit;

pub enum Forked {
    Parent(Pid),
    Child,
}

pub enum Change {
    Ended(Exit),
    Stopped(i32),
    Continued,
}

/// Only for a process with one thread.
pub fn fork() -> nix::Result<Forked> {
    // SAFETY: the front never starts a thread, and the keeper starts its own only after its last
    // fork. So no lock is held in the child, which may allocate freely.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Forked::Parent(child),
        ForkResult::Child => Forked::Child,
    })
}

/// Only for a child that has just been forked.
pub fn set_variable(name: &OsStr, value: &OsStr) {
    // SAFETY: a forked child has one thread, so nothing reads the environment meanwhile.
    unsafe { std::env::set_var(name, value) }
}

/// Ends a forked process without running the exit handlers that it shares with its parent.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` touches no memory of the process.
    unsafe { libc::_exit(status) }
}

/// The next change in any child, without blocking. Fails when there is no child.
pub fn next_change() -> nix::Result<Option<(Pid, Change)>> {
    let (pid, status) = wait(-1, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)?;
    let change = if libc::WIFCONTINUED(status) {
        Change::Continued
    } else if libc::WIFSTOPPED(status) {
        Change::Stopped(libc::WSTOPSIG(status))
    } else if libc::WIFSIGNALED(status) {
        Change::Ended(Exit::Signal(libc::WTERMSIG(status)))
    } else {
        Change::Ended(Exit::Code(libc::WEXITSTATUS(status)))
    };
    Ok((pid != 0).then(|| (Pid::from_raw(pid), change)))
}

pub fn wait_for(child: Pid) {
    while wait(child.as_raw(), 0) == Err(Errno::EINTR) {}
}

fn wait(pid: i32, options: i32) -> nix::Result<(i32, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call, which writes only to it.
    let pid = Errno::result(unsafe { libc::waitpid(pid, &raw mut status, options) })?;
    Ok((pid, status))
}
