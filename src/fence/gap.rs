//! Promises that a particular run cannot keep.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Gap {
    Writes,
    KernelWrites,
    Machine,
    Metadata,
    Signals,
    Priorities,
    Terminals,
    Neighbours,
    Protections,
    History,
    Sockets,
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    SocketsInTemp,
    SocketDeletion,
    Hidden,
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    Network,
    #[cfg_attr(target_os = "linux", allow(dead_code))]
    Loopback,
}

impl Gap {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Writes => "writes outside",
            Self::KernelWrites => "writes outside by a program that races or evades the supervisor",
            Self::Machine => "kill(-1), typing into the terminal, reboot and modules",
            Self::Metadata => "chmod, chown, times, xattrs and flags outside",
            Self::Signals => "signals to outside processes",
            Self::Priorities => "priority of outside processes",
            Self::Protections => "protected paths (changes are reported afterwards)",
            Self::History => "deletes in the git directory outside the root",
            Self::SocketDeletion => "deletes of other programs' sockets in temp",
            Self::Sockets => "Unix sockets outside",
            Self::SocketsInTemp => "other programs' sockets in temp, apart from well-known ones",
            Self::Hidden => "hidden paths",
            Self::Network => "the network policy",
            Self::Loopback => {
                "connections to other programs on this machine, and from other machines"
            }
            Self::Terminals => "writes to other terminals",
            Self::Neighbours => "writes beside a root or home that lies in temp",
        }
    }

    pub fn list(gaps: &[Self]) -> String {
        gaps.iter().map(|gap| gap.describe()).collect::<Vec<_>>().join("; ")
    }
}
