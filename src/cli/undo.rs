//! `fenced undo`.

use std::fs::{File, TryLockError};
use std::io::{IsTerminal, stderr, stdin};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::args::UndoArgs;
use super::control::{self, OuterKeeper};
use super::print;
use super::records::Records;
use super::undo_output::{self as output, MOST_LISTED};
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::text;
use crate::undo::restore::{self, Done, Keeper, Options, OwnKeeper, Plan};
use crate::undo::{self, History, LostContents, Record, Selection, View};

/// Some paths were left as they are.
const INCOMPLETE: i32 = 1;
const MOST_LATER: usize = 3;

/// One `fenced undo`, once it is known what it is about.
struct UndoTask<'a> {
    records: &'a Records,
    args: &'a UndoArgs,
    selection: Selection,
    /// Any record of the history that the selection is in.
    anchor: String,
    is_fenced: bool,
}

/// Exits 0 if everything asked for is as it was.
pub fn undo<B: Backend>(records: &Records, args: &UndoArgs) -> Result<i32> {
    let is_fenced = !records.store.is_writable();
    if !(is_fenced && control::flush::<B>()) {
        records.say_if_off();
    }
    let (history, selection) = select(records, args)?;
    let Some(view) = view_of(&history, &selection, records)? else {
        text::say("nothing to undo: no record has a change in that range");
        let answer = if args.output.json { output::nothing(args.dry_run) } else { String::new() };
        return print(&answer).map(|()| 0);
    };
    let task = UndoTask { records, args, selection, anchor: view.last().id.clone(), is_fenced };
    view.incompleteness().inspect(|why| text::say(why));
    if let Some(folder) = &args.to {
        return export(&view, &task.options(&view)?, folder, records, args);
    }
    let mut shown = String::new();
    if args.dry_run || !args.yes {
        let plan = Plan::new(&view, &task.options(&view)?);
        shown = task.show(&plan, &view, &history)?;
        let is_unfinished = !history.interrupted_undos(&view.records).is_empty();
        if is_unfinished {
            text::say(
                "an earlier undo of this was interrupted; it is taken back first, and the plan is then made anew",
            );
        }
        if args.dry_run {
            return task.conclude(&plan, &Done::default(), None, &shown, &view);
        } else if (plan.has_work() || is_unfinished) && !confirm()? {
            text::say("nothing was changed");
            return Ok(INCOMPLETE);
        }
    }
    drop((view, history));
    task.carry_out::<B>(shown)
}

impl UndoTask<'_> {
    fn options(&self, view: &View) -> Result<Options> {
        let only = self.args.only.iter().map(|named| locate(named, self.records, view));
        let (only, force) = (only.collect::<Result<_>>()?, self.args.force);
        Ok(Options { only, force, is_fenced: self.is_fenced, ..Options::default() })
    }

    /// Prints the plan, and returns what it has printed.
    fn show(&self, plan: &Plan, view: &View, history: &History) -> Result<String> {
        let most = if self.args.dry_run { usize::MAX } else { MOST_LISTED };
        let shown = output::plan(plan, view, self.records, most);
        if !self.args.output.json {
            print(&shown)?;
        }
        say_if_snapshots_follow(view, history);
        if self.args.id.is_none()
            && self.args.since.is_none()
            && self.args.session.is_none()
            && self.args.only.is_empty()
        {
            say_what_is_passed_over(view, history, self.records);
        }
        if !plan.has_work() {
            let back = history.undone_by(&view.last().id).flatten().map(|undo| {
                format!(": it is undone already, and `fenced undo {undo}` takes that back")
            });
            let verdict =
                if plan.is_complete(view) { "nothing to undo" } else { "nothing can be undone" };
            text::say(&format!("{verdict}{}", back.unwrap_or_default()));
        }
        Ok(shown)
    }

    /// The question may have been on the screen for an hour, and another undo may have run meanwhile.
    /// So the records are read again, and the plan is made anew. `shown` is empty if none was printed.
    fn carry_out<B: Backend>(&self, mut shown: String) -> Result<i32> {
        let _lock = lock(&self.records.store.folder)?;
        let (mut history, mut view) = self.read_again()?;
        let interrupted = history.interrupted_undos(&view.records);
        if !interrupted.is_empty() {
            drop(view);
            self.roll_back::<B>(&history, interrupted)?;
            (history, view) = self.read_again()?;
        }
        // Keeps them from expiring meanwhile.
        let sealed = view.records.iter().filter(|record| !record.is_open());
        let _locks: Vec<_> =
            sealed.take(100).map(|record| undo::try_lock(&record.folder)).collect();
        let options = self.options(&view)?;
        let plan = Plan::new(&view, &options);
        if shown.is_empty() {
            shown = self.show(&plan, &view, &history)?;
        }
        // A loss that is back by other means is no longer listed.
        if !plan.has_work() && !view.records.iter().any(|record| history.is_standing_loss(record)) {
            return self.conclude(&plan, &Done::default(), None, &shown, &view);
        }
        let mut keeper = self.keeper::<B>(&view);
        let (plan, done) = restore::carry_out(plan, &view, &options, &mut *keeper, progress());
        let is_whole = options.only.is_empty() && plan.is_complete(&view) && done.failed.is_empty();
        let report = output::UndoReport::of(&plan, &done, &shown, &view, self.records, self.args);
        // The undo's own record needs as much memory again.
        drop((plan, done));
        let ids = view.records.iter().map(|record| record.id.clone());
        let whole: Vec<_> = ids.filter(|id| is_whole && !view.partial.contains(id)).collect();
        let restored = is_whole.then(|| view.lost_contents());
        view.difference = Default::default();
        let own = keeper.finish(&view, &whole, restored.as_ref().unwrap_or(&Default::default()));
        review_losses(&view, &history, own.as_deref(), restored.as_ref(), self.is_fenced);
        print(&report.with_record(own.as_deref()))?;
        Ok(if report.is_complete { 0 } else { INCOMPLETE })
    }

    /// Takes back undos that were killed half way, which clears away what they had put aside.
    fn roll_back<B: Backend>(&self, history: &History, undos: Vec<String>) -> Result<()> {
        let Some(view) = history.view(&Selection::Named(undos.clone()))? else { return Ok(()) };
        let options =
            Options { is_fenced: self.is_fenced, is_rollback: true, ..Options::default() };
        let mut keeper = self.keeper::<B>(&view);
        let (plan, done) = restore::carry_out(
            Plan::new(&view, &options),
            &view,
            &options,
            &mut *keeper,
            progress(),
        );
        for (path, why) in plan.left.iter().chain(&done.failed) {
            if path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b".fenced-undo-"))
            {
                text::say(&format!(
                    "an interrupted undo has left {}: {why}",
                    self.records.host.show(path)
                ));
            }
        }
        keeper.finish(&view, &undos, &LostContents::default());
        Ok(())
    }

    fn keeper<B: Backend>(&self, view: &View) -> Box<dyn Keeper> {
        if self.is_fenced {
            Box::new(OuterKeeper::begin(view, B::ask_outer))
        } else {
            Box::new(OwnKeeper::new(&self.records.store, view))
        }
    }

    fn read_again(&self) -> Result<(History, View)> {
        let (history, _) = self.records.holding(&self.anchor)?;
        let view = view_of(&history, &self.selection, self.records)?;
        Ok((history, view.ok_or_else(|| Error::new("its records have gone meanwhile"))?))
    }

    fn conclude(
        &self,
        plan: &Plan,
        done: &Done,
        own: Option<&str>,
        shown: &str,
        view: &View,
    ) -> Result<i32> {
        let report = output::UndoReport::of(plan, done, shown, view, self.records, self.args);
        print(&report.with_record(own))?;
        Ok(if report.is_complete { 0 } else { INCOMPLETE })
    }
}

/// One undo runs at a time. Roots can nest and they share temp, so the lock is that of the whole store.
fn lock(store: &Path) -> Result<File> {
    let lock = File::open(store).context(format_args!("cannot open {}", store.display()))?;
    // Some network filesystems have no locks.
    if matches!(lock.try_lock(), Err(TryLockError::WouldBlock)) {
        text::say("waiting for another undo to finish");
        lock.lock().context("cannot wait for it")?;
    }
    Ok(lock)
}

fn view_of(history: &History, selection: &Selection, records: &Records) -> Result<Option<View>> {
    let view = history.view(selection)?;
    let Selection::Since(time) = selection else { return Ok(view) };
    match (view, undo::expiry::removed_since(&records.store, history, *time)) {
        (None, Some(gap)) => Err(Error { status: INCOMPLETE, ..Error::new(gap) }),
        (view, gap) => Ok(view.map(|view| View { gap: gap.or(view.gap), ..view })),
    }
}

fn select(records: &Records, args: &UndoArgs) -> Result<(History, Selection)> {
    if let Some(since) = &args.since {
        return records.select_since(since);
    } else if let Some(session) = &args.session {
        return records.select_session(session, args.force);
    } else if args.id.is_some() || args.only.is_empty() {
        return records.select(args.id.as_deref());
    }
    let history = records.history()?;
    let mut parts = Vec::new();
    for named in &args.only {
        let paths = records.spellings(named, None);
        let Some(record) =
            paths.iter().map(|path| history.latest_at(path)).find_map(Result::transpose)
        else {
            if history.records.is_empty() {
                return Err(records.none_yet(&history));
            }
            let error = Error::new(format!("the records have no change at {}", named.display()));
            return Err(error.hint("`fenced history` lists what they have"));
        };
        parts.push((record?.id.clone(), paths));
    }
    Ok((history, Selection::Parts(parts)))
}

fn locate(named: &Path, records: &Records, view: &View) -> Result<PathBuf> {
    let is_recorded = |path: &PathBuf| view.changes().iter().any(|change| change.bears_on(path));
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
    let is_whole =
        view.incompleteness().is_none() && exported.iter().all(|file| file.flaw.is_none());
    Ok(if is_whole { 0 } else { INCOMPLETE })
}

/// For a bare `undo`, which may not have picked the record that the user has in mind.
fn say_what_is_passed_over(view: &View, history: &History, records: &Records) {
    let later = history.later_destruction(view);
    for record in later.iter().rev().take(MOST_LATER) {
        let (id, command) = (&record.id, text::shorten(&record.head.command_line(), 50));
        let who = if record.head.is_snapshot() {
            "an edit after a snapshot".to_owned()
        } else {
            format!("`{command}`")
        };
        let name =
            record.summary.names.first().map(|name| records.path(name, record)).unwrap_or_default();
        let more = if record.summary.destroyed > 1 { " and more" } else { "" };
        text::say(&format!(
            "later, {who} deleted or overwrote {name}{more}; `fenced undo {id}` takes that record back"
        ));
    }
    if later.len() > MOST_LATER {
        text::say(&format!(
            "`fenced history` lists {} more such records",
            later.len() - MOST_LATER
        ));
    }
    let standing =
        history.records.iter().rfind(|at| at.was_announced() && history.is_standing_loss(at));
    if view.records.iter().all(|record| record.summary.loss.is_none())
        && let Some(Record { id, summary, .. }) = standing
        && let Some(loss) = &summary.loss
        && loss.not_kept < loss.files
    {
        let words = &loss.words;
        text::say(&format!(
            "this does not bring back {words}, which has changed since; `fenced undo {id} --force` does"
        ));
    }
}

/// An undo also bears on losses that it was not asked about, or that it goes back past.
/// `restored` is `None` unless all of the view has been undone.
fn review_losses(
    view: &View,
    history: &History,
    own: Option<&str>,
    restored: Option<&LostContents>,
    is_fenced: bool,
) {
    let since = view.records[0].head.started;
    let standing = |at: &&Record| at.head.started >= since && history.is_standing_loss(at);
    for record in history.records.iter().filter(standing) {
        if view.records.iter().all(|at| at.id != record.id) {
            if !is_fenced {
                restore::conclude(record, false, None, own);
            }
        } else if let Some(restored) = restored
            && view.records.len() > 1
            && let Some(loss) = &record.summary.loss
            && let Some(own) = View::of(record).ok().filter(|own| own.lacks_lost_content(restored))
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
        other.head.is_snapshot()
            && other.head.started > last.head.started
            && other.summary.counts.total() > 0
            && history.undone_by(&other.id).is_none()
    };
    if last.head.is_snapshot() && history.records.iter().any(is_later) {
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
    super::stdout::confirm("Go ahead?")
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
