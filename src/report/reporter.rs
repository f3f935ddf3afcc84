//! The observer that counts blocks, and at the end prints the card and writes the report.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::audit::{self, Audit};
use super::destination::{Destination, Writer};
use super::{Ledger, Run, card, github, json};
use crate::config::Policy;
use crate::error::Result;
use crate::fence::events::{Change, ChangeEvents, Denial, Observer, Outcome, Progress};
use crate::sys::descriptors::can_print_now;
use crate::sys::thread;
use crate::text;

/// A blocked program may hang instead of failing, and then the card alone would never be seen.
const NOTICE_AFTER: Duration = Duration::from_secs(5);

pub struct ReportOptions {
    pub command: Vec<OsString>,
    /// The command as a person would know it.
    pub title: Vec<OsString>,
    pub quiet: bool,
    pub destination: Option<Destination>,
    /// The ids of the run's undo records, once it has finished.
    pub records: Box<dyn Fn() -> Vec<String> + Send + Sync>,
}

pub struct Reporter {
    policy: Arc<Policy>,
    options: ReportOptions,
    writer: Option<Writer>,
    ledger: Mutex<Ledger>,
    audit: Audit,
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
            audit: Audit::take(&policy),
            step_summary: github::step_summary(&policy),
            sees_changes: matches!(events, ChangeEvents::Sent),
            has_change: AtomicBool::new(false),
            ledger: Mutex::default(),
            is_finished: Arc::default(),
            policy,
            options,
        })
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Reporter {
    fn denied(&self, denial: &Denial) {
        self.has_change.store(true, Ordering::Relaxed);
        let mut ledger = self.ledger();
        ledger.record(denial);
        if !denial.is_noise && ledger.total == 1 && !self.options.quiet {
            let (line, is_finished) =
                (card::early_notice(&denial.block, &self.policy), self.is_finished.clone());
            let _ = thread::spawn(move || {
                std::thread::sleep(NOTICE_AFTER);
                if !is_finished.load(Ordering::SeqCst) && can_print_now() {
                    text::say(&line);
                }
            });
        }
    }

    fn before_change(&self, _: &Change) -> Progress {
        self.has_change.store(true, Ordering::Relaxed);
        Progress::Done
    }

    fn finished(&self, outcome: &Outcome) {
        self.is_finished.store(true, Ordering::SeqCst);
        let (policy, options) = (&*self.policy, &self.options);
        // A supervised run that asked for no change has made none.
        let may_have_changed =
            outcome.is_blind || !self.sees_changes || self.has_change.load(Ordering::Relaxed);
        let changes = if may_have_changed { self.audit.changes(policy) } else { Vec::new() };
        if !options.quiet {
            audit::describe(&changes, policy).iter().for_each(|line| text::say(line));
        }
        let ledger = &self.ledger();
        let run = Run { policy, command: &options.command, title: &options.title, ledger, outcome };
        if let Some(writer) = &self.writer
            && let Err(error) = writer.write(json::render(&run, &changes, &(options.records)()))
        {
            error.print();
        }
        if let Some(card) = card::render(&run).filter(|_| !options.quiet) {
            github::publish(&card, self.step_summary.as_deref(), policy);
            text::to_stderr(&card);
        }
    }
}
