//! Both ends of the questions that a fenced inside a fence asks its supervisor.
//!
//! Any process inside can ask them, so an answer gives nothing that the fence withholds.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::running::{RunningJob, running_jobs};
use crate::agent::guard::RefusalNote;
use crate::agent::passes::{Passes, RefusedLine};
use crate::config::{Explanation, HostExplanation, Policy};
use crate::error::{Context, Result};
use crate::fence::Backend;
use crate::fence::events::{Control, EXPLAIN, Effect, FsOp, Reply};
use crate::rules::{AgentSession, Endpoint};
use crate::sys::thread::Broker;
use crate::undo::restore::Keeper;
use crate::undo::{FileEdit, LostContents, Session, View};

// Two versions of fenced can meet here, so a number keeps its meaning. 2 and 8 are no longer answered,
// 0 is `EXPLAIN`, and the supervisor answers 12 itself.
const NEW_RECORD: u32 = 1;
const PRESENT_PASS: u32 = 3;
const FLUSH: u32 = 4;
const BEGIN_UNDO: u32 = 5;
const KEEP: u32 = 6;
const END_UNDO: u32 = 7;
const EXPLAIN_HOST: u32 = 9;
const IS_RECORDING: u32 = 10;
const SYNC: u32 = 11;
const SET_EDIT: u32 = 13;
const LOG_REFUSAL: u32 = 14;
const JOBS: u32 = 15;

const LONGEST_LABEL: usize = 500;

type JobLister = Box<dyn Fn(Vec<i32>) -> Vec<RunningJob> + Send + Sync>;

pub fn server(policy: Arc<Policy>, undo: Arc<Session>) -> Result<Control> {
    let list_jobs = job_lister(&policy)?;
    Ok(Arc::new(move |question, text, job| match question {
        SET_EDIT => {
            let mut edit: Option<FileEdit> = serde_json::from_slice(text).ok()?;
            if let Some(edit) = &mut edit {
                edit.id = crate::text::shorten(&edit.id, LONGEST_LABEL);
                edit.session = edit
                    .session
                    .take()
                    .and_then(|given| AgentSession::new(&given.agent, &given.id));
            }
            serde_json::to_vec(&undo.set_edit(edit.as_ref())).ok().map(Reply::Bytes)
        }
        LOG_REFUSAL => {
            let mut refusal: RefusalNote = serde_json::from_slice(text).ok()?;
            let given =
                refusal.session.and_then(|given| AgentSession::new(&given.agent, &given.id));
            refusal.session = given.or(job.session());
            refusal.log(&policy);
            Some(Reply::Number(0))
        }
        JOBS => serde_json::to_vec(&list_jobs(serde_json::from_slice(text).ok()?))
            .ok()
            .map(Reply::Bytes),
        EXPLAIN if text.len() < libc::PATH_MAX as usize => {
            let explanation = policy.explain(Path::new(OsStr::from_bytes(text)));
            serde_json::to_vec(&explanation).ok().map(Reply::Bytes)
        }
        NEW_RECORD => undo
            .start_record(job, label(&String::from_utf8_lossy(text)))
            .then_some(Reply::Number(0)),
        PRESENT_PASS => {
            let (folder, line): (String, String) = serde_json::from_slice(text).ok()?;
            let had_pass = Passes::of(&policy.host)?.present(&RefusedLine::new(&folder, &line));
            Some(Reply::Number(had_pass.into()))
        }
        EXPLAIN_HOST => {
            let to = Endpoint::parse(str::from_utf8(text).ok()?).ok()?;
            serde_json::to_vec(&policy.explain_host(&to)).ok().map(Reply::Bytes)
        }
        FLUSH => undo.flush(job).then_some(Reply::Number(0)),
        BEGIN_UNDO => undo.begin_undo(job, ids(text)?).then_some(Reply::Number(0)),
        KEEP => {
            let (effect, path): (Effect, OsString) = serde_json::from_slice(text).ok()?;
            // The monitor can read more than the command may.
            let path = Some(Path::new(&path)).filter(|path| {
                policy
                    .host
                    .resolve(path.parent().unwrap_or(path))
                    .is_ok_and(|folder| Some(&*folder) == path.parent())
                    && path.file_name().is_some()
            })?;
            Some(Reply::Bytes(
                undo.keep_for_undo(job, path, effect)?.err().unwrap_or_default().into(),
            ))
        }
        IS_RECORDING => Some(Reply::Number(undo.is_recording().into())),
        SYNC => Some(Reply::Bytes(undo.sync_for_undo(job)?.err().unwrap_or_default().into())),
        END_UNDO => {
            let (of, whole) = text.split_at(text.iter().position(|&byte| byte == b';')?);
            Some(Reply::Bytes(
                undo.end_undo(job, &ids(of)?, &ids(&whole[1..])?).unwrap_or_default().into(),
            ))
        }
        _ => None,
    }))
}

/// Lists the jobs that this fence may signal, leaving out the processes that it is given.
fn job_lister(policy: &Arc<Policy>) -> Result<JobLister> {
    let (own, has_peers) = (policy.clone(), policy.rules.peer_name.is_some());
    let list = move |askers: Vec<i32>| {
        let is_wanted = |monitor: i32, name: &OsStr| {
            monitor == nix::unistd::getpid().as_raw()
                || own.rules.peer_name.as_ref().is_some_and(|peer| name == &**peer)
        };
        running_jobs(is_wanted, &askers, &own.host)
    };
    if !has_peers || cfg!(target_os = "macos") {
        return Ok(Box::new(list));
    }
    // A peer's processes are in another Landlock domain, whose descriptors the monitor cannot list.
    let broker = Broker::start(list).context("cannot start a thread")?;
    Ok(Box::new(move |askers| broker.call(askers).unwrap_or_default()))
}

/// Tells the supervisor that a file tool starts, or with `None` has finished. Returns the lines about a loss.
pub fn set_edit<B: Backend>(edit: Option<&FileEdit>) -> Option<Vec<String>> {
    ask::<B, _>(SET_EDIT, &serde_json::to_vec(&edit).ok()?)
}

pub fn log_refusal<B: Backend>(refusal: &RefusalNote) {
    B::ask_outer(LOG_REFUSAL, &serde_json::to_vec(refusal).unwrap_or_default(), &mut []);
}

pub fn jobs<B: Backend>(askers: &[i32]) -> Option<Vec<RunningJob>> {
    ask::<B, _>(JOBS, &serde_json::to_vec(askers).ok()?)
}

/// Records' ids, separated by spaces.
fn ids(text: &[u8]) -> Option<Vec<String>> {
    let ids = str::from_utf8(text).ok()?.split_whitespace();
    ids.map(|id| {
        (id.len() == 8 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.to_owned())
    })
    .collect()
}

/// A record's label, as it is stored.
pub fn label(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| crate::text::shorten(text, LONGEST_LABEL).replace('\0', " "))
}

/// The running supervisor's verdict on a resolved path, if there is a supervisor.
pub fn explain<B: Backend>(path: &Path) -> Option<Explanation> {
    ask::<B, _>(EXPLAIN, path.as_os_str().as_bytes())
}

pub fn explain_host<B: Backend>(to: &Endpoint) -> Option<HostExplanation> {
    ask::<B, _>(EXPLAIN_HOST, to.to_string().as_bytes())
}

fn ask<B: Backend, T: DeserializeOwned>(question: u32, text: &[u8]) -> Option<T> {
    let mut answer = vec![0; 256 * 1024];
    let length = B::ask_outer(question, text, &mut answer)?;
    serde_json::from_slice(answer.get(..length)?).ok()
}

/// Whether a supervisor is recording this process, and has started a new record.
pub fn start_record<B: Backend>(label: Option<&str>) -> bool {
    B::ask_outer(NEW_RECORD, label.unwrap_or_default().as_bytes(), &mut []).is_some()
}

/// Whether a refused line had a pass. `None` if there is no supervisor to look.
pub fn present_pass<B: Backend>(folder: &str, line: &str) -> Option<bool> {
    let text = serde_json::to_vec(&(folder, line)).ok()?;
    B::ask_outer(PRESENT_PASS, &text, &mut []).map(|had_pass| had_pass == 1)
}

/// Whether the fence around this process keeps undo records. `None` if it cannot be asked.
pub fn outer_records<B: Backend>() -> Option<bool> {
    B::ask_outer(IS_RECORDING, b"", &mut []).map(|is_recording| is_recording == 1)
}

/// Has the monitor seal what it has recorded. Returns whether there is one that records.
pub fn flush<B: Backend>() -> bool {
    B::ask_outer(FLUSH, b"", &mut []).is_some()
}

/// For an undo inside a fence, which cannot write the store. The monitor records it instead.
pub struct OuterKeeper(AskOuter);

/// `Backend::ask_outer`.
type AskOuter = fn(u32, &[u8], &mut [u8]) -> Option<usize>;

impl OuterKeeper {
    pub fn begin(view: &View, ask_outer: AskOuter) -> Self {
        ask_outer(BEGIN_UNDO, Self::ids_of(view).as_bytes(), &mut []);
        Self(ask_outer)
    }

    fn ids_of(view: &View) -> String {
        view.records.iter().map(|record| &*record.id).collect::<Vec<_>>().join(" ")
    }

    fn ask(&self, question: u32, text: &[u8]) -> Option<String> {
        let mut answer = [0; 1024];
        let length = self.0(question, text, &mut answer)?;
        Some(String::from_utf8_lossy(answer.get(..length)?).into_owned())
    }
}

impl Keeper for OuterKeeper {
    fn keep(&mut self, path: &Path, effect: Effect) -> std::result::Result<(), String> {
        let question = serde_json::to_vec(&(effect, path.as_os_str())).unwrap_or_default();
        match self.ask(KEEP, &question) {
            Some(why) if why.is_empty() => Ok(()),
            Some(why) => Err(why),
            None => {
                Err("this fence cannot keep it, so undo has to run outside the fence".to_owned())
            }
        }
    }

    fn sync(&mut self) -> std::result::Result<(), String> {
        self.ask(SYNC, b"").filter(|why| !why.is_empty()).map_or(Ok(()), Err)
    }

    /// The supervisor sees each call for itself.
    fn before(&mut self, _: &FsOp) -> std::result::Result<(), String> {
        Ok(())
    }

    fn finish(&mut self, view: &View, whole: &[String], _: &LostContents) -> Option<String> {
        let question = format!("{};{}", Self::ids_of(view), whole.join(" "));
        self.ask(END_UNDO, question.as_bytes()).filter(|id| !id.is_empty())
    }
}
