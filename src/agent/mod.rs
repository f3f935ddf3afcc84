//! Coding agents: their shell, their hooks, the guard, and checks of that wiring.
#![forbid(unsafe_code)]

pub mod checks;
pub mod guard;
pub mod hook;
pub mod json_edit;
pub mod passes;
pub mod plugin;
pub mod reads;
pub mod shell;
pub mod wiring;

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Agent {
    Claude,
    Codex,
    Gemini,
    Opencode,
    Aider,
    Copilot,
    Pi,
}

impl Agent {
    /// Its command, and its profile.
    pub fn name(self) -> String {
        crate::config::name_of(&self)
    }
}
