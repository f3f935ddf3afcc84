//! The observer that counts blocks, and at the end prints the card and writes the report.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::IsTerminal;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use super::destination::{Destination, Writer};
use super::json::Heading;
use super::protected_changes::{self, ProtectedChange, ProtectedState};
use super::runner_files::RunnerFiles;
use super::{Ledger, Reader, Run, card, git, github};
use crate::config::{AGENTS_MARKS, Masker, OnBlock, Policy};
use crate::error::{Error, Result};
use crate::fence::events::{
    BLOCKED, ChangeEvents, Denial, Ending, Exit, FsOp, Limit, Observer, Outcome, PendingCall,
    Progress,
};
use crate::sys::descriptors::can_print_now;
use crate::sys::thread;
use crate::text;

/// A blocked program may hang instead of failing, and then the card alone would never be seen.
const NOTICE_AFTER: Duration = Duration::from_secs(5);

const MOST_FAILURES: usize = 5;

pub struct ReportOptions {
    pub command: Vec<OsString>,
    /// The command as a person would know it.
    pub title: Vec<OsString>,
    pub quiet: bool,
    pub destination: Option<Destination>,
    /// The ids of the undo records so far: those of the job with this number, or all.
    pub records: Box<dyn Fn(Option<u64>) -> Vec<String> + Send + Sync>,
}

pub struct Reporter {
    policy: Arc<Policy>,
    options: ReportOptions,
    writer: Option<Writer>,
    ledger: Mutex<Ledger>,
    /// In an interactive shell: the blocks since its last prompt.
    unshown: Mutex<Ledger>,
    has_pushed: AtomicBool,
    /// Why the relay could not deliver, by host.
    relay_failures: Mutex<BTreeMap<String, String>>,
    protected: ProtectedState,
    runner_files: RunnerFiles,
    started: SystemTime,
    fails_run: AtomicBool,
    sees_changes: bool,
    has_change: AtomicBool,
    is_finished: Arc<AtomicBool>,
    /// The file of a GitHub Actions step that the card is added to.
    pub step_summary: Option<PathBuf>,
}

impl Reporter {
    pub fn new(
        policy: Arc<Policy>,
        mut options: ReportOptions,
        events: ChangeEvents,
    ) -> Result<Self> {
        Ok(Self {
            writer: options.destination.take().map(|to| to.into_writer(&policy)).transpose()?,
            protected: ProtectedState::take(&policy),
            runner_files: RunnerFiles::keep(&policy),
            started: SystemTime::now(),
            fails_run: AtomicBool::new(false),
            step_summary: github::step_summary(&policy),
            sees_changes: matches!(events, ChangeEvents::Sent),
            has_change: AtomicBool::new(false),
            ledger: Mutex::default(),
            unshown: Mutex::default(),
            relay_failures: Mutex::default(),
            has_pushed: AtomicBool::new(
                options
                    .command
                    .iter()
                    .find(|word| *word == "push" || *word == "lfs")
                    .is_some_and(|word| word == "push"),
            ),
            is_finished: Arc::default(),
            policy,
            options,
        })
    }

    fn shows_at_prompt(&self) -> bool {
        self.policy.run.is_interactive && self.sees_changes
    }

    /// Not even `--quiet` hides it, since the remote lacks content.
    fn warn_of_lfs(&self) {
        let has_pushed = self.has_pushed.swap(false, Ordering::Relaxed);
        has_pushed
            .then(|| git::lfs_push_warning(&self.policy))
            .flatten()
            .inspect(|line| text::say(line));
    }

    /// The command saw a reset at most, where without fenced it would have been told the reason.
    fn explain_resets(&self) -> BTreeMap<String, String> {
        let failures = std::mem::take(
            &mut *self.relay_failures.lock().unwrap_or_else(PoisonError::into_inner),
        );
        if !self.options.quiet {
            for (to, why) in &failures {
                text::say(&format!("not a block: what was sent to {to} may be lost: {why}"));
            }
        }
        failures
    }

    /// Says what has changed that should not have, and notes whether that fails the run.
    fn check_protected(&self, outcome: &Outcome) -> Vec<ProtectedChange> {
        let policy = &*self.policy;
        // A supervised run that asked for no change has made none, unless a broker wrote an agent's files.
        let may_have_changed = outcome.is_blind
            || !self.sees_changes
            || self.has_change.load(Ordering::Relaxed)
            || policy.agent().is_some();
        let mut changes =
            if may_have_changed { self.protected.changes(policy) } else { Vec::new() };
        let accepted: Vec<_> = changes
            .extract_if(.., |change| policy.run.noise.has_path(&change.path, false))
            .collect();
        let mut warnings = protected_changes::describe(&changes, policy);
        if let Some(trusted) = &policy.files.trusted_ref
            && may_have_changed
            && trusted.hold_if_moved(&policy.project, &policy.host)
        {
            warnings.push(format!(
                "warning: the run has moved {} to another policy, which later runs will not follow",
                text::quote(&trusted.name)
            ));
        }
        let mut is_failure = !warnings.is_empty() && policy.run.on_block.value != OnBlock::Warn;
        for (path, is_back) in self.runner_files.put_back() {
            let result = if is_back { "it has been put back" } else { "it could NOT be put back" };
            warnings.push(format!(
                "the runner's own {} was changed during the run; {result}",
                policy.show(path)
            ));
            changes.push(ProtectedChange::of_file(path));
            is_failure = true;
        }
        if !self.options.quiet || is_failure {
            warnings.iter().for_each(|line| text::say(line));
            if !warnings.is_empty() {
                github::annotate(&text::inert_lines(&warnings.join("\n")), is_failure, policy);
            }
        }
        self.fails_run.store(is_failure, Ordering::Relaxed);
        changes.extend(accepted);
        changes
    }

    fn write_report(&self, render: impl FnOnce(&Heading) -> Vec<u8>) {
        let Some(writer) = &self.writer else { return };
        let masker = &Masker::new(&self.policy.host);
        let heading = Heading {
            command: &self.options.command,
            started: self.started,
            policy: Some(&self.policy),
            masker,
        };
        if let Err(error) = writer.write(render(&heading)) {
            error.print();
        }
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Reporter {
    fn denied(&self, denial: &Denial) {
        self.has_change.store(true, Ordering::Relaxed);
        let mut ledger = self.ledger();
        ledger.record(denial, &self.policy);
        if self.shows_at_prompt() {
            self.unshown
                .lock()
                .unwrap_or_else(PoisonError::into_inner)
                .record(denial, &self.policy);
        } else if !denial.is_noise
            && ledger.total == 1
            && !self.options.quiet
            && !self.policy.rules.is_audit
        {
            let (line, is_finished) = (
                Masker::new(&self.policy.host)
                    .text(&card::early_notice(&denial.block, &self.policy)),
                self.is_finished.clone(),
            );
            let _ = thread::spawn(move || {
                std::thread::sleep(NOTICE_AFTER);
                if !is_finished.load(Ordering::SeqCst) && can_print_now() {
                    text::say(&line);
                }
            });
        }
    }

    fn before_change(&self, call: &PendingCall) -> Progress {
        self.has_change.store(true, Ordering::Relaxed);
        // A push ends by moving a remote-tracking ref into place.
        if let FsOp::Move { to, .. } = call.op
            && to.to_string_lossy().contains("/refs/remotes/")
            && *(call.program)() == *"git push"
        {
            self.has_pushed.store(true, Ordering::Relaxed);
        }
        Progress::Done
    }

    fn limit_reached(&self, limit: &Limit, _: Option<i32>) {
        self.ledger().record_limit(limit);
        if self.shows_at_prompt() {
            self.unshown.lock().unwrap_or_else(PoisonError::into_inner).record_limit(limit);
        }
    }

    fn relay_failed(&self, to: &str, why: &str) {
        let mut failures = self.relay_failures.lock().unwrap_or_else(PoisonError::into_inner);
        if failures.len() < MOST_FAILURES {
            failures.insert(to.to_owned(), why.to_owned());
        }
    }

    fn before_prompt(&self) {
        self.explain_resets();
        let unshown =
            std::mem::take(&mut *self.unshown.lock().unwrap_or_else(PoisonError::into_inner));
        let card =
            card::so_far(&unshown, &self.policy, Reader::PersonInside, &*self.options.records);
        if (!self.options.quiet || !unshown.limits.is_empty())
            && let Some(card) = card
        {
            text::to_stderr(&card);
        }
        self.warn_of_lfs();
    }

    fn failed(&self, error: &Error) {
        self.write_report(|heading| heading.of_failure(error));
    }

    fn fails_run(&self) -> bool {
        self.fails_run.load(Ordering::Relaxed)
    }

    fn finished(&self, outcome: &Outcome) {
        self.is_finished.store(true, Ordering::SeqCst);
        let (policy, options) = (&*self.policy, &self.options);
        let changes = self.check_protected(outcome);
        if let (Ending::TimedOut, Some(timeout)) = (outcome.ending, policy.run.keys.timeout) {
            github::annotate(&format!("timed out after {timeout:?}"), true, policy);
        }
        let relay_failures = self.explain_resets();
        let ledger = &mut *self.ledger();
        if policy.rules.is_audit && !options.quiet {
            card::dropped_variables(policy).inspect(|line| text::say(line));
        } else if outcome.exit != Exit::Code(0) {
            ledger.count_services();
            if !options.quiet {
                let lines =
                    [card::missed_settings(ledger, policy), card::dropped_variables(policy)];
                lines.iter().flatten().for_each(|line| text::say(line));
            }
        }
        let records = &*options.records;
        let is_watched = std::io::stderr().is_terminal()
            && AGENTS_MARKS.iter().all(|mark| policy.host.variable(mark).is_none());
        let reader = if is_watched && policy.rules.peer_name.is_none() || policy.run.is_interactive
        {
            Reader::Person
        } else {
            Reader::Unknown
        };
        let run = Run {
            policy,
            command: &options.command,
            title: &options.title,
            ledger,
            outcome,
            records,
            reader,
        };
        self.warn_of_lfs();
        let is_failed = outcome.status == Exit::Code(0) && self.fails_run();
        let status = if is_failed { Exit::Code(BLOCKED) } else { outcome.status };
        self.write_report(|heading| heading.of_run(&run, status, &changes, relay_failures));
        let unshown = &self.unshown.lock().unwrap_or_else(PoisonError::into_inner);
        let run = if self.shows_at_prompt() { Run { ledger: unshown, ..run } } else { run };
        // Not even `--quiet` leaves out why a job was killed.
        let is_shown = !options.quiet || !run.ledger.limits.is_empty();
        if is_shown && let Some(card) = card::render(&run) {
            let is_error =
                policy.run.on_block.value != OnBlock::Warn || outcome.ending == Ending::Limited;
            github::publish(&card, is_error, self.step_summary.as_deref(), policy);
            text::to_stderr(&card);
        }
    }
}
