//! Looks at the tree as it is now, never through a symlink.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::store::{After, Kind, Stamp};

#[derive(Default)]
pub struct Tree {
    folders: HashMap<OsString, Entry>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Entry {
    Possible,
    Impossible,
    Unknown,
}

impl Tree {
    /// What is at `path`. Below a link or a file there is nothing.
    pub fn look(&mut self, path: &Path) -> After {
        match parent(path).map_or(Entry::Possible, |folder| self.entry_in(folder)) {
            Entry::Impossible => After::Seen(None),
            Entry::Unknown => After::Hidden,
            Entry::Possible => match path.symlink_metadata() {
                Ok(found) => After::Seen(Some(Stamp::of(&found))),
                Err(why)
                    if matches!(why.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
                {
                    After::Seen(None)
                }
                Err(_) => After::Hidden,
            },
        }
    }

    pub fn stamp(&mut self, path: &Path) -> Option<Stamp> {
        if let After::Seen(stamp) = self.look(path) { stamp } else { None }
    }

    fn entry_in(&mut self, folder: &Path) -> Entry {
        if let Some(&known) = self.folders.get(folder.as_os_str()) {
            return known;
        }
        let entry = match self.look(folder) {
            After::Seen(Some(Stamp { kind: Kind::Folder, .. })) => Entry::Possible,
            After::Hidden => Entry::Unknown,
            _ => Entry::Impossible,
        };
        self.folders.insert(folder.into(), entry);
        entry
    }
}

/// The folder and name of a resolved path, without the cost of parsing it.
pub fn split(path: &Path) -> Option<(&Path, &OsStr)> {
    let bytes = path.as_os_str().as_bytes();
    let slash = bytes.iter().rposition(|&byte| byte == b'/').filter(|_| bytes.len() > 1)?;
    Some((
        OsStr::from_bytes(&bytes[..slash.max(1)]).as_ref(),
        OsStr::from_bytes(&bytes[slash + 1..]),
    ))
}

pub fn parent(path: &Path) -> Option<&Path> {
    Some(split(path)?.0)
}
