//! `--report FILE`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Serialize;

use super::Run;
use super::audit::AuditFinding;
use super::ledger::Entries;
use crate::fence::events::{Ending, Exit, Gap, Target};
use crate::rules::Rule;

#[derive(Serialize)]
struct ReportJson<'a> {
    version: u32,
    command: Vec<Cow<'a, str>>,
    root: Cow<'a, str>,
    exit: Exit,
    timed_out: bool,
    stopped: bool,
    limit: Option<serde_json::Value>,
    network: String,
    undelivered: &'a BTreeMap<String, String>,
    observed: bool,
    inferred: bool,
    not_enforced: Vec<&'static str>,
    gaps: &'a [Gap],
    blocked: Vec<BlockJson<'a>>,
    omitted: u64,
    changed: &'a [AuditFinding],
    records: Vec<String>,
    dropped_env: Vec<Cow<'a, str>>,
}

#[derive(Serialize)]
struct BlockJson<'a> {
    action: &'static str,
    target: Cow<'a, str>,
    rule: Rule,
    program: Cow<'a, str>,
    pid: Option<i32>,
    count: u64,
    noise: bool,
}

pub fn render(
    run: &Run,
    changed: &[AuditFinding],
    undelivered: &BTreeMap<String, String>,
) -> Vec<u8> {
    let (ledger, outcome) = (run.ledger, run.outcome);
    let mut json = serde_json::to_vec(&ReportJson {
        version: 1,
        command: run.command.iter().map(|word| word.to_string_lossy()).collect(),
        root: run.policy.root().to_string_lossy(),
        exit: outcome.exit,
        timed_out: outcome.ending == Ending::TimedOut,
        stopped: outcome.ending == Ending::Stopped,
        limit: ledger.limits.last().map(super::limit::to_json),
        network: crate::config::name_of(&run.policy.run.network.value),
        observed: !outcome.is_blind,
        inferred: outcome.is_inferred,
        not_enforced: outcome.gaps.iter().map(|gap| gap.describe()).collect(),
        gaps: &outcome.gaps,
        blocked: entries(&ledger.real, false).chain(entries(&ledger.noise, true)).collect(),
        omitted: ledger.real.omitted + ledger.noise.omitted,
        changed,
        records: (run.records)(None),
        dropped_env: run
            .policy
            .run
            .dropped
            .iter()
            .map(|name| name.value.to_string_lossy())
            .collect(),
        undelivered,
    })
    .unwrap_or_default();
    json.push(b'\n');
    json
}

fn entries(entries: &Entries, noise: bool) -> impl Iterator<Item = BlockJson<'_>> {
    entries.in_order().into_iter().map(move |(block, tally)| BlockJson {
        action: block.action.name(),
        target: match &block.target {
            Target::Path(path) => path.to_string_lossy(),
            Target::Host(endpoint) => endpoint.to_string().into(),
            Target::Other(words) => words.into(),
        },
        rule: block.rule,
        program: block.program.to_string_lossy(),
        pid: tally.pid,
        count: tally.count,
        noise,
    })
}
