//! Decides what becomes of each entry of the flags and policy files.
//!
//! A feature works out what an entry would do, and [`admit`] says whether it may. No other code looks at
//! approvals or locks. `fenced policy`, `fenced trust` and the lines at the start of a run print the result.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;

use super::host::Host;
use super::settings::Spell;
use super::widening::Widening;
use crate::rules::{Source, Sourced};
use crate::text;

/// Where entries come from, in rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// Its restrictions cannot be loosened.
    System,
    User,
    /// A project's file that is not at the root, or what is held of an earlier file. It only restricts.
    Restricting,
    /// A file that a fenced command or a stranger may have written. What widens needs approval.
    Project,
    /// The command line, `fenced allow`, and a `--policy` file that no fenced command can write.
    Explicit,
}

/// One value of one key, as somebody wrote it.
#[derive(Clone, Debug)]
pub struct PolicyEntry {
    pub key: &'static str,
    pub value: String,
    pub source: Source,
    pub rank: Rank,
}

/// What an entry would do.
pub enum Consequence {
    /// It restricts, or asks for what is allowed anyway.
    Harmless,
    /// It allows more. A project's file needs this approval for that.
    Widens(Widening),
    /// It allows more, but only within what its own file restricts, or only a tool's cache.
    WidensFreely,
    /// It is looser than this entry, which it does not outrank.
    Contradicts(Source),
    /// It cannot be used, for a reason that follows a colon.
    Unusable(String),
    /// Its variable is unset, and the default is empty.
    Empty,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Applied,
    AwaitingApproval,
    /// A later entry for the same key takes its place, as its author would expect.
    Replaced(Source),
    /// Something stricter wins.
    Overridden(Source),
    LockedOut(Source),
    Skipped(String),
    /// It has come out empty. That is expected of a grant, and said of a restriction.
    Empty,
}

/// A key in the system's `locked`.
#[derive(Clone)]
pub struct Lock {
    pub key: Sourced<String>,
    /// The file that has the lock, and the system's files before it.
    pub exempt: Vec<PathBuf>,
}

/// What the user has approved, and what the system has locked.
pub struct Authority {
    pub approved: BTreeSet<String>,
    /// `--trust`.
    pub approves_all: bool,
    /// The file that `--trust-ref` has read.
    pub trusted_file: Option<PathBuf>,
    pub locks: Vec<Lock>,
}

/// Every entry, and its fate so far.
pub struct Admission {
    pub authority: Authority,
    decisions: Vec<(PolicyEntry, Option<Fate>)>,
    index: HashMap<(&'static str, String, Source), usize>,
    /// What the project's file asks for, each with whether it is approved.
    asked: Vec<(Widening, bool)>,
}

/// The result of admission.
pub struct Admitted {
    pub entries: Vec<(PolicyEntry, Fate)>,
    /// What the project's file asks for that needs approval, and the part that has none.
    pub asked: Vec<Widening>,
    pub pending: Vec<Widening>,
    pub locks: Vec<Lock>,
}

const ONLY_RESTRICTS: &str = "only the file at the root can allow more";
const NOT_IN_TRUSTED_REF: &str =
    "it allows more than the trusted ref, so it applies once it is merged there";

/// The one place where trust and locks are checked.
pub fn admit(entry: &PolicyEntry, consequence: &Consequence, authority: &Authority) -> Fate {
    let approval = match consequence {
        Consequence::Harmless => return Fate::Applied,
        Consequence::Empty => return Fate::Empty,
        Consequence::Unusable(why) => return Fate::Skipped(why.clone()),
        Consequence::Contradicts(stricter) => return Fate::Overridden(stricter.clone()),
        Consequence::Widens(widening) => Some(widening),
        Consequence::WidensFreely => None,
    };
    if let Some(lock) = authority.lock_against(entry.key, &entry.source) {
        return Fate::LockedOut(lock.clone());
    }
    match (entry.rank, approval) {
        _ if matches!(&entry.source, Source::File(file, _) if authority.trusted_file.as_ref() == Some(file)) => {
            Fate::Applied
        }
        (Rank::Restricting, Some(_)) => Fate::Skipped(ONLY_RESTRICTS.to_owned()),
        (Rank::Project, Some(widening)) if !authority.approves(widening) => Fate::AwaitingApproval,
        _ => Fate::Applied,
    }
}

impl Authority {
    fn approves(&self, widening: &Widening) -> bool {
        self.approves_all || self.approved.contains(&widening.key())
    }

    /// The lock that keeps `source` from widening a key. `undo` stands for all of that table.
    pub fn lock_against(&self, key: &str, source: &Source) -> Option<&Source> {
        let binds = |lock: &&Lock| {
            let is_exempt = matches!(source, Source::File(file, _) if lock.exempt.contains(file));
            lock.covers(key) && !is_exempt
        };
        self.locks.iter().find(binds).map(|lock| &lock.key.source)
    }
}

impl Lock {
    pub fn covers(&self, key: &str) -> bool {
        key == self.key.value
            || key.split_once('.').is_some_and(|(table, _)| table == self.key.value)
    }
}

impl Admission {
    pub fn new(entries: impl IntoIterator<Item = PolicyEntry>, authority: Authority) -> Self {
        let (decisions, index, asked) = Default::default();
        let mut admission = Self { authority, decisions, index, asked };
        for entry in entries {
            admission.position_of(entry);
        }
        admission
    }

    /// Returns whether the entry applies.
    pub fn admits(
        &mut self,
        rank: Rank,
        key: &'static str,
        entry: &Sourced<impl Spell>,
        consequence: Consequence,
    ) -> bool {
        let (value, source) = (entry.value.spell(), entry.source.clone());
        let position = self.position_of(PolicyEntry { key, value, source, rank });
        let (entry, known) = &mut self.decisions[position];
        let fate = admit(entry, &consequence, &self.authority);
        let applies = fate == Fate::Applied;
        if let Consequence::Widens(widening) = consequence
            && rank == Rank::Project
            && (applies || fate == Fate::AwaitingApproval)
        {
            self.asked.push((widening, applies));
        }
        // One entry can stand for several things, and has applied only if all of them have.
        if known.as_ref().is_none_or(|known| *known == Fate::Applied) {
            *known = Some(fate);
        }
        applies
    }

    /// For an entry of a file that only restricts, which is not even looked at.
    pub fn ignore(&mut self, key: &'static str, entry: &Sourced<impl Spell>) {
        self.admits(Rank::Restricting, key, entry, Consequence::Unusable(ONLY_RESTRICTS.into()));
    }

    /// For an entry that was admitted, and then loses to something else. Defaults are no entries.
    pub fn revise(&mut self, key: &'static str, entry: &Sourced<impl Spell>, fate: Fate) {
        if let Some(&position) = self.index.get(&(key, entry.value.spell(), entry.source.clone())) {
            self.decisions[position].1 = Some(fate);
        }
    }

    pub fn finish(self) -> Admitted {
        let decided = |(entry, fate): (PolicyEntry, Option<Fate>)| {
            debug_assert!(fate.is_some(), "nothing has looked at {entry:?}");
            (entry, fate.unwrap_or(Fate::Skipped("fenced has not looked at it".to_owned())))
        };
        let (mut asked, mut pending, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        for (widening, is_approved) in self.asked {
            if seen.insert(widening.key()) {
                if !is_approved {
                    pending.push(widening.clone());
                }
                asked.push(widening);
            }
        }
        let mut entries: Vec<_> = self.decisions.into_iter().map(decided).collect();
        if self.authority.trusted_file.is_some() {
            let applied = entries.iter().filter(|(_, fate)| *fate == Fate::Applied);
            let applied: BTreeSet<_> =
                applied.map(|(entry, _)| (entry.key, entry.value.clone())).collect();
            for (entry, fate) in entries
                .iter_mut()
                .filter(|(_, fate)| *fate == Fate::Skipped(ONLY_RESTRICTS.to_owned()))
            {
                let is_trusted_too = applied.contains(&(entry.key, entry.value.clone()));
                *fate = if is_trusted_too {
                    Fate::Applied
                } else {
                    Fate::Skipped(NOT_IN_TRUSTED_REF.to_owned())
                };
            }
        }
        Admitted { entries, asked, pending, locks: self.authority.locks }
    }

    fn position_of(&mut self, entry: PolicyEntry) -> usize {
        let identity = (entry.key, entry.value.clone(), entry.source.clone());
        *self.index.entry(identity).or_insert_with(|| {
            self.decisions.push((entry, None));
            self.decisions.len() - 1
        })
    }
}

impl Fate {
    /// As `fenced policy --json` spells it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Applied => "applied",
            Self::AwaitingApproval => "awaiting approval",
            Self::Replaced(_) | Self::Overridden(_) => "overridden",
            Self::LockedOut(_) => "locked out",
            Self::Skipped(_) | Self::Empty => "skipped",
        }
    }

    /// `None` for an entry that applies.
    pub fn reason(&self, host: &Host) -> Option<String> {
        Some(match self {
            Self::Applied => return None,
            Self::AwaitingApproval => "needs `fenced trust`".to_owned(),
            Self::Replaced(by) | Self::Overridden(by) => {
                format!("overridden by {}", host.describe(by))
            }
            Self::LockedOut(by) => {
                format!("locked by the system's policy at {}", host.describe(by))
            }
            Self::Skipped(why) => why.clone(),
            Self::Empty => "its variable is not set".to_owned(),
        })
    }
}

impl Admitted {
    /// A line for each reason why entries have no effect. Approval has a line of its own.
    pub fn notes(&self, host: &Host) -> Vec<String> {
        let mut groups: Vec<(&PolicyEntry, &Fate, usize)> = Vec::new();
        for (entry, fate) in &self.entries {
            let is_expected = *fate == Fate::Empty && !["protect", "hide"].contains(&entry.key);
            if is_expected
                || matches!(fate, Fate::Applied | Fate::AwaitingApproval | Fate::Replaced(_))
            {
                continue;
            }
            match groups.iter_mut().find(|(_, known, _)| *known == fate) {
                Some((.., more)) => *more += 1,
                None => groups.push((entry, fate, 0)),
            }
        }
        let line = |(entry, fate, more): (&PolicyEntry, &Fate, usize)| {
            let more = if more > 0 { format!(" and {more} more") } else { String::new() };
            let (source, why) =
                (host.describe(&entry.source), fate.reason(host).unwrap_or_default());
            format!("skipped {} ({source}){more}: {why}", entry.show(host))
        };
        groups.into_iter().map(line).collect()
    }

    /// The lock that keeps flags and `fenced allow` from widening a key.
    pub fn lock_on(&self, key: &str) -> Option<&Source> {
        self.locks.iter().find(|lock| lock.covers(key)).map(|lock| &lock.key.source)
    }
}

impl PolicyEntry {
    /// "writable ~/.cache/tool".
    pub fn show(&self, host: &Host) -> String {
        format!("{} {}", self.key, text::shorten(&host.show(self.value.as_ref()), 200))
    }
}
