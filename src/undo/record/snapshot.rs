//! Records by scanning. A root has at most one open snapshot, which the next scan finalizes.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use super::mirror::{self, Difference, Found, Mirror};
use crate::config::{CACHE_TAG, Host, Policy, is_skipped};
use crate::sys::paths::is_shared_folder;
use crate::sys::state;
use crate::undo::records::{Move, Record};
use crate::undo::store::encoding::{self, Log};
use crate::undo::store::{
    self, Content, Entry, HEAD, Head, Kept, Kind, LOG, MIRROR, Stamp, Store, TAKEN, Time, packs,
};
use crate::undo::{expiry, finalize, versions};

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
    mirror: PathBuf,
    _lock: File,
    /// Its folder and its head.
    pub open: Option<(PathBuf, Head)>,
}

#[derive(Default)]
pub struct Taken {
    /// The records of the snapshot before, if anything changed after it.
    pub finalized: Vec<Record>,
    /// The id of the snapshot that is open now.
    pub id: String,
    pub files: usize,
    pub failures: Vec<(PathBuf, String)>,
}

/// What a scan does with the open snapshot.
pub enum Next {
    /// Adds to its log.
    GoOn,
    /// Finalizes it, and opens another.
    Open(Box<Head>),
    Close,
}

impl<'a> Snapshots<'a> {
    /// `head` names the root.
    pub fn lock(store: &'a Store, policy: &'a Policy, head: &Head) -> io::Result<Self> {
        let shelf = store.shelf(&head.root, head.top_id);
        let mirror = shelf.join(MIRROR);
        state::create_dir(&mirror)?;
        let _lock = File::open(&shelf)?;
        let _ = _lock.lock();
        // Without its note, the open snapshot is the folder that still has a head.
        let noted = mirror::open_snapshot(&mirror).map(|(id, _)| vec![shelf.join(id)]);
        let open =
            noted.unwrap_or_else(|| store::record_folders(&shelf)).into_iter().find_map(|folder| {
                let head =
                    encoding::read::<Head>(&folder.join(HEAD)).ok().filter(|head| head.is_scan)?;
                Some((folder, head))
            });
        Ok(Self { store, policy, mirror, _lock, open })
    }

    /// For a run that is still going when another has closed the snapshot: it covers what has changed
    /// since that scan.
    pub fn reopen(&mut self, head: &Head) -> io::Result<()> {
        let scanned = self.mirror.metadata()?.modified()?.into();
        let mut head = Head { started: scanned, is_scan: true, ..head.clone() };
        head.places.retain(|place| refusal(place, &self.policy.host).is_none());
        self.open = Some((self.store.create(&head)?.0, head));
        Ok(())
    }

    /// Takes a snapshot that the user has asked for.
    pub fn take(self, head: Head) -> io::Result<Taken> {
        let note = self.mirror.join(TAKEN);
        let taken = self.scan(Next::Open(head.into()))?;
        state::replace(&note, taken.id.clone().into()).map(|()| taken)
    }

    pub fn scan(self, next: Next) -> io::Result<Taken> {
        let undo = &self.policy.undo;
        let mut places = undo.places.clone();
        places.retain(|place| refusal(place, &self.policy.host).is_none());
        let is_going_on = matches!(next, Next::GoOn);
        let next = match next {
            Next::Open(next) => Some(Head {
                places: places.clone(),
                skips: undo.skips.clone(),
                is_scan: true,
                ..*next
            }),
            _ => None,
        };
        // The open snapshot may be another run's, which covers other places.
        let (places, skips) = match &self.open {
            Some((_, head)) if is_going_on => (head.places.clone(), &head.skips),
            _ => (places, &undo.skips),
        };
        let (mut mirror, mut difference) = compare(&self.mirror, &places, skips, &Move::default())?;
        let mut taken = Taken::default();
        if let Some((folder, head)) = &self.open {
            let is_same = next.as_ref().is_some_and(|next| {
                (&next.label, &next.command, &next.places, &next.origin)
                    == (&head.label, &head.command, &head.places, &head.origin)
            });
            let events = mirror.events(&difference, head);
            let is_unchanged = || {
                let parts = vec![
                    (finalize::read_log(folder).0, &**folder),
                    (mirror.events(&difference, head), &self.mirror),
                ];
                !finalize::has_missed(&events) && versions::of_parts(parts, head).is_empty()
            };
            let stays = is_going_on || is_same && is_unchanged();
            if is_going_on || !stays {
                self.append(folder, events)?;
            }
            if stays {
                taken.id = store::name_of(folder).to_owned();
            } else {
                taken.finalized = finalize::finalize(folder, head, Vec::new(), false);
                // It stays the open one, so the mirror must stay as it is.
                if taken.finalized.iter().any(Record::is_open) {
                    return Err(nix::Error::ENOSPC.into());
                }
            }
        }
        if taken.id.is_empty() && mirror.is_wasteful() {
            mirror.clear()?;
            difference = mirror.compare(scan(&places, skips));
        }
        taken.failures = mirror.update(difference, &undo.limits)?;
        taken.files = mirror.entries.values().filter(|(stamp, _)| stamp.has_content()).count();
        if let Some(next) = next.filter(|_| taken.id.is_empty()) {
            let (folder, _) = self.store.create(&Head { started: Time::now(), ..next })?;
            taken.id = store::name_of(&folder).to_owned();
        }
        mirror.set_open(&taken.id)?;
        drop(self._lock);
        expiry::after(self.store, &taken.finalized);
        Ok(taken)
    }

    /// What the last scan has no copy of, although it has seen it.
    pub fn unkept(&self) -> io::Result<Vec<(PathBuf, String)>> {
        let entries = Mirror::read(&self.mirror, &Move::default())?.entries.into_iter();
        let why = |(path, (_, content)): (OsString, _)| match content {
            Content::Missing(why) => Some((path.into(), why)),
            Content::Unscanned => Some((path.into(), super::NOT_COVERED.to_owned())),
            _ => None,
        };
        Ok(entries.filter_map(why).collect())
    }

    fn append(&self, folder: &Path, events: Vec<Entry>) -> io::Result<()> {
        let home = Some(self.mirror.as_path().into());
        let kept = events.iter().filter_map(|entry| match entry {
            Entry::Event(event) => {
                Some(Kept { content: event.content.clone(), home: home.clone() })
            }
            _ => None,
        });
        packs::bring_along(&kept.collect::<Vec<_>>(), folder)?;
        let log = encoding::decode::<Entry>(&std::fs::read(folder.join(LOG)).unwrap_or_default());
        let file = state::open(&folder.join(LOG), |how| how.create(true))?;
        file.set_len(log.length as u64)?;
        Log::after(file, log.length as u64)
            .append(events.into_iter().chain(log.is_damaged.then_some(Entry::Missed)))
    }
}

pub fn mirror_beside(record: &Path) -> PathBuf {
    record.with_file_name(MIRROR)
}

/// What has changed since the last scan, for the open snapshot with this head.
pub fn pending(mirror: &Path, head: &Head, moved: &Move) -> io::Result<Vec<Entry>> {
    let (mirror, difference) = compare(mirror, &head.places, &head.skips, moved)?;
    Ok(mirror.events(&difference, head))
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
    folder: &Path,
    places: &[PathBuf],
    skips: &[PathBuf],
    moved: &Move,
) -> io::Result<(Mirror, Difference)> {
    let (own_folder, own_move) = (folder.to_owned(), moved.clone());
    let reading = crate::sys::thread::spawn(move || Mirror::read(&own_folder, &own_move));
    let scan = scan(places, skips);
    let mirror = reading.ok().and_then(|thread| thread.join().ok());
    let mirror = mirror.unwrap_or_else(|| Mirror::read(folder, moved))?;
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
