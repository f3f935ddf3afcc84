//! What the command line hands to the monitor.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::Pid;

use super::run_folders::RunFolders;
use crate::fence::events::{AllowedHosts, Classifier, Control, Job, Learner, Observer};
use crate::fence::job_table::Division;
use crate::rules::Rules;
use crate::sys::process::Process;

/// Everything that the monitor needs for one run.
pub struct Launch<B> {
    pub backend: B,
    pub rules: Arc<Rules>,
    pub command: Vec<OsString>,
    pub options: RunOptions,
    pub observers: Vec<Arc<dyn Observer>>,
    pub classifier: Arc<dyn Classifier>,
    pub control: Control,
    pub learner: Option<Arc<dyn Learner>>,
    pub allowed_hosts: AllowedHosts,
    pub whole_run: Arc<Job>,
    pub division: Division,
    /// What the monitor may write and the command may not.
    pub monitor_writes: Vec<PathBuf>,
    pub folders: RunFolders,
}

#[derive(Clone, Copy)]
pub struct RunOptions {
    pub quiet: bool,
    pub timeout: Option<Duration>,
    pub keeps_leftovers: bool,
    /// Picks the leftovers that are spared even without `keeps_leftovers`, because they are finishing background work.
    pub housekeepers: fn(&[Process]) -> Vec<Pid>,
    /// A block turns exit status 0 into 123.
    pub fails_on_block: bool,
    pub stops_at_block: bool,
    /// Whether to pipe stderr and search it for signs of blocks, where the back end cannot see them.
    pub infers_blocks: bool,
}

impl RunOptions {
    /// A line that `--quiet` leaves out.
    pub(super) fn say(&self, line: &str) {
        if !self.quiet {
            crate::text::say(line);
        }
    }
}
