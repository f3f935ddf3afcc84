//! Finds the other names of hard-linked files, which no call mentions.

use std::os::unix::fs::DirEntryExt;
use std::path::{Path, PathBuf};

use foldhash::HashMap;

use crate::config::LeftOut;
use crate::undo::store::Stamp;

/// The search gives up after this many entries, since the other name may lie outside the project.
const MOST_SEARCHED: usize = 200_000;

/// The paths below `top` that have one of these inodes. Each inode has a count of names to find.
pub fn find(
    top: &Path,
    wanted: &mut HashMap<u64, u32>,
    left_out: &LeftOut,
) -> Vec<(PathBuf, Stamp)> {
    let (mut found, mut pending, mut searched) = (Vec::new(), vec![top.to_owned()], 0);
    while let Some(folder) = pending.pop()
        && !wanted.is_empty()
        && searched < MOST_SEARCHED
    {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            searched += 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                let path = entry.path();
                if entry.file_name() != ".git" && !left_out.names(&path) {
                    pending.push(path);
                }
            } else if let Some(missing) = wanted.get_mut(&entry.ino()) {
                *missing = missing.saturating_sub(1);
                if *missing == 0 {
                    wanted.remove(&entry.ino());
                }
                found.extend(Stamp::at(&entry.path()).map(|stamp| (entry.path(), stamp)));
            }
        }
    }
    found
}
