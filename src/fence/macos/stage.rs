//! The inner stage: `sandbox-exec` runs fenced again, which then becomes the command.
//!
//! That tells `sandbox-exec`'s own failures from the command's exit status, gives 126 and 127, and
//! restores the variables that macOS strips on the way through a system program.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use crate::error::{Context, FAILED, Result};
use crate::fence::backend::Channels;
use crate::fence::launch::become_command;
use crate::sys::{descriptors, process};

const MARK: &str = "--fenced-inner-stage";
const STRIPPED: &[u8] = b"DYLD_";
const CARRIER: &str = "FENCED_CARRIED_";

/// Copies the variables that would be stripped to names that survive.
pub fn carry_variables() -> Result<()> {
    let mut stripped =
        std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(STRIPPED));
    stripped.try_for_each(|(name, value)| {
        let carrier = [CARRIER.as_ref(), &*name].join(OsStr::new(""));
        process::set_variable(&carrier, Some(&value)).context("cannot set a variable")
    })
}

/// In the child, outside the sandbox: the words that start the inner stage.
pub fn hand_over(channels: &Channels, command: &[OsString]) -> Result<Vec<OsString>> {
    let pass = |fd: BorrowedFd| {
        fcntl(fd, FcntlArg::F_SETFD(FdFlag::empty())).context("cannot pass a descriptor on")?;
        Ok(fd.as_raw_fd().to_string().into())
    };
    let fenced = std::env::current_exe().context("cannot find the fenced binary")?;
    let stage = [fenced.into(), MARK.into(), pass(channels.link)?, pass(channels.failures)?];
    Ok(stage.into_iter().chain(command.iter().cloned()).collect())
}

/// `None` unless these arguments are the inner stage's. Returns a status only on failure.
pub fn run(words: &[OsString]) -> Option<i32> {
    let [_, mark, link, failures, command @ ..] = words else { return None };
    if mark != MARK {
        return None;
    }
    let take = |number: &OsString| descriptors::take_over(number.to_str()?.parse().ok()?);
    let (Some(mut link), Some(failures)) = (take(link), take(failures)) else {
        return Some(FAILED);
    };
    for (carrier, value) in std::env::vars_os() {
        if let Some(name) = carrier
            .as_bytes()
            .strip_prefix(CARRIER.as_bytes())
            .filter(|name| name.starts_with(STRIPPED))
        {
            let _ = process::set_variable(OsStr::from_bytes(name), Some(&value));
            let _ = process::set_variable(&carrier, None);
        }
    }
    let arrived = link.write_all(&[0]).context("cannot reach the monitor");
    Some(become_command(arrived.map(|()| command.to_vec()), &failures))
}
