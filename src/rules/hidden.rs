//! What the command may not read.

use std::path::{Path, PathBuf};

use super::paths::{is_below, is_within};
use super::{Rules, Source};

#[derive(Clone, Debug)]
pub struct Hidden {
    pub path: PathBuf,
    pub kind: HiddenKind,
    pub source: Source,
}

/// Where a hidden path lies, relative to what is writable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HiddenKind {
    /// It holds the root or home, so that only `Rules::readable` can be read in it.
    Around,
    /// It shares nothing with a grant.
    Apart,
    /// It lies in a writable folder, where Landlock cannot enforce it. It has a protection too.
    Inside,
}

/// A file of settings that these programs look for, and can do without.
#[derive(Clone, Debug)]
pub struct Probe {
    pub path: PathBuf,
    pub programs: Vec<String>,
}

impl Hidden {
    pub fn is_inside(&self) -> bool {
        self.kind == HiddenKind::Inside
    }
}

impl Rules {
    /// The entry that hides `path`. Of the entries that hold it, the innermost decides.
    pub fn hiding(&self, path: &Path) -> Option<&Hidden> {
        let holding = self.hidden.iter().filter(|hidden| is_within(path, &hidden.path));
        let hidden = holding.max_by_key(|hidden| hidden.path.as_os_str().len())?;
        let mut exceptions = self.readable.iter().map(|readable| &readable.value);
        (!exceptions.any(|open| is_within(path, open) && is_below(open, &hidden.path)))
            .then_some(hidden)
    }

    /// The hidden path that a grant of `path` would clash with.
    pub fn hidden_around(&self, path: &Path) -> Option<&Hidden> {
        self.hidden.iter().find(|hidden| {
            is_within(&hidden.path, path)
                || hidden.kind != HiddenKind::Around && is_within(path, &hidden.path)
        })
    }

    pub fn hides_inside(&self) -> bool {
        self.hidden.iter().any(Hidden::is_inside)
    }

    /// Landlock has a rule for each entry of such a folder, so one made during the run cannot be read.
    pub fn leads_to_hidden(&self, folder: &Path) -> bool {
        self.hidden.iter().any(|hidden| !hidden.is_inside() && is_within(&hidden.path, folder))
    }

    /// The entry of such a folder that `path` is, or lies in.
    pub fn entry_beside_hidden<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors()
            .find(|entry| entry.parent().is_some_and(|above| self.leads_to_hidden(above)))
    }

    /// Whether a program is only looking for its own settings. `is_caller` knows it by name.
    pub fn is_probe(&self, path: &Path, is_caller: impl Fn(&str) -> bool) -> bool {
        let is_listed =
            |probe: &Probe| probe.path == path && probe.programs.iter().any(|name| is_caller(name));
        // A credential store has an entry of its own, so `gh` reading its token is no probe.
        let is_ordinary = self.hiding(path).is_some_and(|hidden| hidden.kind == HiddenKind::Around);
        self.probes.iter().any(is_listed)
            || is_ordinary && self.owner_of(path).is_some_and(&is_caller)
    }

    /// NAME, for `~/.NAMErc` and what is in `~/.config/NAME`.
    fn owner_of<'p>(&self, path: &'p Path) -> Option<&'p str> {
        let in_home = path.strip_prefix(self.home.as_ref()?).ok()?.to_str()?.strip_prefix('.')?;
        let name = match in_home.strip_prefix("config/") {
            Some(rest) => rest.split_once('/')?.0,
            None => in_home.split('.').next()?.strip_suffix("rc")?,
        };
        (!name.is_empty()).then_some(name)
    }
}
