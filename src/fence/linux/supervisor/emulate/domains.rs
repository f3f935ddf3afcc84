//! An opener for each Landlock domain that the command's processes are in.
//!
//! The kernel does not show a thread's domain. So a process that enters one is marked by a number in a
//! resource limit that has no other use, and its children inherit that.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use super::opener::Opener;
use crate::fence::linux::supervisor::caller::Caller;
use crate::sys::linux::{copy_descriptor, lock_limit, proc};

/// Marks count down from here, since a limit can only be lowered.
const FIRST_MARK: u64 = 1 << 30;
/// With so many openers, those whose processes have gone are ended.
const SWEEP_AT: usize = 64;
/// LANDLOCK_RESTRICT_SELF_TSYNC.
const ALL_THREADS: i32 = 8;

pub struct Domains {
    commands: Arc<Opener>,
    has_inner: AtomicBool,
    inner: Mutex<InnerDomains>,
}

#[derive(Default)]
struct InnerDomains {
    by_mark: BTreeMap<u64, Arc<Opener>>,
    /// A limit belongs to a whole process, and a domain to one thread. These threads stayed behind when
    /// another thread of their process entered a domain. Each has its id and its start.
    stayed: HashMap<(i32, u64), Arc<Opener>>,
}

impl Domains {
    pub fn new(ruleset: Option<OwnedFd>, dropped_capabilities: u64) -> nix::Result<Self> {
        let commands = Arc::new(Opener::start(ruleset, dropped_capabilities)?);
        Ok(Self { commands, has_inner: AtomicBool::new(false), inner: Mutex::default() })
    }

    pub(super) fn opener_of(&self, thread: i32) -> Arc<Opener> {
        if !self.has_inner.load(SeqCst) {
            return self.commands.clone();
        }
        let inner = self.lock();
        let stayed = if inner.stayed.is_empty() { None } else { key_of(thread) };
        let stayed = stayed.and_then(|key| inner.stayed.get(&key));
        let marked = || inner.by_mark.get(&lock_limit(thread, None).ok()?);
        stayed.or_else(marked).unwrap_or(&self.commands).clone()
    }

    /// Whether the thread is confined by nothing but this fence.
    pub(super) fn is_plain(&self, thread: i32) -> bool {
        Arc::ptr_eq(&self.opener_of(thread), &self.commands)
    }

    /// For a caller that is in `landlock_restrict_self`. After an error the call must not continue.
    pub fn enter(&self, caller: &Caller) -> nix::Result<()> {
        let (fd, process) = (caller.int(0), caller.process());
        // With no ruleset the call only changes what is logged.
        if fd == -1 {
            return Ok(());
        }
        let ruleset = copy_descriptor(process, fd)?;
        let opener = self.opener_of(caller.thread).run(|| Opener::start(Some(ruleset), 0))?;
        let threads = proc::numbered_entries(format!("/proc/{process}/task"));
        let threads: Vec<_> = threads.map(|thread| (thread, self.opener_of(thread))).collect();

        let mut inner = self.lock();
        let lowest = inner.by_mark.keys().next().copied().unwrap_or(FIRST_MARK);
        let mark = lowest.min(lock_limit(process, None)?).checked_sub(1).ok_or(Errno::E2BIG)?;
        lock_limit(process, Some(mark))?;
        inner.by_mark.insert(mark, Arc::new(opener));
        for (thread, earlier) in threads {
            let Some(key) = key_of(thread) else { continue };
            if thread == caller.thread || caller.int(1) & ALL_THREADS != 0 {
                inner.stayed.remove(&key);
            } else {
                inner.stayed.insert(key, earlier);
            }
        }
        self.has_inner.store(true, SeqCst);
        if inner.by_mark.len().is_multiple_of(SWEEP_AT) {
            inner.sweep();
        }
        Ok(())
    }

    fn lock(&self) -> MutexGuard<'_, InnerDomains> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl InnerDomains {
    /// A process that forks and exits during one search could be missed, so there are two.
    fn sweep(&mut self) {
        let processes = proc::descendants().into_iter().chain(proc::descendants());
        let used: HashSet<_> = processes.filter_map(|at| lock_limit(at.pid, None).ok()).collect();
        self.by_mark.retain(|mark, _| used.contains(mark));
        self.stayed.retain(|key, _| key_of(key.0) == Some(*key));
    }
}

fn key_of(thread: i32) -> Option<(i32, u64)> {
    proc::Stat::of(thread).map(|found| (thread, found.started))
}
