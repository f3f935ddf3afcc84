//! Rules on calls that signal or restrain other processes.

use nix::errno::Errno;

use super::caller::{Caller, Unresolved};
use super::{Answer, Supervisor};
use crate::linux::calls::ProcessCall;
use crate::linux::proc::{self, Fields, Stat};
use crate::policy::{Action, Policy, Rule, key_of};
use crate::report::{Target, signal_name};
use crate::text;

const PIDFD_SIGNAL_PROCESS_GROUP: i32 = 4;
const F_OWNER_PGRP: i32 = 2;

/// Whom a call is aimed at.
#[derive(Clone, Copy)]
enum Aim {
    Process(i32),
    Group(i32),
    Everyone,
    /// Only processes that are certainly inside, or none.
    Inside,
}

#[derive(Clone, Copy)]
enum Deed {
    Signal(i32),
    /// Naming who gets SIGIO later.
    Own,
    Limit,
    Priority,
}

impl Supervisor {
    pub(super) fn judge_process_call(&self, call: ProcessCall, caller: &Caller) -> Answer {
        let first = caller.int(0);
        let (deed, aim) = match call {
            ProcessCall::Kill => {
                let aim = match first {
                    -1 => Aim::Everyone,
                    0 => own_group(caller),
                    _ => by_sign(first, caller),
                };
                (Deed::Signal(caller.int(1)), aim)
            }
            ProcessCall::Signal(signal) => {
                (Deed::Signal(caller.int(signal)), process(first, caller))
            }
            ProcessCall::PidfdSignal => match behind_pidfd(caller) {
                Some(aim) => (Deed::Signal(caller.int(1)), aim),
                None => return self.judge_unreadable(caller),
            },
            ProcessCall::Fcntl if caller.int(1) == libc::F_SETOWN => {
                (Deed::Own, by_sign(caller.int(2), caller))
            }
            ProcessCall::Fcntl => match caller.words(2) {
                Ok([F_OWNER_PGRP, group]) => (Deed::Own, by_sign(group.saturating_neg(), caller)),
                Ok([_, pid]) => (Deed::Own, process(pid, caller)),
                Err(why) => return self.judge_unresolved(&why, caller),
            },
            ProcessCall::Prlimit if caller.pointer(2) == 0 => return Answer::Proceed,
            ProcessCall::Prlimit => (Deed::Limit, process(first, caller)),
            ProcessCall::Schedule => (Deed::Priority, process(first, caller)),
            ProcessCall::Priority(one_process) => {
                let aim = match (first.wrapping_sub(one_process), caller.int(1)) {
                    (0, pid) => process(pid, caller),
                    (1, 0) => own_group(caller),
                    (1, group) => by_sign(group.saturating_neg(), caller),
                    (2, _) => Aim::Everyone,
                    _ => Aim::Inside,
                };
                (Deed::Priority, aim)
            }
        };
        self.judge_deed(deed, aim, caller)
    }

    /// The `ioctl` spelling of F_SETOWN.
    pub(super) fn judge_owner_in_memory(&self, caller: &Caller) -> Answer {
        match caller.words(2) {
            Ok([owner]) => self.judge_deed(Deed::Own, by_sign(owner, caller), caller),
            Err(why) => self.judge_unresolved(&why, caller),
        }
    }

    fn judge_deed(&self, deed: Deed, aim: Aim, caller: &Caller) -> Answer {
        let scoped = self.powers.signals;
        let (whom, outsider) = match aim {
            Aim::Inside => return Answer::Proceed,
            Aim::Everyone if matches!(deed, Deed::Priority) => {
                ("every process of a user".to_owned(), None)
            }
            Aim::Everyone => ("every process (pid -1)".to_owned(), None),
            Aim::Process(pid) => match self.is_inside(pid) {
                Some(true) => return Answer::Proceed,
                // /proc may be hiding another user's process, so the kernel is asked.
                None => return Answer::Fail(exists(pid)),
                Some(false) => {
                    (format!("{} (pid {pid})", text::inert(proc::program(pid))), Some(pid))
                }
            },
            Aim::Group(group) => {
                let (inside, outside) = self.members(group);
                match (deed, inside.is_empty(), outside.first()) {
                    (_, true, None) => return Answer::Fail(exists(-group)),
                    // Group 0 is one that reaches beyond this PID namespace.
                    (_, false, None) if group > 0 => return Answer::Proceed,
                    (Deed::Signal(_) | Deed::Own, false, _) if scoped => return Answer::Proceed,
                    (Deed::Signal(signal), false, _) => return deliver(signal, inside, caller),
                    (_, _, first) => (format!("process group {group}"), first.copied()),
                }
            }
        };
        let (action, words) = match deed {
            Deed::Signal(signal) => (Action::Signal, format!("{} to {whom}", signal_name(signal))),
            Deed::Own => (Action::Signal, format!("SIGIO to {whom}")),
            Deed::Limit => (Action::Limit, whom),
            Deed::Priority => (Action::Priority, whom),
        };
        // Signal 0 only asks whether a process exists, and EPERM says that it does.
        if !matches!(deed, Deed::Signal(0)) && outsider.is_none_or(|pid| may_reach(caller, pid)) {
            self.record(caller, action, Target::Other(words), Rule::Outside);
        }
        Answer::Fail(Errno::EPERM)
    }

    /// `None` if there is no such process.
    pub(super) fn is_inside(&self, pid: i32) -> Option<bool> {
        let policy = &self.evidence.policy;
        proc::is_below(pid, |above| policy.is_shell && above.name == *keepers_name(policy))
    }

    /// The pids in a group: those inside the fence, and the rest.
    fn members(&self, group: i32) -> (Vec<i32>, Vec<i32>) {
        let (mut inside, mut outside) = (Vec::new(), Vec::new());
        for process in Stat::all().into_iter().filter(|process| process.group == group) {
            match self.is_inside(process.pid) {
                Some(true) => inside.push(process.pid),
                Some(false) => outside.push(process.pid),
                None => {}
            }
        }
        (inside, outside)
    }

    fn judge_unresolved(&self, why: &Unresolved, caller: &Caller) -> Answer {
        match why {
            Unresolved::Fails(errno) => Answer::Fail(*errno),
            _ => self.judge_unreadable(caller),
        }
    }

    fn judge_unreadable(&self, caller: &Caller) -> Answer {
        self.evidence.missed();
        if self.powers.signals {
            return Answer::Proceed;
        }
        let target = Target::Other("a process that could not be identified".to_owned());
        self.record(caller, Action::Signal, target, Rule::Unreadable);
        Answer::Fail(Errno::EPERM)
    }
}

/// In a PID namespace made inside the fence, every pid that can be named is inside.
fn process(pid: i32, caller: &Caller) -> Aim {
    if pid <= 0 || pid == caller.thread || caller.has_own_pids() {
        Aim::Inside
    } else {
        Aim::Process(pid)
    }
}

fn by_sign(id: i32, caller: &Caller) -> Aim {
    if id < 0 && !caller.has_own_pids() {
        Aim::Group(id.saturating_neg())
    } else {
        process(id, caller)
    }
}

fn own_group(caller: &Caller) -> Aim {
    Stat::of(caller.thread).map_or(Aim::Inside, |process| Aim::Group(process.group))
}

/// `None` if the caller's descriptors cannot be read.
fn behind_pidfd(caller: &Caller) -> Option<Aim> {
    let (fd, to_group) = (caller.int(0), caller.int(3) & PIDFD_SIGNAL_PROCESS_GROUP != 0);
    let link = match std::fs::read_link(format!("/proc/{}/fd/{fd}", caller.thread)) {
        Ok(link) => link,
        // Negative numbers name the caller itself; anything else is not open.
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
            return Some(if to_group { own_group(caller) } else { Aim::Inside });
        }
        Err(_) => return None,
    };
    // A descriptor of /proc/PID serves as a pidfd too.
    let pid = Fields::read(caller.thread, &format!("fdinfo/{fd}"))?
        .number("Pid", 0)
        .or_else(|| link.file_name()?.to_str()?.parse().ok());
    Some(match pid {
        // The process lives beyond this PID namespace, which the kernel refuses; or it has gone.
        None | Some(..=0) => Aim::Inside,
        Some(pid) if to_group => Aim::Group(pid),
        Some(pid) => Aim::Process(pid),
    })
}

/// What the keepers of one root's `fenced-shell` call themselves, and so know each other by.
pub fn keepers_name(policy: &Policy) -> String {
    format!("fenced:{}", &key_of(policy.root())[8..])
}

fn deliver(signal: i32, mut members: Vec<i32>, caller: &Caller) -> Answer {
    if !(0..=libc::SIGRTMAX()).contains(&signal) {
        return Answer::Fail(Errno::EINVAL);
    }
    members.retain(|&pid| may_reach(caller, pid));
    // The caller comes last, since its death may start the end of the run.
    members.sort_by_key(|&pid| pid == caller.process());
    Answer::Deliver(signal, members)
}

/// The error for a target that /proc does not show.
fn exists(target: i32) -> Errno {
    match nix::sys::signal::kill(nix::unistd::Pid::from_raw(target), None) {
        Err(Errno::ESRCH) => Errno::ESRCH,
        _ => Errno::EPERM,
    }
}

/// Whether ordinary permissions would have let the caller at the process.
fn may_reach(caller: &Caller, pid: i32) -> bool {
    let user = caller.user();
    let owns =
        |status: Fields| [0, 2].iter().any(|&column| status.number("Uid", column) == Some(user));
    user == 0 || Fields::read(pid, "status").is_some_and(owns)
}
