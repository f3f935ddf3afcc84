//! Signal masks and handlers. A handler only writes to a socket; the keeper does the work.

use std::ffi::{c_int, c_void};
use std::io::Read;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicI32, Ordering};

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
const LAST_SIGNAL: c_int = if cfg!(target_os = "linux") { 64 } else { 31 };

/// Where the handler writes.
static SOCKET: AtomicI32 = AtomicI32::new(-1);
/// The keeper's own SIGCONT must not come back to it.
static KEEPER: AtomicI32 = AtomicI32::new(-1);

/// The caller's signal state, kept for the command.
pub struct CallerSignals {
    mask: SigSet,
    ignores_children: bool,
}

/// A signal that the front received.
#[derive(Clone, Copy)]
pub struct Forwarded {
    pub signal: c_int,
    /// The terminal sent it to the whole foreground group.
    pub from_terminal: bool,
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

impl Forwarded {
    /// In place of a signal: the front has read a `Continued`, so it is running.
    pub const AWAKE: c_int = 0;
    /// In place of a signal: the front has read a `Stopped`, and asks whether it still holds.
    pub const MAY_STOP: c_int = 255;

    /// `None` once the front has gone.
    pub fn receive(mut front: &UnixStream) -> Option<Self> {
        let mut bytes = [0; 2];
        front.read_exact(&mut bytes).ok()?;
        Some(Self { signal: bytes[0].into(), from_terminal: bytes[1] != 0 })
    }
}

/// For the front. The socket has to stay open for as long as the process runs.
pub fn forward_all_to(keeper: Pid, link: BorrowedFd) {
    KEEPER.store(keeper.as_raw(), Ordering::Relaxed);
    SOCKET.store(link.as_raw_fd(), Ordering::Relaxed);
    set_action(libc::SIGPIPE, libc::SIG_IGN);
    for signal in (1..=LAST_SIGNAL).filter(|signal| !NOT_FORWARDED.contains(signal)) {
        set_action(signal, handler());
    }
    let _ = SigSet::empty().thread_set_mask();
}

/// For the keeper; takes effect with `hear_children`.
pub fn ring_on_child(bell: BorrowedFd) {
    SOCKET.store(bell.as_raw_fd(), Ordering::Relaxed);
    set_action(libc::SIGCHLD, handler());
}

pub fn hear_children() {
    let _ = SigSet::from(Signal::SIGCHLD).thread_unblock();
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
    // SAFETY: `action` is SIG_DFL, SIG_IGN or `write_to_socket`, which is async-signal-safe.
    unsafe { libc::sigaction(signal, &raw const new, &raw mut old) };
    old.sa_sigaction
}

extern "C" fn write_to_socket(signal: c_int, info: *const libc::siginfo_t, _: *mut c_void) {
    let errno = Errno::last_raw();
    // SAFETY: with SA_SIGINFO the kernel passes a `siginfo_t` that lives until the handler returns.
    let info = unsafe { &*info };
    // SAFETY: for SIGCONT the sender's field is either filled in or zero.
    if signal == libc::SIGCONT && unsafe { info.si_pid() } == KEEPER.load(Ordering::Relaxed) {
        return;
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
        // On macOS the sender is unknown, and losing one is worse than doubling it.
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

/// macOS does not say who sent a signal, so being in the foreground has to stand for it.
#[cfg(target_os = "macos")]
fn sent_by_terminal(_: &libc::siginfo_t) -> bool {
    use nix::fcntl::{OFlag, open};
    use nix::unistd::{getpgrp, tcgetpgrp};
    let terminal =
        open(c"/dev/tty", OFlag::O_RDONLY | OFlag::O_CLOEXEC, nix::sys::stat::Mode::empty());
    terminal.and_then(tcgetpgrp) == Ok(getpgrp())
}
