//! Reconciles a record's intents with the tree: what was meant becomes what changed.

use std::time::Duration;
use std::{fs, io};

use super::record::snapshot::Snapshots;
use super::store::{
    self, After, BlobStore, CHANGES, Change, Content, Intent, JOURNAL, Kind, Origin, Record,
    SUMMARY, Store, Summary, Time, encoding,
};
use super::tree::Tree;
use super::{git, loss};
use crate::error::{Context, Error, Result};
use crate::sys::state;

/// A run that changes nothing for this long starts a new record.
pub const IDLE_GAP: Duration = Duration::from_secs(10);

/// A record with its changes, parents before their children.
pub struct Opened {
    pub record: Record,
    pub summary: Summary,
    pub changes: Vec<Change>,
    pub blobs: BlobStore,
}

impl Opened {
    /// A record that is not finalized is compared with the tree as it is now.
    pub fn read(record: Record) -> Result<Self> {
        let step = format!("cannot read the record {}", record.id);
        let blobs = BlobStore::at(&record.folder);
        if record.is_open_snapshot() {
            return Snapshots::preview(record).context(step);
        }
        let Some(summary) = record.summary.clone() else {
            return match intents_of(&record) {
                Ok(intents) => Ok(Self::of(record, intents, blobs)),
                // Its writer has just finalized it.
                Err(error) => match Record::at(record.folder)? {
                    record if record.summary.is_some() => Self::read(record),
                    _ => Err(error).context(step),
                },
            };
        };
        let bytes = fs::read(record.folder.join(CHANGES)).context(&step)?;
        let (changes, length) = encoding::decode(&bytes);
        if length < bytes.len() {
            return Err(Error::new(format!("{step}: it is damaged")));
        }
        Ok(Self { record, summary, changes, blobs })
    }

    /// Reconciles in memory. `intents` are in the order of their calls.
    pub fn of(record: Record, intents: Vec<Intent>, blobs: BlobStore) -> Self {
        Self::sorting_out(record, intents, blobs, None).0
    }

    /// Also returns the contents that turned out not to be needed.
    fn sorting_out(
        record: Record,
        intents: Vec<Intent>,
        blobs: BlobStore,
        last_alive: Option<Time>,
    ) -> (Self, Vec<Content>) {
        let (mut tree, mut changes, mut unneeded) = (Tree::default(), Vec::new(), Vec::new());
        let mut touched = git::Touched::default();
        for intent in merged(intents) {
            touched.add(&intent.path, &record.head);
            let after = match tree.look(&intent.path) {
                After::Seen(Some(now))
                    if last_alive.is_some_and(|at| now.changed.since(at) > IDLE_GAP) =>
                {
                    After::Later(now)
                }
                after => after,
            };
            let change = Change { intent, after };
            if is_real(&change, &blobs) {
                changes.push(change);
            } else if blobs.file_of(&change.intent.content).is_some() {
                unneeded.push(change.intent.content);
            }
        }
        let mut summary = Summary {
            repositories: touched.repositories(&changes, &record.head),
            was_interrupted: last_alive.is_some(),
            ..count(&changes)
        };
        if !matches!(record.head.origin, Origin::Undo { .. }) {
            summary.loss = loss::describe(&record.head, &changes, &summary.repositories, &blobs);
        }
        (Self { record, summary, changes, blobs }, unneeded)
    }

    /// Rewinding an agent's state would also rewind its conversation and its login.
    pub fn is_undone_by_default(&self, change: &Change) -> bool {
        change.intent.content != Content::InTemp
            && (!self.record.head.is_state(&change.intent.path)
                || change.is_deleted() && self.summary.loss.is_some())
    }

    /// The journal goes last, so the record is whole at every moment.
    pub fn write(&mut self) -> io::Result<()> {
        let folder = &self.record.folder;
        state::replace(&folder.join(CHANGES), encoding::encode(&self.changes)?)?;
        let journal = folder.join(JOURNAL).metadata().map_or(0, |found| found.len());
        self.summary.bytes = store::bytes_in(folder).saturating_sub(journal);
        store::write_json(&folder.join(SUMMARY), &self.summary)?;
        self.record.summary = Some(self.summary.clone());
        let _ = state::remove_file(&folder.join(JOURNAL));
        Ok(())
    }
}

/// For the holder of the record's lock. `None` if nothing changed, and then the record is gone.
pub fn finalize(record: Record, unwritten: Vec<Intent>, was_killed: bool) -> Option<Opened> {
    let journal = record.folder.join(JOURNAL);
    let last_alive = was_killed.then(|| {
        journal
            .metadata()
            .and_then(|found| found.modified())
            .map_or(record.head.started, Time::from)
    });
    let mut intents = match intents_of(&record) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        intents => intents.ok()?,
    };
    intents.extend(unwritten);
    let blobs = BlobStore::at(&record.folder);
    let (mut opened, unneeded) = Opened::sorting_out(record, intents, blobs, last_alive);
    if opened.changes.is_empty() {
        let _ = opened.record.remove();
        return None;
    }
    // With no room for this, the journal stays and is finalized on its next use.
    if opened.write().is_ok() {
        unneeded.iter().for_each(|content| opened.blobs.discard(content));
    }
    Some(opened)
}

/// Finalizes a record whose writer was killed. `None` if it held no change.
pub fn adopt(record: Record, store: &Store) -> Option<Record> {
    let is_orphan = record.summary.is_none() && !record.is_open_snapshot() && store.is_writable();
    let Some(_lock) = is_orphan.then(|| record.try_lock()).flatten() else { return Some(record) };
    match Record::at(record.folder).ok()? {
        record if record.summary.is_some() => Some(record),
        record => Some(finalize(record, Vec::new(), true)?.record),
    }
}

fn intents_of(record: &Record) -> io::Result<Vec<Intent>> {
    Ok(encoding::decode(&fs::read(record.folder.join(JOURNAL))?).0)
}

/// One intent for each path: the first stamp, with the last content and program.
fn merged(mut intents: Vec<Intent>) -> Vec<Intent> {
    intents.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
    intents.dedup_by(|later, first| {
        let is_same = later.path.as_os_str() == first.path.as_os_str();
        if is_same && later.content != Content::None && first.before.is_some() {
            first.content = std::mem::replace(&mut later.content, Content::None);
        }
        if is_same && !later.program.is_empty() {
            first.program = std::mem::take(&mut later.program);
        }
        is_same
    });
    intents
}

fn is_real(change: &Change, blobs: &BlobStore) -> bool {
    let Intent { path, before, content, .. } = &change.intent;
    let Some(before) = before else { return !change.is_deleted() };
    let is_bare = before.has_content() && *content == Content::None;
    match change.after() {
        _ if *content == Content::InTemp => change.is_deleted(),
        // No call put its bytes at risk, so their loss is somebody else's doing.
        None => !is_bare && before.kind != Kind::Other,
        Some(after) if is_bare && (before.kind, before.size) != (after.kind, after.size) => false,
        Some(after) if !before.resembles(after) || before.owner != after.owner => true,
        Some(_) if is_bare || !before.has_content() => false,
        Some(after) if before.is_untouched_in(after) => false,
        Some(after) if matches!(content, Content::Missing(_)) => before.inode != after.inode,
        Some(after) => !blobs.matches(content, path, after),
    }
}

fn count(changes: &[Change]) -> Summary {
    let mut summary = Summary::default();
    for change in changes {
        summary.not_kept += u64::from(matches!(change.intent.content, Content::Missing(_)));
        *match change {
            _ if change.intent.content == Content::InTemp => &mut summary.deleted_in_temp,
            _ if change.is_created() => &mut summary.created,
            _ if change.is_deleted() => &mut summary.deleted,
            _ => &mut summary.changed,
        } += 1;
    }
    summary
}
