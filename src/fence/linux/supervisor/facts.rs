//! What the rules ask about the caller and its surroundings, answered from the disk and /proc.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::caller::Caller;
use super::judge::Judge;
use super::sockets::is_dead;
use crate::rules::{Action, EntryKind, Facts, Invocation, Relative};
use crate::sys::linux::proc::{self, Fields, Stat};

pub struct LiveFacts<'a> {
    pub judge: &'a Judge,
    pub caller: &'a Caller,
}

impl Facts for LiveFacts<'_> {
    fn entry(&self, path: &Path) -> EntryKind {
        path.symlink_metadata().into()
    }

    fn entries_of(&self, folder: &Path) -> Vec<(PathBuf, bool)> {
        let entries = folder.read_dir().into_iter().flatten().flatten();
        entries
            .map(|entry| (entry.path(), entry.file_type().is_ok_and(|kind| kind.is_dir())))
            .collect()
    }

    fn invocation(&self, of: Relative) -> Option<Invocation> {
        let pid = match of {
            Relative::Caller => self.caller.thread,
            Relative::Parent => Stat::of(self.caller.thread)?.parent,
        };
        Some(Invocation { executable: proc::executable(pid)?, arguments: proc::arguments(pid) })
    }

    fn is_inside(&self, pid: i32) -> Option<bool> {
        let peer = self.judge.rules.peer_name.as_deref();
        proc::is_descendant(pid, |above| peer.is_some_and(|name| above.name == name))
    }

    fn is_new(&self, path: &Path) -> bool {
        crate::sys::paths::is_born_after(path, self.judge.started)
    }

    fn members_of(&self, group: i32) -> Vec<i32> {
        Stat::all().iter().filter(|process| process.group == group).map(|at| at.pid).collect()
    }

    /// A terminal is the command's if it controls the caller, or a fenced process holds its master.
    fn owns_terminal(&self, path: &Path) -> bool {
        let Some(index) = path.file_name().and_then(|name| name.to_str()?.parse().ok()) else {
            // `ptmx`, which makes new ones.
            return true;
        };
        let controls =
            |process: Stat| path.metadata().is_ok_and(|device| device.rdev() == process.terminal);
        Stat::of(self.caller.thread).is_some_and(controls)
            || holds_master(self.caller.thread, index)
            || proc::descendants().iter().any(|process| holds_master(process.pid, index))
    }

    fn would_advise(&self, action: Action, path: &Path) -> bool {
        self.judge.learner.as_ref().is_some_and(|learner| learner.would_advise(action, path))
    }

    fn is_foreign_socket(&self, socket: &Path) -> bool {
        self.judge.sockets.is_foreign(socket, self.caller, &self.judge.brokers, self)
    }

    fn is_outside_server(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok_and(|found| found.file_type().is_socket())
            && self.is_foreign_socket(path)
            && !is_dead(path)
    }
}

fn holds_master(pid: i32, index: u32) -> bool {
    let is_master = |fd: &i32| {
        std::fs::read_link(format!("/proc/{pid}/fd/{fd}")).is_ok_and(|file| file.ends_with("ptmx"))
    };
    proc::numbered_entries(format!("/proc/{pid}/fd")).filter(is_master).any(|fd| {
        Fields::read(pid, &format!("fdinfo/{fd}")).and_then(|info| info.number("tty-index", 0))
            == Some(index)
    })
}
