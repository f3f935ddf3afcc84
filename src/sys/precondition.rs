//! Predicts whether an operation would have failed anyway, so the fence is not blamed for it.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use super::paths::{is_full_folder, is_shared_folder};

/// What an operation needs of one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precondition {
    /// An existing file that can be written.
    WritableFile,
    /// Such a file, or room for a new one.
    WritableOrNew,
    /// A name that is free, in a writable folder.
    FreeName,
    /// A name that is free or can be replaced.
    ReplaceableName,
    RemovableFile,
    RemovableFolder,
    /// Anything that can be removed from its folder.
    Movable,
    /// Anything that the user can write, a folder too.
    Writable,
    Owned,
    OwnedOrWritable,
    /// Owned, and handed to this user; only root can give a file away.
    OwnedBy(u32),
}

impl Precondition {
    /// The error that `user` would get with no fence. Access is checked as the calling thread.
    pub fn check(self, path: &Path, user: u32) -> Result<(), Errno> {
        let found = path.symlink_metadata().map_err(|error| errno(&error));
        let owns = |file: &Metadata| user == 0 || file.uid() == user;
        let folder = path.parent().unwrap_or(path);
        let file = match (self, found) {
            (Self::WritableOrNew | Self::FreeName | Self::ReplaceableName, Err(Errno::ENOENT)) => {
                return access(folder, AccessFlags::W_OK | AccessFlags::X_OK);
            }
            (_, found) => found?,
        };
        match self {
            Self::FreeName => Err(Errno::EEXIST),
            Self::WritableFile | Self::WritableOrNew | Self::RemovableFile if file.is_dir() => {
                Err(Errno::EISDIR)
            }
            Self::WritableFile | Self::WritableOrNew if file.is_symlink() => Err(Errno::ELOOP),
            Self::WritableFile | Self::WritableOrNew | Self::Writable => {
                access(path, AccessFlags::W_OK)
            }
            Self::RemovableFolder if !file.is_dir() => Err(Errno::ENOTDIR),
            Self::RemovableFile | Self::RemovableFolder | Self::Movable | Self::ReplaceableName => {
                access(folder, AccessFlags::W_OK | AccessFlags::X_OK)?;
                let holder = folder.metadata().map_err(|error| errno(&error))?;
                let may = !is_shared_folder(folder) || owns(&file) || owns(&holder);
                if may { Ok(()) } else { Err(Errno::EPERM) }
            }
            Self::OwnedBy(new) if user != 0 && new != user => Err(Errno::EPERM),
            Self::Owned | Self::OwnedBy(_) | Self::OwnedOrWritable => {
                match access(path, AccessFlags::W_OK) {
                    Err(Errno::EROFS) => Err(Errno::EROFS),
                    _ if owns(&file) => Ok(()),
                    writable if self == Self::OwnedOrWritable => writable,
                    _ => Err(Errno::EPERM),
                }
            }
        }
    }
}

/// What keeps one name from being renamed over another, permissions aside.
pub fn check_replacement(from: &Path, to: &Path) -> Result<(), Errno> {
    let is_folder = |path: &Path| path.symlink_metadata().ok().map(|found| found.is_dir());
    match (is_folder(from), is_folder(to)) {
        (Some(true), _) if to != from && to.starts_with(from) => Err(Errno::EINVAL),
        (Some(true), Some(true)) if from != to && is_full_folder(to) => Err(Errno::ENOTEMPTY),
        (Some(true), Some(false)) => Err(Errno::ENOTDIR),
        (Some(false), Some(true)) => Err(Errno::EISDIR),
        _ => Ok(()),
    }
}

fn access(path: &Path, wanted: AccessFlags) -> Result<(), Errno> {
    faccessat(AT_FDCWD, path, wanted, AtFlags::AT_EACCESS)
}

fn errno(error: &std::io::Error) -> Errno {
    error.raw_os_error().map_or(Errno::EINVAL, Errno::from_raw)
}
