//! The part of `doctor` that is about this user and this project.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::Path;

use serde::Serialize;

use crate::agent::Agent;
use crate::agent::checks::{self, DanglingHook, SelfTest, Unbacked};
use crate::config::Policy;
use crate::fence::events::ChangeEvents;
use crate::fence::guarded_here;
use crate::rules::{Cap, Resource, Sourced};
use crate::text;
use crate::undo::{History, Record, Store};

const MOST_NAMED: usize = 8;

#[derive(Default, Serialize)]
pub struct EnvironmentChecks {
    policy_error: Option<String>,
    /// By the key under `[limits]`, what guards against it here.
    limits: BTreeMap<&'static str, String>,
    wiring: Vec<SelfTest>,
    #[serde(rename = "doomed")]
    dangling: Vec<DanglingHook>,
    only_here: Unbacked,
    losses: Vec<StandingLoss>,
}

/// One that has been neither undone nor pruned.
#[derive(Serialize)]
struct StandingLoss {
    id: String,
    loss: String,
}

impl EnvironmentChecks {
    /// `scratch` is an empty project.
    pub fn examine(policy: &Policy, scratch: &Path, events: ChangeEvents) -> Self {
        let agents = [Agent::Claude, Agent::Codex].into_iter();
        Self {
            policy_error: None,
            limits: policy
                .run
                .limits
                .iter()
                .map(|(key, cap)| (*key, standing_of(key, cap, policy, events)))
                .collect(),
            wiring: agents.flat_map(|agent| checks::self_test(agent, policy, scratch)).collect(),
            dangling: checks::dangling_hooks(policy),
            only_here: checks::unbacked(policy),
            losses: standing_losses(policy),
        }
    }

    pub fn broken(why: String) -> Self {
        Self { policy_error: Some(why), ..Self::default() }
    }

    pub fn is_sound(&self) -> bool {
        self.policy_error.is_none() && self.wiring.iter().all(|test| test.problem.is_none())
    }

    pub fn describe(&self) -> String {
        if let Some(why) = &self.policy_error {
            return format!("\nNo command can run fenced here: {}\n", text::inert(why));
        }
        let mut lines = String::from("\n");
        for (key, standing) in &self.limits {
            let _ = writeln!(lines, "  {:35} {standing}", format!("limit: {key}"));
        }
        lines.push('\n');
        if self.wiring.is_empty() {
            lines += "No agent is wired. `fenced setup claude` or `codex` does that.\n";
        }
        for SelfTest { agent, check, problem } in &self.wiring {
            let status = problem
                .as_ref()
                .map_or("holds".to_owned(), |why| format!("{}: {why}", super::BROKEN));
            let _ = writeln!(lines, "  {:35} {}", format!("{agent}: {check}"), text::inert(status));
        }
        if !self.is_sound() {
            lines += "An agent is not guarded as its settings suggest. Unless the line above names another fix, run `fenced setup` for it again.\n";
        }
        for DanglingHook { source, target, problem } in &self.dangling {
            let _ = writeln!(lines, "warning: {source} points at {target}, which is {problem}");
        }
        let Unbacked { ignored, unpushed_commits, stashes } = &self.only_here;
        let mut unbacked: Vec<_> = ignored.iter().take(MOST_NAMED).map(text::inert).collect();
        let counts = [
            (
                ignored.len().saturating_sub(MOST_NAMED) as u64,
                "more ignored path",
                "more ignored paths",
            ),
            (*unpushed_commits, "unpushed commit", "unpushed commits"),
            (*stashes, "stash", "stashes"),
        ];
        unbacked.extend(
            counts
                .iter()
                .filter(|(count, ..)| *count > 0)
                .map(|&(count, one, many)| text::count(count, one, many)),
        );
        if !unbacked.is_empty() {
            let _ = writeln!(lines, "In this project and nowhere else: {}.", text::list(&unbacked));
        }
        for StandingLoss { id, loss } in &self.losses {
            let loss = text::inert(loss);
            let _ = writeln!(
                lines,
                "Still lost: {loss}. Run `fenced undo {id}`, or give it up with `fenced prune {id} --apply`."
            );
        }
        lines
    }
}

/// No runaway is fired, since that would be the accident. This only reads what the watch would.
fn standing_of(key: &str, cap: &Sourced<Cap>, policy: &Policy, events: ChangeEvents) -> String {
    let resource = Resource::ALL.into_iter().find(|resource| resource.name() == key);
    match resource {
        _ if cap.value == Cap::Off => {
            return format!("off ({})", policy.host.describe(&cap.source));
        }
        Some(resource) if !guarded_here(resource, policy.root()) => {
            "NOT WATCHED: this system does not say what is free"
        }
        Some(Resource::Disk) if !events.are_sent() => {
            "watched, for open files and new ones in the root"
        }
        Some(_) if cfg!(target_os = "macos") => "watched, until a process's parent exits",
        None if !events.are_sent() => "only a sweep, and only after its blocks",
        _ => "watched",
    }
    .to_owned()
}

fn standing_losses(policy: &Policy) -> Vec<StandingLoss> {
    let history =
        Store::of(&policy.host).map(|store| History::of(&policy.project, &policy.host, &store));
    let history = history.unwrap_or_default();
    let standing =
        history.records.iter().filter(|at| at.was_announced() && history.is_standing_loss(at));
    let one = |at: &Record| {
        Some(StandingLoss { id: at.id.clone(), loss: at.summary.loss.clone()?.words })
    };
    standing.filter_map(one).collect()
}
