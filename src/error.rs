//! The one error type: what went wrong, what to do about it, and the exit status.

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use crate::text;

pub type Result<T> = std::result::Result<T, Error>;

/// The exit status when fenced itself fails.
pub const FAILED: i32 = 125;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Error {
    pub message: String,
    pub hint: Option<String>,
    pub status: i32,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), hint: None, status: FAILED }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn print(&self) {
        text::say(&self.message);
        self.hint.iter().for_each(|hint| print_hint(hint));
    }
}

pub fn print_hint(hint: &str) {
    text::to_stderr(&format!("  hint: {}\n", text::inert(hint)));
}

/// Names the step that an OS error belongs to.
pub trait Context<T> {
    fn context(self, step: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for std::result::Result<T, E> {
    fn context(self, step: impl Display) -> Result<T> {
        self.map_err(|error| Error::new(format!("{step}: {}", describe(&error.into()))))
    }
}

/// An OS error in words, without Rust's "(os error N)".
pub fn describe(error: &io::Error) -> String {
    match error.raw_os_error() {
        Some(code) => nix::errno::Errno::from_raw(code).desc().to_owned(),
        None => error.to_string(),
    }
}
