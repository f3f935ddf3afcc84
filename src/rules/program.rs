//! Recognises the calling program by its executable and subcommand.

use super::{Facts, Invocation, Relative};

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
