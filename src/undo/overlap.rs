//! Lines up a snapshot's changes with those of the fenced runs that took place while it was open.
//!
//! Both have seen what those runs did. Only the snapshot has seen the edits before, between and after
//! them, so it knows a path's first and last states.

use std::path::Path;

use super::records::Record;
use super::store::{After, Change, Content, Head, Kind, Stamp, Time, change_at};
use super::versions;
use crate::config::{CACHE_TAG, is_skipped};

/// A change, and the record that it is from.
type Found<'a> = (Change, &'a Record);

/// Prepares the changes of `records` for `versions::merge`. The states at `from` are wanted, and
/// `earlier` is what runs changed between the snapshot before that and then.
///
/// Also returns whether one of those is not known, since it lies between two snapshots.
pub fn line_up(
    mut found: Vec<Found>,
    records: &[&Record],
    from: Time,
    earlier: &[Change],
) -> (Vec<Change>, bool) {
    let snapshots: Vec<_> =
        records.iter().copied().filter(|at| at.head.is_users_snapshot()).collect();
    if snapshots.is_empty() {
        return (found.into_iter().map(|(change, _)| change).collect(), false);
    }
    found.sort_by(|(one, _), (other, _)| {
        (one.path.as_os_str(), one.started).cmp(&(other.path.as_os_str(), other.started))
    });
    let (mut all, mut found, mut has_unknown) = (Vec::new(), found.into_iter().peekable(), false);
    while let Some(first) = found.next() {
        let mut at_path = vec![first];
        while let Some(next) = found.next_if(|(next, _)| next.path == at_path[0].0.path) {
            at_path.push(next);
        }
        let earlier = change_at(earlier, &at_path[0].0.path);
        let (mut changes, is_unknown) = line_up_path(at_path, &snapshots, from, earlier);
        has_unknown |= is_unknown && spare(&mut changes);
        all.extend(changes);
    }
    (all, has_unknown)
}

fn line_up_path(
    found: Vec<Found>,
    snapshots: &[&Record],
    from: Time,
    earlier: Option<&Change>,
) -> (Vec<Change>, bool) {
    let open_during = |change: &Change| {
        snapshots.iter().find(|at| (at.head.started..at.summary.finalized).contains(&change.ended))
    };
    let (mut scanned, by_runs): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|(_, record)| record.head.is_users_snapshot());
    scanned.retain(|(whole, of)| {
        let has_parts = by_runs.iter().any(|(part, _)| part.ended < of.summary.finalized);
        of.head.started >= from || has_parts || !has_ended_by(from, whole, earlier)
    });
    let mut is_unknown = scanned.iter().any(|(_, of)| of.head.started < from);
    let (mut changes, mut previous, mut is_transient) = (Vec::new(), None, false);
    for (mut part, _) in by_runs {
        let Some(Record { id, head, .. }) = open_during(&part) else {
            changes.push(part);
            continue;
        };
        let mut whole = scanned.iter_mut().find(|(_, of)| of.id == *id).map(|(whole, _)| whole);
        if previous.replace(id) != Some(id) {
            let is_covered = part.started > head.started && is_scanned(&part.path, head);
            // The path ended as it began, as when a file is made outside and a run deletes it.
            is_transient = is_covered && whole.is_none() && head.started >= from;
            if head.started < from {
                is_unknown = is_covered
                    && !has_left(earlier, part.before.as_ref())
                    && !starts_at(from, &part, whole.as_deref());
            }
            if let Some(whole) = whole.as_deref().filter(|_| is_covered) {
                take_first_state(&mut part, whole, head.started >= from || is_unknown);
            }
        }
        whole.iter_mut().for_each(|whole| whole.started = whole.started.max(part.started.next()));
        changes.extend((!is_transient).then_some(part));
    }
    changes.extend(scanned.into_iter().map(|(whole, _)| whole));
    changes.sort_by_key(|change| change.started);
    // An edit between two changes is no reason to leave the path, since it is being undone too.
    for change in changes.iter_mut().rev().skip(1).filter(|at| open_during(at).is_some()) {
        change.after = After::Hidden;
    }
    (changes, is_unknown)
}

/// Whether a snapshot's change was over by `time`. Its own time may be too late, since a
/// folder's moves with each file in it.
fn has_ended_by(time: Time, whole: &Change, earlier: Option<&Change>) -> bool {
    let is_old_folder =
        |at: &Stamp| at.kind == Kind::Folder && at.id.born.is_some_and(|born| born < time);
    whole.ended < time
        || has_left(earlier, whole.after())
        || whole.staged.is_some() && earlier.is_some_and(|earlier| earlier.staged == whole.staged)
        || whole.is_created() && whole.after().is_some_and(is_old_folder)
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
            let is_as_scanned =
                |whole: &Change| whole.before.is_some_and(|at| at.lives_on_in(&before));
            before.changed <= time
                && (part.kept.content != Content::None || whole.is_none_or(is_as_scanned))
        }
    }
}

/// Gives a run's change the snapshot's copy if that is of the same file, or if it `goes_back` there.
fn take_first_state(part: &mut Change, whole: &Change, goes_back: bool) {
    let is_same = whole.before.zip(part.before).is_some_and(|(one, two)| one.lives_on_in(&two));
    if if is_same { whole.kept.is_stored() } else { goes_back } {
        part.kept = whole.kept.clone();
    }
    if goes_back {
        part.before = whole.before;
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

fn is_scanned(path: &Path, head: &Head) -> bool {
    let is_left_out =
        |above: &Path| is_skipped(above, &head.skips) || above.join(CACHE_TAG).exists();
    head.places.iter().any(|place| {
        path.starts_with(place)
            && !path.ancestors().take_while(|above| above != place).any(is_left_out)
    })
}
