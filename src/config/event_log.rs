//! The lasting log of blocks, refusals, losses and limits.
//!
//! `events/` in the state folder has a file of JSON lines for each root and kind, so that a flood of one
//! kind, or in one project, pushes out nothing else. A full file replaces the one before it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use serde::{Deserialize, Serialize};

use super::{Host, Masker, Policy, key_of};
use crate::rules::AgentSession;
use crate::sys::state;
use crate::text;

pub const FOLDER: &str = "events";
/// How the name of `doctor`'s scratch folder starts. What is blocked there is no event.
pub const DOCTORS_SCRATCH: &str = "fenced-doctor-";
const LARGEST_FILE: u64 = 2 << 20;
const MOST_FILES: usize = 1000;
const LONGEST_TEXT: usize = 600;
/// Of one kind, by one run. At that rate the two files of a kind hold more than a night.
const MOST_AN_HOUR: u32 = 120;
const HOUR: Duration = Duration::from_secs(3600);

/// By kind: when this process's current hour began, and its events since.
static SPENT: Mutex<BTreeMap<EventKind, (Instant, u32)>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EventKind {
    Loss,
    Limit,
    Refusal,
    Block,
}

/// One line of the log. A field can be added with a default; any other change needs a new `version`.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoggedEvent {
    pub version: u32,
    /// RFC 3339 in UTC with milliseconds, so that the order of the texts is that of the times.
    pub time: String,
    pub root: String,
    pub kind: EventKind,
    pub command: Vec<String>,
    pub agent: Option<String>,
    pub session: Option<String>,
    pub what: String,
    /// A command that starts with `fenced`, or advice in words.
    pub next: String,
    /// For a loss, the id of its undo record.
    pub record: Option<String>,
}

/// What its writer knows of an event.
pub struct Incident<'a> {
    pub kind: EventKind,
    pub command: &'a [OsString],
    pub session: Option<AgentSession>,
    pub what: String,
    pub next: String,
    pub record: Option<&'a str>,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Loss => "loss",
            Self::Limit => "limit",
            Self::Refusal => "refusal",
            Self::Block => "block",
        }
    }
}

impl LoggedEvent {
    pub fn agent_session(&self) -> Option<AgentSession> {
        AgentSession::new(self.agent.as_deref()?, self.session.as_deref()?)
    }

    pub fn age(&self) -> Duration {
        humantime::parse_rfc3339(&self.time)
            .ok()
            .and_then(|time| time.elapsed().ok())
            .unwrap_or_default()
    }
}

/// A moment as the log spells it.
pub fn spell_time(time: SystemTime) -> String {
    const YEAR_9999: Duration = Duration::from_secs(253_402_300_799);
    let time = time.clamp(SystemTime::UNIX_EPOCH, SystemTime::UNIX_EPOCH + YEAR_9999);
    humantime::format_rfc3339_millis(time).to_string()
}

/// Inside a fence this does nothing, since the outer supervisor logs what it sees.
pub fn append(mut incident: Incident, policy: &Policy) {
    let (Some(state), false) = (policy.host.state_folder(), policy.host.is_fenced()) else {
        return;
    };
    if policy
        .root()
        .iter()
        .any(|name| name.as_encoded_bytes().starts_with(DOCTORS_SCRATCH.as_bytes()))
    {
        return;
    }
    match spend(incident.kind) {
        ..=MOST_AN_HOUR => {}
        count if count == MOST_AN_HOUR + 1 => {
            incident.what += &format!(
                "; the run passed {MOST_AN_HOUR} of these, and the rest of that hour is not logged"
            );
        }
        _ => return,
    }
    let Incident { kind, command, session, what, next, record } = incident;
    let masker = Masker::new(&policy.host);
    let (agent, session) = session.map(|session| (session.agent, session.id)).unzip();
    let event = LoggedEvent {
        version: 1,
        time: spell_time(SystemTime::now()),
        root: policy.root().to_string_lossy().into_owned(),
        kind,
        command: shortened(&masker.command(command)),
        agent,
        session,
        what: text::shorten(&masker.text(&what), LONGEST_TEXT),
        // A command that was cut short would do something else.
        next: if next.len() > LONGEST_TEXT {
            "see the run's card".to_owned()
        } else {
            masker.text(&next)
        },
        record: record.map(str::to_owned),
    };
    let file = state.join(FOLDER).join(format!("{}-{}.jsonl", key_of(policy.root()), kind.name()));
    let _ = write(&file, &event);
}

/// Every file of the log.
pub fn files(host: &Host) -> io::Result<Vec<PathBuf>> {
    let Some(state) = host.state_folder() else { return Ok(Vec::new()) };
    match state.join(FOLDER).read_dir() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => Ok(entries?.flatten().map(|entry| entry.path()).collect()),
    }
}

/// A line that a full disk has cut short is passed over.
pub fn parse(lines: &[u8]) -> impl Iterator<Item = LoggedEvent> {
    lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// Counts an event, and returns how many of its kind this hour has had.
fn spend(kind: EventKind) -> u32 {
    let mut spent = SPENT.lock().unwrap_or_else(PoisonError::into_inner);
    let (since, count) = spent.entry(kind).or_insert((Instant::now(), 0));
    if since.elapsed() > HOUR {
        (*since, *count) = (Instant::now(), 0);
    }
    *count = count.saturating_add(1);
    *count
}

fn shortened(command: &[OsString]) -> Vec<String> {
    let (mut words, mut room) = (Vec::new(), LONGEST_TEXT);
    for word in command {
        if room < 4 {
            words.push("…".to_owned());
            break;
        }
        let word = text::shorten(&word.to_string_lossy(), room);
        room = room.saturating_sub(word.len() + 3);
        words.push(word);
    }
    words
}

fn write(file: &Path, event: &LoggedEvent) -> io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    match file.metadata() {
        Ok(found) if found.len() >= LARGEST_FILE => {
            state::rename(file, &file.with_extension("old"))?
        }
        Ok(_) => {}
        Err(_) => {
            state::create_dir(folder)?;
            remove_oldest(folder);
        }
    }
    let mut line = serde_json::to_vec(event)?;
    line.push(b'\n');
    let mut file = state::open(file, |how| how.append(true).create(true))?;
    let length = file.metadata()?.len();
    // Half a line would spoil the next one too.
    file.write_all(&line).inspect_err(|_| drop(file.set_len(length)))
}

fn remove_oldest(folder: &Path) {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
        .collect();
    files.sort();
    for (_, path) in files.iter().rev().skip(MOST_FILES - 1) {
        let _ = state::remove_file(path);
    }
}
