//! Gives paths the spelling that their files have, on a volume that ignores case.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use crate::undo::store::FileId;

pub struct Spelling {
    root: PathBuf,
    /// Each folder's names, by their lower case.
    folders: HashMap<PathBuf, HashMap<String, OsString>>,
}

impl Spelling {
    /// `None` if case counts in `root`.
    pub fn of(root: &Path) -> Option<Self> {
        let mut names = root.read_dir().ok()?.flatten().map(|entry| entry.file_name().into_vec());
        let name = names.find(|name| name.iter().any(u8::is_ascii_alphabetic))?;
        let flip = |&byte: &u8| if byte.is_ascii_alphabetic() { byte ^ b' ' } else { byte };
        let [flipped, name] = [name.iter().map(flip).collect(), name].map(OsString::from_vec);
        let is_same = FileId::at(&root.join(flipped))? == FileId::at(&root.join(name))?;
        is_same.then(|| Self { root: root.to_owned(), folders: HashMap::new() })
    }

    /// `None` if a folder has to be listed, and there is no time for that.
    pub fn of_path(&mut self, path: &Path, may_be_slow: bool) -> Option<PathBuf> {
        let Ok(below) = path.strip_prefix(&self.root) else { return Some(path.to_owned()) };
        let mut spelled = self.root.clone();
        for name in below {
            let names = self.folders.entry(spelled.clone()).or_default();
            if names.get(&lower(name)).is_none_or(|known| known != name) {
                if spelled.join(name).symlink_metadata().is_err() {
                    names.insert(lower(name), name.to_owned());
                } else if may_be_slow {
                    let entries = spelled.read_dir().into_iter().flatten().flatten();
                    *names = entries.map(|at| (lower(&at.file_name()), at.file_name())).collect();
                } else {
                    return None;
                }
            }
            spelled.push(names.get(&lower(name)).map_or(name, OsString::as_os_str));
        }
        Some(spelled)
    }

    /// Drops what is cached for `renamed`, since a rename can change only the case of a name.
    pub fn forget(&mut self, renamed: &Path) {
        self.folders.retain(|folder, _| !folder.starts_with(renamed));
        if let Some((names, name)) =
            renamed.parent().and_then(|at| self.folders.get_mut(at)).zip(renamed.file_name())
        {
            names.remove(&lower(name));
        }
    }
}

fn lower(name: &OsStr) -> String {
    name.to_string_lossy().to_lowercase()
}
