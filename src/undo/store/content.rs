//! Where a file's earlier bytes are, and how they are read and checked against their checksums.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::stamp::{Kind, Stamp};
use super::time::Time;
use crate::error::describe;
use crate::sys::fs::Dir;

/// Contents are hashed, and shared, in blocks of this size.
pub const BLOCK: usize = 128 * 1024;
/// How many blocks the checksum of a file that is kept whole covers.
const SAMPLED_BLOCKS: u64 = 256;

/// Packs of files from temp have this bit in their id, so that they can expire before their record.
pub const TEMP_PACK: u64 = 1 << 63;

/// A content, and the folder that has its files.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Kept {
    pub content: Content,
    #[serde(skip)]
    pub home: Option<Arc<Path>>,
}

/// A file's earlier bytes, or a link's target. Any change here is a new format version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Content {
    /// There was none, or no call could destroy it.
    #[default]
    None,
    /// So short that it stands in the log itself, whose frames have checksums.
    Inline(#[serde(with = "super::encoding::bytes")] Vec<u8>),
    Packed {
        pieces: Vec<Piece>,
        sum: Sum,
    },
    /// A file too large to copy: a clone of it, or the file itself under another name.
    Whole {
        blob: u64,
        size: u64,
        modified: Time,
        sample: Option<Sum>,
        is_link: bool,
    },
    /// Too large to copy, and it lives on under another hard link.
    OtherName,
    /// Why it could not be kept.
    Missing(String),
}

pub type Sum = [u8; 16];

/// A range of a pack. All pieces of a content but the last are whole blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Piece {
    pub pack: u64,
    pub offset: u32,
    pub length: u32,
}

pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> io::Result<()>;

/// The checksum of a content: a chain of its blocks' hashes.
#[derive(Default)]
pub struct Summer(pub Sum);

impl Summer {
    /// Returns the block's own hash.
    pub fn add(&mut self, block: &[u8]) -> u128 {
        let hash = XxHash3_128::oneshot(block);
        self.0 = XxHash3_128::oneshot([self.0, hash.to_le_bytes()].as_flattened()).to_le_bytes();
        hash
    }
}

impl Content {
    /// The ids of the files that it needs in its folder.
    pub fn files(&self) -> impl Iterator<Item = u64> {
        let (pieces, whole) = match self {
            Self::Packed { pieces, .. } => (&pieces[..], None),
            Self::Whole { blob, .. } => (&[][..], Some(*blob)),
            _ => (&[][..], None),
        };
        pieces.iter().map(|piece| piece.pack).chain(whole)
    }
}

impl Kept {
    /// Whether its bytes are in the store.
    pub fn is_stored(&self) -> bool {
        matches!(self.content, Content::Inline(_) | Content::Packed { .. } | Content::Whole { .. })
    }

    /// Whether a call could have destroyed the content, whether or not it was then kept.
    pub fn is_observed(&self) -> bool {
        self.content != Content::None
    }

    /// The path in the store, if the file was kept as a hard link and not as a copy.
    pub fn original(&self) -> Option<PathBuf> {
        let Content::Whole { blob, is_link: true, .. } = self.content else { return None };
        Some(self.home.as_ref()?.join(file_name(blob)))
    }

    /// Hands over the bytes block by block. An error at the end means that they were damaged.
    pub fn stream(&self, sink: Sink) -> io::Result<()> {
        match &self.content {
            Content::Packed { pieces, sum } => {
                let mut summer = Summer::default();
                for piece in pieces {
                    let pack = self.open(piece.pack)?;
                    blocks_of(&pack, piece.offset.into(), piece.length.into(), &mut |block| {
                        summer.add(block);
                        sink(block)
                    })?;
                }
                if summer.0 == *sum { Ok(()) } else { Err(damaged_copy()) }
            }
            Content::Whole { blob, .. } => {
                let file = self.open(*blob)?;
                blocks_of(&file, 0, file.metadata()?.len(), sink)
            }
            Content::Inline(bytes) if bytes.is_empty() => Ok(()),
            Content::Inline(bytes) => sink(bytes),
            _ => Err(io::Error::other("its content was not kept")),
        }
    }

    /// `None` if it is longer than `limit`, or cannot be had.
    pub fn read(&self, limit: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let streamed = self.stream(&mut |block| {
            bytes.extend_from_slice(block);
            if bytes.len() as u64 > limit {
                Err(io::ErrorKind::FileTooLarge.into())
            } else {
                Ok(())
            }
        });
        streamed.ok().map(|()| bytes)
    }

    /// The first block, unchecked.
    pub fn start(&self) -> Vec<u8> {
        let mut start = Vec::new();
        let _ = self.stream(&mut |block| {
            start.extend_from_slice(block);
            Err(io::ErrorKind::Interrupted.into())
        });
        start
    }

    /// Why the content cannot be restored from the store, if it cannot. It reads all of a copy.
    pub fn flaw(&self) -> Option<String> {
        let checked = match &self.content {
            Content::Missing(why) => return Some(why.clone()),
            Content::Whole { blob, sample, is_link, .. } => match self.open(*blob) {
                // Linking it back needs no right to read it.
                Err(error)
                    if *is_link
                        && error.kind() == io::ErrorKind::PermissionDenied
                        && !self.was_written_since() =>
                {
                    Ok(())
                }
                Err(_) if *is_link => Err(io::Error::other(
                    "it was kept as a hard link, which is gone or has been moved back",
                )),
                Ok(_) if *is_link && self.was_written_since() => Err(io::Error::other(
                    "it was kept as a hard link, and has been written to since",
                )),
                file => file.and_then(|file| {
                    let is_sound = sample.is_none_or(|sum| sample_of(&file).ok() == Some(sum));
                    if is_sound && !self.was_written_since() { Ok(()) } else { Err(damaged_copy()) }
                }),
            },
            _ if self.is_stored() => self.stream(&mut |_| Ok(())),
            _ => Ok(()),
        };
        checked.err().map(|error| describe(&error))
    }

    /// Whether a file that is kept whole has changed since, as it can through a descriptor that stayed open.
    pub fn was_written_since(&self) -> bool {
        let Content::Whole { blob, size, modified, .. } = self.content else { return false };
        let found = self.home.as_ref().and_then(|home| home.join(file_name(blob)).metadata().ok());
        found.is_some_and(|found| (found.len(), Stamp::of(&found).modified) != (size, modified))
    }

    /// Whether what is at `path` now, with this stamp, has the kept content.
    pub fn matches(&self, path: &Path, now: &Stamp) -> bool {
        match &self.content {
            Content::Packed { pieces, sum } => {
                now.size == pieces.iter().map(|piece| u64::from(piece.length)).sum::<u64>()
                    && sum_of(path, now).is_ok_and(|found| found == *sum)
            }
            // A link that has been moved back is no longer there to compare with.
            &Content::Whole { size, modified, sample, .. } if now.modified == modified => {
                let is_same = |sum| open(path).and_then(|file| sample_of(&file)).ok() == Some(sum);
                now.size == size && sample.is_none_or(is_same)
            }
            Content::Inline(bytes) => {
                now.size == bytes.len() as u64 && sum_of(path, now).ok() == self.sum()
            }
            &Content::Whole { size, .. } => {
                let mut summer = Summer::default();
                now.size == size
                    && !self.was_written_since()
                    && self.stream(&mut |block| Ok(_ = summer.add(block))).is_ok()
                    && sum_of(path, now).is_ok_and(|found| found == summer.0)
            }
            _ => false,
        }
    }

    pub fn sum(&self) -> Option<Sum> {
        match &self.content {
            Content::Packed { sum, .. } => Some(*sum),
            Content::Inline(bytes) => {
                let mut summer = Summer::default();
                if !bytes.is_empty() {
                    summer.add(bytes);
                }
                Some(summer.0)
            }
            _ => None,
        }
    }

    fn open(&self, id: u64) -> io::Result<File> {
        match File::open(self.home.as_ref().ok_or(io::ErrorKind::NotFound)?.join(file_name(id))) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) if id & TEMP_PACK != 0 => {
                Err(io::Error::other("it lay in temp, and its copy has expired"))
            }
            Err(_) => Err(damaged_copy()),
            opened => opened,
        }
    }
}

pub fn file_name(id: u64) -> String {
    format!("{id:016x}")
}

/// Opens a file in the tree safely. The command may swap in a link or a FIFO at any moment, also for a folder above.
pub fn open(path: &Path) -> io::Result<File> {
    crate::sys::fs::open_file(path, nix::fcntl::OFlag::O_RDONLY)
}

/// Hands over a file's bytes, or a link's target. The stamp's size bounds a file that keeps growing.
pub fn read_tree(path: &Path, stamp: &Stamp, sink: Sink) -> io::Result<()> {
    if stamp.kind() == Kind::Link {
        let (folder, name) = Dir::holding(path)?;
        return sink(&nix::fcntl::readlinkat(folder, name)?.into_vec());
    } else if stamp.size == 0 {
        return Ok(());
    }
    let (mut source, mut left) = (open_stamped(path, stamp)?, stamp.size);
    let mut block = vec![0; left.min(BLOCK as u64) as usize];
    while left > 0 {
        let wanted = left.min(BLOCK as u64) as usize;
        let length = fill(&mut source, &mut block[..wanted])?;
        if length > 0 {
            sink(&block[..length])?;
        }
        left = if length < wanted { 0 } else { left - length as u64 };
    }
    Ok(())
}

/// Opens the file that `stamp` describes, and no other that has taken its name.
fn open_stamped(path: &Path, stamp: &Stamp) -> io::Result<File> {
    let (file, found) = crate::sys::fs::open_file_with_metadata(path)?;
    if found.ino() != stamp.id.inode {
        return Err(io::Error::other("another file took its name meanwhile"));
    }
    Ok(file)
}

/// Reads until the buffer is full or the file ends, and returns the length.
fn fill(source: &mut File, buffer: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < buffer.len() {
        match source.read(&mut buffer[length..]) {
            Ok(0) => break,
            Ok(more) => length += more,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
    Ok(length)
}

pub fn sum_of(path: &Path, stamp: &Stamp) -> io::Result<Sum> {
    let mut summer = Summer::default();
    read_tree(path, stamp, &mut |block| Ok(_ = summer.add(block))).map(|()| summer.0)
}

/// A checksum of evenly spaced samples. Reading all of a huge file would make deleting it slow.
pub fn sample_of(file: &File) -> io::Result<Sum> {
    let (mut summer, size) = (Summer::default(), file.metadata()?.len());
    let length = size.min(4096);
    for index in 0..=SAMPLED_BLOCKS {
        let offset = (size - length) / SAMPLED_BLOCKS * index;
        blocks_of(file, offset, length, &mut |block| Ok(_ = summer.add(block)))?;
    }
    Ok(summer.0)
}

pub fn blocks_of(file: &File, offset: u64, length: u64, sink: Sink) -> io::Result<()> {
    let mut buffer = vec![0; length.min(BLOCK as u64) as usize];
    for done in (0..length).step_by(BLOCK) {
        let block = &mut buffer[..(length - done).min(BLOCK as u64) as usize];
        file.read_exact_at(block, offset.saturating_add(done)).map_err(|error| {
            if error.kind() == io::ErrorKind::UnexpectedEof { damaged_copy() } else { error }
        })?;
        sink(block)?;
    }
    Ok(())
}

fn damaged_copy() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the copy in the store is damaged")
}
