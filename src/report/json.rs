//! `--report FILE`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use serde::Serialize;
use serde_json::Value;

use super::Run;
use super::author::Author;
use super::ledger::Entries;
use super::protected_changes::ProtectedChange;
use super::suggestions::Suggestions;
use crate::config::{Masker, Policy, name_of};
use crate::error::Error;
use crate::fence::events::{Ending, Exit, Gap, Leftover, Target};
use crate::rules::Rule;
use crate::text;

#[derive(Default, Serialize)]
struct ReportJson<'a> {
    version: u32,
    fenced: &'static str,
    command: Vec<String>,
    root: Option<String>,
    started: String,
    duration: f64,
    status: i32,
    error: Option<&'a str>,
    exit: Option<Exit>,
    timed_out: bool,
    stopped: bool,
    limit: Option<Value>,
    audit: bool,
    network: Option<String>,
    undelivered: BTreeMap<String, String>,
    observed: bool,
    inferred: bool,
    not_enforced: Vec<&'static str>,
    gaps: &'a [Gap],
    blocked: Vec<BlockJson<'a>>,
    omitted: u64,
    changed: &'a [ProtectedChange],
    advice: Suggestions,
    records: Vec<String>,
    dropped_env: Vec<String>,
    leftovers: &'a [Leftover],
}

#[derive(Serialize)]
struct BlockJson<'a> {
    action: &'static str,
    target: String,
    rule: Rule,
    program: String,
    pid: Option<i32>,
    count: u64,
    noise: bool,
    #[serde(flatten)]
    author: &'a Author,
}

/// What is known of any run, whether or not its command has started.
pub struct Heading<'a> {
    pub command: &'a [OsString],
    pub started: SystemTime,
    pub policy: Option<&'a Policy>,
    pub masker: &'a Masker,
}

impl Heading<'_> {
    fn report<'a>(&self, status: i32) -> ReportJson<'a> {
        let lossy = |text: &Path| text.to_string_lossy().into_owned();
        let dropped = self.policy.iter().flat_map(|policy| &policy.run.dropped);
        ReportJson {
            version: 1,
            fenced: env!("CARGO_PKG_VERSION"),
            command: self
                .masker
                .command(self.command)
                .iter()
                .map(|word| lossy(word.as_ref()))
                .collect(),
            root: self.policy.map(|policy| lossy(policy.root())),
            started: text::timestamp(
                self.started.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64,
            ),
            duration: self.started.elapsed().unwrap_or_default().as_millis() as f64 / 1000.0,
            status,
            audit: self.policy.is_some_and(|policy| policy.rules.is_audit),
            network: self.policy.map(|policy| name_of(&policy.run.network.value)),
            dropped_env: dropped.map(|name| lossy(name.value.as_ref())).collect(),
            ..ReportJson::default()
        }
    }

    pub fn of_failure(&self, error: &Error) -> Vec<u8> {
        self.encode(&ReportJson { error: Some(&error.message), ..self.report(error.status) })
    }

    pub fn of_run(
        &self,
        run: &Run,
        status: Exit,
        changed: &[ProtectedChange],
        undelivered: BTreeMap<String, String>,
    ) -> Vec<u8> {
        let (ledger, outcome) = (run.ledger, run.outcome);
        // As a shell shows a death by a signal.
        let status = match status {
            Exit::Code(code) => code,
            Exit::Signal(signal) => 128 + signal,
        };
        self.encode(&ReportJson {
            error: (outcome.ending == Ending::SupervisorFailed)
                .then_some("the supervisor could no longer receive calls"),
            exit: Some(outcome.exit),
            timed_out: outcome.ending == Ending::TimedOut,
            stopped: outcome.ending == Ending::Stopped,
            limit: ledger.limits.last().map(super::limit::to_json),
            observed: !outcome.is_blind,
            inferred: outcome.is_inferred,
            not_enforced: outcome.gaps.iter().map(|gap| gap.describe()).collect(),
            gaps: &outcome.gaps,
            blocked: entries(&ledger.real, false).chain(entries(&ledger.noise, true)).collect(),
            omitted: ledger.real.omitted + ledger.noise.omitted,
            changed,
            advice: Suggestions::of(ledger, run.policy),
            records: (run.records)(None),
            leftovers: &outcome.leftovers,
            undelivered,
            ..self.report(status)
        })
    }

    fn encode(&self, report: &ReportJson) -> Vec<u8> {
        let mut json = serde_json::to_value(report).unwrap_or_default();
        let mut pending = vec![&mut json];
        while let Some(value) = pending.pop() {
            match value {
                Value::String(text) => *text = self.masker.text(text),
                Value::Array(items) => pending.extend(items),
                Value::Object(fields) => pending.extend(fields.values_mut()),
                _ => {}
            }
        }
        format!("{json}\n").into_bytes()
    }
}

fn entries(entries: &Entries, noise: bool) -> impl Iterator<Item = BlockJson<'_>> {
    entries.in_order().into_iter().map(move |(block, tally)| BlockJson {
        action: block.action.name(),
        target: match &block.target {
            Target::Path(path) => path.to_string_lossy().into_owned(),
            Target::Host(endpoint) => endpoint.to_string(),
            Target::Other(words) => words.clone(),
        },
        rule: block.rule,
        program: block.program.to_string_lossy().into_owned(),
        pid: tally.pid,
        count: tally.count,
        noise,
        author: &tally.author,
    })
}
