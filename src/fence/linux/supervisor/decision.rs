//! What step 3 hands to step 4.

use std::path::PathBuf;

use nix::errno::Errno;

use super::broker::NameOp;
use super::network::SocketOp;
use crate::fence::events::{FsOp, Target, is_refused_in_audit};
use crate::rules::{Action, Rule};

#[derive(Debug, PartialEq)]
pub struct Decision {
    pub response: Response,
    pub denial: Option<(Action, Target, Rule)>,
    /// The call could not be judged, so a block may go unseen.
    pub is_blind: bool,
}

#[derive(Debug, PartialEq)]
pub enum Response {
    /// The kernel carries the call out, subject to Landlock.
    Continue,
    /// The same, once the observers have seen the change.
    Change {
        op: FsOp,
        is_absent: bool,
    },
    Fail(Errno),
    /// The same, also in an audit.
    Withhold(Errno),
    /// The same for the delete of a folder outside, which fails without the fence too.
    FailToDelete(PathBuf, Errno),
    /// Succeeds without the kernel doing anything.
    Return(i64),
    /// Succeeds, by sending this signal to these processes only.
    Deliver(i32, Vec<i32>),
    /// Succeeds, by sending a child of the caller a signal that kills it.
    KillChild {
        signal: i32,
        child: i32,
    },
    Broker(PathBuf, NameOp),
    /// The supervisor makes the call itself.
    Socket(SocketOp),
    /// Succeeds, by making one of `Rules::makeable`.
    MakeFolder(PathBuf),
    /// Succeeds, and leaves the file as it is. With an open's flags, the caller gets a scratch file.
    Reinstall(PathBuf, Option<i32>),
    /// Succeeds, with a file of this content in the place of a hidden one. Holds the flags of the open.
    Substitute(String, i32),
    /// Continues, once emulated calls are subject to the Landlock domain that the caller enters.
    EnterDomain,
    /// Continues, once the observers know that the shell's prompt comes next.
    Prompt {
        sets_modes: bool,
    },
    Control {
        question: u32,
        text: Vec<u8>,
        room: u64,
    },
}

impl Response {
    pub(super) fn quietly(self) -> Decision {
        Decision { response: self, denial: None, is_blind: false }
    }

    pub(super) fn denying(self, action: Action, target: Target, rule: Rule) -> Decision {
        Decision { denial: Some((action, target, rule)), ..self.quietly() }
    }
}

impl Decision {
    /// The same block, with the call let through, unless no build can need it.
    pub(super) fn audited(mut self) -> Self {
        self.denial.take_if(|(.., rule)| *rule == Rule::Unreadable);
        let is_refused = self
            .denial
            .as_ref()
            .is_some_and(|(action, target, _)| is_refused_in_audit(*action, target));
        self.response = match self.response {
            Response::Socket(op) if op.only_observes() => Response::Socket(op),
            Response::Fail(_) if !is_refused => Response::Continue,
            Response::Socket(_)
            | Response::Deliver(..)
            | Response::Broker(..)
            | Response::MakeFolder(_)
            | Response::Substitute(..) => Response::Continue,
            other => other,
        };
        self
    }
}

/// For a call whose target cannot be read: Landlock judges what it covers, and the rest is refused.
pub(super) fn blindly(may_continue: bool, action: Action, what: &str) -> Decision {
    let decision = if may_continue {
        Response::Continue.quietly()
    } else {
        Response::Fail(Errno::EPERM).denying(
            action,
            Target::Other(what.to_owned()),
            Rule::Unreadable,
        )
    };
    Decision { is_blind: true, ..decision }
}
