//! Finds paths that hold or lie in another, so that long lists do not take quadratic time.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::path::Path;

use crate::sys::paths::parent;

/// Bytes are much quicker to compare than paths.
pub struct PathSet<'a>(BTreeSet<&'a [u8]>);

impl<'a> FromIterator<&'a Path> for PathSet<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Path>>(paths: I) -> Self {
        Self(paths.into_iter().map(bytes).collect())
    }
}

impl PathSet<'_> {
    pub fn has(&self, path: &Path) -> bool {
        self.0.contains(bytes(path))
    }

    pub fn has_above(&self, path: &Path) -> bool {
        std::iter::successors(parent(path), |below| parent(below)).any(|above| self.has(above))
    }

    pub fn has_below(&self, folder: &Path) -> bool {
        let start = folder.join("");
        let after = (Bound::Excluded(bytes(&start)), Bound::Unbounded);
        self.0.range::<[u8], _>(after).next().is_some_and(|next| next.starts_with(bytes(&start)))
    }

    pub fn overlaps(&self, path: &Path) -> bool {
        self.has(path) || self.has_above(path) || self.has_below(path)
    }
}

fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_encoded_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_goes_by_whole_names() {
        let set: PathSet = ["/a-b", "/a/b", "/c"].iter().map(Path::new).collect();
        let found = |path: &str| (set.has_above(path.as_ref()), set.has_below(path.as_ref()));
        assert_eq!(found("/"), (false, true));
        assert_eq!(found("/a"), (false, true));
        assert_eq!(found("/a/b"), (false, false));
        assert_eq!(found("/a/bc"), (false, false));
        assert_eq!(found("/c/d"), (true, false));
        let top: PathSet = [Path::new("/")].into_iter().collect();
        assert_eq!(
            ["/", "/a", "/a/b"].map(|path| top.has_above(path.as_ref())),
            [false, true, true]
        );
    }
}
