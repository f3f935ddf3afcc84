//! `fenced changes`.

use std::fmt::Write;
use std::path::Path;

use serde_json::json;

use super::args::RangeArgs;
use super::history::verb;
use super::records::Records;
use super::{history, print};
use crate::error::{Error, Result};
use crate::text;
use crate::undo::{self, Change, Disk, Kind, Record};

/// Larger files are not compared line by line.
const LARGEST_DIFF: u64 = 4 << 20;

pub fn changes(
    records: &Records,
    id: Option<&str>,
    range: &RangeArgs,
    diff: bool,
    json: bool,
) -> Result<i32> {
    let (history, selection) = match (&range.since, &range.session) {
        (Some(_), Some(_)) => {
            return Err(Error::new("`changes` takes --since or --session, and not both")
                .hint("leave one out"));
        }
        (Some(since), None) => records.select_since(since)?,
        (None, Some(session)) => records.select_session(session, true)?,
        (None, None) => records.select(id)?,
    };
    let Some(view) = history.view(&selection)? else {
        text::say("no record has a change in that range");
        let nothing = json!({"version": 1, "changes": [], "records": []});
        return print(&if json { format!("{nothing}\n") } else { String::new() }).map(|()| 0);
    };
    let (record, mut disk) = (view.last(), Disk::default());
    let mut diff_of =
        |change| diff.then(|| difference(change, record, records, &mut disk)).flatten();
    if json {
        let mut object = history::describe(record);
        let entries = view.changes().iter().map(|change| {
            json!({
                "path": change.shown_path().to_string_lossy(), "change": verb(change),
                "type": change.kind(), "program": change.program(),
                "renamed_to": change.renamed_to.as_deref().map(Path::to_string_lossy), "not_kept": change.kept.flaw(), "diff": diff_of(change),
            })
        });
        (object["version"], object["changes"]) = (1.into(), entries.collect());
        object["records"] = view.records.iter().map(|record| &*record.id).collect();
        return print(&format!("{object}\n")).map(|()| 0);
    }
    let mut lines: String =
        view.records.iter().map(|record| records.title(record) + "\n").collect();
    let repositories = undo::repositories(view.head(), view.changes());
    let mut changes: Vec<_> = view.changes().iter().collect();
    changes.sort_by_cached_key(|change| undo::interest(change, view.head(), &repositories));
    for change in changes {
        let name = records.name(change, record);
        let note = change.kept.flaw().map(|why| format!("  (not kept: {})", text::inert(why)));
        let (verb, program) = (verb(change), text::inert(change.program()));
        let renamed = change
            .renamed_to
            .as_ref()
            .map(|to| format!("  (renamed to {})", records.path(to, record)));
        let note = note.or(if diff { None } else { renamed });
        let line = format!("  {verb}  {name:46}  {program}{}", note.unwrap_or_default());
        let _ = writeln!(lines, "{}", line.trim_end());
        lines.extend(diff_of(change).as_deref().map(text::inert_lines));
    }
    view.incompleteness().inspect(|why| text::say(why));
    print(&lines).map(|()| 0)
}

/// A record holds only the earlier side. The later one is the file as it is now.
fn difference(
    change: &Change,
    record: &Record,
    records: &Records,
    disk: &mut Disk,
) -> Option<String> {
    let (path, before) = (&change.path, change.before);
    let modes = before.zip(change.after).filter(|(before, after)| before.mode != after.mode);
    let mut diff = modes.map_or_else(String::new, |(before, after)| {
        format!("mode {:04o} -> {:04o}\n", before.mode, after.mode)
    });
    let now = disk.stamp(path).filter(|now| now.has_content() && !change.is_deleted());
    let was_kept = before.is_some_and(|before| before.has_content())
        && change.kept.is_stored()
        && change.kept.flaw().is_none();
    if let Some(to) = &change.renamed_to {
        return Some(format!("{diff}renamed to {}\n", records.path(to, record)));
    } else if !(was_kept || change.is_created() && now.is_some()) {
        return Some(diff).filter(|diff| !diff.is_empty());
    } else if before.iter().chain(&now).any(|side| side.size > LARGEST_DIFF) {
        return Some(diff + "too large to compare\n");
    }
    let earlier = if was_kept { change.kept.read(LARGEST_DIFF)? } else { Vec::new() };
    let later = now.map_or(Some(Vec::new()), |now| read(path, now.kind()))?;
    let as_text = |bytes| String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let (Some(earlier), Some(later)) = (as_text(earlier), as_text(later)) else {
        return Some(diff + "binary\n");
    };
    let name = records.name(change, record);
    let is_as_left = change.after.is_none_or(|after| now.is_some_and(|now| after.resembles(&now)));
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
