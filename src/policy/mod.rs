//! Resolves what the user asked for into one `Policy`, and judges actions against it.
#![forbid(unsafe_code)]

mod action;
mod devices;
mod grant;
mod host;
mod judge;
pub mod paths;
mod profiles;
mod resolve;
mod root;
mod temp;
mod unfenced;

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

pub use action::{Action, Rule};
pub use grant::{Grant, Reach, Source};
pub use host::Host;
pub use judge::Verdict;
pub use resolve::Request;
pub use unfenced::Need;

pub struct Policy {
    pub host: Host,
    pub root: PathBuf,
    /// The top of the git checkout that holds the root.
    pub checkout: Option<PathBuf>,
    pub grants: Vec<Grant>,
    pub temp: TempMode,
    /// The command's TMPDIR, unless temp is shared.
    pub own_temp: Option<PathBuf>,
    pub leftovers: Leftovers,
    pub on_block: OnBlock,
    /// Lines to print before the command starts.
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum TempMode {
    /// The machine's temp folders
    #[default]
    Shared,
    /// A new folder, removed afterwards
    Private,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Leftovers {
    /// Let them go on, fenced
    Keep,
    /// End them
    #[default]
    Kill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OnBlock {
    /// Print the card
    #[default]
    Warn,
    /// Also exit 123 where the command exits 0
    Fail,
    /// End the run at once and exit 123
    Stop,
}

impl Policy {
    pub fn show(&self, path: &Path) -> String {
        self.host.show(path)
    }
}

/// Twelve hex digits from the OS's randomness, which seeds every `RandomState`.
pub fn random_word() -> String {
    format!("{:012x}", RandomState::new().hash_one(0) >> 16)
}
