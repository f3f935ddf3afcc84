//! The part of the network policy that is the same on every system.
//!
//! The command never holds a connection that leaves the machine. It is connected to the relay over
//! loopback, and the relay dials the host: `relay` is one connection's life, and `dial` is the only
//! code in fenced that talks to the network.

mod answers;
mod dial;
pub mod hello;
#[cfg(target_os = "linux")]
pub mod names;
pub mod proxy;
mod pump;
mod relay;

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

pub use relay::Route;

use super::dispatch::Dispatch;
use super::events::{Block, Target};
use crate::rules::{Action, Endpoint, EntryKind, Facts, Network, Operation, Rule, Rules, Verdict};

/// Asks the rules about hosts, and tells the observers.
pub struct Gate {
    rules: Arc<Rules>,
    pub network: Network,
    dispatch: Arc<Dispatch>,
    answers: answers::Answers,
    connections: AtomicUsize,
    /// The connections on which the command's data may still be on its way.
    uploads: AtomicUsize,
    /// Counts writes to hosts, to tell a slow upload from a stalled one.
    progress: AtomicUsize,
}

/// The program that a connection or a lookup is for.
#[derive(Clone, Default)]
pub struct Asker {
    pub program: OsString,
    pub pid: Option<i32>,
}

impl Gate {
    /// `None` where the network is open.
    pub fn new(rules: &Arc<Rules>, dispatch: &Arc<Dispatch>) -> Option<Arc<Self>> {
        let network = rules.network.clone()?;
        let (answers, connections, uploads, progress) = Default::default();
        let (rules, dispatch) = (rules.clone(), dispatch.clone());
        Some(Arc::new(Self { rules, network, dispatch, answers, connections, uploads, progress }))
    }

    pub fn judge(&self, to: &Endpoint) -> Verdict<'_> {
        self.rules.judge(Operation::Reach(to), self)
    }

    /// Whether a connection may be made. With `--learn`, asking also lists the host.
    pub fn admits(&self, to: &Endpoint) -> bool {
        let verdict = self.judge(to);
        if matches!(verdict, Verdict::Learned) {
            self.dispatch.learner.iter().for_each(|learner| learner.learn_host(to));
        }
        verdict.refusal().is_none()
    }

    fn refused(&self, target: Target, asker: &Asker) {
        let program = asker.program.clone();
        let block = Block { action: Action::Connect, target, rule: Rule::Network, program };
        self.dispatch.denied(block, asker.pid);
    }
}

impl Facts for Gate {
    fn entry(&self, _: &Path) -> EntryKind {
        EntryKind::Unknown
    }

    fn allowed_hosts(&self) -> Vec<Endpoint> {
        (self.dispatch.allowed_hosts)()
    }
}
