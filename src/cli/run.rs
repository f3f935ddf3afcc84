//! `fenced COMMAND` and `fenced-shell`: wires the policy, the back end and the observers together.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use super::args::RunArgs;
use super::{control, reading};
use crate::agent::{plugin, shell};
use crate::config::{
    Host, Leftovers, OnBlock, OuterFence, Policy, Request, RunKeys, TempMode,
    is_shell_without_script, own_report,
};
use crate::error::{Context, Error, Result, print_hint};
use crate::fence::events::{Job, Observer};
use crate::fence::launch::{self, Division, Launch, RunFolders, RunOptions};
use crate::fence::{Backend, EnforcementOptions};
use crate::report::{
    AgentNotice, BlockClassifier, Destination, EventWriter, Learning, RemovedRestrictions,
    ReportOptions, Reporter, report_failure,
};
use crate::rules::AgentSession;
use crate::sys::descriptors::Inherited;
use crate::sys::fs::random_word;
use crate::sys::paths::is_full_folder;
use crate::sys::{os, process, state};
use crate::undo::Session;

/// Each lock takes a descriptor.
const MOST_LOCKED: usize = 32;

pub fn run<B: Backend>(args: RunArgs, inherited: Inherited) -> Result<i32> {
    let program = if args.line.is_none() { args.command.first().cloned() } else { None };
    let status = start::<B>(args, inherited, Host::current)?;
    let missing = program.filter(|program| status == 127 && !is_on_path(program));
    if let Some(hint) = missing.and_then(|program| reading::meant_by(&program)) {
        print_hint(&hint);
    }
    Ok(status)
}

fn is_on_path(program: &OsStr) -> bool {
    let folders = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&folders).any(|folder| folder.join(program).exists())
}

pub fn shell<B: Backend>(words: &[OsString], inherited: Inherited) -> Result<i32> {
    let mut host = Host::current_or_gone();
    shell::pinned_root(&host)?.into_iter().for_each(|root| host.pin_root(root));
    let request = Request { is_shell: true, ..Request::default() };
    let args = RunArgs { request, command: shell::command(words, &host), ..RunArgs::default() };
    start::<B>(args, inherited, || Ok(host))
}

fn start<B: Backend>(
    mut args: RunArgs,
    inherited: Inherited,
    host: impl FnOnce() -> Result<Host>,
) -> Result<i32> {
    // Words after a shell line become its `$0`, `$1` and so on, as with `sh -c`.
    if let Some(line) = args.line.take() {
        args.command.splice(..0, ["/bin/sh".into(), "-c".into(), line]);
    } else if args.command.is_empty() {
        return Err(Error::new("no command to run").hint("for example: fenced npm test"));
    }
    let (command, report, started) = (args.command.clone(), args.report.clone(), SystemTime::now());
    // Either process can fail where no reporter is left to say so.
    let report_it = |error: &Error| {
        let host = Host::current_or_gone();
        let of_config = || if host.is_fenced() { None } else { own_report(&host) };
        report
            .clone()
            .or_else(of_config)
            .inspect(|path| report_failure(path, error, &command, started, &host));
    };
    let status = launch::run(inherited, args.timeout, |inherited| {
        let prepared = host().and_then(|mut host| {
            host.inherited = inherited.writable_paths();
            prepare::<B>(args, host)
        });
        prepared.inspect_err(report_it)
    });
    status.inspect_err(report_it)
}

/// Runs in the monitor, before it confines itself.
fn prepare<B: Backend>(args: RunArgs, host: Host) -> Result<Launch<B>> {
    let RunArgs { request, command, .. } = args;
    let title =
        request.is_shell.then(|| shell::title(&command)).flatten().unwrap_or(command.clone());
    let outer = OuterFence {
        hides: |path| control::explain::<B>(path).is_some_and(|at| at.hidden_by.is_some()),
    };
    let mut policy = Policy::resolve_inside(&outer, &request, &title, host)?;
    let RunKeys { timeout, report, quiet, .. } = policy.run.keys.clone();
    let destination = report.map(|path| Destination::open(&path, &policy)).transpose()?;
    policy.create_missing()?;
    let is_private = policy.run.temp.value == TempMode::Private;
    let private_temp = if is_private { policy.rules.own_temp.clone() } else { None };
    let listed =
        policy.rules.grants.iter().filter(|grant| grant.source.is_users() && grant.is_removable());
    let empty =
        listed.take(MOST_LOCKED).map(|grant| &*grant.path).filter(|folder| !is_full_folder(folder));
    let folders = RunFolders::new(private_temp, policy.run.made.clone(), empty);
    export_variables(&policy)?;

    let enforcement = EnforcementOptions {
        is_exact: destination.is_some() || policy.run.on_block.value != OnBlock::Warn,
        is_nested: policy.host.is_fenced(),
        is_interactive: policy.run.is_interactive,
        ..enforcement_of(&policy)
    };
    let outer_protects = |path: &Path| control::explain::<B>(path).is_some_and(|at| !at.writable);
    let backend = B::prepare(policy.rules.clone(), enforcement, &outer_protects)?;
    if !quiet {
        policy.notes.iter().for_each(|note| crate::text::say(note));
        shell::note_on_peers(&title, &policy).inspect(|note| crate::text::say(note));
    }

    if policy.rules.is_audit && backend.observes() {
        crate::text::say("audit: this run is not fenced; it only reports what would be blocked");
    } else if policy.rules.is_audit {
        crate::text::say(
            "audit: inside another fenced run this one can report nothing, and adds no fence; the outer one's rules apply",
        );
    }
    if policy.rules.network.as_ref().is_some_and(|network| network.is_learning) {
        crate::text::say("learning: for this run the command can reach any host");
    }
    if policy.rules.learning.is_some() {
        crate::text::say(
            "learning: for this run home is guarded by the supervisor alone, and undo does not cover it",
        );
    }

    let on_block = policy.run.on_block.value;
    let options = RunOptions {
        quiet,
        timeout,
        housekeepers: crate::config::git::protections::housekeepers,
        keeps_leftovers: policy.run.leftovers.value == Leftovers::Keep,
        fails_on_block: on_block != OnBlock::Warn,
        stops_at_block: on_block == OnBlock::Stop,
        infers_blocks: !policy.rules.is_audit
            && (!quiet || destination.is_some() || on_block != OnBlock::Warn),
    };
    let policy = Arc::new(policy);
    let (whole_run, division) =
        (Arc::new(Job::whole_run(title.clone())), division_of(&policy, &command));
    whole_run.set_session(session_of(&policy));
    if !policy.host.is_fenced() {
        os::announce_run(policy.root());
    }
    let undo =
        Session::start(&policy, &whole_run, backend.change_events(), control::outer_records::<B>);
    let undo = Arc::new(undo);
    let recorded = undo.clone();
    let records = Box::new(move |job| recorded.record_ids(job));
    let reporter = Reporter::new(
        policy.clone(),
        ReportOptions { command: command.clone(), title, quiet, destination, records },
        backend.change_events(),
    )?;
    #[cfg(all(test, target_os = "linux"))]
    let fault = crate::tests::monitor::fault();
    let monitor_writes =
        state_access(&policy.host)?.into_iter().chain(reporter.step_summary.clone()).collect();

    // The card comes last, apart from what `--learn` has to say.
    let mut observers: Vec<Arc<dyn Observer>> = Vec::new();
    observers.extend(
        RemovedRestrictions::new(&policy, backend.change_events(), quiet)
            .map(|at| Arc::new(at) as _),
    );
    observers.push(undo.clone());
    let recorded = undo.clone();
    let notice = AgentNotice::new(&policy, Arc::new(move || recorded.take_losses()));
    observers.extend(notice.map(|at| Arc::new(at) as _));
    observers.extend([
        Arc::new(EventWriter::new(policy.clone(), whole_run.clone())) as Arc<dyn Observer>,
        Arc::new(reporter),
    ]);
    let learning = Learning::new(&policy).map(Arc::new);
    observers.extend(learning.clone().map(|learning| learning as _));
    #[cfg(all(test, target_os = "linux"))]
    observers.extend(fault);
    Ok(Launch {
        backend,
        rules: policy.rules.clone(),
        command,
        options,
        observers,
        classifier: Arc::new(BlockClassifier::new(policy.clone())),
        allowed_hosts: {
            let policy = policy.clone();
            Arc::new(move || policy.allowed_hosts())
        },
        control: control::server(policy, undo)?,
        whole_run,
        division,
        monitor_writes,
        folders,
        learner: learning.map(|learning| learning as _),
    })
}

pub fn enforcement_of(policy: &Policy) -> EnforcementOptions {
    let RunKeys { kernel_only, best_effort, .. } = policy.run.keys;
    EnforcementOptions { kernel_only, best_effort, ..EnforcementOptions::default() }
}

/// An agent that tells its tools no session has one for each run.
fn session_of(policy: &Policy) -> Option<AgentSession> {
    match policy.agent() {
        Some(agent) => AgentSession::new(agent, random_word().get(..8)?),
        None => AgentSession::find(None, |name| policy.host.variable(name)?.to_str()),
    }
}

fn division_of(policy: &Policy, command: &[OsString]) -> Division {
    match policy.agent() {
        _ if is_shell_without_script(command) => Division::Lines,
        Some(agent) => {
            let title = |words: Vec<OsString>| shell::title(&words).unwrap_or(words);
            Division::ToolCalls { agent: agent.to_owned(), title }
        }
        None => Division::WholeRun,
    }
}

/// The command inherits the monitor's environment.
fn export_variables(policy: &Policy) -> Result<()> {
    // A name that cannot be removed, such as one with `=` in it, cannot be looked up either.
    if !policy.rules.is_audit {
        policy.run.dropped.iter().for_each(|name| _ = process::set_variable(&name.value, None));
    }
    let listed = policy.run.variables.iter().map(|at| (&*at.value.0, &*at.value.1));
    let plugin = plugin::install(policy);
    let plugin = plugin.iter().map(|(name, value)| (*name, &**value));
    [("FENCED", OsStr::new("1"))].into_iter().chain(listed).chain(plugin).try_for_each(
        |(name, value)| {
            process::set_variable(name.as_ref(), Some(value))
                .context(format_args!("cannot set {name}"))
        },
    )
}

/// The state folder, for the monitor's domain. While it is missing, a broker stands in.
fn state_access(host: &Host) -> Result<Option<PathBuf>> {
    if host.is_fenced() {
        return Ok(None);
    }
    let folder = host.state_folder();
    if let Some(missing) = folder.as_ref().filter(|folder| !folder.is_dir()) {
        return state::start_broker(missing).map(|()| None).context("cannot start a thread");
    }
    Ok(folder)
}
