//! The command's parent: one run, from confining itself to the exit status.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::unistd::setsid;

use super::job_control::JobControl;
use super::protocol::{ToLauncher, ToMonitor};
use super::relay::Relay;
use super::{Launch, child, leftovers};
use crate::error::{Context, FAILED, Result};
use crate::fence::Backend;
use crate::fence::backend::Aftermath;
use crate::fence::dispatch::{Dispatch, Flags};
use crate::fence::events::{BLOCKED, Ending, Leftover, Outcome};
use crate::fence::job_table::JobTable;
use crate::fence::limits::{DeleteGuard, WrittenFiles};
use crate::rules::{Cap, Source};
use crate::sys::descriptors::{self, Inherited, wait_readable};
use crate::sys::process::{self, Exit};
use crate::sys::signals::{self, CallerSignals};
use crate::sys::thread;

pub const TIMED_OUT: i32 = 124;
/// No runaway can exhaust even a small container in this time.
const UNWATCHED: Duration = Duration::from_millis(15);
const MOST_LISTED: usize = 100;
const ORPHAN_SECONDS: u32 = 5;

pub fn run<B: Backend>(
    prepare: impl FnOnce(&Inherited) -> Result<Launch<B>>,
    launcher: &UnixStream,
    caller: &CallerSignals,
    inherited: Inherited,
) -> ! {
    process::share_one_heap();
    let supervised = prepare(&inherited).and_then(|mut launch| {
        let supervised = supervise(&mut launch, launcher, caller, inherited);
        drop(std::mem::take(&mut launch.folders));
        // Closing and freeing the rest would only delay the exit.
        match &supervised {
            Ok(_) => std::mem::forget(launch),
            Err(error) => launch.observers.iter().for_each(|observer| observer.failed(error)),
        }
        supervised
    });
    let unsent = supervised.unwrap_or_else(|error| {
        error.print();
        Some(Exit::Code(error.status))
    });
    if let Some(exit) = unsent {
        ToLauncher::Finished { exit, monitor_stays: false }.send(launcher);
    }
    process::exit(0)
}

/// Returns the exit to send to the launcher, or `None` if it has been sent already.
fn supervise<B: Backend>(
    launch: &mut Launch<B>,
    launcher: &UnixStream,
    caller: &CallerSignals,
    inherited: Inherited,
) -> Result<Option<Exit>> {
    let options = launch.options;
    let timeout = options.timeout;
    if let Some(timeout) = timeout {
        ToLauncher::Timeout(timeout).send(launcher);
    }
    let (wake_up, waker) = UnixStream::pair().context("cannot make a socket pair")?;
    fcntl(&waker, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).context("cannot set up a socket")?;
    signals::wake_on_child(waker.as_fd());
    let rules = launch.rules.clone();
    let redirections = rules.grants.iter().filter(|grant| grant.source == Source::Inherited);
    let dispatch = Arc::new(Dispatch {
        observers: launch.observers.clone(),
        classifier: launch.classifier.clone(),
        control: launch.control.clone(),
        learner: launch.learner.clone(),
        allowed_hosts: launch.allowed_hosts.clone(),
        jobs: JobTable::new(launch.division.clone(), launch.whole_run.clone()),
        process_tree: B::process_tree,
        deletes: (rules.caps.runaway_delete != Cap::Off).then(|| DeleteGuard::new(rules.clone())),
        written: (rules.caps.disk != Cap::Off)
            .then(|| WrittenFiles::new(redirections.map(|grant| &*grant.path))),
        killing: Default::default(),
        waker,
        flags: Flags { stops_at_block: options.stops_at_block.into(), ..Flags::default() },
    });
    let adopts = B::adopt_orphans();
    launch.folders.start_broker().context("cannot start a thread")?;
    launch.backend.confine_monitor(&launch.monitor_writes)?;

    let early = signals_so_far(launcher);
    let started = child::start(launch, caller, &dispatch)?;
    ToLauncher::Started.send(launcher);
    let mut control = JobControl::new(launcher, wake_up, started.pid, adopts);
    // A session of its own keeps the monitor clear of signals to the caller's group, and leaves
    // that group orphaned exactly when it would be without fenced.
    let _ = setsid();
    inherited.close();
    descriptors::raise_limit();
    for work in launch.observers.iter().filter_map(|observer| observer.background_work()) {
        let _ = thread::spawn(work);
    }
    signals::unblock_child_signal();
    // These signals came before the command existed, so even those from the terminal are passed on.
    early
        .into_iter()
        .for_each(|signal| control.handle(ToMonitor::Signal { signal, from_terminal: false }));

    let (watcher, is_supervised) = (dispatch.clone(), launch.backend.change_events().are_sent());
    let start_watch = move || _ = thread::spawn(move || watcher.watch(&rules, is_supervised));
    let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
    // A command that is over at once pays nothing for the watch.
    let mut ending =
        control.wait(Some(Instant::now() + UNWATCHED).into_iter().chain(deadline).min(), &dispatch);
    if ending == Ending::TimedOut {
        start_watch();
        ending = control.wait(deadline, &dispatch);
    } else if !control.reap() {
        start_watch();
    }
    let (mut lines, keeps) = match ending {
        Ending::Exited if options.keeps_leftovers => (Vec::new(), true),
        Ending::Exited => control.end_tree::<B>(ending, options.housekeepers),
        _ => control.end_tree::<B>(ending, |_| Vec::new()),
    };
    if dispatch.was_limited() {
        ending = Ending::Limited;
    }
    control.await_launcher();
    let exit = control.exit.unwrap_or(Exit::Signal(libc::SIGKILL));
    let own_exit = || own_exit(exit, ending, options.fails_on_block, &dispatch);
    ToLauncher::Ended(own_exit()).send(launcher);

    // From here on the launcher watches the timeout and signals.
    signals::exit_when_orphaned(control.launcher_pid, ORPHAN_SECONDS);
    let is_hurried = ending != Ending::Exited || control.was_told_to_end;
    let Aftermath { survivors, note } = launch.backend.finish(exit, is_hurried, &dispatch);
    lines.extend(note.map(str::to_owned));
    let is_unseen = dispatch.flags.is_blind.load(SeqCst) && started.relay.is_none();
    if options.fails_on_block && is_unseen && !dispatch.flags.has_block.load(SeqCst) {
        lines.push(
            "warning: not every block could be seen, so `on_block` may have missed one".to_owned(),
        );
    }
    let survivors = survivors.into_iter().map(|at| (at.pid, at.name));
    if !keeps && let Some(names) = leftovers::describe(&survivors.collect()) {
        lines.push(format!("left running, as they are not certainly the command's, {names}"));
    }
    // Leftovers that are kept go on after a block, since there is no run left to stop.
    dispatch.flags.stops_at_block.store(false, SeqCst);
    let is_relaying = || started.relay.as_ref().is_some_and(Relay::drain);
    let has_leftovers = (is_relaying() || !control.reap()) && keeps;
    if ending == Ending::TimedOut
        && let Some(timeout) = timeout
    {
        lines.push(format!("timed out after {timeout:?}"));
    }
    if !has_leftovers
        && ending == Ending::Exited
        && let Some(gate) = launch.backend.gate()
    {
        gate.finish_uploads();
    }
    lines.iter().for_each(|line| options.say(line));
    if ending == Ending::SupervisorFailed {
        crate::text::say("the supervisor could no longer receive calls, so the command was ended");
    }
    let ended = control.ended.iter().map(|(pid, name)| (*pid, name.clone(), true));
    let kept = if has_leftovers { B::processes() } else { Vec::new() };
    let leftovers = ended.chain(kept.into_iter().map(|process| (process.pid, process.name, false)));
    let leftovers = leftovers.map(|(pid, name, ended)| Leftover {
        pid: pid.as_raw(),
        program: name.to_string_lossy().into_owned(),
        ended,
    });
    let outcome = Outcome {
        exit,
        status: own_exit(),
        ending,
        leftovers: leftovers.take(MOST_LISTED).collect(),
        gaps: launch.backend.gaps(),
        is_blind: dispatch.flags.is_blind.load(SeqCst),
        is_inferred: dispatch.flags.is_inferred.load(SeqCst),
        has_leftovers,
    };
    dispatch.observers.iter().for_each(|observer| observer.finished(&outcome));
    let is_failed = outcome.status == Exit::Code(0)
        && dispatch.observers.iter().any(|observer| observer.fails_run());
    let status = if is_failed { Exit::Code(BLOCKED) } else { outcome.status };
    if keeps && !adopts {
        // Leave the run's folders in place: there is no telling when the last leftover has finished with them.
        std::mem::forget(std::mem::take(&mut launch.folders));
    }
    if !has_leftovers {
        return Ok(Some(status));
    }

    signals::exit_when_orphaned(control.launcher_pid, 0);
    descriptors::release_stderr();
    let _ = std::env::set_current_dir("/");
    ToLauncher::Finished { exit: status, monitor_stays: true }.send(launcher);
    // Exiting closes the listener, so that calls fail instead of waiting for a failed supervisor.
    while !control.all_gone(Duration::from_secs(1))
        && !dispatch.flags.has_supervisor_failed.load(SeqCst)
    {}
    while is_relaying() && !adopts {
        std::thread::sleep(Duration::from_secs(1));
    }
    launch.backend.gate().inspect(|gate| gate.finish_uploads());
    dispatch.observers.iter().for_each(|observer| observer.leftovers_finished());
    Ok(None)
}

fn signals_so_far(launcher: &UnixStream) -> Vec<i32> {
    let mut signals = Vec::new();
    while wait_readable([launcher.as_fd()], Some(Duration::ZERO)) == [true]
        && let Some(ToMonitor::Signal { signal, .. }) = ToMonitor::receive(launcher)
    {
        signals.push(signal);
    }
    signals
}

/// How fenced itself is to exit, given how the command did.
fn own_exit(exit: Exit, ending: Ending, fails_on_block: bool, dispatch: &Dispatch) -> Exit {
    let fails = fails_on_block && dispatch.flags.has_block.load(SeqCst);
    match ending {
        Ending::TimedOut => Exit::Code(TIMED_OUT),
        Ending::Stopped | Ending::Limited => Exit::Code(BLOCKED),
        Ending::SupervisorFailed => Exit::Code(FAILED),
        _ if fails && exit == Exit::Code(0) => Exit::Code(BLOCKED),
        _ => exit,
    }
}
