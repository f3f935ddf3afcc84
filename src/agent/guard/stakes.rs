//! Looks at the tree, to find the files that a command would destroy.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use foldhash::{HashMap, HashSet};
use gix_hash::ObjectId;
use gix_ignore::glob::wildmatch;

use super::word::WILDCARDS;
use crate::config::git::commits;
use crate::config::git::ignored::IgnoreLists;
use crate::config::git::objects::{self, Tracked};
use crate::config::{Disposable, Policy, Project, is_output_file};
use crate::rules::paths::is_below;
use crate::sys::paths::Origin;
use crate::text;

/// The search stops once it has this many files, or has taken this long.
const MOST_FOUND: usize = 100;
const PATIENCE: Duration = Duration::from_millis(800);
const MOST_NAMED: usize = 4;
const LARGEST_HASHED: u64 = 16 << 20;

/// The checkout around a folder, as its index has it.
pub struct WorkTree<'a> {
    policy: &'a Policy,
    project: Project,
    /// By absolute path. Bytes are much quicker to compare than paths.
    tracked: BTreeMap<OsString, Tracked>,
    /// When the index was written. A file with that time or a later one may have changed unseen.
    written: (u32, u32),
}

impl<'a> WorkTree<'a> {
    pub fn around(folder: &Path, policy: &'a Policy) -> Self {
        let project = Project::at(folder.to_owned(), &policy.host);
        let index = project.git().map(|git| git.own.join("index")).unwrap_or_default();
        let tracked = objects::tracked_in_order(&objects::read(&index));
        let tracked = tracked
            .into_iter()
            .map(|(name, entry)| (project.top().join(name).into(), entry))
            .collect();
        let written = index.metadata().map(|found| time_of(&found)).unwrap_or_default();
        Self { policy, project, tracked, written }
    }

    /// `None` outside a repository.
    pub fn top(&self) -> Option<&Path> {
        self.project.git().map(|_| self.project.top())
    }

    /// The files at or below `starts` that no tool makes again, and that `is_taken`. `None` if there are too many to tell.
    pub fn files_under(
        &self,
        starts: &[PathBuf],
        is_taken: &dyn Fn(&Path) -> bool,
    ) -> Option<Vec<PathBuf>> {
        let (host, top) = (&self.policy.host, self.project.top());
        let lists = self.project.git_config(host).ignore_lists(top, self.project.git(), host);
        let mut ignored = IgnoreLists::new(top, &lists, objects::read);
        let (started, mut pending, mut found) = (Instant::now(), starts.to_vec(), Vec::new());
        while let Some(path) = pending.pop() {
            if found.len() >= MOST_FOUND || started.elapsed() > PATIENCE {
                return (!found.is_empty()).then_some(found);
            }
            let Ok(metadata) = path.symlink_metadata() else { continue };
            let (is_folder, is_tracked) = (metadata.is_dir(), self.tracks_within(&path));
            if !is_tracked && self.is_remade(&path, is_folder, ignored.has(&path, is_folder)) {
                continue;
            } else if is_folder {
                pending.extend(path.read_dir().ok()?.flatten().map(|entry| entry.path()));
            } else if is_taken(&path) {
                found.push(path);
            }
        }
        Some(found)
    }

    /// The files whose content would be lost if the tree, and with `loses_staged` the index, were set to `target`.
    pub fn uncommitted(&self, target: Option<&str>, loses_staged: bool) -> Option<Vec<PathBuf>> {
        // An index that cannot be read, such as a split one, looks empty.
        if self.top().is_none() || self.tracked.is_empty() {
            return None;
        }
        let head = if loses_staged { self.files_of("HEAD")? } else { HashMap::default() };
        let (mut found, mut unusual) = (Vec::new(), Vec::new());
        for (key, entry) in &self.tracked {
            let path = Path::new(key);
            let now = path.symlink_metadata().ok();
            let is_staged = loses_staged && head.get(key) != Some(&entry.id);
            if entry.is_unmerged
                || is_staged
                || now.as_ref().is_some_and(|now| self.is_edited(path, now, entry))
            {
                found.push(path.to_owned());
            } else if now.is_none_or(|now| now.is_dir()) {
                unusual.push(path);
            }
        }
        let incoming = match target {
            Some(target) => self.files_of(target)?,
            None => head,
        };
        // An untracked file gives way to a tracked one, and to a folder on the way to one.
        let arriving = incoming.keys().filter(|path| !self.tracked.contains_key(*path));
        for path in arriving.map(Path::new).chain(unusual) {
            let present =
                path.ancestors().find_map(|step| Some((step, step.symlink_metadata().ok()?)));
            match present {
                Some((step, at)) if at.is_dir() && step == path && step.join(".git").exists() => {
                    // git's config can make it go into submodules.
                    found.extend(Self::around(step, self.policy).uncommitted(None, true)?);
                }
                Some((step, at))
                    if !self.tracked.contains_key(step.as_os_str())
                        && (step == path || !at.is_dir()) =>
                {
                    found.push(step.to_owned())
                }
                _ => {}
            }
        }
        Some(found)
    }

    /// Takes the tracked files that the pathspecs do not name, in `folder`, out of `files`.
    pub fn drop_unnamed(
        &self,
        files: &mut Vec<PathBuf>,
        pathspecs: &[&str],
        folder: &Path,
    ) -> Option<()> {
        let words = [&["ls-files", "-z", "--full-name", "--"], pathspecs].concat();
        let listing =
            commits::ask_git(&words, folder, self.policy.project.top(), &self.policy.host)?;
        let named: HashSet<_> = listing
            .split(|&byte| byte == 0)
            .map(|name| self.project.top().join(std::ffi::OsStr::from_bytes(name)))
            .collect();
        files.retain(|file| named.contains(file) || !self.tracked.contains_key(file.as_os_str()));
        Some(())
    }

    /// How many commits no branch, tag or remote would have, once the current branch had moved to `target`.
    pub fn commits_left_behind(&self, target: &str) -> Option<u64> {
        let head = String::from_utf8(objects::read(&self.project.git()?.own.join("HEAD"))).ok()?;
        let own =
            format!("--exclude={}", head.trim().strip_prefix("ref: refs/heads/").unwrap_or("HEAD"));
        let words = [
            "rev-list",
            "--count",
            "HEAD",
            "--not",
            &own,
            "--branches",
            "--remotes",
            "--tags",
            "--end-of-options",
            target,
            "--",
        ];
        String::from_utf8(commits::ask_git(
            &words,
            self.project.top(),
            self.policy.project.top(),
            &self.policy.host,
        )?)
        .ok()?
        .trim()
        .parse()
        .ok()
    }

    fn files_of(&self, commit: &str) -> Option<HashMap<OsString, ObjectId>> {
        let words = ["ls-tree", "-r", "-z", "--full-tree", "--end-of-options", commit];
        let listing = commits::ask_git(
            &words,
            self.project.top(),
            self.policy.project.top(),
            &self.policy.host,
        )?;
        let entry = |row: &[u8]| {
            let (facts, name) = row.split_at(row.iter().position(|&byte| byte == b'\t')?);
            let id = str::from_utf8(facts).ok()?.rsplit(' ').next()?;
            let path = self.project.top().join(std::ffi::OsStr::from_bytes(&name[1..]));
            Some((path.into(), objects::from_hex(id)?))
        };
        Some(listing.split(|&byte| byte == 0).filter_map(entry).collect())
    }

    fn is_edited(&self, path: &Path, now: &std::fs::Metadata, entry: &Tracked) -> bool {
        if now.is_dir() {
            return !path.join(".git").exists()
                && path.read_dir().is_ok_and(|mut entries| entries.next().is_some());
        } else if (entry.size, entry.modified) == (now.len() as u32, time_of(now))
            && entry.modified < self.written
        {
            return false;
        }
        let bytes = match path.read_link() {
            Ok(target) => Some(target.into_os_string().into_encoded_bytes()),
            Err(_) => crate::sys::fs::read(path, LARGEST_HASHED).ok(),
        };
        bytes.and_then(|bytes| objects::blob_id(&bytes, entry.id.kind())) != Some(entry.id)
    }

    /// Whether git tracks the path, or anything below it.
    fn tracks_within(&self, path: &Path) -> bool {
        let below = self.tracked.range(path.join("").into_os_string()..).next();
        self.tracked.contains_key(path.as_os_str())
            || below.is_some_and(|(next, _)| is_below(next.as_ref(), path))
    }

    /// People keep source in a folder called `build` too, so there only what git ignores counts as output.
    fn is_remade(&self, path: &Path, is_folder: bool, is_ignored: bool) -> bool {
        let (top, left_out) = (self.project.top(), &self.policy.undo.left_out);
        // A site's `dist` is often a checkout of its own.
        if path.iter().any(|name| name == ".git") || is_folder && path.join(".git").exists() {
            return false;
        } else if !is_folder && (is_output_file(path) || is_merge_backup(path)) {
            return true;
        }
        let top = if self.top().is_some() { top } else { self.policy.project.top() };
        let mut steps = path.ancestors().take_while(|step| is_below(step, top));
        if is_ignored || self.top().is_none() {
            Disposable::at(path, top, left_out) == Disposable::Yes
        } else {
            steps.any(|step| Disposable::is_surely_output(step, left_out))
        }
    }
}

/// What `patch` and merge tools leave beside a file.
fn is_merge_backup(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending == "orig" || ending == "rej")
        && path.with_extension("").is_file()
}

/// As git keeps it: the low 32 bits of the seconds, and the nanoseconds.
fn time_of(file: &std::fs::Metadata) -> (u32, u32) {
    (file.mtime() as u32, file.mtime_nsec() as u32)
}

pub fn fits_name(pattern: &str, path: &Path, ignores_case: bool) -> bool {
    let mode = if ignores_case { wildmatch::Mode::IGNORE_CASE } else { wildmatch::Mode::empty() };
    wildmatch(pattern.into(), path.file_name().unwrap_or_default().as_encoded_bytes().into(), mode)
}

/// The files and folders that `git clean` would remove in `folder`, by git's own dry run.
/// `None` if git fails, or has to quote a name.
pub fn dry_run_of_clean(
    arguments: &[&str],
    folder: &Path,
    policy: &Policy,
) -> Option<Vec<PathBuf>> {
    let words = [&["-c", "core.quotePath=false", "clean", "--dry-run"], arguments].concat();
    let listing = commits::ask_git(&words, folder, policy.project.top(), &policy.host)?;
    let is_spared = |line: &&[u8]| {
        line.is_empty() || line.starts_with(b"Would skip ") || line.starts_with(b"Would refuse ")
    };
    let path_in = |line: &[u8]| {
        let name = line.strip_prefix(b"Would remove ").filter(|name| !name.starts_with(b"\""))?;
        let name = Path::new(std::ffi::OsStr::from_bytes(name));
        Origin::at(folder).walk(name, false, |_, target| nix::Result::Ok(target)).ok()
    };
    listing.split(|&byte| byte == b'\n').filter(|line| !is_spared(line)).map(path_in).collect()
}

/// The paths that the shell could make of an absolute path with wildcards. A wildcard may have been quoted.
pub fn expand_wildcards(pattern: &Path) -> Vec<PathBuf> {
    let mut paths = vec![PathBuf::new()];
    for step in pattern {
        let text = step.to_string_lossy();
        let matches_in = |folder: &PathBuf| {
            let entries =
                folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
            let is_hidden = |path: &PathBuf| fits_name(".*", path, false) && !text.starts_with('.');
            entries
                .filter(|path| fits_name(&text, path, false) && !is_hidden(path))
                .collect::<Vec<_>>()
        };
        let matches: Vec<_> = if text.contains(WILDCARDS) {
            paths.iter().flat_map(matches_in).collect()
        } else {
            Vec::new()
        };
        paths = paths.into_iter().map(|folder| folder.join(step)).chain(matches).collect();
    }
    paths
}

/// "a, b, c, d and 3 more".
pub fn name_files(mut files: Vec<PathBuf>, policy: &Policy) -> String {
    files.sort_by_key(|path| (path.iter().count(), path.clone()));
    files.dedup();
    let name = |path: &PathBuf| match path.strip_prefix(&policy.host.working_dir) {
        Ok(inside) => text::shorten(&text::inert(inside), 60),
        Err(_) => text::shorten(&policy.show(path), 60),
    };
    let mut names: Vec<_> = files.iter().take(MOST_NAMED).map(name).collect();
    names.extend(match files.len() {
        ..=MOST_NAMED => None,
        MOST_FOUND.. => Some("many more".to_owned()),
        count => Some(format!("{} more", count - MOST_NAMED)),
    });
    text::list(&names)
}
