//! Socket calls for the relay.

use std::io;
use std::net::{IpAddr, TcpStream};
use std::os::fd::{AsFd, AsRawFd};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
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

/// Waits until nothing is left in the send queue, or the other end has gone.
pub fn await_sent(stream: &TcpStream) {
    const TCP_NOTSENT_LOWAT: i32 = if cfg!(target_os = "linux") { 25 } else { 0x201 };
    let (level, size) = (&1 as *const i32, size_of::<i32>() as _);
    // SAFETY: the kernel only reads the integer, which lives for ever.
    unsafe {
        libc::setsockopt(
            stream.as_raw_fd(),
            libc::IPPROTO_TCP,
            TCP_NOTSENT_LOWAT,
            level.cast(),
            size,
        )
    };
    let _ = poll(&mut [PollFd::new(stream.as_fd(), PollFlags::POLLOUT)], PollTimeout::NONE);
}
