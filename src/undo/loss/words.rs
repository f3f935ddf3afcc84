//! Puts a loss in words.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::text;
use crate::undo::log::{Change, Difference};

const MOST_NAMED: usize = 3;

/// In the order in which they are named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    History,
    Stash,
    Uncommitted,
    Ignored,
    Large,
    Backwards,
    Temp,
    Other,
}

pub fn describe(
    class: Class,
    files: &[&Change],
    has_others: bool,
    all: &Difference,
    root: &Path,
) -> String {
    let count = |one: &str| text::count(files.len() as u64, one, &format!("{one}s"));
    let words = match class {
        Class::History => return "git history".to_owned(),
        Class::Stash => return "stashed work".to_owned(),
        Class::Other => return count(if has_others { "other file" } else { "file" }),
        Class::Uncommitted => format!("uncommitted work in {}", count("file")),
        Class::Ignored => count("ignored file"),
        Class::Large => count("large untracked file"),
        Class::Backwards => format!("newer data in {}", count("file")),
        Class::Temp => format!("{} in temp", count(if has_others { "other file" } else { "file" })),
    };
    let name_of = |change: &&Change| match class {
        Class::Temp => entry_of_temp(change, all),
        _ => change.earlier_path().to_owned(),
    };
    let mut paths: Vec<_> =
        files.iter().map(name_of).collect::<BTreeSet<_>>().into_iter().collect();
    paths.sort_by_cached_key(|path| path.iter().count());
    let name =
        |path: &PathBuf| text::shorten(&text::inert(path.strip_prefix(root).unwrap_or(path)), 40);
    let names: Vec<_> = paths.iter().take(MOST_NAMED).map(name).collect();
    format!("{words} ({}{})", names.join(", "), if paths.len() > MOST_NAMED { ", …" } else { "" })
}

/// The file or folder right in temp that holds a change.
pub fn entry_of_temp(change: &Change, all: &Difference) -> PathBuf {
    let (top, path) = (all.top_of(&change.entry).unwrap_or(Path::new("/")), change.earlier_path());
    path.iter().take(top.iter().count() + 1).collect()
}
