//! Follows the system log for one run's denials.
//!
//! The stream is not live when it says so, and delivers late. Only a canary, a harmless denial of our
//! own, shows that all before it has come through. Waiting for one can take seconds, so a run waits
//! only if it has to be exact, or has failed.

use std::collections::HashSet;
use std::io::{BufRead, BufReader, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::denial::{LoggedDenial, tagged_message};
use super::processes;
use super::tools::tool;
use crate::error::{Context, Result};
use crate::fence::dispatch::Dispatch;
use crate::rules::Rules;
use crate::sys::descriptors::wait_readable;
use crate::sys::{process, signals, thread};

const PATIENCE: Duration = Duration::from_secs(5);
/// Undo has to finish too, before the launcher stops waiting.
const HURRIED_PATIENCE: Duration = Duration::from_secs(1);
const BETWEEN_CANARIES: Duration = Duration::from_millis(100);
const FIRST: &str = "first-canary-";
const LAST: &str = "last-canary-";
/// So that one line of the log cannot hold up the reader.
const MOST_REPEATS: u32 = 10_000;
const MOST_REMEMBERED: usize = 10_000;

pub struct Log {
    tag: String,
    opened: Instant,
    /// Whether the stream was live before the command started.
    is_whole: bool,
    stream: Query,
    lines: Option<BufReader<PipeReader>>,
    following: Option<(Arc<LogCollector>, Receiver<()>)>,
}

/// How many of the run's denials were seen.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    All,
    PerhapsNotAll,
    NoAnswer,
}

/// A running `log`, which ends when this is dropped.
struct Query {
    pid: Pid,
    /// A second handle on its output, which hangs up when it exits.
    pipe: OwnedFd,
}

struct LogCollector {
    rules: Arc<Rules>,
    dispatch: Arc<Dispatch>,
    /// The stream and the stored log overlap.
    seen: Mutex<HashSet<String>>,
}

impl Log {
    /// `None` if denials cannot be seen, as for an account that is not an administrator.
    pub fn open(tag: &str, is_exact: bool) -> Option<Self> {
        if !is_exact && !processes::is_administrator() {
            return None;
        }
        let (stream, lines) = Query::start(&["stream"], tag)?;
        processes::exempt(stream.pid);
        let (tag, opened) = (tag.to_owned(), Instant::now());
        let mut log =
            Self { tag, opened, is_whole: is_exact, stream, lines: Some(lines), following: None };
        (!is_exact || log.await_first_canary().is_some()).then_some(log)
    }

    /// Records denials from now on, on a thread of its own.
    pub fn follow(&mut self, rules: Arc<Rules>, dispatch: Arc<Dispatch>) -> Result<()> {
        let Some(lines) = self.lines.take() else { return Ok(()) };
        let (arrived, last_canary) = channel();
        let recorder = Arc::new(LogCollector { rules, dispatch, seen: Mutex::default() });
        self.following = Some((recorder.clone(), last_canary));
        let messages = messages(lines, self.tag.clone());
        let record = move || {
            messages.for_each(|message| {
                if message.ends_with(LAST) {
                    _ = arrived.send(())
                } else {
                    recorder.record(message, true)
                }
            })
        };
        thread::spawn(record).map(drop).context("cannot start a thread")
    }

    pub fn finish(self, has_failed: bool, is_hurried: bool) -> Seen {
        let patience = if is_hurried { HURRIED_PATIENCE } else { PATIENCE };
        if !self.is_whole && !has_failed {
            Seen::PerhapsNotAll
        } else if !self.await_last_canary(patience) {
            Seen::NoAnswer
        } else if self.is_whole {
            Seen::All
        } else {
            self.look_back(patience);
            Seen::PerhapsNotAll
        }
    }

    fn await_last_canary(&self, patience: Duration) -> bool {
        let (Some((_, arrived)), started) = (&self.following, Instant::now()) else { return false };
        // A stream that is not live yet misses a canary, so they are fired until one comes.
        while started.elapsed() < patience && self.fire(LAST) {
            match arrived.recv_timeout(BETWEEN_CANARIES) {
                Err(RecvTimeoutError::Timeout) => {}
                result => return result.is_ok(),
            }
        }
        false
    }

    /// Reads the stored log, for what was denied before the stream was live.
    fn look_back(&self, patience: Duration) {
        let span = format!("{}s", self.opened.elapsed().as_secs() + 2);
        let (Some((recorder, _)), Some((_query, lines))) =
            (&self.following, Query::start(&["show", "--last", &span], &self.tag))
        else {
            return;
        };
        let ((finished, done), recorder) = (channel::<()>(), recorder.clone());
        let messages = messages(lines, self.tag.clone());
        let _ = thread::spawn(move || {
            messages.for_each(|message| recorder.record(message, false));
            drop(finished);
        });
        let _ = done.recv_timeout(patience);
    }

    fn await_first_canary(&mut self) -> Option<()> {
        while self.opened.elapsed() < PATIENCE && self.fire(FIRST) {
            let lines = self.lines.as_mut()?;
            while !lines.buffer().is_empty()
                || wait_readable([self.stream.pipe.as_fd()], Some(BETWEEN_CANARIES)) == [true]
            {
                let mut line = Vec::new();
                lines.read_until(b'\n', &mut line).ok().filter(|&length| length > 0)?;
                if tagged_message(&line, &self.tag).is_some() {
                    return Some(());
                }
            }
        }
        None
    }

    /// Has `cat` refused a read. Returns whether it was: `sandbox-exec` has other statuses.
    fn fire(&self, canary: &str) -> bool {
        const FILE: &str = "/private/etc/hosts";
        let denial = format!(
            "(deny file-read-data (literal \"{FILE}\") (with message \"{canary}{}\"))",
            self.tag
        );
        let mut cat = Command::new(tool("sandbox-exec"));
        cat.args(["-p", &format!("(version 1)(allow default){denial}"), "--", "/bin/cat", FILE]);
        cat.stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .status()
            .is_ok_and(|ended| ended.code() == Some(1))
    }
}

fn messages(lines: BufReader<PipeReader>, tag: String) -> impl Iterator<Item = String> {
    lines
        .split(b'\n')
        .map_while(|line| line.ok())
        .filter_map(move |line| tagged_message(&line, &tag))
}

impl LogCollector {
    fn record(&self, message: String, is_live: bool) {
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if message.ends_with(FIRST)
            || message.ends_with(LAST)
            || !is_live && seen.contains(&message)
        {
            return;
        }
        let Some(denial) = LoggedDenial::parse(&message) else { return self.dispatch.missed() };
        if let Some(block) = denial.block(&self.rules) {
            let repeats = std::iter::repeat_n(block, denial.times.min(MOST_REPEATS) as usize);
            repeats.for_each(|block| self.dispatch.denied(block, denial.pid));
        }
        if is_live && seen.len() < MOST_REMEMBERED {
            seen.insert(message);
        }
    }
}

impl Query {
    fn start(words: &[&str], tag: &str) -> Option<(Self, BufReader<PipeReader>)> {
        let predicate = format!("processID == 0 AND eventMessage ENDSWITH \"{tag}\"");
        let mut command = Command::new(tool("log"));
        command.args(words).args(["--style", "ndjson", "--predicate", &predicate]).process_group(0);
        let (output, input) = std::io::pipe().ok()?;
        let pipe = output.try_clone().ok()?.into();
        let pid =
            command.stdin(Stdio::null()).stdout(input).stderr(Stdio::null()).spawn().ok()?.id();
        Some((Self { pid: Pid::from_raw(pid as i32), pipe }, BufReader::new(output)))
    }
}

impl Drop for Query {
    fn drop(&mut self) {
        // Once it has exited the monitor may have reaped it, and its pid may be a stranger's.
        let mut polled = [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)];
        let is_running = poll(&mut polled, PollTimeout::ZERO).is_ok()
            && polled[0].revents().is_some_and(|events| !events.contains(PollFlags::POLLHUP));
        if is_running {
            signals::send_to_group(self.pid, libc::SIGKILL);
        }
        process::wait_for(self.pid);
    }
}
