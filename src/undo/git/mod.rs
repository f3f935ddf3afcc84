//! What undo has to know about git directories, so that it never corrupts one.

pub mod refs;
mod reftable;
pub mod restore_rules;
pub mod worktrees;

use std::path::{Path, PathBuf};

use super::store::{Change, Head, Kind, change_at};
use crate::config::git::{is_git_dir, objects};
use crate::rules::paths::is_within;

const INDEX_START: &[u8] = b"DIRC";

/// The outermost git directories that some changes lie in.
pub struct Repositories(pub Vec<PathBuf>);

pub fn repositories(head: &Head, changes: &[Change]) -> Repositories {
    let mut found = Repositories(Vec::new());
    for path in changes.iter().map(|change| &change.path) {
        if found.holding(path).is_none() {
            let text = path.to_string_lossy();
            let is_likely = [".git", "/objects/", "/refs/"].iter().any(|part| text.contains(part));
            let known = head.git.iter().find(|git| is_within(path, git)).map(PathBuf::as_path);
            found.0.extend(
                known.or_else(|| is_likely.then(|| holder(path)).flatten()).map(Path::to_owned),
            );
        }
    }
    found
}

impl Repositories {
    pub fn holding(&self, path: &Path) -> Option<&Path> {
        self.0.iter().find(|git| is_within(path, git)).map(PathBuf::as_path)
    }
}

fn holder(path: &Path) -> Option<&Path> {
    let named = path.ancestors().filter(|above| above.ends_with(".git")).last();
    named.or_else(|| {
        let inner = path.ancestors().filter(|at| at.ends_with("objects") || at.ends_with("refs"));
        let is_bare =
            |folder: &&Path| folder.extension() == Some("git".as_ref()) || is_git_dir(folder);
        inner.filter_map(Path::parent).find(is_bare)
    })
}

/// A branch, a tag or the stash, as a file in a git directory.
pub fn is_own_ref(path: &Path) -> bool {
    let text = path.to_string_lossy();
    !text.contains("/logs/refs/")
        && ["/refs/heads/", "/refs/tags/", "/refs/stash"].iter().any(|part| text.contains(part))
}

/// The bytes of one of git's files before these changes. Empty if there was none.
pub fn as_it_was(file: &Path, changes: &[Change]) -> Vec<u8> {
    match change_at(changes, file) {
        Some(change) if change.is_created() => Vec::new(),
        change => (change.and_then(|change| change.kept.read(objects::LARGEST_FILE)))
            .unwrap_or_else(|| objects::read(file)),
    }
}

/// For a change to an index: a digest of what it had staged, without the file times.
pub fn staged_before(change: &Change) -> Option<u64> {
    is_named_index(change)
        .then(|| change.kept.read(objects::LARGEST_FILE))
        .flatten()
        .and_then(digest)
}

pub fn staged_after(change: &Change) -> Option<u64> {
    match &change.successor {
        _ if !is_named_index(change) || change.after().is_none() => None,
        Some(next) => next.read(objects::LARGEST_FILE).and_then(digest),
        None => staged_now(change),
    }
}

pub fn staged_now(change: &Change) -> Option<u64> {
    is_named_index(change).then(|| objects::read(&change.path)).and_then(digest)
}

/// Format 1 recorded an index that git had only refreshed.
pub fn is_refresh(change: &Change) -> bool {
    staged_before(change)
        .is_some_and(|before| Some(before) == change.staged.or_else(|| staged_now(change)))
}

fn is_named_index(change: &Change) -> bool {
    change.name() == b"index" && change.kind() == Kind::File
}

fn digest(bytes: Vec<u8>) -> Option<u64> {
    bytes.starts_with(INDEX_START).then(|| objects::index_digest(&bytes))
}
