//! Answers the filter's notifications. Only `names` ever acts for the command.

mod caller;
mod crew;
mod decode;
mod files;
mod git;
mod handover;
mod keeping;
mod locate;
mod machine;
mod names;
mod processes;
mod questions;
mod recent;
mod sockets;
mod telling;
mod terminals;

use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{Arc, OnceLock};

use caller::Caller;
pub use caller::may_read_children;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;
pub use processes::keepers_name;

use super::calls::{self, Call, FileCall, Links, Place, request};
use super::landlock::Powers;
use super::os::Listener;
use super::proc;
use crate::error::{Context, Result};
use crate::launch::Evidence;
use crate::launch::os::signals;
use crate::policy::{Action, Reach, Rule};
use crate::report::{Block, Target};

struct Supervisor {
    listener: Arc<Listener>,
    /// Whether a received call is safe from signals until it is answered.
    holds_calls: bool,
    powers: Powers,
    evidence: Arc<Evidence>,
    /// Until some process calls `chroot`, `/` means the same to all of them.
    seen_chroot: AtomicBool,
    has_names: bool,
    made: sockets::Made,
    /// The agent's tool that last got a card.
    told: AtomicI32,
    aliases: OnceLock<files::Aliases>,
    crew: crew::Crew,
}

enum Answer {
    /// The kernel carries the call out, subject to Landlock.
    Proceed,
    Fail(Errno),
    Return(i64),
    /// It has been answered, or another thread will.
    Later,
    /// Succeeds, by sending this signal to these processes only.
    Deliver(i32, Vec<i32>),
}

pub fn start(
    listener: OwnedFd,
    holds_calls: bool,
    powers: Powers,
    evidence: Arc<Evidence>,
) -> Result<()> {
    let listener = Arc::new(Listener(listener));
    listener.prefer_same_cpu(true);
    let (seen_chroot, made, told, aliases, crew) = Default::default();
    let has_names = evidence.policy.grants.iter().any(|grant| grant.reach == Reach::Names);
    let supervisor = Supervisor {
        listener,
        holds_calls,
        powers,
        evidence,
        seen_chroot,
        has_names,
        made,
        told,
        aliases,
        crew,
    };
    Arc::new(supervisor).add_thread().context("cannot start the supervisor")
}

impl Supervisor {
    fn serve(self: Arc<Self>) {
        let mut handover = handover::Handover::default();
        loop {
            let notification = match self.listener.receive() {
                Ok(notification) => notification,
                // The caller was interrupted or killed before we got to it.
                Err(Errno::EINTR | Errno::ENOENT) if !self.polls(PollFlags::POLLHUP) => continue,
                Err(_) => return,
            };
            self.begin_call();
            let caller = Caller::new(&notification);
            let answer = match calls::numbered(notification.data.nr as u32, caller.is_32_bit) {
                Some(call) => self.decide(call, &caller),
                None => Answer::Fail(Errno::ENOSYS),
            };
            let competes = |other| {
                self.polls(PollFlags::POLLIN)
                    || proc::Stat::of(other).is_some_and(|at| at.is_runnable)
            };
            if let Some(shares) = handover.after_call(caller.thread, competes) {
                self.listener.prefer_same_cpu(shares);
            }
            // When the run is being stopped, callers wait for their SIGKILL.
            if !self.evidence.demands_stop() {
                self.reply(&caller, answer);
            }
            if !self.end_call() {
                return;
            }
        }
    }

    fn decide(&self, call: Call, caller: &Caller) -> Answer {
        match call {
            Call::File(call) => self.judge_file_call(call, caller),
            Call::Process(call) => self.judge_process_call(call, caller),
            Call::Ioctl => match caller.int(1) as u32 {
                asked if request::TYPE.contains(&asked) => self.refuse_typing(caller),
                asked if request::HANG_UP.contains(&asked) => {
                    self.refuse_machine("hang up a terminal", caller)
                }
                asked if request::SET_OWNER.contains(&asked) => self.judge_owner_in_memory(caller),
                _ => self.judge_file_call(
                    FileCall::Metadata(Action::Flags, Place::Descriptor, Links::Follow),
                    caller,
                ),
            },
            Call::Connect(address) => self.judge_connection(address, caller),
            Call::Machine(what) => self.refuse_machine(what, caller),
            Call::AdjustClock(argument) => self.judge_clock(argument, caller),
            Call::Seccomp => self.refuse_listener(caller),
            Call::Prctl => self.answer_question(caller),
            Call::Chroot => {
                self.seen_chroot.store(true, Ordering::Relaxed);
                Answer::Proceed
            }
            Call::Absent => Answer::Fail(Errno::ENOSYS),
        }
    }

    fn locator<'a>(&self, caller: &'a Caller) -> locate::Locator<'a> {
        let may_be_chrooted = self.seen_chroot.load(Ordering::Relaxed);
        locate::Locator { caller, may_be_chrooted, saw_absence: false.into() }
    }

    fn reply(&self, caller: &Caller, answer: Answer) {
        let respond = |result| self.listener.settle(caller.id, result);
        match answer {
            Answer::Proceed => self.listener.proceed(caller.id),
            Answer::Fail(errno) => respond(Err(errno)),
            Answer::Return(value) => respond(Ok(value)),
            Answer::Later => {}
            Answer::Deliver(signal, members) => {
                // A caller that can be interrupted would restart the call for ever.
                if !self.holds_calls {
                    respond(Ok(0));
                }
                members.into_iter().for_each(|pid| signals::send(Pid::from_raw(pid), signal));
                if self.holds_calls {
                    respond(Ok(0));
                }
            }
        }
    }

    fn record(&self, caller: &Caller, action: Action, target: Target, rule: Rule) {
        let pid = caller.process();
        let program = proc::program(pid);
        let block = Block { action, target, rule, program };
        if self.listener.is_waiting(caller.id)
            && self.evidence.record(block.clone(), Some(pid))
            && self.evidence.policy.fences_an_agent()
        {
            self.tell_tool(block, pid);
        }
    }

    /// POLLIN: another call waits. POLLHUP: the last filtered process has gone.
    fn polls(&self, event: PollFlags) -> bool {
        let mut polled = [PollFd::new(self.listener.0.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut polled, PollTimeout::ZERO);
        polled[0].revents().is_some_and(|events| events.contains(event))
    }
}
