//! Where the folders of a view are in the tree as it is now.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use crate::undo::disk::{Closed, Disk};
use crate::undo::log::{Difference, Entry};
use crate::undo::store::{FileId, Stamp};

#[derive(Clone)]
pub struct FolderPositions {
    /// A folder that is missing has the entry at which it would be.
    positions: HashMap<FileId, Entry>,
    present: HashSet<FileId>,
}

impl FolderPositions {
    /// Finds each folder by its id, or by its place if the folder has been made anew since.
    pub fn find(difference: &Difference, disk: &mut Disk) -> Self {
        let mut candidates: HashMap<_, Vec<_>> = HashMap::new();
        let mut layout = Self { positions: HashMap::new(), present: HashSet::new() };
        for (&id, folder) in &difference.folders {
            layout.positions.extend(folder.position().map(|position| (id, position.entry.clone())));
            for position in folder.after.iter().chain(&folder.before) {
                let is_expected = folder.position().is_some_and(|at| at.entry == position.entry);
                let rank = is_expected.then_some(folder.after.is_none());
                candidates.entry(position.entry.folder()).or_default().push((
                    id,
                    &position.entry,
                    rank,
                ));
            }
        }
        let (mut pending, mut strangers, mut taken) = (vec![None], Vec::new(), HashSet::new());
        while !pending.is_empty() {
            while let Some(above) = pending.pop() {
                for (id, entry, rank) in candidates.remove(&above).unwrap_or_default() {
                    match disk.stamp(&layout.path(entry)).filter(Stamp::is_folder) {
                        Some(now) if now.id == id && layout.place(id, entry) => {
                            taken.insert(entry);
                            pending.push(Some(id));
                        }
                        Some(_) => strangers.extend(rank.map(|rank| (rank, id, entry))),
                        None => {}
                    }
                }
            }
            // The folder that had the entry at the end comes before one that was deleted there.
            strangers.sort_unstable();
            for (_, id, entry) in strangers.drain(..) {
                if !taken.contains(entry) && layout.place(id, entry) {
                    taken.insert(entry);
                    pending.push(Some(id));
                }
            }
        }
        layout
    }

    pub fn path(&self, entry: &Entry) -> PathBuf {
        let (mut names, mut entry) = (Vec::new(), entry);
        // Only a damaged record has folders that hold each other.
        while names.len() <= self.positions.len() {
            match entry {
                Entry::Top { path, .. } => {
                    return path.iter().chain(names.into_iter().rev()).collect();
                }
                Entry::In(folder, name) => {
                    let Some(above) = self.positions.get(folder) else { break };
                    names.push(name.as_os_str());
                    entry = above;
                }
            }
        }
        PathBuf::new()
    }

    /// What an entry names now. In a folder that is missing there is nothing.
    pub fn look(&self, entry: &Entry, disk: &mut Disk) -> Result<Option<Stamp>, Closed> {
        let found = disk.look(&self.path(entry))?;
        Ok(if entry.folder().is_none_or(|folder| self.has(folder)) { found } else { None })
    }

    pub fn has(&self, folder: FileId) -> bool {
        self.present.contains(&folder)
    }

    pub fn position(&self, folder: FileId) -> Option<&Entry> {
        self.positions.get(&folder)
    }

    pub fn has_at(&self, folder: FileId, entry: &Entry) -> bool {
        self.has(folder) && self.position(folder) == Some(entry)
    }

    /// Notes that `folder` has been made at, or moved to, `entry`.
    pub fn set(&mut self, folder: FileId, entry: &Entry) {
        self.present.insert(folder);
        self.positions.insert(folder, entry.clone());
    }

    /// Returns false if the folder has been found elsewhere.
    fn place(&mut self, folder: FileId, entry: &Entry) -> bool {
        let is_new = !self.has(folder);
        if is_new {
            self.set(folder, entry);
        }
        is_new
    }
}
