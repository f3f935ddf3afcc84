//! Evidence for runs that nobody observes: error messages, checked against the policy.

use std::ffi::OsString;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::time::SystemTime;

use nix::unistd::{AccessFlags, access, geteuid};

use crate::config::Policy;
use crate::fence::events::{Block, Target};
use crate::rules::{Action, Rule, Verdict};
use crate::sys::paths::{Origin, is_born_after, is_full_folder};
use crate::sys::precondition::Precondition;

const MOST_CANDIDATES: usize = 16;

/// Lower case, as Go prints them; others differ only in case.
const REFUSALS: [&str; 6] = [
    "permission denied",
    "operation not permitted",
    "read-only file system",
    "eacces",
    "eperm",
    "erofs",
];

const VERBS: &[(&str, Action, Precondition)] = &[
    ("chmod", Action::Chmod, Precondition::Owned),
    ("chown", Action::Chown, Precondition::Owned),
    ("utime", Action::Times, Precondition::Owned),
    ("times", Action::Times, Precondition::Owned),
    ("remove", Action::Delete, Precondition::Movable),
    ("rm", Action::Delete, Precondition::Movable),
    ("unlink", Action::Delete, Precondition::Movable),
    ("rmdir", Action::Delete, Precondition::Movable),
    ("delete", Action::Delete, Precondition::Movable),
    ("rename", Action::Rename, Precondition::ReplaceableName),
    ("move", Action::Rename, Precondition::ReplaceableName),
    ("mkdir", Action::Mkdir, Precondition::FreeName),
    ("symlink", Action::Create, Precondition::FreeName),
];

pub fn infer(line: &str, policy: &Policy, started: SystemTime) -> Option<Block> {
    let lower = line.to_ascii_lowercase();
    if !REFUSALS.iter().any(|refusal| lower.contains(refusal)) {
        return None;
    }
    let reached =
        candidates(line).take(MOST_CANDIDATES).find_map(|named| reaching(named, policy, started));
    let reached =
        reached.filter(|block| block.action != Action::Read || !lower.contains("cannot create"));
    if reached.is_some() {
        return reached;
    }
    if cfg!(any(target_os = "macos", test)) && lower.contains("sandbox_apply:") {
        let target = Target::own_sandbox();
        return Some(Block {
            action: Action::Sandbox,
            target,
            rule: Rule::Nesting,
            program: OsString::new(),
        });
    }
    // dash's "sh: 1: PATH: Permission denied" is about running the file.
    if matches!(line.split(": ").collect::<Vec<_>>()[..], [_, number, path, _] if number.parse::<u32>().is_ok() && !path.starts_with("cannot "))
    {
        return None;
    }
    // Words with a slash are paths, and a verb inside a path says nothing about the action.
    let words: Vec<_> = lower.split([' ', ':', ',']).filter(|word| !word.contains('/')).collect();
    let (action, need) = VERBS
        .iter()
        .find(|(verb, ..)| words.contains(verb))
        .map_or((Action::Write, Precondition::WritableOrNew), |&(_, action, need)| (action, need));
    candidates(line).take(MOST_CANDIDATES).find_map(|named| {
        let origin = Origin::at(&policy.host.working_dir);
        let follow = !action.changes_entry();
        let path = origin.walk(named.as_ref(), follow, |_, to| Ok::<_, nix::Error>(to)).ok()?;
        // `mkdir -p` names the whole path, and failed at the first missing folder.
        let path = path.ancestors().take_while(|above| is_missing(above)).last().unwrap_or(&path);
        let verdict = policy.judge(action, path);
        let rule = verdict.refusal()?;
        if !is_enforced_unobserved(action, &verdict) {
            return None;
        }
        need.check(path, geteuid().as_raw()).ok()?;
        // The message may just as well be about reading it.
        let is_unreadable = || path.exists() && access(path, AccessFlags::R_OK).is_err();
        if action == Action::Write && is_unreadable()
            || policy.rules.is_granted_place(path) && is_full_folder(path)
        {
            return None;
        }
        Some(Block {
            action,
            target: Target::Path(path.to_owned()),
            rule,
            program: OsString::new(),
        })
    })
}

/// A refused read of a hidden file, or a refused connection.
fn reaching(named: &str, policy: &Policy, started: SystemTime) -> Option<Block> {
    let path = policy.host.resolve(named.trim_start_matches("unix://").as_ref()).ok()?;
    let kind = path.metadata().ok()?.file_type();
    let (action, rule, needs) = if kind.is_socket() && !policy.allows(Action::Connect, &path) {
        (Action::Connect, Rule::Socket, AccessFlags::W_OK)
    } else if !kind.is_dir()
        && (!policy.allows(Action::Read, &path) || is_new_beside_hidden(&path, policy, started))
    {
        (Action::Read, Rule::Hidden, AccessFlags::R_OK)
    } else {
        return None;
    };
    access(&path, needs).ok()?;
    Some(Block { action, target: Target::Path(path), rule, program: OsString::new() })
}

/// On Linux, what is made beside a hidden path after the start has no rule that lets it be read.
fn is_new_beside_hidden(path: &Path, policy: &Policy, started: SystemTime) -> bool {
    cfg!(target_os = "linux")
        && policy.rules.entry_beside_hidden(path).is_some_and(|entry| is_born_after(entry, started))
}

fn is_missing(path: &Path) -> bool {
    path.symlink_metadata().is_err()
}

/// Seatbelt refuses all that the policy does. Landlock alone knows neither metadata nor exceptions.
fn is_enforced_unobserved(action: Action, verdict: &Verdict) -> bool {
    cfg!(target_os = "macos") || matches!(verdict, Verdict::Outside) && !action.changes_metadata()
}

/// What might be a path: quoted text if there is any, else fields that hold a slash.
fn candidates(line: &str) -> impl Iterator<Item = &str> {
    const QUOTES: [char; 5] = ['\'', '"', '`', '‘', '’'];
    let quoted: Vec<_> = line.split(QUOTES).skip(1).filter(|text| looks_like_path(text)).collect();
    let fields: Vec<_> = line.trim_end().split(": ").collect();
    // A leading path followed by more than the error is the program naming itself.
    let own_name = usize::from(fields.len() > 2);
    let unquoted = fields.into_iter().skip(own_name).filter_map(|field| {
        let start = field[..field.find('/')?].rfind(' ').map_or(0, |space| space + 1);
        field[start..].split(" (").next()?.split(" [").next()
    });
    let unquoted: Vec<_> = if quoted.is_empty() { unquoted.collect() } else { Vec::new() };
    quoted.into_iter().chain(unquoted)
}

fn looks_like_path(text: &str) -> bool {
    text.split(' ').next().is_some_and(|first| first.contains('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_found_in_the_messages_of_common_tools() {
        for (line, path) in [
            ("rm: cannot remove '../a b/c': Permission denied", "../a b/c"),
            ("mkdir: cannot create directory ‘/h/x’: Permission denied", "/h/x"),
            ("/bin/sh: 1: cannot create /h/x y: Permission denied", "/h/x y"),
            ("/bin/bash: line 1: /h/x: Permission denied", "/h/x"),
            ("Error: EACCES: permission denied, open '/h/x'", "/h/x"),
            ("PermissionError: [Errno 13] Permission denied: '/h/x'", "/h/x"),
            ("open /h/x: permission denied", "/h/x"),
            ("java.io.FileNotFoundException: /h/x (Permission denied)", "/h/x"),
            ("error: couldn't write `/h/x`: Permission denied (os error 13)", "/h/x"),
        ] {
            assert_eq!(candidates(line).next(), Some(path), "{line}");
        }
        assert_eq!(candidates("git@host: Permission denied (publickey).").next(), None);
    }
}
