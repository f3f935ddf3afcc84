//! The line that tells of a loss, and of how much of it undo can bring back.

use super::finalize;
use super::history::History;
use super::loss::{self, Evidence};
use super::records::Record;
use super::store::After;
use super::tree::Tree;

/// What has happened to a loss since its record was finalized.
#[derive(Clone, Copy, Default)]
pub struct Since {
    has_later_records: bool,
    has_changed: bool,
}

pub fn line(who: &str, record: &Record, since: Since) -> Option<String> {
    let (loss, id) = (record.summary.loss.as_ref()?, &record.id);
    let verb = if loss.is_overwritten { "destroyed" } else { "deleted" };
    let command = match since {
        Since { has_later_records: true, .. } if loss.is_rewritten_history => {
            format!("--since {id}")
        }
        Since { has_changed: true, .. } => format!("{id} --force"),
        _ => id.clone(),
    };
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
    Some(format!("{who} {verb} {}; {remedy}", loss.words))
}

/// What an early part of a long run deleted, a later part may have made again, or undone.
pub fn if_lasting(who: &str, mut record: Record, history: &History) -> Option<String> {
    if !history.is_standing_loss(&record) {
        return None;
    }
    let (mut changes, mut tree) = (record.changes().ok()?, Tree::default());
    let mut since = Since { has_later_records: true, has_changed: false };
    let is_history = record.summary.loss.as_ref().is_some_and(|loss| loss.is_rewritten_history);
    // A change that was no loss then is none now, but git's index and ignore files are evidence.
    let mut current = changes.clone();
    let (mut is_remade, mut has_changed) = (false, vec![false; changes.len()]);
    for (change, has_changed) in
        current.iter_mut().zip(&mut has_changed).filter(|(at, _)| at.is_lost)
    {
        let now = tree.stamp(&change.path);
        *has_changed =
            now.is_some_and(|now| change.after().is_none_or(|after| !after.resembles(&now)));
        if *has_changed {
            (change.after, is_remade) = (After::Seen(now), true);
        }
    }
    if is_remade && !is_history {
        let evidence = Evidence::new(&record.head, std::slice::from_ref(&current), &Vec::new);
        let was_overwritten = record.summary.loss.as_ref().is_some_and(|loss| loss.is_overwritten);
        record.summary.loss = loss::judge(&record.head, &mut current, &evidence);
        record.summary.loss.iter_mut().for_each(|loss| loss.is_overwritten = was_overwritten);
        changes
            .iter_mut()
            .zip(&current)
            .for_each(|(change, current)| change.is_lost = current.is_lost);
        since.has_changed =
            changes.iter().zip(has_changed).any(|(at, has_changed)| at.is_lost && has_changed);
        if !record.is_open() {
            let _ = finalize::rewrite(&record, &changes);
        }
    }
    line(who, &record, since)
}
