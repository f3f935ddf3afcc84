//! Compares resolved paths by their bytes, which is much quicker than by components.

use std::path::Path;

/// Whether `path` is `folder` or lies in it.
pub fn is_within(path: &Path, folder: &Path) -> bool {
    let [path, folder] = [path, folder].map(|path| path.as_os_str().as_encoded_bytes());
    let ends_name = matches!(path.get(folder.len()), None | Some(b'/')) || folder == b"/";
    ends_name && path.starts_with(folder)
}

pub fn is_below(path: &Path, folder: &Path) -> bool {
    path.as_os_str().len() > folder.as_os_str().len() && is_within(path, folder)
}

/// Whether one of the two is, or lies in, the other.
pub fn overlap(one: &Path, other: &Path) -> bool {
    let is_longer = one.as_os_str().len() > other.as_os_str().len();
    let (long, short) = if is_longer { (one, other) } else { (other, one) };
    // Each call is compared with every protection. They all start alike, so the last byte is tried first.
    let [whole, start] = [long, short].map(|path| path.as_os_str().as_encoded_bytes());
    whole[..start.len()].last() == start.last() && is_within(long, short)
}
