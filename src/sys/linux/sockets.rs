//! Socket calls that the supervisor makes for the command, with the kernel's own numbers and bytes.

use std::ffi::CString;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::sys::socket::{MsgFlags, recv, send};

/// Loopback has this number in every network namespace.
const LOOPBACK: i32 = 1;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const TCP_LISTEN: &str = "0A";

pub fn create(domain: i32, kind: i32, protocol: i32) -> nix::Result<OwnedFd> {
    // SAFETY: the call takes no pointer.
    let fd = Errno::result(unsafe { libc::socket(domain, kind | libc::SOCK_CLOEXEC, protocol) })?;
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn connect(socket: BorrowedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies no more than the slice's length.
    Errno::result(unsafe {
        libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _)
    })
    .map(drop)
}

pub fn bind(socket: BorrowedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies no more than the slice's length.
    Errno::result(unsafe {
        libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as _)
    })
    .map(drop)
}

/// An IP address as the kernel takes it.
pub fn encode(address: SocketAddr) -> Vec<u8> {
    let port = address.port().to_be_bytes();
    match address.ip() {
        IpAddr::V4(ip) => {
            [&(libc::AF_INET as u16).to_ne_bytes()[..], &port, &ip.octets(), &[0; 8]].concat()
        }
        IpAddr::V6(ip) => {
            [&(libc::AF_INET6 as u16).to_ne_bytes()[..], &port, &[0; 4], &ip.octets(), &[0; 4]]
                .concat()
        }
    }
}

/// The address that an IP socket is bound to.
pub fn name_of(socket: BorrowedFd) -> nix::Result<SocketAddr> {
    let name: nix::sys::socket::SockaddrStorage =
        nix::sys::socket::getsockname(socket.as_raw_fd())?;
    let narrow = name.as_sockaddr_in().map(|at| SocketAddr::from(*at));
    narrow.or(name.as_sockaddr_in6().map(|at| SocketAddr::from(*at))).ok_or(Errno::EAFNOSUPPORT)
}

pub fn family_of(address: &[u8]) -> Option<i32> {
    Some(u16::from_ne_bytes(*address.first_chunk()?).into())
}

pub fn decode(address: &[u8]) -> Option<SocketAddr> {
    let ip: IpAddr = match family_of(address)? {
        libc::AF_INET => (*address.get(4..)?.first_chunk::<4>()?).into(),
        libc::AF_INET6 => (*address.get(8..)?.first_chunk::<16>()?).into(),
        _ => return None,
    };
    Some((ip, u16::from_be_bytes(*address.get(2..)?.first_chunk()?)).into())
}

/// Without CAP_NET_RAW, a socket that is tied to a device cannot be tied to another.
pub fn tie_to_loopback(socket: BorrowedFd) -> nix::Result<()> {
    set_option(socket, libc::SO_BINDTOIFINDEX, &LOOPBACK)
}

/// Has the socket drop every packet that did not come over loopback, even if it is untied.
pub fn filter_to_loopback(socket: BorrowedFd) -> nix::Result<()> {
    let step = |code: u32, k: u32, jf| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut program = [
        step(
            libc::BPF_LD | libc::BPF_W | libc::BPF_ABS,
            (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32,
            0,
        ),
        step(libc::BPF_JMP | libc::BPF_JEQ, LOOPBACK as u32, 1),
        step(libc::BPF_RET, u32::MAX, 0),
        step(libc::BPF_RET, 0, 0),
    ];
    let header = libc::sock_fprog { len: program.len() as u16, filter: program.as_mut_ptr() };
    set_option(socket, libc::SO_ATTACH_FILTER, &header)?;
    set_option(socket, libc::SO_LOCK_FILTER, &1)
}

fn set_option<T>(socket: BorrowedFd, name: i32, value: &T) -> nix::Result<()> {
    let (value, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as _);
    // SAFETY: the kernel only reads: `size` bytes of `value`, and what the caller's value points to.
    Errno::result(unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, name, value, size)
    })
    .map(drop)
}

/// Such as `TCP`, `UDPv6` or `UNIX-STREAM`, for a link in /proc/PID/fd.
pub fn protocol_at(link: &str) -> nix::Result<String> {
    let (link, mut name) = (CString::new(link).map_err(|_| Errno::EINVAL)?, [0u8; 32]);
    // SAFETY: both strings end in NUL, and the kernel writes no more than the buffer's length.
    Errno::result(unsafe {
        libc::getxattr(
            link.as_ptr(),
            c"system.sockprotoname".as_ptr(),
            name.as_mut_ptr().cast(),
            name.len(),
        )
    })?;
    Ok(String::from_utf8_lossy(&name).trim_end_matches('\0').to_owned())
}

/// Asks the kernel's sock_diag for the inode of the listener that a connection over loopback would
/// reach. A kernel without that module answers as if there were none.
pub fn ask_for_listener(diag: BorrowedFd, at: SocketAddr) -> Option<u64> {
    let (family, ip) = match at.ip() {
        IpAddr::V4(ip) => (libc::AF_INET, ip.octets().to_vec()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    // A `nlmsghdr`, and then an `inet_diag_req_v2` with no remote end and no cookie.
    let mut request = [0; 72];
    let fields: [(usize, &[u8]); 8] = [
        (0, &72u32.to_ne_bytes()),
        (4, &SOCK_DIAG_BY_FAMILY.to_ne_bytes()),
        (6, &(libc::NLM_F_REQUEST as u16).to_ne_bytes()),
        (16, &[family as u8, libc::IPPROTO_TCP as u8]),
        (24, &at.port().to_be_bytes()),
        (28, &ip),
        (60, &LOOPBACK.to_ne_bytes()),
        (64, &[0xff; 8]),
    ];
    fields
        .iter()
        .for_each(|(start, bytes)| request[*start..][..bytes.len()].copy_from_slice(bytes));
    send(diag.as_raw_fd(), &request, MsgFlags::empty()).ok()?;
    // A `nlmsghdr`, and then an `inet_diag_msg`, which ends in the inode.
    let mut answer = [0; 88];
    let length = recv(diag.as_raw_fd(), &mut answer, MsgFlags::MSG_DONTWAIT).ok()?;
    let inode = u32::from_ne_bytes(*answer.last_chunk()?);
    (length == answer.len() && answer[4..6] == SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        .then_some(inode.into())
}

/// The inodes of the sockets that wait at this port, on any address. `table` is `tcp` or `udp`.
pub fn listed_at(table: &str, port: u16) -> Vec<u64> {
    let (ending, mut inodes) = (format!(":{port:04X}"), Vec::new());
    for file in ["", "6"].map(|family| File::open(format!("/proc/self/net/{table}{family}"))) {
        for row in file
            .into_iter()
            .flat_map(|file| BufReader::new(file).lines().skip(1).map_while(Result::ok))
        {
            match row.split_whitespace().collect::<Vec<_>>()[..] {
                // Listeners come first, and the rest can be very long.
                [_, _, _, state, ..] if table == "tcp" && state != TCP_LISTEN => break,
                [_, local, _, _, _, _, _, _, _, inode, ..] if local.ends_with(&ending) => {
                    inodes.extend(inode.parse::<u64>().ok());
                }
                _ => {}
            }
        }
    }
    inodes
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn both_ways_of_finding_a_listener_agree() {
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let (at, inode) =
            (listener.local_addr().unwrap(), nix::sys::stat::fstat(&listener).unwrap().st_ino);
        assert_eq!(decode(&encode(at)), Some(at));
        assert!(listed_at("tcp", at.port()).contains(&inode));
        let diag = create(libc::AF_NETLINK, libc::SOCK_DGRAM, libc::NETLINK_SOCK_DIAG);
        let asked = diag.ok().and_then(|diag| ask_for_listener(diag.as_fd(), at));
        assert!(asked.is_none_or(|found| found == inode));
    }
}
