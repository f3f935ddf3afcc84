//! Remembers which entries of a step have yet to be observed again, and observes them.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::time::Duration;

use foldhash::{HashMap, HashSet};

use crate::config::CACHE_TAG;
use crate::config::git::objects;
use crate::undo::disk::{self, Closed};
use crate::undo::log::{Digest, Entry, Moment, Observation};
use crate::undo::store::{FileId, Kind, Stamp, Time, content};

/// A call has taken effect within this time. A later change is somebody else's.
pub const SLACK: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Watch {
    tops: HashMap<Entry, Slot>,
    folders: HashMap<FileId, HashMap<OsString, Slot>>,
    files: HashMap<FileId, KnownFile>,
    /// How many entries there are, and how many of them are pending.
    pub entries: usize,
    pub pending: usize,
}

/// What is known of one entry.
#[derive(Default)]
pub struct Slot {
    /// The files that it named when it was first seen and last seen.
    pub first: Option<FileId>,
    pub last: Option<FileId>,
    /// The time of the last call on it, until it has been observed after that.
    pub pending: Option<Time>,
    pub has_had_call: bool,
    /// A call of this step made the file, and none has put another in its place.
    pub is_own: bool,
}

pub struct KnownFile {
    /// As it was last seen.
    pub stamp: Stamp,
    /// It was in the tree when the step began.
    pub is_original: bool,
    /// Its size and time when its content was observed.
    pub copied: Option<(u64, Time)>,
    pub is_stored: bool,
    is_at_risk: bool,
}

impl Watch {
    pub fn of(log: &[Observation]) -> Self {
        let mut watch = Self::default();
        log.iter().for_each(|seen| watch.add(seen));
        watch
    }

    pub fn add(&mut self, seen: &Observation) {
        let id = seen.file.map(|file| file.id);
        let is_first_look = self.slot(&seen.entry).is_none();
        let is_original =
            is_first_look && seen.entry.folder().is_none_or(|id| self.is_original(id));
        let slot = match &seen.entry {
            Entry::In(folder, name) => {
                self.folders.entry(*folder).or_default().entry(name.clone()).or_default()
            }
            top => self.tops.entry(top.clone()).or_default(),
        };
        if is_first_look {
            slot.first = id;
            self.entries += 1;
        }
        slot.last = id;
        self.pending -= usize::from(slot.pending.is_some());
        match seen.moment {
            Moment::Context => {}
            Moment::Before => (slot.pending, slot.has_had_call) = (Some(seen.time), true),
            _ => (slot.pending, slot.is_own) = (None, false),
        }
        self.pending += usize::from(slot.pending.is_some());
        if let Some(stamp) = seen.file {
            let unknown =
                KnownFile { stamp, is_original, copied: None, is_stored: false, is_at_risk: false };
            let known = self.files.entry(stamp.id).or_insert(unknown);
            known.stamp = stamp;
            known.is_at_risk |= seen.moment == Moment::Before;
            if seen.kept.is_observed() {
                known.is_stored |= seen.kept.is_stored();
                known.copied.get_or_insert((stamp.size, stamp.modified));
            }
        }
    }

    pub fn slot(&self, entry: &Entry) -> Option<&Slot> {
        match entry {
            Entry::In(folder, name) => self.folders.get(folder)?.get(name),
            top => self.tops.get(top),
        }
    }

    pub fn slot_mut(&mut self, entry: &Entry) -> Option<&mut Slot> {
        match entry {
            Entry::In(folder, name) => self.slot_in(*folder, name),
            top => self.tops.get_mut(top),
        }
    }

    pub fn slot_in(&mut self, folder: FileId, name: &OsStr) -> Option<&mut Slot> {
        self.folders.get_mut(&folder)?.get_mut(name)
    }

    pub fn file(&self, id: FileId) -> Option<&KnownFile> {
        self.files.get(&id)
    }

    pub fn is_original(&self, id: FileId) -> bool {
        self.file(id).is_some_and(|known| known.is_original)
    }

    /// Whether the calls have only made and removed files of their own. `closings` are from `look_again`.
    pub fn has_left_no_trace(&self, closings: &[Observation]) -> bool {
        let is_gone =
            |seen: &Observation| seen.file.is_none() && matches!(seen.moment, Moment::After(_));
        let was_free =
            |slot: &Slot| slot.first.is_none() && (slot.pending.is_some() || slot.last.is_none());
        let mut slots = self.folders.values().flat_map(HashMap::values).chain(self.tops.values());
        closings.iter().all(is_gone) && slots.all(|slot| !slot.has_had_call || was_free(slot))
    }

    /// Counts every change up to `time` as the doing of the pending calls.
    pub fn extend_pending(&mut self, time: Time) {
        let slots = self.folders.values_mut().flat_map(HashMap::values_mut);
        for last_call in
            slots.chain(self.tops.values_mut()).filter_map(|slot| slot.pending.as_mut())
        {
            *last_call = time.max(*last_call);
        }
    }

    /// Observes the pending entries whose last call `is_due`. Changes up to `trusted` count as the
    /// calls' doing, however late they are.
    pub fn look_again(&self, trusted: Time, is_due: impl Fn(Time) -> bool) -> Vec<Observation> {
        let mut round = Round {
            watch: self,
            trusted,
            seen: Vec::new(),
            found: HashSet::default(),
            next: Vec::new(),
        };
        if self.pending == 0 {
            return round.seen;
        }
        let due = |slot: &Slot| slot.pending.filter(|&last_call| is_due(last_call));
        for (entry, slot) in &self.tops {
            if let Entry::Top { path, .. } = entry {
                round.visit(|| entry.clone(), slot, due(slot), path.clone(), disk::look(path));
            }
        }
        // A folder is found through the entry that names it now, wherever calls have moved it.
        while let Some((folder, path)) = round.next.pop() {
            let Some(slots) = self.folders.get(&folder) else { continue };
            let misspelled =
                path.as_deref().map(|path| misspelled_in(path, slots)).unwrap_or_default();
            for (name, slot) in slots {
                let leads_on = slot.last.is_some_and(|id| self.folders.contains_key(&id));
                if slot.pending.is_none() && !leads_on {
                    continue;
                }
                let own_path = path.as_deref().map(|path| path.join(name)).unwrap_or_default();
                let look = match path {
                    None => Err(Closed),
                    Some(_) if misspelled.contains(name) => Ok(None),
                    Some(_) => disk::look(&own_path),
                };
                round.visit(|| Entry::In(folder, name.clone()), slot, due(slot), own_path, look);
            }
        }
        for (folder, slots) in self.folders.iter().filter(|(id, _)| !round.found.contains(*id)) {
            let is_ours = self.file(*folder).is_none_or(|at| at.is_at_risk || !at.is_original);
            let moment = if is_ours { Moment::After } else { Moment::Disturbed };
            let now = Time::now();
            for (name, slot) in slots {
                let entry = Entry::In(*folder, name.clone());
                round
                    .seen
                    .extend(due(slot).map(|call| Observation::new(now, moment(call), entry, None)));
            }
        }
        round.seen
    }

    /// The observation that closes a pending entry, at which there is `found`.
    pub fn closing(
        &self,
        (entry, slot): (Entry, &Slot),
        path: &Path,
        found: Result<Option<Stamp>, Closed>,
        trusted: Time,
    ) -> Observation {
        let (now, last_call) = (Time::now(), slot.pending.unwrap_or_default());
        let Ok(found) = found else {
            return Observation::new(now, Moment::Unseen(last_call), entry, None);
        };
        let mut seen = Observation::new(now, Moment::After(last_call), entry, found);
        let Some(file) = found else { return seen };
        if file.is_folder() {
            seen.is_left_out = slot.first != Some(file.id) && path.join(CACHE_TAG).is_file();
            return seen;
        }
        // A call on any of a hard-linked file's names moves its change time, so go by the modification time.
        let changed = if file.links > 1 { file.modified.min(file.changed) } else { file.changed };
        if changed.since(last_call.max(trusted)) > SLACK {
            seen.moment = Moment::Disturbed(last_call);
        }
        let looks_as_copied = [Some(file.id), slot.first].into_iter().flatten().any(|id| {
            self.file(id).is_some_and(|known| {
                known.copied == Some((file.size, file.modified))
                    && !known.stamp.is_untouched_in(&file)
            })
        });
        seen.digest = staged_digest(path, &file);
        if seen.digest.is_none() && looks_as_copied {
            seen.digest = content::sum_of(path, &file).ok().map(Digest::Bytes);
        }
        seen
    }
}

/// One pass of `look_again`.
struct Round<'a> {
    watch: &'a Watch,
    trusted: Time,
    seen: Vec<Observation>,
    found: HashSet<FileId>,
    /// The folders that are still to be gone through. One that is closed has no path.
    next: Vec<(FileId, Option<PathBuf>)>,
}

impl Round<'_> {
    fn visit(
        &mut self,
        entry: impl FnOnce() -> Entry,
        slot: &Slot,
        due: Option<Time>,
        path: PathBuf,
        look: Result<Option<Stamp>, Closed>,
    ) {
        if due.is_some() {
            self.seen.push(self.watch.closing((entry(), slot), &path, look, self.trusted));
        }
        let folder = match look {
            Ok(Some(found)) if self.watch.folders.contains_key(&found.id) => Some(found.id),
            // Some network filesystems give a folder a new inode number when they forget it.
            Ok(Some(found)) if found.is_folder() && !slot.has_had_call => slot.last,
            Ok(_) => None,
            Err(Closed) => slot.last,
        };
        if let Some(folder) = folder
            && self.found.insert(folder)
        {
            self.next.push((folder, look.is_ok().then_some(path)));
        }
    }
}

/// The names that a case-insensitive volume would find although it has them in another spelling.
fn misspelled_in<'a>(folder: &Path, slots: &'a HashMap<OsString, Slot>) -> HashSet<&'a OsString> {
    let (mut first, mut lookalikes) = (HashMap::default(), HashSet::default());
    for name in slots.keys() {
        let other = *first.entry(disk::folded(name)).or_insert(name);
        if other != name {
            lookalikes.extend([other, name]);
        }
    }
    if !lookalikes.is_empty() {
        let listed: HashSet<_> = disk::names_in(folder).collect();
        // A folder that cannot be listed says nothing about spelling.
        lookalikes.retain(|name| !listed.is_empty() && !listed.contains(*name));
    }
    lookalikes
}

/// What is staged, if this is one of git's indexes.
pub fn staged_digest(path: &Path, file: &Stamp) -> Option<Digest> {
    if file.kind() != Kind::File || !path.as_os_str().as_encoded_bytes().ends_with(b"/index") {
        return None;
    }
    let bytes = objects::read(path);
    bytes.starts_with(b"DIRC").then(|| Digest::Staged(objects::index_digest(&bytes)))
}
