//! The caches that toolchains need.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Grant, Host, Source};
use crate::error::{Error, Result};

#[derive(Deserialize)]
struct Profile {
    commands: Vec<String>,
    markers: Vec<String>,
    caches: Vec<Vec<String>>,
}

pub fn caches(command: &[OsString], root: &Path, host: &Host) -> Result<Vec<Grant>> {
    let profile: Profile = toml::from_str(include_str!("../../profiles/node.toml"))
        .map_err(|error| Error::new(error.to_string()))?;
    let program = command.first().and_then(|word| Path::new(word).file_name());
    let needed = profile.commands.iter().any(|name| program == Some(name.as_ref()))
        || profile.markers.iter().any(|name| root.join(name).exists());
    let locate = |choice: &String| -> Option<PathBuf> {
        match choice.strip_prefix('$') {
            Some(name) => host.path_variable(name),
            None => host.resolve(&host.home.as_ref()?.join(choice.strip_prefix("~/")?)).ok(),
        }
    };
    let found = profile.caches.iter().filter_map(|choices| choices.iter().find_map(locate));
    Ok(found
        .filter(|path| !host.covers_home(path))
        .filter(|path| !needed || std::fs::create_dir_all(path).is_ok())
        .filter_map(|path| Grant::of_existing(path, Source::Profile("node".to_owned())).ok())
        .collect())
}
