//! Which paths undo covers.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use crate::config::{CACHE_TAG, Policy, is_skipped};
use crate::rules::Source;
use crate::rules::paths::is_within;
use crate::undo::tree::parent;

/// Enough for any one job, and it bounds the memory of an endless run.
const MOST_FOLDERS: usize = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    Kept,
    /// Deletions are listed, and nothing is kept.
    Noted,
    Left,
}

pub struct Scope {
    policy: Arc<Policy>,
    /// Remembered, since a folder that is being deleted loses its tag half way.
    folders: HashMap<OsString, Keeping>,
}

impl Scope {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, folders: HashMap::new() }
    }

    pub fn of(&mut self, path: &Path) -> Keeping {
        if self.policy.undo.places.iter().any(|place| place.as_os_str() == path.as_os_str()) {
            return Keeping::Kept;
        }
        match parent(path).map_or(Keeping::Left, |folder| self.inside(folder)) {
            Keeping::Kept if is_skipped(path, &self.policy.undo.skips) => Keeping::Left,
            keeping => keeping,
        }
    }

    /// For the folder of `path`, if that needs no look at the disk.
    pub fn known_of(&self, path: &Path) -> Option<Keeping> {
        self.folders.get(parent(path)?.as_os_str()).copied()
    }

    /// For what lies in `folder`.
    pub fn inside(&mut self, folder: &Path) -> Keeping {
        if let Some(&known) = self.folders.get(folder.as_os_str()) {
            return known;
        }
        let places = &self.policy.undo.places;
        let keeping = if places.iter().any(|place| place == folder) {
            Keeping::Kept
        } else if places.iter().any(|place| is_within(folder, place)) {
            let is_kept = self.of(folder) == Keeping::Kept;
            if is_kept && !folder.join(CACHE_TAG).is_file() { Keeping::Kept } else { Keeping::Left }
        } else {
            let holding =
                self.policy.rules.grants.iter().filter(|grant| is_within(folder, &grant.path));
            match holding.max_by_key(|grant| grant.path.as_os_str().len()) {
                Some(grant) if grant.source == Source::Temp => Keeping::Noted,
                _ => Keeping::Left,
            }
        };
        if self.folders.len() == MOST_FOLDERS {
            self.folders.clear();
        }
        self.folders.insert(folder.into(), keeping);
        keeping
    }

    pub fn leave_out(&mut self, folder: &Path) {
        self.folders.insert(folder.into(), Keeping::Left);
    }

    /// What was known about folders may not hold for others that take their names.
    pub fn forget(&mut self, top: &Path) {
        if self.folders.contains_key(top.as_os_str()) {
            self.folders.retain(|folder, _| !is_within(folder.as_ref(), top));
        }
    }

    pub fn forget_removed(&mut self, folder: &Path) {
        self.folders.remove(folder.as_os_str());
    }
}
