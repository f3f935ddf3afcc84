//! Starts threads, and counts them so that `process` can check that there is only one.
//!
//! `clippy.toml` forbids every other way to start a thread.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread::{Builder, JoinHandle};

static RUNNING: AtomicUsize = AtomicUsize::new(0);

struct CountedThread;

impl Drop for CountedThread {
    fn drop(&mut self) {
        RUNNING.fetch_sub(1, Ordering::SeqCst);
    }
}

pub fn spawn<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    start(2 << 20, work)
}

/// For work of which there can be thousands at once.
pub fn spawn_small(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    start(256 << 10, work).map(drop)
}

#[allow(clippy::disallowed_methods)]
fn start<T: Send + 'static>(
    stack_size: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    RUNNING.fetch_add(1, Ordering::SeqCst);
    let counted = CountedThread;
    Builder::new().stack_size(stack_size).spawn(move || {
        let _counted = counted;
        work()
    })
}

pub(super) fn is_only_thread() -> bool {
    RUNNING.load(Ordering::SeqCst) == 0
}

/// One fixed job that keeps the user's rights after the monitor has given them up.
///
/// A Landlock domain belongs to a thread, so a thread that starts first stays outside it.
/// SECURITY.md lists every broker.
pub struct Broker<I, O>(Box<dyn Fn(I) -> Option<O> + Send + Sync>);

impl<I: Send + 'static, O: Send + 'static> Broker<I, O> {
    pub fn start(job: impl Fn(I) -> O + Send + Sync + 'static) -> io::Result<Self> {
        // The monitor is not confined there, and has yet to fork.
        if cfg!(target_os = "macos") {
            return Ok(Self(Box::new(move |input| Some(job(input)))));
        }
        let (requests, incoming) = channel::<(I, Sender<O>)>();
        spawn(move || {
            for (input, reply) in incoming {
                let _ = reply.send(job(input));
            }
        })?;
        Ok(Self(Box::new(move |input| {
            let (reply, answer) = channel();
            requests.send((input, reply)).ok()?;
            answer.recv().ok()
        })))
    }

    pub fn call(&self, input: I) -> io::Result<O> {
        self.0(input).ok_or_else(|| io::ErrorKind::BrokenPipe.into())
    }
}
