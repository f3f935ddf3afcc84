//! The monitor's main loop: it passes signals on, mirrors stops, keeps time and ends the tree.
//!
//! Nothing here touches a file, prints, or calls an observer. `protocol` explains the stops.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::unistd::{Pid, getpgid, getpgrp, getppid};

use super::leftovers;
use super::protocol::{ToLauncher, ToMonitor};
use crate::fence::Backend;
use crate::fence::dispatch::Dispatch;
use crate::fence::events::Ending;
use crate::sys::descriptors::wait_readable;
use crate::sys::process::{self, ChildStatus, Exit, Process};
use crate::sys::{os, signals};

/// Usually the shell continues the launcher. The monitor sends SIGCONT only after this much silence.
const RECHECK: Duration = Duration::from_millis(100);

pub struct JobControl<'a> {
    launcher: &'a UnixStream,
    pub launcher_pid: Pid,
    callers_group: Pid,
    /// Becomes readable when a child changes state, or a flag of `Dispatch` is set.
    wake_up: UnixStream,
    command: Pid,
    /// Whether orphans become the monitor's children. If not, nothing is ours once the command ends.
    adopts: bool,
    /// Whether a signal came after which the launcher waits only briefly for the monitor.
    pub was_told_to_end: bool,
    is_stopped: bool,
    /// How many `Stopped` messages the launcher has not read. While any is unread, a SIGCONT from it is out of date.
    unread_stops: u32,
    /// Whether the monitor passed on a stop signal, which a SIGCONT has yet to follow.
    passed_stop: bool,
    /// `Continued` messages that the launcher has not answered.
    unconfirmed: u32,
    pub exit: Option<Exit>,
    /// The leftovers that `end_tree` has ended.
    pub ended: leftovers::ProcessNames,
}

impl<'a> JobControl<'a> {
    /// Call this while the monitor is still in the caller's process group.
    pub fn new(launcher: &'a UnixStream, wake_up: UnixStream, command: Pid, adopts: bool) -> Self {
        Self {
            launcher,
            launcher_pid: getppid(),
            callers_group: getpgrp(),
            wake_up,
            command,
            adopts,
            was_told_to_end: false,
            is_stopped: false,
            unread_stops: 0,
            passed_stop: false,
            unconfirmed: 0,
            exit: None,
            ended: Default::default(),
        }
    }

    pub fn wait(&mut self, deadline: Option<Instant>, dispatch: &Dispatch) -> Ending {
        loop {
            self.reap();
            let now = Instant::now();
            if dispatch.was_limited() {
                return Ending::Limited;
            } else if dispatch.demands_stop() {
                return Ending::Stopped;
            } else if dispatch.flags.has_supervisor_failed.load(SeqCst) {
                return Ending::SupervisorFailed;
            } else if self.exit.is_some() {
                return Ending::Exited;
            } else if deadline.is_some_and(|deadline| deadline <= now) {
                return Ending::TimedOut;
            }
            // macOS sends no SIGCHLD when a child is continued.
            let must_poll =
                if self.is_stopped { cfg!(target_os = "macos") } else { self.unconfirmed > 0 };
            let next = deadline.into_iter().chain(must_poll.then(|| now + RECHECK)).min();
            let sources = [self.launcher.as_fd(), self.wake_up.as_fd()];
            let [has_message, was_woken] = wait_readable(sources, next.map(|next| next - now));
            if was_woken {
                self.clear_wake_up();
            } else if !has_message {
                self.continue_launcher();
            }
            if has_message {
                match ToMonitor::receive(self.launcher) {
                    Some(message) => self.handle(message),
                    None => return Ending::Abandoned,
                }
            }
        }
    }

    pub fn handle(&mut self, message: ToMonitor) {
        match message {
            ToMonitor::Awake => self.unconfirmed = self.unconfirmed.saturating_sub(1),
            ToMonitor::MayStop => {
                self.reap();
                self.unread_stops = self.unread_stops.saturating_sub(1);
                if self.is_stop_mirrored() {
                    ToLauncher::StillStopped.send(self.launcher);
                }
            }
            ToMonitor::Signal { signal, from_terminal } => self.forward(signal, from_terminal),
        }
    }

    fn forward(&mut self, signal: i32, from_terminal: bool) {
        self.was_told_to_end |= signals::TERMINATING.contains(&signal);
        self.reap();
        let is_needless = signal == libc::SIGCONT
            && !std::mem::take(&mut self.passed_stop)
            && !self.is_stop_mirrored();
        if self.exit.is_some() || is_needless {
            return;
        }
        // Without fenced, a job's leader that makes its own group stays in the foreground. Here it leaves the
        // foreground group, so the terminal's signals have to be passed on.
        let group = getpgid(Some(self.command)).unwrap_or(self.callers_group);
        if group == self.command && (from_terminal || signal == libc::SIGCONT) {
            signals::send_to_group(group, signal);
        } else if !from_terminal {
            signals::send(self.command, signal);
        } else {
            return;
        }
        self.passed_stop |= signal == libc::SIGTSTP;
    }

    fn is_stop_mirrored(&self) -> bool {
        self.is_stopped && self.unread_stops == 0
    }

    /// Collects every change in a child. Returns whether none of the tree is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match process::next_change() {
                Err(_) => return true,
                Ok(None) => return !self.adopts && self.exit.is_some(),
                Ok(Some((pid, _))) if pid != self.command || self.exit.is_some() => {}
                Ok(Some((_, ChildStatus::Stopped(signal)))) => {
                    self.is_stopped = true;
                    self.unread_stops += 1;
                    ToLauncher::Stopped(signal).send(self.launcher);
                }
                Ok(Some((_, ChildStatus::Continued))) => self.report_continued(),
                Ok(Some((_, ChildStatus::Ended(exit)))) => {
                    self.exit = Some(exit);
                    self.report_continued();
                }
            }
        }
    }

    fn report_continued(&mut self) {
        if std::mem::take(&mut self.is_stopped) {
            ToLauncher::Continued.send(self.launcher);
            self.unconfirmed += 1;
        }
    }

    fn continue_launcher(&mut self) {
        self.reap();
        if self.unconfirmed > 0 && !self.is_stopped && getppid() == self.launcher_pid {
            signals::send(self.launcher_pid, libc::SIGCONT);
        }
    }

    /// Waits until the launcher is known to run. Once the monitor has gone, nobody would wake it.
    pub fn await_launcher(&mut self) {
        while self.unconfirmed > 0 && !self.is_stopped {
            if wait_readable([self.launcher.as_fd()], Some(RECHECK)) == [false] {
                self.continue_launcher();
                continue;
            }
            let Some(message) = ToMonitor::receive(self.launcher) else { return };
            self.handle(message);
        }
    }

    /// Ends the command's processes. Returns the lines to print, and whether any processes were spared.
    pub fn end_tree<B: Backend>(
        &mut self,
        ending: Ending,
        spared: fn(&[Process]) -> Vec<Pid>,
    ) -> (Vec<String>, bool) {
        let (settle, grace) = match ending {
            Ending::Exited => (leftovers::SETTLE, leftovers::GRACE),
            Ending::TimedOut | Ending::Abandoned => (Duration::ZERO, leftovers::GRACE),
            Ending::Stopped | Ending::Limited | Ending::SupervisorFailed => {
                (Duration::ZERO, Duration::ZERO)
            }
        };
        for _ in 0..leftovers::MOST_SETTLES {
            if self.all_gone(settle) {
                return (Vec::new(), false);
            }
            let all = B::processes();
            if !spared(&all).is_empty() || !all.iter().any(|process| os::is_runnable(process.pid)) {
                break;
            }
        }
        let spares = !spared(&B::processes()).is_empty();
        let others = || {
            let mut all = B::processes();
            let spared = if spares { spared(&all) } else { Vec::new() };
            all.retain(|process| !spared.contains(&process.pid));
            all
        };
        if self.exit.is_none() && B::processes().is_empty() {
            // Without a process list, the command is the one process that is certainly ours.
            signals::send(self.command, libc::SIGKILL);
        }
        let mut ended = leftovers::end(grace, others, |pause| {
            // Where orphans are not adopted, only the back end knows whether they have gone.
            let has_strays = self.all_gone(pause) && !self.adopts && !B::processes().is_empty();
            if has_strays {
                std::thread::sleep(pause);
            }
            self.reap() && !has_strays || spares && others().is_empty()
        });
        ended.remove(&self.command);
        let hint = if ending == Ending::Exited { "; `--leftovers keep` lets them run" } else { "" };
        let mut lines =
            Vec::from_iter(leftovers::describe(&ended).map(|at| format!("ended {at}{hint}")));
        self.ended = ended;
        if !self.reap() && !spares {
            lines.push("some leftover processes could not be ended; they stay fenced".to_owned());
        }
        (lines, spares)
    }

    pub fn all_gone(&mut self, within: Duration) -> bool {
        let started = Instant::now();
        while !self.reap() {
            let Some(left) = within.checked_sub(started.elapsed()) else { return false };
            if wait_readable([self.wake_up.as_fd()], Some(left)) == [true] {
                self.clear_wake_up();
            }
        }
        true
    }

    fn clear_wake_up(&self) {
        let _ = (&self.wake_up).read(&mut [0; 256]);
    }
}
