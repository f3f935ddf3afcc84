//! Counts blocks in bounded memory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::author::Author;
use crate::config::{Adviser, Policy};
use crate::fence::events::{Block, Denial, Job, Limit, LimitCause, Target};
use crate::rules::{Action, Rule};

const MOST_ENTRIES: usize = 1000;
const MOST_BYTES: usize = 256 * 1024;
const MOST_GROUPS: usize = 32;
const MOST_UNDER_ONE_PLACE: usize = 20;
const SAMPLES: usize = 3;
const SAMPLES_OF_SECRETS: usize = 16;

#[derive(Default)]
pub struct Ledger {
    /// Noise has its own room, so that it cannot crowd out what matters.
    pub(super) real: Entries,
    pub(super) noise: Entries,
    pub(super) groups: Vec<Group>,
    /// Blocks that are not noise.
    pub total: u64,
    /// In an audit: the places that are advised or were made, and how many blocks lie in each.
    covered: Vec<(PathBuf, Option<PathBuf>, usize)>,
    /// The latest jobs that a limit has ended.
    pub(super) limits: Vec<Limit>,
    /// The arguments of the first git that was refused, where they are known.
    pub(super) git: Vec<String>,
    /// The job that it was part of.
    pub(super) git_job: Option<Arc<Job>>,
}

#[derive(Default)]
pub(super) struct Entries {
    pub kept: HashMap<Block, Tally>,
    pub omitted: u64,
    bytes: usize,
    last_author: (Option<i32>, Author),
}

pub(super) struct Tally {
    pub order: usize,
    pub pid: Option<i32>,
    pub count: u64,
    pub author: Author,
    /// In an audit, the grant that was advisable before the call went through.
    pub grant_then: Option<Option<PathBuf>>,
}

/// Blocks that differ only in their target.
pub(super) struct Group {
    pub first: Block,
    /// The first few distinct targets.
    pub samples: Vec<Target>,
    /// Distinct targets. Once the entries are full, repeats count too.
    pub targets: u64,
    pub attempts: u64,
    /// The deepest folder that holds every target.
    pub under: Option<PathBuf>,
}

impl Ledger {
    pub fn record(&mut self, Denial { block, pid, job, is_noise }: &Denial, policy: &Policy) {
        if *is_noise {
            return self.noise.add(block, *pid);
        }
        if block.program == "git" && self.git.is_empty() {
            self.git = pid.map(crate::sys::os::arguments).unwrap_or_default();
            self.git_job = Some(job.clone());
        }
        match block.target.path() {
            Some(path) if policy.rules.is_audit && block.rule == Rule::Outside => {
                self.add_audited(block, path, *pid, policy)
            }
            _ => self.add(block, *pid),
        }
    }

    /// A tool goes on to fill the folder that it was not refused, and that must not crowd out other blocks.
    fn add_audited(&mut self, block: &Block, path: &Path, pid: Option<i32>, policy: &Policy) {
        let is_new = !self.real.kept.contains_key(block);
        let grant = match self.covered.iter_mut().find(|(place, ..)| path.starts_with(place)) {
            _ if !is_new => None,
            Some((.., MOST_UNDER_ONE_PLACE..)) => {
                self.total += 1;
                self.real.omitted += 1;
                return self.add_to_group(block);
            }
            Some((_, grant, count)) => {
                *count += 1;
                grant.clone()
            }
            None if self.real.kept.len() >= MOST_ENTRIES => None,
            None => {
                let grant = Adviser::new(policy).grant_for(block.action, path);
                let made = (block.action == Action::Mkdir).then(|| path.to_owned());
                self.covered.extend(grant.clone().or(made).map(|place| (place, grant.clone(), 1)));
                grant
            }
        };
        self.add(block, pid);
        if let Some(tally) = self.real.kept.get_mut(block) {
            tally.grant_then.get_or_insert(grant);
        }
    }

    pub fn record_limit(&mut self, limit: &Limit) {
        if self.limits.len() == SAMPLES {
            self.limits.remove(0);
        }
        self.limits.push(limit.clone());
    }

    pub(super) fn has_runaway_delete(&self) -> bool {
        self.limits.iter().any(|limit| matches!(limit.cause, LimitCause::Delete { .. }))
    }

    fn add(&mut self, block: &Block, pid: Option<i32>) {
        self.total += 1;
        self.add_to_group(block);
        self.real.add(block, pid);
    }

    /// For a run that has failed, where a service that was denied may be the cause.
    pub(super) fn count_services(&mut self) {
        let mut services: Vec<_> =
            self.noise.kept.extract_if(|block, _| block.rule == Rule::Service).collect();
        services.sort_by_key(|(_, tally)| tally.order);
        for (block, Tally { pid, .. }) in services {
            self.add(&block, pid);
        }
    }

    /// Distinct things that the command tried to delete.
    pub(super) fn deletions(&self) -> u64 {
        let deleting = self.groups.iter().filter(|group| group.first.action == Action::Delete);
        deleting.map(|group| group.targets).sum()
    }

    fn add_to_group(&mut self, block: &Block) {
        let is_new = !self.real.kept.contains_key(block);
        let folder = block.target.path().and_then(Path::parent);
        let alike = |other: &Block| {
            (other.action, other.rule, &other.program) == (block.action, block.rule, &block.program)
        };
        if let Some(group) = self.groups.iter_mut().find(|group| alike(&group.first)) {
            group.attempts += 1;
            if is_new && !group.samples.contains(&block.target) {
                group.targets += 1;
                if group.samples.len()
                    < if group.names_each() { SAMPLES_OF_SECRETS } else { SAMPLES }
                {
                    group.samples.push(block.target.clone());
                }
            }
            if let (Some(under), Some(folder)) = (&mut group.under, folder) {
                while !folder.starts_with(&*under) && under.pop() {}
            }
        } else if self.groups.len() < MOST_GROUPS {
            self.groups.push(Group {
                first: block.clone(),
                samples: vec![block.target.clone()],
                targets: 1,
                attempts: 1,
                under: folder.map(Path::to_owned),
            });
        }
    }
}

impl Group {
    /// Which hosts and hidden files a program went for matters more than how many.
    pub fn names_each(&self) -> bool {
        matches!(self.first.rule, Rule::Network | Rule::Hidden)
    }
}

impl Entries {
    fn add(&mut self, block: &Block, pid: Option<i32>) {
        let order = self.kept.len();
        if let Some(tally) = self.kept.get_mut(block) {
            tally.count += 1;
        } else if order < MOST_ENTRIES && self.bytes < MOST_BYTES {
            self.bytes += block.target.path().map_or(0, |path| path.as_os_str().len());
            // The blocks of a flood come from one process.
            if self.last_author.0 != pid {
                self.last_author = (pid, pid.map(Author::of).unwrap_or_default());
            }
            let author = self.last_author.1.clone();
            self.kept
                .insert(block.clone(), Tally { order, pid, count: 1, author, grant_then: None });
        } else {
            self.omitted += 1;
        }
    }

    pub fn in_order(&self) -> Vec<(&Block, &Tally)> {
        let mut entries: Vec<_> = self.kept.iter().collect();
        entries.sort_by_key(|(_, tally)| tally.order);
        entries
    }
}
