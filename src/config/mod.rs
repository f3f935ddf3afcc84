//! Resolves flags, policy files, profiles and approvals into `Rules` and each feature's settings.
#![forbid(unsafe_code)]

mod admission;
mod advisable;
pub mod advised;
mod approvals;
mod devices;
mod explain;
pub mod git;
mod guard;
pub mod held;
mod hidden;
mod host;
mod layers;
mod needed_reads;
mod network;
mod outputs;
mod path_set;
mod patterns;
mod precedence;
mod profiles;
mod protected;
mod resolve;
mod root;
mod run_keys;
mod secrets;
pub mod settings;
mod sockets;
mod temp;
#[cfg(test)]
mod tests;
mod undo;
mod widening;
mod writable;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use admission::{Admitted, Fate, PolicyEntry};
pub use advisable::Adviser;
pub use approvals::Approvals;
use clap::ValueEnum;
pub use explain::{Explanation, HostExplanation, Standing};
pub use guard::{CommandRule, GuardRule, GuardSettings};
pub use host::Host;
pub use network::NetworkMode;
pub use outputs::{CACHE_TAG, is_output_file, is_output_folder};
pub use patterns::is_pattern;
pub use profiles::{
    AGENTS_MARKS, Needs, Profile, SHELLS, is_shell_without_script, that_would_allow, warning_of,
    with_service,
};
pub use resolve::OuterFence;
pub use root::{Project, fnv, key_of};
pub use run_keys::RunKeys;
pub use secrets::is_secret_file;
pub use settings::Request;
pub use temp::{durable_temps, lies_in_temp};
pub use undo::{LARGEST_COPY, LeftOut, Limits, UndoMethod, UndoSettings, is_skipped};
pub use widening::Widening;
pub use writable::too_wide;

use crate::rules::{Action, Endpoint, EntryKind, Operation, Rules, Source, Sourced, Verdict};

/// All that was resolved for one run. The fence itself gets only `rules`.
pub struct Policy {
    pub host: Host,
    pub project: Project,
    pub rules: Arc<Rules>,
    pub profiles: Vec<Profile>,
    pub run: RunSettings,
    pub undo: UndoSettings,
    pub guard: GuardSettings,
    /// Each entry of the flags and files, and what became of it.
    pub admitted: Admitted,
    pub files: ProjectFiles,
    /// Lines to print before the command starts.
    pub notes: Vec<String>,
}

pub struct RunSettings {
    /// Set for the command.
    pub variables: Vec<Sourced<(String, OsString)>>,
    /// Variables that the command does not get.
    pub dropped: Vec<Sourced<OsString>>,
    pub temp: Sourced<TempMode>,
    pub leftovers: Sourced<Leftovers>,
    pub on_block: Sourced<OnBlock>,
    pub network: Sourced<NetworkMode>,
    pub keys: RunKeys,
    /// The command is a shell that a person types into.
    pub is_interactive: bool,
    /// The folders that were made for grants, parents first.
    pub made: Vec<PathBuf>,
}

/// The project's own policy files, which a fenced command or a stranger may have written.
pub struct ProjectFiles {
    /// The one at the root, or the one from `--policy`.
    pub file: Option<PathBuf>,
    /// The `fenced trust` that approves it.
    pub trust_command: String,
    /// The names of the `[profile.NAME]` tables in any file.
    pub tables: Vec<String>,
    /// What each of the files restricts.
    pub restrictions: Vec<(PathBuf, held::Restrictions)>,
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

    /// The name of the coding agent's profile, if the command is an agent.
    pub fn agent(&self) -> Option<&str> {
        self.rules.grants.iter().find_map(|grant| match &grant.source {
            Source::State(profile) => Some(profile.as_str()),
            _ => None,
        })
    }

    /// The verdict on a resolved path, with the disk as it is now and no particular caller.
    pub fn judge(&self, action: Action, path: &Path) -> Verdict<'_> {
        self.rules.judge(Operation::Path(action, path), &on_disk)
    }

    pub fn judge_host(&self, to: &Endpoint) -> Verdict<'_> {
        self.rules.judge(Operation::Reach(to), &on_disk)
    }

    pub fn lists_exactly(&self, to: &Endpoint) -> bool {
        matches!(self.judge_host(to), Verdict::ListedHost { is_exact: true, .. })
    }

    pub fn allows(&self, action: Action, path: &Path) -> bool {
        self.judge(action, path).refusal().is_none()
    }

    pub fn show(&self, path: &Path) -> String {
        self.host.show(path)
    }
}

pub fn on_disk(path: &Path) -> EntryKind {
    path.symlink_metadata().into()
}

/// A value as files and flags spell it.
pub fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|named| named.get_name().to_owned()).unwrap_or_default()
}
