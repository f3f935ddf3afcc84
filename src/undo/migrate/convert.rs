//! Writes an old record as the observations that format 3 would have made.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::format2::{self as old, After, Body, OldRecord};
use crate::config::fnv;
use crate::config::git::objects;
use crate::sys::paths::split;
use crate::sys::state;
use crate::undo::disk::{self, JOURNALS};
use crate::undo::log::{Digest, Entry, Moment, Observation};
use crate::undo::observe::{Baseline, Item};
use crate::undo::records::{Record, RecordLog};
use crate::undo::seal;
use crate::undo::store::content::{TEMP_PACK, blocks_of, file_name};
use crate::undo::store::packs::{PackWriter, SQLITE};
use crate::undo::store::{
    self, Content, FileId, Head, Kept, Kind, LOG, Loss, RecordOrigin, SNAPSHOT, ScanScope, Stamp,
    Store, Time, encoding,
};
use crate::undo::summary::summarize;

pub struct Converter {
    head: Head,
    /// A folder on the new shelf, which has the contents under their new names.
    staging: PathBuf,
    packs: PackWriter,
}

impl Converter {
    /// Returns the shelf that the new record is on.
    pub fn write(
        OldRecord { head, body }: OldRecord,
        source: &Path,
        store: &Store,
    ) -> io::Result<PathBuf> {
        let head = new_head(head);
        let shelf = store.shelf(&head);
        let target = shelf.join(store::name_of(source));
        if target.exists() {
            return store::sync_record(&target).map(|()| shelf);
        }
        let staging = store::draft_for(&target);
        state::create_dir(&staging)?;
        let mut converter = Self { head, packs: PackWriter::new(&staging), staging };
        let written = match body {
            Body::Changes(changes, summary) => {
                converter.write_changes(changes, summary, (source, &target), store)
            }
            Body::Events(events, is_damaged, written) => {
                converter.write_log(events, (is_damaged, written), (source, &target), store)
            }
            Body::Mirror(tree) => converter.write_snapshot(&tree, source, &target),
        };
        let _ = store::remove_record(&converter.staging);
        written.map(|()| shelf)
    }

    fn write_log(
        &mut self,
        events: Vec<old::Event>,
        (is_damaged, written): (bool, Time),
        (source, target): (&Path, &Path),
        store: &Store,
    ) -> io::Result<()> {
        let started = self.head.started;
        // The first record is written last, since it says that all are there.
        for (index, changes) in old::generations(events, written).into_iter().enumerate().rev() {
            let mut summary = old::Summary::new(written, None, true);
            summary.is_incomplete = is_damaged;
            let id = fnv(format!("{} {index}", store::name_of(target)).as_bytes()) as u32;
            let later = target.with_file_name(format!("{id:08x}"));
            let first_call = changes.iter().map(|change| change.started).min().unwrap_or(started);
            self.head.started = if index == 0 { started } else { first_call };
            self.write_changes(
                changes,
                summary,
                (source, if index == 0 { target } else { &later }),
                store,
            )?;
        }
        Ok(())
    }

    fn write_changes(
        &mut self,
        changes: Vec<old::Change>,
        summary: old::Summary,
        (source, target): (&Path, &Path),
        store: &Store,
    ) -> io::Result<()> {
        let old::Summary { finalized, loss, was_interrupted, is_incomplete, .. } = summary;
        let mut log = self.log_of(&changes, finalized, source)?;
        let mut difference = log.clone().into_difference();
        let loss = match loss {
            Some(old::Loss { words, is_overwritten, is_rewritten_history, files, not_kept }) => {
                Some(Loss {
                    words,
                    is_overwritten,
                    is_rewritten_history,
                    is_in_temp: false,
                    files,
                    not_kept,
                })
            }
            // Nobody has judged the changes of a run that was killed.
            None if was_interrupted => seal::judge(&self.head, &mut difference, store),
            None => None,
        };
        log.lost = difference
            .changes
            .iter()
            .filter(|at| at.is_lost)
            .filter_map(|at| at.id_before())
            .collect();
        let mut summary = summarize(&self.head, &difference.changes, |_| true);
        (summary.loss, summary.was_interrupted, summary.is_incomplete) =
            (loss, was_interrupted, is_incomplete);
        summary.checked = summary.checked.max(finalized);
        self.packs.write_index();
        Record::write(
            target,
            (self.head.clone(), summary),
            &log.lost,
            log.observations.into_iter(),
        )?;
        store::sync_record(target)
    }

    /// The old formats knew a folder by its path, so that gives it its id here.
    fn log_of(
        &mut self,
        changes: &[old::Change],
        checked: Time,
        home: &Path,
    ) -> io::Result<RecordLog> {
        let moves = changes.iter().filter_map(|change| match &change.content {
            old::Content::Moved(to) => Some((&**to, change.before?)),
            _ => None,
        });
        let mut arrivals: HashMap<_, _> = moves.collect();
        let earlier: HashMap<_, _> =
            changes.iter().filter_map(|at| Some((at.before?.id, at))).collect();
        let (mut log, mut paths) = (RecordLog::default(), HashSet::new());
        let mut pairs = Vec::new();
        for change in changes {
            let is_moved = matches!(change.content, old::Content::Moved(_));
            let before = change.before.map(|stamp| stamp_at(&change.path, stamp, is_moved));
            let after = change.after.stamp().map(|stamp| {
                let arrived = arrivals.remove(&*change.path);
                let mut new = stamp_at(
                    &change.path,
                    old::Stamp { id: arrived.map_or(stamp.id, |at| at.id), ..stamp },
                    arrived.is_some(),
                );
                // With no time of birth, a new file often has the inode of one that was deleted.
                let is_reused = |was: &&old::Change| {
                    was.path != change.path
                        && was.before.is_some_and(|at| at.modified != stamp.modified)
                };
                if arrived.is_none()
                    && stamp.id.born.is_none()
                    && !new.is_folder()
                    && earlier.get(&stamp.id).is_some_and(is_reused)
                {
                    new.id = FileId::new(stamp.kind, stamp.id.inode, None, 1);
                }
                new
            });
            let kept = self.content(&change.content, home)?;
            if change.is_lost {
                log.lost.extend(before.map(|before| before.id));
            }
            if kept.start().starts_with(SQLITE)
                && !JOURNALS.iter().any(|at| change.path.to_string_lossy().ends_with(at))
            {
                // A journal that comes later must not stay beside the earlier database.
                pairs.extend(
                    disk::with_journals(&change.path)
                        .into_iter()
                        .skip(1)
                        .map(|path| (path, None, change)),
                );
            }
            paths.insert(change.path.clone());
            log.observations.extend(self.pair(
                change,
                &change.path,
                (before, after),
                kept,
                checked,
            ));
        }
        for change in changes {
            if let old::Content::Moved(to) = &change.content
                && let Some(stamp) = arrivals.get(&**to)
            {
                pairs.push((to.clone(), Some(stamp_at(to, *stamp, true)), change));
            }
        }
        for (path, after, change) in pairs.into_iter() {
            if paths.insert(path.clone()) {
                log.observations.extend(self.pair(
                    change,
                    &path,
                    (None, after),
                    Kept::default(),
                    checked,
                ));
            }
        }
        self.add_folders(&mut log.observations, paths);
        Ok(log)
    }

    fn pair(
        &self,
        change: &old::Change,
        path: &Path,
        (before, after): (Option<Stamp>, Option<Stamp>),
        kept: Kept,
        checked: Time,
    ) -> [Observation; 2] {
        let entry = self.entry_at(path);
        let started = change.started.max(self.head.started).next();
        let mut first = Observation::new(started, Moment::Before, entry.clone(), before);
        let moment = match change.after {
            After::Later(_) if path == change.path => Moment::Disturbed(change.ended),
            After::Hidden if path == change.path => Moment::Unseen(change.ended),
            _ => Moment::After(change.ended),
        };
        let time = if self.head.is_snapshot() { checked } else { change.ended };
        let mut last = Observation::new(time.max(started.next()), moment, entry, after);
        let is_moved_folder = matches!(change.content, old::Content::Moved(_))
            && before.is_some_and(|at| at.is_folder());
        first.is_left_out = is_moved_folder || change.content == old::Content::Unscanned;
        first.program = (!change.program.is_empty()).then(|| change.program.as_str().into());
        if path.ends_with("index") {
            let bytes = kept.read(objects::LARGEST_FILE).unwrap_or_default();
            first.digest =
                bytes.starts_with(b"DIRC").then(|| Digest::Staged(objects::index_digest(&bytes)));
            last.digest = change.staged.map(Digest::Staged);
        }
        // An old record lists only real changes, also where size and time do not show one.
        if last.digest.is_none()
            && before.zip(after).is_some_and(|(one, two)| one.resembles(&two))
            && kept.is_stored()
        {
            last.digest = Some(Digest::Bytes([u8::MAX; 16]));
        }
        first.kept = kept;
        [first, last]
    }

    /// Adds the folders on the way to `paths` that have no change of their own.
    fn add_folders(&self, log: &mut Vec<Observation>, mut paths: HashSet<PathBuf>) {
        let mut pending: Vec<_> = paths.iter().cloned().collect();
        while let Some(path) = pending.pop() {
            let (Some(folder), Entry::In(..)) = (path.parent(), self.entry_at(&path)) else {
                continue;
            };
            if paths.insert(folder.to_owned()) {
                let (time, id) = (self.head.started, FileId::by_path(folder));
                let blank = Stamp {
                    id,
                    mode: 0o755,
                    owner: owner(),
                    links: 1,
                    size: 0,
                    modified: time,
                    changed: time,
                    is_fresh: false,
                };
                let stamp = Stamp::at(folder)
                    .filter(Stamp::is_folder)
                    .map_or(blank, |now| Stamp { id, ..now });
                log.push(Observation::new(
                    time,
                    Moment::Context,
                    self.entry_at(folder),
                    Some(stamp),
                ));
                pending.push(folder.to_owned());
            }
        }
    }

    fn entry_at(&self, path: &Path) -> Entry {
        let is_below_place =
            self.head.places.iter().any(|place| path.starts_with(place) && path != place);
        match split(path) {
            Some((folder, name)) if is_below_place => {
                Entry::In(FileId::by_path(folder), name.to_owned())
            }
            _ => Entry::Top {
                path: path.to_owned(),
                is_temp: !self.head.places.iter().any(|place| place == path),
            },
        }
    }

    fn write_snapshot(
        &mut self,
        tree: &BTreeMap<PathBuf, (old::Stamp, old::Content, PathBuf)>,
        source: &Path,
        target: &Path,
    ) -> io::Result<()> {
        // The next scan compares ids, so a file that is still there needs the one that it has now.
        let id_of = |path: &Path, stamp: &old::Stamp| {
            let is_it = |now: &FileId| {
                (now.inode, now.kind) == (stamp.id.inode, stamp.kind)
                    && stamp.id.born.zip(now.born()).is_none_or(|(was, is)| was == is)
            };
            FileId::at(path).filter(is_it).unwrap_or(FileId::new(
                stamp.kind,
                stamp.id.inode,
                stamp.id.born,
                0,
            ))
        };
        let (mut baseline, mut folders) = (Baseline::default(), HashMap::new());
        for (path, (stamp, content, home)) in tree {
            let stamp = Stamp { id: id_of(path, stamp), ..stamp_at(path, *stamp, true) };
            let is_left_out = *content == old::Content::Unscanned;
            let mut item = Item {
                name: path.into(),
                stamp,
                content: self.content(content, home)?.content,
                is_left_out,
            };
            if stamp.is_folder() && !is_left_out {
                folders.insert(&**path, stamp.id);
                baseline.folders.insert(stamp.id, Vec::new());
            }
            match split(path).and_then(|(folder, name)| Some((folders.get(folder)?, name))) {
                Some((folder, name)) => {
                    item.name = name.to_owned();
                    baseline.folders.entry(*folder).or_default().push(item);
                }
                None if self.head.places.contains(path) => baseline.tops.push(item),
                None => {}
            }
        }
        self.packs.write_index();
        baseline.write(&self.staging)?;
        state::replace(&self.staging.join(LOG), encoding::json_frame(&self.head)?)?;
        // A scanned run lived until about its next scan.
        let scanned = source.with_file_name("mirror").metadata().and_then(|found| found.modified());
        let alive = scanned.map_or(SystemTime::now(), |time| time + Duration::from_secs(4));
        state::open(&self.staging.join(LOG), |how| how)?.set_modified(alive)?;
        state::rename(&self.staging, target)?;
        let note = target.with_file_name(SNAPSHOT);
        if self.head.is_snapshot() && !note.exists() {
            state::replace(&note, store::name_of(target).into())?;
        }
        store::sync_record(target)
    }

    /// Gives the staging folder the files of a content.
    fn content(&mut self, old: &old::Content, home: &Path) -> io::Result<Kept> {
        let renamed = |id: u64| {
            let (from, to) =
                (home.join(file_name(id)), self.staging.join(file_name(id & !TEMP_PACK)));
            // A file that is missing is reported when its content is wanted.
            if !to.exists() && from.exists() && state::share(&from, &to).is_err() {
                io::copy(
                    &mut File::open(from)?,
                    &mut state::open(&to, |how| how.create_new(true))?,
                )?;
            }
            io::Result::Ok(id & !TEMP_PACK)
        };
        let content = match old.clone() {
            old::Content::None | old::Content::Moved(_) | old::Content::Unscanned => Content::None,
            old::Content::Packed { mut pieces, sum } => {
                for piece in &mut pieces {
                    piece.pack = renamed(piece.pack)?;
                }
                Content::Packed { pieces, sum }
            }
            old::Content::Whole { blob, size, modified, sample, is_link } => {
                Content::Whole { blob: renamed(blob)?, size, modified, sample, is_link }
            }
            old::Content::OtherName => Content::OtherName,
            old::Content::Missing(why) => Content::Missing(why),
            old::Content::InTemp => Content::Missing("it was in temp".to_owned()),
            old::Content::Unchecked { length: 0, .. } => Content::Inline(Vec::new()),
            old::Content::Unchecked { file, offset, length } => {
                let file = File::open(home.join(file)).ok();
                match file.filter(|file| {
                    file.metadata().is_ok_and(|found| found.len() >= offset.saturating_add(length))
                }) {
                    Some(file) => self
                        .packs
                        .store(length, &mut |sink| blocks_of(&file, offset, length, sink))?,
                    None => Content::Missing("the copy in the store is damaged".to_owned()),
                }
            }
        };
        Ok(Kept { content, home: Some(self.staging.as_path().into()) })
    }
}

fn new_head(old: old::Head) -> Head {
    let old::Head {
        root,
        places,
        skips,
        state,
        top,
        git,
        ignore_lists,
        run,
        started,
        command,
        label,
        limits,
        ..
    } = old;
    // A run that was recorded by scanning counted as a snapshot with a command.
    let origin = if old.origin == RecordOrigin::Snapshot && !command.is_empty() {
        RecordOrigin::Run
    } else {
        old.origin
    };
    let top_id = old.top_id.map(|id| FileId::new(Kind::Folder, id.inode, id.born, 0));
    let scan = old.is_scan.then_some(ScanScope { skips, regenerated: Vec::new() });
    Head {
        root,
        places,
        state,
        top,
        git,
        ignore_lists,
        top_id,
        run,
        job: run,
        started,
        origin,
        scan,
        command,
        label,
        limits,
        session: None,
        edit: None,
    }
}

/// A folder keeps its own id only if it `has_moved` as a whole.
fn stamp_at(path: &Path, old: old::Stamp, has_moved: bool) -> Stamp {
    let old::Stamp { kind, mode, owner, size, id, links, modified, changed, is_fresh } = old;
    let id = if kind == Kind::Folder && !has_moved {
        FileId::by_path(path)
    } else {
        FileId::new(kind, id.inode, id.born, 0)
    };
    Stamp { id, mode, owner, links: links as u32, size, modified, changed, is_fresh }
}

fn owner() -> (u32, u32) {
    (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw())
}
