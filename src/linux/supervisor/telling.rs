//! Puts a card into the output of an agent's tool, since the model never sees the one at the end.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::sync::atomic::Ordering;

use super::Supervisor;
use crate::launch::os::descriptors::has_room;
use crate::linux::{os, proc};
use crate::report::{Block, card};

/// A write of this much to a pipe with room does not wait.
const LONGEST: usize = 4096;

impl Supervisor {
    /// Each tool is told of its first block only.
    pub(super) fn tell_tool(&self, block: Block, pid: i32) {
        let identity = |path: &str| std::fs::metadata(path).ok().map(|at| (at.dev(), at.ino()));
        let unread = [identity("/proc/self/fd/2"), identity("/dev/null"), None];
        // The agent shares our stderr. The first process below it that has another is the tool.
        let mut lineage = proc::lineage(pid).into_iter().rev();
        let tool = lineage.find(|pid| !unread.contains(&identity(&format!("/proc/{pid}/fd/2"))));
        let Some(tool) = tool.filter(|&tool| self.told.swap(tool, Ordering::Relaxed) != tool)
        else {
            return;
        };
        let reopen = || {
            let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
            File::options().append(true).custom_flags(flags).open(format!("/proc/{tool}/fd/2")).ok()
        };
        let card = card::for_first_block(block, &self.evidence.policy)
            .filter(|card| card.len() <= LONGEST);
        let stderr = os::copy_stderr_of(tool).ok().map(File::from).or_else(reopen);
        if let Some((card, mut stderr)) = card.zip(stderr).filter(|(_, to)| has_room(to.as_fd())) {
            let _ = stderr.write(card.as_bytes());
        }
    }
}
