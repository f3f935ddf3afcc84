//! Whether a run has a supervisor, and if not, why.

use super::{outer, proc, supervisor};
use crate::launch::Strictness;
use crate::undo::Method;

pub enum Watch {
    Supervised,
    /// `--kernel-only`.
    Declined,
    /// An outer fence has the supervisor.
    Nested,
    Impossible(&'static str),
}

impl Watch {
    pub fn choose(strictness: Strictness, has_filter: bool) -> Self {
        if outer::is_supervised() {
            Self::Nested
        } else if strictness.kernel_only {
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

    pub fn undo_method(&self) -> Method {
        match self {
            Self::Supervised => Method::JustInTime(proc::files_being_written),
            Self::Declined => Method::Impossible("--kernel-only switches it off"),
            Self::Nested => Method::Impossible("the outer fence has it, and records for both"),
            Self::Impossible(why) => Method::Impossible(why),
        }
    }
}
