//! Notices a command changing a policy file, and holds that file's restrictions before it does.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::config::Policy;
use crate::config::held::{self, Restrictions};
use crate::config::settings::PROJECT_FILE;
use crate::error::describe;
use crate::fence::events::{ChangeEvents, FsOp, Observer, Outcome, PendingCall, Progress};
use crate::rules::paths::is_within;
use crate::text;

pub struct RemovedRestrictions {
    policy: Arc<Policy>,
    /// Each of this run's own files, after the path that it resolves to.
    resolved: Vec<(PathBuf, PathBuf)>,
    started: SystemTime,
    changed: Mutex<BTreeSet<PathBuf>>,
    sees_changes: bool,
    quiet: bool,
}

impl RemovedRestrictions {
    /// `None` inside another fence, whose monitor does this.
    pub fn new(policy: &Arc<Policy>, events: ChangeEvents, quiet: bool) -> Option<Self> {
        let files = policy.files.restrictions.iter().map(|(file, _)| file);
        let resolved =
            files.filter_map(|file| Some((policy.host.resolve(file).ok()?, file.clone())));
        (!policy.host.is_fenced()).then(|| Self {
            resolved: resolved.collect(),
            started: SystemTime::now(),
            changed: Mutex::default(),
            sees_changes: matches!(events, ChangeEvents::Sent),
            policy: policy.clone(),
            quiet,
        })
    }

    /// The policy file that a change at `path` alters: one of this run's, or that of another root
    /// in the checkout.
    fn policy_file<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        let is_named_so = path.as_os_str().as_encoded_bytes().ends_with(PROJECT_FILE.as_bytes())
            && path.ends_with(PROJECT_FILE)
            && is_within(path, self.policy.project.top());
        let own = self.resolved.iter().find(|(real, _)| real.as_os_str() == path.as_os_str());
        own.map(|(_, file)| &**file).or(is_named_so.then_some(path))
    }

    fn hold(&self, file: &Path, restrictions: &Restrictions) {
        if !restrictions.is_empty()
            && let Err(error) = held::add(file, restrictions, &self.policy.host)
        {
            let (file, why) = (self.policy.show(file), describe(&error));
            text::say(&format!(
                "warning: {file} is being changed, and its restrictions cannot be held: {why}"
            ));
        }
    }

    /// Forgets what is held if the file has all of it again, and otherwise says so.
    fn conclude(&self, file: &Path) {
        let Ok(held) = held::read(file, &self.policy.host) else { return };
        let removed = held.without(&Restrictions::in_file(file));
        if removed.is_empty() {
            let _ = held::release(file, &self.policy.host);
        } else if !self.quiet {
            let folder = file.parent().filter(|folder| !self.policy.root().starts_with(folder));
            let place = folder.map(|at| format!(" is run in {}", self.policy.show(at)));
            let (file, removed) = (self.policy.show(file), removed.summary());
            text::say(&format!(
                "{file} no longer has {removed}; that still applies until `fenced trust`{}",
                place.unwrap_or_default()
            ));
        }
    }

    fn changed(&self) -> MutexGuard<'_, BTreeSet<PathBuf>> {
        self.changed.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for RemovedRestrictions {
    fn before_change(&self, call: &PendingCall) -> Progress {
        let paths = match call.op {
            // Metadata counts too, since it moves the change time that `is_older` goes by.
            FsOp::On(path, _) => [Some(path), None],
            FsOp::Move { from, to, .. } | FsOp::Link { from, to } => [Some(from), Some(to)],
        };
        for file in paths.into_iter().flatten().filter_map(|path| self.policy_file(path)) {
            if !call.may_be_slow {
                return Progress::NeedsTime;
            }
            // A file that the run itself made restricted nobody, and a command could make any number.
            let is_older = file.symlink_metadata().is_ok_and(|found| {
                let changed = Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32);
                self.started.duration_since(UNIX_EPOCH).is_ok_and(|started| changed <= started)
            });
            let is_known = self.resolved.iter().any(|(_, own)| own == file)
                || held::exists(file, &self.policy.host);
            if (is_older || is_known) && self.changed().insert(file.to_owned()) {
                self.hold(file, &Restrictions::in_file(file));
            }
        }
        Progress::Done
    }

    fn finished(&self, outcome: &Outcome) {
        let mut changed = std::mem::take(&mut *self.changed());
        // With no supervisor, any change during the run has to count as the command's.
        let is_unobserved = outcome.is_blind || !self.sees_changes;
        let compared = if is_unobserved { &self.policy.files.restrictions[..] } else { &[] };
        for (file, earlier) in compared {
            let removed = earlier.without(&Restrictions::in_file(file));
            let is_new = !removed
                .without(&held::read(file, &self.policy.host).unwrap_or_default())
                .is_empty();
            if is_new {
                self.hold(file, &removed);
                changed.insert(file.clone());
            }
        }
        changed.iter().for_each(|file| self.conclude(file));
    }
}
