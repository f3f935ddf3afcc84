//! Lines up a snapshot's changes with those of the fenced runs that took place while it was open.
//!
//! Both have seen what those runs did. Only the snapshot has seen the edits before, between and after
//! them, so it knows a path's first and last states.

use std::path::Path;

use super::records::Record;
use super::store::{After, Change, Content, Head, Time};
use crate::config::{CACHE_TAG, is_skipped};

/// A change, and the record that it is from.
type Found<'a> = (Change, &'a Record);

/// Prepares the changes of `records` for `versions::merge`. The states at `from` are wanted.
pub fn line_up(mut found: Vec<Found>, records: &[&Record], from: Time) -> Vec<Change> {
    let snapshots: Vec<_> =
        records.iter().copied().filter(|at| at.head.is_users_snapshot()).collect();
    if snapshots.is_empty() {
        return found.into_iter().map(|(change, _)| change).collect();
    }
    found.sort_by(|(one, _), (other, _)| {
        (one.path.as_os_str(), one.started).cmp(&(other.path.as_os_str(), other.started))
    });
    let (mut all, mut found) = (Vec::new(), found.into_iter().peekable());
    while let Some(first) = found.next() {
        let mut at_path = vec![first];
        while let Some(next) = found.next_if(|(next, _)| next.path == at_path[0].0.path) {
            at_path.push(next);
        }
        all.extend(line_up_path(at_path, &snapshots, from));
    }
    all
}

fn line_up_path(found: Vec<Found>, snapshots: &[&Record], from: Time) -> Vec<Change> {
    let open_during = |change: &Change| {
        snapshots.iter().find(|at| (at.head.started..at.summary.finalized).contains(&change.ended))
    };
    let (mut scanned, by_runs): (Vec<_>, Vec<_>) =
        found.into_iter().partition(|(_, record)| record.head.is_users_snapshot());
    let (mut changes, mut previous, mut is_transient) = (Vec::new(), None, false);
    for (mut part, _) in by_runs {
        let Some(Record { id, head, .. }) = open_during(&part) else {
            changes.push(part);
            continue;
        };
        let (is_first, is_later) = (previous.replace(id) != Some(id), part.started > head.started);
        if let Some((whole, _)) = scanned.iter_mut().find(|(_, of)| of.id == *id) {
            if is_first && is_later {
                take_first_state(&mut part, whole, (from > head.started).then_some(from));
            }
            whole.started = whole.started.max(part.started.next());
            is_transient = false;
        } else if is_first {
            // The path ended as it began, as when a file is made outside and a run deletes it.
            is_transient = is_later && head.started >= from && is_scanned(&part.path, head);
        }
        changes.extend((!is_transient).then_some(part));
    }
    changes.extend(scanned.into_iter().map(|(whole, _)| whole));
    changes.sort_by_key(|change| change.started);
    // An edit between two changes is no reason to leave the path, since it is being undone too.
    for change in changes.iter_mut().rev().skip(1).filter(|at| open_during(at).is_some()) {
        change.after = After::Hidden;
    }
    changes
}

/// Makes a run's change start where the snapshot's does, unless it has the state at a `later` time.
fn take_first_state(part: &mut Change, whole: &Change, later: Option<Time>) {
    let has_state = part.kept.content != Content::None
        && part.before.zip(later).is_some_and(|(before, later)| before.changed <= later);
    let is_same = whole.before.zip(part.before).is_some_and(|(one, two)| one.lives_on_in(&two));
    if is_same && whole.kept.is_stored() || !is_same && !has_state {
        part.kept = whole.kept.clone();
    }
    if !has_state {
        part.before = whole.before;
    }
}

fn is_scanned(path: &Path, head: &Head) -> bool {
    let is_left_out =
        |above: &Path| is_skipped(above, &head.skips) || above.join(CACHE_TAG).exists();
    head.places.iter().any(|place| {
        path.starts_with(place)
            && !path.ancestors().take_while(|above| above != place).any(is_left_out)
    })
}
