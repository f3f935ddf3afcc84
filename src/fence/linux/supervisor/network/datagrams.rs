//! UDP between the command's own sockets. Those cannot name a destination themselves, so the supervisor
//! copies each datagram, checks where it goes, and sends it from the same port.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, SockaddrStorage, sendto, setsockopt, sockopt};

use super::table::SocketKind;
use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::linux::supervisor::request::Unresolved;
use crate::sys::linux::sockets;

const LONGEST: usize = 65_527;
const MOST_PIECES: u64 = 1024;
/// Where `mmsghdr` has the length that was sent.
const SENT_LENGTH_AT: u64 = 56;

/// How a call gives its data.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    SendTo,
    Message,
    /// Only the first is sent, and the caller is told so.
    Messages,
}

#[derive(Debug, PartialEq)]
pub struct Datagram {
    /// `None` if nobody listens there, so that it is lost as it would be without the fence.
    pub to: Option<SocketAddr>,
    pub bytes: Vec<u8>,
    /// For `sendmmsg`: where the caller wants the length.
    pub length_at: Option<u64>,
}

/// The address of a `msghdr`, if it has one.
pub fn address_in_message(caller: &Caller) -> Option<Vec<u8>> {
    let [place, length, ..] = header(caller).ok()?;
    let mut address = vec![0; (length as u32 as usize).min(size_of::<libc::sockaddr_storage>())];
    (place != 0 && caller.read_at(place, &mut address).is_ok()).then_some(address)
}

/// The address and its length, and the pieces and their number.
fn header(caller: &Caller) -> Result<[u64; 4], Unresolved> {
    numbers_at(caller.pointer(1), caller)
}

/// Pointers and sizes, which are narrower in a 32-bit program.
fn numbers_at<const N: usize>(place: u64, caller: &Caller) -> Result<[u64; N], Unresolved> {
    if caller.is_32_bit {
        let mut numbers = [[0; 4]; N];
        caller.read_at(place, numbers.as_flattened_mut())?;
        return Ok(numbers.map(|bytes| u32::from_ne_bytes(bytes).into()));
    }
    let mut numbers = [[0; 8]; N];
    caller.read_at(place, numbers.as_flattened_mut())?;
    Ok(numbers.map(u64::from_ne_bytes))
}

impl Datagram {
    pub fn read(to: Option<SocketAddr>, form: Form, caller: &Caller) -> Result<Self, Unresolved> {
        let mut pieces = vec![[caller.pointer(1), caller.pointer(2)]];
        let narrowing = if caller.is_32_bit { 2 } else { 1 };
        if form != Form::SendTo {
            let [.., list, count] = header(caller)?;
            let piece = |index: u64| numbers_at(list.wrapping_add(index * 16 / narrowing), caller);
            pieces = (0..count.min(MOST_PIECES)).map(piece).collect::<Result<_, _>>()?;
        }
        let mut bytes = Vec::new();
        for [place, length] in pieces.into_iter().filter(|&[_, length]| length > 0) {
            let start = bytes.len();
            if length > (LONGEST - start) as u64 {
                return Err(Errno::EMSGSIZE.into());
            }
            bytes.resize(start + length as usize, 0);
            caller.read_at(place, &mut bytes[start..])?;
        }
        let length_at = (form == Form::Messages)
            .then(|| caller.pointer(1).wrapping_add(SENT_LENGTH_AT / narrowing));
        Ok(Self { to, bytes, length_at })
    }

    /// `socket` is the supervisor's copy of the caller's. Returns the call's result.
    pub fn send(&self, socket: &OwnedFd, kind: SocketKind, caller: &Caller) -> nix::Result<i64> {
        if sockets::name_of(socket.as_fd())?.port() == 0 {
            let any: IpAddr = if kind.is_v6() {
                Ipv6Addr::UNSPECIFIED.into()
            } else {
                Ipv4Addr::UNSPECIFIED.into()
            };
            sockets::bind(socket.as_fd(), &sockets::encode((any, 0).into()))?;
        }
        if let Some(to) = self.to.and_then(|to| sockets::decode(&kind.encode(to))) {
            let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_NOSIGNAL;
            let send = |from: &OwnedFd| {
                sendto(from.as_raw_fd(), &self.bytes, &SockaddrStorage::from(to), flags)
            };
            match send(socket) {
                Err(Errno::EPIPE) => send(&twin_of(socket, kind)?),
                sent => sent,
            }?;
        }
        match self.length_at {
            Some(place) => {
                caller.write(place, &(self.bytes.len() as u32).to_ne_bytes()).map(|()| 1)
            }
            None => Ok(self.bytes.len() as i64),
        }
    }
}

/// A socket at the same address, for one that has been shut down for sending. Replies go to the
/// original, which the kernel prefers because it is tied to a device.
fn twin_of(socket: &OwnedFd, kind: SocketKind) -> nix::Result<OwnedFd> {
    let domain = if kind.is_v6() { libc::AF_INET6 } else { libc::AF_INET };
    let twin = sockets::create(domain, libc::SOCK_DGRAM, 0)?;
    let was_shared = nix::sys::socket::getsockopt(socket, sockopt::ReuseAddr)?;
    setsockopt(&twin, sockopt::ReuseAddr, &true)?;
    setsockopt(socket, sockopt::ReuseAddr, &true)?;
    let bound = sockets::bind(twin.as_fd(), &sockets::encode(sockets::name_of(socket.as_fd())?));
    setsockopt(socket, sockopt::ReuseAddr, &was_shared)?;
    bound.map(|()| twin)
}
