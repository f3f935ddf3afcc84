//! Matches a command against the rules in `guard.toml`.

use gix_ignore::glob::wildmatch;

use super::arguments::is_among;
use super::verdict::{Checked, refuse};
use super::walk::{Stream, Walker};
use super::word::Word;

/// Programs that run a command which stands somewhere among their arguments.
const RUNNERS: &str = "bun bundle docker docker-compose dotenv kubectl npm php pipenv pnpm podman poetry python python3 ssh uv yarn";
const ONLY_ASKING: &str = "--dry-run --dryrun --help help";
/// A runner's command is looked for only among this many leading words.
const MOST_SKIPPED: usize = 12;

impl Walker<'_> {
    pub fn check_table(&self, words: &[Word], input: &Stream) -> Checked {
        let words: Vec<_> = words.iter().map(|word| &*word.text).collect();
        let is_runner = words.first().is_some_and(|program| is_among(base_name(program), RUNNERS));
        let starts = words.len().min(if is_runner { MOST_SKIPPED } else { 1 });
        let only_asks = |word: &&str| {
            is_among(word.split('=').next().unwrap_or(word), ONLY_ASKING)
                && !word.ends_with("=none")
                && !word.ends_with("=false")
        };
        for command in (0..starts).map(|start| &words[start..]) {
            let is_dry =
                command.iter().any(only_asks) || command[0] == "git" && command.contains(&"-n");
            if is_dry {
                continue;
            }
            for rule in self.table.iter() {
                let has_statement = || {
                    let texts = command[1..].iter().copied().chain(input.text.as_deref());
                    let words: Vec<_> = texts.flat_map(str::split_whitespace).collect();
                    let text = words.join(" ").to_lowercase();
                    rule.statements.iter().any(|statement| text.contains(&statement.to_lowercase()))
                };
                if rule.commands.iter().any(|pattern| fits_command(pattern, command))
                    || fits(&rule.programs, base_name(command[0])) && has_statement()
                {
                    refuse(self.policy, rule.name, rule.reason.clone())?;
                }
            }
        }
        Ok(())
    }
}

/// The pattern's options may stand anywhere. Its other words are the command's first operands.
fn fits_command(pattern: &str, command: &[&str]) -> bool {
    let mut wanted = pattern.split_whitespace();
    let program = base_name(command[0]).split('@').next().unwrap_or_default();
    if !wanted.next().is_some_and(|programs| fits(programs, program)) {
        return false;
    }
    let (options, operands): (Vec<_>, Vec<_>) = wanted.partition(|word| word.starts_with('-'));
    options.iter().all(|choices| command[1..].iter().any(|word| has_option(choices, word)))
        && starts_with_operands(&command[1..], &operands)
}

fn has_option(choices: &str, word: &str) -> bool {
    let is_cluster = word.starts_with('-') && !word.starts_with("--") && word.len() <= 5;
    let in_cluster =
        |choice: &str| is_cluster && choice.len() == 2 && word[1..].contains(&choice[1..]);
    choices.split('|').any(|choice| {
        word == choice
            || word.split('=').next() == Some(choice)
            || choice.is_ascii() && in_cluster(choice)
    })
}

/// A word after an option may be that option's value, so it can be matched or passed over.
fn starts_with_operands(words: &[&str], wanted: &[&str]) -> bool {
    // `places` holds each index in `wanted` that the words so far can have reached.
    let (mut places, mut may_be_value) = (vec![0], false);
    for word in words {
        let is_option = word.starts_with('-');
        let mut next = Vec::new();
        for place in places {
            let is_gap = wanted.get(place) == Some(&"...");
            let ahead = place + usize::from(is_gap);
            let Some(choices) = wanted.get(ahead) else { return true };
            next.extend((is_option || may_be_value || is_gap).then_some(place));
            next.extend(
                (!is_option && word.split(',').any(|part| fits(choices, part)))
                    .then_some(ahead + 1),
            );
        }
        next.sort_unstable();
        next.dedup();
        (places, may_be_value) = (next, is_option && !word.contains('='));
    }
    places.contains(&wanted.len())
}

fn fits(choices: &str, word: &str) -> bool {
    choices.split('|').any(|choice| {
        !choice.is_empty() && wildmatch(choice.into(), word.into(), wildmatch::Mode::IGNORE_CASE)
    })
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
