//! Arguments, and one small function per subcommand.

mod allow;
mod allow_from;
mod args;
mod changes;
mod control;
mod doctor;
mod events;
mod generate;
mod guard;
mod history;
mod hook;
mod init;
mod inspect;
mod jobs;
mod policy_file;
mod prune;
mod reading;
mod records;
mod run;
mod running;
mod setup;
mod snapshot;
mod stdout;
mod trust;
mod undo;
mod undo_output;
mod when;
mod why;

use std::ffi::OsString;
use std::time::SystemTime;

use args::{Cli, CliTask};
use records::Records;
use stdout::print;

use crate::config::{Host, Policy};
use crate::error::{Error, FAILED, Result};
use crate::fence::Backend;
use crate::report::report_failure;
use crate::sys::descriptors::Inherited;
use crate::text;

pub fn main<B: Backend>() -> i32 {
    start::<B>(|words, inherited| match reading::read(&words) {
        Ok(cli) => dispatch::<B>(cli, inherited),
        Err(usage) if usage.use_stderr() => {
            text::to_stderr(&text::inert_lines(&usage.to_string()));
            if let Some(path) = reading::report_named_in(&words) {
                let error = Error::new(usage.to_string().lines().next().unwrap_or_default());
                report_failure(&path, &error, &[], SystemTime::now(), &Host::current_or_gone());
            }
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
    let is_subject = matches!(cli.task, Some(CliTask::Allow(_) | CliTask::Why { path: None, .. }));
    let hosts = if is_subject { std::mem::take(&mut cli.run.request.hosts) } else { Vec::new() };
    let host = Host::current;
    let policy = || Policy::resolve(&cli.run.request, &[], host()?);
    let records =
        || Records::find(&cli.run.request, B::planned_change_events(cli.run.enforcement.options()));
    match cli.task {
        Some(CliTask::Init) => init::run(cli.run.request, host()?),
        Some(CliTask::Allow(args)) if !args.from.is_empty() => allow_from::run(&args, &policy),
        Some(CliTask::Allow(args)) if args.paths.is_empty() && hosts.is_empty() && !args.last => {
            Err(Error::new("nothing to allow")
                .hint("give a PATH, --host NAME, --last, or --from REPORT"))
        }
        Some(CliTask::Allow(args)) if args.remove => {
            allow::remove(&args, &hosts, &cli.run.request, &host()?)
        }
        Some(CliTask::Allow(args)) => allow::add(&args, hosts, &policy),
        Some(CliTask::Trust { revoke: true }) => trust::revoke(&cli.run.request, &host()?),
        Some(CliTask::Trust { revoke: false }) => trust::trust(&cli.run.request),
        Some(CliTask::Policy { output, seatbelt: true }) => {
            inspect::seatbelt(&policy()?, output.json)
        }
        Some(CliTask::Policy { output, .. }) => {
            let policy = policy()?;
            inspect::policy(
                &policy,
                B::planned_change_events(run::enforcement_of(&policy)),
                output.json,
            )
        }
        Some(CliTask::Why { path, output }) => {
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
        Some(CliTask::Doctor { attempt: Some(words), .. }) => Ok(doctor::attempt(&words)),
        Some(CliTask::Doctor { output, .. }) => {
            doctor::run::<B>(cli.run.request, cli.run.enforcement.options(), output.json)
        }
        Some(CliTask::History(args)) if args.events => events::events(&records()?, &args),
        Some(CliTask::History(args)) => history::history(&records()?, &args),
        Some(CliTask::Changes { id, range, diff, output }) => {
            changes::changes(&records()?, id.as_deref(), &range, diff, output.json)
        }
        Some(CliTask::Jobs(args)) => jobs::run::<B>(&args, &cli.run.request, &host()?),
        Some(CliTask::Undo(args)) => undo::undo::<B>(&records()?, &args),
        Some(CliTask::Snapshot { label, output }) => {
            snapshot::run::<B>(policy, label.as_deref(), output.json)
        }
        Some(CliTask::Prune(args)) => prune::run(&cli.run.request, &records()?, &args),
        Some(CliTask::Setup(args)) => setup::run(&args, &cli.run.request, host()?),
        Some(CliTask::Hook(args)) => hook::run::<B>(&args, cli.run.request),
        Some(CliTask::Guard { line }) => {
            guard::guard::<B>(&line.to_string_lossy(), cli.run.request)
        }
        Some(CliTask::Pass { id }) => guard::pass(&id, &host()?),
    }
}
