//! `fenced undo`.

use std::fmt::Write;
use std::io::{IsTerminal, stderr, stdin};
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::json;

use super::args::UndoArgs;
use super::print;
use super::records::Records;
use crate::error::{Context, Error, Result};
use crate::sys::paths::Origin as Lookup;
use crate::text;
use crate::undo::restore::{self, Act, Done, Options, Plan};
use crate::undo::{Opened, Origin, Record};

/// Some paths were left as they are.
const INCOMPLETE: i32 = 1;
const MOST_LISTED: usize = 12;

/// Exits 0 if everything asked for is as it was before the record.
pub fn undo(records: &Records, args: &UndoArgs) -> Result<i32> {
    records.say_if_off();
    let opened = records.choose(args.id.as_deref())?;
    let (record, json) = (&opened.record, args.output.json);
    let siblings = record.siblings(&records.store);
    let only = args.only.iter().map(|named| locate(named, records, &opened));
    let resumes = siblings.iter().any(|other| {
        matches!(&other.head.origin, Origin::Undo { of, .. } if *of == record.id)
            && other.summary.as_ref().is_some_and(|summary| summary.was_interrupted)
    });
    let options = Options { only: only.collect::<Result<_>>()?, force: args.force, resumes };
    // Keeps it from expiring meanwhile.
    let _lock = record.try_lock();
    let mut plan = Plan::new(&opened, &options);
    if !json {
        let most = if args.dry_run { usize::MAX } else { MOST_LISTED };
        print(&describe(&plan, record, records, most))?;
    }
    let is_later = |other: &&Record| {
        other.head.origin == Origin::Snapshot
            && other.head.started > record.head.started
            && Records::undo_of(other, &siblings).is_none()
    };
    let later: Vec<_> =
        siblings.iter().rev().filter(is_later).map(|other| other.id.clone()).collect();
    if record.head.origin == Origin::Snapshot && !later.is_empty() {
        let later = text::shorten(&later.join(", "), 200);
        text::say(&format!(
            "this covers the changes up to the next snapshot; to go all the way back, undo these first: {later}"
        ));
    }
    let mut done = Done::default();
    if plan.steps.is_empty() {
        let back = Records::undo_of(record, &siblings).map(|undo| {
            format!(": it is undone already, and `fenced undo {}` takes that back", undo.id)
        });
        text::say(&format!("nothing to undo{}", back.unwrap_or_default()));
    } else if !args.dry_run {
        if !records.store.is_writable() {
            let error = Error::new(
                "undo has to record what it overwrites, and cannot write its store from here",
            );
            return Err(error.hint(format!("outside the fence, run: fenced undo {}", record.id)));
        } else if !args.yes {
            if !confirm()? {
                text::say("nothing was changed");
                return Ok(INCOMPLETE);
            }
            // The question may have been on the screen for an hour.
            plan = Plan::new(&opened, &options);
        }
        done = restore::carry_out(
            &plan,
            &opened,
            &records.store,
            &options,
            progress(plan.steps.len()),
        );
    }
    print(&if json {
        as_json(&plan, &done, record, args.dry_run)
    } else {
        conclude(&done, record, records)
    })?;
    Ok(if plan.left.is_empty() && done.failed.is_empty() { 0 } else { INCOMPLETE })
}

fn locate(named: &Path, records: &Records, opened: &Opened) -> Result<std::path::PathBuf> {
    let from =
        |folder| Lookup::at(folder).walk(named, false, |_, target| nix::Result::Ok(target)).ok();
    let is_recorded = |path: &std::path::PathBuf| {
        opened.changes.iter().any(|at| at.intent.path.starts_with(path))
    };
    // The path may lie below a link that the run put in place of a folder.
    let as_written = [&records.host.working_dir, &opened.record.head.root].map(|at| at.join(named));
    let candidates = from(&records.host.working_dir).into_iter().chain(as_written);
    candidates.into_iter().find(is_recorded).ok_or_else(|| {
        let id = &opened.record.id;
        Error::new(format!("the record {id} has no change at {}", named.display()))
            .hint(format!("`fenced changes {id}` lists what it has"))
    })
}

fn describe(plan: &Plan, record: &Record, records: &Records, most: usize) -> String {
    let mut lines = format!("{}\n", records.title(record));
    for (act, verb) in [(Act::Restore, "restore"), (Act::Adjust, "reset"), (Act::Remove, "remove")]
    {
        let mut steps: Vec<_> = plan.steps.iter().filter(|step| step.act == act).collect();
        if steps.len() > most {
            steps.sort_by_cached_key(|step| step.path().iter().count());
        }
        for step in steps.iter().take(most) {
            let _ = writeln!(lines, "  {verb:9}{}", records.name(step.change, record));
        }
        if steps.len() > most {
            let _ = writeln!(lines, "  {verb:9}{} more; --dry-run lists them", steps.len() - most);
        }
    }
    for (path, why) in &plan.left {
        let _ =
            writeln!(lines, "  {:9}{}: {}", "leave", records.path(path, record), text::inert(why));
    }
    for (git, refs) in &plan.cautious {
        let git = records.path(git, record);
        let _ = writeln!(
            lines,
            "  {git} cannot be rewound as a whole, so it only gets missing files back"
        );
        for (name, id) in refs {
            let _ = writeln!(lines, "    {} was {id}", text::inert(name));
        }
    }
    lines
}

fn conclude(done: &Done, record: &Record, records: &Records) -> String {
    let mut lines = String::new();
    for (path, why) in &done.failed {
        let _ =
            writeln!(lines, "  {:9}{}: {}", "failed", records.path(path, record), text::inert(why));
    }
    if let Some(Record { id, .. }) = &done.record {
        let (restored, removed) = (done.restored, done.removed);
        let _ = writeln!(
            lines,
            "Restored {restored}, removed {removed}. To take this back: fenced undo {id}"
        );
    }
    lines
}

fn as_json(plan: &Plan, done: &Done, record: &Record, dry_run: bool) -> String {
    let paths = |removes: bool| -> Vec<_> {
        let steps = plan.steps.iter().filter(|step| (step.act == Act::Remove) == removes);
        steps.map(|step| step.path().to_string_lossy()).collect()
    };
    let reasons = |list: &[(&Path, String)]| -> Vec<_> {
        list.iter()
            .map(|(path, why)| json!({"path": path.to_string_lossy(), "reason": why}))
            .collect()
    };
    let git = plan.cautious.iter().map(|(path, refs)| {
        let refs: serde_json::Map<_, _> =
            refs.iter().map(|(name, id)| (name.clone(), json!(id))).collect();
        json!({"path": path.to_string_lossy(), "earlier_refs": refs})
    });
    let object = json!({
        "version": 1, "id": record.id, "dry_run": dry_run, "restore": paths(false), "remove": paths(true),
        "left": reasons(&plan.left), "failed": reasons(&done.failed), "git": git.collect::<Vec<_>>(),
        "record": done.record.as_ref().map(|undo| &undo.id),
    });
    format!("{object}\n")
}

fn confirm() -> Result<bool> {
    if !stdin().is_terminal() {
        return Err(
            Error::new("nothing was changed: there is no terminal to ask on").hint("pass --yes")
        );
    }
    text::to_stderr("Go ahead? [y/N] ");
    let mut answer = String::new();
    stdin().read_line(&mut answer).context("cannot read the answer")?;
    Ok(["y", "yes"].contains(&&*answer.trim().to_lowercase()))
}

fn progress(all: usize) -> impl FnMut(usize) {
    let is_terminal = stderr().is_terminal();
    let pause = Duration::from_millis(if is_terminal { 250 } else { 2000 });
    let (mut last, mut has_shown) = (Instant::now(), false);
    move |done| {
        let is_last = done == all;
        if last.elapsed() > pause || is_last && has_shown {
            let end = if is_terminal && !is_last { '\r' } else { '\n' };
            text::to_stderr(&format!("fenced: undoing, {done} of {all}{end}"));
            (last, has_shown) = (Instant::now(), true);
        }
    }
}
