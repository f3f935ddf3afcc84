//! What `fenced undo` prints.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::args::UndoArgs;
use super::records::Records;
use crate::text;
use crate::undo::restore::{Act, Done, GitNote, How, Plan};
use crate::undo::{self, Change, View};

pub const MOST_LISTED: usize = 12;

pub fn plan(plan: &Plan, view: &View, records: &Records, most: usize) -> String {
    let (record, mut lines) = (view.last(), String::new());
    if view.records.len() > most {
        let _ = writeln!(
            lines,
            "{}\n          {} more records",
            records.title(&view.records[0]),
            view.records.len() - 2
        );
    }
    let titled = view.records.iter().skip(if view.records.len() > most {
        view.records.len() - 1
    } else {
        0
    });
    titled.for_each(|record| _ = writeln!(lines, "{}", records.title(record)));
    let repositories = undo::repositories(view.head(), &view.changes);
    for (act, verb) in [(Act::Restore, "restore"), (Act::Adjust, "reset"), (Act::Remove, "remove")]
    {
        let mut steps: Vec<_> = plan.steps.iter().filter(|step| step.act == act).collect();
        steps.retain(|step| act != Act::Remove || step.how != How::ByAnother);
        let depth = |path: &Path| if plan.steps.len() > most { path.iter().count() } else { 0 };
        steps.sort_by_cached_key(|at| {
            (undo::interest(at.change, view.head(), &repositories), depth(at.path()))
        });
        for step in steps.iter().take(most) {
            let from = if let How::Rename { from, .. } = &step.how { Some(from) } else { None };
            let from = from.map(|from| format!(", by renaming {}", records.path(from, record)));
            let _ = writeln!(
                lines,
                "  {verb:9}{}{}",
                records.name(step.change, record),
                from.unwrap_or_default()
            );
        }
        if steps.len() > most {
            let _ = writeln!(lines, "  {verb:9}{} more; --dry-run lists them", steps.len() - most);
        }
    }
    lines += &reasons("leave", &plan.left, view, records);
    lines += &reasons("note", &plan.notes[..plan.notes.len().min(most)], view, records);
    for git in &plan.git {
        let _ = writeln!(
            lines,
            "  {} cannot be rewound as a whole, so it only gets missing files back: {}",
            records.path(&git.path, record),
            git.why
        );
        for (name, id) in earlier_refs(git) {
            let _ = writeln!(lines, "    {} was {id}", text::inert(name));
        }
    }
    lines
}

/// `shown` is the plan as it was printed, to which keeping may have added reasons.
pub fn conclusion(plan: &Plan, done: &Done, shown: &str, view: &View, records: &Records) -> String {
    let shown: std::collections::HashSet<_> = shown.split_inclusive('\n').collect();
    let left = reasons("leave", &plan.left, view, records);
    let mut lines: String =
        left.split_inclusive('\n').filter(|line| !shown.contains(line)).collect();
    lines += &reasons("failed", &done.failed, view, records);
    if done.restored + done.removed > 0 {
        let (restored, removed, unfinished) =
            (done.restored, done.removed, plan.left.len() + done.failed.len());
        let rest = match unfinished {
            0 if plan.is_complete(view) => String::new(),
            0 => ", but not all is as it was".to_owned(),
            _ => format!(
                ", and left {unfinished} that {} not as before",
                if unfinished == 1 { "is" } else { "are" }
            ),
        };
        let back = done.record.as_ref().map(|id| format!(" To take this back: fenced undo {id}"));
        let _ = writeln!(
            lines,
            "Restored {restored}, removed {removed}{rest}.{}",
            back.unwrap_or_default()
        );
    }
    for git in plan.git.iter().filter(|git| git.is_incomplete) {
        let (commands, id) = (commands(git, records), &view.first().id);
        let name = records.path(&git.path, view.last());
        if commands.is_empty() {
            let _ = writeln!(
                lines,
                "{name} still has what was staged later. `git reset` unstages it, and `fenced undo --since {id}` takes back later records too."
            );
        } else {
            let _ = writeln!(
                lines,
                "{name} was not rewound. To move its refs back, which takes any later commits off them:"
            );
            commands.iter().for_each(|command| _ = writeln!(lines, "  {command}"));
        }
    }
    lines
}

pub fn as_json(plan: &Plan, done: &Done, view: &View, records: &Records, dry_run: bool) -> String {
    let paths = |removes: bool| -> Vec<_> {
        let steps = plan.steps.iter().filter(|step| (step.act == Act::Remove) == removes);
        steps.map(|step| step.path().to_string_lossy()).collect()
    };
    let git = plan.git.iter().map(|git| {
        let refs: serde_json::Map<_, _> = earlier_refs(git).map(|(name, id)| (name, json!(id))).collect();
        json!({"path": git.path.to_string_lossy(), "earlier_refs": refs, "commands": commands(git, records)})
    });
    let mut object = outline(Some(view), dry_run);
    (object["restore"], object["remove"], object["git"]) =
        (json!(paths(false)), json!(paths(true)), git.collect());
    (object["left"], object["failed"]) = (as_objects(&plan.left), as_objects(&done.failed));
    object["record"] = json!(done.record);
    format!("{object}\n")
}

pub fn nothing(dry_run: bool) -> String {
    format!("{}\n", outline(None, dry_run))
}

pub fn exported(
    all: &[(&Change, PathBuf, Option<String>)],
    folder: &Path,
    view: &View,
    records: &Records,
    args: &UndoArgs,
) -> String {
    let failed: Vec<_> =
        all.iter().filter_map(|(change, _, flaw)| Some((&*change.path, flaw.clone()?))).collect();
    let written = || all.iter().filter(|(.., flaw)| flaw.is_none());
    if args.output.json {
        let mut object = outline(Some(view), args.dry_run);
        object["restore"] = written().map(|(_, to, _)| to.to_string_lossy()).collect();
        object["failed"] = as_objects(&failed);
        return format!("{object}\n");
    }
    let mut lines: String =
        view.records.iter().take(MOST_LISTED).map(|at| records.title(at) + "\n").collect();
    for (change, ..) in written().take(if args.dry_run { usize::MAX } else { MOST_LISTED }) {
        let _ = writeln!(lines, "  {:9}{}", "copy", records.name(change, view.last()));
    }
    let (verb, count) = (if args.dry_run { "Would put" } else { "Put" }, written().count() as u64);
    let (files, folder) =
        (text::count(count, "earlier file", "earlier files"), records.host.show(folder));
    format!("{lines}{}{verb} {files} in {folder}.\n", reasons("failed", &failed, view, records))
}

fn outline(view: Option<&View>, dry_run: bool) -> Value {
    let ids: Vec<_> = view.iter().flat_map(|view| &view.records).map(|record| &record.id).collect();
    json!({
        "version": 1, "id": ids.last(), "dry_run": dry_run, "restore": [], "remove": [], "left": [],
        "failed": [], "git": [], "record": null, "records": ids,
        "incomplete": view.and_then(View::incompleteness),
    })
}

fn as_objects(list: &[(&Path, String)]) -> Value {
    list.iter().map(|(path, why)| json!({"path": path.to_string_lossy(), "reason": why})).collect()
}

fn reasons(verb: &str, list: &[(&Path, String)], view: &View, records: &Records) -> String {
    let line = |(path, why): &(&Path, String)| {
        format!("  {verb:9}{}: {}\n", records.path(path, view.last()), text::inert(why))
    };
    list.iter().map(line).collect()
}

/// Each by its path in the git directory.
fn earlier_refs(git: &GitNote) -> impl Iterator<Item = (String, &str)> {
    git.refs.iter().filter_map(|moved| {
        let name = moved.git.strip_prefix(&git.path).ok()?.join(&moved.name);
        Some((
            name.to_string_lossy().into_owned(),
            moved.was.as_deref().filter(|was| !was.contains(' '))?,
        ))
    })
}

fn commands(git: &GitNote, records: &Records) -> Vec<String> {
    let pending = git.pending.iter().filter_map(|&index| git.refs.get(index));
    let mut pending: Vec<_> = pending.filter(|moved| !moved.has_lost_its_commit()).collect();
    // A branch is deleted only once HEAD has left it.
    pending.sort_by_key(|moved| (moved.was.is_none(), moved.name == "HEAD"));
    pending.iter().map(|moved| moved.command(&records.host.working_dir)).collect()
}
