//! Reads the command line, and says what was probably meant.

use std::ffi::{OsStr, OsString};
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, Args, Command, CommandFactory, FromArgMatches};

use super::args::{Cli, RunArgs};
use crate::config::settings::closest;

/// Each subcommand, and the policy flags that have an effect on it. `None` stands for all.
const SUBCOMMANDS: [(&str, Option<&[&str]>); 16] = [
    ("init", Some(&["root"])),
    ("allow", Some(&["root", "policy", "hosts"])),
    ("trust", Some(&["root", "policy", "profiles", "hosts", "network", "hide"])),
    ("policy", None),
    ("why", None),
    ("doctor", None),
    ("history", Some(FOR_RECORDS)),
    ("changes", Some(FOR_RECORDS)),
    ("undo", Some(FOR_RECORDS)),
    ("jobs", Some(&["root"])),
    ("snapshot", None),
    ("prune", Some(&["root", "policy", "trust"])),
    ("setup", Some(&["root"])),
    ("hook", None),
    ("guard", None),
    ("pass", Some(&[])),
];
const FOR_RECORDS: &[&str] =
    &["root", "policy", "trust", "trust_ref", "kernel_only", "undo_method"];
const FOR_RUNS: [&str; 4] = ["learn", "line", "timeout", "report"];

pub fn read(words: &[OsString]) -> Result<Cli, clap::Error> {
    // `fenced COMMAND...` is most runs, and needs no parser to be built.
    let is_command = |word: &OsString| {
        !word.as_encoded_bytes().starts_with(b"-")
            && SUBCOMMANDS.iter().all(|(name, _)| word != name)
    };
    let start = if words.get(1).is_some_and(|word| word == "--") { 2 } else { 1 };
    if words.get(start).is_some_and(|word| start == 2 || is_command(word)) {
        let run = RunArgs { command: words[start..].to_vec(), ..RunArgs::default() };
        return Ok(Cli { run, generate: None, task: None });
    }
    // Building the subcommands takes as long as the rest of the parsing.
    let for_runs = RunArgs::augment_args(Command::new("fenced").args_override_self(true));
    let run = for_runs
        .try_get_matches_from(words)
        .and_then(|mut found| RunArgs::from_arg_matches_mut(&mut found));
    if let Some(run) =
        run.ok().filter(|run| run.command.first().map_or(run.line.is_some(), is_command))
    {
        return Ok(Cli { run, generate: None, task: None });
    }
    let mut grammar = grammar();
    let matches = grammar.try_get_matches_from_mut(words)?;
    let is_given = |flag: &&Arg| {
        matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
    };
    if let Some(task) = matches.subcommand_name()
        && let Some(flag) = grammar.get_arguments().filter(is_given).find(|at| is_idle(at, task))
    {
        let message = format!(
            "{flag} has no effect on `fenced {task}`\n  \
             hint: it is for running a command; a lasting policy belongs in fenced.toml\n"
        );
        return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
    }
    Cli::from_arg_matches(&matches)
}

/// For a command line that cannot be read. A `--report` further on may be the command's own.
pub fn report_named_in(words: &[OsString]) -> Option<PathBuf> {
    let (grammar, mut rest) = (RunArgs::augment_args(Command::new("fenced")), words.iter().skip(1));
    loop {
        let word = rest.next()?.to_str().filter(|word| word.starts_with('-') && *word != "--")?;
        let takes_value = |flag: &Arg| {
            flag.get_long() == word.strip_prefix("--") && flag.get_action().takes_values()
        };
        match word.split_once('=') {
            Some(("--report", path)) => return Some(path.into()),
            None if word == "--report" => return rest.next().map(Into::into),
            None if word == "-w"
                || word.starts_with("--") && grammar.get_arguments().any(takes_value) =>
            {
                _ = rest.next()
            }
            _ => {}
        }
    }
}

/// The definition, with each subcommand's help listing only the flags that matter to it.
pub fn grammar() -> Command {
    let whole = Cli::command();
    let shared: Vec<_> = whole.get_arguments().filter(|at| at.is_global_set()).cloned().collect();
    whole.mut_subcommands(|task| {
        let name = task.get_name().to_owned();
        let idle = shared.iter().filter(|flag| is_idle(flag, &name));
        task.args(idle.map(|flag| flag.clone().hide(true)))
    })
}

fn is_idle(flag: &Arg, task: &str) -> bool {
    let id = flag.get_id().as_str();
    let useful = SUBCOMMANDS.iter().find(|(name, _)| *name == task).and_then(|(_, flags)| *flags);
    FOR_RUNS.contains(&id)
        || flag.is_global_set() && useful.is_some_and(|useful| !useful.contains(&id))
}

/// For the first word of a command that names no program.
pub fn meant_by(word: &OsStr) -> Option<String> {
    Some(match word.to_str().filter(|word| !word.contains('/'))? {
        flag @ ("help" | "version") => format!("did you mean `fenced --{flag}`?"),
        "run" | "exec" => "the command comes straight after fenced: fenced npm test".to_owned(),
        word => format!("did you mean `fenced {}`?", closest(word, &SUBCOMMANDS.map(|at| at.0))?),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Cli {
        read(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap()
    }

    #[test]
    fn the_table_knows_every_subcommand_and_names_only_real_flags() {
        let grammar = grammar();
        let names: Vec<_> = grammar.get_subcommands().map(Command::get_name).collect();
        assert_eq!(names, SUBCOMMANDS.map(|(name, _)| name));
        for id in SUBCOMMANDS.iter().filter_map(|(_, flags)| *flags).flatten().chain(&FOR_RUNS) {
            assert!(grammar.get_arguments().any(|flag| flag.get_id() == id), "{id}");
        }
    }

    #[test]
    fn options_end_at_the_command() {
        let cli = parsed("fenced -q npm doctor --quiet -- -c");
        assert!(cli.task.is_none());
        assert_eq!(cli.run.command, ["npm", "doctor", "--quiet", "--", "-c"]);
        for line in ["fenced -- doctor -q", "fenced -q -- doctor -q"] {
            assert_eq!(parsed(line).run.command, ["doctor", "-q"]);
        }
    }
}
