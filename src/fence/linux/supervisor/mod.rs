//! Answers the seccomp filter's notifications, each in four steps.
//!
//! 1. `decode` reads the call's arguments from the caller's memory.
//! 2. `resolve` finds the files and processes that they name.
//! 3. `decide` asks the rules, and decides on a response.
//! 4. `respond` tells the observers, and answers the kernel.
//!
//! Only the last step has the listener, or changes anything outside the supervisor. Where the network
//! is restricted, `network` takes socket calls through the same steps. Where something in a writable
//! folder is hidden, `emulate` makes the file calls that the kernel would.

mod broker;
mod caller;
mod changes;
mod decide;
mod decision;
mod decode;
mod emulate;
mod facts;
mod hidden_files;
mod judge;
mod network;
mod ordering;
mod pinned;
mod pool;
mod processes;
mod reads;
mod reinstalls;
mod request;
mod resolve;
mod respond;
mod sockets;
mod sync_wakeup;
#[cfg(test)]
mod tests;
mod worker;

use std::os::fd::OwnedFd;
use std::sync::Arc;

pub use broker::Brokers;
use caller::Caller;
pub use caller::may_read_children;
pub use emulate::Domains;
use emulate::{EmulatedCall, Emulation};
pub use hidden_files::HiddenFiles;
pub use judge::Judge;
use nix::errno::Errno;
use nix::poll::PollFlags;
use pool::Pooled;
use request::{CallRequest, Other};

use crate::error::{Context, Result};
use crate::fence::dispatch::Dispatch;
use crate::fence::net::Gate;
use crate::sys::linux::proc;
use crate::sys::linux::seccomp::Listener;

/// The question with which a fenced inside hands over its network rules. `cli::control` has the others.
pub const RESTRICT_NETWORK: u32 = 12;

pub struct Supervisor {
    listener: Listener,
    /// Whether a received call is safe from signals until it is answered.
    holds_calls: bool,
    judge: Judge,
    networks: network::inner::Networks,
    /// `None` unless something in a writable folder is hidden, so that file calls are emulated.
    domains: Option<Domains>,
    dispatch: Arc<Dispatch>,
    pool: pool::Pool,
    slow_work: worker::Worker,
    recent_calls: ordering::RecentCalls,
}

pub fn start(
    listener: OwnedFd,
    holds_calls: bool,
    judge: Judge,
    domains: Option<Domains>,
    dispatch: Arc<Dispatch>,
) -> Result<Arc<Supervisor>> {
    let listener = Listener(listener);
    listener.set_sync_wakeup(true);
    let network = Gate::new(&judge.rules, &dispatch)
        .map(|gate| Arc::new(network::NetworkSupervisor::new(gate, judge.features)));
    let supervisor = Arc::new(Supervisor {
        listener,
        holds_calls,
        judge,
        networks: network::inner::Networks::new(network),
        domains,
        dispatch,
        pool: Default::default(),
        slow_work: Default::default(),
        recent_calls: Default::default(),
    });
    supervisor.add_thread().context("cannot start the supervisor").map(|()| supervisor)
}

impl Supervisor {
    pub fn gate(&self) -> Option<&Gate> {
        Some(&self.networks.own.as_ref()?.gate)
    }

    /// Reports what turns out to be a block only once the command has finished.
    pub fn report_late_blocks(&self) {
        self.judge.reinstalls.report_all(&self.dispatch);
        self.networks.own.iter().for_each(|network| network.names.report_lookups());
    }

    /// Takes one call through the four steps.
    fn handle(self: &Arc<Self>, caller: Caller, pace: worker::Pace) {
        self.judge.reinstalls.report_differences(&self.dispatch);
        if self.domains.is_some()
            && let Some(call) = EmulatedCall::of(&caller)
        {
            let may_be_chrooted = self.judge.has_seen_chroot();
            let (request, pins) =
                resolve::resolve_and_pin(decode::decode(&caller), &caller, may_be_chrooted);
            let decision = self.judge.decide(request, &caller);
            return self.respond(decision, caller, pace, Some(Emulation { call, pins }));
        }
        let network = self.networks.of(&caller);
        let of_network = network.as_ref().and_then(|network| network.decide(&self.judge, &caller));
        // A fenced inside an audited run enforces its own rules, as it would with no audit around it.
        let is_audited = self.judge.rules.is_audit
            && network.is_none_or(|network| network.gate.is_audit() || of_network.is_none());
        let decision = of_network.unwrap_or_else(|| {
            let request = match decode::decode(&caller) {
                // The filter cannot see the flags of `openat2`.
                CallRequest::Read(..) if self.judge.rules.hidden.is_empty() => {
                    CallRequest::Other(Other::Harmless)
                }
                decoded => resolve::resolve(decoded, &caller, self.judge.has_seen_chroot()),
            };
            self.judge.decide(request, &caller)
        });
        self.respond(if is_audited { decision.audited() } else { decision }, caller, pace, None);
    }
}

impl Pooled for Supervisor {
    fn pool(&self) -> &pool::Pool {
        &self.pool
    }

    fn serve(self: Arc<Self>) {
        let mut sync_wakeup = sync_wakeup::SyncWakeup::default();
        loop {
            let caller = match self.listener.receive() {
                Ok(notification) => Caller::new(&notification),
                Err(_) if self.listener.has_event(PollFlags::POLLHUP) => return,
                // The caller was interrupted or killed before we got to it.
                Err(Errno::EINTR | Errno::ENOENT) => continue,
                Err(_) => return self.dispatch.supervisor_failed(),
            };
            self.begin_call();
            let competes = |other| {
                self.listener.has_event(PollFlags::POLLIN)
                    || proc::Stat::of(other).is_some_and(|at| at.is_runnable)
            };
            if let Some(is_on) = sync_wakeup.after_call(caller.thread, competes) {
                self.listener.set_sync_wakeup(is_on);
            }

            self.handle(caller, self.slow_work.pace());
            if !self.end_call() {
                return;
            }
        }
    }
}
