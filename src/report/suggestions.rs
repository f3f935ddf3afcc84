//! The entries of a `fenced.toml` that would have let a run pass, in terms that hold on other machines.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Ledger;
use super::advice::{add_to_cover, hosts_to_allow, is_precious, spelled, went_for_credentials};
use crate::config::settings::expand::portable;
use crate::config::{Adviser, Policy, is_advisable_profile, that_would_allow, without_random_name};
use crate::fence::events::{Block, Target};
use crate::rules::paths::is_within;
use crate::rules::{Action, Rule};
use crate::text;

const MOST_LEFT_OUT: usize = 50;

/// The report's `advice`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Suggestions {
    pub profiles: BTreeSet<String>,
    pub writable: BTreeSet<String>,
    pub readable: BTreeSet<String>,
    pub hosts: BTreeSet<String>,
    pub not_advised: BTreeSet<NotAdvised>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct NotAdvised {
    pub target: String,
    pub action: String,
    /// Whether `noise` can take the target.
    pub can_be_noise: bool,
}

impl Suggestions {
    pub(super) fn of(ledger: &Ledger, policy: &Policy) -> Self {
        let (mut all, adviser, entries) =
            (Self::default(), Adviser::new(policy), ledger.real.in_order());
        let is_runaway = ledger.has_runaway_delete();
        let may_grant = !is_runaway
            && !policy.profiles.iter().any(|profile| profile.is_private)
            && policy.admitted.lock_on("writable").is_none();
        let may_open = !is_runaway && !went_for_credentials(ledger, policy);
        if !is_runaway {
            all.hosts.extend(hosts_to_allow(ledger, policy, usize::MAX));
        }
        let (mut grants, mut left) = (Vec::<PathBuf>::new(), Vec::new());
        for (block, tally) in entries {
            match (block.rule, &block.target) {
                (Rule::Outside, Target::Path(path))
                    if grants.iter().any(|grant| is_within(path, grant)) => {}
                (Rule::Outside, Target::Path(path))
                    if may_grant
                        && !(block.action == Action::Delete && is_precious(path, policy)) =>
                {
                    let profile = that_would_allow(path, &policy.profiles, &policy.host);
                    let grant = || {
                        tally
                            .grant_then
                            .clone()
                            .unwrap_or_else(|| adviser.grant_for(block.action, path))
                    };
                    match profile {
                        Some(name) if !is_advisable_profile(name) => left.push(block),
                        Some(name) if policy.profiles.iter().all(|active| active.name != name) => {
                            _ = all.profiles.insert(name.to_owned())
                        }
                        _ => match grant() {
                            Some(grant) => add_to_cover(&mut grants, grant),
                            None => left.push(block),
                        },
                    }
                }
                (Rule::Hidden, Target::Path(path)) if may_open && block.action == Action::Read => {
                    match adviser
                        .readable_for(path)
                        .and_then(|place| portable(&place, policy.root(), &policy.host))
                    {
                        Some(place) => _ = all.readable.insert(place),
                        None => left.push(block),
                    }
                }
                (Rule::Network, Target::Host(to))
                    if to.advisable().is_some_and(|entry| all.hosts.contains(&entry.short())) => {}
                _ => left.push(block),
            }
        }
        let is_granted = |block: &&Block| {
            block.rule == Rule::Outside
                && block
                    .target
                    .path()
                    .is_some_and(|path| grants.iter().any(|grant| is_within(path, grant)))
        };
        left.retain(|block| !is_granted(block));
        all.not_advised = left
            .into_iter()
            .take(MOST_LEFT_OUT)
            .map(|block| NotAdvised::of(block, is_runaway, policy))
            .collect();
        let spell = |grant: &Path| {
            let slash =
                if spelled(grant).as_os_str().len() > grant.as_os_str().len() { "/" } else { "" };
            Some(portable(grant, policy.root(), &policy.host)? + slash)
        };
        all.writable = grants.iter().filter_map(|grant| spell(grant)).collect();
        all
    }

    pub fn lists(&self) -> [(&'static str, &BTreeSet<String>); 4] {
        [
            ("profiles", &self.profiles),
            ("writable", &self.writable),
            ("readable", &self.readable),
            ("hosts", &self.hosts),
        ]
    }

    /// A line of TOML for each list that has entries.
    pub fn lines(&self) -> Vec<String> {
        self.lists()
            .iter()
            .filter(|(_, list)| !list.is_empty())
            .map(|(key, list)| toml_line(key, list.iter()))
            .collect()
    }

    /// The line that would accept the blocks which nothing allows.
    pub fn noise_line(&self) -> Option<String> {
        let targets: BTreeSet<_> = self
            .not_advised
            .iter()
            .filter(|block| block.can_be_noise)
            .map(|block| &block.target)
            .collect();
        (!targets.is_empty()).then(|| toml_line("noise", targets.into_iter()))
    }
}

impl NotAdvised {
    fn of(block: &Block, is_runaway: bool, policy: &Policy) -> Self {
        let target = match &block.target {
            Target::Path(path) => {
                let pattern = without_random_name(path);
                portable(pattern.as_ref().unwrap_or(path), policy.root(), &policy.host)
            }
            Target::Host(to) => to.advisable().map(|entry| entry.to_string()),
            Target::Other(_) => None,
        };
        // Noise would hide that code has gone for a secret, or for what runs later in home.
        let is_alarming = block.rule == Rule::Hidden
            || block.target.path().is_some_and(|path| Adviser::new(policy).is_sensitive(path));
        Self {
            can_be_noise: target.is_some() && !is_runaway && !is_alarming,
            target: target.unwrap_or_else(|| super::show(&block.target, policy)),
            action: block.action.name().to_owned(),
        }
    }
}

fn toml_line<'a>(key: &str, entries: impl Iterator<Item = &'a String>) -> String {
    text::inert(format!("{key} = {}", toml_edit::Array::from_iter(entries)))
}
