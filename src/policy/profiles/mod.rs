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

const BUILT_IN: &str = include_str!(concat!(env!("OUT_DIR"), "/profiles.json"));

/// Paths to choose from, separated by ` | `. The first whose variables are all set counts.
#[derive(Deserialize)]
pub struct Place(String);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Definition {
    opt_in: bool,
    needs_approval: bool,
    /// Short for one tool with these caches.
    writable: Vec<Place>,
    tool: Vec<Tool>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tool {
    pub commands: Vec<String>,
    pub markers: Vec<String>,
    pub never_create: bool,
    caches: Vec<Place>,
    linux: Vec<Place>,
    macos: Vec<Place>,
    pub files: Vec<Place>,
    pub devices: Vec<Place>,
    pub protect: Vec<Place>,
    /// Names in a project that undo leaves out.
    pub regenerated: Vec<String>,
    noise: Vec<Place>,
    noise_from: Vec<String>,
    pub env: BTreeMap<String, String>,
}

pub struct Profile {
    pub name: String,
    pub source: Source,
    pub tools: Vec<Tool>,
}

/// The default profiles, and those that the layers name.
pub fn select(layers: &Layers, host: &Host, trust: &mut Trust) -> Result<Vec<Profile>> {
    let mut built_in: BTreeMap<String, Definition> = serde_json::from_str(BUILT_IN)
        .map_err(|error| Error::new(format!("a built-in profile is broken: {error}")))?;
    let names: Vec<String> = built_in.keys().cloned().collect();
    let mut profiles: Vec<Profile> = Vec::new();
    for layer in layers.granting() {
        for entry in &layer.settings.profiles {
            let name = &entry.value;
            if profiles.iter().any(|profile| profile.name == *name) {
                continue;
            }
            let own = if built_in.contains_key(name) {
                None
            } else {
                Some(users_own(entry, &names, host)?)
            };
            let widens = built_in.get(name).is_none_or(|definition| definition.needs_approval);
            if layer.rank == Rank::Project
                && widens
                && !trust.admits(Widening::Profile(name.clone()))
            {
                continue;
            }
            let definition = own.or_else(|| built_in.remove(name)).unwrap_or_default();
            profiles.push(definition.named(name.clone(), entry.source.clone()));
        }
    }
    let defaults = built_in.into_iter().filter(|(_, definition)| !definition.opt_in);
    profiles.extend(defaults.map(|(name, definition)| definition.named(name, Source::Default)));
    Ok(profiles)
}

fn users_own(entry: &Sourced<String>, built_in: &[String], host: &Host) -> Result<Definition> {
    let folder = host.config_folder().map(|folder| folder.join("profiles"));
    let files = folder.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    let own: BTreeMap<String, PathBuf> = files
        .filter_map(|file| {
            Some((file.file_name().to_str()?.strip_suffix(".toml")?.to_owned(), file.path()))
        })
        .collect();
    let Some(path) = own.get(&entry.value) else {
        let known: Vec<_> = built_in.iter().chain(own.keys()).collect();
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
        Profile { name, source, tools: self.tool }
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
