//! Counts a record's changes, and tells from the tree whether its loss is back.

use super::disk::Disk;
use super::git;
use super::log::Change;
use super::loss::{Interest, interest};
use super::store::{BY_UNDO, Content, Head, Summary};

const MOST_NAMES: usize = 3;

pub fn summarize(head: &Head, changes: &[Change], is_own: impl Fn(usize) -> bool) -> Summary {
    let repositories = git::repositories(head, changes);
    let mut summary = Summary { ended: head.started, checked: head.started, ..Summary::default() };
    let mut notable = Vec::new();
    for (_, change) in changes.iter().enumerate().filter(|(index, _)| is_own(*index)) {
        summary.ended = summary.ended.max(change.ended);
        summary.checked = summary.checked.max(change.checked);
        if repeats_an_undo(head, change) {
            continue;
        }
        let counts = &mut summary.counts;
        counts.not_kept += u64::from(matches!(change.kept.content, Content::Missing(_)));
        *match change {
            _ if change.is_created() => &mut counts.created,
            _ if change.is_deleted() && change.is_in_temp => &mut counts.deleted_in_temp,
            _ if change.is_deleted() => &mut counts.deleted,
            _ => &mut counts.changed,
        } += 1;
        if let Some(before) = change.before
            && change.destroys()
            && change.kept.is_stored()
            && change.after.is_none_or(|after| after.size == 0)
        {
            summary.deleted_bytes += before.size;
            summary.largest_deleted = summary.largest_deleted.max(before.size);
        }
        let rank = interest(change, head, &repositories);
        if rank <= Interest::Branch {
            summary.destroyed += u64::from(rank <= Interest::Source && change.destroys());
            notable.push(((rank, !change.is_deleted()), change));
        }
    }
    notable.sort_by_key(|(rank, _)| *rank);
    summary.of_interest = notable.len() as u64;
    summary.names =
        notable.iter().take(MOST_NAMES).map(|(_, at)| at.earlier_path().to_owned()).collect();
    summary
}

/// A snapshot also sees what an undo did. Taking that back unasked would destroy what was restored.
pub fn repeats_an_undo(head: &Head, change: &Change) -> bool {
    head.is_snapshot() && change.program() == BY_UNDO
}

/// Whether a lost file has its content again, in either of the places where its folder has been.
pub fn is_back(change: &Change, disk: &mut Disk) -> bool {
    [&*change.path, change.earlier_path()].into_iter().any(|path| {
        disk.stamp(path)
            .is_some_and(|now| now.kind() == change.kind() && change.kept.matches(path, &now))
    })
}

/// Whether every lost file that was kept has its content again.
pub fn is_recovered(changes: &[Change]) -> bool {
    let mut disk = Disk::default();
    let mut lost = changes.iter().filter(|at| at.is_lost && at.kept.is_stored()).peekable();
    lost.peek().is_some() && lost.all(|change| is_back(change, &mut disk))
}
