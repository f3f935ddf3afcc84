//! Both ends of the questions that a fenced inside a fence asks its supervisor.
//!
//! Any process inside can ask them, so an answer gives nothing that the fence withholds.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use crate::agent::passes::{Passes, Refusal};
use crate::config::{Explanation, Policy};
use crate::fence::Backend;
use crate::fence::events::{Control, Reply};
use crate::undo::Session;

// Two versions of fenced can meet here, so a number keeps its meaning. 2 is no longer answered.
const EXPLAIN: u32 = 0;
const NEW_RECORD: u32 = 1;
const PRESENT_PASS: u32 = 3;

const LONGEST_LABEL: usize = 500;

pub fn server(policy: Arc<Policy>, undo: Arc<Session>) -> Control {
    Arc::new(move |question, text| match question {
        EXPLAIN if text.len() < libc::PATH_MAX as usize => {
            let explanation = policy.explain(OsStr::from_bytes(text).as_ref());
            serde_json::to_vec(&explanation).ok().map(Reply::Bytes)
        }
        NEW_RECORD => {
            undo.start_record(label(&String::from_utf8_lossy(text))).then_some(Reply::Number(0))
        }
        PRESENT_PASS => {
            let (folder, line): (String, String) = serde_json::from_slice(text).ok()?;
            let had_pass = Passes::of(&policy.host)?.present(&Refusal::new(&folder, &line));
            Some(Reply::Number(had_pass.into()))
        }
        _ => None,
    })
}

/// A record's label, as it is stored.
pub fn label(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| crate::text::shorten(text, LONGEST_LABEL).replace('\0', " "))
}

/// The running supervisor's verdict on a resolved path, if there is a supervisor.
pub fn explain<B: Backend>(path: &Path) -> Option<Explanation> {
    let mut answer = vec![0; 64 * 1024];
    let length = B::ask_outer(EXPLAIN, path.as_os_str().as_bytes(), &mut answer)?;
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
