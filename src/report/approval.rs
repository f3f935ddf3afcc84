//! Tells the blocks that the project's policy would allow, once it is approved.

use super::Ledger;
use crate::config::{Policy, Widening, that_would_allow};
use crate::fence::events::Block;
use crate::rules::paths::is_within;
use crate::rules::{Rule, Verdict};

/// How many of a run's blocks approval would mend.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mended {
    None,
    Some,
    All,
}

pub fn would_mend(ledger: &Ledger, policy: &Policy) -> Mended {
    let blocks = ledger.real.in_order();
    let is_mended =
        |block: &Block| policy.admitted.pending.iter().any(|at| allows(at, block, policy));
    match blocks.iter().filter(|(block, _)| is_mended(block)).count() {
        0 => Mended::None,
        count if count == blocks.len() => Mended::All,
        _ => Mended::Some,
    }
}

fn allows(widening: &Widening, block: &Block, policy: &Policy) -> bool {
    match (widening, block.rule, block.target.path()) {
        (Widening::Writable(place), Rule::Outside, Some(path))
        | (Widening::Readable(place), Rule::Hidden, Some(path))
        | (Widening::Socket(place), Rule::Socket, Some(path)) => is_within(path, place),
        (Widening::Profile(name), Rule::Outside, Some(path)) => {
            that_would_allow(path, &policy.profiles, &policy.host) == Some(name)
        }
        (Widening::Unprotect(name), Rule::Protected, Some(path)) => {
            matches!(policy.judge(block.action, path), Verdict::Protected(by) if by.name == Some(name))
        }
        (Widening::Host(listed), Rule::Network, _) => {
            block.target.host().is_some_and(|to| listed.covers(to))
        }
        (Widening::Setting(key, value), Rule::Network, _) => key == "network" && value == "open",
        _ => false,
    }
}
