//! Starts the command inside the fence, with the caller's process state.

use std::ffi::{CString, OsString};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use nix::errno::Errno;
use nix::unistd::{Pid, execvp};

use super::Launch;
use super::relay::{Pipe, Relay};
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::fence::backend::{Attached, Channels};
use crate::fence::dispatch::Dispatch;
use crate::fence::events::ChangeEvents;
use crate::rules::Cap;
use crate::sys::signals::{self, CallerSignals};
use crate::sys::{os, process};

pub struct Started {
    pub pid: Pid,
    pub relay: Option<Relay>,
}

pub fn start<B: Backend>(
    launch: &mut Launch<B>,
    caller: &CallerSignals,
    dispatch: &Arc<Dispatch>,
) -> Result<Started> {
    let Launch { backend, rules, options, command, .. } = launch;
    // Forks can outrun the watch, and must not take the last processes from the user's other programs.
    let backstop =
        if rules.caps.processes == Cap::Off { None } else { os::capacity::process_backstop() };
    loop {
        backend.warnings().iter().for_each(|warning| options.say(warning));
        let sees_all = backend.observes();
        let pipe = if options.infers_blocks && !sees_all { Pipe::for_stderr()? } else { None };
        let (link, childs_link) = UnixStream::pair().context("cannot make a socket pair")?;
        let (mut failures, failure_out) = std::io::pipe().context("cannot make a pipe")?;
        backend.expect(&link, dispatch)?;
        let channels = Channels { link: childs_link.as_fd(), failures: failure_out.as_fd() };
        let enter = || {
            pipe.iter().try_for_each(Pipe::become_stderr)?;
            backstop.into_iter().for_each(process::lower_process_limit);
            backend.enter(&channels, command).inspect(|_| caller.restore())
        };
        let child = || become_command(enter(), &failure_out);
        let pid = process::spawn(child).context("cannot start a process")?;
        dispatch.jobs.set_command(pid.as_raw());
        drop((childs_link, failure_out));
        let attached =
            backend.attach(&link, dispatch).inspect_err(|_| signals::send(pid, libc::SIGKILL))?;
        // The pipe closes, empty, when the command is executed.
        let mut failure = Vec::new();
        let _ = failures.read_to_end(&mut failure);
        // Failing to parse nothing would set off a detection of CPU features, which is slow in a virtual machine.
        let failure = Some(failure).filter(|bytes| !bytes.is_empty());
        match (attached, failure.and_then(|bytes| serde_json::from_slice::<Error>(&bytes).ok())) {
            (Attached::Ready, None) => {}
            (Attached::Ready, Some(error)) => {
                process::wait_for(pid);
                let hint = "it is hidden, or its interpreter is; to run it, name that folder with --readable";
                return Err(if dispatch.flags.has_block.load(SeqCst) {
                    error.hint(hint)
                } else {
                    error
                });
            }
            (Attached::GaveUp, reported) => {
                backend.recover(process::wait_for(pid), reported)?;
                if let ChangeEvents::Unavailable(why) = backend.change_events() {
                    dispatch.observers.iter().for_each(|at| at.supervisor_unavailable(why));
                }
                continue;
            }
        }
        if !sees_all {
            dispatch.missed();
        }
        let relay = pipe.map(|pipe| pipe.relay(dispatch)).transpose()?;
        return Ok(Started { pid, relay });
    }
}

/// Executes `words`. Failing that, tells the monitor why and returns an exit status.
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
