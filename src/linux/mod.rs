//! The Linux back end: Landlock and a seccomp filter, and a supervisor that answers the filter.

mod bpf;
mod calls;
mod filter;
mod landlock;
mod os;
mod proc;
mod supervisor;

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use landlock::{Powers, Rules};
use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use crate::error::{Context, Error, Result};
use crate::launch::{Attached, Evidence, Fence, Process, Strictness};
use crate::policy::Policy;
use crate::report::Gap;

/// CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT and CAP_SYS_TIME. Without them root cannot get
/// round the filter by `adjtimex`, or by an `ioctl` on a device that it only reads.
const MACHINE_CAPABILITIES: u32 = 1 << 16 | 1 << 17 | 1 << 22 | 1 << 25;

enum Watch {
    Supervised,
    /// `--kernel-only`.
    Declined,
    /// An outer fence has the supervisor.
    Nested,
    Impossible(&'static str),
}

pub struct LinuxFence {
    policy: Arc<Policy>,
    powers: Powers,
    rules: Option<Rules>,
    has_filter: bool,
    watch: Watch,
}

impl LinuxFence {
    pub fn prepare(policy: Arc<Policy>, strictness: Strictness) -> Result<Self> {
        let (powers, rules) = Rules::build(&policy)?.unzip();
        let powers = powers.unwrap_or_default();
        let has_filter = os::has_seccomp_filters();
        if !strictness.best_effort {
            require(powers, has_filter)?;
        }
        let watch = if os::is_supervised() {
            Watch::Nested
        } else if strictness.kernel_only {
            Watch::Declined
        } else if !has_filter {
            Watch::Impossible("this kernel has no seccomp filters")
        } else if !proc::is_ours() {
            Watch::Impossible("/proc is not mounted for this PID namespace")
        } else if !supervisor::may_read_children() {
            Watch::Impossible("this system forbids reading the command's memory")
        } else {
            Watch::Supervised
        };
        Ok(Self { policy, powers, rules, has_filter, watch })
    }

    fn install_filter(&self, keeper_pid: Pid, keeper: &UnixStream) -> Result<()> {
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

    fn give_up_watching(&mut self, why: &'static str) -> Attached {
        self.watch = Watch::Impossible(why);
        Attached::Retry
    }
}

impl Fence for LinuxFence {
    fn observes(&self) -> bool {
        matches!(self.watch, Watch::Supervised)
    }

    fn gaps(&self) -> Vec<Gap> {
        let alone = !self.observes();
        let has_neighbours = self.policy.grants.iter().any(|grant| !grant.except.is_empty());
        let gaps = [
            (Gap::Writes, !self.powers.writes && alone),
            (Gap::KernelWrites, !self.powers.writes && !alone),
            (Gap::Machine, !self.has_filter),
            (Gap::Signals, alone && !self.powers.signals),
            (Gap::Metadata, alone),
            (Gap::Priorities, alone),
            (Gap::Terminals, alone),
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

    fn adopt_orphans(&self) {
        let _ = prctl::set_child_subreaper(true);
    }

    fn enter(&self, keeper: &UnixStream) -> Result<()> {
        let keeper_pid = getppid();
        prctl::set_no_new_privs().context("cannot set no_new_privs")?;
        os::drop_capabilities(MACHINE_CAPABILITIES).context("cannot drop capabilities")?;
        // For when the front and the keeper are both killed, and nobody is left to end the tree.
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to its parent")?;
        if let Some(rules) = &self.rules {
            rules.enforce(&self.policy.root)?;
        }
        if self.has_filter { self.install_filter(keeper_pid, keeper) } else { Ok(()) }
    }

    fn attach(&mut self, link: &UnixStream, evidence: &Arc<Evidence>) -> Result<Attached> {
        if !self.observes() {
            return Ok(Attached::Ready);
        }
        match os::receive_descriptor(link).context("cannot receive the seccomp listener")? {
            Some((holds, Some(listener))) => {
                supervisor::start(listener, holds != 0, self.powers, evidence.clone())?;
                Ok(Attached::Ready)
            }
            Some((errno, None)) if errno == Errno::EBUSY as u8 => {
                Ok(self.give_up_watching("another program holds the one seccomp listener"))
            }
            Some((_, None)) => {
                Ok(self.give_up_watching("this system has no seccomp notifications"))
            }
            // The child failed earlier, and reports why itself.
            None => Ok(Attached::Ready),
        }
    }

    fn processes(&self) -> Vec<Process> {
        if !proc::is_ours() {
            return Vec::new();
        }
        // The front may have had children before it became fenced. They have no filter of ours.
        let filters = |pid| proc::Fields::read(pid, "status")?.number::<u32>("Seccomp_filters", 0);
        let own = filters(Pid::this().as_raw()).filter(|_| self.has_filter);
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

/// A handle on `path`, or ELOOP if a symlink would have to be followed to reach it.
fn open_without_links(path: &Path, follow_last: bool) -> nix::Result<OwnedFd> {
    let mut flags = OFlag::O_PATH | OFlag::O_CLOEXEC;
    flags.set(OFlag::O_NOFOLLOW, !follow_last);
    openat2(AT_FDCWD, path, OpenHow::new().flags(flags).resolve(ResolveFlag::RESOLVE_NO_SYMLINKS))
}

/// What does the enforcing here, for `doctor`.
pub fn mechanism() -> String {
    os::landlock_version()
        .map_or_else(|_| "no Landlock".to_owned(), |version| format!("Landlock {version}"))
}
