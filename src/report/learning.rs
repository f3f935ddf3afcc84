//! `--learn`: lets through what the card would have advised, and lists it at the end.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use toml_edit::Array;

use super::advice::{add_to_cover, allow_line, spelled};
use crate::config::advised::{self, Advised};
use crate::config::settings::expand::contract;
use crate::config::{Adviser, Policy};
use crate::fence::events::{Learner, Observer, Outcome};
use crate::rules::paths::{is_below, is_within};
use crate::rules::{Action, Endpoint, Source};
use crate::text;

const MOST_MADE: usize = 100_000;

pub struct Learning {
    policy: Arc<Policy>,
    grants: Mutex<Vec<PathBuf>>,
    hosts: Mutex<BTreeSet<Endpoint>>,
    /// What this run has created, apart from what lies in a folder that it has created.
    made: Mutex<HashSet<PathBuf>>,
}

impl Learning {
    pub fn new(policy: &Arc<Policy>) -> Option<Self> {
        policy.rules.is_learning().then(|| Self {
            hosts: Mutex::default(),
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
            // The call fails, as the name is taken.
            Action::Create | Action::Mkdir => true,
            // Tools set the mode of their own folder at each start.
            _ if action.changes_metadata() && adviser.is_own_folder(path) => true,
            _ => adviser.is_in_own_folder(path),
        };
        may_change && (self.has(action, path) || adviser.grant_for(action, path).is_some())
    }

    fn learn_host(&self, endpoint: &Endpoint) {
        let mut hosts = self.hosts.lock().unwrap_or_else(PoisonError::into_inner);
        if hosts.len() < MOST_MADE {
            hosts.extend(endpoint.advisable());
        }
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
        let policy = &self.policy;
        let wanted = Advised {
            paths: self.grants().iter().map(|grant| spelled(grant)).collect(),
            hosts: self
                .hosts
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .iter()
                .map(Endpoint::short)
                .collect(),
        };
        if wanted.is_empty() {
            return text::say("--learn let nothing more through");
        }
        advised::store(&wanted, &policy.project, &policy.host);
        let (mut did, mut lines) = (Vec::new(), String::new());
        if !wanted.paths.is_empty() {
            did.push(format!(
                "write {} outside the fence",
                text::count(wanted.paths.len() as u64, "place", "places")
            ));
            let listed = Array::from_iter(
                wanted.paths.iter().filter_map(|path| contract(path, &policy.host)),
            );
            lines += &format!("  writable = {}\n", text::inert(listed.to_string()));
        }
        if !wanted.hosts.is_empty() {
            did.push(format!(
                "reach {}",
                text::count(wanted.hosts.len() as u64, "unlisted host", "unlisted hosts")
            ));
            // The line takes the place of the file's own.
            let is_in_file = |source: &Source| matches!(source, Source::File(file, _) if Some(file) == policy.files.file.as_ref());
            let listed = policy.rules.network.iter().flat_map(|network| &network.hosts);
            let earlier =
                listed.filter(|entry| is_in_file(&entry.source)).map(|entry| entry.value.short());
            lines += &format!(
                "  hosts = {}\n",
                Array::from_iter(earlier.chain(wanted.hosts.iter().cloned()))
            );
        }
        text::say(&format!(
            "--learn let the command {}. To allow that from now on:",
            did.join(" and ")
        ));
        text::to_stderr(&format!(
            "  {}\nor, for everybody, in fenced.toml:\n{lines}",
            allow_line(&wanted, policy)
        ));
    }
}
