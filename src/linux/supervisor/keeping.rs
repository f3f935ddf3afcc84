//! Has undo keep what an allowed call is about to destroy.

use std::sync::Arc;

use super::caller::Caller;
use super::decode::Touch;
use super::{Answer, Supervisor, git, recent};
use crate::linux::proc;
use crate::policy::{Action, Need};
use crate::undo::{Deed, Effect};

impl Supervisor {
    pub(super) fn proceed_after_keeping(
        &self,
        touches: Vec<Touch>,
        is_absent: bool,
        caller: &Caller,
    ) -> Answer {
        let (Some(live), Some(deed)) = (&self.evidence.undo, deed_of(touches)) else {
            return Answer::Proceed;
        };
        let program = || recent::program(caller.thread, || name_of(caller.process()));
        if live.keep_now(&deed, is_absent, &program) {
            return Answer::Proceed;
        }
        let (listener, id) = (self.listener.clone(), caller.id);
        live.keep_later(deed, program().to_string(), move || listener.proceed(id));
        Answer::Later
    }
}

/// What git is doing tells its tidying from a loss.
fn name_of(process: i32) -> Arc<str> {
    let name = proc::program(process).to_string_lossy().into_owned();
    let task = name.starts_with("git").then(|| git::task(process)).flatten();
    task.map_or(name, |task| format!("git {task}")).into()
}

fn deed_of(touches: Vec<Touch>) -> Option<Deed> {
    let mut touches = touches.into_iter();
    let (first, second) = (touches.next()?, touches.next());
    let effect = match (first.action, second) {
        (Action::Link, Some(second)) => {
            let to = second.path.ok()?;
            return Some(match first.path {
                Ok(from) => Deed::Link { from, to },
                Err(_) => Deed::On(to, Effect::Create),
            });
        }
        (_, Some(second)) => {
            let is_exchange = second.need == Need::Movable;
            return Some(Deed::Move { from: first.path.ok()?, to: second.path.ok()?, is_exchange });
        }
        _ if first.need == Need::FreeName => Effect::Create,
        (Action::Write | Action::Truncate, _) => Effect::Write,
        (Action::Delete, _) => Effect::Remove,
        (Action::Chmod | Action::Chown | Action::Times, _) => Effect::Metadata,
        _ => return None,
    };
    Some(Deed::On(first.path.ok()?, effect))
}
