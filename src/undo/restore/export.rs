//! `undo --to`: puts the earlier files in another folder, and leaves the tree alone.

use std::io;
use std::path::{Path, PathBuf};

use super::Options;
use super::tree_writer::TreeWriter;
use crate::error::describe;
use crate::undo::store::{Change, Content, Kept, Kind, Stamp, content};
use crate::undo::view::View;

/// For what lay outside the root, under its whole path.
const OUTSIDE: &str = "outside-the-root";

/// Returns each earlier file's new path, and why it is not there, if it is not.
pub fn export<'a>(
    view: &'a View,
    options: &Options,
    folder: &Path,
    is_dry: bool,
) -> Vec<(&'a Change, PathBuf, Option<String>)> {
    let mut writer = TreeWriter::new(&view.last().id, true);
    let has_content = |at: &&Change| {
        at.kept.content != Content::None && at.before.is_some_and(|before| before.has_content())
    };
    let wanted =
        view.changes.iter().filter(has_content).filter(|change| options.covers(change, view));
    let one = |change: &'a Change| {
        let outside = || Path::new(OUTSIDE).iter().chain(change.path.iter().skip(1)).collect();
        let to = folder.join(
            change.path.strip_prefix(&view.head().root).map_or_else(|_| outside(), Path::to_owned),
        );
        let flaw = match change.before {
            _ if to.symlink_metadata().is_ok() => Some("something is there already".to_owned()),
            Some(before) if !is_dry => change.kept.flaw().or_else(|| {
                put(&mut writer, &to, &before, &change.kept).err().map(|why| describe(&why))
            }),
            _ => change.kept.flaw(),
        };
        (change, to, flaw)
    };
    let all = wanted.map(one).collect();
    writer.finish();
    all
}

fn put(writer: &mut TreeWriter, to: &Path, before: &Stamp, kept: &Kept) -> io::Result<()> {
    let Content::Moved(from) = &kept.content else { return writer.put(to, before, kept, false) };
    let now = from.symlink_metadata().map(|found| Stamp::of(&found));
    match now.ok().filter(|now| now.kind == Kind::File && before.is_unwritten_in(now)) {
        Some(now) => writer.put_file(to, before, &|sink| content::read_tree(from, &now, sink)),
        None => Err(io::Error::other(
            "it was only renamed, and has changed since; --since also takes later records",
        )),
    }
}
