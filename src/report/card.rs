//! The card: what was blocked, and what to do about it, in 80 columns.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::guidance::guidance;
use super::ledger::{Group, Tally};
use super::wrapping::{ROOM, wrap};
use super::{Ledger, Reader, Run, limit};
use crate::config::{Masker, Policy};
use crate::fence::events::{Block, Denial, Ending, Exit, Gap, Limit, Outcome, Target};
use crate::rules::{Action, GrantKind, Rule, Source};

use crate::text;

const MARGIN: &str = "│  ";
const MOST_AUTHORS: usize = 4;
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
    Some(Masker::new(&run.policy.host).text(&card))
}

/// The card for one block, at the moment that it happens.
pub fn for_first_block(denial: &Denial, policy: &Policy) -> Option<String> {
    let mut ledger = Ledger::default();
    ledger.record(denial, policy);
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
        status: Exit::Code(0),
        ending: Ending::Exited,
        leftovers: Vec::new(),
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
    if policy.rules.is_audit {
        return Some(format!(
            "audit: would drop the secrets in {named}{more}; `keep_env` passes one on"
        ));
    }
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
            run,
            "fenced: ended ",
            &limit.job.command(),
            &format!(" {}", limit::reason(limit)),
        );
    }
    let actions = text::count(run.ledger.total, "action", "actions");
    let verb = if run.policy.rules.is_audit { "would block" } else { "blocked" };
    let suffix = if run.outcome.is_inferred { " (inferred)" } else { "" };
    naming(run, &format!("fenced: {verb} {actions} by "), run.title, suffix)
}

/// One line, in which the command is shortened to fit.
fn naming(run: &Run, lead: &str, command: &[OsString], suffix: &str) -> String {
    let command = Masker::new(&run.policy.host).command(command);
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
                run,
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
    lines.extend(authors(run).iter().flat_map(|sentence| wrap(sentence)));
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

/// A sentence for each package or script that has caused a block.
fn authors(run: &Run) -> Vec<String> {
    let mut sentences = Vec::new();
    for (_, Tally { author, .. }) in run.ledger.real.in_order() {
        let Some(script) = author
            .script
            .as_ref()
            .map(|name| text::shorten(&run.policy.show(name.as_ref()), LONGEST_PATH))
        else {
            continue;
        };
        let folder = author
            .cwd
            .as_deref()
            .map(Path::new)
            .filter(|folder| *folder != run.policy.host.working_dir);
        let folder = folder.map(|folder| {
            format!(", in {}", text::shorten(&run.policy.show(folder), LONGEST_PATH))
        });
        let package = author.package.as_ref().map(|name| format!(" of the package {name}"));
        let sentence =
            format!("By {script}{}{}.", package.unwrap_or_default(), folder.unwrap_or_default());
        let is_in_title = author.package.is_none()
            && run.title.iter().any(|word| author.script.as_deref() == word.to_str());
        if !is_in_title && !sentences.contains(&sentence) && sentences.len() < MOST_AUTHORS {
            sentences.push(sentence);
        }
    }
    sentences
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
