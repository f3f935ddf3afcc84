//! `fenced guard` and `fenced pass`.

use std::io::{IsTerminal, Read, stdin};
use std::time::Duration;

use super::{control, print};
use crate::agent::guard::{self, GuardVerdict, Refusal, RefusalNote, Subject};
use crate::agent::passes::{Passes, RefusedLine};
use crate::agent::shell;
use crate::config::{GuardRule, Host, Policy, Request, name_of};
use crate::error::{Context, Error, Result};
use crate::fence::Backend;
use crate::rules::AgentSession;
use crate::sys::process::contained;
use crate::text;

pub const REFUSED: i32 = 2;
const PATIENCE: Duration = Duration::from_secs(2);
const LONGEST_INPUT: u64 = 64 << 20;

/// `-` reads the line from stdin, since an argument holds only 128 KB.
pub fn guard<B: Backend>(line: &str, request: Request) -> Result<i32> {
    let Some(line) = (if line == "-" { read_stdin()? } else { Some(line.to_owned()) }) else {
        return Ok(REFUSED);
    };
    Ok(lets_through_on_error(|| {
        Ok(check::<B>(&Subject::Line(line), &policy_for(request, None)?, None))
    }))
}

pub fn pass(id: &str, host: &Host) -> Result<i32> {
    host.require_unfenced("let a refused line through")?;
    let passes =
        Passes::of(host).ok_or_else(|| Error::new("there is no HOME to keep a pass in"))?;
    let refused = passes.waiting(id)?;
    let lines: String =
        refused.line.lines().map(|line| format!("  {}\n", text::inert(line))).collect();
    let is_elsewhere = refused.folder != text::quote(&host.working_dir);
    let place =
        if is_elsewhere { format!(", in {}", text::inert(&refused.folder)) } else { String::new() };
    print(&format!("The guard refused this{place}:\n{lines}"))?;
    if stdin().is_terminal() && !super::stdout::confirm("Let it through?")? {
        text::say("it stays refused");
        return Ok(1);
    }
    passes.grant(&refused)?;
    print("It goes through once, within the next hour.\n").map(|()| 0)
}

/// The fence is still there, and a broken guard must not lock anybody out.
pub fn lets_through_on_error(work: impl FnOnce() -> Result<i32>) -> i32 {
    work().unwrap_or_else(|error| {
        text::say(&format!("warning: the guard let this through unchecked: {}", error.message));
        0
    })
}

pub fn check<B: Backend>(subject: &Subject, policy: &Policy, session: Option<AgentSession>) -> i32 {
    let gave_up = || {
        GuardVerdict::Refuse(Refusal::too_complex(
            "it is nested too deeply, or takes over 2 seconds to read",
        ))
    };
    let refusal = match contained(PATIENCE, || guard::judge(subject, policy))
        .unwrap_or_else(gave_up)
    {
        GuardVerdict::Pass => return 0,
        GuardVerdict::Unsure(why) => {
            return lets_through_on_error(|| Err(Error::new(text::shorten(&why, 200))));
        }
        GuardVerdict::Refuse(refusal) if policy.guard.off.contains(&refusal.rule) => return 0,
        GuardVerdict::Refuse(refusal)
            if refusal.rule == GuardRule::WriteOutside && outer_allows::<B>(subject, policy) =>
        {
            return 0;
        }
        GuardVerdict::Refuse(refusal) => refusal,
    };
    let (folder, line) = (text::quote(&policy.host.working_dir), subject.text());
    let noted = RefusedLine::new(&folder, &line);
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
    let pass = (has_pass.is_some() && !refusal.is_slip()).then(|| noted.id().to_owned());
    let offer = match &pass {
        Some(id) => format!(
            "  If it is really meant, ask the user to run `fenced pass {id}`, and send it again unchanged.\n"
        ),
        None if refusal.is_slip() => String::new(),
        None => "  If it is really meant, ask the user to do it.\n".to_owned(),
    };
    text::to_stderr(&format!("  Nothing was run. {}\n{offer}", refusal.safe_way()));
    let session =
        session.or_else(|| AgentSession::find(None, |name| policy.host.variable(name)?.to_str()));
    let note = RefusalNote::new(refusal, subject, pass, session);
    if policy.host.is_fenced() {
        control::log_refusal::<B>(&note)
    } else {
        note.log(policy)
    }
    REFUSED
}

/// A hook inside a fence does not know the flags that the fence was started with.
fn outer_allows<B: Backend>(subject: &Subject, policy: &Policy) -> bool {
    let Subject::Files(files) = subject else { return false };
    files.iter().all(|file| {
        let path = policy.host.resolve(&file.path).ok();
        path.and_then(|path| control::explain::<B>(&path)).is_some_and(|verdict| verdict.writable)
    })
}

/// `started_in` is where the agent started the hook, which the model does not choose.
pub fn policy_for(request: Request, started_in: Option<std::path::PathBuf>) -> Result<Policy> {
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

/// `None` if it is too long, which has then been said.
pub fn read_stdin() -> Result<Option<String>> {
    let mut bytes = Vec::new();
    stdin().take(LONGEST_INPUT + 1).read_to_end(&mut bytes).context("cannot read stdin")?;
    if bytes.len() as u64 > LONGEST_INPUT {
        text::say(&format!(
            "refused (too-complex): the input is over {}. Nothing was run. Send it in smaller parts.",
            text::size(LONGEST_INPUT)
        ));
        return Ok(None);
    }
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}
