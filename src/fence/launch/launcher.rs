//! The process that the user started. To its caller it looks like the command.
//!
//! The launcher opens no file. The monitor does so before and after the command, and can then hang on a stalled
//! filesystem or a full pipe. At those times the launcher watches the timeout and signals.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpid};

use super::leftovers;
use super::monitor::TIMED_OUT;
use super::protocol::{ToLauncher, ToMonitor};
use crate::error::{Error, Result};
use crate::fence::Backend;
use crate::sys::descriptors::{has_room, wait_readable};
use crate::sys::process::{self, Exit};
use crate::sys::signals;

/// How long the monitor may go on after the timeout or a terminating signal.
const GRACE_BEFORE_START: Duration = Duration::from_secs(1);
const GRACE_AFTER_END: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum Phase {
    Preparing,
    Running,
    Finishing(Exit),
}

pub fn run<B: Backend>(monitor: Pid, link: &UnixStream, timeout: Option<Duration>) -> Result<i32> {
    if getpid() == Pid::from_raw(1) {
        signals::reap_automatically();
    }
    signals::forward_all_to(monitor, link.as_fd());
    let started = Instant::now();
    let mut deadline = timeout.and_then(|timeout| started.checked_add(timeout));
    let (mut phase, mut overtaking) = (Phase::Preparing, None);
    // A signal that came just before `Started` still counts once the command has ended.
    let mut termination = None;
    loop {
        if overtaking.is_none()
            && let Some((exit, line)) = await_message(link, phase, deadline, &mut termination)
        {
            signals::send(monitor, libc::SIGKILL);
            end_tree::<B>();
            if has_room(std::io::stderr().as_fd()) {
                crate::text::say(line);
            }
            return Ok(mirror(exit));
        }
        match overtaking.take().unwrap_or_else(|| ToLauncher::receive(link)) {
            Some(ToLauncher::Timeout(timeout)) => deadline = started.checked_add(timeout),
            Some(ToLauncher::Started) => phase = Phase::Running,
            Some(ToLauncher::Stopped(signal)) => signals::stop_unless(signal, || {
                ToMonitor::MayStop.send(link);
                let answer = ToLauncher::receive(link);
                overtaking = Some(answer);
                !matches!(answer, Some(ToLauncher::StillStopped))
            }),
            Some(ToLauncher::StillStopped) => {}
            Some(ToLauncher::Continued) => ToMonitor::Awake.send(link),
            Some(ToLauncher::Ended(exit)) => {
                // A command that went on to succeed has dealt with the signals that it got.
                if exit == Exit::Code(0) {
                    signals::take_termination();
                    termination = None;
                }
                phase = Phase::Finishing(exit);
            }
            Some(ToLauncher::Finished { exit, monitor_stays }) => {
                if !monitor_stays {
                    // Waiting passes the tree's CPU time on to `time`.
                    process::wait_for(monitor);
                }
                return Ok(mirror(exit));
            }
            None => {
                process::wait_for(monitor);
                end_tree::<B>();
                let why = "the supervising process was killed, so the command was ended";
                return Err(Error::new(why));
            }
        }
    }
}

/// Returns how to exit and what to say, if the monitor stays silent for too long.
fn await_message(
    link: &UnixStream,
    phase: Phase,
    deadline: Option<Instant>,
    termination: &mut Option<i32>,
) -> Option<(Exit, &'static str)> {
    let (grace, line) = match phase {
        Phase::Running => return None,
        Phase::Preparing => (GRACE_BEFORE_START, "gave up before the command could be started"),
        Phase::Finishing(_) => (
            GRACE_AFTER_END,
            "gave up waiting for the undo record, the card and the report; \
             `fenced history` shows what the run changed",
        ),
    };
    let mut overdue: Option<(Instant, Exit)> = None;
    while wait_readable([link.as_fd()], Some(POLL)) == [false] {
        let now = Instant::now();
        let timed_out = deadline.filter(|at| *at <= now).map(|_| Exit::Code(TIMED_OUT));
        *termination = signals::take_termination().or(*termination);
        let cause = termination.map(Exit::Signal).or(timed_out);
        overdue = overdue.or(cause.map(|cause| (now, cause)));
        match (overdue.filter(|(since, _)| now - *since >= grace), phase) {
            // The command's status 0 would hide that the report is missing, so only a failure is passed on.
            (Some(_), Phase::Finishing(exit)) if exit != Exit::Code(0) => {
                return Some((exit, line));
            }
            (Some((_, cause)), _) => return Some((cause, line)),
            (None, _) => {}
        }
    }
    None
}

/// Ends the command's processes, which the launcher adopts once the monitor has gone.
fn end_tree<B: Backend>() {
    leftovers::end(Duration::ZERO, B::processes, |pause| {
        std::thread::sleep(pause);
        B::processes().is_empty()
    });
}

fn mirror(exit: Exit) -> i32 {
    match exit {
        Exit::Code(code) => code,
        Exit::Signal(signal) => signals::die_of(signal),
    }
}
