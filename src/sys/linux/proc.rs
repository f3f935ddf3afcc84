//! What /proc says about processes.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::time::{ClockId, clock_gettime};
use nix::unistd::{Pid, getppid};

use crate::sys::descriptors::OpenFile;
use crate::sys::process::{Process, ProcessRow, Start};

/// The kernel cuts a process's name at this length.
const LONGEST_NAME: usize = 15;

pub struct Stat {
    pub pid: i32,
    pub name: OsString,
    /// Exited, with no thread left, but not yet reaped.
    pub is_dead: bool,
    pub is_runnable: bool,
    /// Runnable, or waiting for the disk.
    pub is_busy: bool,
    pub parent: i32,
    pub group: i32,
    pub terminal: u64,
    pub threads: u64,
    /// In clock ticks since boot.
    pub started: u64,
}

/// The named lines of a file such as `status` or `fdinfo/N`.
pub struct Fields(String);

/// False where /proc is missing, or shows another PID namespace.
pub fn is_ours() -> bool {
    std::fs::read_link("/proc/self").is_ok_and(|pid| pid == Path::new(&Pid::this().to_string()))
}

impl Stat {
    pub fn of(pid: i32) -> Option<Self> {
        let text = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        // The name may hold any byte, so it ends at the last parenthesis.
        let open = text.iter().position(|&byte| byte == b'(')?;
        let close = text.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> = str::from_utf8(&text[close + 1..]).ok()?.split_whitespace().collect();
        Some(Self {
            pid,
            name: OsStr::from_bytes(text.get(open + 1..close)?).to_owned(),
            is_dead: matches!(*fields.first()?, "Z" | "X") && *fields.get(17)? == "1",
            is_runnable: *fields.first()? == "R",
            is_busy: matches!(*fields.first()?, "R" | "D"),
            parent: fields.get(1)?.parse().ok()?,
            group: fields.get(2)?.parse().ok()?,
            threads: fields.get(17)?.parse().ok()?,
            started: fields.get(19)?.parse().ok()?,
            terminal: fields.get(4)?.parse().unwrap_or(0),
        })
    }

    pub fn into_row(self) -> ProcessRow {
        let Self { pid, parent, group, name, started, threads, is_dead, .. } = self;
        ProcessRow { pid, parent, group, name, started, threads, is_dead }
    }

    pub fn all() -> Vec<Self> {
        numbered_entries("/proc").filter_map(Self::of).collect()
    }
}

impl Fields {
    pub fn read(pid: i32, file: &str) -> Option<Self> {
        // These files claim a size of 0, so without a capacity they are read in many small pieces.
        let mut bytes = Vec::with_capacity(4096);
        File::open(format!("/proc/{pid}/{file}")).ok()?.read_to_end(&mut bytes).ok()?;
        Some(Self(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub fn words(&self, name: &str) -> impl Iterator<Item = &str> {
        let value = self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.unwrap_or_default().split_whitespace()
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str, column: usize) -> Option<T> {
        self.words(name).nth(column)?.parse().ok()
    }
}

pub fn numbered_entries(folder: impl AsRef<Path>) -> impl Iterator<Item = i32> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Whether the id is that of this process, or of one of its threads.
pub fn is_own_thread(id: i32) -> bool {
    Path::new(&format!("/proc/self/task/{id}")).exists()
}

/// Every process below this one. For a subreaper that is exact, whatever forks or detaches.
pub fn descendants() -> Vec<Stat> {
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    for process in Stat::all() {
        children.entry(process.parent).or_default().push(process);
    }
    let mut found = children.remove(&Pid::this().as_raw()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

/// Whether a process or thread is below this process, or below one that `counts`. `None` if it
/// does not exist.
pub fn is_descendant(pid: i32, counts: impl Fn(&Stat) -> bool) -> Option<bool> {
    let this = Pid::this().as_raw();
    // An ancestor may exit during the walk. Its children have a new parent by then.
    'walk: for _ in 0..8 {
        let mut parent = Stat::of(pid)?.parent;
        let mut seen = HashSet::new();
        while parent > 1 && parent != this && seen.insert(parent) {
            let Some(above) = Stat::of(parent) else { continue 'walk };
            if counts(&above) {
                return Some(true);
            }
            parent = above.parent;
        }
        return Some(parent == this);
    }
    Some(false)
}

/// A descendant, and each process between it and this one.
pub fn lineage(pid: i32) -> Vec<i32> {
    let chain = std::iter::successors(Some(pid), |&below| Some(Stat::of(below)?.parent));
    chain.take_while(|&pid| pid > 1 && pid != Pid::this().as_raw()).take(256).collect()
}

/// `None` for a process that has exited.
pub fn start_of(pid: i32) -> Option<Start> {
    // /proc counts in hundredths of a second, whatever the kernel's own tick is.
    const TICK_MILLIS: u64 = 10;
    let found = Stat::of(pid).filter(|process| !process.is_dead)?;
    let uptime = Duration::from(clock_gettime(ClockId::CLOCK_BOOTTIME).ok()?);
    let age = uptime.saturating_sub(Duration::from_millis(found.started * TICK_MILLIS));
    Some(Start { ticks: found.started, time: SystemTime::now() - age, group: found.group })
}

/// How many calls to `read` the main thread of a process has finished.
pub fn reads_by(pid: i32) -> Option<u64> {
    Fields::read(pid, &format!("task/{pid}/io"))?.number("syscr", 0)
}

/// For each mount of overlayfs: its device, and folders that were made along with its upper layer or its mount.
pub fn overlays() -> Vec<(u64, Vec<PathBuf>)> {
    let table = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let overlay = |line: &str| {
        let mut fields = line.split(' ').skip(2);
        let (major, minor) = fields.next()?.split_once(':')?;
        let device = libc::makedev(major.parse().ok()?, minor.parse().ok()?);
        let (source, point) = (fields.next()?, fields.next()?);
        let top = (source == "/").then(|| unescape(point));
        // The kernel makes this folder anew at each mount. A container cannot see it.
        let work = line.split(',').find_map(|option| option.strip_prefix("workdir=/"));
        let work = work.map(|folder| unescape(&format!("/{folder}/work")));
        Some((device, top.into_iter().chain(work).collect()))
    };
    table.lines().filter(|line| line.contains(" - overlay ")).filter_map(overlay).collect()
}

/// A path as /proc/self/mountinfo spells it.
fn unescape(path: &str) -> PathBuf {
    PathBuf::from(path.replace(r"\040", " ").replace(r"\134", "\\"))
}

/// The processes above this one, nearest first.
pub fn ancestors() -> Vec<Process> {
    let chain = std::iter::successors(Stat::of(getppid().as_raw()), |below| Stat::of(below.parent));
    chain
        .take(64)
        .map(|found| Process { pid: Pid::from_raw(found.pid), name: found.name })
        .collect()
}

pub fn working_dir_of(process: Pid) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{process}/cwd")).ok()
}

/// Each named socket in a process's network namespace, and how links in /proc/PID/fd spell it.
pub fn bound_sockets(viewer: impl std::fmt::Display) -> Vec<(PathBuf, PathBuf)> {
    let table = std::fs::read(format!("/proc/{viewer}/net/unix")).unwrap_or_default();
    let rows = table.split(|&byte| byte == b'\n').skip(1).filter_map(|mut row| {
        let mut inode = &[][..];
        for _ in 0..7 {
            row = row.trim_ascii_start();
            (inode, row) = row.split_at(row.iter().position(|&byte| byte == b' ')?);
        }
        Some((
            OsStr::from_bytes(&row[1..]).into(),
            format!("socket:[{}]", str::from_utf8(inode).ok()?).into(),
        ))
    });
    rows.collect()
}

pub fn holds_any(pid: i32, targets: &[PathBuf]) -> bool {
    open_paths_of(pid).iter().any(|target| targets.contains(target))
}

/// Where each descriptor of a process leads.
pub fn open_paths_of(pid: i32) -> Vec<PathBuf> {
    let links = std::fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    links.filter_map(|link| link.path().read_link().ok()).collect()
}

/// The files that processes below this one have open for writing.
pub fn files_being_written() -> Vec<OpenFile> {
    descendants().into_iter().flat_map(|process| written_by(process.pid)).collect()
}

/// The same for every other process that this one may look into.
pub fn files_written_by_others() -> Vec<OpenFile> {
    numbered_entries("/proc")
        .filter(|&pid| pid != Pid::this().as_raw())
        .flat_map(written_by)
        .collect()
}

pub(super) fn written_by(process: i32) -> impl Iterator<Item = OpenFile> {
    // A descriptor's link has the permissions that it was opened with.
    let writes =
        |link: &std::fs::DirEntry| link.metadata().is_ok_and(|found| found.mode() & 0o200 != 0);
    let links = std::fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let open = move |link: PathBuf| Some(OpenFile { process, path: link.read_link().ok()?, link });
    links.filter(writes).map(|link| link.path()).filter_map(open).filter(|at| at.path.is_absolute())
}

/// Other paths that lead into `folders` through a bind mount, each with the path that it stands for.
pub fn aliases_of(folders: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
    let table = std::fs::read_to_string("/proc/self/mountinfo").unwrap_or_default();
    let mounts: Vec<_> = (table.lines().map(|line| line.split(' ').skip(2)))
        .filter_map(|mut fields| {
            Some((fields.next()?, unescape(fields.next()?), unescape(fields.next()?)))
        })
        .collect();
    let join = |start: &Path, rest: &Path| start.iter().chain(rest).collect::<PathBuf>();
    let mut aliases = Vec::new();
    for folder in folders {
        let holding = mounts.iter().filter(|(.., point)| folder.starts_with(point));
        let Some((device, source, point)) =
            holding.max_by_key(|(.., point)| point.as_os_str().len())
        else {
            continue;
        };
        let on_device = join(source, folder.strip_prefix(point).unwrap_or(folder));
        for (_, source, point) in mounts.iter().filter(|(other, ..)| other == device) {
            let above =
                on_device.strip_prefix(source).map(|rest| (join(point, rest), folder.clone()));
            let inside =
                source.strip_prefix(&on_device).map(|rest| (point.clone(), join(folder, rest)));
            aliases.extend(above.or(inside));
        }
    }
    // A later mount may cover either name.
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    aliases.retain(|(alias, real)| {
        !folders.iter().any(|at| alias.starts_with(at)) && identity(alias) == identity(real)
    });
    aliases
}

pub fn executable(pid: i32) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/{pid}/exe")).ok()
}

/// Whether a process has work to do, whether or not it has a CPU.
pub fn is_runnable(process: Pid) -> bool {
    Stat::of(process.as_raw()).is_some_and(|found| found.is_runnable)
}

/// The first words of a process's command line.
pub fn arguments(pid: i32) -> Vec<String> {
    let line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&line).split_terminator('\0').take(256).map(str::to_owned).collect()
}

/// The environment that a process was started with, as `NAME=VALUE`.
pub fn variables_of(pid: i32) -> Vec<String> {
    let all = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
    String::from_utf8_lossy(&all).split_terminator('\0').map(str::to_owned).collect()
}

/// The name that a user would know a process by: its script's, or else its executable's.
pub fn program(pid: i32) -> OsString {
    let name = Stat::of(pid).map(|process| process.name).unwrap_or_default();
    // The monitor's Landlock domain keeps it from seeing an outside process's executable.
    let file = executable(pid).or_else(|| Some(arguments(pid).into_iter().next()?.into()));
    let file = file.and_then(|path| Some(path.file_name()?.to_owned()));
    let bytes = name.as_bytes();
    match file {
        Some(file) if bytes.ends_with(b"MainThread") => file,
        Some(file) if bytes.len() == LONGEST_NAME && file.as_bytes().starts_with(bytes) => file,
        _ => name,
    }
}

/// The type of the filesystem that holds `path`.
pub fn filesystem_of(path: &Path) -> Option<String> {
    let mounts = std::fs::read_to_string("/proc/self/mounts").ok()?;
    let holding = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        let (point, kind) = (fields.next()?.replace(r"\040", " "), fields.next()?);
        path.starts_with(&point).then_some((point.len(), kind))
    });
    holding.max_by_key(|&(depth, _)| depth).map(|(_, kind)| kind.to_owned())
}
