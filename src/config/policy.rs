//! All that is resolved for one run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::noise::Noise;
use super::tool_settings::SettingsCopy;
use super::trusted_ref::TrustedRef;
use super::{
    Admitted, GuardSettings, Host, Leftovers, NetworkMode, OnBlock, Profile, Project, RunKeys,
    TempMode, UndoSettings, held, lies_in_temp, network,
};
use crate::rules::paths::is_within;
use crate::rules::{Action, Cap, Endpoint, EntryKind, Operation, Rules, Source, Sourced, Verdict};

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
    /// Variables that the command does not get as they are. What is left of one is in `variables`.
    pub dropped: Vec<Sourced<OsString>>,
    /// Settings to write among the project's own caches.
    pub copies: Vec<SettingsCopy>,
    /// What `strict` has found in the project.
    pub found_secrets: Vec<PathBuf>,
    pub temp: Sourced<TempMode>,
    pub leftovers: Sourced<Leftovers>,
    pub on_block: Sourced<OnBlock>,
    pub network: Sourced<NetworkMode>,
    /// By the key under `[limits]`.
    pub limits: Vec<(&'static str, Sourced<Cap>)>,
    pub noise: Noise,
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
    /// Whether `--trust` is given.
    pub is_trusted: bool,
    pub trusted_ref: Option<TrustedRef>,
    /// The names of the `[profile.NAME]` tables in any file.
    pub tables: Vec<String>,
    /// What each of the files restricts.
    pub restrictions: Vec<(PathBuf, held::Restrictions)>,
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

    /// The hosts that `fenced allow` has stored by now, unless the key is locked.
    pub fn allowed_hosts(&self) -> Vec<Endpoint> {
        match self.admitted.lock_on("hosts") {
            Some(_) => Vec::new(),
            None => network::stored_hosts(&self.project, &self.host),
        }
    }

    /// Whether a resolved path goes when temp is emptied, apart from the project itself.
    pub fn is_in_temp(&self, path: &Path) -> bool {
        !is_within(path, self.project.top()) && lies_in_temp(path, &self.host)
    }

    /// An approval that is stored would go with a CI machine.
    pub fn how_to_approve(&self) -> String {
        if self.host.is_ci() {
            "pass `--trust`, or for a pull request `--trust-ref REF`".to_owned()
        } else {
            format!("run `{}`", self.files.trust_command)
        }
    }

    pub fn show(&self, path: &Path) -> String {
        self.host.show(path)
    }
}

pub fn on_disk(path: &Path) -> EntryKind {
    path.symlink_metadata().into()
}
