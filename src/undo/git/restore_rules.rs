//! What may be put back into a git directory that has changed since the record.

use std::path::{Path, PathBuf};

use crate::config::git::objects;
use crate::undo::finalize::Opened;
use crate::undo::store::{BlobStore, Change, Kind, Stamp};

/// Back from the past, these would make git think that it is in the middle of something.
const PASSING: [&str; 4] = ["gc.pid", "rebase-apply", "rebase-merge", "sequencer"];
/// These describe other files, which may have gone.
const DERIVED: [&str; 4] = [
    "objects/info/commit-graph",
    "objects/info/commit-graphs",
    "objects/info/packs",
    "objects/pack/multi-pack-index",
];

pub struct GitRestoreRules {
    folder: PathBuf,
    /// The whole repository was deleted, and not a part of it that git had done with.
    was_wiped: bool,
}

impl GitRestoreRules {
    pub fn new(folder: &Path, changes: &[Change]) -> Self {
        let head = folder.join("HEAD");
        let was_wiped =
            changes.iter().any(|change| change.intent.path == head && change.is_deleted());
        Self { folder: folder.to_owned(), was_wiped }
    }

    /// Whether a path that is missing now may come back.
    pub fn admits(&self, change: &Change) -> bool {
        let path = &change.intent.path;
        let relative = path.strip_prefix(&self.folder).unwrap_or(path);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_passing = relative.iter().any(|name| PASSING.iter().any(|passing| name == *passing))
            || (name.ends_with("_HEAD") || name.starts_with("MERGE_")) && !is_in(relative, "refs");
        let is_derived = path.ancestors().any(|above| DERIVED.iter().any(|at| above.ends_with(at)));
        let is_stale = name.ends_with(".lock")
            || (is_derived || is_passing) && !self.was_wiped
            || name == "shallow" && is_by_git(change);
        change.is_deleted()
            && !is_stale
            && (change.kind() == Kind::Folder || !self.is_packed_since(change))
    }

    /// Whether it is worth a line that it stays away.
    pub fn is_missed(&self, change: &Change) -> bool {
        let is_known = self.was_wiped || !change.intent.program.is_empty();
        change.is_deleted() && change.kind() == Kind::File && is_known && !is_by_git(change)
    }

    /// Whether it names objects, and so must wait for them.
    pub fn is_pointer(&self, change: &Change) -> bool {
        let relative = change.intent.path.strip_prefix(&self.folder).unwrap_or(&change.intent.path);
        change.kind() == Kind::File
            && (is_in(relative, "refs")
                || is_in(relative, "logs")
                || ["HEAD", "index", "packed-refs"].iter().any(|name| relative.ends_with(name)))
    }

    /// A loose ref hides the packed one of its name, so it may come back only if it is the newer.
    fn is_packed_since(&self, change: &Change) -> bool {
        let (path, written) = (&change.intent.path, change.intent.before.map(|at| at.modified));
        let mut above = path.ancestors().take_while(|above| above.starts_with(&self.folder));
        above.any(|git| {
            let name = path.strip_prefix(git).ok().filter(|name| name.starts_with("refs"));
            name.is_some_and(|name| {
                let packed = objects::read(&git.join("packed-refs"));
                let ending = [b" ", name.as_os_str().as_encoded_bytes()].concat();
                let repacked = git.join("packed-refs").metadata().map(|at| Stamp::of(&at).modified);
                repacked.ok() >= written
                    && packed.split(|&byte| byte == b'\n').any(|line| line.ends_with(&ending))
            })
        })
    }
}

/// Whether every object that a kept pointer names is in its repository now.
pub fn has_objects_for(change: &Change, blobs: &BlobStore) -> bool {
    let mut above = change.intent.path.ancestors().map(|above| above.join("objects"));
    let Some(objects) = above.find(|objects| objects.join("pack").is_dir()) else { return false };
    let ids = blobs.read(&change.intent.content).ok().and_then(|bytes| objects::named_in(&bytes));
    // Borrowed objects cannot be looked up from here.
    objects.join("info/alternates").exists()
        || ids.is_none_or(|ids| objects::has_all(&objects, &ids))
}

/// Each ref that the record changed in `folder`, with the commit that it named before.
pub fn earlier_refs(folder: &Path, opened: &Opened) -> Vec<(String, String)> {
    let (mut loose, mut packed) = (Vec::new(), Vec::new());
    for change in opened.changes.iter().filter(|change| change.kind() == Kind::File) {
        let Ok(name) = change.intent.path.strip_prefix(folder) else { continue };
        let is_ref = name.ends_with("HEAD") || is_in(name, "refs") || name.ends_with("packed-refs");
        let Some(Ok(bytes)) =
            (is_ref && !is_in(name, "logs")).then(|| opened.blobs.read(&change.intent.content))
        else {
            continue;
        };
        for line in String::from_utf8_lossy(&bytes).lines() {
            let (list, id, name) = match line.split_once(' ') {
                Some((id, name)) => (&mut packed, id, name.into()),
                None => (&mut loose, line, name.to_string_lossy()),
            };
            list.extend(objects::from_hex(id).map(|_| (name.into_owned(), id.to_owned())));
        }
    }
    packed.retain(|(name, _)| loose.iter().all(|(other, _)| other != name));
    [loose, packed].concat()
}

fn is_by_git(change: &Change) -> bool {
    change.intent.program.starts_with("git ")
}

fn is_in(relative: &Path, folder: &str) -> bool {
    relative.parent().is_some_and(|above| above.iter().any(|name| name == folder))
}
