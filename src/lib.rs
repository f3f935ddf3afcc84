//! The `fenced` program. Its public interface is the command line; see `docs/architecture.md`.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
// Much of the vocabulary is for the supervisor. The Linux build finds what is really dead.
#![cfg_attr(target_os = "macos", allow(dead_code, unused_imports))]

mod agent;
mod cli;
mod error;
#[cfg(test)]
mod fuzz;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod macos;
mod policy;
mod report;
mod text;
mod undo;

#[cfg(target_os = "linux")]
use linux as native;
#[cfg(target_os = "macos")]
use macos as native;

/// Runs the program and returns its exit status.
pub fn main() -> i32 {
    cli::main::<native::NativeFence>()
}

/// The same for `fenced-shell`.
pub fn shell_main() -> i32 {
    cli::shell_main::<native::NativeFence>()
}
