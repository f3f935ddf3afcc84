//! The store's folders and files.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::encoding::is_hex;
use super::format::Head;
use super::packs;
use crate::config::{Host, fnv, key_of};
use crate::error::{Error, Result};
use crate::sys::fs::random_word;
use crate::sys::state;

/// In an open record: its head, and then its observations.
pub const LOG: &str = "log";
/// In an open record of a scan, and in the mirror: the tree as the last scan found it.
pub const BASELINE: &str = "baseline";
/// In an open record: a marker that the log lacks observations. It is empty, so that a full disk has room for it.
pub const BEHIND: &str = "behind";
/// In a sealed record: its head and summary, the lost files, and its observations.
pub const RECORD: &str = "record";

/// On a shelf: the last baseline of a scanned run, so that the next need not copy the tree again.
pub const MIRROR: &str = "mirror";
/// On a shelf: the id of the snapshot that is open.
pub const SNAPSHOT: &str = "snapshot";
/// On a shelf: which records are undone, and how much room the records take.
pub const MARKS: &str = "marks";
pub const USAGE: &str = "usage";
/// In the store: the records of every root that have a loss in temp.
const LOSSES_IN_TEMP: &str = "losses-in-temp";

pub const ID_LENGTH: usize = 8;
/// An older fenced takes no folder with such a name for a shelf, and so never touches one.
const SHELF_PREFIX: &str = "v3-";
const DRAFT_PREFIX: &str = "draft-";

#[derive(Clone)]
pub struct Store {
    pub folder: PathBuf,
    is_fenced: bool,
}

impl Store {
    pub fn of(host: &Host) -> Result<Self> {
        let homeless = || {
            Error::new("there is nowhere to keep undo records").hint("set HOME or XDG_STATE_HOME")
        };
        let folder = host.state_folder().ok_or_else(homeless)?.join("undo");
        Ok(Self { folder, is_fenced: host.is_fenced() })
    }

    /// False inside a fence, whose supervisor would report an attempt to write as a block.
    pub fn is_writable(&self) -> bool {
        !self.is_fenced
    }

    /// A new project at the path of one that has moved away gets a shelf of its own.
    pub fn shelf(&self, head: &Head) -> PathBuf {
        let id =
            head.top_id.map(|id| (id.inode, id.born().unwrap_or_default())).unwrap_or_default();
        let key = fnv(format!("{} {} {}", id.0, id.1.0, id.1.1).as_bytes()) as u32;
        self.folder.join(format!("{SHELF_PREFIX}{}-{key:08x}", key_of(&head.root)))
    }

    pub fn shelves(&self) -> Vec<PathBuf> {
        subfolders(&self.folder, |name| name.starts_with(SHELF_PREFIX))
    }

    /// Makes the folder of a new record. It counts as being written while the returned file is open.
    pub fn create(&self, head: &Head) -> io::Result<(PathBuf, File)> {
        let folder = self.shelf(head).join(new_id());
        // Another run may remove the shelf, empty, at this moment.
        state::create_dir(&folder).or_else(|_| state::create_dir(&folder))?;
        let lock = File::open(&folder).inspect_err(|_| drop(state::remove_dir(&folder)))?;
        let _ = lock.lock();
        Ok((folder, lock))
    }

    /// Notes a record whose loss nobody has been told of.
    pub fn leave_unheard(&self, root: &Path, id: &str) {
        let _ = append_line(&self.unheard(root), id);
    }

    pub fn take_unheard(&self, root: &Path) -> Vec<String> {
        let list = self.unheard(root);
        let Ok(ids) = fs::read_to_string(&list) else { return Vec::new() };
        if state::remove_file(&list).is_err() {
            return Vec::new();
        }
        ids.lines().map(str::to_owned).collect()
    }

    /// Lets every project's history find this record. The note is an empty file named after it.
    pub fn note_loss_in_temp(&self, record: &Path) {
        let notes = self.folder.join(LOSSES_IN_TEMP);
        let note = notes.join(format!("{}.{}", name_of(shelf_of(record)), name_of(record)));
        let _ = state::create_dir(&notes).and_then(|()| state::open(&note, |how| how.create(true)));
    }

    /// The folders of the records that `note_loss_in_temp` has noted. Notes on records that have gone are removed.
    pub fn losses_in_temp(&self) -> Vec<PathBuf> {
        let mut records = Vec::new();
        for note in self.folder.join(LOSSES_IN_TEMP).read_dir().into_iter().flatten().flatten() {
            let record = self.folder.join(note.file_name().to_string_lossy().replace('.', "/"));
            if record.is_dir() {
                records.push(record);
            } else if self.is_writable() {
                let _ = state::remove_file(&note.path());
            }
        }
        records
    }

    fn unheard(&self, root: &Path) -> PathBuf {
        self.folder.join(format!("unheard-{}", key_of(root)))
    }
}

pub fn new_id() -> String {
    random_word()[..ID_LENGTH].to_owned()
}

/// Whether a shelf is that of `root`, going by its name alone.
pub fn is_shelf_of(shelf: &Path, root: &Path) -> bool {
    name_of(shelf).contains(&key_of(root))
}

pub fn shelf_of(folder: &Path) -> &Path {
    folder.parent().unwrap_or(folder)
}

pub fn name_of(folder: &Path) -> &str {
    folder.file_name().and_then(|name| name.to_str()).unwrap_or_default()
}

pub fn record_folders(shelf: &Path) -> Vec<PathBuf> {
    subfolders(shelf, |name| is_hex(name, ID_LENGTH))
}

/// `None` while another process holds the lock, as the writer of a record does.
pub fn try_lock(path: &Path) -> Option<File> {
    let lock = File::open(path).ok()?;
    // Some network filesystems have no locks.
    (!matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock))).then_some(lock)
}

/// Waits for the other processes that are changing a shelf's mirror or snapshot.
pub fn lock_shelf(shelf: &Path) -> io::Result<File> {
    state::create_dir(shelf)?;
    let lock = File::open(shelf)?;
    let _ = lock.lock();
    Ok(lock)
}

/// Renames the folder before removing it, so that a half-removed record is never taken for a damaged one.
pub fn remove_record(folder: &Path) -> io::Result<()> {
    let draft = draft_for(folder);
    let folder = if state::rename(folder, &draft).is_ok() { &draft } else { folder };
    packs::release_others(folder, &Default::default());
    state::remove_tree(folder)
}

/// A name beside `folder` for a record that is being made or removed.
pub fn draft_for(folder: &Path) -> PathBuf {
    folder.with_file_name(format!("{DRAFT_PREFIX}{}", new_id()))
}

pub fn drafts_on(shelf: &Path) -> Vec<PathBuf> {
    subfolders(shelf, |name| name.starts_with(DRAFT_PREFIX))
}

/// Removes a shelf that has no record and no mirror left.
pub fn remove_if_empty(shelf: &Path) {
    let is_in_use = |name: &str| is_hex(name, ID_LENGTH) || name == MIRROR;
    let mut names = shelf.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    if !names.any(|name| name.to_str().is_some_and(is_in_use)) {
        packs::collect_garbage(shelf);
        let _ = [MARKS, SNAPSHOT, USAGE].map(|name| state::remove_file(&shelf.join(name)));
        let _ = state::remove_dir(shelf);
    }
}

/// Puts a record's files on the disk, and the names that lead to them.
pub fn sync_record(folder: &Path) -> io::Result<()> {
    for entry in folder.read_dir()? {
        // A file that is kept as a hard link may be unreadable. Its bytes were there before.
        if let Ok(file) = File::open(entry?.path()) {
            file.sync_all()?;
        }
    }
    // The record's folder, its shelf, the store, and fenced's state folder.
    for above in folder.ancestors().take(4) {
        let _ = File::open(above).and_then(|above| above.sync_all());
    }
    Ok(())
}

pub fn append_line(file: &Path, line: &str) -> io::Result<()> {
    state::open(file, |how| how.append(true).create(true))?
        .write_all(format!("{line}\n").as_bytes())
}

/// Only real folders with names of the store's own, so that nothing else is ever touched.
pub fn subfolders(folder: &Path, is_own: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(&is_own))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}
