//! Hides paths the only way that Landlock can: by granting reads on everything beside them.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;

use nix::fcntl::{AT_FDCWD, OFlag, openat};
use nix::sys::stat::Mode;

use crate::policy::Policy;

/// Each entry of each folder above a hidden path, apart from those on the way to one.
///
/// A symlink is left out, since it may lead into what is hidden. Its target has a rule of its own.
pub fn readable(policy: &Policy) -> impl Iterator<Item = OwnedFd> {
    let above: BTreeSet<_> =
        policy.hidden.iter().flat_map(|at| at.value.ancestors().skip(1)).collect();
    above.into_iter().flat_map(move |folder| {
        let opened = super::open_without_links(AT_FDCWD, folder, true);
        folder.read_dir().into_iter().flatten().flatten().filter_map(move |entry| {
            let path = entry.path();
            if policy.hiding(&path).is_some()
                || policy.leads_to_hidden(&path)
                || entry.file_type().ok()?.is_symlink()
            {
                return None;
            }
            let flags = OFlag::O_PATH | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
            openat(opened.as_ref().ok()?, &*entry.file_name(), flags, Mode::empty()).ok()
        })
    })
}
