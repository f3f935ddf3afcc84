//! The words that a key or a flag can choose from.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

// The modes list their values from loose to strict.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum TempMode {
    /// The machine's temp folders
    #[default]
    Shared,
    /// One folder per project, which survives reboots
    Durable,
    /// A new folder, removed afterwards
    Private,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Leftovers {
    /// Let them go on, fenced
    Keep,
    /// End them
    #[default]
    Kill,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum OnBlock {
    /// Print the card
    #[default]
    Warn,
    /// Also exit 123 where the command exits 0
    Fail,
    /// End the run at once and exit 123
    Stop,
}

/// A value as files and flags spell it.
pub fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|named| named.get_name().to_owned()).unwrap_or_default()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// No restriction
    #[default]
    Open,
    /// Only the listed hosts, and the command's own servers
    Hosts,
    /// Only the command's own servers
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum UndoMethod {
    /// Just before each change under a supervisor, and by scanning where there is none
    Auto,
    /// By scanning the tree, which needs no supervisor
    Scan,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardRule {
    RecursiveDelete,
    FindDelete,
    RsyncDelete,
    InlineDelete,
    GitClean,
    GitReset,
    GitCheckout,
    ForcePush,
    MessageSubstitution,
    WriteOutside,
    HookInTemp,
    SelfApproval,
    RemoteDelete,
    VolumeDelete,
    CloudDelete,
    DatabaseDelete,
    TooComplex,
    /// One of the user's own, with none of the names above.
    Custom,
}
