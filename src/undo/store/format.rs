//! What a record holds, as it is stored. Any change here is a new format version.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Time;
use super::encoding::{path, paths};
use crate::config::{CACHE_TAG, Limits, is_skipped};

/// Written once, before anything else.
#[derive(Clone, Serialize, Deserialize)]
pub struct Head {
    #[serde(with = "path")]
    pub root: PathBuf,
    /// The folders and files that are covered.
    #[serde(with = "paths")]
    pub places: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub skips: Vec<PathBuf>,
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
    /// When the run began. Its records share this.
    pub run: Time,
    pub started: Time,
    pub origin: Origin,
    /// Whether scans find its changes, and not the supervisor.
    pub is_scan: bool,
    pub command: Vec<String>,
    pub label: Option<String>,
    pub limits: Limits,
}

/// The `program` of a change that an undo made.
pub const BY_UNDO: &str = "fenced undo";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Origin {
    Run,
    /// A scan, which covers all changes up to the next one.
    Snapshot,
    /// Of these records, oldest first.
    Undo(Vec<String>),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub counts: Counts,
    /// The last of its events, and when its paths were last looked at.
    pub ended: Time,
    pub finalized: Time,
    /// The first few files of interest, and how many there are.
    #[serde(with = "paths")]
    pub names: Vec<PathBuf>,
    pub of_interest: u64,
    pub loss: Option<Loss>,
    /// Its writer was killed.
    pub was_interrupted: bool,
    /// A part of its log could not be read, so changes are missing.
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
    /// git dropped commits, which can take it several records.
    pub is_rewritten_history: bool,
    pub files: u64,
    pub not_kept: u64,
}

/// One entry of the log that a recorder writes.
#[derive(Serialize, Deserialize)]
pub enum Entry {
    Event(Event),
    /// The recorder was not watching open files, so any of them may have been written meanwhile.
    Gap(Time, Time),
    /// A scan found its mirror damaged, so it missed changes.
    Missed,
}

/// A path as it was just before a call that may have changed it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Event {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub time: Time,
    /// If not, it adds to the path's current version.
    pub is_new_version: bool,
    pub before: Option<Stamp>,
    pub content: Content,
    /// The call takes the name away from the file.
    pub removes: bool,
    /// The call changes the file's bytes, under each of its names.
    pub writes: bool,
    /// Empty where it is not known.
    pub program: String,
}

/// One path's state before and after. A record, or a view of several, has one for each path.
#[derive(Clone, Serialize, Deserialize)]
pub struct Change {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub before: Option<Stamp>,
    pub kept: Kept,
    pub after: After,
    pub program: String,
    /// Its first and last events.
    pub started: Time,
    pub ended: Time,
    pub was_removed: bool,
    pub was_written: bool,
    /// Part of the record's loss.
    pub is_lost: bool,
    /// For git's index: a digest of what was staged afterwards.
    pub staged: Option<u64>,
    /// The content afterwards, where that is no longer in the tree. Only known while finalizing.
    #[serde(skip)]
    pub successor: Option<Box<Kept>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum After {
    Seen(Option<Stamp>),
    /// Somebody else changed it before the record saw what the run had left.
    Later(Option<Stamp>),
    /// A folder above it could not be searched.
    Hidden,
}

/// A content, and the folder that has its files.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Kept {
    pub content: Content,
    #[serde(skip)]
    pub home: Option<Arc<Path>>,
}

/// Where a file's earlier bytes, or a link's target, are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// There was none, or it was not at risk.
    #[default]
    None,
    Packed {
        pieces: Vec<Piece>,
        sum: Sum,
    },
    /// A file too large to copy: a clone of it, or the file itself under another name.
    Whole {
        blob: u64,
        size: u64,
        modified: Time,
        sample: Option<Sum>,
        is_link: bool,
    },
    /// It was only renamed, to this path.
    Moved(#[serde(with = "path")] PathBuf),
    /// Too large to copy, and it lives on under another hard link.
    OtherName,
    /// Why it could not be kept.
    Missing(String),
    InTemp,
    /// A scan left it out.
    Unscanned,
    /// Format 1: a range of a file, with no checksum.
    #[serde(skip)]
    Unchecked {
        file: String,
        offset: u64,
        length: u64,
    },
}

pub type Sum = [u8; 16];

/// A range of a pack. All pieces of a content but the last are whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub pack: u64,
    pub offset: u32,
    pub length: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub id: FileId,
    pub links: u64,
    pub modified: Time,
    pub changed: Time,
    /// It had only just changed, so another change could leave its times as they are.
    pub is_fresh: bool,
}

/// Filesystems reuse inode numbers at once, so the time of birth is part of it where there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    pub born: Option<Time>,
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

impl Head {
    pub fn is_state(&self, path: &Path) -> bool {
        self.state.iter().any(|state| path.starts_with(state))
    }

    /// Whether a scan with this head looks at `path`.
    pub fn scans(&self, path: &Path) -> bool {
        let is_left_out = |above: &Path| {
            is_skipped(above, &self.skips)
                || above.join(CACHE_TAG).exists()
                || above
                    .read_dir()
                    .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
        };
        self.places.iter().any(|place| {
            path.starts_with(place)
                && !path.ancestors().take_while(|above| above != place).any(is_left_out)
        })
    }

    /// A run that is recorded by scanning has snapshots too, but those name its command.
    pub fn is_users_snapshot(&self) -> bool {
        self.origin == Origin::Snapshot && self.command.is_empty()
    }

    /// Whether this is a snapshot that would take back an undo's work with the change.
    pub fn repeats_an_undo(&self, change: &Change) -> bool {
        self.is_users_snapshot() && change.program == BY_UNDO
    }

    pub fn is_undo(&self) -> bool {
        matches!(self.origin, Origin::Undo(_))
    }
}

impl Counts {
    pub fn total(&self) -> u64 {
        self.created + self.changed + self.deleted + self.deleted_in_temp
    }

    pub fn only_deleted(&self) -> bool {
        self.deleted > 0 && self.created + self.changed == 0
    }
}

impl FileId {
    pub fn of(found: &Metadata) -> Self {
        Self { inode: found.ino(), born: found.created().ok().map(Time::from) }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    /// Format 1 has no time of birth.
    pub fn is(self, other: Self) -> bool {
        self.inode == other.inode && self.born.zip(other.born).is_none_or(|(one, two)| one == two)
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
            id: FileId::of(found),
            links: found.nlink(),
            modified: Time(found.mtime(), found.mtime_nsec() as u32),
            changed,
            is_fresh: changed.age() < tick,
        }
    }

    /// Whether nothing at all has happened to the file between `self` and `later`.
    pub fn is_untouched_in(&self, later: &Self) -> bool {
        !self.is_fresh
            && self.id.is(later.id)
            && self.changed == later.changed
            && self.resembles(later)
    }

    /// Equal in all that undo puts back, leaving the bytes aside.
    pub fn resembles(&self, other: &Self) -> bool {
        self.mode == other.mode && self.is_unwritten_in(other)
    }

    /// Of the same kind, size and time, which a rename or a restore leaves as they are.
    pub fn is_unwritten_in(&self, other: &Self) -> bool {
        let is_same_age = (self.size, self.modified) == (other.size, other.modified);
        self.kind == other.kind && (is_same_age || self.kind == Kind::Folder)
    }

    /// Whether `other` is this very file, perhaps renamed.
    pub fn lives_on_in(&self, other: &Self) -> bool {
        self.id.is(other.id) && self.is_unwritten_in(other)
    }

    pub fn has_content(&self) -> bool {
        matches!(self.kind, Kind::File | Kind::Link)
    }
}

impl Change {
    pub fn is_created(&self) -> bool {
        self.before.is_none()
    }

    pub fn is_deleted(&self) -> bool {
        self.after == After::Seen(None)
    }

    pub fn is_in_temp(&self) -> bool {
        self.kept.content == Content::InTemp
    }

    pub fn after(&self) -> Option<&Stamp> {
        match &self.after {
            After::Seen(stamp) | After::Later(stamp) => stamp.as_ref(),
            After::Hidden => None,
        }
    }

    pub fn kind(&self) -> Kind {
        self.before.as_ref().or(self.after()).map_or(Kind::File, |stamp| stamp.kind)
    }

    pub fn name(&self) -> &[u8] {
        let path = self.path.as_os_str().as_encoded_bytes();
        path.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }
}

/// The change at `path`, in a list that is sorted by path.
pub fn change_at<'a>(changes: &'a [Change], path: &Path) -> Option<&'a Change> {
    let index = changes.binary_search_by(|at| at.path.as_os_str().cmp(path.as_os_str())).ok()?;
    changes.get(index)
}
