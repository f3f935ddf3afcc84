//! Paths inside the fence that stay read-only.

use std::path::{Path, PathBuf};

use super::git::is_git_dir;
use super::host::Traced;
use super::layers::{self, Layers, Rank};
use super::paths::{is_below, is_within};
use super::settings::{PROJECT_FILE, Sourced, nearest};
use super::trust::{Trust, Widening};
use super::{Action, Host, Profile, Project, Source};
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
/// The entries of a git directory that cannot be rebuilt.
const HISTORY: [&str; 13] = [
    "HEAD",
    "commondir",
    "config",
    "gitdir",
    "index",
    "logs",
    "modules",
    "objects",
    "packed-refs",
    "refs",
    "reftable",
    "shallow",
    "worktrees",
];
const GIT_HOOKS: &str = ".git/hooks";

#[derive(Clone, Debug)]
pub struct Protection {
    /// Absolute, with no symlink above it.
    pub path: PathBuf,
    pub kind: Kind,
    pub source: Source,
    /// What `unprotect` calls it, if it is a default.
    pub name: Option<&'static str>,
}

/// In rising order of firmness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// A git directory outside the root, from which only git may delete the history.
    History,
    /// A default in the working tree. git may check another version of it out.
    Tracked,
    /// git's hooks folder. The folder itself and its samples run nothing.
    Hooks,
    /// The folder of submodules' git directories, in which only the hooks are protected.
    SubmoduleHooks,
    Firm,
    /// Firm, and not even `--best-effort` runs without it.
    System,
}

impl Protection {
    pub fn refuses(&self, action: Action, path: &Path) -> bool {
        if !is_within(path, &self.path) {
            return is_below(&self.path, path) && self.refuses_above(action, path);
        }
        let hooks = match self.kind {
            Kind::History => return action == Action::Delete && is_history(path, &self.path),
            Kind::Hooks => Some(&*self.path),
            Kind::SubmoduleHooks => {
                let mut folders = path.ancestors().take_while(|above| is_below(above, &self.path));
                folders.find(|above| {
                    above.ends_with("hooks") && above.parent().is_some_and(is_git_dir)
                })
            }
            _ => return true,
        };
        hooks.is_some_and(|hooks| !is_inert_in_hooks(action, path, hooks))
    }

    /// A folder above it must stay a folder, and must not carry it away.
    fn refuses_above(&self, action: Action, above: &Path) -> bool {
        match action {
            Action::Create | Action::Write => !above.is_dir(),
            Action::Rename => {
                self.kind != Kind::SubmoduleHooks && self.path.symlink_metadata().is_ok()
            }
            _ => false,
        }
    }

    /// Whether putting `from` at `to` would bring something to the protected path.
    pub fn arrives_with(&self, from: &Path, to: &Path) -> bool {
        let Ok(rest) = self.path.strip_prefix(to) else { return false };
        let carried = from.join(rest);
        let mut on_the_way = carried.ancestors().take_while(|above| is_within(above, from));
        on_the_way.any(|step| {
            step.symlink_metadata().is_ok_and(|found| step == carried || !found.is_dir())
        })
    }
}

/// Locks and drafts are anybody's to remove, and so is a tool's own file in a worktree's folder.
fn is_history(path: &Path, git: &Path) -> bool {
    let names: Vec<_> =
        path.strip_prefix(git).unwrap_or(path).iter().map(|name| name.to_string_lossy()).collect();
    let entry = match &names[..] {
        [first, _, entry, ..] if first == "worktrees" => entry,
        [entry, ..] => entry,
        [] => return true,
    };
    HISTORY.contains(&&**entry)
        && names.last().is_some_and(|name| !name.ends_with(".lock") && !name.starts_with("tmp_"))
}

/// What `git init` and `rm -rf .git` do to a hooks folder that holds no hook.
fn is_inert_in_hooks(action: Action, path: &Path, hooks: &Path) -> bool {
    if path == hooks {
        return action == Action::Mkdir
            || !hooks.is_symlink() && (action == Action::Delete || action.changes_metadata());
    }
    path.extension().is_some_and(|extension| extension == "sample")
}

pub fn collect(
    layers: &Layers,
    profiles: &[Profile],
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
        for (path, _) in profile
            .tools
            .iter()
            .flat_map(|tool| &tool.protect)
            .filter_map(|place| place.locate(host))
        {
            add(path, Kind::Firm, &Source::Profile(profile.name.clone()), None);
        }
    }
    // A binary under the root is the project's own build.
    let binary = std::env::current_exe()
        .ok()
        .filter(|binary| !is_within(binary, &project.root) || project.is_home(host));
    for path in [host.config_folder(), host.state_folder(), binary]
        .into_iter()
        .flatten()
        .chain(host.system_files())
    {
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
