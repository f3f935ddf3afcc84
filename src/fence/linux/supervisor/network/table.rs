//! The supervisor's own descriptors for the command's sockets.
//!
//! Docker's default profile refuses `pidfd_getfd`, so each new socket is kept until it is bound or
//! connected. Kept any longer, it would hold its port after the command has closed it.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Mutex, MutexGuard, PoisonError};

use nix::errno::Errno;

use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::linux::supervisor::request::Unresolved;
use crate::sys::linux::{proc_cache, sockets};

/// Sockets that are closed unused stay here, so the oldest make room.
const MOST_KEPT: usize = 512;
const MOST_CONNECTED: usize = 4096;
const MOST_RESOLVERS: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SocketKind {
    Tcp { is_v6: bool },
    Udp { is_v6: bool },
    Unix { kind: i32 },
    Other,
}

/// The socket in a call's first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TrackedSocket {
    pub fd: i32,
    pub inode: u64,
    pub kind: SocketKind,
}

#[derive(Default)]
pub struct SocketTable(Mutex<SocketEntries>);

#[derive(Default)]
struct SocketEntries {
    /// The newest come last, and are the likeliest to be asked for.
    kept: VecDeque<(u64, SocketKind, OwnedFd)>,
    connected: VecDeque<u64>,
    /// The sockets that lead to `Names`, each with the server that the caller takes it for.
    resolvers: HashMap<u64, Vec<u8>>,
}

impl SocketKind {
    pub fn is_ip(self) -> bool {
        matches!(self, Self::Tcp { .. } | Self::Udp { .. })
    }

    pub fn is_v6(self) -> bool {
        matches!(self, Self::Tcp { is_v6: true } | Self::Udp { is_v6: true })
    }

    /// An address in the form that such a socket takes.
    pub fn encode(self, to: SocketAddr) -> Vec<u8> {
        sockets::encode(match to {
            SocketAddr::V4(narrow) if self.is_v6() => {
                (narrow.ip().to_ipv6_mapped(), to.port()).into()
            }
            _ => to,
        })
    }
}

impl SocketTable {
    pub fn find(&self, caller: &Caller) -> Result<TrackedSocket, Unresolved> {
        let (fd, inode) = (caller.int(0), inode_of(caller)?);
        if let Some(&(_, kind, _)) = self.lock().kept.iter().rfind(|entry| entry.0 == inode) {
            return Ok(TrackedSocket { fd, inode, kind });
        }
        let protocol = sockets::protocol_at(&format!("/proc/{}/fd/{fd}", caller.thread))?;
        let is_v6 = protocol.ends_with("v6");
        let kind = match protocol.trim_end_matches("v6") {
            "TCP" => SocketKind::Tcp { is_v6 },
            "UDP" => SocketKind::Udp { is_v6 },
            "UNIX-STREAM" => SocketKind::Unix { kind: libc::SOCK_STREAM },
            "UNIX" => SocketKind::Unix { kind: libc::SOCK_DGRAM },
            _ => SocketKind::Other,
        };
        Ok(TrackedSocket { fd, inode, kind })
    }

    /// The table stays locked during `send`, since the caller's next call may reach another thread.
    pub fn keep(
        &self,
        inode: u64,
        kind: SocketKind,
        socket: OwnedFd,
        send: impl FnOnce(&OwnedFd) -> nix::Result<()>,
    ) -> nix::Result<()> {
        let kept = &mut self.lock().kept;
        send(&socket)?;
        kept.drain(..kept.len().saturating_sub(MOST_KEPT - 1));
        kept.push_back((inode, kind, socket));
        Ok(())
    }

    pub fn take(&self, socket: &TrackedSocket) -> Option<OwnedFd> {
        self.take_inode(socket.inode)
    }

    pub fn take_inode(&self, inode: u64) -> Option<OwnedFd> {
        let kept = &mut self.lock().kept;
        kept.remove(kept.iter().rposition(|entry| entry.0 == inode)?).map(|entry| entry.2)
    }

    pub fn duplicate(&self, socket: &TrackedSocket) -> Option<OwnedFd> {
        self.lock().kept.iter().rfind(|entry| entry.0 == socket.inode)?.2.try_clone().ok()
    }

    pub fn note_connected(&self, inode: u64) {
        let connected = &mut self.lock().connected;
        connected.drain(..connected.len().saturating_sub(MOST_CONNECTED - 1));
        connected.push_back(inode);
    }

    pub fn is_connected(&self, socket: &TrackedSocket) -> bool {
        self.lock().connected.contains(&socket.inode)
    }

    pub fn add_resolver(&self, inode: u64, server: Vec<u8>) -> nix::Result<()> {
        let resolvers = &mut self.lock().resolvers;
        (resolvers.len() < MOST_RESOLVERS)
            .then(|| _ = resolvers.insert(inode, server))
            .ok_or(Errno::ENOBUFS)
    }

    pub fn remove_resolver(&self, inode: u64) {
        self.lock().resolvers.remove(&inode);
    }

    pub fn is_resolver(&self, socket: &TrackedSocket) -> bool {
        self.lock().resolvers.contains_key(&socket.inode)
    }

    pub fn server_of(&self, caller: &Caller) -> Option<Vec<u8>> {
        if self.lock().resolvers.is_empty() {
            return None;
        }
        let inode = inode_of(caller).ok()?;
        self.lock().resolvers.get(&inode).cloned()
    }

    fn lock(&self) -> MutexGuard<'_, SocketEntries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn inode_of(caller: &Caller) -> Result<u64, Unresolved> {
    let fd = caller.int(0);
    let cached = Some(fd).filter(|&fd| fd >= 0).and_then(|fd| proc_cache::link(caller.thread, fd));
    let target = match cached
        .map_or_else(|| nix::fcntl::readlink(&*format!("/proc/{}/fd/{fd}", caller.thread)), Ok)
    {
        Ok(target) => target,
        Err(Errno::ENOENT) => return Err(Errno::EBADF.into()),
        Err(_) => return Err(Unresolved::Unreadable),
    };
    let digits = target.to_str().and_then(|text| text.strip_prefix("socket:[")?.strip_suffix(']'));
    Ok(digits.and_then(|digits| digits.parse().ok()).ok_or(Errno::ENOTSOCK)?)
}
