//! Chooses the root: the project folder that the command may write.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use super::git::config::GitConfig;
use super::git::{Checkout, GitDirs};
use super::key_of;
use super::settings::{PROJECT_FILE, parse, saved};
use super::{Host, held};
use crate::error::{Context, Error, Result};

pub struct Project {
    pub root: PathBuf,
    pub checkout: Option<Checkout>,
    named_git: Option<GitDirs>,
    git_config: OnceLock<GitConfig>,
}

impl Project {
    pub fn find(flag: Option<&Path>, host: &Host) -> Result<Self> {
        let named = match (flag, host.variable("FENCED_ROOT")) {
            (Some(named), _) => Some(existing_folder(named, "--root")?),
            (None, Some(named)) => Some(existing_folder(named.as_ref(), "FENCED_ROOT")?),
            (None, None) => None,
        };
        let start = named.clone().unwrap_or_else(|| host.working_dir.clone());
        let mut project = Self::at(start, host);
        if named.is_none() {
            let has_policy = |folder: &&Path| {
                let file = folder.join(PROJECT_FILE);
                if file.symlink_metadata().is_err() {
                    return held::exists(&file, host);
                }
                !is_package_file(&file)
            };
            let nearest = project.folders_upward().find(has_policy).map(Path::to_owned);
            project.root = nearest.unwrap_or(project.root);
        }
        if !host.covers_home(&project.root) {
            return Ok(project);
        }
        let (what, hint) = match project.root.parent() {
            None => ("the whole filesystem", "run from a project folder, or name one with --root"),
            _ if !project.is_home(host) => {
                ("above your home folder", "use a project folder that does not hold HOME")
            }
            _ if flag.is_some() => return Ok(project),
            _ => (
                "your home folder",
                "run from a project folder, or pass `--root ~` if home is the project",
            ),
        };
        Err(Error::new(format!("refusing {} as the root: it is {what}", project.root.display()))
            .hint(hint))
    }

    /// The root need not exist.
    pub fn at(root: PathBuf, host: &Host) -> Self {
        let checkout = Checkout::holding(&root, host);
        let named_git = GitDirs::named_by(checkout.as_ref().map_or(&root, |at| &at.top), host);
        Self { checkout, root, named_git, git_config: OnceLock::new() }
    }

    pub fn is_home(&self, host: &Host) -> bool {
        host.home.as_ref() == Some(&self.root)
    }

    /// The top of the checkout, or else the root.
    pub fn top(&self) -> &Path {
        self.checkout.as_ref().map_or(&self.root, |checkout| &checkout.top)
    }

    /// The root, and each folder above it in the same checkout.
    pub fn folders_upward(&self) -> impl Iterator<Item = &Path> {
        self.root.ancestors().take_while(|above| above.starts_with(self.top()))
    }

    pub fn git(&self) -> Option<&GitDirs> {
        self.checkout.as_ref()?.git.as_ref()
    }

    /// The git directories that git would use, also where fenced does not believe that they are the project's.
    pub fn git_as_named(&self) -> Option<&GitDirs> {
        self.named_git.as_ref()
    }

    /// As it was when this was first called.
    pub fn git_config(&self, host: &Host) -> &GitConfig {
        self.git_config.get_or_init(|| GitConfig::read(&self.root, self.git_as_named(), host))
    }

    /// What approvals belong to: the same for all worktrees, and before and after `git init`.
    pub fn identity(&self) -> &Path {
        match self.git().map(|git| &git.common) {
            Some(common) if common.ends_with(".git") => common.parent().unwrap_or(common),
            Some(common) => common,
            None => self.top(),
        }
    }

    pub fn key(&self) -> String {
        key_of(self.identity())
    }
}

/// Whether a file says `root = false`. Most files lack the word, and so are parsed only once.
fn is_package_file(file: &Path) -> bool {
    let Ok(Some(text)) = saved::read(file) else { return false };
    text.contains("root")
        && parse(&text, file).is_ok_and(|settings| settings.root.is_some_and(|root| !root.value))
}

fn existing_folder(named: &Path, setting: &str) -> Result<PathBuf> {
    let step = format!("cannot use {setting} {}", named.display());
    let hint = |error: Error| error.hint("name a folder that exists");
    let folder = named.canonicalize().context(&step).map_err(hint)?;
    if folder.is_dir() {
        Ok(folder)
    } else {
        Err(hint(Error::new(format!("{step}: not a folder"))))
    }
}
