//! Finds the other names of hard-linked files, which no call mentions.

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::HashMap;

use super::coverage::{Area, Coverage};
use crate::config::LeftOut;
use crate::undo::disk;
use crate::undo::store::{FileId, Stamp, Time};

/// File times lag the clock by up to this much.
pub const TICK: Duration = Duration::from_millis(10);
/// `find` gives up after this many files, since the other name may lie outside the project.
const MOST_SEARCHED: usize = 200_000;

/// The covered names of files that have several. A call on any name, covered or not, changes them all.
#[derive(Default)]
pub struct KeptNames {
    names: HashMap<FileId, Vec<PathBuf>>,
    searched: Time,
    /// A new link moves a file's change time, but so do the run's own calls. For the files that those
    /// were made on, this has the number of links that `names` accounts for.
    known_links: HashMap<FileId, u32>,
}

impl KeptNames {
    /// For a file that is getting its second name. `kept` are the covered ones among the two.
    pub fn add_first_link(&mut self, file: FileId, kept: Vec<PathBuf>) {
        self.names.insert(file, kept);
        self.known_links.insert(file, 2);
    }

    /// For a file or folder that moves in from where undo does not look.
    pub fn note_arrival(&mut self, found: &Stamp) {
        if found.is_folder() {
            *self = Self::default();
        }
        self.known_links.remove(&found.id);
    }

    /// Whether `file` may have a covered name that is not known, or has lost one.
    pub fn needs_search(&self, file: &Stamp) -> bool {
        let has_no_new_link = self.searched.since(file.changed) > TICK
            || self.known_links.get(&file.id).is_some_and(|&links| file.links <= links);
        let mut names = self.names.get(&file.id).into_iter().flatten();
        !has_no_new_link || names.any(|name| FileId::at(name) != Some(file.id))
    }

    pub fn was_searched_since(&self, time: Time) -> bool {
        self.searched >= time
    }

    /// Finds all such files in one walk, so that a job which writes many of them pays only once.
    /// The walk has no bound, because a name that it missed would lose its content unkept.
    pub fn search(&mut self, places: &[PathBuf], coverage: &mut Coverage) {
        (self.names, self.searched) = (HashMap::default(), Time::now());
        for place in places {
            let files = disk::files_below(place, |folder| !coverage.leaves_out_contents(folder));
            let linked: Vec<_> = files.filter(|(_, file)| file.links > 1).collect();
            for (name, file) in linked {
                if coverage.of(&name).area == Area::Kept {
                    self.names.entry(file.id).or_default().push(name);
                }
            }
        }
    }

    /// For a file that needs no search, before a call moves its change time.
    pub fn note_complete(&mut self, file: &Stamp) {
        self.known_links.insert(file.id, file.links);
    }

    pub fn of(&self, file: FileId) -> Vec<PathBuf> {
        self.names.get(&file).cloned().unwrap_or_default()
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
