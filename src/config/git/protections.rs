//! What the rules need to know about git, as data.

use std::path::{Path, PathBuf};

use nix::unistd::Pid;

use super::subcommands::{REFRESH_THE_INDEX, REPACK, WRITE_TRACKED_FILES};
use crate::config::{Host, Project};
use crate::rules::paths::is_within;
use crate::rules::{Extent, Grant, Layout, Nested, Program, Protection, Source, Task};
use crate::sys::process::Process;

pub const GIT: Program = Program {
    name: "git",
    options_with_value: &["-C", "-c", "--git-dir", "--namespace", "--work-tree"],
    delegating: &["stash"],
};

const CHECKING_OUT: Task = Task { program: &GIT, subcommands: Some(WRITE_TRACKED_FILES) };

pub const OPTIONAL_WRITE: (&str, Task) =
    ("index.lock", Task { program: &GIT, subcommands: Some(REFRESH_THE_INDEX) });

/// The entries of a git directory that cannot be rebuilt. Locks and drafts are anybody's to remove.
#[rustfmt::skip]
pub const HISTORY: Layout = Layout {
    names: &[
        "HEAD", "commondir", "config", "gitdir", "index", "logs", "modules", "objects",
        "packed-refs", "refs", "reftable", "shallow", "worktrees",
    ],
    repeated_in: "worktrees", is_pinned: false,
    scratch: ("tmp_", ".lock"),
};

const OF_WORKTREE: Layout = Layout { is_pinned: true, ..HISTORY };

/// `git init` writes samples, which run nothing.
const HOOKS: Extent = Extent::Contents { except_extension: "sample" };

/// A branch may be called `hooks/x`.
pub const SUBMODULE_HOOKS: Nested = Nested {
    folder: "hooks",
    beside: &["objects", "HEAD"],
    regexes: ["/modules/.+/hooks/[^/]+$", "/modules/.+/refs/"],
    except_extension: "sample",
};

/// Hook managers, and the package managers whose `prepare` scripts run them.
const HOOK_INSTALLERS: &[&str] = &[
    "bun",
    "composer",
    "git-lfs",
    "lefthook",
    "make",
    "npm",
    "overcommit",
    "pnpm",
    "pre-commit",
    "prek",
    "simple-git-hook",
    "yarn",
];

/// A package manager or `make` that deletes a hook may well mean it.
const HOOK_MANAGERS: &[&str] = &["lefthook", "overcommit", "pre-commit", "prek"];

/// husky rewrites its hooks folder on every install.
const REWRITTEN_ON_INSTALL: &str = ".husky";

/// git's processes, if one of them is the gc that a commit or a fetch starts in the background.
pub fn housekeepers(processes: &[Process]) -> Vec<Pid> {
    let gits: Vec<_> = processes.iter().filter(|at| at.name == GIT.name).map(|at| at.pid).collect();
    let is_gc = |pid: &Pid| {
        let arguments = crate::sys::os::arguments(pid.as_raw());
        GIT.subcommand_in(&arguments).is_some_and(|task| REPACK.contains(&task))
            && arguments.iter().any(|word| word == "--auto")
    };
    if !gits.iter().any(is_gc) {
        return Vec::new();
    }
    let is_gits = |pid: &Pid| {
        gits.contains(pid)
            || crate::sys::os::lineage(pid.as_raw())
                .into_iter()
                .any(|above| gits.contains(&Pid::from_raw(above)))
    };
    processes.iter().map(|at| at.pid).filter(is_gits).collect()
}

/// A default in the working tree, of which git may check another version out.
pub fn tracked(path: PathBuf) -> Protection {
    Protection { yields_to: Some(CHECKING_OUT), ..Protection::new(path, Source::Default) }
}

/// The hooks, and the files that could send git to other hooks.
pub fn hooks(project: &Project, host: &Host) -> Vec<Protection> {
    let protect = |path, extent| {
        let mut protection = Protection { extent, ..Protection::new(path, Source::Default) };
        if matches!(protection.extent, Extent::Contents { .. }) {
            protection.reinstalled_by = HOOK_INSTALLERS;
            protection.deleted_first_by = HOOK_MANAGERS;
        }
        protection
    };
    let at_root = project.root.join(".git");
    let named = project.git_as_named().or(project.git());
    let (own, common) = named.map_or((&at_root, &at_root), |git| (&git.own, &git.common));
    let mut all = Vec::new();
    // A variable can send this run's git elsewhere, and a later run may lack that.
    let usual = project.git().filter(|git| git.own != *own || git.common != *common);
    for (own, common) in [(own, common)].into_iter().chain(usual.map(|git| (&git.own, &git.common)))
    {
        all.push(protect(common.join("hooks"), HOOKS));
        all.push(protect(common.join("modules"), Extent::Nested(&SUBMODULE_HOOKS)));
        all.push(protect(own.join("commondir"), Extent::Everything));
    }
    for named in &project.git_config(host).hooks_paths {
        let listed: PathBuf = project.top().join(named).components().collect();
        let folder = host.resolve(&listed).unwrap_or_else(|_| listed.clone());
        // /dev/null is the usual way to switch hooks off.
        let is_exempt = is_within(&project.root, &folder)
            || folder.starts_with("/dev")
            || folder == common.join("hooks")
            || listed.iter().any(|name| name == REWRITTEN_ON_INSTALL);
        if !is_exempt {
            all.push(if is_within(&folder, common) {
                protect(listed, HOOKS)
            } else {
                tracked(listed)
            });
        }
    }
    if at_root.is_file() {
        all.push(protect(at_root, Extent::Everything));
    } else if *common != at_root {
        all.push(protect(at_root.join("hooks"), HOOKS));
    }
    all
}

pub fn is_bare_repository(folder: &Path) -> bool {
    !folder.ends_with(".git")
        && folder.join("HEAD").is_file()
        && ["objects", "refs"].iter().all(|name| folder.join(name).is_dir())
}

/// A bare repository is granted for pushing to it, and a later push would run its hooks unfenced.
pub fn granted_remotes(grants: &[Grant]) -> Vec<Protection> {
    let remotes =
        grants.iter().filter(|grant| grant.source.is_users() && is_bare_repository(&grant.path));
    let protect = |grant: &Grant| {
        [("hooks", HOOKS), ("config", Extent::Everything)].map(|(name, extent)| Protection {
            extent,
            ..Protection::new(grant.path.join(name), Source::Default)
        })
    };
    remotes.flat_map(protect).collect()
}

/// Only git may delete history from a git directory outside the root.
pub fn history(project: &Project) -> Option<Protection> {
    let git = project.git().filter(|git| !is_within(&git.common, &project.root))?;
    Some(Protection {
        extent: Extent::Deletion(&HISTORY),
        yields_to: Some(Task { program: &GIT, subcommands: None }),
        ..Protection::new(git.common.clone(), Source::Repository)
    })
}

/// `git worktree remove` goes on to delete a worktree's git folder after its files were refused, which
/// would leave those files outside any repository.
pub fn other_worktrees(project: &Project, grants: &[Grant]) -> Vec<Protection> {
    let Some(git) = project.git() else { return Vec::new() };
    let folders = git.common.join("worktrees").read_dir().into_iter().flatten().flatten();
    let is_out_of_reach = |folder: &PathBuf| {
        let is_removable =
            |top: &Path| grants.iter().any(|at| at.holds(&top.join(".git")) && !at.excepts(top));
        *folder != git.own
            && super::checkout_of_worktree(folder).is_some_and(|top| !is_removable(&top))
    };
    let protect = |folder| Protection {
        extent: Extent::Deletion(&OF_WORKTREE),
        ..Protection::new(folder, Source::Repository)
    };
    folders.map(|entry| entry.path()).filter(is_out_of_reach).map(protect).collect()
}
