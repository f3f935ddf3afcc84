//! Which processes belong to a run. macOS has no subreaper, so an orphan's origin is unknown.

use std::ffi::OsString;
use std::sync::atomic::{AtomicI32, Ordering};

use nix::unistd::Pid;

#[cfg(target_os = "macos")]
pub use super::os::list_processes as list;
#[cfg(not(target_os = "macos"))]
pub use super::tests::list_processes as list;
use crate::launch::Process;

const LAUNCHD: i32 = 1;

/// The keeper's one child that is not the command: the log stream.
static EXEMPT: AtomicI32 = AtomicI32::new(0);

pub struct Row {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub name: OsString,
}

pub fn exempt(pid: Pid) {
    EXEMPT.store(pid.as_raw(), Ordering::Relaxed);
}

/// Those with an unbroken line of parents up to `ancestor`. Only they are ever signalled.
pub fn below(ancestor: i32, all: &[Row]) -> Vec<Process> {
    let exempt = EXEMPT.load(Ordering::Relaxed);
    let mut family = vec![ancestor];
    let mut found = Vec::new();
    while let Some(parent) = family.pop() {
        for child in
            all.iter().filter(|row| row.parent == parent && ![exempt, ancestor].contains(&row.pid))
        {
            family.push(child.pid);
            found.push(child.process());
        }
    }
    found
}

/// Orphans in the caller's process group. They are probably the command's, if they are new.
pub fn orphans_in(group: i32, all: &[Row]) -> Vec<Process> {
    all.iter().filter(|row| row.parent == LAUNCHD && row.group == group).map(Row::process).collect()
}

impl Row {
    fn process(&self) -> Process {
        Process { pid: Pid::from_raw(self.pid), name: self.name.clone() }
    }
}
