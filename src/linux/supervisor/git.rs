//! Recognises git as it checks files out.

use super::caller::Caller;
use crate::linux::proc;
use crate::policy::{Action, Policy};

/// Subcommands that write only what the repository tracks. `clean`, `apply`, `config` and `mv` are
/// not among them.
const CHECKING_OUT: [&str; 14] = [
    "bisect",
    "checkout",
    "cherry-pick",
    "clone",
    "merge",
    "pull",
    "read-tree",
    "rebase",
    "reset",
    "restore",
    "revert",
    "sparse-checkout",
    "stash",
    "switch",
];
/// git's own options that take the next word.
const WITH_VALUE: [&str; 5] = ["-C", "-c", "--git-dir", "--namespace", "--work-tree"];

/// A `git` that the command could have written itself does not count.
pub fn is_checking_out(caller: &Caller, policy: &Policy) -> bool {
    let is_git = proc::executable(caller.thread)
        .is_some_and(|file| file.ends_with("git") && !policy.allows(Action::Write, &file));
    let line = std::fs::read(format!("/proc/{}/cmdline", caller.thread)).unwrap_or_default();
    let line = String::from_utf8_lossy(&line);
    let mut words = line.split('\0').skip(1);
    while let Some(word) = words.next() {
        if WITH_VALUE.contains(&word) {
            words.next();
        } else if !word.starts_with('-') {
            return is_git && (CHECKING_OUT.contains(&word) || word == "checkout--worker");
        }
    }
    false
}
