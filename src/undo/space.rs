//! What undo says when it lacks room, or takes room that the command needs.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::store::Store;
use super::tree::files_below;
use crate::config::Policy;
use crate::sys::fs::free_space;
use crate::text;

/// Less than this is not what fills a disk.
pub const LITTLE: u64 = 1 << 20;
/// After a command, the disk counts as tight below this.
pub const TIGHT: u64 = 1 << 30;

/// A line for when the root's disk has less than `wanted` free, and the store holds more than is free.
pub fn warning(store: &Store, root: &Path, wanted: u64) -> Option<String> {
    let free =
        (wanted >= LITTLE).then(|| free_space(root)).flatten().filter(|&free| free < wanted)?;
    let device = |path: &Path| path.metadata().ok().map(|found| found.dev());
    let held = (device(root) == device(&store.folder)).then(|| size_of(&store.folder))?;
    let (free_size, held_size) = (text::size(free), text::size(held));
    (held >= free.max(LITTLE)).then(|| {
        format!(
            "warning: the disk has only {free_size} free, and undo is holding {held_size} of deleted \
             and earlier files; `fenced prune --all` shows how to free that"
        )
    })
}

/// Of everything in a folder, with each file counted once.
pub fn size_of(folder: &Path) -> u64 {
    let mut seen = HashSet::new();
    let files = files_below(folder, |_| true).filter(|(_, stamp)| seen.insert(stamp.id.inode));
    files.filter_map(|(path, _)| Some(path.symlink_metadata().ok()?.blocks() * 512)).sum()
}

pub fn cannot_keep(path: &Path, why: &str, policy: &Policy) -> String {
    format!("warning: undo cannot keep {}: {why}", policy.show(path))
}

/// A line on the files that a scan could not keep.
pub fn not_kept(failures: &[(PathBuf, String)], policy: &Policy) -> Option<String> {
    let (path, why) = failures.first()?;
    Some(and_more(cannot_keep(path, why, policy), failures.len()))
}

pub fn and_more(first: String, all: usize) -> String {
    if all > 1 { format!("{first}; nor {} more", all - 1) } else { first }
}
