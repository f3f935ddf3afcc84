//! The command's parent: one run, from the policy to the exit status.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::setsid;

use super::message::Message;
use super::os::descriptors::{self, Inherited, wait_readable};
use super::os::process::{self};
use super::os::signals::{self, CallerSignals, Forwarded};
use super::outcome::{self, Ending};
use super::relay::Relay;
use super::watcher::{Watcher, interject};
use super::{Evidence, Fence, Launch, child, leftovers};
use crate::error::{Context, Result};
use crate::policy::Leftovers;
use crate::report::Exit;
use crate::undo::Session;

pub fn run<F: Fence>(
    prepare: impl FnOnce() -> Result<(Launch, F)>,
    front: &UnixStream,
    caller: &CallerSignals,
    inherited: &Inherited,
) -> ! {
    process::share_one_heap();
    let mut prepared = prepare();
    let kept = match &mut prepared {
        Ok((launch, fence)) => {
            let kept = keep(launch, fence, front, caller, inherited);
            if launch.removes_temp {
                launch.policy.remove_private_temp();
            }
            kept
        }
        Err(error) => Err(error.clone()),
    };
    let finished = kept.unwrap_or_else(|error| {
        error.print();
        Some(Exit::Code(error.status))
    });
    if let Some(exit) = finished {
        Message::Finished { exit, keeper_stays: false }.send(front);
    }
    process::exit(0)
}

/// Returns the exit that the front is still waiting for.
fn keep<F: Fence>(
    launch: &mut Launch,
    fence: &mut F,
    front: &UnixStream,
    caller: &CallerSignals,
    inherited: &Inherited,
) -> Result<Option<Exit>> {
    let (bell, ringer) = UnixStream::pair().context("cannot make a socket pair")?;
    ringer.set_nonblocking(true).context("cannot set up a socket")?;
    signals::ring_on_child(ringer.as_fd());
    let undo = Session::start(&launch.policy, launch.title(), fence.records(), interject);
    let evidence = Arc::new(Evidence::new(launch.policy.clone(), undo.live(), ringer));
    let adopts = F::adopt_orphans();
    launch.policy.notes.iter().for_each(|note| launch.say(note));

    // The command is not there yet to hear the terminal, so these are passed on whoever sent them.
    let is_waiting = || wait_readable([front.as_fd()], Some(Duration::ZERO)) == [true];
    let early: Vec<_> =
        std::iter::from_fn(|| is_waiting().then(|| Forwarded::receive(front))?).collect();
    let started = child::start(launch, fence, caller, &evidence)?;
    let mut watcher = Watcher::new(front, bell, started.pid, adopts);
    // A session of its own keeps the keeper clear of signals to the caller's group, and leaves
    // that group orphaned exactly when it would be without fenced.
    let _ = setsid();
    inherited.close();
    descriptors::raise_limit();
    signals::hear_children();
    {
        let mut ledger = evidence.ledger();
        ledger.blind |=
            !fence.observes() || !fence.observes_reads() && !launch.policy.hidden.is_empty();
        ledger.inferred |= started.relay.is_some() && !fence.observes();
    }

    early.iter().for_each(|early| watcher.pass_on(Forwarded { from_terminal: false, ..*early }));
    let ending = watcher.watch(launch, &evidence);
    let keeps = ending == Ending::Exited && launch.policy.leftovers.value == Leftovers::Keep;
    if !keeps {
        watcher.end_tree::<F>(ending, launch);
    }
    watcher.see_front_awake();
    let survivors =
        fence.finish(&evidence).into_iter().map(|found| (found.pid, found.name)).collect();
    if let Some(names) = leftovers::describe(&survivors).filter(|_| !keeps) {
        launch.say(&format!("left running, as they are not certainly the command's, {names}"));
    }
    evidence.never_stop();
    let is_relaying = || started.relay.as_ref().is_some_and(Relay::drain);
    let stays = (is_relaying() || !watcher.reap()) && keeps;
    let exit = watcher.exit.unwrap_or(Exit::Signal(libc::SIGKILL));
    let recorded = undo.finish(stays);
    let gaps = fence.gaps();
    let exit = outcome::conclude(launch, &evidence.ledger(), &gaps, &recorded, exit, ending);
    if keeps && !adopts {
        // There is no telling when the last leftover has finished with it.
        launch.removes_temp = false;
    }
    if !stays {
        return Ok(Some(exit));
    }
    descriptors::release_stderr();
    let _ = std::env::set_current_dir("/");
    Message::Finished { exit, keeper_stays: true }.send(front);
    while !watcher.all_gone(Duration::from_secs(3600)) {}
    while is_relaying() && !adopts {
        std::thread::sleep(Duration::from_secs(1));
    }
    if undo.live().is_some() {
        undo.finish(false);
    }
    Ok(None)
}
