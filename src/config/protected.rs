//! Collects the protections of one run: the defaults, and what files, flags and profiles add.

use std::path::{Path, PathBuf};

use super::admission::{Admission, Consequence, Rank};
use super::host::Traced;
use super::layers::Layers;
use super::path_set::PathSet;
use super::settings::{PROJECT_FILE, nearest};
use super::widening::Widening;
use super::{Host, Profile, Project, git, profiles};
use crate::error::Result;
use crate::rules::paths::{is_below, is_within};
use crate::rules::{
    Action, Extent, Grant, GrantKind, Layout, Pattern, Protection, Source, Sourced,
};

/// Files at the root that make something run later, outside the fence. A last name may have a wildcard.
const RUN_LATER: &[&str] = &[
    PROJECT_FILE,
    ".agents/plugins",
    ".agents/skills",
    ".aider.conf.yml",
    ".claude/agents",
    ".claude/commands",
    ".claude/hooks",
    ".claude/launch.json",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/skills",
    ".claude/workflows",
    ".codex/agents",
    ".codex/config.toml",
    ".codex/environments",
    ".codex/hooks",
    ".codex/hooks.json",
    ".codex/rules",
    ".codex/skills",
    ".cursor/cli.json",
    ".cursor/hooks",
    ".cursor/hooks.json",
    ".cursor/mcp.json",
    ".cursor/sandbox.json",
    ".cursor/worktrees.json",
    ".gemini/.env",
    ".gemini/agents",
    ".gemini/commands",
    ".gemini/hooks",
    ".gemini/policies",
    ".gemini/sandbox*",
    ".gemini/settings.json",
    ".gemini/skills",
    ".github/agents",
    ".github/copilot",
    ".github/extensions",
    ".github/hooks",
    ".github/lsp.json",
    ".github/mcp.json",
    ".github/skills",
    ".mcp.json",
    ".opencode/agent*",
    ".opencode/command*",
    ".opencode/opencode.json",
    ".opencode/opencode.jsonc",
    ".opencode/plugin",
    ".opencode/plugins",
    ".opencode/skill*",
    ".opencode/tool",
    ".opencode/tools",
    ".opencode/tui.json*",
    ".pi/extensions",
    ".pi/mcp.json",
    ".pi/settings.json",
    ".pi/skills",
    ".vscode/mcp.json",
    "opencode.json",
    "opencode.jsonc",
];
const ONE_FILE: Layout =
    Layout { names: &[], repeated_in: "", is_pinned: false, scratch: ("", "") };
const GIT_HOOKS: &str = ".git/hooks";

pub fn collect(
    layers: &Layers,
    profiles: &[Profile],
    grants: &[Grant],
    project: &Project,
    host: &Host,
    admission: &mut Admission,
) -> Result<Vec<Protection>> {
    let mut listed = Vec::new();
    let lifted = lifted(layers, project, host, admission)?;
    // An agent that starts in a subfolder reads that folder's files too.
    let below_root =
        host.working_dir.ancestors().take_while(|folder| is_below(folder, &project.root));
    for folder in below_root.chain([&*project.root]) {
        let is_default = |name: &&&str| {
            !lifted.contains(name) && (**name != PROJECT_FILE || folder == project.root)
        };
        for name in RUN_LATER.iter().filter(is_default) {
            let protection =
                Protection { name: Some(name), ..git::protections::tracked(folder.join(name)) };
            listed.push(with_wildcard(protection, name, host));
        }
    }
    if !lifted.contains(&GIT_HOOKS) {
        let hooks = git::protections::hooks(project, host)
            .into_iter()
            .chain(git::protections::granted_remotes(grants));
        listed.extend(hooks.map(|hooks| Protection { name: Some(GIT_HOOKS), ..hooks }));
    }
    listed.extend(git::protections::history(project));
    listed.extend(git::protections::other_worktrees(project, grants));

    for layer in &layers.0 {
        for entry in &layer.settings.protect {
            let Some(path) = layer.locate_in_project(entry, &project.root, host)? else {
                admission.admits(layer.rank, "protect", entry, Consequence::Empty);
                continue;
            };
            let is_mandatory = layer.rank == Rank::System;
            let protect =
                |path| Protection { is_mandatory, ..Protection::new(path, entry.source.clone()) };
            let pattern = layer.pattern(entry, &path, host)?;
            // A file can really have a wildcard in its name.
            if pattern.is_none() || path.symlink_metadata().is_ok() {
                listed.push(protect(path));
            }
            if let Some((pattern, links)) = pattern {
                listed.extend(links.into_iter().map(protect));
                let base = protect(pattern.base.clone());
                listed.push(Protection { extent: Extent::Matching(pattern), ..base });
            }
        }
        match &layer.file {
            Some(file) if *file == project.root.join(PROJECT_FILE) || layer.table.is_some() => {}
            // A package's file is checked out like the one at the root.
            Some(file) if layer.rank == Rank::Restricting && is_within(file, &project.root) => {
                listed.push(git::protections::tracked(file.clone()));
            }
            Some(file) => listed.push(Protection::new(file.clone(), Source::Own)),
            None => {}
        }
    }
    for profile in profiles {
        for (path, _) in
            profile.tools.iter().flat_map(|tool| &tool.histories).filter_map(|at| at.locate(host))
        {
            let protection = Protection::new(path, Source::Profile(profile.name.clone()));
            listed.extend(
                protection
                    .path
                    .exists()
                    .then_some(Protection { extent: Extent::Deletion(&ONE_FILE), ..protection }),
            );
        }
        let paths = profile.tools.iter().flat_map(|tool| tool.protected(host));
        listed.extend(
            paths.map(|path| of_profile(path, Source::Profile(profile.name.clone()), host)),
        );
    }
    // Only a grant of the user's can cover an agent's settings, and most runs have none.
    let wide: Vec<_> =
        grants.iter().filter(|grant| grant.source.is_users() || project.is_home(host)).collect();
    if !wide.is_empty() {
        for (path, source) in profiles::agents_settings(host)? {
            if wide.iter().any(|grant| is_below(&path, &grant.path))
                && !profiles.iter().any(|at| source == Source::Profile(at.name.clone()))
            {
                listed.push(of_profile(path, source, host));
            }
        }
    }
    listed.extend(own_files(grants, project, host).map(|path| Protection::new(path, Source::Own)));

    // What no grant reaches is read-only already.
    let granted: PathSet = grants.iter().map(|grant| &*grant.path).collect();
    let names: Vec<_> = grants.iter().filter(|grant| grant.kind == GrantKind::Names).collect();
    let is_reached = |at: &Protection| {
        granted.overlaps(&at.path)
            || names.iter().any(|grant| grant.reaches(Action::Write, &at.path))
    };
    let mut missing = crate::sys::paths::MissingFolder::default();
    let resolve = |listed: Protection| {
        let is_in_missing_folder = missing.holds(&listed.path, &project.root);
        resolved(listed, is_in_missing_folder, host)
    };
    Ok(listed.into_iter().flat_map(resolve).filter(is_reached).collect())
}

fn of_profile(path: PathBuf, source: Source, host: &Host) -> Protection {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    with_wildcard(Protection::new(path, source), &name, host)
}

/// If `name` has a wildcard, the protection covers the matches of its path's last name.
fn with_wildcard(protection: Protection, name: &str, host: &Host) -> Protection {
    let (true, Some(folder)) = (name.contains('*'), protection.path.parent()) else {
        return protection;
    };
    let glob = name.rsplit('/').next().unwrap_or(name).to_owned();
    let base = host.trace(folder).map_or(folder.to_owned(), |traced| traced.path);
    let extent = Extent::Matching(Pattern { base, glob, only_folders: false });
    Protection { path: folder.to_owned(), extent, ..protection }
}

/// Each link on the way is protected too, or it could be pointed elsewhere.
fn resolved(
    listed: Protection,
    is_in_missing_folder: bool,
    host: &Host,
) -> impl Iterator<Item = Protection> {
    let untraced = || Traced { path: listed.path.clone(), links: Vec::new() };
    let Traced { path, links } = if is_in_missing_folder {
        untraced()
    } else {
        host.trace(&listed.path).unwrap_or_else(|_| untraced())
    };
    [path].into_iter().chain(links).map(move |path| Protection { path, ..listed.clone() })
}

/// fenced's config, state and binaries.
fn own_files(grants: &[Grant], project: &Project, host: &Host) -> impl Iterator<Item = PathBuf> {
    // A binary under the root is the project's own build.
    let binary = std::env::current_exe()
        .ok()
        .filter(|binary| !is_within(binary, &project.root) || project.is_home(host));
    let beside = binary
        .iter()
        .flat_map(|own| ["fenced", "fenced-shell"].map(|name| own.with_file_name(name)));
    let is_at_risk = |other: &PathBuf| {
        Some(other) != binary.as_ref() && grants.iter().any(|grant| grant.holds(other))
    };
    let beside: Vec<_> = beside.filter(is_at_risk).collect();
    let own = [host.config_folder(), host.state_folder(), binary].into_iter().flatten();
    own.chain(beside).chain(host.system_files())
}

fn lifted(
    layers: &Layers,
    project: &Project,
    host: &Host,
    admission: &mut Admission,
) -> Result<Vec<&'static str>> {
    let mut lifted = Vec::new();
    for (layer, entry) in layers.granting("unprotect", |at| &at.unprotect, admission) {
        let Some(named) = layer.expand(entry, host)? else {
            admission.admits(layer.rank, "unprotect", entry, Consequence::Empty);
            continue;
        };
        for name in defaults_within(&named, entry, project, host)? {
            let consequence = Consequence::Widens(Widening::Unprotect(name.to_owned()));
            if admission.admits(layer.rank, "unprotect", entry, consequence) {
                lifted.push(name);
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
    let all: Vec<_> = RUN_LATER.iter().copied().chain([GIT_HOOKS]).collect();
    let located = project.root.join(named);
    let pattern = entry.pattern(named, &located, host)?;
    let is_named = |name: &&str| match &pattern {
        Some((pattern, _)) => pattern.match_in(&project.root.join(name), || true).is_some(),
        None => project.root.join(name).starts_with(&located),
    };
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
