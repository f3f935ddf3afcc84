//! Where records live: `undo/ROOT-KEY/ID/` in the state folder.

mod blobs;
pub mod encoding;
mod format;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub use blobs::{BlobStore, LARGEST_PACKED};
pub use format::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::{Host, Project, key_of};
use crate::error::{Error, Result};
use crate::rules::paths::is_below;
use crate::sys::fs::random_word;
use crate::sys::state;

pub const HEAD: &str = "head.json";
pub const SUMMARY: &str = "summary.json";
pub const JOURNAL: &str = "journal";
pub const CHANGES: &str = "changes";
const UNHEARD: &str = "unheard";
const ID_LENGTH: usize = 8;

#[derive(Clone)]
pub struct Store {
    pub folder: PathBuf,
    is_fenced: bool,
}

#[derive(Clone)]
pub struct Record {
    pub id: String,
    pub folder: PathBuf,
    pub head: Head,
    pub summary: Option<Summary>,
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

    /// The folder of one root's records.
    pub fn shelf(&self, root: &Path) -> PathBuf {
        self.folder.join(key_of(root))
    }

    pub fn shelves(&self) -> impl Iterator<Item = PathBuf> + use<> {
        subfolders(&self.folder, 16)
    }

    /// Starts a record. It counts as being written for as long as the returned file is open.
    pub fn create(&self, head: Head) -> io::Result<(Record, File)> {
        let id = random_word()[..ID_LENGTH].to_owned();
        let folder = self.shelf(&head.root).join(&id);
        let start = || {
            // Another run may remove the shelf, empty, at this moment.
            state::create_dir(&folder).or_else(|_| state::create_dir(&folder))?;
            let mut lock = state::open(&folder.join(HEAD), |how| how.create_new(true))?;
            let _ = lock.lock();
            lock.write_all(&serde_json::to_vec(&head)?)?;
            Ok(lock)
        };
        let lock = start().inspect_err(|_: &io::Error| drop(state::remove_dir(&folder)))?;
        Ok((Record { id, folder, head, summary: None }, lock))
    }

    /// The records of every root in the project's checkout, oldest first.
    pub fn records(&self, project: &Project, host: &Host) -> Vec<Record> {
        let is_related = |root: &Path| {
            root == project.root
                || root.starts_with(project.top())
                    && Project::at(root.to_owned(), host).top() == project.top()
        };
        let is_wanted = |shelf: &PathBuf| {
            let mut records = subfolders(shelf, ID_LENGTH).filter_map(|at| Record::at(at).ok());
            records.next().is_some_and(|record| is_related(&record.head.root))
        };
        let mut records: Vec<_> =
            self.shelves().filter(is_wanted).flat_map(|shelf| records_on(&shelf)).collect();
        if records.is_empty() {
            // What marked the root from down here may be the very thing that was deleted.
            let shelves = project.root.ancestors().map(|above| records_on(&self.shelf(above)));
            records = shelves.into_iter().find(|found| !found.is_empty()).unwrap_or_default();
            records.retain(|record| is_below(&project.root, &record.head.root));
        }
        records.sort_by_key(|record| record.head.started);
        records
    }

    /// The records whose loss nobody has been told of yet.
    pub fn take_unheard(&self, root: &Path) -> Vec<Record> {
        let list = self.shelf(root).join(UNHEARD);
        let ids = fs::read_to_string(&list).ok().filter(|_| state::remove_file(&list).is_ok());
        ids.unwrap_or_default().lines().filter_map(|id| self.find(id).ok()).collect()
    }

    /// Looks in every project.
    pub fn find(&self, id: &str) -> Result<Record> {
        let folders = self.shelves().map(|shelf| shelf.join(id));
        let folder = folders.into_iter().find(|at| is_hex(id.as_ref(), ID_LENGTH) && at.exists());
        let unknown = || {
            Error::new(format!("there is no record {}", crate::text::quote(id)))
                .hint("`fenced history` lists them; old ones expire")
        };
        Record::at(folder.ok_or_else(unknown)?)
    }
}

impl Record {
    pub fn at(folder: PathBuf) -> Result<Self> {
        #[derive(serde::Deserialize)]
        struct Versioned {
            version: u32,
        }
        let unusable = |why| Error::new(format!("cannot use {}: {why}", folder.display()));
        let Some(head) = read_json::<Head>(&folder.join(HEAD)).filter(|at| at.version == VERSION)
        else {
            return Err(match read_json::<Versioned>(&folder.join(HEAD)) {
                Some(head) if head.version > VERSION => {
                    unusable("a newer fenced wrote it").hint("upgrade fenced")
                }
                _ => unusable("it is damaged"),
            });
        };
        let id = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { id, summary: read_json(&folder.join(SUMMARY)), head, folder })
    }

    /// `None` while another process has it.
    pub fn try_lock(&self) -> Option<File> {
        let lock = File::open(self.folder.join(HEAD)).ok()?;
        // Some network filesystems have no locks.
        (!matches!(lock.try_lock(), Err(fs::TryLockError::WouldBlock))).then_some(lock)
    }

    pub fn shelf(&self) -> &Path {
        self.folder.parent().unwrap_or(&self.folder)
    }

    /// All records of its root, oldest first.
    pub fn siblings(&self, store: &Store) -> Vec<Self> {
        records_on(self.shelf()).into_iter().filter_map(|at| super::adopt(at, store)).collect()
    }

    pub fn leave_unheard(&self) {
        let list = state::open(&self.shelf().join(UNHEARD), |how| how.append(true).create(true));
        let _ = list.and_then(|mut list| list.write_all(format!("{}\n", self.id).as_bytes()));
    }

    /// Nobody was told of a loss between two of the user's own snapshots.
    pub fn was_announced(&self) -> bool {
        !self.head.command.is_empty()
            && self.summary.as_ref().is_some_and(|summary| summary.loss.is_some())
    }

    pub fn is_open_snapshot(&self) -> bool {
        self.head.origin == Origin::Snapshot && self.summary.is_none()
    }

    /// The head goes first, so that half a record is never taken for a whole one.
    pub fn remove(&self) -> io::Result<()> {
        state::remove_file(&self.folder.join(HEAD))?;
        state::remove_tree(&self.folder)?;
        let _ = state::remove_dir(self.shelf());
        Ok(())
    }
}

/// Oldest first.
pub fn records_on(shelf: &Path) -> Vec<Record> {
    let mut records: Vec<_> = record_folders(shelf).filter_map(|at| Record::at(at).ok()).collect();
    records.sort_by_key(|record| record.head.started);
    records
}

pub fn record_folders(shelf: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    subfolders(shelf, ID_LENGTH)
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}

pub fn write_json(path: &Path, value: &impl Serialize) -> io::Result<()> {
    state::replace(path, serde_json::to_vec(value)?)
}

pub fn bytes_in(folder: &Path) -> u64 {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries.filter_map(|entry| Some(entry.metadata().ok()?.len())).sum()
}

/// Only real folders with names of the store's own, so that nothing else is ever touched.
fn subfolders(folder: &Path, digits: usize) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    entries
        .filter(move |entry| is_hex(entry.file_name().as_encoded_bytes(), digits))
        .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
        .map(|entry| entry.path())
}

fn is_hex(name: &[u8], digits: usize) -> bool {
    name.len() == digits && name.iter().all(u8::is_ascii_hexdigit)
}
