//! Ends the processes that a command leaves behind.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::sys::process::Process;
use crate::sys::signals;
use crate::text;

/// Helpers often exit by themselves a moment after the command, when their pipe closes.
pub const SETTLE: Duration = Duration::from_millis(200);
/// On a busy machine helpers exit late, so the wait of `SETTLE` is repeated up to this many times while one is running.
pub const MOST_SETTLES: usize = 10;
/// Between TERM and KILL.
pub const GRACE: Duration = Duration::from_secs(2);
/// How long to wait after KILL, which cannot end a process that is stuck in the kernel.
const PATIENCE: Duration = Duration::from_secs(5);
const PAUSE: Duration = Duration::from_millis(20);
const MOST_NAMED: usize = 4;

pub type ProcessNames = BTreeMap<Pid, OsString>;

/// Sends TERM, and KILL after `grace`. `all_gone` waits for up to the time that it is given.
pub fn end(
    grace: Duration,
    processes: impl Fn() -> Vec<Process>,
    mut all_gone: impl FnMut(Duration) -> bool,
) -> ProcessNames {
    let started = Instant::now();
    let mut ended = ProcessNames::new();
    // Each round finds whatever was forked since the last one.
    loop {
        let graceful = started.elapsed() < grace;
        for process in processes() {
            let is_new = ended.insert(process.pid, process.name).is_none();
            if !graceful {
                signals::send(process.pid, libc::SIGKILL);
            } else if is_new {
                signals::send(process.pid, libc::SIGTERM);
                signals::send(process.pid, libc::SIGCONT);
            }
        }
        if all_gone(PAUSE) || started.elapsed() > grace + PATIENCE {
            return ended;
        }
    }
}

/// "2 leftover processes: sleep (41), node (42)".
pub fn describe(names: &ProcessNames) -> Option<String> {
    let named =
        names.iter().take(MOST_NAMED).map(|(pid, name)| format!("{} ({pid})", text::inert(name)));
    let more = (names.len() > MOST_NAMED).then(|| format!("and {} more", names.len() - MOST_NAMED));
    let count = text::count(names.len() as u64, "leftover process", "leftover processes");
    (!names.is_empty())
        .then(|| format!("{count}: {}", named.chain(more).collect::<Vec<_>>().join(", ")))
}
