//! Looks at the tree as it is now, never through a symlink.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::store::{After, Kind, Stamp};

#[derive(Default)]
pub struct Tree {
    folders: HashMap<OsString, Entry>,
    /// Paths that a case-insensitive volume may take for each other.
    lookalikes: HashSet<OsString>,
    listings: HashMap<OsString, HashSet<OsString>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Possible,
    Impossible,
    Unknown,
}

impl Tree {
    /// One that tells these paths apart, however the volume compares names.
    pub fn telling_apart<'a>(paths: impl IntoIterator<Item = &'a Path>) -> Self {
        let (mut first, mut lookalikes) = (HashMap::new(), HashSet::new());
        for path in paths.into_iter().map(Path::as_os_str) {
            let other = *first.entry(folded(path)).or_insert(path);
            if other != path {
                lookalikes.extend([other, path].map(OsStr::to_owned));
            }
        }
        Self { lookalikes, ..Self::default() }
    }

    pub fn has_lookalike(&self, path: &Path) -> bool {
        !self.lookalikes.is_empty() && self.lookalikes.contains(path.as_os_str())
    }

    /// What is at `path`. Below a link or a file there is nothing.
    pub fn look(&mut self, path: &Path) -> After {
        match parent(path).map_or(Entry::Possible, |folder| self.entry_in(folder)) {
            Entry::Impossible => After::Seen(None),
            Entry::Unknown => After::Hidden,
            Entry::Possible => match path.symlink_metadata() {
                Ok(_) if self.has_lookalike(path) && !self.is_listed(path) => After::Seen(None),
                Ok(found) => After::Seen(Some(Stamp::of(&found))),
                Err(why)
                    if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    After::Seen(None)
                }
                Err(_) => After::Hidden,
            },
        }
    }

    pub fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        if let After::Seen(stamp) = self.look(path) { stamp } else { None }
    }

    fn entry_in(&mut self, folder: &Path) -> Entry {
        if let Some(&known) = self.folders.get(folder.as_os_str()) {
            return known;
        }
        let entry = match self.look(folder) {
            After::Seen(Some(Stamp { kind: Kind::Folder, .. })) => Entry::Possible,
            After::Hidden => Entry::Unknown,
            _ => Entry::Impossible,
        };
        self.folders.insert(folder.into(), entry);
        entry
    }

    fn is_listed(&mut self, path: &Path) -> bool {
        let Some((folder, name)) = split(path) else { return true };
        let list = || folder.read_dir().into_iter().flatten().flatten().map(|at| at.file_name());
        let names = self.listings.entry(folder.into()).or_insert_with(|| list().collect());
        // A folder that cannot be listed says nothing about spelling.
        names.is_empty() || names.contains(name)
    }
}

/// Equal for two paths that may name one file. Volumes fold and normalise Unicode each in their own
/// way, so all names that are not ASCII count as alike.
pub fn folded(path: &OsStr) -> Vec<u8> {
    let mut bytes = path.as_bytes().to_ascii_lowercase();
    if let Some((_, name)) = split(path.as_ref()).filter(|(_, name)| !name.is_ascii()) {
        bytes.truncate(bytes.len() - name.len());
    }
    bytes
}

/// Everything below `top` that is no folder, in the folders that `enters` accepts.
pub fn files_below(
    top: &Path,
    enters: impl Fn(&Path) -> bool,
) -> impl Iterator<Item = (PathBuf, Stamp)> {
    let (mut files, mut pending) = (Vec::new(), vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            match (entry.path(), entry.metadata()) {
                (path, Ok(found)) if found.is_dir() => {
                    pending.extend(enters(&path).then_some(path))
                }
                (path, Ok(found)) => files.push((path, Stamp::of(&found))),
                (_, Err(_)) => {}
            }
        }
    }
    files.into_iter()
}

/// The folder and name of a resolved path, without the cost of parsing it.
pub fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    let slash = bytes.iter().rposition(|&byte| byte == b'/').filter(|_| bytes.len() > 1)?;
    Some((
        OsStr::from_bytes(&bytes[..slash.max(1)]).as_ref(),
        OsStr::from_bytes(&bytes[slash + 1..]),
    ))
}

pub fn parent(path: &Path) -> Option<&Path> {
    Some(split(path)?.0)
}

/// `path`, after the folder `from` has become `to`.
pub fn rebased(path: &Path, from: &Path, to: &Path) -> Option<PathBuf> {
    Some(to.iter().chain(path.strip_prefix(from).ok()?).collect())
}

/// SQLite replays the first two into the database. The third is only an index of the second.
pub const JOURNALS: [&str; 3] = ["-journal", "-wal", "-shm"];

/// The database whose journal `path` is named as, or else `path` itself.
pub fn database_of(path: &Path) -> &Path {
    let bytes = path.as_os_str().as_bytes();
    let stem = JOURNALS.iter().find_map(|ending| bytes.strip_suffix(ending.as_bytes()));
    OsStr::from_bytes(stem.unwrap_or(bytes)).as_ref()
}
