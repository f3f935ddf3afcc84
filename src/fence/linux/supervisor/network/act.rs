//! Step 4 for socket calls: makes them for the command.

use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    AddressFamily, MsgFlags, Shutdown, SockFlag, SockType, recv, send, setsockopt, shutdown,
    socketpair, sockopt,
};
use nix::sys::stat::fstat;

use super::table::{SocketKind, TrackedSocket};
use super::{NetworkSupervisor, SocketOp};
use crate::fence::linux::supervisor::Supervisor;
use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::net::{Asker, Route};
use crate::sys::fs::SEARCH;
use crate::sys::linux::proc::{self, Fields};
use crate::sys::linux::{copy_descriptor, open_no_links, sockets};
use crate::sys::thread;

/// In bytes. A query has one name.
const LONGEST_QUERY: usize = 1024;

/// Whether the call still has to be answered, and with what.
type Connecting = nix::Result<CallResult>;

enum CallResult {
    Zero,
    Continue,
    Given,
}

impl Supervisor {
    pub(in crate::fence::linux::supervisor) fn carry_out(
        self: &Arc<Self>,
        op: SocketOp,
        caller: Caller,
    ) {
        let Some(network) = &self.network else { return };
        let caller = &caller;
        let outcome = match op {
            SocketOp::Create { kind, flags } => network.create(kind, flags).and_then(|socket| {
                let (inode, closes_on_exec) =
                    (fstat(&socket)?.st_ino, flags & libc::SOCK_CLOEXEC != 0);
                let send = |socket: &OwnedFd| {
                    self.listener.respond_with_file(caller.id, socket.as_fd(), closes_on_exec)
                };
                network.table.keep(inode, kind, socket, send).map(|()| CallResult::Given)
            }),
            SocketOp::Renew(socket) => network.create(socket.kind, 0).and_then(|new| {
                network.table.take(&socket);
                let put = |new: &OwnedFd| self.replace(socket, new, caller);
                network
                    .table
                    .keep(fstat(&new)?.st_ino, socket.kind, new, put)
                    .map(|()| CallResult::Zero)
            }),
            SocketOp::Bind(socket, address) => self.bind(network, socket, &address, caller),
            SocketOp::Connect(socket, address) => {
                self.connect(network, socket, address, None, caller)
            }
            SocketOp::ConnectToFile(socket, path) => {
                self.connect_to_file(network, socket, &path, caller)
            }
            SocketOp::Relay(socket, route) => self.relay(network, socket, route, caller),
            SocketOp::Resolve { socket, server, continues } => (self
                .resolve(network, socket, server, caller))
            .map(|()| if continues { CallResult::Continue } else { CallResult::Zero }),
            SocketOp::NameSender(place, server) => {
                caller.write(place, &server).map(|()| CallResult::Continue)
            }
            SocketOp::NameSelf(address) => name_self(&address, caller),
        };
        match outcome {
            Ok(CallResult::Given) => {}
            Ok(CallResult::Continue) => self.listener.respond_continue(caller.id),
            other => self.listener.respond(caller.id, other.map(|_| 0)),
        }
    }

    /// The supervisor's own descriptor for the socket. At worst it puts a new one in its place, which
    /// loses the options that were set.
    fn obtain(
        &self,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        caller: &Caller,
    ) -> nix::Result<OwnedFd> {
        let is_same = |copy: &OwnedFd| fstat(copy).is_ok_and(|found| found.st_ino == socket.inode);
        let copy = || copy_descriptor(caller.process(), socket.fd).ok().filter(is_same);
        match network.table.take(&socket).or_else(copy) {
            Some(own) => Ok(own),
            None if network.table.is_connected(&socket) => Err(Errno::EISCONN),
            None => {
                let new = network.create(socket.kind, 0)?;
                self.replace(socket, &new, caller).map(|()| new)
            }
        }
    }

    fn replace(&self, socket: TrackedSocket, new: &OwnedFd, caller: &Caller) -> nix::Result<()> {
        let info =
            Fields::read(caller.thread, &format!("fdinfo/{}", socket.fd)).ok_or(Errno::EBADF)?;
        let flags = info.words("flags").next().and_then(|octal| i32::from_str_radix(octal, 8).ok());
        let flags = OFlag::from_bits_truncate(flags.ok_or(Errno::EBADF)?);
        fcntl(new, FcntlArg::F_SETFL(flags & OFlag::O_NONBLOCK))?;
        self.listener.replace_file(
            caller.id,
            socket.fd,
            new.as_fd(),
            flags.contains(OFlag::O_CLOEXEC),
        )
    }

    fn bind(
        &self,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        address: &[u8],
        caller: &Caller,
    ) -> Connecting {
        let own = self.obtain(network, socket, caller)?;
        let bound = caller.user().act(|| sockets::bind(own.as_fd(), address));
        // Programs go on to try the next port with the same socket.
        bound
            .or_else(|errno| {
                network.table.keep(socket.inode, socket.kind, own, |_| Ok(())).and(Err(errno))
            })
            .map(|()| CallResult::Zero)
    }

    fn connect_to_file(
        self: &Arc<Self>,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        path: &Path,
        caller: &Caller,
    ) -> Connecting {
        let pinned = caller.user().run(|| open_no_links(path, SEARCH))?;
        let link = format!("/proc/thread-self/fd/{}", pinned.as_raw_fd());
        let address = [&(libc::AF_UNIX as u16).to_ne_bytes(), link.as_bytes()].concat();
        self.connect(network, socket, address, Some(pinned), caller)
    }

    /// `pinned` is the file that the address names by its descriptor.
    fn connect(
        self: &Arc<Self>,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        address: Vec<u8>,
        pinned: Option<OwnedFd>,
        caller: &Caller,
    ) -> Connecting {
        let own = self.obtain(network, socket, caller)?;
        // Only a Unix server can ask who has connected, and finding that out takes time.
        let user = (!socket.kind.is_ip()).then(|| caller.user());
        let attempt = move |own: &OwnedFd| {
            let connect = || sockets::connect(own.as_fd(), &address);
            user.map_or_else(connect, |user| user.act(connect))
        };
        let result = without_waiting(&own, &attempt);
        if matches!(result, None | Some(Ok(()) | Err(Errno::EINPROGRESS)))
            && !matches!(socket.kind, SocketKind::Udp { .. })
        {
            network.table.note_connected(socket.inode);
        }
        let Some(result) = result else {
            let (supervisor, id) = (self.clone(), caller.id);
            let wait = move || {
                let result = attempt(&own);
                drop((own, pinned));
                supervisor.listener.respond(id, result.map(|()| 0));
            };
            return thread::spawn_small(wait)
                .map(|()| CallResult::Given)
                .map_err(|_| Errno::EAGAIN);
        };
        result.map(|()| CallResult::Zero)
    }

    fn relay(
        &self,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        route: Route,
        caller: &Caller,
    ) -> Connecting {
        let own = self.obtain(network, socket, caller)?;
        if socket.kind.is_v6() {
            let _ = setsockopt(&own, sockopt::Ipv6V6Only, &false);
        }
        let (client, result) = network.relay_listener.enter(&own, socket.kind)?;
        network.table.note_connected(socket.inode);
        network.gate.relay(client, route, asker(caller));
        result.map(|()| CallResult::Zero)
    }

    /// Swaps a UDP socket for one end of a pair, and answers the queries that come from it.
    fn resolve(
        self: &Arc<Self>,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        server: Vec<u8>,
        caller: &Caller,
    ) -> nix::Result<()> {
        network.table.take(&socket);
        let (theirs, ours) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let (inode, asker, supervisor) = (fstat(&theirs)?.st_ino, asker(caller), self.clone());
        network.table.add_resolver(inode, server)?;
        let answer = move || {
            let Some(network) = &supervisor.network else { return };
            let mut query = [0; LONGEST_QUERY];
            while let Ok(length @ 1..) = recv(ours.as_raw_fd(), &mut query, MsgFlags::empty()) {
                if let Some(reply) = network.names.reply(&query[..length], &asker) {
                    let _ = send(ours.as_raw_fd(), &reply, MsgFlags::MSG_NOSIGNAL);
                }
            }
            network.table.remove_resolver(inode);
        };
        thread::spawn_small(answer)
            .map_err(|_| Errno::EAGAIN)
            .inspect_err(|_| network.table.remove_resolver(inode))?;
        self.replace(socket, &theirs, caller)
    }
}

impl NetworkSupervisor {
    fn create(&self, kind: SocketKind, flags: i32) -> nix::Result<OwnedFd> {
        let domain = if kind.is_v6() { libc::AF_INET6 } else { libc::AF_INET };
        let socket = match kind {
            SocketKind::Unix { kind } => return sockets::create(libc::AF_UNIX, kind | flags, 0),
            SocketKind::Tcp { .. } => sockets::create(domain, libc::SOCK_STREAM | flags, 0)?,
            SocketKind::Udp { .. } => sockets::create(domain, libc::SOCK_DGRAM | flags, 0)?,
            SocketKind::Other => return Err(Errno::EACCES),
        };
        sockets::tie_to_loopback(socket.as_fd())?;
        let is_udp = matches!(kind, SocketKind::Udp { .. });
        // A raced `bind` or `connect` can untie these, where Landlock does not judge it.
        if is_udp || kind.is_v6() && !self.features.tcp {
            // Some kernels keep filters on TCP for root. SECURITY.md says what that leaves open.
            sockets::filter_to_loopback(socket.as_fd())
                .or_else(|errno| if is_udp { Err(errno) } else { Ok(()) })?;
        }
        if is_udp {
            // It reports that the socket is not connected, and takes effect all the same.
            let _ = shutdown(socket.as_raw_fd(), Shutdown::Write);
        }
        Ok(socket)
    }
}

/// Tries a `connect` without holding up the supervisor. `None` if the caller would have waited.
fn without_waiting(
    socket: &OwnedFd,
    connect: impl Fn(&OwnedFd) -> nix::Result<()>,
) -> Option<nix::Result<()>> {
    let flags = OFlag::from_bits_retain(fcntl(socket, FcntlArg::F_GETFL).ok()?);
    if flags.contains(OFlag::O_NONBLOCK) {
        return Some(connect(socket));
    }
    fcntl(socket, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK)).ok()?;
    // On loopback the handshake is over by the second call, which then gives its result.
    let result = connect(socket)
        .or_else(|errno| if errno == Errno::EINPROGRESS { connect(socket) } else { Err(errno) });
    let _ = fcntl(socket, FcntlArg::F_SETFL(flags));
    Some(result).filter(|result| !matches!(result, Err(Errno::EALREADY | Errno::EAGAIN)))
}

fn name_self(address: &[u8], caller: &Caller) -> Connecting {
    let [room] = caller.words(2).map_err(|_| Errno::EFAULT)?;
    caller.write(caller.pointer(1), address.get(..room.max(0) as usize).unwrap_or(address))?;
    caller
        .write(caller.pointer(2), &(address.len() as u32).to_ne_bytes())
        .map(|()| CallResult::Zero)
}

fn asker(caller: &Caller) -> Asker {
    Asker { program: proc::program(caller.process()), pid: Some(caller.process()) }
}
