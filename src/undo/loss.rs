//! Decides whether a record holds a loss worth a line, and puts it in words.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::ignored::{Ignored, as_it_was};
use super::store::{BlobStore, Change, Content, Head, Kind, Repository, Stamp};
use crate::config::git::objects;
use crate::config::git::protections::HISTORY;
use crate::config::{is_output_file, is_output_folder};
use crate::text;

const MANY: usize = 20;
const MOST_NAMED: usize = 3;

/// An agent tidies its own state, so only these make a loss there.
const TOOLS_THAT_WIPE: [&str; 3] = ["find", "rm", "rsync"];
/// ELF, and Mach-O in its two forms.
const PROGRAM_STARTS: [&[u8]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];

/// Words that follow "deleted".
pub fn describe(
    head: &Head,
    changes: &[Change],
    repositories: &[Repository],
    blobs: &BlobStore,
) -> Option<String> {
    let repository_of = |path: &Path| repositories.iter().find(|git| path.starts_with(&git.path));
    let identity = |stamp: &Stamp| (stamp.inode, stamp.size, stamp.modified);
    let arrived: HashSet<_> = changes.iter().filter_map(Change::after).map(identity).collect();
    // A scan names no program, so git is known by its work.
    let git_wrote = |names: &[&str]| {
        let mut written = changes.iter().filter(|change| !change.is_deleted());
        written.any(|change| {
            let path = &change.intent.path;
            repository_of(path)
                .is_some_and(|git| names.iter().any(|at| path.starts_with(git.path.join(at))))
        })
    };
    let (has_packed, has_checked_out) =
        (git_wrote(&["objects/pack", "packed-refs", "logs"]), git_wrote(&["index"]));

    let tracked = LazyCell::new(|| {
        let index = head.git.first().and_then(|git| as_it_was(&git.join("index"), changes, blobs));
        objects::tracked(&index.unwrap_or_default())
    });
    let is_tracked =
        |path: &Path| path.strip_prefix(&head.top).is_ok_and(|at| tracked.contains(at));

    let (mut has_history, mut files) = (false, Vec::new());
    for change in changes {
        let (path, program) = (&change.intent.path, &*change.intent.program);
        let Some(before) = change.intent.before.filter(Stamp::has_content) else { continue };
        let is_emptied = before.size > 0 && change.after().is_some_and(|after| after.size == 0);
        let is_by_git =
            program.starts_with("git ") && !["git clean", "git worktree"].contains(&program);
        if !(change.is_deleted() || is_emptied)
            || change.intent.content == Content::InTemp
            || arrived.contains(&identity(&before))
            || is_by_git
            || head.is_state(path) && !TOOLS_THAT_WIPE.contains(&program)
        {
            continue;
        }
        match repository_of(path) {
            Some(git) => {
                has_history |= HISTORY.includes(path, &git.path)
                    && !program.starts_with("git ")
                    && (!program.is_empty() || !has_packed || *path == git.path.join("HEAD"));
            }
            None if is_output(change, head, blobs) && !is_tracked(path) => {}
            None => files.push(change),
        }
    }
    if files.is_empty() {
        return has_history.then(|| "git history".to_owned());
    }

    let mut ignored = Ignored::new(&head.top, head.ignore_lists.iter().cloned(), changes, blobs);
    let mut precious: Vec<_> =
        (files.iter().map(|change| &change.intent.path)).filter(|path| ignored.has(path)).collect();
    precious.sort_by_key(|path| path.iter().count());
    let is_gits =
        |program: &str| program == "git worktree" || program.is_empty() && has_checked_out;
    let is_checkout = files.iter().all(|change| is_gits(&change.intent.program));
    let others = if is_checkout { 0 } else { files.len() - precious.len() };
    if !has_history && precious.is_empty() && others < MANY {
        return None;
    }
    let other_files =
        if precious.is_empty() { ["file", "files"] } else { ["other file", "other files"] };
    let parts = [
        has_history.then(|| "git history".to_owned()),
        (!precious.is_empty()).then(|| name_ignored(&precious, &head.root)),
        (others > 0).then(|| text::count(others as u64, other_files[0], other_files[1])),
    ];
    Some(text::list(&parts.into_iter().flatten().collect::<Vec<_>>()))
}

fn name_ignored(paths: &[&PathBuf], root: &Path) -> String {
    let name =
        |path: &&PathBuf| text::shorten(&text::inert(path.strip_prefix(root).unwrap_or(path)), 40);
    let names: Vec<_> = paths.iter().take(MOST_NAMED).map(name).collect();
    let rest = if paths.len() > MOST_NAMED { ", …" } else { "" };
    let count = text::count(paths.len() as u64, "ignored file", "ignored files");
    format!("{count} ({}{rest})", names.join(", "))
}

fn is_output(change: &Change, head: &Head, blobs: &BlobStore) -> bool {
    let path = &change.intent.path;
    let place = head.places.iter().find(|place| path.starts_with(place));
    let relative = place.and_then(|place| path.strip_prefix(place).ok()).unwrap_or(path);
    let mut folders = relative.parent().into_iter().flatten().map(|name| name.to_string_lossy());
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_secret = name.starts_with(".env") || name.ends_with(".key");
    !is_secret && folders.any(|name| is_output_folder(&name))
        || is_output_file(path)
        || change.intent.before.is_some_and(|at| at.kind == Kind::File && at.mode & 0o100 != 0)
            && is_compiled(&change.intent.content, blobs)
}

fn is_compiled(content: &Content, blobs: &BlobStore) -> bool {
    let start = match blobs.file_of(content).map(std::fs::File::open) {
        Some(file) => {
            let mut start = vec![0; 4];
            file.and_then(|mut file| file.read_exact(&mut start)).map(|()| start)
        }
        None => blobs.read(content),
    };
    start.is_ok_and(|start| PROGRAM_STARTS.iter().any(|magic| start.starts_with(magic)))
}
