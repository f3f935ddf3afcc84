//! What the other changes, and the command's earlier records, say about where a content has gone.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::Path;

use crate::undo::log::Change;
use crate::undo::store::{FileId, Head, Stamp};

/// How many files of the right size are compared with a content, to find a copy of it.
const MOST_COMPARED: usize = 3;

pub struct Evidence<'a> {
    head: &'a Head,
    /// The files that have a new name.
    arrivals: HashMap<FileId, Stamp>,
    /// The files that the changes left, by size. Each list is sorted by name.
    by_size: HashMap<u64, Vec<(&'a Path, Stamp)>>,
    read_earlier: &'a dyn Fn() -> Vec<Change>,
    /// Sorted by path.
    earlier: OnceCell<Vec<Change>>,
}

impl<'a> Evidence<'a> {
    pub fn new(
        head: &'a Head,
        changes: &'a [Change],
        earlier: &'a dyn Fn() -> Vec<Change>,
    ) -> Self {
        let (mut arrivals, mut by_size) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for change in changes {
            let Some(after) = change.after.filter(Stamp::has_content) else { continue };
            if change.id_before() != Some(after.id) {
                arrivals.insert(after.id, after);
            }
            if after.size > 0 {
                by_size.entry(after.size).or_default().push((&*change.path, after));
            }
        }
        for files in by_size.values_mut() {
            files.sort_by_key(|(path, _)| path.file_name());
        }
        Self { head, arrivals, by_size, read_earlier: earlier, earlier: OnceCell::new() }
    }

    /// The stamp of the change's earlier file under its new name, if it was renamed.
    pub fn renamed(&self, change: &Change) -> Option<Stamp> {
        change.renamed_to.as_ref()?;
        self.arrivals.get(&change.id_before()?).copied()
    }

    /// Whether the earlier file was renamed, and has at most grown since.
    pub fn lives_on(&self, change: &Change, before: &Stamp) -> bool {
        // With no time of birth, a new file can have the id of one that was deleted.
        let is_certain = before.id.born().is_some();
        self.renamed(change)
            .is_some_and(|now| now.size == before.size || is_certain && now.size > before.size)
    }

    pub fn was_copied(&self, change: &Change, before: &Stamp) -> bool {
        let same_size = self.by_size.get(&before.size).map_or(&[][..], Vec::as_slice);
        // A copy most often has the same name.
        let start =
            same_size.partition_point(|(path, _)| path.file_name() < change.path.file_name());
        let likely = same_size[start..].iter().chain(&same_size[..start]);
        likely.take(MOST_COMPARED).any(|(path, stamp)| change.kept.matches(path, stamp))
    }

    /// Whether the command makes this content itself, as a test does its scratch database.
    pub fn is_own_output(&self, change: &Change, before: &Stamp) -> bool {
        let head = self.head;
        self.earlier_at(&change.path).any(|earlier| {
            // A command with no arguments is a shell or an agent, and does something new each time.
            let is_repeated =
                change.after.is_some() && earlier.ended < head.job && head.command.len() > 1;
            let is_by_same = if head.is_scan() {
                is_repeated
            } else {
                earlier.program == change.program || is_repeated && earlier.is_created()
            };
            is_by_same && earlier.after.is_some_and(|left| left.is_unwritten_in(before))
        })
    }

    fn earlier_at(&self, path: &Path) -> impl Iterator<Item = &Change> {
        let earlier = self.earlier.get_or_init(|| {
            let mut earlier = (self.read_earlier)();
            earlier.sort_by(|one, other| one.path.as_os_str().cmp(other.path.as_os_str()));
            earlier
        });
        let start = earlier.partition_point(|change| change.path.as_os_str() < path.as_os_str());
        earlier[start..].iter().take_while(move |change| change.path == path)
    }
}
