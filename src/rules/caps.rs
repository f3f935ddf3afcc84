//! How much a command may take.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Memory,
    Processes,
    Disk,
}

/// In order from strict to loose.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cap {
    /// So many bytes or processes. The machine is guarded as well.
    At(u64),
    /// Only the machine is guarded.
    #[default]
    Auto,
    Off,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Caps {
    pub memory: Cap,
    pub processes: Cap,
    pub disk: Cap,
    /// `Auto` or `Off`.
    pub runaway_delete: Cap,
}

impl Resource {
    pub const ALL: [Self; 3] = [Self::Memory, Self::Processes, Self::Disk];

    /// As the key under `[limits]` and the flag after `--max-` spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::Processes => "processes",
            Self::Disk => "disk",
        }
    }
}

impl Caps {
    pub fn on(&self, resource: Resource) -> Cap {
        match resource {
            Resource::Memory => self.memory,
            Resource::Processes => self.processes,
            Resource::Disk => self.disk,
        }
    }
}
