//! The secrets that `strict` has found in a project. They stay hidden until `fenced trust`.
//!
//! The search goes by `.gitignore` and stops in a huge tree, and a fenced command controls both. Each
//! root's paths are stored as `secrets/KEY.json` in the state folder.

use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::settings::saved;
use crate::config::{Host, key_of};
use crate::sys::state;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct StoredSecrets {
    version: u32,
    paths: Vec<PathBuf>,
}

/// Also those of the roots above, since a command can make a subfolder a root.
pub fn read(root: &Path, host: &Host) -> Vec<PathBuf> {
    root.ancestors().flat_map(|folder| read_one(folder, host)).collect()
}

pub fn store(root: &Path, found: &[PathBuf], host: &Host) -> io::Result<()> {
    // JSON holds only text.
    let mut paths: Vec<_> = found.iter().filter(|path| path.to_str().is_some()).cloned().collect();
    paths.sort();
    paths.dedup();
    let Some(file) = file_of(root, host) else { return Ok(()) };
    if paths.is_empty() || paths == read_one(root, host) {
        return Ok(());
    }
    state::create_dir(file.parent().unwrap_or(&file))?;
    state::replace(&file, serde_json::to_vec(&StoredSecrets { version: VERSION, paths })?)
}

pub fn forget(root: &Path, host: &Host) {
    file_of(root, host).inspect(|file| _ = state::remove_file(file));
}

fn read_one(root: &Path, host: &Host) -> Vec<PathBuf> {
    let bytes = file_of(root, host).and_then(|file| saved::read_bytes(&file).ok());
    let stored = bytes.and_then(|bytes| serde_json::from_slice::<StoredSecrets>(&bytes).ok());
    stored.map(|stored| stored.paths).unwrap_or_default()
}

fn file_of(root: &Path, host: &Host) -> Option<PathBuf> {
    Some(host.state_folder()?.join(format!("secrets/{}.json", key_of(root))))
}
