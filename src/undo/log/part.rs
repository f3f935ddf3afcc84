//! A part of a difference that can be undone by itself, and the shortest log that gives it.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::difference::{Change, Difference};
use super::observation::{Digest, Entry, Moment, Observation};
use super::trees::DEEPEST;
use crate::undo::disk::database_of;
use crate::undo::store::{FileId, Kind, Stamp};

/// For each of a difference's changes, and then each of its others: whether it is in the part.
#[derive(Clone)]
pub struct Part(Vec<bool>);

/// What ties the entries of a difference together. The numbers count through changes and others.
#[derive(Default)]
struct Ties<'a> {
    by_file: HashMap<FileId, Vec<usize>>,
    by_folder: HashMap<FileId, Vec<usize>>,
    by_database: HashMap<&'a Path, Vec<usize>>,
}

impl Difference {
    /// The changes that `is_chosen` picks, and all that has to be undone with them: the other names
    /// of their files, a deleted folder that held them, what a new folder holds, and SQLite's journals.
    pub fn part(&self, is_chosen: impl Fn(&Change) -> bool) -> Part {
        let all: Vec<_> = self.all().collect();
        let mut part = Part(vec![false; all.len()]);
        let mut pending: Vec<_> =
            (0..self.changes.len()).filter(|&index| is_chosen(all[index])).collect();
        if pending.len() == all.len() {
            return Part(vec![true; all.len()]);
        }
        let mut ties = Ties::of(&all);
        while let Some(index) = pending.pop() {
            if std::mem::replace(&mut part.0[index], true) {
                continue;
            }
            let change = all[index];
            let is_only_in = |id: &FileId, is_first: bool| {
                let folder = self.folders.get(id);
                folder.is_some_and(
                    |at| if is_first { at.after.is_none() } else { at.before.is_none() },
                )
            };
            let deleted_above = change.entry.folder().filter(|id| is_only_in(id, true));
            for id in change.tying_ids().chain(deleted_above) {
                pending.extend(ties.by_file.remove(&id).unwrap_or_default());
            }
            if let Some(id) = change.id_after().filter(|id| is_only_in(id, false)) {
                pending.extend(ties.by_folder.remove(&id).unwrap_or_default());
            }
            pending.extend(ties.by_database.remove(database_of(&change.path)).unwrap_or_default());
        }
        part
    }

    /// The changes, and then the others.
    pub fn all(&self) -> impl Iterator<Item = &Change> {
        self.changes.iter().chain(&self.others)
    }

    /// The observations from which this part follows.
    pub fn log_of(&self, part: &Part) -> impl Iterator<Item = Observation> {
        let chosen = || self.all().zip(&part.0).filter(|(_, is_in)| **is_in).map(|(at, _)| at);
        let own_folders: HashSet<_> = chosen()
            .flat_map(|change| [change.id_before(), change.id_after()])
            .flatten()
            .filter(|id| id.kind == Kind::Folder)
            .collect();
        let (mut context, mut known) = (Vec::new(), HashSet::default());
        for change in chosen() {
            let mut above = change.entry.folder();
            for _ in 0..DEEPEST {
                let Some(id) = above.filter(|&id| known.insert(id)) else { break };
                let Some(folder) = self.folders.get(&id) else { break };
                let Some(position) = folder.position() else { break };
                if !own_folders.contains(&id) {
                    let (entry, stamp) =
                        (position.entry.clone(), Some(Stamp { id, ..position.stamp }));
                    context.push(Observation::new(position.time, Moment::Context, entry, stamp));
                }
                above = position.entry.folder();
            }
        }
        context.sort_by_key(|seen| seen.time);
        context.into_iter().chain(chosen().flat_map(Change::observations))
    }
}

impl<'a> Ties<'a> {
    fn of(all: &[&'a Change]) -> Self {
        let mut ties = Self::default();
        let is_journal = |change: &&Change| database_of(&change.path) != change.path;
        for change in all.iter().copied().filter(is_journal) {
            ties.by_database.insert(database_of(&change.path), Vec::new());
        }
        for (index, change) in all.iter().enumerate() {
            for id in change.tying_ids() {
                ties.by_file.entry(id).or_default().push(index);
            }
            if let Entry::In(folder, _) = &change.entry {
                ties.by_folder.entry(*folder).or_default().push(index);
            }
            if let Some(group) = ties.by_database.get_mut(database_of(&change.path)) {
                group.push(index);
            }
        }
        ties
    }
}

impl Part {
    /// `index` counts through the changes and then the others.
    pub fn has(&self, index: usize) -> bool {
        self.0.get(index).copied().unwrap_or(false)
    }

    /// Adds the entries of `of.others` that `is_wanted` picks.
    pub fn with_others(mut self, of: &Difference, is_wanted: impl Fn(&Change) -> bool) -> Self {
        for (is_in, other) in self.0.iter_mut().skip(of.changes.len()).zip(&of.others) {
            *is_in |= is_wanted(other);
        }
        self
    }

    pub fn without(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(is_in, is_in_other)| *is_in &= !is_in_other);
        self
    }
}

impl Change {
    /// The ids that other changes can share. A file that lost its only name has none, although a new
    /// file may have its inode number.
    fn tying_ids(&self) -> impl Iterator<Item = FileId> {
        let is_shared =
            |before: &Stamp| before.is_folder() || before.links > 1 || self.renamed_to.is_some();
        self.before.filter(is_shared).map(|before| before.id).into_iter().chain(self.id_after())
    }

    /// What was seen before its first call, and after its last.
    pub fn observations(&self) -> [Observation; 2] {
        let mut before =
            Observation::new(self.started, Moment::Before, self.entry.clone(), self.before);
        (before.kept, before.program) = (self.kept.clone(), self.program.clone());
        // A kept content has its own checksum.
        before.digest = self.digest_before.filter(|digest| matches!(digest, Digest::Staged(_)));
        before.is_left_out = self.is_left_out;
        let moment = if self.is_unseen {
            Moment::Unseen(self.ended)
        } else if self.is_disturbed {
            Moment::Disturbed(self.ended)
        } else {
            Moment::After(self.ended)
        };
        let time = self.checked.max(self.started.next());
        let mut after = Observation::new(time, moment, self.entry.clone(), self.after);
        after.digest = self.digest_after;
        [before, after]
    }
}
