//! A thread for slow work. While a call waits to be received, a signal can interrupt it, so the
//! receiving thread has to be back soon.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Sender, channel};

use crate::sys::thread;

type SlowWork = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub struct Worker {
    queue: OnceLock<Option<Sender<SlowWork>>>,
    /// How many changes the worker has yet to let through.
    pub changes: AtomicUsize,
}

/// Whether the thread that handles a call may take its time over a change.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Quick,
    /// Earlier changes are waiting for the worker, and this one must not overtake them.
    Queued,
    Slow,
}

impl Worker {
    /// For the receiving thread, before it looks up a call's paths.
    pub fn pace(&self) -> Pace {
        if self.changes.load(SeqCst) == 0 { Pace::Quick } else { Pace::Queued }
    }

    /// If no thread can be started, the work is done at once.
    pub fn add(&self, work: SlowWork) {
        let start = || {
            let (sender, queue) = channel::<SlowWork>();
            let serve = move || queue.iter().for_each(|work| work());
            thread::spawn(serve).ok().map(|_| sender)
        };
        match self.queue.get_or_init(start) {
            Some(worker) => _ = worker.send(work),
            None => work(),
        }
    }
}
