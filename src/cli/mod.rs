//! Arguments, and one small function per subcommand.

mod args;
mod doctor;
mod run;

use std::io::Write;

use args::{Cli, Task};

use crate::error::{Context, Error, FAILED, Result};
use crate::launch::os::descriptors::Inherited;
use crate::text;

/// Runs the program and returns its exit status.
pub fn main() -> i32 {
    let inherited = Inherited::find();
    let outcome = match Cli::read(std::env::args_os().collect()) {
        Ok(cli) => dispatch(cli, inherited),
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

fn dispatch(cli: Cli, inherited: Inherited) -> Result<i32> {
    match cli.task {
        None => run::run(cli.run, inherited),
        Some(Task::Doctor { attempt: Some(words), .. }) => Ok(doctor::attempt(&words)),
        Some(Task::Doctor { output, .. }) => doctor::run(cli.run.strictness, output.json),
        Some(Task::Init { .. }) => {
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
