//! One run's recording, from before the command starts to the lines at its end.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use super::record::snapshot::{self, Snapshots, Taken};
use super::store::{self, Head, Origin, Record, SUMMARY, Store, Time, VERSION};
use super::{Live, Opened, Tree, loss};
use crate::config::Policy;
use crate::error::describe;
use crate::fence::events::{Change, ChangeEvents, Observer, Outcome, Progress};
use crate::rules::{Grant, Source};
use crate::text;

/// Long scripts are not worth a record's room.
const LONGEST_WORD: usize = 2000;

/// The observer that records a run.
pub struct Session {
    recorder: Recorder,
    ids: OnceLock<Vec<String>>,
}

enum Recorder {
    Off,
    Live(Arc<Live>),
    Scanned { store: Store, policy: Arc<Policy>, id: String },
}

#[derive(Default)]
struct Ending {
    ids: Vec<String>,
    lines: Vec<String>,
}

impl Head {
    pub fn new(policy: &Policy, origin: Origin, command: &[OsString]) -> Self {
        let word = |word: &OsString| text::shorten(&word.to_string_lossy(), LONGEST_WORD);
        let is_state = |grant: &&Grant| matches!(grant.source, Source::State(_));
        let git = policy.project.git().map(|git| &git.common);
        let users_list =
            policy.host.xdg("XDG_CONFIG_HOME", ".config").map(|at| at.join("git/ignore"));
        Self {
            version: VERSION,
            root: policy.root().to_owned(),
            places: policy.undo.places.clone(),
            skips: policy.undo.skips.clone(),
            state: policy
                .rules
                .grants
                .iter()
                .filter(is_state)
                .map(|grant| grant.path.clone())
                .collect(),
            top: policy.project.top().to_owned(),
            ignore_lists: users_list
                .into_iter()
                .chain(git.map(|at| at.join("info/exclude")))
                .collect(),
            git: git.into_iter().cloned().collect(),
            started: Time::now(),
            origin,
            command: command.iter().take(100).map(word).collect(),
            label: None,
            limits: policy.undo.limits,
        }
    }
}

impl Session {
    pub fn start(policy: &Arc<Policy>, command: &[OsString], events: ChangeEvents) -> Self {
        Self { recorder: Recorder::start(policy, command, events), ids: OnceLock::new() }
    }

    /// Returns whether the run is being recorded in a way that allows it.
    pub fn start_record(&self, label: Option<String>) -> bool {
        let Recorder::Live(live) = &self.recorder else { return false };
        live.start_record(label);
        true
    }

    /// Empty until the run has finished.
    pub fn record_ids(&self) -> Vec<String> {
        self.ids.get().cloned().unwrap_or_default()
    }
}

impl Observer for Session {
    fn before_change(&self, change: &Change) -> Progress {
        match &self.recorder {
            Recorder::Live(live) if change.may_be_slow => {
                live.keep_slowly(change.op, change.program)
            }
            Recorder::Live(live) if !live.keep_now(change.op, change.is_absent, change.program) => {
                return Progress::NeedsTime;
            }
            _ => {}
        }
        Progress::Done
    }

    fn finished(&self, outcome: &Outcome) {
        let Ending { ids, lines } = self.recorder.finish(outcome.has_leftovers);
        let _ = self.ids.set(ids);
        // Not even `--quiet` hides a loss.
        lines.iter().for_each(|line| text::say(line));
    }

    fn leftovers_finished(&self) {
        if let Recorder::Live(live) = &self.recorder {
            live.finish(false);
        }
    }
}

impl Recorder {
    fn start(policy: &Arc<Policy>, command: &[OsString], events: ChangeEvents) -> Self {
        let Some(store) = Store::of(&policy.host).ok().filter(|_| policy.undo.enabled.value) else {
            return Self::Off;
        };
        let head = Head::new(policy, Origin::Run, command);
        match events {
            ChangeEvents::Unavailable(_) => Self::Off,
            ChangeEvents::Sent => Self::Live(Arc::new(Live::new(policy.clone(), store, head))),
            ChangeEvents::NeverOnThisSystem if !store.is_writable() => Self::Off,
            ChangeEvents::NeverOnThisSystem
                if snapshot::refusal(policy.root(), &policy.host).is_some() =>
            {
                Self::Off
            }
            ChangeEvents::NeverOnThisSystem => {
                match Snapshots::lock(&store, policy).and_then(|scans| scans.take(Some(head))) {
                    Ok(Taken { opened, failures, .. }) => {
                        not_kept(&failures, policy).inspect(|line| text::say(line));
                        let id = opened.map(|record| record.id).unwrap_or_default();
                        Self::Scanned { store, policy: policy.clone(), id }
                    }
                    Err(error) => {
                        text::say(&format!("warning: no undo for this run: {}", describe(&error)));
                        Self::Off
                    }
                }
            }
        }
    }

    fn finish(&self, has_leftovers: bool) -> Ending {
        match self {
            Self::Off => Ending::default(),
            Self::Live(live) => {
                let outcome = live.finish(has_leftovers);
                let last = outcome.ids.last();
                let untold =
                    outcome.first_untold.map(|line| more(line, outcome.failures - outcome.told));
                let notable = outcome.notable.into_iter();
                let lasting = notable
                    .filter_map(|at| if Some(&at.id) == last { Some(at) } else { reassess(at) });
                let lines = untold
                    .into_iter()
                    .chain(lasting.filter_map(|at| announce("this run", &at)))
                    .chain(
                        outcome.unheard.iter().filter_map(|at| announce("a background job", at)),
                    );
                Ending { lines: lines.collect(), ids: outcome.ids }
            }
            Self::Scanned { store, policy, id } => {
                let taken = Snapshots::lock(store, policy).and_then(|scans| {
                    // A run that started later is still going, and needs a snapshot to go on with.
                    let others = scans.open.clone().filter(|open| open.id != *id);
                    scans.take(others.map(|open| open.head))
                });
                let own = store.find(id).ok().filter(|own| own.summary.is_some());
                let latest = taken.ok().and_then(|taken| taken.finalized).filter(|at| at.id != *id);
                let records: Vec<_> = own.into_iter().chain(latest).collect();
                Ending {
                    lines: records.iter().filter_map(|at| announce("this run", at)).collect(),
                    ids: records.into_iter().map(|record| record.id).collect(),
                }
            }
        }
    }
}

/// A line on the files that a scan could not keep.
pub fn not_kept(failures: &[(PathBuf, String)], policy: &Policy) -> Option<String> {
    let (path, why) = failures.first()?;
    Some(more(format!("warning: undo cannot keep {}: {why}", policy.show(path)), failures.len()))
}

fn more(first: String, all: usize) -> String {
    if all > 1 { format!("{first}; nor {} more", all - 1) } else { first }
}

/// What an early part of a long run deleted, a later part may have made again.
fn reassess(record: Record) -> Option<Record> {
    let Opened { mut record, mut summary, mut changes, blobs } = Opened::read(record).ok()?;
    let mut tree = Tree::default();
    changes.retain(|change| !change.is_deleted() || tree.stamp(&change.intent.path).is_none());
    summary.loss = loss::describe(&record.head, &changes, &summary.repositories, &blobs);
    let _ = store::write_json(&record.folder.join(SUMMARY), &summary);
    record.summary = Some(summary);
    Some(record)
}

fn announce(who: &str, record: &Record) -> Option<String> {
    let loss = record.summary.as_ref()?.loss.as_ref()?;
    Some(format!("{who} deleted {loss}; `fenced undo {}` brings that back", record.id))
}
