//! The process that the user started. To its caller it looks like the command.

use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::unistd::{Pid, getpid};

use super::message::Message;
use super::os::{descriptors, process, signals};
use super::{Fence, leftovers};
use crate::error::{Error, Result};
use crate::report::Exit;

pub fn run<F: Fence>(keeper: Pid, link: &UnixStream) -> Result<i32> {
    if getpid() == Pid::from_raw(1) {
        signals::reap_automatically();
    }
    signals::forward_all_to(link.as_fd());
    let has_news = || descriptors::wait_readable([link.as_fd()], Some(Duration::ZERO)) == [true];
    loop {
        match Message::receive(link) {
            Some(Message::Stopped(signal)) => signals::stop_unless(signal, has_news),
            Some(Message::Continued) => {}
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
