//! A stretch of the log, and the difference between its two ends. This is what is shown and undone.

use std::collections::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::path::Path;
use std::time::Duration;

use super::disk::Disk;
use super::log::{Change, Difference, Digest, Entry, Moment, Observation};
use super::records::{Record, RecordLog};
use super::store::{FileId, Head, Sum, Time};
use super::summary::is_back;
use crate::error::Result;
use crate::text;

/// File times lag the clock by up to this much.
pub const TICK: Duration = Duration::from_millis(20);

pub struct View {
    /// Oldest first, and never empty.
    pub records: Vec<Record>,
    pub difference: Difference,
    /// The ids of the records that it has only a part of.
    pub partial: Vec<String>,
    /// Why changes are missing from it, if some are.
    pub gap: Option<String>,
    /// The moment at which it starts, if that lies within a record.
    pub since: Option<Time>,
    /// The spans of its own records, of all undos, and of the records that have been undone. A folder that
    /// was made in one of those stands for the folder that was deleted under its name.
    pub recorded: Vec<RangeInclusive<Time>>,
}

/// The lost files of a view. An undo of several records may bring one back under an earlier name.
#[derive(Default)]
pub struct LostContents(HashSet<(Option<FileId>, Option<Sum>)>);

impl LostContents {
    fn has(&self, change: &Change) -> bool {
        self.0.contains(&(change.id_before(), change.kept.sum()))
    }
}

impl View {
    pub fn of(record: &Record) -> Result<Self> {
        Self::of_all(&[record])
    }

    /// `records` is not empty.
    pub fn of_all(records: &[&Record]) -> Result<Self> {
        let mut log = RecordLog::default();
        for record in records {
            log.append(record.log()?);
        }
        Ok(Self::new(records, log, Vec::new()))
    }

    /// Of each record, the changes that `is_chosen` picks and those that belong with them.
    pub fn of_parts(
        records: &[&Record],
        is_chosen: impl Fn(&Record, &Change) -> bool,
    ) -> Result<Self> {
        let (mut log, mut partial) = (RecordLog::default(), Vec::new());
        for record in records {
            let (part, is_whole) = part_of(record, |change| is_chosen(record, change))?;
            partial.extend((!is_whole).then(|| record.id.clone()));
            log.append(part);
        }
        Ok(Self::new(records, log, partial))
    }

    /// Everything from `time` on. `records` are oldest first, and some may have ended before that.
    /// `None` if nothing has changed since.
    pub fn since(records: &[&Record], time: Time) -> Result<Option<Self>> {
        let (mut log, mut partial, mut taken) = (RecordLog::default(), Vec::new(), Vec::new());
        let spans = |record: &Record| {
            record.head.started < time && (record.is_open() || record.summary.checked > time)
        };
        for &record in records {
            if record.head.started >= time {
                log.append(record.log()?);
                taken.push(record);
            } else if spans(record) && !record.head.is_snapshot() {
                let (part, is_whole) = part_of(record, |change| change.ended > time)?;
                if !part.observations.is_empty() || record.summary.is_incomplete {
                    partial.extend((!is_whole).then(|| record.id.clone()));
                    log.append(part);
                    taken.push(record);
                }
            }
        }
        let mut gap = None;
        for &snapshot in records.iter().filter(|record| spans(record) && record.head.is_snapshot())
        {
            let (rest, has_unknown) = rest_of_snapshot(snapshot, records, &log.observations, time)?;
            if has_unknown {
                let (age, id) = (text::ago(snapshot.head.started.age()), &snapshot.id);
                gap = Some(format!(
                    "what was edited outside the fence is known only as it was {age}; \
                     `fenced undo --since {id}` goes back to that snapshot"
                ));
            }
            if !rest.is_empty() || snapshot.summary.is_incomplete {
                log.observations.extend(rest);
                partial.push(snapshot.id.clone());
                taken.insert(0, snapshot);
            }
        }
        let since = (!partial.is_empty()).then_some(time);
        Ok((!taken.is_empty()).then(|| Self { gap, since, ..Self::new(&taken, log, partial) }))
    }

    fn new(records: &[&Record], log: RecordLog, partial: Vec<String>) -> Self {
        let records = records.iter().copied().cloned().collect();
        Self {
            records,
            difference: log.into_difference(),
            partial,
            gap: None,
            since: None,
            recorded: Vec::new(),
        }
    }

    /// Sorted by path.
    pub fn changes(&self) -> &[Change] {
        &self.difference.changes
    }

    /// The oldest record, apart from a snapshot that was open already when the view starts.
    pub fn first(&self) -> &Record {
        let is_own = |at: &&Record| !(at.head.is_snapshot() && self.partial.contains(&at.id));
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
        self.gap.clone().or(damaged.map(|Record { id, .. }| {
            format!("the record {id} is damaged or met a full disk, so some of its changes are not known")
        }))
    }

    /// Rewinding an agent's state would also rewind its conversation and its login.
    pub fn is_undone_by_default(&self, change: &Change) -> bool {
        !self.head().is_state(&change.path)
            || self.head().is_undo()
            || change.is_deleted() && self.records.iter().any(|at| at.summary.loss.is_some())
    }

    /// Whether an undo without `--force` would bring back something that `counts`.
    pub fn has_recoverable(&self, counts: impl Fn(&Change) -> bool) -> bool {
        let mut disk = Disk::default();
        let candidates =
            self.changes().iter().filter(|at| counts(at) && self.is_undone_by_default(at));
        candidates.filter(|change| change.kept.is_stored()).any(|change| {
            let is_as_left = match (disk.stamp(&change.path), change.after) {
                (None, _) => true,
                (Some(now), Some(after)) => after.resembles(&now),
                (Some(now), None) => now.size == 0,
            };
            is_as_left && !is_back(change, &mut disk)
        })
    }

    /// Whether a lost file that an undo would bring back does not have its content again.
    pub fn lacks_lost_content(&self, restored: &LostContents) -> bool {
        let mut disk = Disk::default();
        !self.lost_changes().all(|change| restored.has(change) || is_back(change, &mut disk))
    }

    pub fn lost_contents(&self) -> LostContents {
        LostContents(self.lost_changes().map(|at| (at.id_before(), at.kept.sum())).collect())
    }

    fn lost_changes(&self) -> impl Iterator<Item = &Change> {
        let is_wanted =
            |at: &&Change| at.is_lost && at.kept.is_stored() && self.is_undone_by_default(at);
        self.changes().iter().filter(is_wanted)
    }
}

impl Change {
    /// Whether it is at or below `path`, or is the rename of a folder that holds `path`.
    pub fn bears_on(&self, path: &Path) -> bool {
        let is_moved_folder =
            self.renamed_to.is_some() && self.before.is_some_and(|at| at.is_folder());
        self.path.starts_with(path)
            || self.earlier_path().starts_with(path)
            || is_moved_folder && path.starts_with(self.earlier_path())
    }
}

/// The log of the chosen part of a record, and whether that part is the whole record.
fn part_of(record: &Record, is_chosen: impl Fn(&Change) -> bool) -> Result<(RecordLog, bool)> {
    let log = record.log()?;
    let (lost, difference) = (log.lost.clone(), log.into_difference());
    let part = difference.part(is_chosen);
    let is_whole = (0..difference.changes.len()).all(|index| part.has(index));
    let part = part.with_others(&difference, |other| is_whole && other.is_left_out);
    Ok((RecordLog { observations: difference.log_of(&part).collect(), lost }, is_whole))
}

/// What a snapshot that was open at `time` has seen since then. `later` is the log from then on.
///
/// A scan does not know when a path changed. Where nothing shows its state at `time`, the snapshot's
/// state stands in, and may only bring back what is gone. Also returns whether there is such a path.
fn rest_of_snapshot(
    snapshot: &Record,
    all: &[&Record],
    later: &[Observation],
    time: Time,
) -> Result<(Vec<Observation>, bool)> {
    let mut earlier_log = Vec::new();
    for record in all.iter().filter(|at| !at.head.is_snapshot() && at.head.started < time) {
        if record.summary.checked > snapshot.head.started {
            earlier_log.extend(record.log()?.observations);
        }
    }
    earlier_log.sort_by_key(|seen| seen.time);
    let is_over = |seen: &&Observation| seen.moment.last_call().is_some_and(|call| call <= time);
    let left: HashMap<&Entry, _> =
        earlier_log.iter().filter(is_over).map(|seen| (&seen.entry, seen)).collect();
    let mut found: HashMap<&Entry, &Observation> = HashMap::new();
    for seen in later.iter().filter(|seen| seen.moment == Moment::Before) {
        let known = found.entry(&seen.entry).or_insert(seen);
        *known = if seen.time < known.time { seen } else { *known };
    }
    let difference = snapshot.difference()?;
    let was_left_as = |change: &Change, state: &Observation| {
        left.get(&change.entry).is_some_and(|left| left.shows_same_as(state))
    };
    // Whether a run that came later found the entry as it was at `time`.
    let was_found = |change: &Change| {
        found.get(&change.entry).is_some_and(|seen| {
            let is_steady = matches!(seen.digest, Some(Digest::Staged(_)));
            let was_there =
                seen.file.map_or(change.is_created(), |at| at.is_folder() || at.changed <= time);
            is_steady
                || was_there
                || was_left_as(change, seen)
                || change.observations()[0].shows_same_as(seen)
        })
    };
    // With no time of birth, only a record that starts at `time` shows that a folder was there by then.
    let at_start =
        later.iter().filter(|seen| seen.moment == Moment::Context && seen.time.since(time) < TICK);
    let at_start: HashSet<_> =
        at_start.map(|seen| (&seen.entry, seen.file.map(|file| file.id))).collect();
    let is_unknown = |change: &Change| {
        let is_refreshed = matches!(change.digest_after, Some(Digest::Staged(_)));
        let is_over = change.ended <= time
            || was_left_as(change, &change.observations()[1])
            || at_start.contains(&(&change.entry, change.id_after()));
        if found.contains_key(&change.entry) {
            !was_found(change)
        } else {
            !is_over && !is_refreshed
        }
    };
    let (unknown, mut has_unknown) = (difference.part(is_unknown), false);
    let mut rest: Vec<_> = difference.log_of(&unknown).collect();
    let renamed = difference.changes.iter().filter(|change| change.renamed_to.is_some());
    let renamed: HashSet<_> = renamed.filter_map(Change::id_before).collect();
    for seen in &mut rest {
        has_unknown |= seen.moment == Moment::Before;
        // Renaming a file back replaces nothing.
        if let (Moment::After(call), Some(file)) = (seen.moment, seen.file)
            && !renamed.contains(&file.id)
        {
            seen.moment = Moment::Disturbed(call);
        }
    }
    // The snapshot still covers the edits that were made to the other entries after those runs.
    for (_, change) in
        difference.all().enumerate().filter(|(index, at)| !unknown.has(*index) && was_found(at))
    {
        let [own_before, after] = change.observations();
        let mut before = Observation { time, ..found[&change.entry].clone() };
        if !before.kept.is_observed()
            && before.file.zip(change.before).is_some_and(|(one, two)| one.lives_on_in(&two))
        {
            before.kept = own_before.kept;
        }
        rest.extend([before, after]);
    }
    Ok((rest, has_unknown))
}
