//! Raises the fence, with a supervisor where one is possible.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use super::landlock::{self, Powers, Rules};
use super::outer::ask_running_fence;
use super::watch::Watch;
use super::{filter, os, proc, supervisor};
use crate::error::{Context, Error, Result};
use crate::launch::{Attached, Channels, Evidence, Fence, Process, Strictness};
use crate::policy::{Kind, Policy, Protection};
use crate::report::{Exit, Gap};
use crate::undo::Method;

/// CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT and CAP_SYS_TIME. Without them root cannot get
/// round the filter by `adjtimex`, or by an `ioctl` on a device that it only reads.
const MACHINE_CAPABILITIES: u64 = 1 << 16 | 1 << 17 | 1 << 22 | 1 << 25;
/// CAP_SYS_ADMIN, CAP_PERFMON and CAP_BPF, with which root reads any process's environment.
const PRYING_CAPABILITIES: u64 = 1 << 21 | 1 << 38 | 1 << 39;

pub struct NativeFence {
    policy: Arc<Policy>,
    powers: Powers,
    rules: Option<Rules>,
    has_filter: bool,
    watch: Watch,
    best_effort: bool,
}

impl NativeFence {
    /// With no supervisor a default degrades, but a rule that the user wrote is never dropped.
    fn require_users_protections(&self) -> Result<()> {
        let why = match self.watch {
            Watch::Supervised => return Ok(()),
            Watch::Declined => "--kernel-only switches it off",
            Watch::Nested => "the outer fence has it, and does not protect that path",
            Watch::Impossible(why) => why,
        };
        let is_binding = |found: &&Protection| {
            found.kind == Kind::System || found.source.is_users() && !self.best_effort
        };
        let Some(rule) = self.unenforced_protections().find(is_binding) else { return Ok(()) };
        let (source, path) =
            (rule.source.describe(&self.policy.host), self.policy.show(&rule.path));
        let error =
            Error::new(format!("{source}: protecting {path} needs the supervisor, but {why}"));
        Err(if rule.kind == Kind::System {
            error
        } else {
            error.hint(
                "pass --best-effort to run anyway; changes to it are then reported afterwards",
            )
        })
    }

    fn unenforced_protections(&self) -> impl Iterator<Item = &Protection> {
        self.policy.protections.iter().filter(|protection| match self.watch {
            Watch::Supervised => false,
            Watch::Nested => {
                !matches!(protection.kind, Kind::SubmoduleHooks | Kind::History)
                    && ask_running_fence(&protection.path).is_none_or(|outer| outer.writable)
            }
            _ => true,
        })
    }

    fn install_filter(&self, keeper_pid: Pid, keeper: BorrowedFd) -> Result<()> {
        let plan = filter::Plan {
            watch: &self.watch,
            powers: self.powers,
            keeper: keeper_pid.as_raw() as u32,
        };
        let program = plan
            .compile()
            .map_err(|error| Error::new(format!("cannot build the seccomp filter: {error}")))?;
        if !self.observes() {
            return os::install_filter(&program).context("cannot install the seccomp filter");
        }
        let installed = os::install_listening_filter(&program);
        if let Err(errno) = installed {
            os::send_descriptor(keeper, errno as u8, None).context("cannot reach the keeper")?;
        }
        let (listener, holds_calls) = installed.context("cannot make a seccomp listener")?;
        // Calls queue on the listener until the supervisor is there to take them.
        os::send_descriptor(keeper, holds_calls.into(), Some(listener.as_fd()))
            .context("cannot reach the supervisor")
    }
}

impl Fence for NativeFence {
    fn prepare(policy: Arc<Policy>, strictness: Strictness) -> Result<Self> {
        let has_filter = os::has_seccomp_filters();
        let watch = Watch::choose(strictness, has_filter);
        let (powers, rules) =
            Rules::build(&policy, !matches!(watch, Watch::Declined | Watch::Impossible(_)))?
                .unzip();
        let (powers, best_effort) = (powers.unwrap_or_default(), strictness.best_effort);
        if !best_effort {
            require(powers, has_filter)?;
        }
        let fence = Self { policy, powers, rules, has_filter, watch, best_effort };
        fence.require_users_protections()?;
        Ok(fence)
    }

    fn observes(&self) -> bool {
        matches!(self.watch, Watch::Supervised)
    }

    fn undo_method(strictness: Strictness) -> Method {
        Watch::choose(strictness, os::has_seccomp_filters()).undo_method()
    }

    fn records(&self) -> Method {
        self.watch.undo_method()
    }

    fn observes_reads(&self) -> bool {
        false
    }

    fn gaps(&self) -> Vec<Gap> {
        let alone = !self.observes();
        let has_neighbours = self.policy.grants.iter().any(|grant| !grant.except.is_empty());
        let gaps = [
            (Gap::Writes, !self.powers.writes && alone),
            (Gap::KernelWrites, !self.powers.writes && !alone),
            (Gap::Machine, !self.has_filter),
            (Gap::Signals, alone && !self.powers.signals),
            (Gap::Sockets, alone && !self.powers.sockets),
            (Gap::Hidden, !self.policy.hidden.is_empty() && !self.powers.reads),
            (Gap::Metadata, alone),
            (Gap::Priorities, alone),
            (Gap::Terminals, alone),
            (Gap::Protections, self.unenforced_protections().next().is_some()),
            (Gap::Neighbours, alone && has_neighbours),
        ];
        gaps.into_iter().filter_map(|(gap, applies)| applies.then_some(gap)).collect()
    }

    fn warning(&self) -> Option<String> {
        let why = match self.watch {
            _ if !self.powers.writes => "this system has no Landlock".to_owned(),
            _ if !self.powers.moves => return Some(format!("warning: {NO_MOVES}")),
            Watch::Impossible(why) => format!("no supervisor, because {why}"),
            Watch::Declined if !self.powers.signals => {
                "no supervisor, and Landlock is older than version 6".to_owned()
            }
            _ => return None,
        };
        Some(format!("warning: {why}. Not enforced: {}", Gap::list(&self.gaps())))
    }

    fn adopt_orphans() -> bool {
        prctl::set_child_subreaper(true).is_ok()
    }

    fn enter(&self, channels: &Channels, command: &[OsString]) -> Result<Vec<OsString>> {
        let keeper_pid = getppid();
        prctl::set_no_new_privs().context("cannot set no_new_privs")?;
        let has_secrets = !self.policy.hidden.is_empty() || !self.policy.dropped.is_empty();
        let prying = if has_secrets { PRYING_CAPABILITIES } else { 0 };
        os::drop_capabilities(MACHINE_CAPABILITIES | prying).context("cannot drop capabilities")?;
        // For when the front and the keeper are both killed, and nobody is left to end the tree.
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to its parent")?;
        if let Some(rules) = &self.rules {
            rules.enforce(self.policy.root())?;
        }
        if self.has_filter {
            self.install_filter(keeper_pid, channels.link)?;
        }
        Ok(command.to_vec())
    }

    fn attach(&mut self, link: &UnixStream, evidence: &Arc<Evidence>) -> Result<Attached> {
        if !self.observes() {
            return Ok(Attached::Ready);
        }
        match os::receive_descriptor(link).context("cannot receive the seccomp listener")? {
            Some((holds, Some(listener))) => {
                if self.policy.is_shell {
                    let _ = CString::new(supervisor::keepers_name(&self.policy))
                        .map(|name| prctl::set_name(&name));
                }
                supervisor::start(listener, holds != 0, self.powers, evidence.clone())?;
                Ok(Attached::Ready)
            }
            Some((errno, None)) => {
                self.watch = Watch::Impossible(if errno == Errno::EBUSY as u8 {
                    "another program holds the one seccomp listener"
                } else {
                    "this system has no seccomp notifications"
                });
                Ok(Attached::GaveUp)
            }
            // The child failed earlier, and reports why itself.
            None => Ok(Attached::Ready),
        }
    }

    fn recover(&mut self, _: Option<Exit>, _: Option<Error>) -> Result<()> {
        self.require_users_protections()?;
        let (powers, rules) = Rules::build(&self.policy, false)?.unzip();
        (self.powers, self.rules) = (powers.unwrap_or_default(), rules);
        Ok(())
    }

    fn processes() -> Vec<Process> {
        if !proc::is_ours() {
            return Vec::new();
        }
        // The front may have had children before it became fenced. They have no filter of ours.
        let filters = |pid| proc::Fields::read(pid, "status")?.number::<u32>("Seccomp_filters", 0);
        let own = filters(Pid::this().as_raw()).filter(|_| os::has_seccomp_filters());
        let is_fenced = |pid| own.is_none() || filters(pid) > own;
        let live =
            proc::descendants().into_iter().filter(|found| !found.is_dead && is_fenced(found.pid));
        live.map(|found| Process { pid: Pid::from_raw(found.pid), name: proc::program(found.pid) })
            .collect()
    }
}

const NO_MOVES: &str =
    "this kernel's Landlock lets no file move between folders, which breaks most builds";

fn require(powers: Powers, has_filter: bool) -> Result<()> {
    let refuse = |why: &str| {
        let error = Error::new(format!("the command was not run: {why}"));
        Err(error.hint(
            "use Linux 5.19 or later; or pass --best-effort to run with what this system has",
        ))
    };
    match powers {
        Powers { writes: false, .. } => Err(landlock::absence()),
        Powers { moves: false, .. } => refuse(NO_MOVES),
        _ if !has_filter => refuse("this kernel has no seccomp filters"),
        _ => Ok(()),
    }
}
