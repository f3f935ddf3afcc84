//! Removes old records. Each root's own limits apply to it, as its newest record states them.

use std::collections::{HashMap, HashSet};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::history::{self, History};
use super::records::{self, Record};
use super::store::content::TEMP_PACK;
use super::store::{self, MIRROR, RECORD, Store, Time, USAGE, encoding, packs};
use super::{marks, migrate, space};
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
    /// Only the record's copies of files from temp go.
    is_temp_only: bool,
}

/// What is due on a shelf, and what stays.
pub struct Sweep {
    pub expired: Vec<Expired>,
    usage: Usage,
}

/// A shelf's size as last noted, which spares most runs a look at every record.
#[derive(Default, Serialize, Deserialize)]
struct Usage {
    /// `bytes` is for records that may expire, `pinned` for losses that may not, and `in_temp` for copies from temp.
    bytes: u64,
    pinned: u64,
    in_temp: u64,
    swept: Time,
}

/// One of a record's files, as the disk charges for it.
#[derive(Clone, Copy)]
struct Held {
    inode: u64,
    size: u64,
    is_from_temp: bool,
}

/// Which records hold which files, as the disk charges for them.
#[derive(Default)]
struct Charges {
    /// By inode: its size, and how many of the records have it.
    files: HashMap<u64, (u64, u64)>,
    total: u64,
}

/// To be called with the records that a step has just become. Returns a line if the store is now over its limit.
pub fn after(store: &Store, sealed: &[Record]) -> Option<String> {
    let last = sealed.last()?;
    let (limits, shelf) = (&last.head.limits, last.shelf());
    let mut usage = read_usage(shelf);
    if let Some(usage) = &mut usage {
        for file in sealed.iter().flat_map(|record| files_in(&record.folder)) {
            *(if file.is_from_temp { &mut usage.in_temp } else { &mut usage.bytes }) += file.size;
        }
    }
    let is_fine = |usage: &Usage| {
        usage.bytes + usage.in_temp <= room_beside(usage.pinned, limits)
            && usage.in_temp <= limits.temp_size()
            && usage.swept.age() < limits.max_age / 100
    };
    // Never sweep after an undo: the user may be about to undo the record that would expire.
    if last.head.is_undo() || usage.as_ref().is_some_and(is_fine) {
        usage.iter().for_each(|usage| write_usage(shelf, usage));
        return None;
    }
    let usage = sweep(store, shelf, Some(limits));
    write_usage(shelf, &usage);

    // Once a day, sweep the other shelves too. Projects that nobody works in would otherwise never be swept.
    if read_usage(&store.folder).is_none_or(|all| all.swept.age() > DAY) {
        write_usage(&store.folder, &Usage { swept: Time::now(), ..Usage::default() });
        migrate::unless_busy(store);
        store
            .shelves()
            .iter()
            .filter(|other| *other != shelf)
            .for_each(|other| _ = sweep(store, other, None));
    }
    let total = usage.bytes + usage.pinned + usage.in_temp;
    let has_loss = sealed.iter().any(|record| record.summary.loss.is_some());
    let why = if usage.pinned > limits.max_size / 10 * 9 {
        has_loss.then_some("to keep the latest loss of each path")?
    } else {
        "until its latest record expires"
    };
    let (size, limit) = (text::size(total), text::size(limits.max_size));
    (total > limits.max_size).then(|| {
        format!("undo holds {size} for this project, over max_size ({limit}), {why}; `fenced prune` shows what takes the room")
    })
}

/// The room for the records that may expire. Losses never crowd out all of them.
fn room_beside(pinned: u64, limits: &Limits) -> u64 {
    limits.max_size.saturating_sub(pinned).max(limits.max_size / 10)
}

fn sweep(store: &Store, shelf: &Path, limits: Option<&Limits>) -> Usage {
    let Sweep { expired, usage } = on_shelf(store, shelf, limits, true);
    expired.iter().for_each(|expired| drop(remove(store, expired)));
    tidy(shelf);
    usage
}

pub fn on_shelf(
    store: &Store,
    shelf: &Path,
    limits: Option<&Limits>,
    spares_newest: bool,
) -> Sweep {
    let history = History::without_scanning(shelf, store);
    let newest = history.records.last();
    let limits = limits.or(newest.map(|newest| &newest.head.limits)).copied().unwrap_or_default();
    // A loss record has the same start time as the rest of its job's work, so both are spared together.
    let is_spared = |record: &Record| {
        let latest = history.records.iter().rfind(|record| !record.is_open()).or(newest);
        spares_newest && latest.is_some_and(|latest| latest.head.started == record.head.started)
    };
    let is_lost = |record: &Record| record.was_announced() && history.is_standing_loss(record);
    let is_in_use = |record: &Record| store::try_lock(&record.folder).is_none();
    let latest_losses = latest_losses(&history);
    // What scans hold of the present tree is charged to nobody, since removing a record would not free it.
    let open = history
        .records
        .iter()
        .filter(|record| record.is_open())
        .map(|record| record.folder.clone());
    let present: HashSet<_> =
        open.chain([shelf.join(MIRROR)]).flat_map(|at| files_in(&at)).map(|at| at.inode).collect();
    let (mut charges, mut pinned, mut holders) =
        (Charges::default(), Charges::default(), Vec::new());
    for record in &history.records {
        let mut files = files_in(&record.folder);
        files.retain(|file| !present.contains(&file.inode));
        if history.stored_with(record).any(|record| latest_losses.contains(&record.id)) {
            pinned.add(&files);
        } else if !is_in_use(record) {
            holders.push((record, files));
        }
    }
    for (_, files) in &mut holders {
        files.retain(|file| !pinned.files.contains_key(&file.inode));
        charges.add(files);
    }

    let mut expired = Vec::new();
    holders.retain(|(record, files)| {
        let is_recent = is_spared(record) && record.summary.ended.age() <= DAY;
        let is_due = record.head.started.age() > limits.max_age && !is_recent && !is_lost(record);
        expired.extend(
            is_due.then(|| Expired::record(record, "older than max_age", charges.remove(files))),
        );
        !is_due
    });
    let room = room_beside(pinned.total, &limits);
    let from_temp =
        |files: &[Held]| files.iter().copied().filter(|at| at.is_from_temp).collect::<Vec<_>>();
    let mut in_temp: u64 =
        holders.iter().flat_map(|(_, files)| from_temp(files)).map(|at| at.size).sum();
    for (record, files) in
        holders.iter_mut().filter(|(record, _)| !is_spared(record) && !is_lost(record))
    {
        let own = from_temp(files);
        if !own.is_empty() && (in_temp > limits.temp_size() || charges.total > room) {
            let freed = charges.remove(&own);
            files.retain(|file| !file.is_from_temp);
            in_temp -= freed;
            let whole = Expired::record(record, "temp expires first", freed);
            expired.push(Expired {
                what: format!("the files from temp in {}", whole.what),
                is_temp_only: true,
                ..whole
            });
        }
    }
    // Losses go last. Otherwise the largest go first, and of those that are about as large, the oldest.
    holders.sort_by_cached_key(|(record, files)| {
        let is_cheap = history.undone_by(&record.id).is_some() || record.summary.of_interest == 0;
        let weight = charges.share_of(files).saturating_mul(if is_cheap { CHEAPER_BY } else { 1 });
        (is_lost(record), std::cmp::Reverse(weight.checked_ilog2()))
    });
    let newest_files: Vec<_> = holders
        .iter()
        .filter(|(at, _)| is_spared(at))
        .flat_map(|(_, files)| files.clone())
        .collect();
    // If the newest record alone is too large, leave it out of the total, so that it pushes out no smaller record.
    let oversize = if charges.share_of(&newest_files) > room / 10 * 9 {
        charges.remove(&newest_files)
    } else {
        0
    };
    if charges.total > room {
        // Free a tenth more than is needed, so that the next run need not sweep again.
        for (record, files) in
            holders.iter().filter(|(record, _)| !record.is_open() && !is_spared(record))
        {
            if charges.total > room / 10 * 9 {
                expired.push(Expired::record(record, "over max_size", charges.remove(files)));
            }
        }
    }
    expired.extend(leftovers(shelf, &history, &limits));
    let bytes = (charges.total + oversize).saturating_sub(in_temp);
    Sweep { expired, usage: Usage { bytes, pinned: pinned.total, in_temp, swept: Time::now() } }
}

/// The ids of the records that have the latest loss of a path, which nobody has undone.
fn latest_losses(history: &History) -> HashSet<&String> {
    let standing = history
        .records
        .iter()
        .rev()
        .filter(|at| at.was_announced() && history.is_standing_loss(at));
    let (standing, mut paths, mut ids) =
        (standing.collect::<Vec<_>>(), HashSet::new(), HashSet::new());
    for record in &standing {
        let known = paths.len();
        if standing.len() > 1
            && let Ok(difference) = record.difference()
        {
            let lost = difference
                .changes
                .iter()
                .filter(|change| change.is_lost && change.kept.is_stored());
            paths.extend(lost.map(|change| change.earlier_path().to_owned()));
            if paths.len() == known {
                continue;
            }
        }
        ids.insert(&record.id);
    }
    ids
}

/// What is on a shelf and is no record.
fn leftovers(shelf: &Path, history: &History, limits: &Limits) -> Vec<Expired> {
    let mirror = shelf.join(MIRROR);
    let is_unused = mirror.is_dir() && is_older(&mirror, limits.max_age);
    let known: HashSet<_> = history.records.iter().map(|record| &record.folder).collect();
    let mut unfinished = store::record_folders(shelf);
    unfinished.retain(|folder| !known.contains(folder) && records::is_unfinished(folder));
    unfinished.extend(store::drafts_on(shelf));
    unfinished.retain(|folder| is_older(folder, DAY) && store::try_lock(folder).is_some());
    let unfinished =
        unfinished.into_iter().map(|folder| Expired::folder(folder, "never completed"));
    unfinished
        .chain(is_unused.then(|| Expired::folder(mirror, "no scan has used it lately")))
        .collect()
}

/// The records that take the most room, and how much all of them take.
pub fn largest(history: &History) -> (Vec<(&Record, u64)>, u64) {
    let mut charges = Charges::default();
    let sealed = history.records.iter().filter(|record| record.folder.join(RECORD).exists());
    let held: Vec<_> = sealed.map(|record| (record, files_in(&record.folder))).collect();
    held.iter().for_each(|(_, files)| charges.add(files));
    let mut shares: Vec<_> =
        held.iter().map(|(record, files)| (*record, charges.share_of(files))).collect();
    shares.retain(|(_, bytes)| *bytes >= space::LITTLE);
    shares.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
    shares.truncate(3);
    (shares, charges.total)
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
    let count =
        log.lines().filter(|line| line.contains(" removed record ")).filter(is_since).count()
            as u64;
    (count > 0).then(|| {
        format!(
            "{} from that time expired or was pruned, and cannot be undone",
            text::count(count, "record", "records")
        )
    })
}

/// The records that the user has named, each with the room that removing it frees.
pub fn chosen(records: &[&Record], history: &History) -> Vec<Expired> {
    let mut charges = Charges::default();
    history.records.iter().for_each(|record| charges.add(&files_in(&record.folder)));
    let one = |record: &&Record| {
        let standing = history.stored_with(record).find(|at| history.is_standing_loss(at));
        let loss = standing.and_then(|record| record.summary.loss.as_ref());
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
    pub fn new(folder: PathBuf, what: String, why: &str, bytes: u64) -> Self {
        Self { folder, what, why: why.to_owned(), bytes, is_temp_only: false }
    }

    fn record(record: &Record, why: &str, bytes: u64) -> Self {
        let what = format!(
            "record {} of {} from {}",
            record.id,
            text::inert(&record.head.root),
            text::timestamp(record.head.started.0)
        );
        Self::new(record.folder.clone(), what, why, bytes)
    }

    pub fn folder(folder: PathBuf, why: &str) -> Self {
        let (what, bytes) = (text::inert(&folder), space::size_of(&folder));
        Self::new(folder, what, why, bytes)
    }
}

impl Charges {
    fn add(&mut self, files: &[Held]) {
        for &Held { inode, size, .. } in files {
            let holders = &mut self.files.entry(inode).or_insert((size, 0)).1;
            self.total += if *holders == 0 { size } else { 0 };
            *holders += 1;
        }
    }

    /// Takes one record's files off the books, and returns how many bytes that frees.
    fn remove(&mut self, files: &[Held]) -> u64 {
        let mut freed = 0;
        for file in files {
            if let Some((size, holders @ 1..)) = self.files.get_mut(&file.inode) {
                *holders -= 1;
                freed += if *holders == 0 { *size } else { 0 };
            }
        }
        self.total -= freed;
        freed
    }

    fn share_of(&self, files: &[Held]) -> u64 {
        let shares = files.iter().filter_map(|file| self.files.get(&file.inode));
        shares.map(|(size, holders)| size / holders.max(&1)).sum()
    }
}

pub fn remove(store: &Store, expired: &Expired) -> io::Result<()> {
    if expired.is_temp_only {
        for name in super::disk::names_in(&expired.folder).filter(|name| is_from_temp(name)) {
            state::remove_file(&expired.folder.join(name))?;
        }
    } else {
        store::remove_record(&expired.folder)?;
    }
    // On a full disk, making room matters more than noting it.
    let _ = log(store, expired);
    Ok(())
}

/// Drops what a shelf has noted about records that are gone.
pub fn tidy(shelf: &Path) {
    packs::collect_garbage(shelf);
    // An undo that is at work may be adding a mark.
    if store::try_lock(store::shelf_of(shelf)).is_some() {
        marks::tidy(shelf);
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

/// A folder and each file in it.
fn files_in(folder: &Path) -> Vec<Held> {
    let held = |found: std::fs::Metadata, is_from_temp| Held {
        inode: found.ino(),
        size: found.blocks() * 512,
        is_from_temp,
    };
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let files = entries
        .filter_map(|entry| Some(held(entry.metadata().ok()?, is_from_temp(&entry.file_name()))));
    files.chain(folder.metadata().ok().map(|found| held(found, false))).collect()
}

fn is_from_temp(name: &std::ffi::OsStr) -> bool {
    name.to_str()
        .and_then(|name| u64::from_str_radix(name, 16).ok())
        .is_some_and(|id| id & TEMP_PACK != 0)
}

fn read_usage(folder: &Path) -> Option<Usage> {
    encoding::read(&folder.join(USAGE)).ok()
}

fn write_usage(folder: &Path, usage: &Usage) {
    let _ = encoding::write(&folder.join(USAGE), usage);
}

fn is_older(path: &Path, than: Duration) -> bool {
    Time::of_file(path).is_some_and(|time| time.age() > than)
}
