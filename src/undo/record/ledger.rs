//! The records that a run has made so far.

use std::collections::HashMap;

use crate::undo::announce::{Announcer, Culprit};
use crate::undo::records::Record;
use crate::undo::seal::Sealed;

/// Why an undo inside the fence gets no copy of a path.
pub const NOT_COVERED: &str = "this run's undo does not cover it";

#[derive(Default)]
pub struct SealedRecords {
    /// Each with the number of its job, oldest first.
    ids: Vec<(String, u64)>,
    /// By job: its latest records, while its next step may still join them.
    joinable: HashMap<u64, Vec<Record>>,
    /// The records that are worth a line which has not been printed yet, each with the number of its job.
    untold: Vec<(Record, u64)>,
    pub warnings: Vec<String>,
}

/// What there is to say at the end of a job.
#[derive(Default)]
pub struct Recorded {
    /// Each with the number of its job, and whether the run has made records after it.
    pub records: Vec<(Record, u64, bool)>,
    pub warnings: Vec<String>,
}

impl Recorded {
    pub fn say(self, announcer: &Announcer) {
        self.lines(announcer).iter().for_each(|line| crate::text::say(line));
    }

    pub fn lines(self, announcer: &Announcer) -> Vec<String> {
        let mut lines = self.warnings;
        for (record, job, has_later) in &self.records {
            let is_run = *job == 0 && record.head.edit.is_none();
            lines.extend(announcer.lines(
                record,
                if is_run { Culprit::Run } else { Culprit::Job },
                *has_later,
            ));
        }
        lines
    }
}

impl SealedRecords {
    pub fn joinable(&self, job: u64) -> Vec<Record> {
        self.joinable.get(&job).cloned().unwrap_or_default()
    }

    pub fn add(&mut self, job: u64, Sealed { records, replaced }: Sealed) {
        if records.is_empty() && replaced.is_empty() {
            return;
        }
        self.ids.retain(|(id, _)| !replaced.contains(id));
        self.untold.retain(|(record, _)| !replaced.contains(&record.id));
        for record in &records {
            self.ids.push((record.id.clone(), job));
            if record.summary.is_incomplete {
                self.warnings
                    .push(format!("warning: undo could not write all of the record {}", record.id));
            }
            if record.summary.loss.is_some() || crate::undo::space::holds_much(record) {
                self.untold.push((record.clone(), job));
            }
        }
        self.joinable.insert(job, records);
    }

    /// The job's next step starts a record of its own.
    pub fn end_record(&mut self, job: u64) {
        self.joinable.remove(&job);
    }

    pub fn ids(&self, job: Option<u64>) -> Vec<String> {
        let wanted = self.ids.iter().filter(|(_, own)| job.is_none_or(|job| job == *own));
        wanted.map(|(id, _)| id.clone()).collect()
    }

    /// Takes what there is to say about the jobs that `is_over` picks. Their records stay as they are.
    pub fn take(&mut self, is_over: impl Fn(u64) -> bool) -> Recorded {
        let mut recorded =
            Recorded { records: Vec::new(), warnings: std::mem::take(&mut self.warnings) };
        let last = self.ids.last().map(|(id, _)| id);
        for (record, job) in self.untold.extract_if(.., |(_, job)| is_over(*job)) {
            self.joinable.remove(&job);
            let has_later = last != Some(&record.id);
            recorded.records.push((record, job, has_later));
        }
        recorded
    }
}
