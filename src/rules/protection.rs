//! A path inside the fence that stays read-only, and exactly what that refuses.

use std::path::{Path, PathBuf};

use super::paths::{is_below, is_within, overlap};
use super::{Action, EntryKind, Facts, Pattern, Source, Task};

#[derive(Clone, Debug)]
pub struct Protection {
    /// Absolute, with no symlink above it.
    pub path: PathBuf,
    pub extent: Extent,
    /// Files below it that can be changed in place all the same.
    pub except: Vec<PathBuf>,
    /// The program that may change it all the same.
    pub yields_to: Option<Task>,
    /// How the names start of programs that write it again and again with the same content. What they
    /// and their children write goes to a scratch file, and is a block only if it differs.
    pub reinstalled_by: &'static [&'static str],
    /// Those of them that delete the file before they write it.
    pub deleted_first_by: &'static [&'static str],
    /// Not even `--best-effort` runs without it.
    pub is_mandatory: bool,
    pub source: Source,
    /// What `unprotect` calls it, if it is a default.
    pub name: Option<&'static str>,
}

#[derive(Clone, Debug)]
pub enum Extent {
    /// The path and all that is below it.
    Everything,
    /// What is in the folder, apart from files with this extension. The folder itself may be made,
    /// and removed once it is empty.
    Contents { except_extension: &'static str },
    /// The same, for certain folders at any depth below the path.
    Nested(&'static Nested),
    /// Only deleting is refused, and only of these entries.
    Deletion(&'static Layout),
    /// The matches of a pattern whose base is the path, and all that is below them.
    Matching(Pattern),
}

#[derive(Debug)]
pub struct Nested {
    /// The name of the protected folders.
    pub folder: &'static str,
    /// Entries that lie beside each one.
    pub beside: &'static [&'static str],
    /// The same for Seatbelt, which sees only names: what matches the first and not the second.
    pub regexes: [&'static str; 2],
    pub except_extension: &'static str,
}

/// The entries of a folder that matter.
#[derive(Debug)]
pub struct Layout {
    pub names: &'static [&'static str],
    /// Each subfolder of this entry has the same layout.
    pub repeated_in: &'static str,
    /// The folder itself cannot be renamed either.
    pub is_pinned: bool,
    /// How the names of scratch files start and end, at any depth.
    pub scratch: (&'static str, &'static str),
}

impl Protection {
    pub fn new(path: PathBuf, source: Source) -> Self {
        let extent = Extent::Everything;
        Self {
            path,
            extent,
            except: Vec::new(),
            yields_to: None,
            reinstalled_by: &[],
            deleted_first_by: &[],
            is_mandatory: false,
            source,
            name: None,
        }
    }

    pub fn shown(&self) -> PathBuf {
        match &self.extent {
            Extent::Matching(pattern) => pattern.as_path(),
            _ => self.path.clone(),
        }
    }

    /// Whether it covers the action, whoever the caller is.
    pub fn refuses(&self, action: Action, path: &Path, facts: &dyn Facts) -> bool {
        if !overlap(path, &self.path) {
            return false;
        } else if is_below(&self.path, path) {
            return self.refuses_above(action, path, facts);
        }
        let (folder, except_extension) = match self.extent {
            Extent::Everything => {
                return action.changes_entry() || !self.except.iter().any(|file| file == path);
            }
            Extent::Matching(ref pattern) => {
                let is_folder =
                    || action == Action::Mkdir || facts.entry(path) == EntryKind::Folder;
                return pattern.match_in(path, is_folder).is_some()
                    || action == Action::Rename && would_match(pattern, path, path, facts);
            }
            Extent::Deletion(layout) => {
                return action == Action::Delete && layout.includes(path, &self.path)
                    || action == Action::Rename && layout.is_pinned && path == self.path;
            }
            Extent::Contents { except_extension } => (&*self.path, except_extension),
            Extent::Nested(nested) => match nested.folder_of(path, &self.path, facts) {
                Some(folder) => (folder, nested.except_extension),
                None => return false,
            },
        };
        if path != folder {
            return path.extension() != Some(except_extension.as_ref());
        }
        match action {
            Action::Mkdir => false,
            _ if action == Action::Delete || action.changes_metadata() => {
                matches!(facts.entry(folder), EntryKind::Symlink | EntryKind::Unknown)
            }
            _ => true,
        }
    }

    /// A folder above it must stay a folder, and must not carry it away.
    fn refuses_above(&self, action: Action, above: &Path, facts: &dyn Facts) -> bool {
        match action {
            Action::Create | Action::Write => facts.entry(above) != EntryKind::Folder,
            Action::Rename => {
                !matches!(self.extent, Extent::Nested(_))
                    && facts.entry(&self.path) != EntryKind::Missing
            }
            _ => false,
        }
    }

    /// Whether putting `from` at `to` would bring something to the protected path.
    pub(super) fn arrives_with(&self, from: &Path, to: &Path, facts: &dyn Facts) -> bool {
        if let Extent::Matching(pattern) = &self.extent {
            return would_match(pattern, from, to, facts);
        }
        let Ok(rest) = self.path.strip_prefix(to) else { return false };
        let carried = from.join(rest);
        let mut on_the_way = carried.ancestors().take_while(|above| is_within(above, from));
        on_the_way.any(|step| match facts.entry(step) {
            EntryKind::Missing => false,
            EntryKind::Folder => step == carried,
            _ => true,
        })
    }

    /// Whether renaming `from` to `to` would take an entry to where it may be deleted, or is as good as deleted.
    pub(super) fn leaves_with(&self, from: &Path, to: &Path) -> bool {
        let Extent::Deletion(layout) = self.extent else { return false };
        let includes = |path| is_below(path, &self.path) && layout.includes(path, &self.path);
        includes(from) && !includes(to)
    }

    /// Whether it keeps a repository's history from being deleted.
    pub fn guards_history(&self) -> bool {
        matches!(self.extent, Extent::Deletion(_)) && self.source == Source::Repository
    }

    /// If several protections match, the strictest is reported, since lifting another would not help.
    pub(super) fn strictness(&self) -> impl Ord + use<> {
        (self.is_mandatory, self.yields_to.is_none(), self.name.is_none())
    }
}

/// Whether the folder `from`, or anything in it, would match if the folder were at `to`.
fn would_match(pattern: &Pattern, from: &Path, to: &Path, facts: &dyn Facts) -> bool {
    if !pattern.overlaps(to) || facts.entry(from) != EntryKind::Folder {
        return false;
    }
    let mut pending = vec![(from.to_owned(), true)];
    while let Some((path, is_folder)) = pending.pop() {
        let moved: PathBuf = to.iter().chain(path.strip_prefix(from).unwrap_or(&path)).collect();
        if pattern.match_in(&moved, || is_folder).is_some() {
            return true;
        } else if is_folder {
            pending.extend(facts.entries_of(&path));
        }
    }
    false
}

impl Nested {
    fn folder_of<'a>(&self, path: &'a Path, top: &Path, facts: &dyn Facts) -> Option<&'a Path> {
        path.ancestors().take_while(|above| is_below(above, top)).find(|above| {
            let is_there = |name| facts.entry(&above.with_file_name(name)) != EntryKind::Missing;
            above.ends_with(self.folder) && self.beside.iter().all(is_there)
        })
    }
}

impl Layout {
    pub fn includes(&self, path: &Path, top: &Path) -> bool {
        let relative = path.strip_prefix(top).unwrap_or(path);
        let names: Vec<_> = relative.iter().map(|name| name.to_string_lossy()).collect();
        let entry = match &names[..] {
            [first, _, entry, ..] if first == self.repeated_in => entry,
            [entry, ..] => entry,
            [] => return true,
        };
        let (start, end) = self.scratch;
        self.names.contains(&&**entry)
            && names.last().is_some_and(|name| !name.starts_with(start) && !name.ends_with(end))
    }
}
