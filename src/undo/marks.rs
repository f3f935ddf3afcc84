//! Which records have been undone. A shelf has one file of marks, which only grows at its end.

use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::store::{MARKS, encoding};
use crate::sys::state;

/// This bounds a circle of undos in a damaged file.
const LONGEST_CHAIN: usize = 200;

/// Any change here is a new format version.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub record: String,
    /// Whether all of the record was taken back. If false, only the record's lost files are back.
    pub is_whole: bool,
    /// The id of the undo's own record. `None` if the undo found everything back already.
    pub by: Option<String>,
}

#[derive(Default)]
pub struct Marks(HashMap<String, Vec<Mark>>);

impl Mark {
    pub fn write(&self, shelf: &Path) -> std::io::Result<()> {
        let mut frame = Vec::new();
        encoding::push(&mut frame, self);
        let mut file = state::open(&shelf.join(MARKS), |how| how.append(true).create(true))?;
        let length = file.metadata()?.len();
        // Half a frame, on a full disk, would hide every later mark.
        file.write_all(&frame).inspect_err(|_| drop(file.set_len(length)))
    }
}

impl Marks {
    pub fn of(shelf: &Path) -> Self {
        let mut marks = Self::default();
        marks.add(shelf);
        marks
    }

    pub fn add(&mut self, shelf: &Path) {
        for mark in read(shelf) {
            self.0.entry(mark.record.clone()).or_default().push(mark);
        }
    }

    /// The marks of a record whose undos have not been undone themselves, latest first.
    pub fn standing(&self, id: &str) -> impl Iterator<Item = &Mark> {
        self.0.get(id).into_iter().flatten().rev().filter(|mark| self.stands(mark, 0))
    }

    fn stands(&self, mark: &Mark, depth: usize) -> bool {
        let of_undo = mark.by.as_ref().and_then(|undo| self.0.get(undo));
        depth > LONGEST_CHAIN
            || !of_undo
                .into_iter()
                .flatten()
                .any(|other| other.is_whole && self.stands(other, depth + 1))
    }
}

/// Drops the marks that say nothing about a record that is still there. Whether an undo stands depends
/// on the undo that took it back, even when both have expired.
pub fn tidy(shelf: &Path) {
    let (all, mut undos, mut frames) = (read(shelf), HashSet::new(), Vec::new());
    let mut dropped = all.len();
    // The mark that takes back an undo always follows that undo's own marks, so one pass is enough.
    for mark in &all {
        if undos.contains(&mark.record) || shelf.join(&mark.record).exists() {
            undos.extend(&mark.by);
            encoding::push(&mut frames, mark);
            dropped -= 1;
        }
    }
    if dropped > 0 {
        let _ = state::replace(&shelf.join(MARKS), frames);
    }
}

pub fn read(shelf: &Path) -> Vec<Mark> {
    encoding::decode(&std::fs::read(shelf.join(MARKS)).unwrap_or_default()).values
}
