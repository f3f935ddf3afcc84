//! Makes the ids in a log say which observations are of one file, where the filesystem's ids do not.

use foldhash::{HashMap, HashSet};

use super::observation::{Entry, Moment, Observation};
use crate::undo::store::{FileId, Kind, Stamp, Time};

/// `log` is in the order of time.
pub fn settle(log: &mut [Observation]) {
    split_reused_inodes(log);
    join_replaced_folders(log);
    join_replaced_files(log);
}

/// Gives a folder that has been made anew between two observations the id of the one that it replaced.
///
/// That happens between two records when git or an undo removes a folder and brings it back. A record
/// in which a folder was replaced also knows it by its last id only.
fn join_replaced_folders(log: &mut [Observation]) {
    // A replaced folder inside another is found only once the outer one has been joined, so repeat.
    loop {
        let replaced = replaced_folders(log);
        if replaced.is_empty() {
            return;
        }
        for id in log.iter_mut().flat_map(ids_in) {
            *id = replaced.get(id).copied().unwrap_or(*id);
        }
    }
}

/// For each folder that took another's entry with no call to explain it: the id that it is to have.
fn replaced_folders(log: &[Observation]) -> HashMap<FileId, FileId> {
    let folder_in = |seen: &Observation| seen.file.filter(Stamp::is_folder).map(|folder| folder.id);
    let mut seen_at: HashMap<FileId, (usize, usize)> = HashMap::default();
    // A folder that a `Before` has seen is accounted for until that is closed.
    let mut awaited: HashMap<&Entry, FileId> = HashMap::default();
    // For each folder: its entry and the last look that found it there, unless it has had several entries.
    let mut only_place: HashMap<FileId, Option<(&Entry, usize)>> = HashMap::default();
    for (index, seen) in log.iter().enumerate() {
        if let Some(id) = folder_in(seen) {
            let place = only_place.entry(id).or_insert(Some((&seen.entry, index)));
            *place = place.filter(|(at, _)| **at == seen.entry).map(|(at, _)| (at, index));
        }
        let closed =
            seen.moment.last_call().is_some().then(|| awaited.remove(&seen.entry)).flatten();
        for id in folder_in(seen).into_iter().chain(seen.entry.folder()).chain(closed) {
            seen_at.entry(id).or_insert((index, index)).1 = index;
        }
        if let (Moment::Before, Some(id)) = (seen.moment, folder_in(seen)) {
            awaited.entry(&seen.entry).or_insert(id);
        }
    }
    let (mut occupants, mut placed, mut replaced) =
        (HashMap::default(), HashSet::default(), HashMap::default());
    for (seen, follows_call) in with_calls(log) {
        let Some(own) = folder_in(seen) else {
            occupants.remove(&seen.entry);
            continue;
        };
        let is_first_place = placed.insert(own);
        let Some(earlier) = occupants.insert(&seen.entry, own) else { continue };
        // A snapshot spans other records, and shows a replaced folder under its last id from the start.
        // With no time of birth, that shows in the earlier folder being found there again meanwhile.
        let is_found_meanwhile = || {
            let (first, last) = seen_at[&own];
            seen.moment == Moment::Before
                && only_place[&earlier].is_some_and(|(_, index)| first < index && index < last)
        };
        let is_stand_in =
            !follows_call && own.born().map_or_else(is_found_meanwhile, |born| seen.time < born);
        match (earlier.is_by_path(), own.is_by_path()) {
            _ if seen.moment.last_call().is_some() => {}
            // The id that the folder has on the disk takes the place of one from a migrated record.
            (true, false) => _ = replaced.entry(earlier).or_insert(own),
            (false, true) => _ = replaced.entry(own).or_insert(earlier),
            _ if is_first_place && (is_stand_in || seen_at[&earlier].1 < seen_at[&own].0) => {
                replaced.insert(own, replaced.get(&earlier).copied().unwrap_or(earlier));
            }
            _ => {}
        }
    }
    replaced
}

/// Gives a file the id of the copy that took its place between two observations, if none holds its content.
///
/// A record leaves out a file that was replaced by an equal one, as `rsync -I` does. A rename keeps no
/// content, so the file that was renamed earlier would otherwise seem to have gone for good.
fn join_replaced_files(log: &mut [Observation]) {
    let replaced = replaced_files(log);
    for file in log.iter_mut().filter_map(|seen| seen.file.as_mut()) {
        // Each copy is first seen after the file that it replaced, so the chain has no cycle.
        while let Some(&copy) = replaced.get(&file.id) {
            file.id = copy;
        }
    }
}

fn replaced_files(log: &[Observation]) -> HashMap<FileId, FileId> {
    let mut left: HashMap<&Entry, &Stamp> = HashMap::default();
    let mut candidates = Vec::new();
    for (index, seen) in log.iter().enumerate() {
        let earlier = left.remove(&seen.entry);
        let Some(own) = seen.file.as_ref().filter(|at| at.kind() == Kind::File && at.links == 1)
        else {
            continue;
        };
        if seen.moment.last_call().is_some() {
            left.insert(&seen.entry, own);
        } else if let Some(earlier) = earlier.filter(|at| at.id != own.id && at.resembles(own)) {
            candidates.push((earlier.id, own.id, index));
        }
    }
    if candidates.is_empty() {
        return HashMap::default();
    }
    let mut seen_at: HashMap<FileId, (usize, usize)> = HashMap::default();
    let mut kept = HashSet::default();
    for (index, seen) in log.iter().enumerate() {
        let Some(file) = &seen.file else { continue };
        seen_at.entry(file.id).or_insert((index, index)).1 = index;
        kept.extend(seen.kept.is_observed().then_some(file.id));
    }
    candidates.retain(|(earlier, copy, index)| {
        !kept.contains(earlier) && seen_at[earlier].1 < *index && seen_at[copy].0 == *index
    });
    candidates.into_iter().map(|(earlier, copy, _)| (earlier, copy)).collect()
}

/// Tells apart the files and folders that have had one inode number, where there is no time of birth
/// to do so. The last of them keeps the id, since that is what the disk shows.
fn split_reused_inodes(log: &mut [Observation]) {
    let mut count = 0;
    // What lies in two folders with one number shows only once those have been told apart.
    loop {
        let mut former: HashMap<FileId, Vec<(Time, FileId)>> = HashMap::default();
        for (id, until) in reuses(log) {
            count += 1;
            former.entry(id).or_default().push((until, id.former(count)));
        }
        if former.is_empty() {
            return;
        }
        for seen in log.iter_mut() {
            let time = seen.time;
            for id in ids_in(seen) {
                let Some(owners) = former.get(id) else { continue };
                let owner = owners.get(owners.partition_point(|(until, _)| *until <= time));
                *id = owner.map_or(*id, |(_, former)| *former);
            }
        }
    }
}

/// Each time at which an inode number is found reused, in order. The id turns up at an entry to which no call can have
/// moved it, and either its folder had been removed, or its file differs from what was seen under its only other name.
fn reuses(log: &[Observation]) -> Vec<(FileId, Time)> {
    let ambiguous_in = |seen: &Observation| {
        seen.file.filter(|file| file.id.born().is_none() && !file.id.is_by_path())
    };
    let mut reuses = Vec::new();
    if !log.iter().any(|seen| ambiguous_in(seen).is_some()) {
        return reuses;
    }
    // The ids that have left their entry, each with the time of the first look inside it since. That look can come
    // before the look at the folder itself.
    let mut vacated: HashMap<FileId, Option<Time>> = HashMap::default();
    let mut occupants: HashMap<&Entry, FileId> = HashMap::default();
    // For each id: its last observation, and whether a call on that entry was still to come.
    let mut latest: HashMap<FileId, (&Observation, Stamp, bool)> = HashMap::default();
    for (seen, follows_call) in with_calls(log) {
        if let Some(id) = occupants.remove(&seen.entry)
            && latest.get(&id).is_some_and(|(last, ..)| last.entry == seen.entry)
            && !matches!(seen.moment, Moment::Unseen(_))
        {
            vacated.insert(id, None);
        }
        if !follows_call && let Some(look) = seen.entry.folder().and_then(|id| vacated.get_mut(&id))
        {
            look.get_or_insert(seen.time);
        }
        let Some(file) = ambiguous_in(seen) else { continue };
        occupants.insert(&seen.entry, file.id);
        let removal = vacated.remove(&file.id);
        let since = removal.flatten().unwrap_or(seen.time);
        let awaits_call =
            seen.moment == Moment::Before || seen.moment == Moment::Context && follows_call;
        let Some((last, was, could_leave)) = latest.insert(file.id, (seen, file, awaits_call))
        else {
            continue;
        };
        let is_another = if file.is_folder() {
            removal.is_some() && !follows_call
        } else {
            let differs = was.links == 1 && file.links == 1 && !was.is_unwritten_in(&file);
            differs && !(could_leave && follows_call)
        };
        if is_another && last.entry != seen.entry && last.time < since {
            reuses.push((file.id, since));
        }
    }
    reuses
}

/// Each observation, and whether a call may have changed its entry since the look before.
fn with_calls(log: &[Observation]) -> impl Iterator<Item = (&Observation, bool)> {
    let mut open = HashSet::default();
    log.iter().map(move |seen| match seen.moment {
        Moment::Context => (seen, open.contains(&seen.entry)),
        Moment::Before => (seen, !open.insert(&seen.entry)),
        _ => {
            open.remove(&seen.entry);
            (seen, true)
        }
    })
}

/// The ids of the observation's folder and file.
fn ids_in(seen: &mut Observation) -> impl Iterator<Item = &mut FileId> {
    let above = match &mut seen.entry {
        Entry::In(folder, _) => Some(folder),
        Entry::Top { .. } => None,
    };
    above.into_iter().chain(seen.file.as_mut().map(|file| &mut file.id))
}
