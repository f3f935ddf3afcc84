//! The part of `doctor` that is about this user and this project.

use std::fmt::Write;
use std::path::Path;

use serde::Serialize;

use crate::agent::Agent;
use crate::agent::checks::{self, Doomed, Fired, Unique};
use crate::policy::Policy;
use crate::text;

const MOST_NAMED: usize = 8;

#[derive(Default, Serialize)]
pub struct Surroundings {
    policy_error: Option<String>,
    wiring: Vec<Fired>,
    doomed: Vec<Doomed>,
    only_here: Unique,
}

impl Surroundings {
    /// `scratch` is an empty project.
    pub fn examine(policy: &Policy, scratch: &Path) -> Self {
        let agents = [Agent::Claude, Agent::Codex].into_iter();
        Self {
            policy_error: None,
            wiring: agents.flat_map(|agent| checks::fire(agent, policy, scratch)).collect(),
            doomed: checks::doomed(policy),
            only_here: checks::unique(policy),
        }
    }

    pub fn broken(why: String) -> Self {
        Self { policy_error: Some(why), ..Self::default() }
    }

    pub fn is_sound(&self) -> bool {
        self.policy_error.is_none() && self.wiring.iter().all(|fired| fired.problem.is_none())
    }

    pub fn describe(&self) -> String {
        if let Some(why) = &self.policy_error {
            return format!("\nNo command can run fenced here: {}\n", text::inert(why));
        }
        let mut lines = String::from("\n");
        if self.wiring.is_empty() {
            lines += "No agent is wired. `fenced setup claude` or `codex` does that.\n";
        }
        for Fired { agent, check, problem } in &self.wiring {
            let status = problem
                .as_ref()
                .map_or("holds".to_owned(), |why| format!("{}: {why}", super::BROKEN));
            let _ = writeln!(lines, "  {:35} {}", format!("{agent}: {check}"), text::inert(status));
        }
        if !self.is_sound() {
            lines += "An agent is not guarded as its settings suggest. Unless the line above names another fix, run `fenced setup` for it again.\n";
        }
        for Doomed { source, target, problem } in &self.doomed {
            let _ = writeln!(lines, "warning: {source} points at {target}, which is {problem}");
        }
        let Unique { ignored, unpushed_commits, stashes } = &self.only_here;
        let mut unique: Vec<_> = ignored.iter().take(MOST_NAMED).map(text::inert).collect();
        let counts = [
            (
                ignored.len().saturating_sub(MOST_NAMED) as u64,
                "more ignored path",
                "more ignored paths",
            ),
            (*unpushed_commits, "unpushed commit", "unpushed commits"),
            (*stashes, "stash", "stashes"),
        ];
        unique.extend(
            counts
                .iter()
                .filter(|(count, ..)| *count > 0)
                .map(|&(count, one, many)| text::count(count, one, many)),
        );
        if !unique.is_empty() {
            let _ = writeln!(lines, "In this project and nowhere else: {}.", text::list(&unique));
        }
        lines
    }
}
