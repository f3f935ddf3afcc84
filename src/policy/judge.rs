//! The evaluator. Enforcing, the card and `why` all ask it.

use std::path::Path;

use super::{Action, Grant, Policy, Rule};

#[derive(Debug)]
pub enum Verdict<'a> {
    Allowed(&'a Grant),
    /// No grant reaches the path.
    Outside,
    /// Inside temp, but in the entry that holds the root or home.
    Neighbour,
}

impl Verdict<'_> {
    /// The rule that refuses the action, if one does.
    pub fn refusal(&self) -> Option<Rule> {
        match self {
            Self::Allowed(_) => None,
            Self::Outside | Self::Neighbour => Some(Rule::Outside),
        }
    }
}

impl Policy {
    /// Judges an action on a path that is absolute and free of symlinks.
    pub fn judge(&self, action: Action, path: &Path) -> Verdict<'_> {
        let mut verdict = Verdict::Outside;
        for grant in self.grants.iter().filter(|grant| grant.reaches(action, path)) {
            if !grant.excepts(path) {
                return Verdict::Allowed(grant);
            }
            verdict = Verdict::Neighbour;
        }
        verdict
    }

    pub fn allows(&self, action: Action, path: &Path) -> bool {
        self.judge(action, path).refusal().is_none()
    }
}
