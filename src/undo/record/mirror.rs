//! The tree as the last scan found it. Every scan of a root shares it, and adds what changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::config::Limits;
use crate::sys::state;
use crate::undo::store::encoding::{self, Log};
use crate::undo::store::{BlobStore, Content, Intent, JOURNAL, Kind, Stamp};

pub const MIRROR: &str = "mirror";
/// Below this much waste, writing it anew is not worth the time.
const LEAST_WASTE: u64 = 4 << 20;

pub struct Mirror {
    pub entries: HashMap<OsString, (Stamp, Content)>,
    pub blobs: BlobStore,
    folder: PathBuf,
    length: u64,
}

/// One path that a scan met.
pub struct Found {
    pub path: PathBuf,
    pub stamp: Stamp,
    /// Left out, with all that is in it.
    pub is_skipped: bool,
}

#[derive(Default)]
pub struct Difference {
    /// New, or possibly changed.
    pub touched: Vec<Found>,
    pub gone: Vec<PathBuf>,
}

impl Mirror {
    pub fn read(shelf: &Path) -> io::Result<Self> {
        let folder = shelf.join(MIRROR);
        let bytes = match fs::read(folder.join(JOURNAL)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes?,
        };
        let (intents, length) = encoding::decode::<Intent>(&bytes);
        let mut entries = HashMap::with_capacity(intents.len());
        for Intent { path, before, content, .. } in intents {
            match before {
                Some(stamp) => entries.insert(path.into(), (stamp, content)),
                None => entries.remove(path.as_os_str()),
            };
        }
        Ok(Self { entries, blobs: BlobStore::at(&folder), folder, length: length as u64 })
    }

    pub fn compare(&self, scan: Vec<Found>) -> Difference {
        let mut difference = Difference::default();
        let is_known = |found: &&Found| self.entries.contains_key(found.path.as_os_str());
        let mut known = 0;
        let is_same: Vec<bool> = (scan.iter())
            .map(|found| {
                let Some((stamp, content)) = self.entries.get(found.path.as_os_str()) else {
                    return false;
                };
                known += 1;
                found.is_skipped == (*content == Content::Unscanned)
                    && !matches!(content, Content::Missing(_))
                    && (found.is_skipped
                        || stamp.is_untouched_in(&found.stamp)
                        || stamp.kind == Kind::Folder && stamp.resembles(&found.stamp))
            })
            .collect();
        if known < self.entries.len() {
            let present: std::collections::HashSet<_> =
                scan.iter().filter(is_known).map(|found| found.path.as_os_str()).collect();
            let gone = self.entries.keys().filter(|path| !present.contains(path.as_os_str()));
            difference.gone = gone.map(PathBuf::from).collect();
        }
        let touched = scan.into_iter().zip(is_same).filter(|(_, is_same)| !is_same);
        difference.touched = touched.map(|(found, _)| found).collect();
        difference
    }

    /// The earlier state of each path that differs, as far as the last scan could see it.
    pub fn intents(&self, difference: &Difference, places: &[PathBuf]) -> Vec<Intent> {
        let entry = |path: &Path| self.entries.get(path.as_os_str());
        let was_seen = |path: &&PathBuf| {
            places.iter().any(|place| path.starts_with(place))
                && path.ancestors().find_map(entry).is_none_or(|(_, at)| *at != Content::Unscanned)
        };
        let is_new_and_skipped = |found: &&Found| found.is_skipped && entry(&found.path).is_none();
        let touched = difference.touched.iter().filter(|found| !is_new_and_skipped(found));
        let paths = touched.map(|found| &found.path).chain(&difference.gone);
        let intent = |path: &PathBuf| {
            let (before, content) =
                entry(path).map_or((None, Content::None), |(stamp, at)| (Some(*stamp), at.clone()));
            Intent { path: path.clone(), before, content, program: String::new() }
        };
        paths.filter(was_seen).map(intent).collect()
    }

    /// Copies what is new. Returns what could not be kept, and why.
    pub fn update(
        &mut self,
        difference: Difference,
        limits: &Limits,
    ) -> io::Result<Vec<(PathBuf, String)>> {
        state::create_dir(&self.folder)?;
        let (mut intents, mut failures) = (Vec::new(), Vec::new());
        let mut add = |path, before, content| {
            intents.push(Intent { path, before, content, program: String::new() });
        };
        for Found { path, stamp, is_skipped } in difference.touched {
            let earlier = self.entries.get(path.as_os_str()).map(|(_, content)| content);
            let content = match earlier {
                _ if is_skipped => Content::Unscanned,
                _ if !stamp.has_content() => Content::None,
                Some(kept) if self.blobs.matches(kept, &path, &stamp) => kept.clone(),
                _ => self.blobs.keep(&path, &stamp, None, limits),
            };
            if let Content::Missing(why) = &content
                && earlier != Some(&content)
            {
                failures.push((path.clone(), why.clone()));
            }
            add(path, Some(stamp), content);
        }
        difference.gone.into_iter().for_each(|path| add(path, None, Content::None));
        let journal = state::open(&self.folder.join(JOURNAL), |how| how.create(true))?;
        journal.set_len(self.length)?;
        Log::after(journal, self.length).append(&intents)?;
        for Intent { path, before, content, .. } in intents {
            let outdated = match before {
                Some(stamp) => self.entries.insert(path.into(), (stamp, content.clone())),
                None => self.entries.remove(path.as_os_str()),
            };
            outdated.filter(|(_, old)| *old != content).inspect(|(_, old)| self.blobs.discard(old));
        }
        Ok(failures)
    }

    /// Writes it anew once more than half of it is out of date. Only for a moment at which no
    /// snapshot is open: if this is interrupted, the next scan starts from nothing.
    pub fn compact(self) -> io::Result<()> {
        let size = |name| self.folder.join(name).metadata().map_or(0, |found| found.len());
        let needed = self.entries.iter().map(|(path, (_, content))| match content {
            Content::Packed { length, .. } => length + path.len() as u64 + 64,
            _ => path.len() as u64 + 64,
        });
        if size(JOURNAL) + size("pack") < 2 * needed.sum::<u64>() + LEAST_WASTE {
            return Ok(());
        }
        let [draft, old] = ["new", "old"].map(|ending| self.folder.with_extension(ending));
        let _ = [&*draft, &old].map(state::remove_tree);
        state::create_dir(&draft)?;
        let mut blobs = BlobStore::at(&draft);
        let intents = self.entries.iter().map(|(path, (stamp, content))| {
            let content = blobs.adopt(&self.blobs, content)?;
            Ok(Intent { path: path.into(), before: Some(*stamp), content, program: String::new() })
        });
        let intents = intents.collect::<io::Result<Vec<_>>>()?;
        state::replace(&draft.join(JOURNAL), encoding::encode(intents)?)?;
        state::rename(&self.folder, &old)?;
        state::rename(&draft, &self.folder)?;
        state::remove_tree(&old)
    }
}
