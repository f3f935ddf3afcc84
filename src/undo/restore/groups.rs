//! Files that belong together come back together or not at all: a file's hard links, and a SQLite
//! database with its journals. A file that a process is writing does not come back under it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::plan::{Act, How, Options, Step, Verdict};
use crate::sys::{fs, os};
use crate::text;
use crate::undo::store::{After, Change, Content, FileId, Kept, Kind, Stamp, change_at, content};
use crate::undo::tree::{JOURNALS, database_of, files_below};
use crate::undo::view::View;

/// Adds to a view, and to `--only`, what belongs with the paths that they have.
pub fn complete(view: &mut View, options: &mut Options) {
    let added = [other_names(view), stray_journals(view)].concat();
    if !added.is_empty() {
        view.changes.extend(added);
        view.changes.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
    }
    if options.only.is_empty() {
        return;
    }
    let covered: Vec<_> =
        view.changes.iter().filter(|change| options.covers(change, view)).collect();
    let paths: HashSet<_> = covered.iter().map(|change| &*change.path).collect();
    let databases: HashSet<_> = covered.iter().map(|change| database_of(&change.path)).collect();
    let files: HashSet<_> = covered.iter().filter_map(|change| shared_id(change)).collect();
    let mut also = HashSet::new();
    for change in &view.changes {
        let renamed_to =
            if let Content::Moved(to) = &change.kept.content { Some(to) } else { None };
        if databases.contains(database_of(&change.path))
            || shared_id(change).is_some_and(|id| files.contains(&id))
            || renamed_to.is_some_and(|to| paths.contains(&**to))
        {
            also.extend([&change.path].into_iter().chain(renamed_to).cloned());
        }
    }
    options.also = also;
}

fn shared_id(change: &Change) -> Option<FileId> {
    let before = change.before.filter(|before| before.kind == Kind::File && before.links > 1)?;
    (!change.is_in_temp() && change.kept.content != Content::None).then_some(before.id)
}

/// The names of a hard-linked file that no call mentioned. They are found by searching the tree.
fn other_names(view: &View) -> Vec<Change> {
    let mut shared: HashMap<_, (&Change, u64)> = HashMap::new();
    for (id, change) in view.changes.iter().filter_map(|change| Some((shared_id(change)?, change)))
    {
        shared.entry(id).or_insert((change, 0)).1 += 1;
    }
    shared.retain(|_, (change, names)| change.before.is_some_and(|before| before.links > *names));
    let places = view.head().places.iter().filter(|_| !shared.is_empty());
    let files = places.flat_map(|place| {
        files_below(place, |folder| !crate::config::is_skipped(folder, &view.head().skips))
    });
    let ended =
        view.records.iter().map(|record| record.summary.finalized).max().unwrap_or_default();
    let other_name = |(path, now): (PathBuf, Stamp)| {
        let (known, _) =
            shared.get(&now.id).filter(|_| change_at(&view.changes, &path).is_none())?;
        let is_untouched = known.before?.resembles(&now);
        let after = if is_untouched || now.modified <= ended { After::Seen } else { After::Later }(
            Some(now),
        );
        // If the run never wrote to the file, a later difference is somebody's work under that name.
        (now.modified <= ended || is_untouched || known.was_written).then(|| Change {
            path,
            after,
            is_lost: false,
            ..(*known).clone()
        })
    };
    let mut found: Vec<_> = files.filter_map(other_name).collect();
    found.sort_by(|one, other| one.path.cmp(&other.path));
    found.dedup_by(|one, other| one.path == other.path);
    found
}

/// A journal that came later would be replayed into the earlier database, and corrupt it.
fn stray_journals(view: &View) -> Vec<Change> {
    let may_be_database = |at: &&Change| {
        let journals = JOURNALS.iter().any(|ending| at.name().ends_with(ending.as_bytes()));
        // A database is a whole number of pages.
        journals
            || at
                .before
                .iter()
                .chain(at.after())
                .any(|at| at.kind == Kind::File && at.size % 512 == 0)
    };
    let databases =
        view.changes.iter().filter(may_be_database).map(|at| (database_of(&at.path), at));
    let journals =
        databases.collect::<BTreeMap<_, _>>().into_iter().flat_map(|(database, change)| {
            JOURNALS.iter().filter_map(move |ending| {
                let path = PathBuf::from(OsStr::from_bytes(
                    &[database.as_os_str().as_bytes(), ending.as_bytes()].concat(),
                ));
                let now = Stamp::of(&path.symlink_metadata().ok().filter(|found| found.is_file())?);
                let is_harmless =
                    now.size == 0 || *ending == "-shm" || now.modified < change.started;
                (!is_harmless && change_at(&view.changes, &path).is_none()).then(|| {
                    let (before, kept, after) = (None, Kept::default(), After::Later(Some(now)));
                    Change { path, before, kept, after, is_lost: false, ..change.clone() }
                })
            })
        });
    journals.collect()
}

pub fn keep_databases_whole(steps: &mut [Step], view: &View) {
    let is_journal = |step: &&Step| database_of(step.path()).as_os_str() != step.path().as_os_str();
    let files = |step: &&Step| step.change.kind() == Kind::File;
    let mut reasons: HashMap<_, _> = steps
        .iter()
        .filter(is_journal)
        .filter(files)
        .map(|at| (database_of(at.path()), None))
        .collect();
    if reasons.is_empty() {
        return;
    }
    for step in steps.iter_mut().filter(|step| step.is_taken() && !fits_database(step.change, view))
    {
        let database = super::shown(database_of(step.path()), view);
        step.leave(format!("it no longer fits {database}, which was written in between"));
    }
    // The index is rebuilt whenever it does not fit.
    for step in steps.iter().filter(|step| step.is_left() && !step.change.name().ends_with(b"-shm"))
    {
        let why = format!("it belongs with {}, which is left", super::shown(step.path(), view));
        reasons.entry(database_of(step.path())).and_modify(|reason| *reason = Some(why));
    }
    for step in steps.iter_mut().filter(|step| step.is_taken()) {
        let database = database_of(step.path());
        let Some(why) = reasons.get(database) else { continue };
        why.iter().for_each(|why| step.leave(why));
        step.group = Some(database);
    }
}

/// Whether a journal's earlier content is from the same moment as the database that it will lie beside.
fn fits_database(journal: &Change, view: &View) -> bool {
    let database = database_of(&journal.path);
    let is_replayed = database != journal.path && !journal.name().ends_with(b"-shm");
    let Some(before) = journal.before.filter(|before| is_replayed && before.size > 0) else {
        return true;
    };
    // A scan's copy may be older than the change that it found.
    let copied = if view.head().is_scan { before.modified } else { journal.started };
    match change_at(&view.changes, database) {
        Some(change) if change.started <= journal.started => before.modified <= change.started,
        Some(change) => change.before.is_none_or(|at| at.modified <= journal.started),
        None => !database.metadata().is_ok_and(|found| Stamp::of(&found).modified > copied),
    }
}

/// Gives the content to one name of each hard-linked file, and links the others to that.
pub fn link_names(steps: &mut [Step]) {
    let mut files: HashMap<_, Vec<usize>> = HashMap::new();
    for (index, step) in steps.iter().enumerate() {
        shared_id(step.change).into_iter().for_each(|id| files.entry(id).or_default().push(index));
    }
    for (id, names) in files {
        if names.iter().any(|&name| steps[name].is_left()) {
            let taken: Vec<_> = names.into_iter().filter(|&name| steps[name].is_taken()).collect();
            taken
                .into_iter()
                .for_each(|name| steps[name].leave("another name of the same file is left"));
            continue;
        }
        // An earlier undo may have given the file a new inode, under all of its names.
        let was_written_in_place =
            |step: &Step| step.change.after().is_some_and(|after| after.id == id);
        let is_original = |step: &Step| {
            step.now.is_some_and(|now| {
                now.id == id
                    || now.kind == Kind::File && now.links > 1 && was_written_in_place(step)
            })
        };
        let rank = |&name: &usize| match &steps[name] {
            step if is_original(step) => 0,
            Step { how: How::Rename { .. }, .. } => 1,
            step if step.act == Act::Adjust => 2,
            _ => 3,
        };
        let Some(first) = names.iter().copied().min_by_key(rank) else { continue };
        let (anchor, is_in_place) = (steps[first].path(), is_original(&steps[first]));
        let inode = steps[first]
            .now
            .filter(|_| is_in_place || steps[first].act == Act::Adjust)
            .map(|now| now.id);
        for name in names
            .into_iter()
            .filter(|&name| steps[name].is_taken() && steps[name].act == Act::Restore)
            .collect::<Vec<_>>()
        {
            let step = &mut steps[name];
            step.group = Some(anchor);
            step.how = match step.how.clone() {
                How::Plainly if name == first && is_in_place => How::InPlace,
                how if name == first => how,
                How::Plainly if inode.is_some() && step.now.map(|now| now.id) == inode => {
                    How::ByAnother
                }
                How::Plainly => How::Link(anchor),
                how => how,
            };
        }
    }
}

/// The hard-linked files that come back as files of their own.
pub fn lone_names<'a>(steps: &[Step<'a>]) -> Vec<(&'a Path, String)> {
    let mut names: HashMap<_, u64> = HashMap::new();
    steps
        .iter()
        .filter_map(|step| shared_id(step.change))
        .for_each(|id| *names.entry(id).or_default() += 1);
    let is_lone = |step: &&Step| {
        let lacks_names =
            |id| step.change.before.is_some_and(|before| names.get(&id) < Some(&before.links));
        step.is_taken()
            && step.act == Act::Restore
            && step.how == How::Plainly
            && shared_id(step.change).is_some_and(lacks_names)
    };
    let note = |step: &Step<'a>| {
        let written = if step.change.was_written { ", which keeps what the run wrote" } else { "" };
        (step.path(), format!("it comes back apart from a hard link that was not found{written}"))
    };
    steps.iter().filter(is_lone).map(note).collect()
}

pub fn leave_open_files(steps: &mut [Step], options: &Options) {
    let is_at_risk = |step: &Step| {
        step.is_taken()
            && step.act != Act::Adjust
            && step.now.is_some_and(|now| now.kind == Kind::File)
    };
    let is_journal = |step: &Step| step.is_taken() && database_of(step.path()) != step.path();
    if !steps.iter().any(|step| is_at_risk(step) || is_journal(step)) {
        return;
    }
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let open = os::files_written_by_others().into_iter();
    let writers: HashMap<_, _> =
        open.filter_map(|file| Some((identity(&file.link)?, file.process))).collect();
    // `Some(None)` is a process that cannot be named.
    let writer_of = |path: &Path| {
        let Ok(file) = content::open(path) else {
            return writers.get(&identity(path)?).map(|&pid| Some(pid));
        };
        let seen = writers.get(&identity(path)?).copied();
        let is_database = file.metadata().is_ok_and(|found| found.len() % 512 == 0);
        let named = seen.or_else(|| is_database.then(|| fs::lock_holder(&file)).flatten());
        named
            .map(|pid| (pid > 0).then_some(pid))
            .or((options.is_fenced && os::is_open_for_writing(&file)).then_some(None))
    };
    for step in steps.iter_mut().filter(|step| is_at_risk(step) || is_journal(step)) {
        let database = is_journal(step).then(|| database_of(step.path()));
        if let Some(pid) = [step.path()].into_iter().chain(database).find_map(writer_of) {
            let who = pid.map_or("another process".to_owned(), |pid| {
                format!("{} (pid {pid})", text::inert(os::process_name(pid)))
            });
            step.leave(format!("{who} has it open for writing; stop that, and undo again"));
        }
    }
}

/// What was copied in from temp and then deleted there is the only copy, as after a move.
pub fn leave_moved_in(steps: &mut [Step], view: &View, options: &Options) {
    let in_temp = view.changes.iter().filter(|change| change.is_in_temp() && !options.force);
    let sources: HashMap<_, _> =
        in_temp.filter_map(|at| Some(((at.before?.size, at.name()), &at.path))).collect();
    let sizes: HashMap<_, _> = sources
        .iter()
        .filter(|((size, _), _)| *size >= 512)
        .map(|((size, _), path)| (*size, *path))
        .collect();
    for step in
        steps.iter_mut().filter(|step| step.verdict == Verdict::Take && step.act == Act::Remove)
    {
        let Some(now) = step.now.filter(|now| now.kind == Kind::File && now.size > 0) else {
            continue;
        };
        if let Some(source) = sources.get(&(now.size, step.change.name())).or(sizes.get(&now.size))
        {
            step.leave(format!(
                "it may be the only copy of {}; --force takes it too",
                text::inert(source)
            ));
        }
    }
}
