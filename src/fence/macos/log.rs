//! Follows the system log for one run's denials.
//!
//! The stream is not live when it says so, and delivers late. So a canary, a harmless denial of
//! our own, has to come through before the command starts, and another after it ends.

use std::io::{BufRead, BufReader, PipeReader};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use super::backend::tool;
use super::denial::{Denial, tagged_message};
use super::processes;
use crate::error::{Context, Result};
use crate::fence::dispatch::Dispatch;
use crate::rules::Rules;
use crate::sys::descriptors::wait_readable;
use crate::sys::{process, signals};

const PATIENCE: Duration = Duration::from_secs(2);
const BETWEEN_CANARIES: Duration = Duration::from_millis(50);
const FIRST: &str = "first-canary-";
const LAST: &str = "last-canary-";
/// So that one line of the log cannot hold up the reader.
const MOST_REPEATS: u32 = 10_000;

pub struct Log {
    tag: String,
    stream: Pid,
    /// A second handle on the stream's output, which hangs up when it exits.
    pipe: OwnedFd,
    lines: Option<BufReader<PipeReader>>,
    last_canary: Option<Receiver<()>>,
}

impl Log {
    /// `None` if denials cannot be seen, as for an account that is not an administrator.
    pub fn open(tag: &str) -> Option<Self> {
        let predicate = format!("processID == 0 AND eventMessage ENDSWITH \"{tag}\"");
        let mut command = Command::new(tool("log"));
        command.args(["stream", "--style", "ndjson", "--predicate", &predicate]).process_group(0);
        let (output, input) = std::io::pipe().ok()?;
        let pipe = output.try_clone().ok()?.into();
        let stream =
            command.stdin(Stdio::null()).stdout(input).stderr(Stdio::null()).spawn().ok()?.id();
        drop(command);
        let stream = Pid::from_raw(stream as i32);
        processes::exempt(stream);
        let lines = Some(BufReader::new(output));
        let mut log = Self { tag: tag.to_owned(), stream, pipe, lines, last_canary: None };
        log.await_first_canary().map(|()| log)
    }

    /// Records denials from now on, on a thread of its own.
    pub fn follow(&mut self, rules: Arc<Rules>, dispatch: Arc<Dispatch>) -> Result<()> {
        let Some(lines) = self.lines.take() else { return Ok(()) };
        let (arrived, last_canary) = channel();
        self.last_canary = Some(last_canary);
        let tag = self.tag.clone();
        let record = move || {
            let messages = lines
                .split(b'\n')
                .map_while(|line| line.ok())
                .filter_map(|line| tagged_message(&line, &tag));
            for message in messages.filter(|message| !message.ends_with(FIRST)) {
                if message.ends_with(LAST) {
                    let _ = arrived.send(());
                } else if let Some(denial) = Denial::parse(&message) {
                    let blocks = denial.block(&rules).map(|block| {
                        std::iter::repeat_n(block, denial.times.min(MOST_REPEATS) as usize)
                    });
                    blocks
                        .into_iter()
                        .flatten()
                        .for_each(|block| dispatch.denied(block, denial.pid));
                } else {
                    dispatch.missed();
                }
            }
        };
        crate::sys::thread::spawn(record).map(drop).context("cannot start a thread")
    }

    /// Whether everything that was denied so far has come through.
    pub fn catch_up(&self) -> bool {
        self.fire(LAST)
            && self
                .last_canary
                .as_ref()
                .is_some_and(|arrived| arrived.recv_timeout(PATIENCE).is_ok())
    }

    fn await_first_canary(&mut self) -> Option<()> {
        let started = Instant::now();
        while started.elapsed() < PATIENCE && self.fire(FIRST) {
            let lines = self.lines.as_mut()?;
            while !lines.buffer().is_empty()
                || wait_readable([self.pipe.as_fd()], Some(BETWEEN_CANARIES)) == [true]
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

impl Drop for Log {
    fn drop(&mut self) {
        // Once it has exited the monitor may have reaped it, and its pid may be a stranger's.
        let mut polled = [PollFd::new(self.pipe.as_fd(), PollFlags::POLLIN)];
        let is_running = poll(&mut polled, PollTimeout::ZERO).is_ok()
            && polled[0].revents().is_some_and(|events| !events.contains(PollFlags::POLLHUP));
        if is_running {
            signals::send(self.stream, libc::SIGKILL);
        }
        process::wait_for(self.stream);
    }
}
