//! What the machine has left, in the same terms on each system.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::statvfs::statvfs;

/// In bytes, processes or files.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    pub free: u64,
    pub total: u64,
}

/// Reads one level anew at each call.
pub type Gauge = Box<dyn FnMut() -> Option<Level> + Send>;

/// A file that a process has open for writing.
pub struct WrittenFile {
    pub path: PathBuf,
    pub size: FileSize,
}

#[derive(Clone, Copy)]
pub struct FileSize {
    pub device: u64,
    pub inode: u64,
    /// What it takes on the disk, which holes do not.
    pub bytes: u64,
    pub born: Option<std::time::SystemTime>,
    pub is_deleted: bool,
}

impl FileSize {
    pub fn of(found: &std::fs::Metadata) -> Self {
        Self {
            device: found.dev(),
            inode: found.ino(),
            bytes: found.blocks() * 512,
            born: found.created().ok(),
            is_deleted: found.nlink() == 0,
        }
    }
}

/// The bytes and the files that an ordinary user can still add to the filesystem at `path`.
// The fields are narrower on macOS.
#[allow(clippy::useless_conversion)]
pub fn disk_levels(path: &Path) -> Option<[Level; 2]> {
    let found = statvfs(path).ok()?;
    let bytes = |blocks| u64::from(blocks).saturating_mul(u64::from(found.fragment_size()));
    Some([
        Level { free: bytes(found.blocks_available()), total: bytes(found.blocks()) },
        Level { free: u64::from(found.files_available()), total: u64::from(found.files()) },
    ])
}
