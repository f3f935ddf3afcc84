//! Remembers which Unix sockets were made inside the fence.

use std::collections::HashSet;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use nix::unistd::{AccessFlags, access};

use super::broker::Brokers;
use super::caller::Caller;
use super::request::{Detail, PathOp};
use crate::rules::{Action, Facts, is_abstract};
use crate::sys::linux::proc::{self, Stat};

const MOST_REMEMBERED: usize = 10_000;

#[derive(Default)]
pub struct OwnSockets(Mutex<Remembered>);

#[derive(Default)]
struct Remembered {
    names: HashSet<PathBuf>,
    /// When programs whose memory is closed, such as ssh-agent, called `bind`.
    unseen_binds: Vec<SystemTime>,
}

impl OwnSockets {
    /// For a file call that is allowed. Servers often bind a draft name, and then move it.
    pub fn track(&self, ops: &[PathOp<PathBuf>], detail: Detail) {
        let mut own = self.lock();
        match ops {
            // Binding a name that is taken fails, and makes it nobody's.
            [PathOp { path: Ok(name), .. }] if detail == Detail::Bind && !name.exists() => {
                own.add(name.clone());
            }
            _ if own.names.is_empty() => {}
            [PathOp { path: Ok(from), .. }, PathOp { path: Ok(to), .. }] => {
                let carried = own.names.iter().filter_map(|name| name.strip_prefix(from).ok());
                let moved: Vec<_> = carried.map(|rest| to.iter().chain(rest).collect()).collect();
                moved.into_iter().for_each(|name| own.add(name));
            }
            [PathOp { action: Action::Delete, path: Ok(gone), .. }] => _ = own.names.remove(gone),
            _ => {}
        }
    }

    pub fn note_unseen_bind(&self) {
        let binds = &mut self.lock().unseen_binds;
        binds.extend((binds.len() < MOST_REMEMBERED).then(SystemTime::now));
    }

    /// Whether it is there, the caller could reach it, and no fenced process made it.
    pub fn is_foreign(
        &self,
        socket: &Path,
        caller: &Caller,
        brokers: &Brokers,
        facts: &dyn Facts,
    ) -> bool {
        if self.lock().names.contains(socket) {
            return false;
        } else if !is_abstract(socket) {
            let found = match socket.symlink_metadata() {
                Ok(found) if found.file_type().is_socket() => found,
                // The caller can reach it from its own folder, where the supervisor cannot look.
                Err(error) => return error.kind() == std::io::ErrorKind::PermissionDenied,
                Ok(_) => return false,
            };
            // File times lag the clock by up to a tick.
            let made = found.modified().map(|time| time + Duration::from_millis(20)).ok();
            let is_from = |bind: &SystemTime| {
                made.and_then(|made| made.duration_since(*bind).ok())
                    .is_some_and(|age| age.as_secs() < 1)
            };
            let is_unseen = self.lock().unseen_binds.iter().any(is_from);
            if is_unseen || caller.user().run(|| access(socket, AccessFlags::W_OK)).is_err() {
                return false;
            }
        }
        let bound = proc::bound_sockets(caller.thread).into_iter();
        let links: Vec<_> =
            bound.filter(|(name, _)| name == socket).map(|(_, link)| link).collect();
        if links.is_empty() {
            return !is_abstract(socket);
        }
        let pids = Stat::all().into_iter().map(|process| process.pid);
        let inside = pids.filter(|&pid| facts.is_inside(pid) == Some(true)).collect();
        !brokers.any_holds(inside, links)
    }

    fn lock(&self) -> MutexGuard<'_, Remembered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Remembered {
    fn add(&mut self, name: PathBuf) {
        if self.names.len() >= MOST_REMEMBERED {
            self.names.retain(|name| name.exists());
        }
        self.names.insert(name);
    }
}

/// Whether nothing listens on a socket file. A datagram socket can ask without the server seeing anything.
pub fn is_dead(socket: &Path) -> bool {
    let asked = UnixDatagram::unbound().and_then(|probe| probe.connect(socket));
    asked.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionRefused)
}
