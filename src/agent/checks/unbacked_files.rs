//! What in this project exists nowhere else.

use std::ffi::OsStr;

use serde::Serialize;

use crate::config::{Disposable, Policy};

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
        Disposable::at(&path, policy.project.top(), &policy.undo.left_out) != Disposable::No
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
