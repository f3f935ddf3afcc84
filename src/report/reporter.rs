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
use crate::fence::events::{Denial, Observer, Outcome};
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
    is_finished: Arc<AtomicBool>,
    /// The file of a GitHub Actions step that the card is added to.
    pub step_summary: Option<PathBuf>,
}

impl Reporter {
    pub fn new(policy: Arc<Policy>, mut options: ReportOptions) -> Result<Self> {
        Ok(Self {
            writer: options.destination.take().map(|to| to.into_writer(&policy)).transpose()?,
            audit: Audit::take(&policy),
            step_summary: github::step_summary(&policy),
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

    fn finished(&self, outcome: &Outcome) {
        self.is_finished.store(true, Ordering::SeqCst);
        let (policy, options) = (&*self.policy, &self.options);
        let changes = self.audit.changes(policy);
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
