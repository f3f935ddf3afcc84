//! Which deletions in temp are a loss. Programs clear away their own earlier files there all the time.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::checkouts::Checkouts;
use super::words::{Class, entry_of_temp};
use crate::undo::log::{Change, Difference};
use crate::undo::store::{Head, Kind, Time};

/// A checkout or a root that lies deeper in temp is a test's own, as those of pytest are.
const DEEPEST_PROJECT: usize = 3;

/// The indexes of the files that were destroyed in temp. Those that may be uncommitted work get `Class::Uncommitted`.
pub fn candidates<'a>(
    all: &'a Difference,
    checkouts: &mut Checkouts<'a>,
    classes: &mut [Option<Class>],
) -> Vec<usize> {
    let mut deleted = Vec::new();
    for (index, change) in all.changes.iter().enumerate() {
        if !change.is_in_temp || !change.destroys() || change.is_disturbed {
            continue;
        }
        deleted.push(index);
        let is_gits = change.path.iter().any(|name| name == ".git");
        if !is_gits
            && checkouts
                .top_of(change.earlier_path())
                .is_some_and(|top| is_shallow(top, change, all))
            && checkouts.may_be_uncommitted(change, false)
        {
            classes[index] = Some(Class::Uncommitted);
        }
    }
    deleted
}

/// If any of the deletions is a loss, they all are.
pub fn classify(
    all: &Difference,
    deleted: &[usize],
    head: &Head,
    is_root: &dyn Fn(&Path) -> bool,
    classes: &mut [Option<Class>],
) {
    let has_work = deleted.iter().any(|&index| classes[index].is_some());
    let is_deleted_root = |change: &Change| {
        change.is_in_temp && change.is_deleted() && change.renamed_to.is_none() && {
            let folder = if change.kind() == Kind::Folder {
                Some(&*change.path)
            } else {
                change.path.parent()
            };
            folder.is_some_and(|folder| is_shallow(folder, change, all) && is_root(folder))
        }
    };
    if !deleted.is_empty()
        && (has_work || is_sweep(all, deleted, head.run) || all.changes.iter().any(is_deleted_root))
    {
        for &index in deleted {
            classes[index].get_or_insert(Class::Temp);
        }
    }
}

/// Whether files from before the run were deleted in the folders of several programs.
fn is_sweep(all: &Difference, deleted: &[usize], run: Time) -> bool {
    let is_older = |change: &&Change| change.before.is_some_and(|before| before.written() < run);
    let older = deleted.iter().map(|&index| &all.changes[index]).filter(is_older);
    let folder_of = |change: &Change| {
        Some(entry_of_temp(change, all)).filter(|top| top != change.earlier_path())
    };
    // A program starts the names of all its folders alike, as in `go-build123` and `go-build456`.
    let stem = |folder: PathBuf| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        name.trim_start_matches('.')
            .chars()
            .take_while(char::is_ascii_alphabetic)
            .take(3)
            .collect::<String>()
    };
    older.filter_map(folder_of).map(stem).collect::<HashSet<_>>().len() > 1
}

fn is_shallow(folder: &Path, change: &Change, all: &Difference) -> bool {
    let below = all.top_of(&change.entry).and_then(|top| folder.strip_prefix(top).ok());
    below.is_some_and(|below| (1..DEEPEST_PROJECT).contains(&below.iter().count()))
}
