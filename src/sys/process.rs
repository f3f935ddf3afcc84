//! Forking, waiting and exiting. Signals are plain numbers, since real-time ones have no name.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::unistd::{ForkResult, Pid};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

pub struct Process {
    pub pid: Pid,
    pub name: OsString,
}

/// When a process started, and its process group.
#[derive(Clone, Copy)]
pub struct Start {
    /// Since boot. With the pid, this tells one process from all others.
    pub ticks: u64,
    pub time: std::time::SystemTime,
    pub group: i32,
}

/// A line of the process table.
#[derive(Clone)]
pub struct ProcessRow {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub name: OsString,
    /// With the pid, this names one process for good.
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    pub started: u64,
    /// As many as count towards the system's limit on processes.
    pub threads: u64,
    /// Exited, and not yet reaped.
    pub is_dead: bool,
}

#[cfg(any(target_os = "macos", test))]
impl ProcessRow {
    pub fn process(&self) -> Process {
        Process { pid: Pid::from_raw(self.pid), name: self.name.clone() }
    }
}

/// A fenced run that is going on. Parents come before their children.
#[cfg_attr(target_os = "macos", allow(dead_code))]
pub struct FencedRun {
    pub root: String,
    pub processes: Vec<RunningProcess>,
}

#[cfg_attr(target_os = "macos", allow(dead_code))]
pub struct RunningProcess {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// As in `Start`.
    pub ticks: u64,
    /// In seconds.
    pub age: u64,
    pub arguments: Vec<String>,
    /// On which it waits for clients.
    pub ports: Vec<u16>,
}

pub enum Forked {
    Parent(Pid),
    Child,
}

pub enum ChildStatus {
    Ended(Exit),
    Stopped(i32),
    Continued,
}

/// Fails in a process with several threads.
pub fn fork() -> nix::Result<Forked> {
    require_one_thread()?;
    // SAFETY: there is no other thread, so no lock is held in the child, which may allocate freely.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Forked::Parent(child),
        ForkResult::Child => Forked::Child,
    })
}

fn require_one_thread() -> nix::Result<()> {
    if super::thread::is_only_thread() { Ok(()) } else { Err(Errno::EDEADLK) }
}

/// Runs `child`, which executes a program or returns an exit status, in a new process.
/// The calling thread is suspended until then, so `child` must not wait for it.
#[cfg(target_os = "linux")]
pub fn spawn(child: impl Fn() -> i32) -> nix::Result<Pid> {
    use nix::sched::{CloneFlags, clone};
    // Untouched pages cost nothing, and `execvp` copies a script's arguments onto the stack.
    let mut stack = vec![0; 8 << 20];
    // Borrowing the parent's memory, as `posix_spawn` does, saves a fifth of the start-up time.
    let flags = CloneFlags::CLONE_VM | CloneFlags::CLONE_VFORK;
    // SAFETY: the calling thread is suspended until the child executes or exits, so the child can
    // take its place: it uses that thread's borrows and thread-local storage, and shares locks with
    // the other threads as that thread did. Its own stack outlives that moment.
    unsafe { clone(Box::new(|| exit(child())), &mut stack, flags, Some(libc::SIGCHLD)) }
}

#[cfg(not(target_os = "linux"))]
pub fn spawn(child: impl Fn() -> i32) -> nix::Result<Pid> {
    match fork()? {
        Forked::Parent(pid) => Ok(pid),
        Forked::Child => exit(child()),
    }
}

/// The result of `work`, unless it crashes or takes too long.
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
    let _ = nix::sys::signal::kill(child, nix::sys::signal::Signal::SIGKILL);
    wait_for(child);
    serde_json::from_slice(&bytes).ok()
}

/// Sets a variable, or with `None` removes it. Fails in a process with several threads.
pub fn set_variable(name: &OsStr, value: Option<&OsStr>) -> nix::Result<()> {
    require_one_thread()?;
    let has = |text: &OsStr, byte| text.as_encoded_bytes().contains(&byte);
    if name.is_empty() || has(name, b'=') || has(name, 0) || value.is_some_and(|at| has(at, 0)) {
        return Err(Errno::EINVAL);
    }
    match value {
        // SAFETY: there is no other thread, so nothing reads the environment meanwhile.
        Some(value) => unsafe { std::env::set_var(name, value) },
        // SAFETY: as above.
        None => unsafe { std::env::remove_var(name) },
    }
    Ok(())
}

/// The soft and hard limits on the user's processes. nix lacks this limit for macOS.
pub fn process_limit() -> Option<libc::rlimit> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call writes only to `limit`.
    (unsafe { libc::getrlimit(libc::RLIMIT_NPROC, &raw mut limit) } == 0).then_some(limit)
}

/// Lowers the soft limit on the user's processes, for this process and its children.
pub fn lower_process_limit(most: u64) {
    if let Some(limit) = process_limit() {
        let lowered = libc::rlimit { rlim_cur: limit.rlim_cur.min(most), ..limit };
        // SAFETY: the call only reads `lowered`.
        unsafe { libc::setrlimit(libc::RLIMIT_NPROC, &raw const lowered) };
    }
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
pub fn next_change() -> nix::Result<Option<(Pid, ChildStatus)>> {
    loop {
        let (pid, status) = wait(-1, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)?;
        #[cfg(target_os = "linux")]
        let is_tracers = !libc::WIFCONTINUED(status) && super::linux::tracer::pass_on(pid, status);
        #[cfg(not(target_os = "linux"))]
        let is_tracers = false;
        if !is_tracers {
            return Ok((pid != 0).then(|| (Pid::from_raw(pid), change(status))));
        }
    }
}

/// `None` if somebody else has reaped it.
pub fn wait_for(child: Pid) -> Option<Exit> {
    loop {
        match wait(child.as_raw(), 0).map(|(_, status)| change(status)) {
            Err(Errno::EINTR) => {}
            Ok(ChildStatus::Ended(exit)) => return Some(exit),
            _ => return None,
        }
    }
}

fn change(status: i32) -> ChildStatus {
    if libc::WIFCONTINUED(status) {
        ChildStatus::Continued
    } else if libc::WIFSTOPPED(status) {
        ChildStatus::Stopped(libc::WSTOPSIG(status))
    } else if libc::WIFSIGNALED(status) {
        ChildStatus::Ended(Exit::Signal(libc::WTERMSIG(status)))
    } else {
        ChildStatus::Ended(Exit::Code(libc::WEXITSTATUS(status)))
    }
}

fn wait(pid: i32, options: i32) -> nix::Result<(i32, i32)> {
    let mut status = 0;
    // SAFETY: `status` outlives the call, which writes only to it.
    let pid = Errno::result(unsafe { libc::waitpid(pid, &raw mut status, options) })?;
    Ok((pid, status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_that_need_a_single_thread_refuse_while_another_runs() {
        let (stop, stopped) = std::sync::mpsc::channel::<()>();
        let other = crate::sys::thread::spawn(move || stopped.recv()).unwrap();
        assert_eq!(fork().err(), Some(Errno::EDEADLK));
        assert_eq!(set_variable("FENCED_NEVER_SET".as_ref(), None), Err(Errno::EDEADLK));
        drop(stop);
        assert!(other.join().unwrap().is_err());
    }
}
