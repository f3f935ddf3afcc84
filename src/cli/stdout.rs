//! Writes what a subcommand has to print.

use std::io::Write;

use crate::error::{Context, Result};

pub fn print(data: &str) -> Result<()> {
    let mut stdout = std::io::stdout();
    stdout
        .write_all(data.as_bytes())
        .and_then(|()| stdout.flush())
        .context("cannot write to stdout")
}

/// Asks on the terminal. Anything but yes is no.
pub fn confirm(question: &str) -> Result<bool> {
    crate::text::to_stderr(&format!("{question} [y/N] "));
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}
