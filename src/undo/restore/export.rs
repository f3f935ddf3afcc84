//! `undo --to`: puts the earlier files in another folder, and leaves the tree alone.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use super::step::Options;
use super::tree_writer::TreeWriter;
use crate::config::LeftOut;
use crate::error::describe;
use crate::undo::disk::{files_below, rebased};
use crate::undo::log::Change;
use crate::undo::store::{Content, Kept, Kind, Stamp, content};
use crate::undo::view::View;

/// The subfolder for files that lay outside the root. Each goes there under its whole path.
const OUTSIDE: &str = "outside-the-root";

pub struct Exported {
    /// Where the file was, and where its copy is.
    pub from: PathBuf,
    pub to: PathBuf,
    /// Why the copy could not be made, if it could not.
    pub flaw: Option<String>,
}

/// Where an earlier file's bytes are.
enum EarlierBytes<'a> {
    Store(&'a Kept),
    /// The file is still in the tree at this path, since it or its folder was only renamed.
    Tree(PathBuf),
}

pub fn export(view: &View, options: &Options, folder: &Path, is_dry: bool) -> Vec<Exported> {
    let mut writer = TreeWriter::new(true);
    let mut all = Vec::new();
    for (from, before, source) in earlier_files(view, options) {
        let outside = || Path::new(OUTSIDE).iter().chain(from.iter().skip(1)).collect();
        let to = folder
            .join(from.strip_prefix(&view.head().root).map_or_else(|_| outside(), Path::to_owned));
        let flaw = if to.symlink_metadata().is_ok() {
            Some("something is there already".to_owned())
        } else {
            let written = source
                .check(&before)
                .and_then(|()| if is_dry { Ok(()) } else { source.put(&mut writer, &to, &before) });
            written.err().map(|error| describe(&error))
        };
        all.push(Exported { from, to, flaw });
    }
    writer.finish();
    all
}

fn earlier_files<'a>(view: &'a View, options: &Options) -> Vec<(PathBuf, Stamp, EarlierBytes<'a>)> {
    let part = view.difference.part(|change| options.covers(change, view));
    let chosen = view.difference.all().enumerate().filter(|(index, _)| part.has(*index));
    let changed: HashSet<_> = view.changes().iter().map(|change| &*change.path).collect();
    let mut files = Vec::new();
    for change in chosen.map(|(_, change)| change).filter(|change| !change.is_left_out) {
        let (Some(before), from) = (change.before, change.earlier_path()) else { continue };
        match &change.renamed_to {
            // The renamed folder is gone and its files are not known, so the folder itself is reported as missing.
            Some(to) if before.is_folder() && !to.is_dir() => {
                files.push((from.to_owned(), before, EarlierBytes::Tree(to.clone())));
            }
            Some(to) if before.is_folder() => {
                files.extend(moved_with(to, from, &changed, view, options));
            }
            Some(to) if before.has_content() && !change.kept.is_stored() => {
                files.push((from.to_owned(), before, EarlierBytes::Tree(to.clone())));
            }
            _ if change.kept.is_observed() => {
                files.push((from.to_owned(), before, EarlierBytes::Store(&change.kept)))
            }
            _ => {}
        }
    }
    files
}

/// The files that came along when the folder `from` was renamed, and have no change of their own.
fn moved_with<'a>(
    folder: &Path,
    from: &Path,
    changed: &HashSet<&Path>,
    view: &View,
    options: &Options,
) -> Vec<(PathBuf, Stamp, EarlierBytes<'a>)> {
    let left_out = view.head().scan.as_ref().map(LeftOut::from).unwrap_or_default();
    let has_arrived = |path: &Path| {
        Change::at(view.changes(), path)
            .is_some_and(|change| change.id_before() != change.id_after())
    };
    let mut files = Vec::new();
    for (path, mut stamp) in
        files_below(folder, |below| !has_arrived(below) && !left_out.names(below))
    {
        let Some(earlier) = rebased(&path, folder, from) else { continue };
        let is_wanted =
            options.only.is_empty() || options.only.iter().any(|only| earlier.starts_with(only));
        if is_wanted && stamp.has_content() && !changed.contains(&*path) {
            // Cap the time, so that `EarlierBytes::check` refuses a file that was written after the view's end.
            stamp.modified = stamp.modified.min(view.last().summary.checked);
            files.push((earlier, stamp, EarlierBytes::Tree(path)));
        }
    }
    files
}

impl EarlierBytes<'_> {
    fn check(&self, before: &Stamp) -> io::Result<()> {
        let flaw = match self {
            Self::Store(kept) => kept.flaw(),
            Self::Tree(path) if Stamp::at(path).is_some_and(|now| before.is_unwritten_in(&now)) => {
                None
            }
            Self::Tree(_) => Some(
                "it was only renamed, and has changed since; --since also takes later records"
                    .to_owned(),
            ),
        };
        flaw.map_or(Ok(()), |why| Err(io::Error::other(why)))
    }

    fn put(&self, writer: &mut TreeWriter, to: &Path, before: &Stamp) -> io::Result<()> {
        match self {
            Self::Store(kept) => writer.put(to, before, kept, false),
            Self::Tree(path) if before.kind() == Kind::Link => {
                let content = Content::Inline(path.read_link()?.into_os_string().into_vec());
                writer.put(to, before, &Kept { content, home: None }, false)
            }
            Self::Tree(path) => {
                let now = Stamp::at(path).ok_or(io::ErrorKind::NotFound)?;
                writer.put_file(to, before, &|sink| content::read_tree(path, &now, sink))
            }
        }
    }
}
