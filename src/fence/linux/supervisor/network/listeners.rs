//! Tells the command's own servers from the other programs on this machine.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::table::{SocketTable, TrackedSocket};
use crate::fence::linux::supervisor::facts::LiveFacts;
use crate::rules::Facts;
use crate::sys::linux::proc::Stat;
use crate::sys::linux::sockets;

const MOST_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub struct Listeners(Mutex<KnownListeners>);

#[derive(Default)]
struct KnownListeners {
    own: HashSet<u64>,
    diag: Option<OwnedFd>,
    /// Until sock_diag has found something, its "none" may mean that the kernel lacks it.
    has_diag_worked: bool,
}

impl Listeners {
    /// For a socket on which the command calls `listen`.
    pub fn add(&self, socket: &TrackedSocket, table: &SocketTable) {
        table.take(socket);
        self.remember(socket.inode);
    }

    /// Whether the server at a loopback address is inside the fence. `None` if there is none.
    pub fn is_own(&self, at: SocketAddr, facts: &LiveFacts) -> Option<bool> {
        self.are_own(self.find(at), facts)
    }

    pub fn is_own_udp(&self, port: u16, facts: &LiveFacts) -> Option<bool> {
        self.are_own(sockets::listed_at("udp", port), facts)
    }

    fn are_own(&self, inodes: Vec<u64>, facts: &LiveFacts) -> Option<bool> {
        let is_inside = |inode: u64| {
            if self.lock().own.contains(&inode) {
                return true;
            }
            // It may be a peer's, or one that the command was given.
            is_held_inside(inode, facts).then(|| self.remember(inode)).is_some()
        };
        (!inodes.is_empty()).then(|| inodes.into_iter().all(is_inside))
    }

    fn find(&self, at: SocketAddr) -> Vec<u64> {
        let mut known = self.lock();
        if known.diag.is_none() {
            known.diag =
                sockets::create(libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG).ok();
        }
        let found =
            known.diag.as_ref().and_then(|diag| sockets::ask_for_listener(diag.as_fd(), at));
        known.has_diag_worked |= found.is_some();
        if known.has_diag_worked {
            found.into_iter().collect()
        } else {
            sockets::listed_at("tcp", at.port())
        }
    }

    pub fn remember(&self, inode: u64) {
        let own = &mut self.lock().own;
        if own.len() == MOST_REMEMBERED {
            own.clear();
        }
        own.insert(inode);
    }

    fn lock(&self) -> MutexGuard<'_, KnownListeners> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn is_held_inside(inode: u64, facts: &LiveFacts) -> bool {
    let pids = Stat::all().into_iter().map(|process| process.pid);
    let inside = pids.filter(|&pid| facts.is_inside(pid) == Some(true)).collect();
    facts.judge.brokers.any_holds(inside, vec![format!("socket:[{inode}]").into()])
}
