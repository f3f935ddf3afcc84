//! Resolves paths the way the kernel does.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;

pub const MOST_LINKS: u32 = 40;

/// A resolved path in the case that the disk has it in. macOS's volumes mostly ignore case, so
/// without this two spellings of one path would not compare equal.
pub fn as_stored(path: PathBuf) -> PathBuf {
    if !cfg!(target_os = "macos") {
        return path;
    }
    let respelled = |above: &Path| {
        Some(above.canonicalize().ok()?.iter().chain(path.strip_prefix(above).ok()?).collect())
    };
    path.ancestors().find_map(respelled).unwrap_or(path)
}

/// The folder and name of a resolved path, without the cost of parsing it.
pub fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    if bytes.len() < 2 {
        return None;
    }
    let slash = bytes.iter().rposition(|&byte| byte == b'/')?;
    Some((
        OsStr::from_bytes(&bytes[..slash.max(1)]).as_ref(),
        OsStr::from_bytes(&bytes[slash + 1..]),
    ))
}

pub fn parent(path: &Path) -> Option<&Path> {
    Some(split(path)?.0)
}

/// A sticky folder such as /tmp, in which anybody may have left anything.
pub fn is_shared_folder(path: &Path) -> bool {
    path.metadata().is_ok_and(|found| found.mode() & 0o1000 != 0)
}

/// A guess from the name alone, for a path that does not exist.
pub fn looks_like_file(path: &Path) -> bool {
    path.extension().is_some() || path.as_os_str().as_bytes().ends_with(b"rc")
}

pub fn is_full_folder(path: &Path) -> bool {
    path.read_dir().is_ok_and(|mut entries| entries.next().is_some())
}

/// Spares the lookups of many names in one folder that does not exist. The names have to come one after the other.
#[derive(Default)]
pub struct MissingFolder(PathBuf, bool);

impl MissingFolder {
    /// Whether the folder of `path` is known to be missing, with no link on the way from `top`, which is resolved.
    pub fn holds(&mut self, path: &Path, top: &Path) -> bool {
        let is_in_top =
            |folder: &&Path| parent(folder).map(Path::as_os_str) == Some(top.as_os_str());
        let Some(folder) = parent(path).filter(is_in_top) else { return false };
        if self.0.as_os_str() != folder.as_os_str() {
            let is_missing = folder
                .symlink_metadata()
                .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound);
            *self = Self(folder.to_owned(), is_missing);
        }
        self.1 && !path.as_os_str().as_bytes().ends_with(b"/..")
    }
}

/// Where a path is looked up from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    /// The resolved folder that a relative path starts in.
    folder: &'a Path,
}

impl<'a> Origin<'a> {
    pub fn at(folder: &'a Path) -> Self {
        Self { folder }
    }

    /// Resolves every symlink in `path`. Names that do not exist yet are kept.
    pub fn resolve(self, path: &Path) -> Result<PathBuf, Errno> {
        self.walk(path, true, |_, target| Ok(target))
    }

    /// Like `resolve`, but `on_link` sees each symlink with its target, and says where it leads.
    pub fn walk<E: From<Errno>>(
        self,
        path: &Path,
        follow_last: bool,
        mut on_link: impl FnMut(&Path, PathBuf) -> Result<PathBuf, E>,
    ) -> Result<PathBuf, E> {
        let mut resolved = self.folder.to_owned();
        let mut pending = Vec::new();
        push_steps(&mut pending, path);
        let mut links = 0;
        let mut missing = None;
        while let Some(step) = pending.pop() {
            let name = match (step, missing) {
                (PathStep::Down(name), _) => name,
                (_, Some(error)) => return Err(E::from(error)),
                (PathStep::Top, None) => {
                    resolved = "/".into();
                    continue;
                }
                (PathStep::Up, None) => {
                    resolved.pop();
                    continue;
                }
            };
            resolved.push(name);
            if missing.is_some() || (pending.is_empty() && !follow_last) {
                continue;
            }
            match nix::fcntl::readlink(&resolved) {
                Ok(_) if links == MOST_LINKS => return Err(Errno::ELOOP.into()),
                Ok(target) => {
                    links += 1;
                    push_steps(&mut pending, &on_link(&resolved, target.into())?);
                    resolved.pop();
                }
                Err(Errno::EINVAL) => {}
                Err(error @ (Errno::ENOENT | Errno::ENOTDIR)) => missing = Some(error),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(resolved)
    }
}

pub enum PathStep {
    Top,
    Up,
    Down(OsString),
}

/// Adds the steps of `path` to a stack, so that the first is on top.
pub fn push_steps(pending: &mut Vec<PathStep>, path: &Path) {
    pending.extend(path.components().rev().filter_map(|component| match component {
        Component::RootDir => Some(PathStep::Top),
        Component::ParentDir => Some(PathStep::Up),
        Component::Normal(name) => Some(PathStep::Down(name.to_owned())),
        Component::CurDir | Component::Prefix(_) => None,
    }));
}

/// False where the filesystem does not note when a file was made.
pub fn is_born_after(path: &Path, moment: std::time::SystemTime) -> bool {
    path.symlink_metadata().and_then(|found| found.created()).is_ok_and(|born| born > moment)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn resolving_follows_links_before_dots_and_keeps_missing_names() {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap();
        std::fs::create_dir_all(top.join("a/b")).unwrap();
        symlink("a/b", top.join("link")).unwrap();
        symlink("link/new", top.join("dangling")).unwrap();
        symlink("loop", top.join("loop")).unwrap();
        let resolve = |path: &str| Origin::at(&top).resolve(path.as_ref());
        assert_eq!(resolve("link/../x/y"), Ok(top.join("a/x/y")));
        assert_eq!(resolve("dangling"), Ok(top.join("a/b/new")));
        assert_eq!(resolve("missing/../a"), Err(Errno::ENOENT));
        assert_eq!(resolve("loop"), Err(Errno::ELOOP));
    }
}
