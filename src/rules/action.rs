//! What a command can try to do, and the reasons for which it is refused.

use serde::Serialize;

/// Something that a command tried to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// Open a file for writing, whether or not it exists yet.
    Write,
    Truncate,
    Mkdir,
    /// Make a symlink, socket or FIFO.
    Create,
    Delete,
    Rename,
    Link,
    Chmod,
    Chown,
    Times,
    Xattr,
    Flags,
    Read,
    /// Connect or send to a Unix socket, or to a host.
    Connect,
    Signal,
    Limit,
    Priority,
    /// Push input into a terminal.
    Type,
    /// Change the machine itself: reboot, modules, the clock, device nodes.
    System,
    /// Start a sandbox of the program's own that cannot nest.
    Sandbox,
}

impl Action {
    pub fn name(self) -> &'static str {
        match self {
            Self::Write => "write",
            Self::Truncate => "truncate",
            Self::Mkdir | Self::Create => "create",
            Self::Delete => "delete",
            Self::Rename => "rename",
            Self::Link => "link",
            Self::Chmod => "chmod",
            Self::Chown => "chown",
            Self::Times => "times",
            Self::Xattr => "xattr",
            Self::Flags => "flags",
            Self::Read => "read",
            Self::Connect => "connect",
            Self::Signal => "signal",
            Self::Limit => "limit",
            Self::Priority => "priority",
            Self::Type => "type",
            Self::System => "system",
            Self::Sandbox => "sandbox",
        }
    }

    /// Whether it changes a name in a folder, and so needs that folder to be writable.
    pub fn changes_entry(self) -> bool {
        matches!(self, Self::Mkdir | Self::Create | Self::Delete | Self::Rename | Self::Link)
    }

    pub fn changes_metadata(self) -> bool {
        matches!(self, Self::Chmod | Self::Chown | Self::Times | Self::Xattr | Self::Flags)
    }
}

/// Why an action is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Rule {
    /// The file or process is not inside the fence.
    Outside,
    /// The path is inside, but read-only.
    Protected,
    /// The path cannot be read.
    Hidden,
    /// The socket was not made inside, and is not listed.
    Socket,
    /// The network is off, or the host is not listed.
    Network,
    /// The same, by the rules of a fenced that runs inside.
    Inner,
    /// It would write or type into one of the user's terminals.
    Terminal,
    /// It would change the machine itself.
    System,
    /// The target could not be determined, and only the supervisor could have judged it.
    Unreadable,
    /// The program's own sandbox cannot nest inside this one.
    Nesting,
    /// The supervisor holds the one seccomp listener.
    Listener,
    /// A macOS service that no profile lists. It is noise unless the run fails.
    Service,
    /// Something outside that programs do without, such as a macOS service. Always noise.
    Optional,
}
