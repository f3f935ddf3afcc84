//! Tells which files git ignored, by the ignore files as they were before the changes.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;

use crate::undo::git::as_it_was;
use crate::undo::store::{Change, Head};
use crate::undo::tree::parent;

pub struct Ignored<'a> {
    head: &'a Head,
    changes: &'a [Change],
    search: Search,
    /// Those whose own list has been read, and whether they are ignored.
    folders: HashMap<OsString, bool>,
}

impl<'a> Ignored<'a> {
    pub fn new(head: &'a Head, changes: &'a [Change]) -> Self {
        Self { head, changes, search: Search::default(), folders: HashMap::new() }
    }

    pub fn has(&mut self, file: &Path) -> bool {
        crate::rules::paths::is_below(file, &self.head.top) && self.matches(file, false)
    }

    fn matches(&mut self, path: &Path, is_folder: bool) -> bool {
        if parent(path).is_some_and(|folder| self.has_folder(folder)) {
            return true;
        }
        let relative =
            path.as_os_str().as_encoded_bytes().get(self.head.top.as_os_str().len() + 1..);
        let found = relative.and_then(|relative| {
            self.search.pattern_matching_relative_path(
                relative.into(),
                Some(is_folder),
                Case::Sensitive,
            )
        });
        found.is_some_and(|found| !found.pattern.is_negative())
    }

    fn has_folder(&mut self, folder: &Path) -> bool {
        if let Some(&known) = self.folders.get(folder.as_os_str()) {
            return known;
        }
        let (head, is_top) = (self.head, folder == self.head.top);
        let is_ignored = !is_top && self.matches(folder, true);
        head.ignore_lists.iter().filter(|_| is_top).for_each(|list| self.add(list.clone(), None));
        self.add(folder.join(".gitignore"), Some(&head.top));
        self.folders.insert(folder.into(), is_ignored);
        is_ignored
    }

    fn add(&mut self, list: PathBuf, top: Option<&Path>) {
        let bytes = as_it_was(&list, self.changes);
        if !bytes.is_empty() {
            let _ = self.search.add_patterns_buffer(&bytes, list, top, Default::default());
        }
    }
}
