//! Arguments, and one small function per subcommand.

mod approve;
mod args;
mod doctor;
mod history;
mod init;
mod inspect;
mod prune;
mod records;
mod run;
mod snapshot;
mod undo;

use std::io::Write;

use args::{Cli, Task};
use records::Records;

use crate::error::{Context, Error, FAILED, Result};
use crate::launch::Fence;
use crate::launch::os::descriptors::Inherited;
use crate::policy::{Host, Policy};
use crate::text;

pub fn main<F: Fence>() -> i32 {
    let words: Vec<_> = std::env::args_os().collect();
    if let Some(status) = F::intercept(&words) {
        return status;
    }
    let inherited = Inherited::find();
    let outcome = match Cli::read(words) {
        Ok(cli) => dispatch::<F>(cli, &inherited),
        Err(usage) if usage.use_stderr() => {
            let lines: Vec<_> = usage.to_string().split('\n').map(text::inert).collect();
            text::to_stderr(&lines.join("\n"));
            Ok(FAILED)
        }
        Err(help) => print(&help.to_string()).map(|()| 0),
    };
    outcome.unwrap_or_else(|error| {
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
        Some(Task::Allow(args)) => approve::allow(&policy()?, &args),
        Some(Task::Trust { revoke }) => approve::trust(&policy()?, revoke),
        Some(Task::Policy { output, seatbelt: true }) => inspect::seatbelt(&policy()?, output.json),
        Some(Task::Policy { output, .. }) => inspect::policy(&policy()?, method(), output.json),
        Some(Task::Why { path, output }) => {
            inspect::why(&path, &cli.run.request, host()?, output.json)
        }
        None => run::run::<F>(cli.run, inherited),
        Some(Task::Doctor { attempt: Some(words), .. }) => Ok(doctor::attempt(&words)),
        Some(Task::Doctor { output, .. }) => doctor::run(cli.run.strictness, output.json),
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
        Some(Task::Setup { .. }) => {
            let error = Error::new(
                "that name is reserved for a subcommand that this version does not have",
            );
            Err(error.hint("to run a program of that name, put `--` before it"))
        }
    }
}

fn print(data: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout
        .write_all(data.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to stdout")
}
