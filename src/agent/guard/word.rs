//! A word of a line, as far as the guard knows it.

/// Stands for text that cannot be known, and may be empty.
pub const UNKNOWN: char = '\u{e000}';

/// Stands for a value that the line itself insists on, as `${NAME:?}` does.
pub const VOUCHED: char = '\u{e001}';

/// What makes a word a pattern to the shell.
pub const WILDCARDS: [char; 3] = ['*', '?', '['];

#[derive(Clone, Default)]
pub struct Word {
    pub text: String,
    /// A substitution that would run, as it is written.
    pub ran: Option<String>,
    /// It has a wildcard outside quotes, so the shell puts the names that match in its place.
    /// What xargs adds stands for several names too.
    pub is_pattern: bool,
}

impl Word {
    pub fn new(text: String, ran: Option<String>) -> Self {
        Self { text, ran, is_pattern: false }
    }
}

/// A word as a message shows it.
pub fn shown(text: &str) -> String {
    crate::text::shorten(&text.replace([UNKNOWN, VOUCHED], "$…"), 100)
}
