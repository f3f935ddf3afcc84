//! Which files the run has written, and so how much it has added to each disk.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use crate::fence::events::{Effect, FsOp, PendingCall};
use crate::sys::capacity::{FileSize, WrittenFile};
use crate::sys::paths::is_born_after;

/// With more paths than this, only their sums are kept.
const MOST_PATHS: usize = 100_000;

/// The clock that stamps files lags by up to this much.
const CLOCK_TICK: Duration = Duration::from_millis(10);

/// A look at a stalled filesystem may never end, so calls wait for one no longer than this.
const LONGEST_HOLD: Duration = Duration::from_secs(1);

/// What a job has added to one device.
#[derive(Clone, Default)]
pub struct Added {
    pub bytes: u64,
    pub files: u64,
    /// The file that has grown the most, and by how much.
    pub largest: (u64, PathBuf),
}

/// By device, and the job's number.
pub type Additions = BTreeMap<(u64, u64), Added>;

pub struct WrittenFiles {
    started: SystemTime,
    known: Mutex<KnownFiles>,
}

#[derive(Default)]
struct KnownFiles {
    paths: BTreeMap<OsString, FileWriter>,
    /// The sums of the paths that are no longer kept.
    sums: Additions,
    /// By device and inode, the size at first sight of each older file that no call has named.
    first_sizes: HashMap<(u64, u64), u64>,
    held_until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct FileWriter {
    job: u64,
    /// `None` if the file is new.
    bytes_before: Option<u64>,
}

impl Added {
    fn add(&mut self, path: &Path, bytes: u64, is_new: bool) {
        self.bytes += bytes;
        self.files += u64::from(is_new);
        if bytes > self.largest.0 {
            self.largest = (bytes, path.to_owned());
        }
    }
}

impl WrittenFiles {
    /// `inherited` are open for the command already, as a redirected stdout is.
    pub fn new<'a>(inherited: impl Iterator<Item = &'a Path>) -> Self {
        let sizes =
            inherited.filter_map(size_at).map(|size| ((size.device, size.inode), size.bytes));
        let known = KnownFiles { first_sizes: sizes.collect(), ..KnownFiles::default() };
        Self { started: SystemTime::now() - CLOCK_TICK, known: Mutex::new(known) }
    }

    pub fn note(&self, call: &PendingCall) {
        let mut known = self.known();
        while known.held_until.is_some_and(|until| Instant::now() < until) {
            drop(known);
            std::thread::sleep(Duration::from_millis(1));
            known = self.known();
        }
        match call.op {
            FsOp::On(path, effect @ (Effect::Create | Effect::Write | Effect::Truncate)) => {
                let is_new = call.is_absent || *effect == Effect::Create;
                let bytes_before = match known.paths.get(path.as_os_str()) {
                    _ if is_new => None,
                    Some(writer) => writer.bytes_before,
                    None => size_at(path).map(|size| size.bytes),
                };
                known.paths.insert(path.into(), FileWriter { job: call.job.number, bytes_before });
            }
            // The call may fail, so the old names stay too.
            FsOp::Move { from, to, .. } => {
                let below = |end: &str| OsString::from_iter([from.as_os_str(), end.as_ref()]);
                let inside = known.paths.range(below("/")..below("0"));
                let moved = inside.chain(known.paths.get_key_value(from.as_os_str())).filter_map(
                    |(path, writer)| {
                        let rest = Path::new(path).strip_prefix(from).ok()?;
                        Some((to.iter().chain(rest).collect::<PathBuf>().into(), *writer))
                    },
                );
                let moved: Vec<_> = moved.collect();
                known.paths.extend(moved);
            }
            FsOp::On(path, Effect::Remove)
                if !known.sums.is_empty() && !known.paths.contains_key(path.as_os_str()) =>
            {
                let (Some(size), true) = (size_at(path), is_born_after(path, self.started)) else {
                    return;
                };
                let of_device = known.sums.range_mut((size.device, 0)..=(size.device, u64::MAX));
                if let Some((_, sum)) = of_device.max_by_key(|(_, sum)| sum.bytes) {
                    (sum.bytes, sum.files) =
                        (sum.bytes.saturating_sub(size.bytes), sum.files.saturating_sub(1));
                }
            }
            _ => {}
        }
    }

    /// Holds the run's changes back during `look`, which could otherwise last longer than the room that is left.
    pub fn holding_calls<T>(&self, look: impl FnOnce() -> T) -> T {
        self.known().held_until = Some(Instant::now() + LONGEST_HOLD);
        let found = look();
        self.known().held_until = None;
        found
    }

    /// Keeps the memory that this takes within bounds.
    pub fn sum_up_if_many(&self) {
        if self.known().paths.len() < MOST_PATHS {
            return;
        }
        let paths = std::mem::take(&mut self.known().paths);
        let mut sums = Additions::new();
        add_up(paths.into_iter().collect(), &mut sums, &mut HashSet::new(), &HashMap::new());
        let mut known = self.known();
        for (key, more) in sums {
            let sum = known.sums.entry(key).or_default();
            (sum.bytes, sum.files) = (sum.bytes + more.bytes, sum.files + more.files);
        }
    }

    /// `others` are files that no call may have named, each with a job. Somebody else may write those too,
    /// so a job is charged no more for them than `most` says that it has written.
    pub fn additions(
        &self,
        others: Vec<(u64, WrittenFile)>,
        most: impl Fn(u64) -> u64,
    ) -> Additions {
        let (paths, mut additions) = {
            let known = self.known();
            (
                known.paths.iter().map(|(path, writer)| (path.clone(), *writer)).collect(),
                known.sums.clone(),
            )
        };
        // A shell opens the file for `command > log`, and the command's job fills it.
        let holders = others.iter().map(|(job, file)| ((file.size.device, file.size.inode), *job));
        let mut counted = HashSet::new();
        add_up(paths, &mut additions, &mut counted, &holders.collect());
        let mut allowances = HashMap::new();
        for (job, WrittenFile { path, size }) in others.into_iter().rev() {
            let identity = (size.device, size.inode);
            if !counted.insert(identity) {
                continue;
            }
            let is_new = size.born.map_or(size.is_deleted, |born| born > self.started);
            let before = match self.known().first_sizes.entry(identity) {
                Entry::Vacant(_) if is_new => 0,
                entry => *entry.or_insert(size.bytes),
            };
            let allowance = allowances.entry(job).or_insert_with(|| most(job));
            let bytes = size.bytes.saturating_sub(before).min(*allowance);
            *allowance -= bytes;
            additions.entry((size.device, job)).or_default().add(&path, bytes, is_new && bytes > 0);
        }
        additions
    }

    /// For a run with no supervisor: the files below `folder` that are newer than the run.
    pub fn new_files_in(&self, folder: &Path) -> Vec<WrittenFile> {
        let (mut found, mut pending) = (Vec::new(), vec![folder.to_owned()]);
        while let Some(folder) = pending.pop() {
            for entry in folder.read_dir().into_iter().flatten().flatten() {
                let Ok(file) = entry.metadata() else { continue };
                if file.is_dir() {
                    pending.push(entry.path());
                } else if file.created().is_ok_and(|born| born > self.started) {
                    found.push(WrittenFile { path: entry.path(), size: FileSize::of(&file) });
                }
            }
        }
        found
    }

    fn known(&self) -> MutexGuard<'_, KnownFiles> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn add_up(
    paths: Vec<(OsString, FileWriter)>,
    additions: &mut Additions,
    counted: &mut HashSet<(u64, u64)>,
    holders: &HashMap<(u64, u64), u64>,
) {
    for (path, FileWriter { job, bytes_before }) in paths {
        let Some(size) = size_at(path.as_ref()) else { continue };
        let identity = (size.device, size.inode);
        if counted.insert(identity) {
            let added = additions
                .entry((size.device, *holders.get(&identity).unwrap_or(&job)))
                .or_default();
            added.add(
                path.as_ref(),
                size.bytes.saturating_sub(bytes_before.unwrap_or(0)),
                bytes_before.is_none(),
            );
        }
    }
}

fn size_at(path: &Path) -> Option<FileSize> {
    path.symlink_metadata().ok().as_ref().map(FileSize::of)
}
