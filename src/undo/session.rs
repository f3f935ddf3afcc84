//! One run's recording, from before the command starts to the lines at its end.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, PoisonError, RwLock};

use super::announce::{Announcer, Culprit};
use super::disk::rebased;
use super::history::History;
use super::observe::refusal;
use super::record::{Budget, FileEdit, Live, Recorded, Scanning};
use super::records::Record;
use super::store::{FileId, Head, RecordOrigin, Store, Time};
use super::{migrate, restore, space};
use crate::config::{Policy, UndoMethod};
use crate::error::describe;
use crate::fence::events::{
    ChangeEvents, Effect, Exit, FsOp, Job, Observer, Outcome, PendingCall, Progress,
};
use crate::rules::paths::is_within;
use crate::rules::{Grant, Source};
use crate::text;

/// The observer that records a run.
pub struct Session {
    policy: Arc<Policy>,
    whole_run: Arc<Job>,
    store: Option<Store>,
    /// The recorder is replaced only before the command starts, if the supervisor turns out to be missing.
    recorder: RwLock<Option<Recording>>,
    aliases: OnceLock<Vec<(PathBuf, PathBuf)>>,
}

#[derive(Clone)]
enum Recording {
    Live(Arc<Live>),
    Scanning(Arc<Scanning>),
}

/// How a run is recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Calls,
    Scan,
    /// By scanning, if that is quick. Holds why there is no supervisor.
    ScanInstead(&'static str),
    ByOuterFence,
}

/// An error says why runs are not recorded at all.
pub fn method(policy: &Policy, events: ChangeEvents) -> Result<Method, String> {
    let (enabled, host) = (&policy.undo.enabled, &policy.host);
    let method = match (policy.undo.method.value, events) {
        _ if !enabled.value => {
            return Err(format!("switched off ({})", host.describe(&enabled.source)));
        }
        _ if host.state_folder().is_none() => {
            return Err("there is no HOME to keep it in".to_owned());
        }
        (UndoMethod::Auto, ChangeEvents::Sent) => return Ok(Method::Calls),
        (_, ChangeEvents::SentToOuterFence) => return Ok(Method::ByOuterFence),
        _ if host.is_fenced() => return Ok(Method::ByOuterFence),
        (UndoMethod::Auto, ChangeEvents::Unavailable(why)) => Method::ScanInstead(why),
        _ => Method::Scan,
    };
    refusal(policy.root(), host)
        .map_or(Ok(method), |why| Err(format!("it would have to scan, and the root {why}")))
}

impl Head {
    /// The head of a job's first record, or with no job that of a snapshot.
    pub fn new(policy: &Policy, job: Option<&Job>, is_scan: bool) -> Self {
        let is_state = |grant: &&Grant| matches!(grant.source, Source::State(_));
        let (git, top) = (policy.project.git().map(|git| &git.common), policy.project.top());
        let now = job.map_or_else(Time::now, |job| job.started.into());
        let mut places = policy.undo.places.clone();
        places.retain(|place| !is_scan || refusal(place, &policy.host).is_none());
        Self {
            root: policy.root().to_owned(),
            places,
            state: policy.rules.grants.iter().filter(is_state).map(|at| at.path.clone()).collect(),
            top: top.to_owned(),
            ignore_lists: policy.project.git_config(&policy.host).ignore_lists(
                policy.project.top(),
                policy.project.git(),
                &policy.host,
            ),
            git: git.into_iter().cloned().collect(),
            top_id: FileId::at(top),
            run: now,
            job: now,
            started: now,
            origin: if job.is_some() { RecordOrigin::Run } else { RecordOrigin::Snapshot },
            scan: is_scan.then(|| (&policy.undo.left_out).into()),
            command: job.map(|job| Self::words_of(&job.command())).unwrap_or_default(),
            label: None,
            limits: policy.undo.limits,
            session: job.and_then(Job::session),
            edit: None,
        }
    }
}

impl Session {
    /// `outer_records` asks whether the fence around this one records changes. It returns `None` if it cannot ask.
    pub fn start(
        policy: &Arc<Policy>,
        whole_run: &Arc<Job>,
        events: ChangeEvents,
        outer_records: impl FnOnce() -> Option<bool>,
    ) -> Self {
        let session = Self {
            policy: policy.clone(),
            whole_run: whole_run.clone(),
            store: Store::of(&policy.host).ok(),
            recorder: RwLock::default(),
            aliases: OnceLock::new(),
        };
        session.choose_recorder(events, outer_records);
        session
    }

    fn choose_recorder(&self, events: ChangeEvents, outer_records: impl FnOnce() -> Option<bool>) {
        let (policy, Some(store)) = (&self.policy, &self.store) else { return };
        let head = |is_scan| Head::new(policy, Some(&self.whole_run), is_scan);
        let scanning = |budget| {
            let started = Scanning::start(policy.clone(), store.clone(), head(true), budget);
            started
                .map(|scanning| Some(Recording::Scanning(scanning.into())))
                .map_err(|error| describe(&error))
        };
        let chosen = match method(policy, events) {
            _ if !policy.undo.enabled.value => Ok(None),
            Ok(Method::Calls) => Ok(Some(Recording::Live(
                Live::new(policy.clone(), store.clone(), head(false)).into(),
            ))),
            Ok(Method::Scan) => scanning(Budget::UNLIMITED),
            Ok(Method::ScanInstead(why)) => scanning(Budget::QUICK)
                .map_err(|error| format!("there is no supervisor, as {why}, and {error}")),
            Ok(Method::ByOuterFence) if outer_records() == Some(false) => {
                Err("the fence around this one records nothing".to_owned())
            }
            Ok(Method::ByOuterFence) => Ok(None),
            Err(why) => Err(why),
        };
        let recorder = chosen.unwrap_or_else(|why| {
            text::say(&format!("warning: undo is off for this run: {why}"));
            None
        });
        *self.recorder.write().unwrap_or_else(PoisonError::into_inner) = recorder;
    }

    pub fn is_recording(&self) -> bool {
        self.recorder().is_some()
    }

    /// Returns whether the run is being recorded.
    pub fn start_record(&self, job: &Arc<Job>, label: Option<String>) -> bool {
        self.end_record(job, |head| head.label = label);
        self.is_recording()
    }

    /// Seals the records of the jobs that have ended, and returns the lines about their losses.
    pub fn take_losses(&self) -> Vec<String> {
        match (self.recorder(), &self.store) {
            (Some(Recording::Live(live)), Some(store)) => {
                live.take_ended().lines(&Announcer { store, policy: &self.policy })
            }
            _ => Vec::new(),
        }
    }

    /// A file tool of the fenced agent starts, or with `None` has finished. Returns the lines about a loss.
    pub fn set_edit(&self, edit: Option<&FileEdit>) -> Vec<String> {
        match (self.recorder(), &self.store) {
            (Some(Recording::Live(live)), Some(store)) => live
                .set_edit(&self.whole_run, edit)
                .lines(&Announcer { store, policy: &self.policy }),
            _ => {
                self.end_record(&self.whole_run, |_| {});
                Vec::new()
            }
        }
    }

    /// Seals what there is, so that a subcommand inside the fence can read it.
    pub fn flush(&self, job: &Arc<Job>) -> bool {
        self.store
            .iter()
            .filter(|store| store.is_writable())
            .for_each(|store| drop(migrate::all(store)));
        self.end_record(job, |_| {});
        self.is_recording()
    }

    /// From here to `end_undo`, the job's changes are recorded as an undo of these records.
    pub fn begin_undo(&self, job: &Arc<Job>, of: Vec<String>) -> bool {
        self.end_record(job, |head| head.origin = RecordOrigin::Undo(of));
        self.is_recording()
    }

    pub fn keep_for_undo(
        &self,
        job: &Arc<Job>,
        path: &Path,
        effect: Effect,
    ) -> Option<Result<(), String>> {
        Some(match self.recorder()? {
            Recording::Live(live) => live.keep_for_undo(job, path, effect),
            Recording::Scanning(scanning) => scanning.keep_for_undo(path),
        })
    }

    pub fn sync_for_undo(&self, job: &Job) -> Option<Result<(), String>> {
        Some(match self.recorder()? {
            Recording::Live(live) => live.sync(job),
            Recording::Scanning(scanning) => scanning.sync(),
        })
    }

    /// Returns the id of the undo's own record. `whole` are those that it claims to have undone.
    pub fn end_undo(&self, job: &Arc<Job>, of: &[String], whole: &[String]) -> Option<String> {
        self.recorder()?;
        let own = match self.recorder()? {
            Recording::Live(live) => live.end_undo(job),
            Recording::Scanning(scanning) => scanning.start_record(|_| {}),
        };
        let own = own.filter(|record| record.head.is_undo()).map(|record| record.id);
        let history = History::of(&self.policy.project, &self.policy.host, self.store.as_ref()?);
        for record in
            history.records.iter().chain(&history.in_temp).filter(|at| of.contains(&at.id))
        {
            // Any process inside the fence can claim to have undone a record, so the claim alone never clears a loss.
            restore::conclude(record, whole.contains(&record.id), None, own.as_deref());
        }
        own
    }

    /// The run's records so far, or those of one job.
    pub fn record_ids(&self, job: Option<u64>) -> Vec<String> {
        match self.recorder() {
            Some(Recording::Live(live)) => live.record_ids(job),
            Some(Recording::Scanning(scanning)) if job.is_none_or(|job| job == 0) => {
                scanning.record_ids()
            }
            _ => Vec::new(),
        }
    }

    fn end_record(&self, job: &Arc<Job>, alter: impl FnOnce(&mut Head)) {
        match self.recorder() {
            Some(Recording::Live(live)) => live.start_record(job, alter),
            Some(Recording::Scanning(scanning)) => _ = scanning.start_record(alter),
            None => {}
        }
    }

    fn recorder(&self) -> Option<Recording> {
        self.recorder.read().unwrap_or_else(PoisonError::into_inner).clone()
    }

    fn say(&self, recorded: Recorded) {
        if let Some(store) = &self.store {
            recorded.say(&Announcer { store, policy: &self.policy });
        }
    }

    /// The same call under the names that records use, if a bind mount gives it others.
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
            &FsOp::Move { ref from, ref to, target } => {
                both(from, to).map(|(from, to)| FsOp::Move { from, to, target })
            }
        }
    }
}

impl Observer for Session {
    fn supervisor_unavailable(&self, why: &'static str) {
        if matches!(self.recorder(), Some(Recording::Live(_))) {
            self.choose_recorder(ChangeEvents::Unavailable(why), || None);
        }
    }

    fn background_work(&self) -> Option<Box<dyn FnOnce() + Send>> {
        let Recording::Scanning(scanning) = self.recorder()? else { return None };
        Some(Box::new(move || scanning.keep_scanning()))
    }

    fn before_change(&self, call: &PendingCall) -> Progress {
        let Some(Recording::Live(live)) = self.recorder() else { return Progress::Done };
        let renamed = self.without_aliases(call.op);
        if live.before(renamed.as_ref().unwrap_or(call.op), call) {
            Progress::Done
        } else {
            Progress::NeedsTime
        }
    }

    /// The loss of a line that was typed in a shell is told before the next prompt.
    fn before_prompt(&self) {
        if let Some(Recording::Live(live)) = self.recorder() {
            self.say(live.take_ended());
        }
    }

    fn finished(&self, outcome: &Outcome) {
        let (Some(recorder), Some(store)) = (self.recorder(), &self.store) else { return };
        let (mut recorded, has_told_of_space) = match recorder {
            Recording::Live(live) => (live.finish(outcome.has_leftovers), live.has_told_of_space()),
            Recording::Scanning(scanning) => (scanning.finish(outcome.has_leftovers), false),
        };
        let root = self.policy.root();
        if !has_told_of_space
            && (outcome.exit != Exit::Code(0) || !self.record_ids(None).is_empty())
        {
            recorded.warnings.extend(space::warning(store, root, space::TIGHT));
        }
        self.say(recorded);
        let unheard = store.take_unheard(root);
        if !unheard.is_empty() {
            let history = History::of(&self.policy.project, &self.policy.host, store);
            let records: Vec<&Record> =
                unheard.iter().filter_map(|id| history.get(id).ok()).collect();
            let announcer = Announcer { store, policy: &self.policy };
            let lines = records
                .iter()
                .flat_map(|record| announcer.lines(record, Culprit::Background, true));
            lines.for_each(|line| text::say(&line));
        }
    }

    fn leftovers_finished(&self) {
        if let Some(Recording::Live(live)) = self.recorder() {
            live.finish(false);
        }
    }
}
