//! Who records an undo and keeps what it overwrites: the undo itself, or inside a fence the monitor.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::config::LeftOut;
use crate::error::describe;
use crate::fence::events::{Effect, FsOp};
use crate::undo::log::Entry;
use crate::undo::marks::Mark;
use crate::undo::observe::{Note, Risk, Step};
use crate::undo::records::Record;
use crate::undo::store::{BY_UNDO, FileId, Head, RecordOrigin, Stamp, Store, Time};
use crate::undo::summary::is_recovered;
use crate::undo::view::{LostContents, View};
use crate::undo::{expiry, seal};

const HEARTBEAT: Duration = Duration::from_millis(500);

pub trait Keeper {
    /// An error says why what is at `path` has no copy.
    fn keep(&mut self, path: &Path, effect: Effect) -> Result<(), String>;

    /// Puts the copies on the disk.
    fn sync(&mut self) -> Result<(), String>;

    /// Called before each change. After an error, the change is not made.
    fn before(&mut self, op: &FsOp) -> Result<(), String>;

    /// Returns the id of the undo's own record. `whole` are the records that are wholly undone.
    fn finish(&mut self, view: &View, whole: &[String], restored: &LostContents) -> Option<String>;
}

pub struct OwnKeeper {
    store: Store,
    step: Option<Step>,
    /// Outermost first, each with whether it is in temp.
    tops: Vec<(Arc<Path>, bool)>,
    /// The files that were as they had been kept when the undo first changed them.
    verified: HashSet<FileId>,
    program: Arc<str>,
    last_heartbeat: Instant,
}

impl OwnKeeper {
    pub fn new(store: &Store, view: &View) -> Self {
        let (earlier, now) = (view.head(), Time::now());
        let ids: Vec<_> = view.records.iter().map(|record| record.id.clone()).collect();
        let since = (ids.len() > 1).then_some("--since");
        let command = ["fenced", "undo"].into_iter().chain(since).chain([&*view.first().id]);
        let head = Head {
            command: command.map(str::to_owned).collect(),
            origin: RecordOrigin::Undo(ids),
            top_id: earlier.top_id.or(FileId::at(&earlier.top)),
            run: now,
            job: now,
            scan: None,
            label: None,
            session: None,
            edit: None,
            ..earlier.clone()
        };
        let difference = &view.difference;
        let entries =
            difference.folders.values().filter_map(|folder| Some(&folder.position()?.entry));
        let mut tops = Vec::new();
        for entry in entries.chain(difference.all().map(|change| &change.entry)) {
            if let Entry::Top { path, is_temp } = entry {
                tops.push((Arc::<Path>::from(&**path), *is_temp));
            }
        }
        // A project can lie inside temp. Its top is sorted first, so that its files do not count as temp.
        tops.sort_by_key(|(top, is_temp)| (*is_temp, top.as_os_str().len()));
        Self {
            store: store.clone(),
            step: Some(Step::new(store.clone(), head)),
            tops,
            verified: HashSet::new(),
            program: BY_UNDO.into(),
            last_heartbeat: Instant::now(),
        }
    }

    fn note(&self, path: &Path, effect: Effect) -> Option<Note> {
        let holding = self.tops.iter().find(|(top, _)| path.starts_with(top));
        let (top, is_in_temp) = holding.cloned().unwrap_or_else(|| (path.into(), false));
        // The calls that make a file fail if its name is taken.
        let found = if effect == Effect::Create { None } else { Stamp::at(path) };
        Some(Note { is_in_temp, ..Note::new(path, top, found, Risk::of(effect, found.as_ref())?) })
    }

    fn observe(&mut self, notes: &[Note]) -> Result<(), String> {
        let Some(step) = &mut self.step else { return Ok(()) };
        step.observe(notes, &|| self.program.clone());
        if self.last_heartbeat.elapsed() > HEARTBEAT {
            step.note_alive();
            self.last_heartbeat = Instant::now();
        }
        step.failures.drain(..).next().map_or(Ok(()), |failure| Err(failure.why))
    }
}

impl Keeper for OwnKeeper {
    fn keep(&mut self, path: &Path, effect: Effect) -> Result<(), String> {
        self.observe(self.note(path, effect).as_slice())
    }

    fn sync(&mut self) -> Result<(), String> {
        self.step.as_ref().map_or(Ok(()), Step::sync).map_err(|error| describe(&error))
    }

    fn before(&mut self, op: &FsOp) -> Result<(), String> {
        let notes: Vec<_> = match op {
            FsOp::On(path, effect) => self.note(path, *effect).into_iter().collect(),
            FsOp::Move { from, to, .. } | FsOp::Link { from, to } => self
                .note(from, Effect::Metadata)
                .into_iter()
                .chain(self.note(to, Effect::Replace))
                .collect(),
        };
        self.observe(&notes)?;
        let Some(step) = &mut self.step else { return Ok(()) };
        step.forget_folders(
            op,
            notes.iter().any(|note| note.found.is_some_and(|at| at.is_folder())),
        );
        for (note, file) in notes.iter().filter_map(|note| Some((note, note.found?))) {
            let is_kept = step.has_copy_of(&file) || self.verified.contains(&file.id);
            if note.endangered().is_some() && !is_kept {
                return Err("it changed while undo was at work".to_owned());
            } else if is_kept && file.links > 1 {
                self.verified.insert(file.id);
            }
        }
        Ok(())
    }

    fn finish(&mut self, view: &View, whole: &[String], restored: &LostContents) -> Option<String> {
        let closed = self.step.take()?.close(&LeftOut::default());
        let records = closed.map(|closed| seal::step(closed, &self.store, &[], false).records);
        let records = records.unwrap_or_default();
        expiry::after(&self.store, &records);
        let id = records.last().map(|record| record.id.clone());
        for record in &view.records {
            conclude(record, whole.contains(&record.id), Some(restored), id.as_deref());
        }
        id
    }
}

/// Notes what an undo has done for a record. `restored` is `None` for an undo inside a fence, which is not trusted.
///
/// A step that is still open gets no mark, since it may yet lose something else.
pub fn conclude(
    record: &Record,
    is_whole: bool,
    restored: Option<&LostContents>,
    by: Option<&str>,
) {
    let loss = record.summary.loss.as_ref().and_then(|_| View::of(record).ok());
    let is_back = loss.as_ref().is_some_and(|loss| is_recovered(loss.changes()));
    // Undoing to before a lost content was made does not restore it, so this record still has the only copy.
    let has_all = |loss: &View| restored.is_some_and(|restored| !loss.lacks_lost_content(restored));
    let is_whole = is_whole && (is_back || loss.as_ref().is_none_or(has_all));
    if (is_whole || is_back) && !record.is_open() {
        let _ = Mark { record: record.id.clone(), is_whole, by: by.map(str::to_owned) }
            .write(record.shelf());
    }
}
