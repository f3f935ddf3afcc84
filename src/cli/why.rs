//! `fenced why`.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use nix::unistd::{AccessFlags, access};

use super::{control, print};
use crate::config::{Explanation, Host, Policy, Request, Standing};
use crate::error::{Context, Result};
use crate::fence::Backend;
use crate::rules::{Endpoint, is_abstract};

/// Exits 0 if the path is writable, or is a socket that can be reached, and 1 if not.
pub fn why<B: Backend>(named: &Path, request: &Request, host: Host, json: bool) -> Result<i32> {
    let path = if is_abstract(named) && !named.exists() {
        Ok(named.to_owned())
    } else {
        host.resolve(named)
    };
    let path = path.context(format_args!("cannot resolve {}", named.display()))?;
    let (shown, is_fenced) = (host.show(&path), host.is_fenced());
    // Inside a fence, the flags and files that made it may be out of sight, so the fence is asked.
    let running = control::explain::<B>(&path);
    // A nested fence may be narrower than the supervisor's, and without one the kernel decides alone.
    let kernel_has_a_say = is_fenced && running.as_ref().is_none_or(|answer| answer.writable);
    let is_unanswered = is_fenced && running.is_none();
    let mut restricts_network = false;
    let mut explanation = match running {
        Some(explanation) => explanation,
        None => {
            let policy = Policy::resolve(request, &[], host)?;
            restricts_network = policy.rules.network.is_some();
            policy.explain(B::hidden_name(&path, &policy.rules).as_ref().unwrap_or(&path))
        }
    };
    if kernel_has_a_say
        && let Some(writable) =
            B::kernel_allows(&path).filter(|&found| found != explanation.writable)
    {
        explanation = kernels_verdict(writable, explanation);
    }
    if is_unanswered && explanation.hidden_by.is_none() && kernel_hides(&path) {
        explanation.hidden_by = Some("the running fence".to_owned());
    }
    if json {
        let mut object = serde_json::json!(explanation);
        object["path"] = path.to_string_lossy().into();
        print(&format!("{object}\n"))?;
    } else {
        print(&format!("{shown}: {}\n", in_words(&explanation)))?;
    }
    let word = named
        .to_str()
        .filter(|word| word.trim_start_matches('.').contains('.') && !json && !path.exists());
    if let Some(to) = word.and_then(|word| Endpoint::parse(word).ok())
        && restricts_network
    {
        crate::text::say(&format!("there is no such file; for the host, run `fenced why {to}`"));
    }
    Ok(i32::from(!explanation.socket.map_or(explanation.writable, |socket| socket.reachable)))
}

/// The host that a word stands for: a URL, or `NAME:PORT` where no file is called that.
pub fn as_host(word: &Path) -> Option<Endpoint> {
    let text =
        word.to_str().filter(|text| text.contains(':') && word.symlink_metadata().is_err())?;
    let Some((scheme, rest)) = text.split_once("://") else { return Endpoint::parse(text).ok() };
    let port = [("https", 443), ("http", 80), ("ssh", 22)]
        .into_iter()
        .find(|(name, _)| *name == scheme)?
        .1;
    Endpoint::parse_with_default(rest.split(['/', '?']).next()?.rsplit('@').next()?, port).ok()
}

/// Exits 0 if the host can be reached, and 1 if not.
pub fn why_host<B: Backend>(
    to: &Endpoint,
    request: &Request,
    host: Host,
    json: bool,
) -> Result<i32> {
    let answer = match control::explain_host::<B>(to) {
        Some(answer) => answer,
        None => Policy::resolve(request, &[], host)?.explain_host(to),
    };
    let mut object = serde_json::json!(answer);
    object["host"] = to.to_string().into();
    let verdict = if answer.reachable { "reachable" } else { "blocked" };
    let words = format!("{to}: {verdict}\n  {} ({})\n", answer.reason, answer.source);
    print(&if json { format!("{object}\n") } else { words }).map(|()| i32::from(!answer.reachable))
}

fn in_words(explanation: &Explanation) -> String {
    match explanation.socket.as_ref().map(|socket| &socket.source) {
        Some(Some(source)) => return format!("reachable\n  it is among the sockets ({source})"),
        Some(None) => {
            return "blocked\n  a socket that is not listed is reached only if the command made it"
                .to_owned();
        }
        None => {}
    }
    let verdict = match explanation {
        Explanation { writable: false, .. } => "blocked for writing",
        Explanation { removable: false, .. } => "writable, but cannot be removed or replaced",
        _ => "writable",
    };
    let source = explanation.source.as_ref().map(|source| format!(" ({source})"));
    let hidden = explanation
        .hidden_by
        .as_ref()
        .map(|by| format!("\n  it is also hidden, so cannot be read ({by})"));
    format!(
        "{verdict}\n  {}{}{}",
        explanation.reason,
        source.unwrap_or_default(),
        hidden.unwrap_or_default()
    )
}

/// Whether a file that its mode lets this user read cannot be opened.
fn kernel_hides(path: &Path) -> bool {
    path.is_file()
        && access(path, AccessFlags::R_OK).is_ok()
        && File::open(path).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
}

fn kernels_verdict(writable: bool, earlier: Explanation) -> Explanation {
    let (rule, reason) = if writable {
        (Standing::Granted, "the running fence has no supervisor, and the kernel allows it")
    } else {
        (Standing::Outside, "it is outside the running fence")
    };
    Explanation {
        writable,
        rule,
        source: None,
        reason: reason.to_owned(),
        removable: writable,
        ..earlier
    }
}
