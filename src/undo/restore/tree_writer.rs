//! Changes the tree through folders' descriptors, so that no symlink is ever followed.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{
    FchmodatFlags, Mode, UtimensatFlags, fchmod, fchmodat, fstatat, futimens, mkdirat, utimensat,
};
use nix::sys::time::TimeSpec;
use nix::unistd::{
    AccessFlags, UnlinkatFlags, faccessat, fchown, fchownat, getegid, geteuid, linkat, symlinkat,
    unlinkat,
};

use crate::sys::fs::{Dir, SEARCH, mode, random_word};
use crate::sys::paths::split;
use crate::undo::disk::rebased;
use crate::undo::store::content::{BLOCK, Sink};
use crate::undo::store::{Kept, Kind, Stamp, Time};

const OWNERS: u32 = 0o700;
/// The mode of a file until it is complete.
const PRIVATE: u32 = 0o600;

pub struct TreeWriter {
    /// The name under which a file is made before it replaces another.
    pub draft: OsString,
    /// Descriptors for the folder in use and for each of its ancestors, outermost first.
    open: Vec<(PathBuf, OwnedFd)>,
    /// Folders get their modes and times last, when nothing more is put in them.
    folders: BTreeMap<PathBuf, (u32, Option<Time>)>,
    user: (u32, u32),
    /// Whether the store has to stay as it is, so that a file which is kept whole is copied out.
    only_copies: bool,
}

/// Hands a content to a sink.
type ByteSource<'a> = &'a dyn Fn(Sink) -> io::Result<()>;

impl TreeWriter {
    pub fn new(only_copies: bool) -> Self {
        let user = (geteuid().as_raw(), getegid().as_raw());
        Self {
            draft: format!(".fenced-undo-{}", random_word()).into(),
            open: Vec::new(),
            folders: BTreeMap::new(),
            user,
            only_copies,
        }
    }

    pub fn remove(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        let flag = if is_folder { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        self.unlocking(path, |_, folder, name| Ok(unlinkat(folder, name, flag)?))?;
        if is_folder {
            self.folders.remove(path);
            self.open.retain(|(open, _)| !open.starts_with(path));
        }
        Ok(())
    }

    pub fn put(
        &mut self,
        path: &Path,
        stamp: &Stamp,
        kept: &Kept,
        replaces: bool,
    ) -> io::Result<()> {
        let original = if self.only_copies { None } else { kept.original() };
        self.unlocking(path, |writer, folder, name| {
            writer.drafting(folder, name, replaces, |made| {
                writer.make(folder, made, stamp, kept, original.as_deref())
            })
        })?;
        if stamp.kind() == Kind::Folder {
            self.folders.insert(path.to_owned(), (stamp.mode, Some(stamp.modified)));
        }
        Ok(())
    }

    pub fn put_file(&mut self, path: &Path, stamp: &Stamp, source: ByteSource) -> io::Result<()> {
        self.unlocking(path, |writer, folder, name| writer.make_file(folder, name, stamp, source))
    }

    pub fn overwrite(&mut self, path: &Path, stamp: &Stamp, kept: &Kept) -> io::Result<()> {
        self.unlocking(path, |writer, folder, name| {
            let _ = set_mode(folder, name, PRIVATE);
            let flags = OFlag::O_WRONLY | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
            let file = File::from(openat(folder, name, flags, Mode::empty())?);
            file.set_len(0)?;
            writer.fill(&file, stamp, &|sink| kept.stream(sink))
        })
    }

    pub fn link(&mut self, first: &Path, path: &Path, replaces: bool) -> io::Result<()> {
        let (from, first) = Dir::holding(first)?;
        self.unlocking(path, |writer, folder, name| {
            writer.drafting(folder, name, replaces, |made| {
                Ok(linkat(&from, first, folder, made, AtFlags::empty())?)
            })?;
            // Renaming one name of a file onto another leaves both.
            let _ = unlinkat(folder, &*writer.draft, UnlinkatFlags::NoRemoveDir);
            Ok(())
        })
    }

    /// Replaces a file at `to`.
    pub fn rename(&mut self, from: &Path, to: &Path, is_folder: bool) -> io::Result<()> {
        let make_writable = |_: &Self, folder: &OwnedFd, _: &OsStr| {
            Ok(faccessat(folder, ".", AccessFlags::W_OK | AccessFlags::X_OK, AtFlags::empty())?)
        };
        self.unlocking(from, make_writable)?;
        // A folder that moves to another one has its `..` rewritten.
        if is_folder && from.parent() != to.parent() {
            self.unlocking(&from.join("any"), make_writable)?;
        }
        let (source, old) = Dir::holding(from)?;
        self.unlocking(to, |_, folder, name| Ok(renameat(&source, old, folder, name)?))?;
        if is_folder {
            self.open.retain(|(open, _)| !open.starts_with(from));
            let below = self.folders.range(from.to_owned()..).map(|(path, _)| path);
            let moved: Vec<_> = below.take_while(|path| path.starts_with(from)).cloned().collect();
            for path in moved {
                let pending = self.folders.remove(&path);
                self.folders.extend(rebased(&path, from, to).zip(pending));
            }
        }
        Ok(())
    }

    pub fn adjust(&mut self, path: &Path, stamp: &Stamp) -> io::Result<()> {
        self.unlocking(path, |writer, folder, name| writer.stamp(folder, name, stamp))?;
        if stamp.kind() == Kind::Folder {
            self.folders.entry(path.to_owned()).or_default().0 = stamp.mode;
        }
        Ok(())
    }

    pub fn finish(mut self) {
        for (path, (mode, modified)) in std::mem::take(&mut self.folders).into_iter().rev() {
            let Some((above, name)) = split(&path) else { continue };
            if let (Ok(()), Some((_, folder))) = (self.enter(above), self.open.last()) {
                let _ = modified.map(|time| set_time(folder, name, time));
                let _ = set_mode(folder, name, mode);
            }
        }
    }

    /// Calls `make` with `name`. If `replaces` is set, `make` gets the draft name, which is then renamed to `name`.
    fn drafting(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
        replaces: bool,
        make: impl Fn(&OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        if !replaces {
            return make(name);
        }
        let remove_draft = || unlinkat(folder, &*self.draft, UnlinkatFlags::NoRemoveDir);
        let _ = remove_draft();
        make(&self.draft)?;
        Ok(renameat(folder, &*self.draft, folder, name).inspect_err(|_| _ = remove_draft())?)
    }

    fn make(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
        stamp: &Stamp,
        kept: &Kept,
        original: Option<&Path>,
    ) -> io::Result<()> {
        match stamp.kind() {
            Kind::Folder => mkdirat(folder, name, mode(OWNERS))?,
            Kind::Link => {
                let target = kept.read(BLOCK as u64).ok_or(io::ErrorKind::InvalidData)?;
                symlinkat(OsStr::from_bytes(&target), folder, name)?;
            }
            _ if original
                .is_some_and(|at| linkat(AT_FDCWD, at, folder, name, AtFlags::empty()).is_ok()) => {
            }
            _ => return self.make_file(folder, name, stamp, &|sink| kept.stream(sink)),
        }
        self.stamp(folder, name, stamp)
    }

    fn make_file(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
        stamp: &Stamp,
        source: ByteSource,
    ) -> io::Result<()> {
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let file = File::from(openat(folder, name, flags, mode(PRIVATE))?);
        self.fill(&file, stamp, source)
            .inspect_err(|_| _ = unlinkat(folder, name, UnlinkatFlags::NoRemoveDir))
    }

    fn fill(&self, mut file: &File, stamp: &Stamp, source: ByteSource) -> io::Result<()> {
        let mut has_holes = false;
        source(&mut |block| {
            // Seek over blocks of zeros, so that a sparse file stays sparse.
            if block.len() < BLOCK || block.iter().any(|&byte| byte != 0) {
                return file.write_all(block);
            }
            has_holes = true;
            file.seek_relative(BLOCK as i64)
        })?;
        if has_holes {
            let length = file.stream_position()?;
            file.set_len(length)?;
        }
        if stamp.owner != self.user {
            let _ = fchown(file, Some(stamp.owner.0.into()), Some(stamp.owner.1.into()));
        }
        futimens(file, &TimeSpec::UTIME_NOW, &spec(stamp.modified))?;
        Ok(fchmod(file, mode(stamp.mode))?)
    }

    fn stamp(&self, folder: &OwnedFd, name: &OsStr, stamp: &Stamp) -> io::Result<()> {
        let (user, group) = (Some(stamp.owner.0.into()), Some(stamp.owner.1.into()));
        let _ = fchownat(folder, name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW);
        match stamp.kind() {
            Kind::Folder => set_mode(folder, name, stamp.mode | OWNERS)?,
            Kind::Link => set_time(folder, name, stamp.modified)?,
            _ => set_time(folder, name, stamp.modified).and(set_mode(folder, name, stamp.mode))?,
        }
        Ok(())
    }

    /// Works in the folder of `path`, making it writable for the time if it is not.
    fn unlocking(
        &mut self,
        path: &Path,
        work: impl Fn(&Self, &OwnedFd, &OsStr) -> io::Result<()>,
    ) -> io::Result<()> {
        let (above, name) = split(path).ok_or(Errno::EINVAL)?;
        self.enter(above)?;
        let attempt =
            |writer: &Self| work(writer, &writer.open.last().ok_or(Errno::ENOENT)?.1, name);
        match (attempt(self), &self.open[..], above.file_name()) {
            (Err(error), [.., (_, outer), _], Some(own))
                if error.raw_os_error() == Some(libc::EACCES) =>
            {
                let earlier = permissions(outer, own)?;
                set_mode(outer, own, earlier | OWNERS).map_err(|_| error)?;
                self.folders.entry(above.to_owned()).or_insert((earlier, None));
                attempt(self)
            }
            (outcome, ..) => outcome,
        }
    }

    /// Opens each folder down to `path`, and makes those that are missing.
    fn enter(&mut self, path: &Path) -> nix::Result<()> {
        if self.open.last().is_some_and(|(open, _)| open.as_os_str() == path.as_os_str()) {
            return Ok(());
        }
        self.open.retain(|(open, _)| path.starts_with(open));
        let flags = SEARCH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
        for name in path.iter().skip(self.open.len()) {
            let (above, folder) =
                self.open.last().map_or((Path::new(""), AT_FDCWD), |(at, fd)| (at, fd.as_fd()));
            let opened = match openat(folder, name, flags, Mode::empty()) {
                Err(Errno::ENOENT) => mkdirat(folder, name, mode(0o777))
                    .and_then(|()| openat(folder, name, flags, Mode::empty())),
                opened => opened,
            };
            self.open.push((above.join(name), opened?));
        }
        Ok(())
    }
}

fn permissions(folder: &OwnedFd, name: &OsStr) -> nix::Result<u32> {
    let found = fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW)?;
    if found.st_mode & libc::S_IFMT == libc::S_IFLNK {
        return Err(Errno::ELOOP);
    }
    // A mode has 16 bits on macOS.
    #[allow(clippy::useless_conversion)]
    Ok(u32::from(found.st_mode) & 0o7777)
}

fn set_mode(folder: &OwnedFd, name: &OsStr, bits: u32) -> nix::Result<()> {
    if permissions(folder, name)? == bits {
        return Ok(());
    }
    fchmodat(folder, name, mode(bits), FchmodatFlags::NoFollowSymlink)
}

/// Some FUSE filesystems ignore a call that leaves the access time out.
fn set_time(folder: &OwnedFd, name: &OsStr, time: Time) -> nix::Result<()> {
    utimensat(folder, name, &TimeSpec::UTIME_NOW, &spec(time), UtimensatFlags::NoFollowSymlink)
}

fn spec(time: Time) -> TimeSpec {
    TimeSpec::new(time.0, time.1.into())
}
