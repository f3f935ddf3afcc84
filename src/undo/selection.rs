//! Which stretch of the log a user means.

use std::path::{Path, PathBuf};

use super::history::History;
use super::log::Change;
use super::records::Record;
use super::store::Time;
use super::summary::repeats_an_undo;
use super::view::{TICK, View};
use crate::error::{Error, Result};

/// A stretch of the log, named in a way that stays valid when the history is read again.
#[derive(Clone)]
pub enum Selection {
    /// Records that the user has named.
    Named(Vec<String>),
    /// A record that was picked for the user. What an undo did while it was open is left out.
    Picked(String),
    Since(Time),
    /// The work of the agent's session with this id. With `takes_shared`, also where others changed a path in between.
    Session {
        id: String,
        takes_shared: bool,
    },
    /// Of each of these records, the changes at its own paths.
    Parts(Vec<(String, Vec<PathBuf>)>),
}

impl History {
    /// `None` if `Since` names a time after every change.
    pub fn view(&self, selection: &Selection) -> Result<Option<View>> {
        let view = match selection {
            Selection::Named(ids) => Some(View::of_all(&self.in_order(ids.iter())?)?),
            Selection::Picked(id) => Some(picked(self.get(id)?)?),
            Selection::Since(time) => {
                self.refuse_damage_since(*time)?;
                View::since(&self.records.iter().collect::<Vec<_>>(), *time)?
            }
            Selection::Session { id, takes_shared } => self.view_of_session(id, *takes_shared)?,
            Selection::Parts(parts) => {
                let is_chosen = |record: &Record, change: &Change| {
                    let names = |is_own: bool| {
                        let of_records =
                            parts.iter().filter(|(id, _)| (*id == record.id) == is_own);
                        of_records.flat_map(|(_, paths)| paths).any(|path| change.bears_on(path))
                    };
                    names(true) || !names(false)
                };
                Some(View::of_parts(&self.in_order(parts.iter().map(|(id, _)| id))?, is_chosen)?)
            }
        };
        let Some(view) = view else { return Ok(None) };
        let is_settled = |at: &&Record| at.head.is_undo() || self.undone_by(&at.id).is_some();
        let span = |record: &Record| record.head.started.before(TICK)..=record.summary.checked;
        let recorded =
            self.records.iter().filter(is_settled).chain(&view.records).map(span).collect();
        Ok(Some(View { recorded, ..view }))
    }

    /// The latest record that changed something at or below `path`.
    pub fn latest_at(&self, path: &Path) -> Result<Option<&Record>> {
        let mut undo = None;
        for record in self.records.iter().rev() {
            let is_own =
                |change: &Change| change.bears_on(path) && !repeats_an_undo(&record.head, change);
            if record.difference()?.changes.iter().any(is_own) {
                self.refuse_damage_since(record.head.started)?;
                // Prefer a record that is no undo, so that asking twice does not destroy the restored file again.
                if !record.head.is_undo() {
                    return Ok(Some(record));
                }
                undo.get_or_insert(record);
            }
        }
        Ok(undo)
    }

    /// What a bare `undo` takes: the records of an unfinished undo, the latest loss that is still lost, or else the
    /// latest change.
    pub fn latest(&self) -> Result<Option<Selection>> {
        if let Some(ids) = self.target_of_unfinished_undo() {
            return Ok(Some(Selection::Named(ids)));
        }
        let record = match self.latest_loss() {
            Some(loss) => Some(loss),
            None => self.latest_change()?,
        };
        self.refuse_damage_since(record.map_or(Time::default(), |record| record.head.started))?;
        Ok(record.map(|record| {
            // git can take several steps to rewrite a history.
            if record.summary.loss.as_ref().is_some_and(|loss| loss.is_rewritten_history)
                && !record.head.is_snapshot()
            {
                let is_rest = |at: &&Record| {
                    at.head.job == record.head.job
                        && at.head.started >= record.head.started
                        && !at.head.is_undo()
                };
                return Selection::Named(
                    self.records.iter().filter(is_rest).map(|at| at.id.clone()).collect(),
                );
            }
            Selection::Picked(record.id.clone())
        }))
    }

    /// The undos of these records that were killed half way, and have not been taken back.
    pub fn interrupted_undos(&self, of: &[Record]) -> Vec<String> {
        let mut ids: Vec<_> = of.iter().map(|record| &record.id).collect();
        let mut interrupted = Vec::new();
        for undo in self.records.iter().filter(|record| record.summary.was_interrupted) {
            if undo.head.undoes().iter().any(|id| ids.contains(&id))
                && self.undone_by(&undo.id).is_none()
            {
                ids.push(&undo.id);
                interrupted.push(undo.id.clone());
            }
        }
        interrupted
    }

    /// The records after a view that deleted or overwrote something, and have not been undone.
    pub fn later_destruction(&self, view: &View) -> Vec<&Record> {
        let later = self.records.iter().skip_while(|record| record.id != view.last().id).skip(1);
        let destroys = |record: &&Record| {
            !record.head.is_undo()
                && (record.summary.destroyed > 0 || self.is_standing_loss(record))
                && self.undone_by(&record.id).is_none()
        };
        later.filter(destroys).collect()
    }

    fn in_order<'a>(&self, ids: impl Iterator<Item = &'a String>) -> Result<Vec<&Record>> {
        let mut records = ids.map(|id| self.get(id)).collect::<Result<Vec<_>>>()?;
        records
            .sort_by_key(|record| (record.head.started, record.summary.loss.is_some(), &record.id));
        records.dedup_by_key(|record| &record.id);
        Ok(records)
    }

    fn target_of_unfinished_undo(&self) -> Option<Vec<String>> {
        let is_interrupted = |undo: &Record| undo.head.is_undo() && undo.summary.was_interrupted;
        let targets = |undo: &Record| -> Vec<&Record> {
            undo.head.undoes().iter().filter_map(|id| self.get(id).ok()).collect()
        };
        // The next undo starts by taking an interrupted one back, and can be killed just after that.
        let only_prepares = |undo: &Record| {
            let targets = targets(undo);
            !targets.is_empty() && targets.into_iter().all(is_interrupted)
        };
        let mut undo =
            self.records.iter().rfind(|record| !is_blank(record) || record.head.is_undo())?;
        if !(is_interrupted(undo) || only_prepares(undo) || undo.is_open() && undo.head.is_undo()) {
            return None;
        }
        while only_prepares(undo) {
            undo =
                targets(undo).into_iter().find(|target| target.head.started < undo.head.started)?;
        }
        let ids: Vec<_> = targets(undo).into_iter().map(|record| record.id.clone()).collect();
        (!ids.is_empty()).then_some(ids)
    }

    fn latest_loss(&self) -> Option<&Record> {
        let newest = self.records.iter().rfind(|at| !at.head.is_undo() && !is_blank(at))?;
        self.records.iter().rev().filter(|record| self.is_standing_loss(record)).find(|record| {
            // A loss between two snapshots was probably deliberate, unless it is in the newest record.
            let is_meant = record.was_announced() || record.id == newest.id;
            // A damaged record is skipped here. It is reported when it is the latest, or when the user names it.
            let is_recoverable =
                || picked(record).is_ok_and(|view| view.has_recoverable(|at| at.is_lost));
            is_meant && (newest.head.job == record.head.job || is_recoverable())
        })
    }

    fn latest_change(&self) -> Result<Option<&Record>> {
        let mut records: Vec<_> = self.records.iter().filter(|record| !is_blank(record)).collect();
        // A scanned run's record starts with its last scan, which may be long before its changes.
        records.sort_by_key(|Record { head, summary, .. }| {
            let is_scanned_run = head.is_scan() && !head.is_snapshot() && !head.is_undo();
            if is_scanned_run { summary.ended } else { head.started }
        });
        for record in records.into_iter().rev() {
            if record.head.is_undo() {
                let undone: Vec<_> =
                    record.head.undoes().iter().filter_map(|id| self.get(id).ok()).collect();
                let was_open =
                    |at: &&Record| at.is_open() || at.summary.checked > record.head.started;
                let was_destruction =
                    |at: &&Record| at.summary.loss.is_some() || at.summary.counts.only_deleted();
                if let Some(rest) = self.more_deletions_of(&undone)? {
                    return Ok(Some(rest));
                } else if let Some(open) = undone.iter().copied().rfind(was_open) {
                    // A record that was open during the undo no longer shows the undone part, perhaps a loss.
                    return Ok(Some(open));
                } else if undone.is_empty() {
                    return Err(Error::new(
                        "the latest change is an undo, whose records have gone",
                    )
                    .hint(format!("to take it back: fenced undo {}", record.id)));
                } else if undone.iter().any(was_destruction)
                    || record.summary.was_interrupted
                    || undone.iter().all(|at| at.head.is_undo() && at.summary.was_interrupted)
                {
                    // Running `undo` twice must not delete everything again.
                    continue;
                }
            }
            let view = picked(record)?;
            if record.summary.is_incomplete
                || view.changes().iter().any(|at| view.is_undone_by_default(at))
            {
                return Ok(Some(record));
            }
        }
        Ok(self.records.last())
    }

    /// What the same run deleted earlier than these records, and is still gone.
    fn more_deletions_of(&self, undone: &[&Record]) -> Result<Option<&Record>> {
        let Some(first) = undone.first() else { return Ok(None) };
        for record in self.records.iter().rev() {
            if record.head.run == first.head.run
                && record.head.started < first.head.started
                && !record.head.is_undo()
                && record.summary.counts.only_deleted()
                && self.undone_by(&record.id).is_none()
                && View::of(record)?.has_recoverable(Change::is_deleted)
            {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Fails if a record from `time` on is damaged, since that may be the record that the user means.
    fn refuse_damage_since(&self, time: Time) -> Result<()> {
        let is_newer =
            |folder: &Path| Time::of_file(folder).is_some_and(|written| time.since(written) < TICK);
        let Some(damaged) = self.damaged.iter().find(|damaged| is_newer(&damaged.folder)) else {
            return Ok(());
        };
        let mut hint = "name another record from `fenced history`".to_owned();
        if !damaged.is_busy {
            hint += &format!(", or give this one up: fenced prune {} --apply", damaged.id());
        }
        Err(Error::new(damaged.error().message).hint(hint))
    }
}

fn picked(record: &Record) -> Result<View> {
    if !record.head.is_snapshot() {
        return View::of(record);
    }
    View::of_parts(&[record], |record, change| !repeats_an_undo(&record.head, change))
}

/// A snapshot after which nothing has changed.
fn is_blank(record: &Record) -> bool {
    record.summary.counts.total() == 0 && !record.summary.is_incomplete
}
