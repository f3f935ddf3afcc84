//! The line that tells of a loss, and of how much of it undo can bring back.

use super::disk::Disk;
use super::log::Change;
use super::marks::{Mark, Marks};
use super::records::Record;
use super::store::{Loss, Store};
use super::summary::{is_back, is_recovered};
use super::{seal, space};
use crate::text;

/// A job's command is cut to this length in a line.
const LONGEST_NAME: usize = 50;

pub struct Announcer<'a> {
    pub store: &'a Store,
}

/// Whose record a line is about.
#[derive(Clone, Copy)]
pub enum Culprit {
    Run,
    Job,
    Background,
}

impl Announcer<'_> {
    /// Not even `--quiet` hides these lines. `has_later` says that the run went on after the record.
    pub fn say(&self, record: &Record, subject: Culprit, has_later: bool) {
        let who = match subject {
            Culprit::Run => "this run".to_owned(),
            Culprit::Job => {
                format!("`{}`", text::shorten(&record.head.command_line(), LONGEST_NAME))
            }
            Culprit::Background => "a background job".to_owned(),
        };
        let line = match &record.summary.loss {
            Some(loss) if has_later => self.if_lasting(&who, record, loss),
            Some(loss) => Some(line(&who, record, loss, &record.id)),
            None => None,
        };
        line.into_iter().chain(space::held_line(record)).for_each(|line| text::say(&line));
    }

    /// The loss line, if the loss still stands. A later part of the run may have remade or restored the files.
    fn if_lasting(&self, who: &str, record: &Record, loss: &Loss) -> Option<String> {
        let id = &record.id;
        if Marks::of(record.shelf()).standing(id).next().is_some() {
            return None;
        } else if loss.is_rewritten_history {
            return Some(line(who, record, loss, &format!("--since {id}")));
        }
        let (mut difference, mut disk) = (record.difference().ok()?, Disk::default());
        if is_recovered(&difference.changes) && loss.not_kept == 0 {
            let _ = Mark { record: id.clone(), is_whole: false, by: None }.write(record.shelf());
            return None;
        }
        let has_changed = |change: &Change, disk: &mut Disk| {
            let now = disk.stamp(&change.path);
            now.is_some_and(|now| change.after.is_none_or(|after| !after.resembles(&now)))
                || now.is_none() && change.after.is_some()
        };
        let (mut is_remade, mut needs_force) = (false, false);
        for change in difference.changes.iter_mut().filter(|change| change.is_lost) {
            if has_changed(change, &mut disk) {
                is_remade = true;
                needs_force |= !is_back(change, &mut disk);
                change.after = disk.stamp(&change.path);
            }
        }
        if !is_remade {
            return Some(line(who, record, loss, id));
        }
        // A file that was deleted and then made anew is judged as if it had been overwritten.
        let Some(now) = seal::judge(&record.head, &mut difference, self.store) else {
            let _ = Mark { record: id.clone(), is_whole: false, by: None }.write(record.shelf());
            return None;
        };
        let command = if needs_force { format!("{id} --force") } else { id.clone() };
        Some(line(who, record, &Loss { is_overwritten: loss.is_overwritten, ..now }, &command))
    }
}

/// `command` is what follows `fenced undo`.
fn line(who: &str, record: &Record, loss: &Loss, command: &str) -> String {
    let verb = if loss.is_overwritten { "destroyed" } else { "deleted" };
    let remedy = match loss.not_kept {
        _ if record.summary.is_incomplete => {
            format!("`fenced undo {command}` restores what was recorded of that")
        }
        0 => format!("`fenced undo {command}` brings that back"),
        all if all == loss.files => {
            "undo could not keep that, so it cannot be brought back".to_owned()
        }
        some => format!(
            "undo could not keep {some} of those, and `fenced undo {command}` restores the rest"
        ),
    };
    format!("{who} {verb} {}; {remedy}", loss.words)
}
