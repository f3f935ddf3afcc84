//! What the judge may ask about files and processes, since it does no I/O itself.

use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::{Action, Endpoint};

/// What is at a path, without following a link there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Missing,
    Folder,
    Symlink,
    Other,
    /// A folder on the way is closed. The judge assumes the worst.
    Unknown,
}

/// What the judge may ask. The defaults are for a question with no calling process, as from `why`.
pub trait Facts {
    fn entry(&self, path: &Path) -> EntryKind;

    /// The paths of a folder's entries, each with whether it is a folder.
    fn entries_of(&self, _folder: &Path) -> Vec<(PathBuf, bool)> {
        Vec::new()
    }

    fn invocation(&self, _of: Relative) -> Option<Invocation> {
        None
    }

    /// Whether a process is inside the fence. `None` if it cannot be seen.
    fn is_inside(&self, _pid: i32) -> Option<bool> {
        Some(true)
    }

    /// Whether it was made after Landlock's rules were.
    fn is_new(&self, _path: &Path) -> bool {
        false
    }

    fn members_of(&self, _group: i32) -> Vec<i32> {
        Vec::new()
    }

    /// Whether a pseudo-terminal is the command's, and not one of the user's other windows.
    fn owns_terminal(&self, _path: &Path) -> bool {
        true
    }

    /// Whether the card would advise a grant that allows this.
    fn would_advise(&self, _action: Action, _path: &Path) -> bool {
        false
    }

    /// The hosts that `fenced allow` has stored, by now.
    fn allowed_hosts(&self) -> Vec<Endpoint> {
        Vec::new()
    }

    /// Whether a connection would reach a socket that was made outside.
    fn is_foreign_socket(&self, _socket: &Path) -> bool {
        true
    }

    /// Whether a server outside the fence is listening at this path.
    fn is_outside_server(&self, _path: &Path) -> bool {
        false
    }
}

/// A function that looks at the disk is all that a question about a path needs.
impl<F: Fn(&Path) -> EntryKind> Facts for F {
    fn entry(&self, path: &Path) -> EntryKind {
        self(path)
    }
}

/// From the result of `lstat`.
impl From<io::Result<Metadata>> for EntryKind {
    fn from(found: io::Result<Metadata>) -> Self {
        match found.map_err(|error| error.kind()) {
            Ok(found) if found.is_dir() => Self::Folder,
            Ok(found) if found.is_symlink() => Self::Symlink,
            Ok(_) => Self::Other,
            Err(ErrorKind::NotFound | ErrorKind::NotADirectory) => Self::Missing,
            Err(_) => Self::Unknown,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Relative {
    Caller,
    Parent,
}

pub struct Invocation {
    pub executable: PathBuf,
    pub arguments: Vec<String>,
}

impl Invocation {
    /// Whether it is that program, or an interpreter that runs it. `pip3` and `npm-cli.js` count.
    pub fn is_named(&self, name: &str) -> bool {
        let words = self.arguments.iter().filter(|word| !word.starts_with('-')).take(2);
        // A process title, such as npm's, stands in the place of the first word.
        let mut files = words.filter_map(|word| word.split(' ').next()?.rsplit('/').next());
        files.any(|file| {
            file.strip_prefix(name).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        })
    }
}
