//! Reads a record of format 2. Its log said what calls meant to do, by path.
//!
//! The types are as that format stored them, so their fields keep their order.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use crate::config::Limits;
use crate::undo::marks::Mark;
use crate::undo::store::encoding::{self, path, paths};
use crate::undo::store::{self, Counts, Kind, Piece, RecordOrigin, Sum, Time};

/// A record of either old format.
pub struct OldRecord {
    pub head: Head,
    pub body: Body,
}

pub enum Body {
    Changes(Vec<Change>, Summary),
    /// The log of a run that was killed, whether it is damaged, and when it was last written.
    Events(Vec<Event>, bool, Time),
    /// The tree as an open snapshot has it. Each content is in the folder that stands beside it.
    Mirror(BTreeMap<PathBuf, (Stamp, Content, PathBuf)>),
}

#[derive(Deserialize)]
pub struct Head {
    #[serde(with = "path")]
    pub root: PathBuf,
    #[serde(with = "paths")]
    pub places: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub skips: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub state: Vec<PathBuf>,
    #[serde(with = "path")]
    pub top: PathBuf,
    #[serde(with = "paths")]
    pub git: Vec<PathBuf>,
    #[serde(with = "paths")]
    pub ignore_lists: Vec<PathBuf>,
    pub top_id: Option<FileId>,
    pub run: Time,
    pub started: Time,
    pub origin: RecordOrigin,
    pub is_scan: bool,
    pub command: Vec<String>,
    pub label: Option<String>,
    pub limits: Limits,
}

#[derive(Default, Deserialize)]
pub struct Summary {
    _counts: Counts,
    _ended: Time,
    pub finalized: Time,
    #[serde(with = "paths")]
    _names: Vec<PathBuf>,
    _of_interest: u64,
    pub loss: Option<Loss>,
    pub was_interrupted: bool,
    pub is_incomplete: bool,
}

#[derive(Default, Deserialize)]
pub struct Loss {
    pub words: String,
    pub is_overwritten: bool,
    pub is_rewritten_history: bool,
    pub files: u64,
    pub not_kept: u64,
}

#[derive(Deserialize)]
enum LogEntry {
    Event(Event),
    Gap(Time, Time),
    Missed,
}

#[derive(Deserialize)]
pub struct Event {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub time: Time,
    pub is_new_version: bool,
    pub before: Option<Stamp>,
    pub content: Content,
    _removes: bool,
    _writes: bool,
    pub program: String,
}

#[derive(Deserialize)]
pub struct Change {
    #[serde(with = "path")]
    pub path: PathBuf,
    pub before: Option<Stamp>,
    pub content: Content,
    pub after: After,
    pub program: String,
    pub started: Time,
    pub ended: Time,
    _was_removed: bool,
    _was_written: bool,
    pub is_lost: bool,
    pub staged: Option<u64>,
}

#[derive(Clone, Copy, Deserialize)]
pub enum After {
    Seen(Option<Stamp>),
    Later(Option<Stamp>),
    Hidden,
}

#[derive(Clone, PartialEq, Eq, Deserialize)]
pub enum Content {
    None,
    Packed {
        pieces: Vec<Piece>,
        sum: Sum,
    },
    Whole {
        blob: u64,
        size: u64,
        modified: Time,
        sample: Option<Sum>,
        is_link: bool,
    },
    Moved(#[serde(with = "path")] PathBuf),
    OtherName,
    Missing(String),
    InTemp,
    Unscanned,
    /// Format 1: a range of a file, with no checksum.
    #[serde(skip)]
    Unchecked {
        file: String,
        offset: u64,
        length: u64,
    },
}

#[derive(Clone, Copy, Deserialize)]
pub struct Stamp {
    pub kind: Kind,
    pub mode: u32,
    pub owner: (u32, u32),
    pub size: u64,
    pub id: FileId,
    pub links: u64,
    pub modified: Time,
    pub changed: Time,
    pub is_fresh: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
pub struct FileId {
    pub inode: u64,
    pub born: Option<Time>,
}

/// In the mirror. A later one for the same path replaces it.
#[derive(Deserialize)]
struct Stored(#[serde(with = "path")] PathBuf, Option<(Stamp, Content)>);

pub fn read(folder: &Path) -> io::Result<OldRecord> {
    if folder.join("record").exists() {
        let (head, summary) = encoding::read(&folder.join("record"))?;
        return Ok(OldRecord {
            head,
            body: Body::Changes(encoding::read(&folder.join("changes"))?, summary),
        });
    }
    let head: Head = encoding::read(&folder.join("head"))?;
    let log = encoding::decode::<LogEntry>(&std::fs::read(folder.join("log"))?);
    let (mut events, mut is_damaged) =
        (Vec::new(), log.is_damaged || folder.join("behind").exists());
    let mut written = Time::of_file(&folder.join("log")).unwrap_or_default();
    for entry in log.values {
        match entry {
            LogEntry::Event(event) => events.push(event),
            LogEntry::Gap(from, to) => written = written.max(from).max(to),
            LogEntry::Missed => is_damaged = true,
        }
    }
    if !head.is_scan {
        return Ok(OldRecord { head, body: Body::Events(events, is_damaged, written) });
    }
    let mirror = folder.with_file_name("mirror");
    let stored = encoding::decode::<Stored>(&std::fs::read(mirror.join("entries"))?);
    if stored.is_damaged {
        return Err(encoding::damaged());
    }
    let entries = stored.values.into_iter().map(|Stored(path, entry)| (path, entry, &*mirror));
    // The log has the first state of each path that has changed in the mirror since the snapshot began.
    let first = events
        .into_iter()
        .rev()
        .map(|at| (at.path, at.before.map(|stamp| (stamp, at.content)), folder));
    Ok(OldRecord { head, body: Body::Mirror(latest_of(entries.chain(first))) })
}

/// The last state of each path.
pub fn latest_of<'a>(
    states: impl Iterator<Item = (PathBuf, Option<(Stamp, Content)>, &'a Path)>,
) -> BTreeMap<PathBuf, (Stamp, Content, PathBuf)> {
    let mut tree = BTreeMap::new();
    for (path, state, home) in states {
        match state {
            Some((stamp, content)) => tree.insert(path, (stamp, content, home.to_owned())),
            None => tree.remove(&path),
        };
    }
    tree
}

/// The changes of a killed run. Each version of a path after its first is in a list of its own.
pub fn generations(events: Vec<Event>, written: Time) -> Vec<Vec<Change>> {
    let (mut all, mut current) =
        (Vec::<Vec<Change>>::new(), HashMap::<PathBuf, (usize, usize)>::new());
    for Event { path, time, is_new_version, before, content, program, .. } in events {
        let known = current.get(&path).copied();
        if let Some((generation, index)) = known {
            let change = &mut all[generation][index];
            if !is_new_version {
                if change.content == Content::None && change.before.is_some() {
                    change.content = content;
                }
                change.ended = time;
                continue;
            }
            change.after = After::Seen(before);
        }
        let generation = known.map_or(0, |(generation, _)| generation + 1);
        all.resize_with(all.len().max(generation + 1), Vec::new);
        current.insert(path.clone(), (generation, all[generation].len()));
        let after = After::now_at(&path, written);
        all[generation].push(Change::new(path, (before, content, after), program, (time, time)));
    }
    all
}

impl After {
    /// A change that came well after the log was last `written` is somebody else's.
    fn now_at(path: &Path, written: Time) -> Self {
        let Some(now) = store::Stamp::at(path) else { return Self::Seen(None) };
        let store::Stamp { id, mode, owner, size, modified, changed, is_fresh, .. } = now;
        let (kind, id, links) =
            (id.kind, FileId { inode: id.inode, born: id.born() }, now.links.into());
        let stamp = Some(Stamp { kind, mode, owner, size, id, links, modified, changed, is_fresh });
        if kind != Kind::Folder && changed.since(written).as_secs() > 10 {
            Self::Later(stamp)
        } else {
            Self::Seen(stamp)
        }
    }

    pub fn stamp(self) -> Option<Stamp> {
        match self {
            Self::Seen(stamp) | Self::Later(stamp) => stamp,
            Self::Hidden => None,
        }
    }
}

impl Change {
    pub fn new(
        path: PathBuf,
        (before, content, after): (Option<Stamp>, Content, After),
        program: String,
        (started, ended): (Time, Time),
    ) -> Self {
        let (is_lost, staged) = (false, None);
        Self {
            path,
            before,
            content,
            after,
            program,
            started,
            ended,
            _was_removed: true,
            _was_written: false,
            is_lost,
            staged,
        }
    }
}

impl Event {
    pub fn new(
        path: PathBuf,
        time: Time,
        before: Option<Stamp>,
        content: Content,
        program: String,
    ) -> Self {
        Self {
            path,
            time,
            is_new_version: false,
            before,
            content,
            _removes: true,
            _writes: false,
            program,
        }
    }
}

impl Summary {
    pub fn new(finalized: Time, loss: Option<Loss>, was_interrupted: bool) -> Self {
        Self { finalized, loss, was_interrupted, ..Self::default() }
    }
}

/// A line of the file is a record's id, `undone` or `recovered`, and the id of the undo or `-`.
pub fn marks(shelf: &Path) -> Vec<Mark> {
    let mark = |line: &str| {
        let [record, word, by] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some(Mark {
            record: record.to_owned(),
            is_whole: word == "undone",
            by: (by != "-").then(|| by.to_owned()),
        })
    };
    std::fs::read_to_string(shelf.join("marks"))
        .unwrap_or_default()
        .lines()
        .filter_map(mark)
        .collect()
}

/// Whether a folder holds nothing that a record could be read from, as when one is just being made.
pub fn is_unfinished(folder: &Path) -> bool {
    let is_empty =
        |name: &&str| folder.join(name).metadata().map_or(true, |found| found.len() == 0);
    ["record", "changes", "log", "journal", "summary.json"].iter().all(is_empty)
        && !folder.join("record").exists()
}
