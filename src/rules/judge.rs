//! The judge: an operation and some facts go in, and a verdict comes out.

use std::path::Path;

use super::grant::process_of;
use super::paths::is_below;
use super::{
    Action, Endpoint, EntryKind, Extent, Facts, Grant, GrantKind, Hidden, Protection, Relative,
    Rule, Rules, Socket, Source, Task,
};

/// Paths are absolute and free of symlinks.
#[derive(Clone, Copy, Debug)]
pub enum Operation<'a> {
    /// Reading or changing a path, or connecting to the socket there.
    Path(Action, &'a Path),
    /// What a rename or link brings along to its new name. Each name is judged as a `Path` too.
    Carry {
        from: &'a Path,
        to: &'a Path,
    },
    /// What a rename takes from its old name.
    Remove {
        from: &'a Path,
        to: &'a Path,
    },
    Process(ProcessOp, Aim),
    /// A TCP connection to anything but the command's own listeners.
    Reach(&'a Endpoint),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProcessOp {
    Signal(i32),
    /// Naming who gets SIGIO later.
    SetOwner,
    Limit,
    Priority,
}

/// Whom a call is aimed at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aim {
    /// Only processes that are certainly inside, or none.
    Inside,
    Process(i32),
    Group(i32),
    Everyone,
}

#[derive(Debug)]
pub enum Verdict<'a> {
    Allowed(&'a Grant),
    /// A socket that the rules name.
    Listed(&'a Socket),
    /// A host that the rules name.
    ListedHost {
        source: Source,
        is_exact: bool,
    },
    /// No rule stands against it.
    Unrestricted,
    /// One of `Rules::makeable`.
    Makeable,
    /// Only `--learn` allows it.
    Learned,
    /// A signal to a process group may go only to these members.
    OnlyTo {
        inside: Vec<i32>,
        outsider: Option<i32>,
    },
    /// No grant reaches the path.
    Outside,
    /// Inside temp, but in the entry that holds the root or home.
    Neighbour,
    Protected(&'a Protection),
    Hidden(&'a Hidden),
    /// Made beside a hidden path during the run, so Landlock has no rule that lets it be read.
    NewBesideHidden,
    /// The environment or the memory of a process outside.
    ForeignMemory,
    ForeignTerminal,
    ForeignSocket,
    UnlistedHost,
    /// Holds one of the processes, where there is one to name.
    ForeignProcess(Option<i32>),
    /// The process or group cannot be seen, so it is not inside.
    NoSuchProcess,
}

impl Verdict<'_> {
    /// The rule that refuses the operation as it was asked for, if one does.
    pub fn refusal(&self) -> Option<Rule> {
        match self {
            Self::Allowed(_)
            | Self::Listed(_)
            | Self::ListedHost { .. }
            | Self::Unrestricted
            | Self::Makeable
            | Self::Learned => None,
            Self::Protected(_) => Some(Rule::Protected),
            Self::Hidden(_) | Self::NewBesideHidden | Self::ForeignMemory => Some(Rule::Hidden),
            Self::UnlistedHost => Some(Rule::Network),
            Self::ForeignTerminal => Some(Rule::Terminal),
            Self::ForeignSocket => Some(Rule::Socket),
            Self::Outside
            | Self::Neighbour
            | Self::OnlyTo { .. }
            | Self::ForeignProcess(_)
            | Self::NoSuchProcess => Some(Rule::Outside),
        }
    }
}

impl Rules {
    pub fn judge(&self, operation: Operation, facts: &dyn Facts) -> Verdict<'_> {
        match operation {
            Operation::Path(Action::Read, path) => self.judge_read(path, facts),
            Operation::Path(Action::Connect, socket) => match self.socket_grant(socket) {
                Some(listed) => Verdict::Listed(listed),
                None if facts.is_foreign_socket(socket) => Verdict::ForeignSocket,
                None => Verdict::Unrestricted,
            },
            Operation::Path(action, path) => self.judge_change(action, path, facts),
            Operation::Carry { from, to } => self
                .strictest(facts, |protection| protection.arrives_with(from, to, facts))
                .map_or(Verdict::Unrestricted, |protection| self.refusal_by(protection)),
            Operation::Remove { from, to } => self
                .strictest(facts, |protection| protection.leaves_with(from, to))
                .map_or(Verdict::Unrestricted, Verdict::Protected),
            Operation::Process(op, aim) => judge_process(op, aim, facts),
            Operation::Reach(endpoint) => self.judge_host(endpoint, facts),
        }
    }

    /// Whether the caller can do without a write that has been refused.
    pub fn is_optional_write(&self, path: &Path, facts: &dyn Facts) -> bool {
        let fits = |(name, task): &(&str, Task)| path.ends_with(name) && self.is_doing(task, facts);
        self.optional_writes.iter().any(fits)
    }

    fn judge_read(&self, path: &Path, facts: &dyn Facts) -> Verdict<'_> {
        let is_foreign = || process_of(path).is_some_and(|pid| facts.is_inside(pid) == Some(false));
        match self.hiding(path) {
            Some(hidden) => Verdict::Hidden(hidden),
            None if (path.ends_with("environ") || path.ends_with("mem")) && is_foreign() => {
                Verdict::ForeignMemory
            }
            None if self.entry_beside_hidden(path).is_some_and(|entry| facts.is_new(entry)) => {
                Verdict::NewBesideHidden
            }
            None => Verdict::Unrestricted,
        }
    }

    fn refusal_by<'a>(&'a self, protection: &'a Protection) -> Verdict<'a> {
        let hidden = self
            .hidden
            .iter()
            .find(|hidden| hidden.is_inside() && hidden.shown() == protection.shown());
        hidden.map_or(Verdict::Protected(protection), Verdict::Hidden)
    }

    fn judge_host(&self, endpoint: &Endpoint, facts: &dyn Facts) -> Verdict<'_> {
        let network = match &self.network {
            None => return Verdict::Unrestricted,
            Some(network) if network.is_off => return Verdict::UnlistedHost,
            Some(network) => network,
        };
        let listed = |entry: &Endpoint, source: &Source, is_exact: bool| {
            (entry.covers(endpoint) && entry.is_wildcard() != is_exact)
                .then(|| Verdict::ListedHost { source: source.clone(), is_exact })
        };
        // An exact entry comes first, since it also allows a private address.
        let found = [true, false].into_iter().find_map(|is_exact| {
            let mut at_start = network.hosts.iter();
            at_start.find_map(|entry| listed(&entry.value, &entry.source, is_exact)).or_else(|| {
                facts
                    .allowed_hosts()
                    .iter()
                    .find_map(|entry| listed(entry, &Source::Allowed, is_exact))
            })
        });
        let is_learned = network.is_learning && endpoint.advisable().is_some();
        found.unwrap_or(if is_learned { Verdict::Learned } else { Verdict::UnlistedHost })
    }

    fn judge_change(&self, action: Action, path: &Path, facts: &dyn Facts) -> Verdict<'_> {
        let mut verdict = Verdict::Outside;
        for grant in self.grants.iter().filter(|grant| grant.reaches(action, path)) {
            if grant.excepts(path) {
                verdict = Verdict::Neighbour;
                continue;
            }
            let refuses = |at: &Protection| {
                at.refuses(action, path, facts) && !self.is_excepted(at, path, facts)
            };
            if let Some(protection) = self.strictest(facts, refuses) {
                return self.refusal_by(protection);
            }
            let is_foreign = |pid| facts.is_inside(pid) == Some(false);
            return match grant.kind {
                GrantKind::Terminals if !facts.owns_terminal(path) => Verdict::ForeignTerminal,
                GrantKind::Processes if process_of(path).is_some_and(is_foreign) => {
                    Verdict::ForeignProcess(process_of(path))
                }
                // Undo cannot bring a socket back, and its server would be out of reach for good.
                _ if grant.source == Source::Temp
                    && matches!(action, Action::Delete | Action::Rename)
                    && facts.is_outside_server(path) =>
                {
                    Verdict::ForeignSocket
                }
                _ => Verdict::Allowed(grant),
            };
        }
        let is_in_home = self.learning.as_ref().is_some_and(|home| is_below(path, home));
        match verdict {
            Verdict::Outside | Verdict::Neighbour
                if action == Action::Mkdir && self.makeable.iter().any(|at| at == path) =>
            {
                Verdict::Makeable
            }
            Verdict::Outside | Verdict::Neighbour
                if is_in_home && facts.would_advise(action, path) =>
            {
                (self.strictest(facts, |at| at.refuses(action, path, facts)))
                    .map_or(Verdict::Learned, Verdict::Protected)
            }
            verdict => verdict,
        }
    }

    /// Whether only a pattern under `hide` protects a file, and `readable` takes the file out of that.
    fn is_excepted(&self, protection: &Protection, path: &Path, facts: &dyn Facts) -> bool {
        let Extent::Matching(pattern) = &protection.extent else { return false };
        let is_its_origin = |hidden: &Hidden| {
            hidden.pattern.as_ref() == Some(pattern) && hidden.source == protection.source
        };
        protection.is_mandatory
            && self.hidden.iter().any(is_its_origin)
            && pattern.match_in(path, || false).is_some()
            && self.hiding(path).is_none()
            && facts.entry(path) != EntryKind::Folder
    }

    fn strictest(
        &self,
        facts: &dyn Facts,
        matches: impl Fn(&Protection) -> bool,
    ) -> Option<&Protection> {
        let yields = |at: &Protection| at.yields_to.is_some_and(|task| self.is_doing(&task, facts));
        let binding = self.protections.iter().filter(|at| matches(at) && !yields(at));
        binding.max_by_key(|protection| protection.strictness())
    }

    /// An executable that the command could have written itself does not count.
    fn is_doing(&self, task: &Task, facts: &dyn Facts) -> bool {
        let Some(caller) = facts.invocation(Relative::Caller) else { return false };
        let file = &caller.executable;
        let is_writable =
            |grant: &Grant| grant.reaches(Action::Write, file) && !grant.excepts(file);
        task.program.is_executable_of(&caller)
            && !self.grants.iter().any(is_writable)
            && task.subcommands.is_none_or(|listed| {
                task.program.subcommand(facts).is_some_and(|word| listed.contains(&&*word))
            })
    }
}

fn judge_process(op: ProcessOp, aim: Aim, facts: &dyn Facts) -> Verdict<'static> {
    let group = match aim {
        Aim::Inside => return Verdict::Unrestricted,
        Aim::Everyone => return Verdict::ForeignProcess(None),
        Aim::Process(pid) => {
            return match facts.is_inside(pid) {
                Some(true) => Verdict::Unrestricted,
                Some(false) => Verdict::ForeignProcess(Some(pid)),
                None => Verdict::NoSuchProcess,
            };
        }
        Aim::Group(group) => group,
    };
    let (mut inside, mut outsider) = (Vec::new(), None);
    for pid in facts.members_of(group) {
        match facts.is_inside(pid) {
            Some(true) => inside.push(pid),
            Some(false) => outsider = outsider.or(Some(pid)),
            None => {}
        }
    }
    match (op, inside.is_empty(), outsider) {
        (_, true, None) => Verdict::NoSuchProcess,
        // Group 0 is one that reaches beyond this PID namespace.
        (_, false, None) if group > 0 => Verdict::Unrestricted,
        (ProcessOp::Signal(_) | ProcessOp::SetOwner, false, _) => {
            Verdict::OnlyTo { inside, outsider }
        }
        _ => Verdict::ForeignProcess(outsider),
    }
}
