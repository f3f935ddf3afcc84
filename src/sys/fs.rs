//! File access for trees that the command can change at any moment.
//!
//! Any file may be a FIFO or a link to `/dev/zero`, and any folder may be swapped for a link. So
//! opens never wait, reads have a bound, and a path that was judged is opened without following
//! links.

use std::ffi::OsStr;
use std::fs::{File, Metadata};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AtFlags, OFlag, open, openat, renameat};
use nix::sys::stat::{FchmodatFlags, Mode, fchmod, fchmodat, fstatat, mkdirat};
use nix::unistd::{UnlinkatFlags, unlinkat};

#[cfg(target_os = "linux")]
pub const SEARCH: OFlag = OFlag::O_PATH.union(OFlag::O_CLOEXEC);
#[cfg(not(target_os = "linux"))]
pub const SEARCH: OFlag = OFlag::O_SEARCH.union(OFlag::O_CLOEXEC);
const NEVER_WAIT: OFlag = OFlag::O_NONBLOCK.union(OFlag::O_NOCTTY).union(OFlag::O_CLOEXEC);

/// An open folder. Names are looked up in it, wherever it is moved.
pub struct Dir(OwnedFd);

impl Dir {
    /// Opens an absolute path, and fails if a link is on the way.
    pub fn open(path: &Path) -> io::Result<Self> {
        Ok(Self(open_no_links(path, SEARCH | OFlag::O_DIRECTORY)?))
    }

    /// The same, making the folders that are missing.
    pub fn create(path: &Path, permissions: u32) -> io::Result<Self> {
        Ok(Self(descend(path, Some(mode(permissions)))?))
    }

    /// The folder that holds `path`, and its name there.
    pub fn holding(path: &Path) -> io::Result<(Self, &OsStr)> {
        let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
        Ok((Self::open(folder)?, name))
    }

    /// Replaces a file in one step. A link in its place is replaced, not followed.
    ///
    /// An earlier file keeps its permissions, and a new one gets `permissions` less the umask.
    pub fn replace(&self, name: &OsStr, contents: &[u8], permissions: u32) -> io::Result<()> {
        let draft = format!(".fenced-{}", random_word());
        let flags = OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL | OFlag::O_CLOEXEC;
        let mut file = File::from(openat(self, &*draft, flags, mode(permissions))?);
        let mut finish = || {
            if let Ok(earlier) = fstatat(self, name, AtFlags::AT_SYMLINK_NOFOLLOW)
                && earlier.st_mode & libc::S_IFMT == libc::S_IFREG
            {
                fchmod(&file, Mode::from_bits_truncate(earlier.st_mode))?;
            }
            file.write_all(contents)?;
            Ok(renameat(self, &*draft, self, name)?)
        };
        finish().inspect_err(|_| _ = unlinkat(self, &*draft, UnlinkatFlags::NoRemoveDir))
    }
}

impl AsFd for Dir {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// `Dir::replace`, for a folder of the user's own, which may be reached through links.
pub fn replace(path: &Path, contents: &[u8], permissions: u32) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(Errno::EINVAL)?;
    Dir(open(folder, SEARCH | OFlag::O_DIRECTORY, Mode::empty())?).replace(
        name,
        contents,
        permissions,
    )
}

/// Opens an absolute path, and fails if any part of it is a link.
pub fn open_no_links(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    let flags = flags | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    match super::os::open_no_links(path, flags) {
        // Some sandboxes refuse the call that does it in one step.
        Err(Errno::ENOSYS | Errno::EPERM) => {}
        opened => return opened,
    }
    let folder = descend(path.parent().unwrap_or(path), None)?;
    openat(folder, path.file_name().unwrap_or(".".as_ref()), flags, Mode::empty())
}

/// Opens a regular file at an absolute path that has no link in it.
pub fn open_file(path: &Path, access: OFlag) -> io::Result<File> {
    Ok(regular(open_no_links(path, access | NEVER_WAIT)?)?.0)
}

/// The same for reading, with what `fstat` says about the file.
pub fn open_file_with_metadata(path: &Path) -> io::Result<(File, Metadata)> {
    regular(open_no_links(path, NEVER_WAIT)?)
}

/// Reads such a file, if it has at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_all(open_no_links(path, NEVER_WAIT)?, limit)
}

/// The same, following links. For settings, which people keep behind links.
pub fn read_linked(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    read_all(open(path, NEVER_WAIT, Mode::empty())?, limit)
}

fn read_all(opened: OwnedFd, limit: u64) -> io::Result<Vec<u8>> {
    let (file, found) = regular(opened)?;
    let length = found.len();
    if length > limit {
        let why = format!("it is larger than {} MB", limit >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, why));
    }
    let mut bytes = Vec::with_capacity(length as usize);
    file.take(limit).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn regular(opened: OwnedFd) -> io::Result<(File, Metadata)> {
    let file = File::from(opened);
    match file.metadata()? {
        found if found.is_file() => Ok((file, found)),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn descend(path: &Path, create: Option<Mode>) -> nix::Result<OwnedFd> {
    let flags = SEARCH | OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW;
    let mut folder = open("/", flags, Mode::empty())?;
    for name in path.strip_prefix("/").map_err(|_| Errno::EINVAL)? {
        folder = match (openat(&folder, name, flags, Mode::empty()), create) {
            (Err(Errno::ENOENT), Some(mode)) => match mkdirat(&folder, name, mode) {
                Ok(()) | Err(Errno::EEXIST) => openat(&folder, name, flags, Mode::empty())?,
                Err(errno) => return Err(errno),
            },
            (opened, _) => opened?,
        };
    }
    Ok(folder)
}

/// Removes a tree at a resolved path, even where a tool such as Go has left read-only folders.
pub fn remove_tree(top: &Path) -> io::Result<()> {
    if std::fs::remove_dir_all(top).is_ok() {
        return Ok(());
    }
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        if let Ok((above, name)) = Dir::holding(&folder)
            && folder.symlink_metadata().is_ok_and(|found| found.is_dir())
        {
            let _ = fchmodat(above, name, Mode::S_IRWXU, FchmodatFlags::NoFollowSymlink);
            pending.extend(folder.read_dir().into_iter().flatten().flatten().map(|at| at.path()));
        }
    }
    std::fs::remove_dir_all(top)
}

/// What an ordinary user can still write to the filesystem of `path`, in bytes.
pub fn free_space(path: &Path) -> Option<u64> {
    let found = nix::sys::statvfs::statvfs(path).ok().filter(|found| found.blocks() > 0)?;
    // The counts have 32 bits on macOS.
    #[allow(clippy::useless_conversion)]
    Some(u64::from(found.blocks_available()).saturating_mul(found.fragment_size()))
}

/// The process that holds a POSIX lock on any part of the file, as SQLite's connections do.
pub fn lock_holder(file: &File) -> Option<i32> {
    // SAFETY: the structure holds only integers, and zeroes mean the whole file.
    let mut lock: libc::flock = unsafe { std::mem::zeroed() };
    lock.l_type = libc::F_WRLCK as _;
    let free: libc::c_short = libc::F_UNLCK as _;
    nix::fcntl::fcntl(file, nix::fcntl::FcntlArg::F_GETLK(&mut lock)).ok()?;
    (lock.l_type != free).then_some(lock.l_pid)
}

pub fn mode(bits: u32) -> Mode {
    Mode::from_bits_truncate(bits as libc::mode_t)
}

/// Twelve hex digits from the OS's randomness, which seeds every `RandomState`.
pub fn random_word() -> String {
    format!("{:012x}", RandomState::new().hash_one(0) >> 16)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn nothing_is_reached_through_a_link_and_no_read_waits_or_grows() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        Dir::create(&top.join("a/b"), 0o700).unwrap().replace("f".as_ref(), b"12", 0o600).unwrap();
        symlink("a", top.join("link")).unwrap();
        symlink("/dev/zero", top.join("zero")).unwrap();
        nix::unistd::mkfifo(&top.join("fifo"), Mode::S_IRWXU).unwrap();

        assert_eq!(read(&top.join("a/b/f"), 2).unwrap(), b"12");
        assert_eq!(read_linked(&top.join("link/b/f"), 2).unwrap(), b"12");
        assert!(read(&top.join("a/b/f"), 1).is_err() && read(&top.join("link/b/f"), 2).is_err());
        assert!(descend(&top.join("link/b"), None).is_err());
        assert!(Dir::create(&top.join("link/c"), 0o700).is_err() && !top.join("a/c").exists());
        for name in ["zero", "fifo", "a"] {
            assert!(read_linked(&top.join(name), 1 << 20).is_err(), "{name}");
        }
    }
}
