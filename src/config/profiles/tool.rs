//! One program's needs, within a profile.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::place::{Place, choose, fits_pattern};
use crate::config::Host;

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

impl Tool {
    pub(super) fn with_caches(caches: Vec<Place>) -> Self {
        Self { caches, ..Self::default() }
    }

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

    pub(super) fn without_grants(self) -> Self {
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
        unset.filter_map(|(name, value)| match &**value {
            "@first-cache" => Some((name.clone(), self.caches().next()?.locate(host)?.0.into())),
            _ => Some((name.clone(), choose(value, host)?.0.into())),
        })
    }
}
