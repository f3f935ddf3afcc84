//! Profiles: what a toolchain needs besides the project. See `docs/profiles.md` for the format.

mod needs;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use needs::Needs;
use serde::Deserialize;

use super::layers::{Layers, Rank};
use super::settings::expand::expand;
use super::settings::{Sourced, nearest, saved};
use super::trust::{Trust, Widening};
use super::{Host, Source};
use crate::error::{Error, Result};

/// Each one's name, whether it is a default, and its JSON.
const BUILT_IN: &[(&str, (bool, &str))] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// Paths to choose from, separated by ` | `. The first whose variables are all set counts.
#[derive(Deserialize)]
pub struct Place(String);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Definition {
    #[serde(rename = "opt_in")]
    _opt_in: bool,
    needs_approval: bool,
    /// It is chosen by a command of its name, and needs approval in a project's file.
    agent: bool,
    /// Said before that command starts, unless it has one of these words.
    note: Option<String>,
    note_unless: Vec<String>,
    /// What using it gives away, as words that follow "which".
    warning: Option<String>,
    /// It takes the place of the default profiles, apart from the essential ones.
    private: bool,
    essential: bool,
    /// Short for one tool with these caches.
    writable: Vec<Place>,
    tool: Vec<Tool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    /// The programs and project files that show it is needed, so that a missing cache is created.
    pub commands: Vec<String>,
    pub markers: Vec<String>,
    pub never_create: bool,
    caches: Vec<Place>,
    linux: Vec<Place>,
    macos: Vec<Place>,
    /// Folders that are not a cache, so undo keeps them.
    pub state: Vec<Place>,
    protect_in_state: Vec<PathBuf>,
    regenerated_in_state: Vec<PathBuf>,
    /// The entries of a folder whose names start like this.
    pub names: Vec<Place>,
    pub files: Vec<Place>,
    pub devices: Vec<Place>,
    sockets: Vec<Place>,
    linux_sockets: Vec<Place>,
    pub hide: Vec<Place>,
    /// Variables to point at folders of these names, among the project's own caches.
    pub private_caches: BTreeMap<String, PathBuf>,
    protect: Vec<Place>,
    /// Names in a project that undo leaves out.
    regenerated: Vec<String>,
    noise: Vec<Place>,
    noise_from: Vec<String>,
    pub env: BTreeMap<String, String>,
}

pub struct Profile {
    pub name: String,
    pub source: Source,
    pub tools: Vec<Tool>,
    pub warning: Option<String>,
    pub is_private: bool,
}

/// The default profiles, those that the layers name, and the agent's that `command` starts.
pub fn select(
    layers: &Layers,
    command: &[OsString],
    host: &Host,
    trust: &mut Trust,
    notes: &mut Vec<String>,
) -> Result<Vec<Profile>> {
    let mut profiles: Vec<Profile> = Vec::new();
    let is_new =
        |name: &str, profiles: &[Profile]| profiles.iter().all(|profile| profile.name != name);
    for layer in &layers.0 {
        for entry in &layer.settings.profiles {
            let name = &entry.value;
            // Of a file further up the checkout, only what tightens counts.
            let is_void = layer.rank == Rank::Above && built_in(name)?.is_none_or(|at| !at.private);
            if is_void || !is_new(name, &profiles) {
                continue;
            }
            let (definition, widens) = match built_in(name)? {
                Some(known) if known.needs_approval || known.agent => (known, true),
                Some(known) => (known, false),
                None => (users_own(entry, host)?, true),
            };
            if layer.rank != Rank::Project
                || !widens
                || trust.admits(Widening::Profile(name.clone()))
            {
                profiles.push(definition.named(name.clone(), entry.source.clone()));
            }
        }
    }
    let program = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(name) = program.filter(|name| is_new(name, &profiles))
        && let Some(mut agent) = built_in(name)?.filter(|definition| definition.agent)
    {
        let has_word =
            |word: &String| command.iter().any(|given| given.to_string_lossy().contains(word));
        notes.extend(agent.note.take().filter(|_| !agent.note_unless.iter().any(has_word)));
        profiles.push(agent.named(name.to_owned(), Source::Flag));
    }
    let is_private = profiles.iter().any(|profile| profile.is_private);
    for (name, (is_default, _)) in BUILT_IN {
        if *is_default
            && is_new(name, &profiles)
            && let Some(mut default) = built_in(name)?
        {
            if is_private && !default.essential {
                default.tool = default.tool.into_iter().map(Tool::without_grants).collect();
            }
            profiles.push(default.named((*name).to_owned(), Source::Default));
        }
    }
    Ok(profiles)
}

/// Every agent's settings and hooks, for a grant that happens to cover them.
pub fn agents_settings(host: &Host) -> Result<Vec<(PathBuf, Source)>> {
    let mut paths = Vec::new();
    for (name, _) in BUILT_IN.iter().filter(|(_, (is_default, _))| !is_default) {
        let tools =
            built_in(name)?.filter(|found| found.agent).into_iter().flat_map(|agent| agent.tool);
        let protected = tools.flat_map(|tool| tool.protected(host));
        paths.extend(protected.map(|path| (path, Source::Profile((*name).to_owned()))));
    }
    Ok(paths)
}

pub fn warning_of(name: &str) -> Option<String> {
    built_in(name).ok()??.warning
}

fn built_in(name: &str) -> Result<Option<Definition>> {
    let json = BUILT_IN.iter().find(|(known, _)| *known == name);
    let parsed = json.map(|(_, (_, json))| serde_json::from_str(json)).transpose();
    parsed.map_err(|error| Error::new(format!("the built-in profile {name} is broken: {error}")))
}

fn users_own(entry: &Sourced<String>, host: &Host) -> Result<Definition> {
    let folder = host.config_folder().map(|folder| folder.join("profiles"));
    let files = folder.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let own: BTreeMap<String, PathBuf> = files
        .filter_map(|file| {
            Some((file.file_name().to_str()?.strip_suffix(".toml")?.to_owned(), file.path()))
        })
        .collect();
    let Some(path) = own.get(&entry.value) else {
        let known: Vec<_> =
            BUILT_IN.iter().map(|(name, _)| *name).chain(own.keys().map(|name| &**name)).collect();
        let unknown = format!("unknown profile `{}`", crate::text::shorten(&entry.value, 60));
        return Err(entry.error(&unknown, host).hint(nearest(&entry.value, &known)));
    };
    let text = saved::read(path)?.unwrap_or_default();
    toml::from_str(&text).map_err(|error| {
        let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
        Error::new(format!(
            "{}:{}: {}",
            path.display(),
            before.split('\n').count(),
            error.message()
        ))
    })
}

impl Definition {
    fn named(mut self, name: String, source: Source) -> Profile {
        if !self.writable.is_empty() {
            self.tool.push(Tool { caches: self.writable, ..Tool::default() });
        }
        Profile { name, source, tools: self.tool, warning: self.warning, is_private: self.private }
    }
}

impl Profile {
    /// Whether a folder holds a file that shows the use of one of its tools.
    pub fn is_marked(&self, folder: &Path) -> bool {
        let needs = Needs::of(&[], [folder].into());
        self.tools.iter().any(|tool| needs.include(tool))
    }
}

impl Tool {
    pub fn caches(&self) -> impl Iterator<Item = &Place> {
        if cfg!(target_os = "macos") { &self.macos } else { &self.linux }.iter().chain(&self.caches)
    }

    pub fn sockets(&self, host: &Host) -> impl Iterator<Item = PathBuf> {
        let linux = self.linux_sockets.iter().filter(|_| cfg!(target_os = "linux"));
        self.sockets.iter().chain(linux).filter_map(|Place(choices)| {
            if choices.starts_with("@/") {
                return Some(choices.into());
            }
            let (path, _) = choose(choices, host)?;
            let bare = path.to_str().and_then(|url| url.strip_prefix("unix://")).map(PathBuf::from);
            Some(bare.unwrap_or(path)).filter(|path| path.is_absolute())
        })
    }

    fn without_grants(self) -> Self {
        let Self { regenerated, noise, noise_from, .. } = self;
        Self { regenerated, noise, noise_from, ..Self::default() }
    }

    pub fn protected(&self, host: &Host) -> Vec<PathBuf> {
        let listed = self.protect.iter().filter_map(|place| Some(place.locate(host)?.0));
        listed.chain(self.in_state(&self.protect_in_state, host)).collect()
    }

    /// Names anywhere in a project, and paths in its state.
    pub fn skipped(&self, host: &Host) -> impl Iterator<Item = PathBuf> {
        self.regenerated
            .iter()
            .map(Into::into)
            .chain(self.in_state(&self.regenerated_in_state, host))
    }

    fn in_state(&self, names: &[PathBuf], host: &Host) -> impl Iterator<Item = PathBuf> {
        let folders =
            self.state.iter().filter_map(|place| host.resolve(&place.locate(host)?.0).ok());
        folders.flat_map(move |folder| names.iter().map(move |name| folder.join(name)))
    }

    /// Whether the tool expects to be refused this, and carries on.
    pub fn shrugs_off(&self, program: &[u8], path: &Path, is_mkdir: bool, host: &Host) -> bool {
        let fits = |pattern: PathBuf| {
            let on_the_way = is_mkdir && pattern.starts_with(path);
            on_the_way || path.ancestors().any(|above| fits_pattern(above, &pattern))
        };
        self.noise_from.iter().any(|name| program.starts_with(name.as_bytes()))
            && self
                .noise
                .iter()
                .filter_map(|place| Some(host.trace(&place.locate(host)?.0).ok()?.path))
                .any(fits)
    }

    /// The variables that the tool wants and the user has not set.
    pub fn variables(&self, host: &Host) -> impl Iterator<Item = (String, OsString)> {
        let unset = self.env.iter().filter(|(name, _)| host.variable(name).is_none());
        unset.filter_map(|(name, value)| match &**value {
            "@first-cache" => Some((name.clone(), self.caches().next()?.locate(host)?.0.into())),
            _ => Some((name.clone(), choose(value, host)?.0.into())),
        })
    }
}

impl Place {
    /// The absolute path, and whether a variable chose it.
    pub fn locate(&self, host: &Host) -> Option<(PathBuf, bool)> {
        let (path, moved) = choose(&self.0, host)?;
        Some((if path.is_absolute() { path } else { host.working_dir.join(path) }, moved))
    }

    /// The existing paths that it matches, where it may end in `*`.
    pub fn matches(&self, host: &Host) -> Vec<PathBuf> {
        let Some((pattern, _)) = self.locate(host) else { return Vec::new() };
        let beside = pattern
            .parent()
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        beside.map(|entry| entry.path()).filter(|path| fits_pattern(path, &pattern)).collect()
    }
}

fn choose(choices: &str, host: &Host) -> Option<(PathBuf, bool)> {
    choices.split(" | ").find_map(|choice| {
        match choice.strip_prefix('@').and_then(|rest| rest.split_once('/')) {
            Some((base, rest)) => Some((base_folder(base, host)?.join(rest), false)),
            None => Some((expand(choice, host).ok()?, choice.contains('$'))),
        }
    })
}

fn base_folder<'a>(name: &str, host: &'a Host) -> Option<Cow<'a, Path>> {
    match name {
        "cache" => host.cache_folder(),
        "xdg-cache" => host.xdg("XDG_CACHE_HOME", ".cache"),
        "xdg-config" => host.xdg("XDG_CONFIG_HOME", ".config"),
        "xdg-data" => host.xdg("XDG_DATA_HOME", ".local/share"),
        "xdg-state" => host.xdg("XDG_STATE_HOME", ".local/state"),
        _ => None,
    }
}

fn fits_pattern(path: &Path, pattern: &Path) -> bool {
    match pattern.as_os_str().as_encoded_bytes().strip_suffix(b"*") {
        Some(start) => path.as_os_str().as_encoded_bytes().starts_with(start),
        None => path == pattern,
    }
}
