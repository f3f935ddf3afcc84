//! What undo has to know about git directories, so that it never corrupts one.

pub mod restore_rules;

use std::collections::HashSet;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::store::{Change, Head, Repository, Stamp};
use crate::config::fnv;
use crate::config::git::{is_git_dir, objects};

/// The git directories that a record has intents in, and those intents' paths.
#[derive(Default)]
pub struct Touched {
    folders: Vec<PathBuf>,
    paths: HashSet<PathBuf>,
}

impl Touched {
    pub fn add(&mut self, path: &Path, head: &Head) {
        let bytes = path.as_os_str().as_encoded_bytes();
        let has = |part: &[u8]| bytes.windows(part.len()).any(|window| window == part);
        if !self.folders.iter().any(|folder| path.starts_with(folder)) {
            let is_likely = has(b".git") || has(b"/objects/") || has(b"/refs/");
            let known = head.git.iter().find(|git| path.starts_with(git)).map(PathBuf::as_path);
            let Some(folder) = known.or_else(|| is_likely.then(|| holder(path)).flatten()) else {
                return;
            };
            self.folders.push(folder.to_owned());
        }
        self.paths.insert(path.to_owned());
    }

    pub fn repositories(self, changes: &[Change], head: &Head) -> Vec<Repository> {
        let is_changed =
            |folder: &&PathBuf| changes.iter().any(|at| at.intent.path.starts_with(folder));
        let repository = |folder: &PathBuf| {
            let mut is_shared = false;
            let fingerprint = fingerprint_seeing(folder, |path, found| {
                is_shared |= Stamp::of(found).changed >= head.started && !self.paths.contains(path);
            });
            Repository { path: folder.clone(), fingerprint: (!is_shared).then_some(fingerprint) }
        };
        self.folders.iter().filter(is_changed).map(repository).collect()
    }
}

/// The outermost git directory at or above `path`.
fn holder(path: &Path) -> Option<&Path> {
    let named = path.ancestors().filter(|above| above.ends_with(".git")).last();
    named.or_else(|| {
        let inner = path.ancestors().filter(|at| at.ends_with("objects") || at.ends_with("refs"));
        let is_bare =
            |folder: &&Path| folder.extension() == Some("git".as_ref()) || is_git_dir(folder);
        inner.filter_map(Path::parent).find(is_bare)
    })
}

/// Changes with anything that git would notice. Undoing a later record brings the earlier value
/// back, and `git status`, which only refreshes the index, leaves it alone.
pub fn fingerprint(folder: &Path) -> u64 {
    fingerprint_seeing(folder, |_, _| {})
}

fn fingerprint_seeing(top: &Path, mut see: impl FnMut(&Path, &Metadata)) -> u64 {
    let (mut sum, mut pending) = (0_u64, vec![top.to_owned()]);
    while let Some(folder) = pending.pop() {
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let (path, Ok(found)) = (entry.path(), entry.metadata()) else { continue };
            if found.is_dir() {
                pending.push(path);
                continue;
            }
            let state = if entry.file_name() == "index" {
                objects::index_digest(&path).to_string()
            } else if folder.parent().is_some_and(|above| above.ends_with("objects")) {
                see(&path, &found);
                String::new()
            } else {
                see(&path, &found);
                let stamp = Stamp::of(&found);
                format!("{} {} {}", stamp.size, stamp.modified.0, stamp.modified.1)
            };
            let name = path.strip_prefix(top).unwrap_or(&path).as_os_str().as_encoded_bytes();
            sum = sum.wrapping_add(fnv(&[name, b"\0", state.as_bytes()].concat()));
        }
    }
    sum
}
