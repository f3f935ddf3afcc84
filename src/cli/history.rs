//! `fenced history`.

use std::fmt::Write;

use serde_json::{Value, json};

use super::args::HistoryArgs;
use super::print;
use super::records::Records;
use crate::config::lies_in_temp;
use crate::error::Result;
use crate::text;
use crate::undo::{History, Record, RecordOrigin, Time};

const INDENT: &str = "          ";
const MOST_AT_PATH: usize = 5;

pub fn history(records: &Records, args: &HistoryArgs) -> Result<i32> {
    let (path, all, json) = (args.path.as_deref(), args.all, args.output.json);
    let history = records.history()?;
    let since = args.range.since.as_ref().map(|since| records.moment(since)).transpose()?;
    let session =
        args.range.session.as_ref().map(|given| history.session_named(given)).transpose()?;
    let spellings = path.map(|path| records.spellings(path, None));
    // Each record, with its changes at the path in words.
    let mut listed = Vec::new();
    let mut all_records: Vec<_> = history.records.iter().chain(&history.in_temp).collect();
    // Any project's run may have deleted a file in temp.
    let in_temp = spellings
        .as_ref()
        .is_some_and(|paths| paths.iter().any(|at| lies_in_temp(at, &records.host)));
    let elsewhere = if in_temp { History::deletions_in_temp(&records.store) } else { Vec::new() };
    all_records.extend(&elsewhere);
    all_records.sort_by_key(|record| (record.head.started, record.summary.loss.is_some()));
    all_records.dedup_by_key(|record| &record.id);
    all_records.retain(|Record { head, summary, .. }| {
        since.is_none_or(|since| {
            head.started >= since || !head.is_snapshot() && summary.ended > since
        }) && session
            .as_ref()
            .is_none_or(|id| head.session.as_ref().is_some_and(|own| own.id == *id))
    });
    for record in all_records {
        let Some(spellings) = &spellings else {
            listed.push((record, Vec::new()));
            continue;
        };
        let difference = record.difference().inspect_err(|error| text::say(&error.message));
        let mut changes = difference.unwrap_or_default().changes;
        changes.retain(|change| spellings.iter().take(2).any(|path| change.bears_on(path)));
        let words = changes
            .iter()
            .map(|change| format!("{} {}", verb(change), records.name(change, record)));
        listed.extend((!changes.is_empty()).then(|| (record, words.collect())));
    }
    for damaged in &history.damaged {
        text::say(&format!(
            "{}; it is in {}",
            damaged.error().message,
            records.host.show(&damaged.folder)
        ));
    }
    if json {
        let objects: Vec<_> = listed.iter().map(|(record, _)| as_json(record, &history)).collect();
        let damaged: Vec<_> =
            history.damaged.iter().map(|at| json!({"id": at.id(), "reason": at.why})).collect();
        return print(&format!(
            "{}\n",
            json!({"version": 1, "records": objects, "damaged": damaged})
        ))
        .map(|()| 0);
    } else if let Some(path) = path
        && listed.is_empty()
        && !history.records.is_empty()
    {
        text::say(&format!("no record has a change at {}", path.display()));
    } else if listed.is_empty() && since.is_some() && !history.records.is_empty() {
        text::say("no record has a change in that range");
    } else if listed.is_empty() && history.damaged.is_empty() {
        records.none_yet(&history).print();
    }
    let mut table = String::new();
    let folds = |one: &Record, other: &Record| !all && path.is_none() && are_alike(one, other);
    for run in listed.chunk_by(|(one, _), (other, _)| folds(one, other)) {
        let (record, at_path) = &run[run.len() - 1];
        if !all && path.is_none() && is_routine(record) {
            let count = text::count(run.len() as u64, "record", "records");
            let _ = writeln!(
                table,
                "{INDENT}({count} of only build output, temp or git's bookkeeping; --all lists them)"
            );
            continue;
        } else if run.len() > 1 {
            let _ = writeln!(
                table,
                "{INDENT}({} more of the next run, with the same files; --all lists them)",
                run.len() - 1
            );
        }
        write_record(&mut table, record, at_path, &history, records);
    }
    print(&table).map(|()| 0)
}

fn write_record(
    table: &mut String,
    record: &Record,
    at_path: &[String],
    history: &History,
    records: &Records,
) {
    let summary = &record.summary;
    let counts = counts(record).into_iter().filter(|(count, _)| *count > 0);
    let mut facts: Vec<_> = counts.map(|(count, name)| format!("{count} {name}")).collect();
    facts.extend(facts.is_empty().then(|| "no changes".to_owned()));
    facts.extend(record.is_open().then(|| "so far".to_owned()));
    facts.extend(summary.was_interrupted.then(|| "interrupted".to_owned()));
    facts.extend(summary.is_incomplete.then(|| "partly damaged".to_owned()));
    facts.extend(
        history
            .undone_by(&record.id)
            .map(|by| by.map_or("undone".to_owned(), |id| format!("undone by {id}"))),
    );
    let _ = write!(table, "{}\n{INDENT}{}", records.title(record), facts.join(", "));
    let (names, all) = match at_path {
        [] => (
            summary
                .names
                .iter()
                .map(|name| text::shorten(&records.path(name, record), 50))
                .collect(),
            summary.counts.total() as usize,
        ),
        _ => (at_path.iter().take(MOST_AT_PATH).cloned().collect::<Vec<_>>(), at_path.len()),
    };
    if !names.is_empty() {
        let more = (all > names.len()).then(|| format!(" and {} more", all - names.len()));
        let _ = write!(table, ": {}{}", names.join(", "), more.unwrap_or_default());
    }
    table.push('\n');
    if let Some(loss) = &summary.loss {
        let state = if history.is_standing_loss(record) { "lost" } else { "had lost" };
        let _ = writeln!(table, "{INDENT}{state} {}", text::inert(&loss.words));
    }
}

/// It changed nothing that anybody would look for.
fn is_routine(record: &Record) -> bool {
    let (head, summary) = (&record.head, &record.summary);
    summary.of_interest == 0
        && summary.loss.is_none()
        && !summary.is_incomplete
        && !head.is_snapshot()
        && !head.is_undo()
}

/// A watcher writes the same files again and again.
fn are_alike(one: &Record, other: &Record) -> bool {
    let is_plain = |at: &Record| {
        at.summary.loss.is_none() && at.summary.counts.deleted == 0 && !at.summary.names.is_empty()
    };
    is_routine(one) && is_routine(other)
        || (one.head.job, &one.head.label, &one.summary.names)
            == (other.head.job, &other.head.label, &other.summary.names)
            && is_plain(one)
            && is_plain(other)
}

fn counts(record: &Record) -> [(u64, &'static str); 5] {
    let counts = &record.summary.counts;
    [
        (counts.deleted, "deleted"),
        (counts.changed, "changed"),
        (counts.created, "created"),
        (counts.deleted_in_temp, "deleted in temp"),
        (counts.not_kept, "not kept"),
    ]
}

fn as_json(record: &Record, history: &History) -> Value {
    let (mut object, summary) = (describe(record), &record.summary);
    counts(record).iter().for_each(|(count, name)| object[name.replace(' ', "_")] = json!(count));
    object["loss"] = json!(summary.loss.as_ref().map(|loss| &loss.words));
    object["undone_by"] = json!(history.undone_by(&record.id).flatten());
    object["interrupted"] = summary.was_interrupted.into();
    object["still_lost"] = history.is_standing_loss(record).into();
    object["files"] = summary.names.iter().map(|name| name.to_string_lossy()).collect();
    object
}

pub fn describe(record: &Record) -> Value {
    let head = &record.head;
    let (kind, undoes) = match &head.origin {
        RecordOrigin::Run => ("run", None),
        RecordOrigin::Snapshot => ("snapshot", None),
        RecordOrigin::Undo(of) => ("undo", of.last()),
    };
    let Time(seconds, _) = head.started;
    json!({
        "id": record.id, "kind": kind, "undoes": undoes, "started": text::timestamp(seconds),
        "root": head.root.to_string_lossy(), "command": head.command, "label": head.label,
        "open": record.is_open(),
        "agent": head.session.as_ref().map(|session| &session.agent),
        "session": head.session.as_ref().map(|session| &session.id),
    })
}

pub fn verb(change: &crate::undo::Change) -> &'static str {
    match change {
        _ if change.is_created() => "created",
        _ if change.after.is_none() => "deleted",
        _ => "changed",
    }
}
