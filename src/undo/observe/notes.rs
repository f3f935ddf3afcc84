//! What has to be observed before a call.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::fence::events::Effect;
use crate::undo::log::Entry;
use crate::undo::store::Stamp;

/// One path that a call can change, and what is there now.
pub struct Note {
    pub path: PathBuf,
    /// The folder from which the entries on the way to it are observed.
    pub top: Arc<Path>,
    pub is_in_temp: bool,
    pub is_left_out: bool,
    pub found: Option<Stamp>,
    pub risk: Risk,
    /// Set for an entry that has no covered path yet, since its folder is about to be moved in.
    pub entry: Option<Entry>,
}

/// What the call could do there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Risk {
    /// Make a new file or folder.
    Create,
    /// Change which file has the name, or that file's metadata. No content is destroyed.
    Name,
    Write,
    Truncate,
    /// Take the name from the file, or put the file where undo cannot see it.
    Remove,
}

impl Note {
    pub fn new(path: &Path, top: Arc<Path>, found: Option<Stamp>, risk: Risk) -> Self {
        let path = path.to_owned();
        Self { path, top, is_in_temp: false, is_left_out: false, found, risk, entry: None }
    }

    /// The file whose content the call could destroy.
    pub fn endangered(&self) -> Option<&Stamp> {
        if matches!(self.risk, Risk::Create | Risk::Name) || self.is_left_out {
            return None;
        }
        self.found.as_ref().filter(|found| found.has_content())
    }
}

impl Risk {
    /// `None` if the call is bound to fail, or changes nothing that undo can take back.
    pub fn of(effect: Effect, found: Option<&Stamp>) -> Option<Self> {
        match (effect, found) {
            (Effect::Create, Some(_))
            | (Effect::Remove | Effect::Metadata | Effect::Times, None) => None,
            (Effect::Write | Effect::Truncate, Some(found)) if !found.has_content() => None,
            (Effect::Create | Effect::Write | Effect::Truncate, None) => Some(Self::Create),
            (Effect::Metadata | Effect::Times, _) | (Effect::Replace, None) => Some(Self::Name),
            (Effect::Write, _) => Some(Self::Write),
            (Effect::Truncate, _) => Some(Self::Truncate),
            (Effect::Remove | Effect::Replace, _) => Some(Self::Remove),
        }
    }
}
