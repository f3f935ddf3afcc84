//! Lets an installer write a protected file again with the content that it already has.
//!
//! What will be written is not known when the file is opened. So the installer gets a scratch file,
//! the real one stays as it is, and a difference between the two is reported as a block afterwards.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use nix::sys::memfd::{MFdFlags, memfd_create};

use crate::fence::dispatch::Dispatch;
use crate::fence::events::{Block, Target};
use crate::rules::{Action, Protection, Rule};
use crate::sys::linux::proc;

const LARGEST: u64 = 1 << 20;

/// By path: the program, and what it has written. `None` if it has only deleted the file.
#[derive(Default)]
pub struct Reinstalls(Mutex<BTreeMap<PathBuf, (OsString, Option<File>)>>);

/// Whether the caller, or a process above it in the fence, is one that reinstalls this.
pub fn is_by_installer(protection: &Protection, path: &Path, process: i32, removes: bool) -> bool {
    let names = if removes { protection.deleted_first_by } else { protection.reinstalled_by };
    let is_installer = |pid: &i32| {
        let name = proc::program(*pid);
        names.iter().any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
    };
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
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(path, (program, own));
        Ok(scratch)
    }

    pub fn report(&self, dispatch: &Dispatch) {
        let all = std::mem::take(&mut *self.0.lock().unwrap_or_else(PoisonError::into_inner));
        for (path, (program, scratch)) in all {
            let present = crate::sys::fs::read(&path, LARGEST).unwrap_or_default();
            let is_alike = |file: &File| {
                let mut written = vec![0; present.len() + 1];
                file.read_at(&mut written, 0).is_ok_and(|length| written[..length] == present)
            };
            if !scratch.as_ref().is_some_and(is_alike) {
                let action = if scratch.is_some() { Action::Write } else { Action::Delete };
                dispatch.denied(
                    Block { action, target: Target::Path(path), rule: Rule::Protected, program },
                    None,
                );
            }
        }
    }
}
