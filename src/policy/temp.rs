//! Which temp folders the command may write.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::paths::is_below;
use super::{Grant, Host, Policy, Reach, Source, TempMode};
use crate::error::{Context, Result};

const SHARED: [&str; 2] = ["/tmp", "/var/tmp"];
/// POSIX semaphores live here whatever TMPDIR says, so every mode has it.
const SHARED_MEMORY: &str = "/dev/shm";

pub struct Temp {
    pub grants: Vec<Grant>,
    /// The folder that becomes the command's TMPDIR, unless temp is shared.
    pub own: Option<PathBuf>,
}

pub fn choose(mode: TempMode, root: &Path, host: &Host, notes: &mut Vec<String>) -> Result<Temp> {
    let existing = |path: &Path| host.resolve(path).ok().filter(|found| found.is_dir());
    let mut folders: Vec<PathBuf> = existing(SHARED_MEMORY.as_ref()).into_iter().collect();
    let own = match mode {
        TempMode::Shared => None,
        TempMode::Private => Some(private_name(host)?),
    };
    if own.is_none() {
        folders.extend(SHARED.iter().filter_map(|path| existing(path.as_ref())));
        match host.variable("TMPDIR").and_then(|named| existing(named.as_ref())) {
            Some(named) if folders.contains(&named) || named == root => {}
            Some(named) if host.covers_home(&named) && !is_shared(&named, &folders, host) => {
                notes.push(format!("TMPDIR is {}, which is too wide to grant", named.display()));
            }
            named => folders.extend(named),
        }
    }
    let grants = folders.into_iter().chain(own.clone()).map(|path| grant(path, root, host));
    Ok(Temp { grants: grants.collect(), own })
}

/// A TMPDIR inside temp that holds a throwaway home is still temp.
fn is_shared(named: &Path, temp: &[PathBuf], host: &Host) -> bool {
    host.home.as_deref() != Some(named) && temp.iter().any(|folder| is_below(named, folder))
}

/// The entries of temp that hold the root or home are left out: their siblings are not scratch.
fn grant(folder: PathBuf, root: &Path, host: &Host) -> Grant {
    let holder = |held: &Path| Some(folder.join(held.strip_prefix(&folder).ok()?.iter().next()?));
    let mut except: Vec<_> = [Some(root), host.home.as_deref()]
        .into_iter()
        .filter_map(|held| holder(held?))
        .filter(|entry| entry != root)
        .collect();
    except.dedup();
    Grant { except, ..Grant::new(folder, Reach::Tree, Source::Temp) }
}

/// Short, because socket paths are, and unguessable, because the parent is shared.
fn private_name(host: &Host) -> Result<PathBuf> {
    let parent = host.path_variable("TMPDIR").filter(|named| named.is_dir());
    let parent = parent.map_or_else(|| Path::new("/tmp").canonicalize(), Ok);
    Ok(parent.context("cannot find /tmp")?.join(format!("fenced-{}", super::random_word())))
}

impl Policy {
    /// To be called once no fenced process is left.
    pub fn remove_private_temp(&self) {
        if let Some(folder) = self.own_temp.as_ref().filter(|_| self.temp == TempMode::Private)
            && std::fs::remove_dir_all(folder).is_err()
        {
            unlock_folders(folder);
            let _ = std::fs::remove_dir_all(folder);
        }
    }
}

/// Some tools, Go among them, leave read-only folders behind.
fn unlock_folders(top: &Path) {
    let mut pending = vec![top.to_owned()];
    while let Some(folder) = pending.pop() {
        if folder.symlink_metadata().is_ok_and(|found| found.is_dir()) {
            let _ = std::fs::set_permissions(&folder, Permissions::from_mode(0o700));
            pending.extend(
                folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()),
            );
        }
    }
}
