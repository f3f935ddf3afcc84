//! What the command may not read.

use std::path::{Path, PathBuf};

use super::paths::is_within;
use super::{Pattern, Source};

#[derive(Clone, Debug)]
pub struct Hidden {
    /// With a pattern, its base. Only the matches are hidden then, and the kind is `Inside`.
    pub path: PathBuf,
    pub pattern: Option<Pattern>,
    pub kind: HiddenKind,
    pub source: Source,
}

/// Where a hidden path lies, relative to what is writable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HiddenKind {
    /// It holds the root or home, so that only `Rules::readable` can be read in it.
    Around,
    /// It shares nothing with a grant.
    Apart,
    /// It lies in a writable folder, where Landlock cannot enforce it. It has a protection too.
    Inside,
}

/// A hidden file of settings, and what the programs that look for it find there.
#[derive(Clone, Debug)]
pub struct Probe {
    pub path: PathBuf,
    /// `None` for any program.
    pub programs: Option<Vec<String>>,
    /// The settings without their credentials.
    pub content: String,
    /// Without it, a tool would get its packages from elsewhere, or fail.
    pub is_needed: bool,
}

impl Hidden {
    pub fn is_inside(&self) -> bool {
        self.kind == HiddenKind::Inside
    }

    pub fn shown(&self) -> PathBuf {
        self.pattern.as_ref().map_or_else(|| self.path.clone(), Pattern::as_path)
    }

    /// The hidden file or folder that `path` is, or lies in.
    pub(super) fn top_of<'a>(&'a self, path: &'a Path) -> Option<&'a Path> {
        match &self.pattern {
            // A folder's names are never hidden, so only a file's own name matters.
            Some(pattern) => pattern.match_in(path, || false),
            None => is_within(path, &self.path).then_some(&self.path),
        }
    }
}
