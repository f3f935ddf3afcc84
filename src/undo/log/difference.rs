//! What differs between the tree at the start of a log and the tree at its end.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::identity;
use super::observation::{Digest, Entry, Moment, Observation};
use super::trees::{DEEPEST, EntryHistory, Folder, Trees};
use crate::undo::store::{Content, FileId, Kept, Kind, Stamp, Time};

#[derive(Clone, Default)]
pub struct Difference {
    /// Sorted by path.
    pub changes: Vec<Change>,
    /// The other entries that a call could have changed, and those that undo leaves out.
    pub others: Vec<Change>,
    pub folders: HashMap<FileId, Folder>,
}

/// One entry, compared between both trees. Renaming a folder gives two changes, however much the folder holds.
#[derive(Clone, Debug)]
pub struct Change {
    pub entry: Entry,
    /// The entry's path, with the folders above it where they were at the end.
    pub path: PathBuf,
    /// The entry's path at the start, if a folder above it has moved.
    pub earlier_path: Option<PathBuf>,
    pub before: Option<Stamp>,
    pub after: Option<Stamp>,
    /// The content of `before`.
    pub kept: Kept,
    pub digest_before: Option<Digest>,
    pub digest_after: Option<Digest>,
    /// Where the file of `before` has gone, if it has a new name.
    pub renamed_to: Option<PathBuf>,
    pub program: Option<Arc<str>>,
    /// The times of the first call on the entry, of the last call, and of the last look.
    pub started: Time,
    pub ended: Time,
    pub checked: Time,
    /// Something outside the run has changed the entry too, so `after` is not only the calls' doing.
    pub is_disturbed: bool,
    /// A folder above it was closed at the end, so `after` says nothing.
    pub is_unseen: bool,
    pub is_left_out: bool,
    pub is_in_temp: bool,
    /// Whether the change is part of the record's loss. `loss::judge` decides that, and not the log.
    pub is_lost: bool,
}

impl Difference {
    /// `log` holds the observations of one record or of several, in any order.
    pub fn of(mut log: Vec<Observation>) -> Self {
        if !log.is_sorted_by_key(|seen| seen.time) {
            log.sort_by_cached_key(|seen| seen.time);
        }
        identity::settle(&mut log);
        let trees = Trees::of(&log);
        let mut comparison = Comparison::new(&trees);
        let mut all = comparison.entries_at_risk();
        let folders = comparison.folders;
        drop(trees);
        drop(log);
        link_renames(&mut all);
        let moved: HashSet<_> =
            all.iter().filter(|at| at.renamed_to.is_some()).filter_map(Change::id_before).collect();
        all.sort_unstable_by(|one, other| {
            (one.path.as_os_str(), &one.entry).cmp(&(other.path.as_os_str(), &other.entry))
        });
        let others = all.extract_if(.., |change| !differs(change, &moved)).collect();
        Self { changes: all, others, folders }
    }

    /// The path at which the covered part of the tree starts, above an entry.
    pub fn top_of<'a>(&'a self, mut entry: &'a Entry) -> Option<&'a Path> {
        for _ in 0..DEEPEST {
            match entry {
                Entry::Top { path, .. } => return Some(path),
                Entry::In(folder, _) => entry = &self.folders.get(folder)?.position()?.entry,
            }
        }
        None
    }
}

/// Pairs the entries of the two trees.
struct Comparison<'a> {
    trees: &'a Trees<'a>,
    /// A folder that was deleted, and made anew under its name, counts as the new one all along.
    successors: HashMap<FileId, FileId>,
    folders: HashMap<FileId, Folder>,
    /// By folder: its path at the end and at the start, and whether that is in temp.
    paths: HashMap<FileId, Option<(PathBuf, PathBuf, bool)>>,
}

impl<'a> Comparison<'a> {
    fn new(trees: &'a Trees<'a>) -> Self {
        let mut found = HashMap::default();
        for &id in trees.folders.keys() {
            successor_of(id, trees, &mut found);
        }
        let successors = found.into_iter().filter_map(|(id, next)| Some((id, next?))).collect();
        let mut comparison =
            Self { trees, successors, folders: HashMap::default(), paths: HashMap::default() };
        for (&id, folder) in &trees.folders {
            let mut before = folder.before.clone();
            if let Some(position) = &mut before {
                position.entry = comparison.joined(&position.entry);
            }
            let stamp = Stamp { id: comparison.joined_id(id), ..folder.stamp };
            let blank = Folder { stamp, before: None, after: None };
            let joined = comparison.folders.entry(stamp.id).or_insert(blank);
            if before.is_some() {
                (joined.stamp, joined.before) = (stamp, before);
            }
            if folder.after.is_some() {
                joined.after = folder.after.clone();
            }
        }
        comparison
    }

    fn joined_id(&self, id: FileId) -> FileId {
        self.successors.get(&id).copied().unwrap_or(id)
    }

    fn joined(&self, entry: &Entry) -> Entry {
        match entry {
            Entry::In(folder, name) => Entry::In(self.joined_id(*folder), name.clone()),
            top => top.clone(),
        }
    }

    fn entries_at_risk(&mut self) -> Vec<Change> {
        let trees = self.trees;
        let predecessors: HashMap<_, _> =
            self.successors.iter().map(|(&old, &new)| (new, old)).collect();
        let is_at_risk =
            |entry: &Entry| trees.entries.get(entry).is_some_and(|at| at.calls.is_some());
        let count = trees.entries.values().filter(|history| history.calls.is_some()).count();
        let mut all = Vec::with_capacity(count);
        for (&entry, _) in trees.entries.iter().filter(|(_, history)| history.calls.is_some()) {
            let later = self.joined(entry);
            let earlier = match &later {
                Entry::In(folder, name) => {
                    predecessors.get(folder).map(|&old| Entry::In(old, name.clone()))
                }
                Entry::Top { .. } => None,
            };
            // An entry of a replaced folder is paired once, when its successor comes up.
            if later != *entry && is_at_risk(&later) {
                continue;
            }
            all.extend(self.pair(earlier.as_ref().unwrap_or(&later), &later));
        }
        all
    }

    /// `None` for an entry that is in neither tree.
    fn pair(&mut self, earlier: &Entry, later: &Entry) -> Option<Change> {
        let (path, earlier_path, is_in_temp) = self.paths_of(later)?;
        let trees = self.trees;
        let histories: Vec<&EntryHistory> =
            [earlier, later].iter().filter_map(|entry| trees.entries.get(entry)).collect();
        let (first, last) = (*histories.first()?, *histories.last()?);
        let calls = || histories.iter().filter_map(|history| history.calls);
        let (before, after) = (trees.before(earlier), trees.after(later));
        let kept = before.map(|file| file.first_content()).unwrap_or_default();
        let digest_before = before.and_then(|file| file.first.digest);
        let with_joined_id = |stamp: Stamp| Stamp { id: self.joined_id(stamp.id), ..stamp };
        Some(Change {
            entry: later.clone(),
            earlier_path: (earlier_path != path).then_some(earlier_path),
            path,
            before: before.and_then(|file| file.first_stamp()).map(with_joined_id),
            after: after.and_then(|file| file.last.file),
            digest_before: digest_before.or(kept.sum().map(Digest::Bytes)),
            digest_after: after.and_then(|file| file.last.digest),
            kept,
            renamed_to: None,
            program: last.program.or(first.program).cloned(),
            started: calls().map(|(first_call, _)| first_call).min()?,
            ended: calls().map(|(_, last_call)| last_call).max()?,
            checked: first.last.time.max(last.last.time),
            is_disturbed: first.is_disturbed || last.is_disturbed,
            is_unseen: matches!(last.last.moment, Moment::Unseen(_)),
            is_left_out: first.first.is_left_out || before.is_none() && last.last.is_left_out,
            is_in_temp,
            is_lost: false,
        })
    }

    fn paths_of(&mut self, entry: &Entry) -> Option<(PathBuf, PathBuf, bool)> {
        match entry {
            Entry::Top { path, is_temp } => Some((path.clone(), path.clone(), *is_temp)),
            Entry::In(folder, name) => {
                let folders = &self.folders;
                let known = self.paths.entry(*folder).or_insert_with(|| {
                    let (path, is_in_temp) = path_in(folders, *folder, false)?;
                    Some((path, path_in(folders, *folder, true)?.0, is_in_temp))
                });
                let (path, earlier_path, is_in_temp) = known.as_ref()?;
                Some((path.join(name), earlier_path.join(name), *is_in_temp))
            }
        }
    }
}

fn successor_of(
    id: FileId,
    trees: &Trees,
    found: &mut HashMap<FileId, Option<FileId>>,
) -> Option<FileId> {
    if let Some(&known) = found.get(&id) {
        return known;
    }
    let Folder { before: Some(position), after: None, .. } = trees.folders.get(&id)? else {
        return None;
    };
    let entry = match &position.entry {
        Entry::In(above, name) => {
            Entry::In(successor_of(*above, trees, found).unwrap_or(*above), name.clone())
        }
        top => top.clone(),
    };
    let occupant = trees.after(&entry).and_then(|file| file.last.file);
    let successor = occupant.filter(|new| new.is_folder() && !trees.is_in_first(new.id));
    found.insert(id, successor.map(|new| new.id));
    successor.map(|new| new.id)
}

/// A folder's path in one tree, and whether that is in temp. A folder that only the other tree has
/// keeps its place there.
fn path_in(
    folders: &HashMap<FileId, Folder>,
    id: FileId,
    is_first: bool,
) -> Option<(PathBuf, bool)> {
    let (mut names, mut id) = (Vec::new(), id);
    while names.len() < DEEPEST {
        let Folder { before, after, .. } = folders.get(&id)?;
        let (own, other) = if is_first { (before, after) } else { (after, before) };
        match &own.as_ref().or(other.as_ref())?.entry {
            Entry::Top { path, is_temp } => {
                return Some((path.iter().chain(names.into_iter().rev()).collect(), *is_temp));
            }
            Entry::In(above, name) => {
                names.push(name.as_os_str());
                id = *above;
            }
        }
    }
    None
}

/// Sets `renamed_to` for each renamed file, and marks the files that vanished with no copy.
fn link_renames(all: &mut [Change]) {
    let mut arrivals = HashMap::default();
    for change in all.iter().filter(|change| change.id_before() != change.id_after()) {
        arrivals.extend(change.after.map(|file| (file.id, (file, change.path.clone()))));
    }
    for change in all.iter_mut().filter(|change| change.id_before() != change.id_after()) {
        let Some(before) = change.before else { continue };
        let arrival = arrivals.get(&before.id).filter(|(after, _)| !may_be_another(change, after));
        change.renamed_to = arrival.map(|(_, path)| path.clone());
        if change.renamed_to.is_some() || change.is_unseen || change.is_left_out {
            continue;
        }
        if before.kind() == Kind::Other {
            change.before = None;
        } else if before.has_content() && !change.kept.is_observed() {
            let why = "something outside the fence removed it".to_owned();
            change.kept.content = Content::Missing(why);
            change.is_disturbed = true;
        }
    }
}

/// Whether `after` may be a new file that only has the inode number of the change's earlier one.
///
/// With no time of birth, that looks like a rename and an edit. If the earlier content is kept, it is
/// always safe to take them for two files.
fn may_be_another(change: &Change, after: &Stamp) -> bool {
    change.kept.is_stored()
        && change.before.is_some_and(|before| {
            before.id.born().is_none() && before.links == 1 && !before.is_unwritten_in(after)
        })
}

/// `moved` are the files that have been renamed.
fn differs(change: &Change, moved: &HashSet<FileId>) -> bool {
    let has_arrived = change.id_after().is_some_and(|id| moved.contains(&id));
    if change.id_before() != change.id_after() && (change.renamed_to.is_some() || has_arrived) {
        return true;
    } else if change.is_left_out {
        return false;
    }
    let (Some(before), Some(after)) = (&change.before, &change.after) else {
        return change.before.is_some() || change.after.is_some() || change.is_unseen;
    };
    let are_alike = before.resembles(after) && before.owner == after.owner;
    match (change.digest_before, change.digest_after) {
        (Some(Digest::Staged(was)), Some(Digest::Staged(is))) => was != is,
        (Some(was), Some(is)) if before.links == 1 && after.links == 1 => was != is || !are_alike,
        (Some(was), Some(is)) => was != is || !are_alike || before.id != after.id,
        _ => !are_alike || before.id != after.id,
    }
}

impl Change {
    pub fn id_before(&self) -> Option<FileId> {
        self.before.map(|before| before.id)
    }

    pub fn id_after(&self) -> Option<FileId> {
        self.after.map(|after| after.id)
    }

    pub fn is_created(&self) -> bool {
        self.before.is_none()
    }

    pub fn is_deleted(&self) -> bool {
        self.before.is_some() && self.after.is_none() && !self.is_unseen
    }

    /// Whether it deleted or wrote to a file. A rename or a new mode destroys nothing.
    pub fn destroys(&self) -> bool {
        self.kept.is_observed() && self.renamed_to.is_none() && self.before.is_some()
    }

    pub fn kind(&self) -> Kind {
        self.before.or(self.after).map_or(Kind::File, |stamp| stamp.kind())
    }

    pub fn name(&self) -> &[u8] {
        self.entry.name().as_encoded_bytes()
    }

    pub fn earlier_path(&self) -> &Path {
        self.earlier_path.as_deref().unwrap_or(&self.path)
    }

    /// A file that was there before goes by its earlier path.
    pub fn shown_path(&self) -> &Path {
        if self.is_created() { &self.path } else { self.earlier_path() }
    }

    pub fn program(&self) -> &str {
        self.program.as_deref().unwrap_or_default()
    }

    /// The change at `path`, in a list that is sorted by path.
    pub fn at<'a>(changes: &'a [Self], path: &Path) -> Option<&'a Self> {
        let index = changes.partition_point(|change| change.path.as_os_str() < path.as_os_str());
        changes.get(index).filter(|change| change.path.as_os_str() == path.as_os_str())
    }
}
