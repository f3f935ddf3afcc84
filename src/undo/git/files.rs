//! Finds the git directories that changes lie in, and reads git's files as they were.

use std::path::{Path, PathBuf};

use crate::config::git::{is_git_dir, objects};
use crate::rules::paths::is_within;
use crate::undo::log::{Change, Digest};
use crate::undo::store::Head;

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
    match Change::at(changes, file) {
        Some(change) if change.is_created() => Vec::new(),
        change => (change.and_then(|change| change.kept.read(objects::LARGEST_FILE)))
            .unwrap_or_else(|| objects::read(file)),
    }
}

/// Whether the file at `path` is an index that has staged what the digest says.
pub fn is_staged_as(path: &Path, digest: Option<Digest>) -> bool {
    matches!(digest, Some(Digest::Staged(staged)) if staged == objects::index_digest(&objects::read(path)))
}
