//! Whether a run has a supervisor.

use super::supervisor;
use crate::fence::EnforcementOptions;
use crate::fence::events::ChangeEvents;
use crate::sys::linux::{proc, seccomp};

/// Whether a run has a supervisor, and if not, why.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SupervisorMode {
    Supervised,
    /// `--kernel-only`.
    Declined,
    /// An outer fence has the supervisor.
    Nested,
    Impossible(&'static str),
}

impl SupervisorMode {
    pub fn choose(options: EnforcementOptions, has_filter: bool) -> Self {
        if seccomp::control_call(0, c"", &mut []) == Ok(1) {
            Self::Nested
        } else if options.kernel_only {
            Self::Declined
        } else if !has_filter {
            Self::Impossible("this kernel has no seccomp filters")
        } else if !proc::is_ours() {
            Self::Impossible("/proc is not mounted for this PID namespace")
        } else if !supervisor::may_read_children() {
            Self::Impossible("this system forbids reading the command's memory")
        } else {
            Self::Supervised
        }
    }

    pub fn change_events(self) -> ChangeEvents {
        match self.why_unsupervised() {
            None => ChangeEvents::Sent,
            Some(_) if self == Self::Nested => ChangeEvents::SentToOuterFence,
            Some(why) => ChangeEvents::Unavailable(why),
        }
    }

    /// Words that follow "it needs the supervisor, but".
    pub fn why_unsupervised(self) -> Option<&'static str> {
        match self {
            Self::Supervised => None,
            Self::Declined => Some("--kernel-only switches it off"),
            Self::Nested => Some("the outer fence has it"),
            Self::Impossible(why) => Some(why),
        }
    }
}
