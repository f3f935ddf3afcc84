//! Where an entry of the rules comes from.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sourced<T> {
    pub value: T,
    pub source: Source,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Source {
    Default,
    /// A default that is different on hosted CI.
    HostedCi,
    Root,
    /// The project's repository, where it lies outside the root.
    Repository,
    Temp,
    /// The files that a CI runner keeps in its temp folder.
    Runner,
    Device,
    Inherited,
    /// A folder on PATH, or what a link in one leads to.
    Path,
    GitConfig,
    Profile(String),
    /// The state folder of the tool with this profile.
    State(String),
    /// A policy file, and a line in it.
    File(PathBuf, usize),
    /// A policy file as it was before a fenced command changed it.
    Held(PathBuf),
    Allowed,
    Flag,
    /// The config, state and binary of fenced itself.
    Own,
}

impl Source {
    pub fn describe(&self, show: impl Fn(&Path) -> String) -> String {
        match self {
            Self::Default => "default",
            Self::HostedCi => "default on hosted CI",
            Self::Root => "the root",
            Self::Repository => "git directory",
            Self::Temp => "temp",
            Self::Runner => "the CI runner's own",
            Self::Device => "device",
            Self::Path => "on PATH",
            Self::GitConfig => "git's config",
            Self::Inherited => "inherited descriptor",
            Self::Profile(name) | Self::State(name) => {
                return format!("profile {}", show(name.as_ref()));
            }
            Self::File(path, line) => return format!("{}:{line}", show(path)),
            Self::Held(path) => return format!("the earlier {}, until `fenced trust`", show(path)),
            Self::Allowed => "fenced allow",
            Self::Flag => "command line",
            Self::Own => "fenced's own",
        }
        .to_owned()
    }

    /// Whether a person wrote the entry.
    pub fn is_users(&self) -> bool {
        matches!(self, Self::File(..) | Self::Held(_) | Self::Allowed | Self::Flag)
    }
}
