//! Asks the fence that this process is already inside.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};

use super::{landlock, os};
use crate::policy::Explanation;

pub fn is_supervised() -> bool {
    os::ask_supervisor(None, &mut []) == Ok(1)
}

/// The running supervisor's verdict on a resolved path, if there is a supervisor.
pub fn ask_running_fence(path: &Path) -> Option<Explanation> {
    let mut answer = vec![0; 64 * 1024];
    let length =
        os::ask_supervisor(Some(&CString::new(path.as_os_str().as_bytes()).ok()?), &mut answer)
            .ok()?;
    serde_json::from_slice(answer.get(..length)?).ok()
}

/// Whether Landlock lets this process write a resolved path, where that can be told harmlessly.
pub fn kernel_allows(path: &Path) -> Option<bool> {
    let folder = path.ancestors().find(|above| above.is_dir())?;
    // Anybody else's folder fails the probe for other reasons.
    let is_own = geteuid().is_root()
        || folder.metadata().is_ok_and(|found| found.uid() == geteuid().as_raw());
    if !is_own || access(folder, AccessFlags::W_OK).is_err() {
        return None;
    }
    if landlock::accepts_entries(folder) {
        return Some(true);
    } else if folder == path || !path.exists() {
        return Some(false);
    }
    // One file may have a grant of its own.
    let can_try = path.is_file() && access(path, AccessFlags::W_OK).is_ok();
    can_try.then(|| {
        std::fs::File::options().append(true).custom_flags(libc::O_NONBLOCK).open(path).is_ok()
    })
}
