//! Finds the file that a caller's path or descriptor leads to.

use std::cell::Cell;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open, openat, readlink};
use nix::sys::stat::Mode;
use nix::unistd::{AccessFlags, access};

use super::caller::{Caller, Unresolved};
use super::recent;
use crate::linux::open_without_links;
use crate::policy::paths::Origin;

type Located = Result<PathBuf, Unresolved>;

/// Stands for the folders in a path that is too long for the kernel to spell.
const TOO_DEEP: &str = "…";

const LONGEST_NAME: usize = 255;

pub struct Locator<'a> {
    pub caller: &'a Caller,
    pub may_be_chrooted: bool,
    /// Whether the last path turned out not to exist, which spares undo a second look.
    pub saw_absence: Cell<bool>,
}

impl Locator<'_> {
    /// The file behind a descriptor, or the working directory for AT_FDCWD.
    pub fn descriptor(&self, fd: i32) -> Located {
        named_file(|| self.link_to(fd), self.target_of(fd)?)
    }

    /// The file that `path` names, starting from the folder behind `fd`.
    pub fn path(&self, fd: i32, path: &Path, follow: bool) -> Located {
        let top = if self.may_be_chrooted {
            self.read_link(format!("/proc/{}/root", self.caller.thread).as_ref())?
        } else {
            PathBuf::from("/")
        };
        let folder = if path.is_absolute() { top.clone() } else { self.folder(fd)? };
        if path.as_os_str().len() > LONGEST_NAME
            && path.iter().any(|name| name.len() > LONGEST_NAME)
        {
            return Err(Unresolved::Fails(Errno::ENAMETOOLONG));
        }
        let is_too_long = folder.as_os_str().as_bytes().ends_with(TOO_DEEP.as_bytes())
            && folder.ends_with(TOO_DEEP)
            || folder.as_os_str().len() + path.as_os_str().len() >= libc::PATH_MAX as usize - 1;
        if path.is_relative() && is_too_long {
            // No call takes the whole path, so it is checked from the caller's own folder.
            let start = open(&self.link_to(fd), OFlag::O_PATH | OFlag::O_CLOEXEC, Mode::empty())?;
            return without_links(&folder, path, follow, |_| {
                open_without_links(&start, path, follow)
            })
            .ok_or(Unresolved::Hidden);
        }
        match without_links(&folder, path, follow, |whole| {
            let opened = open_without_links(AT_FDCWD, whole, follow);
            self.saw_absence.set(matches!(opened, Err(Errno::ENOENT)));
            opened
        }) {
            Some(plain) => Ok(plain),
            None => self.walk(Origin { top: &top, folder: &folder }, path, follow).map_err(|why| {
                match why {
                    // A folder that is closed to us is closed to the caller, unless it started below it.
                    Unresolved::Closed if access(&folder, AccessFlags::X_OK).is_ok() => {
                        Unresolved::Fails(Errno::EACCES)
                    }
                    why => why,
                }
            }),
        }
    }

    /// The same, with that folder standing for `/`.
    pub fn path_within(&self, fd: i32, path: &Path, follow: bool) -> Located {
        let folder = self.folder(fd)?;
        self.walk(Origin { top: &folder, folder: &folder }, path, follow)
    }

    fn walk(&self, origin: Origin, path: &Path, follow: bool) -> Located {
        origin.walk(path, follow, |link, target| {
            let Ok(in_proc) = link.strip_prefix("/proc") else { return Ok(target) };
            match in_proc.as_os_str().as_bytes() {
                b"self" => Ok(self.caller.process().to_string().into()),
                b"thread-self" => {
                    Ok(format!("{}/task/{}", self.caller.process(), self.caller.thread).into())
                }
                _ if in_proc.parent().is_some_and(|folder| folder.ends_with("fd")) => {
                    named_file(|| link.to_owned(), target)
                }
                _ => Ok(target),
            }
        })
    }

    fn folder(&self, fd: i32) -> Located {
        let folder = self.target_of(fd)?;
        if folder.is_absolute() { Ok(folder) } else { Err(Unresolved::Fails(Errno::ENOTDIR)) }
    }

    fn target_of(&self, fd: i32) -> Located {
        recent::link(self.caller.thread, fd)
            .map_or_else(|| self.read_link(&self.link_to(fd)), |to| Ok(to.into()))
    }

    fn link_to(&self, fd: i32) -> PathBuf {
        let thread = self.caller.thread;
        if fd == libc::AT_FDCWD {
            format!("/proc/{thread}/cwd")
        } else {
            format!("/proc/{thread}/fd/{fd}")
        }
        .into()
    }

    fn read_link(&self, link: &Path) -> Located {
        match readlink(link) {
            Ok(target) => Ok(target.into()),
            Err(Errno::ENOENT) => Err(Unresolved::Fails(Errno::EBADF)),
            Err(Errno::ENAMETOOLONG) => nearest_spellable(link).map_err(|_| Unresolved::Hidden),
            Err(_) => Err(Unresolved::Hidden),
        }
    }
}

/// The usual case: with no `..` and no symlink on the way, a path means what it says.
fn without_links(
    folder: &Path,
    path: &Path,
    follow: bool,
    try_open: impl Fn(&Path) -> nix::Result<OwnedFd>,
) -> Option<PathBuf> {
    let mut whole = PathBuf::with_capacity(folder.as_os_str().len() + path.as_os_str().len() + 1);
    whole.push(folder);
    let mut names = 0;
    for component in path.components() {
        match component {
            Component::Normal(name) => whole.push(name),
            Component::ParentDir => return None,
            _ => continue,
        }
        names += 1;
    }
    let is_plain =
        names <= usize::from(!follow) || matches!(try_open(&whole), Ok(_) | Err(Errno::ENOENT));
    is_plain.then_some(whole)
}

/// Checks the target of a link in /proc/PID/fd.
fn named_file(link: impl Fn() -> PathBuf, target: PathBuf) -> Located {
    let is_unlinked = target.as_os_str().as_bytes().ends_with(b" (deleted)")
        && link().metadata().is_ok_and(|file| file.nlink() == 0);
    if target.is_absolute() && !is_unlinked { Ok(target) } else { Err(Unresolved::Nameless) }
}

/// An ancestor decides the verdict just as well as the folder itself.
fn nearest_spellable(link: &Path) -> nix::Result<PathBuf> {
    let flags = OFlag::O_PATH | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC;
    let mut folder = open(link, flags, Mode::empty())?;
    loop {
        folder = openat(&folder, "..", flags, Mode::empty())?;
        match readlink(format!("/proc/self/fd/{}", folder.as_raw_fd()).as_str()) {
            Err(Errno::ENAMETOOLONG) => {}
            spelled => return Ok(Path::new(&spelled?).join(TOO_DEEP)),
        }
    }
}
