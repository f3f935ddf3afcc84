//! Copies bytes both ways between two connections.
//!
//! It peeks, writes, and then discards only what was written. So data waits in the kernel, and all
//! connections can share a few buffers.

use std::io::{self, ErrorKind, Write};
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::sync::{Mutex, PoisonError};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::sys::net;

const BUFFER_SIZE: usize = 256 * 1024;

static BUFFERS: [Mutex<Vec<u8>>; 4] = [const { Mutex::new(Vec::new()) }; 4];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    AwaitsData,
    AwaitsRoom,
    Ended,
}

/// Returns when both directions have ended. `uploaded` hears of each step towards the host.
pub fn run(client: &TcpStream, host: &TcpStream, mut uploaded: impl FnMut(Flow)) -> io::Result<()> {
    for end in [client, host] {
        end.set_nonblocking(true)?;
        end.set_nodelay(true)?;
    }
    let mut ways = vec![(client, host, Flow::AwaitsData), (host, client, Flow::AwaitsData)];
    while !ways.is_empty() {
        let awaited = ways.iter().map(|&(from, to, flow)| match flow {
            Flow::AwaitsRoom => PollFd::new(to.as_fd(), PollFlags::POLLOUT),
            _ => PollFd::new(from.as_fd(), PollFlags::POLLIN),
        });
        let mut polled: Vec<_> = awaited.collect();
        match poll(&mut polled, PollTimeout::NONE) {
            Err(nix::Error::EINTR) => continue,
            result => result?,
        };
        for ((from, to, flow), _) in
            ways.iter_mut().zip(polled).filter(|(_, at)| at.any() != Some(false))
        {
            *flow = step(from, to)?;
            if std::ptr::eq(*from, client) {
                uploaded(*flow);
            }
        }
        ways.retain(|(.., flow)| *flow != Flow::Ended);
    }
    Ok(())
}

fn step(from: &TcpStream, mut to: &TcpStream) -> io::Result<Flow> {
    let shared = &BUFFERS[from.as_raw_fd() as usize / 2 % BUFFERS.len()];
    let mut buffer = shared.lock().unwrap_or_else(PoisonError::into_inner);
    buffer.resize(BUFFER_SIZE, 0);
    let waiting = match from.peek(&mut buffer) {
        Ok(0) => {
            let _ = to.shutdown(Shutdown::Write);
            return Ok(Flow::Ended);
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(Flow::AwaitsData),
        peeked => peeked?,
    };
    match to.write(&buffer[..waiting]) {
        Ok(written) => {
            net::discard(from, &mut buffer[..written])?;
            Ok(if written < waiting { Flow::AwaitsRoom } else { Flow::AwaitsData })
        }
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(Flow::AwaitsRoom),
        // `to` has hung up. End only this direction, since what `to` sent earlier still has to be passed on.
        Err(_) => Ok(Flow::Ended),
    }
}
