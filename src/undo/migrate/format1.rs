//! Reads a record of format 1, as format 2's types.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::format2::{self as next, Body, Event, FileId, OldRecord};
use crate::config::git::objects;
use crate::config::{Limits, fnv};
use crate::undo::disk::files_below;
use crate::undo::marks::Mark;
use crate::undo::store::content::file_name;
use crate::undo::store::encoding::{damaged, path, paths};
use crate::undo::store::{self, Counts, Kind, Time};

pub const HEAD: &str = "head.json";

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Deserialize)]
struct Head {
    #[serde(with = "path")]
    root: PathBuf,
    #[serde(with = "paths")]
    places: Vec<PathBuf>,
    #[serde(with = "paths")]
    skips: Vec<PathBuf>,
    #[serde(default, with = "paths")]
    state: Vec<PathBuf>,
    #[serde(with = "path")]
    top: PathBuf,
    #[serde(with = "paths")]
    git: Vec<PathBuf>,
    #[serde(with = "paths")]
    ignore_lists: Vec<PathBuf>,
    started: Time,
    origin: RecordOrigin,
    command: Vec<String>,
    label: Option<String>,
    limits: Limits,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum RecordOrigin {
    Run,
    Snapshot,
    Undo { of: String, is_whole: bool },
}

#[derive(Deserialize)]
struct Summary {
    #[serde(flatten)]
    counts: Counts,
    loss: Option<String>,
    was_interrupted: bool,
    repositories: Vec<Repository>,
}

#[derive(Deserialize)]
struct Repository {
    #[serde(with = "path")]
    path: PathBuf,
    fingerprint: Option<u64>,
}

#[derive(Deserialize)]
struct Intent {
    #[serde(with = "path")]
    path: PathBuf,
    before: Option<Stamp>,
    content: Content,
    program: String,
}

#[derive(Deserialize)]
enum After {
    Seen(Option<Stamp>),
    Later(Stamp),
    Hidden,
}

#[derive(Deserialize)]
enum Content {
    None,
    Packed { offset: u64, length: u64 },
    Copied { blob: u64 },
    Linked { blob: u64, size: u64, modified: Time },
    Missing(String),
    InTemp,
    Unscanned,
}

#[derive(Clone, Copy, Deserialize)]
struct Stamp {
    kind: Kind,
    mode: u32,
    owner: (u32, u32),
    size: u64,
    inode: u64,
    modified: Time,
    changed: Time,
    is_fresh: bool,
}

/// This format notes in an undo's own record that it took all of its target. That goes into `marks`.
pub fn read(folder: &Path, marks: &mut Vec<Mark>) -> io::Result<OldRecord> {
    let bytes = fs::read(folder.join(HEAD))?;
    if serde_json::from_slice::<Versioned>(&bytes).is_ok_and(|head| head.version > 1) {
        return Err(io::Error::other("a newer fenced wrote it"));
    }
    let old: Head = serde_json::from_slice(&bytes).map_err(|_| damaged())?;
    let Head {
        root,
        places,
        skips,
        state,
        top,
        git,
        ignore_lists,
        started,
        command,
        label,
        limits,
        ..
    } = old;
    let origin = match old.origin {
        RecordOrigin::Run => store::RecordOrigin::Run,
        RecordOrigin::Snapshot => store::RecordOrigin::Snapshot,
        RecordOrigin::Undo { of, is_whole } => {
            if is_whole && read_summary(folder).is_some_and(|summary| !summary.was_interrupted) {
                marks.push(Mark {
                    record: of.clone(),
                    is_whole,
                    by: Some(store::name_of(folder).to_owned()),
                });
            }
            store::RecordOrigin::Undo(vec![of])
        }
    };
    let is_scan = origin == store::RecordOrigin::Snapshot;
    let body = if folder.join("changes").exists() {
        changes(folder, started)?
    } else if is_scan {
        let mirror = folder.with_file_name("mirror");
        let states = journal(&mirror)?.into_iter();
        Body::Mirror(next::latest_of(
            states.map(|at| (at.path, at.before.map(|stamp| (stamp, at.content)), &*mirror)),
        ))
    } else {
        Body::Events(journal(folder)?, false, modified(&folder.join("journal")))
    };
    let head = next::Head {
        root,
        places,
        skips,
        state,
        top,
        git,
        ignore_lists,
        top_id: None,
        run: started,
        started,
        origin,
        is_scan,
        command,
        label,
        limits,
    };
    Ok(OldRecord { head, body })
}

/// A summary that is missing or damaged costs only the words for the loss.
fn changes(folder: &Path, started: Time) -> io::Result<Body> {
    let bytes = fs::read(folder.join("changes"))?;
    let (old, length) = decode::<(Intent, After)>(&bytes);
    let summary = read_summary(folder);
    let counted = summary.as_ref().map(|summary| summary.counts.total());
    if length < bytes.len() || counted.is_some_and(|counted| counted != old.len() as u64) {
        return Err(damaged());
    }
    let (loss, was_interrupted, repositories) =
        summary.map(|at| (at.loss, at.was_interrupted, at.repositories)).unwrap_or_default();
    let ended = modified(&folder.join("changes")).max(started);
    let change = |(intent, after): (Intent, After)| {
        let Event { path, before, content, program, .. } = intent.event(ended);
        let after = match after {
            After::Seen(stamp) => next::After::Seen(stamp.map(Into::into)),
            After::Later(stamp) => next::After::Later(Some(stamp.into())),
            After::Hidden => next::After::Hidden,
        };
        let is_wiped = matches!(after, next::After::Seen(None | Some(next::Stamp { size: 0, .. })));
        let is_as_left = |git: &Repository| {
            path.starts_with(&git.path) && git.fingerprint == Some(fingerprint(&git.path))
        };
        let is_staged_as_left = path.ends_with("index") && repositories.iter().any(is_as_left);
        let staged = is_staged_as_left.then(|| objects::index_digest(&objects::read(&path)));
        let mut change =
            next::Change::new(path, (before, content, after), program, (started, ended));
        change.is_lost =
            loss.is_some() && is_wiped && before.is_some_and(|before| before.kind != Kind::Folder);
        change.staged = staged;
        change
    };
    let changes = old.into_iter().map(change).collect();
    let loss = loss.map(|words| next::Loss { words, ..next::Loss::default() });
    Ok(Body::Changes(changes, next::Summary::new(ended, loss, was_interrupted)))
}

/// The journal of a record that was never finalized, or of the mirror.
fn journal(folder: &Path) -> io::Result<Vec<Event>> {
    let file = folder.join("journal");
    let (intents, time) = (decode::<Intent>(&fs::read(&file)?).0, modified(&file));
    Ok(intents.into_iter().map(|intent| intent.event(time)).collect())
}

impl Intent {
    fn event(self, time: Time) -> Event {
        use next::Content as New;
        let size = self.before.map_or(0, |before| before.size);
        let content = match self.content {
            Content::None => New::None,
            Content::Packed { offset, length } => {
                New::Unchecked { file: "pack".into(), offset, length }
            }
            Content::Copied { blob } => {
                New::Unchecked { file: file_name(blob), offset: 0, length: size }
            }
            Content::Linked { blob, size, modified } => {
                New::Whole { blob, size, modified, sample: None, is_link: true }
            }
            Content::Missing(why) => New::Missing(why),
            Content::InTemp => New::InTemp,
            Content::Unscanned => New::Unscanned,
        };
        Event::new(self.path, time, self.before.map(Into::into), content, self.program)
    }
}

impl From<Stamp> for next::Stamp {
    fn from(Stamp { kind, mode, owner, size, inode, modified, changed, is_fresh }: Stamp) -> Self {
        let id = FileId { inode, born: None };
        Self { kind, mode, owner, size, id, links: 1, modified, changed, is_fresh }
    }
}

fn read_summary(folder: &Path) -> Option<Summary> {
    serde_json::from_slice(&fs::read(folder.join("summary.json")).ok()?).ok()
}

fn modified(file: &Path) -> Time {
    Time::of_file(file).unwrap_or_default()
}

/// Each entry is a 32-bit length and then its postcard encoding.
fn decode<T: DeserializeOwned>(bytes: &[u8]) -> (Vec<T>, usize) {
    let (mut entries, mut rest) = (Vec::new(), bytes);
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((entry, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
        && let Ok(entry) = postcard::from_bytes(entry)
    {
        entries.push(entry);
        rest = after;
    }
    (entries, bytes.len() - rest.len())
}

/// Format 1's digest of a git directory. It is all that tells whether the index is as it was left.
fn fingerprint(top: &Path) -> u64 {
    let entry = |(path, stamp): (PathBuf, store::Stamp)| {
        let state = if path.ends_with("index") {
            objects::index_digest(&objects::read(&path)).to_string()
        } else if path.ancestors().nth(2).is_some_and(|above| above.ends_with("objects")) {
            String::new()
        } else {
            format!("{} {} {}", stamp.size, stamp.modified.0, stamp.modified.1)
        };
        let name = path.strip_prefix(top).unwrap_or(&path).as_os_str().as_encoded_bytes();
        fnv(&[name, b"\0", state.as_bytes()].concat())
    };
    files_below(top, |_| true).map(entry).fold(0, u64::wrapping_add)
}
