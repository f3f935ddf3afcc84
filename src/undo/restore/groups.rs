//! A SQLite database comes back with its journals or not at all, and no file comes back under a
//! process that is writing it.

use std::collections::{HashMap, HashSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::layout::FolderPositions;
use super::sources::shown;
use super::step::{Act, How, Options, PlanStep};
use crate::sys::{fs, os};
use crate::text;
use crate::undo::disk::database_of;
use crate::undo::log::{Change, Difference};
use crate::undo::store::packs::SQLITE;
use crate::undo::store::{FileId, Kind, Stamp, content};
use crate::undo::view::View;

fn is_journal(change: &Change) -> bool {
    database_of(&change.path).as_os_str() != change.path.as_os_str()
}

/// SQLite rebuilds this index of the write-ahead log whenever it does not fit.
pub fn is_wal_index(change: &Change) -> bool {
    change.name().ends_with(b"-shm")
}

/// The paths of the databases that were observed together with their journals.
pub fn databases(difference: &Difference) -> HashSet<&Path> {
    let journals = difference.all().filter(|change| is_journal(change));
    let named: HashSet<_> = journals.map(|journal| database_of(&journal.path)).collect();
    let is_database =
        |change: &&Change| named.contains(&*change.path) && change.kept.start().starts_with(SQLITE);
    if named.is_empty() {
        return named;
    }
    difference.all().filter(is_database).map(|change| &*change.path).collect()
}

pub fn keep_databases_whole<'a>(
    steps: &mut [PlanStep<'a>],
    databases: &HashSet<&'a Path>,
    view: &View,
) {
    let mut reasons = HashMap::new();
    for step in steps.iter_mut().filter(|step| step.is_taken() && is_journal(step.change)) {
        let database = database_of(step.path());
        // A record of an older format can have a journal without its database.
        let is_newer = || Stamp::at(database).is_some_and(|now| now.modified > step.change.started);
        if !databases.contains(database) && step.change.kept.start().starts_with(&WAL) && is_newer()
        {
            step.leave(format!(
                "it no longer fits {}, which was written in between",
                shown(database, view)
            ));
        }
    }
    if databases.is_empty() {
        return;
    }
    for step in steps.iter().filter(|step| step.is_left() && !is_wal_index(step.change)) {
        reasons.insert(database_of(step.path()), shown(step.path(), view));
    }
    for step in steps.iter_mut().filter(|step| step.is_taken()) {
        step.group = databases.get(database_of(step.path())).copied().or(step.group);
        if let Some(left) = reasons.get(database_of(step.path()))
            && databases.contains(database_of(step.path()))
        {
            step.leave(format!("it belongs with {left}, which is left"));
        }
    }
}

/// How a write-ahead log starts.
const WAL: [u8; 3] = [0x37, 0x7f, 0x06];

/// Leaves the files that a process has open for writing, also where that file has been deleted.
pub fn leave_open_files(
    steps: &mut [PlanStep],
    databases: &HashSet<&Path>,
    layout: &FolderPositions,
    options: &Options,
) {
    let is_at_risk = |step: &PlanStep| {
        let has_file =
            [step.now, step.change.before].iter().flatten().any(|at| at.kind() == Kind::File);
        let only_moves = matches!(step.how, How::Rename { rewrites: false, .. })
            && step.now.is_none()
            || step.act == Act::Remove && step.how == How::ByAnother;
        let is_in_database = databases.contains(database_of(step.path()));
        step.is_taken() && step.act != Act::Adjust && (has_file && !only_moves || is_in_database)
    };
    if !steps.iter().any(is_at_risk) {
        return;
    }
    let mut writers = HashMap::new();
    for file in os::files_written_by_others() {
        if let Ok(found) = file.link.metadata() {
            writers.insert(FileId::of(&found), (file.process, found.nlink() == 0));
        }
    }
    // `Some(None)` is a process that cannot be named.
    let writer_of = |path: &Path, now: Option<Stamp>| {
        let now = now.filter(|now| now.kind() == Kind::File)?;
        if let Some(&(pid, _)) = writers.get(&now.id) {
            return Some(Some(pid));
        } else if now.size % 512 != 0 && !options.is_fenced {
            return None;
        }
        let file = content::open(path).ok()?;
        let named = fs::lock_holder(&file).map(|pid| (pid > 0).then_some(pid));
        named.or((options.is_fenced && os::is_open_for_writing(&file)).then_some(None))
    };
    for step in steps.iter_mut().filter(|step| is_at_risk(step)) {
        let path = layout.path(&step.change.entry);
        let of_database = || {
            let database =
                databases.contains(database_of(step.path())).then(|| database_of(&path))?;
            writer_of(database, Stamp::at(database))
        };
        let is_linked = step.change.kept.original().is_some();
        let of_deleted = || {
            let &(pid, is_deleted) = writers.get(&step.change.id_before()?)?;
            (is_deleted || is_linked && !options.force).then_some(Some(pid))
        };
        if let Some(pid) = writer_of(&path, step.now).or_else(of_database).or_else(of_deleted) {
            let who = pid.map_or("another process".to_owned(), |pid| {
                format!("{} (pid {pid})", text::inert(os::process_name(pid)))
            });
            step.leave(format!("{who} has it open for writing; stop that, and undo again"));
        }
    }
}
