//! Turns a log into records, in memory or for good.

use std::io;
use std::path::Path;
use std::sync::Arc;

use super::loss::is_output_name;
use super::records::{self, Record};
use super::slices::{self, Slice};
use super::store::{
    self, BEHIND, BY_UNDO, CHANGES, Change, Content, Counts, Entry, HEAD, Head, Kind, LOG, MIRROR,
    RECORD, Summary, TAKEN, Time, UNDOS, change_at, encoding, packs,
};
use super::{git, versions};
use crate::config::fnv;
use crate::sys::state;

const MOST_NAMES: usize = 3;
/// How many of the same command's records are searched for what it makes every time.
const EARLIER_RECORDS: usize = 8;

/// A log's entries, and whether it is damaged. A log that is missing is damaged too.
pub fn read_log(folder: &Path) -> (Vec<Entry>, bool) {
    let decoded = std::fs::read(folder.join(LOG)).map(|bytes| encoding::decode(&bytes));
    let (mut entries, is_damaged) =
        decoded.map_or((Vec::new(), true), |decoded| (decoded.values, decoded.is_damaged));
    entries.extend(folder.join(BEHIND).exists().then_some(Entry::Missed));
    (entries, is_damaged)
}

pub fn has_missed(entries: &[Entry]) -> bool {
    entries.iter().any(|entry| matches!(entry, Entry::Missed))
}

/// The records that these versions make, oldest first. The first has the log's own folder.
pub fn records(folder: &Path, head: &Head, mut versions: Vec<Change>) -> Vec<Record> {
    if head.is_scan && !head.is_undo() {
        set_undos_apart(&mut versions, folder, head);
    }
    let earlier = || {
        let mut all = records::finalized_on(store::shelf_of(folder));
        all.retain(|record| record.head.command == head.command && !head.command.is_empty());
        let recent = all.iter().rev().take(EARLIER_RECORDS);
        recent.flat_map(|record| record.changes().unwrap_or_default()).collect()
    };
    let slices = slices::of(versions, head, &earlier).into_iter().enumerate();
    let mut previous = head.started;
    let record = |(index, slice): (usize, Slice)| {
        // File times are coarse, and two records that started together could get one id.
        let earliest = slice.changes.iter().map(|at| at.ended).min().filter(|_| index > 0);
        let started = earliest.map(|earliest| earliest.max(previous.next()));
        previous = started.unwrap_or(previous);
        let folder = started.map_or(folder.to_owned(), |Time(seconds, nanos)| {
            let first = slice.changes.first().map(|at| &at.path);
            let key =
                fnv(format!("{} {seconds} {nanos} {first:?}", store::name_of(folder)).as_bytes());
            folder.with_file_name(format!("{:08x}", (key ^ key >> 32) as u32))
        });
        let head = Head { started: started.unwrap_or(head.started), ..head.clone() };
        let summary = Summary { loss: slice.loss, ..summarize(&head, &slice.changes) };
        Record::open(folder, head, summary, Arc::new(slice.changes))
    };
    slices.map(record).collect()
}

/// A scan sees an undo from outside as it sees any edit, but that has a record of its own.
fn set_undos_apart(versions: &mut Vec<Change>, folder: &Path, head: &Head) {
    let ids =
        std::fs::read_to_string(folder.with_file_name(MIRROR).join(UNDOS)).unwrap_or_default();
    let undos = ids.lines().rev().map_while(|id| {
        let undo = records::read_finalized(&folder.with_file_name(id), None).ok();
        undo.filter(|undo| undo.head.started >= head.run)
    });
    for changes in undos.filter_map(|undo| undo.changes().ok()) {
        for version in versions.iter_mut() {
            let is_same = |by_undo: &Change| {
                versions::is_alike(by_undo.before.as_ref(), version.before.as_ref())
                    && (head.is_users_snapshot()
                        || versions::is_alike(by_undo.after(), version.after()))
            };
            if change_at(&changes, &version.path).is_some_and(is_same) {
                version.program = BY_UNDO.into();
            }
        }
    }
    // A snapshot keeps them, so that it can be gone back to.
    versions.retain(|version| version.program != BY_UNDO || head.is_users_snapshot());
}

/// For the holder of the log's lock. A log that held no change is removed.
pub fn finalize(
    folder: &Path,
    head: &Head,
    unwritten: Vec<Entry>,
    was_killed: bool,
) -> Vec<Record> {
    let (mut entries, is_damaged) = read_log(folder);
    let is_behind = !unwritten.is_empty();
    // Its own writer has what the log lacks.
    entries.pop_if(|last| is_behind && matches!(last, Entry::Missed));
    entries.extend(unwritten);
    let is_incomplete = is_damaged || has_missed(&entries);
    let mut all = records(folder, head, versions::of(entries, folder, head));
    if all.is_empty() && (is_incomplete || is_marker(folder, head)) {
        all.push(Record::empty(folder.to_owned(), head.clone()));
    }
    for record in &mut all {
        (record.summary.was_interrupted, record.summary.is_incomplete) =
            (was_killed, is_incomplete);
    }
    if all.is_empty() {
        let _ = store::remove_record(folder);
    } else if !is_damaged && write(folder, &mut all).is_err() {
        // The log stays, and is finalized on its next use.
        all.iter_mut().for_each(|record| record.summary.is_incomplete |= is_behind);
    }
    all
}

/// Whether a snapshot stays even if nothing changed after it.
fn is_marker(folder: &Path, head: &Head) -> bool {
    let mirror = folder.with_file_name(MIRROR);
    // The user has been given its id.
    let is_known =
        || std::fs::read_to_string(mirror.join(TAKEN)).is_ok_and(|id| folder.ends_with(id));
    // It shows that the undo left all as it was.
    let undone = || mirror.join(UNDOS).metadata()?.modified();
    head.is_scan && head.label.is_some()
        || head.is_users_snapshot()
            && (is_known() || undone().is_ok_and(|time| Time::from(time) >= head.run))
}

/// The log's own folder comes last, so that an interruption leaves the log to start again from.
fn write(log: &Path, all: &mut [Record]) -> io::Result<()> {
    for record in all.iter_mut().rev() {
        let changes = record.loaded_changes();
        state::create_dir(&record.folder)?;
        let needed = packs::bring_along(changes.iter().map(|at| &at.kept), &record.folder)?;
        rewrite(record, &changes)?;
        if record.folder == log {
            let _ = [HEAD, LOG, BEHIND].map(|name| state::remove_file(&log.join(name)));
            packs::release_others(log, &needed);
        }
    }
    all.iter_mut().for_each(Record::close);
    Ok(())
}

pub fn rewrite(record: &Record, changes: &[Change]) -> io::Result<()> {
    encoding::write(&record.folder.join(CHANGES), changes)?;
    encoding::write(&record.folder.join(RECORD), (&record.head, &record.summary))
}

pub fn summarize(head: &Head, changes: &[Change]) -> Summary {
    let own = || changes.iter().filter(|change| !head.repeats_an_undo(change));
    let mut counts = Counts::default();
    for change in own() {
        counts.not_kept += u64::from(matches!(change.kept.content, Content::Missing(_)));
        *match change {
            _ if change.is_in_temp() => &mut counts.deleted_in_temp,
            _ if change.is_created() => &mut counts.created,
            _ if change.after().is_none() => &mut counts.deleted,
            _ => &mut counts.changed,
        } += 1;
    }
    let repositories = git::repositories(head, changes);
    let rank = |change: &Change| (interest(change, head, &repositories), !change.is_deleted());
    let mut notable: Vec<_> = own().map(|at| (rank(at), &at.path)).collect();
    notable.retain(|((interest, _), _)| *interest <= Interest::Branch);
    notable.sort_by_key(|(rank, _)| *rank);
    Summary {
        counts,
        ended: changes.iter().map(|at| at.ended).max().unwrap_or(head.started),
        finalized: Time::now(),
        names: notable.iter().take(MOST_NAMES).map(|(_, path)| (*path).clone()).collect(),
        of_interest: notable.len() as u64,
        ..Summary::default()
    }
}

/// What somebody who has lost work wants to see first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    Lost,
    Source,
    Folder,
    Branch,
    Output,
    Bookkeeping,
}

pub fn interest(change: &Change, head: &Head, repositories: &git::Repositories) -> Interest {
    match repositories.holding(&change.path) {
        Some(_) if change.kind() == Kind::File && git::is_own_ref(&change.path) => Interest::Branch,
        Some(_) => Interest::Bookkeeping,
        None if change.is_lost => Interest::Lost,
        None if change.is_in_temp() || head.is_state(&change.path) => Interest::Output,
        None if is_output_name(change, head) => Interest::Output,
        None if change.kind() == Kind::Folder => Interest::Folder,
        None => Interest::Source,
    }
}
