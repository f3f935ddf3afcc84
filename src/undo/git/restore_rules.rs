//! What may be put back into a git directory that has changed since the record.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use crate::config::git::objects;
use crate::rules::paths::is_within;
use crate::undo::log::Change;
use crate::undo::store::{Kind, Stamp};

/// Restoring these names would make git think that a rebase or a similar task is in progress.
const PASSING: [&str; 4] = ["gc.pid", "rebase-apply", "rebase-merge", "sequencer"];
/// These files are indexes of packs and commits, which may have gone since.
const DERIVED: [&str; 4] = [
    "objects/info/commit-graph",
    "objects/info/commit-graphs",
    "objects/info/packs",
    "objects/pack/multi-pack-index",
];

/// These have no bearing on the history, and are restored like any other file.
const INDEPENDENT: [&str; 4] = ["config", "description", "hooks", "info/exclude"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// Outside the git directory, or with no bearing on git's history.
    Independent,
    Object,
    /// A file that names objects, such as a ref, a reflog or the index.
    Pointer,
    Other,
}

pub struct GitRestoreRules {
    folder: PathBuf,
    /// The whole repository was deleted, as opposed to files that git no longer needed.
    was_wiped: bool,
    was_made: bool,
}

impl GitRestoreRules {
    pub fn new(folder: &Path, changes: &[Change]) -> Self {
        let head = folder.join("HEAD");
        let was_wiped = changes.iter().any(|change| change.path == head && change.is_deleted());
        let was_made = changes.iter().any(|change| change.path == head && change.is_created());
        Self { folder: folder.to_owned(), was_wiped, was_made }
    }

    /// Whether a path that is missing now may come back.
    pub fn admits(&self, change: &Change) -> bool {
        let path = &change.path;
        let relative = path.strip_prefix(&self.folder).unwrap_or(path);
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_passing = relative.iter().any(|name| PASSING.iter().any(|passing| name == *passing))
            || (name.ends_with("_HEAD") || name.starts_with("MERGE_")) && !is_in(relative, "refs");
        let is_derived = path.ancestors().any(|above| DERIVED.iter().any(|at| above.ends_with(at)));
        let is_stale = name.ends_with(".lock")
            || (is_derived || is_passing) && !self.was_wiped
            || is_in(relative, "reftable") && !self.was_wiped
            || name == "shallow" && is_by_git(change);
        change.is_deleted()
            && !is_stale
            && (change.kind() == Kind::Folder || !self.is_packed_since(change))
    }

    /// Whether `change` made a pack that may hold the only copy of older objects. git can delete their loose copies at
    /// any later time.
    pub fn may_be_sole_pack(&self, change: &Change) -> bool {
        let is_pack = change.path.parent().is_some_and(|folder| folder.ends_with("objects/pack"));
        is_pack && change.is_created() && !self.was_made
    }

    /// Whether the user should be told that this deleted file is not restored.
    pub fn is_missed(&self, change: &Change) -> bool {
        let is_known = self.was_wiped || !change.program().is_empty();
        change.is_deleted() && change.kind() == Kind::File && is_known && !is_by_git(change)
    }

    pub fn role(&self, change: &Change) -> Role {
        match self.role_of(&change.path) {
            Role::Pointer if change.kind() != Kind::File => Role::Other,
            role => role,
        }
    }

    pub fn role_of(&self, path: &Path) -> Role {
        let inside = is_within(path, &self.folder).then(|| path.strip_prefix(&self.folder).ok());
        let Some(relative) = inside.flatten() else { return Role::Independent };
        let is_named = |names: &[&str]| names.iter().any(|name| relative.ends_with(name));
        if INDEPENDENT.iter().any(|name| relative.starts_with(name)) && !self.was_wiped {
            Role::Independent
        } else if is_in(relative, "refs") || is_in(relative, "logs") {
            Role::Pointer
        } else if is_in(relative, "objects") {
            Role::Object
        } else if is_named(&["HEAD", "index", "packed-refs"]) {
            Role::Pointer
        } else {
            Role::Other
        }
    }

    /// Whether the ref was packed after its loose file was written. A restored loose file would hide that value.
    pub fn is_packed_since(&self, change: &Change) -> bool {
        let (path, written) = (&change.path, change.before.map(|at| at.modified));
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
pub fn has_objects_for(change: &Change) -> bool {
    let mut above = change.path.ancestors().map(|above| above.join("objects"));
    let Some(objects) = above.find(|objects| objects.join("pack").is_dir()) else { return false };
    let ids = change.kept.read(objects::LARGEST_FILE).and_then(|bytes| objects::named_in(&bytes));
    // A partial clone lacks objects on purpose, and its present index names those too.
    let present = objects::named_in(&objects::read(&change.path)).unwrap_or_default();
    let present: HashSet<_> = present.into_iter().collect();
    let wanted = ids.into_iter().flatten().filter(|id| !present.contains(id));
    objects::missing(&objects, wanted.collect()).is_empty()
}

fn is_by_git(change: &Change) -> bool {
    change.program().starts_with("git ")
}

fn is_in(relative: &Path, folder: &str) -> bool {
    relative.parent().is_some_and(|above| above.iter().any(|name| name == folder))
}
