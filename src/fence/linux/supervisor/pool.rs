//! The supervisor's thread pool. One thread is the fastest, but a stalled filesystem can hold it
//! for ever. So a watchdog adds a thread whenever all of them have been busy for too long.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::thread::{self, Thread};
use std::time::Duration;

use crate::sys;

const PATIENCE: Duration = Duration::from_millis(100);
const MOST_THREADS: usize = 256;

#[derive(Default)]
pub struct Pool {
    threads: AtomicUsize,
    busy: AtomicUsize,
    calls: AtomicU64,
    watchdog: OnceLock<Option<Thread>>,
    is_watchdog_asleep: AtomicBool,
}

/// What the pool's threads work for.
pub trait Pooled: Send + Sync + Sized + 'static {
    fn pool(&self) -> &Pool;

    /// One thread's work: it takes calls, each between `begin_call` and `end_call`.
    fn serve(self: Arc<Self>);

    fn add_thread(self: &Arc<Self>) -> std::io::Result<()> {
        let (pool, supervisor) = (self.pool(), self.clone());
        pool.threads.fetch_add(1, Relaxed);
        let started = sys::thread::spawn(move || supervisor.serve());
        started.map(drop).inspect_err(|_| _ = pool.threads.fetch_sub(1, Relaxed))
    }

    fn begin_call(self: &Arc<Self>) {
        let pool = self.pool();
        pool.busy.fetch_add(1, SeqCst);
        pool.calls.fetch_add(1, Relaxed);
        let watchdog = pool.watchdog.get_or_init(|| {
            let supervisor = self.clone();
            Some(sys::thread::spawn(move || supervisor.run_watchdog()).ok()?.thread().clone())
        });
        if pool.is_watchdog_asleep.load(SeqCst) && pool.is_watchdog_asleep.swap(false, SeqCst) {
            watchdog.iter().for_each(Thread::unpark);
        }
    }

    /// Returns whether this thread should go on. It should not if another is listening already.
    fn end_call(&self) -> bool {
        let pool = self.pool();
        let others_busy = pool.busy.fetch_sub(1, SeqCst) - 1;
        let leave = |threads: usize| (threads - 1 > others_busy).then(|| threads - 1);
        pool.threads.fetch_update(Relaxed, Relaxed, leave).is_err()
    }

    fn run_watchdog(self: Arc<Self>) {
        let pool = self.pool();
        loop {
            let calls = pool.calls.load(Relaxed);
            thread::sleep(PATIENCE);
            if calls != pool.calls.load(Relaxed) {
                continue;
            }
            // Set before the check below, so that a call that begins now is sure to unpark it.
            pool.is_watchdog_asleep.store(true, SeqCst);
            let threads = pool.threads.load(Relaxed);
            if pool.busy.load(SeqCst) < threads {
                thread::park();
            } else if threads < MOST_THREADS {
                let _ = self.add_thread();
            }
        }
    }
}
