//! Lets an installer write a protected file again with the content that it already has.
//!
//! What will be written is not known when the file is opened. So the installer gets a scratch file,
//! the real one stays as it is, and a difference between the two is a block as soon as it is seen: at the
//! next supervised call. From then on the installer's calls on that file fail.
//!
//! A missing hook is installed the same way, if what git-lfs writes turns out to be its stock script.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::fence::dispatch::Dispatch;
use crate::fence::events::{Block, Target};
use crate::rules::{Action, Protection, Rule, lfs};
use crate::sys::fs::Dir;
use crate::sys::linux::proc;

const LARGEST: u64 = 1 << 20;
const LARGEST_STOCK_HOOK: usize = 1024;

#[derive(Default)]
pub struct Reinstalls {
    pending: Mutex<BTreeMap<PathBuf, Reinstall>>,
    /// Spares most runs the lock, on every call.
    has_begun: AtomicBool,
    refused: Mutex<BTreeSet<PathBuf>>,
}

struct Reinstall {
    program: OsString,
    /// What the program has written. `None` if it has only deleted the file.
    scratch: Option<File>,
    present: Vec<u8>,
}

/// Whether the caller, or a process above it in the fence, is one that reinstalls this.
pub fn is_by_installer(protection: &Protection, path: &Path, process: i32, removes: bool) -> bool {
    let names = if removes { protection.deleted_first_by } else { protection.reinstalled_by };
    let is_installer = |pid: &i32| {
        let name = proc::program(*pid);
        names.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
    if !removes && !names.is_empty() && lfs::is_hook_name(path) && path.symlink_metadata().is_err()
    {
        return proc::program(process) == "git-lfs";
    }
    !names.is_empty()
        && path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() <= LARGEST)
        && (proc::lineage(process).iter().any(is_installer) || is_copying_alike(path, process))
}

/// `cp` has its source open by then.
fn is_copying_alike(path: &Path, process: i32) -> bool {
    let Ok(present) = crate::sys::fs::read(path, LARGEST) else { return false };
    let mut links =
        proc::numbered_entries(format!("/proc/{process}/fd")).filter(|&fd| fd > 2).take(8);
    links.any(|fd| {
        let source = format!("/proc/{process}/fd/{fd}");
        !present.is_empty()
            && crate::sys::fs::read_linked(source.as_ref(), LARGEST)
                .is_ok_and(|bytes| bytes == present)
    })
}

impl Reinstalls {
    /// Returns the scratch file, unless the call `removes`.
    pub fn begin(
        &self,
        path: PathBuf,
        program: OsString,
        removes: bool,
    ) -> nix::Result<Option<File>> {
        let make = || memfd_create("hook", MFdFlags::MFD_CLOEXEC).map(File::from);
        let scratch = (!removes).then(make).transpose()?;
        let own = scratch.as_ref().and_then(|file| file.try_clone().ok());
        let present = crate::sys::fs::read(&path, LARGEST).unwrap_or_default();
        lock(&self.pending).insert(path, Reinstall { program, scratch: own, present });
        self.has_begun.store(true, SeqCst);
        Ok(scratch)
    }

    /// Whether an installer has tried to give this file another content.
    pub fn has_refused(&self, path: &Path) -> bool {
        lock(&self.refused).contains(path)
    }

    /// Reports the files whose new content differs, whatever is still to be written.
    pub fn report_differences(&self, dispatch: &Dispatch) {
        if self.has_begun.load(SeqCst) {
            let differs =
                |at: &Reinstall| at.written().is_some_and(|new| !at.present.starts_with(&new));
            self.report(dispatch, differs);
        }
    }

    /// For when the installers have finished: a file that is deleted or cut short differs too.
    pub fn report_all(&self, dispatch: &Dispatch) {
        self.report(dispatch, |at| at.written().as_ref() != Some(&at.present));
        lock(&self.pending).clear();
        lock(&self.refused).clear();
    }

    fn report(&self, dispatch: &Dispatch, differs: impl Fn(&Reinstall) -> bool) {
        lock(&self.pending).retain(|path, reinstall| !reinstall.install_stock_hook(path));
        let found: Vec<_> = lock(&self.pending).extract_if(.., |_, at| differs(at)).collect();
        for (path, Reinstall { program, scratch, .. }) in found {
            lock(&self.refused).insert(path.clone());
            let action = if scratch.is_some() { Action::Write } else { Action::Delete };
            let block =
                Block { action, target: Target::Path(path), rule: Rule::Protected, program };
            dispatch.denied(block, None);
        }
    }
}

impl Reinstall {
    /// Returns whether the scratch file was git-lfs's own hook, which is now in place.
    fn install_stock_hook(&self, path: &Path) -> bool {
        let Some(script) = self
            .written()
            .filter(|script| self.present.is_empty() && lfs::is_stock_hook(path, script))
        else {
            return false;
        };
        path.symlink_metadata().is_err()
            && Dir::holding(path)
                .and_then(|(folder, name)| folder.replace(name, &script, 0o755))
                .is_ok()
    }

    /// As much of the scratch file as a comparison needs.
    fn written(&self) -> Option<Vec<u8>> {
        let mut bytes = vec![0; self.present.len().max(LARGEST_STOCK_HOOK) + 1];
        let length = self.scratch.as_ref()?.read_at(&mut bytes, 0).ok()?;
        bytes.truncate(length);
        Some(bytes)
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}
