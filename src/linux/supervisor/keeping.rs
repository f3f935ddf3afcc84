//! Has undo keep what an allowed call is about to destroy.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::caller::Caller;
use super::decode::Touch;
use super::{Answer, Supervisor, git};
use crate::linux::proc;
use crate::policy::{Action, Need};
use crate::undo::{Deed, Effect};

thread_local! {
    /// The program behind the last call. Its open `comm` tells cheaply whether that still holds.
    static LAST_PROGRAM: RefCell<Option<Known>> = const { RefCell::new(None) };
}

struct Known {
    thread: i32,
    file: File,
    comm: [u8; 16],
    name: Arc<str>,
}

impl Supervisor {
    pub(super) fn proceed_after_keeping(&self, touches: Vec<Touch>, caller: &Caller) -> Answer {
        let (Some(live), Some(deed)) = (&self.evidence.undo, deed_of(touches)) else {
            return Answer::Proceed;
        };
        let program = || LAST_PROGRAM.with_borrow_mut(|last| program_of(caller, last));
        if live.keep_now(&deed, &program) {
            return Answer::Proceed;
        }
        let (listener, id) = (self.listener.clone(), caller.id);
        live.keep_later(deed, program().to_string(), move || listener.proceed(id));
        Answer::Later
    }
}

fn program_of(caller: &Caller, last: &mut Option<Known>) -> Arc<str> {
    let comm_in = |file: &File| {
        let mut comm = [0; 16];
        file.read_at(&mut comm, 0).ok().map(|_| comm)
    };
    if let Some(known) = last.as_ref().filter(|known| known.thread == caller.thread)
        && comm_in(&known.file) == Some(known.comm)
    {
        return known.name.clone();
    }
    let process = caller.process();
    let name = proc::program(process).to_string_lossy().into_owned();
    let name: Arc<str> = match name.starts_with("git").then(|| git::task(process)).flatten() {
        Some(task) => format!("git {task}").into(),
        None => name.into(),
    };
    *last = File::open(format!("/proc/{}/comm", caller.thread)).ok().and_then(|file| {
        Some(Known { thread: caller.thread, comm: comm_in(&file)?, file, name: name.clone() })
    });
    name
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
