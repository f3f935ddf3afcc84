//! Records a run by scanning: before it, after it, and every few seconds in between.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::snapshot::{Next, Snapshots};
use super::{LONG_LOG, NOT_COVERED, Recorded, STOOD};
use crate::config::Policy;
use crate::error::describe;
use crate::undo::records::{self, Record};
use crate::undo::space;
use crate::undo::store::{self, Head, MIRROR, Origin, Store, TAKEN, Time};

const PAUSE: Duration = Duration::from_secs(4);
/// In a tree so large that a scan is slow, scans take at most this share of one core.
const BUSIEST: u32 = 10;
const POLL: Duration = Duration::from_millis(200);

pub struct Scanning {
    policy: Arc<Policy>,
    store: Store,
    mirror: PathBuf,
    /// A lock on the mirror that all runs share, so that the last to end knows that it is.
    running: File,
    state: Mutex<State>,
}

struct State {
    head: Head,
    scanned: Time,
    pause: Duration,
    is_over: bool,
    /// Another run has finalized a snapshot of this one.
    has_shared: bool,
    recorded: Recorded,
    failures: Vec<(PathBuf, String)>,
    /// What the last scan before an undo inside the fence did not copy.
    unkept: Vec<(PathBuf, String)>,
}

impl Scanning {
    pub fn start(policy: Arc<Policy>, store: Store, head: Head) -> io::Result<Self> {
        let head = Head { origin: Origin::Snapshot, ..head };
        let snapshots = Snapshots::lock(&store, &policy, &head)?;
        let mirror = store.shelf(&head.root, head.top_id).join(MIRROR);
        let running = File::open(&mirror)?;
        let _ = running.lock_shared();
        let taken = snapshots.scan(Next::Open(head.clone().into()))?;
        space::not_kept(&taken.failures, &policy).inspect(|line| crate::text::say(line));
        let (is_over, has_shared, recorded, failures, unkept) = Default::default();
        let state = State {
            head,
            scanned: Time::now(),
            pause: PAUSE,
            is_over,
            has_shared,
            recorded,
            failures,
            unkept,
        };
        Ok(Self { policy, store, mirror, running, state: state.into() })
    }

    /// Returns when the run has finished.
    pub fn keep_scanning(&self) {
        loop {
            std::thread::sleep(POLL);
            let mut state = self.state();
            if state.is_over {
                return;
            } else if state.scanned.age() >= state.pause {
                let started = Instant::now();
                self.scan(&mut state, |open, own| match open {
                    Some(open) if open.started.age() <= LONG_LOG || open.run != own.run => {
                        Next::GoOn
                    }
                    _ => Next::Open(Head { origin: Origin::Snapshot, ..own.clone() }.into()),
                });
                state.pause = PAUSE.max(started.elapsed() * BUSIEST);
            }
        }
    }

    /// Ends the current log, and returns its records. `alter` changes the head of the next.
    pub fn start_log(&self, alter: impl FnOnce(&mut Head)) -> Vec<Record> {
        let mut state = self.state();
        state.head.origin = Origin::Snapshot;
        alter(&mut state.head);
        let records = self.scan(&mut state, |_, own| Next::Open(own.clone().into()));
        if state.head.is_undo() {
            let unkept =
                Snapshots::lock(&self.store, &self.policy, &state.head).and_then(|at| at.unkept());
            state.unkept = unkept.unwrap_or_else(|error| vec![("/".into(), describe(&error))]);
        }
        records
    }

    /// The scan that started the undo's log has kept all that can be.
    pub fn keep_for_undo(&self, path: &Path) -> Result<(), String> {
        let state = self.state();
        if !state.head.places.iter().any(|place| path.starts_with(place)) {
            return Err(NOT_COVERED.to_owned());
        }
        let unkept = state.unkept.iter().find(|(unkept, _)| path.starts_with(unkept));
        unkept.map_or(Ok(()), |(_, why)| Err(why.clone()))
    }

    pub fn finish(&self) -> Recorded {
        let mut state = self.state();
        state.is_over = true;
        // A run that started later is still going, and needs a snapshot to go on with.
        self.scan(&mut state, |open, own| match open.filter(|open| open.run > own.run) {
            Some(other) => Next::Open(other.clone().into()),
            None => self.after_run(own),
        });
        let State { head, recorded, .. } = &mut *state;
        let (shelf, run, mut recorded) =
            (self.store.shelf(&head.root, head.top_id), head.run, std::mem::take(recorded));
        if state.has_shared {
            let mut own = records::finalized_on(&shelf);
            own.retain(|record| record.head.run == run && !recorded.ids.contains(&record.id));
            let later = std::mem::take(&mut recorded.ids);
            recorded.add(own);
            recorded.ids.extend(later);
        }
        recorded.warnings.extend(space::not_kept(&state.failures, &self.policy));
        if state.pause > STOOD && !recorded.losses.is_empty() {
            let seconds = state.pause.as_secs();
            recorded.warnings.push(format!("this tree is so large that undo scanned it only every {seconds} s, and has no newer work"));
        }
        recorded
    }

    /// The run has taken the place of the user's snapshot, and the edits after it still need one.
    fn after_run(&self, own: &Head) -> Next {
        let _ = self.running.unlock();
        let taken = self.mirror.join(TAKEN).metadata().and_then(|found| found.modified());
        let is_wanted = taken.is_ok_and(|time| Time::from(time).age() < own.limits.max_age);
        if !is_wanted || store::try_lock(&self.mirror).is_none() {
            return Next::Close;
        }
        let (origin, run) = (Origin::Snapshot, Time::now());
        Next::Open(Head { origin, run, command: Vec::new(), label: None, ..own.clone() }.into())
    }

    /// `choose` gets the head of the open snapshot, and this run's.
    fn scan(
        &self,
        state: &mut State,
        choose: impl FnOnce(Option<&Head>, &Head) -> Next,
    ) -> Vec<Record> {
        let taken =
            Snapshots::lock(&self.store, &self.policy, &state.head).and_then(|mut snapshots| {
                state.has_shared |=
                    snapshots.open.as_ref().is_none_or(|(_, open)| open.run != state.head.run);
                if snapshots.open.is_none() {
                    snapshots.reopen(&state.head)?;
                }
                let next = choose(snapshots.open.as_ref().map(|(_, head)| head), &state.head);
                snapshots.scan(next)
            });
        state.scanned = Time::now();
        match taken {
            Ok(taken) => {
                state.failures.extend(taken.failures);
                state.recorded.add(taken.finalized.clone());
                taken.finalized
            }
            Err(error) => {
                let line = format!("warning: undo could not scan the tree: {}", describe(&error));
                if !state.recorded.warnings.contains(&line) {
                    state.recorded.warnings.push(line);
                }
                Vec::new()
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
