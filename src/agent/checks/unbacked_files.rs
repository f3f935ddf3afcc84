//! What in this project exists nowhere else.

use std::ffi::OsStr;
use std::path::Path;

use serde::Serialize;

use crate::config::{CACHE_TAG, Policy, is_output_file, is_output_folder};

#[derive(Default, Serialize)]
pub struct Unbacked {
    pub ignored: Vec<String>,
    pub unpushed_commits: u64,
    pub stashes: u64,
}

pub fn unbacked(policy: &Policy) -> Unbacked {
    let git = |words: &str| {
        super::git(policy, &words.split(' ').map(OsStr::new).collect::<Vec<_>>())
            .unwrap_or_default()
    };
    let is_remade = |entry: &&str| {
        let path = policy.project.top().join(entry.trim_end_matches('/'));
        Path::new(entry).iter().filter_map(OsStr::to_str).any(is_output_folder)
            || is_output_file(&path)
            || path.ancestors().any(|above| policy.undo.left_out.names(above))
            || path.join(CACHE_TAG).exists()
    };
    let ignored =
        git("ls-files -z --others --ignored --exclude-standard --directory --no-empty-directory");
    Unbacked {
        ignored: ignored
            .split_terminator('\0')
            .filter(|entry| !is_remade(entry))
            .map(str::to_owned)
            .collect(),
        unpushed_commits: git("rev-list --count --branches --not --remotes")
            .trim()
            .parse()
            .unwrap_or(0),
        stashes: git("stash list").lines().count() as u64,
    }
}
