//! Turns a log of calls into the versions that really changed, and merges versions into one change
//! for each path.
//!
//! The recorder never learns whether a call succeeded. What a version became is the start of the
//! path's next version, or else what is in the tree.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::git;
use super::store::{After, Change, Content, Entry, Event, Head, Kept, Kind, Stamp, Time};
use super::tree::{Tree, database_of};

/// The recorder notes a busy path once a second. A change this much later is somebody else's.
pub const SLACK: Duration = Duration::from_millis(2500);
const TOGETHER: Duration = Duration::from_secs(1);
/// For a file that is renamed again and again.
const MOST_RENAMES: usize = 1000;

/// In the order of their last events. The contents that `entries` name are in `home`.
pub fn of(entries: Vec<Entry>, home: &Path, head: &Head) -> Vec<Change> {
    of_parts(vec![(entries, home)], head)
}

/// The same, for a log whose parts have their contents in different folders.
pub fn of_parts(parts: Vec<(Vec<Entry>, &Path)>, head: &Head) -> Vec<Change> {
    let mut parts = parts;
    tie_journals(parts.iter_mut().flat_map(|(entries, _)| entries));
    let count = parts.iter().map(|(entries, _)| entries.len()).sum();
    let entries = parts.into_iter().flat_map(|(entries, home)| {
        entries.into_iter().zip(std::iter::repeat(Arc::<Path>::from(home)))
    });
    let (mut versions, mut gaps) = (Vec::<(usize, Change)>::new(), Vec::new());
    let mut current: HashMap<OsString, usize> = HashMap::with_capacity(count);
    let mut superseded = Vec::new();
    for (position, (entry, home)) in entries.enumerate() {
        let event = match entry {
            Entry::Event(event) => event,
            Entry::Gap(from, to) => {
                gaps.push((from, to));
                continue;
            }
            Entry::Missed => continue,
        };
        match current.get(event.path.as_os_str()) {
            Some(&index) if !event.is_new_version => {
                versions[index].0 = position;
                extend(&mut versions[index].1, event, home);
            }
            earlier => {
                superseded.extend(earlier.map(|&earlier| (earlier, versions.len())));
                current.insert(event.path.clone().into(), versions.len());
                versions.push((position, start(event, home)));
            }
        }
    }
    for (earlier, later) in superseded {
        let (after, kept) = (versions[later].1.before, versions[later].1.kept.clone());
        (versions[earlier].1.after, versions[earlier].1.successor) =
            (After::Seen(after), Some(kept.into()));
    }
    versions.sort_by_key(|(position, _)| *position);
    let mut versions: Vec<_> = versions.into_iter().map(|(_, version)| version).collect();
    let mut tree = Tree::telling_apart(current.keys().map(Path::new));
    for version in &mut versions {
        if version.successor.is_none() {
            version.after = tree.look(&version.path);
        }
        if !head.is_scan {
            attribute(version, &gaps);
        }
    }
    find_renames(&mut versions);
    follow_renames(&mut versions);
    versions.retain_mut(|version| is_real(version, head) && !is_lost_cache(version, &mut tree));
    versions
}

/// SQLite's journal means nothing by itself, so it gets a new version only when its database does.
fn tie_journals<'a>(entries: impl Iterator<Item = &'a mut Entry>) {
    let events = entries
        .filter_map(|entry| if let Entry::Event(event) = entry { Some(event) } else { None });
    let (journals, others): (Vec<_>, Vec<_>) = events
        .filter(|at| at.is_new_version)
        .partition(|at| database_of(&at.path).as_os_str() != at.path.as_os_str());
    if journals.is_empty() {
        return;
    }
    let mut renewed: HashMap<_, Vec<_>> = HashMap::new();
    others
        .iter()
        .filter(|at| at.before.is_some())
        .for_each(|at| renewed.entry(&*at.path).or_default().push(at));
    for journal in journals {
        let is_close = |database: &&&&mut Event| {
            database.time.since(journal.time).max(journal.time.since(database.time)) < TOGETHER
        };
        let database = renewed.get(database_of(&journal.path)).into_iter().flatten().find(is_close);
        // A database's first version in a log is from before the journal was written.
        let versions = renewed.get(database_of(&journal.path)).map_or(0, Vec::len);
        journal.is_new_version = database.is_some_and(|database| {
            versions > 1 || database.removes && !database.program.is_empty()
        });
    }
}

fn start(event: Event, home: Arc<Path>) -> Change {
    let Event { path, time, before, content, removes, writes, program, .. } = event;
    Change {
        path,
        before,
        kept: Kept { content, home: Some(home) },
        after: After::Hidden,
        program,
        started: time,
        ended: time,
        was_removed: removes,
        was_written: writes,
        is_lost: false,
        staged: None,
        successor: None,
    }
}

fn extend(version: &mut Change, event: Event, home: Arc<Path>) {
    if version.kept.content == Content::None && version.before.is_some() {
        version.kept = Kept { content: event.content, home: Some(home) };
    }
    if !event.program.is_empty() {
        version.program = event.program;
    }
    version.ended = event.time;
    version.was_removed |= event.removes;
    version.was_written |= event.writes;
}

/// Marks a state that no call of the run accounts for.
fn attribute(version: &mut Change, gaps: &[(Time, Time)]) {
    let After::Seen(after) = version.after else { return };
    let is_later = after.map_or(!version.was_removed, |after| {
        let widen = |last: Time, &(from, to): &(Time, Time)| {
            if from.since(last) <= SLACK { last.max(to) } else { last }
        };
        // A call on any of a file's names moves its change time.
        let time = if after.links > 1 { after.modified.min(after.changed) } else { after.changed };
        after.kind != Kind::Folder && time.since(gaps.iter().fold(version.ended, widen)) > SLACK
    });
    if is_later {
        version.after = After::Later(after);
    }
}

/// What was not copied can still be renamed back, if it turns up under another name.
fn find_renames(versions: &mut [Change]) {
    let is_uncopied =
        |at: &Change| matches!(at.kept.content, Content::Missing(_) | Content::Unscanned);
    if !versions.iter().any(is_uncopied) {
        return;
    }
    let arrivals = versions.iter().filter_map(|at| {
        let after =
            at.after().filter(|after| !at.before.is_some_and(|before| before.id == after.id))?;
        Some((after.id, (*after, at.path.clone())))
    });
    let arrivals: HashMap<_, _> = arrivals.collect();
    for version in versions.iter_mut().filter(|at| is_uncopied(at)) {
        let arrival = version.before.and_then(|before| {
            arrivals.get(&before.id).filter(|(after, _)| before.lives_on_in(after))
        });
        if let Some((_, path)) = arrival {
            version.kept.content = Content::Moved(path.clone());
        }
    }
}

/// A file that was only renamed has no copy, until something destroys it under its new name.
pub fn follow_renames(changes: &mut [Change]) {
    let is_moved = |at: &Change| matches!(at.kept.content, Content::Moved(_));
    let moved: Vec<_> = (0..changes.len()).filter(|&index| is_moved(&changes[index])).collect();
    if moved.is_empty() {
        return;
    }
    let mut by_path: HashMap<OsString, Vec<usize>> = HashMap::new();
    for (index, change) in
        changes.iter().enumerate().filter(|(_, at)| at.kept.content != Content::None)
    {
        by_path.entry(change.path.clone().into()).or_default().push(index);
    }
    for first in moved {
        let (mut index, mut seen) = (first, vec![first]);
        while let (Content::Moved(to), Some(before)) =
            (&changes[index].kept.content, changes[first].before)
            && seen.len() < MOST_RENAMES
            && let Some(&next) = by_path.get(to.as_os_str()).into_iter().flatten().find(|&next| {
                let later = &changes[*next];
                later.started >= changes[index].started
                    && later.before.is_some_and(|at| before.is_unwritten_in(&at))
                    && !seen.contains(next)
            })
        {
            seen.push(next);
            index = next;
        }
        changes[first].kept = changes[index].kept.clone();
    }
}

/// A skipped folder or file is recorded only so that it can be renamed back.
fn is_lost_cache(version: &Change, tree: &mut Tree) -> bool {
    match (&version.kept.content, version.before) {
        (Content::Moved(to), Some(before @ Stamp { kind: Kind::Folder, .. })) => {
            !tree.stamp(to).is_some_and(|now| before.lives_on_in(&now))
        }
        (Content::Unscanned, Some(before)) => before.kind != Kind::Folder,
        _ => false,
    }
}

/// Whether the change is one, and worth listing. Also notes what an index has staged.
pub fn is_real(change: &mut Change, head: &Head) -> bool {
    if !differs(change) {
        return false;
    }
    change.staged = git::staged_after(change);
    // Any `git status` may write the index anew, with the same entries.
    change.staged.is_none() || head.is_undo() || change.staged != git::staged_before(change)
}

fn differs(change: &Change) -> bool {
    let Some(before) = &change.before else {
        return change.after().is_some() || change.after == After::Hidden;
    };
    let kept = &change.kept;
    let is_bare = before.has_content() && kept.content == Content::None;
    match change.after() {
        _ if change.is_in_temp() => change.is_deleted(),
        // No call put its bytes at risk, so their loss is somebody else's doing.
        None => !is_bare && before.kind != Kind::Other,
        Some(after) if is_bare && (before.kind, before.size) != (after.kind, after.size) => false,
        Some(after) if !before.resembles(after) || before.owner != after.owner => true,
        Some(after) if matches!(kept.content, Content::Moved(_)) => !before.id.is(after.id),
        Some(_) if is_bare || !before.has_content() => false,
        Some(after) if before.is_untouched_in(after) => false,
        Some(after) if !kept.is_stored() => !before.id.is(after.id),
        Some(after) => !has_same_content(change, after),
    }
}

/// Whether a path is in the same state twice, which may be that nothing is there.
pub fn is_alike(one: Option<&Stamp>, other: Option<&Stamp>) -> bool {
    one.zip(other).map_or(one == other, |(one, other)| one.resembles(other))
}

pub fn has_same_content(change: &Change, after: &Stamp) -> bool {
    match change.successor.as_ref().and_then(|next| next.sum()) {
        Some(sum) => change.kept.sum() == Some(sum),
        None => change.kept.matches(&change.path, after),
    }
}

/// Gives each path its earliest state and its latest, sorted by path, so parents come first.
pub fn merge(mut changes: Vec<Change>) -> Vec<Change> {
    changes.sort_by(|one, other| {
        (one.path.as_os_str(), one.started).cmp(&(other.path.as_os_str(), other.started))
    });
    changes.dedup_by(|later, first| {
        let is_same = later.path.as_os_str() == first.path.as_os_str();
        if is_same {
            absorb(first, later);
        }
        is_same
    });
    changes.retain(|at| at.before.is_some() || at.after().is_some() || at.after == After::Hidden);
    join_hard_links(&mut changes);
    changes
}

fn absorb(first: &mut Change, later: &mut Change) {
    let follows = match (first.after, &later.before) {
        (After::Seen(Some(after)), Some(before)) => {
            after.resembles(before)
                || first.staged.is_some() && first.staged == git::staged_before(later)
        }
        (After::Seen(None) | After::Hidden, None) | (After::Hidden, _) => true,
        _ => false,
    };
    let has_same_bytes =
        first.before.zip(later.before).is_some_and(|(one, two)| one.size == two.size);
    if first.kept.content == Content::None && has_same_bytes {
        first.kept = later.kept.clone();
    }
    first.after = match later.after {
        After::Seen(stamp) if !follows => After::Later(stamp),
        after => after,
    };
    if !later.program.is_empty() {
        first.program = std::mem::take(&mut later.program);
    }
    (first.ended, first.staged, first.successor) =
        (later.ended, later.staged, later.successor.take());
    first.was_removed |= later.was_removed;
    first.was_written |= later.was_written;
    first.is_lost |= later.is_lost;
}

/// All names of one file get the earliest state that is known under any of them.
fn join_hard_links(changes: &mut [Change]) {
    let file =
        |at: &Change| at.before.filter(|before| before.kind == Kind::File && !at.is_in_temp());
    let shared = changes.iter().filter_map(file).filter(|before| before.links > 1);
    let mut names: HashMap<_, Vec<usize>> = shared.map(|before| (before.id, Vec::new())).collect();
    if names.is_empty() {
        return;
    }
    for (index, change) in changes.iter().enumerate() {
        if let Some(group) = file(change).and_then(|before| names.get_mut(&before.id)) {
            group.push(index);
        }
    }
    for mut group in names.into_values() {
        group.sort_by_key(|&index| changes[index].started);
        let members = || group.iter().map(|&index| &changes[index]);
        let Some(earliest) = members().find_map(|at| at.before) else { continue };
        let is_copy = |at: &&Change| {
            at.kept.is_stored() && at.before.is_some_and(|before| earliest.is_unwritten_in(&before))
        };
        let Some(kept) = members().find(is_copy).map(|at| at.kept.clone()) else { continue };
        let was_written = members().any(|at| at.was_written);
        for &index in &group {
            let change = &mut changes[index];
            (change.before, change.kept, change.was_written) =
                (Some(earliest), kept.clone(), was_written);
        }
    }
}
