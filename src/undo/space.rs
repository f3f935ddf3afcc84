//! What undo says when it lacks room, or takes room that the command needs.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::disk::files_below;
use super::observe::KeepFailure;
use super::records::Record;
use super::store::Store;
use crate::config::Policy;
use crate::sys::fs::free_space;
use crate::text;

/// Less than this is not what fills a disk.
pub const LITTLE: u64 = 1 << 20;
/// After a command, the disk counts as tight below this.
pub const TIGHT: u64 = 1 << 30;

/// A job that deletes one file of `LARGE_FILE` bytes, or `LARGE_DELETE` bytes in all, may want the room back.
const LARGE_FILE: u64 = 64 << 20;
const LARGE_DELETE: u64 = 512 << 20;

/// Whether a record keeps so much that its job may have deleted it in order to make room.
pub fn holds_much(record: &Record) -> bool {
    let summary = &record.summary;
    let is_large = summary.largest_deleted >= LARGE_FILE || summary.deleted_bytes >= LARGE_DELETE;
    // A job that makes files too is building something, and has cleared away the last build.
    is_large && summary.counts.created == 0 && !record.head.is_undo()
}

pub fn held_line(record: &Record) -> Option<String> {
    let (size, id) = (text::size(record.summary.deleted_bytes), &record.id);
    (holds_much(record) && record.folder.exists()).then(|| {
        format!("undo is keeping the {size} that were deleted, so that room is not free yet; `fenced prune {id} --apply` frees it")
    })
}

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

/// The disk space of everything in a folder, with each file counted once.
pub fn size_of(folder: &Path) -> u64 {
    let mut seen = HashSet::new();
    let files = files_below(folder, |_| true).filter(|(_, stamp)| seen.insert(stamp.id.inode));
    files.filter_map(|(path, _)| Some(path.symlink_metadata().ok()?.blocks() * 512)).sum()
}

pub fn cannot_keep(path: &Path, why: &str, policy: &Policy) -> String {
    format!("warning: undo cannot keep {}: {why}", policy.show(path))
}

/// A line on the files that a scan could not keep.
pub fn not_kept(failures: &[KeepFailure], policy: &Policy) -> Option<String> {
    let KeepFailure { path, why } = failures.first()?;
    Some(and_more(cannot_keep(path, why, policy), failures.len()))
}

pub fn and_more(first: String, all: usize) -> String {
    if all > 1 { format!("{first}; nor {} more", all - 1) } else { first }
}
