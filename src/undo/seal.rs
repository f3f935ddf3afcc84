//! Turns the log of a step that is over into one record, or two.
//!
//! A step joins the job's last record if that hides no content. A loss gets a record of its own if the
//! job did other work too, so that the id in the loss line leaves that work alone.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::disk::database_of;
use super::git;
use super::log::{Change, Difference, Observation, Part};
use super::loss::{self, Background, Interest, output_folder_of};
use super::marks::Marks;
use super::observe::{ClosedStep, has_stood};
use super::records::{self, OpenLog, Record, RecordLog};
use super::store::{self, BASELINE, BEHIND, Head, LOG, Loss, Store, Summary, Time, packs};
use super::summary::{is_recovered, summarize};
use crate::config::{fnv, key_of};
use crate::sys::state;

/// How many earlier records of the same command are searched for files that the command makes on every run.
const EARLIER_RECORDS: usize = 8;
/// A step does not join a record that has been quiet for this long, or is this old or this large.
const LONGEST_GAP: Duration = Duration::from_secs(60);
const LONGEST_RECORD: Duration = Duration::from_secs(600);
const MOST_JOINED: u64 = 50_000;

/// A step whose observations are complete.
pub struct Finished {
    /// The folder that has its log and its contents.
    pub source: PathBuf,
    /// The folder of its record. A scanned run keeps `source` for its next step.
    pub target: PathBuf,
    pub head: Head,
    pub observations: Vec<Observation>,
    pub was_interrupted: bool,
    pub is_incomplete: bool,
    /// The step gets a record even if nothing has changed, since the user has been given its id.
    pub is_marker: bool,
}

/// What sealing has made.
#[derive(Default)]
pub struct Sealed {
    pub records: Vec<Record>,
    /// The earlier records that these have taken in.
    pub replaced: Vec<String>,
}

/// The records of a step, before they are written.
struct Drafts {
    head: Head,
    difference: Difference,
    parts: Vec<(PathBuf, Part, Summary)>,
}

impl Finished {
    pub fn new(folder: &Path, head: Head, observations: Vec<Observation>) -> Self {
        let (source, target) = (folder.to_owned(), folder.to_owned());
        Self {
            source,
            target,
            head,
            observations,
            was_interrupted: false,
            is_incomplete: false,
            is_marker: false,
        }
    }

    /// The records that it would make, without writing anything.
    pub fn preview(self, store: &Store) -> Vec<Record> {
        let drafts = self.divide(store);
        drafts.parts.iter().map(|part| drafts.as_open(part)).collect()
    }

    /// `previous` are the job's last records, if nobody has been told of them yet.
    pub fn seal(mut self, store: &Store, previous: &[Record]) -> Sealed {
        let source = self.source.clone();
        let is_own_folder = source == self.target;
        let replaced = self.join(previous);
        let drafts = self.divide(store);
        let Ok(written) = drafts.write() else {
            // The log stays, and is sealed on its next use.
            return Sealed {
                records: drafts.parts.iter().map(|part| drafts.as_open(part)).collect(),
                replaced: Vec::new(),
            };
        };
        let is_written = |folder: &Path| written.iter().any(|(record, _)| record.folder == folder);
        for (record, needed) in &written {
            let _ =
                [LOG, BEHIND, BASELINE].map(|name| state::remove_file(&record.folder.join(name)));
            packs::release_others(&record.folder, needed);
            if record.summary.loss.as_ref().is_some_and(|loss| loss.is_in_temp) {
                store.note_loss_in_temp(&record.folder);
            }
        }
        let spent =
            replaced.iter().map(|record| &record.folder).chain(is_own_folder.then_some(&source));
        spent
            .filter(|folder| !is_written(folder))
            .for_each(|folder| drop(store::remove_record(folder)));
        if written.is_empty() {
            store::remove_if_empty(store::shelf_of(&source));
        }
        let replaced = replaced.iter().map(|record| record.id.clone()).collect();
        Sealed { records: written.into_iter().map(|(record, _)| record).collect(), replaced }
    }

    /// Merges `previous` into this step if that is allowed. Returns the merged records: all of `previous`, or none.
    fn join<'a>(&mut self, previous: &'a [Record]) -> &'a [Record] {
        let Some(first) = previous.first() else { return &[] };
        let (marks, head) = (Marks::of(first.shelf()), &self.head);
        let may_join = |record: &Record| {
            let Summary { counts, ended, is_incomplete, .. } = &record.summary;
            !record.is_open()
                && !is_incomplete
                && (&record.head.origin, &record.head.label) == (&head.origin, &head.label)
                && head.started.since(*ended) < LONGEST_GAP
                && head.started.since(record.head.started) < LONGEST_RECORD
                && counts.total() < MOST_JOINED
                && marks.standing(&record.id).next().is_none()
        };
        if self.is_incomplete || !previous.iter().all(may_join) {
            return &[];
        }
        let mut joined = self.observations.clone();
        for record in previous {
            let Ok(log) = record.log() else { return &[] };
            joined.extend(log.observations);
        }
        let head = Head { started: first.head.started, ..self.head.clone() };
        let own = Difference::of(self.observations.clone());
        if own.changes.is_empty() || hides_anything(&own, &Difference::of(joined.clone()), &head) {
            return &[];
        }
        (self.head, self.observations, self.target) = (head, joined, first.folder.clone());
        previous
    }

    fn divide(self, store: &Store) -> Drafts {
        let Self { target, head, observations, was_interrupted, is_incomplete, is_marker, .. } =
            self;
        let checked = observations.iter().map(|seen| seen.time).max();
        let mut difference = Difference::of(observations);
        let loss = judge(&head, &mut difference, store);
        // A snapshot also says which of the paths that runs touched are as they were.
        let mut whole = difference.part(|_| true).with_others(&difference, |other| {
            head.is_snapshot() || other.is_left_out && other.is_deleted()
        });
        let mut parts = Vec::new();
        if let Some(loss) = &loss
            && let Some(lost) = loss_apart(&head, &difference, loss)
        {
            whole = whole.without(&lost);
            let id = fnv(store::name_of(&target).as_bytes());
            parts.push((target.with_file_name(format!("{:08x}", (id ^ id >> 32) as u32)), lost));
        }
        if !difference.changes.is_empty()
            || is_marker
            || is_incomplete
            || was_interrupted && head.is_undo()
        {
            parts.insert(0, (target, whole));
        }
        let last = parts.len().saturating_sub(1);
        let with_summary = |(index, (folder, part)): (usize, (PathBuf, Part))| {
            let mut summary = summarize(&head, &difference.changes, |index| part.has(index));
            (summary.was_interrupted, summary.is_incomplete) = (was_interrupted, is_incomplete);
            summary.loss = if index == last { loss.clone() } else { None };
            if head.is_snapshot() {
                summary.checked = checked.unwrap_or_else(Time::now);
            }
            (folder, part, summary)
        };
        let parts = parts.into_iter().enumerate().map(with_summary).collect();
        Drafts { head, difference, parts }
    }
}

impl Drafts {
    fn lost_in(&self, summary: &Summary) -> Vec<store::FileId> {
        let lost = self.difference.changes.iter().filter(|at| at.is_lost && summary.loss.is_some());
        lost.filter_map(Change::id_before).collect()
    }

    fn as_open(&self, (folder, part, summary): &(PathBuf, Part, Summary)) -> Record {
        let log = RecordLog {
            observations: self.difference.log_of(part).collect(),
            lost: self.lost_in(summary),
        };
        Record::open(folder.clone(), self.head.clone(), summary.clone(), log)
    }

    /// Writes the first record last, since it replaces the log from which an interrupted sealing starts again.
    fn write(&self) -> io::Result<Vec<(Record, HashSet<String>)>> {
        let mut written = Vec::new();
        for (folder, part, summary) in self.parts.iter().rev() {
            let header = (self.head.clone(), summary.clone());
            written.push(Record::write(
                folder,
                header,
                &self.lost_in(summary),
                self.difference.log_of(part),
            )?);
            if summary.loss.is_some() {
                store::sync_record(folder)?;
            }
        }
        written.reverse();
        Ok(written)
    }
}

/// Seals a step of the supervisor's recorder, or of an undo.
pub fn step(
    closed: ClosedStep,
    store: &Store,
    previous: &[Record],
    was_interrupted: bool,
) -> Sealed {
    let ClosedStep { folder, head, mut unwritten, lock, has_dropped } = closed;
    let (mut observations, is_damaged) = match OpenLog::read(&folder, None) {
        Ok((log, _)) => (log.observations, log.is_damaged),
        Err(_) => (Vec::new(), true),
    };
    let home = Some(folder.as_path().into());
    unwritten
        .iter_mut()
        .filter(|seen| seen.kept.is_stored())
        .for_each(|seen| seen.kept.home.clone_from(&home));
    observations.reserve_exact(unwritten.len());
    observations.extend(unwritten);
    let is_incomplete = is_damaged || has_dropped;
    let finished =
        Finished { was_interrupted, is_incomplete, ..Finished::new(&folder, head, observations) };
    let sealed = finished.seal(store, previous);
    drop(lock);
    sealed
}

/// Whether joining a step to the record before it would lose sight of a content, or of an edit
/// from outside. `own` is the step alone.
fn hides_anything(own: &Difference, joined: &Difference, head: &Head) -> bool {
    let shown: HashSet<_> =
        joined.all().filter_map(|at| Some((at.id_before()?, at.kept.sum()))).collect();
    let is_database = |change: &&Change| change.kept.start().starts_with(packs::SQLITE);
    // SQLite deletes a journal once the database has all that is in it.
    let is_spent_journal = |journal: &Change| {
        let path = database_of(&journal.path);
        if path == journal.path {
            return false;
        }
        let database = Change::at(&own.changes, path).or(Change::at(&own.others, path));
        let database = database.filter(is_database);
        let stamp = database.and_then(|at| if head.is_scan() { at.after } else { at.before });
        stamp.zip(journal.before).is_some_and(|(database, own)| database.modified >= own.modified)
    };
    let is_hidden = |change: &Change| {
        let Some(before) = change.before else { return false };
        if !change.kept.is_observed() || is_spent_journal(change) {
            return false;
        }
        let is_cut = change.after.is_none_or(|after| after.size < before.size);
        let time = if head.is_scan() { change.ended } else { change.started };
        !shown.contains(&(before.id, change.kept.sum())) && has_stood(&before, time, is_cut, head)
    };
    own.changes.iter().any(is_hidden) || joined.all().any(|change| change.is_disturbed)
}

/// The loss in `difference`. `None` also if the lost files came back while the step was open.
pub fn judge(head: &Head, difference: &mut Difference, store: &Store) -> Option<Loss> {
    let earlier = || {
        let mut all = records::sealed_on(&store.shelf(head));
        all.retain(|record| {
            record.head.command == head.command
                && !head.is_snapshot()
                && record.head.started != head.started
        });
        let recent = all.iter().rev().take(EARLIER_RECORDS);
        recent.flat_map(|record| record.difference().unwrap_or_default().changes).collect()
    };
    let shelves = OnceCell::new();
    let is_root = |folder: &Path| {
        let key = key_of(folder);
        shelves
            .get_or_init(|| store.shelves())
            .iter()
            .any(|shelf| store::name_of(shelf).contains(&key))
    };
    let loss = loss::judge(head, difference, &Background { earlier: &earlier, is_root: &is_root })?;
    if is_recovered(&difference.changes) && loss.not_kept == 0 {
        difference.changes.iter_mut().for_each(|change| change.is_lost = false);
        return None;
    }
    Some(loss)
}

/// The loss and what belongs with it, unless that is all that the job did.
fn loss_apart(head: &Head, difference: &Difference, loss: &Loss) -> Option<Part> {
    let changes = &difference.changes;
    if head.is_snapshot() || loss.is_rewritten_history {
        return None;
    }
    let repositories = git::repositories(head, changes);
    let lost = || changes.iter().filter(|change| change.is_lost);
    let programs: HashSet<_> = lost().map(Change::program).collect();
    let damaged: HashSet<_> =
        lost().filter_map(|change| repositories.holding(&change.path)).collect();
    let written = changes.iter().filter(|change| change.after.is_some());
    let rebuilt: HashSet<_> = written.filter_map(|change| output_folder_of(change, head)).collect();
    let mut resets = loss::resets(head, changes, &repositories);
    // `git reset --hard` also writes the index and the reflog, and can move its branch. A commit or a new branch is other work.
    let is_work_in_git = |change: &Change| {
        let is_refresh =
            change.name() == b"index" && matches!(change.program(), "git status" | "git diff");
        !programs.contains(change.program()) && !is_refresh
            || change.name() == b"HEAD" && !change.path.ends_with("logs/HEAD")
            || change.name() == b".git" && change.is_created()
            || change.is_created() && change.path.iter().any(|name| name == "objects")
            || loss::interest(change, head, &repositories) == Interest::Branch
                && resets.iter().all(|reset| reset.branch != change.path)
    };
    // A linked worktree's files are of no use without its git folder.
    let is_removed_worktree = |change: &Change| {
        change.is_deleted()
            && programs.contains(change.program())
            && change.path.iter().any(|name| name == "worktrees")
    };
    let in_git = changes
        .iter()
        .filter(|change| !is_removed_worktree(change))
        .filter_map(|change| Some((repositories.holding(&change.path)?, change)));
    let worked_in: HashSet<_> =
        in_git.filter(|(_, change)| is_work_in_git(change)).map(|(git, _)| git).collect();
    // Where the branch goes back, so must every file that followed it.
    resets.retain(|reset| {
        repositories.holding(reset.branch).is_some_and(|git| !worked_in.contains(git))
    });
    let belongs = |change: &Change| match repositories.holding(&change.path) {
        Some(git) => {
            damaged.contains(git) || !worked_in.contains(git) || is_removed_worktree(change)
        }
        None if change.is_lost
            || resets.iter().any(|reset| reset.files.contains(&*change.path)) =>
        {
            true
        }
        None => {
            change.is_deleted()
                && change.renamed_to.is_none()
                && programs.contains(change.program())
                && !output_folder_of(change, head).is_some_and(|folder| rebuilt.contains(folder))
        }
    };
    let part = difference
        .part(belongs)
        .with_others(difference, |other| other.is_left_out && other.is_deleted());
    let moves_folder = |(index, change): (usize, &Change)| {
        part.has(index)
            && change.renamed_to.is_some()
            && change.before.is_some_and(|at| at.is_folder())
    };
    let is_all = (0..changes.len()).all(|index| part.has(index));
    // Do not set apart a folder's rename: the other record's paths would depend on which record was undone first.
    (!is_all && !changes.iter().enumerate().any(moves_folder)).then_some(part)
}
