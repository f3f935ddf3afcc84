//! Removes old records. Each root's own limits apply to it, as its newest record states them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::{self, History};
use super::records::{self, Record};
use super::space;
use super::store::{self, MARKS, MIRROR, Store, Time, USAGE, packs};
use crate::config::{Limits, Project};
use crate::sys::state;
use crate::text;

const DAY: Duration = Duration::from_secs(86_400);
const LOG: &str = "expired.log";
const LONGEST_LOG: u64 = 1 << 20;
/// A record that is undone, or holds only build output, goes before one this many times as large.
const CHEAPER_BY: u64 = 16;

/// Something of the store's that is due to go.
pub struct Expired {
    pub folder: PathBuf,
    pub what: String,
    pub why: String,
    pub bytes: u64,
}

/// Spares most runs a look at every record.
#[derive(Serialize, Deserialize)]
struct Usage {
    bytes: u64,
    swept: Time,
}

/// Which records hold which files, as the disk charges for them.
#[derive(Default)]
struct Charges {
    /// By inode: its size, and how many of the records have it.
    files: HashMap<u64, (u64, u64)>,
    total: u64,
}

/// To be called with the records that a log has just become.
pub fn after(store: &Store, finalized: &[Record]) {
    let Some(last) = finalized.last() else { return };
    let (limits, shelf) = (&last.head.limits, last.shelf());
    let added: u64 =
        finalized.iter().flat_map(|at| files_in(&at.folder)).map(|(_, size)| size).sum();
    let usage = read_usage(shelf).map(|usage| Usage { bytes: usage.bytes + added, ..usage });
    if last.head.is_undo() {
        // The next record to be undone may be the one that would go.
        return usage.iter().for_each(|usage| write_usage(shelf, usage));
    }
    let usage =
        usage.filter(|at| at.bytes <= limits.max_size && at.swept.age() < limits.max_age / 100);
    write_usage(
        shelf,
        &usage.unwrap_or_else(|| Usage {
            bytes: sweep(store, shelf, Some(limits)),
            swept: Time::now(),
        }),
    );

    // Projects that are no longer worked in would never be swept.
    if read_usage(&store.folder).is_none_or(|all| all.swept.age() > DAY) {
        write_usage(&store.folder, &Usage { bytes: 0, swept: Time::now() });
        store
            .shelves()
            .iter()
            .filter(|other| *other != shelf)
            .for_each(|other| _ = sweep(store, other, None));
    }
}

fn sweep(store: &Store, shelf: &Path, limits: Option<&Limits>) -> u64 {
    let (expired, bytes) = on_shelf(store, shelf, limits, true);
    expired.iter().for_each(|expired| drop(remove(store, expired)));
    tidy(shelf);
    bytes
}

/// What is due on a shelf, and the size of what counts towards its limit and stays.
pub fn on_shelf(
    store: &Store,
    shelf: &Path,
    limits: Option<&Limits>,
    spares_newest: bool,
) -> (Vec<Expired>, u64) {
    let history = History::at_rest(shelf, store);
    let newest = history.records.last();
    let limits = limits.or(newest.map(|newest| &newest.head.limits)).copied().unwrap_or_default();
    let is_newest = |record: &Record| newest.is_some_and(|newest| newest.id == record.id);
    let is_pinned = |record: &&Record| {
        record.was_announced() && history.is_standing_loss(record)
            || store::try_lock(&record.folder).is_none()
    };
    let (pinned, free): (Vec<_>, Vec<_>) = history.records.iter().partition(is_pinned);
    // What stays anyway is charged to nobody, since removing a record would not free it.
    let staying = pinned.iter().map(|record| record.folder.clone()).chain([shelf.join(MIRROR)]);
    let staying: HashSet<_> =
        staying.flat_map(|folder| files_in(&folder)).map(|(inode, _)| inode).collect();
    let mut charges = Charges::default();
    let mut holders: Vec<_> = (free.into_iter())
        .map(|record| {
            let mut files = files_in(&record.folder);
            files.retain(|(inode, _)| !staying.contains(inode));
            charges.add(&files);
            (record, files)
        })
        .collect();

    let mut expired = Vec::new();
    holders.retain(|(record, files)| {
        let is_spared = spares_newest && is_newest(record) && record.summary.ended.age() <= DAY;
        let is_due = record.head.started.age() > limits.max_age && !is_spared;
        expired.extend(
            is_due.then(|| Expired::record(record, "older than max_age", charges.remove(files))),
        );
        !is_due
    });
    // The largest go first, and of those that are about as large, the oldest.
    holders.sort_by_cached_key(|(record, files)| {
        let is_cheap = history.undone_by(&record.id).is_some() || record.summary.of_interest == 0;
        let weight = charges.share_of(files).saturating_mul(if is_cheap { CHEAPER_BY } else { 1 });
        std::cmp::Reverse(weight.checked_ilog2())
    });
    let (is_full, mut spared) = (charges.total > limits.max_size, 0);
    // Some room is made, so that the next run need not sweep again.
    for (record, files) in holders.iter().filter(|(record, _)| is_full && !record.is_open()) {
        if charges.total <= limits.max_size / 10 * 9 {
            break;
        } else if spares_newest && is_newest(record) {
            // It goes next time, and nothing smaller goes in its place.
            spared = charges.remove(files);
        } else {
            expired.push(Expired::record(record, "over max_size", charges.remove(files)));
        }
    }

    let mirror = shelf.join(MIRROR);
    let needs_mirror = holders.iter().any(|(record, _)| record.head.is_scan && record.is_open());
    if !needs_mirror && mirror.is_dir() && is_older(&mirror, limits.max_age) {
        expired.push(Expired::folder(mirror, "no snapshot needs it"));
    }
    let mut unfinished = store::record_folders(shelf);
    let known: HashSet<_> = history.records.iter().map(|record| &record.folder).collect();
    unfinished.retain(|at| {
        !known.contains(at)
            && records::is_unfinished(at)
            && is_older(at, DAY)
            && store::try_lock(at).is_some()
    });
    expired.extend(unfinished.into_iter().map(|folder| Expired::folder(folder, "never completed")));
    (expired, charges.total + spared)
}

/// A line for when records from `time` on have been removed, so that not all of it can be undone.
pub fn removed_since(store: &Store, history: &History, time: Time) -> Option<String> {
    let log = std::fs::read_to_string(store.folder.join(LOG)).ok()?;
    let roots: HashSet<_> = history
        .records
        .iter()
        .map(|at| format!(" of {} from ", text::inert(&at.head.root)))
        .collect();
    let is_since = |line: &&str| {
        let started = roots.iter().find_map(|root| line.split_once(root)).map(|(_, rest)| rest);
        started.is_some_and(|started| *started >= *text::timestamp(time.0))
    };
    let count = log.lines().filter(is_since).count() as u64;
    (count > 0).then(|| {
        format!(
            "{} from that time expired or was pruned, and cannot be undone",
            text::count(count, "record", "records")
        )
    })
}

/// Some records that the user has named, each with the room that its going frees.
pub fn chosen(records: &[&Record], history: &History) -> Vec<Expired> {
    let mut charges = Charges::default();
    history.records.iter().for_each(|record| charges.add(&files_in(&record.folder)));
    let one = |record: &&Record| {
        let loss = record.summary.loss.as_ref().filter(|_| history.is_standing_loss(record));
        let why = loss.map_or("as asked".to_owned(), |loss| {
            format!("it has the only copy of {}", loss.words)
        });
        Expired::record(record, &why, charges.remove(&files_in(&record.folder)))
    };
    records.iter().map(one).collect()
}

/// The copies that scans keep of a project.
pub fn mirrors(store: &Store, project: &Project, history: &History) -> Vec<Expired> {
    let used: HashSet<_> = history.records.iter().map(Record::shelf).collect();
    let own = store
        .shelves()
        .into_iter()
        .filter(|at| used.contains(&**at) || store::is_shelf_of(at, &project.root));
    own.map(|shelf| shelf.join(MIRROR))
        .filter(|mirror| mirror.is_dir())
        .map(|at| Expired::folder(at, "as asked"))
        .collect()
}

/// The few other roots that take the most room.
pub fn largest_others(store: &Store, project: Option<&Project>) -> Vec<(PathBuf, u64)> {
    let root_and_size = |shelf: PathBuf| {
        let root = history::first_head(&shelf)?.root;
        project
            .is_none_or(|own| !root.starts_with(own.top()))
            .then(|| (root, space::size_of(&shelf)))
    };
    let mut others: Vec<_> = store
        .shelves()
        .into_iter()
        .filter_map(root_and_size)
        .filter(|at| at.1 >= space::LITTLE)
        .collect();
    others.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    others.into_iter().take(3).collect()
}

impl Expired {
    fn record(record: &Record, why: &str, bytes: u64) -> Self {
        let what = format!(
            "record {} of {} from {}",
            record.id,
            text::inert(&record.head.root),
            text::timestamp(record.head.started.0)
        );
        Self { folder: record.folder.clone(), what, why: why.to_owned(), bytes }
    }

    pub fn folder(folder: PathBuf, why: &str) -> Self {
        Self {
            what: text::inert(&folder),
            bytes: space::size_of(&folder),
            folder,
            why: why.to_owned(),
        }
    }
}

impl Charges {
    fn add(&mut self, files: &[(u64, u64)]) {
        for &(inode, size) in files {
            let holders = &mut self.files.entry(inode).or_insert((size, 0)).1;
            self.total += if *holders == 0 { size } else { 0 };
            *holders += 1;
        }
    }

    /// Returns how much that frees.
    fn remove(&mut self, files: &[(u64, u64)]) -> u64 {
        let mut freed = 0;
        for (inode, _) in files {
            if let Some((size, holders @ 1..)) = self.files.get_mut(inode) {
                *holders -= 1;
                freed += if *holders == 0 { *size } else { 0 };
            }
        }
        self.total -= freed;
        freed
    }

    fn share_of(&self, files: &[(u64, u64)]) -> u64 {
        let shares = files.iter().filter_map(|(inode, _)| self.files.get(inode));
        shares.map(|(size, holders)| size / holders.max(&1)).sum()
    }
}

pub fn remove(store: &Store, expired: &Expired) -> io::Result<()> {
    store::remove_record(&expired.folder)?;
    // On a full disk, making room matters more than noting it.
    let _ = log(store, expired);
    Ok(())
}

/// Drops what a shelf has noted about records that are gone.
pub fn tidy(shelf: &Path) {
    packs::collect_garbage(shelf);
    let (file, folders) = (shelf.join(MARKS), store::record_folders(shelf));
    let is_being_written = folders.iter().any(|folder| folder.join(store::LOG).exists());
    if let Some(marks) = std::fs::read_to_string(&file).ok().filter(|_| !is_being_written) {
        let needed = history::needed_marks(&marks, |id| shelf.join(id).exists());
        if needed.len() < marks.len() {
            let _ = state::replace(&file, needed.into());
        }
    }
    store::remove_if_empty(shelf);
}

pub fn log(store: &Store, expired: &Expired) -> io::Result<()> {
    let path = store.folder.join(LOG);
    if path.metadata().is_ok_and(|found| found.len() > LONGEST_LOG) {
        state::rename(&path, &path.with_extension("log.1"))?;
    }
    let (when, size) = (text::timestamp(Time::now().0), text::size(expired.bytes));
    state::create_dir(&store.folder)?;
    store::append_line(&path, &format!("{when} removed {}, {size}: {}", expired.what, expired.why))
}

/// The inode and size on disk of a folder and of each file in it.
fn files_in(folder: &Path) -> Vec<(u64, u64)> {
    let files = folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.metadata());
    files
        .chain([folder.metadata()])
        .flatten()
        .map(|found| (found.ino(), found.blocks() * 512))
        .collect()
}

fn read_usage(folder: &Path) -> Option<Usage> {
    serde_json::from_slice(&std::fs::read(folder.join(USAGE)).ok()?).ok()
}

fn write_usage(folder: &Path, usage: &Usage) {
    let _ = serde_json::to_vec(usage).map(|json| state::replace(&folder.join(USAGE), json));
}

fn is_older(path: &Path, than: Duration) -> bool {
    path.metadata()
        .and_then(|found| found.modified())
        .is_ok_and(|time| Time::from(time).age() > than)
}
