//! Connects a socket of the command's to the relay.

use super::table::SocketKind;
use crate::sys::descriptors::wait_readable;
use crate::sys::linux::sockets;
use nix::errno::Errno;
use nix::sys::socket::{SockaddrStorage, getsockname};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

/// The relay's listener. Only a connection that the supervisor has just made is taken from it.
#[derive(Default)]
pub struct RelayListener(Mutex<Option<TcpListener>>);

impl RelayListener {
    /// Connects the socket to the relay. Returns the relay's end, and the caller's result.
    pub fn enter(
        &self,
        socket: &OwnedFd,
        kind: SocketKind,
    ) -> nix::Result<(TcpStream, nix::Result<()>)> {
        let errno = |error: std::io::Error| Errno::try_from(error).unwrap_or(Errno::EIO);
        let mut listener = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let listener = match &mut *listener {
            Some(listener) => listener,
            none => none.insert(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(errno)?),
        };
        let accept = |patience| {
            (wait_readable([listener.as_fd()], Some(patience)) == [true])
                .then(|| listener.accept().ok())
                .flatten()
        };
        // Strangers must not fill the queue.
        while accept(Duration::ZERO).is_some() {}
        let result =
            sockets::connect(socket.as_fd(), &kind.encode(listener.local_addr().map_err(errno)?));
        result.or_else(|errno| if errno == Errno::EINPROGRESS { Ok(()) } else { Err(errno) })?;
        let name = getsockname::<SockaddrStorage>(socket.as_raw_fd())?;
        let port = name
            .as_sockaddr_in()
            .map(|at| at.port())
            .or(name.as_sockaddr_in6().map(|at| at.port()));
        let address = name
            .as_sockaddr_in()
            .map(|at| at.ip())
            .or_else(|| name.as_sockaddr_in6()?.ip().to_ipv4_mapped());
        let ours = address.zip(port).map(Into::into);
        loop {
            match accept(Duration::from_secs(2)).ok_or(Errno::ETIMEDOUT)? {
                (client, from) if Some(from) == ours => return Ok((client, result)),
                _ => {}
            }
        }
    }
}
