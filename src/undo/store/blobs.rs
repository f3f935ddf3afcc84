//! A record's earlier contents: small ones in one pack file, large ones in a file each.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::{Content, Kind, Stamp};
use crate::config::Limits;
use crate::error::describe;
use crate::sys::fs::Dir;
use crate::sys::{os, state};
use crate::text;

pub const LARGEST_PACKED: u64 = 128 * 1024;
const CHUNK: usize = 64 * 1024;

pub struct BlobStore {
    folder: PathBuf,
    reader: OnceCell<File>,
    /// The pack, and its length.
    writer: Option<(File, u64)>,
}

impl BlobStore {
    pub fn at(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), reader: OnceCell::new(), writer: None }
    }

    /// Copies a file or a link's target. `other_names` is `Some` if the file is about to lose this
    /// name, and says whether it has others.
    pub fn keep(
        &mut self,
        path: &Path,
        stamp: &Stamp,
        other_names: Option<bool>,
        limits: &Limits,
    ) -> Content {
        let too_large = |limit| {
            let (size, limit) = (text::size(stamp.size), text::size(limit));
            Content::Missing(format!("its {size} is over undo.max_file_size, {limit}"))
        };
        if let Some(limit) = limits.max_file_size.filter(|&limit| stamp.size > limit) {
            return too_large(limit);
        }
        // A link hides the deletion from watchers, and the file can still be changed through it.
        let prefers_link = other_names == Some(false) && stamp.size > 8 * LARGEST_PACKED;
        if prefers_link && let Ok(linked) = self.link(path, stamp) {
            return linked;
        }
        let copied = if stamp.size > limits.largest_copy() {
            Err(too_large(limits.largest_copy()))
        } else {
            self.copy(path, stamp).map_err(|error| Content::Missing(describe(&error)))
        };
        copied.unwrap_or_else(|missing| {
            let may_link = other_names.is_some() && stamp.kind == Kind::File;
            may_link.then(|| self.link(path, stamp).ok()).flatten().unwrap_or(missing)
        })
    }

    /// Takes over a content of another blobs.
    pub fn adopt(&mut self, from: &Self, content: &Content) -> io::Result<Content> {
        match content {
            Content::Packed { .. } => self.pack(&from.read(content)?),
            &Content::Copied { blob } => {
                let blob_here = new_blob();
                let (from, to) = (from.blob(blob).canonicalize()?, self.blob(blob_here));
                state::link(&from, &to).or_else(|_| copy(&from, u64::MAX, &to))?;
                Ok(Content::Copied { blob: blob_here })
            }
            other => Ok(other.clone()),
        }
    }

    pub fn discard(&self, content: &Content) {
        if let Content::Copied { blob } | Content::Linked { blob, .. } = *content {
            let _ = state::remove_file(&self.blob(blob));
        }
    }

    /// Why a content cannot be had, if it cannot.
    pub fn flaw(&self, content: &Content) -> Option<String> {
        match *content {
            Content::Missing(ref why) => Some(why.clone()),
            Content::Copied { blob } => self.blob(blob).metadata().err().map(|why| describe(&why)),
            Content::Linked { blob, size, modified } => match self.blob(blob).metadata() {
                Ok(found) if (found.len(), Stamp::of(&found).modified) == (size, modified) => None,
                Ok(_) => Some("it was kept as a hard link, and has been written to since".into()),
                Err(why) => Some(describe(&why)),
            },
            _ => None,
        }
    }

    pub fn read(&self, content: &Content) -> io::Result<Vec<u8>> {
        let Content::Packed { offset, length } = *content else {
            return fs::read(self.file_of(content).ok_or(io::ErrorKind::NotFound)?);
        };
        let mut bytes = vec![0; length.min(2 * LARGEST_PACKED) as usize];
        if self.reader.get().is_none() {
            let _ = self.reader.set(File::open(self.folder.join("pack"))?);
        }
        self.reader.get().map_or(Ok(()), |pack| pack.read_exact_at(&mut bytes, offset))?;
        Ok(bytes)
    }

    pub fn write_to(&self, content: &Content, to: &mut File) -> io::Result<()> {
        match self.file_of(content) {
            Some(blob) => io::copy(&mut File::open(blob)?, to).map(drop),
            None => to.write_all(&self.read(content)?),
        }
    }

    /// Whether what is at `path` now, with this stamp, has the kept content.
    pub fn matches(&self, content: &Content, path: &Path, now: &Stamp) -> bool {
        let compare = || match self.file_of(content) {
            Some(blob) if matches!(content, Content::Linked { .. }) => {
                Ok(Stamp::of(&blob.metadata()?).inode == now.inode && self.flaw(content).is_none()
                    || is_same(File::open(blob)?, open(path)?)? && self.flaw(content).is_none())
            }
            Some(blob) => is_same(File::open(blob)?, open(path)?),
            None => Ok(now.size <= LARGEST_PACKED && self.read(content)? == small(path, now)?),
        };
        compare().unwrap_or(false)
    }

    pub fn file_of(&self, content: &Content) -> Option<PathBuf> {
        match *content {
            Content::Copied { blob } | Content::Linked { blob, .. } => Some(self.blob(blob)),
            _ => None,
        }
    }

    fn link(&self, path: &Path, stamp: &Stamp) -> io::Result<Content> {
        let blob = new_blob();
        state::link(path, &self.blob(blob))?;
        Ok(Content::Linked { blob, size: stamp.size, modified: stamp.modified })
    }

    fn copy(&mut self, path: &Path, stamp: &Stamp) -> io::Result<Content> {
        if stamp.size <= LARGEST_PACKED {
            return self.pack(&small(path, stamp)?);
        }
        let blob = new_blob();
        copy(path, stamp.size, &self.blob(blob))?;
        Ok(Content::Copied { blob })
    }

    fn pack(&mut self, bytes: &[u8]) -> io::Result<Content> {
        let (pack, end) = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let pack = state::open(&self.folder.join("pack"), |how| how.create(true))?;
                let end = pack.metadata()?.len();
                none.insert((pack, end))
            }
        };
        let (offset, length) = (*end, bytes.len() as u64);
        pack.write_all_at(bytes, offset).inspect_err(|_| drop(pack.set_len(offset)))?;
        *end += length;
        Ok(Content::Packed { offset, length })
    }

    fn blob(&self, blob: u64) -> PathBuf {
        self.folder.join(format!("{blob:016x}"))
    }
}

fn new_blob() -> u64 {
    RandomState::new().hash_one(0)
}

/// The command may swap a link or a FIFO in at any moment, also for a folder on the way.
fn open(path: &Path) -> io::Result<File> {
    crate::sys::fs::open_file(path, nix::fcntl::OFlag::O_RDONLY)
}

/// Makes a reflink where the filesystem has them. `limit` bounds a file that keeps growing.
fn copy(path: &Path, limit: u64, to: &Path) -> io::Result<()> {
    let source = open(path)?;
    if os::clone_file(&source, to) {
        return Ok(());
    }
    let copied =
        io::copy(&mut source.take(limit), &mut state::open(to, |how| how.create_new(true))?);
    copied.map(drop).inspect_err(|_| drop(state::remove_file(to)))
}

fn small(path: &Path, stamp: &Stamp) -> io::Result<Vec<u8>> {
    if stamp.kind == Kind::Link {
        let (folder, name) = Dir::holding(path)?;
        return Ok(nix::fcntl::readlinkat(folder, name)?.into_vec());
    }
    let mut bytes = Vec::with_capacity(stamp.size as usize);
    if stamp.size > 0 {
        open(path)?.take(stamp.size).read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}

fn is_same(mut one: File, mut other: File) -> io::Result<bool> {
    let mut left = one.metadata()?.len() as usize;
    if left as u64 != other.metadata()?.len() {
        return Ok(false);
    }
    let (mut ones, mut others) = (vec![0; CHUNK], vec![0; CHUNK]);
    while left > 0 {
        let length = left.min(CHUNK);
        one.read_exact(&mut ones[..length])?;
        other.read_exact(&mut others[..length])?;
        if ones[..length] != others[..length] {
            return Ok(false);
        }
        left -= length;
    }
    Ok(true)
}
