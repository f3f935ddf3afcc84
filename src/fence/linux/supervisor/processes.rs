//! Step 3 for calls that are aimed at a process.

use super::caller::Caller;
use super::decision::{Decision, Response};
use super::facts::LiveFacts;
use super::judge::Judge;
use crate::fence::events::{EVERY_PROCESS, Target};
use crate::rules::{Action, Aim, Operation, ProcessOp, Rule, Verdict};
use crate::sys::linux::proc;
use crate::sys::signals;
use crate::text;
use nix::errno::Errno;
use nix::unistd::Pid;

impl Judge {
    pub(super) fn decide_process(&self, op: ProcessOp, aim: Aim, facts: &LiveFacts) -> Decision {
        let caller = facts.caller;
        let outsider = match (self.rules.judge(Operation::Process(op, aim), facts), op) {
            (Verdict::NoSuchProcess, _) => return Response::Fail(missing_target(aim)).quietly(),
            // Landlock leaves the outsiders out by itself.
            (Verdict::OnlyTo { .. }, _) if self.features.signals => {
                return Response::Continue.quietly();
            }
            (Verdict::OnlyTo { inside, .. }, ProcessOp::Signal(signal)) => {
                return deliver(signal, inside, caller).quietly();
            }
            (Verdict::OnlyTo { outsider, .. } | Verdict::ForeignProcess(outsider), _) => outsider,
            (_, ProcessOp::Signal(signal)) => return to_insider(signal, aim, caller).quietly(),
            _ => return Response::Continue.quietly(),
        };
        let refusal = Response::Fail(Errno::EPERM);
        // Signal 0 only asks whether a process exists, and EPERM says that it does.
        if op == ProcessOp::Signal(0) || outsider.is_some_and(|pid| !caller.may_signal(pid)) {
            return refusal.quietly();
        }
        let whom = match aim {
            Aim::Process(pid) => format!("{} (pid {pid})", text::inert(proc::program(pid))),
            Aim::Group(group) => format!("process group {group}"),
            _ if op == ProcessOp::Priority => "every process of a user".to_owned(),
            _ => EVERY_PROCESS.to_owned(),
        };
        let (action, words) = match op {
            ProcessOp::Signal(signal) => {
                (Action::Signal, format!("{} to {whom}", signals::name(signal)))
            }
            ProcessOp::SetOwner => (Action::Signal, format!("SIGIO to {whom}")),
            ProcessOp::Limit => (Action::Limit, whom),
            ProcessOp::Priority => (Action::Priority, whom),
        };
        refusal.denying(action, Target::Other(words), Rule::Outside)
    }
}

/// A child's death interrupts its parent's next call, if that is still waiting for the supervisor. So the
/// supervisor sends a signal that kills a child, and answers once the child has died.
fn to_insider(signal: i32, aim: Aim, caller: &Caller) -> Response {
    const FATAL: [i32; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGKILL, libc::SIGTERM];
    let Aim::Process(child) = aim else { return Response::Continue };
    let is_child = || proc::Stat::of(child).is_some_and(|at| at.parent == caller.process());
    // A child that handles the signal could see who has sent it.
    let would_die = || {
        let Some(status) = proc::Fields::read(child, "status") else { return false };
        let has_signal = |mask: &str| {
            u64::from_str_radix(mask, 16).is_ok_and(|mask| mask >> (signal - 1) & 1 == 1)
        };
        ["SigCgt", "SigIgn", "SigBlk"].iter().all(|set| !status.words(set).any(has_signal))
    };
    if FATAL.contains(&signal) && is_child() && caller.may_signal(child) && would_die() {
        return Response::KillChild { signal, child };
    }
    Response::Continue
}

fn deliver(signal: i32, mut members: Vec<i32>, caller: &Caller) -> Response {
    if !(0..=libc::SIGRTMAX()).contains(&signal) {
        return Response::Fail(Errno::EINVAL);
    }
    members.retain(|&pid| caller.may_signal(pid));
    // The caller comes last, since its death may start the end of the run.
    members.sort_by_key(|&pid| pid == caller.process());
    Response::Deliver(signal, members)
}

/// /proc may be hiding another user's process, so the kernel is asked with signal 0.
fn missing_target(aim: Aim) -> Errno {
    let target = match aim {
        Aim::Process(pid) => pid,
        Aim::Group(group) => -group,
        _ => return Errno::ESRCH,
    };
    match nix::sys::signal::kill(Pid::from_raw(target), None) {
        Err(Errno::ESRCH) => Errno::ESRCH,
        _ => Errno::EPERM,
    }
}
