//! The guard's settings.

use serde::Deserialize;

use super::GuardRule;
use super::Host;
use super::layers::Layers;
use super::settings::saved;
use crate::error::Error;

#[derive(Default)]
pub struct GuardSettings {
    pub off: Vec<GuardRule>,
    /// Commands whose arguments are messages.
    pub messages: Vec<String>,
}

/// A row of the table in `guard.toml`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandRule {
    #[serde(default = "custom")]
    pub name: GuardRule,
    pub reason: String,
    #[serde(default)]
    pub commands: Vec<String>,
    /// The programs whose arguments and input are searched for `statements`.
    #[serde(default)]
    pub programs: String,
    #[serde(default)]
    pub statements: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RuleTable {
    #[serde(default)]
    rule: Vec<CommandRule>,
}

fn custom() -> GuardRule {
    GuardRule::Custom
}

impl CommandRule {
    /// The built-in table and the user's own. A mistake in the user's is returned beside the rest.
    pub fn all(host: &Host) -> (Vec<Self>, Option<Error>) {
        let parse = |text: &str, file: &str| {
            toml::from_str::<RuleTable>(text).map(|table| table.rule).map_err(|error| {
                let line = text
                    .get(..error.span().unwrap_or_default().start)
                    .unwrap_or_default()
                    .split('\n')
                    .count();
                Error::new(format!("{file}:{line}: {}", error.message()))
            })
        };
        let mut rules = parse(include_str!("../../guard.toml"), "guard.toml").unwrap_or_default();
        let own = host.config_folder().map_or(Ok(Vec::new()), |folder| {
            let file = folder.join("guard.toml");
            parse(&saved::read(&file)?.unwrap_or_default(), &host.show(&file))
        });
        let mistake = own.map(|own| rules.extend(own)).err();
        (rules, mistake)
    }
}

impl GuardSettings {
    pub(super) fn settle(layers: &Layers) -> Self {
        let mut guard = Self::default();
        for layer in &layers.0 {
            let asked = &layer.settings.guard;
            guard.off.extend(asked.off.iter().map(|rule| rule.value));
            guard.messages.extend(asked.messages.iter().map(|command| command.value.clone()));
        }
        guard
    }
}
