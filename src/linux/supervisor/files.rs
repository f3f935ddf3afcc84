//! Rules on calls that change files.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::caller::{Caller, Unresolved};
use super::decode::{self, Touch};
use super::{Answer, Supervisor, git, terminals};
use crate::linux::calls::FileCall;
use crate::linux::proc;
use crate::policy::{
    Action, Kind, Need, Policy, Protection, Reach, Rule, Verdict, check_replacement, process_of,
};
use crate::report::Target;

/// Each grant's device and inode. Landlock knows a grant by those, under any name.
pub struct Aliases(Vec<((u64, u64), PathBuf)>);

struct Refusal {
    rule: Rule,
    /// Whether Landlock will refuse it too.
    by_kernel: bool,
}

impl Supervisor {
    pub(super) fn judge_file_call(&self, call: FileCall, caller: &Caller) -> Answer {
        if let FileCall::Mknod(place) = call
            && matches!(
                caller.int(place.next()) as u32 & libc::S_IFMT,
                libc::S_IFCHR | libc::S_IFBLK
            )
        {
            return self.refuse_machine("make a device node", caller);
        }
        let locator = self.locator(caller);
        let touches = decode::touches(call, &locator);
        let is_absent = touches.len() == 1 && locator.saw_absence.get();
        for touch in &touches {
            match &touch.path {
                Ok(path) => {
                    if let Some(refusal) = self.refusal(touch.action, path, caller) {
                        // So that `chmod -R` and `chown -R` get past what is as they want it.
                        if refusal.rule == Rule::Protected
                            && decode::changes_nothing(call, path, caller)
                        {
                            return Answer::Return(0);
                        }
                        return self.refuse(touch, path, &refusal, &touches, caller);
                    }
                }
                Err(Unresolved::Nameless) => {}
                Err(Unresolved::Fails(_)) if self.landlock_covers(touch.action) => {
                    return Answer::Proceed;
                }
                Err(Unresolved::Fails(errno)) => return Answer::Fail(*errno),
                Err(Unresolved::Hidden | Unresolved::Closed) => {
                    return self.judge_blindly(touch.action, caller);
                }
            }
        }
        if matches!(call, FileCall::Bind) {
            self.note_bind(caller);
        }
        self.follow_sockets(&touches);
        match self.smuggling(&touches, caller) {
            Some((touch, path)) => self.refuse(
                touch,
                path,
                &Refusal { rule: Rule::Protected, by_kernel: false },
                &touches,
                caller,
            ),
            None => self
                .act_on_names(call, &touches, caller)
                .unwrap_or_else(|| self.proceed_after_keeping(touches, is_absent, caller)),
        }
    }

    fn refusal(&self, action: Action, path: &Path, caller: &Caller) -> Option<Refusal> {
        let policy = &*self.evidence.policy;
        let mut verdict = policy.judge(action, path);
        if matches!(verdict, Verdict::Outside)
            && let Some(granted_name) =
                self.aliases.get_or_init(|| Aliases::of(policy)).granted_name(path)
        {
            verdict = policy.judge(action, &granted_name);
        }
        let is_inside = |pid| proc::is_descendant(pid) != Some(false);
        let rule = match verdict {
            Verdict::Allowed(grant) => match grant.reach {
                Reach::Terminals if !terminals::is_ours(path, caller) => Rule::Terminal,
                Reach::Processes if !process_of(path).is_some_and(is_inside) => Rule::Outside,
                _ => return None,
            },
            Verdict::Protected(protection) if self.yields(protection, caller) => return None,
            _ => verdict.refusal()?,
        };
        // Landlock's rule for /proc is wider than the policy's.
        let by_kernel = matches!(verdict, Verdict::Outside)
            && self.landlock_covers(action)
            && !path.starts_with("/proc");
        Some(Refusal { rule, by_kernel })
    }

    /// The end of a rename or link at which something would arrive on a protected path.
    fn smuggling<'a>(
        &self,
        touches: &'a [Touch],
        caller: &Caller,
    ) -> Option<(&'a Touch, &'a Path)> {
        let [first @ Touch { path: Ok(from), .. }, second @ Touch { path: Ok(to), .. }] = touches
        else {
            return None;
        };
        let smuggles = |from, to| {
            self.evidence.policy.smuggled(from, to).is_some_and(|found| !self.yields(found, caller))
        };
        let is_exchange = second.need == Need::Movable;
        if smuggles(from, to) {
            Some((second, to))
        } else {
            (is_exchange && smuggles(to, from)).then_some((first, from))
        }
    }

    fn yields(&self, protection: &Protection, caller: &Caller) -> bool {
        match protection.kind {
            Kind::History => git::is_git(caller.thread, &self.evidence.policy),
            Kind::Tracked => git::is_checking_out(caller.thread, &self.evidence.policy),
            _ => false,
        }
    }

    fn refuse(
        &self,
        touch: &Touch,
        path: &Path,
        refusal: &Refusal,
        all: &[Touch],
        caller: &Caller,
    ) -> Answer {
        if let Err(errno) =
            caller.as_user(|user| unfenced_outcome(all, user, &self.evidence.policy))
        {
            return Answer::Fail(errno);
        }
        let is_expected = path.ends_with("index.lock")
            && git::is_only_looking(caller.thread, &self.evidence.policy);
        let rule = if is_expected { Rule::Optional } else { refusal.rule };
        self.record(caller, touch.action, Target::Path(path.to_owned()), rule);
        match touch.action {
            _ if refusal.by_kernel => Answer::Proceed,
            // Landlock's answer too. Programs take it as the cue to copy instead.
            Action::Link if touch.need != Need::FreeName => Answer::Fail(Errno::EXDEV),
            action if action.changes_metadata() => Answer::Fail(Errno::EPERM),
            _ => Answer::Fail(Errno::EACCES),
        }
    }

    fn judge_blindly(&self, action: Action, caller: &Caller) -> Answer {
        self.evidence.missed();
        if self.landlock_covers(action) {
            return Answer::Proceed;
        }
        self.record(
            caller,
            action,
            Target::Other("a path that could not be read".to_owned()),
            Rule::Unreadable,
        );
        Answer::Fail(Errno::EPERM)
    }

    fn landlock_covers(&self, action: Action) -> bool {
        match action {
            Action::Truncate => self.powers.truncation,
            _ => self.powers.writes && !action.changes_metadata(),
        }
    }
}

/// The error that the call would have met with no fence.
fn unfenced_outcome(touches: &[Touch], user: u32, policy: &Policy) -> Result<(), Errno> {
    if let [
        Touch { action: Action::Rename, path: Ok(from), .. },
        Touch { need: Need::ReplaceableName, path: Ok(to), .. },
    ] = touches
    {
        check_replacement(from, to)?;
    }
    let mut devices = Vec::new();
    for touch in touches {
        let path = match &touch.path {
            Ok(path) => path,
            Err(Unresolved::Fails(errno)) => return Err(*errno),
            Err(_) => continue,
        };
        touch.need.check(path, user)?;
        if touch.need == Need::RemovableFolder && policy.is_full_grant(path) {
            return Err(Errno::ENOTEMPTY);
        }
        devices.extend(
            path.parent().and_then(|folder| folder.metadata().ok()).map(|folder| folder.dev()),
        );
    }
    if matches!(devices[..], [from, to] if from != to) { Err(Errno::EXDEV) } else { Ok(()) }
}

impl Aliases {
    fn of(policy: &Policy) -> Self {
        let grants = policy.grants.iter().filter(|grant| {
            !matches!(grant.reach, Reach::Terminals | Reach::Processes | Reach::Names)
        });
        Self(
            grants.filter_map(|grant| Some((identity(&grant.path)?, grant.path.clone()))).collect(),
        )
    }

    /// The policy's name for a path that reaches a grant through a bind mount or a hard link.
    fn granted_name(&self, path: &Path) -> Option<PathBuf> {
        path.ancestors().find_map(|above| {
            let found = identity(above)?;
            let (_, granted) = self.0.iter().find(|(known, _)| *known == found)?;
            Some(granted.iter().chain(path.strip_prefix(above).ok()?).collect())
        })
    }
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|file| (file.dev(), file.ino()))
}
