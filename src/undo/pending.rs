//! Completes the log of a step that is still open, or whose writer was killed, by a look at the tree.

use std::collections::{BTreeSet, HashMap};
use std::io;
use std::path::Path;
use std::time::Duration;

use super::log::{Entry, Moment, Observation};
use super::observe::{Baseline, Listing, Watch};
use super::records::{self, OpenLog, Record};
use super::seal::Finished;
use super::store::{self, BEHIND, BY_UNDO, Head, LOG, RECORD, Store, Time};

/// A live writer updates its log's modification time at least this often.
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A file tool may wait this long for the user's permission, and its step stays open meanwhile.
const LONGEST_EDIT: Duration = Duration::from_secs(24 * 3600);

/// The one or two records in a record folder. `top` is where their checkout is now, if it has moved.
///
/// A step whose writer was killed is sealed, and one that is being written is read as it stands.
pub fn load(folder: &Path, top: Option<&Path>, store: &Store) -> io::Result<Vec<Record>> {
    let sealed = || Record::read(folder, top).map(|record| vec![record]);
    match sealed() {
        // The step's writer may seal it at any moment.
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            load_open(folder, top, store).or_else(|error| sealed().map_err(|_| error))
        }
        sealed => sealed,
    }
}

fn load_open(folder: &Path, top: Option<&Path>, store: &Store) -> io::Result<Vec<Record>> {
    let lock = store::try_lock(folder);
    let (OpenLog { head, mut observations, is_damaged }, moved) = OpenLog::read(folder, top)?;
    // A file tool that has not reported back may have been refused, so what has changed since is not its doing.
    if head.edit.is_some() {
        if head.started.age() > LONGEST_EDIT && lock.is_some() && store.is_writable() {
            let _ = store::remove_record(folder);
        }
        return Ok(Vec::new());
    }
    // Getting the lock shows that the writer is dead. A snapshot never has one: the next snapshot seals it.
    let was_killed = lock.is_some() && !head.is_snapshot();
    let alive = Time::of_file(&folder.join(LOG)).unwrap_or_default().after(HEARTBEAT);
    let mut is_incomplete = is_damaged || folder.join(BEHIND).exists();
    if !head.is_scan() {
        let trusted = if was_killed { alive } else { Time::now() };
        observations.extend(Watch::of(&observations).look_again(trusted, |_| true));
    } else if let (Ok(mut baseline), Some(listing)) =
        (Baseline::read(folder), Listing::of(&head, usize::MAX))
    {
        baseline.rename_tops(|path| moved.apply(path));
        let trusted = was_killed.then_some(alive);
        observations = scanned(&baseline, &listing, (&head, store::shelf_of(folder)), trusted);
    } else {
        is_incomplete = true;
    }
    if folder.join(RECORD).exists() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    let is_marker = head.is_snapshot();
    let finished = Finished {
        was_interrupted: was_killed,
        is_incomplete,
        is_marker,
        ..Finished::new(folder, head, observations)
    };
    // A damaged log stays as it is, for whoever wants to look into it.
    if was_killed && store.is_writable() && !moved.has_moved() && !is_damaged {
        return Ok(finished.seal(store, &[]).records);
    }
    Ok(finished.preview(store))
}

/// The observations of a scan, whose baseline is from when `head` started.
///
/// A scan also sees the changes that other records on the shelf have made meanwhile. A snapshot includes every entry
/// that those records touched. A scanned run leaves out the entries that are as an undo left them.
///
/// A file that changed well after `trusted`, the last time that the writer was alive, counts as changed from outside.
pub fn scanned(
    baseline: &Baseline,
    listing: &Listing,
    (head, shelf): (&Head, &Path),
    trusted: Option<Time>,
) -> Vec<Observation> {
    let mut touched = baseline.compare(listing);
    if touched.is_empty() && !head.is_snapshot() {
        return Vec::new();
    }
    let (mut by_others, mut by_undos) = (BTreeSet::new(), HashMap::new());
    for (other, log) in records::logs_since(shelf, head.started, Some(&head.top)) {
        for seen in log
            .into_iter()
            .filter(|seen| seen.moment != Moment::Context && seen.time > head.started)
        {
            if other.is_undo() && other.started != head.started {
                by_undos.insert(seen.entry.clone(), seen.file);
            }
            by_others.insert(seen.entry);
        }
    }
    if head.is_snapshot() {
        let is_scanned = |entry: &Entry| match entry.folder() {
            Some(id) => baseline.folders.contains_key(&id) || listing.folders.contains_key(&id),
            None => baseline.item(entry).is_some(),
        };
        touched.extend(by_others.into_iter().filter(is_scanned));
    }
    let mut observations = baseline.observations(listing, &touched, head.started, trusted);
    if head.is_snapshot() {
        for seen in observations.iter_mut().filter(|seen| by_undos.contains_key(&seen.entry)) {
            seen.program = Some(BY_UNDO.into());
        }
        return observations;
    }
    let is_as_undo_left = |seen: &&Observation| match (by_undos.get(&seen.entry), seen.file) {
        _ if seen.moment.last_call().is_none() => false,
        (Some(Some(left)), Some(now)) => left.resembles(&now),
        (left, now) => left == Some(&None) && now.is_none(),
    };
    let undone: BTreeSet<_> =
        observations.iter().filter(is_as_undo_left).map(|seen| seen.entry.clone()).collect();
    if undone.is_empty() {
        return observations;
    }
    // Observe again instead of filtering: a folder that the undo made or moved may lead to the run's own changes.
    let touched = touched.difference(&undone).cloned().collect();
    baseline.observations(listing, &touched, head.started, trusted)
}
