//! Finds the fenced runs that are going on, and their processes.
//!
//! Each monitor holds a file in memory that names its root. Nothing is written to a disk, and nothing is left over.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::fd::IntoRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use nix::sys::memfd::{MFdFlags, memfd_create};

use super::proc::{self, Stat};
use crate::sys::process::{FencedRun, RunningProcess};

const MARK: &str = "fenced-run";
/// Each table of sockets, with the state of one that waits for clients.
const SOCKET_TABLES: [(&str, &str); 4] =
    [("tcp", "0A"), ("tcp6", "0A"), ("udp", "07"), ("udp6", "07")];

/// For the monitor. The descriptor stays open for as long as it lives.
pub fn announce_run(root: &Path) {
    if let Ok(file) = memfd_create(MARK, MFdFlags::MFD_CLOEXEC) {
        let _ = nix::unistd::write(&file, root.as_os_str().as_bytes());
        let _ = file.into_raw_fd();
    }
}

/// This user's runs whose monitor `is_wanted`, by its pid and name.
pub fn fenced_runs(is_wanted: impl Fn(i32, &OsStr) -> bool) -> Vec<FencedRun> {
    let (all, user) = (Stat::all(), nix::unistd::geteuid().as_raw());
    let mut children: HashMap<i32, Vec<&Stat>> = HashMap::new();
    for process in all.iter().filter(|process| !process.is_dead) {
        children.entry(process.parent).or_default().push(process);
    }
    let is_candidate = |process: &&Stat| {
        process.name.as_bytes().starts_with(b"fenced")
            && is_wanted(process.pid, &process.name)
            && std::fs::metadata(format!("/proc/{}", process.pid))
                .is_ok_and(|found| found.uid() == user)
    };
    let mut runs = Vec::new();
    for monitor in all.iter().filter(is_candidate) {
        let Some(root) = root_of(monitor.pid) else { continue };
        let (mut below, mut next) = (children.remove(&monitor.pid).unwrap_or_default(), 0);
        while let Some(parent) = below.get(next) {
            below.extend(children.remove(&parent.pid).unwrap_or_default());
            next += 1;
        }
        let ports = ports_by_link(monitor.pid);
        let processes = below.into_iter().filter_map(|process| describe(process, &ports)).collect();
        runs.push(FencedRun { root: root.to_string_lossy().into_owned(), processes });
    }
    runs
}

fn root_of(monitor: i32) -> Option<PathBuf> {
    let mark = PathBuf::from(format!("/memfd:{MARK} (deleted)"));
    let mut links =
        std::fs::read_dir(format!("/proc/{monitor}/fd")).ok()?.flatten().map(|entry| entry.path());
    let link = links.find(|link| link.read_link().is_ok_and(|target| target == mark))?;
    let bytes = crate::sys::fs::read_linked(&link, libc::PATH_MAX as u64).ok()?;
    Some(OsStr::from_bytes(&bytes).into())
}

fn describe(process: &Stat, ports: &HashMap<PathBuf, u16>) -> Option<RunningProcess> {
    let (pid, start) = (process.pid, proc::start_of(process.pid)?);
    Some(RunningProcess {
        pid,
        parent: process.parent,
        group: process.group,
        ticks: start.ticks,
        age: start.time.elapsed().unwrap_or_default().as_secs(),
        arguments: proc::arguments(pid),
        ports: proc::open_paths_of(pid)
            .iter()
            .filter_map(|link| ports.get(link).copied())
            .collect(),
    })
}

/// By the way in which links in /proc/PID/fd spell a socket.
fn ports_by_link(viewer: i32) -> HashMap<PathBuf, u16> {
    let mut ports = HashMap::new();
    for (table, waiting) in SOCKET_TABLES {
        for row in std::fs::read_to_string(format!("/proc/{viewer}/net/{table}"))
            .unwrap_or_default()
            .lines()
        {
            if let [_, local, _, state, _, _, _, _, _, inode, ..] =
                row.split_whitespace().collect::<Vec<_>>()[..]
                && state == waiting
                && let Some(Ok(port)) =
                    local.rsplit(':').next().map(|port| u16::from_str_radix(port, 16))
            {
                ports.insert(format!("socket:[{inode}]").into(), port);
            }
        }
    }
    ports
}
