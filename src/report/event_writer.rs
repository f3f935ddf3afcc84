//! The observer that puts blocks and limits into the event log.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::advice::{Advice, MOST_HOSTS, advise, allow_line, hosts_to_allow, spelled};
use super::approval::{Mended, would_mend};
use super::{Ledger, limit};
use crate::config::Policy;
use crate::config::advised::Advised;
use crate::config::event_log::{self, EventKind, Incident};
use crate::fence::events::{Denial, Ending, Job, Limit, Observer, Outcome, Target};
use crate::rules::{Action, Rule};

/// A job's blocks of one action and rule are logged for this many targets, within `MEMORY`.
const MOST_ALIKE: usize = 3;
const MEMORY: Duration = Duration::from_secs(600);
const A_BUG: &str = "that is a bug to find, and never something to allow";

/// By job, action and rule: since when, and the targets that have been logged.
type LoggedTargets = HashMap<(u64, Action, Rule), (Instant, Vec<Target>)>;

pub struct EventWriter {
    policy: Arc<Policy>,
    whole_run: Arc<Job>,
    logged: Mutex<LoggedTargets>,
}

impl EventWriter {
    pub fn new(policy: Arc<Policy>, whole_run: Arc<Job>) -> Self {
        Self { policy, whole_run, logged: Mutex::default() }
    }

    fn is_news(&self, Denial { block, job, .. }: &Denial) -> bool {
        let mut logged = self.logged.lock().unwrap_or_else(PoisonError::into_inner);
        logged.retain(|_, (since, _)| since.elapsed() < MEMORY);
        let (_, targets) = logged
            .entry((job.number, block.action, block.rule))
            .or_insert((Instant::now(), Vec::new()));
        let has_room = targets.len() < MOST_ALIKE
            || block.target.is_every_process() && targets.len() == MOST_ALIKE;
        let is_news = has_room && !targets.contains(&block.target);
        if is_news {
            targets.push(block.target.clone());
        }
        is_news
    }

    fn next_step(&self, denial: &Denial) -> String {
        let (policy, mut ledger) = (&*self.policy, Ledger::default());
        ledger.record(denial, policy);
        let paths = match advise(&ledger, policy) {
            _ if denial.block.target.is_every_process() => return A_BUG.to_owned(),
            Advice::Runaway => return A_BUG.to_owned(),
            _ if would_mend(&ledger, policy) == Mended::All => {
                return policy.files.trust_command.to_string();
            }
            Advice::Grant(wanted) => wanted.iter().map(|grant| spelled(grant)).collect(),
            _ => Vec::new(),
        };
        let wanted = Advised { paths, hosts: hosts_to_allow(&ledger, policy, MOST_HOSTS) };
        match denial.block.target.path() {
            _ if !wanted.is_empty() => allow_line(&wanted, policy),
            Some(path) => {
                format!("fenced why {}", crate::text::quote_path(path, policy.host.home.as_deref()))
            }
            None => "it was refused; if it is needed, do it yourself".to_owned(),
        }
    }
}

impl Observer for EventWriter {
    fn denied(&self, denial: &Denial) {
        if denial.is_noise || self.policy.rules.is_audit || !self.is_news(denial) {
            return;
        }
        let Denial { block, job, .. } = denial;
        let incident = Incident {
            kind: EventKind::Block,
            command: &job.command(),
            session: job.session(),
            what: format!("{} {}", block.action.name(), super::show(&block.target, &self.policy)),
            next: self.next_step(denial),
            record: None,
        };
        event_log::append(incident, &self.policy);
    }

    fn finished(&self, outcome: &Outcome) {
        if let (Ending::TimedOut, Some(timeout)) = (outcome.ending, self.policy.run.keys.timeout) {
            let incident = Incident {
                kind: EventKind::Limit,
                command: &self.whole_run.command(),
                session: self.whole_run.session(),
                what: format!("timed out after {timeout:?}"),
                next: "look for what hangs, or raise --timeout".to_owned(),
                record: None,
            };
            event_log::append(incident, &self.policy);
        }
    }

    fn limit_reached(&self, limit: &Limit, _: Option<i32>) {
        let incident = Incident {
            kind: EventKind::Limit,
            command: &limit.job.command(),
            session: limit.job.session(),
            what: format!("ended {}. {}", limit::reason(limit), limit::facts(limit, &self.policy)),
            next: limit::next_step(limit, &self.policy),
            record: None,
        };
        event_log::append(incident, &self.policy);
    }
}
