//! One line of a log, as it is stored. Any change here is a new format version.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::undo::store::encoding::{name, path};
use crate::undo::store::{FileId, Kept, Stamp, Sum, Time};

/// What was at one entry at one time.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Observation {
    pub time: Time,
    pub moment: Moment,
    pub entry: Entry,
    pub file: Option<Stamp>,
    /// The file's content, if a call could destroy it.
    pub kept: Kept,
    pub digest: Option<Digest>,
    /// Undo leaves out the file, and all that is in it. It can still be renamed back.
    pub is_left_out: bool,
    /// The caller's name, where it is known.
    pub program: Option<Arc<str>>,
}

/// A name in a folder. The folder is known by its id, so a rename of it changes no entry inside.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Entry {
    /// Where the covered part of the tree starts.
    Top {
        #[serde(with = "path")]
        path: PathBuf,
        is_temp: bool,
    },
    In(FileId, #[serde(with = "name")] OsString),
}

/// Why an entry was looked at. Each `Before` is closed by one of the last three.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Moment {
    /// The entry lies on the way to another, or there is more to say about its file.
    Context,
    /// A call was about to be made that could change it.
    Before,
    /// The calls were over. Holds the time of the last one.
    After(Time),
    /// Like `After`, but the entry changed too long after the last call to be that call's doing.
    Disturbed(Time),
    /// Like `After`, but a folder above the entry could not be searched, so nothing was seen.
    Unseen(Time),
}

/// Stands for a content where size and time cannot tell whether it has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Digest {
    Bytes(Sum),
    /// What git's index has staged. Any `git status` may write the file anew without changing that.
    Staged(u64),
}

impl Observation {
    pub fn new(time: Time, moment: Moment, entry: Entry, file: Option<Stamp>) -> Self {
        let kept = Kept::default();
        Self { time, moment, entry, file, kept, digest: None, is_left_out: false, program: None }
    }

    /// Whether a later look at the entry has found nothing that an undo would have to know of.
    pub fn shows_same_as(&self, later: &Self) -> bool {
        match (&self.file, &later.file) {
            _ if matches!(self.moment, Moment::Unseen(_)) => true,
            (Some(one), Some(other)) => {
                let is_index = matches!(self.digest, Some(Digest::Staged(_)));
                one.resembles(other) || is_index && self.digest == later.digest
            }
            (one, other) => one.is_none() && other.is_none(),
        }
    }
}

impl Entry {
    pub fn folder(&self) -> Option<FileId> {
        match self {
            Self::Top { .. } => None,
            Self::In(folder, _) => Some(*folder),
        }
    }

    pub fn name(&self) -> &OsStr {
        match self {
            Self::Top { path, .. } => path.file_name().unwrap_or_default(),
            Self::In(_, name) => name,
        }
    }
}

impl Moment {
    /// `None` unless it closes a `Before`.
    pub fn last_call(self) -> Option<Time> {
        match self {
            Self::Context | Self::Before => None,
            Self::After(time) | Self::Disturbed(time) | Self::Unseen(time) => Some(time),
        }
    }
}
