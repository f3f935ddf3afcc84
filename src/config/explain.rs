//! A verdict in words, for `fenced why`.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{NetworkMode, Policy};
use crate::rules::{Action, Endpoint, GrantKind, Hidden, Protection, Source, Verdict, is_abstract};

#[derive(Serialize, Deserialize)]
pub struct Explanation {
    pub writable: bool,
    pub rule: Standing,
    /// Where the deciding entry comes from.
    pub source: Option<String>,
    pub reason: String,
    /// Whether it can also be deleted or replaced.
    pub removable: bool,
    /// Who hides it.
    pub hidden_by: Option<String>,
    /// Only for a Unix socket.
    pub socket: Option<Reachability>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Granted,
    Outside,
    Protected,
}

#[derive(Serialize, Deserialize)]
pub struct Reachability {
    pub reachable: bool,
    pub source: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct HostExplanation {
    pub reachable: bool,
    pub source: String,
    pub reason: String,
}

impl Policy {
    pub fn explain_host(&self, to: &Endpoint) -> HostExplanation {
        let mode = &self.run.network;
        let is_new = || self.allowed_hosts().iter().any(|entry| entry.covers(to));
        let (reachable, source, reason) = match self.judge_host(to) {
            Verdict::ListedHost { source, is_exact: true } => (true, source, "it is listed"),
            Verdict::ListedHost { source, .. } => {
                (true, source, "a wildcard covers it, unless it leads to a private address")
            }
            Verdict::Learned => (true, Source::Flag, "--learn lets it through"),
            Verdict::Unrestricted => (true, mode.source.clone(), "the network is open"),
            _ if mode.value == NetworkMode::Off => (
                false,
                mode.source.clone(),
                "the network is off, apart from the command's own servers",
            ),
            _ if is_new() => (true, Source::Allowed, "it is listed"),
            _ => (
                false,
                mode.source.clone(),
                "only listed hosts and the command's own servers can be reached",
            ),
        };
        HostExplanation {
            reachable,
            source: self.host.describe(&source),
            reason: reason.to_owned(),
        }
    }

    /// For a resolved path. A folder is judged by whether a file can be made in it.
    pub fn judge_place(&self, path: &Path) -> Verdict<'_> {
        let probe: PathBuf = if path.is_dir() { path.join("file") } else { path.to_owned() };
        match self.judge(Action::Write, &probe) {
            // Only a folder can be made above a protected path, which is no reason to say no.
            Verdict::Protected(Protection { path: below, .. })
            | Verdict::Hidden(Hidden { path: below, .. })
                if !probe.starts_with(below) =>
            {
                self.judge(Action::Mkdir, &probe)
            }
            verdict => verdict,
        }
    }

    pub fn explain(&self, path: &Path) -> Explanation {
        let verdict = self.judge_place(path);
        let (rule, source, reason) = match verdict {
            Verdict::Allowed(grant) => {
                let only = match grant.kind {
                    GrantKind::Terminals => ", if the terminal is the command's own",
                    GrantKind::Processes => ", if the process is the command's own",
                    _ => "",
                };
                (
                    Standing::Granted,
                    Some(&grant.source),
                    format!("{} is granted{only}", self.show(&grant.path)),
                )
            }
            Verdict::Protected(protection) => (
                Standing::Protected,
                Some(&protection.source),
                format!("{} is protected", self.show(&protection.shown())),
            ),
            Verdict::Hidden(hidden) => (
                Standing::Protected,
                Some(&hidden.source),
                format!("{} is hidden", self.show(&hidden.shown())),
            ),
            Verdict::Neighbour => (
                Standing::Outside,
                None,
                "it is outside: in temp, but in the folder that holds the root or home".to_owned(),
            ),
            _ => {
                (Standing::Outside, None, "it is outside the root, temp and every grant".to_owned())
            }
        };
        let is_socket =
            is_abstract(path) || path.metadata().is_ok_and(|at| at.file_type().is_socket());
        Explanation {
            writable: verdict.refusal().is_none(),
            rule,
            source: source.map(|source| self.host.describe(source)),
            reason,
            removable: self.allows(Action::Delete, path),
            hidden_by: self.rules.hiding(path).map(|hidden| self.host.describe(&hidden.source)),
            socket: is_socket.then(|| {
                let source = match self.judge(Action::Connect, path) {
                    Verdict::Listed(socket) => Some(self.host.describe(&socket.source)),
                    _ => None,
                };
                Reachability { reachable: source.is_some(), source }
            }),
        }
    }
}
