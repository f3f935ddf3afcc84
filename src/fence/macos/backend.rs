//! Raises the fence with `sandbox-exec`.

use std::ffi::OsString;
use std::io::Read;
use std::net::TcpListener;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use nix::unistd::{AccessFlags, Pid, access, getpgrp};

use super::log::{Log, Seen};
use super::tools::tool;
use super::{SeatbeltProfile, processes, proxy, stage, variables};
use crate::error::{Error, Result};
use crate::fence::backend::{Aftermath, Attached, Channels};
use crate::fence::backend::{cannot_audit, require_no_substitutes};
use crate::fence::dispatch::Dispatch;
use crate::fence::events::{ChangeEvents, Exit, Gap};
use crate::fence::net::Gate;
use crate::fence::{Backend, EnforcementOptions};
use crate::rules::{Protection, Rules};
use crate::sys::fs::random_word;
use crate::sys::process::Process;
use crate::sys::process::ProcessRow;

/// `sandbox-exec`'s own exit statuses.
const BAD_PROFILE: i32 = 65;
const CANNOT_APPLY: i32 = 71;

/// `fenced-shell` takes no flags.
const FOR_AGENTS: &str = "ask the user to switch the agent's own sandbox off; for Codex, with `--sandbox danger-full-access`";

pub struct Seatbelt {
    rules: Arc<Rules>,
    /// `None` once `--best-effort` has gone without.
    profile: Option<SeatbeltProfile>,
    may_go_without: bool,

    log: Option<Log>,
    /// The relay's port, until it is served.
    proxy: Option<TcpListener>,
    gate: Option<Arc<Gate>>,
    callers_group: i32,
    earlier_orphans: Vec<Pid>,
}

impl Backend for Seatbelt {
    fn mechanism() -> String {
        "Seatbelt".to_owned()
    }

    fn prepare(
        rules: Arc<Rules>,
        options: EnforcementOptions,
        _: &dyn Fn(&Path) -> bool,
    ) -> Result<Self> {
        if rules.is_audit {
            return Err(cannot_audit("macOS has none"));
        }
        require_no_substitutes(&rules, "macOS has none")?;
        stage::carry_variables()?;
        variables::export(&rules)?;
        let tag = format!("fenced-{}", random_word());
        let callers_group = getpgrp().as_raw();
        let earlier = processes::orphans_in(callers_group, &processes::list());
        // Anybody can set the variable, so the sandbox around this process has to act like a fence too.
        let is_writable = |path: &Path| access(path, AccessFlags::W_OK).is_ok();
        let outside = rules.home.as_deref().or(rules.root.parent());
        let is_nested =
            options.is_nested && processes::is_sandboxed() && !outside.is_some_and(is_writable);
        // The outer fence keeps a path from being written, or the user's rule would be dropped.
        let is_unguarded = |found: &Protection| found.source.is_users() && is_writable(&found.path);
        let may_go_without = (options.best_effort || is_nested)
            && rules
                .protections
                .iter()
                .all(|found| !found.is_mandatory && (options.best_effort || !is_unguarded(found)))
            && (rules.hidden.is_empty() || options.best_effort)
            && (rules.network.is_none() || is_nested);
        // The outer fence would take a try for a block.
        let tries = !(is_nested && may_go_without);
        Ok(Self {
            profile: tries.then(|| SeatbeltProfile::new(&rules, &tag)).transpose()?,
            may_go_without,
            // Inside a fence, the variables have to go on naming the outer relay.
            proxy: rules
                .network
                .as_ref()
                .filter(|network| !network.is_off && !is_nested)
                .map(|_| proxy::open())
                .transpose()?,
            gate: None,
            log: (tries && !options.kernel_only)
                .then(|| Log::open(&tag, options.is_exact))
                .flatten(),
            callers_group,
            earlier_orphans: earlier.into_iter().map(|orphan| orphan.pid).collect(),
            rules,
        })
    }

    fn intercept(words: &[OsString]) -> Option<i32> {
        stage::run(words)
    }

    fn observes(&self) -> bool {
        self.log.is_some()
    }

    fn planned_change_events(_: EnforcementOptions) -> ChangeEvents {
        ChangeEvents::NeverOnThisSystem
    }

    fn change_events(&self) -> ChangeEvents {
        ChangeEvents::NeverOnThisSystem
    }

    fn gaps(&self) -> Vec<Gap> {
        let all = [
            Gap::Writes,
            Gap::Metadata,
            Gap::Protections,
            Gap::Signals,
            Gap::Terminals,
            Gap::Machine,
            Gap::Sockets,
            Gap::Hidden,
        ];
        let (gaps, of_network) = if self.profile.is_some() {
            (&[Gap::SocketsInTemp][..], Gap::Loopback)
        } else {
            (&all[..], Gap::Network)
        };
        let has_history = self.rules.protections.iter().any(Protection::guards_history);
        let of_network = self.rules.network.as_ref().map(|_| of_network);
        gaps.iter().copied().chain(has_history.then_some(Gap::History)).chain(of_network).collect()
    }

    fn warnings(&self) -> Vec<String> {
        let is_news = self.profile.is_none();
        let line = || {
            format!(
                "warning: only the sandbox that was already there applies. Not enforced: {}",
                Gap::list(&self.gaps())
            )
        };
        is_news.then(line).into_iter().collect()
    }

    fn gate(&self) -> Option<&Gate> {
        self.gate.as_deref()
    }

    fn adopt_orphans() -> bool {
        false
    }

    fn enter(&self, channels: &Channels, command: &[OsString]) -> Result<Vec<OsString>> {
        let Some(profile) = &self.profile else { return Ok(command.to_vec()) };
        let sandbox_exec = tool("sandbox-exec");
        if !sandbox_exec.exists() {
            return Err(Error::new(format!(
                "cannot raise the fence: {} is missing",
                sandbox_exec.display()
            )));
        }
        let options = [sandbox_exec.into(), "-p".into(), profile.text.clone().into()];
        let inner = stage::hand_over(channels, command)?;
        Ok(options
            .into_iter()
            .chain(profile.definitions())
            .chain(["--".into()])
            .chain(inner)
            .collect())
    }

    fn attach(&mut self, mut link: &UnixStream, dispatch: &Arc<Dispatch>) -> Result<Attached> {
        if self.profile.is_some() && link.read_exact(&mut [0]).is_err() {
            return Ok(Attached::GaveUp);
        }
        if let Some((listener, gate)) = self.proxy.take().zip(Gate::new(&self.rules, dispatch)) {
            proxy::serve(listener, self.gate.insert(gate).clone())?;
        }
        self.log.iter_mut().try_for_each(|log| log.follow(self.rules.clone(), dispatch.clone()))?;
        Ok(Attached::Ready)
    }

    fn recover(&mut self, child: Option<Exit>, reported: Option<Error>) -> Result<()> {
        let not_run = |why: &str| {
            Error::new(format!("cannot raise the fence, so the command was not run: {why}"))
        };
        match child {
            Some(Exit::Code(CANNOT_APPLY)) if self.may_go_without => {
                (self.profile, self.log) = (None, None);
                Ok(())
            }
            Some(Exit::Code(CANNOT_APPLY)) => Err(not_run(
                "this is already inside a sandbox, and macOS cannot nest them",
            )
            .hint(if self.rules.peer_name.is_some() {
                FOR_AGENTS
            } else {
                "switch the outer sandbox off, or pass --best-effort to rely on it alone"
            })),
            Some(Exit::Code(BAD_PROFILE)) => Err(not_run("macOS rejected the profile").hint(
                "please report this, with the output of `fenced policy --seatbelt` and `sw_vers`",
            )),
            _ => Err(reported
                .unwrap_or_else(|| not_run("sandbox-exec ended before it started anything"))),
        }
    }

    fn finish(&mut self, command: Exit, is_hurried: bool, dispatch: &Dispatch) -> Aftermath {
        let has_failed = command != Exit::Code(0);
        let seen = self.log.take().map(|log| log.finish(has_failed, is_hurried));
        if seen.is_some_and(|seen| seen != Seen::All) {
            dispatch.missed();
        }
        let note = (has_failed && seen == Some(Seen::NoAnswer))
            .then_some("the system log did not answer in time, so blocks may be missing");
        let mut survivors = processes::orphans_in(self.callers_group, &processes::list());
        survivors.retain(|orphan| !self.earlier_orphans.contains(&orphan.pid));
        Aftermath { survivors, note }
    }

    fn processes() -> Vec<Process> {
        Self::process_tree().iter().map(ProcessRow::process).collect()
    }

    fn process_tree() -> Vec<ProcessRow> {
        processes::below(Pid::this().as_raw(), &processes::list())
    }
}
