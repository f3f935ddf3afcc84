//! Forking, waiting and exiting. Signals are plain numbers, since real-time ones have no name.

use std::ffi::OsStr;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{ForkResult, Pid};
use serde::Serialize;
use serde::de::DeserializeOwned;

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

/// Runs `child`, which executes a program or returns an exit status, in a new process.
/// Only for a process with one thread, and `child` must not wait for its parent.
#[cfg(target_os = "linux")]
pub fn spawn(child: impl Fn() -> i32) -> nix::Result<Pid> {
    use nix::sched::{CloneFlags, clone};
    // Untouched pages cost nothing, and `execvp` copies a script's arguments onto the stack.
    let mut stack = vec![0; 8 << 20];
    // Borrowing the parent's memory, as `posix_spawn` does, saves a fifth of the start-up time.
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the parent's only thread is suspended until the child executes or exits, so the
    // child has the memory to itself. It runs on a stack of its own, which outlives that moment.
    unsafe { clone(Box::new(|| exit(child())), &mut stack, flags, Some(libc::SIGCHLD)) }
}

#[cfg(not(target_os = "linux"))]
pub fn spawn(child: impl Fn() -> i32) -> nix::Result<Pid> {
    match fork()? {
        Forked::Parent(pid) => Ok(pid),
        Forked::Child => exit(child()),
    }
}

/// The result of `work`, unless it crashes or takes too long. Only for a process with one thread.
pub fn contained<T: Serialize + DeserializeOwned>(
    patience: Duration,
    work: impl FnOnce() -> T,
) -> Option<T> {
    let (mut reader, writer) = std::io::pipe().ok()?;
    let Forked::Parent(child) = fork().ok()? else {
        // A crash here is no news, and no reason for a core file.
        super::descriptors::release_stderr();
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let _ = setrlimit(Resource::RLIMIT_CPU, patience.as_secs() + 1, patience.as_secs() + 1);
        let _ = (&writer).write_all(&serde_json::to_vec(&work()).unwrap_or_default());
        exit(0)
    };
    drop(writer);
    let mut bytes = Vec::new();
    if super::descriptors::wait_readable([reader.as_fd()], Some(patience)) == [true] {
        let _ = reader.read_to_end(&mut bytes);
    }
    super::signals::send(child, libc::SIGKILL);
    wait_for(child);
    serde_json::from_slice(&bytes).ok()
}

/// Only for the child in `spawn`, and for a process with one thread.
pub fn set_variable(name: &OsStr, value: &OsStr) {
    // SAFETY: no other thread runs in that memory, so nothing reads the environment meanwhile.
    unsafe { std::env::set_var(name, value) }
}

/// As for `set_variable`.
pub fn remove_variable(name: &OsStr) {
    if name.is_empty() || name.as_encoded_bytes().contains(&b'=') {
        return;
    }
    // SAFETY: no other thread exists, so nothing reads the environment meanwhile.
    unsafe { std::env::remove_var(name) }
}

/// Spares each new thread the mapping of a heap of its own.
pub fn share_one_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: `mallopt` only stores the setting.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Ends a forked process without running the exit handlers that it shares with its parent.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` touches no memory of the process.
    unsafe { libc::_exit(status) }
}

/// The next change in any child, without blocking. Fails when there is no child.
pub fn next_change() -> nix::Result<Option<(Pid, Change)>> {
    let (pid, status) = wait(-1, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), change(status))))
}

/// `None` if somebody else has reaped it.
pub fn wait_for(child: Pid) -> Option<Exit> {
    loop {
        match wait(child.as_raw(), 0).map(|(_, status)| change(status)) {
            Err(Errno::EINTR) => {}
            Ok(Change::Ended(exit)) => return Some(exit),
            _ => return None,
        }
    }
}

fn change(status: i32) -> Change {
    if libc::WIFCONTINUED(status) {
        Change::Continued
    } else if libc::WIFSTOPPED(status) {
        Change::Stopped(libc::WSTOPSIG(status))
    } else if libc::WIFSIGNALED(status) {
        Change::Ended(Exit::Signal(libc::WTERMSIG(status)))
    } else {
        Change::Ended(Exit::Code(libc::WEXITSTATUS(status)))
    }
}

fn wait(pid: i32, options: i32) -> nix::Result<(i32, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call, which writes only to it.
    let pid = Errno::result(unsafe { libc::waitpid(pid, &raw mut status, options) })?;
    Ok((pid, status))
}
