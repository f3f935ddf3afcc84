//! What the supervisor knows about a run while it judges calls.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use std::time::SystemTime;

use super::broker::Brokers;
use super::hidden_files::{HiddenFiles, identity};
use super::reinstalls::Reinstalls;
use super::sockets::OwnSockets;
use crate::fence::events::Learner;
use crate::fence::linux::landlock::LandlockFeatures;
use crate::rules::Facts;
use crate::rules::{Action, GrantKind, Operation, Rules, Verdict};

pub struct Judge {
    pub(super) rules: Arc<Rules>,
    pub(super) sockets: OwnSockets,
    pub(super) brokers: Brokers,
    pub(super) learner: Option<Arc<dyn Learner>>,
    pub(super) reinstalls: Reinstalls,
    /// The granted folders that the command takes to be missing: it removed them, or fenced made them.
    pub(super) emptied_caches: Mutex<HashSet<PathBuf>>,
    pub(super) features: LandlockFeatures,
    pub(super) hidden_files: HiddenFiles,
    pub(super) started: SystemTime,
    pub(super) has_seen_chroot: AtomicBool,
    /// Each grant's device and inode. Landlock knows a grant by those, under any name.
    identities: OnceLock<Vec<((u64, u64), PathBuf)>>,
}

impl Judge {
    pub fn new(
        rules: Arc<Rules>,
        features: LandlockFeatures,
        brokers: Brokers,
        learner: Option<Arc<dyn Learner>>,
    ) -> Self {
        let (sockets, reinstalls, has_seen_chroot, identities, hidden_files) = Default::default();
        let made = rules.grants.iter().filter(|grant| grant.is_made_for_run);
        let emptied_caches = Mutex::new(made.map(|grant| grant.path.clone()).collect());
        Self {
            rules,
            sockets,
            brokers,
            learner,
            reinstalls,
            emptied_caches,
            features,
            has_seen_chroot,
            identities,
            hidden_files,
            started: SystemTime::now(),
        }
    }

    pub(super) fn has_seen_chroot(&self) -> bool {
        self.has_seen_chroot.load(Ordering::Relaxed)
    }

    /// A path may reach a grant under another name, through a bind mount or a hard link.
    pub(super) fn verdict(&self, action: Action, path: &Path, facts: &dyn Facts) -> Verdict<'_> {
        let judge = |path| self.rules.judge(Operation::Path(action, path), facts);
        let verdict = judge(self.hidden_files.name_of(path, &self.rules).unwrap_or(path));
        let granted_name = matches!(verdict, Verdict::Outside).then(|| self.granted_name(path));
        granted_name.flatten().as_deref().map_or(verdict, judge)
    }

    fn granted_name(&self, path: &Path) -> Option<PathBuf> {
        let identities = self.identities.get_or_init(|| {
            let kinds = [GrantKind::Tree, GrantKind::File, GrantKind::Stream];
            let grants = self.rules.grants.iter().filter(|grant| kinds.contains(&grant.kind));
            grants.filter_map(|grant| Some((identity(&grant.path)?, grant.path.clone()))).collect()
        });
        path.ancestors().find_map(|above| {
            let found = identity(above)?;
            let (_, granted) = identities.iter().find(|(known, _)| *known == found)?;
            Some(granted.iter().chain(path.strip_prefix(above).ok()?).collect())
        })
    }
}
