//! Changes the tree through folders' descriptors, so that no symlink is ever followed.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, openat, renameat};
use nix::sys::stat::{
    FchmodatFlags, Mode, UtimensatFlags, fchmod, fchmodat, fstatat, futimens, mkdirat, utimensat,
};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, fchown, fchownat, getegid, geteuid, linkat, symlinkat, unlinkat};

use crate::sys::fs::{SEARCH, mode};
use crate::undo::store::{BlobStore, Content, Kind, Stamp, Time};
use crate::undo::tree::split;

const OWNERS: u32 = 0o700;

pub struct TreeWriter {
    /// The same on every try, so that an interrupted one's draft is replaced.
    draft: OsString,
    /// The folder in use, below each of its ancestors.
    open: Vec<(PathBuf, OwnedFd)>,
    /// Folders get their modes and times last, when nothing more is put in them.
    folders: Vec<(PathBuf, u32, Option<Time>)>,
    user: (u32, u32),
}

impl TreeWriter {
    pub fn new(id: &str) -> Self {
        let user = (geteuid().as_raw(), getegid().as_raw());
        Self {
            draft: format!(".fenced-undo-{id}").into(),
            open: Vec::new(),
            folders: Vec::new(),
            user,
        }
    }

    pub fn remove(&mut self, path: &Path, is_folder: bool) -> io::Result<()> {
        let flag = if is_folder { UnlinkatFlags::RemoveDir } else { UnlinkatFlags::NoRemoveDir };
        self.unlocking(path, |_, folder, name| Ok(unlinkat(folder, name, flag)?))?;
        if is_folder {
            self.folders.retain(|(folder, ..)| folder != path);
        }
        Ok(())
    }

    pub fn put(
        &mut self,
        path: &Path,
        stamp: &Stamp,
        kept: (&BlobStore, &Content),
        replaces: bool,
    ) -> io::Result<()> {
        self.unlocking(path, |writer, folder, name| {
            let made = if replaces { &writer.draft } else { name };
            if replaces {
                let _ = unlinkat(folder, made, UnlinkatFlags::NoRemoveDir);
            }
            writer.make(folder, made, stamp, kept)?;
            if replaces { Ok(renameat(folder, made, folder, name)?) } else { Ok(()) }
        })?;
        if stamp.kind == Kind::Folder {
            self.folders.push((path.to_owned(), stamp.mode, Some(stamp.modified)));
        }
        Ok(())
    }

    pub fn adjust(&mut self, path: &Path, stamp: &Stamp) -> io::Result<()> {
        self.unlocking(path, |writer, folder, name| writer.stamp(folder, name, stamp))?;
        if stamp.kind == Kind::Folder {
            self.folders.push((path.to_owned(), stamp.mode, None));
        }
        Ok(())
    }

    pub fn finish(mut self) {
        let mut folders = std::mem::take(&mut self.folders);
        folders.sort_by(|one, other| other.0.cmp(&one.0));
        for (path, mode, modified) in folders {
            let Some((above, name)) = split(&path) else { continue };
            if let (Ok(()), Some((_, folder))) = (self.enter(above), self.open.last()) {
                let _ = modified.map(|time| set_time(folder, name, time));
                let _ = set_mode(folder, name, mode);
            }
        }
    }

    fn make(
        &self,
        folder: &OwnedFd,
        name: &OsStr,
        stamp: &Stamp,
        (blobs, content): (&BlobStore, &Content),
    ) -> io::Result<()> {
        let linked = blobs.file_of(content).filter(|_| matches!(content, Content::Linked { .. }));
        match stamp.kind {
            Kind::Folder => mkdirat(folder, name, mode(OWNERS))?,
            Kind::Link => symlinkat(OsStr::from_bytes(&blobs.read(content)?), folder, name)?,
            _ if linked.is_some_and(|at| {
                linkat(AT_FDCWD, &at, folder, name, AtFlags::empty()).is_ok()
            }) => {}
            _ => {
                // Having no mode marks it as half made.
                let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
                let mut file = File::from(openat(folder, name, flags, Mode::empty())?);
                blobs.write_to(content, &mut file).inspect_err(|_| {
                    let _ = unlinkat(folder, name, UnlinkatFlags::NoRemoveDir);
                })?;
                if stamp.owner != self.user {
                    let _ = fchown(&file, Some(stamp.owner.0.into()), Some(stamp.owner.1.into()));
                }
                futimens(&file, &TimeSpec::UTIME_OMIT, &spec(stamp.modified))?;
                return Ok(fchmod(&file, mode(stamp.mode))?);
            }
        }
        self.stamp(folder, name, stamp)
    }

    fn stamp(&self, folder: &OwnedFd, name: &OsStr, stamp: &Stamp) -> io::Result<()> {
        let (user, group) = (Some(stamp.owner.0.into()), Some(stamp.owner.1.into()));
        let _ = fchownat(folder, name, user, group, AtFlags::AT_SYMLINK_NOFOLLOW);
        match stamp.kind {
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
                self.folders.push((above.to_owned(), earlier, None));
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

fn set_time(folder: &OwnedFd, name: &OsStr, time: Time) -> nix::Result<()> {
    utimensat(folder, name, &TimeSpec::UTIME_OMIT, &spec(time), UtimensatFlags::NoFollowSymlink)
}

fn spec(time: Time) -> TimeSpec {
    TimeSpec::new(time.0, time.1.into())
}
