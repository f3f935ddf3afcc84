//! Step 4: tells the observers, does what the decision asks for, and answers the kernel.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::sys::stat::{Mode, mkdirat};
use nix::sys::uio::pwrite;
use nix::unistd::Pid;

use super::Supervisor;
use super::broker::NameOp;
use super::caller::Caller;
use super::decision::{Decision, Response};
use super::emulate::{EmulatedCall, Emulation, Performed};
use super::facts::LiveFacts;
use super::worker::Pace;
use crate::fence::events::{Block, EXPLAIN, FsOp, Job, PendingCall, Progress, Reply, Target};
use crate::fence::linux::calls::{self, Call, FileCall};
use crate::rules::{Action, Rule};
use crate::sys::fs::Dir;
use crate::sys::linux::{proc, proc_cache};
use crate::sys::signals;
use crate::sys::thread;

/// How long the receiving thread waits for a child that it has killed. Another thread waits for a slower one.
const QUICK_DEATH: Duration = Duration::from_millis(5);
const SLOW_DEATH: Duration = Duration::from_secs(1);

impl Supervisor {
    pub(super) fn respond(
        self: &Arc<Self>,
        decision: Decision,
        caller: Caller,
        pace: Pace,
        emulation: Option<Emulation>,
    ) {
        let Decision { response, denial, is_blind } = decision;
        let (listener, id) = (&self.listener, caller.id);
        if is_blind {
            self.dispatch.missed();
        }
        let has_block = denial.is_some();
        let block = denial.map(|(action, target, rule)| Block {
            action,
            target,
            rule,
            program: proc::program(caller.process()),
        });
        // If the caller has died, what was read may be another process's, and must not be acted on.
        let acts = matches!(
            response,
            Response::Deliver(..)
                | Response::KillChild { .. }
                | Response::EnterDomain
                | Response::FailToDelete(..)
                | Response::Broker(..)
                | Response::Socket(_)
                | Response::MakeFolder(_)
                | Response::Reinstall(..)
                | Response::Control { .. }
        );
        if (acts || block.is_some()) && !listener.id_valid(id) {
            return;
        }
        if let Some(block) = block {
            self.dispatch.denied(block, Some(caller.process()));
        }
        // When the run is being stopped, callers wait for their SIGKILL.
        if self.dispatch.demands_stop() {
            // Its sender may still be suspended until the first `execve` is over.
            if matches!(
                calls::numbered(caller.number, caller.is_32_bit),
                Some(Call::File(FileCall::Execute(_)))
            ) {
                listener.respond(id, Err(Errno::EACCES));
            }
            return;
        }
        match response {
            // Landlock would refuse a call that has a block, and it is quicker to say so here.
            Response::Continue if emulation.is_some() && has_block => {
                listener.respond(id, Err(Errno::EACCES))
            }
            // In an audit, nothing else would stop the other threads of a runaway delete.
            Response::Continue if has_block && self.job_of(&caller).is_being_ended.load(SeqCst) => {
                listener.respond(id, Err(Errno::EACCES))
            }
            Response::Continue => self.proceed(emulation, caller, pace),
            Response::EnterDomain => match self.domains.iter().try_for_each(|at| at.enter(&caller))
            {
                Ok(()) => listener.respond_continue(id),
                Err(errno) => listener.respond(id, Err(errno)),
            },
            Response::Fail(errno) | Response::Withhold(errno) => listener.respond(id, Err(errno)),
            Response::FailToDelete(folder, errno) => {
                self.dispatch
                    .delete_failed(&folder, caller.process(), || proc::program(caller.process()));
                listener.respond(id, Err(errno));
            }
            Response::Return(value) => listener.respond(id, Ok(value)),
            Response::Change { op, is_absent } => {
                self.let_through(op, is_absent, caller, pace, emulation)
            }
            Response::Deliver(signal, members) => {
                // A caller that can be interrupted would restart the call for ever.
                if !self.holds_calls {
                    listener.respond(id, Ok(0));
                }
                members.into_iter().for_each(|pid| signals::send(Pid::from_raw(pid), signal));
                if self.holds_calls {
                    listener.respond(id, Ok(0));
                }
            }
            // A caller that the child's death can still interrupt gains nothing from waiting.
            Response::KillChild { .. } if !self.holds_calls => listener.respond_continue(id),
            Response::KillChild { signal, child } => self.kill_child(signal, child, id),
            Response::Broker(path, op) => {
                let closes_on_exec =
                    matches!(op, NameOp::Open { flags } if flags & libc::O_CLOEXEC != 0);
                self.hand_over(
                    id,
                    self.judge.brokers.act_on_name(path, op, caller.user()),
                    closes_on_exec,
                );
            }
            Response::Socket(op) => self.carry_out(op, caller),
            Response::MakeFolder(path) => {
                let made = caller.user().run(|| {
                    Dir::holding(&path)
                        .and_then(|(above, name)| Ok(mkdirat(above, name, Mode::S_IRWXU)?))
                });
                listener.respond(
                    id,
                    made.map(|()| 0)
                        .map_err(|error| Errno::try_from(error).unwrap_or(Errno::EACCES)),
                );
            }
            Response::Reinstall(path, flags) => {
                let scratch = self.judge.reinstalls.begin(
                    path,
                    proc::program(caller.process()),
                    flags.is_none(),
                );
                let closes_on_exec = flags.is_some_and(|flags| flags & libc::O_CLOEXEC != 0);
                self.hand_over(id, scratch.map(|file| file.map(Into::into)), closes_on_exec);
            }
            Response::Substitute(content, flags) => {
                let file = memfd_create("hidden", MFdFlags::MFD_CLOEXEC)
                    .and_then(|file| pwrite(&file, content.as_bytes(), 0).map(|_| Some(file)));
                self.hand_over(id, file, flags & libc::O_CLOEXEC != 0);
            }
            Response::Prompt { sets_modes } => self.later(move |supervisor| {
                supervisor.report_late_blocks();
                supervisor.dispatch.before_prompt(sets_modes);
                supervisor.listener.respond_continue(id);
            }),
            // The empty first question only asks whether there is a supervisor.
            Response::Control { question: EXPLAIN, text, .. } if text.is_empty() => {
                listener.respond(id, Ok(1))
            }
            Response::Control { question: super::RESTRICT_NETWORK, text, .. } => listener.respond(
                id,
                self.networks.restrict(&text, &caller, &self.dispatch, self.judge.features),
            ),
            Response::Control { question, text, room } => self.later(move |supervisor| {
                supervisor.listener.respond(id, supervisor.answer(question, &text, room, &caller));
            }),
        }
    }

    /// Has the kernel or an opener make a call that is allowed.
    fn proceed(self: &Arc<Self>, emulation: Option<Emulation>, caller: Caller, pace: Pace) {
        let (listener, id) = (&self.listener, caller.id);
        let Some((emulation, domains)) = emulation.zip(self.domains.as_ref()) else {
            return listener.respond_continue(id);
        };
        let (flags, action) = match emulation.call {
            EmulatedCall::Open { flags, .. } if flags & libc::O_ACCMODE == 0 => {
                (flags, Action::Read)
            }
            EmulatedCall::Open { flags, .. } => (flags, Action::Write),
            EmulatedCall::Link { .. } => (0, Action::Link),
            _ => (0, Action::Write),
        };
        if action != Action::Read && !listener.id_valid(id) {
            return;
        }
        let closes_on_exec = flags & libc::O_CLOEXEC != 0;
        match emulation.perform(&caller, &self.judge, domains) {
            Err(errno) => listener.respond(id, Err(errno)),
            Ok(Performed::Zero) => listener.respond(id, Ok(0)),
            // While we have the file open for writing, the caller cannot execute it. On the receiving
            // thread our copy is closed before that call can be answered.
            Ok(Performed::Opened(file)) if pace == Pace::Slow => {
                let number = listener.give_file(id, file.as_fd(), closes_on_exec);
                drop(file);
                listener.respond(id, number.map(Into::into));
            }
            Ok(Performed::Opened(file)) => self.hand_over(id, Ok(Some(file)), closes_on_exec),
            Ok(Performed::Waiting(open)) => {
                let supervisor = self.clone();
                let answer =
                    move || match open.finish(caller.thread, || supervisor.listener.id_valid(id)) {
                        Ok(file) => supervisor.hand_over(id, Ok(Some(file)), closes_on_exec),
                        Err(result) => supervisor.listener.respond(id, Ok(result)),
                    };
                if thread::spawn_small(answer).is_err() {
                    listener.respond(id, Err(Errno::EAGAIN));
                }
            }
            Ok(Performed::Hidden(name)) => {
                let refusal =
                    Response::Fail(Errno::EACCES).denying(action, Target::Path(name), Rule::Hidden);
                self.respond(refusal, caller, pace, None);
            }
            // Each new try starts afresh on the worker, so that a race cannot deepen the stack.
            Ok(Performed::Outdated) => self.retry_slowly(caller),
        }
    }

    /// Answers once the child has died, so that its SIGCHLD cannot interrupt the caller's next call.
    fn kill_child(self: &Arc<Self>, signal: i32, child: i32, id: u64) {
        signals::send(Pid::from_raw(child), signal);
        let supervisor = self.clone();
        let answer_later = move || {
            await_death(child, SLOW_DEATH);
            supervisor.listener.respond(id, Ok(0));
        };
        if await_death(child, QUICK_DEATH) || thread::spawn(answer_later).is_err() {
            self.listener.respond(id, Ok(0));
        }
    }

    /// Answers with a descriptor, or with 0 if there is none.
    fn hand_over(&self, id: u64, opened: nix::Result<Option<OwnedFd>>, closes_on_exec: bool) {
        let send =
            |file: OwnedFd| self.listener.respond_with_file(id, file.as_fd(), closes_on_exec);
        let sent = opened.and_then(|file| file.map(send).transpose());
        if sent != Ok(Some(())) {
            self.listener.respond(id, sent.map(|_| 0));
        }
    }

    /// Shows an allowed change to the observers, and lets the kernel make it.
    fn let_through(
        self: &Arc<Self>,
        op: FsOp,
        is_absent: bool,
        caller: Caller,
        pace: Pace,
        emulation: Option<Emulation>,
    ) {
        if pace != Pace::Queued {
            if self.recent_calls.await_others(caller.thread, &op) {
                return self.handle_again(caller, pace);
            }
            let call = PendingCall {
                op: &op,
                job: &self.job_of(&caller),
                is_absent,
                may_be_slow: pace == Pace::Slow,
                program: &|| proc_cache::program(caller.thread, || self.name_of(&caller)),
            };
            if self.dispatch.ends_before(&call, caller.thread) {
                return self.listener.respond(caller.id, Err(Errno::EACCES));
            } else if self.dispatch.before_change(&call) == Progress::Done {
                if emulation.is_some() {
                    return self.proceed(emulation, caller, pace);
                }
                self.listener.respond_continue(caller.id);
                return self.recent_calls.add(caller.thread, op);
            }
        }
        self.retry_slowly(caller);
    }

    fn retry_slowly(self: &Arc<Self>, caller: Caller) {
        self.slow_work.changes.fetch_add(1, SeqCst);
        self.later(move |supervisor| {
            // The changes before it in the queue may have given its paths another meaning.
            supervisor.handle_again(caller, Pace::Slow);
            supervisor.slow_work.changes.fetch_sub(1, SeqCst);
        });
    }

    fn handle_again(self: &Arc<Self>, caller: Caller, pace: Pace) {
        if self.listener.id_valid(caller.id) {
            self.handle(caller, pace);
        }
    }

    fn job_of(&self, caller: &Caller) -> Arc<Job> {
        self.dispatch.jobs.of(caller.thread, || caller.process())
    }

    fn name_of(&self, caller: &Caller) -> Arc<str> {
        let name = proc::program(caller.process()).to_string_lossy().into_owned();
        let facts = LiveFacts { judge: &self.judge, caller };
        let program = self.judge.rules.programs.iter().find(|at| name.starts_with(at.name));
        let with_subcommand =
            program.and_then(|at| Some(format!("{} {}", at.name, at.subcommand(&facts)?)));
        with_subcommand.unwrap_or(name).into()
    }

    fn answer(&self, question: u32, text: &[u8], room: u64, caller: &Caller) -> nix::Result<i64> {
        // A hidden file is explained by its hidden name, whichever of its names was asked about.
        let path = Path::new(OsStr::from_bytes(text));
        let hidden = (question == EXPLAIN && path.is_file())
            .then(|| self.judge.hidden_files.name_of(path, &self.judge.rules));
        let text = hidden.flatten().map_or(text, |name| name.as_os_str().as_bytes());
        match (self.dispatch.control)(question, text, &self.job_of(caller)).ok_or(Errno::ENOSYS)? {
            Reply::Number(number) => Ok(number.into()),
            Reply::Bytes(bytes)
                if bytes.len() as u64 <= room && self.listener.id_valid(caller.id) =>
            {
                caller.write(caller.pointer(2), &bytes).map(|()| bytes.len() as i64)
            }
            Reply::Bytes(_) => Err(Errno::ERANGE),
        }
    }

    fn later(self: &Arc<Self>, work: impl FnOnce(&Arc<Self>) + Send + 'static) {
        let supervisor = self.clone();
        self.slow_work.add(Box::new(move || work(&supervisor)));
    }
}

/// Returns false if the process is still on its way out. One that is stopped dies only later.
fn await_death(pid: i32, patience: Duration) -> bool {
    let started = Instant::now();
    loop {
        // The kernel marks a process as dead just before it signals the parent, so a pause follows the look.
        let is_dying = proc::Stat::of(pid).is_some_and(|process| process.is_busy);
        std::thread::sleep(patience / 100);
        if !is_dying || started.elapsed() >= patience {
            return !is_dying;
        }
    }
}
