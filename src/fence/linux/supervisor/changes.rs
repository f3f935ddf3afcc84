//! Step 3 for calls that change files.

use super::broker::NameOp;
use super::caller::Caller;
use super::decision::{Decision, Response, blindly};
use super::facts::LiveFacts;
use super::judge::Judge;
use super::reinstalls::is_by_installer;
use super::request::{Detail, PathOp, Unresolved};
use crate::fence::events::{Effect, FsOp, OnTarget, Target};
use crate::rules::{Action, GrantKind, Operation, Rule, Verdict};
use crate::sys::paths::is_full_folder;
use crate::sys::precondition::{Precondition, check_replacement};
use nix::errno::Errno;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::PoisonError;

impl Judge {
    pub(super) fn decide_files(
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
                    let is_covered =
                        self.landlock_covers(op.action) && !self.rules.needs_emulation();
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
                // The block is on the card already. The installer has yet to see an error.
                Verdict::Protected(_) if self.reinstalls.has_refused(path) => {
                    return Response::Fail(Errno::EACCES).quietly();
                }
                // So that `chmod -R` and `chown -R` get past what is already as they want it.
                Verdict::Protected(_) | Verdict::Hidden(_) if changes_nothing(detail, path) => {
                    return Response::Return(0).quietly();
                }
                verdict if self.rules.is_audit => {
                    return self.refuse_file(op, path, &verdict, &ops, facts);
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
                if op.action == Action::Rename {
                    let verdict = self.rules.judge(Operation::Remove { from, to }, facts);
                    if verdict.refusal().is_some() {
                        return self.refuse_file(op, from, &verdict, &ops, facts);
                    }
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
        let cleaned = || self.emptied_caches.lock().unwrap_or_else(PoisonError::into_inner);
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
            if op.action == Action::Delete && errno == Errno::ENOTEMPTY {
                return Response::FailToDelete(path.to_owned(), errno).quietly();
            }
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
                Action::Chmod | Action::Chown => Effect::Metadata,
                Action::Times => Effect::Times,
                _ => return None,
            };
            FsOp::On(path.ok()?, effect)
        }
    };
    Some(Response::Change { op, is_absent })
}
