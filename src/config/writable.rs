//! Collects the grants that files, flags and profiles ask for, and keeps those that are safe.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::Metadata;
use std::path::{Path, PathBuf};

use super::admission::{Admission, Consequence, Fate, Rank};
use super::host::Traced;
use super::layers::Layer;
use super::profiles::{Needs, Place, Profile};
use super::widening::Widening;
use super::{Host, Project};
use crate::error::{Context, Error, Result};
use crate::rules::paths::is_within;
use crate::rules::{Grant, GrantKind, Source, Sourced};
use crate::sys::paths::{is_full_folder, looks_like_file};

const PRIVATE_CACHES: &str = "FENCED_CACHES";

pub struct Writable<'a> {
    host: &'a Host,
    project: &'a Project,
    /// Each grant, with the symlinks that led to it.
    grants: Vec<(Grant, Vec<PathBuf>)>,
    /// The entries that have asked for grants, by their place in `grants`.
    entries: HashMap<usize, Sourced<PathBuf>>,
    pub variables: Vec<Sourced<(String, OsString)>>,
    pub notes: Vec<String>,
}

impl<'a> Writable<'a> {
    /// Starts with the root and its git directories.
    pub fn new(project: &'a Project, host: &'a Host) -> Self {
        let mut writable = Self {
            host,
            project,
            grants: Vec::new(),
            entries: HashMap::new(),
            variables: Vec::new(),
            notes: Vec::new(),
        };
        writable.add(Grant::new(project.root.clone(), GrantKind::Tree, Source::Root), Vec::new());
        if let Some(git) = project.git().filter(|git| !is_within(&git.common, &project.root)) {
            writable.add(
                Grant::new(git.common.clone(), GrantKind::Tree, Source::Repository),
                Vec::new(),
            );
        }
        writable
    }

    pub fn add(&mut self, grant: Grant, links: Vec<PathBuf>) {
        self.grants.push((grant, links));
    }

    pub fn add_listed(
        &mut self,
        layer: &Layer,
        entry: &Sourced<PathBuf>,
        admission: &mut Admission,
    ) -> Result<()> {
        let host = self.host;
        let mut admits = |consequence| admission.admits(layer.rank, "writable", entry, consequence);
        let Some(listed) = layer.locate(entry, host)? else {
            admits(Consequence::Empty);
            return Ok(());
        };
        entry.refuse_pattern("writable", &listed, host)?;
        if entry.source == Source::Flag {
            let step = format!("cannot use --writable {}", entry.value.display());
            let hint =
                |error: Error| error.hint("create it first: only what exists can be granted");
            listed.metadata().context(step).map_err(hint)?;
        }
        let Ok(traced) = host.trace(&listed) else {
            admits(Consequence::Unusable("it cannot be reached".to_owned()));
            return Ok(());
        };
        if is_within(&traced.path, &self.project.root) {
            admits(Consequence::Harmless);
            return Ok(());
        }
        // A link in the project is dealt with in `finish`, and must not make a run stuck here.
        let is_direct = !traced.links.iter().any(|link| is_within(link, &self.project.root));
        if layer.rank == Rank::Project
            && is_direct
            && let Some(why) = too_wide(&traced.path, self.project, host)
        {
            let refusal = format!("refusing to grant {}: it {why}", host.show(&traced.path));
            return Err(entry.error(&refusal, host).hint("name a narrower folder"));
        }
        let widening = Widening::Writable(traced.path.clone());
        if admits(if is_direct { Consequence::Widens(widening) } else { Consequence::WidensFreely })
        {
            let is_folder = has_slash(&listed) || !looks_like_file(&listed);
            self.add_existing(traced, entry, is_direct, is_folder && is_direct, admission);
        }
        Ok(())
    }

    /// For a path from `fenced allow`.
    pub fn add_allowed(&mut self, path: &Path, admission: &mut Admission) {
        let entry = Sourced { value: path.to_owned(), source: Source::Allowed };
        let traced = self.host.trace(path).ok().filter(|traced| traced.path == path);
        let consequence = match traced {
            Some(_) => Consequence::WidensFreely,
            None => Consequence::Unusable("it now leads somewhere else".to_owned()),
        };
        if admission.admits(Rank::Explicit, "writable", &entry, consequence)
            && let Some(traced) = traced
        {
            self.add_existing(traced, &entry, true, has_slash(path), admission);
        }
    }

    pub fn add_profile(&mut self, profile: &Profile, needs: &Needs) {
        let host = self.host;
        let source = Source::Profile(profile.name.clone());
        for tool in &profile.tools {
            let is_named = profile.source != Source::Default && !tool.never_create;
            let is_needed = needs.include(tool) || is_named;
            if is_needed
                && !needs.runs_any(&tool.env_not_for)
                && !tool.is_configured_in(&self.project.root)
            {
                self.variables.extend(
                    tool.variables(host).map(|value| Sourced { value, source: source.clone() }),
                );
            }
            let is_unused = |place: &&Place| {
                is_needed && place.locate(host).is_some_and(|(path, _)| !is_full_folder(&path))
            };
            let caches = tool
                .caches()
                .chain(tool.first_use.iter().filter(is_unused))
                .map(|place| (place, GrantKind::Tree));
            for (place, kind) in
                caches.chain(tool.files.iter().map(|place| (place, GrantKind::File)))
            {
                if let Some((path, moved)) = place.locate(host) {
                    // An outer fence would block the creation, and blame the command.
                    let may_create = is_needed
                        && !host.is_fenced()
                        && (is_named || path.exists() || tool.is_installed(host));
                    self.add_cache(&path, kind, &source, may_create, moved);
                }
            }
            for (path, _) in tool.environments.iter().filter_map(|place| place.locate(host)) {
                self.add_environment(&path, &source);
            }
            for (path, _) in tool.programs.iter().filter_map(|place| place.locate(host)) {
                self.add_cache(&path, GrantKind::Tree, &source, false, host.covers_home(&path));
            }
            for (path, moved) in tool.state.iter().filter_map(|place| place.locate(host)) {
                let source = Source::State(profile.name.clone());
                self.add_cache(
                    &path,
                    GrantKind::Tree,
                    &source,
                    !host.is_fenced() && !tool.never_create,
                    moved,
                );
            }
            // These cost a thread, so a default profile has them only where its tool is used.
            let names = if is_needed || tool.commands.is_empty() { &tool.names[..] } else { &[] };
            let names = names
                .iter()
                .map(|place| (place, false))
                .chain(tool.histories.iter().map(|place| (place, true)));
            for (start, is_history) in
                names.filter_map(|(place, is)| Some((place.locate(host)?.0, is)))
            {
                if let Some((Ok(folder), name)) =
                    start.parent().map(|at| host.trace(at)).zip(start.file_name())
                {
                    let mut grant =
                        Grant::new(folder.path.join(name), GrantKind::Names, source.clone());
                    if is_history {
                        grant.except = earlier_copies(&grant.path);
                    }
                    self.add(grant, folder.links);
                }
            }
            for device in tool.devices.iter().flat_map(|place| place.matches(host)) {
                if device
                    .symlink_metadata()
                    .is_ok_and(|found| !found.is_dir() && !found.is_symlink())
                {
                    self.add(Grant::new(device, GrantKind::Stream, source.clone()), Vec::new());
                }
            }
        }
    }

    /// `folder` takes the place of the shared caches.
    pub fn add_private_caches(&mut self, profile: &Profile, folder: PathBuf, needs: &Needs) {
        let source = Source::Profile(profile.name.clone());
        let tools = profile.tools.iter().filter(|at| at.commands.is_empty() || needs.include(at));
        let named = tools
            .flat_map(|tool| &tool.private_caches)
            .map(|(at, name)| (&**at, folder.join(name)));
        for (variable, path) in named.chain([(PRIVATE_CACHES, folder.clone())]) {
            self.variables.push(Sourced {
                value: (variable.to_owned(), path.into()),
                source: source.clone(),
            });
        }
        self.add_cache(&folder, GrantKind::Tree, &source, !self.host.is_fenced(), false);
    }

    /// Inside such a run, the tools' variables still point there.
    pub fn add_outer_private_caches(&mut self) {
        if self.host.is_fenced()
            && let Some(folder) = self.host.path_variable(PRIVATE_CACHES)
        {
            self.add_cache(
                &folder,
                GrantKind::Tree,
                &Source::Profile("untrusted".to_owned()),
                false,
                true,
            );
        }
    }

    /// Drops each grant that is reached through a link which a fenced command could have made.
    pub fn finish(&mut self, admission: &mut Admission) -> Result<Vec<Grant>> {
        let all = std::mem::take(&mut self.grants);
        let mut by_path: HashMap<&OsStr, Vec<usize>> = HashMap::new();
        if all.iter().any(|(_, links)| !links.is_empty()) {
            for (index, (grant, _)) in all.iter().enumerate() {
                by_path.entry(grant.path.as_os_str()).or_default().push(index);
            }
        }
        let holders = |path: &Path| -> Vec<usize> {
            let above = path.ancestors().filter_map(|above| by_path.get(above.as_os_str()));
            above.flatten().copied().filter(|&index| all[index].0.holds(path)).collect()
        };
        let planted_link = |index: usize| {
            let (grant, links) = &all[index];
            let link =
                links.iter().find(|link| holders(link).iter().any(|&other| other != index))?;
            Some((link.clone(), holders(&grant.path).iter().any(|&other| all[other].1.is_empty())))
        };
        let planted: Vec<_> = (0..all.len()).map(planted_link).collect();
        // The paths that are granted with no exception.
        let (mut grants, mut whole) = (Vec::new(), HashSet::new());
        for (index, ((grant, _), planted)) in all.into_iter().zip(planted).enumerate() {
            match planted {
                None if whole.contains(grant.path.as_os_str()) => {}
                None => {
                    whole.extend(
                        grant.except.is_empty().then(|| grant.path.clone().into_os_string()),
                    );
                    grants.push(grant);
                }
                // It leads to a place that is writable anyway.
                Some((_, true)) => {}
                Some((link, false)) => {
                    let why = format!(
                        "it is reached through {}, a link that a fenced command can change",
                        self.host.show(&link)
                    );
                    if grant.source == Source::Flag {
                        let error = Error::new(format!(
                            "refusing to grant {}: {why}",
                            self.host.show(&grant.path)
                        ));
                        return Err(
                            error.hint("if that place is meant, give --writable its real path")
                        );
                    }
                    match self.entries.get(&index) {
                        Some(entry) => admission.revise("writable", entry, Fate::Skipped(why)),
                        None => self.skip(&grant.path, &grant.source, &why),
                    }
                }
            }
        }
        Ok(grants)
    }

    fn add_existing(
        &mut self,
        Traced { path, links }: Traced,
        entry: &Sourced<PathBuf>,
        may_warn: bool,
        may_make: bool,
        admission: &mut Admission,
    ) {
        let mut skip =
            |why: &str| admission.revise("writable", entry, Fate::Skipped(why.to_owned()));
        if self.host.is_own(&path) {
            return skip("it holds fenced's own config or state");
        }
        let found = path.symlink_metadata();
        // A path from another machine's home must not be made here.
        let is_in_home = self.host.home.as_ref().is_some_and(|home| is_within(&path, home));
        let is_missing = found.is_err();
        let kind = match found {
            Err(_) if may_make && is_in_home && !self.host.is_fenced() => GrantKind::Tree,
            Ok(found) if found.is_dir() => GrantKind::Tree,
            Ok(found) if found.is_file() => GrantKind::File,
            Ok(_) => GrantKind::Stream,
            Err(_) => return skip("it does not exist here"),
        };
        if may_warn && let Some(why) = too_wide(&path, self.project, self.host) {
            self.notes
                .push(format!("warning: {} is writable, and it {why}", self.host.show(&path)));
        }
        self.entries.insert(self.grants.len(), entry.clone());
        self.add(Grant { is_missing, ..Grant::new(path, kind, entry.source.clone()) }, links);
    }

    /// A Python environment is a folder of programs, so only a profile that needs approval has one.
    fn add_environment(&mut self, path: &Path, source: &Source) {
        let Ok(Traced { path, links }) = self.host.trace(path) else { return };
        let is_apart = !self.host.covers_home(&path)
            && !is_within(&self.project.root, &path)
            && !is_within(&path, &self.project.root);
        if is_apart && path.join("pyvenv.cfg").is_file() {
            self.add(Grant::new(path, GrantKind::Tree, source.clone()), links);
        }
    }

    fn add_cache(
        &mut self,
        path: &Path,
        kind: GrantKind,
        source: &Source,
        may_create: bool,
        moved: bool,
    ) {
        let found = path.metadata();
        if found.is_err() && !may_create {
            return;
        }
        let Ok(Traced { path, links }) = self.host.trace(path) else { return };
        if is_within(&path, &self.project.root) {
            return;
        }
        // Looking at PATH is slow, and a cache in its usual place is known not to hold programs.
        let is_suspect = moved || !links.is_empty() || is_within(&self.project.root, &path);
        if let Some(why) = is_suspect.then(|| too_wide(&path, self.project, self.host)).flatten() {
            return self.skip(&path, source, &format!("it {why}"));
        }
        let fits = |found: &Metadata| {
            if kind == GrantKind::Tree { found.is_dir() } else { found.is_file() }
        };
        if found.as_ref().map_or(true, fits) {
            self.add(
                Grant { is_missing: found.is_err(), ..Grant::new(path, kind, source.clone()) },
                links,
            );
        }
    }

    fn skip(&mut self, path: &Path, source: &Source, why: &str) {
        self.notes.push(format!(
            "skipped {} ({}): {why}",
            self.host.show(path),
            self.host.describe(source)
        ));
    }
}

/// Files such as `.bash_history.2024`, but not the drafts and locks that a shell leaves behind.
fn earlier_copies(history: &Path) -> Vec<PathBuf> {
    let entries =
        history.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
    let is_copy = |path: &PathBuf| {
        let rest =
            path.to_str().zip(history.to_str()).and_then(|(path, start)| path.strip_prefix(start));
        rest.is_some_and(|rest| {
            !rest.is_empty() && [".LOCK", ".new", ".tmp"].iter().all(|end| !rest.ends_with(end))
        })
    };
    entries.map(|entry| entry.path()).filter(is_copy).collect()
}

fn has_slash(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// Why granting a path would give too much away, as words that follow "it".
pub fn too_wide(path: &Path, project: &Project, host: &Host) -> Option<String> {
    if host.covers_home(path) {
        return Some(
            if path.parent().is_none() { "is the whole filesystem" } else { "holds all of home" }
                .to_owned(),
        );
    } else if is_within(&project.root, path) {
        return Some("holds the project and what lies beside it".to_owned());
    }
    // Package managers put folders of their own caches on PATH while they run.
    let is_lasting = |folder: &&PathBuf| !folder.ends_with("node_modules/.bin");
    let folder =
        host.program_folders().iter().filter(is_lasting).find(|folder| is_within(folder, path))?;
    Some(format!("covers {}, a folder on PATH", host.show(folder)))
}
