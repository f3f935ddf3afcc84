//! Puts cards and losses into the output of an agent's tool, since the model never sees fenced's own.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::card;
use super::tool_output::{LONGEST, ToolOutput, read_by_agent};
use crate::config::{Leftovers, Policy};
use crate::fence::events::{Denial, Job, Limit, Observer, Outcome, PendingCall, Progress};
use crate::rules::Action;
use crate::sys::descriptors::can_print_now;
use crate::sys::os;
use crate::text;

/// Seals the records of the jobs that have ended, and returns the lines about their losses.
pub type TakeLosses = Arc<dyn Fn() -> Vec<String> + Send + Sync>;

pub struct AgentNotice {
    policy: Arc<Policy>,
    take_losses: TakeLosses,
    /// Each tool is told of its first block only.
    last_tool: AtomicI32,
    /// The tools that are to be held at their exit, each with the text that has to wait until then.
    held: Arc<Mutex<HashMap<i32, String>>>,
    /// After this, only kept background jobs are left, and fenced has no stderr.
    is_finished: AtomicBool,
}

impl AgentNotice {
    /// `None` unless the command is an agent, or can leave jobs in the background.
    pub fn new(policy: &Arc<Policy>, take_losses: TakeLosses) -> Option<Self> {
        let is_needed = policy.agent().is_some() || policy.run.leftovers.value == Leftovers::Keep;
        let (last_tool, held, is_finished) = Default::default();
        is_needed.then(|| Self {
            policy: policy.clone(),
            take_losses,
            last_tool,
            held,
            is_finished,
        })
    }

    /// Holds the tool at its exit, and then adds `waiting` and its job's loss to its output.
    fn tell_at_exit(&self, tool: i32, job: &Arc<Job>, waiting: &str) {
        let mut held = lock(&self.held);
        if let Some(earlier) = held.get_mut(&tool) {
            return earlier.push_str(waiting);
        }
        // A program of the project's may be built with a sanitizer, and those fail when they are traced.
        let policy = self.policy.clone();
        let may_trace =
            move || os::executable(tool).is_some_and(|file| !policy.allows(Action::Write, &file));
        // Some programs close their output before they exit, so it is opened now.
        let (true, Some(output)) = (may_trace(), ToolOutput::of(tool, &self.policy)) else {
            return;
        };
        let socket = match output {
            ToolOutput::Open(_) => None,
            ToolOutput::OutOfReach(fd) if os::CAN_INJECT => Some(fd),
            ToolOutput::OutOfReach(_) => return,
        };
        let (all, job, take_losses) = (self.held.clone(), job.clone(), self.take_losses.clone());
        let last_words = move || {
            let mut words = lock(&all).remove(&tool).unwrap_or_default();
            if job.leader() == Some(tool) {
                job.end();
            }
            for line in take_losses() {
                if can_print_now() {
                    text::say(&line);
                }
                let line = format!("fenced: {}\n", text::inert(line));
                if words.len() + line.len() <= LONGEST {
                    words += &line;
                }
            }
            output.write(&words);
            words.into_bytes()
        };
        if os::hold_exit(tool, socket, may_trace, last_words) {
            held.insert(tool, waiting.to_owned());
        }
    }
}

impl Observer for AgentNotice {
    fn denied(&self, denial: &Denial) {
        let (Some(pid), false, Some(_)) = (denial.pid, denial.is_noise, self.policy.agent()) else {
            return;
        };
        let tool = os::lineage(pid).into_iter().rev().find(|&pid| read_by_agent(pid).is_some());
        let Some(tool) = tool.filter(|&tool| self.last_tool.swap(tool, Ordering::Relaxed) != tool)
        else {
            return;
        };
        let Some(card) = card::for_first_block(denial, &self.policy) else { return };
        match ToolOutput::of(tool, &self.policy) {
            Some(ToolOutput::OutOfReach(_)) if card.len() <= LONGEST => {
                self.tell_at_exit(tool, &denial.job, &card)
            }
            output => output.iter().for_each(|output| output.write(&card)),
        }
    }

    /// Undo has seen the call already. A job that has destroyed nothing is never traced.
    fn before_change(&self, call: &PendingCall) -> Progress {
        if self.policy.agent().is_some()
            && call.job.take_first_destruction()
            && let Some(tool) = call.job.leader()
        {
            self.tell_at_exit(tool, call.job, "");
        }
        Progress::Done
    }

    fn limit_reached(&self, limit: &Limit, first_process: Option<i32>) {
        let is_tool = self.policy.agent().is_some() && !limit.job.is_whole_run();
        if let Some(process) = first_process
            && (is_tool || self.is_finished.load(Ordering::Relaxed))
            && let Some(output) = ToolOutput::of(process, &self.policy)
            && let Some(card) = card::for_limit(limit, &self.policy)
        {
            output.write(&card);
        }
    }

    fn finished(&self, _: &Outcome) {
        self.is_finished.store(true, Ordering::Relaxed);
    }
}

fn lock(held: &Mutex<HashMap<i32, String>>) -> MutexGuard<'_, HashMap<i32, String>> {
    held.lock().unwrap_or_else(PoisonError::into_inner)
}
