//! The things that a project's file needs approval for.

use std::path::{Path, PathBuf};

use super::host::Host;
use crate::rules::Endpoint;
use crate::text;

/// Something that a project file asks for and only the user can give.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Widening {
    /// A resolved path, so that an approval does not follow a link or a variable elsewhere.
    Writable(PathBuf),
    Readable(PathBuf),
    Variable(String),
    Socket(PathBuf),
    Host(Endpoint),
    Profile(String),
    Unprotect(String),
    Noise(String),
    Setting(String, String),
}

impl Widening {
    /// How an approval of it is stored. This spelling is part of the stored format.
    pub fn key(&self) -> String {
        self.spell(|path| text::quote(path))
    }

    pub fn show(&self, host: &Host) -> String {
        self.spell(|path| host.show(path))
    }

    fn spell(&self, path: impl Fn(&Path) -> String) -> String {
        match self {
            Self::Writable(granted) => format!("writable {}", path(granted)),
            Self::Readable(opened) => format!("readable {}", path(opened)),
            Self::Variable(name) => format!("keep_env {}", text::quote(name)),
            Self::Socket(socket) => format!("socket {}", path(socket)),
            Self::Host(endpoint) => format!("host {endpoint}"),
            Self::Profile(name) => format!("profile {}", text::quote(name)),
            Self::Unprotect(name) => format!("unprotect {name}"),
            Self::Noise(entry) => format!("noise {entry}"),
            Self::Setting(key, value) => format!("{key} {value}"),
        }
    }
}
