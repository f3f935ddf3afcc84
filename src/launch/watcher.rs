//! The keeper's loop: it passes signals on, mirrors stops, watches the clock, and ends the tree.

use std::io::{Read, stderr};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use nix::sys::termios::{LocalFlags, tcgetattr};
use nix::unistd::{Pid, getpgid, getpgrp, getppid};

use super::message::Message;
use super::os::descriptors::{self, wait_readable};
use super::os::process::{self, Change};
use super::os::signals::{self, Forwarded};
use super::outcome::Ending;
use super::{Evidence, Fence, Launch, leftovers};
use crate::report::{Exit, card};

/// A blocked program may hang instead of failing, so the card alone would never be seen.
const NOTICE_AFTER: Duration = Duration::from_secs(5);

/// A shell continues the front itself. It is woken from here only if it stays silent this long.
const RECHECK: Duration = Duration::from_millis(100);

pub struct Watcher<'a> {
    front: &'a UnixStream,
    front_pid: Pid,
    callers_group: Pid,
    /// Rings when a child changes state or the first block arrives.
    bell: UnixStream,
    command: Pid,
    /// Whether orphans become its children. If not, nothing is ours once the command has gone.
    adopts: bool,
    is_stopped: bool,
    /// Stops that the front has not read. A SIGCONT that it passes on meanwhile is an older one.
    unread_stops: u32,
    /// Whether the keeper itself passed on a stop signal, which a SIGCONT has yet to follow.
    passed_stop: bool,
    /// Wake-ups that the front has not confirmed. It may stop itself just after one arrives.
    unconfirmed: u32,
    pub exit: Option<Exit>,
}

impl<'a> Watcher<'a> {
    /// To be made while the keeper is still in the caller's process group.
    pub fn new(front: &'a UnixStream, bell: UnixStream, command: Pid, adopts: bool) -> Self {
        let (front_pid, callers_group) = (getppid(), getpgrp());
        Self {
            front,
            front_pid,
            callers_group,
            bell,
            command,
            adopts,
            is_stopped: false,
            unread_stops: 0,
            passed_stop: false,
            unconfirmed: 0,
            exit: None,
        }
    }

    pub fn watch(&mut self, launch: &Launch, evidence: &Evidence) -> Ending {
        let deadline = launch.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let (mut has_block, mut notice) = (false, None);
        loop {
            self.reap();
            let now = Instant::now();
            if evidence.demands_stop() {
                return Ending::Stopped;
            } else if self.exit.is_some() {
                return Ending::Exited;
            } else if deadline.is_some_and(|deadline| deadline <= now) {
                return Ending::TimedOut;
            }
            if !has_block && evidence.ledger().total > 0 {
                (has_block, notice) = (true, Some(now + NOTICE_AFTER));
            }
            if notice.take_if(|due| *due <= now).is_some() && can_interject() {
                let line = card::early_notice(&evidence.ledger(), &launch.policy);
                line.inspect(|line| launch.say(line));
            }
            // macOS sends no SIGCHLD when a child is continued.
            let is_unsure = self.is_stopped && cfg!(target_os = "macos")
                || !self.is_stopped && self.unconfirmed > 0;
            let recheck = is_unsure.then(|| now + RECHECK);
            let pause =
                deadline.into_iter().chain(notice).chain(recheck).min().map(|next| next - now);
            let [from_front, rang] = wait_readable([self.front.as_fd(), self.bell.as_fd()], pause);
            if !from_front && !rang {
                self.nudge_front();
            }
            if rang {
                self.silence_bell();
            }
            if from_front {
                match Forwarded::receive(self.front) {
                    Some(forwarded) => self.pass_on(forwarded),
                    None => return Ending::Abandoned,
                }
            }
        }
    }

    pub fn pass_on(&mut self, Forwarded { signal, from_terminal }: Forwarded) {
        if signal == Forwarded::AWAKE {
            self.unconfirmed = self.unconfirmed.saturating_sub(1);
            return;
        }
        self.reap();
        if signal == Forwarded::MAY_STOP {
            self.unread_stops = self.unread_stops.saturating_sub(1);
            if self.is_stop_mirrored() {
                Message::StillStopped.send(self.front);
            }
            return;
        }
        let is_idle = signal == libc::SIGCONT
            && !std::mem::take(&mut self.passed_stop)
            && !self.is_stop_mirrored();
        if self.exit.is_some() || is_idle {
            return;
        }
        // Bare, a command that leads the job stays in the foreground when it makes "its own" group.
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
                Ok(Some((_, Change::Stopped(signal)))) => {
                    self.is_stopped = true;
                    self.unread_stops += 1;
                    Message::Stopped(signal).send(self.front);
                }
                Ok(Some((_, Change::Continued))) => self.wake_front(),
                Ok(Some((_, Change::Ended(exit)))) => {
                    self.exit = Some(exit);
                    self.wake_front();
                }
            }
        }
    }

    fn wake_front(&mut self) {
        if std::mem::take(&mut self.is_stopped) {
            Message::Continued.send(self.front);
            self.unconfirmed += 1;
        }
    }

    fn nudge_front(&mut self) {
        self.reap();
        if self.unconfirmed > 0 && !self.is_stopped && getppid() == self.front_pid {
            signals::send(self.front_pid, libc::SIGCONT);
        }
    }

    /// Once the keeper has gone, nobody else would wake a front that stopped too late.
    pub fn see_front_awake(&mut self) {
        while self.unconfirmed > 0 && !self.is_stopped {
            if wait_readable([self.front.as_fd()], Some(RECHECK)) == [false] {
                self.nudge_front();
                continue;
            }
            let Some(forwarded) = Forwarded::receive(self.front) else { return };
            self.pass_on(forwarded);
        }
    }

    pub fn end_tree<F: Fence>(&mut self, ending: Ending, launch: &Launch) {
        let (settle, grace) = match ending {
            Ending::Exited => (leftovers::SETTLE, leftovers::GRACE),
            Ending::TimedOut | Ending::Abandoned => (Duration::ZERO, leftovers::GRACE),
            Ending::Stopped => (Duration::ZERO, Duration::ZERO),
        };
        if self.all_gone(settle) {
            return;
        }
        if self.exit.is_none() && F::processes().is_empty() {
            // Without a process list, the command is the one process that is certainly ours.
            signals::send(self.command, libc::SIGKILL);
        }
        let mut ended = leftovers::end::<F>(grace, |pause| {
            // Where orphans are not adopted, only the back end knows whether they have gone.
            let has_strays = self.all_gone(pause) && !self.adopts && !F::processes().is_empty();
            if has_strays {
                std::thread::sleep(pause);
            }
            self.reap() && !has_strays
        });
        ended.remove(&self.command);
        if let Some(names) = leftovers::describe(&ended) {
            let hint =
                if ending == Ending::Exited { "; `--leftovers keep` lets them run" } else { "" };
            launch.say(&format!("ended {names}{hint}"));
        }
        if !self.reap() {
            launch.say("some leftover processes could not be ended; they stay fenced");
        }
    }

    pub fn all_gone(&mut self, within: Duration) -> bool {
        let started = Instant::now();
        while !self.reap() {
            let Some(left) = within.checked_sub(started.elapsed()) else { return false };
            if wait_readable([self.bell.as_fd()], Some(left)) == [true] {
                self.silence_bell();
            }
        }
        true
    }

    fn silence_bell(&self) {
        let _ = (&self.bell).read(&mut [0; 256]);
    }
}

/// Prints a line while the command runs, if that does no harm.
pub fn interject(line: &str) -> bool {
    can_interject().then(|| crate::text::say(line)).is_some()
}

/// Editors and prompts take the terminal out of line mode, and a stray line would garble them.
/// A full pipe would hold up the timeout and every signal.
fn can_interject() -> bool {
    let is_full_screen =
        tcgetattr(stderr()).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON));
    !is_full_screen && descriptors::has_room(stderr().as_fd())
}
