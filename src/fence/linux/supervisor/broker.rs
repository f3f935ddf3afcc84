//! The supervisor's two jobs that need more rights than the monitor's Landlock domain has.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, open, renameat};
use nix::sys::stat::Mode;
use nix::unistd::{UnlinkatFlags, mkdir, symlinkat, unlinkat};

use super::caller::User;
use crate::rules::{Action, GrantKind, Rules};
use crate::sys::linux::proc;
use crate::sys::thread::Broker;

/// A call on a name that a `GrantKind::Names` grant covers.
///
/// Landlock could only allow these by opening the whole folder, which is home. So here alone fenced
/// acts for the command: on its own copy of the name, and never through a link.
#[derive(Debug, PartialEq)]
pub enum NameOp {
    Mkdir,
    /// A symlink that only has to exist.
    Lock,
    Remove {
        is_folder: bool,
    },
    Rename {
        to: PathBuf,
        replaces: bool,
    },
    Open {
        flags: i32,
    },
}

type PidsAndLinks = (Vec<i32>, Vec<PathBuf>);
type Opened = nix::Result<Option<OwnedFd>>;

#[derive(Default)]
pub struct Brokers {
    names: Option<Broker<(PathBuf, NameOp, User), Opened>>,
    /// A peer's processes are in another domain, whose descriptors the monitor cannot list.
    peers: Option<Broker<PidsAndLinks, bool>>,
}

impl Brokers {
    /// Starts only those that the rules call for, which is usually none.
    pub fn start(rules: &Arc<Rules>) -> io::Result<Self> {
        let has_names = rules.grants.iter().any(|grant| grant.kind == GrantKind::Names);
        let own_rules = rules.clone();
        let names = move |(path, op, user): (_, _, User)| user.run(|| act(path, op, &own_rules));
        Ok(Self {
            names: has_names.then(|| Broker::start(names)).transpose()?,
            peers: rules.peer_name.as_ref().map(|_| Broker::start(any_holds)).transpose()?,
        })
    }

    /// Returns the file, for `NameOp::Open`.
    pub(super) fn act_on_name(&self, path: PathBuf, op: NameOp, user: User) -> Opened {
        self.names.as_ref().and_then(|names| names.call((path, op, user)).ok()).ok_or(Errno::EIO)?
    }

    /// Whether one of the processes has one of these targets in /proc/PID/fd.
    pub(super) fn any_holds(&self, pids: Vec<i32>, links: Vec<PathBuf>) -> bool {
        match &self.peers {
            Some(peers) => peers.call((pids, links)).unwrap_or(false),
            None => any_holds((pids, links)),
        }
    }
}

fn any_holds((pids, links): PidsAndLinks) -> bool {
    pids.into_iter().any(|pid| proc::holds_any(pid, &links))
}

fn act(path: PathBuf, op: NameOp, rules: &Rules) -> Opened {
    // Checked again, so that a fault in the supervisor cannot borrow the broker's rights.
    let check = |path: &PathBuf| {
        let mut names = rules.grants.iter().filter(|grant| grant.kind == GrantKind::Names);
        names.any(|grant| grant.reaches(Action::Write, path)).then_some(()).ok_or(Errno::EACCES)
    };
    check(&path)?;
    match op {
        NameOp::Mkdir => mkdir(&path, Mode::S_IRWXU)?,
        NameOp::Lock => symlinkat("/dev/null/lock", AT_FDCWD, &path)?,
        NameOp::Remove { is_folder: true } => unlinkat(AT_FDCWD, &path, UnlinkatFlags::RemoveDir)?,
        NameOp::Remove { .. } => unlinkat(AT_FDCWD, &path, UnlinkatFlags::NoRemoveDir)?,
        NameOp::Rename { to, replaces: false } if to.symlink_metadata().is_ok() => {
            return Err(Errno::EEXIST);
        }
        NameOp::Rename { to, .. } => {
            check(&to).and_then(|()| renameat(AT_FDCWD, &path, AT_FDCWD, &to))?
        }
        NameOp::Open { flags } => {
            let passed = OFlag::O_ACCMODE
                | OFlag::O_CREAT
                | OFlag::O_EXCL
                | OFlag::O_TRUNC
                | OFlag::O_APPEND;
            let own = OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
            let flags = OFlag::from_bits_truncate(flags) & passed | own;
            return open(&path, flags, Mode::S_IRUSR | Mode::S_IWUSR).map(Some);
        }
    }
    Ok(None)
}
