//! Migrates the old shelves of a store.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::convert::Converter;
use super::format1;
use super::format2::{self as old, Body};
use crate::sys::state;
use crate::undo::marks::{self, Mark};
use crate::undo::records::Damaged;
use crate::undo::store::encoding::is_hex;
use crate::undo::store::{self, Store, packs};

/// Returns the old records that are left, each with the reason.
pub fn all(store: &Store) -> Vec<Damaged> {
    old_shelves(store).iter().flat_map(|shelf| migrate(shelf, store)).collect()
}

/// For the end of a run, which must not wait for an older fenced.
pub fn unless_busy(store: &Store) {
    for shelf in old_shelves(store) {
        let is_free = store::try_lock(&shelf).is_some();
        if is_free {
            migrate(&shelf, store);
        }
    }
}

fn old_shelves(store: &Store) -> Vec<PathBuf> {
    store::subfolders(&store.folder, |name| name.starts_with("v2-") || is_hex(name, 16))
}

fn migrate(shelf: &Path, store: &Store) -> Vec<Damaged> {
    let busy = |folder: PathBuf, why: &str| Damaged { folder, why: why.to_owned(), is_busy: true };
    if !store.is_writable() {
        let why = "an older fenced wrote it; run `fenced history` once outside the fence";
        return store::record_folders(shelf).into_iter().map(|folder| busy(folder, why)).collect();
    }
    // An older fenced holds this lock while it scans, and so does another process that is migrating.
    let Ok(lock) = File::open(shelf) else { return Vec::new() };
    let _ = lock.lock();
    let mirror = shelf.join("mirror");
    let is_scanning = mirror.exists() && store::try_lock(&mirror).is_none();
    let (mut left, mut marks) = (Vec::new(), old::marks(shelf));
    let (mut migrated, mut new_shelves) = (Vec::new(), BTreeSet::new());
    for folder in store::record_folders(shelf) {
        let is_first_format = folder.join(format1::HEAD).exists();
        let lock = store::try_lock(&if is_first_format {
            folder.join(format1::HEAD)
        } else {
            folder.clone()
        });
        let read =
            if is_first_format { format1::read(&folder, &mut marks) } else { old::read(&folder) };
        let needs_mirror = read.as_ref().is_ok_and(|record| matches!(record.body, Body::Mirror(_)));
        if lock.is_none() || is_scanning && needs_mirror {
            left.push(busy(folder, "an older fenced is still using it"));
            continue;
        }
        match read.and_then(|record| Converter::write(record, &folder, store)) {
            Ok(new_shelf) => {
                new_shelves.insert(new_shelf);
                migrated.push(folder);
            }
            Err(_) if old::is_unfinished(&folder) => {}
            Err(error) => left.push(Damaged::of(&folder, &error)),
        }
    }
    if new_shelves.iter().all(|new_shelf| copy_marks(&marks, new_shelf).is_ok()) {
        migrated.iter().for_each(|folder| drop(store::remove_record(folder)));
    }
    if store::record_folders(shelf).is_empty() && !is_scanning {
        let _ = store::remove_record(&mirror);
        store::drafts_on(shelf).iter().for_each(|draft| drop(store::remove_record(draft)));
        packs::collect_garbage(shelf);
        let _ = ["marks", "usage.json"].map(|name| state::remove_file(&shelf.join(name)));
        let _ = state::remove_dir(shelf);
    }
    left
}

fn copy_marks(old: &[Mark], shelf: &Path) -> io::Result<()> {
    let known = marks::read(shelf);
    old.iter().filter(|mark| !known.contains(mark)).try_for_each(|mark| mark.write(shelf))
}
