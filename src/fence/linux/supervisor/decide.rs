//! Step 3: asks the rules, and turns their verdict into a response and an event.
//!
//! The rules say what is refused. This step adds what is particular to Linux: which errno the caller
//! gets, whether Landlock will refuse by itself, and whether the call would have failed anyway.

use super::caller::Caller;
use super::decision::{Decision, Response, blindly};
use super::facts::LiveFacts;
use super::judge::Judge;
use super::request::{CallRequest, Other, Resolved, Unresolved};
use super::sockets::is_dead;
use crate::fence::events::Target;
use crate::fence::linux::calls::MachineOp;
use crate::rules::{Action, GrantKind, Operation, Rule, is_abstract};
use crate::sys::linux::proc;
use nix::errno::Errno;
use nix::unistd::Pid;
use std::path::PathBuf;
use std::sync::atomic::Ordering;

impl Judge {
    pub(super) fn decide(&self, request: Resolved, caller: &Caller) -> Decision {
        let facts = &LiveFacts { judge: self, caller };
        match request {
            CallRequest::Files(ops, detail) => self.decide_files(ops, detail, facts),
            CallRequest::Read(path, flags) => self.decide_read(path, flags, facts),
            CallRequest::Connect(Ok(socket)) => self.decide_connection(socket, facts),
            CallRequest::Process(op, Ok(aim)) => self.decide_process(op, aim, facts),
            CallRequest::Connect(Err(Unresolved::Fails(errno)))
            | CallRequest::Process(_, Err(Unresolved::Fails(errno))) => {
                Response::Fail(errno).quietly()
            }
            CallRequest::Connect(Err(Unresolved::Nameless)) => Response::Continue.quietly(),
            // Refusing would take the network from it too.
            CallRequest::Connect(Err(_)) => blindly(true, Action::Connect, ""),
            CallRequest::Process(_, Err(_)) => blindly(
                self.features.signals,
                Action::Signal,
                "a process that could not be identified",
            ),
            CallRequest::Other(other) => self.decide_other(other, caller),
        }
    }

    fn decide_connection(&self, socket: PathBuf, facts: &LiveFacts) -> Decision {
        let verdict = self.rules.judge(Operation::Path(Action::Connect, &socket), facts);
        let Some(rule) = verdict.refusal() else { return Response::Continue.quietly() };
        let (kernel_refuses, errno) = if is_abstract(&socket) {
            (self.features.abstract_sockets, Errno::EPERM)
        } else if is_dead(&socket) {
            // Programs wait for this error before they replace a file that a server left behind.
            return Response::Fail(Errno::ECONNREFUSED).quietly();
        } else {
            let mut trees = self.rules.grants.iter().filter(|grant| grant.kind == GrantKind::Tree);
            (
                self.features.sockets
                    && self.rules.learning.is_none()
                    && !trees.any(|tree| socket.starts_with(&tree.path)),
                Errno::EACCES,
            )
        };
        let response = if kernel_refuses { Response::Continue } else { Response::Fail(errno) };
        response.denying(Action::Connect, Target::Path(socket), rule)
    }

    fn decide_other(&self, other: Other, caller: &Caller) -> Decision {
        let refusal = Response::Fail(Errno::EPERM);
        match other {
            Other::Harmless => Response::Continue.quietly(),
            Other::Fails(errno) => Response::Fail(errno).quietly(),
            Other::Machine(MachineOp::Mount) if caller.has_own_users() => {
                refusal.denying(Action::Sandbox, Target::own_sandbox(), Rule::Nesting)
            }
            // Anybody but root would have been refused anyway.
            Other::Machine(_) if caller.user().id != 0 => refusal.quietly(),
            Other::Machine(op) => refusal.denying(
                Action::System,
                Target::Other(op.describe().to_owned()),
                Rule::System,
            ),
            Other::Type => refusal.denying(Action::Type, Target::terminal_input(), Rule::Terminal),
            // The kernel allows one listener, and says EBUSY.
            Other::Listener => {
                let target = Target::Other("a seccomp listener of its own".to_owned());
                Response::Continue.denying(Action::Sandbox, target, Rule::Listener)
            }
            // The monitor's child is the shell itself, and not an editor that it has started.
            Other::TakeTerminal { sets_modes }
                if proc::Stat::of(caller.thread)
                    .is_some_and(|at| at.parent == Pid::this().as_raw()) =>
            {
                Response::Prompt { sets_modes }.quietly()
            }
            Other::TakeTerminal { .. } => Response::Continue.quietly(),
            // Nothing would keep a hidden file from a program whose calls cannot be read.
            Other::HideMemory => Response::Return(0).quietly(),
            Other::RestrictSelf => Response::EnterDomain.quietly(),
            Other::Chroot => {
                self.has_seen_chroot.store(true, Ordering::Relaxed);
                Response::Continue.quietly()
            }
            Other::Control { question, text, room } => {
                Response::Control { question, text, room }.quietly()
            }
        }
    }
}
