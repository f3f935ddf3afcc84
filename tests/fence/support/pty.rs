//! Drives a program on a real pseudo-terminal.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Instant;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::pty::{Winsize, openpty};

use super::{PATIENCE, Victim, World};

pub struct Terminal {
    master: File,
    unread: String,
    pub leader: Victim,
}

impl Terminal {
    /// Starts `command` as the leader of a new session.
    pub fn start(mut command: Command) -> Self {
        let pty = openpty(&size(24, 80), None).unwrap();
        for end in [&pty.master, &pty.slave] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
        }
        let end = || pty.slave.try_clone().unwrap();
        command.stdin(end()).stdout(end()).stderr(end()).env("TERM", "vt100");
        // SAFETY: `setsid` and `ioctl` are async-signal-safe.
        unsafe {
            command.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY as _, 0);
                Ok(())
            })
        };
        Self {
            master: pty.master.into(),
            unread: String::new(),
            leader: Victim(command.spawn().unwrap()),
        }
    }

    /// An interactive bash, at its prompt `outer>`.
    pub fn shell(world: &World) -> Self {
        let mut bash = world.command("bash");
        bash.args(["--norc", "--noprofile", "--noediting", "-i"]).env("PS1", "outer> ");
        let mut terminal = Self::start(bash);
        terminal.expect("outer> ");
        terminal
    }

    pub fn send(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.read_until(text);
        self
    }

    /// Returns what came before `text`.
    #[track_caller]
    pub fn read_until(&mut self, text: &str) -> String {
        let started = Instant::now();
        loop {
            if let Some((before, after)) = self.unread.clone().split_once(text) {
                after.clone_into(&mut self.unread);
                return before.to_owned();
            }
            assert!(started.elapsed() < PATIENCE, "no {text:?} in {:?}", self.unread);
            if poll(&mut [PollFd::new(self.master.as_fd(), PollFlags::POLLIN)], 100u8) == Ok(1) {
                let mut chunk = [0; 4096];
                let length = self.master.read(&mut chunk).unwrap_or(0);
                assert!(length > 0, "the terminal closed with no {text:?} in {:?}", self.unread);
                self.unread += &String::from_utf8_lossy(&chunk[..length]);
            }
        }
    }

    pub fn resize(&mut self, rows: u16, columns: u16) -> &mut Self {
        let size = size(rows, columns);
        // SAFETY: the kernel only reads the structure.
        unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &raw const size) };
        self
    }
}

fn size(ws_row: u16, ws_col: u16) -> Winsize {
    Winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 }
}
