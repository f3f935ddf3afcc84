//! A view of the log: some records, merged into one change for each path. This is what is undone.

use std::collections::HashSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::history::History;
use super::records::Record;
use super::restore::is_back;
use super::store::{After, Change, Content, Head, Kind, Origin, Time};
use super::tree::Tree;
use super::{git, overlap, versions};
use crate::error::{Error, Result};
use crate::text;

/// Deletions of one run that follow each other this closely are one loss.
const ONE_LOSS: Duration = Duration::from_secs(60);

pub struct View {
    /// Oldest first, and never empty.
    pub records: Vec<Record>,
    /// Sorted by path.
    pub changes: Vec<Change>,
    /// The ids of records whose earlier changes lie before the view.
    pub partial: Vec<String>,
    /// Why changes are missing from it, if some are.
    pub gap: Option<String>,
}

impl View {
    pub fn of(record: &Record) -> Result<Self> {
        Ok(Self {
            changes: record.changes()?,
            records: vec![record.clone()],
            partial: Vec::new(),
            gap: None,
        })
    }

    /// For a record that the user did not name: taking back an undo would destroy what it restored.
    fn without_undos(record: &Record) -> Result<Self> {
        let mut view = Self::of(record)?;
        view.changes.retain(|change| !record.head.repeats_an_undo(change));
        Ok(view)
    }

    pub fn with_gap(self, gap: Option<String>) -> Self {
        Self { gap: gap.or(self.gap), ..self }
    }

    /// The oldest record, apart from a snapshot that was open already when the view starts.
    pub fn first(&self) -> &Record {
        let is_own = |at: &&Record| !(at.head.is_users_snapshot() && self.partial.contains(&at.id));
        self.records.iter().find(is_own).unwrap_or(self.last())
    }

    /// The record that names the view, and its head.
    pub fn last(&self) -> &Record {
        &self.records[self.records.len() - 1]
    }

    pub fn head(&self) -> &Head {
        &self.last().head
    }

    /// Why not all that changed is known, if it is not.
    pub fn incompleteness(&self) -> Option<String> {
        let damaged = self.records.iter().find(|record| record.summary.is_incomplete);
        self.gap.clone().or(damaged.map(|at| {
            format!(
                "the record {} is damaged or met a full disk, so some of its changes are not known",
                at.id
            )
        }))
    }

    /// Rewinding an agent's state would also rewind its conversation and its login.
    pub fn is_undone_by_default(&self, change: &Change) -> bool {
        !change.is_in_temp()
            && (!self.head().is_state(&change.path)
                || change.is_deleted() && self.records.iter().any(|at| at.summary.loss.is_some()))
    }

    /// Whether an undo without `--force` would bring back something that `counts`.
    pub fn has_recoverable(&self, counts: impl Fn(&Change) -> bool) -> bool {
        let mut tree = Tree::telling_apart(self.changes.iter().map(|at| &*at.path));
        let candidates =
            self.changes.iter().filter(|at| counts(at) && self.is_undone_by_default(at));
        let is_kept =
            |at: &&Change| at.kept.is_stored() || matches!(at.kept.content, Content::Moved(_));
        candidates.filter(is_kept).any(|change| match (tree.stamp(&change.path), change.after) {
            (None, _) => true,
            (Some(now), After::Seen(Some(after))) => {
                after.resembles(&now) && !is_back(change, &now)
            }
            (Some(now), _) => now.size == 0 && change.before.is_some_and(|before| before.size > 0),
        })
    }

    /// Whether every lost file that was kept has its content again.
    pub fn is_recovered(&self) -> bool {
        let mut tree = Tree::default();
        let mut lost =
            self.changes.iter().filter(|at| at.is_lost && at.kept.is_stored()).peekable();
        lost.peek().is_some()
            && lost.all(|at| tree.stamp(&at.path).is_some_and(|now| is_back(at, &now)))
    }

    /// Whether a lost file that an undo would bring back does not have its content again.
    pub fn lacks_lost_content(&self) -> bool {
        let mut tree = Tree::default();
        let is_wanted =
            |at: &&Change| at.is_lost && at.kept.is_stored() && self.is_undone_by_default(at);
        !self.changes.iter().filter(is_wanted).all(|change| {
            tree.stamp(&change.path).is_some_and(|now| {
                change.before.is_some_and(|before| before.is_unwritten_in(&now))
                    || is_back(change, &now)
            })
        })
    }

    fn only_deletes(&self) -> bool {
        self.changes.iter().all(|at| at.is_deleted())
            && self.changes.iter().any(|at| !at.is_in_temp())
    }
}

impl History {
    /// Everything from `time` on. `None` if nothing has changed since.
    pub fn since(&self, time: Time) -> Result<Option<View>> {
        let is_later = |record: &&Record| {
            record.summary.ended >= time || record.is_open() || record.summary.finalized >= time
        };
        self.refuse_damage_since(time)?;
        let (mut records, mut has_changed) = (Vec::new(), false);
        for record in self.records.iter().filter(is_later) {
            let is_part =
                record.summary.is_incomplete || record.changes()?.iter().any(|at| at.ended >= time);
            // A snapshot with no changes says that those of the runs after it came to nothing.
            records.extend((is_part || record.head.is_users_snapshot()).then_some(record));
            has_changed |= is_part;
        }
        has_changed.then(|| self.merged(&records, time)).transpose()
    }

    /// A record, and all after it.
    pub fn starting_with(&self, first: &Record) -> Result<View> {
        self.refuse_damage_since(first.head.started)?;
        let from = first.head.started;
        let is_later = |at: &&Record| {
            // A snapshot that was open then has the later edits outside the fence.
            let was_open = at.head.is_users_snapshot() && at.summary.finalized > from;
            at.id == first.id || at.head.started > from || was_open
        };
        self.merged(&self.records.iter().filter(is_later).collect::<Vec<_>>(), from)
    }

    /// The latest record that changed something at or below `path`.
    pub fn latest_at(&self, path: &Path) -> Result<Option<&Record>> {
        let mut undo = None;
        for record in self.records.iter().rev() {
            let is_own =
                |at: &Change| at.path.starts_with(path) && !record.head.repeats_an_undo(at);
            if record.changes()?.iter().any(is_own) {
                self.refuse_damage_since(record.head.started)?;
                // Asking twice must not destroy it again.
                if !record.head.is_undo() {
                    return Ok(Some(record));
                }
                undo.get_or_insert(record);
            }
        }
        Ok(undo)
    }

    /// Each record's changes at its own paths. Not empty.
    pub fn view_of_parts(&self, mut parts: Vec<(&Record, Vec<PathBuf>)>) -> Result<View> {
        parts.sort_by_key(|(record, _)| record.head.started);
        let (mut records, mut changes) = (Vec::<Record>::new(), Vec::new());
        for (record, _) in &parts {
            if records.last().is_some_and(|last| last.id == record.id) {
                continue;
            }
            let names = |is_own: bool, change: &Change| {
                let mut paths = parts
                    .iter()
                    .filter(|(other, _)| (other.id == record.id) == is_own)
                    .flat_map(|at| &at.1);
                paths.any(|path| change.path.starts_with(path))
            };
            changes.extend(
                record.changes()?.into_iter().filter(|at| names(true, at) || !names(false, at)),
            );
            records.push((*record).clone());
        }
        Ok(View { records, changes: versions::merge(changes), partial: Vec::new(), gap: None })
    }

    /// What a bare `undo` takes: the latest loss that is still lost, and else the latest change.
    pub fn latest(&self) -> Result<Option<View>> {
        let chosen = match self.interrupted_undo() {
            Some(records) => Some(self.merged(&records, Time::default())?),
            None => {
                self.latest_loss()?.map_or_else(|| self.latest_change(), |loss| Ok(Some(loss)))?
            }
        };
        self.refuse_damage_since(chosen.as_ref().map_or(Time::default(), |at| at.head().started))?;
        Ok(chosen)
    }

    /// Whether an undo of this record was killed half way.
    pub fn was_undo_interrupted(&self, id: &str) -> bool {
        self.records.iter().any(|record| {
            let is_undo =
                matches!(&record.head.origin, Origin::Undo(of) if of.iter().any(|at| at == id));
            is_undo && record.summary.was_interrupted
        })
    }

    fn interrupted_undo(&self) -> Option<Vec<&Record>> {
        let last = self.records.last().filter(|last| last.summary.was_interrupted)?;
        let Origin::Undo(of) = &last.head.origin else { return None };
        let records: Vec<_> =
            self.records.iter().filter(|record| of.contains(&record.id)).collect();
        (!records.is_empty()).then_some(records)
    }

    fn latest_loss(&self) -> Result<Option<View>> {
        let newest = self.records.iter().rposition(|at| !at.head.is_undo() && !is_blank(at));
        for (index, record) in self.records.iter().enumerate().rev() {
            // Between the user's own snapshots, an older loss is likely to be meant.
            if !self.is_standing_loss(record) || !record.was_announced() && Some(index) != newest {
                continue;
            }
            // One whose changes are damaged is reported when it is the latest, or is named.
            let Ok(view) = View::without_undos(record) else { continue };
            let is_latest =
                self.records.last().is_some_and(|last| last.head.run == record.head.run);
            if is_latest || view.has_recoverable(|change| change.is_lost) {
                return self.whole_loss(index, view).map(Some);
            }
        }
        Ok(None)
    }

    fn latest_change(&self) -> Result<Option<View>> {
        for (index, record) in self.records.iter().enumerate().rev().filter(|(_, at)| !is_blank(at))
        {
            if let Origin::Undo(of) = &record.head.origin {
                let undone: Vec<_> = self.records.iter().filter(|at| of.contains(&at.id)).collect();
                let was_open = |at: &&Record| at.summary.finalized > record.head.started;
                if let Some(rest) = self.more_deletions_of(&undone)? {
                    return Ok(Some(rest));
                } else if let Some(open) = undone.iter().copied().rfind(was_open) {
                    // It no longer shows what was undone, which may have been a loss.
                    return View::without_undos(open).map(Some);
                } else if undone.is_empty() {
                    return Ok(Some(View { changes: Vec::new(), ..View::of(record)? }));
                } else if undone
                    .iter()
                    .any(|at| at.summary.loss.is_some() || at.summary.counts.only_deleted())
                {
                    // Running `undo` twice must not delete everything again.
                    continue;
                }
            }
            let view = View::without_undos(record)?;
            let matters = |at: &Change| view.is_undone_by_default(at) && !git::is_refresh(at);
            if record.summary.is_incomplete || view.changes.iter().any(matters) {
                return if view.only_deletes() { self.whole_loss(index, view) } else { Ok(view) }
                    .map(Some);
            }
        }
        self.records.last().map(View::without_undos).transpose()
    }

    /// What the same run deleted earlier than these records, and is still gone.
    fn more_deletions_of(&self, undone: &[&Record]) -> Result<Option<View>> {
        let Some(first) = undone.first() else { return Ok(None) };
        for (index, record) in self.records.iter().enumerate().rev() {
            let is_earlier =
                record.head.run == first.head.run && record.head.started < first.head.started;
            if is_earlier
                && !record.head.is_undo()
                && record.summary.counts.deleted > 0
                && self.undone_by(&record.id).is_none()
            {
                let view = View::of(record)?;
                if view.has_recoverable(Change::is_deleted) {
                    return self.whole_loss(index, view).map(Some);
                }
            }
        }
        Ok(None)
    }

    /// Adds the records of the same run that carry on the same loss.
    fn whole_loss(&self, index: usize, view: View) -> Result<View> {
        let anchor = &self.records[index];
        if anchor.head.is_undo() {
            return Ok(view);
        } else if anchor.summary.loss.as_ref().is_some_and(|loss| loss.is_rewritten_history) {
            let of_run = self.records[index..].iter().filter(|at| at.head.run == anchor.head.run);
            return self.merged(
                &of_run.filter(|at| !at.head.is_undo()).collect::<Vec<_>>(),
                Time::default(),
            );
        }
        let files = |view: &View| -> Vec<PathBuf> {
            view.changes
                .iter()
                .filter(|at| at.kind() != Kind::Folder)
                .map(|at| at.path.clone())
                .collect()
        };
        let (mut chain, mut paths): (_, HashSet<_>) =
            (vec![anchor], files(&view).into_iter().collect());
        let (earlier, later) =
            (self.records[..index].iter().rev(), self.records[index + 1..].iter());
        for side in [&mut { earlier } as &mut dyn Iterator<Item = &Record>, &mut { later }] {
            let mut edge = anchor;
            for record in side.filter(|at| at.head.run == anchor.head.run && !at.head.is_undo()) {
                let gap = edge
                    .head
                    .started
                    .since(record.summary.ended)
                    .max(record.head.started.since(edge.summary.ended));
                if gap > ONE_LOSS {
                    break;
                }
                let is_lost = self.is_standing_loss(record)
                    || record.summary.counts.only_deleted() && self.undone_by(&record.id).is_none();
                let Some(other) = is_lost.then(|| View::of(record)).transpose()? else { continue };
                // A file that was lost twice has two contents, and the later one is wanted.
                if !files(&other).into_iter().all(|path| paths.insert(path)) {
                    break;
                } else if other.has_recoverable(|at| at.is_lost || at.is_deleted()) {
                    chain.push(record);
                    edge = record;
                }
            }
        }
        chain.sort_by_key(|record| record.head.started);
        if chain.len() == 1 { Ok(view) } else { self.merged(&chain, Time::default()) }
    }

    /// The changes of `records`, `from` a time on.
    fn merged(&self, records: &[&Record], from: Time) -> Result<View> {
        let (mut changes, mut partial, mut sources) = (Vec::new(), Vec::new(), Vec::new());
        let older = records.iter().find(|at| at.head.started < from && at.head.is_users_snapshot());
        for &record in records {
            let all = record.changes()?;
            // File times are too coarse to say which of a snapshot's changes are a later run's.
            let is_older = older.is_some_and(|at| at.id == record.id);
            let is_wanted =
                |change: &Change| is_older || record.head.started >= from || change.ended >= from;
            partial.extend((is_older || !all.iter().all(is_wanted)).then(|| record.id.clone()));
            changes.extend(all.into_iter().filter(is_wanted));
            sources.resize(changes.len(), record);
        }
        versions::follow_renames(&mut changes);
        let found = changes.into_iter().zip(sources).collect();
        let earlier =
            older.map(|at| self.changes_by_runs(at.head.started..from)).unwrap_or_default();
        let (changes, has_unknown) = overlap::line_up(found, records, from, &earlier);
        let gap = older.filter(|_| has_unknown).map(|Record { id, head, .. }| {
            format!(
                "what was edited outside the fence is known only as it was {}; `fenced undo --since {id}` goes back to that snapshot",
                text::ago(head.started.age())
            )
        });
        let records = records.iter().copied().cloned().collect();
        Ok(View { changes: versions::merge(changes), records, partial, gap })
    }

    fn changes_by_runs(&self, time: Range<Time>) -> Vec<Change> {
        let is_during = |at: &&Record| {
            !at.head.is_users_snapshot()
                && at.head.started < time.end
                && at.summary.ended >= time.start
        };
        let changes =
            self.records.iter().filter(is_during).flat_map(|at| at.changes().unwrap_or_default());
        versions::merge(changes.filter(|change| time.contains(&change.ended)).collect())
    }

    /// A damaged record may be the very one that is meant.
    fn refuse_damage_since(&self, time: Time) -> Result<()> {
        let written =
            |folder: &Path| folder.metadata().and_then(|found| found.modified()).map(Time::from);
        let newer = self
            .damaged
            .iter()
            .find(|at| written(&at.folder).is_ok_and(|at| time.since(at).as_millis() < 20));
        newer.map_or(Ok(()), |damaged| {
            let Error { message, .. } = damaged.error();
            let id = damaged.id();
            Err(Error::new(message).hint(format!(
                "name another record from `fenced history`, or give this one up: fenced prune {id} --apply"
            )))
        })
    }
}

/// A snapshot after which nothing has changed.
fn is_blank(record: &Record) -> bool {
    record.summary.counts.total() == 0 && !record.summary.is_incomplete
}
