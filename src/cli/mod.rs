//! Arguments, and one small function per subcommand.

mod allow;
mod args;
mod changes;
mod control;
mod doctor;
mod generate;
mod guard;
mod history;
mod init;
mod inspect;
mod prune;
mod reading;
mod records;
mod run;
mod setup;
mod snapshot;
mod trust;
mod undo;
mod undo_output;
mod when;
mod why;

use std::ffi::OsString;
use std::io::Write;

use args::{Cli, Task};
use records::Records;

use crate::config::{Host, Policy};
use crate::error::{Context, Error, FAILED, Result};
use crate::fence::Backend;
use crate::sys::descriptors::Inherited;
use crate::text;

pub fn main<B: Backend>() -> i32 {
    start::<B>(|words, inherited| match reading::read(words) {
        Ok(cli) => dispatch::<B>(cli, inherited),
        Err(usage) if usage.use_stderr() => {
            text::to_stderr(&text::inert_lines(&usage.to_string()));
            Ok(FAILED)
        }
        Err(help) => print(&help.to_string()).map(|()| 0),
    })
}

pub fn shell_main<B: Backend>() -> i32 {
    start::<B>(|words, inherited| run::shell::<B>(&words, inherited))
}

fn start<B: Backend>(work: impl FnOnce(Vec<OsString>, Inherited) -> Result<i32>) -> i32 {
    let words: Vec<_> = std::env::args_os().collect();
    if let Some(status) = B::intercept(&words) {
        return status;
    }
    work(words, Inherited::find()).unwrap_or_else(|error| {
        error.print();
        error.status
    })
}

fn dispatch<B: Backend>(mut cli: Cli, inherited: Inherited) -> Result<i32> {
    cli.run.complete_request();
    // For these two, `--host` names what they are about, and is no part of the policy.
    let is_subject = matches!(cli.task, Some(Task::Allow(_) | Task::Why { path: None, .. }));
    let hosts = if is_subject { std::mem::take(&mut cli.run.request.hosts) } else { Vec::new() };
    let host = Host::current;
    let policy = || Policy::resolve(&cli.run.request, &[], host()?);
    let events = || B::planned_change_events(cli.run.enforcement.options());
    let records = || Records::find(&cli.run.request, events());
    match cli.task {
        Some(Task::Init) => init::run(cli.run.request, host()?),
        Some(Task::Allow(args)) if args.paths.is_empty() && hosts.is_empty() && !args.last => {
            Err(Error::new("nothing to allow").hint("give a PATH, --host NAME, or --last"))
        }
        Some(Task::Allow(args)) if args.remove => {
            allow::remove(&args, &hosts, &cli.run.request, &host()?)
        }
        Some(Task::Allow(args)) => allow::add(&args, hosts, &policy),
        Some(Task::Trust { revoke: true }) => trust::revoke(&cli.run.request, &host()?),
        Some(Task::Trust { revoke: false }) => trust::trust(&cli.run.request),
        Some(Task::Policy { output, seatbelt: true }) => inspect::seatbelt(&policy()?, output.json),
        Some(Task::Policy { output, .. }) => {
            let policy = policy()?;
            inspect::policy(
                &policy,
                B::planned_change_events(run::enforcement_of(&policy)),
                output.json,
            )
        }
        Some(Task::Why { path, output }) => {
            match (path.as_deref().and_then(why::as_host).as_ref().or(hosts.first()), path) {
                (Some(to), _) => why::why_host::<B>(to, &cli.run.request, host()?, output.json),
                (None, Some(path)) => why::why::<B>(&path, &cli.run.request, host()?, output.json),
                (None, None) => {
                    Err(Error::new("nothing to explain")
                        .hint("give a PATH, or a host as NAME:PORT"))
                }
            }
        }
        None => cli.generate.map_or_else(|| run::run::<B>(cli.run, inherited), generate::run),
        Some(Task::Doctor { attempt: Some(words), .. }) => Ok(doctor::attempt(&words)),
        Some(Task::Doctor { output, .. }) => {
            doctor::run::<B>(cli.run.request, cli.run.enforcement.options(), output.json)
        }
        Some(Task::History { path, all, output }) => {
            history::history(&records()?, path.as_deref(), all, output.json)
        }
        Some(Task::Changes { id, diff, output }) => {
            changes::changes(&records()?, id.as_deref(), diff, output.json)
        }
        Some(Task::Undo(args)) => undo::undo::<B>(&records()?, &args),
        Some(Task::Snapshot { label, output }) => {
            snapshot::run::<B>(policy, label.as_deref(), output.json)
        }
        Some(Task::Prune(args)) => prune::run(&cli.run.request, &records()?, &args),
        Some(Task::Setup(args)) => setup::run(&args, &cli.run.request, host()?),
        Some(Task::Hook(args)) => guard::hook::<B>(&args, cli.run.request),
        Some(Task::Guard { line }) => guard::guard::<B>(&line.to_string_lossy(), cli.run.request),
        Some(Task::Pass { id }) => guard::pass(&id, &host()?),
    }
}

fn print(data: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout
        .write_all(data.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to stdout")
}
