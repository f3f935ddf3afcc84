//! The process that the user started. To its caller it looks like the command.

use std::io::Write;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::unistd::{Pid, getpid};

use super::message::Message;
use super::os::signals::Forwarded;
use super::os::{process, signals};
use super::{Fence, leftovers};
use crate::error::{Error, Result};
use crate::report::Exit;

pub fn run<F: Fence>(keeper: Pid, mut link: &UnixStream) -> Result<i32> {
    if getpid() == Pid::from_raw(1) {
        signals::reap_automatically();
    }
    signals::forward_all_to(keeper, link.as_fd());
    let mut overtaking = None;
    loop {
        match overtaking.take().unwrap_or_else(|| Message::receive(link)) {
            // A shell may have continued the job since, and must not see it stop again.
            Some(Message::Stopped(signal)) => signals::stop_unless(signal, || {
                let _ = link.write_all(&[Forwarded::MAY_STOP as u8, 0]);
                let answer = Message::receive(link);
                overtaking = Some(answer);
                !matches!(answer, Some(Message::StillStopped))
            }),
            Some(Message::StillStopped) => {}
            Some(Message::Continued) => drop(link.write_all(&[Forwarded::AWAKE as u8, 0])),
            Some(Message::Finished { exit, keeper_stays }) => {
                if !keeper_stays {
                    // Waiting passes the tree's CPU time on to `time`.
                    process::wait_for(keeper);
                }
                return Ok(match exit {
                    Exit::Code(code) => code,
                    Exit::Signal(signal) => signals::die_of(signal),
                });
            }
            None => {
                process::wait_for(keeper);
                leftovers::end::<F>(Duration::ZERO, |pause| {
                    std::thread::sleep(pause);
                    F::processes().is_empty()
                });
                return Err(Error::new(
                    "the supervising process was killed, so the command was ended",
                ));
            }
        }
    }
}
