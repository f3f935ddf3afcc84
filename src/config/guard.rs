//! The guard's settings.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::Host;
use super::layers::{Layers, Rank};
use crate::error::Result;

#[derive(Default)]
pub struct GuardSettings {
    pub off: Vec<GuardRule>,
    /// Commands whose arguments are messages.
    pub messages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardRule {
    RecursiveDelete,
    FindDelete,
    RsyncDelete,
    InlineDelete,
    GitClean,
    GitReset,
    GitCheckout,
    ForcePush,
    MessageSubstitution,
    WriteOutside,
    HookInTemp,
    SelfApproval,
}

impl GuardSettings {
    pub(super) fn settle(layers: &Layers, host: &Host) -> Result<Self> {
        let mut guard = Self::default();
        for layer in &layers.0 {
            let asked = &layer.settings.guard;
            if let Some(rule) =
                asked.off.first().filter(|_| !matches!(layer.rank, Rank::System | Rank::User))
            {
                let error = rule.error("a project cannot switch the guard's rules off", host);
                return Err(error.hint("move `off` to ~/.config/fenced/config.toml"));
            }
            guard.off.extend(asked.off.iter().map(|rule| rule.value));
            guard.messages.extend(asked.messages.iter().map(|command| command.value.clone()));
        }
        Ok(guard)
    }
}
