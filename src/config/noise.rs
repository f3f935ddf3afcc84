//! The blocks that a user has accepted as harmless. They are still refused.

use std::path::{Path, PathBuf};

use super::Host;
use super::admission::{Admission, Consequence};
use super::layers::Layers;
use super::widening::Widening;
use crate::error::Result;
use crate::rules::network::DNS;
use crate::rules::paths::is_within;
use crate::rules::{Endpoint, Pattern};
use crate::text;

#[derive(Default)]
pub struct Noise {
    paths: Vec<PathBuf>,
    patterns: Vec<Pattern>,
    hosts: Vec<Endpoint>,
}

impl Noise {
    pub(super) fn settle(
        layers: &Layers,
        root: &Path,
        host: &Host,
        admission: &mut Admission,
    ) -> Result<Self> {
        let mut noise = Self::default();
        for (layer, entry) in layers.granting("noise", |settings| &settings.noise, admission) {
            let Some(path) = layer.locate_in_project(entry, root, host)? else {
                admission.admits(layer.rank, "noise", entry, Consequence::Empty);
                continue;
            };
            // A word such as `stats.example.com` could be either, and stands for both.
            let endpoint = entry.value.to_str().and_then(|text| Endpoint::parse(text).ok());
            let pattern = layer.pattern(entry, &path, host)?.map(|(pattern, _)| pattern);
            let widening = Widening::Noise(text::quote(&entry.value));
            if admission.admits(layer.rank, "noise", entry, Consequence::Widens(widening)) {
                noise.hosts.extend(endpoint);
                noise.patterns.extend(pattern);
                noise.paths.push(host.resolve(&path).unwrap_or(path));
            }
        }
        Ok(noise)
    }

    /// A tool that is refused a folder never gets to the file in it, so making that folder counts too.
    pub fn has_path(&self, path: &Path, is_mkdir: bool) -> bool {
        let is_listed =
            |listed: &PathBuf| is_within(path, listed) || is_mkdir && is_within(listed, path);
        self.paths.iter().any(is_listed)
            || self.patterns.iter().any(|at| at.match_in(path, || is_mkdir).is_some())
    }

    pub fn has_host(&self, to: &Endpoint) -> bool {
        self.hosts
            .iter()
            .any(|listed| listed.covers(to) || to.port == DNS && listed.covers_host(&to.host))
    }
}
