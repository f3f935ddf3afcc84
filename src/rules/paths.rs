//! Compares resolved paths by their bytes, which is much quicker than by components.

use std::path::Path;

/// Whether `path` is `folder` or lies in it.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let folder = folder.as_os_str().as_encoded_bytes();
    match path.as_os_str().as_encoded_bytes().strip_prefix(folder) {
        Some(rest) => matches!(rest.first(), None | Some(b'/')) || folder == b"/",
        None => false,
    }
}

pub fn is_below(path: &Path, folder: &Path) -> bool {
    path.as_os_str().len() > folder.as_os_str().len() && is_within(path, folder)
}
