//! What the machine and the cgroups around this process have left, and what one process has taken.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit, setrlimit};
use nix::unistd::getuid;

use super::proc::{self, Fields, Stat};
use crate::sys::capacity::{FileSize, Gauge, Level, WrittenFile};
use crate::sys::process::ProcessRow;

const CGROUPS: &str = "/sys/fs/cgroup";
/// The kernel's stack and records for a thread, which no field of /proc shows.
const KERNEL_BYTES_PER_THREAD: u64 = 32 << 10;

/// A small file of the kernel's. It stays open, since opening costs more than reading.
struct KernelFile(File);

impl KernelFile {
    fn open(path: impl AsRef<Path>) -> Option<Self> {
        File::open(path).ok().map(Self)
    }

    fn text(&self) -> Option<String> {
        let mut bytes = [0; 4096];
        let length = self.0.read_at(&mut bytes, 0).ok()?;
        Some(String::from_utf8_lossy(&bytes[..length]).into_owned())
    }

    /// `None` also for "max".
    fn number(&self) -> Option<u64> {
        self.text()?.trim().parse().ok()
    }
}

fn number_in(path: impl AsRef<Path>) -> Option<u64> {
    KernelFile::open(path)?.number()
}

/// The number after a name, in `meminfo` or `memory.stat`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

/// This process's cgroup and those above it. A container sees only the last ones, without their names.
fn cgroups_for(controller: &str) -> Vec<PathBuf> {
    let table =
        KernelFile::open("/proc/self/cgroup").and_then(|file| file.text()).unwrap_or_default();
    let path_for = |wanted: &str| {
        table.lines().find_map(|line| {
            let (names, path) = line.split_once(':')?.1.split_once(":/")?;
            names.split(',').any(|name| name == wanted).then_some(Path::new(path))
        })
    };
    let version_1 = path_for(controller).map(|path| (Path::new(CGROUPS).join(controller), path));
    let Some((top, path)) = version_1.or_else(|| Some((CGROUPS.into(), path_for("")?))) else {
        return Vec::new();
    };
    path.ancestors().map(|above| top.join(above)).collect()
}

/// The machine's memory with its swap, and that of each cgroup with a lower limit.
pub fn memory_gauges() -> Vec<Gauge> {
    let Some(meminfo) = KernelFile::open("/proc/meminfo") else { return Vec::new() };
    let text = meminfo.text().unwrap_or_default();
    let [memory, swap] =
        ["MemTotal:", "SwapTotal:"].map(|name| field(&text, name).unwrap_or(0) << 10);
    let machine: Gauge = Box::new(move || {
        let text = meminfo.text()?;
        let free = field(&text, "MemAvailable:")? + field(&text, "SwapFree:")?;
        Some(Level { free: free << 10, total: memory + swap })
    });
    let cgroups = cgroups_for("memory");
    let limited = cgroups.iter().filter_map(|cgroup| cgroup_memory(cgroup, memory, swap));
    std::iter::once(machine).chain(limited).collect()
}

fn cgroup_memory(cgroup: &Path, machine: u64, machines_swap: u64) -> Option<Gauge> {
    let (number, open) =
        (|name| number_in(cgroup.join(name)), |name| KernelFile::open(cgroup.join(name)));
    let limit = number("memory.max")
        .or_else(|| number("memory.limit_in_bytes"))
        .filter(|&limit| limit < machine)?;
    let swap = number("memory.swap.max")
        .or_else(|| number("memory.memsw.limit_in_bytes")?.checked_sub(limit))
        .map_or(machines_swap, |swap| swap.min(machines_swap));
    let used = ["memory.current", "memory.memsw.usage_in_bytes", "memory.usage_in_bytes"]
        .into_iter()
        .find_map(open)?;
    let (swapped, details) = (open("memory.swap.current"), open("memory.stat")?);
    Some(Box::new(move || {
        let text = details.text()?;
        // The kernel takes these back before it ends a process. Version 1 sums up under `total_`.
        let part =
            |name| field(&text, &format!("total_{name} ")).or(field(&text, &format!("{name} ")));
        let cache: u64 =
            ["inactive_file", "active_file", "slab_reclaimable"].into_iter().filter_map(part).sum();
        let used = used.number()? + swapped.as_ref().and_then(KernelFile::number).unwrap_or(0);
        Some(Level { free: (limit + swap + cache).saturating_sub(used), total: limit + swap })
    }))
}

/// All threads on the machine, also those outside this container.
fn threads_in(loadavg: &KernelFile) -> Option<u64> {
    loadavg.text()?.split_once('/')?.1.split(' ').next()?.parse().ok()
}

/// Each of the kernel's limits on processes counts threads.
fn shared_process_gauges() -> Vec<Gauge> {
    let machine = || -> Option<Gauge> {
        let total =
            number_in("/proc/sys/kernel/pid_max")?.min(number_in("/proc/sys/kernel/threads-max")?);
        let loadavg = KernelFile::open("/proc/loadavg")?;
        Some(Box::new(move || {
            Some(Level { free: total.saturating_sub(threads_in(&loadavg)?), total })
        }))
    };
    let of_cgroup = |cgroup: &PathBuf| -> Option<Gauge> {
        let total = number_in(cgroup.join("pids.max"))?;
        let used = KernelFile::open(cgroup.join("pids.current"))?;
        Some(Box::new(move || Some(Level { free: total.saturating_sub(used.number()?), total })))
    };
    machine().into_iter().chain(cgroups_for("pids").iter().filter_map(of_cgroup)).collect()
}

/// The limit on this user's threads, which does not bind root.
fn users_limit() -> Option<u64> {
    let (soft, _) = getrlimit(Resource::RLIMIT_NPROC).ok()?;
    (soft != RLIM_INFINITY && !getuid().is_root()).then_some(soft)
}

pub fn process_gauges() -> Vec<Gauge> {
    let of_user = || -> Option<Gauge> {
        let (total, loadavg) = (users_limit()?, KernelFile::open("/proc/loadavg")?);
        let all = threads_in(&loadavg)?;
        let is_own = |process: &Stat| {
            let folder = std::fs::metadata(format!("/proc/{}", process.pid));
            folder.is_ok_and(|folder| folder.uid() == getuid().as_raw())
        };
        // Telling the user's threads from the others takes a scan, which a high limit can do without.
        let own = if all < total / 20 {
            all
        } else {
            Stat::all().into_iter().filter(is_own).map(|process| process.threads).sum()
        };
        let room = total + all.saturating_sub(own);
        Some(Box::new(move || {
            Some(Level { free: room.saturating_sub(threads_in(&loadavg)?), total })
        }))
    };
    shared_process_gauges().into_iter().chain(of_user()).collect()
}

/// A limit on the user's threads under which a new tree leaves a twentieth of what is free now.
pub fn process_backstop() -> Option<u64> {
    if getuid().is_root() {
        return None;
    }
    // The kernel compares the limit with all of the user's threads, of which there are no more than this.
    let all = threads_in(&KernelFile::open("/proc/loadavg")?)?;
    let of_user = users_limit().map(|total| Level { free: total.saturating_sub(all), total });
    let levels = shared_process_gauges().into_iter().filter_map(|mut gauge| gauge());
    let Level { free, total } = levels.chain(of_user).min_by_key(|level| level.free)?;
    // In a small cgroup the machine's count is too coarse.
    let estimate = total - free + free / 40;
    let is_closer = all > estimate && has_at_most_threads(estimate);
    Some(if is_closer { estimate } else { all } + free - free / 20)
}

/// Only the kernel knows of the user's threads in other containers, so it is asked for one more.
fn has_at_most_threads(count: u64) -> bool {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NPROC) else { return false };
    let is_lowered = setrlimit(Resource::RLIMIT_NPROC, soft.min(count + 1), hard).is_ok();
    let thread = crate::sys::thread::spawn(|| ());
    let _ = setrlimit(Resource::RLIMIT_NPROC, soft, hard);
    thread.is_ok_and(|thread| thread.join().is_ok()) && is_lowered
}

/// The most memory that a process can have taken, if it shares none.
pub fn most_memory_of(process: &ProcessRow) -> u64 {
    let Some(status) = Fields::read(process.pid, "status") else { return 0 };
    kilobytes(&status, &["RssAnon", "RssShmem", "VmSwap", "VmPTE"])
        + process.threads * KERNEL_BYTES_PER_THREAD
}

/// The memory that only the end of the process gives back, with its share of shared pages.
pub fn memory_of(process: &ProcessRow) -> u64 {
    let Some(shares) = Fields::read(process.pid, "smaps_rollup") else {
        return most_memory_of(process);
    };
    let tables =
        Fields::read(process.pid, "status").map_or(0, |status| kilobytes(&status, &["VmPTE"]));
    kilobytes(&shares, &["Pss_Anon", "Pss_Shmem", "SwapPss"])
        + tables
        + process.threads * KERNEL_BYTES_PER_THREAD
}

fn kilobytes(fields: &Fields, names: &[&str]) -> u64 {
    names.iter().filter_map(|name| fields.number::<u64>(name, 0)).sum::<u64>() << 10
}

/// What a process has written so far, with the children that it has reaped.
pub fn bytes_written_by(process: i32) -> u64 {
    let Some(counts) = Fields::read(process, "io") else { return 0 };
    ["wchar", "write_bytes"].iter().filter_map(|name| counts.number(name, 0)).max().unwrap_or(0)
}

pub fn files_written_by(process: i32) -> Vec<WrittenFile> {
    let with_size = |file: crate::sys::descriptors::OpenFile| {
        let found = file.link.metadata().ok().filter(std::fs::Metadata::is_file)?;
        Some(WrittenFile { path: file.path, size: FileSize::of(&found) })
    };
    proc::written_by(process).filter_map(with_size).collect()
}
