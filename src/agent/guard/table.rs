//! Matches a command against the rules in `guard.toml`.

use gix_ignore::glob::wildmatch;

use super::arguments::is_among;
use super::walk::{Stream, Walker};
use super::words::Word;
use super::{Checked, refuse};

/// Programs that run a command which stands somewhere among their arguments.
const RUNNERS: &str = "bun bundle docker docker-compose dotenv kubectl npm php pipenv pnpm podman poetry python python3 ssh uv yarn";
const ONLY_ASKING: &str = "--dry-run --dryrun --help help";
/// A runner's own words are few.
const MOST_SKIPPED: usize = 12;

impl Walker<'_> {
    pub fn check_table(&self, words: &[Word], input: &Stream) -> Checked {
        let words: Vec<_> = words.iter().map(|word| &*word.text).collect();
        let is_runner = words.first().is_some_and(|program| is_among(base_name(program), RUNNERS));
        let starts = words.len().min(if is_runner { MOST_SKIPPED } else { 1 });
        let only_asks = |word: &&str| is_among(word.split('=').next().unwrap_or(word), ONLY_ASKING);
        for command in (0..starts).map(|start| &words[start..]) {
            let is_dry =
                command.iter().any(only_asks) || command[0] == "git" && command.contains(&"-n");
            for rule in self.table.iter().filter(|_| !is_dry) {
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

/// The pattern's options may stand anywhere. Its other words have to come in their order.
fn fits_command(pattern: &str, command: &[&str]) -> bool {
    let (mut wanted, mut operands) = (pattern.split_whitespace(), command[1..].iter());
    let has_option = |choices: &str, word: &str| {
        let is_cluster = word.starts_with('-') && !word.starts_with("--") && word.len() <= 5;
        let in_cluster =
            |choice: &str| is_cluster && choice.len() == 2 && word[1..].contains(&choice[1..]);
        choices.split('|').any(|choice| {
            word.split('=').next() == Some(choice) || choice.is_ascii() && in_cluster(choice)
        })
    };
    wanted.next().is_some_and(|programs| fits(programs, base_name(command[0])))
        && wanted.all(|choices| match choices.starts_with('-') {
            true => command[1..].iter().any(|word| has_option(choices, word)),
            false => operands.any(|word| fits(choices, word)),
        })
}

fn fits(choices: &str, word: &str) -> bool {
    choices.split('|').any(|choice| {
        !choice.is_empty() && wildmatch(choice.into(), word.into(), wildmatch::Mode::IGNORE_CASE)
    })
}

fn base_name(program: &str) -> &str {
    program.rsplit('/').next().unwrap_or(program)
}
