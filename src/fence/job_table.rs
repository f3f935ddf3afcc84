//! Finds the job that a process belongs to, from its place in the process tree.

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::job::Job;
use crate::rules::AgentSession;
use crate::sys::os;
use crate::sys::process::{ProcessRow, Start};

/// The kernel does not give a thread's id to another so soon.
const THREAD_MEMORY: Duration = Duration::from_secs(1);
/// The tables are cleared of threads and processes that have gone when they reach this size.
const TIDY_AT: usize = 1024;
/// A shell starts the commands of one pipeline within this time.
const ONE_PIPELINE: Duration = Duration::from_millis(100);
/// The name of an agent that is a script stands after one of these.
const INTERPRETERS: [&str; 8] = ["bash", "bun", "dash", "deno", "node", "python", "sh", "zsh"];

/// How a run is divided into jobs.
#[derive(Clone)]
pub enum Division {
    WholeRun,
    /// Each process that the agent starts is a job. `title` shortens its arguments for a person.
    ToolCalls {
        agent: String,
        title: fn(Vec<OsString>) -> Vec<OsString>,
    },
    /// The command is a shell, and each line that it reads is a job.
    Lines,
}

pub struct JobTable {
    division: Division,
    whole_run: Arc<Job>,
    command_pid: AtomicI32,
    known: Mutex<KnownJobs>,
}

#[derive(Default)]
struct KnownJobs {
    count: u64,
    by_thread: HashMap<i32, (Arc<Job>, Instant)>,
    /// The processes that the agent or the shell has started itself, and orphans.
    by_process: HashMap<i32, (Arc<Job>, Start)>,
    line: Option<Line>,
    /// Whether the shell has set the terminal's modes, as a line editor does for each prompt.
    has_line_editor: bool,
}

/// The line that the shell has read last.
struct Line {
    job: Arc<Job>,
    /// How many times the shell had read anything by then.
    reads: Option<u64>,
    latest_process: Option<(i32, Start)>,
}

impl JobTable {
    pub fn new(division: Division, whole_run: Arc<Job>) -> Self {
        Self { division, whole_run, command_pid: AtomicI32::new(0), known: Mutex::default() }
    }

    pub fn set_command(&self, pid: i32) {
        self.command_pid.store(pid, Ordering::Relaxed);
    }

    pub fn is_command(&self, pid: i32) -> bool {
        self.command_pid.load(Ordering::Relaxed) == pid
    }

    /// Gives each process its job, without a walk up the tree for each. Parents come first.
    pub fn divide(&self, processes: Vec<ProcessRow>) -> Vec<(ProcessRow, Arc<Job>)> {
        let mut jobs: HashMap<i32, Arc<Job>> = HashMap::new();
        // Forks that outlive their parents are one job as long as they share a process group.
        let mut of_orphans: HashMap<i32, Arc<Job>> = HashMap::new();
        let with_job = |process: ProcessRow| {
            let job = match (&self.division, jobs.get(&process.parent)) {
                (Division::WholeRun, _) => self.whole_run(),
                _ if self.is_command(process.pid) => self.whole_run(),
                (_, Some(job)) if !job.is_whole_run() => job.clone(),
                (Division::Lines, Some(_)) => {
                    let mut known = self.known();
                    known
                        .job_led_by(process.pid)
                        .unwrap_or_else(|| known.add_to_line(process.parent, process.pid))
                }
                (_, Some(_)) => self.of(process.pid, || process.pid),
                (_, None) => {
                    let find = || self.of(process.pid, || process.pid);
                    of_orphans.entry(process.group).or_insert_with(find).clone()
                }
            };
            jobs.insert(process.pid, job.clone());
            (process, job)
        };
        processes.into_iter().map(with_job).collect()
    }

    pub fn whole_run(&self) -> Arc<Job> {
        self.whole_run.clone()
    }

    /// `process` gives the id of the thread's process, which takes time to find.
    pub fn of(&self, thread: i32, process: impl FnOnce() -> i32) -> Arc<Job> {
        if matches!(self.division, Division::WholeRun) {
            return self.whole_run();
        }
        let mut known = self.known();
        if let Some((job, since)) = known.by_thread.get(&thread)
            && since.elapsed() < THREAD_MEMORY
        {
            return job.clone();
        }
        let mut lineage = os::lineage(process());
        lineage.reverse();
        let (job, is_lasting) = self.find(&mut known, &lineage);
        if is_lasting {
            known.tidy();
            known.by_thread.insert(thread, (job.clone(), Instant::now()));
        }
        job
    }

    /// The shell has taken the terminal back, which it also does between the commands of one line.
    /// Only at a prompt does a line editor set the terminal's modes.
    pub fn before_prompt(&self, sets_modes: bool) {
        let mut known = self.known();
        known.has_line_editor |= sets_modes;
        if sets_modes || !known.has_line_editor {
            known.end_line();
        }
    }

    /// `lineage` leads down to the caller. Also returns whether the answer holds for its later calls.
    fn find(&self, known: &mut KnownJobs, lineage: &[i32]) -> (Arc<Job>, bool) {
        let command = self.command_pid.load(Ordering::Relaxed);
        if let Some(job) = lineage.iter().find_map(|&pid| known.job_led_by(pid)) {
            return (job, true);
        }
        match (&self.division, lineage) {
            (Division::ToolCalls { agent, title }, [top, ..]) if *top == command => {
                match tool_in(lineage, agent) {
                    Some(tool) => {
                        (self.with_session(known.start(tool, title(words_of(tool)))), true)
                    }
                    // A copy of the agent may be about to execute a tool.
                    None => (self.whole_run(), lineage.len() == 1),
                }
            }
            (Division::Lines, [shell, below @ ..]) if *shell == command => {
                let words = os::arguments(*shell);
                // A subshell has the arguments of the shell, and so has a command before it is executed.
                match below.iter().find(|&&pid| os::arguments(pid) != words) {
                    Some(&pid) => (known.add_to_line(*shell, pid), true),
                    None => (known.current_line(*shell, SystemTime::now()).job.clone(), false),
                }
            }
            (_, [orphan, ..]) => (self.with_session(known.adopt(*orphan)), true),
            (_, []) => (self.whole_run(), false),
        }
    }

    /// An agent tells only its tools the session. Its own changes count towards that of its latest tool.
    fn with_session(&self, job: Arc<Job>) -> Arc<Job> {
        if let (Division::ToolCalls { agent, .. }, Some(leader), None) =
            (&self.division, job.leader(), job.session())
        {
            if let Some(session) = AgentSession::among(&os::variables_of(leader), Some(agent)) {
                self.whole_run.set_session(Some(session));
            }
            job.set_session(self.whole_run.session());
        }
        job
    }

    fn known(&self) -> MutexGuard<'_, KnownJobs> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl KnownJobs {
    fn job_led_by(&self, pid: i32) -> Option<Arc<Job>> {
        let (job, start) = self.by_process.get(&pid)?;
        (os::start_of(pid)?.ticks == start.ticks).then(|| job.clone())
    }

    /// Starts a job that lasts as long as the process does.
    fn start(&mut self, pid: i32, command: Vec<OsString>) -> Arc<Job> {
        let started = os::start_of(pid).map_or_else(SystemTime::now, |start| start.time);
        self.count += 1;
        let job = Arc::new(Job::new(self.count, started, Some(pid), command));
        self.remember(pid, &job);
        job
    }

    /// A process whose parent has exited is often still in the process group of its job.
    fn adopt(&mut self, orphan: i32) -> Arc<Job> {
        let Some(start) = os::start_of(orphan) else { return self.start(orphan, words_of(orphan)) };
        match self.by_process.get(&start.group).map(|(job, _)| job.clone()) {
            Some(job) => {
                self.remember(orphan, &job);
                job
            }
            None => {
                let job = self.start(orphan, words_of(orphan));
                // The other orphans of a group whose leader has gone find the job under that leader.
                if os::start_of(start.group).is_none() && start.group > 0 {
                    self.by_process.insert(start.group, (job.clone(), start));
                }
                job
            }
        }
    }

    fn add_to_line(&mut self, shell: i32, pid: i32) -> Arc<Job> {
        let Some(start) = os::start_of(pid) else { return self.start(pid, words_of(pid)) };
        let line = self.current_line(shell, start.time);
        // A command that overlaps another, and is not in its pipeline, is in the background.
        let overlaps = line.latest_process.is_some_and(|(other, other_start)| {
            let apart =
                start.time.max(other_start.time).duration_since(start.time.min(other_start.time));
            let is_alive = os::start_of(other).is_some();
            apart.is_ok_and(|apart| apart > ONE_PIPELINE)
                && (is_alive || start.ticks < other_start.ticks)
        });
        if overlaps {
            return self.start(pid, words_of(pid));
        }
        line.latest_process = Some((pid, start));
        line.job.add_command(words_of(pid));
        let job = line.job.clone();
        self.remember(pid, &job);
        job
    }

    /// The line goes on until the shell reads again. `started` is for a line that is new.
    fn current_line(&mut self, shell: i32, started: SystemTime) -> &mut Line {
        let reads = os::reads_by(shell);
        // With a line editor the prompts say where lines end, and `$(…)` is read within one.
        if !self.has_line_editor && self.line.as_ref().is_some_and(|line| line.reads != reads) {
            self.end_line();
        }
        self.line.get_or_insert_with(|| {
            self.count += 1;
            let job = Arc::new(Job::new(self.count, started, None, Vec::new()));
            Line { job, reads, latest_process: None }
        })
    }

    fn end_line(&mut self) {
        if let Some(line) = self.line.take() {
            line.job.end();
        }
    }

    fn remember(&mut self, pid: i32, job: &Arc<Job>) {
        if let Some(start) = os::start_of(pid) {
            self.by_process.insert(pid, (job.clone(), start));
        }
    }

    fn tidy(&mut self) {
        if self.by_thread.len() % TIDY_AT == TIDY_AT - 1 {
            self.by_thread.retain(|_, (_, since)| since.elapsed() < THREAD_MEMORY);
        }
        if self.by_process.len() % TIDY_AT == TIDY_AT - 1 {
            self.by_process.retain(|&pid, _| os::start_of(pid).is_some());
        }
    }
}

/// The first process below the agent. `lineage` starts with the command, which may only launch it.
fn tool_in(lineage: &[i32], agent: &str) -> Option<i32> {
    let is_agent = |pid: i32| runs(agent, &os::arguments(pid));
    match lineage.iter().position(|&pid| is_agent(pid)) {
        Some(first) => lineage[first..].iter().copied().find(|&pid| !is_agent(pid)),
        // An agent under another name still shares fenced's stderr, and reads that of its tools.
        None => lineage.iter().skip(1).copied().find(|&pid| has_own_stderr(pid)),
    }
}

/// Whether these are the arguments of `program`, or of an interpreter that runs it.
fn runs(program: &str, arguments: &[String]) -> bool {
    let is_named = |word: &str, name: &str| {
        let file = Path::new(word).file_name().unwrap_or_default().to_string_lossy();
        file.strip_prefix(name).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
    };
    let Some((first, rest)) = arguments.split_first() else { return false };
    let is_interpreter = INTERPRETERS.iter().any(|name| is_named(first, name));
    let script = rest.iter().find(|word| !word.starts_with('-'));
    let runs_a_line = rest.iter().any(|word| ["-c", "-lc", "-e"].contains(&word.as_str()));
    is_named(first, program)
        || is_interpreter && !runs_a_line && script.is_some_and(|script| is_named(script, program))
}

fn has_own_stderr(pid: i32) -> bool {
    let identity =
        |path: &str| std::fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    let unread = [identity("/proc/self/fd/2"), identity("/dev/null"), None];
    !unread.contains(&identity(&format!("/proc/{pid}/fd/2")))
}

fn words_of(pid: i32) -> Vec<OsString> {
    os::arguments(pid).into_iter().map(OsString::from).collect()
}

#[cfg(test)]
mod tests {
    use super::runs;

    #[test]
    fn an_agent_is_known_by_its_program_or_script_and_not_by_an_operand() {
        let check =
            |line: &str| runs("codex", &line.split(' ').map(String::from).collect::<Vec<_>>());
        assert!(check("codex exec") && check("/opt/codex-x86_64 exec"));
        assert!(check("node --no-warnings /usr/bin/codex.js") && check("/bin/sh ./codex"));
        assert!(!check("rm codex.md") && !check("bash -c codex") && !check("codexer"));
    }
}
