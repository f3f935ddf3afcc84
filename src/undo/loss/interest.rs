//! Which changes somebody who has lost work wants to see first.

use std::path::Path;

use crate::config::{Disposable, is_output_file};
use crate::undo::git::{self, Repositories};
use crate::undo::log::Change;
use crate::undo::store::{Head, Kind};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    Lost,
    Source,
    Folder,
    Branch,
    Output,
    Bookkeeping,
}

pub fn interest(change: &Change, head: &Head, repositories: &Repositories) -> Interest {
    match repositories.holding(&change.path) {
        Some(_) if change.kind() == Kind::File && git::is_own_ref(&change.path) => Interest::Branch,
        Some(_) => Interest::Bookkeeping,
        None if change.is_lost => Interest::Lost,
        None if change.is_in_temp || head.is_state(&change.path) => Interest::Output,
        None if is_output_name(change, head) => Interest::Output,
        None if change.kind() == Kind::Folder => Interest::Folder,
        None => Interest::Source,
    }
}

pub fn is_secret(change: &Change) -> bool {
    change.name().starts_with(b".env") || change.name().ends_with(b".key")
}

/// Whether the file's name or folder says that a build made it.
pub fn is_output_name(change: &Change, head: &Head) -> bool {
    !is_secret(change) && output_folder_of(change, head).is_some() || is_output_file(&change.path)
}

/// The outermost folder at or above a change whose name says that a build fills it.
pub fn output_folder_of<'a>(change: &'a Change, head: &Head) -> Option<&'a Path> {
    let path = change.path.as_os_str().as_encoded_bytes();
    let mut places = head.places.iter().map(|place| place.as_os_str().as_encoded_bytes());
    let start = places.find(|place| path.starts_with(place))?.len();
    let folders = change.path.ancestors().skip(usize::from(change.kind() != Kind::Folder));
    let is_output = |folder: &&Path| {
        let name = folder.file_name().and_then(|name| name.to_str());
        name.is_some_and(|name| Disposable::folder_named(name) != Disposable::No)
    };
    folders.take_while(|folder| folder.as_os_str().len() > start).filter(is_output).last()
}
