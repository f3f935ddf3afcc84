//! Reads the patterns among listed paths.

use std::path::{Path, PathBuf};

use super::host::Host;
use crate::error::Result;
use crate::rules::{Pattern, Sourced};

const WILDCARDS: [char; 2] = ['*', '?'];

/// Brackets alone make no pattern, since `app/[id]` is a common folder.
fn has_wildcard(written: &Path) -> bool {
    written.to_string_lossy().contains(WILDCARDS)
}

/// For an entry that allows more: a file that really has such a name is meant.
pub fn is_pattern(written: &Path, located: &Path) -> bool {
    has_wildcard(written) && located.symlink_metadata().is_err()
}

impl Sourced<PathBuf> {
    /// The entry as a pattern, if it has a wildcard, with the links that lead to its base. `written` is
    /// the entry with its variables expanded, and `located` is that made absolute.
    pub fn pattern(
        &self,
        written: &Path,
        located: &Path,
        host: &Host,
    ) -> Result<Option<(Pattern, Vec<PathBuf>)>> {
        if !has_wildcard(written) {
            return Ok(None);
        }
        let written = written.to_string_lossy();
        let refusal = |what: &str, hint: &str| {
            Err(self.error(&format!("the pattern {written} {what}"), host).hint(hint))
        };
        let names: Vec<_> = written.split('/').filter(|name| !["", "."].contains(name)).collect();
        let plain = names.iter().take_while(|name| !name.contains(WILDCARDS)).count();
        let tail = &names[plain..];
        if written.starts_with('!') {
            return refusal(
                "is an exception",
                "under `hide`, list it as `readable`; else narrow the pattern",
            );
        } else if tail.contains(&"..") {
            return refusal("has `..` after a wildcard", "put that before the first wildcard");
        } else if tail.iter().any(|name| name.contains('{') && name.contains(',')) {
            return refusal(
                "has braces, which .gitignore does not know",
                "write one pattern for each name",
            );
        }
        let base = located.ancestors().nth(tail.len()).unwrap_or(located);
        let (base, links) = host
            .trace(base)
            .map_or((base.to_owned(), Vec::new()), |found| (found.path, found.links));
        // As in .gitignore, a name with no slash before its end is found at any depth.
        let any_depth = if written.trim_end_matches('/').contains('/') { "" } else { "**/" };
        let glob = format!("{any_depth}{}", tail.join("/"));
        Ok(Some((Pattern { base, glob, only_folders: written.ends_with('/') }, links)))
    }

    /// The kernel grants places, so it could not enforce a pattern.
    pub fn refuse_pattern(&self, key: &str, located: &Path, host: &Host) -> Result<()> {
        if is_pattern(&self.value, located) {
            let what = format!("`{key}` takes paths, not patterns: {}", self.value.display());
            return Err(self.error(&what, host).hint("list each file, or their folder"));
        }
        Ok(())
    }
}
