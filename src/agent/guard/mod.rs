//! Refuses a line or a file write before it happens, for damage that no fence sees.
//!
//! It reads the text and looks at the files that are at stake, so it catches accidents and nothing more. The fence is what holds.

mod arguments;
mod commands;
mod deletes;
mod expansion;
mod files;
mod git;
mod inline;
mod note;
mod stakes;
mod table;
mod verdict;
mod walk;
mod word;

pub use files::{note_on_scripts, temp_path_in};
pub use note::RefusalNote;
pub use verdict::{FileWrite, GuardVerdict, Refusal, Subject};

use crate::config::Policy;

/// Parsing can take any amount of time and stack, so the caller has to limit both.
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
