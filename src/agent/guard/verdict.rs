//! What the guard is asked about, and what it answers.

use crate::config::{GuardRule, Policy};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

const BACKTICKS: &str = "the backticks are the mistake";

pub enum Subject {
    Line(String),
    Files(Vec<FileWrite>),
}

pub struct FileWrite {
    pub path: PathBuf,
    /// The text that is being added to the file.
    pub text: String,
}

#[derive(Serialize, Deserialize)]
pub enum GuardVerdict {
    Pass,
    Refuse(Refusal),
    /// The subject is allowed, but could not be fully checked. Holds the reason.
    Unsure(String),
}

#[derive(Serialize, Deserialize)]
pub struct Refusal {
    pub rule: GuardRule,
    pub reason: String,
}

pub(super) type Checked<T = ()> = Result<T, Refusal>;

impl Subject {
    /// The subject as messages show it, and as `fenced pass` names it.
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

pub(super) fn refuse(policy: &Policy, rule: GuardRule, reason: String) -> Checked {
    if policy.guard.off.contains(&rule) { Ok(()) } else { Err(Refusal { rule, reason }) }
}

impl Refusal {
    pub fn too_complex(reason: &str) -> Self {
        Self {
            rule: GuardRule::TooComplex,
            reason: format!("the guard cannot check this line: {reason}"),
        }
    }

    pub(super) fn for_backticks(ran: &str) -> Self {
        let reason = format!(
            "{BACKTICKS}: between double quotes they do not quote, so the shell would run {}",
            super::word::shown(ran)
        );
        Self { rule: GuardRule::MessageSubstitution, reason }
    }

    /// Whether the line cannot be what was meant, so that a pass would be the wrong advice.
    pub fn is_slip(&self) -> bool {
        self.reason.starts_with(BACKTICKS)
    }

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
            GuardRule::TooComplex => {
                "Split it into smaller lines, or write it to a script and run that."
            }
            GuardRule::Custom => "That is a rule in the user's guard.toml.",
            GuardRule::SelfApproval => {
                "Tell the user what is needed and why; they run it in their own terminal."
            }
        }
    }
}
