//! Step 4 for socket calls: makes them for the command.

use std::net::TcpStream;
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

use super::listeners::is_held_inside;
use super::table::{SocketKind, TrackedSocket};
use super::{NetworkSupervisor, SocketOp};
use crate::fence::linux::supervisor::Supervisor;
use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::linux::supervisor::facts::LiveFacts;
use crate::fence::net::Asker;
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
        let caller = &caller;
        let Some(network) = &self.networks.of(caller) else {
            return self.listener.respond(caller.id, Err(Errno::EACCES));
        };
        let outcome = match op {
            SocketOp::Create { kind, flags } => network.create(kind, flags).and_then(|socket| {
                let (inode, closes_on_exec) =
                    (fstat(&socket)?.st_ino, flags & libc::SOCK_CLOEXEC != 0);
                if matches!(kind, SocketKind::Udp { .. }) {
                    network.listeners.remember(inode);
                }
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
            SocketOp::Relay(socket, route) => self.enter_relay(network, socket, caller, |client| {
                network.gate.relay(client, route, asker(caller))
            }),
            SocketOp::Resolve { socket, server, continues } => (self
                .resolve(network, socket, server, caller))
            .map(|()| if continues { CallResult::Continue } else { CallResult::Zero }),
            SocketOp::Send(socket, datagram) => {
                let own = network
                    .table
                    .duplicate(&socket)
                    .or_else(|| copy_of(socket, caller))
                    .ok_or(Errno::EACCES);
                let sent = own.and_then(|own| datagram.send(&own, socket.kind, caller));
                return self.listener.respond(caller.id, sent);
            }
            SocketOp::ResolveOverTcp(socket) => {
                self.enter_relay(network, socket, caller, |client| {
                    let (network, asker) = (network.clone(), asker(caller));
                    let _ =
                        thread::spawn_small(move || _ = network.names.serve_tcp(&client, &asker));
                })
            }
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
        match network.table.take(&socket).or_else(|| copy_of(socket, caller)) {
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
        // For a fenced inside, the kernel has made the socket. It refuses to tie one that is tied already.
        let _ = sockets::tie_to_loopback(own.as_fd());
        let bind = || caller.user().act(|| sockets::bind(own.as_fd(), address));
        let (mut bound, is_udp) = (bind(), matches!(socket.kind, SocketKind::Udp { .. }));
        if is_udp && bound == Err(Errno::EADDRINUSE) {
            // The port may be held only by the table, for a socket that the command has closed.
            let holders =
                sockets::listed_at("udp", sockets::decode(address).map_or(0, |at| at.port()));
            let facts = LiveFacts { judge: &self.judge, caller };
            let closed = holders.into_iter().filter(|&inode| !is_held_inside(inode, &facts));
            closed.for_each(|inode| _ = network.table.take_inode(inode));
            bound = bind();
        }
        // Programs try the next port with the same socket, and each datagram needs a copy of it.
        if bound.is_err() || is_udp && copy_of(socket, caller).is_none() {
            network.table.keep(socket.inode, socket.kind, own, |_| Ok(()))?;
        }
        bound.map(|()| CallResult::Zero)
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

    /// Connects the socket to this process, and hands the other end to `serve`.
    fn enter_relay(
        &self,
        network: &NetworkSupervisor,
        socket: TrackedSocket,
        caller: &Caller,
        serve: impl FnOnce(TcpStream),
    ) -> Connecting {
        let own = self.obtain(network, socket, caller)?;
        if socket.kind.is_v6() {
            let _ = setsockopt(&own, sockopt::Ipv6V6Only, &false);
        }
        let (client, result) = network.relay_listener.enter(&own, socket.kind)?;
        network.table.note_connected(socket.inode);
        serve(client);
        result.map(|()| CallResult::Zero)
    }

    /// Swaps a UDP socket for one end of a pair, and answers the queries that come from it.
    fn resolve(
        &self,
        network: &Arc<NetworkSupervisor>,
        socket: TrackedSocket,
        server: Vec<u8>,
        caller: &Caller,
    ) -> nix::Result<()> {
        network.table.take(&socket);
        let (theirs, ours) =
            socketpair(AddressFamily::Unix, SockType::SeqPacket, None, SockFlag::SOCK_CLOEXEC)?;
        let (inode, asker, shared) = (fstat(&theirs)?.st_ino, asker(caller), network.clone());
        let address = sockets::decode(&server);
        network.table.add_resolver(inode, server)?;
        let answer = move || {
            let network = shared;
            let mut query = [0; LONGEST_QUERY];
            while let Ok(length @ 1..) = recv(ours.as_raw_fd(), &mut query, MsgFlags::empty()) {
                if let Some(reply) = network.names.reply_over_udp(&query[..length], address, &asker)
                {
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
        if is_udp && !self.features.udp {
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

fn copy_of(socket: TrackedSocket, caller: &Caller) -> Option<OwnedFd> {
    let is_same = |copy: &OwnedFd| fstat(copy).is_ok_and(|found| found.st_ino == socket.inode);
    copy_descriptor(caller.process(), socket.fd).ok().filter(is_same)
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
