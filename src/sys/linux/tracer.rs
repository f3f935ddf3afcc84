//! Holds a process at its exit, through ptrace, so that something can be added to its output first.
//!
//! The seccomp filter could catch `exit_group` instead. But a signal can interrupt any call that the
//! filter catches, and a C library crashes if that call returns.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use crate::sys::thread;

const SYSCALL_STOP: i32 = libc::SIGTRAP | 0x80;
const EVENT_STOP: i32 = 128;
const OPTIONS: i32 =
    libc::PTRACE_O_TRACEEXIT | libc::PTRACE_O_TRACEEXEC | libc::PTRACE_O_TRACESYSGOOD;
/// Whether a process can be made to write to a socket of its own.
pub const CAN_INJECT: bool = cfg!(target_arch = "x86_64");

/// Each traced process, and the way to its tracer. One thread waits for all children, and passes their stops on.
static TRACED: Mutex<Vec<(i32, Sender<i32>)>> = Mutex::new(Vec::new());

struct Tracee {
    pid: i32,
    stops: Receiver<i32>,
}

/// Hands a status from `waitpid` to the tracer of that process. Returns whether the status is spent.
pub fn pass_on(pid: i32, status: i32) -> bool {
    let traced = traced();
    let tracer = traced.iter().find(|(own, _)| *own == pid);
    tracer.is_some_and(|(_, tracer)| tracer.send(status).is_ok()) && libc::WIFSTOPPED(status)
}

/// Calls `last_words` while `pid` is held at its exit, or at an `execve` after which `may_trace` is false.
///
/// With `socket`, the process is held before it closes that descriptor, and sends the words there itself.
/// Returns false if the process cannot be traced.
pub fn hold_exit(
    pid: i32,
    socket: Option<i32>,
    may_trace: impl Fn() -> bool + Send + 'static,
    last_words: impl FnOnce() -> Vec<u8> + Send + 'static,
) -> bool {
    let ((to_tracer, stops), (ready, is_ready)) = (channel(), channel());
    let trace = move || {
        traced().push((pid, to_tracer));
        let tracee = Tracee { pid, stops };
        let is_seized = tracee.request(libc::PTRACE_SEIZE as _, OPTIONS as usize).is_ok();
        if is_seized && socket.is_some() {
            let _ = tracee.request(libc::PTRACE_INTERRUPT as _, 0);
        }
        let _ = ready.send(is_seized);
        if is_seized {
            let socket = tracee.run_to_end(socket, may_trace);
            let words = last_words();
            if let (Some(socket), false) = (socket, words.is_empty()) {
                tracee.send(socket, &words);
            }
            let _ = tracee.request(libc::PTRACE_DETACH as _, 0);
        }
        traced().retain(|(own, _)| *own != pid);
    };
    thread::spawn(trace).is_ok() && is_ready.recv() == Ok(true)
}

fn traced() -> MutexGuard<'static, Vec<(i32, Sender<i32>)>> {
    TRACED.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Tracee {
    /// Returns `socket` if the process has stopped at the entry of a call, where it can still send.
    fn run_to_end(&self, socket: Option<i32>, may_trace: impl Fn() -> bool) -> Option<i32> {
        let resume = if socket.is_some() { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        loop {
            let status = self.stops.recv().ok().filter(|&status| libc::WIFSTOPPED(status))?;
            let _ = match (status >> 16, libc::WSTOPSIG(status)) {
                (libc::PTRACE_EVENT_EXIT, _) => return None,
                (libc::PTRACE_EVENT_EXEC, _) if !may_trace() => return None,
                (0, SYSCALL_STOP) if socket.is_some_and(|socket| self.is_letting_go_of(socket)) => {
                    return socket;
                }
                (EVENT_STOP, libc::SIGSTOP | libc::SIGTSTP | libc::SIGTTIN | libc::SIGTTOU) => {
                    self.request(libc::PTRACE_LISTEN as _, 0)
                }
                (0, signal) if signal != SYSCALL_STOP => self.request(resume as _, signal as usize),
                _ => self.request(resume as _, 0),
            };
        }
    }

    /// For the requests whose `data` is a number.
    fn request(&self, request: libc::c_long, data: usize) -> nix::Result<()> {
        // SAFETY: no request that is passed here reads or writes our memory.
        Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, self.pid, 0usize, data) })
            .map(drop)
    }
}

#[cfg(target_arch = "x86_64")]
impl Tracee {
    /// The code segment of a 64-bit process.
    const LONG_MODE: u64 = 0x33;
    /// A function may keep data this far below the stack pointer.
    const RED_ZONE: u64 = 128;
    const SYSCALL_LENGTH: u64 = 2;

    /// Whether the process is entering `exit_group`, or a `close` of that descriptor.
    fn is_letting_go_of(&self, socket: i32) -> bool {
        self.registers().is_some_and(|now| {
            let (call, is_entry) =
                (now.orig_rax as i64, now.rax as i64 == -i64::from(libc::ENOSYS));
            let lets_go =
                call == libc::SYS_exit_group || call == libc::SYS_close && now.rdi as i32 == socket;
            now.cs == Self::LONG_MODE && is_entry && lets_go
        })
    }

    /// Turns the call that the process is entering into a `sendto`, and then has it make its own call again.
    fn send(&self, socket: i32, words: &[u8]) -> Option<()> {
        use nix::sys::uio::{RemoteIoVec, process_vm_writev};

        let own = self.registers()?;
        let buffer = own.rsp.checked_sub(Self::RED_ZONE + words.len() as u64)?;
        let remote = RemoteIoVec { base: buffer as usize, len: words.len() };
        let pid = nix::unistd::Pid::from_raw(self.pid);
        let length = process_vm_writev(pid, &[std::io::IoSlice::new(words)], &[remote]).ok()?;
        self.set_registers(&libc::user_regs_struct {
            orig_rax: libc::SYS_sendto as u64,
            rdi: socket as u64,
            rsi: buffer,
            rdx: length as u64,
            r10: (libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL) as u64,
            r8: 0,
            r9: 0,
            ..own
        })?;
        // The next stop is at the exit of that call, since signals are delivered only after it.
        self.request(libc::PTRACE_SYSCALL as _, 0).ok()?;
        self.stops.recv().ok()?;
        self.set_registers(&libc::user_regs_struct {
            rax: own.orig_rax,
            rip: own.rip - Self::SYSCALL_LENGTH,
            ..own
        })
    }

    fn registers(&self) -> Option<libc::user_regs_struct> {
        let mut registers = std::mem::MaybeUninit::<libc::user_regs_struct>::zeroed();
        // SAFETY: the kernel writes one such structure, which holds only integers, and so is valid when zeroed too.
        unsafe {
            let result =
                libc::ptrace(libc::PTRACE_GETREGS, self.pid, 0usize, registers.as_mut_ptr());
            (result == 0).then(|| registers.assume_init())
        }
    }

    fn set_registers(&self, registers: &libc::user_regs_struct) -> Option<()> {
        // SAFETY: the kernel only reads the structure, which outlives the call.
        let result = unsafe {
            libc::ptrace(libc::PTRACE_SETREGS, self.pid, 0usize, std::ptr::from_ref(registers))
        };
        (result == 0).then_some(())
    }
}

#[cfg(not(target_arch = "x86_64"))]
impl Tracee {
    fn is_letting_go_of(&self, _socket: i32) -> bool {
        false
    }

    fn send(&self, _socket: i32, _words: &[u8]) -> Option<()> {
        None
    }
}
