//! Collects the protections of one run: the defaults, and what files, flags and profiles add.

use std::path::{Path, PathBuf};

use super::host::Traced;
use super::layers::{self, Layers, Rank};
use super::paths::{is_below, is_within};
use super::settings::{PROJECT_FILE, Sourced, nearest};
use super::trust::{Trust, Widening};
use super::{Grant, Host, Kind, Profile, Project, Protection, Source, profiles};
use crate::error::Result;

/// Files at the root that make something run later, outside the fence.
const RUN_LATER: [&str; 15] = [
    PROJECT_FILE,
    ".aider.conf.yml",
    ".claude/hooks",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".codex/config.toml",
    ".codex/hooks.json",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".gemini/settings.json",
    ".mcp.json",
    ".opencode/plugin",
    ".opencode/plugins",
    "opencode.json",
    "opencode.jsonc",
];
const GIT_HOOKS: &str = ".git/hooks";

pub fn collect(
    layers: &Layers,
    profiles: &[Profile],
    grants: &[Grant],
    project: &Project,
    host: &Host,
    trust: &mut Trust,
) -> Result<Vec<Protection>> {
    let mut protections = Vec::new();
    // Each link on the way is protected too, or it could be pointed elsewhere.
    let mut add = |listed: PathBuf, kind, source: &Source, name| {
        let Traced { path, links } =
            host.trace(&listed).unwrap_or(Traced { path: listed, links: Vec::new() });
        let all = [path].into_iter().chain(links);
        protections.extend(all.map(|path| Protection { path, kind, source: source.clone(), name }));
    };

    let lifted = lifted(layers, project, host, trust)?;
    for name in RUN_LATER.into_iter().filter(|name| !lifted.contains(name)) {
        add(project.root.join(name), Kind::Tracked, &Source::Default, Some(name));
    }
    if !lifted.contains(&GIT_HOOKS) {
        for (path, kind) in git_hooks(project) {
            add(path, kind, &Source::Default, Some(GIT_HOOKS));
        }
    }
    if let Some(git) = project.git().filter(|git| !is_within(&git.common, &project.root)) {
        add(git.common.clone(), Kind::History, &Source::Git, None);
    }
    for entry in layers::protected_from_beyond(project, host) {
        add(entry.value, Kind::Firm, &entry.source, None);
    }
    for layer in &layers.0 {
        let is_global = matches!(layer.rank, Rank::System | Rank::User);
        for entry in &layer.settings.protect {
            // A file that serves every project can only mean "in each one".
            let path = if is_global {
                project.root.join(layer.expand(entry, host)?)
            } else {
                layer.locate(entry, host)?
            };
            entry.refuse_pattern("protect", &path, host)?;
            add(
                path,
                if layer.rank == Rank::System { Kind::System } else { Kind::Firm },
                &entry.source,
                None,
            );
        }
        if let Some(file) =
            layer.file.as_ref().filter(|file| **file != project.root.join(PROJECT_FILE))
        {
            add(file.clone(), Kind::Firm, &Source::Own, None);
        }
    }
    for profile in profiles {
        for path in profile.tools.iter().flat_map(|tool| tool.protected(host)) {
            add(path, Kind::Firm, &Source::Profile(profile.name.clone()), None);
        }
    }
    // Most runs have no grant of the user's, and are spared the look.
    let wide: Vec<_> =
        grants.iter().filter(|grant| grant.source.is_users() || project.is_home(host)).collect();
    if !wide.is_empty() {
        for (path, source) in profiles::agents_settings(host)? {
            if wide.iter().any(|grant| is_below(&path, &grant.path))
                && !profiles.iter().any(|at| source == Source::Profile(at.name.clone()))
            {
                add(path, Kind::Firm, &source, None);
            }
        }
    }
    // A binary under the root is the project's own build.
    let binary = std::env::current_exe()
        .ok()
        .filter(|binary| !is_within(binary, &project.root) || project.is_home(host));
    let binaries = binary
        .iter()
        .flat_map(|own| ["fenced", "fenced-shell"].map(|name| own.with_file_name(name)));
    let binaries = binaries.filter(|other| {
        Some(other) != binary.as_ref() && grants.iter().any(|grant| grant.holds(other))
    });
    let own = [host.config_folder(), host.state_folder(), binary.clone()].into_iter().flatten();
    for path in own.chain(binaries).chain(host.system_files()) {
        add(path, Kind::Firm, &Source::Own, None);
    }
    Ok(protections)
}

/// The hooks, and the files that could send git to other hooks.
fn git_hooks(project: &Project) -> Vec<(PathBuf, Kind)> {
    let at_root = project.root.join(".git");
    let (own, common) = project.git().map_or((&at_root, &at_root), |git| (&git.own, &git.common));
    let mut paths = vec![
        (common.join("hooks"), Kind::Hooks),
        (common.join("modules"), Kind::SubmoduleHooks),
        (own.join("commondir"), Kind::Firm),
    ];
    // husky rewrites its folder on every install.
    let moved = project.hooks_path().filter(|folder| !folder.iter().any(|name| name == ".husky"));
    paths.extend(moved.map(|folder| (folder, Kind::Tracked)));
    if at_root.is_file() {
        paths.push((at_root, Kind::Firm));
    } else if *common != at_root {
        paths.push((at_root.join("hooks"), Kind::Hooks));
    }
    paths
}

fn lifted(
    layers: &Layers,
    project: &Project,
    host: &Host,
    trust: &mut Trust,
) -> Result<Vec<&'static str>> {
    let mut lifted = Vec::new();
    for layer in layers.granting() {
        for entry in &layer.settings.unprotect {
            for name in defaults_within(&layer.expand(entry, host)?, entry, project, host)? {
                if layer.rank != Rank::Project || trust.admits(Widening::Unprotect(name.to_owned()))
                {
                    lifted.push(name);
                }
            }
        }
    }
    Ok(lifted)
}

fn defaults_within(
    named: &Path,
    entry: &Sourced<PathBuf>,
    project: &Project,
    host: &Host,
) -> Result<Vec<&'static str>> {
    let all: Vec<_> = RUN_LATER.into_iter().chain([GIT_HOOKS]).collect();
    let is_named = |name: &&str| project.root.join(name).starts_with(project.root.join(named));
    let names: Vec<_> = all.iter().copied().filter(is_named).collect();
    if names.is_empty() {
        let error = entry.error(
            &format!("`unprotect` lifts only defaults, and {} is not one", named.display()),
            host,
        );
        return Err(error.hint(nearest(&named.to_string_lossy(), &all)));
    }
    Ok(names)
}
