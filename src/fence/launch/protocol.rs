//! What the launcher and the monitor say to each other, over a socket pair.
//!
//! # Stops and continues
//!
//! A shell watches only the launcher, so the launcher has to stop when the command does, and run
//! when it runs. Only the monitor, as the command's parent, learns of either.
//!
//! 1. The command stops, and the monitor sends `Stopped`.
//! 2. That news may be old: the shell can have continued the job since. So the launcher makes the
//!    stop signal pending, and asks `MayStop`. The monitor answers `StillStopped`, unless it has
//!    sent a later message, which then serves as the answer.
//! 3. The launcher stops. A SIGCONT that came after step 2 began cancels the pending signal.
//! 4. Usually the shell continues the whole group, and the launcher passes its SIGCONT on.
//! 5. If the command alone is continued or killed, the monitor sends `Continued`, and expects
//!    `Awake`. Until that comes it sends the launcher a SIGCONT every 0.1 seconds, because the
//!    launcher may have stopped just after the first one.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::sys::process::Exit;

#[derive(Clone, Copy)]
pub enum ToLauncher {
    /// The timeout that the flags and files have settled on. Its milliseconds follow the message's three bytes.
    Timeout(Duration),
    /// The command is running, and the monitor now acts on signals and on the timeout.
    Started,
    Stopped(i32),
    StillStopped,
    Continued,
    /// The command has ended with this result, and the observers are finishing.
    Ended(Exit),
    /// The run is over. A monitor that stays for the leftovers must not be waited for.
    Finished {
        exit: Exit,
        monitor_stays: bool,
    },
}

#[derive(Clone, Copy)]
pub enum ToMonitor {
    /// Written by the launcher's signal handler. The terminal signals the whole foreground group.
    Signal {
        signal: i32,
        from_terminal: bool,
    },
    MayStop,
    Awake,
}

const AWAKE: u8 = 0;
const MAY_STOP: u8 = 255;

impl ToLauncher {
    /// A launcher that has gone is noticed when reading, so failures are dropped.
    pub fn send(self, launcher: &UnixStream) {
        let (kind, exit) = match self {
            Self::Timeout(timeout) => {
                let millis = u64::try_from(timeout.as_millis()).unwrap_or(u64::MAX);
                return write(launcher, &[&[b'D', 0, 0], &millis.to_le_bytes()[..]].concat());
            }
            Self::Started => (b'B', Exit::Code(0)),
            Self::Stopped(signal) => (b'T', Exit::Signal(signal)),
            Self::StillStopped => (b'Y', Exit::Code(0)),
            Self::Continued => (b'C', Exit::Code(0)),
            Self::Ended(exit) => (b'E', exit),
            Self::Finished { exit, monitor_stays } => {
                (if monitor_stays { b'S' } else { b'F' }, exit)
            }
        };
        let (Exit::Code(number) | Exit::Signal(number)) = exit;
        write(launcher, &[kind, number as u8, matches!(exit, Exit::Signal(_)).into()]);
    }

    /// `None` once the monitor has gone.
    pub fn receive(mut monitor: &UnixStream) -> Option<Self> {
        let mut bytes = [0; 3];
        monitor.read_exact(&mut bytes).ok()?;
        let [kind, number, is_signal] = bytes;
        let exit = if is_signal == 0 { Exit::Code } else { Exit::Signal }(number.into());
        Some(match kind {
            b'D' => {
                let mut millis = [0; 8];
                monitor.read_exact(&mut millis).ok()?;
                Self::Timeout(Duration::from_millis(u64::from_le_bytes(millis)))
            }
            b'B' => Self::Started,
            b'T' => Self::Stopped(number.into()),
            b'Y' => Self::StillStopped,
            b'C' => Self::Continued,
            b'E' => Self::Ended(exit),
            _ => Self::Finished { exit, monitor_stays: kind == b'S' },
        })
    }
}

impl ToMonitor {
    pub fn send(self, monitor: &UnixStream) {
        write(
            monitor,
            &match self {
                Self::Signal { signal, from_terminal } => [signal as u8, from_terminal.into()],
                Self::MayStop => [MAY_STOP, 0],
                Self::Awake => [AWAKE, 0],
            },
        );
    }

    /// `None` once the launcher has gone.
    pub fn receive(mut launcher: &UnixStream) -> Option<Self> {
        let mut bytes = [0; 2];
        launcher.read_exact(&mut bytes).ok()?;
        Some(match bytes {
            [AWAKE, _] => Self::Awake,
            [MAY_STOP, _] => Self::MayStop,
            [signal, mark] => Self::Signal { signal: signal.into(), from_terminal: mark != 0 },
        })
    }
}

/// Uses `write`, since Codex's sandbox refuses the standard library's `send`. SIGPIPE is blocked or ignored.
fn write(link: &UnixStream, message: &[u8]) {
    while nix::unistd::write(link, message) == Err(nix::Error::EINTR) {}
}
