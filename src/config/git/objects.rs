//! git's index and packs, through gitoxide's parsers and bounded reads.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::{Kind, ObjectId};
use gix_index::State;

use crate::config::fnv;
use crate::sys::fs;

/// For an index, a pack's index or packed-refs. The largest public repositories stay well below.
pub const LARGEST_FILE: u64 = 512 << 20;

/// Empty if it is missing, or is no ordinary file of a plausible size.
pub fn read(path: &Path) -> Vec<u8> {
    fs::read_linked(path, LARGEST_FILE).unwrap_or_default()
}

/// Of what is staged, without the file times that any `git status` may refresh. Undo records store
/// it, so it has to stay the same for the same index.
pub fn index_digest(bytes: &[u8]) -> u64 {
    let Some(index) = parse_either_index(bytes) else { return fnv(bytes) };
    let digest = |entry: &gix_index::Entry| {
        let (name, mode) = (entry.path(&index), entry.mode.bits().to_be_bytes());
        let flags = entry.flags.bits() as u16 & 0xf000 | name.len().min(0xfff) as u16;
        fnv(&[&mode, entry.id.as_bytes(), &flags.to_be_bytes(), name].concat())
    };
    index.entries().iter().map(digest).fold(0, u64::wrapping_add)
}

/// A path in an index, as git last saw it.
pub struct Tracked {
    pub id: ObjectId,
    pub size: u32,
    /// Seconds and nanoseconds.
    pub modified: (u32, u32),
    pub is_unmerged: bool,
}

/// By path, relative to the top of the checkout.
pub fn tracked(bytes: &[u8]) -> HashMap<PathBuf, Tracked> {
    tracked_in_order(bytes).into_iter().collect()
}

/// The same, in the order of the paths' bytes.
pub fn tracked_in_order(bytes: &[u8]) -> Vec<(PathBuf, Tracked)> {
    let Some(index) = parse_either_index(bytes) else { return Vec::new() };
    let entry = |entry: &gix_index::Entry| {
        let (size, modified) = (entry.stat.size, (entry.stat.mtime.secs, entry.stat.mtime.nsecs));
        let tracked = Tracked { id: entry.id, size, modified, is_unmerged: entry.stage_raw() != 0 };
        (OsStr::from_bytes(entry.path(&index)).into(), tracked)
    };
    index.entries().iter().map(entry).collect()
}

/// The paths in an index, in git's order, which is that of their bytes.
pub fn tracked_names(bytes: &[u8]) -> Vec<Vec<u8>> {
    let Some(index) = parse_either_index(bytes) else { return Vec::new() };
    index.entries().iter().map(|entry| entry.path(&index).to_vec()).collect()
}

/// The id that git would give these bytes.
pub fn blob_id(bytes: &[u8], hash: Kind) -> Option<ObjectId> {
    let mut hasher = gix_hash::hasher(hash);
    hasher.update(format!("blob {}\0", bytes.len()).as_bytes());
    hasher.update(bytes);
    hasher.try_finalize().ok()
}

/// The objects that an index, a ref or a reflog names. `None` if it cannot be read.
pub fn named_in(bytes: &[u8]) -> Option<Vec<ObjectId>> {
    if bytes.starts_with(b"DIRC") {
        let index = parse_either_index(bytes)?;
        let files = index.entries().iter().filter(|entry| !entry.mode.is_submodule());
        return Some(files.map(|entry| entry.id).collect());
    }
    let text = String::from_utf8_lossy(bytes);
    let words = text.lines().flat_map(|line| line.trim_start_matches('^').split(' ').take(2));
    Some(words.filter_map(from_hex).filter(|id| !id.is_null()).collect())
}

pub fn from_hex(word: &str) -> Option<ObjectId> {
    ObjectId::from_hex(word.as_bytes()).ok()
}

pub fn loose_path(objects: &Path, id: &ObjectId) -> PathBuf {
    let hex = id.to_string();
    objects.join(&hex[..2]).join(&hex[2..])
}

/// Those of `ids` that are not in an objects folder. Borrowed objects count as there.
pub fn missing(objects: &Path, mut ids: Vec<ObjectId>) -> Vec<ObjectId> {
    let borrows = objects.join("info/alternates").exists();
    ids.retain(|id| !borrows && !loose_path(objects, id).exists());
    for entry in objects.join("pack").read_dir().into_iter().flatten().flatten() {
        let (path, Some(kind)) = (entry.path(), ids.first().map(|id| id.kind())) else { break };
        if path.extension() == Some("idx".as_ref())
            && let Ok(pack) = gix_pack::index::File::from_data(read(&path), path, kind)
        {
            ids.retain(|id| id.kind() != kind || pack.lookup(id).is_none());
        }
    }
    ids
}

fn parse_either_index(bytes: &[u8]) -> Option<State> {
    parse_index(bytes, Kind::Sha1).or_else(|| parse_index(bytes, Kind::Sha256))
}

/// A split index has its names in another file, and counts as unreadable.
fn parse_index(bytes: &[u8], hash: Kind) -> Option<State> {
    let options = gix_index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(LARGEST_FILE as usize),
        ..Default::default()
    };
    let (index, _) = State::from_bytes(bytes, std::time::UNIX_EPOCH.into(), hash, options).ok()?;
    index.entries().iter().all(|entry| !entry.path(&index).is_empty()).then_some(index)
}
