//! `fenced snapshot`.

use serde_json::json;

use super::{control, print};
use crate::config::Policy;
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::rules::AgentSession;
use crate::text;
use crate::undo::{self, Head, Store};

pub fn run<B: Backend>(
    policy: impl FnOnce() -> Result<Policy>,
    label: Option<&str>,
    json: bool,
) -> Result<i32> {
    let (id, line) = take::<B>(policy, label, None)?;
    print(&if json { format!("{}\n", json!({"version": 1, "id": id})) } else { line + "\n" })
        .map(|()| 0)
}

/// Returns the snapshot's id, if it scanned, and what it did in words.
pub fn take<B: Backend>(
    policy: impl FnOnce() -> Result<Policy>,
    label: Option<&str>,
    session: Option<AgentSession>,
) -> Result<(Option<String>, String)> {
    let label = label.and_then(control::label);
    if control::start_record::<B>(label.as_deref()) {
        return Ok((None, "A new record of this run starts here.".to_owned()));
    }
    let policy = policy()?;
    if policy.host.is_fenced() {
        let error = Error::new(
            "the fence around this command is not recording, and its store is out of reach",
        );
        return Err(error.hint("run `fenced snapshot` outside the fence"));
    } else if let Some(why) = undo::refusal(policy.root(), &policy.host) {
        let error =
            Error::new(format!("refusing to copy {}: it {why}", policy.show(policy.root())));
        return Err(error.hint("run it in a project folder"));
    }
    let (store, head) = (Store::of(&policy.host)?, Head::new(&policy, None, true));
    let taken = undo::take_snapshot(&store, Head { label, session, ..head })
        .context(format_args!("cannot write the snapshot to {}", store.folder.display()))?;
    undo::space::not_kept(&taken.failures, &policy).inspect(|line| text::say(line));
    taken.warning.inspect(|line| text::say(line));
    let id = taken.id;
    let files = text::count(taken.files as u64, "file", "files");
    Ok((
        Some(id.clone()),
        format!(
            "Snapshot of {files}. `fenced undo {id}` takes back what changes before the next one."
        ),
    ))
}
