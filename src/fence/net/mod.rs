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
#[cfg(target_os = "linux")]
pub mod upstream;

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
    /// Whether these are the rules of a fenced that runs inside, and the rules around that.
    is_inner: bool,
    outer: Option<Arc<Gate>>,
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
        Self::with(rules, dispatch).map(Arc::new)
    }

    #[cfg(target_os = "linux")]
    pub fn inside(
        rules: &Arc<Rules>,
        outer: Option<Arc<Self>>,
        dispatch: &Arc<Dispatch>,
    ) -> Option<Arc<Self>> {
        Some(Arc::new(Self { is_inner: true, outer, ..Self::with(rules, dispatch)? }))
    }

    fn with(rules: &Arc<Rules>, dispatch: &Arc<Dispatch>) -> Option<Self> {
        let network = rules.network.clone()?;
        let (answers, connections, uploads, progress) = Default::default();
        let (rules, dispatch) = (rules.clone(), dispatch.clone());
        Some(Self {
            rules,
            network,
            is_inner: false,
            outer: None,
            dispatch,
            answers,
            connections,
            uploads,
            progress,
        })
    }

    pub fn is_audit(&self) -> bool {
        self.rules.is_audit
    }

    /// The stricter of this gate's verdict and that of the gate around it.
    pub fn judge(&self, to: &Endpoint) -> Verdict<'_> {
        let own = self.rules.judge(Operation::Reach(to), self);
        match self.outer.as_ref().map(|outer| outer.judge(to)) {
            Some(outer @ (Verdict::UnlistedHost | Verdict::ListedHost { is_exact: false, .. }))
                if own.refusal().is_none() =>
            {
                outer
            }
            _ => own,
        }
    }

    /// The rule that a refusal is put down to.
    pub fn rule_against(&self, target: &Target) -> Rule {
        match &self.outer {
            Some(outer) if target.host().is_none_or(|to| outer.judge(to).refusal().is_some()) => {
                outer.rule_against(target)
            }
            _ if self.is_inner => Rule::Inner,
            _ => Rule::Network,
        }
    }

    /// Whether a name is allowed on any port, or is the user's proxy.
    #[cfg(target_os = "linux")]
    fn lists_name(&self, name: &str) -> bool {
        let network = &self.network;
        let proxies =
            network.proxies.https.iter().chain(&network.proxies.http).map(|proxy| &proxy.at);
        let covers = |entry: &Endpoint| entry.covers_host(name);
        let is_listed = network.hosts.iter().map(|entry| &entry.value).chain(proxies).any(covers)
            || self.allowed_hosts().iter().any(covers);
        !network.is_off
            && is_listed
            && self.outer.as_ref().is_none_or(|outer| outer.lists_name(name))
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
        let block =
            Block { action: Action::Connect, rule: self.rule_against(&target), target, program };
        self.dispatch.denied(block, asker.pid);
    }
}

impl Facts for Gate {
    fn entry(&self, _: &Path) -> EntryKind {
        EntryKind::Unknown
    }

    fn allowed_hosts(&self) -> Vec<Endpoint> {
        if self.is_inner { Vec::new() } else { (self.dispatch.allowed_hosts)() }
    }
}
