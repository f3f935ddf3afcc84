//! The tree as the last scan found it. Every scan of a root shares it, and adds what changed.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::STOOD;
use crate::config::Limits;
use crate::sys::state;
use crate::undo::records::Move;
use crate::undo::store::content::file_name;
use crate::undo::store::encoding::{self, Log};
use crate::undo::store::packs::{self, PackWriter};
use crate::undo::store::{self, Content, Entry, Event, Head, Kept, Kind, Stamp, Time, legacy};

pub const ENTRIES: &str = "entries";
/// The id of the open snapshot, and how long the list of entries was when it was last scanned.
const OPEN: &str = "open";
/// Below this much waste, starting anew is not worth the time.
const LEAST_WASTE: u64 = 4 << 20;

pub struct Mirror {
    pub entries: HashMap<OsString, (Stamp, Content)>,
    folder: PathBuf,
    length: u64,
    /// Entries are missing, so a path that has none is not thereby new.
    is_damaged: bool,
}

/// A later one for the same path replaces it.
#[derive(Serialize, Deserialize)]
struct Stored(#[serde(with = "encoding::path")] PathBuf, Option<(Stamp, Content)>);

/// One path that a scan met.
pub struct Found {
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Left out, with all that is in it.
    pub is_skipped: bool,
}

#[derive(Default)]
pub struct Difference {
    /// New, or possibly changed.
    pub touched: Vec<Found>,
    pub gone: Vec<PathBuf>,
}

/// The id of the open snapshot.
pub fn open_snapshot(folder: &Path) -> Option<(String, u64)> {
    encoding::read(&folder.join(OPEN)).ok()
}

impl Mirror {
    pub fn read(folder: &Path, moved: &Move) -> io::Result<Self> {
        let mut mirror = Self {
            entries: HashMap::new(),
            folder: folder.to_owned(),
            length: 0,
            is_damaged: false,
        };
        let stored = if store::is_legacy(store::shelf_of(folder)) {
            let events = legacy::journal(folder)?.into_iter();
            events.map(|at| Stored(at.path, at.before.map(|stamp| (stamp, at.content)))).collect()
        } else {
            let decoded = encoding::decode(&match fs::read(folder.join(ENTRIES)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
                bytes => bytes?,
            });
            mirror.length = decoded.length as u64;
            mirror.is_damaged =
                open_snapshot(folder).is_none_or(|(_, length)| mirror.length < length);
            decoded.values
        };
        mirror.entries.reserve(stored.len());
        for Stored(mut path, entry) in stored {
            moved.apply(&mut path);
            mirror.apply(Stored(path, entry));
        }
        Ok(mirror)
    }

    pub fn compare(&self, scan: Vec<Found>) -> Difference {
        let mut difference = Difference::default();
        let mut known = 0;
        let is_same: Vec<bool> = (scan.iter())
            .map(|found| {
                let Some((stamp, content)) = self.entries.get(found.path.as_os_str()) else {
                    return false;
                };
                known += 1;
                found.is_skipped == (*content == Content::Unscanned)
                    && !matches!(content, Content::Missing(_))
                    && (found.is_skipped && stamp.id == found.stamp.id
                        || stamp.is_untouched_in(&found.stamp)
                        || stamp.kind == Kind::Folder
                            && !found.is_skipped
                            && stamp.resembles(&found.stamp))
            })
            .collect();
        if known < self.entries.len() {
            let present: HashSet<_> = scan.iter().map(|found| found.path.as_os_str()).collect();
            let gone = self.entries.keys().filter(|path| !present.contains(path.as_os_str()));
            difference.gone = gone.map(PathBuf::from).collect();
        }
        let touched = scan.into_iter().zip(is_same).filter(|(_, is_same)| !is_same);
        difference.touched = touched.map(|(found, _)| found).collect();
        difference
    }

    /// The earlier state of each path that differs, as far as the last scan could see it.
    pub fn events(&self, difference: &Difference, head: &Head) -> Vec<Entry> {
        let entry = |path: &Path| self.entries.get(path.as_os_str());
        let gone: HashSet<_> =
            difference.gone.iter().filter_map(|path| Some(entry(path)?.0.id)).collect();
        let arrivals: HashMap<_, _> =
            difference.touched.iter().map(|at| (at.stamp.id, at.stamp.changed)).collect();
        let is_covered = |found: &&Found| match entry(&found.path) {
            None => !self.is_damaged && (!found.is_skipped || gone.contains(&found.stamp.id)),
            // What a folder held before it became a cache is not gone.
            Some((_, content)) => !found.is_skipped || *content != Content::Unscanned,
        };
        let touched =
            difference.touched.iter().filter(is_covered).map(|at| (&at.path, at.stamp.changed));
        // A scan does not see when a file went. Its folder's last change is the best guess.
        let mut folders = HashMap::new();
        let gone = difference.gone.iter().map(|path| {
            let changed = |above: &Path| Some(Stamp::of(&above.symlink_metadata().ok()?).changed);
            let renamed = entry(path).and_then(|(stamp, _)| arrivals.get(&stamp.id)).copied();
            let mut above = path.ancestors().skip(1);
            let by_folder =
                || above.find_map(|above| *folders.entry(above).or_insert_with(|| changed(above)));
            (path, renamed.or_else(by_folder).unwrap_or_else(Time::now))
        });
        let was_seen = |(path, _): &(&PathBuf, Time)| {
            head.places.iter().any(|place| path.starts_with(place))
                && path
                    .ancestors()
                    .skip(1)
                    .find_map(entry)
                    .is_none_or(|(_, at)| *at != Content::Unscanned)
        };
        let event = |(path, time): (&PathBuf, Time)| {
            let (before, content) =
                entry(path).map_or((None, Content::None), |(stamp, at)| (Some(*stamp), at.clone()));
            // What only grows loses nothing. What is cut or deleted loses all since the file was made.
            let is_cut =
                |before: &Stamp| !path.symlink_metadata().is_ok_and(|now| now.len() >= before.size);
            let is_new_version = before.is_none_or(|at| {
                let has_stood = |since: Time| time.since(since) >= STOOD;
                has_stood(at.modified.min(at.changed))
                    || at.id.born.is_some_and(has_stood) && is_cut(&at)
            });
            let (path, time, program) = (path.clone(), time.max(head.started), String::new());
            Event {
                path,
                time,
                is_new_version,
                before,
                content,
                removes: true,
                writes: false,
                program,
            }
        };
        let mut events: Vec<_> = touched.chain(gone).filter(was_seen).map(event).collect();
        events.sort_by_key(|event| event.time);
        events
            .into_iter()
            .map(Entry::Event)
            .chain(self.is_damaged.then_some(Entry::Missed))
            .collect()
    }

    /// Copies what is new. Returns what could not be kept, and why.
    pub fn update(
        &mut self,
        difference: Difference,
        limits: &Limits,
    ) -> io::Result<Vec<(PathBuf, String)>> {
        state::create_dir(&self.folder)?;
        let (mut changed, mut failures) = (Vec::new(), Vec::new());
        let mut packs = PackWriter::new(&self.folder);
        for Found { path, stamp, is_skipped } in difference.touched {
            let earlier = self.entries.get(path.as_os_str());
            let is_current = |(old, content): &&(Stamp, Content)| {
                old.is_unwritten_in(&stamp)
                    && Kept { content: content.clone(), home: None }.matches(&path, &stamp)
            };
            let content = match earlier.filter(is_current) {
                _ if is_skipped => Content::Unscanned,
                _ if !stamp.has_content() => Content::None,
                Some((_, content)) => content.clone(),
                None => packs.keep(&path, &stamp, false, limits),
            };
            if let Content::Missing(why) = &content {
                if earlier.is_some_and(|earlier| earlier.1 == content && earlier.0 == stamp) {
                    continue;
                } else if earlier.is_none_or(|(_, earlier)| !matches!(earlier, Content::Missing(_)))
                {
                    failures.push((path.clone(), why.clone()));
                }
            }
            changed.push(Stored(path, Some((stamp, content))));
        }
        changed.extend(difference.gone.into_iter().map(|path| Stored(path, None)));
        packs.write_index();
        let file = state::open(&self.folder.join(ENTRIES), |how| how.create(true))?;
        file.set_len(self.length)?;
        Log::after(file.try_clone()?, self.length).append(&changed)?;
        (self.length, self.is_damaged) = (file.metadata()?.len(), false);
        if !changed.is_empty() {
            changed.into_iter().for_each(|stored| self.apply(stored));
            let ids: HashSet<_> =
                self.entries.values().flat_map(|(_, content)| content.files()).collect();
            packs::release_others(&self.folder, &ids.into_iter().map(file_name).collect());
        }
        Ok(failures)
    }

    /// `id` is empty if no snapshot is open.
    pub fn set_open(&self, id: &str) -> io::Result<()> {
        encoding::write(&self.folder.join(OPEN), (id, self.length))
    }

    /// Whether more than half of the room that only the mirror holds is out of date.
    pub fn is_wasteful(&self) -> bool {
        let files = self
            .folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|at| at.metadata().ok());
        let held: u64 = files.filter(|file| file.nlink() <= 2).map(|file| file.len()).sum();
        let needed =
            self.entries.iter().map(|(path, (stamp, _))| stamp.size + path.len() as u64 + 100);
        held > 2 * needed.sum::<u64>() + LEAST_WASTE
    }

    /// Only for a moment at which no snapshot is open.
    pub fn clear(&mut self) -> io::Result<()> {
        state::remove_file(&self.folder.join(ENTRIES))?;
        packs::release_others(&self.folder, &HashSet::new());
        (self.entries, self.length) = Default::default();
        Ok(())
    }

    fn apply(&mut self, Stored(path, entry): Stored) {
        match entry {
            Some(entry) => self.entries.insert(path.into(), entry),
            None => self.entries.remove(path.as_os_str()),
        };
    }
}
