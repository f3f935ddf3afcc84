//! `fenced hook`.

use std::sync::Arc;

use super::args::HookArgs;
use super::guard::{REFUSED, check, lets_through_on_error, policy_for, read_stdin};
use super::{control, print, snapshot};
use crate::agent::guard::{self, FileWrite, Subject};
use crate::agent::hook::{Event, is_only_a_patch};
use crate::agent::reads::{self, ReadVerdict};
use crate::agent::{Agent, shell};
use crate::config::{Policy, Request};
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::rules::AgentSession;
use crate::text;
use crate::undo::{FileEdit, Store};

pub fn run<B: Backend>(args: &HookArgs, request: Request) -> Result<i32> {
    if matches!(args.agent, Agent::Opencode | Agent::Aider | Agent::Copilot | Agent::Pi) {
        let name = args.agent.name();
        let error = Error::new(format!("{name} has no hooks that fenced can answer"));
        return Err(error.hint(format!("fence all of it: fenced {name}")));
    }
    Ok(lets_through_on_error(|| {
        let Some(input) = read_stdin()? else { return Ok(REFUSED) };
        answer::<B>(
            &serde_json::from_str(&input).context("cannot read the hook's input")?,
            args,
            request,
        )
    }))
}

fn answer<B: Backend>(event: &Event, args: &HookArgs, mut request: Request) -> Result<i32> {
    let (name, started_in) = (args.agent.name(), std::env::current_dir().ok());
    let session = AgentSession::new(&name, &event.session_id);
    event.cwd.iter().for_each(|folder| drop(std::env::set_current_dir(folder)));
    if let Some(prompt) = event.prompt() {
        let label = prompt.split_whitespace().collect::<Vec<_>>().join(" ");
        let taken = snapshot::take::<B>(|| policy_for(request, started_in), Some(&label), session);
        taken.err().inspect(|error| text::say(&format!("no snapshot: {}", error.message)));
        return Ok(0);
    }
    if let Some(path) = event.read_path() {
        request.profiles.push(name);
        return check_read(event, path, policy_for(request, started_in));
    }
    let Some(subject) = event.subject() else { return Ok(0) };
    // Its file tools also write its own state: plans, and notes to itself.
    request.profiles.extend(matches!(subject, Subject::Files(_)).then_some(name));
    let mut policy = policy_for(request, started_in);
    // The model chooses this folder, so it has no say in the root.
    if let (Ok(policy), Some(folder)) = (&mut policy, event.tools_folder()) {
        let folder = policy.host.resolve(folder.as_ref());
        folder.into_iter().for_each(|folder| policy.host.working_dir = folder);
    }
    let status = if event.is_after_tool() {
        0
    } else {
        lets_through_on_error(|| {
            Ok(check::<B>(&subject, policy.as_ref().map_err(Clone::clone)?, session.clone()))
        })
    };
    match (&subject, policy) {
        _ if status != 0 => {}
        (Subject::Files(files), Ok(policy)) => {
            around_file_tool::<B>(event, files, policy, session)?
        }
        (Subject::Line(line), policy)
            if args.wrap && !event.is_after_tool() && !is_only_a_patch(line) =>
        {
            print(&format!("{}\n", event.rewritten(&through_fenced_shell(line, policy)?)))?;
        }
        _ => {}
    }
    Ok(status)
}

/// Keeps the files before the tool, seals their record after it, and passes on what there is to say.
fn around_file_tool<B: Backend>(
    event: &Event,
    files: &[FileWrite],
    policy: Policy,
    session: Option<AgentSession>,
) -> Result<()> {
    let (policy, is_before) = (Arc::new(policy), !event.is_after_tool());
    let paths: Vec<_> =
        files.iter().filter_map(|file| policy.host.resolve(&file.path).ok()).collect();
    let id =
        if event.tool_use_id.is_empty() { format!("{paths:?}") } else { event.tool_use_id.clone() };
    let edit = FileEdit { id, tool: event.tool_name.clone(), paths, session };
    let lines = match Store::of(&policy.host) {
        _ if policy.host.is_fenced() => {
            control::set_edit::<B>(is_before.then_some(&edit)).unwrap_or_default()
        }
        Ok(store) if policy.undo.enabled.value && is_before => edit.keep(&policy, &store),
        Ok(store) if policy.undo.enabled.value => edit.seal(&policy, &store),
        _ => Vec::new(),
    };
    let mut notes: Vec<_> =
        lines.iter().map(|line| format!("fenced: {}", text::inert(line))).collect();
    if is_before {
        notes.extend(guard::note_on_scripts(files, &policy));
    }
    if notes.is_empty() { Ok(()) } else { print(&format!("{}\n", event.noted(&notes.join("\n")))) }
}

/// With a broken policy the shell refuses and says why, which is better than no fence.
fn through_fenced_shell(line: &str, policy: Result<Policy>) -> Result<String> {
    let root = policy.map(|policy| policy.project.root).or_else(|_| std::env::current_dir());
    let shell = std::env::current_exe().context("cannot find fenced")?.with_file_name(shell::NAME);
    let [root, shell] = [root.unwrap_or_default(), shell].map(text::quote);
    Ok(format!("env FENCED_ROOT={root} {shell} -c '{}'", line.replace('\'', r"'\''")))
}

/// No fence stands behind this check, so there is no pass, and a broken policy refuses too.
fn check_read(event: &Event, path: &str, policy: Result<Policy>) -> Result<i32> {
    let refuse = |reason: String| {
        text::say(&format!("refused (hidden-read): {reason}"));
        Ok(REFUSED)
    };
    let policy = match policy {
        Ok(policy) => policy,
        Err(_) if path.ends_with("fenced.toml") => return Ok(0),
        Err(error) => return refuse(format!("what is hidden cannot be told: {}", error.message)),
    };
    let path = match (path.trim().strip_prefix('~'), &policy.host.home) {
        (Some(rest), Some(home)) if rest.is_empty() || rest.starts_with('/') => {
            home.join(rest.trim_start_matches('/'))
        }
        _ => path.trim().into(),
    };
    match reads::judge(&path, &policy) {
        ReadVerdict::Pass => Ok(0),
        ReadVerdict::Refuse(path) => refuse(format!(
            "{} is hidden on purpose. Do without it, or ask the user.",
            policy.show(&path)
        )),
        ReadVerdict::Except(globs) => match event.excluding(&globs) {
            Some(answer) => print(&format!("{answer}\n")).map(|()| 0),
            None => refuse(
                "that folder holds hidden files. Search a subfolder, or use the shell.".to_owned(),
            ),
        },
    }
}
