//! The socket calls that the supervisor makes for the command.

use std::path::PathBuf;

use super::datagrams::Datagram;
use super::table::{SocketKind, TrackedSocket};
use crate::fence::net::Route;

/// What the supervisor does in the place of the kernel. Addresses are as the kernel takes them.
#[derive(Debug, PartialEq)]
pub enum SocketOp {
    Create {
        kind: SocketKind,
        flags: i32,
    },
    /// Disconnects by putting a new socket in its place, since the kernel would untie it from loopback.
    Renew(TrackedSocket),
    Bind(TrackedSocket, Vec<u8>),
    Connect(TrackedSocket, Vec<u8>),
    ConnectToFile(TrackedSocket, PathBuf),
    Relay(TrackedSocket, Route),
    Send(TrackedSocket, Datagram),
    /// Connects a TCP socket to `Names`.
    ResolveOverTcp(TrackedSocket),
    /// The caller takes it for this name server. A `sendto` then continues.
    Resolve {
        socket: TrackedSocket,
        server: Vec<u8>,
        continues: bool,
    },
    /// Writes the name server's address at this place in the caller, and continues.
    NameSender(u64, Vec<u8>),
    /// Answers `getsockname` with this address.
    NameSelf(Vec<u8>),
}

impl SocketOp {
    /// Whether it only serves to learn the names of hosts, as an audit has to.
    pub fn only_observes(&self) -> bool {
        matches!(
            self,
            Self::Resolve { .. }
                | Self::NameSender(..)
                | Self::NameSelf(_)
                | Self::Relay(_, Route::Proxy)
        )
    }
}
