//! `--learn`: lets through what the card would have advised, and lists it at the end.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::advice::{add_to_cover, allow_line, spelled};
use crate::config::settings::expand::contract;
use crate::config::{Adviser, Policy, advised};
use crate::fence::events::{Learner, Observer, Outcome};
use crate::rules::Action;
use crate::rules::paths::{is_below, is_within};
use crate::text;

const MOST_MADE: usize = 100_000;

pub struct Learning {
    policy: Arc<Policy>,
    grants: Mutex<Vec<PathBuf>>,
    /// What this run has created, apart from what lies in a folder that it has created.
    made: Mutex<HashSet<PathBuf>>,
}

impl Learning {
    pub fn new(policy: &Arc<Policy>) -> Option<Self> {
        policy.rules.learning.as_ref().map(|_| Self {
            policy: policy.clone(),
            grants: Mutex::default(),
            made: Mutex::default(),
        })
    }

    fn grants(&self) -> MutexGuard<'_, Vec<PathBuf>> {
        self.grants.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn has_made(&self, path: &Path) -> bool {
        let made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
        path.ancestors().any(|above| made.contains(above))
    }

    fn has(&self, action: Action, path: &Path) -> bool {
        let covers =
            if action.changes_entry() && action != Action::Mkdir { is_below } else { is_within };
        self.grants().iter().any(|grant| covers(path, grant))
    }
}

impl Learner for Learning {
    fn would_advise(&self, action: Action, path: &Path) -> bool {
        let adviser = Adviser::new(&self.policy);
        // Undo does not cover home, so what was there before may be lost only where a tool keeps it.
        let is_earlier = path.symlink_metadata().is_ok() && !self.has_made(path);
        let may_change = match action {
            _ if !is_earlier => true,
            Action::Delete => adviser.cache_holding(path).is_some(),
            Action::Write | Action::Truncate | Action::Rename => adviser.is_in_own_folder(path),
            _ => true,
        };
        may_change && (self.has(action, path) || adviser.grant_for(action, path).is_some())
    }

    fn learn(&self, action: Action, path: &Path) {
        if path.symlink_metadata().is_err() && !self.has_made(path) {
            let mut made = self.made.lock().unwrap_or_else(PoisonError::into_inner);
            if made.len() < MOST_MADE {
                made.insert(path.to_owned());
            }
        }
        let is_opening = !self.has(action, path);
        if let Some(grant) =
            is_opening.then(|| Adviser::new(&self.policy).grant_for(action, path)).flatten()
        {
            add_to_cover(&mut self.grants(), grant);
        }
    }
}

impl Observer for Learning {
    fn finished(&self, _: &Outcome) {
        let (grants, policy) = (self.grants().clone(), &self.policy);
        if grants.is_empty() {
            return text::say("--learn let nothing more through");
        }
        let paths: Vec<_> = grants.iter().map(|grant| spelled(grant)).collect();
        advised::store(&paths, &policy.project, &policy.host);
        let listed = toml_edit::Array::from_iter(
            paths.iter().filter_map(|path| contract(path, &policy.host)),
        );
        let places = text::count(grants.len() as u64, "place", "places");
        text::say(&format!(
            "--learn let the command write {places} outside the fence. To allow that from now on:"
        ));
        text::to_stderr(&format!("  {}\n", allow_line(&grants, policy)));
        text::to_stderr(&format!(
            "or, for everybody, in fenced.toml:\n  writable = {}\n",
            text::inert(listed.to_string())
        ));
    }
}
