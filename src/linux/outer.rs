//! Asks the fence that this process is already inside.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::unistd::{AccessFlags, access, geteuid};

use super::calls::Question;
use super::{landlock, os};
use crate::policy::Explanation;

pub fn is_supervised() -> bool {
    os::ask_supervisor(Question::Explain, c"", &mut []) == Ok(1)
}

/// The running supervisor's verdict on a resolved path, if there is a supervisor.
pub fn ask_running_fence(path: &Path) -> Option<Explanation> {
    let mut answer = vec![0; 64 * 1024];
    let path = CString::new(path.as_os_str().as_bytes()).ok()?;
    let length = os::ask_supervisor(Question::Explain, &path, &mut answer).ok()?;
    serde_json::from_slice(answer.get(..length)?).ok()
}

/// Whether a supervisor is recording this process, and has started a new record.
pub fn ask_for_new_record(label: Option<&str>) -> bool {
    let label = CString::new(label.unwrap_or_default().replace('\0', " ")).unwrap_or_default();
    os::ask_supervisor(Question::NewRecord, &label, &mut []).is_ok()
}

/// Whether a refused line had a pass. `None` if there is no supervisor to look.
pub fn present_pass(id: &str, line: &str) -> Option<bool> {
    let text = CString::new(format!("{id} {line}").replace('\0', " ")).ok()?;
    os::ask_supervisor(Question::Pass, &text, &mut []).ok().map(|result| result == 1)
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
