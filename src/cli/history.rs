//! `fenced history` and `fenced changes`.

use std::fmt::Write;
use std::path::Path;

use serde_json::{Value, json};

use super::print;
use super::records::Records;
use crate::error::Result;
use crate::text;
use crate::undo::{Change, Content, Kind, Opened, Origin, Record, Time, Tree};

/// Larger files are not compared line by line.
const LARGEST_DIFF: u64 = 4 << 20;

pub fn history(records: &Records, json: bool) -> Result<i32> {
    records.has_project()?;
    let all = records.of_project();
    let (mut objects, mut table) = (Vec::new(), String::new());
    for record in &all {
        let summary = match &record.summary {
            Some(summary) => summary.clone(),
            None => Opened::read(record.clone())?.summary,
        };
        let counts = [
            (summary.deleted, "deleted"),
            (summary.changed, "changed"),
            (summary.created, "created"),
            (summary.deleted_in_temp, "deleted in temp"),
            (summary.not_kept, "not kept"),
        ];
        let undone_by = Records::undo_of(record, &all).map(|undo| &undo.id);
        let mut object = describe(record);
        counts.iter().for_each(|(count, name)| object[name.replace(' ', "_")] = json!(count));
        (object["loss"], object["undone_by"]) = (json!(summary.loss), json!(undone_by));
        object["interrupted"] = summary.was_interrupted.into();
        objects.push(object);

        let counts = counts.iter().filter(|(count, _)| *count > 0);
        let mut facts: Vec<_> = counts.map(|(count, name)| format!("{count} {name}")).collect();
        facts.extend(facts.is_empty().then(|| "no changes".to_owned()));
        facts.extend(record.summary.is_none().then(|| "so far".to_owned()));
        facts.extend(summary.was_interrupted.then(|| "interrupted".to_owned()));
        facts.extend(undone_by.map(|id| format!("undone by {id}")));
        let _ = writeln!(table, "{}\n{:10}{}", records.title(record), "", facts.join(", "));
        if let Some(loss) = &summary.loss {
            let _ = writeln!(table, "{:10}lost {}", "", text::inert(loss));
        }
    }
    if json {
        return print(&format!("{}\n", json!({"version": 1, "records": objects}))).map(|()| 0);
    } else if all.is_empty() {
        records.none_yet().print();
    }
    print(&table).map(|()| 0)
}

pub fn changes(records: &Records, id: Option<&str>, diff: bool, json: bool) -> Result<i32> {
    let opened = records.choose(id)?;
    let mut tree = Tree::default();
    let mut diff_of =
        |change| diff.then(|| difference(change, &opened, records, &mut tree)).flatten();
    if json {
        let mut object = describe(&opened.record);
        let entries = opened.changes.iter().map(|change| {
            json!({
                "path": change.intent.path.to_string_lossy(), "change": verb(change),
                "type": change.kind(), "program": change.intent.program,
                "not_kept": not_kept(change, &opened), "diff": diff_of(change),
            })
        });
        (object["version"], object["changes"]) = (1.into(), entries.collect());
        return print(&format!("{object}\n")).map(|()| 0);
    }
    let mut lines = format!("{}\n", records.title(&opened.record));
    for change in &opened.changes {
        let name = records.name(change, &opened.record);
        let note = not_kept(change, &opened).map(|why| format!("  (not kept: {why})"));
        let (verb, program) = (verb(change), text::inert(&change.intent.program));
        let line = format!("  {verb}  {name:46}  {program}{}", note.unwrap_or_default());
        let _ = writeln!(lines, "{}", line.trim_end());
        lines.extend(diff_of(change).as_deref().map(text::inert_lines));
    }
    print(&lines).map(|()| 0)
}

fn describe(record: &Record) -> Value {
    let head = &record.head;
    let (kind, undoes) = match &head.origin {
        Origin::Run => ("run", None),
        Origin::Snapshot => ("snapshot", None),
        Origin::Undo { of, .. } => ("undo", Some(of)),
    };
    let Time(seconds, _) = head.started;
    json!({
        "id": record.id, "kind": kind, "undoes": undoes, "started": text::timestamp(seconds),
        "root": head.root.to_string_lossy(), "command": head.command, "label": head.label,
        "open": record.summary.is_none(),
    })
}

fn verb(change: &Change) -> &'static str {
    match change {
        _ if change.is_created() => "created",
        _ if change.is_deleted() => "deleted",
        _ => "changed",
    }
}

fn not_kept(change: &Change, opened: &Opened) -> Option<String> {
    let content = &change.intent.content;
    opened
        .blobs
        .flaw(content)
        .or((*content == Content::InTemp).then(|| "it was in temp".to_owned()))
}

/// A record holds only the earlier side. The later one is the file as it is now.
fn difference(
    change: &Change,
    opened: &Opened,
    records: &Records,
    tree: &mut Tree,
) -> Option<String> {
    let (path, before) = (&change.intent.path, change.intent.before);
    let modes = before.zip(change.after()).filter(|(before, after)| before.mode != after.mode);
    let mut diff = modes.map_or_else(String::new, |(before, after)| {
        format!("mode {:04o} -> {:04o}\n", before.mode, after.mode)
    });
    let now = tree.stamp(path).filter(|now| now.has_content() && !change.is_deleted());
    let was_kept = before.is_some_and(|before| before.has_content())
        && change.intent.content != Content::None
        && not_kept(change, opened).is_none();
    if !(was_kept || change.is_created() && now.is_some()) {
        return Some(diff).filter(|diff| !diff.is_empty());
    } else if before.iter().chain(&now).any(|side| side.size > LARGEST_DIFF) {
        return Some(diff + "too large to compare\n");
    }
    let earlier =
        if was_kept { opened.blobs.read(&change.intent.content).ok()? } else { Vec::new() };
    let later = now.map_or(Some(Vec::new()), |now| read(path, now.kind))?;
    let as_text = |bytes| String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let (Some(earlier), Some(later)) = (as_text(earlier), as_text(later)) else {
        return Some(diff + "binary\n");
    };
    let name = records.name(change, &opened.record);
    let is_as_left =
        change.after().is_none_or(|after| now.is_some_and(|now| after.resembles(&now)));
    let since = if is_as_left { "" } else { "\tas it is now; it has changed since" };
    let mut comparing = similar::TextDiff::configure();
    let lines = comparing.timeout(std::time::Duration::from_secs(2)).diff_lines(&earlier, &later);
    let _ = write!(
        diff,
        "{}",
        lines.unified_diff().header(&format!("a/{name}"), &format!("b/{name}{since}"))
    );
    Some(diff)
}

fn read(path: &Path, kind: Kind) -> Option<Vec<u8>> {
    match kind {
        Kind::Link => Some(path.read_link().ok()?.into_os_string().into_encoded_bytes()),
        _ => crate::sys::fs::read(path, LARGEST_DIFF).ok(),
    }
}
