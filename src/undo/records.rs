//! Loads the records in one folder of the store, whatever their format and state.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::record::snapshot;
use super::store::{
    self, CHANGES, Change, Content, Entry, HEAD, Head, RECORD, Store, Summary, encoding, legacy,
};
use super::tree::rebased;
use super::{finalize, versions};
use crate::error::{Error, Result, describe};

#[derive(Clone)]
pub struct Record {
    pub id: String,
    /// A record that is still part of an open log has no folder yet, but will get this one.
    pub folder: PathBuf,
    pub head: Head,
    pub summary: Summary,
    /// The changes of an open record, compared with the tree as it is now.
    open: Option<Arc<Vec<Change>>>,
    moved: Move,
    /// Format 1 notes in an undo's own record that it took all of its target.
    pub is_whole_undo: bool,
}

/// A folder that cannot be read as a record. It is reported, and never removed unasked.
#[derive(Clone)]
pub struct Damaged {
    pub folder: PathBuf,
    pub why: String,
}

/// Where a checkout's top was and where it is now, if it has moved.
#[derive(Clone, Default)]
pub struct Move(Option<(PathBuf, PathBuf)>);

impl Record {
    pub(super) fn open(
        folder: PathBuf,
        head: Head,
        summary: Summary,
        changes: Arc<Vec<Change>>,
    ) -> Self {
        Self { open: Some(changes), ..Self::finalized(folder, head, summary) }
    }

    pub(super) fn empty(folder: PathBuf, head: Head) -> Self {
        let summary = finalize::summarize(&head, &[]);
        Self::open(folder, head, summary, Arc::default())
    }

    fn finalized(folder: PathBuf, head: Head, summary: Summary) -> Self {
        let id = store::name_of(&folder).to_owned();
        Self { id, folder, head, summary, open: None, moved: Move::default(), is_whole_undo: false }
    }

    pub(super) fn close(&mut self) {
        self.open = None;
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn shelf(&self) -> &Path {
        store::shelf_of(&self.folder)
    }

    /// Nobody was told of a loss between two of the user's own snapshots.
    pub fn was_announced(&self) -> bool {
        !self.head.command.is_empty() && self.summary.loss.is_some()
    }

    /// Empty unless the record is open.
    pub(super) fn loaded_changes(&self) -> Arc<Vec<Change>> {
        self.open.clone().unwrap_or_default()
    }

    /// Sorted by path.
    pub fn changes(&self) -> Result<Vec<Change>> {
        if let Some(changes) = &self.open {
            return Ok(changes.to_vec());
        }
        let read = if store::is_legacy(self.shelf()) {
            legacy::changes(&self.folder, &self.head)
        } else {
            encoding::read::<Vec<Change>>(&self.folder.join(CHANGES))
        };
        let mut changes = read.map_err(|error| Damaged::of(&self.folder, &error).error())?;
        let home = Some(Arc::from(&*self.folder));
        for change in &mut changes {
            change.kept.home.clone_from(&home);
            self.moved.apply_to(&mut change.path, &mut change.kept.content);
        }
        if self.moved.0.is_some() {
            changes.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
        }
        Ok(changes)
    }
}

impl Damaged {
    fn of(folder: &Path, error: &io::Error) -> Self {
        let why = match error.kind() {
            io::ErrorKind::NotFound => "it is damaged".to_owned(),
            io::ErrorKind::PermissionDenied => "it is not readable here, as with `hide`".to_owned(),
            _ => describe(error),
        };
        Self { folder: folder.to_owned(), why }
    }

    pub fn id(&self) -> &str {
        store::name_of(&self.folder)
    }

    pub fn error(&self) -> Error {
        Error::new(format!("cannot use the record {}: {}", self.id(), self.why))
            .hint(format!("what is left of it is in {}", self.folder.display()))
    }
}

impl Move {
    /// Changes `head` to what it would say if its top had always been at `top`.
    fn of(head: &mut Head, top: Option<&Path>) -> Self {
        let moved =
            Self(top.filter(|top| *top != head.top).map(|top| (head.top.clone(), top.to_owned())));
        let Head { root, top, places, skips, state, git, ignore_lists, .. } = head;
        let lists = [places, skips, state, git, ignore_lists].into_iter().flatten();
        lists.chain([root, top]).for_each(|path| moved.apply(path));
        moved
    }

    pub fn apply(&self, path: &mut PathBuf) {
        if let Some(new) = self.0.as_ref().and_then(|(from, to)| rebased(path, from, to)) {
            *path = new;
        }
    }

    fn apply_to(&self, path: &mut PathBuf, content: &mut Content) {
        self.apply(path);
        if let Content::Moved(to) = content {
            self.apply(to);
        }
    }

    fn apply_to_log(&self, entries: &mut [Entry]) {
        for entry in entries {
            if let Entry::Event(event) = entry {
                self.apply_to(&mut event.path, &mut event.content);
            }
        }
    }
}

/// The head of the record in `folder`, as it was written.
pub fn head_in(folder: &Path) -> io::Result<Head> {
    if store::is_legacy(store::shelf_of(folder)) {
        return Ok(legacy::head(folder)?.0);
    }
    let finalized = || Ok(encoding::read::<(Head, Summary)>(&folder.join(RECORD))?.0);
    finalized().or_else(|_: io::Error| encoding::read(&folder.join(HEAD)))
}

/// The finalized records of a shelf of format 2, oldest first.
pub fn finalized_on(shelf: &Path) -> Vec<Record> {
    let read = |folder: PathBuf| read_finalized(&folder, None).ok();
    let mut all: Vec<_> = store::record_folders(shelf).into_iter().filter_map(read).collect();
    all.sort_by_key(|record| record.head.started);
    all
}

/// The records in a folder. `top` is where their checkout is now, if it has moved.
///
/// A log whose writer was killed is finalized, and one that is being written is read as it stands.
pub fn load(
    folder: &Path,
    top: Option<&Path>,
    store: &Store,
) -> std::result::Result<Vec<Record>, Damaged> {
    let is_missing = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let loaded = if store::is_legacy(store::shelf_of(folder)) {
        load_legacy(folder)
    } else {
        match read_finalized(folder, top) {
            Err(error) if is_missing(&error) => load_log(folder, top, store).or_else(|error| {
                // Its writer may just have finalized it.
                read_finalized(folder, top).map(|record| vec![record]).map_err(|_| error)
            }),
            read => read.map(|record| vec![record]),
        }
    };
    match loaded {
        // It is being made or removed.
        Err(_) if is_unfinished(folder) => Ok(Vec::new()),
        loaded => loaded.map_err(|error| Damaged::of(folder, &error)),
    }
}

/// The same, but an open snapshot or a log that is being written gives one empty record.
pub fn load_at_rest(folder: &Path, store: &Store) -> std::result::Result<Vec<Record>, Damaged> {
    let is_open = !folder.join(RECORD).exists() && !legacy::has_changes(folder);
    match is_open.then(|| head_in(folder).ok()).flatten() {
        Some(head) if head.is_scan || store::try_lock(folder).is_none() => {
            Ok(vec![Record::empty(folder.to_owned(), head)])
        }
        _ => load(folder, None, store),
    }
}

/// Whether a folder holds nothing that a record could be read from, so that nothing is lost with it.
pub fn is_unfinished(folder: &Path) -> bool {
    let names = [RECORD, CHANGES, store::LOG, legacy::JOURNAL, "summary.json"];
    let is_empty = |name: &str| folder.join(name).metadata().is_ok_and(|found| found.len() == 0);
    names.iter().all(|&name| !folder.join(name).exists() || name == store::LOG && is_empty(name))
}

pub fn read_finalized(folder: &Path, top: Option<&Path>) -> io::Result<Record> {
    let (mut head, summary) = encoding::read::<(Head, Summary)>(&folder.join(RECORD))?;
    let moved = Move::of(&mut head, top);
    let mut record = Record::finalized(folder.to_owned(), head, summary);
    record.summary.names.iter_mut().for_each(|name| moved.apply(name));
    Ok(Record { moved, ..record })
}

fn load_log(folder: &Path, top: Option<&Path>, store: &Store) -> io::Result<Vec<Record>> {
    let mut head: Head = encoding::read(&folder.join(HEAD))?;
    let moved = Move::of(&mut head, top);
    // A scan has no writer of its own: whoever scans next finalizes it.
    let lock = (!head.is_scan).then(|| store::try_lock(folder)).flatten();
    if folder.join(RECORD).exists() {
        return Err(io::ErrorKind::AlreadyExists.into());
    } else if lock.is_some() && store.is_writable() && moved.0.is_none() {
        return Ok(finalize::finalize(folder, &head, Vec::new(), true));
    }
    let (mut entries, is_damaged) = finalize::read_log(folder);
    moved.apply_to_log(&mut entries);
    let mirror = snapshot::mirror_beside(folder);
    let pending =
        if head.is_scan { snapshot::pending(&mirror, &head, &moved)? } else { Vec::new() };
    let is_damaged = is_damaged || finalize::has_missed(&entries) || finalize::has_missed(&pending);
    let versions = versions::of_parts(vec![(entries, folder), (pending, &mirror)], &head);
    let mut all = finalize::records(folder, &head, versions);
    if all.is_empty() && (is_damaged || head.is_scan) {
        all.push(Record::empty(folder.to_owned(), head));
    }
    for record in &mut all {
        (record.summary.was_interrupted, record.summary.is_incomplete) =
            (lock.is_some(), is_damaged);
    }
    if folder.join(RECORD).exists() { Err(io::ErrorKind::AlreadyExists.into()) } else { Ok(all) }
}

fn load_legacy(folder: &Path) -> io::Result<Vec<Record>> {
    let (head, is_whole_undo) = legacy::head(folder)?;
    let mut all = if legacy::has_changes(folder) {
        let recounted = || Ok(finalize::summarize(&head, &legacy::changes(folder, &head)?));
        let summary: io::Result<_> = legacy::summary(folder, &head).map_or_else(recounted, Ok);
        vec![Record::finalized(folder.to_owned(), head, summary?)]
    } else if head.is_scan {
        let mirror = snapshot::mirror_beside(folder);
        let pending = snapshot::pending(&mirror, &head, &Move::default())?;
        let all = finalize::records(folder, &head, versions::of(pending, &mirror, &head));
        if all.is_empty() { vec![Record::empty(folder.to_owned(), head)] } else { all }
    } else {
        let mut all =
            finalize::records(folder, &head, versions::of(legacy::log(folder)?, folder, &head));
        all.iter_mut()
            .for_each(|at| at.summary.was_interrupted = store::try_lock(folder).is_some());
        all
    };
    all.iter_mut().for_each(|record| record.is_whole_undo = is_whole_undo);
    Ok(all)
}
