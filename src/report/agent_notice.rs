//! Puts a card into the output of an agent's tool, since the model never sees the one at the end.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use nix::sys::stat::Mode;

use super::card;
use crate::config::{Leftovers, Policy};
use crate::fence::events::{Denial, Limit, Observer, Outcome};
use crate::rules::Action;
use crate::sys::descriptors::has_room;
use crate::sys::fs::SEARCH;
use crate::sys::os;

/// A write of this much to a pipe with room does not wait.
const LONGEST: usize = 4096;

pub struct AgentNotice {
    policy: Arc<Policy>,
    /// Each tool is told of its first block only.
    last_tool: AtomicI32,
    /// After this, only kept background jobs are left, and fenced has no stderr.
    is_finished: AtomicBool,
}

impl AgentNotice {
    /// `None` unless the command is an agent, or can leave jobs in the background.
    pub fn new(policy: &Arc<Policy>) -> Option<Self> {
        let is_needed = policy.agent().is_some() || policy.run.leftovers.value == Leftovers::Keep;
        let (last_tool, is_finished) = Default::default();
        is_needed.then(|| Self { policy: policy.clone(), last_tool, is_finished })
    }

    fn tell(&self, tool: i32, card: Option<String>) {
        let card = card.filter(|card| card.len() <= LONGEST);
        let stderr =
            os::copy_stderr_of(tool).ok().map(File::from).or_else(|| self.reopen_stderr(tool));
        if let Some((card, mut stderr)) = card.zip(stderr).filter(|(_, to)| has_room(to.as_fd())) {
            let _ = stderr.write(card.as_bytes());
        }
    }

    /// Opening it anew would give write access that the tool may not have. So it has to be open for
    /// writing, and, since the tool can swap it meanwhile, be something that the tool may write.
    fn reopen_stderr(&self, tool: i32) -> Option<File> {
        let link = format!("/proc/{tool}/fd/2");
        let pinned = File::from(nix::fcntl::open(&*link, SEARCH, Mode::empty()).ok()?);
        let own_link = format!("/proc/self/fd/{}", pinned.as_raw_fd());
        // A descriptor's link has the permissions that it was opened with.
        let is_for_writing = std::fs::symlink_metadata(&link).ok()?.mode() & 0o200 != 0;
        let path = std::fs::read_link(&own_link).ok()?;
        let may_write = if path.is_absolute() {
            self.policy.allows(Action::Write, &path)
        } else {
            pinned.metadata().ok()?.file_type().is_fifo()
        };
        let flags = libc::O_NONBLOCK | libc::O_NOCTTY;
        (is_for_writing && may_write)
            .then(|| File::options().append(true).custom_flags(flags).open(own_link).ok())?
    }
}

impl Observer for AgentNotice {
    fn denied(&self, denial: &Denial) {
        let (Some(pid), false, Some(_)) = (denial.pid, denial.is_noise, self.policy.agent()) else {
            return;
        };
        let identity = |path: &str| std::fs::metadata(path).ok().map(|at| (at.dev(), at.ino()));
        let unread = [identity("/proc/self/fd/2"), identity("/dev/null"), None];
        // The agent shares our stderr. The first process below it that has another is the tool.
        let mut lineage = os::lineage(pid).into_iter().rev();
        let tool = lineage.find(|pid| !unread.contains(&identity(&format!("/proc/{pid}/fd/2"))));
        let Some(tool) = tool.filter(|&tool| self.last_tool.swap(tool, Ordering::Relaxed) != tool)
        else {
            return;
        };
        self.tell(tool, card::for_first_block(denial, &self.policy));
    }

    fn limit_reached(&self, limit: &Limit, first_process: Option<i32>) {
        let is_tool = self.policy.agent().is_some() && !limit.job.is_whole_run();
        if let Some(process) = first_process
            && (is_tool || self.is_finished.load(Ordering::Relaxed))
        {
            self.tell(process, card::for_limit(limit, &self.policy));
        }
    }

    fn finished(&self, _: &Outcome) {
        self.is_finished.store(true, Ordering::Relaxed);
    }
}
