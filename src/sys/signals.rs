//! Signal masks and handlers. A handler only writes to a socket; the monitor does the work.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64, Ordering};

use nix::errno::Errno;
use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::Pid;

/// Our own children, faults and broken pipes are not the command's business.
const NOT_FORWARDED: [c_int; 8] = [
    libc::SIGCHLD,
    libc::SIGPIPE,
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
];
/// These ask a process to end.
pub const TERMINATING: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];
const LAST_SIGNAL: c_int = if cfg!(target_os = "linux") { 64 } else { 31 };

/// Where the handler writes.
static SOCKET: AtomicI32 = AtomicI32::new(-1);
/// The monitor's own SIGCONT must not come back to it.
static MONITOR: AtomicI32 = AtomicI32::new(-1);

static LAUNCHER: AtomicI32 = AtomicI32::new(-1);
static PATIENCE: AtomicU32 = AtomicU32::new(0);

/// A bit for each terminating signal that the caller did not ignore.
static HEEDED: AtomicU64 = AtomicU64::new(0);
/// The latest of those to arrive.
static TERMINATED_BY: AtomicI32 = AtomicI32::new(0);

/// The caller's signal state, kept for the command.
pub struct CallerSignals {
    mask: SigSet,
    ignores_children: bool,
}

impl CallerSignals {
    /// Blocks every signal, so that none arrives between a fork and its handlers.
    pub fn hold() -> nix::Result<Self> {
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        let ignores_children = set_action(libc::SIGCHLD, libc::SIG_DFL) == libc::SIG_IGN;
        Ok(Self { mask, ignores_children })
    }

    pub fn restore(&self) {
        set_action(
            libc::SIGCHLD,
            if self.ignores_children { libc::SIG_IGN } else { libc::SIG_DFL },
        );
        let _ = self.mask.thread_set_mask();
    }
}

/// For the launcher: writes each signal to `link` as its number and whether the terminal sent it.
/// The socket has to stay open for as long as the process runs.
pub fn forward_all_to(monitor: Pid, link: BorrowedFd) {
    MONITOR.store(monitor.as_raw(), Ordering::Relaxed);
    SOCKET.store(link.as_raw_fd(), Ordering::Relaxed);
    set_action(libc::SIGPIPE, libc::SIG_IGN);
    for signal in (1..=LAST_SIGNAL).filter(|signal| !NOT_FORWARDED.contains(signal)) {
        if set_action(signal, handler()) != libc::SIG_IGN && TERMINATING.contains(&signal) {
            HEEDED.fetch_or(1 << signal, Ordering::Relaxed);
        }
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// The terminating signal that the launcher has received since the last call, if any.
pub fn take_termination() -> Option<c_int> {
    Some(TERMINATED_BY.swap(0, Ordering::Relaxed)).filter(|&signal| signal != 0)
}

/// For the monitor; takes effect with `unblock_child_signal`.
pub fn wake_on_child(waker: BorrowedFd) {
    SOCKET.store(waker.as_raw_fd(), Ordering::Relaxed);
    set_action(libc::SIGCHLD, handler());
}

pub fn unblock_child_signal() {
    let _ = SigSet::from(Signal::SIGCHLD).thread_unblock();
}

/// For the monitor, once nobody else would end it if it stalled: it exits within this many seconds
/// of the launcher's death, or from now. Zero takes that back.
pub fn exit_when_orphaned(launcher: Pid, seconds: u32) {
    extern "C" fn check(_: c_int) {
        if nix::unistd::getppid().as_raw() != LAUNCHER.load(Ordering::Relaxed) {
            super::process::exit(1);
        }
        nix::unistd::alarm::set(PATIENCE.load(Ordering::Relaxed));
    }
    if seconds == 0 {
        set_action(libc::SIGALRM, libc::SIG_IGN);
        return;
    }
    LAUNCHER.store(launcher.as_raw(), Ordering::Relaxed);
    PATIENCE.store(seconds, Ordering::Relaxed);
    set_action(libc::SIGALRM, check as *const () as libc::sighandler_t);
    let _ = SigSet::from(Signal::SIGALRM).thread_unblock();
    nix::unistd::alarm::set(seconds);
}

/// A container's first process inherits every orphan.
pub fn reap_automatically() {
    set_action(libc::SIGCHLD, libc::SIG_IGN);
}

/// Stops this process until it is continued, unless the stop is already out of date.
///
/// The signal is made pending before that check, so a SIGCONT sent after it cancels the stop.
pub fn stop_unless(signal: c_int, outdated: impl FnOnce() -> bool) {
    if signal == libc::SIGSTOP {
        // It cannot be held pending.
        if !outdated() {
            send(Pid::this(), signal);
        }
        return;
    }
    let _ = SigSet::all().thread_set_mask();
    set_action(signal, libc::SIG_DFL);
    send(Pid::this(), signal);
    if outdated() {
        set_action(signal, libc::SIG_IGN);
    }
    let _ = SigSet::empty().thread_set_mask();
    set_action(signal, handler());
}

/// Dies of `signal`. Where that is impossible, as for pid 1, returns a shell's status for it.
pub fn die_of(signal: c_int) -> i32 {
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    // A crash reporter on a pipe ignores the limit.
    #[cfg(target_os = "linux")]
    let _ = nix::sys::prctl::set_dumpable(false);
    set_action(signal, libc::SIG_DFL);
    send(Pid::this(), signal);
    128 + signal
}

/// Signals exactly one process.
pub fn send(process: Pid, signal: c_int) {
    if process.as_raw() > 0 {
        // SAFETY: `kill` takes no pointer.
        unsafe { libc::kill(process.as_raw(), signal) };
    }
}

/// Signals exactly one group; -1 would mean every process.
pub fn send_to_group(group: Pid, signal: c_int) {
    if group.as_raw() > 1 {
        // SAFETY: `kill` takes no pointer.
        unsafe { libc::kill(-group.as_raw(), signal) };
    }
}

fn handler() -> libc::sighandler_t {
    write_to_socket as *const () as libc::sighandler_t
}

/// Returns the earlier action. Signals that cannot be caught are left as they are.
fn set_action(signal: c_int, action: libc::sighandler_t) -> libc::sighandler_t {
    // SAFETY: all zeroes is a valid `sigaction`: the default action with an empty mask.
    let [mut new, mut old]: [libc::sigaction; 2] = unsafe { std::mem::zeroed() };
    new.sa_sigaction = action;
    new.sa_flags = libc::SA_RESTART | if action == handler() { libc::SA_SIGINFO } else { 0 };
    // SAFETY: `action` is SIG_DFL, SIG_IGN or a handler of this file, and those are async-signal-safe.
    unsafe { libc::sigaction(signal, &raw const new, &raw mut old) };
    old.sa_sigaction
}

extern "C" fn write_to_socket(signal: c_int, info: *const libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: with SA_SIGINFO the kernel passes a `siginfo_t` that lives until the handler returns.
    let info = unsafe { &*info };
    // SAFETY: for SIGCONT the sender's field is either filled in or zero.
    if signal == libc::SIGCONT && unsafe { info.si_pid() } == MONITOR.load(Ordering::Relaxed) {
        return;
    }
    if signal < 64 && HEEDED.load(Ordering::Relaxed) >> signal & 1 == 1 {
        TERMINATED_BY.store(signal, Ordering::Relaxed);
    }
    let bytes = [signal as u8, is_from_terminal(signal, info).into()];
    // SAFETY: `write` reads only the two bytes, and is async-signal-safe.
    unsafe { libc::write(SOCKET.load(Ordering::Relaxed), bytes.as_ptr().cast(), bytes.len()) };
    Errno::set_raw(errno);
}

fn is_from_terminal(signal: c_int, info: &libc::siginfo_t) -> bool {
    match signal {
        libc::SIGINT | libc::SIGQUIT | libc::SIGTSTP | libc::SIGWINCH => sent_by_terminal(info),
        libc::SIGTTIN | libc::SIGTTOU => true,
        // A hang-up goes to the session's leader alone, and to the group when the leader exits.
        // On macOS the two look alike, and losing one is worse than doubling it.
        libc::SIGHUP if cfg!(target_os = "linux") => {
            sent_by_terminal(info) && nix::unistd::getsid(None) != Ok(Pid::this())
        }
        _ => false,
    }
}

#[cfg(target_os = "linux")]
fn sent_by_terminal(info: &libc::siginfo_t) -> bool {
    info.si_code == libc::SI_KERNEL
}

/// macOS names a sender even for Ctrl-C: the terminal's program, which is in another session.
#[cfg(target_os = "macos")]
fn sent_by_terminal(info: &libc::siginfo_t) -> bool {
    use nix::fcntl::{OFlag, open};
    use nix::unistd::{getpgrp, getsid, tcgetpgrp};
    let terminal =
        open(c"/dev/tty", OFlag::O_RDONLY | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty());
    let is_from_session =
        info.si_pid > 0 && getsid(Some(Pid::from_raw(info.si_pid))) == getsid(None);
    !is_from_session && terminal.and_then(tcgetpgrp) == Ok(getpgrp())
}

pub fn name(signal: c_int) -> String {
    Signal::try_from(signal).map_or_else(|_| format!("signal {signal}"), |known| known.to_string())
}

/// Lets `interrupt` end a blocking call of this thread's with EINTR.
#[cfg(target_os = "linux")]
pub fn allow_interruption() {
    use nix::sys::signal::{SaFlags, SigAction, SigHandler, sigaction};
    extern "C" fn do_nothing(_: c_int) {}
    let action = SigAction::new(SigHandler::Handler(do_nothing), SaFlags::empty(), SigSet::empty());
    // SAFETY: the handler does nothing, and the earlier action is not used.
    let _ = unsafe { sigaction(Signal::SIGURG, &action) };
    let _ = SigSet::from(Signal::SIGURG).thread_unblock();
}

#[cfg(target_os = "linux")]
pub fn interrupt<T>(thread: &std::thread::JoinHandle<T>) {
    use std::os::unix::thread::JoinHandleExt;
    // SAFETY: the thread's id stays valid for as long as its handle has not been joined or dropped.
    unsafe { libc::pthread_kill(thread.as_pthread_t() as _, libc::SIGURG) };
}
