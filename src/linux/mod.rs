//! The Linux back end: Landlock and a seccomp filter, and a supervisor that answers the filter.

mod bpf;
mod calls;
mod fence;
mod filter;
mod landlock;
mod os;
mod outer;
pub mod proc;
mod reading;
mod supervisor;
mod watch;

use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};

pub use fence::NativeFence;
use nix::fcntl::{OFlag, OpenHow, ResolveFlag, openat2};
pub use outer::{ask_for_new_record, ask_running_fence, kernel_allows, present_pass};
pub use proc::{ancestors, working_dir_of};

/// A handle on `path`, or ELOOP if a symlink would have to be followed to reach it.
fn open_without_links(folder: impl AsFd, path: &Path, follow_last: bool) -> nix::Result<OwnedFd> {
    let mut flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    flags.set(OFlag::O_NOFOLLOW, !follow_last);
    openat2(folder, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// What does the enforcing here, for `doctor`.
pub fn mechanism() -> String {
    os::landlock_version()
        .map_or_else(|_| "no Landlock".to_owned(), |version| format!("Landlock {version}"))
}

/// Temp folders besides the usual ones.
pub fn temp_folders() -> Vec<PathBuf> {
    Vec::new()
}
