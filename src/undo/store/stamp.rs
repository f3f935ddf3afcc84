//! What `lstat` says about a file, as it is stored. Any change here is a new format version.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::birth;
use super::time::Time;
use crate::config::fnv;

/// This bit is set in `FileId::birth` when the field holds a device number instead of a time.
const NO_BIRTH_TIME: u64 = 1 << 63;
const NO_DEVICE: u64 = u64::MAX >> 1;

/// Tells one file from all others, under any name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FileId {
    pub inode: u64,
    /// The time of birth in nanoseconds, which is needed because filesystems reuse inode numbers at once.
    /// Without a time of birth this holds the device number, and a new file can have the id of a deleted one.
    /// `log/identity.rs` tells such files apart, so that neither gets the other's content.
    #[serde(with = "postcard::fixint::le")]
    birth: u64,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    File,
    Folder,
    Link,
    /// A socket, FIFO or device.
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    pub id: FileId,
    pub mode: u32,
    pub owner: (u32, u32),
    pub links: u32,
    pub size: u64,
    pub modified: Time,
    pub changed: Time,
    /// The stamp was taken within a clock tick of a change, so a further change could leave the times the same.
    pub is_fresh: bool,
}

impl FileId {
    pub fn new(kind: Kind, inode: u64, born: Option<Time>, device: u64) -> Self {
        let birth = born.and_then(Time::as_nanos).unwrap_or(device | NO_BIRTH_TIME);
        Self { inode, birth, kind }
    }

    pub fn of(found: &Metadata) -> Self {
        let kind = match found.file_type() {
            kind if kind.is_file() => Kind::File,
            kind if kind.is_dir() => Kind::Folder,
            kind if kind.is_symlink() => Kind::Link,
            _ => Kind::Other,
        };
        Self::new(kind, found.ino(), birth::of(found), found.dev())
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    /// For a folder in a migrated record. The old formats knew a folder only by its path.
    pub fn by_path(path: &Path) -> Self {
        Self::new(Kind::Folder, fnv(path.as_os_str().as_encoded_bytes()), None, NO_DEVICE)
    }

    /// A made-up id for an earlier file with this inode number. Each `count` above 0 gives an id that no real file has.
    pub fn former(self, count: u32) -> Self {
        let device = self.birth & u64::from(u32::MAX);
        Self { birth: NO_BIRTH_TIME | (u64::from(count) << 32) | device, ..self }
    }

    pub fn is_by_path(self) -> bool {
        self.birth == NO_DEVICE | NO_BIRTH_TIME
    }

    pub fn born(self) -> Option<Time> {
        (self.birth & NO_BIRTH_TIME == 0).then(|| Time::from_nanos(self.birth))
    }
}

impl Stamp {
    pub fn of(found: &Metadata) -> Self {
        let changed = Time(found.ctime(), found.ctime_nsec() as u32);
        // Some filesystems count in whole seconds, or in twos.
        let tick = Duration::from_millis(if changed.1 == 0 { 2000 } else { 20 });
        Self {
            id: FileId::of(found),
            mode: found.mode() & 0o7777,
            owner: (found.uid(), found.gid()),
            links: found.nlink() as u32,
            size: found.len(),
            modified: Time(found.mtime(), found.mtime_nsec() as u32),
            changed,
            is_fresh: changed.age() < tick,
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        path.symlink_metadata().ok().as_ref().map(Self::of)
    }

    pub fn kind(&self) -> Kind {
        self.id.kind
    }

    pub fn is_folder(&self) -> bool {
        self.kind() == Kind::Folder
    }

    pub fn has_content(&self) -> bool {
        matches!(self.kind(), Kind::File | Kind::Link)
    }

    /// Whether nothing at all has happened to the file between `self` and `later`.
    pub fn is_untouched_in(&self, later: &Self) -> bool {
        !self.is_fresh
            && self.id == later.id
            && self.changed == later.changed
            && self.resembles(later)
    }

    /// Equal in all that undo puts back, leaving the bytes aside.
    pub fn resembles(&self, other: &Self) -> bool {
        self.mode == other.mode && self.is_unwritten_in(other)
    }

    /// Whether kind, size and modification time match, as after a rename or a restore. Any two folders match.
    pub fn is_unwritten_in(&self, other: &Self) -> bool {
        let is_same_age = (self.size, self.modified) == (other.size, other.modified);
        self.kind() == other.kind() && (is_same_age || self.is_folder())
    }

    /// Whether `other` is this very file with the same bytes, perhaps renamed.
    pub fn lives_on_in(&self, other: &Self) -> bool {
        self.id == other.id && self.is_unwritten_in(other)
    }

    /// When the file's content was last written. A program can set the modification time to anything, so the result is
    /// kept between the time of birth and the change time.
    pub fn written(&self) -> Time {
        self.modified.min(self.changed).max(self.id.born().unwrap_or_default())
    }
}
