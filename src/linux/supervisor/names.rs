//! Carries out calls on the few names that a profile grants straight in home.
//!
//! Landlock could only allow them by opening the whole folder. So here alone the supervisor acts
//! for the command, on its own copy of a name that it has judged, and never through a link.

use std::os::fd::AsFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, mkdir, unlinkat};

use super::caller::Caller;
use super::decode::Touch;
use super::{Answer, Supervisor};
use crate::linux::calls::FileCall;
use crate::policy::{Action, Need, Reach, Verdict};

impl Supervisor {
    /// `None` unless every path of an allowed call is such a name.
    pub(super) fn act_on_names(
        &self,
        call: FileCall,
        touches: &[Touch],
        caller: &Caller,
    ) -> Option<Answer> {
        let policy = &self.evidence.policy;
        let named = |touch: &'_ Touch| {
            let path = touch.path.as_ref().ok()?;
            matches!(policy.judge(touch.action, path), Verdict::Allowed(grant) if grant.reach == Reach::Names)
                .then(|| path.clone())
        };
        let (first, path) = (touches.first().filter(|_| self.has_names)?, named(touches.first()?)?);
        let outcome = caller.as_user(|_| match (first.action, call, touches.get(1)) {
            (Action::Mkdir, ..) => Some(mkdir(&path, Mode::S_IRWXU)),
            (Action::Delete, ..) => {
                let is_folder = first.need == Need::RemovableFolder;
                Some(unlinkat(
                    AT_FDCWD,
                    &path,
                    if is_folder { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir },
                ))
            }
            (Action::Rename, _, Some(to)) if to.need == Need::ReplaceableName => {
                Some(renameat(AT_FDCWD, &path, AT_FDCWD, &named(to)?))
            }
            // Beside a hidden path a new file could not be read, so the old one is written in place.
            (Action::Write, ..)
                if !path.exists() && path.parent().is_some_and(|at| policy.leads_to_hidden(at)) =>
            {
                Some(Err(Errno::EACCES))
            }
            (Action::Write, FileCall::Open(place), _) => {
                Some(self.open_for(caller, &path, caller.int(place.next())))
            }
            _ => None,
        });
        Some(match outcome? {
            Ok(()) if first.action == Action::Write => Answer::Later,
            Ok(()) => Answer::Return(0),
            Err(errno) => Answer::Fail(errno),
        })
    }

    fn open_for(&self, caller: &Caller, path: &Path, flags: i32) -> Result<(), Errno> {
        let asked = OFlag::from_bits_truncate(flags);
        let passed =
            OFlag::O_ACCMODE | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_TRUNC | OFlag::O_APPEND;
        let own = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
        let file = open(path, asked & passed | own, Mode::S_IRUSR | Mode::S_IWUSR)?;
        self.listener.hand_over(caller.id, file.as_fd(), asked.contains(OFlag::O_CLOEXEC))
    }
}
