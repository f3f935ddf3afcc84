//! Where records live: a shelf for each root in `undo/`, and on it a folder for each record.

pub mod content;
pub mod encoding;
mod format;
pub mod legacy;
pub mod packs;
mod time;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use format::*;
pub use time::Time;

use crate::config::{Host, fnv, key_of};
use crate::error::{Error, Result};
use crate::sys::fs::random_word;
use crate::sys::state;

/// The files of an open record.
pub const HEAD: &str = "head";
pub const LOG: &str = "log";
/// Empty, so that a full disk has room for it. It says that the log lacks entries.
pub const BEHIND: &str = "behind";
/// Those of a finalized one. `RECORD` has the head and the summary, and is written last.
pub const RECORD: &str = "record";
pub const CHANGES: &str = "changes";

/// Beside the records: the tree as the last scan found it, which records are undone, and their size.
pub const MIRROR: &str = "mirror";
pub const MARKS: &str = "marks";
pub const USAGE: &str = "usage.json";

/// In the mirror: the ids of undos, so that a scan does not take their work for a run's.
pub const UNDOS: &str = "undos";
/// In the mirror: the id of the user's latest snapshot.
pub const TAKEN: &str = "taken";

pub const ID_LENGTH: usize = 8;
/// An older fenced takes only names of 16 hex digits for shelves, so it never touches these.
const SHELF_PREFIX: &str = "v2-";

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

    /// False inside a fence, whose supervisor would take an attempt for a block.
    pub fn is_writable(&self) -> bool {
        !self.is_fenced
    }

    /// A new project at the path of one that has moved away gets a shelf of its own.
    pub fn shelf(&self, root: &Path, top_id: Option<FileId>) -> PathBuf {
        let id = top_id.map(|id| (id.inode, id.born.unwrap_or_default())).unwrap_or_default();
        let key = fnv(format!("{} {} {}", id.0, id.1.0, id.1.1).as_bytes()) as u32;
        self.folder.join(format!("{SHELF_PREFIX}{}-{key:08x}", key_of(root)))
    }

    /// Of both formats.
    pub fn shelves(&self) -> Vec<PathBuf> {
        subfolders(&self.folder, |name| name.starts_with(SHELF_PREFIX) || is_hex(name, 16))
    }

    /// Starts a record. It counts as being written for as long as the returned file is open.
    pub fn create(&self, head: &Head) -> io::Result<(PathBuf, File)> {
        let folder = self.shelf(&head.root, head.top_id).join(&random_word()[..ID_LENGTH]);
        let start = || {
            // Another run may remove the shelf, empty, at this moment.
            state::create_dir(&folder).or_else(|_| state::create_dir(&folder))?;
            let lock = File::open(&folder)?;
            let _ = lock.lock();
            state::open(&folder.join(LOG), |how| how.create_new(true))?;
            encoding::write(&folder.join(HEAD), head)?;
            Ok(lock)
        };
        let lock = start().inspect_err(|_: &io::Error| drop(state::remove_tree(&folder)))?;
        Ok((folder, lock))
    }

    /// Notes a record whose loss nobody has been told of.
    pub fn leave_unheard(&self, root: &Path, id: &str) {
        let _ = append_line(&self.unheard(root), id);
    }

    pub fn take_unheard(&self, root: &Path) -> Vec<String> {
        let list = self.unheard(root);
        let ids = fs::read_to_string(&list).ok().filter(|_| state::remove_file(&list).is_ok());
        ids.unwrap_or_default().lines().map(str::to_owned).collect()
    }

    fn unheard(&self, root: &Path) -> PathBuf {
        self.folder.join(format!("unheard-{}", key_of(root)))
    }
}

/// Whether a shelf is that of `root`, going by its name alone.
pub fn is_shelf_of(shelf: &Path, root: &Path) -> bool {
    name_of(shelf).contains(&key_of(root))
}

pub fn is_legacy(shelf: &Path) -> bool {
    !name_of(shelf).starts_with(SHELF_PREFIX)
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

/// `None` while another process is writing or undoing the record.
pub fn try_lock(folder: &Path) -> Option<File> {
    let is_legacy = is_legacy(shelf_of(folder)) && folder.join(legacy::HEAD).exists();
    let lock =
        File::open(if is_legacy { folder.join(legacy::HEAD) } else { folder.into() }).ok()?;
    // Some network filesystems have no locks.
    (!matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock))).then_some(lock)
}

/// What marks it as a record goes first, so that half of one is never taken for a whole one.
pub fn remove_record(folder: &Path) -> io::Result<()> {
    let _ = [HEAD, RECORD, legacy::HEAD].map(|name| state::remove_file(&folder.join(name)));
    let _ = [CHANGES, LOG].map(|name| state::remove_file(&folder.join(name)));
    packs::release_others(folder, &Default::default());
    state::remove_tree(folder)
}

/// Removes a shelf that has no record and no mirror left.
pub fn remove_if_empty(shelf: &Path) {
    let is_in_use = |name: &str| is_hex(name, ID_LENGTH) || name == MIRROR;
    let mut names = shelf.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    if !names.any(|name| name.to_str().is_some_and(is_in_use)) {
        packs::collect_garbage(shelf);
        let _ = [MARKS, USAGE].map(|name| state::remove_file(&shelf.join(name)));
        let _ = state::remove_dir(shelf);
    }
}

pub fn append_line(file: &Path, line: &str) -> io::Result<()> {
    state::open(file, |how| how.append(true).create(true))?
        .write_all(format!("{line}\n").as_bytes())
}

/// Only real folders with names of the store's own, so that nothing else is ever touched.
fn subfolders(folder: &Path, is_own: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_str().is_some_and(&is_own))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
        .collect()
}

fn is_hex(name: &str, digits: usize) -> bool {
    name.len() == digits && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
