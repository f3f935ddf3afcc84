//! Which hidden entry, if any, covers a path that the command wants to read.

use std::path::Path;

use super::paths::{is_below, is_within};
use super::{Hidden, HiddenKind, Probe, Rules};

impl Rules {
    /// The entry that hides `path`. Of the entries that hold it, the innermost decides.
    pub fn hiding(&self, path: &Path) -> Option<&Hidden> {
        let holding = self.hidden.iter().filter_map(|hidden| Some((hidden, hidden.top_of(path)?)));
        let (hidden, top) = holding.max_by_key(|(_, top)| top.as_os_str().len())?;
        // An exception for the very path of an entry has removed that entry, unless it is a pattern.
        let opens = |open: &Path| is_below(open, top) || hidden.pattern.is_some() && open == top;
        let by_path =
            self.readable.iter().any(|open| is_within(path, &open.value) && opens(&open.value));
        let mut matches =
            self.readable_patterns.iter().filter_map(|open| open.value.match_in(path, || false));
        let by_pattern = hidden.is_inside() && matches.any(|open| is_within(open, top));
        (!by_path && !by_pattern).then_some(hidden)
    }

    /// The hidden path that a grant of `path` would clash with.
    pub fn hidden_around(&self, path: &Path) -> Option<&Hidden> {
        self.hidden.iter().find(|hidden| {
            hidden.pattern.is_none() && is_within(&hidden.path, path)
                || hidden.kind != HiddenKind::Around && hidden.top_of(path).is_some()
        })
    }

    pub fn hides_inside(&self) -> bool {
        self.hidden.iter().any(Hidden::is_inside)
    }

    /// Whether a supervisor has to make the file calls itself.
    pub fn needs_emulation(&self) -> bool {
        !self.is_audit && (self.hides_inside() || self.withstands_races)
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

    /// What a program finds in the place of a hidden file, if reading that is no block. `is_caller` knows
    /// the program by name.
    pub fn substitute(&self, path: &Path, is_caller: impl Fn(&str) -> bool) -> Option<&str> {
        let is_listed = |probe: &&Probe| {
            let is_reader = |names: &Vec<String>| names.iter().any(|name| is_caller(name));
            probe.path == path && probe.programs.as_ref().is_none_or(is_reader)
        };
        if let Some(probe) = self.probes.iter().find(is_listed) {
            return Some(&probe.content);
        }
        let hidden = self.hiding(path)?;
        // A credential store has an entry of its own, so `gh` reading its token is no probe.
        let is_own_settings =
            hidden.kind == HiddenKind::Around && self.owner_of(path).is_some_and(&is_caller);
        // git would take the empty file for an edit, and commit that.
        let is_empty = self.empty.iter().any(|pattern| pattern.match_in(path, || false).is_some())
            && !self.programs.iter().any(|program| is_caller(program.name));
        (is_own_settings || is_empty).then_some("")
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
