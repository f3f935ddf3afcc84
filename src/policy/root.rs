//! Chooses the root: the project folder that the command may write.

use std::path::{Path, PathBuf};

use super::Host;
use crate::error::{Context, Error, Result};

pub fn choose(flag: Option<&Path>, host: &Host, notes: &mut Vec<String>) -> Result<PathBuf> {
    let root = match (flag, host.variable("FENCED_ROOT")) {
        (Some(named), _) => existing_folder(named, "--root")?,
        (None, Some(named)) => existing_folder(named.as_ref(), "FENCED_ROOT")?,
        (None, None) => host.working_dir.clone(),
    };
    if !host.covers_home(&root) {
        return Ok(root);
    }
    let is_home = host.home.as_ref() == Some(&root) && root.parent().is_some();
    if is_home && flag.is_some() {
        notes.push("warning: the root is your home folder, so all of it is writable".to_owned());
        return Ok(root);
    }
    let (what, hint) = if is_home {
        ("your home folder", "run from a project folder, or pass `--root ~` if home is the project")
    } else {
        ("above your home folder", "run from a project folder, or name one with --root")
    };
    Err(Error::new(format!("refusing {} as the root: it is {what}", root.display())).hint(hint))
}

/// The top of the git checkout that holds `folder`. A repository of dotfiles in home is not one.
pub fn checkout_of(folder: &Path, host: &Host) -> Option<PathBuf> {
    let mut candidates = folder.ancestors().take_while(|above| !host.covers_home(above));
    candidates.find(|above| above.join(".git").exists()).map(Path::to_owned)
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
