//! The network rules of a fenced that runs inside. A process has one supervisor, so this one enforces them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use super::NetworkSupervisor;
use crate::fence::dispatch::Dispatch;
use crate::fence::linux::calls::{self, Call, FileCall};
use crate::fence::linux::landlock::LandlockFeatures;
use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::net::Gate;
use crate::rules::{Network, Rules};
use crate::sys::linux::proc::{self, Stat};

const MOST_INNER: usize = 1024;

pub struct Networks {
    /// `None` where this run's network is open.
    pub own: Option<Arc<NetworkSupervisor>>,
    inner: Mutex<Vec<InnerNetwork>>,
}

struct InnerNetwork {
    /// The pid and start of its monitor and its launcher, either of which adopts its orphans.
    tops: Vec<(i32, u64)>,
    supervisor: Arc<NetworkSupervisor>,
}

impl Networks {
    pub fn new(own: Option<Arc<NetworkSupervisor>>) -> Self {
        Self { own, inner: Mutex::default() }
    }

    fn inner(&self) -> MutexGuard<'_, Vec<InnerNetwork>> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The innermost rules that bind the caller of a socket call.
    pub fn of(&self, caller: &Caller) -> Option<Arc<NetworkSupervisor>> {
        let call = calls::numbered(caller.number, caller.is_32_bit)?;
        if !matches!(call, Call::Network(_) | Call::Connect(_) | Call::File(FileCall::Bind)) {
            return None;
        }
        self.around(caller)
    }

    fn around(&self, caller: &Caller) -> Option<Arc<NetworkSupervisor>> {
        let inner = self.inner();
        if inner.is_empty() {
            return self.own.clone();
        }
        let mut above =
            std::iter::successors(Stat::of(caller.thread), |below| Stat::of(below.parent)).skip(1);
        let found = above.find_map(|process| {
            inner.iter().rfind(|at| at.tops.contains(&(process.pid, process.started)))
        });
        found.map(|at| at.supervisor.clone()).or_else(|| self.own.clone())
    }

    /// From now on, whatever the caller starts may reach only what both `text` and the present rules allow.
    pub fn restrict(
        &self,
        text: &[u8],
        caller: &Caller,
        dispatch: &Arc<Dispatch>,
        features: LandlockFeatures,
    ) -> nix::Result<i64> {
        let mut network: Network = serde_json::from_slice(text).map_err(|_| Errno::EINVAL)?;
        let outer =
            self.around(caller).map(|outer| outer.gate.clone()).filter(|gate| !gate.is_audit());
        // A proxy is dialled unchecked, so only the outermost rules may name one.
        if let Some(outer) = &outer {
            network.proxies = outer.network.proxies.clone();
        }
        let rules = Arc::new(Rules { network: Some(network), ..Rules::default() });
        let gate = Gate::inside(&rules, outer, dispatch).ok_or(Errno::EINVAL)?;
        let monitor = Stat::of(caller.process()).ok_or(Errno::ESRCH)?;
        let launcher =
            Stat::of(monitor.parent).filter(|launcher| !proc::is_own_thread(launcher.pid));
        let tops = [Some(monitor), launcher]
            .into_iter()
            .flatten()
            .map(|top| (top.pid, top.started))
            .collect();
        let mut inner = self.inner();
        let is_alive =
            |&(pid, started): &(i32, u64)| Stat::of(pid).is_some_and(|now| now.started == started);
        inner.retain(|network| network.tops.iter().any(is_alive));
        if inner.len() >= MOST_INNER {
            return Err(Errno::ENOBUFS);
        }
        inner.push(InnerNetwork {
            tops,
            supervisor: Arc::new(NetworkSupervisor::new(gate, features)),
        });
        Ok(1)
    }
}
