//! Tells a runaway delete from one that is only refused.
//!
//! A delete has run away if its tree holds the root or home, or if it sweeps through other projects. The
//! top of the tree is known from an operand of `rm`, from a folder that the program tried to remove before
//! it went in, or from the folders that it holds open on its way down.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use crate::rules::Rules;
use crate::rules::paths::{is_below, is_within};
use crate::sys::os;

/// A recursive delete goes into a folder at once when it finds that it is not empty.
const ONE_WALK: Duration = Duration::from_secs(1);
const MOST_REMEMBERED: usize = 64;
/// These mark the top of a project.
const REPOSITORIES: [&str; 4] = [".git", ".hg", ".jj", ".svn"];
/// A sweep has been refused this often, in two repositories or in this many folders beside the root.
const SWEEP_DELETES: usize = 10;
const SWEEP_FOLDERS: usize = 4;

pub struct DeleteGuard {
    rules: Arc<Rules>,
    /// The last `rm` whose operands have been read.
    last_rm: AtomicI32,
    seen: Mutex<SeenDeletes>,
}

#[derive(Default)]
struct SeenDeletes {
    /// By process, the folder that it has tried to remove as a whole, and when it last worked there.
    tops: HashMap<i32, (PathBuf, Instant)>,
    /// By the job's number.
    sweeps: HashMap<u64, DeleteSweep>,
}

#[derive(Default)]
struct DeleteSweep {
    deletes: usize,
    folders: BTreeSet<PathBuf>,
    repositories: BTreeSet<PathBuf>,
}

// Each of these returns the top of the tree, if the delete has run away.
impl DeleteGuard {
    pub fn new(rules: Arc<Rules>) -> Self {
        Self { rules, last_rm: AtomicI32::new(0), seen: Mutex::default() }
    }

    /// For a delete by `rm` that is allowed.
    pub fn before_rm(&self, path: &Path, pid: i32) -> Option<PathBuf> {
        if self.last_rm.swap(pid, Ordering::Relaxed) == pid {
            return None;
        }
        self.operand_of_rm(pid).filter(|top| is_within(path, top))
    }

    /// For a delete outside that fails without the fence too, as that of a full folder does.
    pub fn failed(&self, folder: &Path, pid: i32) -> Option<PathBuf> {
        let mut seen = self.seen();
        match seen.top_above(folder, pid) {
            Some(top) => Some(top).filter(|top| self.is_vital(top)),
            None => {
                if seen.tops.len() >= MOST_REMEMBERED {
                    seen.tops.clear();
                }
                seen.tops.insert(pid, (folder.to_owned(), Instant::now()));
                None
            }
        }
    }

    /// For a delete that the fence has refused.
    pub fn refused(&self, path: &Path, pid: Option<i32>, job: u64) -> Option<PathBuf> {
        let top = pid.and_then(|pid| {
            let declared = self.seen().top_above(path, pid);
            self.operand_of_rm(pid).or(declared).or_else(|| self.walked_from(path, pid))
        });
        top.filter(|top| self.is_vital(top) && is_within(path, top))
            .or_else(|| self.add_to_sweep(path, job))
    }

    fn is_vital(&self, folder: &Path) -> bool {
        is_within(&self.rules.root, folder)
            || self.rules.home.as_ref().is_some_and(|home| is_within(home, folder))
    }

    /// An operand of a recursive `rm` that holds the root or home.
    fn operand_of_rm(&self, pid: i32) -> Option<PathBuf> {
        let words = os::arguments(pid);
        let (program, rest) = words.split_first()?;
        let (options, operands): (Vec<_>, Vec<_>) =
            rest.iter().partition(|word| word.starts_with('-'));
        let is_recursive = |option: &&String| match option.strip_prefix("--") {
            Some(long) => long.starts_with('r'),
            None => option.contains(['r', 'R']),
        };
        if !Path::new(program).ends_with("rm") || !options.iter().any(is_recursive) {
            return None;
        }
        let working_dir = os::working_dir_of(Pid::from_raw(pid))?;
        // `rm` itself refuses `.` and `..`, and does not follow a link unless a slash comes after it.
        let is_entered = |operand: &&String| {
            let name = operand.trim_end_matches('/').rsplit('/').next();
            !matches!(name, Some("" | "." | "..")) && !working_dir.join(operand).is_symlink()
        };
        let paths =
            operands.into_iter().filter(is_entered).map(|operand| working_dir.join(operand));
        paths.filter_map(|path| path.canonicalize().ok()).find(|path| self.is_vital(path))
    }

    /// The highest of an unbroken chain of open folders that leads down to `path`.
    fn walked_from(&self, path: &Path, pid: i32) -> Option<PathBuf> {
        let open = os::open_paths_of(pid);
        let is_open = |above: &&Path| open.iter().any(|path| path == above);
        match path.ancestors().skip(1).take_while(is_open).collect::<Vec<_>>()[..] {
            [] => None,
            // The root can only be refused once it has been emptied.
            _ if self.is_vital(path) => Some(path.to_owned()),
            // A careful tool opens the folder that it deletes in, and each one on the way to its own.
            [_] => None,
            [.., below, top] => (!is_tools(below.file_name()?)).then(|| top.to_owned()),
        }
    }

    /// Tools clean up in hidden folders of their own, and in an output folder or two beside the root.
    fn add_to_sweep(&self, path: &Path, job: u64) -> Option<PathBuf> {
        let (root, home) = (&self.rules.root, self.rules.home.as_deref());
        let shared =
            path.ancestors().skip(1).find(|above| is_below(root, above) || Some(*above) == home)?;
        let name = path.strip_prefix(shared).ok()?.iter().next()?;
        let folder = shared.join(name);
        let is_repository =
            |above: &Path| REPOSITORIES.iter().any(|mark| above.join(mark).exists());
        // The rest of a monorepo is no other project.
        if is_within(path, root) || is_tools(name) || is_repository(shared) && Some(shared) != home
        {
            return None;
        }
        let between = path.ancestors().take_while(|above| is_below(above, shared));
        let repository = between.filter(|above| is_repository(above)).last();
        let mut seen = self.seen();
        if seen.sweeps.len() >= MOST_REMEMBERED {
            seen.sweeps.retain(|&other, _| other == job);
        }
        let sweep = seen.sweeps.entry(job).or_default();
        sweep.deletes += 1;
        sweep.repositories.extend(repository.map(Path::to_owned));
        sweep.folders.extend(folder.is_dir().then_some(folder));
        let is_wide = sweep.repositories.len() > 1 || sweep.folders.len() >= SWEEP_FOLDERS;
        // In an audit, each delete until then has gone through.
        (is_wide && (sweep.deletes >= SWEEP_DELETES || self.rules.is_audit))
            .then(|| shared.to_owned())
    }

    fn seen(&self) -> MutexGuard<'_, SeenDeletes> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl SeenDeletes {
    fn top_above(&mut self, path: &Path, pid: i32) -> Option<PathBuf> {
        let (top, last) = self.tops.get_mut(&pid)?;
        if !is_below(path, top) || last.elapsed() > ONE_WALK {
            return None;
        }
        *last = Instant::now();
        Some(top.clone())
    }
}

fn is_tools(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".") || name == "Library"
}
