//! Arguments, and one small function per subcommand.

mod approve;
mod args;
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
mod undo;
mod why;

use std::ffi::OsString;
use std::io::Write;

use args::{Cli, Task};
use records::Records;

use crate::error::{Context, FAILED, Result};
use crate::launch::Fence;
use crate::launch::os::descriptors::Inherited;
use crate::policy::{Host, Policy};
use crate::text;

pub fn main<F: Fence>() -> i32 {
    start::<F>(|words, inherited| match reading::read(words) {
        Ok(cli) => dispatch::<F>(cli, inherited),
        Err(usage) if usage.use_stderr() => {
            text::to_stderr(&text::inert_lines(&usage.to_string()));
            Ok(FAILED)
        }
        Err(help) => print(&help.to_string()).map(|()| 0),
    })
}

pub fn shell_main<F: Fence>() -> i32 {
    start::<F>(|words, inherited| run::shell::<F>(&words, inherited))
}

fn start<F: Fence>(work: impl FnOnce(Vec<OsString>, &Inherited) -> Result<i32>) -> i32 {
    let words: Vec<_> = std::env::args_os().collect();
    if let Some(status) = F::intercept(&words) {
        return status;
    }
    work(words, &Inherited::find()).unwrap_or_else(|error| {
        error.print();
        error.status
    })
}

fn dispatch<F: Fence>(cli: Cli, inherited: &Inherited) -> Result<i32> {
    let host = || Host::current(Vec::new(), crate::native::temp_folders());
    let policy = || Policy::resolve(&cli.run.request, &[], host()?);
    let method = || F::undo_method(cli.run.strictness);
    let records = || Records::find(&cli.run.request, method());
    match cli.task {
        Some(Task::Init) => init::run(cli.run.request, host()?),
        Some(Task::Allow(args)) if args.remove => {
            approve::disallow(&args.path, &cli.run.request, &host()?)
        }
        Some(Task::Allow(args)) => approve::allow(&policy()?, &args),
        Some(Task::Trust { revoke: true }) => approve::revoke(&cli.run.request, &host()?),
        Some(Task::Trust { revoke: false }) => approve::trust(&policy()?),
        Some(Task::Policy { output, seatbelt: true }) => inspect::seatbelt(&policy()?, output.json),
        Some(Task::Policy { output, .. }) => inspect::policy(&policy()?, method(), output.json),
        Some(Task::Why { path, output }) => why::why(&path, &cli.run.request, host()?, output.json),
        None => cli.generate.map_or_else(|| run::run::<F>(cli.run, inherited), generate::run),
        Some(Task::Doctor { attempt: Some(words), .. }) => Ok(doctor::attempt(&words)),
        Some(Task::Doctor { output, .. }) => {
            doctor::run(cli.run.request, cli.run.strictness, output.json)
        }
        Some(Task::History { output }) => history::history(&records()?, output.json),
        Some(Task::Changes { id, diff, output }) => {
            history::changes(&records()?, id.as_deref(), diff, output.json)
        }
        Some(Task::Undo(args)) => undo::undo(&records()?, &args),
        Some(Task::Snapshot { label, output }) => {
            snapshot::run(policy, label.as_deref(), output.json)
        }
        Some(Task::Prune { apply, output }) => {
            prune::run(&cli.run.request, host()?, apply, output.json)
        }
        Some(Task::Setup(args)) => setup::run(&args, &cli.run.request, host()?),
        Some(Task::Hook(args)) => guard::hook(&args, cli.run.request),
        Some(Task::Guard { line }) => guard::guard(&line.to_string_lossy(), cli.run.request),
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
