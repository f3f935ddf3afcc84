//! `fenced undo`.

use std::io::{IsTerminal, stderr, stdin};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::args::UndoArgs;
use super::control::{self, OuterKeeper};
use super::records::Records;
use super::undo_output::{self as output, MOST_LISTED};
use super::{print, when};
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::text;
use crate::undo::restore::{self, Done, Keeper, Options, OwnKeeper, Plan};
use crate::undo::{self, History, Record, View};

/// Some paths were left as they are.
const INCOMPLETE: i32 = 1;

/// Exits 0 if everything asked for is as it was.
pub fn undo<B: Backend>(records: &Records, args: &UndoArgs) -> Result<i32> {
    let is_fenced = !records.store.is_writable();
    if !(is_fenced && control::flush::<B>()) {
        records.say_if_off();
    }
    let Some((history, mut view)) = choose(records, args)? else {
        text::say("nothing to undo: no record has a change since then");
        return print(&if args.output.json {
            output::nothing(args.dry_run)
        } else {
            String::new()
        })
        .map(|()| 0);
    };
    let only =
        args.only.iter().map(|named| locate(named, records, &view)).collect::<Result<_>>()?;
    let resumes = view.records.iter().any(|record| history.was_undo_interrupted(&record.id));
    let mut options = Options { only, force: args.force, resumes, is_fenced, ..Options::default() };
    view.incompleteness().inspect(|why| text::say(why));
    // Keeps them from expiring meanwhile.
    let _locks: Vec<_> =
        view.records.iter().take(100).map(|record| undo::try_lock(&record.folder)).collect();
    if let Some(folder) = &args.to {
        return export(&view, &options, folder, records, args);
    }
    restore::complete(&mut view, &mut options);
    let mut plan = Plan::new(&view, &options);
    let most = if args.dry_run { usize::MAX } else { MOST_LISTED };
    let shown = output::plan(&plan, &view, records, most);
    if !args.output.json {
        print(&shown)?;
    }
    say_if_snapshots_follow(&view, &history);
    if args.id.is_none() && args.since.is_none() && args.only.is_empty() {
        say_if_a_loss_is_passed_over(&view, &history);
    }
    if plan.steps.is_empty() {
        let back = history.undone_by(&view.last().id).flatten().map(|undo| {
            format!(": it is undone already, and `fenced undo {undo}` takes that back")
        });
        let verdict =
            if plan.is_complete(&view) { "nothing to undo" } else { "nothing can be undone" };
        text::say(&format!("{verdict}{}", back.unwrap_or_default()));
    } else if !args.dry_run && !args.yes {
        if !confirm()? {
            text::say("nothing was changed");
            return Ok(INCOMPLETE);
        }
        // The question may have been on the screen for an hour.
        plan = Plan::new(&view, &options);
    }
    let mut done = Done::default();
    // A loss that is back by other means is no longer listed.
    let is_standing = view.records.iter().any(|record| history.is_standing_loss(record));
    if !args.dry_run && (!plan.steps.is_empty() || is_standing) {
        let keeper: &mut dyn Keeper = match is_fenced {
            true => &mut OuterKeeper::<B>::begin(&view),
            false => &mut OwnKeeper::new(&records.store, &view),
        };
        (plan, done) = restore::carry_out(plan, &view, &options, keeper, progress());
        let is_whole = args.only.is_empty() && plan.is_complete(&view) && done.failed.is_empty();
        review_losses(&view, &history, &done, is_whole);
    }
    print(&if args.output.json {
        output::as_json(&plan, &done, &view, records, args.dry_run)
    } else {
        output::conclusion(&plan, &done, &shown, &view, records)
    })?;
    Ok(if plan.is_complete(&view) && done.failed.is_empty() { 0 } else { INCOMPLETE })
}

/// `None` if `--since` names a time after every change.
fn choose(records: &Records, args: &UndoArgs) -> Result<Option<(History, View)>> {
    if let Some(since) = &args.since {
        // Eight hex digits can also be read as a number of days.
        let moment = when::moment(since, &jiff::Zoned::now());
        let is_id = since.bytes().all(|byte| byte.is_ascii_hexdigit());
        let found =
            (is_id && (moment.is_none() || since.len() > 3)).then(|| records.holding(since));
        return match (found, moment) {
            (Some(Ok((history, id))), _) => {
                let first = history.get(&id)?;
                let gap = undo::expiry::removed_since(&records.store, &history, first.head.started);
                let view = history.starting_with(first)?.with_gap(gap);
                Ok(Some((history, view)))
            }
            (Some(Err(error)), _) => Err(error.hint("--since takes an id from `fenced history`, an age such as 10m, or a time such as 14:05")),
            (None, Some(moment)) => {
                let history = records.history()?;
                if history.records.is_empty() && history.damaged.is_empty() {
                    return Err(records.none_yet());
                }
                let gap = undo::expiry::removed_since(&records.store, &history, moment);
                match (history.since(moment)?, gap) {
                    (None, Some(gap)) => Err(Error { status: INCOMPLETE, ..Error::new(gap) }),
                    (view, gap) => Ok(view.map(|view| (history, view.with_gap(gap)))),
                }
            }
            (None, None) => Err(Error::new(format!("cannot read --since {}", text::quote(since)))
                .hint("give an age such as 10m, a time such as 14:05, or a record's id")),
        };
    } else if args.id.is_some() || args.only.is_empty() {
        return records.choose(args.id.as_deref()).map(Some);
    }
    let history = records.history()?;
    let mut ids = Vec::new();
    for named in &args.only {
        let spellings = records.spellings(named, None).into_iter();
        let found = spellings.map(|path| history.latest_at(&path)).find_map(Result::transpose);
        ids.push(found.unwrap_or_else(|| {
            match history.records.is_empty() {
                true => Err(records.none_yet()),
                false => {
                    Err(Error::new(format!("the records have no change at {}", named.display()))
                        .hint("`fenced history` lists what they have"))
                }
            }
        })?);
    }
    let paths = args.only.iter().map(|named| records.spellings(named, None));
    let view = history.view_of_parts(ids.into_iter().zip(paths).collect())?;
    Ok(Some((history, view)))
}

fn locate(named: &Path, records: &Records, view: &View) -> Result<PathBuf> {
    let is_recorded =
        |path: &PathBuf| view.changes.iter().any(|change| change.path.starts_with(path));
    records.spellings(named, Some(&view.head().root)).into_iter().find(is_recorded).ok_or_else(
        || {
            let (id, path) = (&view.last().id, text::quote(named));
            Error::new(format!("the record {id} has no change at {}", named.display()))
                .hint(format!("`fenced history {path}` lists the records that have one"))
        },
    )
}

fn export(
    view: &View,
    options: &Options,
    folder: &Path,
    records: &Records,
    args: &UndoArgs,
) -> Result<i32> {
    let folder =
        records.host.resolve(folder).context(format_args!("cannot use {}", folder.display()))?;
    if folder.exists() && !folder.is_dir() {
        return Err(Error::new(format!("{} is not a folder", records.host.show(&folder)))
            .hint("name a new one"));
    }
    let exported = restore::export(view, options, &folder, args.dry_run);
    print(&output::exported(&exported, &folder, view, records, args))?;
    let is_whole = view.incompleteness().is_none();
    Ok(if is_whole && exported.iter().all(|(.., flaw)| flaw.is_none()) { 0 } else { INCOMPLETE })
}

fn say_if_a_loss_is_passed_over(view: &View, history: &History) {
    let standing =
        history.records.iter().rev().find(|at| at.was_announced() && history.is_standing_loss(at));
    let is_plain = view.records.iter().all(|record| record.summary.loss.is_none());
    if let Some((id, Some(loss))) =
        standing.filter(|_| is_plain).map(|at| (&at.id, &at.summary.loss))
    {
        text::say(&format!(
            "this does not bring back {}, which has changed since; `fenced undo {id} --force` does",
            loss.words
        ));
    }
}

/// An undo also bears on losses that it was not asked about, or that it goes back past.
fn review_losses(view: &View, history: &History, done: &Done, is_whole: bool) {
    let since = view.records[0].head.started;
    let standing = |at: &&Record| at.head.started >= since && history.is_standing_loss(at);
    for record in history.records.iter().filter(standing) {
        if view.records.iter().all(|at| at.id != record.id) {
            restore::conclude(record, false, true, done.record.as_deref());
        } else if let Some(loss) = record.summary.loss.as_ref().filter(|_| is_whole)
            && let Some(own) = View::of(record).ok().filter(View::lacks_lost_content)
        {
            let (words, id) = (&loss.words, &record.id);
            let force = if own.has_recoverable(|change| change.is_lost) { "" } else { " --force" };
            text::say(&format!(
                "still lost, since some of it was made later: {words}; `fenced undo {id}{force}` brings that back"
            ));
        }
    }
}

fn say_if_snapshots_follow(view: &View, history: &History) {
    let last = view.last();
    let is_later = |other: &Record| {
        other.head.is_scan
            && other.head.started > last.head.started
            && other.summary.counts.total() > 0
            && history.undone_by(&other.id).is_none()
    };
    if last.head.is_users_snapshot() && history.records.iter().any(is_later) {
        let id = &view.records[0].id;
        text::say(&format!(
            "this covers the changes up to the next snapshot; `fenced undo --since {id}` goes all the way back"
        ));
    }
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

fn progress() -> impl FnMut(usize, usize) {
    let is_terminal = stderr().is_terminal();
    let pause = Duration::from_millis(if is_terminal { 250 } else { 2000 });
    let (mut last, mut has_shown) = (Instant::now(), false);
    move |done, all| {
        let is_last = done == all;
        if last.elapsed() > pause || is_last && has_shown {
            let end = if is_terminal && !is_last { '\r' } else { '\n' };
            text::to_stderr(&format!("fenced: undoing, {done} of {all}{end}"));
            (last, has_shown) = (Instant::now(), true);
        }
    }
}
