//! The `fenced` program. Its public interface is the command line; see `docs/architecture.md`.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// Much of the vocabulary is for the supervisor. The Linux build finds what is really dead.
#![cfg_attr(target_os = "macos", allow(dead_code, unused_imports))]

mod agent;
mod cli;
mod config;
mod error;
mod fence;
mod report;
mod rules;
mod sys;
#[cfg(test)]
mod tests;
mod text;
mod undo;

/// Runs the program and returns its exit status.
pub fn main() -> i32 {
    cli::main::<fence::Native>()
}

/// The same for `fenced-shell`.
pub fn shell_main() -> i32 {
    cli::shell_main::<fence::Native>()
}
