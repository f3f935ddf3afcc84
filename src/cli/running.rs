//! Groups the processes of the fenced runs that are going on into jobs.

use std::collections::{BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};

use serde::{Deserialize, Serialize};

use crate::agent::shell;
use crate::config::{Host, Masker};
use crate::rules::AgentSession;
use crate::sys::os;
use crate::sys::process::{FencedRun, RunningProcess};
use crate::text;

/// A process, and those below it that are in its process group.
#[derive(Serialize, Deserialize)]
pub struct RunningJob {
    /// The pid of its first process.
    pub id: i32,
    pub parent: i32,
    pub root: String,
    pub command: Vec<String>,
    pub session: Option<AgentSession>,
    /// In seconds.
    pub age: u64,
    /// Each with its start, which tells it from a later process with that number.
    pub pids: Vec<(i32, u64)>,
    pub ports: BTreeSet<u16>,
}

/// The jobs of the runs whose monitor `is_wanted`. The processes in `askers` are left out.
pub fn running_jobs(
    is_wanted: impl Fn(i32, &OsStr) -> bool,
    askers: &[i32],
    host: &Host,
) -> Vec<RunningJob> {
    let (masker, mut jobs) = (Masker::new(host), Vec::<RunningJob>::new());
    for FencedRun { root, processes } in os::fenced_runs(is_wanted) {
        // By pid: its process group, and the index of its job. Parents come first.
        let mut known: HashMap<i32, (i32, usize)> = HashMap::new();
        for process in processes.into_iter().filter(|process| !askers.contains(&process.pid)) {
            let index = match known.get(&process.parent) {
                Some(&(group, index)) if group == process.group => index,
                _ => {
                    jobs.push(RunningJob::led_by(&process, &root, &masker));
                    jobs.len() - 1
                }
            };
            known.insert(process.pid, (process.group, index));
            jobs[index].pids.push((process.pid, process.ticks));
            jobs[index].ports.extend(process.ports);
        }
    }
    jobs
}

impl RunningJob {
    fn led_by(process: &RunningProcess, root: &str, masker: &Masker) -> Self {
        let words: Vec<OsString> = process.arguments.iter().map(Into::into).collect();
        let words = masker.command(&shell::title(&words).unwrap_or(words));
        Self {
            id: process.pid,
            parent: process.parent,
            root: root.to_owned(),
            command: words
                .iter()
                .take(20)
                .map(|word| text::shorten(&word.to_string_lossy(), 300))
                .collect(),
            session: AgentSession::among(&os::variables_of(process.pid), None),
            age: process.age,
            pids: Vec::new(),
            ports: BTreeSet::new(),
        }
    }
}

/// This process and those above it.
pub fn own_lineage() -> Vec<i32> {
    let above = os::ancestors().into_iter().map(|process| process.pid.as_raw());
    above.chain([nix::unistd::getpid().as_raw()]).collect()
}
