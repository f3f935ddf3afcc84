//! The line that tells of a loss, and of how much of it undo can bring back.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;

use super::disk::Disk;
use super::log::Change;
use super::marks::{Mark, Marks};
use super::records::Record;
use super::store::{self, Head, Loss, Store};
use super::summary::{is_back, is_recovered};
use super::{seal, space};
use crate::config::event_log::{self, EventKind, Incident};
use crate::config::{Masker, Policy, command_line, is_secret_file};
use crate::text;

/// A job's command is cut to this length in a line.
const LONGEST_NAME: usize = 50;

pub struct Announcer<'a> {
    pub store: &'a Store,
    pub policy: &'a Policy,
}

/// What has become of a loss that was announced.
pub enum LossState {
    /// Holds the next step.
    Standing(String),
    Back,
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
    pub fn lines(&self, record: &Record, subject: Culprit, has_later: bool) -> Vec<String> {
        let who = match subject {
            Culprit::Run => "this run".to_owned(),
            Culprit::Job => {
                let command: Vec<OsString> = record.head.command.iter().map(Into::into).collect();
                let masked = Head::words_of(&Masker::new(&self.policy.host).command(&command));
                format!("`{}`", text::shorten(&command_line(&masked), LONGEST_NAME))
            }
            Culprit::Background => "a background job".to_owned(),
        };
        let loss = match &record.summary.loss {
            Some(loss) if has_later => if_lasting(record, loss, self.store),
            Some(loss) => Some((loss.clone(), record.id.clone())),
            None => None,
        };
        // A background job's loss was logged when it happened.
        if loss.is_some() && !matches!(subject, Culprit::Background) {
            self.log(record);
        }
        let line = loss.map(|(loss, command)| line(&who, record, &loss, &command));
        line.into_iter().chain(space::held_line(record)).collect()
    }

    /// Puts the record's loss into the event log.
    pub fn log(&self, record: &Record) {
        let Some(loss) = &record.summary.loss else { return };
        let incident = Incident {
            kind: EventKind::Loss,
            command: &record.head.command.iter().map(OsString::from).collect::<Vec<_>>(),
            session: record.head.session.clone(),
            what: format!("{} {}", verb(loss), loss.words),
            next: format!("fenced undo {}", record.id),
            record: Some(&record.id),
        };
        event_log::append(incident, self.policy);
    }
}

/// The present state of the losses of these records. A record that is gone is left out.
pub fn loss_states(store: &Store, ids: &HashSet<&str>) -> HashMap<String, LossState> {
    let mut states = HashMap::new();
    let shelves = if ids.is_empty() { Vec::new() } else { store.shelves() };
    let folders = shelves.iter().flat_map(|shelf| store::record_folders(shelf));
    for folder in folders.filter(|folder| ids.contains(store::name_of(folder))) {
        let Ok(record) = Record::read(&folder, None) else { continue };
        let state =
            match record.summary.loss.as_ref().and_then(|loss| if_lasting(&record, loss, store)) {
                Some((loss, _)) if loss.not_kept == loss.files && loss.files > 0 => {
                    LossState::Standing("undo could not keep that".to_owned())
                }
                Some((_, command)) => LossState::Standing(format!("fenced undo {command}")),
                None => LossState::Back,
            };
        states.insert(record.id, state);
    }
    states
}

/// The loss as it stands now, and what follows `fenced undo` to bring it back. `None` if the files have been
/// remade or restored.
fn if_lasting(record: &Record, loss: &Loss, store: &Store) -> Option<(Loss, String)> {
    let id = &record.id;
    let mark_as_back = || {
        if store.is_writable() {
            let _ = Mark { record: id.clone(), is_whole: false, by: None }.write(record.shelf());
        }
    };
    if Marks::of(record.shelf()).standing(id).next().is_some() {
        return None;
    } else if loss.is_rewritten_history {
        return Some((loss.clone(), format!("--since {id}")));
    }
    let Ok(mut difference) = record.difference() else { return Some((loss.clone(), id.clone())) };
    if is_recovered(&difference.changes) && loss.not_kept == 0 {
        mark_as_back();
        return None;
    }
    let has_changed = |change: &Change, disk: &mut Disk| {
        let now = disk.stamp(&change.path);
        now.is_some_and(|now| change.after.is_none_or(|after| !after.resembles(&now)))
            || now.is_none() && change.after.is_some()
    };
    let (mut disk, mut is_remade, mut needs_force) = (Disk::default(), false, false);
    for change in difference.changes.iter_mut().filter(|change| change.is_lost) {
        if has_changed(change, &mut disk) {
            is_remade = true;
            needs_force |= !is_back(change, &mut disk);
            change.after = disk.stamp(&change.path);
        }
    }
    let is_secret =
        |change: &Change| change.is_lost && is_secret_file(&String::from_utf8_lossy(change.name()));
    if !is_remade {
        return Some((loss.clone(), id.clone()));
    } else if needs_force && difference.changes.iter().any(is_secret) {
        // A template in the place of `.env` differs only in what mattered.
        return Some((loss.clone(), format!("{id} --force")));
    }
    // A file that was deleted and then made anew is judged as if it had been overwritten.
    let Some(now) = seal::judge(&record.head, &mut difference, store) else {
        mark_as_back();
        return None;
    };
    let command = if needs_force { format!("{id} --force") } else { id.clone() };
    Some((Loss { is_overwritten: loss.is_overwritten, ..now }, command))
}

fn verb(loss: &Loss) -> &'static str {
    if loss.is_overwritten { "destroyed" } else { "deleted" }
}

/// `command` is what follows `fenced undo`.
fn line(who: &str, record: &Record, loss: &Loss, command: &str) -> String {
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
    format!("{who} {} {}; {remedy}", verb(loss), loss.words)
}
