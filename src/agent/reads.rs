//! Keeps hidden files from an agent's own read and search tools, which run outside the fence.

use std::path::{Path, PathBuf};

use crate::config::Policy;
use crate::rules::paths::is_below;
use crate::rules::{Action, Hidden, Rule};

pub enum ReadVerdict {
    Pass,
    Refuse(PathBuf),
    /// A search of a folder has to leave out the matches of these globs.
    Except(Vec<String>),
}

pub fn judge(path: &Path, policy: &Policy) -> ReadVerdict {
    let Ok(path) = policy.host.resolve(path) else { return ReadVerdict::Pass };
    let is_environment =
        path.starts_with("/proc") && path.ends_with("environ") && policy.rules.withholds_variables;
    if is_environment || policy.judge(Action::Read, &path).refusal() == Some(Rule::Hidden) {
        return ReadVerdict::Refuse(path);
    }
    let globs = policy.rules.hidden.iter().filter_map(|hidden| glob_of(hidden, &path));
    match globs.collect::<Vec<_>>() {
        globs if globs.is_empty() || !path.is_dir() => ReadVerdict::Pass,
        globs => ReadVerdict::Except(globs),
    }
}

/// A glob for what is hidden in `folder`. It starts at any depth, since the tool's own start is not known.
fn glob_of(hidden: &Hidden, folder: &Path) -> Option<String> {
    let (text, special) = match &hidden.pattern {
        Some(pattern) if is_below(&pattern.base, folder) => {
            let base =
                plain(&pattern.base.strip_prefix(folder).ok()?.to_string_lossy(), "*[]{}\\!");
            (format!("{base}/{}", pattern.glob), "{}")
        }
        // A search that starts below the pattern's base sees only the last names.
        Some(pattern) if is_below(folder, &pattern.base) => {
            (pattern.glob.rsplit('/').next()?.to_owned(), "{}")
        }
        Some(pattern) if pattern.base == folder => {
            (pattern.glob.trim_start_matches("**/").to_owned(), "{}")
        }
        Some(_) => return None,
        None => (hidden.path.strip_prefix(folder).ok()?.to_string_lossy().into_owned(), "*[]{}\\!"),
    };
    Some(format!("**/{}", plain(&text, special)))
}

/// The tool splits its globs at spaces and commas, and has no way to escape a character.
fn plain(text: &str, special: &str) -> String {
    let is_special = |at: char| special.contains(at) || at == ',' || at.is_whitespace();
    text.replace(is_special, "?")
}
