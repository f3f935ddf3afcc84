//! A record that is being written: each path's earlier state, once, before it changes.

use std::collections::HashMap;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::Program;
use crate::error::describe;
use crate::fence::events::Effect;
use crate::sys::state;
use crate::undo::finalize::{self, Opened};
use crate::undo::store::encoding::Log;
use crate::undo::store::{
    BlobStore, Content, Head, Intent, JOURNAL, Kind, LARGEST_PACKED, Record, Stamp, Store, Time,
};
use crate::undo::tree::parent;

/// With the disk full, this many intents wait in memory for the room that the command frees.
const MOST_UNWRITTEN: usize = 100_000;
const MOST_WASTE: usize = 25_000;

pub struct Journal {
    store: Store,
    head: Head,
    /// Made for the first intent, so that a run that changes nothing leaves nothing.
    files: Option<Files>,
    /// By the path's hash, which keeps a run of millions of files small.
    known: HashMap<u64, Known>,
    hasher: RandomState,
    /// How many of those it made and removed again.
    came_and_went: usize,
    /// Files that are kept as hard links, by device and inode.
    linked: HashMap<(u64, u64), (PathBuf, Content)>,
    unwritten: Vec<Intent>,
    /// What could not be kept and why, until somebody takes it to tell the user.
    pub failures: Vec<(PathBuf, String)>,
}

struct Files {
    record: Record,
    _lock: File,
    log: Log,
    blobs: BlobStore,
}

/// How much is written down about a path.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Known {
    Stamp,
    Content,
    /// Also who removed it.
    All,
    /// It did not exist.
    New,
}

impl Journal {
    pub fn new(store: Store, head: Head) -> Self {
        let (known, hasher, came_and_went, linked, unwritten, failures) = Default::default();
        Self { store, head, files: None, known, hasher, came_and_went, linked, unwritten, failures }
    }

    pub fn is_empty(&self) -> bool {
        self.known.is_empty()
    }

    pub fn has(&self, path: &Path) -> bool {
        self.known.contains_key(&self.key(path))
    }

    pub fn count(&mut self, path: &Path, effect: Effect) {
        self.came_and_went += usize::from(effect == Effect::Remove && self.is_new(path));
    }

    /// Whether it should make way for a new one, so that endless scratch files take bounded room.
    pub fn is_mostly_waste(&self) -> bool {
        self.known.len() > MOST_WASTE && self.came_and_went + MOST_WASTE / 100 > self.known.len()
    }

    pub fn is_new(&self, path: &Path) -> bool {
        self.known.get(&self.key(path)) == Some(&Known::New)
    }

    /// Whether there is nothing more to keep, whatever is at `path`.
    pub fn is_done_with(&self, path: &Path, effect: Effect) -> bool {
        let known = self.known.get(&self.key(path));
        known >= Some(&needed_for(effect)) && (self.linked.is_empty() || !alters(effect))
    }

    /// Whether `note` may take longer than a few system calls.
    pub fn is_slow(&self, found: &Metadata, effect: Effect) -> bool {
        found.is_file() && found.len() > LARGEST_PACKED && needed_for(effect) > Known::Stamp
            || self.linked.contains_key(&(found.dev(), found.ino()))
    }

    /// Keeps what `effect` would destroy of `found`, which is at `path`.
    pub fn note(
        &mut self,
        path: &Path,
        found: Option<&Metadata>,
        effect: Effect,
        program: Program,
    ) {
        let Some(found) = found else {
            if !matches!(effect, Effect::Remove | Effect::Metadata) && !self.has(path) {
                self.write(path, None, Content::None, program, Known::New);
            }
            return;
        };
        if alters(effect) {
            self.copy_if_linked(path, found);
        }
        let (known, needed) = (self.known.get(&self.key(path)).copied(), needed_for(effect));
        if effect == Effect::Create || known >= Some(needed) {
            return;
        }
        if needed == Known::All {
            self.note_folder_of(path);
        }
        let stamp = Stamp::of(found);
        let mut content = Content::None;
        if stamp.has_content() && needed > Known::Stamp && known < Some(Known::Content) {
            content = self.keep(path, &stamp, (needed == Known::All).then_some(found.nlink() > 1));
        }
        if matches!(content, Content::Linked { .. }) {
            self.linked.insert((found.dev(), found.ino()), (path.to_owned(), content.clone()));
        }
        // A call that fails on a folder's name leaves a file that comes later its due.
        let known =
            if stamp.kind == Kind::Folder && needed < Known::All { Known::Stamp } else { needed };
        self.write(path, Some(stamp), content, program, known);
    }

    pub fn note_deleted_in_temp(&mut self, path: &Path, found: &Metadata, program: Program) {
        if !self.has(path) {
            self.write(path, Some(Stamp::of(found)), Content::InTemp, program, Known::All);
        }
    }

    /// Reconciles the intents with the tree. `None` if nothing changed.
    pub fn finalize(mut self) -> Option<Opened> {
        if !self.unwritten.is_empty() {
            let _ = self.files();
        }
        let files = self.files?;
        finalize::finalize(files.record, self.unwritten, false)
    }

    /// Removing an entry changes its folder's time, and the folder may be next.
    fn note_folder_of(&mut self, path: &Path) {
        if let Some(folder) = parent(path).filter(|folder| !self.has(folder))
            && self.head.places.iter().any(|place| folder.starts_with(place))
        {
            self.note(
                folder,
                folder.symlink_metadata().ok().as_ref(),
                Effect::Metadata,
                &Arc::default,
            );
        }
    }

    /// A file that was only renamed is about to change under our link to it.
    fn copy_if_linked(&mut self, now_at: &Path, found: &Metadata) {
        let Some((path, link)) = self.linked.remove(&(found.dev(), found.ino())) else { return };
        let stamp = Stamp::of(found);
        let copy = self.keep(now_at, &stamp, None);
        if !matches!(copy, Content::Missing(_)) {
            self.write(&path, Some(stamp), copy, &Arc::default, Known::All);
            self.files.iter().for_each(|files| files.blobs.discard(&link));
        }
    }

    fn keep(&mut self, path: &Path, stamp: &Stamp, other_names: Option<bool>) -> Content {
        let limits = self.head.limits;
        let content = match self.files() {
            Ok(files) => files.blobs.keep(path, stamp, other_names, &limits),
            Err(error) => Content::Missing(describe(&error)),
        };
        if let Content::Missing(why) = &content {
            self.failures.push((path.to_owned(), why.clone()));
        }
        content
    }

    fn write(
        &mut self,
        path: &Path,
        before: Option<Stamp>,
        content: Content,
        by: Program,
        known: Known,
    ) {
        self.known.insert(self.key(path), known);
        let intent = Intent { path: path.to_owned(), before, content, program: by().to_string() };
        // Later intents must not overtake those that wait.
        let is_written = self.unwritten.is_empty()
            && self.files().and_then(|files| files.log.append([&intent])).is_ok();
        if is_written {
        } else if self.unwritten.len() < MOST_UNWRITTEN {
            self.unwritten.push(intent);
        } else if before.is_some() {
            self.failures.push((intent.path, "the record cannot be written".to_owned()));
        }
    }

    fn files(&mut self) -> io::Result<&mut Files> {
        Ok(match &mut self.files {
            Some(files) => files,
            none => {
                let head = Head { started: Time::now(), ..self.head.clone() };
                let (record, _lock) = self.store.create(head)?;
                let journal = state::open(&record.folder.join(JOURNAL), |how| how.create_new(true));
                let log = Log::after(journal.inspect_err(|_| drop(record.remove()))?, 0);
                none.insert(Files { blobs: BlobStore::at(&record.folder), record, _lock, log })
            }
        })
    }

    fn key(&self, path: &Path) -> u64 {
        self.hasher.hash_one(path.as_os_str())
    }
}

fn needed_for(effect: Effect) -> Known {
    match effect {
        Effect::Create | Effect::Metadata => Known::Stamp,
        Effect::Write => Known::Content,
        Effect::Remove | Effect::Replace => Known::All,
    }
}

/// Whether it changes the file itself, under every name.
fn alters(effect: Effect) -> bool {
    matches!(effect, Effect::Write | Effect::Metadata)
}
