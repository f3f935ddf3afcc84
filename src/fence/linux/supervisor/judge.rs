//! Step 3: asks the rules, and turns their verdict into a response and an event.
//!
//! The rules say what is refused. This step adds what is particular to Linux: which errno the caller
//! gets, whether Landlock will refuse by itself, and whether the call would have failed anyway.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use std::time::SystemTime;

use nix::errno::Errno;
use nix::unistd::Pid;

use super::broker::{Brokers, NameOp};
use super::caller::Caller;
use super::facts::LiveFacts;
use super::network::SocketOp;
use super::reads::{HiddenFiles, identity};
use super::reinstalls::{Reinstalls, is_by_installer};
use super::request::{CallRequest, Detail, Other, PathOp, Resolved, Unresolved};
use super::sockets::{OwnSockets, is_dead};
use crate::fence::events::{Effect, FsOp, Learner, OnTarget, Target};
use crate::fence::linux::calls::MachineOp;
use crate::fence::linux::landlock::LandlockFeatures;
use crate::rules::{
    Action, Aim, GrantKind, Operation, ProcessOp, Rule, Rules, Verdict, is_abstract,
};
use crate::sys::linux::proc;
use crate::sys::paths::is_full_folder;
use crate::sys::precondition::{Precondition, check_replacement};
use crate::sys::signals;
use crate::text;

pub struct Judge {
    pub(super) rules: Arc<Rules>,
    pub(super) sockets: OwnSockets,
    pub(super) brokers: Brokers,
    pub(super) learner: Option<Arc<dyn Learner>>,
    pub(super) reinstalls: Reinstalls,
    /// The granted folders that the command takes to be missing: it removed them, or fenced made them.
    cleaned_away: Mutex<HashSet<PathBuf>>,
    pub(super) features: LandlockFeatures,
    hidden_files: HiddenFiles,
    pub(super) started: SystemTime,
    has_seen_chroot: AtomicBool,
    /// Each grant's device and inode. Landlock knows a grant by those, under any name.
    identities: OnceLock<Vec<((u64, u64), PathBuf)>>,
}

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
    /// Succeeds, with an empty file in the place of a hidden one. Holds the flags of the open.
    EmptyFile(i32),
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

impl Judge {
    pub fn new(
        rules: Arc<Rules>,
        features: LandlockFeatures,
        brokers: Brokers,
        learner: Option<Arc<dyn Learner>>,
    ) -> Self {
        let (sockets, reinstalls, has_seen_chroot, identities, hidden_files) = Default::default();
        let made = rules.grants.iter().filter(|grant| grant.is_made_for_run);
        let cleaned_away = Mutex::new(made.map(|grant| grant.path.clone()).collect());
        Self {
            rules,
            sockets,
            brokers,
            learner,
            reinstalls,
            cleaned_away,
            features,
            has_seen_chroot,
            identities,
            hidden_files,
            started: SystemTime::now(),
        }
    }

    pub(super) fn has_seen_chroot(&self) -> bool {
        self.has_seen_chroot.load(Ordering::Relaxed)
    }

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

    fn decide_files(
        &self,
        ops: Vec<PathOp<PathBuf>>,
        detail: Detail,
        facts: &LiveFacts,
    ) -> Decision {
        let (mut needs_broker, mut learned) = (true, Vec::new());
        for op in &ops {
            let path = match &op.path {
                Ok(path) => path,
                Err(Unresolved::Fails(errno)) => return Response::Fail(*errno).quietly(),
                Err(Unresolved::Unreadable) if detail == Detail::Bind => {
                    self.sockets.note_unseen_bind();
                    return Response::Continue.quietly();
                }
                Err(Unresolved::Unreadable) => {
                    let is_covered = self.landlock_covers(op.action) && !self.rules.hides_inside();
                    return blindly(is_covered, op.action, "a path that could not be read");
                }
                Err(Unresolved::Nameless) => {
                    needs_broker = false;
                    continue;
                }
            };
            match self.verdict(op.action, path, facts) {
                Verdict::Allowed(grant) => needs_broker &= grant.kind == GrantKind::Names,
                Verdict::Makeable => return Response::MakeFolder(path.clone()).quietly(),
                Verdict::Learned => {
                    needs_broker = false;
                    learned.push((op.action, path));
                }
                // So that `chmod -R` and `chown -R` get past what is already as they want it.
                Verdict::Protected(_) | Verdict::Hidden(_) if changes_nothing(detail, path) => {
                    return Response::Return(0).quietly();
                }
                verdict => {
                    let harmless = self.without_effect(op, path, &verdict, detail, facts.caller);
                    return harmless.map_or_else(
                        || self.refuse_file(op, path, &verdict, &ops, facts),
                        Response::quietly,
                    );
                }
            }
        }
        if let [source @ PathOp { path: Ok(from), .. }, end @ PathOp { path: Ok(to), .. }] =
            &ops[..]
        {
            let back = (end.needs == Precondition::Movable).then_some((source, to, from));
            for (op, from, to) in [(end, from, to)].into_iter().chain(back) {
                let verdict = self.rules.judge(Operation::Carry { from, to }, facts);
                if verdict.refusal().is_some() {
                    return self.refuse_file(op, to, &verdict, &ops, facts);
                }
            }
        }
        if let Some(learner) = &self.learner
            && !learned.is_empty()
            && self.unfenced_outcome(&ops, facts.caller.user().id).is_ok()
        {
            learned.into_iter().for_each(|(action, path)| learner.learn(action, path));
        }
        self.sockets.track(&ops, detail);
        let brokered = needs_broker.then(|| self.through_broker(&ops, detail)).flatten();
        brokered.or_else(|| as_change(ops, detail)).unwrap_or(Response::Continue).quietly()
    }

    /// For a refused call that can be answered as if it had been carried out.
    fn without_effect(
        &self,
        op: &PathOp<PathBuf>,
        path: &Path,
        verdict: &Verdict,
        detail: Detail,
        caller: &Caller,
    ) -> Option<Response> {
        let is_rmdir = op.needs == Precondition::RemovableFolder;
        if let Verdict::Protected(protection) = verdict {
            let flags = match (op.action, detail) {
                (Action::Write, Detail::Open { flags })
                    if flags & (libc::O_TRUNC | libc::O_EXCL) != 0 =>
                {
                    Some(flags)
                }
                (Action::Delete, _) if !is_rmdir => None,
                _ => return None,
            };
            return is_by_installer(protection, path, caller.process(), flags.is_none())
                .then(|| Response::Reinstall(path.to_owned(), flags));
        }
        // Landlock knows a grant by its inode, so a cache that is cleaned away has to stay, empty.
        let is_cache =
            || self.rules.grants.iter().any(|grant| grant.path == path && grant.is_removable());
        let cleaned = || self.cleaned_away.lock().unwrap_or_else(PoisonError::into_inner);
        let succeeds = match op.action {
            Action::Delete if is_rmdir && is_cache() && !is_full_folder(path) => {
                cleaned().insert(path.to_owned());
                true
            }
            Action::Mkdir => cleaned().remove(path),
            _ => false,
        };
        succeeds.then_some(Response::Return(0))
    }

    /// A path may reach a grant under another name, through a bind mount or a hard link.
    pub(super) fn verdict(&self, action: Action, path: &Path, facts: &LiveFacts) -> Verdict<'_> {
        let judge = |path| self.rules.judge(Operation::Path(action, path), facts);
        let verdict = judge(self.hidden_files.name_of(path, &self.rules).unwrap_or(path));
        let granted_name = matches!(verdict, Verdict::Outside).then(|| self.granted_name(path));
        granted_name.flatten().as_deref().map_or(verdict, judge)
    }

    fn granted_name(&self, path: &Path) -> Option<PathBuf> {
        let identities = self.identities.get_or_init(|| {
            let kinds = [GrantKind::Tree, GrantKind::File, GrantKind::Stream];
            let grants = self.rules.grants.iter().filter(|grant| kinds.contains(&grant.kind));
            grants.filter_map(|grant| Some((identity(&grant.path)?, grant.path.clone()))).collect()
        });
        path.ancestors().find_map(|above| {
            let found = identity(above)?;
            let (_, granted) = identities.iter().find(|(known, _)| *known == found)?;
            Some(granted.iter().chain(path.strip_prefix(above).ok()?).collect())
        })
    }

    fn refuse_file(
        &self,
        op: &PathOp<PathBuf>,
        path: &Path,
        verdict: &Verdict,
        all: &[PathOp<PathBuf>],
        facts: &LiveFacts,
    ) -> Decision {
        // Below a closed folder the caller gets where the supervisor cannot, so nothing is predicted.
        let folder = path.parent().unwrap_or(path).symlink_metadata();
        let can_predict = !folder.is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
        let user = facts.caller.user();
        if can_predict && let Err(errno) = user.run(|| self.unfenced_outcome(all, user.id)) {
            return Response::Fail(errno).quietly();
        }
        // Landlock's rule for /proc is wider than ours.
        let kernel_refuses = matches!(verdict, Verdict::Outside)
            && self.landlock_covers(op.action)
            && can_predict
            && !path.starts_with("/proc");
        let response = match op.action {
            _ if kernel_refuses => Response::Continue,
            // Landlock's answer too. Programs take it as the cue to copy instead.
            Action::Link if op.needs != Precondition::FreeName => Response::Fail(Errno::EXDEV),
            action if action.changes_metadata() => Response::Fail(Errno::EPERM),
            _ => Response::Fail(Errno::EACCES),
        };
        let rule = if self.rules.is_optional_write(path, facts) { None } else { verdict.refusal() };
        response.denying(op.action, Target::Path(path.to_owned()), rule.unwrap_or(Rule::Optional))
    }

    /// The error that the call would have met with no fence.
    fn unfenced_outcome(&self, ops: &[PathOp<PathBuf>], user: u32) -> Result<(), Errno> {
        if let [PathOp { path: Ok(from), .. }, end @ PathOp { path: Ok(to), .. }] = ops
            && end.needs == Precondition::ReplaceableName
        {
            check_replacement(from, to)?;
        }
        let mut devices = Vec::new();
        for op in ops {
            let path = match &op.path {
                Ok(path) => path,
                Err(Unresolved::Fails(errno)) => return Err(*errno),
                Err(_) => continue,
            };
            op.needs.check(path, user)?;
            if op.needs == Precondition::RemovableFolder && is_full_folder(path) {
                return Err(Errno::ENOTEMPTY);
            }
            devices.extend(path.parent().and_then(|at| at.metadata().ok()).map(|at| at.dev()));
        }
        if matches!(devices[..], [from, to] if from != to) { Err(Errno::EXDEV) } else { Ok(()) }
    }

    fn landlock_covers(&self, action: Action) -> bool {
        match action {
            _ if self.rules.learning.is_some() => false,
            Action::Truncate => self.features.truncation,
            _ => self.features.writes && !action.changes_metadata(),
        }
    }

    /// For an allowed call whose paths are all granted as `GrantKind::Names`.
    fn through_broker(&self, ops: &[PathOp<PathBuf>], detail: Detail) -> Option<Response> {
        let (first, path) = (ops.first()?, ops.first()?.path.clone().ok()?);
        let op = match (first.action, detail, ops.get(1)) {
            (Action::Mkdir, ..) => NameOp::Mkdir,
            (Action::Create, ..) => NameOp::Lock,
            (Action::Delete, ..) => {
                NameOp::Remove { is_folder: first.needs == Precondition::RemovableFolder }
            }
            (Action::Rename, _, Some(to)) if to.needs != Precondition::Movable => NameOp::Rename {
                to: to.path.clone().ok()?,
                replaces: to.needs == Precondition::ReplaceableName,
            },
            // Beside a hidden path a new file could not be read, so the old one is written in place.
            (Action::Write, ..) if !path.exists() && self.rules.leads_to_hidden(path.parent()?) => {
                return Some(Response::Fail(Errno::EACCES));
            }
            (Action::Write, Detail::Open { flags }, _) => NameOp::Open { flags },
            _ => return None,
        };
        Some(Response::Broker(path, op))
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

    fn decide_process(&self, op: ProcessOp, aim: Aim, facts: &LiveFacts) -> Decision {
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
            _ => "every process (pid -1)".to_owned(),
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

/// Whether the call sets a mode or an owner that the file already has.
fn changes_nothing(detail: Detail, path: &Path) -> bool {
    let keeps = |asked, now| asked == u32::MAX || asked == now;
    path.symlink_metadata().is_ok_and(|file| match detail {
        Detail::Mode(mode) => (mode ^ file.mode()) & 0o7777 == 0,
        Detail::Owner(user, group) => keeps(user, file.uid()) && keeps(group, file.gid()),
        _ => false,
    })
}

fn as_change(ops: Vec<PathOp<PathBuf>>, detail: Detail) -> Option<Response> {
    let mut ops = ops.into_iter();
    let (first, second) = (ops.next()?, ops.next());
    let is_absent = first.is_absent && second.is_none();
    let op = match (first.action, first.path, second) {
        (Action::Link, Ok(from), Some(to)) => FsOp::Link { from, to: to.path.ok()? },
        (Action::Link, Err(_), Some(to)) => FsOp::On(to.path.ok()?, Effect::Create),
        (_, from, Some(to)) => {
            let target = match to.needs {
                Precondition::Movable => OnTarget::Exchange,
                Precondition::FreeName => OnTarget::Fail,
                _ => OnTarget::Replace,
            };
            FsOp::Move { from: from.ok()?, to: to.path.ok()?, target }
        }
        (action, path, None) => {
            let effect = match action {
                _ if first.needs == Precondition::FreeName => Effect::Create,
                Action::Write if !matches!(detail, Detail::Open { flags } if flags & libc::O_TRUNC != 0) => {
                    Effect::Write
                }
                Action::Write | Action::Truncate => Effect::Truncate,
                Action::Delete => Effect::Remove,
                Action::Chmod | Action::Chown | Action::Times => Effect::Metadata,
                _ => return None,
            };
            FsOp::On(path.ok()?, effect)
        }
    };
    Some(Response::Change { op, is_absent })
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
