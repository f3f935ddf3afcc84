//! Raises the fence, with a supervisor where one is possible.

use std::ffi::{CString, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getppid};

use super::landlock::{self, LandlockFeatures, Rulesets};
use super::mode::SupervisorMode;
use super::{filter, supervisor};
use crate::error::{Context, Error, Result};
use crate::fence::backend::{Aftermath, Attached, Channels, cannot_audit, require_no_substitutes};
use crate::fence::dispatch::Dispatch;
use crate::fence::events::{ChangeEvents, Exit, Gap};
use crate::fence::net::Gate;
use crate::fence::{Backend, EnforcementOptions};
use crate::rules::{Extent, Network, Protection, Rules, Source};
use crate::sys::linux::{self, proc, seccomp};
use crate::sys::process::{Process, ProcessRow};
use crate::sys::thread;
use crate::text;

/// CAP_SYS_MODULE, CAP_SYS_RAWIO, CAP_SYS_BOOT and CAP_SYS_TIME. Without them root cannot get
/// round the filter by `adjtimex`, or by an `ioctl` on a device that it only reads.
const MACHINE_CAPABILITIES: u64 = 1 << 16 | 1 << 17 | 1 << 22 | 1 << 25;
/// CAP_SYS_ADMIN, CAP_PERFMON and CAP_BPF, with which root reads any process's environment.
const INSPECTING_CAPABILITIES: u64 = 1 << 21 | 1 << 38 | 1 << 39;
/// CAP_NET_ADMIN, CAP_NET_RAW, CAP_SYS_ADMIN and CAP_BPF, with which root reroutes loopback, unties a
/// socket from it, or enters another network namespace.
const NETWORK_CAPABILITIES: u64 = 1 << 12 | 1 << 13 | 1 << 21 | 1 << 39;

const NO_MOVES: &str =
    "this kernel's Landlock lets no file move between folders, which breaks most builds";

pub struct Linux {
    rules: Arc<Rules>,
    options: EnforcementOptions,
    mode: SupervisorMode,
    features: LandlockFeatures,
    /// `None` where the kernel has no Landlock.
    rulesets: Option<Rulesets>,
    has_filter: bool,
    /// The outer fence's supervisor has taken the network rules.
    delegates_network: bool,
    listener_flags: libc::c_ulong,
    /// The protections that an outer fence does not enforce either.
    open_in_outer: Vec<Protection>,
    brokers: supervisor::Brokers,
    starting: Option<JoinHandle<Result<SupervisorStart>>>,
    supervisor: Option<Arc<supervisor::Supervisor>>,
}

enum SupervisorStart {
    Supervisor(Arc<supervisor::Supervisor>),
    NoListener(&'static str),
    /// The child failed earlier, and reports why itself.
    Nothing,
}

impl Backend for Linux {
    fn mechanism() -> String {
        linux::landlock_version().map_or("no Landlock".to_owned(), |abi| format!("Landlock {abi}"))
    }

    fn planned_change_events(options: EnforcementOptions) -> ChangeEvents {
        SupervisorMode::choose(options, seccomp::has_filters()).change_events()
    }

    fn may_interrupt_calls(options: EnforcementOptions) -> bool {
        matches!(Self::planned_change_events(options), ChangeEvents::Sent)
            && seccomp::listener_flags() & seccomp::RESTART_BEFORE_RECV == 0
    }

    fn ask_outer(question: u32, text: &[u8], answer: &mut [u8]) -> Option<usize> {
        seccomp::control_call(question, &CString::new(text).ok()?, answer).ok()
    }

    fn kernel_allows(path: &Path) -> Option<bool> {
        landlock::allows(path)
    }

    fn hidden_name(file: &Path, rules: &Rules) -> Option<PathBuf> {
        let hidden = supervisor::HiddenFiles::default();
        file.is_file().then(|| hidden.name_of(file, rules))?.map(Path::to_owned)
    }

    fn adopt_orphans() -> bool {
        prctl::set_child_subreaper(true).is_ok()
    }

    fn prepare(
        rules: Arc<Rules>,
        options: EnforcementOptions,
        outer_protects: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        let has_filter = seccomp::has_filters();
        let mode = SupervisorMode::choose(options, has_filter);
        let is_watched = matches!(mode, SupervisorMode::Supervised | SupervisorMode::Nested);
        let (features, rulesets) = Rulesets::build(&rules, is_watched)?.unzip();
        let features = features.unwrap_or_default();
        if !options.best_effort && !rules.is_audit {
            require(features, has_filter)?;
        }
        // An outer fence can only be asked about a path as a whole.
        let is_open = |protection: &&Protection| {
            mode == SupervisorMode::Nested
                && matches!(
                    protection.extent,
                    Extent::Everything | Extent::Contents { .. } | Extent::Matching(_)
                )
                && !outer_protects(&protection.shown())
        };
        let backend = Self {
            open_in_outer: rules.protections.iter().filter(is_open).cloned().collect(),
            delegates_network: mode == SupervisorMode::Nested
                && !rules.is_audit
                && rules.network.as_ref().is_some_and(delegate),
            listener_flags: seccomp::listener_flags(),
            brokers: supervisor::Brokers::default(),
            starting: None,
            supervisor: None,
            rules,
            options,
            mode,
            features,
            rulesets,
            has_filter,
        };
        backend.require_users_protections().map(|()| backend)
    }

    fn confine_monitor(&mut self, also: &[PathBuf]) -> Result<()> {
        if self.observes() {
            self.brokers =
                supervisor::Brokers::start(&self.rules).context("cannot start a thread")?;
        }
        // The command inherits this too.
        prctl::set_no_new_privs().context("cannot set no_new_privs")?;
        let Some(rulesets) = &mut self.rulesets else { return Ok(()) };
        rulesets.confine_monitor(also, &self.rules.root)
    }

    fn observes(&self) -> bool {
        self.mode == SupervisorMode::Supervised
    }

    fn change_events(&self) -> ChangeEvents {
        self.mode.change_events()
    }

    fn gaps(&self) -> Vec<Gap> {
        if self.rules.is_audit {
            return Vec::new();
        }
        let alone = !self.observes();
        let has_neighbours = self.rules.grants.iter().any(|grant| !grant.except.is_empty());
        let gaps = [
            (Gap::Writes, !self.features.writes && alone),
            (Gap::KernelWrites, !self.features.writes && !alone),
            (Gap::Machine, !self.has_filter),
            (Gap::Signals, alone && !self.features.signals),
            (Gap::Sockets, alone && !self.features.sockets),
            (Gap::Hidden, !self.rules.hidden.is_empty() && !self.features.writes),
            (Gap::Metadata, alone),
            (Gap::Priorities, alone),
            (Gap::Terminals, alone),
            (Gap::Protections, !self.unenforced_protections().is_empty()),
            (Gap::History, alone && self.rules.protections.iter().any(Protection::guards_history)),
            (Gap::SocketDeletion, alone && self.rules.own_temp.is_none()),
            (Gap::Neighbours, alone && has_neighbours),
        ];
        gaps.into_iter().filter_map(|(gap, applies)| applies.then_some(gap)).collect()
    }

    fn warnings(&self) -> Vec<String> {
        if self.rules.is_audit {
            return Vec::new();
        }
        let network = (self.rules.network.is_some() && !self.observes() && !self.delegates_network).then(|| {
"with no supervisor, network \"off\" refuses every IP socket, so servers on localhost fail too, and there is no card for it".to_owned()
});
        self.warning_of_gaps().into_iter().chain(network).collect()
    }
    fn enter(&self, channels: &Channels, command: &[OsString]) -> Result<Vec<OsString>> {
        let monitor = getppid();
        linux::drop_capabilities(self.dropped_capabilities())
            .context("cannot drop capabilities")?;
        // For when the launcher and the monitor are both killed, and nobody is left to end the tree.
        prctl::set_pdeathsig(Signal::SIGKILL).context("cannot tie the command to its parent")?;
        if let Some(rulesets) = &self.rulesets {
            rulesets.confine_command()?;
        }
        if self.has_filter {
            self.install_filter(monitor, channels.link)?;
        }
        Ok(command.to_vec())
    }

    fn expect(&mut self, link: &UnixStream, dispatch: &Arc<Dispatch>) -> Result<()> {
        // Where something is hidden, the child's own `execve` already needs an answer.
        if self.observes() && !self.rules.hidden.is_empty() {
            let (link, start) =
                (link.try_clone().context("cannot copy a socket")?, self.starter(dispatch));
            self.starting =
                Some(thread::spawn(move || start(&link)).context("cannot start a thread")?);
        }
        Ok(())
    }

    fn attach(&mut self, link: &UnixStream, dispatch: &Arc<Dispatch>) -> Result<Attached> {
        if !self.observes() {
            return Ok(Attached::Ready);
        }
        // Peers know each other's processes by the name of the monitor above them.
        if let Some(Ok(name)) = self.rules.peer_name.clone().map(CString::new) {
            let _ = prctl::set_name(&name);
        }
        let started = match self.starting.take() {
            Some(thread) => thread.join().map_err(|_| Error::new("cannot start the supervisor"))?,
            None => self.starter(dispatch)(link),
        };
        match started? {
            SupervisorStart::Supervisor(supervisor) => self.supervisor = Some(supervisor),
            SupervisorStart::NoListener(why) => {
                self.mode = SupervisorMode::Impossible(why);
                return Ok(Attached::GaveUp);
            }
            SupervisorStart::Nothing => {}
        }
        Ok(Attached::Ready)
    }

    fn recover(&mut self, _: Option<Exit>, _: Option<Error>) -> Result<()> {
        self.require_users_protections()?;
        let (features, rulesets) = Rulesets::build(&self.rules, false)?.unzip();
        (self.features, self.rulesets) = (features.unwrap_or_default(), rulesets);
        Ok(())
    }

    fn gate(&self) -> Option<&Gate> {
        self.supervisor.as_ref()?.gate()
    }

    fn finish(&mut self, _: Exit, _: bool, _: &Dispatch) -> Aftermath {
        self.supervisor.iter().for_each(|supervisor| supervisor.report_late_blocks());
        Aftermath::default()
    }

    fn process_tree() -> Vec<ProcessRow> {
        let found = if proc::is_ours() { proc::descendants() } else { Vec::new() };
        found.into_iter().map(proc::Stat::into_row).collect()
    }

    fn processes() -> Vec<Process> {
        if !proc::is_ours() {
            return Vec::new();
        }
        // The launcher may have had children before it became fenced. They have no filter of ours.
        let filters = |pid| proc::Fields::read(pid, "status")?.number::<u32>("Seccomp_filters", 0);
        let own = if seccomp::has_filters() { filters(Pid::this().as_raw()) } else { None };
        let is_fenced = |pid| own.is_none() || filters(pid) > own;
        let live =
            proc::descendants().into_iter().filter(|found| !found.is_dead && is_fenced(found.pid));
        live.map(|found| Process { pid: Pid::from_raw(found.pid), name: proc::program(found.pid) })
            .collect()
    }
}

impl Linux {
    fn dropped_capabilities(&self) -> u64 {
        if self.rules.is_audit {
            return MACHINE_CAPABILITIES;
        }
        let has_secrets = !self.rules.hidden.is_empty() || self.rules.withholds_variables;
        MACHINE_CAPABILITIES
            | if has_secrets { INSPECTING_CAPABILITIES } else { 0 }
            | if self.rules.network.is_some() { NETWORK_CAPABILITIES } else { 0 }
    }

    /// The work of receiving the listener from the child, and starting the supervisor on it.
    fn starter(
        &mut self,
        dispatch: &Arc<Dispatch>,
    ) -> impl FnOnce(&UnixStream) -> Result<SupervisorStart> + use<> {
        let brokers = std::mem::take(&mut self.brokers);
        let judge = supervisor::Judge::new(
            self.rules.clone(),
            self.features,
            brokers,
            dispatch.learner.clone(),
        );
        let (holds_calls, dispatch) =
            (self.listener_flags & seccomp::WAIT_KILLABLE_RECV != 0, dispatch.clone());
        let for_opener =
            self.rules.needs_emulation().then(|| self.rulesets.as_ref().map(Rulesets::of_command));
        let dropped = self.dropped_capabilities();
        move |link| {
            let start_opener = |ruleset: Option<std::io::Result<_>>| {
                let ruleset = ruleset.transpose().context("cannot copy a ruleset")?;
                supervisor::Domains::new(ruleset, dropped).context("cannot start the opener")
            };
            Ok(
                match linux::receive_descriptor(link)
                    .context("cannot receive the seccomp listener")?
                {
                    Some((_, Some(listener))) => SupervisorStart::Supervisor(supervisor::start(
                        listener,
                        holds_calls,
                        judge,
                        for_opener.map(start_opener).transpose()?,
                        dispatch,
                    )?),
                    Some((errno, None)) if errno == Errno::EBUSY as u8 => {
                        SupervisorStart::NoListener(
                            "another program holds the one seccomp listener",
                        )
                    }
                    Some((_, None)) => {
                        SupervisorStart::NoListener("this system has no seccomp notifications")
                    }
                    None => SupervisorStart::Nothing,
                },
            )
        }
    }

    /// With no supervisor a default degrades, but a rule that the user wrote is never dropped.
    fn require_users_protections(&self) -> Result<()> {
        if self.rules.is_audit {
            return match self.mode.why_unsupervised() {
                Some(why) if self.mode != SupervisorMode::Nested => Err(cannot_audit(why)),
                _ => Ok(()),
            };
        }
        self.require_network()?;
        if let Some(why) = self.mode.why_unsupervised()
            && self.rules.is_learning()
        {
            let error = Error::new(format!("--learn needs the supervisor, but {why}"));
            return Err(error.hint("run the command without --learn, and follow its card"));
        }
        let why = match self.mode.why_unsupervised() {
            _ if self.mode == SupervisorMode::Nested => {
                "the outer fence has it, and does not cover that path"
            }
            Some(why) => why,
            None => return Ok(()),
        };
        require_no_substitutes(&self.rules, why)?;
        let show = |path: &Path| text::path(path, self.rules.home.as_deref());
        if let Some(hidden) = self.rules.hidden.iter().find(|hidden| hidden.is_inside()) {
            let (source, path) = (hidden.source.describe(show), show(&hidden.shown()));
            let error = Error::new(format!(
                "{source}: {path} lies in a writable folder, so hiding it needs the supervisor, but {why}"
            ));
            return Err(error.hint("move it out of there, or run with the supervisor"));
        }
        let is_binding = |found: &&Protection| {
            found.is_mandatory || found.source.is_users() && !self.options.best_effort
        };
        let Some(rule) = self.unenforced_protections().iter().find(is_binding) else {
            return Ok(());
        };
        let (source, path) = (rule.source.describe(show), show(&rule.shown()));
        let error =
            Error::new(format!("{source}: protecting {path} needs the supervisor, but {why}"));
        let hint = "pass --best-effort to run anyway; changes to it are then reported afterwards";
        Err(if rule.is_mandatory { error } else { error.hint(hint) })
    }

    /// Not even `--best-effort` leaves a restricted network open.
    fn require_network(&self) -> Result<()> {
        let (Some(network), Some(why)) = (&self.rules.network, self.mode.why_unsupervised()) else {
            return Ok(());
        };
        if self.delegates_network || network.is_off && self.has_filter {
            return Ok(());
        }
        let source = network.source.describe(|path| text::path(path, self.rules.home.as_deref()));
        let why = if self.mode == SupervisorMode::Nested {
            "the outer fence has it, and is too old to take other rules"
        } else {
            why
        };
        let error =
            Error::new(format!("{source}: the network policy needs the supervisor, but {why}"));
        Err(if self.has_filter { error.hint("--network off works without one") } else { error })
    }

    fn warning_of_gaps(&self) -> Option<String> {
        let why = match self.mode {
            _ if !self.features.writes => "this system has no Landlock".to_owned(),
            _ if !self.features.moves => return Some(format!("warning: {NO_MOVES}")),
            SupervisorMode::Impossible(why) => format!("no supervisor, because {why}"),
            SupervisorMode::Declined if !self.features.signals => {
                "no supervisor, and Landlock is older than version 6".to_owned()
            }
            _ => return None,
        };
        Some(format!("warning: {why}. Not enforced: {}", Gap::list(&self.gaps())))
    }

    fn unenforced_protections(&self) -> &[Protection] {
        match self.mode {
            SupervisorMode::Supervised => &[],
            SupervisorMode::Nested => &self.open_in_outer,
            _ => &self.rules.protections,
        }
    }

    fn install_filter(&self, monitor: Pid, link: BorrowedFd) -> Result<()> {
        let monitor = monitor.as_raw() as u32;
        let program = filter::FilterPlan {
            mode: self.mode,
            features: self.features,
            monitor,
            is_interactive: self.options.is_interactive,
            restricts_network: self.rules.network.is_some()
                && (self.observes() || !self.rules.is_audit),
            hides: !self.rules.hidden.is_empty(),
            emulates: self.rules.needs_emulation(),
            delegates_network: self.delegates_network,
        }
        .compile();
        if !self.observes() {
            return seccomp::install_filter(&program).context("cannot install the seccomp filter");
        }
        let installed = seccomp::install_with_listener(&program, self.listener_flags);
        // Calls queue on the listener until the supervisor is there to take them.
        let errno = installed.as_ref().err().map_or(0, |errno| *errno as u8);
        linux::send_descriptor(link, errno, installed.as_ref().ok().map(AsFd::as_fd))
            .context("cannot reach the monitor")?;
        installed.map(drop).context("cannot make a seccomp listener")
    }
}

/// Returns whether the outer supervisor now enforces these rules on all that this process starts.
fn delegate(network: &Network) -> bool {
    let mut network = network.clone();
    // A source may be a path that JSON cannot hold, and the outer fence has no use for it.
    network.hosts.iter_mut().for_each(|entry| entry.source = Source::Default);
    network.source = Source::Default;
    let text = serde_json::to_vec(&network).unwrap_or_default();
    Linux::ask_outer(supervisor::RESTRICT_NETWORK, &text, &mut []) == Some(1)
}

fn require(features: LandlockFeatures, has_filter: bool) -> Result<()> {
    let why = match features {
        LandlockFeatures { writes: false, .. } => return Err(landlock::absence()),
        LandlockFeatures { moves: false, .. } => NO_MOVES,
        _ if !has_filter => "this kernel has no seccomp filters",
        _ => return Ok(()),
    };
    Err(Error::new(format!("the command was not run: {why}"))
        .hint("use Linux 5.19 or later; or pass --best-effort to run with what this system has"))
}
