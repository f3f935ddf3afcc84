//! Tells a file that was edited from one that was replaced, by the start of both contents.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;

use crate::undo::log::Change;
use crate::undo::store::Stamp;
use crate::undo::store::content::read_tree;
use crate::undo::store::packs::SQLITE;

const EDITORS: [&str; 11] =
    ["ed", "emacs", "hx", "nano", "nvim", "patch", "perl", "sed", "vi", "vim", "vim.basic"];
/// These programs replace a file's content with another file's, whatever it held.
const COPIERS: [&str; 9] = ["cp", "curl", "install", "ln", "rsync", "scp", "tar", "unzip", "wget"];
#[rustfmt::skip]
const DATA_ENDINGS: [&str; 13] = [
    "csv", "db", "duckdb", "h5", "jsonl", "mdb", "ndjson", "parquet", "rdb", "sqlite", "sqlite3",
    "tsv", "xlsx",
];
const SCRATCH_WORDS: [&str; 6] = ["scratch", "temp", "test", "testing", "tests", "tmp"];
/// ELF, and Mach-O in its two forms.
pub const PROGRAM_STARTS: [&[u8]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];
/// Where SQLite's header counts the transactions.
const CHANGE_COUNTER: std::ops::Range<usize> = 24..28;

pub struct Sides<'a> {
    change: &'a Change,
    before: &'a Stamp,
    after: &'a Stamp,
    starts: OnceCell<(Vec<u8>, Vec<u8>)>,
}

impl<'a> Sides<'a> {
    pub fn new(change: &'a Change, before: &'a Stamp, after: &'a Stamp) -> Self {
        Self { change, before, after, starts: OnceCell::new() }
    }

    pub fn is_by_copier(&self) -> bool {
        COPIERS.contains(&self.change.program())
    }

    pub fn is_program(&self) -> bool {
        PROGRAM_STARTS.iter().any(|magic| self.starts().0.starts_with(magic))
    }

    /// Whether a data file was replaced by an older or shorter version of itself.
    pub fn went_backwards(&self) -> bool {
        if !is_data(self.change) {
            return false;
        }
        let (old, new) = self.starts();
        let is_shorter = self.after.size < self.before.size;
        if self.after.modified < self.before.modified {
            true
        } else if old.starts_with(SQLITE) && new.starts_with(SQLITE) {
            // With a write-ahead log the counter hardly moves.
            let (was, is) = (old.get(CHANGE_COUNTER), new.get(CHANGE_COUNTER));
            is < was || is == was && (self.is_by_copier() || self.before.id != self.after.id)
        } else {
            is_shorter && (self.is_by_copier() || !old.is_empty() && old.starts_with(new))
        }
    }

    /// Whether the new content has little or nothing of the earlier content.
    pub fn is_something_else(&self) -> bool {
        if EDITORS.contains(&self.change.program()) {
            return false;
        }
        let (old, new) = self.starts();
        let is_whole = self.before.size == old.len() as u64;
        if old.is_empty() || old.contains(&0) {
            let has_shrunk = self.after.size < self.before.size / 2 && !old.starts_with(SQLITE);
            let has_other_header =
                !old.is_empty() && old.get(..SQLITE.len()) != new.get(..SQLITE.len());
            return self.is_by_copier() || has_shrunk || has_other_header;
        }
        let lines: HashSet<_> = new.split(|&byte| byte == b'\n').collect();
        let gone = old.split(|&byte| byte == b'\n').filter(|line| !lines.contains(line));
        let gone: usize = gone.map(<[u8]>::len).sum();
        if new.starts_with(old) && (is_whole || self.after.size >= self.before.size) {
            false
        } else if self.is_by_copier() {
            gone > 0 || !is_whole
        } else {
            // Comparing whole lines would take an edit of a one-line file for a replacement, so compare both ends too.
            let same_start = old.iter().zip(new).take_while(|(one, two)| one == two).count();
            let same_end =
                old.iter().rev().zip(new.iter().rev()).take_while(|(one, two)| one == two).count();
            let is_tweak = new.len() >= old.len() && 2 * (same_start + same_end) > old.len();
            2 * gone > old.len() && !is_tweak || self.after.size < self.before.size / 2
        }
    }

    fn starts(&self) -> &(Vec<u8>, Vec<u8>) {
        self.starts.get_or_init(|| {
            let mut now = Vec::new();
            let _ = read_tree(&self.change.path, self.after, &mut |block| {
                now.extend_from_slice(block);
                Err(io::ErrorKind::Interrupted.into())
            });
            (self.change.kept.start(), now)
        })
    }
}

fn is_data(change: &Change) -> bool {
    change
        .path
        .extension()
        .is_some_and(|ending| DATA_ENDINGS.iter().any(|at| ending.eq_ignore_ascii_case(at)))
}

/// A data file whose name says that it is a test's own, such as `test.db`.
pub fn is_scratch(change: &Change) -> bool {
    let mut words = change.name().split(|byte| !byte.is_ascii_alphabetic());
    is_data(change)
        && words.any(|word| SCRATCH_WORDS.iter().any(|at| word.eq_ignore_ascii_case(at.as_bytes())))
}
