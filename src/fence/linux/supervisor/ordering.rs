//! Keeps a rename apart from other threads' calls on the same paths.
//!
//! An observer looks at a path, and the kernel looks again when the call goes on. If another thread's
//! rename took effect in between, the call would change a file that nobody has seen.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use crate::fence::events::FsOp;
use crate::rules::paths::is_within;
use crate::sys::linux::proc::Stat;

/// A thread that is still busy after this long has left its call, and is doing something else.
const LONGEST_CALL: Duration = Duration::from_millis(50);
const PAUSE: Duration = Duration::from_micros(20);

/// Each thread's latest call, from when it was let through. The kernel may not have finished it.
#[derive(Default)]
pub struct RecentCalls(Mutex<Vec<RecentCall>>);

struct RecentCall {
    thread: i32,
    op: FsOp,
    since: Instant,
}

impl RecentCalls {
    /// Waits for the calls of other threads that `op` must not overlap. If there were any, the paths
    /// in `op` may be out of date, and true is returned.
    pub fn await_others(&self, thread: i32, op: &FsOp) -> bool {
        let mut calls = self.calls();
        // A thread that makes a call has finished its earlier one.
        calls.retain(|call| call.thread != thread && call.since.elapsed() < LONGEST_CALL);
        let others: Vec<_> = calls.extract_if(.., |call| interfere(&call.op, op)).collect();
        drop(calls);
        for call in &others {
            while call.since.elapsed() < LONGEST_CALL
                && Stat::of(call.thread).is_some_and(|thread| thread.is_busy)
            {
                std::thread::sleep(PAUSE);
            }
        }
        !others.is_empty()
    }

    pub fn add(&self, thread: i32, op: FsOp) {
        self.calls().push(RecentCall { thread, op, since: Instant::now() });
    }

    fn calls(&self) -> MutexGuard<'_, Vec<RecentCall>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn interfere(one: &FsOp, other: &FsOp) -> bool {
    let changes_meaning_of = |renaming: &FsOp, op: &FsOp| {
        let is_named = |path: &Path| renaming.paths().any(|top| is_within(path, top));
        !matches!(renaming, FsOp::On(..)) && op.paths().any(is_named)
    };
    changes_meaning_of(one, other) || changes_meaning_of(other, one)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fence::events::{Effect, OnTarget};

    #[test]
    fn only_a_rename_and_a_call_at_or_below_its_paths_interfere() {
        let rename = FsOp::Move { from: "/a".into(), to: "/b".into(), target: OnTarget::Replace };
        let remove = |path: &str| FsOp::On(path.into(), Effect::Remove);
        assert!(interfere(&rename, &remove("/a/file")) && interfere(&remove("/b"), &rename));
        assert!(!interfere(&rename, &remove("/ab")) && !interfere(&remove("/a"), &remove("/a")));
    }
}
