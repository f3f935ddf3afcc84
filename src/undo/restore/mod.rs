//! Carries out an undo, and records it like any other run.
//!
//! Everything that the steps would destroy is kept first. Only then is the tree changed.

mod export;
mod groups;
mod keeper;
mod plan;
mod renames;
mod repositories;
mod tree_writer;

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

pub use export::export;
pub use groups::complete;
pub use keeper::{Keeper, OwnKeeper};
pub use plan::{Act, How, Options, Plan, Step, is_back};
use renames::parking_for;
pub use repositories::GitNote;
use tree_writer::TreeWriter;

use super::git::restore_rules;
use super::history::{self, Mark};
use super::records::Record;
use super::store::Kind;
use super::tree::Tree;
use super::view::View;
use crate::error::describe;
use crate::fence::events::Effect;

#[derive(Default)]
pub struct Done<'a> {
    /// The id of the record that takes this undo back.
    pub record: Option<String>,
    pub restored: usize,
    pub removed: usize,
    pub failed: Vec<(&'a Path, String)>,
}

impl Plan<'_> {
    /// Whether, once the steps are taken, every path of the view is as it was.
    pub fn is_complete(&self, view: &View) -> bool {
        self.left.is_empty()
            && self.git.iter().all(|git| !git.is_incomplete)
            && view.incompleteness().is_none()
    }
}

/// Returns the plan as it was carried out. `progress` is told how many steps are done, of how many.
pub fn carry_out<'a>(
    mut plan: Plan<'a>,
    view: &'a View,
    options: &Options,
    keeper: &mut dyn Keeper,
    mut progress: impl FnMut(usize, usize),
) -> (Plan<'a>, Done<'a>) {
    let mut options = options.clone();
    while let unkept @ [_, ..] = &keep_all(&plan, keeper)[..] {
        options.unkept.extend(unkept.iter().cloned());
        plan = Plan::new(view, &options);
    }
    let mut work = Work {
        view,
        writer: TreeWriter::new(&view.last().id, options.is_fenced),
        moved: HashSet::new(),
        stuck: HashSet::new(),
    };
    let (mut done, mut failed_groups) = (Done::default(), HashSet::new());
    let parked: Vec<_> = plan.steps.iter().map(|step| work.put_aside(step)).collect();
    for (index, (step, parked)) in plan.steps.iter().zip(parked).enumerate() {
        let outcome = parked.and_then(|()| match step.group {
            Some(group) if failed_groups.contains(group) => {
                Err(io::Error::other("it belongs with a path that failed"))
            }
            _ => work.take(step),
        });
        if let Err(error) = outcome {
            failed_groups.extend(step.group);
            done.failed.push((step.path(), work.give_up(step, &error)));
        }
        keeper.is_busy();
        progress(index + 1, plan.steps.len());
    }
    work.writer.finish();
    verify(&plan, view, &mut done);
    let is_whole = options.only.is_empty() && plan.is_complete(view) && done.failed.is_empty();
    let whole = view
        .records
        .iter()
        .map(|at| at.id.clone())
        .filter(|id| is_whole && !view.partial.contains(id));
    done.record = keeper.finish(view, &whole.collect::<Vec<_>>());
    (plan, done)
}

/// Notes what an undo has done for a record. `is_trusted` is false for one from inside a fence.
pub fn conclude(record: &Record, is_whole: bool, is_trusted: bool, by: Option<&str>) {
    let has_loss = record.summary.loss.is_some();
    let is_recovered = || has_loss && View::of(record).is_ok_and(|view| view.is_recovered());
    // Going back to before some content was made does not restore it, so this record has its only copy.
    let is_passed = || View::of(record).is_ok_and(|view| view.lacks_lost_content());
    if is_whole && (!has_loss || is_trusted && !is_passed() || is_recovered()) {
        history::mark(record, Mark::Undone, by);
    } else if is_recovered() {
        history::mark(record, Mark::Recovered, by);
    }
}

/// Returns what could not be kept, and why.
fn keep_all(plan: &Plan, keeper: &mut dyn Keeper) -> Vec<(PathBuf, String)> {
    let mut sources = HashSet::new();
    for step in &plan.steps {
        if let How::Rename { from, .. } = &step.how {
            keeper.will_rename(from, step.path());
            sources.insert(&**from);
        }
    }
    let unkept = plan.steps.iter().filter_map(|step| {
        let effect = match (step.act, &step.how) {
            (Act::Adjust, _) => Effect::Metadata,
            (Act::Restore, How::InPlace | How::ByAnother) => Effect::Write,
            _ if step.now.is_none() => Effect::Create,
            _ if sources.contains(step.path()) => return None,
            _ => Effect::Replace,
        };
        Some((step.path().to_owned(), keeper.keep(step.path(), effect).err()?))
    });
    unkept.collect()
}

struct Work<'a> {
    view: &'a View,
    writer: TreeWriter,
    /// Names whose files have been renamed away.
    moved: HashSet<PathBuf>,
    /// Names whose files should have been, and may be the only copy.
    stuck: HashSet<PathBuf>,
}

impl Work<'_> {
    fn put_aside(&mut self, step: &Step) -> io::Result<()> {
        let How::Rename { from, is_in_the_way: true } = &step.how else { return Ok(()) };
        let outcome = self.writer.rename(from, &parking_for(step.path(), self.view));
        if outcome.is_ok() { &mut self.moved } else { &mut self.stuck }.insert(from.clone());
        outcome
    }

    fn take(&mut self, step: &Step) -> io::Result<()> {
        let (path, writer) = (step.path(), &mut self.writer);
        let now = step.now.filter(|_| !self.moved.contains(path));
        let is_folder = now.is_some_and(|now| now.kind == Kind::Folder);
        let before = match &step.change.before {
            _ if self.stuck.contains(path) => {
                return Err(io::Error::other("what is there could not be renamed back"));
            }
            _ if step.how == How::ByAnother => return Ok(()),
            None => return writer.remove(path, is_folder),
            Some(before) if step.act == Act::Adjust => return writer.adjust(path, before),
            Some(before) => before,
        };
        if step.awaits_objects && !restore_rules::has_objects_for(step.change) {
            return Err(io::Error::other("it names git objects that are no longer there"));
        }
        let is_in_the_way = now.is_some() && (is_folder || before.kind == Kind::Folder);
        if is_in_the_way {
            writer.remove(path, is_folder)?;
        }
        match &step.how {
            How::InPlace => writer.overwrite(path, before, &step.change.kept),
            How::Link(first) => writer.link(first, path),
            How::Rename { from, is_in_the_way } => {
                writer.rename(
                    &if *is_in_the_way { parking_for(path, self.view) } else { from.clone() },
                    path,
                )?;
                writer.adjust(path, before)
            }
            _ => writer.put(path, before, &step.change.kept, now.is_some() && !is_in_the_way),
        }
    }

    /// Returns the failure in words. A file that was put aside must not be forgotten there.
    fn give_up(&mut self, step: &Step, error: &io::Error) -> String {
        let parked = parking_for(step.path(), self.view);
        if matches!(step.how, How::Rename { .. }) && parked.symlink_metadata().is_ok() {
            return format!("{}; it is waiting as {}", describe(error), shown(&parked, self.view));
        }
        describe(error)
    }
}

/// Counts only what the tree now shows.
fn verify<'a>(plan: &Plan<'a>, view: &View, done: &mut Done<'a>) {
    let failed: HashSet<_> = done.failed.iter().map(|(path, _)| *path).collect();
    let mut tree = Tree::telling_apart(view.changes.iter().map(|change| &*change.path));
    for step in plan.steps.iter().filter(|step| !failed.contains(step.path())) {
        let is_same_file = |before: &super::store::Stamp, now: &super::store::Stamp| {
            // Some filesystems round times, and a file that was written since is reported already.
            before.kind == now.kind
                && (before.size == now.size
                    || before.kind == Kind::Folder
                    || step.change.kept.original().is_some())
        };
        match (&step.change.before, tree.stamp(step.path())) {
            (None, None) => done.removed += 1,
            (Some(before), Some(now)) if is_same_file(before, &now) => done.restored += 1,
            _ => done.failed.push((
                step.path(),
                "it is still not as it was; is something writing to it?".into(),
            )),
        }
    }
}

fn shown(path: &Path, view: &View) -> String {
    crate::text::inert(path.strip_prefix(&view.head().root).unwrap_or(path))
}
