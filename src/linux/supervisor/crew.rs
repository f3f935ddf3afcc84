//! Keeps somebody listening. One thread is the fastest, but a stalled filesystem can hold it for
//! ever, so another takes over when it stays away.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use super::Supervisor;

const PATIENCE: Duration = Duration::from_millis(100);
const MOST_THREADS: usize = 256;

#[derive(Default)]
pub struct Crew {
    threads: AtomicUsize,
    busy: AtomicUsize,
    calls: AtomicU64,
    watchman: OnceLock<Option<Thread>>,
    is_watchman_asleep: AtomicBool,
}

impl Supervisor {
    pub(super) fn add_thread(self: &Arc<Self>) -> std::io::Result<()> {
        let (crew, supervisor) = (&self.crew, self.clone());
        crew.threads.fetch_add(1, Relaxed);
        let started = thread::Builder::new().spawn(move || supervisor.serve());
        started.map(drop).inspect_err(|_| _ = crew.threads.fetch_sub(1, Relaxed))
    }

    pub(super) fn begin_call(self: &Arc<Self>) {
        let crew = &self.crew;
        crew.busy.fetch_add(1, SeqCst);
        crew.calls.fetch_add(1, Relaxed);
        let watchman = crew.watchman.get_or_init(|| {
            let supervisor = self.clone();
            Some(thread::Builder::new().spawn(move || supervisor.watch()).ok()?.thread().clone())
        });
        if crew.is_watchman_asleep.load(SeqCst) && crew.is_watchman_asleep.swap(false, SeqCst) {
            watchman.iter().for_each(Thread::unpark);
        }
    }

    /// Returns whether this thread should go on. It should not if another is listening already.
    pub(super) fn end_call(&self) -> bool {
        let crew = &self.crew;
        let others_busy = crew.busy.fetch_sub(1, SeqCst) - 1;
        let leave = |threads: usize| (threads - 1 > others_busy).then(|| threads - 1);
        crew.threads.fetch_update(Relaxed, Relaxed, leave).is_err()
    }

    fn watch(self: Arc<Self>) {
        let crew = &self.crew;
        loop {
            let calls = crew.calls.load(Relaxed);
            thread::sleep(PATIENCE);
            if calls != crew.calls.load(Relaxed) {
                continue;
            }
            // Said before looking, so that a call that begins now is sure to wake it.
            crew.is_watchman_asleep.store(true, SeqCst);
            let threads = crew.threads.load(Relaxed);
            if crew.busy.load(SeqCst) < threads {
                thread::park();
            } else if threads < MOST_THREADS {
                let _ = self.add_thread();
            }
        }
    }
}
