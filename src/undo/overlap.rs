//! Lines up a snapshot's changes with those of the fenced runs that took place while it was open.
//!
//! Both have seen what those runs did. Only the snapshot has seen the edits before, between and after
//! them, so it knows a path's first and last states.

use std::collections::HashSet;
use std::path::PathBuf;

use super::records::Record;
use super::store::{After, Change, Content, Kept, Kind, Stamp, Time, change_at};
use super::versions;

/// A change, and the record that it is from.
type Found<'a> = (Change, &'a Record);

struct Timeline<'a> {
    snapshots: Vec<&'a Record>,
    from: Time,
    earlier: &'a [Change],
    runs_ended: Option<Time>,
    /// Folders that came or went at a time that is not known, with all that is in them.
    unknown_folders: HashSet<PathBuf>,
}

/// Prepares the changes of `records` for `versions::merge`. The states at `from` are wanted, and
/// `earlier` is what runs changed between the snapshot before that and then.
///
/// Also returns whether one of those states is not known, since it lies between two snapshots.
pub fn line_up(
    mut found: Vec<Found>,
    records: &[&Record],
    from: Time,
    earlier: &[Change],
) -> (Vec<Change>, bool) {
    let (snapshots, runs): (Vec<&Record>, Vec<_>) =
        records.iter().partition(|at| at.head.is_users_snapshot());
    if snapshots.is_empty() {
        return (found.into_iter().map(|(change, _)| change).collect(), false);
    }
    let runs_ended = runs.iter().map(|run| run.summary.finalized).max();
    let mut timeline =
        Timeline { snapshots, from, earlier, runs_ended, unknown_folders: HashSet::new() };
    found.sort_by(|(one, _), (other, _)| {
        (one.path.as_os_str(), one.started).cmp(&(other.path.as_os_str(), other.started))
    });
    let (mut all, mut found, mut has_unknown) = (Vec::new(), found.into_iter().peekable(), false);
    while let Some(first) = found.next() {
        let mut at_path = vec![first];
        while let Some(next) = found.next_if(|(next, _)| next.path == at_path[0].0.path) {
            at_path.push(next);
        }
        let (mut changes, is_unknown) = timeline.line_up(at_path);
        has_unknown |= is_unknown && spare(&mut changes);
        all.extend(changes);
    }
    (all, has_unknown)
}

impl Timeline<'_> {
    /// For the changes at one path, which are not none.
    fn line_up(&mut self, found: Vec<Found>) -> (Vec<Change>, bool) {
        let (from, earlier) = (self.from, change_at(self.earlier, &found[0].0.path));
        let (mut scanned, by_runs): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|(_, record)| record.head.is_users_snapshot());
        let mut is_unknown = false;
        scanned.retain(|(whole, of)| {
            let has_parts = by_runs.iter().any(|(part, _)| part.ended < of.summary.finalized);
            if of.head.started >= from || has_parts {
                return true;
            }
            is_unknown = !self.was_over(whole, of, earlier);
            let has_moved =
                whole.kind() == Kind::Folder && (whole.is_created() || whole.is_deleted());
            self.unknown_folders.extend((is_unknown && has_moved).then(|| whole.path.clone()));
            is_unknown
        });
        let (mut changes, mut previous, mut is_transient) = (Vec::new(), None, false);
        for (mut part, _) in by_runs {
            let Some(Record { id, head, summary, .. }) = self.open_during(&part) else {
                changes.push(part);
                continue;
            };
            let mut whole = scanned.iter_mut().find(|(_, of)| of.id == *id).map(|(whole, _)| whole);
            if previous.replace(id) != Some(id) {
                let would_have_seen = || !summary.is_incomplete && head.scans(&part.path);
                let is_covered =
                    part.started > head.started && (whole.is_some() || would_have_seen());
                // The path ended as it began, as when a file is made outside and a run deletes it.
                is_transient = is_covered && whole.is_none() && head.started >= from;
                if head.started < from {
                    is_unknown = is_covered
                        && !has_left(earlier, part.before.as_ref())
                        && !starts_at(from, &part, whole.as_deref());
                }
                if let Some(whole) = whole.as_deref_mut().filter(|_| is_covered) {
                    take_first_state(&mut part, whole, head.started >= from || is_unknown);
                }
            }
            if let Some(whole) = whole {
                whole.started = whole.started.max(part.started.next());
            }
            changes.extend((!is_transient).then_some(part));
        }
        changes.extend(scanned.into_iter().map(|(whole, _)| whole));
        changes.sort_by_key(|change| change.started);
        // An edit between two changes is no reason to leave the path, since it is being undone too.
        for change in changes.iter_mut().rev().skip(1).filter(|at| self.open_during(at).is_some()) {
            change.after = After::Hidden;
        }
        (changes, is_unknown)
    }

    fn open_during(&self, change: &Change) -> Option<&Record> {
        let is_open =
            |at: &&Record| (at.head.started..at.summary.finalized).contains(&change.ended);
        self.snapshots.iter().copied().find(is_open)
    }

    /// Whether a snapshot's change was over by `from`. Its own time is a guess: a folder's moves with
    /// each file in it, and a file's stays when its folder is renamed.
    fn was_over(&self, whole: &Change, of: &Record, earlier: Option<&Change>) -> bool {
        let has_moved = whole.path.ancestors().any(|above| self.unknown_folders.contains(above));
        let was_made = |at: &Stamp| {
            at.kind == Kind::Folder
                && at.id.born.is_some_and(|born| (of.head.run..self.from).contains(&born))
        };
        // A run's git writes the index anew even where it stages nothing.
        let is_refreshed = whole.staged.is_some()
            && (Some(whole.ended) <= self.runs_ended
                || earlier.is_some_and(|at| at.staged == whole.staged));
        whole.ended < self.from && !has_moved
            || has_left(earlier, whole.after())
            || is_refreshed
            || whole.is_created() && whole.after().is_some_and(was_made)
    }
}

fn has_left(change: Option<&Change>, state: Option<&Stamp>) -> bool {
    change.is_some_and(|change| versions::is_alike(change.after(), state))
}

/// Whether a run found the path as it was at `time`. `whole` is the snapshot's change to it.
fn starts_at(time: Time, part: &Change, whole: Option<&Change>) -> bool {
    match part.before {
        None => whole.is_some_and(Change::is_created),
        // These get a new time with no change of their own, the index from any `git status`.
        Some(before) if before.kind == Kind::Folder || part.staged.is_some() => true,
        Some(before) => {
            // A run that only sets a file's mode or time keeps no copy of it.
            let needs_no_copy = |whole: &Change| {
                whole.before.is_some_and(|at| at.lives_on_in(&before))
                    || has_left(Some(part), whole.after())
            };
            before.changed <= time
                && (part.kept.content != Content::None || whole.is_none_or(needs_no_copy))
        }
    }
}

/// Gives a run's change the snapshot's copy if that is of the same file, or if it `goes_back` there.
fn take_first_state(part: &mut Change, whole: &mut Change, goes_back: bool) {
    let is_same = whole.before.zip(part.before).is_some_and(|(one, two)| one.lives_on_in(&two));
    if if is_same { whole.kept.is_stored() } else { goes_back } {
        part.kept = whole.kept.clone();
    }
    if goes_back {
        part.before = whole.before;
    } else if !is_same {
        // Merging must not take this for a copy of what the run found.
        whole.kept = Kept::default();
    }
}

/// Keeps undo from replacing what is at a path with a state that may be too old. What is gone still
/// comes back. Returns whether the changes come to anything.
fn spare(changes: &mut [Change]) -> bool {
    let has_existed = changes.first().is_some_and(|first| first.before.is_some());
    let Some(last) = changes.last_mut() else { return false };
    let after = last.after().copied().filter(|_| last.path.symlink_metadata().is_ok());
    if after.is_some() {
        last.after = After::Later(after);
    }
    has_existed || after.is_some()
}
