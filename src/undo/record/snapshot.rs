//! A snapshot is a step with no writer. It stays open until the next one, which seals it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use crate::sys::state;
use crate::undo::observe::{Baseline, KeepFailure, Listing};
use crate::undo::records::{OpenLog, Record};
use crate::undo::seal::Finished;
use crate::undo::store::packs::PackWriter;
use crate::undo::store::{self, BASELINE, Head, LOG, MIRROR, SNAPSHOT, Store, encoding};
use crate::undo::{expiry, pending};

pub struct Taken {
    pub id: String,
    pub files: usize,
    pub failures: Vec<KeepFailure>,
    pub warning: Option<String>,
}

/// `head` says what the scan leaves out.
pub fn take_snapshot(store: &Store, mut head: Head) -> io::Result<Taken> {
    let shelf = store.shelf(&head);
    let lock = store::lock_shelf(&shelf)?;
    let open = open_snapshot(&shelf);
    let folder = open.as_ref().map(|(folder, _)| folder.clone());
    let reading = crate::sys::thread::spawn(move || Baseline::read(&folder?).ok());
    let listing = Listing::of(&head, usize::MAX).ok_or(io::ErrorKind::OutOfMemory)?;
    head.started = listing.time;
    let baseline = reading?.join().ok().flatten();
    let files = listing.folders.values().flat_map(|folder| &folder.entries);
    let files = files.filter(|at| at.stamp.has_content() && !at.is_left_out).count();
    let mut finished = None;
    if let Some((folder, earlier)) = open {
        let is_same_scope = (&earlier.places, &earlier.scan) == (&head.places, &head.scan);
        let own_listing = if is_same_scope { None } else { Listing::of(&earlier, usize::MAX) };
        let observe = |baseline| {
            pending::scanned(
                baseline,
                own_listing.as_ref().unwrap_or(&listing),
                (&earlier, &shelf),
                None,
            )
        };
        let observations = baseline.as_ref().map(observe);
        if is_same_scope
            && earlier.label == head.label
            && observations.as_deref().is_some_and(is_uneventful)
        {
            let id = store::name_of(&folder).to_owned();
            return Ok(Taken { id, files, failures: Vec::new(), warning: None });
        }
        let is_incomplete = observations.is_none();
        let step = Finished::new(&folder, earlier, observations.unwrap_or_default());
        finished = Some(Finished { is_incomplete, is_marker: true, ..step });
    }
    let (folder, _, _, failures) =
        open_scan(store, &head, first_baseline(&shelf, baseline), &listing)?;
    let records = finished.map(|finished| finished.seal(store, &[]).records).unwrap_or_default();
    if records.iter().any(Record::is_open) {
        store::remove_record(&folder)?;
        return Err(nix::Error::ENOSPC.into());
    }
    let id = store::name_of(&folder).to_owned();
    state::replace(&shelf.join(SNAPSHOT), id.clone().into())?;
    drop(lock);
    Ok(Taken { id, files, failures, warning: expiry::after(store, &records) })
}

fn is_uneventful(observations: &[crate::undo::log::Observation]) -> bool {
    crate::undo::log::Difference::of(observations.to_vec()).changes.is_empty()
}

/// The folder and head of the shelf's open snapshot.
fn open_snapshot(shelf: &Path) -> Option<(PathBuf, Head)> {
    let noted = std::fs::read_to_string(shelf.join(SNAPSHOT))
        .ok()
        .filter(|id| shelf.join(id).join(LOG).exists());
    let candidates = noted.map_or_else(|| store::record_folders(shelf), |id| vec![shelf.join(id)]);
    candidates.into_iter().find_map(|folder| {
        let (log, _) =
            OpenLog::read(folder.join(BASELINE).exists().then_some(&folder)?, None).ok()?;
        log.head.is_snapshot().then_some((folder, log.head))
    })
}

/// The baseline that a new one shares its contents with. The caller must hold the shelf's lock.
pub fn first_baseline(shelf: &Path, known: Option<Baseline>) -> Baseline {
    let of_snapshot =
        || Baseline::read(&shelf.join(std::fs::read_to_string(shelf.join(SNAPSHOT)).ok()?)).ok();
    known
        .or_else(|| Baseline::read(&shelf.join(MIRROR)).ok())
        .or_else(of_snapshot)
        .unwrap_or_default()
}

/// Starts a step that scans will close. Returns its folder, the lock on that, and its baseline.
pub fn open_scan(
    store: &Store,
    head: &Head,
    earlier: Baseline,
    listing: &Listing,
) -> io::Result<(PathBuf, File, Baseline, Vec<KeepFailure>)> {
    let draft = store::draft_for(&store.shelf(head).join(MIRROR));
    let folder = draft.with_file_name(store::new_id());
    let fill = || {
        state::create_dir(&draft)?;
        let lock = File::open(&draft)?;
        let _ = lock.lock();
        let (earlier, packs) = if earlier.is_wasteful() {
            (Baseline::default(), PackWriter::unshared(&draft))
        } else {
            (earlier, PackWriter::new(&draft))
        };
        let (baseline, failures) = earlier.update(listing, (&draft, packs), &head.limits)?;
        state::replace(&draft.join(LOG), encoding::json_frame(head)?)?;
        state::rename(&draft, &folder)?;
        Ok((folder.clone(), lock, baseline.moved_to(&folder), failures))
    };
    fill().inspect_err(|_: &io::Error| drop(store::remove_record(&draft)))
}
