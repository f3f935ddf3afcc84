//! The card: what was blocked, and what to do about it, in 80 columns.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::advice::{Advice, advise, allow_line, hosts_to_allow, spelled};
use super::approval::{Mended, would_mend};
use super::ledger::Group;
use super::{Ledger, Reader, Run, limit, remedies};
use crate::config::Policy;
use crate::config::advised::{self, Advised};
use crate::config::settings::PROJECT_FILE;
use crate::fence::events::{Block, Denial, Ending, Exit, Gap, Limit, Outcome, Target};
use crate::rules::{Action, GrantKind, Rule, Source};

use crate::text;

const WIDTH: usize = 80;
const MARGIN: &str = "│  ";
const ROOM: usize = WIDTH - 3;
const MOST_ROWS: usize = 8;
/// Paths are worth more whole than narrow, so only absurd ones are cut.
const LONGEST_PATH: usize = 240;

/// The card of a run, unless nothing was blocked.
pub fn render(run: &Run) -> Option<String> {
    if run.ledger.total == 0 && run.ledger.limits.is_empty() {
        return None;
    }
    let mut card = format!("╭─ {}\n", headline(run));
    for line in body(run) {
        card.push_str(format!("{MARGIN}{line}").trim_end());
        card.push('\n');
    }
    card.push_str("╰─\n");
    Some(card)
}

/// The card for one block, at the moment that it happens.
pub fn for_first_block(denial: &Denial, policy: &Policy) -> Option<String> {
    let mut ledger = Ledger::default();
    ledger.record(denial);
    let card = so_far(&ledger, policy, Reader::Unknown, &|_| Vec::new())?;
    Some(card.replace("\n╰─\n", "\n╰─ Later blocks of this command are not shown here.\n"))
}

/// The card for a job that is being ended.
pub fn for_limit(limit: &Limit, policy: &Policy) -> Option<String> {
    let mut ledger = Ledger::default();
    ledger.record_limit(limit);
    so_far(&ledger, policy, Reader::Unknown, &|_| Vec::new())
}

/// The card for some blocks of a run that goes on.
pub fn so_far(
    ledger: &Ledger,
    policy: &Policy,
    reader: Reader,
    records: &dyn Fn(Option<u64>) -> Vec<String>,
) -> Option<String> {
    let command = &Vec::from_iter(ledger.groups.first().map(|group| group.first.program.clone()));
    let outcome = &Outcome {
        exit: Exit::Code(0),
        ending: Ending::Exited,
        gaps: Vec::new(),
        is_blind: false,
        is_inferred: false,
        has_leftovers: false,
    };
    render(&Run { policy, command, title: command, ledger, outcome, records, reader })
}

/// For a run that failed, since a tool may have failed for want of its settings.
pub fn missed_settings(ledger: &Ledger, policy: &Policy) -> Option<String> {
    let probes = ledger.noise.in_order().into_iter().map(|(block, _)| block);
    let probes = probes.filter(|block| {
        (block.action, block.rule) == (Action::Read, Rule::Optional) && block.program != "fenced"
    });
    let files: BTreeSet<_> = probes.map(|block| super::show(&block.target, policy)).collect();
    let shown: Vec<_> = files.into_iter().take(MOST_ROWS).collect();
    (!shown.is_empty()).then(|| {
        format!("tools got these hidden files empty, or without credentials: {}", shown.join(", "))
    })
}

/// One line for a command that has failed.
pub fn dropped_variables(policy: &Policy) -> Option<String> {
    const MOST_NAMED: usize = 20;
    let names: Vec<_> = policy
        .run
        .dropped
        .iter()
        .map(|name| text::shorten(&name.value.to_string_lossy(), 60))
        .collect();
    let more = match names.len() {
        0 => return None,
        count if count > MOST_NAMED => {
            format!(" and {} more (see `fenced policy`)", count - MOST_NAMED)
        }
        _ => String::new(),
    };
    let named = names[..names.len().min(MOST_NAMED)].join(", ");
    Some(format!(
        "the command ran without the secrets in {named}{more}; `--keep-env NAME` passes one on"
    ))
}

/// One line for a command that is still running after its first block.
pub fn early_notice(first: &Block, policy: &Policy) -> String {
    let target = text::shorten(&super::show(&first.target, policy), LONGEST_PATH);
    format!("still running after a block ({} {target}); details at the end", first.action.name())
}

fn headline(run: &Run) -> String {
    if let (0, Some(limit)) = (run.ledger.total, run.ledger.limits.last()) {
        return naming(
            "fenced: ended ",
            &limit.job.command(),
            &format!(" {}", limit::reason(limit)),
        );
    }
    let actions = text::count(run.ledger.total, "action", "actions");
    let suffix = if run.outcome.is_inferred { " (inferred)" } else { "" };
    naming(&format!("fenced: blocked {actions} by "), run.title, suffix)
}

/// One line, in which the command is shortened to fit.
fn naming(lead: &str, command: &[OsString], suffix: &str) -> String {
    let words: Vec<_> =
        command.iter().take(16).map(|word| text::quote(text::on_one_line(word))).collect();
    let room = ROOM.saturating_sub(lead.len() + suffix.len() + 2);
    format!("{lead}`{}`{suffix}", text::shorten(&words.join(" "), room))
}

fn ended_jobs(run: &Run) -> Vec<String> {
    let mut lines = Vec::new();
    for (index, limit) in run.ledger.limits.iter().enumerate().rev() {
        let is_in_headline = run.ledger.total == 0 && index + 1 == run.ledger.limits.len();
        if !is_in_headline {
            lines.push(String::new());
            lines.push(naming(
                "fenced ended ",
                &limit.job.command(),
                &format!(" {}.", limit::reason(limit)),
            ));
        }
        lines.extend(wrap(&limit::facts(limit, run.policy)));
        lines.extend(wrap(&limit::next_step(limit, run.policy)));
    }
    lines
}

fn body(run: &Run) -> Vec<String> {
    if run.ledger.total == 0 {
        return ended_jobs(run);
    }
    let mut lines = rows(run.ledger, run.policy);
    lines.push(String::new());
    let has_hosts = run.ledger.groups.iter().any(|group| group.first.rule == Rule::Network);
    lines.extend(wrap(&writable(run.policy)));
    lines.extend(has_hosts.then(|| reachable(run.policy)).iter().flat_map(|line| wrap(line)));
    if run.outcome.is_inferred {
        lines.extend(wrap("Inferred from error messages, so there may have been other blocks."));
    }
    if !run.outcome.gaps.is_empty() {
        lines.extend(wrap(&format!("Not enforced: {}.", Gap::list(&run.outcome.gaps))));
    }
    if run.outcome.ending == Ending::Stopped {
        lines.extend(wrap("The run was ended at the first block, as on_block = \"stop\" asks."));
    }
    lines.extend(guidance(run));
    lines.extend(ended_jobs(run));
    lines
}

fn rows(ledger: &Ledger, policy: &Policy) -> Vec<String> {
    // A flood of other blocks must not push a secret or a host off the card.
    let groups: Vec<_> = ledger
        .groups
        .iter()
        .enumerate()
        .filter(|(index, group)| *index < MOST_ROWS || group.names_each())
        .map(|(_, group)| group)
        .collect();
    let lists_all = |group: &Group| group.samples.len() as u64 == group.targets;
    let roomy = groups.iter().map(|group| group.samples.len()).sum::<usize>() <= MOST_ROWS;
    let column = groups.iter().map(|group| group.first.action.name().len()).max().unwrap_or(0) + 2;
    let show = |target: &Target| text::shorten(&super::show(target, policy), LONGEST_PATH);
    let mut lines = Vec::new();
    for group in &groups {
        let action = format!("{:column$}", group.first.action.name());
        let program = text::inert(&group.first.program);
        let mark = match group.first.rule {
            Rule::Protected => "(protected)",
            Rule::Hidden => "(hidden)",
            _ => "",
        };
        if group.targets == 1 || roomy && lists_all(group) || group.names_each() {
            for target in &group.samples {
                lines.extend(row(&action, &show(target), mark, &program));
            }
            let more = group.targets - group.samples.len() as u64;
            lines.extend(
                (more > 0).then(|| format!("{action}and {more} more; --report FILE lists them")),
            );
        } else {
            let under = group.under.as_ref().map(|folder| show(&Target::Path(folder.clone())));
            let under = under.map(|folder| format!(" under {folder}")).unwrap_or_default();
            let more = format!("and {} more{under} {mark}", group.targets - 1);
            lines.extend(row(&action, &show(&group.first.target), more.trim_end(), &program));
        }
    }
    let unlisted = ledger.total - groups.iter().map(|group| group.attempts).sum::<u64>();
    if unlisted > 0 {
        lines.push(format!("and {unlisted} more; --report FILE lists them"));
    }
    lines
}

/// The program stands at the right edge. What does not fit moves to a second line.
fn row(action: &str, target: &str, more: &str, program: &str) -> Vec<String> {
    let width = |text: &str| text.chars().count();
    let with_program = |left: String| {
        let gap = ROOM.saturating_sub(width(&left) + width(program)).max(2);
        format!("{left}{:gap$}{program}", "")
    };
    let whole = format!("{action}{target} {more}").trim_end().to_owned();
    if width(&whole) + 2 + width(program) <= ROOM || more.is_empty() && program.is_empty() {
        return vec![with_program(whole)];
    }
    let indent = action.len();
    vec![format!("{action}{target}"), with_program(format!("{:indent$}{more}", ""))]
}

fn writable(policy: &Policy) -> String {
    let mut places = vec![text::shorten(&policy.show(policy.root()), LONGEST_PATH)];
    places.push(if policy.rules.own_temp.is_some() { "$TMPDIR" } else { "temp" }.to_owned());
    let (mut caches, mut others) = (0, 0);
    for grant in &policy.rules.grants {
        match grant.source {
            Source::Profile(_) => caches += u64::from(grant.kind == GrantKind::Tree),
            Source::State(_) => others += 1,
            _ => others += u64::from(grant.source.is_users()),
        }
    }
    places.extend((caches > 0).then(|| text::count(caches, "cache", "caches")));
    places.extend((others > 0).then(|| text::count(others, "other path", "other paths")));
    format!("Writable: {} (see `fenced policy`)", places.join(", "))
}

fn reachable(policy: &Policy) -> String {
    let source = policy.host.describe(&policy.run.network.source);
    match policy.rules.network.as_ref().filter(|network| !network.is_off) {
        Some(network) => format!(
            "Network: only {}",
            text::count(network.hosts.len() as u64, "listed host", "listed hosts")
        ),
        None => format!("Network: off ({source})"),
    }
}

fn guidance(run: &Run) -> Vec<String> {
    const FENCE: &str =
        "This is the fence, not a broken machine. sudo, chmod or another route will not help.";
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
    let trust = &run.policy.files.trust_command;
    if mended == Mended::All {
        advised::forget(project, host);
        let mut lines = wrap(&format!(
            "{FENCE} The project's policy allows that, and has not been approved. If it is needed, {run_it}"
        ));
        lines.push(format!("  {trust}"));
        return lines;
    }
    let paths = match &advice {
        Advice::Grant(wanted) => wanted.iter().map(|at| spelled(at)).collect(),
        _ => Vec::new(),
    };
    let hosts =
        if advice == Advice::Runaway { Vec::new() } else { hosts_to_allow(run.ledger, run.policy) };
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
    let signals_everyone = run.ledger.real.kept.keys().any(|block| block.target.is_every_process());
    if signals_everyone {
        remedies.push(
            "kill(-1) would have ended everything that the user runs. That is a bug to find, and never \
             something to allow: look for a pid that came out as -1, or as 1 and was negated."
                .to_owned(),
        );
    }
    let (words, commands) = match advice {
        Advice::Runaway if run.ledger.has_runaway_delete() => ("", Vec::new()),
        Advice::None if signals_everyone => ("", Vec::new()),
        Advice::Runaway => (
            "That looks like a runaway delete. Do not allow it or run it unfenced: \
             find the cause, and check the project's own files.",
            Vec::new(),
        ),
        Advice::Grant(wanted) => {
            remedies.extend(remedies::for_what_is_left(run, &wanted));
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
        Advice::None => ("", Vec::new()),
    };
    let mut lines = wrap(format!("{FENCE} {words}").trim_end());
    lines.extend(commands.iter().chain(&allow).map(|command| format!("  {command}")));
    lines.extend(remedies.iter().flat_map(|sentence| wrap(sentence)));
    lines
}

fn wrap(paragraph: &str) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    // A command in backticks stays on one line, so that it can be copied.
    let mut is_quoted = false;
    let is_gap = |character| {
        is_quoted ^= character == '`';
        character == ' ' && !is_quoted
    };
    for word in paragraph.split(is_gap) {
        match lines.last_mut() {
            Some(line) if line.chars().count() + 1 + word.chars().count() <= ROOM => {
                line.push(' ');
                line.push_str(word);
            }
            _ => lines.push(word.to_owned()),
        }
    }
    lines
}
