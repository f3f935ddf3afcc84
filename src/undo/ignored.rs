//! Tells which files git ignored, by the ignore files as they were before the run.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;

use super::store::{BlobStore, Change};

pub struct Ignored<'a> {
    top: &'a Path,
    changes: &'a [Change],
    blobs: &'a BlobStore,
    search: Search,
    read: HashSet<PathBuf>,
}

impl<'a> Ignored<'a> {
    /// `lists` are those that apply to the whole checkout.
    pub fn new(
        top: &'a Path,
        lists: impl IntoIterator<Item = PathBuf>,
        changes: &'a [Change],
        blobs: &'a BlobStore,
    ) -> Self {
        let mut ignored =
            Self { top, changes, blobs, search: Search::default(), read: HashSet::new() };
        lists.into_iter().for_each(|list| ignored.add(list, None));
        ignored
    }

    pub fn has(&mut self, file: &Path) -> bool {
        let Ok(relative) = file.strip_prefix(self.top) else { return false };
        let mut path = PathBuf::new();
        for name in relative {
            let list = self.top.join(&path).join(".gitignore");
            if self.read.insert(list.clone()) {
                self.add(list, Some(self.top));
            }
            path.push(name);
            let (bytes, is_folder) = (path.as_os_str().as_encoded_bytes(), path != relative);
            let found = self.search.pattern_matching_relative_path(
                bytes.into(),
                Some(is_folder),
                Case::Sensitive,
            );
            if found.is_some_and(|found| !found.pattern.is_negative()) {
                return true;
            }
        }
        false
    }

    fn add(&mut self, list: PathBuf, top: Option<&Path>) {
        if let Some(bytes) = as_it_was(&list, self.changes, self.blobs) {
            let _ = self.search.add_patterns_buffer(&bytes, list, top, Default::default());
        }
    }
}

/// A file's bytes before the changes.
pub fn as_it_was(file: &Path, changes: &[Change], blobs: &BlobStore) -> Option<Vec<u8>> {
    let at = changes.binary_search_by(|at| at.intent.path.as_os_str().cmp(file.as_os_str()));
    let kept = at.ok().and_then(|at| blobs.read(&changes[at].intent.content).ok());
    kept.or_else(|| Some(crate::config::git::objects::read(file)))
}
