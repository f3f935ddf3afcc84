//! Divides a log's versions into records.
//!
//! A record holds one state of each path, so a path's second version starts a new one. A loss gets
//! a record of its own too, so that undoing it does not also undo the work before it.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::time::Duration;

use super::loss::{self, Evidence};
use super::record::STOOD;
use super::store::{Change, Content, Head, Loss, Time};
use super::versions::{is_real, merge};

/// A program that changes nothing for this long has finished a burst.
const PAUSE: Duration = Duration::from_secs(1);

pub struct Slice {
    /// Sorted by path.
    pub changes: Vec<Change>,
    pub loss: Option<Loss>,
}

/// `earlier` gives the changes of the same command's last runs.
pub fn of(versions: Vec<Change>, head: &Head, earlier: &dyn Fn() -> Vec<Change>) -> Vec<Slice> {
    let first = versions.iter().map(|at| at.started).min().unwrap_or_default();
    let is_short = versions.last().is_none_or(|last| last.ended.since(first) < STOOD);
    // The user's own snapshot means one state, and an undo is taken back as a whole.
    let is_one = is_short || head.is_undo() || head.command.is_empty();
    let bursts = if is_one { vec![versions] } else { bursts(versions) };
    let bursts: Vec<_> = bursts.into_iter().map(|burst| merged(burst, head)).collect();
    let evidence = Evidence::new(head, &bursts, earlier);

    let mut groups: Vec<(Slice, bool)> = Vec::new();
    let mut paths = HashSet::new();
    for mut changes in bursts.into_iter().filter(|burst| !burst.is_empty()) {
        let loss = loss::judge(head, &mut changes, &evidence);
        let joins = |(group, _): &&mut (Slice, bool)| {
            group.loss.is_some() == loss.is_some()
                && !changes.iter().any(|at| conflicts(at, &paths))
        };
        let joined = groups.last_mut().filter(joins);
        if joined.is_none() {
            paths.clear();
        }
        if !is_one {
            paths.extend(changes.iter().map(|at| at.path.clone().into_os_string()));
        }
        match joined {
            Some((group, has_grown)) => {
                group.changes.extend(changes);
                *has_grown = true;
            }
            None => groups.push((Slice { changes, loss }, false)),
        }
    }
    let finish = |(slice, has_grown): (Slice, bool)| {
        if !has_grown {
            return slice;
        }
        let mut changes = merged(slice.changes, head);
        Slice { loss: loss::judge(head, &mut changes, &evidence), changes }
    };
    groups.into_iter().map(finish).filter(|slice| !slice.changes.is_empty()).collect()
}

/// Two versions may cancel each other out.
fn merged(versions: Vec<Change>, head: &Head) -> Vec<Change> {
    let count = versions.len();
    let mut changes = merge(versions);
    if changes.len() < count {
        changes.retain_mut(|change| is_real(change, head));
    }
    changes
}

/// Whether merging it with an earlier version of its path would drop a content.
fn conflicts(version: &Change, paths: &HashSet<OsString>) -> bool {
    version.kept.content != Content::None && paths.contains(version.path.as_os_str())
}

fn bursts(versions: Vec<Change>) -> Vec<Vec<Change>> {
    let (mut bursts, mut paths) = (Vec::<Vec<Change>>::new(), HashSet::new());
    let (mut active, mut last_deletion) = (HashMap::<String, Time>::new(), None::<Time>);
    // A renamed file's content is safe under its first name, so its second need not cut a burst.
    let mut first_names = HashMap::new();
    for version in versions.iter().filter(|version| version.kept.is_stored()) {
        let first = version
            .before
            .map(|at| first_names.entry((at.id, at.modified)).or_insert(version.started));
        first.into_iter().for_each(|first| *first = version.started.min(*first));
    }
    for version in versions {
        let is_first_name = version.before.is_none_or(|at| {
            first_names.get(&(at.id, at.modified)).is_none_or(|first| *first == version.started)
        });
        let (time, deletes) = (version.ended, version.is_deleted());
        let was_idle = (active.insert(version.program.clone(), time))
            .is_none_or(|last| time.since(last) >= PAUSE);
        // Other programs' writes must not cut a long delete in two.
        let is_deleting = last_deletion.is_some_and(|last| time.since(last) < PAUSE);
        let starts = is_first_name && conflicts(&version, &paths)
            || !is_deleting && (deletes || was_idle || last_deletion.is_some());
        last_deletion = if deletes { Some(time) } else { last_deletion.filter(|_| is_deleting) };
        if starts {
            paths.clear();
        }
        paths.insert(version.path.clone().into_os_string());
        match bursts.last_mut().filter(|_| !starts) {
            Some(burst) => burst.push(version),
            None => bursts.push(vec![version]),
        }
    }
    bursts
}
