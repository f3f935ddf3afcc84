//! Finds the policy files that apply, and the tables in them that are chosen.

use std::path::{Path, PathBuf};

use super::admission::{Admission, Consequence, Lock, PolicyEntry, Rank};
use super::held::{self, Restrictions};
use super::host::Host;
use super::root::Project;
use super::settings::expand::{Unexpandable, expand};
use super::settings::{PROJECT_FILE, Request, Settings, Spell, nearest};
use super::trusted_ref::TrustedRef;
use super::{NetworkMode, profiles};
use crate::error::{Context, Error, Result};
use crate::rules::paths::is_below;
use crate::rules::{Pattern, Sourced};
use crate::sys::paths::is_shared_folder;
use crate::text;

const PROFILE_VARIABLE: &str = "FENCED_PROFILE";

/// The command line, a file, or one of a file's `[profile.NAME]` tables.
pub struct Layer {
    pub rank: Rank,
    pub file: Option<PathBuf>,
    pub settings: Settings,
    /// The name, if it is a table.
    pub table: Option<String>,
}

/// In rising order of precedence.
pub struct Layers(pub Vec<Layer>);

impl Layers {
    /// `is_exposed` says whether a fenced command could have written or redirected a file.
    pub fn read(
        request: &Request,
        project: &Project,
        host: &Host,
        is_exposed: impl Fn(&Path) -> bool,
        notes: &mut Vec<String>,
    ) -> Result<(Self, Option<TrustedRef>)> {
        let named = request.policy.as_ref().map(|file| host.working_dir.join(file));
        let named_real = named.as_ref().map(|file| {
            file.canonicalize().context(format_args!("cannot read --policy {}", file.display()))
        });
        let named_real = named_real.transpose()?;
        let mut files = project_files(project, host, named.is_none());
        files.retain(|(_, file)| named_real.as_ref() != Some(file));
        if let Some(file) = named {
            files.push((if is_exposed(&file) { Rank::Project } else { Rank::Explicit }, file));
        }

        let mut layers = own_layers(host)?;
        // The system's ref comes first, since nothing later may loosen it.
        let of_files = |rank| {
            layers
                .iter()
                .filter(move |at| at.rank == rank)
                .find_map(|at| Some(&at.settings.trust_ref.as_ref()?.value))
        };
        let trust_ref =
            of_files(Rank::System).or(request.trust_ref.as_ref()).or(of_files(Rank::User)).cloned();
        let mut trusted = None;
        let beyond = from_beyond(project, host);
        layers.extend(beyond.into_iter().filter(|layer| layer.file != named_real));
        for (mut rank, file) in files {
            let settings = Settings::read(&file)?;
            if rank == Rank::Project
                && let Some(name) = &trust_ref
            {
                let (found, settings) = TrustedRef::read(name, &file, project, host, notes)?;
                layers.push(Layer::new(Rank::Project, found.file.clone(), settings));
                (trusted, rank) = (Some(found), Rank::Restricting);
            }
            if rank != Rank::Explicit {
                layers.extend(held_layer(&file, settings.as_ref(), host, notes)?);
            }
            if let Some(settings) = settings {
                let is_packages = settings.root.as_ref().is_some_and(|root| !root.value);
                layers.push(Layer::new(
                    if is_packages { Rank::Restricting } else { rank },
                    file,
                    settings,
                ));
            }
        }
        layers.iter().try_for_each(|layer| layer.check_keys(&layer.settings, host))?;
        let mut layers = with_tables(layers, request, host)?;
        let settings = request.settings();
        layers.push(Layer { rank: Rank::Explicit, file: None, settings, table: None });
        // A list of hosts restricts an open network, and does not open one that is off.
        let mut is_off = false;
        for Layer { settings, .. } in &mut layers {
            if is_off && settings.is_network_implied {
                settings.network = None;
            }
            if let Some(mode) = &settings.network {
                is_off = mode.value == NetworkMode::Off;
            }
        }
        Ok((Self(layers), trusted))
    }

    pub fn entries(&self) -> impl Iterator<Item = PolicyEntry> {
        self.0.iter().flat_map(|layer| {
            let entries = layer.settings.entries().into_iter();
            entries.map(|(key, value, source)| PolicyEntry { key, value, source, rank: layer.rank })
        })
    }

    pub fn locks(&self) -> Vec<Lock> {
        let (mut locks, mut exempt) = (Vec::new(), Vec::new());
        for layer in self.0.iter().filter(|layer| layer.rank == Rank::System) {
            exempt.extend(layer.file.clone());
            let keys = layer.settings.locked.iter();
            locks.extend(keys.map(|key| Lock { key: key.clone(), exempt: exempt.clone() }));
        }
        locks
    }

    /// The entries of a list that can only allow more, from the layers that may do that.
    pub fn granting<T: Spell>(
        &self,
        key: &'static str,
        get: fn(&Settings) -> &Vec<Sourced<T>>,
        admission: &mut Admission,
    ) -> Vec<(&Layer, &Sourced<T>)> {
        let mut entries = Vec::new();
        for layer in &self.0 {
            for entry in get(&layer.settings) {
                if layer.rank == Rank::Restricting {
                    admission.ignore(key, entry);
                } else {
                    entries.push((layer, entry));
                }
            }
        }
        entries
    }

    /// Only one `trust_ref` counts.
    pub fn admit_trust_ref(&self, trusted: Option<&TrustedRef>, admission: &mut Admission) {
        let entries = || {
            self.0.iter().filter_map(|layer| Some((layer.rank, layer.settings.trust_ref.as_ref()?)))
        };
        let winner =
            entries().find(|(_, entry)| trusted.is_some_and(|trusted| trusted.name == entry.value));
        for (rank, entry) in entries() {
            let consequence = match winner {
                Some((_, winner)) if winner.value == entry.value => Consequence::Harmless,
                Some((_, winner)) => Consequence::Contradicts(winner.source.clone()),
                None => {
                    Consequence::Unusable("--policy names a file that needs no approval".to_owned())
                }
            };
            admission.admits(rank, "trust_ref", entry, consequence);
        }
    }

    /// Admits the keys that any layer may set, since they never allow more.
    pub fn admit_restrictions(&self, admission: &mut Admission) {
        const HARMLESS: [&str; 8] = [
            "protect",
            "hide",
            "learn",
            "default_profiles",
            "root",
            "locked",
            "guard.off",
            "guard.messages",
        ];
        for PolicyEntry { key, value, source, rank } in self.entries() {
            if HARMLESS.contains(&key) {
                admission.admits(rank, key, &Sourced { value, source }, Consequence::Harmless);
            }
        }
    }

    /// The names of the `[profile.NAME]` tables in all files.
    pub fn table_names(&self) -> Vec<String> {
        let mut names: Vec<_> =
            self.0.iter().flat_map(|at| at.settings.tables.keys().cloned()).collect();
        names.extend(self.0.iter().filter_map(|layer| layer.table.clone()));
        names.sort();
        names.dedup();
        names
    }
}

/// Where the system's or the user's config wants reports, for a run whose policy cannot be resolved.
pub fn own_report(host: &Host) -> Option<PathBuf> {
    let layers = own_layers(host).ok()?;
    let (layer, entry) =
        layers.iter().rev().find_map(|layer| Some((layer, layer.settings.report.as_ref()?)))?;
    layer.locate_in_project(entry, &host.working_dir, host).ok()?
}

/// The system's files and the user's.
fn own_layers(host: &Host) -> Result<Vec<Layer>> {
    let mut layers = Vec::new();
    for (index, file) in host.system_files().into_iter().enumerate() {
        match Settings::read(&file)? {
            Some(settings) => layers.push(Layer::new(Rank::System, file, settings)),
            None if index == 0 => {}
            None => {
                let error = Error::new(format!(
                    "FENCED_SYSTEM_CONFIG names {}, which does not exist",
                    host.show(&file)
                ));
                return Err(error.hint("create that file, or unset the variable"));
            }
        }
    }
    if let Some(file) = host.config_folder().map(|folder| folder.join("config.toml")) {
        layers
            .extend(Settings::read(&file)?.map(|settings| Layer::new(Rank::User, file, settings)));
    }
    Ok(layers)
}

/// Each place for a file from the top of the checkout down to the root, and on to the working directory.
fn project_files(project: &Project, host: &Host, uses_own: bool) -> Vec<(Rank, PathBuf)> {
    let inner = host.working_dir.ancestors().take_while(|folder| is_below(folder, &project.root));
    let mut folders: Vec<_> = inner.chain(project.folders_upward()).collect();
    folders.reverse();
    let ranked = |folder: &Path| {
        let rank =
            if uses_own && folder == project.root { Rank::Project } else { Rank::Restricting };
        (rank, folder.join(PROJECT_FILE))
    };
    folders.into_iter().map(ranked).collect()
}

/// The restrictions that a fenced command has removed from a file.
fn held_layer(
    file: &Path,
    present: Option<&Settings>,
    host: &Host,
    notes: &mut Vec<String>,
) -> Result<Option<Layer>> {
    let held = held::read(file, host)?;
    if held.is_empty() {
        return Ok(None);
    }
    let removed = held.without(&present.map(Restrictions::of).unwrap_or_default());
    if removed.is_empty() {
        return Ok(None);
    }
    notes.push(format!(
        "still applying what a fenced command removed from {} ({}); to drop it, run `fenced trust`",
        host.show(file),
        removed.summary()
    ));
    Ok(Some(Layer::new(Rank::Restricting, file.to_owned(), removed.settings(file))))
}

/// Puts each chosen table after its file.
fn with_tables(files: Vec<Layer>, request: &Request, host: &Host) -> Result<Vec<Layer>> {
    let by_variable =
        host.variable(PROFILE_VARIABLE).map(|name| name.to_string_lossy().into_owned());
    if let Some(name) = &by_variable
        && files.iter().all(|layer| !layer.settings.tables.contains_key(name))
    {
        let known: Vec<_> = files.iter().flat_map(|layer| layer.settings.tables.keys()).collect();
        let shown = text::shorten(name, 60);
        let error = Error::new(format!("{PROFILE_VARIABLE}: no policy file has [profile.{shown}]"));
        return Err(error.hint(match &known[..] {
            _ if profiles::is_built_in(name) => {
                format!("for the built-in one, pass --profile {name}")
            }
            [] => "add that table, or unset the variable".to_owned(),
            known => nearest(name, known),
        }));
    }
    let mut layers = Vec::new();
    for mut layer in files {
        let mut tables = Vec::new();
        for name in by_variable.iter().chain(&request.profiles) {
            if let Some(settings) = layer.settings.tables.remove(name) {
                let (rank, file, table) = (layer.rank, layer.file.clone(), Some(name.clone()));
                tables.push(Layer { rank, file, settings, table });
            }
        }
        layers.push(layer);
        layers.append(&mut tables);
    }
    Ok(layers)
}

/// What files above the checkout protect inside this root, hide, and keep off the network. A fenced
/// `git init` moves the edge of the checkout, and must not lift those. Nothing else in such a file
/// counts, errors included.
fn from_beyond(project: &Project, host: &Host) -> Vec<Layer> {
    let mut layers = Vec::new();
    for folder in project.top().ancestors().skip(1).take_while(|above| !host.covers_home(above)) {
        let file = folder.join(PROJECT_FILE);
        let present = Settings::read(&file).ok().flatten();
        let held = held::read(&file, host).unwrap_or_default();
        if present.is_none() && held.is_empty() || is_shared_folder(folder) {
            continue;
        }
        let removed = held.without(&present.as_ref().map(Restrictions::of).unwrap_or_default());
        let both = [(!removed.is_empty()).then(|| removed.settings(&file)), present];
        for all in both.into_iter().flatten() {
            let mut layer = Layer::new(Rank::Restricting, file.clone(), Settings::default());
            let keep = |mut entries: Vec<Sourced<PathBuf>>, applies: &dyn Fn(&Path) -> bool| {
                entries.retain(|entry| {
                    let Ok(Some(path)) = layer.locate(entry, host) else { return false };
                    match layer.pattern(entry, &path, host) {
                        Ok(Some((pattern, _))) => pattern.overlaps(&project.root),
                        Ok(None) => applies(&path),
                        Err(_) => false,
                    }
                });
                entries
            };
            let Settings {
                mut profiles, earlier_readable, hosts, network, is_network_implied, ..
            } = all;
            profiles.retain(|name| profiles::is_private(&name.value));
            layer.settings = Settings {
                protect: keep(all.protect, &|path| is_below(path, &project.root)),
                hide: keep(all.hide, &|path| path != project.root),
                readable: keep(all.readable, &|_| true),
                profiles,
                earlier_readable,
                hosts,
                network,
                is_network_implied,
                ..Settings::default()
            };
            layers.insert(0, layer);
        }
    }
    layers
}

impl Layer {
    fn new(rank: Rank, file: PathBuf, settings: Settings) -> Self {
        Self { rank, file: Some(file), settings, table: None }
    }

    /// Refuses the keys that a file of this rank cannot have, also in its tables.
    fn check_keys(&self, settings: &Settings, host: &Host) -> Result<()> {
        let is_own = matches!(self.rank, Rank::System | Rank::User);
        if let Some(key) = settings.learn.as_ref().filter(|key| key.value) {
            let error = key.error("`learn` can only be false, which forbids --learn", host);
            return Err(error.hint("to learn what a command needs, pass the flag"));
        } else if let Some(key) = settings.locked.first()
            && self.rank != Rank::System
        {
            let error = key.error("only the system's config can lock keys", host);
            return Err(error.hint("move `locked` to /etc/fenced/config.toml"));
        } else if let Some(key) = &settings.root
            && is_own
        {
            return Err(key.error("`root` belongs in a project's fenced.toml", host));
        } else if let Some(key) = &settings.audit
            && !is_own
        {
            let error = key.error("a project's file cannot set `audit`", host);
            return Err(error.hint("pass --audit, or set it in your own config or the system's"));
        } else if let Some(key) = &settings.trust_ref
            && !is_own
        {
            let error = key.error("a project's file cannot set `trust_ref`", host);
            return Err(
                error.hint("pass --trust-ref, or set it in your own config or the system's")
            );
        } else if let Some(rule) = settings.guard.off.first()
            && !is_own
        {
            let error = rule.error("a project cannot switch the guard's rules off", host);
            return Err(error.hint("move `off` to ~/.config/fenced/config.toml"));
        }
        if let Some(name) = settings.tables.keys().find(|name| profiles::is_built_in(name)) {
            let file = host.show(self.file.as_deref().unwrap_or(Path::new("")));
            let error =
                Error::new(format!("{file}: [profile.{name}] has the name of a built-in profile"));
            return Err(
                error.hint(format!("give it another name, and in it `profiles = [\"{name}\"]`"))
            );
        }
        settings.tables.values().try_for_each(|table| self.check_keys(table, host))
    }

    /// An entry made absolute: relative to its file, or for a flag to the working directory.
    /// `None` if it comes out empty, which only a default can make it do.
    pub fn locate(&self, entry: &Sourced<PathBuf>, host: &Host) -> Result<Option<PathBuf>> {
        let base = self.file.as_deref().and_then(Path::parent).unwrap_or(&host.working_dir);
        Ok(self.expand(entry, host)?.map(|path| base.join(path)))
    }

    /// The same, except that in a file which serves every project, a relative path starts at `root`.
    pub fn locate_in_project(
        &self,
        entry: &Sourced<PathBuf>,
        root: &Path,
        host: &Host,
    ) -> Result<Option<PathBuf>> {
        match self.rank {
            Rank::System | Rank::User => Ok(self.expand(entry, host)?.map(|path| root.join(path))),
            _ => self.locate(entry, host),
        }
    }

    /// `located` is what `locate` has given for the entry.
    pub fn pattern(
        &self,
        entry: &Sourced<PathBuf>,
        located: &Path,
        host: &Host,
    ) -> Result<Option<(Pattern, Vec<PathBuf>)>> {
        entry.pattern(&self.expand(entry, host)?.unwrap_or_default(), located, host)
    }

    pub fn expand(&self, entry: &Sourced<PathBuf>, host: &Host) -> Result<Option<PathBuf>> {
        // The shell has expanded a flag already.
        let (Some(text), Some(_)) = (entry.value.to_str(), &self.file) else {
            return Ok(Some(entry.value.clone()));
        };
        expand(text, host).map_err(|why| match why {
            Unexpandable::Unset(name) => entry
                .error(&format!("${name} is unset or empty, in \"{text}\""), host)
                .hint(format!(
                    "set it, or write ${{{name}:-}} to leave the entry out where it is not set"
                )),
            Unexpandable::Malformed(hint) => {
                entry.error(&format!("cannot expand \"{text}\""), host).hint(hint)
            }
        })
    }
}
