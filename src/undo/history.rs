//! All records of a project or a shelf.

use std::path::{Path, PathBuf};

use super::disk::rebased;
use super::marks::Marks;
use super::records::{self, Damaged, Record, RecordLog};
use super::store::{self, FileId, Head, LOG, RECORD, Store, Summary};
use super::{migrate, pending};
use crate::config::{Host, Project};
use crate::error::{Error, Result};
use crate::rules::paths::is_below;
use crate::text;

#[derive(Default)]
pub struct History {
    /// Oldest first.
    pub records: Vec<Record>,
    /// Other roots' records with a loss in temp. Temp is shared, so the files may be this project's.
    pub in_temp: Vec<Record>,
    pub damaged: Vec<Damaged>,
    marks: Marks,
}

impl History {
    /// The history of every root in the project's checkout, including records from before the checkout was moved.
    pub fn of(project: &Project, host: &Host, store: &Store) -> Self {
        let unmigrated = migrate::all(store);
        let mut history = Self::of_shelves(project, host, store);
        let is_own =
            |damaged: &Damaged| store::is_shelf_of(store::shelf_of(&damaged.folder), &project.root);
        history.damaged.extend(unmigrated.into_iter().filter(is_own));
        for folder in store.losses_in_temp() {
            if history.records.iter().all(|own| own.folder != folder)
                && let Ok(record) = Record::read(&folder, None)
            {
                history.marks.add(record.shelf());
                history.in_temp.push(record);
            }
        }
        history.in_temp.sort_by_key(|record| record.head.started);
        history
    }

    fn of_shelves(project: &Project, host: &Host, store: &Store) -> Self {
        let located = |shelf: PathBuf| {
            let head = first_head(&shelf);
            let top = head.as_ref().and_then(|head| current_top(head, Some(project)));
            let root = head.map(|head| {
                let moved = top.as_ref().and_then(|top| rebased(&head.root, &head.top, top));
                moved.unwrap_or(head.root)
            });
            // If every head on the shelf is damaged, only the shelf's name tells which root it belongs to.
            let root =
                root.or(store::is_shelf_of(&shelf, &project.root).then(|| project.root.clone()));
            Some((root?, shelf, top))
        };
        let shelves: Vec<_> = store.shelves().into_iter().filter_map(located).collect();
        let load = |is_wanted: &dyn Fn(&Path) -> bool| {
            let wanted = shelves.iter().filter(|(root, ..)| is_wanted(root));
            Self::load(wanted.map(|(_, shelf, top)| (&**shelf, top.as_deref())), store, false)
        };
        let history = load(&|root| {
            root == project.root
                || root.starts_with(project.top())
                    && Project::at(root.to_owned(), host).top() == project.top()
        });
        if !history.records.is_empty() || !history.damaged.is_empty() {
            return history;
        }
        // Fall back to the nearest recorded root above. What marked that folder as the root may have been deleted.
        let above =
            shelves.iter().map(|(root, ..)| root).filter(|root| is_below(&project.root, root));
        let nearest = above.max_by_key(|root| root.as_os_str().len());
        load(&|root| nearest.is_some_and(|nearest| nearest == root))
    }

    /// The records of every root that have deleted something in temp.
    pub fn deletions_in_temp(store: &Store) -> Vec<Record> {
        let all = store.shelves().into_iter().flat_map(|shelf| records::sealed_on(&shelf));
        all.filter(|record| record.summary.counts.deleted_in_temp > 0).collect()
    }

    pub fn on_shelf(shelf: &Path, project: Option<&Project>, store: &Store) -> Self {
        let top = first_head(shelf).and_then(|head| current_top(&head, project));
        Self::load([(shelf, top.as_deref())], store, false)
    }

    /// A shelf's history for expiry, which must not scan a tree. A snapshot or step in progress gives one empty record.
    pub fn without_scanning(shelf: &Path, store: &Store) -> Self {
        Self::load([(shelf, None)], store, true)
    }

    /// The history, of any project, that has a record whose id starts with `prefix`, and that record's full id.
    pub fn holding(
        prefix: &str,
        project: Option<&Project>,
        host: &Host,
        store: &Store,
    ) -> Result<(Self, String)> {
        let own = project.map(|project| Self::of(project, host, store)).unwrap_or_default();
        if let Some(id) = own.complete(prefix)? {
            return Ok((own, id));
        }
        let unmigrated = Self { damaged: migrate::all(store), ..Self::default() };
        let mut found: Vec<_> =
            unmigrated.complete(prefix)?.map(|id| (unmigrated, id)).into_iter().collect();
        // An open step's loss record has an id but no folder yet, so any open log could hold the id.
        let is_like = |folder: &PathBuf| {
            store::name_of(folder).starts_with(prefix) || folder.join(LOG).exists()
        };
        for shelf in
            store.shelves().iter().filter(|at| store::record_folders(at).iter().any(is_like))
        {
            let history = Self::on_shelf(shelf, project, store);
            found.extend(history.complete(prefix)?.map(|id| (history, id)));
        }
        if found.len() > 1 {
            return Err(ambiguous(prefix, found.iter().map(|(_, id)| &**id)));
        }
        let (shelf, id) = found.pop().ok_or_else(|| {
            Error::new(format!("there is no record {}", text::quote(prefix)))
                .hint("`fenced history` lists them; old ones expire")
        })?;
        // The record's root may have more than one shelf, so load the root's whole history.
        let root = shelf.get(&id).ok().map(|record| Project::at(record.head.root.clone(), host));
        let whole =
            root.map(|root| Self::of(&root, host, store)).filter(|all| all.get(&id).is_ok());
        Ok((whole.unwrap_or(shelf), id))
    }

    fn load<'a>(
        shelves: impl IntoIterator<Item = (&'a Path, Option<&'a Path>)>,
        store: &Store,
        is_at_rest: bool,
    ) -> Self {
        let mut history = Self::default();
        for (shelf, top) in shelves {
            for folder in store::record_folders(shelf) {
                if is_at_rest && let Some(head) = head_if_busy(&folder) {
                    history.records.push(Record::open(
                        folder,
                        head,
                        Summary::default(),
                        RecordLog::default(),
                    ));
                    continue;
                }
                match pending::load(&folder, top, store) {
                    Ok(records) => history.records.extend(records),
                    // The folder is still being made, or is being removed.
                    Err(_) if records::is_unfinished(&folder) => {}
                    Err(error) => history.damaged.push(Damaged::of(&folder, &error)),
                }
            }
            history.marks.add(shelf);
        }
        // A loss that was set apart comes after the rest of its job's work.
        history
            .records
            .sort_by_key(|at| (at.head.started, at.summary.loss.is_some(), at.is_open()));
        // While a step is being sealed, its loss record is read both from the open log and from its own folder.
        history.records.dedup_by(|later, first| later.id == first.id);
        history
    }

    fn complete(&self, prefix: &str) -> Result<Option<String>> {
        let ids = self.records.iter().map(|at| &*at.id).chain(self.damaged.iter().map(Damaged::id));
        match ids.filter(|id| !prefix.is_empty() && id.starts_with(prefix)).collect::<Vec<_>>()[..]
        {
            [] => Ok(None),
            [id] => Ok(Some(id.to_owned())),
            ref several => Err(ambiguous(prefix, several.iter().copied())),
        }
    }

    pub fn get(&self, id: &str) -> Result<&Record> {
        self.records.iter().find(|record| record.id == id).ok_or_else(|| {
            let damaged = self.damaged.iter().find(|damaged| damaged.id() == id);
            damaged.map_or_else(|| Error::new(format!("there is no record {id}")), Damaged::error)
        })
    }

    /// `Some` if the whole record is undone at present. The inner value is the undo's id, if the undo left a record.
    pub fn undone_by(&self, id: &str) -> Option<Option<&str>> {
        self.marks.standing(id).find(|mark| mark.is_whole).map(|mark| mark.by.as_deref())
    }

    /// `record`, and the other record of its step if that step is open. Until sealing, one folder holds both.
    pub fn stored_with<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = &'a Record> {
        let others = if record.is_open() { &self.records[..] } else { &[] };
        let is_twin = move |other: &&Record| {
            other.is_open() && other.id != record.id && other.head.started == record.head.started
        };
        std::iter::once(record).chain(others.iter().filter(is_twin))
    }

    /// Whether `record` has a loss that nobody has undone.
    pub fn is_standing_loss(&self, record: &Record) -> bool {
        record.summary.loss.is_some() && self.marks.standing(&record.id).next().is_none()
    }
}

/// The head of a snapshot that is open, or of a step that is being written.
fn head_if_busy(folder: &Path) -> Option<Head> {
    if folder.join(RECORD).exists() {
        return None;
    }
    records::head_in(folder)
        .ok()
        .filter(|head| head.is_snapshot() || store::try_lock(folder).is_none())
}

fn ambiguous<'a>(prefix: &str, ids: impl Iterator<Item = &'a str>) -> Error {
    let ids = text::shorten(&ids.collect::<Vec<_>>().join(", "), 200);
    Error::new(format!("several records start with {prefix}: {ids}")).hint("give more of the id")
}

pub fn first_head(shelf: &Path) -> Option<Head> {
    let folders = shelf.read_dir().ok()?.flatten();
    folders
        .filter(|at| at.file_name().len() == store::ID_LENGTH)
        .find_map(|at| records::head_in(&at.path()).ok())
}

/// Where `head`'s checkout is now: at its old path, at or above the project, or beside the old path.
fn current_top(head: &Head, project: Option<&Project>) -> Option<PathBuf> {
    let id = head.top_id.filter(|id| id.born().is_some())?;
    let is_it = |path: &PathBuf| FileId::at(path) == Some(id);
    if is_it(&head.top) {
        // The checkout may have moved and come back, so other records on the shelf may need this path.
        return Some(head.top.clone());
    }
    let above = project.iter().flat_map(|project| project.root.ancestors()).map(Path::to_owned);
    let beside = head.top.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten();
    above.chain(beside.flatten().map(|entry| entry.path())).find(is_it)
}
