//! Lists the covered part of the tree.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::coverage::{Filter, Inside};
use crate::config::{CACHE_TAG, Host};
use crate::sys::paths::is_shared_folder;
use crate::undo::store::{FileId, Head, Stamp, Time};

#[rustfmt::skip]
const SYSTEM_FOLDERS: [&str; 16] = [
    "/Applications", "/Library", "/System", "/Users", "/Volumes", "/boot", "/dev", "/etc", "/home",
    "/media", "/mnt", "/proc", "/run", "/sys", "/usr", "/var",
];

/// The tree at one moment, without its contents.
pub struct Listing {
    pub time: Time,
    pub tops: Vec<(PathBuf, Stamp)>,
    /// Only the folders that were looked into.
    pub folders: HashMap<FileId, ListedFolder>,
    pub entries: usize,
}

pub struct ListedFolder {
    pub path: PathBuf,
    /// Sorted by name.
    pub entries: Vec<ListedEntry>,
}

pub struct ListedEntry {
    pub name: OsString,
    pub stamp: Stamp,
    pub is_left_out: bool,
}

impl Listing {
    /// Of the places that `head` names. `None` if they hold more than `most` entries.
    pub fn of(head: &Head, most: usize) -> Option<Self> {
        let left_out = head.scan.as_ref().map(Into::into).unwrap_or_default();
        let mut filter = Filter::new(left_out, &head.top);
        let places = &head.places;
        let outermost = places
            .iter()
            .filter(|at| !places.iter().any(|outer| outer != *at && at.starts_with(outer)));
        let mut tops: Vec<_> =
            outermost.filter_map(|top| Some((top.clone(), Stamp::at(top)?))).collect();
        tops.dedup_by(|one, other| one.0 == other.0);
        let folders = tops.iter().filter(|(_, stamp)| stamp.is_folder());
        let mut pending: Vec<_> = folders.map(|(path, top)| (path.clone(), top.id, None)).collect();
        let mut listing = Self { time: Time::now(), tops, folders: HashMap::new(), entries: 0 };
        // Each pending folder comes with its parent's `Inside`, or with `None` if it is one of `places`.
        while let Some((path, id, above)) = pending.pop() {
            let Some(mut entries) = list(&path, most.saturating_sub(listing.entries)) else {
                continue;
            };
            let has_tag = entries.iter().any(|at| at.name == CACHE_TAG && at.stamp.has_content());
            let inside =
                above.map_or(Inside::Everything, |above| filter.inside(&path, above, has_tag));
            if inside == Inside::Nothing {
                continue;
            }
            listing.entries += entries.len();
            if listing.entries > most {
                return None;
            }
            for entry in &mut entries {
                let below = path.join(&entry.name);
                let is_place = places.iter().any(|place| place.as_os_str() == below.as_os_str());
                entry.is_left_out = !is_place && !filter.keeps(&below, inside);
                if entry.stamp.is_folder() && !entry.is_left_out {
                    pending.push((below, entry.stamp.id, (!is_place).then_some(inside)));
                }
            }
            listing.folders.insert(id, ListedFolder { path, entries });
        }
        listing.time = Time::now();
        Some(listing)
    }
}

/// `None` if the folder cannot be listed or searched. It stops soon after `most` entries.
fn list(folder: &Path, most: usize) -> Option<Vec<ListedEntry>> {
    let mut entries = Vec::new();
    for entry in folder.read_dir().ok()?.flatten().take(most.saturating_add(1)) {
        match entry.metadata() {
            Ok(found) => {
                entries.push(ListedEntry {
                    name: entry.file_name(),
                    stamp: Stamp::of(&found),
                    is_left_out: false,
                });
            }
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => {}
            Err(_) => return None,
        }
    }
    entries.sort_unstable_by(|one, other| one.name.cmp(&other.name));
    Some(entries)
}

/// Why a folder is too much to copy, as words that follow "it".
pub fn refusal(folder: &Path, host: &Host) -> Option<&'static str> {
    let plain = Path::new("/").join(folder.strip_prefix("/private").unwrap_or(folder));
    if host.covers_home(folder) {
        Some("holds all of home")
    } else if SYSTEM_FOLDERS.iter().any(|name| plain == Path::new(name)) || is_shared_folder(folder)
    {
        Some("is one of the system's folders")
    } else {
        None
    }
}
