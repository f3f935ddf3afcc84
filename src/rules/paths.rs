//! Compares resolved paths by their bytes, which is much quicker than by components.

use std::path::Path;

/// Whether `path` is `folder` or lies in it.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let [path, folder] = [path, folder].map(|path| path.as_os_str().as_encoded_bytes());
    // Each call is compared with every protection, and this one byte rules most of them out.
    let ends_name = matches!(path.get(folder.len()), None | Some(b'/')) || folder == b"/";
    ends_name && path.starts_with(folder)
}

pub fn is_below(path: &Path, folder: &Path) -> bool {
    path.as_os_str().len() > folder.as_os_str().len() && is_within(path, folder)
}
