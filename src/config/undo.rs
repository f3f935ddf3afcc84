//! What undo covers, and within which limits.

use std::path::{Path, PathBuf};
use std::time::Duration;

use gix_ignore::glob::wildmatch;
use serde::{Deserialize, Serialize};

use super::UndoMethod;
use super::admission::{Admission, Consequence, Rank};
use super::layers::{Layer, Layers};
use super::path_set::PathSet;
use super::precedence::{Key, Order, default};
use super::widening::Widening;
use super::{Host, Profile, Project};
use crate::error::Result;
use crate::rules::{Grant, GrantKind, Source, Sourced};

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
pub const LARGEST_COPY: u64 = 256 << 20;

#[derive(Clone)]
pub struct UndoSettings {
    pub enabled: Sourced<bool>,
    pub method: Sourced<UndoMethod>,
    pub places: Vec<PathBuf>,
    pub left_out: LeftOut,
    pub limits: Limits,
}

/// What undo does not keep in its places. A pattern is for a name or, if it is absolute, a whole path.
#[derive(Clone, Default)]
pub struct LeftOut {
    pub skips: Vec<PathBuf>,
    /// What a tool can make again. A file that git tracks is kept all the same.
    pub regenerated: Vec<PathBuf>,
}

impl LeftOut {
    /// Whether a pattern names the last step of `path`.
    pub fn names(&self, path: &Path) -> bool {
        is_skipped(path, &self.skips) || is_skipped(path, &self.regenerated)
    }
}

/// Part of the stored format.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Limits {
    /// With none, only copies are limited.
    pub max_file_size: Option<u64>,
    pub max_size: u64,
    pub max_age: Duration,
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

    /// The part of `max_size` that files from temp may take.
    pub fn temp_size(&self) -> u64 {
        self.max_size / 4
    }
}

impl UndoSettings {
    pub(super) fn settle(
        layers: &Layers,
        profiles: &[Profile],
        grants: &[Grant],
        (project, host): (&Project, &Host),
        admission: &mut Admission,
    ) -> Result<Self> {
        let is_kept = |grant: &&Grant| {
            matches!(grant.kind, GrantKind::Tree | GrantKind::File)
                && (matches!(grant.source, Source::Root | Source::Repository | Source::State(_))
                    || grant.source.is_users())
        };
        let places: Vec<_> = grants.iter().filter(is_kept).map(|at| at.path.clone()).collect();
        let tools = profiles.iter().flat_map(|profile| &profile.tools);
        let regenerated = tools.flat_map(|tool| tool.skipped(host)).collect();
        let mut skips = Vec::new();
        let caches = grants
            .iter()
            .filter(|at| at.kind == GrantKind::Tree && !is_kept(at))
            .map(|grant| grant.path.clone());
        let covered: PathSet = places.iter().map(|place| &**place).collect();
        skips.extend(caches.chain(host.state_folder()).filter(|path| covered.has_above(path)));
        // Keeping less takes a safeguard away, which a project's file cannot do by itself.
        for (layer, entry) in layers.granting("undo.skip", |at| &at.undo.skip, admission) {
            let pattern = skip_pattern(layer, entry, &project.root, host)?;
            let widening =
                Widening::Setting("undo.skip".to_owned(), crate::text::quote(&entry.value));
            let consequence =
                pattern.as_ref().map_or(Consequence::Empty, |_| Consequence::Widens(widening));
            if admission.admits(layer.rank, "undo.skip", entry, consequence) {
                skips.extend(pattern);
            }
        }

        let is_hosted = is_hosted_ci(host);
        let source = if is_hosted { Source::HostedCi } else { Source::Default };
        let enabled = Key::new("undo.enabled", |at| &at.undo.enabled);
        let enabled = enabled.settle(layers, Sourced { value: !is_hosted, source }, admission);
        let mut size = |key: Key<u64>, usual| {
            key.ordered(Order::Size).settle(layers, default(usual), admission)
        };
        let max_file_size =
            size(Key::new("undo.max_file_size", |at| &at.undo.max_file_size), LARGEST_COPY);
        let max_file_size = max_file_size.source.is_users().then_some(max_file_size.value);
        let max_size =
            size(Key::new("undo.max_size", |at| &at.undo.max_size), Limits::default().max_size)
                .value;
        let max_age = Key::new("undo.max_age", |at| &at.undo.max_age);
        let max_age = max_age.settle(layers, default(Limits::default().max_age), admission).value;
        let method = Key::new("undo.method", |at| &at.undo.method).ordered(Order::Unordered);
        let method = method.settle(layers, default(UndoMethod::Auto), admission);
        Ok(Self {
            enabled,
            method,
            places,
            left_out: LeftOut { skips, regenerated },
            limits: Limits { max_file_size, max_size, max_age },
        })
    }
}

fn is_hosted_ci(host: &Host) -> bool {
    // GitLab sets this where a job runs straight on the runner's own machine.
    let is_shared = host.variable("CI_SHARED_ENVIRONMENT").is_some();
    HOSTED_CI.iter().any(|name| host.variable(name).is_some())
        && host.variable("RUNNER_ENVIRONMENT").is_none_or(|kind| kind != "self-hosted")
        && host.variable("AGENT_ISSELFHOSTED").is_none_or(|is| is != "1")
        && !is_shared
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
) -> Result<Option<PathBuf>> {
    let (Some(written), Some(located)) = (layer.expand(entry, host)?, layer.locate(entry, host)?)
    else {
        return Ok(None);
    };
    let pattern: PathBuf = written.components().collect();
    Ok(Some(match layer.rank {
        _ if pattern.iter().count() == 1 && pattern.is_relative() => pattern,
        Rank::System | Rank::User => root.join(pattern).components().collect(),
        _ => host.resolve(&located).unwrap_or(pattern),
    }))
}
