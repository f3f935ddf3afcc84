//! The evaluator. Enforcing, the card and `why` all ask it.

use std::path::Path;

use super::{Action, Grant, Policy, Protection, Rule};

#[derive(Debug)]
pub enum Verdict<'a> {
    Allowed(&'a Grant),
    /// No grant reaches the path.
    Outside,
    /// Inside temp, but in the entry that holds the root or home.
    Neighbour,
    Protected(&'a Protection),
}

impl Verdict<'_> {
    /// The rule that refuses the action, if one does.
    pub fn refusal(&self) -> Option<Rule> {
        match self {
            Self::Allowed(_) => None,
            Self::Outside | Self::Neighbour => Some(Rule::Outside),
            Self::Protected(_) => Some(Rule::Protected),
        }
    }
}

impl Policy {
    /// Judges an action on a path that is absolute and free of symlinks.
    pub fn judge(&self, action: Action, path: &Path) -> Verdict<'_> {
        let mut verdict = Verdict::Outside;
        for grant in self.grants.iter().filter(|grant| grant.reaches(action, path)) {
            if !grant.excepts(path) {
                let refusing =
                    self.protections.iter().filter(|protection| protection.refuses(action, path));
                // The one that yields least has the say.
                return refusing
                    .max_by_key(|protection| protection.kind)
                    .map_or(Verdict::Allowed(grant), Verdict::Protected);
            }
            verdict = Verdict::Neighbour;
        }
        verdict
    }

    /// The protection that a rename or link would get round by putting `from` above it.
    pub fn smuggled(&self, from: &Path, to: &Path) -> Option<&Protection> {
        self.protections
            .iter()
            .filter(|protection| protection.arrives_with(from, to))
            .max_by_key(|protection| protection.kind)
    }

    pub fn allows(&self, action: Action, path: &Path) -> bool {
        self.judge(action, path).refusal().is_none()
    }
}
