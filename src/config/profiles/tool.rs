//! One program's needs, within a profile.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::place::{Place, choose, fits_pattern};
use crate::config::Host;
use crate::config::settings::saved;
use crate::rules::{Service, ServiceKind};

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
    /// Folders in which it writes its default settings once. They are granted only while empty.
    pub first_use: Vec<Place>,
    /// Folders that are not a cache, so undo keeps them.
    pub state: Vec<Place>,
    protect_in_state: Vec<PathBuf>,
    regenerated_in_state: Vec<PathBuf>,
    /// The entries of a folder whose names start like this.
    pub names: Vec<Place>,
    /// The same for a history: it cannot be deleted, and earlier copies beside it stay closed.
    pub histories: Vec<Place>,
    pub files: Vec<Place>,
    pub devices: Vec<Place>,
    sockets: Vec<Place>,
    linux_sockets: Vec<Place>,
    /// On macOS: the Mach services that it looks up and registers, and the IOKit classes that it opens.
    mach_lookup: Vec<String>,
    mach_register: Vec<String>,
    iokit: Vec<String>,
    /// Its sockets pass names on to the network, so they are closed where that is restricted.
    pub resolves_names: bool,
    pub hide: Vec<Place>,
    /// Its installations, which stay readable in a hidden home.
    pub readable: Vec<Place>,
    /// Its settings, which stay readable unless they hold a secret.
    pub settings: Vec<Place>,
    /// Names that it looks for in each folder above the project. They stay readable.
    pub settings_above: Vec<PathBuf>,
    /// Settings that are hidden with home. Where these and `settings` are hidden, the programs in `read_by`
    /// find them without their credentials.
    pub redacted: Vec<Place>,
    /// The same, for names in the project and in the folders above it.
    pub project_settings: Vec<PathBuf>,
    pub copies: Vec<CopiedSettings>,
    /// Patterns for the variables that say where packages come from, in any case.
    pub address_variables: Vec<String>,
    /// Files that the programs in `read_by` find empty where they are hidden.
    pub probes: Vec<Place>,
    pub read_by: Vec<String>,
    pub safeguards: Vec<Safeguard>,
    /// Variables to point at folders of these names, among the project's own caches.
    pub private_caches: BTreeMap<String, PathBuf>,
    protect: Vec<Place>,
    /// Names in a project that undo leaves out.
    regenerated: Vec<String>,
    noise: Vec<Place>,
    noise_from: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Words to add to a variable, whether or not the user has set it.
    append: BTreeMap<String, String>,
    /// The same where the run has a temp folder or caches of its own, for which `@temp` and `@caches` stand.
    append_for_own: BTreeMap<String, String>,
    /// JSON files that it has to write, each with the key under which the file can name commands.
    pub commands_in: BTreeMap<String, Place>,
    /// `env` is left out for these commands, and where one of these files in the project has this word.
    pub env_not_for: Vec<String>,
    env_not_with: BTreeMap<String, String>,
    /// A missing cache is made only if this program is on PATH.
    if_installed: Option<String>,
    /// Python environments.
    pub environments: Vec<Place>,
    /// Folders that are granted although programs on PATH lie in them.
    pub programs: Vec<Place>,
    /// As `env`, where the network is restricted.
    pub env_if_restricted: BTreeMap<String, String>,
}

/// A setting that must not be lost when its file is hidden, and the variable that says the same.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Safeguard {
    pub file: Place,
    pub key: String,
    pub value: String,
    pub variable: String,
}

/// Settings of which a private profile keeps a copy, without credentials, among the project's own caches.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CopiedSettings {
    pub of: Place,
    /// For a pattern, the folder of the copies.
    pub to: PathBuf,
    /// It is pointed at the copy, which is then made only if the file is hidden.
    pub variable: Option<String>,
    /// If there are any, only these tables of a TOML file are copied.
    #[serde(default)]
    pub tables: Vec<String>,
}

impl Tool {
    pub(super) fn with_caches(caches: Vec<Place>) -> Self {
        Self { caches, ..Self::default() }
    }

    pub fn caches(&self) -> impl Iterator<Item = &Place> {
        if cfg!(target_os = "macos") { &self.macos } else { &self.linux }.iter().chain(&self.caches)
    }

    /// Each one, or the name that is malformed.
    pub fn services(&self) -> impl Iterator<Item = Result<Service, &str>> {
        let lists =
            ServiceKind::ALL.into_iter().zip([&self.mach_lookup, &self.mach_register, &self.iokit]);
        lists.flat_map(|(kind, names)| {
            names.iter().map(move |name| Service::new(kind, name).ok_or(&**name))
        })
    }

    pub fn sockets(&self, host: &Host) -> impl Iterator<Item = PathBuf> {
        let linux = if cfg!(target_os = "linux") { &self.linux_sockets[..] } else { &[] };
        self.sockets.iter().chain(linux).filter_map(|Place(choices)| {
            if choices.starts_with("@/") {
                return Some(choices.into());
            }
            let (path, _) = choose(choices, host)?;
            let bare = path.to_str().and_then(|url| url.strip_prefix("unix://")).map(PathBuf::from);
            Some(bare.unwrap_or(path)).filter(|path| path.is_absolute())
        })
    }

    /// Unless it gets other caches, a refusal on the way to its noise may be what makes it fail.
    pub(super) fn without_grants(self, gets_other_caches: bool) -> Self {
        Self {
            regenerated: self.regenerated,
            noise: self.noise,
            noise_from: if gets_other_caches { self.noise_from } else { Vec::new() },
            readable: self.readable,
            settings: self.settings,
            settings_above: self.settings_above,
            redacted: self.redacted,
            project_settings: self.project_settings,
            copies: self.copies,
            address_variables: self.address_variables,
            append_for_own: self.append_for_own,
            probes: self.probes,
            read_by: self.read_by,
            safeguards: self.safeguards,
            mach_lookup: self.mach_lookup,
            mach_register: self.mach_register,
            ..Self::default()
        }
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
    pub fn is_noise(&self, program: &[u8], path: &Path, is_mkdir: bool, host: &Host) -> bool {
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
        unset
            .filter_map(|(name, value)| match &**value {
                "@first-cache" => {
                    Some((name.clone(), self.caches().next()?.locate(host)?.0.into()))
                }
                _ => Some((name.clone(), choose(value, host)?.0.into())),
            })
            .chain(self.append.iter().filter_map(|(name, words)| {
                let mut value = host.variable(name).unwrap_or_default().to_owned();
                // An outer fence has added them already.
                let has_them = value.as_encoded_bytes().ends_with(words.as_bytes());
                value.push(format!("{}{words}", if value.is_empty() { "" } else { " " }));
                (!has_them).then(|| (name.clone(), value))
            }))
    }

    /// The words to add to each variable, so that the tool uses the run's own folders.
    pub fn words_for_own(&self, temp: Option<&Path>, caches: Option<&Path>) -> Vec<(&str, String)> {
        let mut all = Vec::new();
        for (variable, words) in &self.append_for_own {
            for (mark, folder) in [("@temp", temp), ("@caches", caches)] {
                if let Some(folder) = folder.and_then(Path::to_str)
                    && words.contains(mark)
                {
                    all.push((&**variable, words.replace(mark, folder)));
                }
            }
        }
        all
    }

    pub fn is_configured_in(&self, root: &Path) -> bool {
        self.env_not_with.iter().any(|(file, word)| {
            saved::read_bytes(&root.join(file))
                .is_ok_and(|bytes| String::from_utf8_lossy(&bytes).contains(word))
        })
    }

    pub fn is_installed(&self, host: &Host) -> bool {
        let on_path = || std::env::split_paths(host.variable("PATH").unwrap_or_default());
        self.if_installed
            .as_ref()
            .is_none_or(|name| on_path().any(|folder| folder.join(name).exists()))
    }

    /// Whether it would let the command change `path`, or connect to it.
    pub fn covers(&self, path: &Path, host: &Host) -> bool {
        let places = self
            .caches()
            .chain(&self.files)
            .chain(&self.environments)
            .chain(&self.programs)
            .chain(&self.state);
        let mut all = places.filter_map(|place| host.resolve(&place.locate(host)?.0).ok());
        all.any(|place| path.starts_with(&place) || place.starts_with(path) && !path.exists())
            || self.devices.iter().any(|at| at.matches(host).iter().any(|device| device == path))
    }
}
