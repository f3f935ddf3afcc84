//! What the keeper tells the front.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use crate::report::Exit;

#[derive(Clone, Copy)]
pub enum Message {
    /// The front asks `Forwarded::MAY_STOP` before it follows.
    Stopped(i32),
    /// The answer, unless a later message has already been sent.
    StillStopped,
    Continued,
    /// The run is over. A keeper that stays for the leftovers must not be waited for.
    Finished {
        exit: Exit,
        keeper_stays: bool,
    },
}

impl Message {
    /// A front that has gone is noticed when reading, so failures are dropped.
    pub fn send(self, mut front: &UnixStream) {
        let (kind, number, stays) = match self {
            Self::Stopped(signal) => (b'T', signal, false),
            Self::StillStopped => (b'Y', 0, false),
            Self::Continued => (b'C', 0, false),
            Self::Finished { exit: Exit::Code(code), keeper_stays } => (b'X', code, keeper_stays),
            Self::Finished { exit: Exit::Signal(signal), keeper_stays } => {
                (b'S', signal, keeper_stays)
            }
        };
        let _ = front.write_all(&[kind, number as u8, stays.into()]);
    }

    /// `None` once the keeper has gone.
    pub fn receive(mut keeper: &UnixStream) -> Option<Self> {
        let mut bytes = [0; 3];
        keeper.read_exact(&mut bytes).ok()?;
        let (number, keeper_stays) = (bytes[1].into(), bytes[2] != 0);
        Some(match bytes[0] {
            b'T' => Self::Stopped(number),
            b'Y' => Self::StillStopped,
            b'C' => Self::Continued,
            b'X' => Self::Finished { exit: Exit::Code(number), keeper_stays },
            _ => Self::Finished { exit: Exit::Signal(number), keeper_stays },
        })
    }
}
