//! What a record holds, as it is stored. Any change here is a new format version.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::encoding::{path, paths};
use crate::config::Limits;

pub const VERSION: u32 = 1;
const NANOS: i128 = 1_000_000_000;

/// Written once, before anything else.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    pub version: u32,
    #[serde(with = "path")]
    pub root: PathBuf,
    /// The folders and files that are covered.
    #[serde(with = "paths")]
    pub places: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub skips: Vec<PathBuf>,
    /// Those of the places that are an agent's own.
    #[serde(default, with = "paths")]
    pub state: Vec<PathBuf>,
    /// The top of the checkout, its git directory, and the ignore lists that are not in the tree.
    #[serde(with = "path")]
    pub top: PathBuf,
    #[serde(with = "paths")]
    pub git: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub ignore_lists: Vec<PathBuf>,
    pub started: Time,
    pub origin: Origin,
    pub command: Vec<String>,
    pub label: Option<String>,
    pub limits: Limits,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A supervised run.
    Run,
    /// A scan, which covers all changes up to the next one.
    Snapshot,
    Undo {
        of: String,
        is_whole: bool,
    },
}

/// Written last. A record that has one is finalized.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub created: u64,
    pub changed: u64,
    pub deleted: u64,
    pub not_kept: u64,
    pub deleted_in_temp: u64,
    /// The loss that was announced, in words.
    pub loss: Option<String>,
    /// Its writer was killed.
    pub was_interrupted: bool,
    pub bytes: u64,
    pub repositories: Vec<Repository>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Repository {
    #[serde(with = "path")]
    pub path: PathBuf,
    /// Of the git directory at the end. `None` if somebody else also changed it meanwhile.
    pub fingerprint: Option<u64>,
}

/// A path as it was before a call that may have changed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Intent {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub before: Option<Stamp>,
    pub content: Content,
    /// Empty where a scan found the change.
    pub program: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub intent: Intent,
    pub after: After,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum After {
    Seen(Option<Stamp>),
    /// Seen only after the writer was killed, and too new to be its doing.
    Later(Stamp),
    /// A folder above it could not be searched.
    Hidden,
}

/// Where a file's earlier bytes, or a link's target, are kept.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// There was none, or it was not at risk.
    None,
    Packed {
        offset: u64,
        length: u64,
    },
    Copied {
        blob: u64,
    },
    /// A second name for the file itself, which is good while its size and time are these.
    Linked {
        blob: u64,
        size: u64,
        modified: Time,
    },
    /// Why it could not be kept.
    Missing(String),
    InTemp,
    /// A folder that a scan did not enter.
    Unscanned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub inode: u64,
    pub modified: Time,
    pub changed: Time,
    /// It had only just changed, so another change could leave its times as they are.
    pub is_fresh: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A socket, FIFO or device.
    Other,
}

/// Seconds since 1970, and nanoseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64, pub u32);

impl Head {
    pub fn is_state(&self, path: &Path) -> bool {
        self.state.iter().any(|state| path.starts_with(state))
    }
}

impl Time {
    pub fn now() -> Self {
        SystemTime::now().into()
    }

    /// Zero if `earlier` is later.
    pub fn since(self, earlier: Self) -> Duration {
        let nanos = |time: Self| i128::from(time.0) * NANOS + i128::from(time.1);
        Duration::from_nanos((nanos(self) - nanos(earlier)).clamp(0, u64::MAX.into()) as u64)
    }
}

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self(since.as_secs() as i64, since.subsec_nanos())
    }
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        let kind = match found.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Other,
        };
        let changed = Time(found.ctime(), found.ctime_nsec() as u32);
        // Some filesystems count in whole seconds, or in twos.
        let tick = Duration::from_millis(if changed.1 == 0 { 2000 } else { 20 });
        Self {
            kind,
            mode: found.mode() & 0o7777,
            owner: (found.uid(), found.gid()),
            size: found.len(),
            inode: found.ino(),
            modified: Time(found.mtime(), found.mtime_nsec() as u32),
            changed,
            is_fresh: Time::now().since(changed) < tick,
        }
    }

    /// Whether nothing at all has happened to the file between `self` and `later`.
    pub fn is_untouched_in(&self, later: &Self) -> bool {
        !self.is_fresh
            && (self.inode, self.changed) == (later.inode, later.changed)
            && self.resembles(later)
    }

    /// Equal in all that undo puts back, leaving the bytes aside.
    pub fn resembles(&self, other: &Self) -> bool {
        let is_same_age = (self.size, self.modified) == (other.size, other.modified);
        (self.kind, self.mode) == (other.kind, other.mode)
            && (is_same_age || self.kind == Kind::Folder)
    }

    pub fn has_content(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Link)
    }
}

impl Change {
    pub fn is_created(&self) -> bool {
        self.intent.before.is_none()
    }

    pub fn is_deleted(&self) -> bool {
        self.after == After::Seen(None)
    }

    pub fn after(&self) -> Option<&Stamp> {
        match &self.after {
            After::Seen(stamp) => stamp.as_ref(),
            After::Later(stamp) => Some(stamp),
            After::Hidden => None,
        }
    }

    pub fn kind(&self) -> Kind {
        self.intent.before.as_ref().or(self.after()).map_or(Kind::File, |stamp| stamp.kind)
    }
}
