//! Reads kept contents, and checks them against their checksums.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use twox_hash::XxHash3_128;

use super::{Content, Kept, Kind, Stamp, Sum};
use crate::error::describe;
use crate::sys::fs::Dir;

/// Contents are hashed, and shared, in blocks of this size.
pub const BLOCK: usize = 128 * 1024;
/// How many blocks the checksum of a file that is kept whole covers.
const SAMPLED_BLOCKS: u64 = 256;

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
        use Content::{Packed, Unchecked, Whole};
        matches!(self.content, Packed { .. } | Whole { .. } | Unchecked { .. })
    }

    /// The file itself, if it was given a name in the store.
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
                    let pack = self.open(&file_name(piece.pack))?;
                    blocks_of(&pack, piece.offset.into(), piece.length.into(), &mut |block| {
                        summer.add(block);
                        sink(block)
                    })?;
                }
                if summer.0 == *sum { Ok(()) } else { Err(damaged_copy()) }
            }
            Content::Whole { blob, .. } => {
                let file = self.open(&file_name(*blob))?;
                blocks_of(&file, 0, file.metadata()?.len(), sink)
            }
            Content::Unchecked { file, offset, length } => {
                blocks_of(&self.open(file)?, *offset, *length, sink)
            }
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
            Content::Whole { blob, sample, is_link, .. } => match self.open(&file_name(*blob)) {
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

    /// For a file that is kept whole, which a descriptor that stayed open can still change.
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
            &(Content::Whole { size, .. } | Content::Unchecked { length: size, .. }) => {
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
        if let Content::Packed { sum, .. } = self.content { Some(sum) } else { None }
    }

    fn open(&self, name: &str) -> io::Result<File> {
        match File::open(self.home.as_ref().ok_or(io::ErrorKind::NotFound)?.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(damaged_copy()),
            opened => opened,
        }
    }
}

pub fn file_name(id: u64) -> String {
    format!("{id:016x}")
}

/// The command may swap a link or a FIFO in at any moment, also for a folder on the way.
pub fn open(path: &Path) -> io::Result<File> {
    crate::sys::fs::open_file(path, nix::fcntl::OFlag::O_RDONLY)
}

/// Hands over a file's bytes, or a link's target. The stamp's size bounds a file that keeps growing.
pub fn read_tree(path: &Path, stamp: &Stamp, sink: Sink) -> io::Result<()> {
    if stamp.kind == Kind::Link {
        let (folder, name) = Dir::holding(path)?;
        return sink(&nix::fcntl::readlinkat(folder, name)?.into_vec());
    } else if stamp.size == 0 {
        return Ok(());
    }
    let mut source = open(path)?.take(stamp.size);
    let mut block = Vec::with_capacity(stamp.size.min(BLOCK as u64) as usize);
    while source.by_ref().take(BLOCK as u64).read_to_end(&mut block)? > 0 {
        sink(&block)?;
        block.clear();
    }
    Ok(())
}

pub fn sum_of(path: &Path, stamp: &Stamp) -> io::Result<Sum> {
    let mut summer = Summer::default();
    read_tree(path, stamp, &mut |block| Ok(_ = summer.add(block))).map(|()| summer.0)
}

/// Reading all of a huge file would make deleting it slow.
pub fn sample_of(file: &File) -> io::Result<Sum> {
    let (mut summer, size) = (Summer::default(), file.metadata()?.len());
    let length = size.min(4096);
    for index in 0..=SAMPLED_BLOCKS {
        let offset = (size - length) / SAMPLED_BLOCKS * index;
        blocks_of(file, offset, length, &mut |block| Ok(_ = summer.add(block)))?;
    }
    Ok(summer.0)
}

fn blocks_of(file: &File, offset: u64, length: u64, sink: Sink) -> io::Result<()> {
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
