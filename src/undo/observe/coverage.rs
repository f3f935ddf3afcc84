//! Which paths undo covers.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::HashMap;

use crate::config::git::objects;
use crate::config::{CACHE_TAG, LeftOut, Policy, is_skipped};
use crate::rules::Source;
use crate::rules::paths::is_within;
use crate::sys::paths::parent;
use crate::undo::store::Stamp;

/// Enough for any one job, and it bounds the memory of an endless run.
const MOST_FOLDERS: usize = 50_000;

/// How much of what a folder holds is kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inside {
    Everything,
    /// Only what git tracks is kept, since a tool can make the rest again.
    OnlyTracked,
    Nothing,
}

/// Decides whether a path is kept, from its name and the `Inside` of its folder.
pub struct Filter {
    left_out: LeftOut,
    /// The top of the checkout, and its index.
    checkout: Option<(PathBuf, PathBuf)>,
    /// The index's stamp and paths. It is read only if something regenerated is met.
    tracked: Option<(Option<Stamp>, Vec<Vec<u8>>)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Area {
    Kept,
    /// Left out, in a folder that is kept. Its name is observed, so that a rename can be undone.
    Edge,
    /// What is older than the job is kept.
    Temp,
    Elsewhere,
}

/// A path's area, and the folder from which its entries are observed.
#[derive(Clone)]
pub struct Location {
    pub area: Area,
    pub top: Arc<Path>,
    pub is_in_place: bool,
}

pub struct Coverage {
    policy: Arc<Policy>,
    filter: Filter,
    /// A cache by folder. A folder that is being deleted loses its cache tag half way, so the first answer has to last.
    folders: HashMap<OsString, (Inside, Location)>,
}

impl Filter {
    pub fn new(left_out: LeftOut, top: &Path) -> Self {
        let git = top.join(".git");
        // A linked worktree's `.git` is a file that names its git directory.
        let named = objects::read(&git);
        let git = match str::from_utf8(&named).ok().and_then(|line| line.strip_prefix("gitdir: ")) {
            Some(own) => top.join(own.trim_end()),
            None => git,
        };
        Self { left_out, checkout: Some((top.to_owned(), git.join("index"))), tracked: None }
    }

    /// Whether `path` is kept. `folder` says how much of its folder is kept.
    pub fn keeps(&mut self, path: &Path, folder: Inside) -> bool {
        if folder == Inside::Nothing || is_skipped(path, &self.left_out.skips) {
            return false;
        }
        folder == Inside::Everything && !is_skipped(path, &self.left_out.regenerated)
            || self.has_tracked_at(path)
    }

    /// How much of the folder at `path` is kept. `above` says the same for its parent.
    pub fn inside(&mut self, path: &Path, above: Inside, has_cache_tag: bool) -> Inside {
        if !self.keeps(path, above) {
            return Inside::Nothing;
        }
        let is_regenerated = has_cache_tag || is_skipped(path, &self.left_out.regenerated);
        if above == Inside::Everything && !is_regenerated {
            Inside::Everything
        } else if self.has_tracked_at(path) {
            Inside::OnlyTracked
        } else {
            Inside::Nothing
        }
    }

    /// Whether git tracks `path` or anything below it.
    fn has_tracked_at(&mut self, path: &Path) -> bool {
        let Some(Ok(name)) = self.checkout.as_ref().map(|(top, _)| path.strip_prefix(top)) else {
            return false;
        };
        let name = name.as_os_str().as_encoded_bytes();
        let (tracked, folder) = (self.tracked(), [name, b"/"].concat());
        let next = tracked.get(tracked.partition_point(|other| *other < folder));
        next.is_some_and(|next| next.starts_with(&folder))
            || tracked.binary_search_by(|other| other[..].cmp(name)).is_ok()
    }

    fn tracked(&mut self) -> &[Vec<u8>] {
        let Some((_, index)) = &self.checkout else { return &[] };
        let read = || (Stamp::at(index), objects::tracked_names(&objects::read(index)));
        &self.tracked.get_or_insert_with(read).1
    }

    /// Drops the tracked paths if the index has changed. They are kept if the index has been deleted.
    fn forget_if_index_changed(&mut self) {
        let now = self.checkout.as_ref().and_then(|(_, index)| Stamp::at(index));
        self.tracked.take_if(|(read, _)| {
            now.is_some_and(|now| !read.is_some_and(|read| read.lives_on_in(&now)))
        });
    }
}

impl Coverage {
    pub fn new(policy: Arc<Policy>) -> Self {
        let (top, git) = (policy.project.top(), policy.project.git());
        let checkout = git.map(|git| (top.to_owned(), git.own.join("index")));
        let filter = Filter { left_out: policy.undo.left_out.clone(), checkout, tracked: None };
        Self { policy, filter, folders: HashMap::default() }
    }

    pub fn of(&mut self, path: &Path) -> Location {
        if self.is_place(path) {
            return self.in_place(path, Area::Kept);
        }
        let (inside, location) = self.folder(parent(path).unwrap_or(path));
        match inside {
            Inside::Nothing => location,
            _ if self.filter.keeps(path, inside) => Location { area: Area::Kept, ..location },
            _ => Location { area: Area::Edge, ..location },
        }
    }

    /// Whether nothing that the folder at `path` holds is kept.
    pub fn leaves_out_contents(&mut self, path: &Path) -> bool {
        self.folder(path).0 == Inside::Nothing
    }

    /// Stops covering a folder that has just got a cache tag, which build tools write after making the folder.
    pub fn leave_out(&mut self, folder: &Path) {
        let location = Location { area: Area::Elsewhere, ..self.folder(folder).1 };
        self.folders.insert(folder.into(), (Inside::Nothing, location));
    }

    /// Clears the cache if a known folder is renamed, since another folder may take its name.
    pub fn forget_renamed(&mut self, top: &Path) {
        if self.folders.contains_key(top.as_os_str()) {
            self.folders.clear();
        }
    }

    pub fn forget_removed(&mut self, path: &Path) {
        self.folders.remove(path.as_os_str());
        if self.filter.checkout.as_ref().is_some_and(|(_, index)| index.as_os_str() == path) {
            self.filter.tracked();
        }
    }

    /// For the start of a step. Tags and the index may have changed since the last one.
    pub fn refresh(&mut self) {
        self.folders.clear();
        self.filter.forget_if_index_changed();
    }

    /// How much of a folder is kept, and the location of what is not.
    fn folder(&mut self, path: &Path) -> (Inside, Location) {
        if let Some(known) = self.folders.get(path.as_os_str()) {
            return known.clone();
        }
        let is_below_place = self.policy.undo.places.iter().any(|place| is_within(path, place));
        let found = if self.is_place(path) {
            (Inside::Everything, self.in_place(path, Area::Elsewhere))
        } else if let Some(above) = parent(path)
            && is_below_place
        {
            let (above, location) = self.folder(above);
            let has_tag = above != Inside::Nothing && path.join(CACHE_TAG).is_file();
            (self.filter.inside(path, above, has_tag), location)
        } else {
            (Inside::Nothing, self.outside_places(path))
        };
        if self.folders.len() == MOST_FOLDERS {
            self.folders.clear();
        }
        self.folders.insert(path.into(), found.clone());
        found
    }

    fn is_place(&self, path: &Path) -> bool {
        self.policy.undo.places.iter().any(|place| place.as_os_str() == path.as_os_str())
    }

    fn in_place(&self, place: &Path, area: Area) -> Location {
        let holding = self.policy.undo.places.iter().filter(|outer| is_within(place, outer));
        let outermost = holding.min_by_key(|outer| outer.as_os_str().len());
        Location { area, top: outermost.map_or(place, |top| top).into(), is_in_place: true }
    }

    fn outside_places(&self, folder: &Path) -> Location {
        let holding =
            self.policy.rules.grants.iter().filter(|grant| is_within(folder, &grant.path));
        let grant = holding.max_by_key(|grant| grant.path.as_os_str().len());
        // Files in /dev and the runtime folder are meant never to reach a disk, so undo does not copy them.
        let is_in_memory = is_within(folder, "/dev".as_ref())
            || self
                .policy
                .host
                .variable("XDG_RUNTIME_DIR")
                .is_some_and(|at| folder.starts_with(at));
        let is_temp = grant.is_some_and(|grant| grant.source == Source::Temp) && !is_in_memory;
        let area = if is_temp { Area::Temp } else { Area::Elsewhere };
        Location { area, top: grant.map_or(folder, |grant| &grant.path).into(), is_in_place: false }
    }
}
