//! One run's recording, from before the command starts to the lines at its end.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::history::History;
use super::record::{Live, Recorded, Scanning, snapshot};
use super::records::Record;
use super::store::{FileId, Head, Origin, Store, Time};
use super::tree::rebased;
use super::{announce, restore, space};
use crate::config::{Policy, UndoMethod};
use crate::error::describe;
use crate::fence::events::{Change, ChangeEvents, Effect, Exit, FsOp, Observer, Outcome, Progress};
use crate::rules::paths::is_within;
use crate::rules::{Grant, Source};
use crate::text;

/// Long scripts are not worth a record's room.
const LONGEST_WORD: usize = 2000;

/// The observer that records a run.
pub struct Session {
    policy: Arc<Policy>,
    recorder: Option<(Recorder, Store)>,
    aliases: OnceLock<Vec<(PathBuf, PathBuf)>>,
    ids: OnceLock<Vec<String>>,
}

enum Recorder {
    Live(Arc<Live>),
    Scanning(Arc<Scanning>),
}

impl Head {
    pub fn new(policy: &Policy, origin: Origin, command: &[OsString]) -> Self {
        let word = |word: &OsString| text::shorten(&word.to_string_lossy(), LONGEST_WORD);
        let is_state = |grant: &&Grant| matches!(grant.source, Source::State(_));
        let (git, top) = (policy.project.git().map(|git| &git.common), policy.project.top());
        let now = Time::now();
        Self {
            root: policy.root().to_owned(),
            places: policy.undo.places.clone(),
            skips: policy.undo.skips.clone(),
            state: policy.rules.grants.iter().filter(is_state).map(|at| at.path.clone()).collect(),
            top: top.to_owned(),
            ignore_lists: policy
                .project
                .git_config(&policy.host)
                .ignore_lists(&policy.project, &policy.host),
            git: git.into_iter().cloned().collect(),
            top_id: FileId::at(top),
            run: now,
            started: now,
            is_scan: origin == Origin::Snapshot,
            origin,
            command: command.iter().take(100).map(word).collect(),
            label: None,
            limits: policy.undo.limits,
        }
    }
}

/// Whether runs are recorded by scanning. An error says why they are not recorded at all.
pub fn method(policy: &Policy, events: ChangeEvents) -> Result<UndoMethod, String> {
    let (enabled, host) = (&policy.undo.enabled, &policy.host);
    match (policy.undo.method.value, events) {
        _ if !enabled.value => Err(format!("switched off ({})", host.describe(&enabled.source))),
        _ if host.state_folder().is_none() => Err("there is no HOME to keep it in".to_owned()),
        (UndoMethod::Auto, ChangeEvents::Sent) => Ok(UndoMethod::Auto),
        (UndoMethod::Auto, ChangeEvents::Unavailable(why)) => {
            Err(format!("it needs the supervisor, but {why}; `--undo-method scan` needs none"))
        }
        _ => snapshot::refusal(policy.root(), host)
            .map_or(Ok(UndoMethod::Scan), |why| Err(format!("the root {why}"))),
    }
}

impl Session {
    pub fn start(policy: &Arc<Policy>, command: &[OsString], events: ChangeEvents) -> Self {
        let start = |store: Store| {
            let head = || Head::new(policy, Origin::Run, command);
            let started = match method(policy, events) {
                Ok(UndoMethod::Auto) => {
                    Ok(Recorder::Live(Live::new(policy.clone(), store.clone(), head()).into()))
                }
                // The outer fence records this run.
                Ok(UndoMethod::Scan) if !store.is_writable() => return None,
                Ok(UndoMethod::Scan) => Scanning::start(policy.clone(), store.clone(), head())
                    .map(|scanning| Recorder::Scanning(scanning.into()))
                    .map_err(|error| describe(&error)),
                Err(why)
                    if policy.undo.enabled.value
                        && policy.undo.method.value == UndoMethod::Scan =>
                {
                    Err(why)
                }
                Err(_) => return None,
            };
            let started = started
                .inspect_err(|why| text::say(&format!("warning: no undo for this run: {why}")));
            Some((started.ok()?, store))
        };
        let recorder = Store::of(&policy.host).ok().and_then(start);
        Self { policy: policy.clone(), recorder, aliases: OnceLock::new(), ids: OnceLock::new() }
    }

    /// Returns whether the run is being recorded.
    pub fn start_record(&self, label: Option<String>) -> bool {
        self.start_log(|head| head.label = label).is_some()
    }

    /// Finalizes what there is, so that an undo inside the fence can take it.
    pub fn flush(&self) -> bool {
        self.start_log(|_| {}).is_some()
    }

    /// From here to `end_undo`, changes are recorded as an undo of these records.
    pub fn begin_undo(&self, of: Vec<String>) -> bool {
        self.start_log(|head| head.origin = Origin::Undo(of)).is_some()
    }

    pub fn keep_for_undo(&self, path: &Path, effect: Effect) -> Option<Result<(), String>> {
        Some(match &self.recorder.as_ref()?.0 {
            Recorder::Live(live) => live.keep_for_undo(path, effect),
            Recorder::Scanning(scanning) => scanning.keep_for_undo(path),
        })
    }

    /// Returns the id of the undo's own record. `whole` are those that it claims to have undone.
    pub fn end_undo(&self, of: &[String], whole: &[String]) -> Option<String> {
        let own = self.start_log(|_| {})?.pop().filter(|record| record.head.is_undo());
        let own = own.map(|record| record.id);
        let history =
            History::of(&self.policy.project, &self.policy.host, &self.recorder.as_ref()?.1);
        for record in of.iter().filter_map(|id| history.get(id).ok()) {
            // Anything inside can make that claim, so it never clears a loss.
            restore::conclude(record, whole.contains(&record.id), false, own.as_deref());
        }
        own
    }

    /// Empty until the run has finished.
    pub fn record_ids(&self) -> Vec<String> {
        self.ids.get().cloned().unwrap_or_default()
    }

    fn start_log(&self, alter: impl FnOnce(&mut Head)) -> Option<Vec<Record>> {
        Some(match &self.recorder.as_ref()?.0 {
            Recorder::Live(live) => live.start_log(alter),
            Recorder::Scanning(scanning) => scanning.start_log(alter),
        })
    }

    /// The same change under the names that records use, if a bind mount gives it others.
    fn without_aliases(&self, op: &FsOp) -> Option<FsOp> {
        let places = &self.policy.undo.places;
        let real = |path: &Path| {
            let is_plain = places.iter().any(|place| is_within(path, place))
                || is_within(path, "/dev".as_ref()) && !is_within(path, "/dev/shm".as_ref());
            let aliases = (!is_plain)
                .then(|| self.aliases.get_or_init(|| crate::sys::os::aliases_of(places)))?;
            aliases.iter().find_map(|(alias, real)| rebased(path, alias, real))
        };
        let both = |from: &PathBuf, to: &PathBuf| match (real(from), real(to)) {
            (None, None) => None,
            (one, other) => {
                Some((one.unwrap_or_else(|| from.clone()), other.unwrap_or_else(|| to.clone())))
            }
        };
        match op {
            FsOp::On(path, effect) => Some(FsOp::On(real(path)?, *effect)),
            FsOp::Link { from, to } => both(from, to).map(|(from, to)| FsOp::Link { from, to }),
            &FsOp::Move { ref from, ref to, is_exchange } => {
                both(from, to).map(|(from, to)| FsOp::Move { from, to, is_exchange })
            }
        }
    }
}

impl Observer for Session {
    fn background_work(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let Some((Recorder::Scanning(scanning), _)) = &self.recorder else { return None };
        let scanning = scanning.clone();
        Some(Box::new(move || scanning.keep_scanning()))
    }

    fn before_change(&self, change: &Change) -> Progress {
        let Some((Recorder::Live(live), _)) = &self.recorder else { return Progress::Done };
        let renamed = self.without_aliases(change.op);
        let op = renamed.as_ref().unwrap_or(change.op);
        if change.may_be_slow {
            live.keep_slowly(op, change.program);
        } else if !live.keep_now(op, change.is_absent, change.program) {
            return Progress::NeedsTime;
        }
        Progress::Done
    }

    /// Each command of an interactive shell gets records of its own, and its loss is told at once.
    fn before_prompt(&self) {
        let Some((Recorder::Live(live), _)) = &self.recorder else { return };
        for loss in live.take_losses() {
            announce::line("that command", &loss, Default::default())
                .inspect(|line| text::say(line));
        }
    }

    fn finished(&self, outcome: &Outcome) {
        let Some((recorder, store)) = &self.recorder else { return };
        let (Recorded { ids, losses, mut warnings }, has_told_of_space) = match recorder {
            Recorder::Live(live) => (live.finish(outcome.has_leftovers), live.has_told_of_space()),
            Recorder::Scanning(scanning) => (scanning.finish(), false),
        };
        let root = self.policy.root();
        if !has_told_of_space && (outcome.exit != Exit::Code(0) || !ids.is_empty()) {
            warnings.extend(space::warning(store, root, space::TIGHT));
        }
        let unheard = store.take_unheard(root);
        let needs_history =
            !unheard.is_empty() || losses.iter().any(|loss| Some(&loss.id) != ids.last());
        let history =
            needs_history.then(|| History::of(&self.policy.project, &self.policy.host, store));
        let own = losses.into_iter().filter_map(|loss| match &history {
            Some(history) if Some(&loss.id) != ids.last() => {
                announce::if_lasting("this run", loss, history)
            }
            _ => announce::line("this run", &loss, Default::default()),
        });
        let earlier = history.iter().flat_map(|history| {
            let records = unheard.iter().filter_map(|id| history.get(id).ok());
            records.filter_map(|record| {
                announce::if_lasting("a background job", record.clone(), history)
            })
        });
        // Not even `--quiet` hides a loss.
        warnings.into_iter().chain(own).chain(earlier).for_each(|line| text::say(&line));
        let _ = self.ids.set(ids);
    }

    fn leftovers_finished(&self) {
        if let Some((Recorder::Live(live), _)) = &self.recorder {
            live.finish(false);
        }
    }
}
