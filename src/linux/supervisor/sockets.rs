//! Rules on reaching Unix sockets.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::caller::{Caller, Unresolved};
use super::decode::Touch;
use super::locate::Locator;
use super::{Answer, Supervisor};
use crate::linux::proc;
use crate::policy::{Action, Grant, Reach, Rule, is_abstract};
use crate::report::Target;

const MOST_REMEMBERED: usize = 10_000;

/// The sockets that were made inside the fence.
#[derive(Default)]
pub struct Made(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    names: HashSet<PathBuf>,
    /// When programs whose memory is closed, such as ssh-agent, made one.
    unseen: Vec<SystemTime>,
}

/// The socket that an argument names, with its length in the next. `None` if it is no Unix one.
pub fn address(
    locator: &Locator,
    argument: usize,
    follow: bool,
) -> Option<Result<PathBuf, Unresolved>> {
    let mut bytes = [0; size_of::<libc::sockaddr_un>()];
    let length = (locator.caller.int(argument + 1) as usize).min(bytes.len());
    if let Err(why) = locator.caller.read(argument, &mut bytes[..length]) {
        return Some(Err(why));
    }
    let (family, name) = bytes[..length].split_first_chunk()?;
    if i32::from(u16::from_ne_bytes(*family)) != libc::AF_UNIX {
        return None;
    }
    Some(match name {
        [] => return None,
        // Spelled as /proc/net/unix spells it.
        [0, ..] => Ok(OsStr::from_bytes(
            &name.iter().map(|&at| if at == 0 { b'@' } else { at }).collect::<Vec<_>>(),
        )
        .into()),
        _ => locator.path(
            libc::AT_FDCWD,
            OsStr::from_bytes(name.split(|&at| at == 0).next()?).as_ref(),
            follow,
        ),
    })
}

impl Supervisor {
    pub(super) fn judge_connection(&self, argument: usize, caller: &Caller) -> Answer {
        let socket = match address(&self.locator(caller), argument, true) {
            Some(Ok(socket)) => socket,
            Some(Err(Unresolved::Hidden | Unresolved::Closed)) => {
                // Refusing would take the network from it too.
                self.evidence.missed();
                return Answer::Proceed;
            }
            _ => return Answer::Proceed,
        };
        if self.evidence.policy.socket_grant(&socket).is_some() || !self.is_outside(&socket, caller)
        {
            return Answer::Proceed;
        }
        // A file that its server left behind. Programs wait for this error before they replace it.
        if !is_abstract(&socket) && is_dead(&socket) {
            return Answer::Fail(Errno::ECONNREFUSED);
        }
        let (by_kernel, errno) = if is_abstract(&socket) {
            (self.powers.abstract_sockets, Errno::EPERM)
        } else {
            let holds =
                |grant: &Grant| grant.reach == Reach::Tree && socket.starts_with(&grant.path);
            (self.powers.sockets && !self.evidence.policy.grants.iter().any(holds), Errno::EACCES)
        };
        self.record(caller, Action::Connect, Target::Path(socket), Rule::Socket);
        if by_kernel { Answer::Proceed } else { Answer::Fail(errno) }
    }

    /// For a `bind` that is about to proceed.
    pub(super) fn note_bind(&self, caller: &Caller) {
        match address(&self.locator(caller), 1, false) {
            // Binding a name that is taken fails, and makes it nobody's.
            Some(Ok(name)) if !is_abstract(&name) && name.symlink_metadata().is_err() => {
                self.made().add(name)
            }
            Some(Err(Unresolved::Hidden)) if self.made().unseen.len() < MOST_REMEMBERED => {
                self.made().unseen.push(SystemTime::now())
            }
            _ => {}
        }
    }

    fn made(&self) -> MutexGuard<'_, Remembered> {
        self.made.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Servers often bind a draft name, and then move it.
    pub(super) fn follow_sockets(&self, touches: &[Touch]) {
        let mut made = self.made();
        match touches {
            _ if made.names.is_empty() => {}
            [Touch { path: Ok(from), .. }, Touch { path: Ok(to), .. }] => {
                let carried = made.names.iter().filter_map(|name| name.strip_prefix(from).ok());
                let moved: Vec<_> = carried.map(|rest| to.iter().chain(rest).collect()).collect();
                moved.into_iter().for_each(|name| made.add(name));
            }
            [Touch { action: Action::Delete, path: Ok(gone), .. }] => _ = made.names.remove(gone),
            _ => {}
        }
    }

    /// Whether it is there, the caller could reach it, and no fenced process made it.
    fn is_outside(&self, socket: &Path, caller: &Caller) -> bool {
        if self.made().names.contains(socket) {
            return false;
        }
        if !is_abstract(socket) {
            let Some(found) =
                socket.symlink_metadata().ok().filter(|at| at.file_type().is_socket())
            else {
                return false;
            };
            // File times lag the clock by up to a tick.
            let is_from = |bind: &SystemTime| {
                let age = found
                    .modified()
                    .ok()
                    .and_then(|at| (at + Duration::from_millis(20)).duration_since(*bind).ok());
                age.is_some_and(|age| age < Duration::from_secs(1))
            };
            let is_unseen = self.made().unseen.iter().any(is_from);
            if is_unseen || caller.as_user(|_| access(socket, AccessFlags::W_OK)).is_err() {
                return false;
            }
        }
        let bound =
            proc::bound_sockets(caller.thread).into_iter().filter(|(name, _)| name == socket);
        let bound: Vec<_> = bound.map(|(_, link)| link).collect();
        let holds = |process: &proc::Stat| {
            self.is_inside(process.pid) == Some(true) && proc::holds_any(process.pid, &bound)
        };
        if bound.is_empty() { !is_abstract(socket) } else { !proc::Stat::all().iter().any(holds) }
    }
}

/// A datagram socket can ask without the server seeing anything.
fn is_dead(socket: &Path) -> bool {
    let asked = UnixDatagram::unbound().and_then(|probe| probe.connect(socket));
    asked.is_err_and(|error| error.raw_os_error() == Some(libc::ECONNREFUSED))
}

impl Remembered {
    fn add(&mut self, name: PathBuf) {
        if self.names.len() >= MOST_REMEMBERED {
            self.names.retain(|name| name.exists());
        }
        self.names.insert(name);
    }
}
