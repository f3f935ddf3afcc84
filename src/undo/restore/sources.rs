//! Decides where each earlier file comes from. One that is still in the tree is renamed back or linked to.

use std::collections::HashMap;
use std::path::Path;

use super::layout::FolderPositions;
use super::step::{Act, How, PlanStep, StepVerdict};
use crate::text;
use crate::undo::store::{FileId, Stamp};
use crate::undo::view::View;

/// The steps at the names that one file had at the start, and at those that it had at the end.
#[derive(Default)]
pub struct FileNames {
    earlier: Vec<usize>,
    later: Vec<usize>,
}

/// The files that more than one step is about.
pub fn shared_files(steps: &[PlanStep]) -> Vec<FileNames> {
    let mut counts: HashMap<FileId, u32> = HashMap::new();
    for change in steps.iter().map(|step| step.change) {
        let after = change.id_after().filter(|id| change.id_before() != Some(*id));
        change
            .id_before()
            .into_iter()
            .chain(after)
            .for_each(|id| *counts.entry(id).or_default() += 1);
    }
    let mut files: HashMap<FileId, FileNames> = HashMap::new();
    for (index, change) in steps.iter().map(|step| step.change).enumerate() {
        let is_shared = |file: &Stamp| counts[&file.id] > 1 || file.links > 1 && !file.is_folder();
        if let Some(before) = change.before.filter(is_shared) {
            files.entry(before.id).or_default().earlier.push(index);
        }
        if let Some(after) = change.after.filter(is_shared) {
            files.entry(after.id).or_default().later.push(index);
        }
    }
    files.into_values().filter(|names| !names.earlier.is_empty()).collect()
}

impl FileNames {
    pub fn assign(&self, steps: &mut [PlanStep], layout: &FolderPositions, view: &View) {
        let wanted: Vec<_> = (self.earlier.iter().copied())
            .filter(|&name| steps[name].is_taken() && steps[name].act == Act::Restore)
            .collect();
        let Some(before) = wanted.first().and_then(|&name| steps[name].change.before) else {
            return;
        };
        let is_linked = before.links > 1 && !before.is_folder();
        let stays =
            |step: &PlanStep| step.change.id_after() == Some(before.id) && step.holds_last_file();
        let is_back = |step: &PlanStep| step.act == Act::Adjust && !step.is_left();
        let in_place = |test: &dyn Fn(&PlanStep) -> bool| {
            self.earlier.iter().copied().find(|&name| test(&steps[name]))
        };
        // A name that the view left alone may have been written through since.
        let will_fit = |step: &PlanStep| step.is_taken() || step.is_as_left && !step.is_left();
        let mut anchor =
            in_place(&|step| stays(step) && will_fit(step)).or_else(|| in_place(&is_back));
        // Writing in place would also change a link that was made since, such as a backup's.
        let has_gained = |&name: &usize| {
            let stamps = steps[name].now.zip(steps[name].change.after);
            stamps.is_some_and(|(now, after)| now.id == after.id && now.links > after.links)
        };
        let has_new_link = self.later.iter().any(has_gained)
            && anchor.is_none_or(|anchor| wanted.contains(&anchor));
        let mut leaving: Vec<_> = (self.later.iter().copied())
            .filter(|&name| {
                !self.earlier.contains(&name)
                    && steps[name].is_taken()
                    && steps[name].holds_last_file()
            })
            .collect();
        for name in wanted {
            let has_content = |from: &PlanStep| has_content(&steps[name], from, layout);
            let how = match (anchor, leaving.last().copied()) {
                (Some(anchor), _) if is_linked && !has_new_link && stays(&steps[name]) => {
                    if anchor == name { How::InPlace } else { How::ByAnother }
                }
                (Some(anchor), _) if anchor == name => How::Plainly,
                (Some(anchor), _) if is_linked => How::Link(anchor),
                (_, Some(from)) if has_content(&steps[from]) => {
                    How::Rename { from, rewrites: false }
                }
                (_, Some(from)) if is_linked && !has_new_link => {
                    How::Rename { from, rewrites: true }
                }
                _ => How::Plainly,
            };
            steps[name].how = how;
            anchor.get_or_insert(name);
            if let How::Rename { from, .. } = how {
                leaving.pop();
                if steps[from].act == Act::Remove {
                    steps[from].how = How::ByAnother;
                }
            } else if how == How::Plainly
                && let Some(to) = &steps[name].change.renamed_to
                && !steps[name].change.kept.is_observed()
            {
                let (to, first) = (shown(to, view), &view.first().id);
                steps[name].leave(format!(
                    "it was renamed to {to}, which has changed since or is gone; \
                     `fenced undo --since {first}` also takes back later records"
                ));
            }
        }
    }

    /// A file comes back under all of its names or under none, and keeps its new name until then.
    pub fn keep_together(&self, steps: &mut [PlanStep], view: &View) {
        let Some(&left) = self.earlier.iter().find(|&&name| steps[name].is_left()) else { return };
        let left = shown(steps[left].path(), view);
        for &name in &self.earlier {
            if steps[name].is_taken() {
                steps[name].leave("another name of the same file is left");
            }
        }
        for &name in &self.later {
            if steps[name].is_taken() && steps[name].now.is_some() {
                steps[name].leave(format!("it stays until {left} can come back"));
            }
        }
    }

    /// A line for a hard-linked file that comes back as a file of its own.
    pub fn note<'a>(&self, steps: &[PlanStep<'a>]) -> Option<(&'a Path, String)> {
        let is_copy = |step: &&PlanStep| {
            step.is_taken() && step.act == Act::Restore && step.how == How::Plainly
        };
        let copy = self.earlier.iter().map(|&name| &steps[name]).find(is_copy)?;
        let is_joined = |&&name: &&usize| {
            steps[name].verdict != StepVerdict::Nothing || steps[name].act == Act::Adjust
        };
        let before = copy.change.before.filter(|before| !before.is_folder())?;
        (before.links as usize > self.earlier.iter().filter(is_joined).count()).then(|| {
            (
                copy.path(),
                "it comes back apart from a hard link that has changed or was not found".to_owned(),
            )
        })
    }
}

/// Whether the file at another step's entry has the content that `step` wants.
fn has_content(step: &PlanStep, from: &PlanStep, layout: &FolderPositions) -> bool {
    let (Some(before), Some(now), kept) = (step.change.before, from.now, &step.change.kept) else {
        return false;
    };
    if kept.is_stored() {
        kept.matches(&layout.path(&from.change.entry), &now)
    } else if kept.is_observed() {
        before.is_unwritten_in(&now)
    } else {
        before.is_folder() || from.is_as_left || before.is_unwritten_in(&now)
    }
}

pub fn shown(path: &Path, view: &View) -> String {
    text::inert(path.strip_prefix(&view.head().root).unwrap_or(path))
}
