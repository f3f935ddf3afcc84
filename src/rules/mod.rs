//! What a command may do, as data, and the one function that judges an operation against it.
//!
//! The supervisor, the card and `fenced why` all call [`Rules::judge`]. It does no I/O: whatever it
//! has to know about files and processes, it asks of [`Facts`].
#![forbid(unsafe_code)]

mod action;
mod caps;
mod facts;
mod grant;
mod hidden;
mod judge;
pub mod lfs;
pub mod network;
pub mod paths;
mod pattern;
mod program;
mod protection;
mod reads;
mod service;
mod session;
mod source;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

pub use action::{Action, Rule};
pub use caps::{Cap, Caps, Resource};
pub use facts::{EntryKind, Facts, Invocation, Relative};
pub use grant::{Grant, GrantKind, process_of};
pub use hidden::{Hidden, HiddenKind, Probe};
pub use judge::{Aim, Operation, ProcessOp, Verdict};
pub use network::{Endpoint, Network};
use paths::is_within;
pub use pattern::Pattern;
pub use program::{Program, Task};
pub use protection::{Extent, Layout, Nested, Protection};
pub use service::{Service, ServiceKind};
pub use session::AgentSession;
pub use source::{Source, Sourced};

/// Every path in it is absolute and free of symlinks. It never changes during a run.
#[derive(Clone, Default)]
pub struct Rules {
    pub root: PathBuf,
    /// Only for showing paths.
    pub home: Option<PathBuf>,
    pub grants: Vec<Grant>,
    pub protections: Vec<Protection>,
    pub sockets: Vec<Socket>,
    pub hidden: Vec<Hidden>,
    /// The exceptions within what is hidden.
    pub readable: Vec<Sourced<PathBuf>>,
    /// These open only what the supervisor hides.
    pub readable_patterns: Vec<Sourced<Pattern>>,
    pub probes: Vec<Probe>,
    /// Hidden files that read as empty.
    pub empty: Vec<Pattern>,
    /// The environments of the processes outside hold secrets that the command's does not.
    pub withholds_variables: bool,
    pub services: Vec<Sourced<Service>>,
    /// The command's TMPDIR, unless temp is shared.
    pub own_temp: Option<PathBuf>,
    /// Runs with the same name count as one fence for signals and sockets.
    pub peer_name: Option<String>,
    /// File names that a program tries to write and can do without, so a refusal is no news.
    pub optional_writes: Vec<(&'static str, Task)>,
    /// Programs that events name together with their subcommand.
    pub programs: Vec<&'static Program>,
    /// Folders in home that many tools share, such as `~/.cache`. They can be made, and no more.
    pub makeable: Vec<PathBuf>,
    /// With `--learn`: home, in which all that the card would advise is allowed.
    pub learning: Option<PathBuf>,
    /// `None` where the network is open.
    pub network: Option<Network>,
    pub caps: Caps,
    /// What the rules refuse is reported, and let through.
    pub is_audit: bool,
    /// The protections have to hold against races, also where nothing is hidden.
    pub withstands_races: bool,
}

/// A socket or a folder of them. An abstract one is `@NAME`, which may end in `*`.
pub type Socket = Sourced<PathBuf>;

pub fn is_abstract(socket: &Path) -> bool {
    socket.as_os_str().as_encoded_bytes().starts_with(b"@")
}

impl Socket {
    pub fn covers(&self, socket: &Path) -> bool {
        if !is_abstract(&self.value) {
            return is_within(socket, &self.value);
        }
        let [pattern, name] = [&self.value, socket].map(|name| name.as_os_str().as_encoded_bytes());
        pattern.strip_suffix(b"*").map_or(pattern == name, |start| name.starts_with(start))
    }
}

impl Rules {
    pub fn is_learning(&self) -> bool {
        self.learning.is_some() || self.network.as_ref().is_some_and(|network| network.is_learning)
    }

    /// The entry that lets a socket be reached, whoever made it.
    pub fn socket_grant(&self, socket: &Path) -> Option<&Socket> {
        self.sockets.iter().find(|listed| listed.covers(socket))
    }

    /// Whether `path` is itself a granted place, as opposed to something in one.
    pub fn is_granted_place(&self, path: &Path) -> bool {
        self.grants.iter().any(|grant| grant.path == path)
    }
}
