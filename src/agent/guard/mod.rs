//! Refuses a line or a file write before it happens, for damage that no fence sees.
//!
//! It reads text, so it catches accidents and nothing more. The fence is what holds.

mod arguments;
mod commands;
mod deletes;
mod files;
mod git;
mod inline;
mod table;
mod walk;
mod words;

use std::path::PathBuf;

pub use files::{note_on_scripts, temp_path_in};
use serde::{Deserialize, Serialize};

use crate::config::{GuardRule, Policy};

pub enum Subject {
    Line(String),
    Files(Vec<FileWrite>),
}

pub struct FileWrite {
    pub path: PathBuf,
    /// What is being added.
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub enum GuardVerdict {
    Pass,
    Refuse(Refusal),
    /// It goes through, unchecked for this reason.
    Unsure(String),
}

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub rule: GuardRule,
    pub reason: String,
}

type Checked<T = ()> = Result<T, Refusal>;

impl Subject {
    /// As it is shown, and as a pass names it.
    pub fn text(&self) -> String {
        match self {
            Self::Line(line) => line.clone(),
            Self::Files(files) => {
                let paths: Vec<_> =
                    files.iter().map(|file| file.path.display().to_string()).collect();
                format!("write {}", paths.join(", "))
            }
        }
    }
}

/// A parser can take any time and stack, so the caller has to contain this.
pub fn judge(subject: &Subject, policy: &Policy) -> GuardVerdict {
    let checked = match subject {
        Subject::Line(line) => walk::check(line, policy),
        Subject::Files(files) => {
            files.iter().try_for_each(|file| files::check(file, policy)).map(|()| None)
        }
    };
    checked.map_or_else(GuardVerdict::Refuse, |doubt| {
        doubt.map_or(GuardVerdict::Pass, GuardVerdict::Unsure)
    })
}

fn refuse(policy: &Policy, rule: GuardRule, reason: String) -> Checked {
    if policy.guard.off.contains(&rule) { Ok(()) } else { Err(Refusal { rule, reason }) }
}

impl Refusal {
    pub fn safe_way(&self) -> &'static str {
        match self.rule {
            GuardRule::RecursiveDelete => {
                "Name the files one by one, use `git rm -r` for tracked ones, or work in a folder from `mktemp -d`. Write a variable as \"${NAME:?}\"."
            }
            GuardRule::FindDelete => {
                "Run it without the delete, read the list, and remove those files by name."
            }
            GuardRule::RsyncDelete => {
                "Add --dry-run to see what would go, or copy without --delete."
            }
            GuardRule::InlineDelete => {
                "Remove the files by name, or work in a folder from `mktemp -d`."
            }
            GuardRule::GitClean => "Run `git clean -n`, and remove by name what should really go.",
            GuardRule::GitReset => {
                "`git stash` puts the changes aside, and `git reset --keep` moves a branch safely."
            }
            GuardRule::GitCheckout => {
                "`git stash` puts the changes aside; or name the files to restore."
            }
            GuardRule::ForcePush => "Use `git push --force-with-lease`.",
            GuardRule::MessageSubstitution => {
                "Put the message in single quotes, or in a heredoc with a quoted end word: <<'EOF'."
            }
            GuardRule::WriteOutside => {
                "Keep the work in the project. `fenced why PATH` explains the rule."
            }
            GuardRule::HookInTemp => {
                "Put the script in a lasting place, such as the repository, and point there."
            }
            GuardRule::RemoteDelete
            | GuardRule::VolumeDelete
            | GuardRule::CloudDelete
            | GuardRule::DatabaseDelete => {
                "Undo cannot bring that back. Check that it is the one that is meant, and that it has a backup."
            }
            GuardRule::Custom => "That is a rule in the user's guard.toml.",
            GuardRule::SelfApproval => {
                "Tell the user what is needed and why; they run it in their own terminal."
            }
        }
    }
}
