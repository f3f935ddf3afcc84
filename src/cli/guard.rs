//! `fenced guard`, `fenced hook` and `fenced pass`.

use std::io::Read;
use std::time::Duration;

use super::args::HookArgs;
use super::{control, print, snapshot};
use crate::agent::guard::{self, GuardVerdict, Subject};
use crate::agent::hook::{Event, is_only_a_patch};
use crate::agent::passes::{self, Passes};
use crate::agent::reads::{self, ReadVerdict};
use crate::agent::{Agent, shell};
use crate::config::{Host, Policy, Request, name_of};
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::sys::process::contained;
use crate::text;

const REFUSED: i32 = 2;
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_INPUT: u64 = 64 << 20;

/// `-` reads the line from stdin, since an argument holds only 128 KB.
pub fn guard<B: Backend>(line: &str, request: Request) -> Result<i32> {
    let line = if line == "-" { read_stdin()? } else { line.to_owned() };
    Ok(lets_through_on_error(|| Ok(check::<B>(&Subject::Line(line), &policy_for(request, None)?))))
}

pub fn hook<B: Backend>(args: &HookArgs, mut request: Request) -> Result<i32> {
    let name = args.agent.name();
    if matches!(args.agent, Agent::Opencode | Agent::Aider | Agent::Copilot | Agent::Pi) {
        let error = Error::new(format!("{name} has no hooks that fenced can answer"));
        return Err(error.hint(format!("fence all of it: fenced {name}")));
    }
    Ok(lets_through_on_error(|| {
        let event: Event =
            serde_json::from_str(&read_stdin()?).context("cannot read the hook's input")?;
        let started_in = std::env::current_dir().ok();
        event.cwd.iter().for_each(|folder| drop(std::env::set_current_dir(folder)));
        if let Some(prompt) = event.prompt() {
            let label = prompt.split_whitespace().collect::<Vec<_>>().join(" ");
            let taken = snapshot::take::<B>(|| policy_for(request, started_in), Some(&label));
            taken.err().inspect(|error| text::say(&format!("no snapshot: {}", error.message)));
            return Ok(0);
        }
        if let Some(path) = event.read_path() {
            request.profiles.push(name);
            return check_read(&event, path, policy_for(request, started_in));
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
        let status = lets_through_on_error(|| {
            Ok(check::<B>(&subject, policy.as_ref().map_err(Clone::clone)?))
        });
        if let (Subject::Files(files), 0, Ok(policy)) = (&subject, status, &policy)
            && let Some(note) = guard::note_on_scripts(files, policy)
        {
            print(&format!("{}\n", event.noted(&note)))?;
        }
        if let (Subject::Line(line), 0, true) = (&subject, status, args.wrap)
            && !is_only_a_patch(line)
        {
            // With a broken policy the shell refuses and says why, which is better than no fence.
            let root =
                policy.map(|policy| policy.project.root).or_else(|_| std::env::current_dir());
            let shell =
                std::env::current_exe().context("cannot find fenced")?.with_file_name(shell::NAME);
            let [root, shell] = [root.unwrap_or_default(), shell].map(text::quote);
            let line =
                format!("env FENCED_ROOT={root} {shell} -c '{}'", line.replace('\'', r"'\''"));
            print(&format!("{}\n", event.rewritten(&line)))?;
        }
        Ok(status)
    }))
}

pub fn pass(id: &str, host: &Host) -> Result<i32> {
    host.require_unfenced("let a refused line through")?;
    let passes =
        Passes::of(host).ok_or_else(|| Error::new("there is no HOME to keep a pass in"))?;
    let passed = passes.grant(id)?;
    let lines: String =
        passed.line.lines().map(|line| format!("  {}\n", text::inert(line))).collect();
    let is_elsewhere = passed.folder != text::quote(&host.working_dir);
    let place =
        if is_elsewhere { format!(", in {}", text::inert(&passed.folder)) } else { String::new() };
    print(&format!("This goes through once, within the next hour{place}:\n{lines}")).map(|()| 0)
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

/// The fence is still there, and a broken guard must not lock anybody out.
fn lets_through_on_error(work: impl FnOnce() -> Result<i32>) -> i32 {
    work().unwrap_or_else(|error| {
        text::say(&format!("warning: the guard let this through unchecked: {}", error.message));
        0
    })
}

fn check<B: Backend>(subject: &Subject, policy: &Policy) -> i32 {
    let unsure = || GuardVerdict::Unsure("it is too long or too deeply nested".to_owned());
    let refusal = match contained(PATIENCE, || guard::judge(subject, policy)).unwrap_or_else(unsure)
    {
        GuardVerdict::Pass => return 0,
        GuardVerdict::Unsure(why) => {
            return lets_through_on_error(|| Err(Error::new(text::shorten(&why, 200))));
        }
        GuardVerdict::Refuse(refusal) => refusal,
    };
    let (folder, line) = (text::quote(&policy.host.working_dir), subject.text());
    let noted = passes::RefusedLine::new(&folder, &line);
    let id = noted.id();
    let stored = || {
        if policy.host.is_fenced() {
            return None;
        }
        Passes::of(&policy.host).map(|passes| passes.present(&noted))
    };
    let has_pass = control::present_pass::<B>(&folder, &line).or_else(stored);
    if has_pass == Some(true) {
        return 0;
    }
    text::say(&format!("refused ({}): {}", name_of(&refusal.rule), refusal.reason));
    let offer = match has_pass {
        Some(_) => format!(
            "If it is really meant, ask the user to run `fenced pass {id}`, and send it again unchanged."
        ),
        None => "If it is really meant, ask the user to do it.".to_owned(),
    };
    text::to_stderr(&format!("  Nothing was run. {}\n  {offer}\n", refusal.safe_way()));
    REFUSED
}

/// `started_in` is where the agent started the hook, which the model does not choose.
fn policy_for(request: Request, started_in: Option<std::path::PathBuf>) -> Result<Policy> {
    let host = Host::current;
    let mut pinned = host()?;
    let here = pinned.working_dir.clone();
    let root = shell::named_root(&pinned)?.or(started_in.filter(|start| *start != here));
    root.into_iter().for_each(|root| pinned.pin_root(root));
    Policy::resolve(&request, &[], pinned).or_else(|error| {
        // No fence stands in home, and there the guard is needed most.
        let host = host()?;
        let (Some(root), true) = (host.home.clone(), host.covers_home(&here)) else {
            return Err(error);
        };
        Policy::resolve(&Request { root: Some(root), ..request }, &[], host)
    })
}

fn read_stdin() -> Result<String> {
    let mut bytes = Vec::new();
    std::io::stdin().take(LONGEST_INPUT).read_to_end(&mut bytes).context("cannot read stdin")?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}
