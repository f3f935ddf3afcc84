//! A path as a profile spells it.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::config::Host;
use crate::config::settings::expand::expand;

/// Paths to choose from, separated by ` | `. The first whose variables are all set counts.
#[derive(Deserialize)]
pub struct Place(pub(super) String);

impl Place {
    /// The absolute path, and whether a variable chose it.
    pub fn locate(&self, host: &Host) -> Option<(PathBuf, bool)> {
        let (path, moved) = choose(&self.0, host)?;
        Some((if path.is_absolute() { path } else { host.working_dir.join(path) }, moved))
    }

    pub fn is_pattern(&self) -> bool {
        self.0.ends_with('*')
    }

    /// Its one path, or the matches of a pattern.
    pub fn files(&self, host: &Host) -> Vec<PathBuf> {
        if self.is_pattern() {
            self.matches(host)
        } else {
            self.locate(host).map(|(path, _)| path).into_iter().collect()
        }
    }

    /// The existing paths that it matches, where it may end in `*`.
    pub fn matches(&self, host: &Host) -> Vec<PathBuf> {
        let Some((pattern, _)) = self.locate(host) else { return Vec::new() };
        let beside = pattern
            .parent()
            .and_then(|folder| folder.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        beside.map(|entry| entry.path()).filter(|path| fits_pattern(path, &pattern)).collect()
    }
}

pub fn choose(choices: &str, host: &Host) -> Option<(PathBuf, bool)> {
    // Most are one path, and every start would pay for searching those twice.
    if !choices.contains(' ') {
        return spelled_out(choices, host);
    }
    choices.split(" | ").find_map(|choice| match choice.split_once(" in ") {
        Some((key, file)) if !key.contains('/') => {
            let path = expand(&setting_in(&choose(file, host)?.0, key)?, host).ok()??;
            path.is_absolute().then_some((path, true))
        }
        _ => spelled_out(choice, host),
    })
}

fn spelled_out(choice: &str, host: &Host) -> Option<(PathBuf, bool)> {
    match choice.strip_prefix('@').and_then(|rest| rest.split_once('/')) {
        Some((base, rest)) => Some((base_folder(base, host)?.join(rest), false)),
        None => Some((expand(choice, host).ok()??, choice.contains('$'))),
    }
}

/// The value of a line `key = VALUE` in a tool's own config file.
pub fn setting_in(file: &Path, key: &str) -> Option<String> {
    let text = crate::config::settings::saved::read(file).ok()??;
    let value = text
        .lines()
        .rev()
        .find_map(|line| line.trim().strip_prefix(key)?.trim_start().strip_prefix(['=', ':']))?;
    Some(value.trim().trim_matches(['"', '\'']).to_owned())
}

fn base_folder<'a>(name: &str, host: &'a Host) -> Option<Cow<'a, Path>> {
    match name {
        "cache" => host.cache_folder(),
        "xdg-cache" => host.xdg("XDG_CACHE_HOME", ".cache"),
        "xdg-config" => host.xdg("XDG_CONFIG_HOME", ".config"),
        "xdg-data" => host.xdg("XDG_DATA_HOME", ".local/share"),
        "xdg-state" => host.xdg("XDG_STATE_HOME", ".local/state"),
        _ => None,
    }
}

pub fn fits_pattern(path: &Path, pattern: &Path) -> bool {
    match pattern.as_os_str().as_encoded_bytes().strip_suffix(b"*") {
        Some(start) => path.as_os_str().as_encoded_bytes().starts_with(start),
        None => path == pattern,
    }
}
