//! Turns a file call's arguments into what it would do to which paths.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::caller::{Caller, Unresolved};
use super::locate::Locator;
use super::sockets;
use crate::linux::calls::{FileCall, Links, Place};
use crate::policy::{Action, Need, is_abstract};

/// What a call does to one path.
pub struct Touch {
    pub action: Action,
    pub need: Need,
    pub path: Result<PathBuf, Unresolved>,
}

/// Rename and link touch two paths, source first. Calls that change nothing touch none.
pub fn touches(call: FileCall, locator: &Locator) -> Vec<Touch> {
    let caller = locator.caller;
    let entry = |action, need, place| Touch { action, need, path: locator.entry(place) };
    match call {
        FileCall::Open(place) => {
            open(caller.int(place.next()), |follow| locator.file(place, follow, false))
        }
        FileCall::Creat => open(libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC, |follow| {
            locator.file(Place::Path(0), follow, false)
        }),
        FileCall::Openat2 => openat2(locator),
        FileCall::Truncate => {
            let path = locator.file(Place::Path(0), true, false);
            vec![Touch { action: Action::Truncate, need: Need::WritableFile, path }]
        }
        FileCall::Mkdir(place) => vec![entry(Action::Mkdir, Need::FreeName, place)],
        FileCall::Symlink(place) | FileCall::Mknod(place) => {
            vec![entry(Action::Create, Need::FreeName, place)]
        }
        FileCall::Bind => bind(locator).into_iter().collect(),
        FileCall::Unlink => vec![entry(Action::Delete, Need::RemovableFile, Place::Path(0))],
        FileCall::Rmdir => vec![entry(Action::Delete, Need::RemovableFolder, Place::Path(0))],
        FileCall::Unlinkat => {
            let is_folder = caller.int(2) & libc::AT_REMOVEDIR != 0;
            let need = if is_folder { Need::RemovableFolder } else { Need::RemovableFile };
            vec![entry(Action::Delete, need, Place::At(0))]
        }
        FileCall::Rename(from, to) => {
            vec![
                entry(Action::Rename, Need::Movable, from),
                entry(Action::Rename, Need::ReplaceableName, to),
            ]
        }
        FileCall::Renameat2 => {
            let need = match caller.int(4) as u32 {
                flags if flags & libc::RENAME_EXCHANGE != 0 => Need::Movable,
                flags if flags & libc::RENAME_NOREPLACE != 0 => Need::FreeName,
                _ => Need::ReplaceableName,
            };
            vec![
                entry(Action::Rename, Need::Movable, Place::At(0)),
                entry(Action::Rename, need, Place::At(2)),
            ]
        }
        FileCall::Link => link(locator, Place::Path(0), Place::Path(1), 0),
        FileCall::Linkat => link(locator, Place::At(0), Place::At(2), caller.int(4)),
        FileCall::Metadata(action, place, links) => vec![metadata(locator, action, place, links)],
    }
}

/// Whether the call sets a mode or an owner that the file already has.
pub fn changes_nothing(call: FileCall, path: &Path, caller: &Caller) -> bool {
    let (FileCall::Metadata(action, place, _), Ok(file)) = (call, path.symlink_metadata()) else {
        return false;
    };
    let [first, second] = [0, 1].map(|offset| caller.int(place.next() + offset) as u32);
    match action {
        Action::Chmod => (first ^ file.mode()) & 0o7777 == 0,
        Action::Chown => {
            [u32::MAX, file.uid()].contains(&first) && [u32::MAX, file.gid()].contains(&second)
        }
        _ => false,
    }
}

fn open(flags: i32, locate: impl FnOnce(bool) -> Result<PathBuf, Unresolved>) -> Vec<Touch> {
    let has = |flag| flags & flag == flag;
    let writes = matches!(flags & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR);
    if has(libc::O_PATH) || !(writes || has(libc::O_CREAT) || has(libc::O_TRUNC)) {
        return Vec::new();
    }
    let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
    let path = locate(!is_exclusive && !has(libc::O_NOFOLLOW));
    let exists = || path.as_ref().map_or(true, |path| path.symlink_metadata().is_ok());
    let (action, need) = match (writes, has(libc::O_CREAT)) {
        _ if has(libc::O_TMPFILE) => (Action::Write, Need::Writable),
        _ if is_exclusive => (Action::Write, Need::FreeName),
        (true, true) => (Action::Write, Need::WritableOrNew),
        (true, false) => (Action::Write, Need::WritableFile),
        (false, true) if !exists() => (Action::Write, Need::FreeName),
        _ if has(libc::O_TRUNC) => (Action::Truncate, Need::WritableFile),
        // Reading a file that was to be created only if missing, as `flock` does.
        _ => return Vec::new(),
    };
    vec![Touch { action, need, path }]
}

fn openat2(locator: &Locator) -> Vec<Touch> {
    let caller = locator.caller;
    // `struct open_how`: flags, mode and resolve, each 64 bits wide.
    let [flags, _, _, _, resolve, _] = match caller.words(2) {
        Ok(how) => how,
        Err(why) => {
            return vec![Touch {
                action: Action::Write,
                need: Need::WritableOrNew,
                path: Err(why),
            }];
        }
    };
    open(flags, |follow| {
        if resolve as u64 & libc::RESOLVE_IN_ROOT == 0 {
            return locator.file(Place::At(0), follow, false);
        }
        locator.path_within(caller.int(0), &caller.path(1)?, follow)
    })
}

/// Binding a Unix socket to a path creates a file.
fn bind(locator: &Locator) -> Option<Touch> {
    let path = sockets::address(locator, 1, false)?.ok().filter(|name| !is_abstract(name))?;
    Some(Touch { action: Action::Create, need: Need::FreeName, path: Ok(path) })
}

fn link(locator: &Locator, from: Place, to: Place, flags: i32) -> Vec<Touch> {
    let source =
        locator.file(from, flags & libc::AT_SYMLINK_FOLLOW != 0, flags & libc::AT_EMPTY_PATH != 0);
    // The kernel never links a folder.
    if source.as_ref().is_ok_and(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())) {
        return Vec::new();
    }
    vec![
        Touch { action: Action::Link, need: Need::OwnedOrWritable, path: source },
        Touch { action: Action::Link, need: Need::FreeName, path: locator.entry(to) },
    ]
}

fn metadata(locator: &Locator, action: Action, place: Place, links: Links) -> Touch {
    let caller = locator.caller;
    let flags = match links {
        Links::Follow => 0,
        Links::Keep => libc::AT_SYMLINK_NOFOLLOW,
        Links::ByFlags(argument) => caller.int(argument),
    };
    // A null path means the descriptor itself, which is how `futimens` is spelled.
    let path = match place {
        Place::At(folder) if caller.pointer(folder + 1) == 0 => {
            locator.descriptor(caller.int(folder))
        }
        _ => locator.file(
            place,
            flags & libc::AT_SYMLINK_NOFOLLOW == 0,
            flags & libc::AT_EMPTY_PATH != 0,
        ),
    };
    let need = match action {
        Action::Chown if caller.int(place.next()) != -1 => {
            Need::OwnedBy(caller.int(place.next()) as u32)
        }
        Action::Times if caller.pointer(place.next()) == 0 => Need::OwnedOrWritable,
        Action::Xattr => Need::OwnedOrWritable,
        _ => Need::Owned,
    };
    Touch { action, need, path }
}

impl Locator<'_> {
    /// The file that a call works on. `may_be_empty` lets an empty path mean the descriptor.
    fn file(&self, place: Place, follow: bool, may_be_empty: bool) -> Result<PathBuf, Unresolved> {
        let (fd, path) = self.arguments(place)?;
        match path.as_os_str().as_bytes() {
            b"" if may_be_empty || matches!(place, Place::Descriptor) => self.descriptor(fd),
            b"" => Err(Unresolved::Fails(Errno::ENOENT)),
            // A trailing slash follows a link, whatever the flags say.
            name => self.path(fd, &path, follow || name.ends_with(b"/") || name.ends_with(b"/.")),
        }
    }

    /// The name that a call adds to a folder or takes from it.
    fn entry(&self, place: Place) -> Result<PathBuf, Unresolved> {
        let (fd, path) = self.arguments(place)?;
        if names_an_entry(&path) { self.path(fd, &path, false) } else { Err(Unresolved::Nameless) }
    }

    fn arguments(&self, place: Place) -> Result<(i32, PathBuf), Unresolved> {
        Ok(match place {
            Place::Path(path) => (libc::AT_FDCWD, self.caller.path(path)?),
            Place::At(folder) => (self.caller.int(folder), self.caller.path(folder + 1)?),
            Place::Descriptor => (self.caller.int(0), PathBuf::new()),
        })
    }
}

/// The kernel never creates, removes or renames `.`, `..` or `/`.
fn names_an_entry(path: &Path) -> bool {
    let mut names = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
    !matches!(names.find(|name| !name.is_empty()), None | Some(b"." | b".."))
}
