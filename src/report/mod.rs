//! Collects what the fence blocked, and tells the user.
#![forbid(unsafe_code)]

mod advice;
pub mod audit;
pub mod card;
mod gap;
pub mod github;
pub mod inferred;
pub mod json;
mod ledger;
mod noise;
mod remedies;

use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use gap::Gap;
pub use ledger::Ledger;

use crate::policy::{Action, Policy, Rule};

/// One thing that the fence stopped.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub action: Action,
    pub target: Target,
    pub rule: Rule,
    /// Empty where the evidence does not name it.
    pub program: OsString,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Target {
    Path(PathBuf),
    /// A process, a signal or a system call, in words.
    Other(String),
}

impl Target {
    fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            Self::Other(_) => None,
        }
    }

    fn show(&self, policy: &Policy) -> String {
        match self {
            Self::Path(path) => policy.show(path),
            Self::Other(words) => crate::text::inert(words),
        }
    }
}

/// How the command itself ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Everything known about a finished run.
pub struct Run<'a> {
    pub policy: &'a Policy,
    pub command: &'a [OsString],
    /// The command as a person would know it.
    pub title: &'a [OsString],
    pub ledger: &'a Ledger,
    pub gaps: &'a [Gap],
    pub changes: &'a [audit::Change],
    /// The ids of its undo records.
    pub records: &'a [String],
    pub exit: Exit,
    pub timed_out: bool,
    /// Whether `on_block` ended it.
    pub stopped: bool,
}

pub fn signal_name(signal: i32) -> String {
    let known = nix::sys::signal::Signal::try_from(signal);
    known.map_or_else(|_| format!("signal {signal}"), |known| known.as_str().to_owned())
}
