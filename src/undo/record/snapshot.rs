//! Records by scanning. A root has at most one open snapshot, which the next scan finalizes.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

pub use super::mirror::MIRROR;
use super::mirror::{Difference, Found, Mirror};
use crate::config::{CACHE_TAG, Host, Policy, is_skipped};
use crate::sys::paths::is_shared_folder;
use crate::sys::state;
use crate::undo::expiry;
use crate::undo::finalize::Opened;
use crate::undo::store::{self, BlobStore, Head, Kind, Origin, Record, Stamp, Store, Time};

const SYSTEM_FOLDERS: [&str; 16] = [
    "/Applications",
    "/Library",
    "/System",
    "/Users",
    "/Volumes",
    "/boot",
    "/dev",
    "/etc",
    "/home",
    "/media",
    "/mnt",
    "/proc",
    "/run",
    "/sys",
    "/usr",
    "/var",
];

/// One root's snapshots, locked against other scans.
pub struct Snapshots<'a> {
    store: &'a Store,
    policy: &'a Policy,
    shelf: PathBuf,
    _lock: File,
    pub open: Option<Record>,
}

#[derive(Default)]
pub struct Taken {
    /// The snapshot before, if anything changed after it.
    pub finalized: Option<Record>,
    pub opened: Option<Record>,
    pub files: usize,
    pub failures: Vec<(PathBuf, String)>,
}

impl<'a> Snapshots<'a> {
    pub fn lock(store: &'a Store, policy: &'a Policy) -> io::Result<Self> {
        let shelf = store.shelf(policy.root());
        state::create_dir(&shelf)?;
        let _lock = File::open(&shelf)?;
        let _ = _lock.lock();
        let open = store::records_on(&shelf).into_iter().rfind(Record::is_open_snapshot);
        Ok(Self { store, policy, shelf, _lock, open })
    }

    /// Finalizes the open snapshot, and opens one with the head `next`.
    pub fn take(self, next: Option<Head>) -> io::Result<Taken> {
        let undo = &self.policy.undo;
        let mut places = undo.places.clone();
        places.retain(|place| refusal(place, &self.policy.host).is_none());
        let next =
            next.map(|next| Head { places: places.clone(), skips: undo.skips.clone(), ..next });
        let (mut mirror, difference) = compare(&self.shelf, &places, &undo.skips)?;
        let mut taken = Taken::default();
        if let Some(open) = self.open {
            let intents = mirror.intents(&difference, &open.head.places);
            let mut ended = Opened::of(open, intents, BlobStore::at(&self.shelf.join(MIRROR)));
            let is_same = |next: &Head| {
                let head = &ended.record.head;
                (&next.label, &next.command, &next.places)
                    == (&head.label, &head.command, &head.places)
            };
            if ended.changes.is_empty() && next.as_ref().is_some_and(is_same) {
                taken.opened = Some(ended.record);
            } else if ended.changes.is_empty() && ended.record.head.label.is_none() {
                ended.record.remove()?;
            } else {
                let mut blobs = BlobStore::at(&ended.record.folder);
                for change in &mut ended.changes {
                    change.intent.content = blobs.adopt(&mirror.blobs, &change.intent.content)?;
                }
                ended.write()?;
                taken.finalized = Some(ended.record);
            }
        }
        taken.failures = mirror.update(difference, &undo.limits)?;
        taken.files = mirror.entries.values().filter(|(stamp, _)| stamp.has_content()).count();
        if taken.opened.is_none() {
            let _ = mirror.compact();
            let open = |next| Head { started: Time::now(), origin: Origin::Snapshot, ..next };
            taken.opened =
                next.map(|next| self.store.create(open(next))).transpose()?.map(|new| new.0);
        }
        drop(self._lock);
        taken.finalized.iter().for_each(|finalized| expiry::after(self.store, finalized));
        Ok(taken)
    }

    /// What has changed since an open snapshot.
    pub fn preview(record: Record) -> io::Result<Opened> {
        let (mirror, difference) =
            compare(record.shelf(), &record.head.places, &record.head.skips)?;
        let intents = mirror.intents(&difference, &record.head.places);
        Ok(Opened::of(record, intents, mirror.blobs))
    }
}

/// Why a folder is too much to copy, as words that follow "it".
pub fn refusal(folder: &Path, host: &Host) -> Option<&'static str> {
    let plain = Path::new("/").join(folder.strip_prefix("/private").unwrap_or(folder));
    if host.covers_home(folder) {
        Some("holds all of home")
    } else if SYSTEM_FOLDERS.iter().any(|name| plain == Path::new(name)) || is_shared_folder(folder)
    {
        Some("is one of the system's folders")
    } else {
        None
    }
}

fn compare(
    shelf: &Path,
    places: &[PathBuf],
    skips: &[PathBuf],
) -> io::Result<(Mirror, Difference)> {
    let folder = shelf.to_owned();
    let reading = crate::sys::thread::spawn(move || Mirror::read(&folder));
    let scan = scan(places, skips);
    let mirror = reading.ok().and_then(|thread| thread.join().ok());
    let mirror = mirror.unwrap_or_else(|| Mirror::read(shelf))?;
    let difference = mirror.compare(scan);
    Ok((mirror, difference))
}

fn scan(places: &[PathBuf], skips: &[PathBuf]) -> Vec<Found> {
    let top = |path: &PathBuf| {
        let stamp = Stamp::of(&path.symlink_metadata().ok()?);
        Some(Found { path: path.clone(), stamp, is_skipped: false })
    };
    let mut all: Vec<_> = places.iter().filter_map(top).collect();
    let mut next = 0;
    while let Some(folder) = all.get(next) {
        let (index, start) = (next, all.len());
        next += 1;
        if folder.stamp.kind != Kind::Folder || folder.is_skipped {
            continue;
        }
        let is_place = places.contains(&folder.path);
        let Ok(entries) = folder.path.read_dir() else {
            all[index].is_skipped = true;
            continue;
        };
        for entry in entries.flatten() {
            let (path, Ok(found)) = (entry.path(), entry.metadata()) else { continue };
            if !is_place && found.is_file() && entry.file_name() == CACHE_TAG {
                all.truncate(start);
                all[index].is_skipped = true;
                break;
            } else if places.iter().all(|place| place.as_os_str() != path.as_os_str()) {
                all.push(Found {
                    is_skipped: is_skipped(&path, skips),
                    path,
                    stamp: Stamp::of(&found),
                });
            }
        }
    }
    all
}
