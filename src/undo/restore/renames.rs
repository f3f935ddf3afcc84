//! Finds the files that only have to be renamed back.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::plan::{Act, How, Step};
use crate::config::fnv;
use crate::undo::store::{Content, Kind, Stamp};
use crate::undo::tree::Tree;
use crate::undo::view::View;

/// Where the file that belongs at `path` waits while its new name is cleared. An undo that was
/// interrupted finds it there again.
pub fn parking_for(path: &Path, view: &View) -> PathBuf {
    let place = view.head().places.iter().find(|place| path.starts_with(place) && path != *place);
    let folder = place.map(PathBuf::as_path).or(path.parent()).unwrap_or(path);
    folder.join(format!(".fenced-undo-{:016x}", fnv(path.as_os_str().as_encoded_bytes())))
}

pub fn find_sources(steps: &mut [Step], view: &View, tree: &mut Tree) {
    let is_wanted = |step: &Step| step.change.before.is_some() && step.act == Act::Restore;
    let is_spare = |step: &Step| step.is_taken() && step.act != Act::Adjust;
    let spare = steps.iter().enumerate().filter(|(_, step)| is_spare(step));
    let by_inode: HashMap<_, _> =
        spare.filter_map(|(index, step)| Some((step.now?.id.inode, index))).collect();
    let position = |steps: &[Step], path: &Path| {
        steps.binary_search_by(|step| step.path().as_os_str().cmp(path.as_os_str())).ok()
    };
    let mut used = HashSet::new();
    for index in 0..steps.len() {
        let (change, Some(before)) = (steps[index].change, steps[index].change.before) else {
            continue;
        };
        let renamed_to =
            if let Content::Moved(to) = &change.kept.content { Some(to) } else { None };
        if !is_wanted(&steps[index]) || before.kind == Kind::Folder && renamed_to.is_none() {
            continue;
        }
        let is_it = |path: &Path, now: &Stamp| match before.kind {
            Kind::Folder => before.lives_on_in(now),
            // A later undo may have restored it from a copy, which is another inode.
            _ => {
                before.is_unwritten_in(now)
                    && (!change.kept.is_stored() || change.kept.matches(path, now))
            }
        };
        let same_inode =
            by_inode.get(&before.id.inode).map(|&other| steps[other].path().to_owned());
        let same_inode = same_inode.filter(|path| {
            *path != change.path && tree.stamp(path).is_some_and(|now| before.id.is(now.id))
        });
        let parked = renamed_to.map(|_| parking_for(&change.path, view));
        let is_free = |path: &PathBuf| {
            !used.contains(path) && position(steps, path).is_none_or(|at| is_spare(&steps[at]))
        };
        let mut candidates =
            parked.into_iter().chain(renamed_to.cloned()).chain(same_inode).filter(is_free);
        let source = candidates.find(|path| tree.stamp(path).is_some_and(|now| is_it(path, &now)));
        match source.filter(|_| steps[index].is_taken()) {
            Some(from) => {
                let other = position(steps, &from).map(|other| &mut steps[other]);
                let is_in_the_way = other.as_ref().is_some_and(|other| other.act == Act::Restore);
                other
                    .filter(|other| other.act == Act::Remove)
                    .into_iter()
                    .for_each(|at| at.how = How::ByAnother);
                used.insert(from.clone());
                steps[index].how = How::Rename { from, is_in_the_way };
            }
            None => {
                let Some(to) =
                    renamed_to.filter(|_| steps[index].verdict != super::plan::Verdict::Nothing)
                else {
                    continue;
                };
                let (shown, first) = (super::shown(to, view), &view.first().id);
                if steps[index].is_taken() && before.links == 1 {
                    steps[index].leave(format!(
                        "it was renamed to {shown}, which has changed since or is gone; \
                         `fenced undo --since {first}` also takes back later records"
                    ));
                }
                // It may be the only copy.
                if let Some(other) =
                    position(steps, to).filter(|&at| steps[at].is_taken() && steps[index].is_left())
                {
                    steps[other].leave(format!(
                        "it stays until {} can come back",
                        super::shown(&change.path, view)
                    ));
                }
            }
        }
    }
}
