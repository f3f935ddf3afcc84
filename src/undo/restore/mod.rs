//! Carries out an undo, and records it like any other run.

mod plan;
mod tree_writer;

use std::io;
use std::path::Path;

pub use plan::{Act, Options, Plan, Step};
use tree_writer::TreeWriter;

use super::git::restore_rules;
use super::record::Journal;
use super::store::{Head, Kind, Origin, Record, Store};
use super::{Opened, expiry};
use crate::error::describe;
use crate::fence::events::Effect;

#[derive(Default)]
pub struct Done<'a> {
    /// The record that takes this undo back.
    pub record: Option<Record>,
    pub restored: usize,
    pub removed: usize,
    pub failed: Vec<(&'a Path, String)>,
}

/// `progress` is told how many steps are done.
pub fn carry_out<'a>(
    plan: &Plan<'a>,
    opened: &Opened,
    store: &Store,
    options: &Options,
    mut progress: impl FnMut(usize),
) -> Done<'a> {
    let (id, earlier) = (&opened.record.id, &opened.record.head);
    let origin = Origin::Undo { of: id.clone(), is_whole: options.only.is_empty() };
    let command = ["fenced", "undo", id].map(String::from).into();
    let mut journal =
        Journal::new(store.clone(), Head { origin, command, label: None, ..earlier.clone() });
    let mut writer = TreeWriter::new(id);
    let mut done = Done::default();
    for (index, step) in plan.steps.iter().enumerate() {
        let outcome =
            keep(&mut journal, step, options.force).and_then(|()| take(step, &mut writer, opened));
        match outcome {
            Err(error) => done.failed.push((step.path(), describe(&error))),
            Ok(()) if step.act == Act::Remove => done.removed += 1,
            Ok(()) => done.restored += 1,
        }
        progress(index + 1);
    }
    writer.finish();
    done.record = journal.finalize().map(|finalized| finalized.record);
    done.record.iter().for_each(|record| expiry::after(store, record));
    done
}

fn keep(journal: &mut Journal, step: &Step, force: bool) -> io::Result<()> {
    let effect = if step.act == Act::Adjust { Effect::Metadata } else { Effect::Replace };
    let found = step.now.and_then(|_| step.path().symlink_metadata().ok());
    journal.note(step.path(), found.as_ref(), effect, &|| "fenced undo".into());
    match journal.failures.pop().filter(|_| !force) {
        Some((_, why)) => Err(io::Error::other(format!(
            "what is there now could not be kept ({why}); --force goes ahead without it"
        ))),
        None => Ok(()),
    }
}

fn take(step: &Step, writer: &mut TreeWriter, opened: &Opened) -> io::Result<()> {
    let intent = &step.change.intent;
    let is_folder = step.now.is_some_and(|now| now.kind == Kind::Folder);
    let Some(before) = &intent.before else { return writer.remove(&intent.path, is_folder) };
    if step.act == Act::Adjust {
        return writer.adjust(&intent.path, before);
    } else if step.awaits_objects && !restore_rules::has_objects_for(step.change, &opened.blobs) {
        return Err(io::Error::other("it names git objects that are no longer there"));
    }
    let is_in_the_way = step.now.is_some() && (is_folder || before.kind == Kind::Folder);
    if is_in_the_way {
        writer.remove(&intent.path, is_folder)?;
    }
    let replaces = step.now.is_some() && !is_in_the_way;
    writer.put(&intent.path, before, (&opened.blobs, &intent.content), replaces)
}
