//! Recognises git, and what it is doing.

use crate::linux::proc::{self, Stat};
use crate::policy::{Action, Policy};

/// Subcommands that write only what the repository tracks. `clean`, `apply`, `config` and `mv` are
/// not among them.
const CHECKING_OUT: [&str; 16] = [
    "am",
    "bisect",
    "checkout",
    "checkout--worker",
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
/// These refresh the index if they can, and carry on if not.
const LOOKING: [&str; 3] = ["describe", "diff", "status"];
/// git's own options that take the next word.
const WITH_VALUE: [&str; 5] = ["-C", "-c", "--git-dir", "--namespace", "--work-tree"];

/// A `git` that the command could have written itself does not count.
pub fn is_git(pid: i32, policy: &Policy) -> bool {
    proc::executable(pid).is_some_and(|file| {
        let name = file.file_name().unwrap_or_default().as_encoded_bytes();
        (name == b"git" || name.starts_with(b"git-")) && !policy.allows(Action::Write, &file)
    })
}

/// `stash` saves files and then has other subcommands remove them.
pub fn is_checking_out(pid: i32, policy: &Policy) -> bool {
    let is_stashing = |process: Stat| runs(process.parent, &["stash"], policy);
    runs(pid, &CHECKING_OUT, policy)
        || is_git(pid, policy) && Stat::of(pid).is_some_and(is_stashing)
}

pub fn is_only_looking(pid: i32, policy: &Policy) -> bool {
    runs(pid, &LOOKING, policy)
}

/// The subcommand that a git process works for: its own, or `stash` if that started it.
pub fn task(pid: i32) -> Option<String> {
    let parents = Stat::of(pid).and_then(|process| subcommand(process.parent));
    parents.filter(|task| task == "stash").or_else(|| subcommand(pid))
}

fn runs(pid: i32, subcommands: &[&str], policy: &Policy) -> bool {
    subcommand(pid).is_some_and(|word| subcommands.contains(&&*word)) && is_git(pid, policy)
}

fn subcommand(pid: i32) -> Option<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).ok()?;
    let line = String::from_utf8_lossy(&line);
    let mut words = line.split('\0').skip(1);
    loop {
        match words.next()? {
            word if WITH_VALUE.contains(&word) => drop(words.next()),
            word if word.starts_with('-') => {}
            word => return Some(word.to_owned()),
        }
    }
}
