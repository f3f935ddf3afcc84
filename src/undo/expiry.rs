//! Removes old records. Each root's own limits apply to it, as its newest record states them.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::finalize;
use super::snapshot::MIRROR;
use super::store::{self, HEAD, Record, Store, Time};
use crate::config::Limits;
use crate::sys::state;
use crate::text;

/// So many announced losses stay, whatever their age and size.
const PINNED: usize = 12;
const DAY: Duration = Duration::from_secs(86_400);
const LOG: &str = "expired.log";
const LONGEST_LOG: u64 = 1 << 20;
const USAGE: &str = "usage.json";

/// Something of the store's that is due to go.
pub struct Expired {
    pub folder: PathBuf,
    pub what: String,
    pub why: &'static str,
    pub bytes: u64,
}

/// Spares most runs a look at every record.
#[derive(Serialize, Deserialize)]
struct Usage {
    bytes: u64,
    swept: Time,
}

/// To be called for each record that has just been finalized.
pub fn after(store: &Store, finalized: &Record) {
    let (limits, file) = (&finalized.head.limits, finalized.shelf().join(USAGE));
    let bytes = finalized.summary.as_ref().map_or(0, |summary| summary.bytes);
    let usage = store::read_json::<Usage>(&file).map(|at| Usage { bytes: at.bytes + bytes, ..at });
    let usage = usage.filter(|usage| {
        usage.bytes <= limits.max_size && Time::now().since(usage.swept) < limits.max_age / 100
    });
    let usage = usage.unwrap_or_else(|| {
        let (expired, bytes) = on_shelf(store, finalized.shelf(), Some(limits), true);
        expired.iter().for_each(|expired| drop(remove(store, expired)));
        Usage { bytes, swept: Time::now() }
    });
    let _ = store::write_json(&file, &usage);

    // Projects that are no longer worked in would never be swept.
    let everywhere = store.folder.join(USAGE);
    if store::read_json::<Usage>(&everywhere).is_none_or(|all| Time::now().since(all.swept) > DAY) {
        let _ = store::write_json(&everywhere, &Usage { bytes: 0, swept: Time::now() });
        for shelf in store.shelves().filter(|shelf| shelf != finalized.shelf()) {
            on_shelf(store, &shelf, None, true).0.iter().for_each(|at| drop(remove(store, at)));
        }
    }
}

/// What is due on a shelf, and the size of what counts towards its limit and stays.
pub fn on_shelf(
    store: &Store,
    shelf: &Path,
    limits: Option<&Limits>,
    spares_newest: bool,
) -> (Vec<Expired>, u64) {
    let records: Vec<_> =
        store::records_on(shelf).into_iter().filter_map(|at| finalize::adopt(at, store)).collect();
    let limits =
        limits.or(records.last().map(|newest| &newest.head.limits)).copied().unwrap_or_default();
    let (mut expired, mut pinned, mut total, mut is_full) = (Vec::new(), 0, 0, false);
    let mut needs_mirror = false;
    for (rank, record) in records.iter().rev().enumerate() {
        let bytes = record.summary.as_ref().map_or(0, |summary| summary.bytes);
        if record.was_announced() && pinned < PINNED {
            pinned += 1;
            continue;
        }
        // Some room is made, so that the next run need not sweep again.
        is_full |= rank > 0 && total + bytes > limits.max_size / 10 * 9;
        let is_old = Time::now().since(record.head.started) > limits.max_age;
        let is_due = is_old && !(spares_newest && rank == 0 && is_recent(&record.folder, DAY))
            || is_full && !record.is_open_snapshot();
        if is_due && record.try_lock().is_some() {
            let what = format!("record {} of {}", record.id, text::inert(&record.head.root));
            let why = if is_old { "older than max_age" } else { "over max_size" };
            expired.push(Expired { folder: record.folder.clone(), what, why, bytes });
        } else {
            total += bytes;
            needs_mirror |= record.is_open_snapshot();
        }
    }
    let leftover = |folder: PathBuf, why| {
        let what = text::inert(&folder);
        Expired { bytes: store::bytes_in(&folder), folder, what, why }
    };
    let mirror = shelf.join(MIRROR);
    if !needs_mirror && mirror.is_dir() && !is_recent(&mirror.join(store::JOURNAL), limits.max_age)
    {
        expired.push(leftover(mirror, "no snapshot needs it"));
    }
    let is_headless =
        |folder: &PathBuf| !folder.join(HEAD).metadata().is_ok_and(|head| head.len() > 0);
    let headless = store::record_folders(shelf).filter(|at| is_headless(at) && !is_recent(at, DAY));
    expired.extend(headless.map(|folder| leftover(folder, "never completed")));
    (expired, total)
}

pub fn remove(store: &Store, expired: &Expired) -> io::Result<()> {
    // Without these, what an interruption leaves is not taken for a record or a mirror.
    let _ = [HEAD, store::JOURNAL].map(|name| state::remove_file(&expired.folder.join(name)));
    state::remove_tree(&expired.folder)?;
    if let Some(shelf) =
        expired.folder.parent().filter(|at| store::record_folders(at).next().is_none())
    {
        let _ = state::remove_file(&shelf.join(USAGE));
        let _ = state::remove_dir(shelf);
    }
    log(store, expired)
}

pub fn log(store: &Store, expired: &Expired) -> io::Result<()> {
    let path = store.folder.join(LOG);
    if path.metadata().is_ok_and(|found| found.len() > LONGEST_LOG) {
        state::rename(&path, &path.with_extension("log.1"))?;
    }
    let (when, size) = (text::timestamp(Time::now().0), text::size(expired.bytes));
    let line = format!("{when} removed {}, {size}: {}\n", expired.what, expired.why);
    state::create_dir(&store.folder)?;
    state::open(&path, |how| how.append(true).create(true))?.write_all(line.as_bytes())
}

fn is_recent(path: &Path, within: Duration) -> bool {
    let modified = path.metadata().and_then(|found| found.modified());
    modified.is_ok_and(|time| Time::now().since(time.into()) <= within)
}
