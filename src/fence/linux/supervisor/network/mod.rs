//! Socket calls, in a run whose network is restricted.
//!
//! Another thread can change an address, or swap a descriptor, after the supervisor has looked. So
//! nothing rests on what a continued call will do:
//!
//! - The supervisor makes each IP socket itself, tied to loopback. A UDP socket cannot name a
//!   destination, so `datagrams` sends for it.
//! - It makes each `connect` itself, from its own copy of the address. Only where Landlock checks
//!   both again does it let a Unix socket's `connect` continue.
//! - A socket that is aimed at a name server is swapped for one that leads to `Names`.

mod act;
mod datagrams;
pub mod inner;
mod listeners;
mod op;
mod relay_listener;
mod table;

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;

use super::caller::Caller;
use super::decision::{Decision, Response, blindly};
use super::facts::LiveFacts;
use super::judge::Judge;
use super::request::{CallRequest, Unresolved};
use super::{decode, resolve};
use crate::fence::events::{CONNECTED_UDP, Target};
use crate::fence::linux::calls::{self, Call, FileCall, NetworkCall};
use crate::fence::linux::landlock::LandlockFeatures;
use crate::fence::net::names::Names;
use crate::fence::net::{Gate, Route};
use crate::rules::network::DNS;
use crate::rules::{Action, Endpoint, Rule, Verdict, is_abstract};
use crate::sys::linux::sockets;
use crate::sys::net::own_addresses;
use datagrams::{Datagram, Form};
pub use op::SocketOp;
use table::{SocketKind, TrackedSocket};

pub struct NetworkSupervisor {
    pub gate: Arc<Gate>,
    pub names: Names,
    features: LandlockFeatures,
    table: table::SocketTable,
    listeners: listeners::Listeners,
    relay_listener: relay_listener::RelayListener,
}

type Decided = Result<Decision, Unresolved>;

impl NetworkSupervisor {
    pub fn new(gate: Arc<Gate>, features: LandlockFeatures) -> Self {
        let (table, listeners, relay_listener) = Default::default();
        Self { names: Names::new(gate.clone()), gate, features, table, listeners, relay_listener }
    }

    /// `None` for a call that is judged as it is in any other run.
    pub fn decide(&self, judge: &Judge, caller: &Caller) -> Option<Decision> {
        let facts = &LiveFacts { judge, caller };
        let decided = match calls::numbered(caller.number, caller.is_32_bit)? {
            Call::Network(NetworkCall::SendMessage(flags))
                if caller.int(flags) & libc::MSG_FASTOPEN == 0 =>
            {
                let form = if flags == 2 { Form::Message } else { Form::Messages };
                let sent = datagrams::address_in_message(caller)
                    .map(|to| self.decide_datagram(to, form, facts));
                sent.and_then(Result::transpose).unwrap_or(Ok(Response::Continue.quietly()))
            }
            Call::Network(call) => Ok(self.decide_other(call, caller)),
            Call::Connect(1) => self.decide_connect(facts),
            Call::Connect(_) => self.decide_send(facts).transpose()?,
            Call::File(FileCall::Bind) => Ok(self.decide_bind(caller)?),
            _ => return None,
        };
        Some(match decided {
            Ok(mut decision) => {
                if let Some((_, target, rule @ Rule::Network)) = &mut decision.denial {
                    *rule = self.gate.rule_against(target);
                }
                decision
            }
            Err(Unresolved::Fails(errno)) => Response::Fail(errno).quietly(),
            Err(_) => blindly(
                self.features.guards_connections(),
                Action::Connect,
                "an address that could not be read",
            ),
        })
    }

    fn decide_other(&self, call: NetworkCall, caller: &Caller) -> Decision {
        match call {
            NetworkCall::Socket => return decide_socket(caller),
            NetworkCall::Listen => {
                self.table
                    .find(caller)
                    .inspect(|socket| self.listeners.add(socket, &self.table))
                    .ok();
                Response::Continue
            }
            NetworkCall::ReceiveFrom | NetworkCall::ReceiveMessage => {
                self.name_sender(call, caller).map_or(Response::Continue, Response::Socket)
            }
            // c-ares gives up on a socket that has no IP address.
            NetworkCall::OwnName => {
                let server =
                    self.table.server_of(caller).and_then(|server| sockets::decode(&server));
                let own =
                    server.map(|server| sockets::encode((loopback_like(server.ip()), 0).into()));
                own.map(SocketOp::NameSelf).map_or(Response::Continue, Response::Socket)
            }
            NetworkCall::SetOption => {
                return refuse_other("a multicast group, or a network device");
            }
            // Programs then connect as usual.
            NetworkCall::Pair | NetworkCall::SendMessage(_) => Response::Fail(Errno::EOPNOTSUPP),
            NetworkCall::Multiplexed => Response::Fail(Errno::ENOSYS),
        }
        .quietly()
    }

    fn name_sender(&self, call: NetworkCall, caller: &Caller) -> Option<SocketOp> {
        let mut server = self.table.server_of(caller)?;
        let (place, room) = match call {
            NetworkCall::ReceiveFrom => (caller.pointer(4), caller.words::<1>(5).ok()?[0]),
            // A `msghdr` starts with the pointer and its length.
            _ => match caller.words(1).ok()? {
                [place, room, _] if caller.is_32_bit => ((place as u32).into(), room),
                [low, high, room] => (u64::from(high as u32) << 32 | u64::from(low as u32), room),
            },
        };
        server.truncate(room.try_into().ok()?);
        (place != 0).then_some(SocketOp::NameSender(place, server))
    }

    /// A `bind` that continues is refused by Landlock, or on an older kernel made useless by a filter.
    fn decide_bind(&self, caller: &Caller) -> Option<Decision> {
        let (address, socket) = (address(caller, 1).ok()?, self.table.find(caller).ok()?);
        if !socket.kind.is_ip() || caller.has_own_network() {
            self.table.take(&socket);
            return None;
        }
        // Connections to this machine's other addresses are sent to loopback, so the server waits there.
        let moved = |mut at: SocketAddr| {
            if !at.ip().is_loopback()
                && !at.ip().is_unspecified()
                && own_addresses().contains(&at.ip())
            {
                at.set_ip(loopback_like(at.ip()));
            }
            at
        };
        // Encoding drops the last field of an IPv6 address, which names a device and would untie the socket.
        let address = sockets::decode(&address).map(moved).map_or(address, sockets::encode);
        Some(Response::Socket(SocketOp::Bind(socket, address)).quietly())
    }

    fn decide_send(&self, facts: &LiveFacts) -> Result<Option<Decision>, Unresolved> {
        let caller = facts.caller;
        let Ok(address) = address(caller, 4) else {
            return Ok(self.refuse_fast_open(caller, None));
        };
        if let Some(refusal) = self.refuse_fast_open(caller, sockets::decode(&address)) {
            return Ok(Some(refusal));
        }
        self.decide_datagram(address, Form::SendTo, facts)
    }

    /// `None` unless it is aimed at an IP address.
    fn decide_datagram(
        &self,
        address: Vec<u8>,
        form: Form,
        facts: &LiveFacts,
    ) -> Result<Option<Decision>, Unresolved> {
        let caller = facts.caller;
        let Some(to) = sockets::decode(&address) else { return Ok(None) };
        if caller.has_own_network() {
            return Ok(None);
        }
        let socket = self.table.find(caller)?;
        if !matches!(socket.kind, SocketKind::Udp { .. }) {
            return Ok(Some(Response::Continue.quietly()));
        }
        let send = |to| {
            Ok::<_, Unresolved>(
                Response::Socket(SocketOp::Send(socket, Datagram::read(to, form, caller)?))
                    .quietly(),
            )
        };
        Ok(Some(
            match on_loopback(to).map(|local| (local, self.listeners.is_own_udp(to.port(), facts)))
            {
                Some((local, Some(true))) => send(Some(local))?,
                _ if to.port() == DNS => {
                    Response::Socket(SocketOp::Resolve { socket, server: address, continues: true })
                        .quietly()
                }
                Some((_, None)) => send(None)?,
                _ => self.refuse_datagram(to),
            },
        ))
    }

    fn refuse_fast_open(&self, caller: &Caller, to: Option<SocketAddr>) -> Option<Decision> {
        (caller.int(3) & libc::MSG_FASTOPEN != 0).then(|| {
            let remote =
                to.filter(|to| !to.ip().to_canonical().is_loopback()).map(|to| self.named(to));
            let response = Response::Fail(Errno::EOPNOTSUPP);
            match remote.filter(|to| self.gate.judge(to).refusal().is_some()) {
                Some(to) => response.denying(Action::Connect, Target::Host(to), Rule::Network),
                None => response.quietly(),
            }
        })
    }

    fn refuse_datagram(&self, to: SocketAddr) -> Decision {
        let named = self.named(to);
        // QUIC is tried beside TCP, which is there to fall back on.
        let is_listed = self.gate.judge(&named).refusal().is_none();
        // In an audit a name has all its addresses, and C libraries connect to each only to sort them.
        if !to.ip().is_loopback()
            && (is_listed || self.gate.is_audit() && named.address().is_none())
        {
            return Response::Fail(Errno::EACCES).quietly();
        }
        refuse_other(&named.to_string())
    }

    fn decide_connect(&self, facts: &LiveFacts) -> Decided {
        let (address, socket) = (address(facts.caller, 1)?, self.table.find(facts.caller)?);
        let to = match (socket.kind, sockets::decode(&address)) {
            (SocketKind::Unix { .. }, _) if !self.table.is_resolver(&socket) => {
                return self.decide_unix(socket, address, facts);
            }
            (SocketKind::Tcp { .. } | SocketKind::Udp { .. }, Some(to))
                if !facts.caller.has_own_network() =>
            {
                to
            }
            (SocketKind::Tcp { .. } | SocketKind::Udp { .. }, Some(_)) => {
                return Err(Errno::ENETUNREACH.into());
            }
            (SocketKind::Tcp { .. }, None) => return Err(Errno::EAFNOSUPPORT.into()),
            (SocketKind::Udp { .. }, None) => {
                return Ok(Response::Socket(SocketOp::Renew(socket)).quietly());
            }
            // Netlink leads to the kernel anyway, and the others have nothing to be disconnected from.
            _ => return Ok(Response::Return(0).quietly()),
        };
        let to = SocketAddr::new(as_routed(to.ip()), to.port());
        let decision = match socket.kind {
            SocketKind::Udp { .. } if to.port() == DNS => {
                Response::Socket(SocketOp::Resolve { socket, server: address, continues: false })
                    .quietly()
            }
            SocketKind::Udp { .. } => self.decide_udp(socket, to, facts),
            _ => self.decide_tcp(socket, to, facts),
        };
        if !matches!(decision.response, Response::Socket(_)) {
            self.table.take(&socket);
        }
        Ok(decision)
    }

    /// C libraries connect a UDP socket to each address of a name, only to sort them.
    fn decide_udp(&self, socket: TrackedSocket, to: SocketAddr, facts: &LiveFacts) -> Decision {
        let Some(local) = on_loopback(to) else {
            return if to.port() == 0 {
                Response::Fail(Errno::ENETUNREACH).quietly()
            } else {
                self.refuse_datagram(to)
            };
        };
        match self.listeners.is_own_udp(to.port(), facts) {
            None => direct(socket, local),
            Some(true) if self.features.udp || self.gate.is_audit() => direct(socket, local),
            // It would go on to `write`, which is never supervised.
            Some(true) => refuse_other(CONNECTED_UDP),
            Some(false) => self.refuse_datagram(to),
        }
    }

    fn decide_tcp(&self, socket: TrackedSocket, to: SocketAddr, facts: &LiveFacts) -> Decision {
        let relay = |route| Response::Socket(SocketOp::Relay(socket, route)).quietly();
        let made_up = self.names.made_up_for(to.ip());
        let is_loopback = to.ip().is_loopback();
        let is_local = is_loopback || made_up.is_none() && own_addresses().contains(&to.ip());
        // A socket that is tied to loopback is reached only there.
        let local =
            if is_loopback { to } else { SocketAddr::new(loopback_like(to.ip()), to.port()) };
        let is_own = is_local.then(|| self.listeners.is_own(local, facts)).flatten();
        if is_own == Some(true) {
            return direct(socket, local);
        }
        let (port, address) = (to.port(), Endpoint::at(to.ip(), to.port()));
        let mut names: Vec<_> = made_up
            .clone()
            .into_iter()
            .chain(self.names.of_real(to.ip()))
            .map(|host| Endpoint::new(host, port))
            .collect();
        if made_up.is_none() {
            names.insert(if is_loopback { 0 } else { names.len() }, address);
        }
        let network = &self.gate.network;
        if !network.is_off && names.iter().any(|name| network.proxies.includes(name)) {
            return relay(Route::Proxy);
        }
        let is_listed = |name: &&Endpoint| matches!(self.gate.judge(name), Verdict::ListedHost { is_exact, .. } if is_exact || !is_local);
        let name = match names.iter().find(is_listed) {
            Some(listed) => listed.clone(),
            None if port == DNS && made_up.is_none() => {
                return Response::Socket(SocketOp::ResolveOverTcp(socket)).quietly();
            }
            None if is_loopback && is_own.is_none() => {
                return Response::Fail(Errno::ECONNREFUSED).quietly();
            }
            None if self.gate.admits(&names[0]) => names.swap_remove(0),
            None => {
                let target = Target::Host(names.swap_remove(0));
                return Response::Fail(Errno::EACCES).denying(
                    Action::Connect,
                    target,
                    Rule::Network,
                );
            }
        };
        if is_loopback { direct(socket, to) } else { relay(Route::To(name)) }
    }

    fn decide_unix(&self, socket: TrackedSocket, address: Vec<u8>, facts: &LiveFacts) -> Decided {
        let (judge, caller) = (facts.judge, facts.caller);
        let Some(name) = decode::unix_name(&address, true) else {
            let disconnects = sockets::family_of(&address) == Some(libc::AF_UNSPEC);
            return Ok(if disconnects {
                Response::Socket(SocketOp::Connect(socket, address))
            } else {
                Response::Fail(Errno::EINVAL)
            }
            .quietly());
        };
        let request =
            resolve::resolve(CallRequest::Connect(Ok(name)), caller, judge.has_seen_chroot());
        let CallRequest::Connect(path) = request else { return Err(Errno::EINVAL.into()) };
        let resolves_names = |path: &PathBuf| {
            self.gate.network.resolver_sockets.iter().any(|at| path.starts_with(at))
        };
        // The C library then falls back on DNS, where the names can be seen.
        if path.as_ref().is_ok_and(resolves_names) {
            return Ok(Response::Withhold(Errno::EACCES).quietly());
        }
        let decision = judge.decide(CallRequest::Connect(path.clone()), caller);
        if self.features.guards_connections() || decision.response != Response::Continue {
            return Ok(decision);
        }
        let response = match path? {
            _ if decision.denial.is_some() => Response::Fail(Errno::EACCES),
            name if is_abstract(&name) => Response::Socket(SocketOp::Connect(socket, address)),
            path => Response::Socket(SocketOp::ConnectToFile(socket, path)),
        };
        Ok(Decision { response, ..decision })
    }

    /// An address by the name that the command knows it by.
    fn named(&self, to: SocketAddr) -> Endpoint {
        let (ip, port) = (to.ip().to_canonical(), to.port());
        let in_file =
            || if ip.is_loopback() { None } else { self.names.of_real(ip).into_iter().next() };
        self.names
            .made_up_for(ip)
            .or_else(in_file)
            .map_or(Endpoint::at(ip, port), |host| Endpoint::new(host, port))
    }
}

fn decide_socket(caller: &Caller) -> Decision {
    const FLAGS: i32 = libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK;
    let (domain, flags) = (caller.int(0), caller.int(1) & FLAGS);
    let (is_ip, is_v6) =
        ([libc::AF_INET, libc::AF_INET6].contains(&domain), domain == libc::AF_INET6);
    let kind = match (caller.int(1) & !FLAGS, caller.int(2)) {
        // There it reaches nothing. Its arguments are in registers, so they cannot change.
        _ if (is_ip || domain == libc::AF_UNIX) && caller.has_own_network() => {
            return Response::Continue.quietly();
        }
        (kind, _) if domain == libc::AF_UNIX => SocketKind::Unix { kind },
        (libc::SOCK_STREAM, 0 | libc::IPPROTO_TCP) if is_ip => SocketKind::Tcp { is_v6 },
        (libc::SOCK_DGRAM, 0 | libc::IPPROTO_UDP) if is_ip => SocketKind::Udp { is_v6 },
        // Programs then use plain TCP.
        (_, libc::IPPROTO_MPTCP) if is_ip => {
            return Response::Fail(Errno::EPROTONOSUPPORT).quietly();
        }
        _ => return refuse_other("a socket that is neither TCP nor UDP"),
    };
    Response::Socket(SocketOp::Create { kind, flags }).quietly()
}

fn refuse_other(what: &str) -> Decision {
    Response::Fail(Errno::EACCES).denying(
        Action::Connect,
        Target::Other(what.to_owned()),
        Rule::Network,
    )
}

/// For an address on loopback.
fn direct(socket: TrackedSocket, to: SocketAddr) -> Decision {
    Response::Socket(SocketOp::Connect(socket, socket.kind.encode(to))).quietly()
}

/// `None` for another machine's address. The command's sockets are reached only on loopback.
fn on_loopback(to: SocketAddr) -> Option<SocketAddr> {
    match as_routed(to.ip()) {
        address if address.is_loopback() => Some((address, to.port()).into()),
        address => {
            own_addresses().contains(&address).then(|| (loopback_like(address), to.port()).into())
        }
    }
}

/// The kernel takes "any address" for loopback.
fn as_routed(address: IpAddr) -> IpAddr {
    let address = address.to_canonical();
    if address.is_unspecified() { loopback_like(address) } else { address }
}

fn loopback_like(address: IpAddr) -> IpAddr {
    if address.is_ipv6() { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() }
}

/// The address in an argument, whose length is in the next.
fn address(caller: &Caller, argument: usize) -> Result<Vec<u8>, Unresolved> {
    let length = usize::try_from(caller.int(argument + 1)).ok();
    let mut bytes = vec![
        0;
        length
            .filter(|&length| length <= size_of::<libc::sockaddr_storage>())
            .ok_or(Errno::EINVAL)?
    ];
    caller.read(argument, &mut bytes).map(|()| bytes)
}
