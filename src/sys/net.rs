//! Socket calls for the relay.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::AsRawFd;

use nix::sys::socket::{MsgFlags, recv, setsockopt, sockopt};

/// The addresses of this machine's interfaces.
pub fn own_addresses() -> Vec<IpAddr> {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let addresses = interfaces.filter_map(|interface| interface.address);
    addresses
        .filter_map(|at| {
            at.as_sockaddr_in()
                .map(|at| at.ip().into())
                .or(at.as_sockaddr_in6().map(|at| at.ip().into()))
        })
        .collect()
}

/// Keeps glibc to the two name services that it has built in. A static program cannot load others.
pub fn prepare_resolver() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    {
        unsafe extern "C" {
            fn __nss_configure_lookup(
                database: *const libc::c_char,
                services: *const libc::c_char,
            ) -> libc::c_int;
        }
        static ONCE: std::sync::Once = std::sync::Once::new();
        ONCE.call_once(|| {
            // SAFETY: both are C strings that live for ever, and `ONCE` holds back every lookup meanwhile.
            unsafe { __nss_configure_lookup(c"hosts".as_ptr(), c"files dns".as_ptr()) };
        });
    }
}

pub fn reset_on_close(stream: &TcpStream, resets: bool) {
    let _ =
        setsockopt(stream, sockopt::Linger, &libc::linger { l_onoff: resets.into(), l_linger: 0 });
}

/// Drops as many waiting bytes as `scratch` holds. Linux does that without copying them.
pub fn discard(stream: &TcpStream, mut scratch: &mut [u8]) -> io::Result<()> {
    let flags = if cfg!(target_os = "linux") { MsgFlags::MSG_TRUNC } else { MsgFlags::empty() };
    while !scratch.is_empty() {
        match recv(stream.as_raw_fd(), scratch, flags)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => scratch = scratch.get_mut(length..).unwrap_or_default(),
        }
    }
    Ok(())
}
