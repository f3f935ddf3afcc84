//! The tree at the start of a log and at its end, as far as the log has looked.
//!
//! Each fact is observed before a call can change it, so its value at any step is its earliest
//! observation since that step. What was never observed is the same in both trees and on the disk.

use std::sync::Arc;

use foldhash::HashMap;

use super::observation::{Entry, Moment, Observation};
use crate::undo::store::{FileId, Kept, Kind, Stamp, Time};

/// Bounds a walk up through folders, which would never end in a damaged log whose folders hold each other.
pub const DEEPEST: usize = 4096;

pub struct Trees<'a> {
    pub entries: HashMap<&'a Entry, EntryHistory<'a>>,
    pub files: HashMap<FileId, FileHistory<'a>>,
    /// Only folders that can be reached from a top, in one tree or both.
    pub folders: HashMap<FileId, Folder>,
}

pub struct EntryHistory<'a> {
    pub first: &'a Observation,
    pub last: &'a Observation,
    /// The times of the first and the last call that could change it. `None` if there was no call.
    pub calls: Option<(Time, Time)>,
    pub program: Option<&'a Arc<str>>,
    /// Whether it changed at a moment when no call could have done that.
    pub is_disturbed: bool,
    /// How many `Before`s are still to be closed. The logs of two runs can overlap.
    open: u32,
}

pub struct FileHistory<'a> {
    pub first: &'a Observation,
    pub last: &'a Observation,
    /// What was seen before the first call on it.
    at_first_call: Option<&'a Observation>,
    /// The earliest observation of its content.
    copied: Option<&'a Observation>,
    /// Somebody else wrote to the file before its content was observed.
    is_rewritten: bool,
}

/// Where a folder is in each of the trees.
#[derive(Clone, Debug)]
pub struct Folder {
    pub stamp: Stamp,
    pub before: Option<Position>,
    pub after: Option<Position>,
}

#[derive(Clone, Debug)]
pub struct Position {
    pub entry: Entry,
    /// When the folder was seen there, and as what.
    pub time: Time,
    pub stamp: Stamp,
}

impl Folder {
    /// Where it is at the end. A folder that was deleted keeps the place that it had.
    pub fn position(&self) -> Option<&Position> {
        self.after.as_ref().or(self.before.as_ref())
    }
}

impl<'a> Trees<'a> {
    /// `log` is in the order of time.
    pub fn of(log: &'a [Observation]) -> Self {
        let (mut entries, mut files) = (HashMap::default(), HashMap::default());
        for seen in log {
            let of_file =
                seen.file.and_then(|file| files.get(&file.id)).map(|at: &FileHistory| at.last);
            entries
                .entry(&seen.entry)
                .or_insert_with(|| EntryHistory::new(seen))
                .add(seen, of_file);
            if let Some(file) = &seen.file {
                files.entry(file.id).or_insert_with(|| FileHistory::new(seen)).add(seen);
            }
        }
        let mut trees = Self { entries, files, folders: HashMap::default() };
        trees.place_folders();
        trees
    }

    /// The file that an entry named at the start, as it was then.
    pub fn before(&self, entry: &Entry) -> Option<&FileHistory<'a>> {
        if !entry.folder().is_none_or(|id| self.is_in_first(id)) {
            return None;
        }
        self.files.get(&self.entries.get(entry)?.first.file?.id)
    }

    /// The file that an entry named at the end.
    pub fn after(&self, entry: &Entry) -> Option<&FileHistory<'a>> {
        if !entry.folder().is_none_or(|id| self.is_in_last(id)) {
            return None;
        }
        self.files.get(&self.entries.get(entry)?.last.file?.id)
    }

    pub fn is_in_first(&self, folder: FileId) -> bool {
        self.folders.get(&folder).is_some_and(|folder| folder.before.is_some())
    }

    pub fn is_in_last(&self, folder: FileId) -> bool {
        self.folders.get(&folder).is_some_and(|folder| folder.after.is_some())
    }

    /// A folder that somebody else has moved is seen at two entries. The earlier one counts for the
    /// first tree, and the later one for the last.
    fn place_folders(&mut self) {
        let (mut first, mut last) = (HashMap::default(), HashMap::default());
        let folder_in = |seen: &Observation| seen.file.filter(Stamp::is_folder).map(|file| file.id);
        for history in self.entries.values() {
            if let Some(id) = folder_in(history.first) {
                let known: &mut &Observation = first.entry(id).or_insert(history.first);
                if history.first.time < known.time {
                    *known = history.first;
                }
            }
            if let Some(id) = folder_in(history.last) {
                let known: &mut &Observation = last.entry(id).or_insert(history.last);
                if history.last.time > known.time {
                    *known = history.last;
                }
            }
        }
        for (&id, file) in self.files.iter().filter(|(id, _)| id.kind == Kind::Folder) {
            let (before, after) = (position_in(&first, id), position_in(&last, id));
            if let Some(stamp) = file.first_stamp()
                && (before.is_some() || after.is_some())
            {
                self.folders.insert(id, Folder { stamp, before, after });
            }
        }
    }
}

/// `None` unless the folders above it lead to a top.
fn position_in(tree: &HashMap<FileId, &Observation>, folder: FileId) -> Option<Position> {
    let own = *tree.get(&folder)?;
    let mut seen = own;
    for _ in 0..DEEPEST {
        match seen.entry.folder() {
            Some(above) => seen = tree.get(&above)?,
            None => {
                return Some(Position {
                    entry: own.entry.clone(),
                    time: own.time,
                    stamp: own.file?,
                });
            }
        }
    }
    None
}

impl<'a> EntryHistory<'a> {
    fn new(first: &'a Observation) -> Self {
        Self { first, last: first, calls: None, program: None, is_disturbed: false, open: 0 }
    }

    /// `of_file` is the latest observation of the same file, under any name.
    fn add(&mut self, seen: &'a Observation, of_file: Option<&Observation>) {
        self.program = seen.program.as_ref().or(self.program);
        match seen.moment {
            Moment::Context => {}
            Moment::Before => {
                // A call may have changed the file through another of its names.
                let id = |seen: &Observation| seen.file.map(|file| file.id);
                let latest =
                    of_file.filter(|at| id(at) == id(self.last) && at.moment != Moment::Context);
                let was_left_so = self.calls.is_none()
                    || self.last.shows_same_as(seen)
                    || latest.is_some_and(|latest| latest.shows_same_as(seen));
                self.is_disturbed |= self.open == 0 && !was_left_so;
                self.open += 1;
                self.calls.get_or_insert((seen.time, seen.time));
            }
            Moment::After(call) | Moment::Disturbed(call) | Moment::Unseen(call) => {
                self.open = self.open.saturating_sub(1);
                // A scan that is still open takes in every change, whoever made it.
                self.is_disturbed |= self.open == 0 && matches!(seen.moment, Moment::Disturbed(_));
                let (_, last_call) = self.calls.get_or_insert((call, call));
                *last_call = call.max(*last_call);
            }
        }
        self.last = seen;
    }
}

impl<'a> FileHistory<'a> {
    fn new(first: &'a Observation) -> Self {
        Self { first, last: first, at_first_call: None, copied: None, is_rewritten: false }
    }

    fn add(&mut self, seen: &'a Observation) {
        if seen.moment == Moment::Before {
            self.at_first_call.get_or_insert(seen);
        }
        if self.copied.is_none()
            && let (Some(last), Some(now)) = (&self.last.file, &seen.file)
        {
            // While calls on the file are pending, a new time with the same size comes from a call that sets times.
            let was_watched =
                self.last.moment.last_call().is_none() || seen.moment.last_call().is_some();
            self.is_rewritten |=
                last.size != now.size || !was_watched && !last.is_unwritten_in(now);
            self.copied = seen.kept.is_observed().then_some(seen);
        }
        // A second try can succeed, as when a file that is too large to copy is later linked.
        if let Some(failed) = self.copied.filter(|at| !at.kept.is_stored() && seen.kept.is_stored())
            && failed.file.zip(seen.file).is_some_and(|(then, now)| then.is_unwritten_in(&now))
        {
            self.copied = Some(seen);
        }
        self.last = seen;
    }

    /// The file's stamp at the start. If somebody else has written to the file since, size and time are from after that
    /// write, which undo must not take back.
    pub fn first_stamp(&self) -> Option<Stamp> {
        let mut stamp = self.first.file?;
        if stamp.is_folder() {
            return self.at_first_call.unwrap_or(self.first).file;
        } else if self.is_rewritten {
            let written = self.copied.unwrap_or(self.last).file?;
            (stamp.size, stamp.modified) = (written.size, written.modified);
        }
        Some(stamp)
    }

    pub fn first_content(&self) -> Kept {
        self.copied.map(|seen| seen.kept.clone()).unwrap_or_default()
    }
}
