//! Folders that are made for one run, and removed when `RunFolders` is dropped.

use std::fs::File;
use std::path::{Path, PathBuf};

use crate::sys::fs::{Dir, remove_tree};
use crate::sys::thread::Broker;

#[derive(Default)]
pub struct RunFolders {
    /// The run's own temp folder, which is removed with all its contents.
    private_temp: Option<PathBuf>,
    /// Grants that were missing, parents first. Each is removed only if it has stayed empty.
    made: Vec<PathBuf>,
    /// A shared lock on each empty grant keeps another run from removing the folder while this run uses it.
    locks: Vec<File>,
    /// Removes the folders. The monitor can empty a folder, but lacks the right on the parent to remove it.
    rmdir: Option<Broker<(), ()>>,
}

impl RunFolders {
    pub fn new<'a>(
        private_temp: Option<PathBuf>,
        made: Vec<PathBuf>,
        empty: impl Iterator<Item = &'a Path>,
    ) -> Self {
        let locks = empty
            .filter_map(|folder| File::open(folder).ok().filter(|at| at.try_lock_shared().is_ok()));
        Self { private_temp, made, locks: locks.collect(), rmdir: None }
    }

    pub(super) fn start_broker(&mut self) -> std::io::Result<()> {
        let folders: Vec<_> = self.made.iter().rev().chain(&self.private_temp).cloned().collect();
        if !folders.is_empty() {
            self.rmdir = Some(Broker::start(move |()| {
                folders.iter().for_each(|at| _ = remove_if_unused(at))
            })?);
        }
        Ok(())
    }
}

impl Drop for RunFolders {
    fn drop(&mut self) {
        self.locks.clear();
        self.private_temp.iter().for_each(|folder| drop(remove_tree(folder)));
        self.rmdir.iter().for_each(|rmdir| _ = rmdir.call(()));
    }
}

fn remove_if_unused(folder: &Path) -> std::io::Result<()> {
    let lock = File::from(crate::sys::fs::open_no_links(folder, nix::fcntl::OFlag::O_DIRECTORY)?);
    if matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
        return Ok(());
    }
    let (above, name) = Dir::holding(folder)?;
    Ok(nix::unistd::unlinkat(above, name, nix::unistd::UnlinkatFlags::RemoveDir)?)
}
