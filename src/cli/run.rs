//! `fenced COMMAND` and `fenced-shell`.

use std::ffi::{OsStr, OsString};
use std::sync::Arc;

use super::args::RunArgs;
use super::reading;
use crate::agent::shell;
use crate::error::{Error, Result, print_hint};
use crate::launch::os::descriptors::Inherited;
use crate::launch::{self, Fence, Launch};
use crate::native;
use crate::policy::{Host, Policy, Request};
use crate::report::audit::Audit;
use crate::report::json::Destination;

pub fn run<F: Fence>(args: RunArgs, inherited: &Inherited) -> Result<i32> {
    let program = args.command.first().filter(|_| args.line.is_none()).cloned();
    let status = start::<F>(args, inherited, || host(inherited))?;
    let missing = program.filter(|program| status == 127 && !is_on_path(program));
    if let Some(hint) = missing.and_then(|program| reading::meant_by(&program)) {
        print_hint(&hint);
    }
    Ok(status)
}

fn is_on_path(program: &OsStr) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(program).exists())
}

pub fn shell<F: Fence>(words: &[OsString], inherited: &Inherited) -> Result<i32> {
    let mut host = Host::current_or_gone();
    (host.inherited, host.system_temp) = (inherited.writable_paths(), native::temp_folders());
    shell::pinned_root(&host)?.into_iter().for_each(|root| host.pin_root(root));
    let request = Request { is_shell: true, ..Request::default() };
    let args = RunArgs { request, command: shell::command(words, &host), ..RunArgs::default() };
    start::<F>(args, inherited, || Ok(host))
}

fn host(inherited: &Inherited) -> Result<Host> {
    Host::current(inherited.writable_paths(), native::temp_folders())
}

fn start<F: Fence>(
    args: RunArgs,
    inherited: &Inherited,
    host: impl FnOnce() -> Result<Host>,
) -> Result<i32> {
    let RunArgs { request, line, timeout, report, strictness, quiet, command: words } = args;
    let command = command(line, words)?;
    // Opening a FIFO waits for its reader, which Ctrl-C must be able to interrupt.
    let report = report.as_deref().map(Destination::open).transpose()?;
    launch::run(inherited, || {
        let title = request.is_shell.then(|| shell::title(&command)).flatten();
        let mut policy = Policy::resolve(&request, title.as_ref().unwrap_or(&command), host()?)?;
        if let Some(source) = policy.forbids_best_effort.as_ref().filter(|_| strictness.best_effort)
        {
            return Err(Error::new(format!(
                "{} forbids --best-effort",
                source.describe(&policy.host)
            )));
        }
        report.iter().try_for_each(|report| report.check(&policy))?;
        policy.create_missing()?;
        let policy = Arc::new(policy);
        let fence =
            F::prepare(policy.clone(), strictness).inspect_err(|_| policy.remove_private_temp())?;
        Ok((
            Launch {
                audit: Audit::take(&policy),
                policy,
                command,
                title,
                timeout,
                report,
                quiet,
                removes_temp: true,
            },
            fence,
        ))
    })
}

/// Words after a shell line become its `$0`, `$1` and so on, as with `sh -c`.
fn command(line: Option<OsString>, words: Vec<OsString>) -> Result<Vec<OsString>> {
    match line {
        Some(line) => Ok(["/bin/sh".into(), "-c".into(), line].into_iter().chain(words).collect()),
        None if words.is_empty() => {
            Err(Error::new("no command to run").hint("for example: fenced npm test"))
        }
        None => Ok(words),
    }
}
