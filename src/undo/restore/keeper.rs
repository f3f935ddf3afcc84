//! Who keeps what an undo overwrites: the undo itself, or inside a fence that fence's monitor.

use std::path::Path;
use std::time::Duration;

use super::conclude;
use crate::fence::events::Effect;
use crate::undo::expiry;
use crate::undo::record::Journal;
use crate::undo::store::{self, BY_UNDO, FileId, Head, MIRROR, Origin, Store, Time, UNDOS};
use crate::undo::view::View;

pub trait Keeper {
    /// An error says why what is at `path` has no copy.
    fn keep(&mut self, path: &Path, effect: Effect) -> Result<(), String>;

    fn will_rename(&mut self, _from: &Path, _to: &Path) {}

    /// Called after each step.
    fn is_busy(&mut self) {}

    /// Returns the id of the undo's own record. `whole` are the records that are wholly undone.
    fn finish(&mut self, view: &View, whole: &[String]) -> Option<String>;
}

pub struct OwnKeeper {
    store: Store,
    journal: Option<Journal>,
    started: Time,
    noted: Time,
}

impl OwnKeeper {
    pub fn new(store: &Store, view: &View) -> Self {
        let (earlier, now) = (view.head(), Time::now());
        let ids: Vec<_> = view.records.iter().map(|record| record.id.clone()).collect();
        let since = (ids.len() > 1).then(|| "--since".to_owned());
        let head = Head {
            command: ["fenced", "undo"]
                .map(String::from)
                .into_iter()
                .chain(since)
                .chain([view.first().id.clone()])
                .collect(),
            origin: Origin::Undo(ids),
            top_id: FileId::at(&earlier.top).or(earlier.top_id),
            run: now,
            is_scan: false,
            label: None,
            ..earlier.clone()
        };
        Self {
            store: store.clone(),
            journal: Some(Journal::new(store.clone(), head)),
            started: now,
            noted: Time::default(),
        }
    }
}

impl Keeper for OwnKeeper {
    fn keep(&mut self, path: &Path, effect: Effect) -> Result<(), String> {
        self.journal.as_mut().map_or(Ok(()), |journal| journal.note_safely(path, effect))
    }

    fn will_rename(&mut self, from: &Path, to: &Path) {
        if let (Some(journal), Ok(found)) = (&mut self.journal, from.symlink_metadata()) {
            let carried =
                journal.note_renamed(from, &found, to, found.is_dir(), &|| BY_UNDO.into());
            journal.note_carried(from, carried);
            // With no room for a copy it is renamed all the same, which destroys nothing.
            journal.failures.clear();
        }
    }

    /// The paths were noted at the start, and what happens to them until now is the undo's doing.
    fn is_busy(&mut self) {
        if self.noted.age() > Duration::from_millis(500) {
            self.journal.iter_mut().for_each(|journal| journal.note_gap(self.started));
            self.noted = Time::now();
        }
    }

    fn finish(&mut self, view: &View, whole: &[String]) -> Option<String> {
        let mut journal = self.journal.take()?;
        journal.note_gap(self.started);
        let records = journal.finalize(false);
        expiry::after(&self.store, &records);
        for record in &records {
            let _ = store::append_line(&record.shelf().join(MIRROR).join(UNDOS), &record.id);
        }
        let id = records.last().map(|record| record.id.clone());
        view.records
            .iter()
            .for_each(|at| conclude(at, whole.contains(&at.id), true, id.as_deref()));
        id
    }
}
