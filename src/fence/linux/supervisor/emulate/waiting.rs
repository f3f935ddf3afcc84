//! An open that may wait for ever, as that of a FIFO does.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::JoinHandle;
use std::time::Duration;

use nix::errno::Errno;

use crate::sys::linux::proc::Fields;
use crate::sys::{signals, thread};

/// How soon a signal to the caller is noticed.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);
/// The kernel restarts a call that ends with this error, or turns it into EINTR, as the handler asks.
const ERESTARTSYS: i64 = -512;

pub struct WaitingOpen {
    thread: JoinHandle<nix::Result<OwnedFd>>,
    is_given_up: Arc<AtomicBool>,
}

impl WaitingOpen {
    /// The new thread has the rights of the one that calls this.
    pub(super) fn start(
        open: impl Fn() -> nix::Result<OwnedFd> + Send + 'static,
    ) -> nix::Result<Self> {
        let is_given_up = Arc::new(AtomicBool::new(false));
        let flag = is_given_up.clone();
        let work = move || {
            signals::allow_interruption();
            loop {
                match open() {
                    Err(Errno::EINTR) if !flag.load(SeqCst) => {}
                    opened => return opened,
                }
            }
        };
        Ok(Self { thread: thread::spawn(work).map_err(|_| Errno::EAGAIN)?, is_given_up })
    }

    /// Waits for the file, for as long as the caller would. An error is the call's raw result.
    pub fn finish(self, caller: i32, is_waiting: impl Fn() -> bool) -> Result<OwnedFd, i64> {
        let (mut pause, mut had_signal) = (Duration::from_micros(50), false);
        while !self.thread.is_finished() {
            std::thread::sleep(pause);
            pause = LONGEST_PAUSE.min(pause * 2);
            // A signal that another thread is about to take is pending for only a moment.
            let is_signalled = pause == LONGEST_PAUSE && has_signal(caller);
            if !is_waiting() || std::mem::replace(&mut had_signal, is_signalled) && is_signalled {
                self.is_given_up.store(true, SeqCst);
                signals::interrupt(&self.thread);
            }
        }
        match self.thread.join().unwrap_or(Err(Errno::EIO)) {
            Err(Errno::EINTR) => Err(ERESTARTSYS),
            opened => opened.map_err(|errno| -(errno as i64)),
        }
    }
}

/// Whether a signal is certain to reach this thread when its call returns.
fn has_signal(thread: i32) -> bool {
    let Some(status) = Fields::read(thread, "status") else { return false };
    let mask = |name| {
        status.words(name).next().and_then(|mask| u64::from_str_radix(mask, 16).ok()).unwrap_or(0)
    };
    // Of several threads, the kernel wakes the first one for a signal to the process, if that can take it.
    let is_first = status.number("Tgid", 0) == Some(thread);
    let pending = mask("SigPnd") | if is_first { mask("ShdPnd") } else { 0 };
    pending & !mask("SigBlk") != 0
}
