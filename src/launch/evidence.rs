//! Where observers on other threads hand their findings to the keeper.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::policy::{OnBlock, Policy};
use crate::report::{Block, Ledger};
use crate::undo::Live;

pub struct Evidence {
    pub policy: Arc<Policy>,
    pub undo: Option<Arc<Live>>,
    ledger: Mutex<Ledger>,
    /// Wakes the keeper.
    bell: UnixStream,
    stop_at_block: AtomicBool,
}

impl Evidence {
    pub(super) fn new(policy: Arc<Policy>, undo: Option<Arc<Live>>, bell: UnixStream) -> Self {
        let stop_at_block = AtomicBool::new(policy.on_block.value == OnBlock::Stop);
        Self { policy, undo, ledger: Mutex::default(), bell, stop_at_block }
    }

    /// Returns whether it is more than noise.
    pub fn record(&self, block: Block, pid: Option<i32>) -> bool {
        let mut ledger = self.ledger();
        let is_real = ledger.record(block, pid, &self.policy);
        if is_real && ledger.total == 1 {
            let _ = (&self.bell).write(&[0]);
        }
        is_real
    }

    /// For a block that is known only from an error message.
    pub(super) fn infer(&self, block: Block) {
        self.ledger().inferred = true;
        self.record(block, None);
    }

    /// Notes that a block may have gone unseen.
    pub fn missed(&self) {
        self.ledger().blind = true;
    }

    /// Whether a block has ended the run, so that nothing more may be let through.
    pub fn demands_stop(&self) -> bool {
        self.stop_at_block.load(Ordering::Relaxed) && self.ledger().total > 0
    }

    /// Leftovers that are kept go on after a block: there is no run left to stop.
    pub(super) fn never_stop(&self) {
        self.stop_at_block.store(false, Ordering::Relaxed);
    }

    pub(super) fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
