//! Reads and writes the files of one record.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::disk::{names_in, rebased};
use super::log::{Difference, Entry, Observation};
use super::store::content::file_name;
use super::store::{self, FileId, Head, LOG, RECORD, Summary, Time, encoding, packs};
use crate::error::{Error, Result, describe};
use crate::sys::state;

#[derive(Clone)]
pub struct Record {
    pub id: String,
    /// The record's folder. For the loss record of an open step, the folder is made only at sealing.
    pub folder: PathBuf,
    pub head: Head,
    pub summary: Summary,
    /// For a step that is still open: its log, closed by a look at the tree as it is now.
    open: Option<Arc<RecordLog>>,
    moved: Move,
}

#[derive(Clone, Default)]
pub struct RecordLog {
    pub observations: Vec<Observation>,
    /// The files whose content is the record's loss.
    pub lost: Vec<FileId>,
}

/// The first frame of a sealed record.
#[derive(Serialize, Deserialize)]
struct Header {
    head: Head,
    summary: Summary,
    /// How many observations follow, so that a file which was cut short is noticed.
    observations: usize,
}

/// A folder that cannot be read as a record. It is reported, and never removed unasked.
#[derive(Clone)]
pub struct Damaged {
    pub folder: PathBuf,
    pub why: String,
    /// The record is not damaged, but cannot be read yet.
    pub is_busy: bool,
}

/// Where a checkout's top was and where it is now, if it has moved.
#[derive(Clone, Default)]
pub struct Move(Option<(PathBuf, PathBuf)>);

/// The log of a step that has not been sealed.
pub struct OpenLog {
    pub head: Head,
    pub observations: Vec<Observation>,
    pub is_damaged: bool,
}

impl Record {
    pub fn open(folder: PathBuf, head: Head, summary: Summary, log: RecordLog) -> Self {
        Self { open: Some(Arc::new(log)), ..Self::sealed(folder, head, summary) }
    }

    fn sealed(folder: PathBuf, head: Head, summary: Summary) -> Self {
        let id = store::name_of(&folder).to_owned();
        Self { id, folder, head, summary, open: None, moved: Move::default() }
    }

    /// Reads only its head and summary. `top` is where its checkout is now, if that has moved.
    pub fn read(folder: &Path, top: Option<&Path>) -> io::Result<Self> {
        let mut file = BufReader::with_capacity(2048, File::open(folder.join(RECORD))?);
        let Header { mut head, mut summary, .. } = encoding::read_json_frame(&mut file)?;
        let moved = Move::of(&mut head, top);
        summary.names.iter_mut().for_each(|name| moved.apply(name));
        Ok(Self { moved, ..Self::sealed(folder.to_owned(), head, summary) })
    }

    /// Writes a record in one step, with a link to each pack that it needs. Also returns their names.
    pub fn write(
        folder: &Path,
        (head, summary): (Head, Summary),
        lost: &[FileId],
        log: impl Iterator<Item = Observation>,
    ) -> io::Result<(Self, HashSet<String>)> {
        let (mut body, mut observations) = (Vec::new(), 0);
        let (mut packs, mut contents) = (HashSet::new(), Vec::new());
        encoding::push(&mut body, &lost);
        for seen in log {
            encoding::push(&mut body, &seen);
            observations += 1;
            let known = packs.len();
            packs.extend(seen.kept.content.files());
            if packs.len() > known {
                contents.push(seen.kept);
            }
        }
        let header = Header { head, summary, observations };
        body.splice(..0, encoding::json_frame(&header)?);
        let fill = |folder: &Path| {
            packs::bring_along(&contents, folder)?;
            state::replace(&folder.join(RECORD), body)
        };
        if folder.exists() {
            fill(folder)?;
        } else {
            let draft = store::draft_for(folder);
            let made = state::create_dir(&draft).and_then(|()| fill(&draft));
            made.and_then(|()| state::rename(&draft, folder))
                .inspect_err(|_| drop(store::remove_record(&draft)))?;
        }
        let record = Self::sealed(folder.to_owned(), header.head, header.summary);
        Ok((record, packs.into_iter().map(file_name).collect()))
    }

    pub fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub fn shelf(&self) -> &Path {
        store::shelf_of(&self.folder)
    }

    /// Whether the record has a loss that gets a line. A loss between two snapshots gets none.
    pub fn was_announced(&self) -> bool {
        !self.head.is_snapshot() && self.summary.loss.is_some()
    }

    pub fn log(&self) -> Result<RecordLog> {
        match &self.open {
            Some(log) => Ok(RecordLog::clone(log)),
            None => self.read_log().map_err(|error| Damaged::of(&self.folder, &error).error()),
        }
    }

    pub fn difference(&self) -> Result<Difference> {
        Ok(self.log()?.into_difference())
    }

    fn read_log(&self) -> io::Result<RecordLog> {
        let mut file = BufReader::new(File::open(self.folder.join(RECORD))?);
        let header: Header = encoding::read_json_frame(&mut file)?;
        let lost = encoding::read_frame(&mut file)?;
        let (observations, is_damaged) = read_observations(file, &self.folder, &self.moved)?;
        if is_damaged || observations.len() != header.observations {
            return Err(encoding::damaged());
        }
        Ok(RecordLog { observations, lost })
    }
}

impl RecordLog {
    pub fn append(&mut self, mut other: Self) {
        if self.observations.is_empty() {
            self.observations = other.observations;
        } else {
            self.observations.append(&mut other.observations);
        }
        self.lost.append(&mut other.lost);
    }

    pub fn into_difference(self) -> Difference {
        let lost: HashSet<_> = self.lost.into_iter().collect();
        let mut difference = Difference::of(self.observations);
        for change in &mut difference.changes {
            change.is_lost = change.id_before().is_some_and(|id| lost.contains(&id));
        }
        difference
    }
}

impl OpenLog {
    pub fn read(folder: &Path, top: Option<&Path>) -> io::Result<(Self, Move)> {
        let mut file = BufReader::new(File::open(folder.join(LOG))?);
        let mut head = encoding::read_json_frame(&mut file)?;
        let moved = Move::of(&mut head, top);
        let (observations, is_damaged) = read_observations(file, folder, &moved)?;
        Ok((Self { head, observations, is_damaged }, moved))
    }
}

/// Reads the observations, and says whether the file is damaged after the last one.
fn read_observations(
    mut file: impl Read,
    home: &Path,
    moved: &Move,
) -> io::Result<(Vec<Observation>, bool)> {
    let mut bytes = Vec::new();
    file.read_to_end(&mut bytes)?;
    let mut decoded = encoding::decode::<Observation>(&bytes);
    let (home, mut program) = (Arc::<Path>::from(home), None);
    for seen in &mut decoded.values {
        if seen.kept.is_stored() {
            seen.kept.home = Some(home.clone());
        }
        // Consecutive observations by one program share one allocation of its name.
        if seen.program.is_some() {
            if seen.program != program {
                program.clone_from(&seen.program);
            }
            seen.program.clone_from(&program);
        }
        if let Entry::Top { path, .. } = &mut seen.entry {
            moved.apply(path);
        }
    }
    decoded.values.shrink_to_fit();
    Ok((decoded.values, decoded.is_damaged))
}

impl Damaged {
    pub fn of(folder: &Path, error: &io::Error) -> Self {
        let why = match error.kind() {
            io::ErrorKind::NotFound => "it is damaged".to_owned(),
            io::ErrorKind::PermissionDenied => "it is not readable here, as with `hide`".to_owned(),
            _ => describe(error),
        };
        Self { folder: folder.to_owned(), why, is_busy: false }
    }

    pub fn id(&self) -> &str {
        store::name_of(&self.folder)
    }

    pub fn error(&self) -> Error {
        let error = Error::new(format!("cannot use the record {}: {}", self.id(), self.why));
        if self.is_busy {
            error
        } else {
            error.hint(format!("what is left of it is in {}", self.folder.display()))
        }
    }
}

impl Move {
    /// Changes `head` to what it would say if its top had always been at `top`.
    fn of(head: &mut Head, top: Option<&Path>) -> Self {
        let moved =
            Self(top.filter(|top| *top != head.top).map(|top| (head.top.clone(), top.to_owned())));
        let Head { root, top, places, state, git, ignore_lists, scan, .. } = head;
        let skips = scan.iter_mut().flat_map(|scan| &mut scan.skips);
        let lists = [places, state, git, ignore_lists].into_iter().flatten();
        lists.chain(skips).chain([root, top]).for_each(|path| moved.apply(path));
        moved
    }

    pub fn apply(&self, path: &mut PathBuf) {
        if let Some(new) = self.0.as_ref().and_then(|(from, to)| rebased(path, from, to)) {
            *path = new;
        }
    }

    pub fn has_moved(&self) -> bool {
        self.0.is_some()
    }
}

/// The head of the record in `folder`, as it was written.
pub fn head_in(folder: &Path) -> io::Result<Head> {
    let open = |_| encoding::read_json_frame(&mut BufReader::new(File::open(folder.join(LOG))?));
    Record::read(folder, None).map(|record| record.head).or_else(open)
}

/// The sealed records of a shelf, oldest first.
pub fn sealed_on(shelf: &Path) -> Vec<Record> {
    let read = |folder: PathBuf| Record::read(&folder, None).ok();
    let mut all: Vec<_> = store::record_folders(shelf).into_iter().filter_map(read).collect();
    all.sort_by_key(|record| record.head.started);
    all
}

/// The observations that other records on the shelf have made since `time`, each with its head.
pub fn logs_since(shelf: &Path, time: Time, top: Option<&Path>) -> Vec<(Head, Vec<Observation>)> {
    let was_written =
        |file: PathBuf| Time::of_file(&file).is_some_and(|at| time.since(at).as_secs() < 3);
    let mut logs = Vec::new();
    for folder in store::record_folders(shelf) {
        if was_written(folder.join(RECORD))
            && let Ok(record) = Record::read(&folder, top)
        {
            if record.summary.checked > time && !record.head.is_snapshot() {
                logs.extend(record.log().map(|log| (record.head, log.observations)));
            }
        } else if let Ok((log, _)) = OpenLog::read(&folder, top) {
            logs.push((log.head, log.observations));
        }
    }
    logs
}

/// Whether a folder holds nothing that a record could be read from, so that nothing is lost with it.
pub fn is_unfinished(folder: &Path) -> bool {
    let is_empty = |name: &str| folder.join(name).metadata().is_ok_and(|found| found.len() == 0);
    let is_missing = |name: &str| !folder.join(name).exists();
    let has_packs = || names_in(folder).any(|name| encoding::is_hex(&name.to_string_lossy(), 16));
    is_missing(RECORD) && (is_missing(LOG) || is_empty(LOG)) && !has_packs()
}
