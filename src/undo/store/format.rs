//! What a record says about itself. This is stored as JSON, so a field with a default can be added.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::encoding::{path, paths};
use super::stamp::FileId;
use super::time::Time;
use crate::config::{LeftOut, Limits, command_line};
use crate::rules::AgentSession;
use crate::text;

/// The `program` of a change that an undo made.
pub const BY_UNDO: &str = "fenced undo";

/// Written once, before any observation.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    #[serde(with = "path")]
    pub root: PathBuf,
    /// The folders and files that are covered, apart from temp.
    #[serde(with = "paths")]
    pub places: Vec<PathBuf>,
    /// Those of the places that are an agent's own.
    #[serde(with = "paths")]
    pub state: Vec<PathBuf>,
    /// The top of the checkout, its git directories, and the ignore lists that are not in the tree.
    #[serde(with = "path")]
    pub top: PathBuf,
    #[serde(with = "paths")]
    pub git: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub ignore_lists: Vec<PathBuf>,
    /// Finds the top again after it has been moved.
    pub top_id: Option<FileId>,
    /// When the run, the job and the record began. The records of one run or job share its time.
    pub run: Time,
    pub job: Time,
    pub started: Time,
    pub origin: RecordOrigin,
    /// What the scans leave out, if scans find the changes and not the supervisor.
    pub scan: Option<ScanScope>,
    /// The job's command. Empty for a snapshot.
    pub command: Vec<String>,
    pub label: Option<String>,
    pub limits: Limits,
    #[serde(default)]
    pub session: Option<AgentSession>,
    /// For a call of an agent's file tool, the id of that call. Its step has no writer while the tool works.
    #[serde(default)]
    pub edit: Option<String>,
}

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScanScope {
    #[serde(with = "paths")]
    pub skips: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub regenerated: Vec<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RecordOrigin {
    Run,
    /// It covers all changes up to the next snapshot.
    Snapshot,
    /// Of these records, oldest first.
    Undo(Vec<String>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub counts: Counts,
    /// The times of the record's last call, and of the last look at its paths.
    pub ended: Time,
    pub checked: Time,
    /// The first few files of interest, and how many there are.
    #[serde(with = "paths")]
    pub names: Vec<PathBuf>,
    pub of_interest: u64,
    /// How many of the files of interest it deleted or overwrote.
    pub destroyed: u64,
    /// The size of the deleted files that the store holds, and of the largest one.
    pub deleted_bytes: u64,
    pub largest_deleted: u64,
    pub loss: Option<Loss>,
    /// Its writer was killed.
    pub was_interrupted: bool,
    /// A part of its log could not be written or read, so changes are missing.
    pub is_incomplete: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Counts {
    pub created: u64,
    pub changed: u64,
    pub deleted: u64,
    pub not_kept: u64,
    pub deleted_in_temp: u64,
}

/// Content that existed nowhere else.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Loss {
    /// Such as "1 ignored file (.env)".
    pub words: String,
    pub is_overwritten: bool,
    /// git dropped commits. Such a rewrite can span several records.
    pub is_rewritten_history: bool,
    /// Some of it lay in temp, which all projects share.
    #[serde(default)]
    pub is_in_temp: bool,
    pub files: u64,
    pub not_kept: u64,
}

impl Head {
    /// A command as it is stored. A long script is not worth a record's room.
    pub fn words_of(command: &[OsString]) -> Vec<String> {
        command.iter().take(100).map(|word| text::shorten(&word.to_string_lossy(), 2000)).collect()
    }

    /// The command as it was typed.
    pub fn command_line(&self) -> String {
        command_line(&self.command)
    }

    pub fn is_state(&self, path: &Path) -> bool {
        self.state.iter().any(|state| path.starts_with(state))
    }

    pub fn is_scan(&self) -> bool {
        self.scan.is_some()
    }

    pub fn is_snapshot(&self) -> bool {
        self.origin == RecordOrigin::Snapshot
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.origin, RecordOrigin::Undo(_))
    }

    /// The records that it takes back, if it is an undo's.
    pub fn undoes(&self) -> &[String] {
        if let RecordOrigin::Undo(ids) = &self.origin { ids } else { &[] }
    }
}

impl From<&LeftOut> for ScanScope {
    fn from(LeftOut { skips, regenerated }: &LeftOut) -> Self {
        Self { skips: skips.clone(), regenerated: regenerated.clone() }
    }
}

impl From<&ScanScope> for LeftOut {
    fn from(ScanScope { skips, regenerated }: &ScanScope) -> Self {
        Self { skips: skips.clone(), regenerated: regenerated.clone() }
    }
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.created + self.changed + self.deleted + self.deleted_in_temp
    }

    pub fn only_deleted(&self) -> bool {
        self.total() > 0 && self.created + self.changed == 0
    }
}
