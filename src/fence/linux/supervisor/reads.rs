//! Step 3 for reads, in a run that hides something.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::unistd::{AccessFlags, faccessat};

use super::decision::{Decision, Response, blindly};
use super::facts::LiveFacts;
use super::judge::Judge;
use super::request::Unresolved;
use crate::fence::events::Target;
use crate::rules::{Action, Facts, Relative, Rule, Verdict};
use crate::sys::fs;

/// The kernel reads no more of a script's first line.
const LONGEST_SHEBANG: usize = 256;

impl Judge {
    /// `flags` are those of an open. With none, the file is to be executed.
    pub(super) fn decide_read(
        &self,
        path: Result<PathBuf, Unresolved>,
        flags: Option<i32>,
        facts: &LiveFacts,
    ) -> Decision {
        let is_left_to_landlock = !self.rules.needs_emulation();
        let path = match path {
            Ok(path) => path,
            Err(Unresolved::Fails(errno)) if !is_left_to_landlock => {
                return Response::Fail(errno).quietly();
            }
            Err(Unresolved::Unreadable) if !self.rules.hidden.is_empty() => {
                return blindly(is_left_to_landlock, Action::Read, "a path that could not be read");
            }
            Err(_) => return Response::Continue.quietly(),
        };
        let refusal = self.refuse_read(&path, flags, facts).or_else(|| {
            self.refuse_read(&flags.is_none().then(|| interpreter_of(&path))??, None, facts)
        });
        refusal.unwrap_or(Response::Continue.quietly())
    }

    fn refuse_read(&self, path: &Path, flags: Option<i32>, facts: &LiveFacts) -> Option<Decision> {
        let verdict = self.verdict(Action::Read, path, facts);
        let rule = verdict.refusal()?;
        // The kernel would fail the rest anyway. Listing a folder is allowed.
        path.symlink_metadata().ok().filter(|found| !found.is_dir() && !found.is_symlink())?;
        let needs = if flags.is_some() { AccessFlags::R_OK } else { AccessFlags::X_OK };
        if let Err(errno) =
            facts.caller.user().run(|| faccessat(AT_FDCWD, path, needs, AtFlags::AT_EACCESS))
        {
            return Some(Response::Fail(errno).quietly());
        }
        let caller = facts.invocation(Relative::Caller);
        let is_caller = |name: &str| caller.as_ref().is_some_and(|caller| caller.is_named(name));
        // Many tools give up on settings that they cannot read.
        let (response, rule) = match (flags.zip(self.rules.substitute(path, is_caller)), verdict) {
            (Some((_, "")), _) if path.extension() == Some("json".as_ref()) => {
                (Response::Fail(Errno::ENOENT), Rule::Optional)
            }
            (Some((flags, content)), _) => {
                (Response::Substitute(content.to_owned(), flags), Rule::Optional)
            }
            (None, Verdict::Hidden(_)) => (Response::Fail(Errno::EACCES), rule),
            (None, _) if !self.features.reads => return None,
            (None, _) => (Response::Continue, rule),
        };
        Some(response.denying(Action::Read, Target::Path(path.to_owned()), rule))
    }
}

/// The kernel opens a script's interpreter itself, with no call that the filter could catch.
fn interpreter_of(script: &Path) -> Option<PathBuf> {
    let mut start = [0; LONGEST_SHEBANG];
    let length = fs::open_file(script, OFlag::O_RDONLY).ok()?.read(&mut start).ok()?;
    let named = start[..length]
        .strip_prefix(b"#!")?
        .trim_ascii_start()
        .split(u8::is_ascii_whitespace)
        .next()?;
    Some(Path::new(OsStr::from_bytes(named))).filter(|path| path.is_absolute())?.canonicalize().ok()
}
