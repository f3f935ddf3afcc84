//! Knows the hidden files in writable folders by inode, since a hard link, a bind mount, another case
//! or an editor's backup gives them other names.

use std::collections::HashMap;
use std::fs::Metadata;
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::rules::Rules;
use crate::sys::fs::{SEARCH, open_no_links};

/// So many files are held open. The others could pass the descriptor limit.
const MOST_HELD: usize = 256;

type Inode = (u64, u64);

#[derive(Default)]
pub struct HiddenFiles {
    by_path: OnceLock<HashMap<Inode, HiddenFile>>,
    /// Searching for a pattern's matches is slow, so it waits for a file that has several names.
    by_pattern: OnceLock<HashMap<Inode, HiddenFile>>,
}

struct HiddenFile {
    name: PathBuf,
    /// While the file is held open, no other file can get its inode.
    held: Option<OwnedFd>,
}

impl HiddenFiles {
    /// The hidden name of the file at `path`. A folder on the way to a hidden file gets its usual name.
    pub fn name_of(&self, path: &Path, rules: &Rules) -> Option<&Path> {
        if !rules.hides_inside() {
            return None;
        }
        self.name_of_file(&path.symlink_metadata().ok()?, rules)
    }

    pub fn name_of_file(&self, file: &Metadata, rules: &Rules) -> Option<&Path> {
        let inode = (file.dev(), file.ino());
        let mut found = self.by_path.get_or_init(|| find_by_path(rules)).get(&inode);
        if found.is_none() && file.is_file() && file.nlink() > 1 {
            found = self.by_pattern.get_or_init(|| find_by_pattern(rules)).get(&inode);
        }
        let found = found?;
        (found.held.is_some() || identity(&found.name) == Some(inode)).then_some(&*found.name)
    }
}

fn find_by_path(rules: &Rules) -> HashMap<Inode, HiddenFile> {
    let inside =
        rules.hidden.iter().filter(|hidden| hidden.is_inside() && hidden.pattern.is_none());
    let tops: Vec<_> = inside.map(|hidden| hidden.path.clone()).collect();
    let mut files = identify(all_within(tops.clone()));
    for folder in tops.iter().flat_map(|top| top.ancestors().skip(1)) {
        let file = HiddenFile { name: folder.to_owned(), held: None };
        files.extend(identity(folder).map(|inode| (inode, file)));
    }
    files
}

fn find_by_pattern(rules: &Rules) -> HashMap<Inode, HiddenFile> {
    let with_pattern = rules.hidden.iter().filter(|hidden| hidden.pattern.is_some());
    let mut bases: Vec<_> = with_pattern.map(|hidden| hidden.path.clone()).collect();
    bases.sort();
    bases.dedup_by(|inner, outer| inner.starts_with(outer));
    let mut paths = all_within(bases);
    paths.retain(|path| rules.hiding(path).is_some_and(|hidden| hidden.pattern.is_some()));
    identify(paths)
}

/// The paths themselves, and all that lies below them. No link is followed.
fn all_within(mut paths: Vec<PathBuf>) -> Vec<PathBuf> {
    let mut folders: Vec<_> = paths.iter().filter(|path| !path.is_symlink()).cloned().collect();
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                folders.push(entry.path());
            }
            paths.push(entry.path());
        }
    }
    paths
}

fn identify(paths: Vec<PathBuf>) -> HashMap<Inode, HiddenFile> {
    let mut files = HashMap::new();
    for name in paths {
        let Some(inode) = identity(&name) else { continue };
        let held = if files.len() < MOST_HELD { open_no_links(&name, SEARCH).ok() } else { None };
        files.entry(inode).or_insert(HiddenFile { name, held });
    }
    files
}

pub fn identity(path: &Path) -> Option<Inode> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}
