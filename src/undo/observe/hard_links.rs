//! Finds the other names of hard-linked files, which no call mentions.

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use super::coverage::{Area, Coverage};
use crate::config::LeftOut;
use crate::undo::disk;
use crate::undo::store::{FileId, Stamp, Time};

/// `find` gives up after this many files, since the other name may lie outside the project.
const MOST_SEARCHED: usize = 200_000;

/// The covered names of files that have another, through which a write can change them unseen.
#[derive(Default)]
pub struct KeptNames {
    names: HashMap<FileId, PathBuf>,
    searched: Time,
}

impl KeptNames {
    pub fn add(&mut self, file: FileId, name: &Path) {
        self.names.insert(file, name.to_owned());
    }

    pub fn of(&self, file: FileId) -> Option<PathBuf> {
        self.names.get(&file).cloned()
    }

    /// `job` is the start of the calling job, if the file may have been linked before that.
    pub fn needs_search(&self, file: FileId, job: Option<Time>) -> bool {
        match self.names.get(&file) {
            Some(name) => FileId::at(name) != Some(file),
            None => job.is_some_and(|job| self.searched < job),
        }
    }

    /// Finds all such files in one walk, so that a job which writes many of them pays only once.
    /// The walk has no bound, because a name that it missed would lose its content unkept.
    pub fn search(&mut self, places: &[PathBuf], coverage: &mut Coverage) {
        *self = Self { names: HashMap::default(), searched: Time::now() };
        for place in places {
            let files = disk::files_below(place, |folder| !coverage.leaves_out_contents(folder));
            let linked: Vec<_> = files.filter(|(_, file)| file.links > 1).collect();
            for (name, file) in linked {
                if coverage.of(&name).area == Area::Kept {
                    self.names.insert(file.id, name);
                }
            }
        }
    }
}

/// The paths below `top` that have one of these inodes. Each inode has a count of names to find.
pub fn find(
    top: &Path,
    wanted: &mut HashMap<u64, u32>,
    left_out: &LeftOut,
) -> Vec<(PathBuf, Stamp)> {
    let enters = |folder: &Path| !folder.ends_with(".git") && !left_out.names(folder);
    let mut entries = disk::entries_below(top, enters).take(MOST_SEARCHED);
    let mut found = Vec::new();
    while !wanted.is_empty()
        && let Some(entry) = entries.next()
    {
        if let Some(missing) = wanted.get_mut(&entry.ino()) {
            *missing = missing.saturating_sub(1);
            if *missing == 0 {
                wanted.remove(&entry.ino());
            }
            found.extend(Stamp::at(&entry.path()).map(|stamp| (entry.path(), stamp)));
        }
    }
    found
}
