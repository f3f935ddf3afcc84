//! The tree as a scan found it, with its contents. Two of these give the observations between them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::scan::Listing;
use super::watch::{SLACK, staged_digest};
use crate::config::Limits;
use crate::config::git::objects;
use crate::undo::disk::{database_of, with_journals};
use crate::undo::log::{Digest, Entry, Moment, Observation};
use crate::undo::store::content::{self, file_name};
use crate::undo::store::encoding::{self, name};
use crate::undo::store::packs::{self, PackWriter, SQLITE};
use crate::undo::store::{BASELINE, Content, FileId, Kept, Stamp, Time};

/// Below this much waste, copying everything anew is not worth the time.
const LEAST_WASTE: u64 = 4 << 20;

/// Any change here is a new format version.
#[derive(Default, Serialize, Deserialize)]
pub struct Baseline {
    /// The items at which the covered tree starts. Their names are whole paths.
    pub tops: Vec<Item>,
    /// Each sorted by name. A folder that was not looked into is missing.
    pub folders: HashMap<FileId, Vec<Item>>,
    /// The folder that has the contents.
    #[serde(skip)]
    home: Option<Arc<Path>>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Item {
    #[serde(with = "name")]
    pub name: OsString,
    pub stamp: Stamp,
    pub content: Content,
    pub is_left_out: bool,
}

/// A file that could not be kept.
#[derive(Clone)]
pub struct KeepFailure {
    pub path: PathBuf,
    pub why: String,
}

/// What a scan finds at one entry.
#[derive(Clone, Copy)]
struct Found<'a> {
    stamp: Stamp,
    is_left_out: bool,
    folder: Option<&'a Path>,
}

impl Baseline {
    pub fn read(folder: &Path) -> io::Result<Self> {
        Ok(Self { home: Some(folder.into()), ..encoding::read(&folder.join(BASELINE))? })
    }

    /// Points the baseline at its folder's new path, after that folder has been renamed.
    pub fn moved_to(self, folder: &Path) -> Self {
        Self { home: Some(folder.into()), ..self }
    }

    pub fn items(&self) -> impl Iterator<Item = &Item> {
        self.tops.iter().chain(self.folders.values().flatten())
    }

    /// For a project that has been moved.
    pub fn rename_tops(&mut self, rename: impl Fn(&mut PathBuf)) {
        for top in &mut self.tops {
            let mut path = PathBuf::from(std::mem::take(&mut top.name));
            rename(&mut path);
            top.name = path.into();
        }
    }

    /// The entries at which the tree may differ from this baseline.
    pub fn compare(&self, listing: &Listing) -> BTreeSet<Entry> {
        let mut touched = BTreeSet::new();
        let is_same = |item: &Item, now: &Stamp, is_left_out: bool| {
            let is_plain = !now.is_folder() && !is_left_out;
            item.is_left_out == is_left_out
                && item.stamp.id == now.id
                && if is_plain {
                    item.stamp.is_untouched_in(now)
                } else {
                    is_left_out || item.stamp.mode == now.mode
                }
        };
        for (path, now) in &listing.tops {
            if !self.tops.iter().any(|top| top.name == *path && is_same(top, now, false)) {
                touched.insert(Entry::Top { path: path.clone(), is_temp: false });
            }
        }
        for top in
            self.tops.iter().filter(|top| listing.tops.iter().all(|(path, _)| top.name != *path))
        {
            touched.insert(Entry::Top { path: top.name.clone().into(), is_temp: false });
        }
        for (&id, folder) in &listing.folders {
            let mut earlier = self.folders.get(&id).into_iter().flatten().peekable();
            for now in &folder.entries {
                while let Some(gone) = earlier.next_if(|item| item.name < now.name) {
                    touched.insert(Entry::In(id, gone.name.clone()));
                }
                let item = earlier.next_if(|item| item.name == now.name);
                if !item.is_some_and(|item| is_same(item, &now.stamp, now.is_left_out)) {
                    touched.insert(Entry::In(id, now.name.clone()));
                }
            }
            touched.extend(earlier.map(|gone| Entry::In(id, gone.name.clone())));
        }
        for (&id, items) in self.folders.iter().filter(|(id, _)| !listing.folders.contains_key(id))
        {
            touched.extend(items.iter().map(|gone| Entry::In(id, gone.name.clone())));
        }
        touched
    }

    /// How many bytes `update` would have to read.
    pub fn bytes_to_copy(&self, listing: &Listing, touched: &BTreeSet<Entry>) -> u64 {
        let found = touched.iter().filter_map(|entry| found_in(listing, entry));
        found.filter(|at| !at.is_left_out && at.stamp.has_content()).map(|at| at.stamp.size).sum()
    }

    /// Whether more than half of the room that the baseline holds is out of date.
    pub fn is_wasteful(&self) -> bool {
        let files = self.home.iter().flat_map(|home| home.read_dir()).flatten().flatten();
        let held: u64 = files.filter_map(|file| file.metadata().ok()).map(|file| file.size()).sum();
        let needed: u64 = self.items().map(|item| item.stamp.size + 200).sum();
        held > 2 * needed + LEAST_WASTE
    }

    /// Makes the baseline of `listing` in the folder that `packs` writes to, and says what is newly
    /// missing from it. Contents that have not changed are shared with this one.
    pub fn update(
        &self,
        listing: &Listing,
        (folder, mut packs): (&Path, PackWriter),
        limits: &Limits,
    ) -> io::Result<(Self, Vec<KeepFailure>)> {
        let earlier: HashMap<_, _> = self
            .items()
            .filter(|item| item.content != Content::None)
            .map(|item| (item.stamp.id, item))
            .collect();
        let (mut shared, mut failures) = (Vec::new(), Vec::new());
        let mut item =
            |name: &OsStr, path: &dyn Fn() -> PathBuf, stamp: Stamp, is_left_out: bool| {
                let earlier = earlier.get(&stamp.id);
                let content = match earlier {
                    _ if is_left_out || !stamp.has_content() => Content::None,
                    Some(item) if self.has_content_of(item, path, &stamp) => {
                        shared.push(self.kept(item));
                        item.content.clone()
                    }
                    _ => packs.keep(&path(), &stamp, false, limits),
                };
                if let Content::Missing(why) = &content
                    && !earlier.is_some_and(|item| matches!(item.content, Content::Missing(_)))
                {
                    failures.push(KeepFailure { path: path(), why: why.clone() });
                }
                Item { name: name.to_owned(), stamp, content, is_left_out }
            };
        let mut next = Self { home: Some(folder.into()), ..Self::default() };
        for (path, stamp) in &listing.tops {
            next.tops.push(item(path.as_os_str(), &|| path.clone(), *stamp, false));
        }
        for (&id, listed) in &listing.folders {
            let entries = listed.entries.iter();
            let items = entries
                .map(|at| item(&at.name, &|| listed.path.join(&at.name), at.stamp, at.is_left_out));
            next.folders.insert(id, items.collect());
        }
        packs.write_index();
        packs::bring_along(&shared, folder)?;
        next.write(folder)?;
        Ok((next, failures))
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        encoding::write(&folder.join(BASELINE), self)
    }

    /// Removes the packs in its folder that only an earlier baseline needed.
    pub fn release_others(&self) {
        let needed = self.items().flat_map(|item| item.content.files()).map(file_name).collect();
        self.home.iter().for_each(|home| packs::release_others(home, &needed));
    }

    /// What a recorder would have observed at these entries, from `since` up to the listing.
    ///
    /// What changed after `trusted` is not the doing of whoever took the baseline.
    pub fn observations(
        &self,
        listing: &Listing,
        touched: &BTreeSet<Entry>,
        since: Time,
        trusted: Option<Time>,
    ) -> Vec<Observation> {
        let mut pairs = Pairs::new(self, listing, since);
        let databases = self.databases_among(touched);
        for entry in touched.union(&databases) {
            pairs.add(entry, trusted, databases.contains(entry));
        }
        pairs.add_other_names(touched);
        pairs.add_folders_above(touched);
        pairs.log
    }

    /// The entries of each database, and of its journals, of which one has been touched.
    fn databases_among(&self, touched: &BTreeSet<Entry>) -> BTreeSet<Entry> {
        let mut all = BTreeSet::new();
        for entry in touched {
            let Entry::In(folder, name) = entry else { continue };
            let database = database_of(name.as_ref());
            let item = self.item(&Entry::In(*folder, database.into()));
            if item.is_some_and(|at| {
                at.stamp.size % 512 == 0 && self.kept(at).start().starts_with(SQLITE)
            }) {
                all.extend(with_journals(database).map(|name| Entry::In(*folder, name.into())));
            }
        }
        all
    }

    /// Whether a file's content is still the one that `item` has.
    fn has_content_of(&self, item: &Item, path: &dyn Fn() -> PathBuf, now: &Stamp) -> bool {
        match item.content {
            // Once the file has been touched, try again: it may be readable now, or there may be room for a copy.
            Content::Missing(_) => item.stamp.is_untouched_in(now),
            _ if item.stamp.is_untouched_in(now) => true,
            _ => item.stamp.is_unwritten_in(now) && self.kept(item).matches(&path(), now),
        }
    }

    fn kept(&self, item: &Item) -> Kept {
        Kept { content: item.content.clone(), home: self.home.clone() }
    }

    pub fn item(&self, entry: &Entry) -> Option<&Item> {
        match entry {
            Entry::Top { path, .. } => self.tops.iter().find(|top| top.name == *path),
            Entry::In(folder, name) => {
                let items = self.folders.get(folder)?;
                items.get(items.binary_search_by(|item| item.name.cmp(name)).ok()?)
            }
        }
    }

    fn entries(&self) -> impl Iterator<Item = (Entry, &Item)> {
        let tops = self
            .tops
            .iter()
            .map(|top| (Entry::Top { path: top.name.clone().into(), is_temp: false }, top));
        let below = self.folders.iter().flat_map(|(&id, items)| {
            let is_of_use = |item: &&Item| item.stamp.is_folder() || item.stamp.links > 1;
            items.iter().filter(is_of_use).map(move |item| (Entry::In(id, item.name.clone()), item))
        });
        tops.chain(below)
    }
}

fn found_in<'a>(listing: &'a Listing, entry: &Entry) -> Option<Found<'a>> {
    match entry {
        Entry::Top { path, .. } => {
            let (_, stamp) = listing.tops.iter().find(|(top, _)| top == path)?;
            Some(Found { stamp: *stamp, is_left_out: false, folder: None })
        }
        Entry::In(folder, name) => {
            let folder = listing.folders.get(folder)?;
            let found =
                &folder.entries[folder.entries.binary_search_by(|at| at.name.cmp(name)).ok()?];
            Some(Found {
                stamp: found.stamp,
                is_left_out: found.is_left_out,
                folder: Some(&folder.path),
            })
        }
    }
}

/// Turns entries into pairs of observations, one from the baseline and one from the listing.
struct Pairs<'a> {
    baseline: &'a Baseline,
    listing: &'a Listing,
    since: Time,
    /// The entries of folders, and of files with several names, in the baseline.
    earlier: HashMap<FileId, Vec<Entry>>,
    /// The entry and stamp of each folder in the listing, and a path for each file.
    folders_now: HashMap<FileId, (Entry, Stamp)>,
    files_now: HashMap<FileId, (&'a Path, &'a OsStr, Stamp)>,
    /// The folders that were given a name which is left out. They count as deleted.
    moved_out: HashSet<FileId>,
    log: Vec<Observation>,
}

impl<'a> Pairs<'a> {
    fn new(baseline: &'a Baseline, listing: &'a Listing, since: Time) -> Self {
        let mut earlier: HashMap<_, Vec<_>> = HashMap::new();
        for (entry, item) in baseline.entries() {
            earlier.entry(item.stamp.id).or_default().push(entry);
        }
        let (mut folders_now, mut files_now) = (HashMap::new(), HashMap::new());
        for (path, stamp) in &listing.tops {
            folders_now
                .insert(stamp.id, (Entry::Top { path: path.clone(), is_temp: false }, *stamp));
        }
        let mut moved_out = HashSet::new();
        for (&id, folder) in &listing.folders {
            for at in &folder.entries {
                let has_moved = || {
                    let here = baseline.item(&Entry::In(id, at.name.clone()));
                    here.is_none_or(|item| item.stamp.id != at.stamp.id)
                };
                if at.is_left_out && baseline.folders.contains_key(&at.stamp.id) && has_moved() {
                    moved_out.insert(at.stamp.id);
                } else if at.stamp.is_folder() {
                    folders_now.insert(at.stamp.id, (Entry::In(id, at.name.clone()), at.stamp));
                } else if !at.is_left_out {
                    files_now.insert(at.stamp.id, (&*folder.path, &*at.name, at.stamp));
                }
            }
        }
        Self {
            baseline,
            listing,
            since,
            earlier,
            folders_now,
            files_now,
            moved_out,
            log: Vec::new(),
        }
    }

    fn add(&mut self, entry: &Entry, trusted: Option<Time>, needs_content: bool) {
        if !self.was_seen_twice(entry) {
            return;
        }
        let item = self.baseline.item(entry);
        let found =
            found_in(self.listing, entry).filter(|at| !self.moved_out.contains(&at.stamp.id));
        let mut before =
            Observation::new(self.since, Moment::Before, entry.clone(), item.map(|at| at.stamp));
        let last_change = self
            .last_change(entry, item, found)
            .clamp(self.since, self.listing.time.max(self.since));
        let is_late = |found: Found| {
            trusted.is_some_and(|trusted| {
                !found.stamp.is_folder() && last_change.since(trusted) > SLACK
            })
        };
        let moment = if found.is_some_and(is_late) { Moment::Disturbed } else { Moment::After };
        let time = self.listing.time.max(self.since.next());
        let mut after =
            Observation::new(time, moment(last_change), entry.clone(), found.map(|at| at.stamp));
        if let Some(item) = item {
            let is_cache =
                item.stamp.is_folder() && !self.baseline.folders.contains_key(&item.stamp.id);
            before.is_left_out = item.is_left_out || is_cache && item.stamp.mode & 0o500 == 0o500;
            if needs_content || !self.lives_on(item) {
                before.kept = self.baseline.kept(item);
            }
            if item.name == "index" {
                let bytes =
                    self.baseline.kept(item).read(objects::LARGEST_FILE).unwrap_or_default();
                before.digest = bytes
                    .starts_with(b"DIRC")
                    .then(|| Digest::Staged(objects::index_digest(&bytes)));
            }
        }
        if let Some(found) = found {
            let path = match (entry, found.folder) {
                (Entry::Top { path, .. }, _) => path.clone(),
                (_, folder) => folder.unwrap_or(Path::new("/")).join(entry.name()),
            };
            let is_cache =
                found.stamp.is_folder() && !self.listing.folders.contains_key(&found.stamp.id);
            after.is_left_out = found.is_left_out || is_cache && found.stamp.mode & 0o500 == 0o500;
            // A file that has only come to be left out, or no longer is, has not changed.
            before.is_left_out |=
                found.is_left_out && item.is_some_and(|at| at.stamp.id == found.stamp.id);
            after.digest = staged_digest(&path, &found.stamp);
            let looks_alike = item.is_some_and(|at| {
                at.stamp.is_unwritten_in(&found.stamp) && !at.stamp.is_untouched_in(&found.stamp)
            });
            if after.digest.is_none() && looks_alike && before.kept.is_stored() {
                after.digest = content::sum_of(&path, &found.stamp).ok().map(Digest::Bytes);
            }
        }
        self.log.extend([before, after]);
    }

    /// False for an entry of a folder that only one of the two scans could look into.
    fn was_seen_twice(&self, entry: &Entry) -> bool {
        let Some(folder) = entry.folder() else { return true };
        let was_seen =
            self.baseline.folders.contains_key(&folder) || !self.earlier.contains_key(&folder);
        was_seen
            && (self.listing.folders.contains_key(&folder)
                || !self.folders_now.contains_key(&folder))
    }

    /// Whether the file is still somewhere in the tree, with the same content.
    fn lives_on(&self, item: &Item) -> bool {
        let Some(&(folder, name, now)) = self.files_now.get(&item.stamp.id) else { return false };
        // A name that was removed needs the content, in case the file's other names go too.
        now.links >= item.stamp.links
            && match item.content {
                Content::Missing(_) => item.stamp.is_unwritten_in(&now),
                _ => self.baseline.has_content_of(item, &|| folder.join(name), &now),
            }
    }

    /// The entry has not changed since this time. A scan cannot tell when it did.
    fn last_change(&self, entry: &Entry, item: Option<&Item>, found: Option<Found>) -> Time {
        match found.map(|found| found.stamp) {
            Some(now) if now.is_folder() && !self.earlier.contains_key(&now.id) => {
                now.id.born().unwrap_or(now.changed)
            }
            Some(now) => now.changed,
            None => {
                let renamed = item.and_then(|item| self.files_now.get(&item.stamp.id));
                let mut above = entry.folder();
                while let Some(gone) = above.filter(|id| !self.folders_now.contains_key(id)) {
                    above = self.earlier.get(&gone).and_then(|entries| entries.first()?.folder());
                }
                let folder =
                    above.and_then(|id| self.folders_now.get(&id)).map(|(_, at)| at.changed);
                renamed.map(|(.., now)| now.changed).or(folder).unwrap_or(self.listing.time)
            }
        }
    }

    /// Adds the other names of hard-linked files. Linking or unlinking changes the stamp under every name, but a scan
    /// can miss a change within one clock tick.
    fn add_other_names(&mut self, touched: &BTreeSet<Entry>) {
        let files: HashSet<_> = self.log.iter().filter_map(|seen| Some(seen.file?.id)).collect();
        let names = files
            .iter()
            .filter(|id| !self.folders_now.contains_key(id))
            .filter_map(|id| self.earlier.get(id));
        let untouched: Vec<_> =
            names.flatten().filter(|entry| !touched.contains(entry)).cloned().collect();
        untouched.iter().for_each(|entry| self.add(entry, None, false));
    }

    /// The folders that lead to the entries, unless those have been observed themselves.
    fn add_folders_above(&mut self, touched: &BTreeSet<Entry>) {
        let mut pending: Vec<_> = self.log.iter().filter_map(|seen| seen.entry.folder()).collect();
        let mut done = HashSet::new();
        while let Some(folder) = pending.pop() {
            let Some((entry, stamp)) = self.folders_now.get(&folder) else { continue };
            if done.insert(folder) && !touched.contains(entry) {
                let stamp = self.baseline.item(entry).map_or(*stamp, |item| item.stamp);
                self.log.push(Observation::new(
                    self.since,
                    Moment::Context,
                    entry.clone(),
                    Some(stamp),
                ));
                pending.extend(entry.folder());
            }
        }
    }
}
