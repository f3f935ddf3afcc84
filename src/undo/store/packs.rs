//! Writes contents into pack files, and stores identical blocks once.
//!
//! A record has a hard link to each pack that it needs, so a pack lives exactly as long as its
//! records do. Writers find each other's packs in the shelf's `packs` folder, through an index of
//! block hashes. The index is only a hint: a block is compared before it is shared.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::content::{self, BLOCK, Content, Kept, Piece, Sink, Summer, TEMP_PACK, file_name};
use super::encoding::is_hex;
use super::stamp::{Kind, Stamp};
use crate::config::{LARGEST_COPY, Limits};
use crate::error::describe;
use crate::sys::fs::free_space;
use crate::sys::{os, state};
use crate::text;

const PACKS: &str = "packs";
const INDEX: &str = "index";
const INDEX_ENTRY: usize = 24;
/// Packs are kept small, because one block that is still needed keeps its whole pack on the disk.
const LARGEST_PACK: u32 = 4 << 20;
/// Below this, an entry of the index would cost as much as the copy.
pub const SMALLEST_SHARED: usize = 256;
/// A run that keeps less than this does not wait for the index to be read.
const WORTH_THE_INDEX: u64 = 16 << 10;
/// Once a writer has copied this much, it clones or links large files, so that deleting them stays fast.
const MOST_COPIED: u64 = 1 << 30;
const LARGE: u64 = 8 << 20;
/// Copies of large files leave this much of the disk to the command.
const RESERVE: u64 = 16 << 20;
/// How a SQLite database starts.
pub const SQLITE: &[u8] = b"SQLite format 3\0";

#[derive(Default)]
pub struct PackWriter {
    folder: PathBuf,
    shared: PathBuf,
    /// Its packs are for files from temp, and no other record may come to need them.
    is_for_temp: bool,
    /// The pack that small contents share. A large file gets packs of its own.
    small: Option<Pack>,
    index: HashMap<u64, Piece>,
    has_read_index: bool,
    unindexed: Vec<(u64, Piece)>,
    /// The packs that are in both folders, and the last one that was read.
    linked: HashSet<u64>,
    last_read: Option<(u64, File)>,
    seen: u64,
    copied: u64,
}

struct Pack {
    id: u64,
    file: File,
    end: u32,
}

impl PackWriter {
    /// For a folder on a shelf.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), shared: folder.with_file_name(PACKS), ..Self::default() }
    }

    pub fn for_temp(folder: &Path) -> Self {
        Self { is_for_temp: true, ..Self::unshared(folder) }
    }

    /// A writer that copies each block, even if an earlier writer has stored it.
    pub fn unshared(folder: &Path) -> Self {
        Self { has_read_index: true, ..Self::new(folder) }
    }

    /// Keeps a file or a link's target. `is_leaving` says that the file is about to lose this name.
    pub fn keep(
        &mut self,
        path: &Path,
        stamp: &Stamp,
        is_leaving: bool,
        limits: &Limits,
    ) -> Content {
        let too_large = |limit| {
            let (size, limit) = (text::size(stamp.size), text::size(limit));
            Content::Missing(format!("its {size} is over undo.max_file_size, {limit}"))
        };
        if let Some(limit) = limits.max_file_size.filter(|&limit| stamp.size > limit) {
            return too_large(limit);
        }
        // A file that stays in the tree under another name must not gain a link.
        let may_link = is_leaving && stamp.kind() == Kind::File && stamp.links == 1;
        let is_costly = || {
            stamp.size > LARGEST_COPY
                || self.copied > MOST_COPIED
                || free_space(&self.folder).is_some_and(|free| free < 2 * stamp.size)
        };
        if stamp.size > LARGE
            && is_costly()
            && let Ok(whole) = self.keep_whole(path, may_link)
        {
            return whole;
        }
        let copied = if stamp.size > limits.largest_copy() {
            Err(too_large(limits.largest_copy()))
        } else {
            self.copy(path, stamp).map_err(|error| Content::Missing(describe(&error)))
        };
        copied.unwrap_or_else(|missing| match stamp.kind() {
            _ if may_link => self.keep_whole(path, true).unwrap_or(missing),
            Kind::File if is_leaving => Content::OtherName,
            _ => missing,
        })
    }

    /// Tells later writers of the blocks in those packs that are still there.
    pub fn write_index(&mut self) {
        let mut exists = HashMap::new();
        let mut entries = std::mem::take(&mut self.unindexed);
        entries.retain(|(_, Piece { pack, .. })| {
            *exists.entry(*pack).or_insert_with(|| self.shared.join(file_name(*pack)).exists())
        });
        if !entries.is_empty() {
            let index = state::open(&self.shared.join(INDEX), |how| how.append(true).create(true));
            let _ = index.and_then(|mut index| index.write_all(&encode_index(entries)));
        }
    }

    fn keep_whole(&mut self, path: &Path, may_link: bool) -> io::Result<Content> {
        let blob = self.new_id();
        let (to, source) = (self.folder.join(file_name(blob)), content::open(path));
        let is_link = !source.as_ref().is_ok_and(|source| os::clone_file(source, &to));
        if is_link {
            may_link.then(|| state::link(path, &to)).ok_or(io::ErrorKind::Unsupported)??;
        }
        let Stamp { size, modified, .. } = Stamp::of(&to.metadata()?);
        let sample = source.and_then(|source| content::sample_of(&source)).ok();
        Ok(Content::Whole { blob, size, modified, sample, is_link })
    }

    fn copy(&mut self, path: &Path, stamp: &Stamp) -> io::Result<Content> {
        let mut is_database = None;
        self.store(stamp.size, &mut |sink| {
            content::read_tree(path, stamp, &mut |block| {
                is_database.get_or_insert(block.starts_with(SQLITE));
                sink(block)
            })?;
            // A copy that mixes two states of a database is corrupt, so fail if the file changed meanwhile.
            if is_database == Some(true)
                && !Stamp::at(path).is_some_and(|now| stamp.lives_on_in(&now))
            {
                return Err(io::Error::other("another process was writing to it"));
            }
            Ok(())
        })
    }

    /// Stores the blocks that `source` hands over, which are about `size` bytes.
    pub fn store(
        &mut self,
        size: u64,
        source: &mut dyn FnMut(Sink) -> io::Result<()>,
    ) -> io::Result<Content> {
        let is_large = size > BLOCK as u64;
        self.seen += size;
        if self.seen > WORTH_THE_INDEX && !std::mem::replace(&mut self.has_read_index, true) {
            self.index.extend(read_index(&self.shared));
        }
        let mut pack = if is_large { None } else { self.small.take() };
        let (mut pieces, mut summer, mut made) =
            (Vec::<Piece>::new(), Summer::default(), Vec::new());
        let copied = source(&mut |block| {
            let hash = summer.add(block) as u64;
            let piece = match self.find(hash, block) {
                Some(piece) => piece,
                None => {
                    let pack = match pack.take().filter(|pack| pack.end < LARGEST_PACK) {
                        Some(open) => pack.insert(open),
                        None => {
                            pack.insert(self.new_pack(is_large).inspect(|at| made.push(at.id))?)
                        }
                    };
                    self.append(pack, hash, block)?
                }
            };
            match pieces.last_mut() {
                Some(last)
                    if (last.pack, last.offset + last.length) == (piece.pack, piece.offset) =>
                {
                    last.length += piece.length;
                }
                _ => pieces.push(piece),
            }
            Ok(())
        });
        if !is_large {
            self.small = pack;
        } else if copied.is_err() {
            self.last_read = None;
            for id in made {
                self.linked.remove(&id);
                release(&self.folder, &file_name(id));
            }
        }
        copied.map(|()| Content::Packed { pieces, sum: summer.0 })
    }

    fn new_pack(&self, is_large: bool) -> io::Result<Pack> {
        if is_large && free_space(&self.folder).is_some_and(|free| free < RESERVE) {
            return Err(nix::Error::ENOSPC.into());
        }
        let id = self.new_id();
        let file = state::open(&self.folder.join(file_name(id)), |how| how.create_new(true))?;
        Ok(Pack { id, file, end: 0 })
    }

    fn append(&mut self, pack: &mut Pack, hash: u64, block: &[u8]) -> io::Result<Piece> {
        let piece = Piece { pack: pack.id, offset: pack.end, length: block.len() as u32 };
        let written = pack.file.write_all_at(block, pack.end.into());
        written.inspect_err(|_| drop(pack.file.set_len(pack.end.into())))?;
        pack.end += piece.length;
        self.copied += block.len() as u64;
        if block.len() >= SMALLEST_SHARED && !self.is_for_temp {
            if self.linked.insert(pack.id) {
                let name = file_name(pack.id);
                let _ = state::create_dir(&self.shared).and_then(|()| {
                    state::share(&self.folder.join(&name), &self.shared.join(&name))
                });
            }
            self.index.insert(hash, piece);
            self.unindexed.push((hash, piece));
        }
        Ok(piece)
    }

    fn new_id(&self) -> u64 {
        let id = RandomState::new().hash_one(0);
        if self.is_for_temp { id | TEMP_PACK } else { id & !TEMP_PACK }
    }

    /// An identical block that is stored already, whose pack is now in this folder.
    fn find(&mut self, hash: u64, block: &[u8]) -> Option<Piece> {
        let piece = *self.index.get(&hash).filter(|piece| piece.length as usize == block.len())?;
        let name = file_name(piece.pack);
        let own = self.folder.join(&name);
        if !self.linked.contains(&piece.pack) {
            let _ = state::share(&self.shared.join(&name), &own);
        }
        if self.last_read.as_ref().is_none_or(|(id, _)| *id != piece.pack) {
            self.last_read = Some((piece.pack, File::open(own).ok()?));
            self.linked.insert(piece.pack);
        }
        let mut stored = vec![0; block.len()];
        self.last_read.as_ref()?.1.read_exact_at(&mut stored, piece.offset.into()).ok()?;
        (stored == block).then_some(piece)
    }
}

/// Gives `folder` the files that these contents need, and returns their names.
pub fn bring_along<'a>(
    contents: impl IntoIterator<Item = &'a Kept>,
    folder: &Path,
) -> io::Result<HashSet<String>> {
    let mut ids = HashSet::new();
    for kept in contents {
        let Some(home) = &kept.home else { continue };
        for name in kept.content.files().filter(|&id| ids.insert(id)).map(file_name) {
            let (from, to) = (home.join(&name), folder.join(&name));
            // A file that is missing is reported when its content is wanted.
            if **home != *folder
                && !to.exists()
                && from.exists()
                && state::share(&from, &to).is_err()
            {
                io::copy(
                    &mut File::open(from)?,
                    &mut state::open(&to, |how| how.create_new(true))?,
                )?;
            }
        }
    }
    Ok(ids.into_iter().map(file_name).collect())
}

/// Takes all packs but the `needed` ones out of a folder.
pub fn release_others(folder: &Path, needed: &HashSet<String>) {
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if is_hex(&name, 16) && !needed.contains(&name) {
            release(folder, &name);
        }
    }
}

fn release(folder: &Path, name: &str) {
    let _ = state::remove_file(&folder.join(name));
    remove_if_unused(&folder.with_file_name(PACKS).join(name));
}

fn remove_if_unused(shared: &Path) -> bool {
    shared.metadata().is_ok_and(|found| found.nlink() == 1) && state::remove_file(shared).is_ok()
}

/// Removes the shelf's packs that no record needs, and their entries in the index.
pub fn collect_garbage(shelf: &Path) {
    let (shared, mut alive) = (shelf.join(PACKS), HashSet::new());
    for entry in shared.read_dir().into_iter().flatten().flatten() {
        let id = u64::from_str_radix(&entry.file_name().to_string_lossy(), 16).ok();
        if let Some(id) = id
            && !remove_if_unused(&entry.path())
        {
            alive.insert(id);
        }
    }
    if alive.is_empty() {
        let _ = state::remove_file(&shared.join(INDEX));
        let _ = state::remove_dir(&shared);
    } else {
        let entries = read_index(&shared).into_iter().filter(|(_, at)| alive.contains(&at.pack));
        let _ = state::replace(&shared.join(INDEX), encode_index(entries));
    }
}

fn encode_index(entries: impl IntoIterator<Item = (u64, Piece)>) -> Vec<u8> {
    let words = entries.into_iter().flat_map(|(hash, piece)| {
        [hash, piece.pack, u64::from(piece.offset) << 32 | u64::from(piece.length)]
    });
    words.flat_map(u64::to_le_bytes).collect()
}

fn read_index(shared: &Path) -> Vec<(u64, Piece)> {
    let bytes = fs::read(shared.join(INDEX)).unwrap_or_default();
    let entry = |entry: &[u8; INDEX_ENTRY]| {
        let [hash, pack, range] =
            [0, 1, 2].map(|word| u64::from_le_bytes(entry.as_chunks().0[word]));
        (hash, Piece { pack, offset: (range >> 32) as u32, length: range as u32 })
    };
    bytes.as_chunks().0.iter().map(entry).filter(|(_, at)| at.offset <= LARGEST_PACK).collect()
}
