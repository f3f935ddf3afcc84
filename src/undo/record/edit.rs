//! Records one call of an agent's file tool, which no supervisor sees.
//!
//! The hook before the tool observes the files, and leaves the step open. The hook after it seals the step.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::ledger::SealedRecords;
use crate::config::Policy;
use crate::fence::events::{Effect, FsOp};
use crate::rules::AgentSession;
use crate::undo::announce::Announcer;
use crate::undo::log::{Entry, Moment, Observation};
use crate::undo::observe::{ObservedCall, Recorder, Step, Watch};
use crate::undo::records::OpenLog;
use crate::undo::seal::Finished;
use crate::undo::store::{self, FileId, Head, LOG, RecordOrigin, Stamp, Store, Time};
use crate::undo::{expiry, space};

/// A call of a file tool, as its hooks are told of it.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct FileEdit {
    /// The same before and after the call.
    pub id: String,
    pub tool: String,
    /// Resolved.
    pub paths: Vec<PathBuf>,
    pub session: Option<AgentSession>,
}

impl FileEdit {
    /// What stands for a command in its record.
    pub fn command(&self, root: &Path) -> Vec<String> {
        let paths = self.paths.iter().map(|path| path.strip_prefix(root).unwrap_or(path).into());
        Head::words_of(&[self.tool.clone().into()].into_iter().chain(paths).collect::<Vec<_>>())
    }

    /// Returns a line for each file that could not be kept.
    pub fn keep(&self, policy: &Arc<Policy>, store: &Store) -> Vec<String> {
        let head = Head {
            origin: RecordOrigin::Run,
            command: self.command(policy.root()),
            session: self.session.clone(),
            edit: Some(self.id.clone()),
            ..Head::new(policy, None, false)
        };
        let (mut recorder, mut step) =
            (Recorder::new(policy.clone()), Step::new(store.clone(), head));
        for path in self
            .paths
            .iter()
            .filter(|path| path.starts_with(policy.project.top()) || !policy.is_in_temp(path))
        {
            let first_missing =
                path.ancestors().take_while(|step| step.symlink_metadata().is_err()).last();
            // The tool may write in place, so the file is copied and not linked.
            let op = FsOp::On(first_missing.unwrap_or(path).to_owned(), Effect::Truncate);
            let call =
                ObservedCall { op: &op, looked: None, may_be_slow: true, first_in_temp: None };
            let notes = recorder.notes_for(&call, &step).unwrap_or_default();
            step.observe(&notes, &|| self.tool.as_str().into());
        }
        step.failures
            .iter()
            .map(|failure| space::cannot_keep(&failure.path, &failure.why, policy))
            .collect()
    }

    /// Returns the lines about a loss.
    pub fn seal(&self, policy: &Policy, store: &Store) -> Vec<String> {
        let shelf = store.shelf(&Head::new(policy, None, false));
        let mut ledger = SealedRecords::default();
        for folder in
            store::record_folders(&shelf).iter().filter(|folder| folder.join(LOG).exists())
        {
            let Ok((mut log, _)) = OpenLog::read(folder, None) else { continue };
            if log.head.edit.as_ref() != Some(&self.id) || log.head.session != self.session {
                continue;
            }
            let Some(_lock) = store::try_lock(folder) else { continue };
            self.note_new_entries(&mut log.observations);
            let closings = Watch::of(&log.observations).look_again(Time::now(), |_| true);
            log.observations.extend(closings);
            let finished = Finished::new(folder, log.head, log.observations);
            let sealed = Finished { is_incomplete: log.is_damaged, ..finished }.seal(store, &[]);
            ledger.warnings.extend(expiry::after(store, &sealed.records));
            ledger.add(0, sealed);
        }
        ledger.take(|_| true).lines(&Announcer { store, policy })
    }

    /// An entry is known by its folder's id, so those in a folder that the tool has made can be noted only now.
    fn note_new_entries(&self, log: &mut Vec<Observation>) {
        let was_absent = |seen: &&Observation| seen.moment == Moment::Before && seen.file.is_none();
        let mut absent: HashSet<_> =
            log.iter().filter(was_absent).map(|seen| seen.entry.clone()).collect();
        let entry_at = |path: &Path| {
            Some(Entry::In(FileId::at(path.parent()?)?, path.file_name()?.to_owned()))
        };
        for path in &self.paths {
            let steps: Vec<_> = path.ancestors().collect();
            for pair in steps.windows(2).rev() {
                let (Some(entry), Some(folder)) = (entry_at(pair[0]), entry_at(pair[1])) else {
                    continue;
                };
                if absent.contains(&folder) && absent.insert(entry.clone()) {
                    log.push(Observation::new(
                        Time::now(),
                        Moment::Context,
                        folder,
                        Stamp::at(pair[1]),
                    ));
                    let mut seen = Observation::new(Time::now(), Moment::Before, entry, None);
                    seen.program = Some(self.tool.as_str().into());
                    log.push(seen);
                }
            }
        }
    }
}
