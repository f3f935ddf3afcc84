//! Looks at the tree as it is now, never through a symlink.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::store::packs::SQLITE;
use super::store::{Stamp, content};
use crate::sys::paths::{parent, split};

/// Looks up resolved paths. It caches which folders exist, so make a new `Disk` once the tree has changed.
#[derive(Default)]
pub struct Disk {
    folders: HashMap<OsString, Result<bool, Closed>>,
    /// Paths that a case-insensitive volume may take for each other.
    lookalikes: HashSet<OsString>,
    listings: HashMap<OsString, HashSet<OsString>>,
}

/// A folder on the way cannot be searched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Closed;

impl Disk {
    /// Makes `look` tell these paths apart, even on a volume that ignores case.
    pub fn tell_apart<'a>(&mut self, paths: impl IntoIterator<Item = &'a Path>) {
        let mut first = HashMap::new();
        for path in paths.into_iter().map(Path::as_os_str) {
            let other = *first.entry(folded(path)).or_insert(path);
            if other != path {
                self.lookalikes.extend([other, path].map(OsStr::to_owned));
            }
        }
    }

    /// What is at `path`. Below a link or a file there is nothing.
    pub fn look(&mut self, path: &Path) -> Result<Option<Stamp>, Closed> {
        if let Some(folder) = parent(path)
            && !self.is_folder(folder)?
        {
            return Ok(None);
        }
        let is_lookalike =
            !self.lookalikes.is_empty() && self.lookalikes.contains(path.as_os_str());
        match look(path)? {
            Some(_) if is_lookalike && !self.is_listed(path) => Ok(None),
            found => Ok(found),
        }
    }

    pub fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        self.look(path).ok().flatten()
    }

    fn is_folder(&mut self, path: &Path) -> Result<bool, Closed> {
        if let Some(&known) = self.folders.get(path.as_os_str()) {
            return known;
        }
        let is_folder = self.look(path).map(|found| found.is_some_and(|found| found.is_folder()));
        self.folders.insert(path.into(), is_folder);
        is_folder
    }

    fn is_listed(&mut self, path: &Path) -> bool {
        let Some((folder, name)) = split(path) else { return true };
        let names =
            self.listings.entry(folder.into()).or_insert_with(|| names_in(folder).collect());
        // A folder that cannot be listed says nothing about spelling.
        names.is_empty() || names.contains(name)
    }
}

/// One `lstat`, for a path whose folder is known to be a real one.
pub fn look(path: &Path) -> Result<Option<Stamp>, Closed> {
    match path.symlink_metadata() {
        Ok(found) => Ok(Some(Stamp::of(&found))),
        Err(why) if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(_) => Err(Closed),
    }
}

pub fn names_in(folder: &Path) -> impl Iterator<Item = OsString> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name())
}

/// Equal for two paths that may name one file. Volumes fold and normalise Unicode each in their own
/// way, so all names that are not ASCII count as alike.
pub fn folded(path: &OsStr) -> Vec<u8> {
    let mut bytes = path.as_bytes().to_ascii_lowercase();
    let name = split(path.as_ref()).map_or(path, |(_, name)| name);
    if !name.is_ascii() {
        bytes.truncate(bytes.len() - name.len());
    }
    bytes
}

/// Everything below `top` that is no folder, in the folders that `enters` accepts.
pub fn files_below(
    top: &Path,
    enters: impl FnMut(&Path) -> bool,
) -> impl Iterator<Item = (PathBuf, Stamp)> {
    entries_below(top, enters)
        .filter_map(|entry| Some((entry.path(), Stamp::of(&entry.metadata().ok()?))))
}

/// The same for a caller that may stop early, or needs no `stat` of each.
pub fn entries_below(
    top: &Path,
    mut enters: impl FnMut(&Path) -> bool,
) -> impl Iterator<Item = std::fs::DirEntry> {
    let mut pending = vec![top.to_owned()];
    let files_of_next_folder = move || {
        let entries = pending.pop()?.read_dir().into_iter().flatten().flatten();
        let (folders, files): (Vec<_>, Vec<_>) =
            entries.partition(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        pending.extend(folders.iter().map(|entry| entry.path()).filter(|path| enters(path)));
        Some(files)
    };
    std::iter::from_fn(files_of_next_folder).flatten()
}

/// `path`, after the folder `from` has become `to`.
pub fn rebased(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

/// The endings of SQLite's journals. `-journal` and `-wal` hold data, and `-shm` is only an index of `-wal`.
pub const JOURNALS: [&str; 3] = ["-journal", "-wal", "-shm"];

/// If `path` is named like a journal, the path of its database. Otherwise `path` itself.
pub fn database_of(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let stem = JOURNALS.iter().find_map(|ending| bytes.strip_suffix(ending.as_bytes()));
    OsStr::from_bytes(stem.unwrap_or(bytes)).as_ref()
}

/// A database and the journals that it may have.
pub fn with_journals(database: &Path) -> [PathBuf; 4] {
    let with = |ending: &str| {
        let mut path = database.as_os_str().to_owned();
        path.push(ending);
        PathBuf::from(path)
    };
    let [rollback, wal, index] = JOURNALS.map(with);
    [database.to_owned(), rollback, wal, index]
}

pub fn is_database(path: &Path, stamp: &Stamp) -> bool {
    // A database is a whole number of pages, which spares most files the look inside.
    let mut start = [0; SQLITE.len()];
    stamp.size > 0
        && stamp.size.is_multiple_of(512)
        && content::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == SQLITE
}
