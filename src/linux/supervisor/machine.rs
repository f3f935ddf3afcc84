//! Rules on calls that reach past files and processes.

use nix::errno::Errno;

use super::caller::Caller;
use super::{Answer, Supervisor};
use crate::linux::calls::MOUNT;
use crate::policy::{Action, Rule};
use crate::report::Target;

/// The `adjtimex` modes that only read: none, and ADJ_OFFSET_SS_READ.
const READING_MODES: [i32; 2] = [0, 0xa001];

impl Supervisor {
    pub(super) fn refuse_machine(&self, what: &str, caller: &Caller) -> Answer {
        if what == MOUNT && caller.has_own_users() {
            let target = Target::Other(Rule::OWN_SANDBOX.to_owned());
            self.record(caller, Action::Sandbox, target, Rule::Nesting);
        } else if caller.user() == 0 {
            // Anybody else would have been refused anyway.
            self.record(caller, Action::System, Target::Other(what.to_owned()), Rule::System);
        }
        Answer::Fail(Errno::EPERM)
    }

    pub(super) fn judge_clock(&self, argument: usize, caller: &Caller) -> Answer {
        match caller.words(argument) {
            Ok([modes]) if !READING_MODES.contains(&modes) => {
                self.refuse_machine("adjust the clock", caller)
            }
            // The command has no CAP_SYS_TIME, so the kernel has the last word.
            _ => Answer::Proceed,
        }
    }

    pub(super) fn refuse_typing(&self, caller: &Caller) -> Answer {
        self.record(
            caller,
            Action::Type,
            Target::Other(Rule::TERMINAL_INPUT.to_owned()),
            Rule::Terminal,
        );
        Answer::Fail(Errno::EPERM)
    }

    pub(super) fn refuse_listener(&self, caller: &Caller) -> Answer {
        // libseccomp tests for the feature by passing no program.
        if caller.pointer(2) != 0 {
            let target = Target::Other("a seccomp listener of its own".to_owned());
            self.record(caller, Action::Sandbox, target, Rule::Listener);
        }
        // The kernel allows one listener, and says EBUSY.
        Answer::Proceed
    }
}
