//! `fenced COMMAND`.

use std::ffi::OsString;
use std::sync::Arc;

use super::args::RunArgs;
use crate::error::{Error, Result};
use crate::launch::os::descriptors::Inherited;
use crate::launch::{self, Launch};
use crate::native::NativeFence;
use crate::policy::{Host, Policy};
use crate::report::audit::Audit;
use crate::report::json::Destination;

pub fn run(args: RunArgs, inherited: Inherited) -> Result<i32> {
    let command = command(args.line, args.command)?;
    let host = Host::current(inherited.writable_paths())?;
    let mut policy = Policy::resolve(&args.request, &command, host)?;
    if let Some(source) =
        policy.forbids_best_effort.as_ref().filter(|_| args.strictness.best_effort)
    {
        return Err(Error::new(format!("{} forbids --best-effort", source.describe(&policy.host))));
    }
    policy.create_missing()?;
    let policy = Arc::new(policy);
    let prepare = || {
        let fence = NativeFence::prepare(policy.clone(), args.strictness)?;
        let report = args.report.map(|path| Destination::prepare(&path, &policy)).transpose()?;
        Ok((fence, report))
    };
    let (fence, report) = prepare().inspect_err(|_: &Error| policy.remove_private_temp())?;
    let audit = Audit::take(&policy);
    launch::run(
        Launch {
            policy,
            command,
            inherited,
            timeout: args.timeout,
            report,
            audit,
            quiet: args.quiet,
        },
        fence,
    )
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
