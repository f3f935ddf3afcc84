//! Starts the command inside the fence, with the caller's process state.

use std::ffi::{CString, OsString};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;
use nix::unistd::{Pid, execvp};

use super::os::process;
use super::os::signals::{self, CallerSignals};
use super::relay::{Pipe, Relay};
use super::{Attached, Channels, Evidence, Fence, Launch};
use crate::error::{Context, Error, Result};
use crate::policy::OnBlock;
use crate::report::inferred::Scanner;

pub struct Started {
    pub pid: Pid,
    pub relay: Option<Relay>,
}

pub fn start(
    launch: &Launch,
    fence: &mut impl Fence,
    caller: &CallerSignals,
    evidence: &Arc<Evidence>,
) -> Result<Started> {
    let wants_evidence =
        !launch.quiet || launch.report.is_some() || launch.policy.on_block.value != OnBlock::Warn;
    loop {
        if let Some(warning) = fence.warning() {
            launch.say(&warning);
        }
        let sees_all =
            fence.observes() && (fence.observes_reads() || launch.policy.hidden.is_empty());
        let pipe = if wants_evidence && !sees_all { Pipe::for_stderr()? } else { None };
        let (link, childs_link) = UnixStream::pair().context("cannot make a socket pair")?;
        let (mut failures, failure_out) = std::io::pipe().context("cannot make a pipe")?;
        let channels = Channels { link: childs_link.as_fd(), failures: failure_out.as_fd() };
        let child = || {
            become_command(prepare(launch, fence, caller, pipe.as_ref(), &channels), &failure_out)
        };
        let pid = process::spawn(child).context("cannot start a process")?;
        drop((childs_link, failure_out));
        let attached =
            fence.attach(&link, evidence).inspect_err(|_| signals::send(pid, libc::SIGKILL))?;
        // The pipe closes, empty, when the command is executed.
        let mut failure = Vec::new();
        let _ = failures.read_to_end(&mut failure);
        match (attached, serde_json::from_slice::<Error>(&failure).ok()) {
            (Attached::Ready, None) => {}
            (Attached::Ready, Some(error)) => {
                process::wait_for(pid);
                return Err(error);
            }
            (Attached::GaveUp, reported) => {
                fence.recover(process::wait_for(pid), reported)?;
                continue;
            }
        }
        let relay =
            pipe.map(|pipe| pipe.relay(evidence, Scanner::new(fence.observes()))).transpose()?;
        return Ok(Started { pid, relay });
    }
}

fn prepare(
    launch: &Launch,
    fence: &impl Fence,
    caller: &CallerSignals,
    pipe: Option<&Pipe>,
    channels: &Channels,
) -> Result<Vec<OsString>> {
    if let Some(pipe) = pipe {
        pipe.become_stderr()?;
    }
    launch.policy.dropped.iter().for_each(|name| process::remove_variable(name));
    process::set_variable("FENCED".as_ref(), "1".as_ref());
    for (name, value) in launch.policy.variables.iter().map(|variable| &variable.value) {
        process::set_variable(name.as_ref(), value);
    }
    let words = fence.enter(channels, &launch.command)?;
    caller.restore();
    Ok(words)
}

/// Executes `words`. Failing that, tells the keeper why and returns an exit status.
pub fn become_command(words: Result<Vec<OsString>>, mut failures: impl Write) -> i32 {
    let error = words.map_or_else(|error| error, |words| execute(&words));
    let _ = failures.write_all(&serde_json::to_vec(&error).unwrap_or_default());
    error.status
}

/// Returns only if the command could not be executed.
fn execute(command: &[OsString]) -> Error {
    let words: Vec<_> =
        command.iter().filter_map(|word| CString::new(word.as_bytes()).ok()).collect();
    let Some(program) = words.first() else { return Error::new("no command to run") };
    let Err(errno) = execvp(program, &words);
    let name = crate::text::quote(&command[0]);
    if !matches!(errno, Errno::ENOENT | Errno::ENOTDIR) {
        return Error { status: 126, ..Error::new(format!("{name}: {}", errno.desc())) };
    }
    let bytes = program.as_bytes();
    if bytes.contains(&b'/') && std::path::Path::new(&command[0]).exists() {
        let error = Error::new(format!("{name}: its interpreter was not found"));
        return Error { status: 127, ..error.hint("check its first line, and its line endings") };
    }
    let error = Error { status: 127, ..Error::new(format!("{name}: command not found")) };
    if bytes.contains(&b' ') {
        error.hint(format!("for a shell line, use: fenced -c {name}"))
    } else if bytes.contains(&b'=') || ["cd", "export", "source"].iter().any(|at| command[0] == *at)
    {
        error.hint("that needs a shell: put the whole line in quotes after `fenced -c`")
    } else if std::env::var_os("FENCED_SHELL").as_ref() == command.first() {
        error.hint("FENCED_SHELL names it: correct that variable, or unset it")
    } else {
        error
    }
}
