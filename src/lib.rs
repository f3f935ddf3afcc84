//! The `fenced` program. Its public interface is the command line; see `docs/architecture.md`.
#![deny(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod cli;
mod error;
mod launch;
#[cfg(target_os = "linux")]
mod linux;
mod policy;
mod report;
mod text;

pub use cli::main;
#[cfg(target_os = "linux")]
use linux as native;
