//! All records of a project or a shelf, and which of them have been undone.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::records::{self, Damaged, Record};
use super::store::{self, FileId, Head, MARKS, Origin, Store};
use crate::config::{Host, Project};
use crate::error::{Error, Result};
use crate::rules::paths::is_below;
use crate::text;

/// For an undo that found everything back already, and so left no record.
const NOBODY: &str = "-";

type Loader<'a> = &'a dyn Fn(&Path, Option<&Path>) -> std::result::Result<Vec<Record>, Damaged>;

#[derive(Default)]
pub struct History {
    /// Oldest first.
    pub records: Vec<Record>,
    pub damaged: Vec<Damaged>,
    marks: HashMap<String, Vec<(Mark, String)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mark {
    /// All of it was taken back.
    Undone,
    /// What it had lost is back.
    Recovered,
}

impl History {
    /// Of every root in the project's checkout, wherever that was when they were made.
    pub fn of(project: &Project, host: &Host, store: &Store) -> Self {
        let located = |shelf: PathBuf| {
            let head = first_head(&shelf);
            let top = head.as_ref().and_then(|head| moved_top(head, Some(project)));
            let root = head.map(|head| {
                let moved =
                    top.as_ref().and_then(|top| super::tree::rebased(&head.root, &head.top, top));
                moved.unwrap_or(head.root)
            });
            // With every head damaged, only its name tells whose it is.
            let root =
                root.or(store::is_shelf_of(&shelf, &project.root).then(|| project.root.clone()));
            Some((root?, shelf, top))
        };
        let shelves: Vec<_> = store.shelves().into_iter().filter_map(located).collect();
        let load = |is_wanted: &dyn Fn(&Path) -> bool| {
            let wanted = shelves.iter().filter(|(root, ..)| is_wanted(root));
            Self::load(wanted.map(|(_, shelf, top)| (&**shelf, top.as_deref())), store)
        };
        let history = load(&|root| {
            root == project.root
                || root.starts_with(project.top())
                    && Project::at(root.to_owned(), host).top() == project.top()
        });
        if !history.records.is_empty() || !history.damaged.is_empty() {
            return history;
        }
        // What marked the root from down here may be the very thing that was deleted.
        let above =
            shelves.iter().map(|(root, ..)| root).filter(|root| is_below(&project.root, root));
        let nearest = above.max_by_key(|root| root.as_os_str().len());
        load(&|root| nearest.is_some_and(|nearest| nearest == root))
    }

    pub fn on_shelf(shelf: &Path, project: Option<&Project>, store: &Store) -> Self {
        let top = first_head(shelf).and_then(|head| moved_top(&head, project));
        Self::load([(shelf, top.as_deref())], store)
    }

    /// For expiry, which needs no changes, and must not scan a tree or wait for a busy log.
    pub fn at_rest(shelf: &Path, store: &Store) -> Self {
        Self::load_with([(shelf, None)], &|folder, _| records::load_at_rest(folder, store))
    }

    /// The history that has the record whose id starts like this, in any project.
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
        let is_like = |folder: &PathBuf| {
            // The later records of an open log have no folders yet.
            store::name_of(folder).starts_with(prefix) || folder.join(store::LOG).exists()
        };
        let mut found = Vec::new();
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
        // Its root may have more shelves than one.
        let root = shelf.get(&id).ok().map(|record| Project::at(record.head.root.clone(), host));
        let whole =
            root.map(|root| Self::of(&root, host, store)).filter(|all| all.get(&id).is_ok());
        Ok((whole.unwrap_or(shelf), id))
    }

    fn load<'a>(
        shelves: impl IntoIterator<Item = (&'a Path, Option<&'a Path>)>,
        store: &Store,
    ) -> Self {
        Self::load_with(shelves, &|folder, top| records::load(folder, top, store))
    }

    fn load_with<'a>(
        shelves: impl IntoIterator<Item = (&'a Path, Option<&'a Path>)>,
        load: Loader,
    ) -> Self {
        let mut history = Self::default();
        for (shelf, top) in shelves {
            for folder in store::record_folders(shelf) {
                match load(&folder, top) {
                    Ok(records) => history.records.extend(records),
                    Err(damaged) => history.damaged.push(damaged),
                }
            }
            for line in std::fs::read_to_string(shelf.join(MARKS)).unwrap_or_default().lines() {
                let [id, mark, by] = line.split(' ').collect::<Vec<_>>()[..] else { continue };
                let mark = if mark == "undone" { Mark::Undone } else { Mark::Recovered };
                history.marks.entry(id.to_owned()).or_default().push((mark, by.to_owned()));
            }
        }
        history.records.sort_by_key(|record| (record.head.started, record.is_open()));
        // A log that is being finalized shows its later records twice.
        history.records.dedup_by(|later, first| later.id == first.id);
        for undo in
            history.records.iter().filter(|at| at.is_whole_undo && !at.summary.was_interrupted)
        {
            if let Origin::Undo(of) = &undo.head.origin {
                let marks = of.iter().map(|id| (id.clone(), (Mark::Undone, undo.id.clone())));
                marks.for_each(|(id, mark)| history.marks.entry(id).or_default().push(mark));
            }
        }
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

    /// Whether all of a record was taken back, and by which undo, if that still stands.
    pub fn undone_by(&self, id: &str) -> Option<Option<&str>> {
        let by =
            self.standing_marks(id, 0).find(|(mark, _)| *mark == Mark::Undone).map(|at| &*at.1)?;
        Some((by != NOBODY).then_some(by))
    }

    /// A loss that nobody has undone.
    pub fn is_standing_loss(&self, record: &Record) -> bool {
        record.summary.loss.is_some() && self.standing_marks(&record.id, 0).next().is_none()
    }

    fn standing_marks(
        &self,
        id: &str,
        depth: usize,
    ) -> Box<dyn Iterator<Item = &(Mark, String)> + '_> {
        // The depth bounds a circle in a damaged file.
        let marks = self.marks.get(id).filter(|_| depth < 200).into_iter().flatten().rev();
        Box::new(marks.filter(move |(_, by)| {
            !self.standing_marks(by, depth + 1).any(|(mark, _)| *mark == Mark::Undone)
        }))
    }
}

/// A line of the file is a record's id, `undone` or `recovered`, and the id of the undo.
pub fn mark(record: &Record, mark: Mark, by: Option<&str>) {
    let word = if mark == Mark::Undone { "undone" } else { "recovered" };
    let line = format!("{} {word} {}", record.id, by.unwrap_or(NOBODY));
    let _ = store::append_line(&record.shelf().join(MARKS), &line);
}

/// The lines that still say something about a record that `exists`. Whether an undo stands depends on
/// the undo that took it back, even when both have expired.
pub fn needed_marks(marks: &str, exists: impl Fn(&str) -> bool) -> String {
    let mut undos = HashSet::new();
    // An undo is marked only after it has made its own marks, so one pass finds all.
    let is_needed = |line: &&str| {
        let mut words = line.trim_end().split(' ');
        let is_needed = words.next().is_some_and(|id| undos.contains(id) || exists(id));
        undos.extend(words.nth(1).filter(|_| is_needed).map(str::to_owned));
        is_needed
    };
    marks.split_inclusive('\n').filter(is_needed).collect()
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

/// Where a checkout is now, if it has left its path: at or above the project, or beside where it was.
fn moved_top(head: &Head, project: Option<&Project>) -> Option<PathBuf> {
    let id = head.top_id.filter(|id| id.born.is_some())?;
    let is_it = |path: &PathBuf| FileId::at(path) == Some(id);
    if is_it(&head.top) {
        // A record from before a move there and back may say otherwise.
        return Some(head.top.clone());
    }
    let above = project.iter().flat_map(|project| project.root.ancestors()).map(Path::to_owned);
    let beside = head.top.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten();
    above.chain(beside.flatten().map(|entry| entry.path())).find(is_it)
}
