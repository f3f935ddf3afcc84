//! All that fenced knows about git's files. git itself runs unfenced only to read objects, in `commits`.
//!
//! This file finds a checkout and its git directories.

pub mod commits;
pub mod config;
pub mod ignored;
pub mod objects;
pub mod protections;
pub mod subcommands;
pub mod syntax;

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Host;
use super::settings::saved;
use crate::sys::paths::is_shared_folder;

pub struct Checkout {
    pub top: PathBuf,
    /// Absent when `.git` points at a repository that does not point back.
    pub git: Option<GitDirs>,
}

pub struct GitDirs {
    /// This worktree's own.
    pub own: PathBuf,
    /// Shared by every worktree, and holds `own`.
    pub common: PathBuf,
}

impl Checkout {
    /// Home is not searched, since it may hold a repository of dotfiles. Nor is temp, where any
    /// fenced command could plant one.
    pub fn holding(folder: &Path, host: &Host) -> Option<Self> {
        let candidates = folder.ancestors().take_while(|above| !host.covers_home(above));
        let (top, kind) = candidates
            .filter_map(|above| {
                Some((above, above.join(".git").symlink_metadata().ok()?.file_type()))
            })
            .next()?;
        let is_temp = is_shared_folder(top) || host.path_variable("TMPDIR").as_deref() == Some(top);
        if is_temp && top != folder {
            return None;
        }
        let git = if kind.is_dir() {
            Some(GitDirs { own: top.join(".git"), common: top.join(".git") })
        } else {
            GitDirs::linked_from(top)
        };
        Some(Self { top: top.to_owned(), git })
    }
}

impl GitDirs {
    /// Where git itself would look from `top`, which may be a bare repository. A fenced command can choose
    /// this, so it only ever adds protections.
    pub fn named_by(top: &Path, host: &Host) -> Option<Self> {
        let (pointer, in_variable) =
            (top.join(".git"), |name| host.resolve(host.variable(name)?.as_ref()).ok());
        let own = match in_variable("GIT_DIR") {
            Some(named) => named,
            None if pointer.is_dir() => pointer,
            None => named_in(&pointer, b"gitdir: ", top)
                .or_else(|| is_git_dir(top).then(|| top.to_owned()))?,
        };
        let common =
            in_variable("GIT_COMMON_DIR").or_else(|| named_in(&own.join("commondir"), b"", &own));
        Some(Self { common: common.unwrap_or(own.clone()), own })
    }

    /// A fenced command can write `.git`, so only a link back from the other side is believed.
    fn linked_from(top: &Path) -> Option<Self> {
        let pointer = top.join(".git");
        let own = named_in(&pointer, b"gitdir: ", top)?;
        if named_in(&own.join("gitdir"), b"", &own).as_ref() == Some(&pointer) {
            // Its `commondir` file is writable too, so the layout decides.
            let common = own.parent().filter(|folder| folder.ends_with("worktrees"))?.parent()?;
            return is_git_dir(common)
                .then(|| Self { common: common.to_owned(), own: own.clone() });
        }
        // A submodule.
        let entries = syntax::parse(&saved::read_bytes(&own.join("config")).ok()?)?;
        let (_, worktree) = entries.iter().rfind(|(key, _)| key == "core.worktree")?;
        let points_back = own.join(worktree).canonicalize().is_ok_and(|found| found == top);
        (points_back && is_git_dir(&own) && !top.starts_with(&own))
            .then(|| Self { common: own.clone(), own })
    }
}

pub fn is_git_dir(folder: &Path) -> bool {
    folder.join("objects").is_dir() && folder.join("HEAD").is_file()
}

/// The top of the linked worktree that has this git directory.
pub fn checkout_of_worktree(own: &Path) -> Option<PathBuf> {
    Some(named_in(&own.join("gitdir"), b"", own)?.parent()?.to_owned())
}

/// The resolved path that a one-line file names.
fn named_in(file: &Path, prefix: &[u8], base: &Path) -> Option<PathBuf> {
    let line = saved::read_bytes(file).ok()?;
    base.join(OsStr::from_bytes(line.strip_prefix(prefix)?.trim_ascii_end())).canonicalize().ok()
}
