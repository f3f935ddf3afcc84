//! Resolves what the user asked for into one `Policy`, and judges actions against it.
#![forbid(unsafe_code)]

mod action;
mod approvals;
mod devices;
mod explain;
mod git;
pub mod git_config;
mod grant;
mod guard;
mod hidden;
mod host;
mod judge;
mod layers;
mod outputs;
pub mod paths;
mod profiles;
mod protected;
mod protection;
mod resolve;
mod root;
pub mod settings;
mod sockets;
mod source;
mod temp;
mod trust;
mod undo;
mod unfenced;
mod writable;

use std::ffi::OsString;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};

pub use action::{Action, Rule};
pub use approvals::Approvals;
use clap::ValueEnum;
pub use explain::Explanation;
pub use git::is_git_dir;
pub use grant::{Grant, Reach, process_of};
pub use guard::{Guard, GuardRule, Passes};
pub use host::Host;
pub use judge::Verdict;
pub use outputs::{CACHE_TAG, is_output_file, is_output_folder};
pub use profiles::{Profile, warning_of};
pub use protection::{Kind, Protection, is_history};
pub use root::{Project, fnv, key_of};
pub use settings::{Request, Sourced};
pub use sockets::{Socket, is_abstract};
pub use source::Source;
pub use temp::{durable_temps, remove_tree};
pub use trust::Widening;
pub use undo::{Keeping, Limits, Undo, is_skipped};
pub use unfenced::{Need, check_replacement};
pub use writable::too_wide;

pub struct Policy {
    pub host: Host,
    pub project: Project,
    /// The project's policy file, if it has one.
    pub file: Option<PathBuf>,
    pub profiles: Vec<Profile>,
    pub grants: Vec<Grant>,
    pub protections: Vec<Protection>,
    pub sockets: Vec<Socket>,
    pub hidden: Vec<Sourced<PathBuf>>,
    pub resolved_at: std::time::SystemTime,
    /// Variables that the command does not get.
    pub dropped: Vec<OsString>,
    /// Set for the command.
    pub variables: Vec<Sourced<(String, OsString)>>,
    pub temp: Sourced<TempMode>,
    /// The command's TMPDIR, unless temp is shared.
    pub own_temp: Option<PathBuf>,
    pub leftovers: Sourced<Leftovers>,
    pub on_block: Sourced<OnBlock>,
    pub undo: Undo,
    pub guard: Guard,
    /// One of an agent's commands, which may signal what its earlier ones left running.
    pub is_shell: bool,
    /// Who forbids `--best-effort`.
    pub forbids_best_effort: Option<Source>,
    /// What the project's file asks for that needs approval, and the part that has none.
    pub asked: Vec<Widening>,
    pub pending: Vec<Widening>,
    /// Lines to print before the command starts.
    pub notes: Vec<String>,
}

// Each of these lists its values from loose to strict.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum TempMode {
    /// The machine's temp folders
    #[default]
    Shared,
    /// One folder per project, which survives reboots
    Durable,
    /// A new folder, removed afterwards
    Private,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Leftovers {
    /// Let them go on, fenced
    Keep,
    /// End them
    #[default]
    Kill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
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
    pub fn root(&self) -> &Path {
        &self.project.root
    }

    pub fn fences_an_agent(&self) -> bool {
        self.grants.iter().any(|grant| matches!(grant.source, Source::State(_)))
    }

    pub fn show(&self, path: &Path) -> String {
        self.host.show(path)
    }
}

/// A value as files and flags spell it.
pub fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|named| named.get_name().to_owned()).unwrap_or_default()
}

/// Twelve hex digits from the OS's randomness, which seeds every `RandomState`.
pub fn random_word() -> String {
    format!("{:012x}", RandomState::new().hash_one(0) >> 16)
}
