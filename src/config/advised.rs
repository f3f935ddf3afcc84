//! What the last card or `--learn` run in a project advised, for `fenced allow --last`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::settings::saved;
use super::{Host, Project};
use crate::sys::state;

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advised {
    pub paths: Vec<PathBuf>,
    /// As `--host` takes them.
    pub hosts: Vec<String>,
}

impl Advised {
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty() && self.hosts.is_empty()
    }
}

pub fn store(advised: &Advised, project: &Project, host: &Host) {
    if !host.is_fenced()
        && let Some(file) = file_for(project, host)
        && let Ok(json) = serde_json::to_vec(advised)
    {
        let _ = state::create_dir(file.parent().unwrap_or(&file))
            .and_then(|()| state::replace(&file, json));
    }
}

/// A later card that advises nothing must not leave an earlier one's advice to be taken for its own.
pub fn forget(project: &Project, host: &Host) {
    if let Some(file) = file_for(project, host).filter(|file| !host.is_fenced() && file.exists()) {
        let _ = state::remove_file(&file);
    }
}

pub fn read(project: &Project, host: &Host) -> Advised {
    let bytes = file_for(project, host).and_then(|file| saved::read_bytes(&file).ok());
    bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()).unwrap_or_default()
}

fn file_for(project: &Project, host: &Host) -> Option<PathBuf> {
    Some(host.state_folder()?.join(format!("advised/{}.json", project.key())))
}
