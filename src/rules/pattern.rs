//! A pattern as in .gitignore, below a folder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_ignore::glob::wildmatch;

use super::paths::{is_below, overlap};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern {
    /// Absolute, and free of symlinks and wildcards.
    pub base: PathBuf,
    /// Matched against paths that start at `base`. `**/` stands before a name that may be at any depth.
    pub glob: String,
    /// The pattern ended in a slash.
    pub only_folders: bool,
}

impl Pattern {
    /// The pattern that matches just this path.
    pub fn for_path(path: &Path) -> Option<Self> {
        let escaped =
            |at: char| if "*?[\\".contains(at) { format!("\\{at}") } else { at.to_string() };
        let glob = path.file_name()?.to_str()?.chars().map(escaped).collect();
        Some(Self { base: path.parent()?.to_owned(), glob, only_folders: false })
    }

    /// The innermost match among `path` and the folders above it. `is_folder` is about `path`.
    pub fn match_in<'p>(&self, path: &'p Path, is_folder: impl Fn() -> bool) -> Option<&'p Path> {
        if !is_below(path, &self.base) {
            return None;
        }
        let whole = path.as_os_str().as_bytes();
        let start = self.base.as_os_str().len() + usize::from(self.base != Path::new("/"));
        let any_depth = self.glob.strip_prefix("**/").filter(|name| !name.contains('/'));
        let mut end = whole.len();
        while end > start {
            let name_start = whole[..end].iter().rposition(|&byte| byte == b'/')? + 1;
            let is_match = match any_depth {
                Some(name) => matches(name, &whole[name_start..end]),
                None => matches(&self.glob, &whole[start..end]),
            };
            if is_match && (!self.only_folders || end < whole.len() || is_folder()) {
                return Some(OsStr::from_bytes(&whole[..end]).as_ref());
            }
            end = name_start.saturating_sub(1);
        }
        None
    }

    /// Whether a match could lie in `folder`.
    pub fn overlaps(&self, folder: &Path) -> bool {
        overlap(folder, &self.base)
    }

    /// How it is shown. Without brackets, this path also matches the pattern.
    pub fn as_path(&self) -> PathBuf {
        self.base.join(&self.glob)
    }
}

fn matches(glob: &str, text: &[u8]) -> bool {
    wildmatch(glob.into(), text.into(), wildmatch::Mode::NO_MATCH_SLASH_LITERAL)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_matches_as_git_does_and_covers_what_a_matching_folder_holds() {
        for (glob, path, found) in [
            ("**/.env", "/p/.env", Some("/p/.env")),
            ("**/.env", "/p/a/b/.env", Some("/p/a/b/.env")),
            ("**/.env", "/p/a.env", None),
            ("**/.env", "/pp/.env", None),
            ("**/p", "/p/a", None),
            ("**/gen", "/p/a/gen/b/c", Some("/p/a/gen")),
            ("*/key", "/p/a/key", Some("/p/a/key")),
            ("*/key", "/p/a/b/key", None),
            ("a/**/*.[ch]", "/p/a/x.c", Some("/p/a/x.c")),
        ] {
            let pattern = Pattern { base: "/p".into(), glob: glob.into(), only_folders: false };
            assert_eq!(
                pattern.match_in(path.as_ref(), || false),
                found.map(Path::new),
                "{glob} {path}"
            );
        }
    }
}
