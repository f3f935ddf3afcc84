//! Puts back the files of a CI runner that a race has changed. The runner reads them only after the step.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::config::Policy;
use crate::rules::{Extent, Source};
use crate::sys::fs::{self, Dir};

const LARGEST: u64 = 32 << 20;

/// Each file, with its mode and content.
pub struct RunnerFiles(Vec<(PathBuf, u32, Vec<u8>)>);

impl RunnerFiles {
    pub fn keep(policy: &Policy) -> Self {
        let mut files = Vec::new();
        for protection in policy
            .rules
            .protections
            .iter()
            .filter(|at| at.source == Source::Runner && matches!(at.extent, Extent::Everything))
        {
            let inside = protection
                .path
                .read_dir()
                .into_iter()
                .flatten()
                .flatten()
                .map(|entry| entry.path());
            // The other folders are tools that an action has unpacked.
            let is_runners = protection
                .path
                .file_name()
                .is_some_and(|name| name.as_encoded_bytes().starts_with(b"_"));
            let paths = inside.take_while(|_| is_runners).chain([protection.path.clone()]);
            let paths = paths.filter(|path| !protection.except.contains(path));
            files.extend(
                paths.filter_map(|path| read(&path).map(|(mode, bytes)| (path, mode, bytes))),
            );
        }
        Self(if policy.rules.is_audit { Vec::new() } else { files })
    }

    /// Returns each file that had changed, and whether it is back.
    pub fn put_back(&self) -> Vec<(&Path, bool)> {
        let changed = self.0.iter().filter(|(path, mode, bytes)| {
            read(path).is_none_or(|now| (now.0, &now.1) != (*mode, bytes))
        });
        changed.map(|(path, mode, bytes)| (&**path, write(path, *mode, bytes).is_some())).collect()
    }
}

fn read(path: &Path) -> Option<(u32, Vec<u8>)> {
    Some((path.symlink_metadata().ok()?.mode() & 0o777, fs::read(path, LARGEST).ok()?))
}

/// Anything may have taken the place of the file, or of its folder.
fn write(path: &Path, mode: u32, bytes: &[u8]) -> Option<()> {
    let folder = path.parent()?;
    if folder.symlink_metadata().is_ok_and(|found| !found.is_dir()) {
        std::fs::remove_file(folder).ok()?;
    } else if path.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        fs::remove_tree(path).ok()?;
    }
    let folder = Dir::create(folder, 0o755).ok()?;
    let _ = nix::sys::stat::fchmodat(
        &folder,
        ".",
        fs::mode(0o755),
        nix::sys::stat::FchmodatFlags::FollowSymlink,
    );
    folder.replace(path.file_name()?, bytes, mode).ok()
}
