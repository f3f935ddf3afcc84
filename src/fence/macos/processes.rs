//! Which processes belong to a run. macOS has no subreaper, so an orphan's origin is unknown.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, PoisonError};

use nix::unistd::Pid;

#[cfg(not(target_os = "macos"))]
pub use super::tests::{is_administrator, is_sandboxed, list_processes as list};
#[cfg(target_os = "macos")]
pub use crate::sys::macos::{is_administrator, is_sandboxed, list_processes as list};
use crate::sys::process::{Process, ProcessRow};

const LAUNCHD: i32 = 1;

/// The monitor's one child that is not the command: the log stream.
static EXEMPT: AtomicI32 = AtomicI32::new(0);

static KNOWN: Mutex<BTreeSet<(i32, u64)>> = Mutex::new(BTreeSet::new());

pub fn exempt(pid: Pid) {
    EXEMPT.store(pid.as_raw(), Ordering::Relaxed);
}

/// Those with an unbroken line of parents up to `ancestor`, now or at an earlier call. Only they
/// are ever signalled.
pub fn below(ancestor: i32, all: &[ProcessRow]) -> Vec<ProcessRow> {
    let exempt = EXEMPT.load(Ordering::Relaxed);
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut ours: Vec<_> =
        all.iter().filter(|row| known.contains(&(row.pid, row.started))).collect();
    let mut parents: Vec<_> = ours.iter().map(|row| row.pid).chain([ancestor]).collect();
    while let Some(parent) = parents.pop() {
        for child in
            all.iter().filter(|row| row.parent == parent && ![exempt, ancestor].contains(&row.pid))
        {
            if known.insert((child.pid, child.started)) {
                parents.push(child.pid);
                ours.push(child);
            }
        }
    }
    ours.sort_by_key(|row| row.started);
    ours.into_iter().cloned().collect()
}

/// Orphans in the caller's process group. They are probably the command's, if they are new.
pub fn orphans_in(group: i32, all: &[ProcessRow]) -> Vec<Process> {
    all.iter()
        .filter(|row| row.parent == LAUNCHD && row.group == group)
        .map(ProcessRow::process)
        .collect()
}
