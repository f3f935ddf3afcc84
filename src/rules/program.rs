//! Recognises the calling program by its executable and subcommand.

use std::path::PathBuf;

use super::Facts;

/// A program with subcommands. Its helpers are called `NAME-*`.
#[derive(Debug)]
pub struct Program {
    pub name: &'static str,
    /// Options that stand before the subcommand and take the next word.
    pub options_with_value: &'static [&'static str],
    /// Subcommands that start other ones to do their work.
    pub delegating: &'static [&'static str],
}

/// A program that runs one of these subcommands, or with `None` any.
#[derive(Clone, Copy, Debug)]
pub struct Task {
    pub program: &'static Program,
    pub subcommands: Option<&'static [&'static str]>,
}

#[derive(Clone, Copy)]
pub enum Relative {
    Caller,
    Parent,
}

pub struct Invocation {
    pub executable: PathBuf,
    pub arguments: Vec<String>,
}

impl Invocation {
    /// Whether it is that program, or an interpreter that runs it. `pip3` and `npm-cli.js` count.
    pub fn is_named(&self, name: &str) -> bool {
        let words = self.arguments.iter().filter(|word| !word.starts_with('-')).take(2);
        // A process title, such as npm's, stands in the place of the first word.
        let mut files = words.filter_map(|word| word.split(' ').next()?.rsplit('/').next());
        files.any(|file| {
            file.strip_prefix(name).is_some_and(|rest| !rest.starts_with(char::is_alphabetic))
        })
    }
}

impl Program {
    pub fn is_executable_of(&self, invocation: &Invocation) -> bool {
        let file = invocation.executable.file_name().unwrap_or_default().as_encoded_bytes();
        matches!(file.strip_prefix(self.name.as_bytes()), Some([] | [b'-', ..]))
    }

    /// `arguments` start with the program's name.
    pub fn subcommand_in<'a>(&self, arguments: &'a [String]) -> Option<&'a str> {
        let mut words = arguments.iter().skip(1);
        loop {
            match words.next()? {
                word if self.options_with_value.contains(&&**word) => _ = words.next(),
                word if word.starts_with('-') => {}
                word => return Some(word),
            }
        }
    }

    /// The subcommand that the caller works for: its own, or a delegating one that started it.
    pub fn subcommand(&self, facts: &dyn Facts) -> Option<String> {
        let of = |relative| {
            let invocation = facts.invocation(relative).filter(|at| self.is_executable_of(at))?;
            self.subcommand_in(&invocation.arguments).map(str::to_owned)
        };
        let delegated = of(Relative::Parent).filter(|word| self.delegating.contains(&&**word));
        delegated.or_else(|| of(Relative::Caller))
    }
}
