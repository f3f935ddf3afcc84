//! Collects what the fence blocked, and tells the user.
#![forbid(unsafe_code)]

mod advice;
mod agent_notice;
mod approval;
mod author;
mod card;
mod destination;
mod event_writer;
mod git;
mod github;
mod guidance;
mod inferred;
mod json;
mod learning;
mod ledger;
mod limit;
mod noise;
mod protected_changes;
mod remedies;
mod removed_restrictions;
mod reporter;
mod runner_files;
mod suggestions;
mod tool_output;
mod wrapping;

use std::ffi::OsString;
use std::sync::Arc;
use std::time::SystemTime;

pub use agent_notice::AgentNotice;
pub use destination::{Destination, report_failure};
pub use event_writer::EventWriter;
pub use learning::Learning;
use ledger::Ledger;
pub use removed_restrictions::RemovedRestrictions;
pub use reporter::{ReportOptions, Reporter};
pub use suggestions::{NotAdvised, Suggestions};

use crate::config::Policy;
use crate::fence::events::{Block, Classifier, Outcome, Target};

/// Everything known about a finished run.
struct Run<'a> {
    policy: &'a Policy,
    command: &'a [OsString],
    /// The command as a person would know it.
    title: &'a [OsString],
    ledger: &'a Ledger,
    outcome: &'a Outcome,
    /// The ids of its undo records: those of the job with this number, or all.
    records: &'a dyn Fn(Option<u64>) -> Vec<String>,
    reader: Reader,
}

/// Whom the card speaks to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reader {
    /// An agent, or whoever reads a log.
    Unknown,
    Person,
    /// A person whose shell is itself fenced.
    PersonInside,
}

pub struct BlockClassifier {
    policy: Arc<Policy>,
    started: SystemTime,
}

impl BlockClassifier {
    pub fn new(policy: Arc<Policy>) -> Self {
        Self { policy, started: SystemTime::now() }
    }
}

impl Classifier for BlockClassifier {
    fn is_noise(&self, block: &Block) -> bool {
        noise::is_harmless(block, &self.policy)
    }

    fn infer(&self, line: &str) -> Option<Block> {
        inferred::infer(line, &self.policy, self.started)
    }
}

fn show(target: &Target, policy: &Policy) -> String {
    match target {
        Target::Path(path) => policy.show(path),
        Target::Host(endpoint) => crate::text::inert(endpoint.to_string()),
        Target::Other(words) => crate::text::inert(words),
    }
}
