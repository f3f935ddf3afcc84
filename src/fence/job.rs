//! A job is one command line: a tool call of a fenced agent, a line typed in a fenced shell, or else
//! the whole run. Every event carries the job of the process that caused it.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use crate::rules::AgentSession;
use crate::sys::os;
use crate::text;

/// A loop in a shell line can start any number of commands. Only the first ones name the job.
const MOST_NAMED: usize = 8;
/// Stands for a line in which the shell itself made every change, as with `echo x > file`.
const BUILT_IN: &str = "(a redirection in the shell)";

const DESTROYS: u8 = 1;
const TAKEN: u8 = 2;

pub struct Job {
    /// 0 for the whole run. Other jobs count up from 1.
    pub number: u64,
    pub started: SystemTime,
    /// The process whose exit ends the job. A shell's line and the whole run have none.
    leader: Option<i32>,
    commands: Mutex<Vec<Vec<OsString>>>,
    session: Mutex<Option<AgentSession>>,
    has_ended: AtomicBool,
    /// The bits `DESTROYS` and `TAKEN`.
    destruction: AtomicU8,
    /// While its processes are being killed, none of its calls goes through.
    pub(in crate::fence) is_being_ended: AtomicBool,
}

impl Job {
    pub fn whole_run(command: Vec<OsString>) -> Self {
        Self::new(0, SystemTime::now(), None, command)
    }

    pub(super) fn new(
        number: u64,
        started: SystemTime,
        leader: Option<i32>,
        command: Vec<OsString>,
    ) -> Self {
        let commands = Mutex::new(if command.is_empty() { Vec::new() } else { vec![command] });
        Self {
            number,
            started,
            leader,
            commands,
            session: Mutex::default(),
            has_ended: AtomicBool::new(false),
            destruction: AtomicU8::new(0),
            is_being_ended: AtomicBool::new(false),
        }
    }

    pub fn is_whole_run(&self) -> bool {
        self.number == 0
    }

    /// The command as a person would know it. A shell does not show the line that was typed, so that
    /// is put together from the commands in it that have caused an event.
    pub fn command(&self) -> Vec<OsString> {
        match &self.commands()[..] {
            [] if self.number > 0 && self.leader.is_none() => {
                vec!["/bin/sh".into(), "-c".into(), BUILT_IN.into()]
            }
            [] => Vec::new(),
            [only] => only.clone(),
            several => {
                let quoted = |words: &Vec<OsString>| {
                    words.iter().map(text::quote).collect::<Vec<_>>().join(" ")
                };
                let line = several.iter().map(quoted).collect::<Vec<_>>().join("; ");
                vec!["/bin/sh".into(), "-c".into(), line.into()]
            }
        }
    }

    /// Processes that a job has put in the background can go on after this.
    pub fn has_ended(&self) -> bool {
        if self.leader.is_some_and(|pid| os::start_of(pid).is_none()) {
            self.end();
        }
        self.has_ended.load(Ordering::Relaxed)
    }

    pub fn leader(&self) -> Option<i32> {
        self.leader
    }

    pub fn session(&self) -> Option<AgentSession> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    pub fn set_session(&self, session: Option<AgentSession>) {
        *self.session.lock().unwrap_or_else(PoisonError::into_inner) = session;
    }

    /// Undo has seen a call that can destroy content, so the job may end with a loss.
    pub fn note_destruction(&self) {
        self.destruction.fetch_or(DESTROYS, Ordering::Relaxed);
    }

    /// True once, after the first `note_destruction`.
    pub fn take_first_destruction(&self) -> bool {
        self.destruction
            .compare_exchange(DESTROYS, DESTROYS | TAKEN, Ordering::Relaxed, Ordering::Relaxed)
            .is_ok()
    }

    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }

    pub(super) fn add_command(&self, words: Vec<OsString>) {
        let mut commands = self.commands();
        if commands.len() < MOST_NAMED && !commands.contains(&words) {
            commands.push(words);
        }
    }

    fn commands(&self) -> MutexGuard<'_, Vec<Vec<OsString>>> {
        self.commands.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
