//! Knows the hidden files in writable folders under any name.

use crate::rules::Rules;
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

const MOST_IDENTIFIED: usize = 20_000;

/// The hidden files in writable folders, by device and inode. A hard link, a bind mount or another
/// case gives them other names.
#[derive(Default)]
pub struct HiddenFiles(OnceLock<HashMap<(u64, u64), PathBuf>>);

impl HiddenFiles {
    /// The hidden name of the file at `path`.
    pub fn name_of(&self, path: &Path, rules: &Rules) -> Option<&Path> {
        let files =
            Some(self.0.get_or_init(|| identify(rules))).filter(|files| !files.is_empty())?;
        let found = identity(path)?;
        // The user may have replaced the file, and its inode may be another's by now.
        files.get(&found).filter(|name| identity(name) == Some(found)).map(|name| &**name)
    }
}

fn identify(rules: &Rules) -> HashMap<(u64, u64), PathBuf> {
    let inside =
        rules.hidden.iter().filter(|hidden| hidden.is_inside() && hidden.pattern.is_none());
    let (mut paths, mut next): (Vec<_>, _) =
        (inside.map(|hidden| hidden.path.clone()).collect(), 0);
    while paths.len() < MOST_IDENTIFIED
        && let Some(path) = paths.get(next)
    {
        let entries = (!path.is_symlink()).then(|| path.read_dir().ok()).flatten();
        paths.extend(entries.into_iter().flatten().flatten().map(|entry| entry.path()));
        next += 1;
    }
    paths.into_iter().filter_map(|path| Some((identity(&path)?, path))).collect()
}

pub fn identity(path: &Path) -> Option<(u64, u64)> {
    path.symlink_metadata().ok().map(|found| (found.dev(), found.ino()))
}
