//! Tells whether git has a file's earlier content, by the index as it was before the changes.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_hash::ObjectId;

use crate::config::git::objects::{self, Tracked};
use crate::sys::paths::parent;
use crate::undo::git::as_it_was;
use crate::undo::log::Change;
use crate::undo::store::{Kind, Stamp, Time};

/// A larger file that differs from the index counts as uncommitted without being hashed.
const LARGEST_HASHED: u64 = 64 << 20;

pub struct Checkouts<'a> {
    changes: &'a [Change],
    /// Whether git stored anything new, as a commit or a stash does.
    pub has_new_objects: bool,
    all: Vec<CheckoutIndex<'a>>,
    by_folder: HashMap<OsString, Option<usize>>,
}

struct CheckoutIndex<'a> {
    top: PathBuf,
    git: PathBuf,
    objects: PathBuf,
    before: HashMap<PathBuf, Tracked>,
    now: Option<HashMap<PathBuf, Tracked>>,
    /// Contents that differ from the index, with the ids that git might have them under.
    doubtful: Vec<(&'a Change, Vec<ObjectId>)>,
}

impl<'a> Checkouts<'a> {
    pub fn new(changes: &'a [Change], has_new_objects: bool) -> Self {
        Self { changes, has_new_objects, all: Vec::new(), by_folder: HashMap::new() }
    }

    pub fn is_tracked(&mut self, path: &Path) -> bool {
        self.holding(path).is_some_and(|(checkout, name)| checkout.before.contains_key(name))
    }

    /// Whether `path` lies in a checkout whose index did not list it.
    pub fn is_untracked(&mut self, path: &Path) -> bool {
        self.holding(path).is_some_and(|(checkout, name)| !checkout.before.contains_key(name))
    }

    /// The top of the checkout that holds `path`.
    pub fn top_of(&mut self, path: &Path) -> Option<&Path> {
        self.holding(path).map(|(checkout, _)| &*checkout.top)
    }

    /// The git directory of the checkout that holds `path`. A linked worktree has one of its own.
    pub fn git_of(&mut self, path: &Path) -> Option<PathBuf> {
        self.holding(path).map(|(checkout, _)| checkout.git.clone())
    }

    /// Whether git has just written or staged the file that is there now.
    pub fn is_in_index_now(&mut self, path: &Path, now: &Stamp) -> bool {
        let Some((CheckoutIndex { git, now: index, .. }, name)) = self.holding(path) else {
            return false;
        };
        let index =
            index.get_or_insert_with(|| objects::tracked(&objects::read(&git.join("index"))));
        index.get(name).is_some_and(|entry| is_seen_as(entry, now))
    }

    /// Whether git may lack the earlier content. `backed_after_all` can overrule a yes. `by_git` says that git made the
    /// change, and so may also have reset what was staged.
    pub fn may_be_uncommitted(&mut self, change: &'a Change, by_git: bool) -> bool {
        let (changes, counts_staged) = (self.changes, by_git && !self.has_new_objects);
        let Some(before) = change.before.filter(|before| before.size > 0) else { return false };
        let Some((checkout, name)) = self.holding(change.earlier_path()) else { return false };
        let entry = checkout.before.get(name);
        let is_staged =
            |entry: &Tracked| counts_staged && checkout.is_newer_than_head(&entry.id, changes);
        match entry {
            // An unmerged file held conflict markers, or a choice that can be made again.
            Some(entry) if entry.is_unmerged => return false,
            Some(entry) if is_seen_as(entry, &before) => return is_staged(entry),
            _ => {}
        }
        let Some(bytes) = change.kept.read(LARGEST_HASHED) else { return true };
        let hash = checkout.before.values().next().map_or(gix_hash::Kind::Sha1, |at| at.id.kind());
        let has_crlf = bytes.windows(2).any(|pair| pair == b"\r\n");
        let with_lf =
            has_crlf.then(|| String::from_utf8_lossy(&bytes).replace("\r\n", "\n").into_bytes());
        let ids: Vec<_> = [bytes]
            .into_iter()
            .chain(with_lf)
            .filter_map(|at| objects::blob_id(&at, hash))
            .collect();
        if let Some(entry) = entry.filter(|entry| ids.contains(&entry.id)) {
            return is_staged(entry);
        }
        checkout.doubtful.push((change, ids));
        true
    }

    /// The positions of the changes whose content is in a repository, though not in its index.
    pub fn backed_after_all(&self) -> Vec<usize> {
        let backed = self.all.iter().filter(|at| !at.doubtful.is_empty()).flat_map(|checkout| {
            let ids = checkout.doubtful.iter().flat_map(|(_, ids)| ids).copied().collect();
            let missing: std::collections::HashSet<_> =
                objects::missing(&checkout.objects, ids).into_iter().collect();
            checkout
                .doubtful
                .iter()
                .filter(move |(_, ids)| ids.iter().any(|id| !missing.contains(id)))
        });
        let position = |(change, _): &(&Change, _)| {
            self.changes
                .binary_search_by(|at| at.path.as_os_str().cmp(change.path.as_os_str()))
                .ok()
        };
        backed.filter_map(position).collect()
    }

    fn holding<'p>(&mut self, path: &'p Path) -> Option<(&mut CheckoutIndex<'a>, &'p Path)> {
        let index = self.index_for(parent(path)?)?;
        let checkout = self.all.get_mut(index)?;
        let name = path.strip_prefix(&checkout.top).ok()?;
        Some((checkout, name))
    }

    fn index_for(&mut self, folder: &Path) -> Option<usize> {
        if let Some(&known) = self.by_folder.get(folder.as_os_str()) {
            return known;
        }
        let index = match self.git_directory_of(folder) {
            Some(git) => {
                let worktrees = git.parent().filter(|above| above.ends_with("worktrees"));
                let common = worktrees.and_then(Path::parent);
                self.all.push(CheckoutIndex {
                    top: folder.to_owned(),
                    objects: common.unwrap_or(&git).join("objects"),
                    before: objects::tracked(&as_it_was(&git.join("index"), self.changes)),
                    git,
                    now: None,
                    doubtful: Vec::new(),
                });
                Some(self.all.len() - 1)
            }
            None => parent(folder).and_then(|above| self.index_for(above)),
        };
        self.by_folder.insert(folder.into(), index);
        index
    }

    fn git_directory_of(&self, folder: &Path) -> Option<PathBuf> {
        let entry = folder.join(".git");
        let kind = match Change::at(self.changes, &entry) {
            Some(change) => change.before?.kind(),
            None => Stamp::of(&entry.metadata().ok()?).kind(),
        };
        if kind == Kind::Folder {
            return Some(entry);
        }
        let line = as_it_was(&entry, self.changes);
        let named =
            folder.join(OsStr::from_bytes(line.strip_prefix(b"gitdir: ")?.trim_ascii_end()));
        Some(named.canonicalize().unwrap_or(named))
    }
}

impl CheckoutIndex<'_> {
    /// Whether an object was stored after HEAD last moved, so that no commit here has it.
    fn is_newer_than_head(&self, id: &ObjectId, changes: &[Change]) -> bool {
        let stamp = |path: &Path| path.metadata().ok().as_ref().map(Stamp::of);
        let Some(loose) = stamp(&objects::loose_path(&self.objects, id)) else { return false };
        // With reftable, the reflogs are in the tables that this file lists.
        let tables = self.git.join("reftable/tables.list");
        let reflog = if tables.exists() { tables } else { self.git.join("logs/HEAD") };
        let moved =
            Change::at(changes, &reflog).map_or_else(|| stamp(&reflog), |change| change.before);
        moved.is_some_and(|moved| loose.id.born().unwrap_or(loose.modified) > moved.modified)
    }
}

/// Whether the index entry has the stamp's size and time. git keeps only the low 32 bits of each.
fn is_seen_as(entry: &Tracked, stamp: &Stamp) -> bool {
    let Time(seconds, nanos) = stamp.modified;
    (entry.size, entry.modified) == (stamp.size as u32, (seconds as u32, nanos))
}
