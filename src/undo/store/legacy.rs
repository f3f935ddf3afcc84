//! Reads records of format 1, as format 2's types. They are never rewritten, because an older fenced
//! on the same machine may still be using them.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::content::file_name;
use super::encoding::{damaged, path, paths};
use super::{Counts, Entry, Event, FileId, Kept, Kind, Loss, Time};
use crate::config::git::objects;
use crate::config::{Limits, fnv};

pub const HEAD: &str = "head.json";
pub const JOURNAL: &str = "journal";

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
    origin: Origin,
    command: Vec<String>,
    label: Option<String>,
    limits: Limits,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Origin {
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

/// The head, and whether it is that of an undo of a whole record.
pub fn head(folder: &Path) -> io::Result<(super::Head, bool)> {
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
    let (origin, is_whole) = match old.origin {
        Origin::Run => (super::Origin::Run, false),
        Origin::Snapshot => (super::Origin::Snapshot, false),
        Origin::Undo { of, is_whole } => (super::Origin::Undo(vec![of]), is_whole),
    };
    let (top_id, run, is_scan) = (None, started, origin == super::Origin::Snapshot);
    #[rustfmt::skip]
    let head = super::Head {
        root, places, skips, state, top, git, ignore_lists, top_id, run, started, origin, is_scan,
        command, label, limits,
    };
    Ok((head, is_whole))
}

/// Whether its writer got as far as comparing the journal with the tree.
pub fn has_changes(folder: &Path) -> bool {
    folder.join("changes").exists()
}

/// `None` if it is missing or damaged. The changes can give one again.
pub fn summary(folder: &Path, head: &super::Head) -> Option<super::Summary> {
    let Summary { counts, loss, was_interrupted, .. } = read_summary(folder)?;
    let loss = loss.map(|words| Loss { words, ..Loss::default() });
    let (ended, finalized) = (head.started, modified(&folder.join("changes")));
    let of_interest = counts.created + counts.changed + counts.deleted;
    Some(super::Summary {
        counts,
        loss,
        was_interrupted,
        ended,
        finalized,
        of_interest,
        ..Default::default()
    })
}

pub fn changes(folder: &Path, head: &super::Head) -> io::Result<Vec<super::Change>> {
    let (bytes, home) = (fs::read(folder.join("changes"))?, Some(Arc::from(folder)));
    let (old, length) = decode::<(Intent, After)>(&bytes);
    let summary = read_summary(folder);
    let counted = summary.as_ref().map(|summary| summary.counts.total());
    if length < bytes.len() || counted.is_some_and(|counted| counted != old.len() as u64) {
        return Err(damaged());
    }
    let has_loss = summary.as_ref().is_some_and(|summary| summary.loss.is_some());
    let repositories = summary.map(|summary| summary.repositories).unwrap_or_default();
    let ended = modified(&folder.join("changes")).max(head.started);
    let change = |(intent, after): (Intent, After)| {
        let Event { path, before, content, program, .. } = intent.event(ended);
        let after = match after {
            After::Seen(stamp) => super::After::Seen(stamp.map(Into::into)),
            After::Later(stamp) => super::After::Later(Some(stamp.into())),
            After::Hidden => super::After::Hidden,
        };
        let is_wiped =
            matches!(after, super::After::Seen(None | Some(super::Stamp { size: 0, .. })));
        let is_as_left = |git: &Repository| {
            path.starts_with(&git.path) && git.fingerprint == Some(fingerprint(&git.path))
        };
        let is_staged_as_left = path.ends_with("index") && repositories.iter().any(is_as_left);
        super::Change {
            is_lost: has_loss && is_wiped && before.is_some_and(|before| before.has_content()),
            staged: is_staged_as_left.then(|| objects::index_digest(&objects::read(&path))),
            kept: Kept { content, home: home.clone() },
            started: head.started,
            was_removed: true,
            was_written: false,
            successor: None,
            path,
            before,
            after,
            program,
            ended,
        }
    };
    Ok(old.into_iter().map(change).collect())
}

/// The journal of a record that was never finalized, or of the mirror.
pub fn journal(folder: &Path) -> io::Result<Vec<Event>> {
    let file = folder.join(JOURNAL);
    let (intents, time) = (decode::<Intent>(&fs::read(&file)?).0, modified(&file));
    Ok(intents.into_iter().map(|intent| intent.event(time)).collect())
}

pub fn log(folder: &Path) -> io::Result<Vec<Entry>> {
    let events = journal(folder)?;
    // Its writer would have finalized it after ten idle seconds.
    let last = events.last().map(|event| event.time).unwrap_or_default();
    Ok(events
        .into_iter()
        .map(Entry::Event)
        .chain([Entry::Gap(last, Time(last.0 + 8, last.1))])
        .collect())
}

impl Intent {
    fn event(self, time: Time) -> Event {
        use super::Content as New;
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
        let (path, before, program) = (self.path, self.before.map(Into::into), self.program);
        Event {
            path,
            time,
            is_new_version: false,
            before,
            content,
            removes: true,
            writes: false,
            program,
        }
    }
}

impl From<Stamp> for super::Stamp {
    fn from(Stamp { kind, mode, owner, size, inode, modified, changed, is_fresh }: Stamp) -> Self {
        let id = FileId { inode, born: None };
        Self { kind, mode, owner, size, id, links: 1, modified, changed, is_fresh }
    }
}

fn read_summary(folder: &Path) -> Option<Summary> {
    serde_json::from_slice(&fs::read(folder.join("summary.json")).ok()?).ok()
}

fn modified(file: &Path) -> Time {
    file.metadata().and_then(|found| found.modified()).map(Time::from).unwrap_or_default()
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
    let entry = |(path, stamp): (PathBuf, super::Stamp)| {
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
    crate::undo::tree::files_below(top, |_| true).map(entry).fold(0, u64::wrapping_add)
}
