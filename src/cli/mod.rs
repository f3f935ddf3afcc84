//! Arguments, and one small function per subcommand.

mod approve;
mod args;
mod doctor;
mod init;
mod inspect;
mod run;

use std::io::Write;

use args::{Cli, Task};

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
    match cli.task {
        Some(Task::Init) => init::run(cli.run.request, host()?),
        Some(Task::Allow(args)) => approve::allow(&policy()?, &args),
        Some(Task::Trust { revoke }) => approve::trust(&policy()?, revoke),
        Some(Task::Policy { output, seatbelt: true }) => inspect::seatbelt(&policy()?, output.json),
        Some(Task::Policy { output, .. }) => inspect::policy(&policy()?, output.json),
        Some(Task::Why { path, output }) => {
            inspect::why(&path, &cli.run.request, host()?, output.json)
        }
        None => run::run::<F>(cli.run, inherited),
        Some(Task::Doctor { attempt: Some(words), .. }) => Ok(doctor::attempt(&words)),
        Some(Task::Doctor { output, .. }) => doctor::run(cli.run.strictness, output.json),
        Some(Task::History { .. }) => {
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
