//! A place that the command may change, and how far that goes.

use std::path::{Path, PathBuf};

use super::paths::{is_below, is_within};
use super::{Action, Source};

#[derive(Clone, Debug)]
pub struct Grant {
    /// Absolute and free of symlinks.
    pub path: PathBuf,
    pub kind: GrantKind,
    pub source: Source,
    /// Entries below `path` that count as outside.
    pub except: Vec<PathBuf>,
    /// It has to be created before the run.
    pub is_missing: bool,
    /// It has been, so a bare command would not have found it.
    pub is_made_for_run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrantKind {
    /// A folder and everything in it.
    Tree,
    /// One file, which can be changed in place but not replaced.
    File,
    /// The entries beside `path` whose names start with its name.
    Names,
    /// A device or an inherited file: it can be written, but its mode and owner stay.
    Stream,
    /// The folder of pseudo-terminals. Only the command's own can be written.
    Terminals,
    /// The processes' folders in /proc. Only the command's own can be written.
    Processes,
}

impl Grant {
    pub fn new(path: PathBuf, kind: GrantKind, source: Source) -> Self {
        Self { path, kind, source, except: Vec::new(), is_missing: false, is_made_for_run: false }
    }

    /// Whether the grant covers the action, leaving its exceptions aside.
    pub fn reaches(&self, action: Action, path: &Path) -> bool {
        let alters_access = action.changes_metadata() && action != Action::Times;
        match self.kind {
            // Temp is everybody's folder, so its own mode is not the command's to change.
            GrantKind::Tree
                if action.changes_entry() || alters_access && self.source == Source::Temp =>
            {
                is_below(path, &self.path)
            }
            GrantKind::Tree => is_within(path, &self.path),
            GrantKind::Names => {
                let rest = path
                    .as_os_str()
                    .as_encoded_bytes()
                    .strip_prefix(self.path.as_os_str().as_encoded_bytes());
                rest.is_some_and(|rest| !rest.contains(&b'/'))
                    // zsh locks its history with a symlink, whose target the broker makes up.
&& (action != Action::Create || path.extension() == Some("LOCK".as_ref()))
&& action != Action::Link
            }
            _ if action.changes_entry() => false,
            GrantKind::File => path == self.path,
            GrantKind::Stream => !alters_access && path == self.path,
            GrantKind::Terminals => is_below(path, &self.path),
            GrantKind::Processes => action == Action::Write && process_of(path).is_some(),
        }
    }

    /// Whether a tool may clean the folder itself away. The root and temp are not a tool's.
    pub fn is_removable(&self) -> bool {
        self.kind == GrantKind::Tree
            && (matches!(self.source, Source::Profile(_)) || self.source.is_users())
    }

    /// Whether a command with this grant could put something of its own at `path`.
    pub fn holds(&self, path: &Path) -> bool {
        self.reaches(Action::Create, path) && !self.excepts(path)
    }

    pub fn excepts(&self, path: &Path) -> bool {
        self.except.iter().any(|entry| is_within(path, entry))
    }
}

/// The process whose folder in /proc holds `path`.
pub fn process_of(path: &Path) -> Option<i32> {
    path.strip_prefix("/proc").ok()?.iter().next()?.to_str()?.parse().ok()
}
