//! `fenced prune`.

use std::fmt::Write;

use serde_json::json;

use super::args::PruneArgs;
use super::print;
use super::records::Records;
use crate::config::{Host, Policy, Request, durable_temps};
use crate::error::{Context, Error, Result};
use crate::sys::fs::remove_tree;
use crate::text;
use crate::undo::expiry::{self, Expired};
use crate::undo::{self, History, Record, Time};

pub fn run(request: &Request, records: &Records, args: &PruneArgs) -> Result<i32> {
    let (store, apply) = (&records.store, args.apply);
    if apply {
        records.host.require_unfenced("remove undo records")?;
    }
    let (due, temps) = match args.all || !args.ids.is_empty() {
        true => (chosen(records, args)?, Vec::new()),
        false => expired(request, records),
    };
    let (mut lines, mut objects) = (String::new(), Vec::new());
    for (expired, is_temp) in
        due.iter().map(|at| (at, false)).chain(temps.iter().map(|at| (at, true)))
    {
        let Expired { folder, what, why, bytes, .. } = expired;
        let removed = match (apply, is_temp) {
            (false, _) => Ok(()),
            (true, false) => expiry::remove(store, expired),
            (true, true) => remove_tree(folder).and_then(|()| expiry::log(store, expired)),
        };
        removed.context(format_args!("cannot remove {what}"))?;
        let verb = if apply { "removed" } else { "would remove" };
        let _ = writeln!(lines, "{verb} {what}, {}: {}", text::size(*bytes), text::inert(why));
        objects.push(json!({"path": folder.to_string_lossy(), "bytes": bytes, "reason": why}));
    }
    if apply {
        store.shelves().iter().for_each(|shelf| expiry::tidy(shelf));
    }
    if args.output.json {
        return print(&format!(
            "{}\n",
            json!({"version": 1, "applied": apply, "expired": objects})
        ))
        .map(|()| 0);
    } else if objects.is_empty() {
        lines += if args.all {
            "This project has no records to remove.\n"
        } else {
            "Nothing has expired.\n"
        };
        if !args.all {
            lines += &what_takes_room(records);
        }
    } else if !apply {
        let words = args.all.then_some("--all").into_iter().chain(args.ids.iter().map(|id| &**id));
        let _ = writeln!(
            lines,
            "To remove them: fenced prune {}--apply",
            words.map(|word| text::quote(word) + " ").collect::<String>()
        );
    }
    for (root, bytes) in args
        .all
        .then(|| expiry::largest_others(store, records.project().ok()))
        .into_iter()
        .flatten()
    {
        let _ = writeln!(
            lines,
            "Another project has {}: fenced prune --all --root {}",
            text::size(bytes),
            text::quote(root)
        );
    }
    print(&lines).map(|()| 0)
}

/// Lines on this project's largest records, if any is large.
fn what_takes_room(records: &Records) -> String {
    let history = records.history().unwrap_or_default();
    let (largest, total) = expiry::largest(&history);
    if largest.is_empty() {
        return String::new();
    }
    let mut lines =
        format!("Undo holds {} for this project. The largest records:\n", text::size(total));
    for (record, bytes) in largest {
        let note = if history.is_standing_loss(record) { ", the only copy of a loss" } else { "" };
        let _ = writeln!(lines, "  {}  ({}{note})", records.title(record), text::size(bytes));
    }
    lines + "To free one: fenced prune ID --apply\n"
}

/// The records of every project that are due, and the temp folders.
fn expired(request: &Request, records: &Records) -> (Vec<Expired>, Vec<Expired>) {
    let policy = Policy::resolve(request, &[], Host::current_or_gone()).ok();
    undo::migrate(&records.store);
    let on_shelf = |shelf: &std::path::PathBuf| {
        let own = policy.as_ref().filter(|policy| undo::is_shelf_of(shelf, policy.root()));
        expiry::on_shelf(&records.store, shelf, own.map(|policy| &policy.undo.limits), false)
            .expired
    };
    let due = records.store.shelves().iter().flat_map(on_shelf).collect();
    let max_age = policy.map(|policy| policy.undo.limits).unwrap_or_default().max_age;
    let unused = durable_temps(&records.host)
        .into_iter()
        .filter(|(_, used, _)| Time::from(*used).age() > max_age);
    let temps = unused.map(|(folder, _, bytes)| {
        let what = format!("durable temp {}", text::inert(&folder));
        Expired::new(folder, what, "unused for longer than max_age", bytes)
    });
    (due, temps.collect())
}

fn chosen(records: &Records, args: &PruneArgs) -> Result<Vec<Expired>> {
    let is_in_use = |record: &Record| {
        record.is_open() && !record.head.is_snapshot() && !record.summary.was_interrupted
    };
    let of = |history: &History, is_wanted: &dyn Fn(&str) -> bool| {
        let wanted =
            history.records.iter().filter(|record| is_wanted(&record.id) && !is_in_use(record));
        let damaged =
            history.damaged.iter().filter(|damaged| is_wanted(damaged.id()) && !damaged.is_busy);
        let mut due = expiry::chosen(
            &wanted.filter(|record| record.folder.exists()).collect::<Vec<_>>(),
            history,
        );
        due.extend(damaged.map(|damaged| Expired::folder(damaged.folder.clone(), &damaged.why)));
        due
    };
    if args.all {
        let history = records.history()?;
        if history.records.iter().any(is_in_use) {
            text::say("a run is still going, and keeps its latest record");
        }
        let mirrors = expiry::mirrors(&records.store, records.project()?, &history);
        return Ok(of(&history, &|_| true).into_iter().chain(mirrors).collect());
    }
    let mut due: Vec<Expired> = Vec::new();
    for prefix in &args.ids {
        let (history, mut id) = records.holding(prefix)?;
        if let Ok(record) = history.get(&id)
            && let Some(holder) = history.stored_with(record).find(|at| at.folder.exists())
        {
            id.clone_from(&holder.id);
        }
        if history.get(&id).is_ok_and(is_in_use) {
            return Err(Error::new(format!("the record {id} is still being written"))
                .hint("try again when its run is quiet"));
        }
        due.retain(|expired| !expired.folder.ends_with(&id));
        due.extend(of(&history, &|other| other == id));
    }
    Ok(due)
}
