//! Tells which files git ignores.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use gix_ignore::Search;
use gix_ignore::glob::pattern::Case;

use crate::rules::paths::is_below;

type Read<'a> = dyn Fn(&Path) -> Vec<u8> + 'a;

pub struct IgnoreLists<'a> {
    top: &'a Path,
    /// The lists that apply to the whole checkout.
    general: &'a [PathBuf],
    /// Gives the content of a list.
    read: Box<Read<'a>>,
    search: Search,
    /// Those whose own list has been read, and whether they are ignored.
    folders: HashMap<OsString, bool>,
}

impl<'a> IgnoreLists<'a> {
    pub fn new(
        top: &'a Path,
        general: &'a [PathBuf],
        read: impl Fn(&Path) -> Vec<u8> + 'a,
    ) -> Self {
        Self {
            top,
            general,
            read: Box::new(read),
            search: Search::default(),
            folders: HashMap::new(),
        }
    }

    pub fn has(&mut self, path: &Path, is_folder: bool) -> bool {
        if !is_below(path, self.top) {
            return false;
        } else if path.parent().is_some_and(|folder| self.has_folder(folder)) {
            return true;
        }
        let relative = path.as_os_str().as_encoded_bytes().get(self.top.as_os_str().len() + 1..);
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
        let (is_ignored, is_top) = (self.has(folder, true), folder == self.top);
        if is_top {
            self.general.iter().for_each(|list| self.add(list.clone(), None));
        }
        self.add(folder.join(".gitignore"), Some(self.top));
        self.folders.insert(folder.into(), is_ignored);
        is_ignored
    }

    fn add(&mut self, list: PathBuf, top: Option<&Path>) {
        let bytes = (self.read)(&list);
        if !bytes.is_empty() {
            let _ = self.search.add_patterns_buffer(&bytes, list, top, Default::default());
        }
    }
}
