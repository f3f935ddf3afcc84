//! What undo covers, and within which limits.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gix_ignore::glob::wildmatch;
use serde::{Deserialize, Serialize};

use super::layers::{Layer, Layers, Rank};
use super::paths::{is_below, is_within};
use super::settings::UndoSettings;
use super::trust::{Trust, Widening};
use super::{Grant, Host, Policy, Profile, Reach, Source, Sourced};
use crate::error::Result;

/// Their machines are thrown away after the job. `CI` alone is also set on people's own.
const HOSTED_CI: [&str; 9] = [
    "APPVEYOR",
    "BITBUCKET_BUILD_NUMBER",
    "CIRCLECI",
    "CIRRUS_CI",
    "CODEBUILD_BUILD_ID",
    "GITHUB_ACTIONS",
    "GITLAB_CI",
    "TF_BUILD",
    "TRAVIS",
];
const LARGEST_COPY: u64 = 256 << 20;

pub struct Undo {
    pub enabled: Sourced<bool>,
    pub places: Vec<PathBuf>,
    pub skips: Skips,
    pub limits: Limits,
}

/// Patterns for a name or, where they are absolute, for a whole path.
pub type Skips = Vec<PathBuf>;

/// Part of the stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// With none, only copies are limited.
    pub max_file_size: Option<u64>,
    pub max_size: u64,
    pub max_age: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Keeping {
    Kept,
    /// Deletions are listed, and nothing is kept.
    Noted,
    Left,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_file_size: None, max_size: 2 << 30, max_age: Duration::from_secs(7 * 86_400) }
    }
}

impl Limits {
    pub fn largest_copy(&self) -> u64 {
        self.max_file_size.unwrap_or(LARGEST_COPY)
    }
}

impl Undo {
    pub(super) fn settle(
        layers: &Layers,
        profiles: &[Profile],
        grants: &[Grant],
        (root, host): (&Path, &Host),
        trust: &mut Trust,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let is_kept = |grant: &&Grant| {
            matches!(grant.reach, Reach::Tree | Reach::File)
                && (matches!(grant.source, Source::Root | Source::Git | Source::State(_))
                    || grant.source.is_users())
        };
        let places: Vec<_> = grants.iter().filter(is_kept).map(|at| at.path.clone()).collect();
        let tools = profiles.iter().flat_map(|profile| &profile.tools);
        let mut skips: Skips = tools.flat_map(|tool| tool.skipped(host)).collect();
        let caches = grants
            .iter()
            .filter(|at| at.reach == Reach::Tree && !is_kept(at))
            .map(|grant| grant.path.clone());
        let is_covered = |path: &PathBuf| places.iter().any(|place| is_below(path, place));
        skips.extend(caches.chain(host.state_folder()).filter(is_covered));

        let is_hosted = HOSTED_CI.iter().any(|name| host.variable(name).is_some())
            && host.variable("RUNNER_ENVIRONMENT").is_none_or(|kind| kind != "self-hosted");
        let source = if is_hosted { Source::HostedCi } else { Source::Default };
        let enabled = Sourced { value: !is_hosted, source };
        let mut undo = Self { enabled, places, skips, limits: Limits::default() };
        let mut by_system = None;
        for layer in layers.granting() {
            let asked = &layer.settings.undo;
            // Keeping less takes a safeguard away, which a project's file cannot do by itself.
            let mut may_loosen = |key: &str, value: String| match layer.rank {
                Rank::System => true,
                _ if by_system.is_some_and(|system: &UndoSettings| system.has(key)) => {
                    notes.push(format!("the system's policy keeps undo.{key} as it is"));
                    false
                }
                Rank::Project => trust.admits(Widening::Setting(format!("undo.{key}"), value)),
                _ => true,
            };
            undo.apply(asked, &mut may_loosen);
            for entry in &asked.skip {
                let pattern = skip_pattern(layer, entry, root, host)?;
                if may_loosen("skip", crate::text::quote(&entry.value)) {
                    undo.skips.push(pattern);
                }
            }
            by_system = by_system.or((layer.rank == Rank::System).then_some(asked));
        }
        Ok(undo)
    }

    fn apply(&mut self, asked: &UndoSettings, may_loosen: &mut impl FnMut(&str, String) -> bool) {
        let limits = &mut self.limits;
        if let Some(enabled) = &asked.enabled
            && (enabled.value || !self.enabled.value || may_loosen("enabled", "false".to_owned()))
        {
            self.enabled = enabled.clone();
        }
        if let Some(size) = asked.max_file_size
            && (size >= limits.largest_copy() || may_loosen("max_file_size", size.to_string()))
        {
            limits.max_file_size = Some(size);
        }
        if let Some(size) = asked.max_size
            && (size >= limits.max_size || may_loosen("max_size", size.to_string()))
        {
            limits.max_size = size;
        }
        if let Some(age) = asked.max_age
            && (age >= limits.max_age || may_loosen("max_age", format!("{age:?}")))
        {
            limits.max_age = age;
        }
    }
}

/// Whether a pattern names the last step of `path`.
pub fn is_skipped(path: &Path, skips: &[PathBuf]) -> bool {
    let whole = path.as_os_str().as_encoded_bytes();
    let name = whole.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let fits = |pattern: &PathBuf| {
        let pattern = pattern.as_os_str().as_encoded_bytes();
        let text = if pattern.starts_with(b"/") { whole } else { name };
        pattern == text
            || (pattern.first() == text.first() || matches!(pattern, [b'*' | b'?' | b'[', ..]))
                && wildmatch(pattern.into(), text.into(), wildmatch::Mode::NO_MATCH_SLASH_LITERAL)
    };
    // A branch may have any name.
    skips.iter().any(fits) && !path.ancestors().skip(1).any(|above| above.ends_with(".git"))
}

fn skip_pattern(
    layer: &Layer,
    entry: &Sourced<PathBuf>,
    root: &Path,
    host: &Host,
) -> Result<PathBuf> {
    let pattern: PathBuf = layer.expand(entry, host)?.components().collect();
    Ok(match layer.rank {
        _ if pattern.iter().count() == 1 && pattern.is_relative() => pattern,
        Rank::System | Rank::User => root.join(pattern).components().collect(),
        _ => host.resolve(&layer.locate(entry, host)?).unwrap_or(pattern),
    })
}

impl Policy {
    /// For what lies in a folder that is in none of the places.
    pub fn keeping_beyond_places(&self, folder: &Path) -> Keeping {
        let holding = self.grants.iter().filter(|grant| is_within(folder, &grant.path));
        match holding.max_by_key(|grant| grant.path.as_os_str().len()) {
            Some(grant) if grant.source == Source::Temp => Keeping::Noted,
            _ => Keeping::Left,
        }
    }
}
