//! The agent and conversation that a command belongs to.

use serde::{Deserialize, Serialize};

/// Each agent that tells its tools their session, and the variable in which it does.
const VARIABLES: [(&str, &str); 2] =
    [("claude", "CLAUDE_CODE_SESSION_ID"), ("codex", "CODEX_THREAD_ID")];
const LONGEST_ID: usize = 64;

/// Part of undo's stored format.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentSession {
    pub agent: String,
    pub id: String,
}

impl AgentSession {
    /// `None` for an id that could not be typed after `--session`.
    pub fn new(agent: &str, id: &str) -> Option<Self> {
        let is_plain = |word: &str| {
            (1..=LONGEST_ID).contains(&word.len())
                && word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
        };
        (is_plain(agent) && is_plain(id))
            .then(|| Self { agent: agent.to_owned(), id: id.to_owned() })
    }

    /// From an environment of `NAME=VALUE` entries. One agent can start another, so `agent` narrows the search.
    pub fn among(variables: &[String], agent: Option<&str>) -> Option<Self> {
        Self::find(agent, |name| {
            variables.iter().find_map(|entry| entry.strip_prefix(name)?.strip_prefix('='))
        })
    }

    pub fn find<'a>(
        agent: Option<&str>,
        value_of: impl Fn(&str) -> Option<&'a str>,
    ) -> Option<Self> {
        let mut known =
            VARIABLES.iter().filter(|(name, _)| agent.is_none_or(|agent| agent == *name));
        known.find_map(|(agent, variable)| Self::new(agent, value_of(variable)?))
    }

    /// Codex's ids start with the time, so the end of an id tells sessions apart and its start does not.
    pub fn short_id(&self) -> &str {
        self.id.get(self.id.len().saturating_sub(8)..).unwrap_or(&self.id)
    }

    /// Whether `given` is the id, or its start or end.
    pub fn is_named(&self, given: &str) -> bool {
        !given.is_empty() && (self.id.starts_with(given) || self.id.ends_with(given))
    }

    /// "claude 1a2b3c4d".
    pub fn title(&self) -> String {
        format!("{} {}", self.agent, self.short_id())
    }
}
