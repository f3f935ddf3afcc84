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
