//! Where an entry of the policy comes from.

use std::path::PathBuf;

use super::Host;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Default,
    /// A default that differs there.
    HostedCi,
    Root,
    Git,
    Temp,
    Device,
    Inherited,
    Profile(String),
    /// The state of the agent with this profile.
    State(String),
    /// A policy file, and a line in it.
    File(PathBuf, usize),
    Allowed,
    Flag,
    /// The config, state and binary of fenced itself.
    Own,
}

impl Source {
    pub fn describe(&self, host: &Host) -> String {
        match self {
            Self::Default => "default",
            Self::HostedCi => "default on hosted CI",
            Self::Root => "the root",
            Self::Git => "git directory",
            Self::Temp => "temp",
            Self::Device => "device",
            Self::Inherited => "inherited descriptor",
            Self::Profile(name) | Self::State(name) => {
                return format!("profile {}", crate::text::inert(name));
            }
            Self::File(path, line) => return format!("{}:{line}", host.show(path)),
            Self::Allowed => "fenced allow",
            Self::Flag => "command line",
            Self::Own => "fenced's own",
        }
        .to_owned()
    }

    pub fn is_users(&self) -> bool {
        matches!(self, Self::File(..) | Self::Allowed | Self::Flag)
    }
}
