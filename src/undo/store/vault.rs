//! A record's earlier contents: small ones in one pack file, large ones in a file each.

use std::cell::OnceCell;
use std::fs::{self, File};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::{Content, Kind, Stamp, private_file};
use crate::error::describe;
use crate::policy::Limits;
use crate::text;

pub const LARGEST_PACKED: u64 = 128 * 1024;
const CHUNK: usize = 64 * 1024;

pub struct Vault {
    folder: PathBuf,
    reader: OnceCell<File>,
    /// The pack, and its length.
    writer: Option<(File, u64)>,
}

impl Vault {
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

    /// Takes over a content of another vault.
    pub fn adopt(&mut self, from: &Self, content: &Content) -> io::Result<Content> {
        match content {
            Content::Packed { .. } => self.pack(&from.read(content)?),
            &Content::Copied { blob } => {
                let blob_here = new_blob();
                fs::hard_link(from.blob(blob), self.blob(blob_here))
                    .or_else(|_| fs::copy(from.blob(blob), self.blob(blob_here)).map(drop))?;
                Ok(Content::Copied { blob: blob_here })
            }
            other => Ok(other.clone()),
        }
    }

    pub fn discard(&self, content: &Content) {
        if let Content::Copied { blob } | Content::Linked { blob, .. } = *content {
            let _ = fs::remove_file(self.blob(blob));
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
        use nix::fcntl::{AT_FDCWD, AtFlags};
        let blob = new_blob();
        nix::unistd::linkat(AT_FDCWD, path, AT_FDCWD, &self.blob(blob), AtFlags::empty())?;
        Ok(Content::Linked { blob, size: stamp.size, modified: stamp.modified })
    }

    fn copy(&mut self, path: &Path, stamp: &Stamp) -> io::Result<Content> {
        if stamp.size <= LARGEST_PACKED {
            return self.pack(&small(path, stamp)?);
        }
        let blob = new_blob();
        let to = self.blob(blob);
        // Each of these makes a reflink where the filesystem has them.
        let copied = if cfg!(target_os = "macos") {
            fs::copy(path, &to)
        } else {
            io::copy(&mut open(path)?, &mut private_file().create_new(true).open(&to)?)
        };
        copied.inspect_err(|_| drop(fs::remove_file(&to)))?;
        Ok(Content::Copied { blob })
    }

    fn pack(&mut self, bytes: &[u8]) -> io::Result<Content> {
        let (pack, end) = match &mut self.writer {
            Some(writer) => writer,
            none => {
                let pack = private_file().create(true).open(self.folder.join("pack"))?;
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

/// The command may swap a link or a FIFO in at any moment.
fn open(path: &Path) -> io::Result<File> {
    let flags = libc::O_NOFOLLOW | libc::O_NONBLOCK | libc::O_NOCTTY;
    File::options().read(true).custom_flags(flags).open(path)
}

fn small(path: &Path, stamp: &Stamp) -> io::Result<Vec<u8>> {
    if stamp.kind == Kind::Link {
        return Ok(path.read_link()?.into_os_string().into_vec());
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
