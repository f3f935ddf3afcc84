//! The end of a card: what to do about its blocks.

use std::path::Path;

use super::advice::{Advice, MOST_HOSTS, advise, allow_line, hosts_to_allow, spelled};
use super::approval::{Mended, would_mend};
use super::suggestions::Suggestions;
use super::wrapping::wrap;
use super::{Reader, Run, remedies};
use crate::config::advised::{self, Advised};
use crate::config::settings::PROJECT_FILE;
use crate::fence::events::is_refused_in_audit;
use crate::rules::Rule;
use crate::rules::paths::is_below;
use crate::text;

const KILL_EVERYTHING: &str = "kill(-1) would have ended everything that the user runs. That is a bug to find, and never \
    something to allow: look for a pid that came out as -1, or as 1 and was negated.";

pub fn guidance(run: &Run) -> Vec<String> {
    let opening = opening(run);
    let run_it = match run.reader {
        Reader::Unknown => "ask the user to run:",
        Reader::Person => "run:",
        Reader::PersonInside => "leave this shell, and run:",
    };
    let (ask, widen) = (
        format!("If it is needed, {run_it}"),
        format!("If the whole checkout should be writable, {run_it}"),
    );
    let advice = advise(run.ledger, run.policy);
    let (project, host) = (&run.policy.project, &run.policy.host);
    let mended =
        if advice == Advice::Runaway { Mended::None } else { would_mend(run.ledger, run.policy) };
    let signals_everyone = run.ledger.real.kept.keys().any(|block| block.target.is_every_process());
    if host.is_ci()
        && !signals_everyone
        && !matches!(advice, Advice::Runaway | Advice::WidenRoot(_))
    {
        return in_ci(run, mended, &advice);
    }
    let trust = &run.policy.files.trust_command;
    if mended == Mended::All {
        advised::forget(project, host);
        let mut lines = wrap(&format!(
            "{opening} The project's policy allows that, and has not been approved. If it is needed, {run_it}"
        ));
        lines.push(format!("  {trust}"));
        return lines;
    }
    let paths = match &advice {
        Advice::Grant(wanted) => wanted.iter().map(|at| spelled(at)).collect(),
        _ => Vec::new(),
    };
    let hosts = if advice == Advice::Runaway {
        Vec::new()
    } else {
        hosts_to_allow(run.ledger, run.policy, MOST_HOSTS)
    };
    let wanted = Advised { paths, hosts };
    if wanted.is_empty() {
        advised::forget(project, host)
    } else {
        advised::store(&wanted, project, host)
    }
    let allow = (!wanted.is_empty()).then(|| allow_line(&wanted, run.policy));
    let mut remedies = remedies::for_run(run);
    if mended == Mended::Some {
        remedies.push(format!(
            "The project's policy allows some of that, once `{trust}` has approved it."
        ));
    }
    let quote = |path: &Path| text::quote_path(path, run.policy.host.home.as_deref());
    if matches!(advice, Advice::WidenRoot(_)) && run.policy.files.file.is_some() {
        remedies.push(format!(
            "If this folder's {PROJECT_FILE} should only restrict, add `root = false` to it."
        ));
    }
    let mut paths = run.ledger.real.kept.keys().filter_map(|block| block.target.path());
    if advice == Advice::Runaway
        && !run.ledger.has_runaway_delete()
        && project.top() != run.policy.root()
        && paths.all(|path| is_below(path, project.top()))
    {
        remedies.push(format!(
            "The root is {}, so the rest of the checkout is outside the fence.",
            quote(run.policy.root())
        ));
    }
    if signals_everyone {
        remedies.push(KILL_EVERYTHING.to_owned());
    }
    let is_unexplained = remedies.is_empty()
        && run
            .ledger
            .real
            .kept
            .keys()
            .any(|block| block.rule == Rule::Outside && block.target.path().is_some());
    let (words, commands) = match advice {
        Advice::Runaway if run.ledger.has_runaway_delete() => ("", Vec::new()),
        Advice::None if signals_everyone => ("", Vec::new()),
        Advice::Runaway => (
            "That may be a runaway delete. Do not allow it or run it unfenced: \
             find the cause, and check the project's own files.",
            Vec::new(),
        ),
        Advice::Grant(wanted) => {
            remedies.extend(remedies::for_what_is_left(run, &wanted));
            remedies.extend(run.policy.agent().map(|agent| {
                format!(
                    "A running fence keeps its rules, so {agent} gets that only after a restart."
                )
            }));
            (&*ask, Vec::new())
        }
        Advice::Unprotect(names) => (
            &*ask,
            vec![format!("fenced --unprotect {} ...", Vec::from_iter(names).join(" --unprotect "))],
        ),
        Advice::WidenRoot(top) => (
            &*widen,
            vec![if top.join(PROJECT_FILE).exists() || run.policy.files.file.is_some() {
                format!("fenced --root {} ...", quote(&top))
            } else {
                format!("cd {} && fenced init", quote(&top))
            }],
        ),
        Advice::None if allow.is_some() => (&*ask, Vec::new()),
        Advice::None if run.reader == Reader::Unknown => {
            ("If it is needed, tell the user.", Vec::new())
        }
        Advice::None if is_unexplained => (
            "No grant is advised, since the one that would do is too wide or too sensitive. \
             If you meant it, run that step outside the fence.",
            Vec::new(),
        ),
        Advice::None => ("", Vec::new()),
    };
    let mut lines = wrap(format!("{opening} {words}").trim_end());
    lines.extend(commands.iter().chain(&allow).map(|command| format!("  {command}")));
    lines.extend(remedies.iter().flat_map(|sentence| wrap(sentence)));
    lines
}

fn opening(run: &Run) -> &'static str {
    let is_refused = run.ledger.has_runaway_delete()
        || run
            .ledger
            .real
            .kept
            .keys()
            .any(|block| is_refused_in_audit(block.action, &block.target));
    match run.policy.rules.is_audit {
        false => {
            "This is the fence, not a broken machine. sudo, chmod or another route will not help."
        }
        true if is_refused => {
            "This was an audit, which refuses only kill(-1), the machine's own calls and a runaway delete."
        }
        true => "This was an audit, so all of that went through.",
    }
}

/// A CI machine is thrown away, so the advice is what to commit.
fn in_ci(run: &Run, mended: Mended, advice: &Advice) -> Vec<String> {
    let (opening, policy) = (opening(run), run.policy);
    if mended == Mended::All {
        return wrap(&format!(
            "{opening} The project's policy allows that. To approve it, {}.",
            policy.how_to_approve()
        ));
    }
    let suggestions = Suggestions::of(run.ledger, policy);
    let (mut entries, mut lines) = (suggestions.lines(), wrap(opening));
    if let Advice::Unprotect(names) = advice {
        entries.push(format!("unprotect = {}", toml_edit::Array::from_iter(names.iter().copied())));
    }
    let noise = suggestions.noise_line().filter(|line| line.len() < 400);
    if !entries.is_empty() {
        lines.extend(wrap(&format!("If it is needed, add to {PROJECT_FILE} and commit:")));
        lines.extend(entries.iter().map(|entry| format!("  {entry}")));
    }
    if let Some(noise) = &noise {
        lines.extend(wrap(&format!(
            "If the command does without it, accept the block in {PROJECT_FILE}:"
        )));
        lines.push(format!("  {noise}"));
    }
    match &policy.files.trusted_ref {
        _ if entries.is_empty() && noise.is_none() => {}
        Some(trusted) => lines.extend(wrap(&format!(
            "That applies once it is merged: the policy is that of {}.",
            text::quote(&trusted.name)
        ))),
        None if !policy.files.is_trusted => {
            lines.extend(wrap(&format!("To approve that, {}.", policy.how_to_approve())))
        }
        None => {}
    }
    lines.extend(remedies::for_run(run).iter().flat_map(|sentence| wrap(sentence)));
    lines
}
