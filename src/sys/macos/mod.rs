//! macOS's own calls.

pub mod capacity;

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::NixPath;

use super::descriptors::OpenFile;
use nix::fcntl::OFlag;

use super::process::{Process, ProcessRow};

/// The per-user temp and cache folders. Apple's tools write there whatever TMPDIR says.
pub fn temp_folders() -> Vec<PathBuf> {
    let folder = |name| {
        let mut buffer = [0u8; libc::PATH_MAX as usize];
        // SAFETY: `confstr` writes at most the given length.
        unsafe { libc::confstr(name, buffer.as_mut_ptr().cast(), buffer.len()) };
        let path = CStr::from_bytes_until_nul(&buffer).ok().filter(|path| !path.is_empty())?;
        Some(PathBuf::from(OsStr::from_bytes(path.to_bytes())))
    };
    [libc::_CS_DARWIN_USER_TEMP_DIR, libc::_CS_DARWIN_USER_CACHE_DIR]
        .into_iter()
        .filter_map(folder)
        .collect()
}

/// Only an administrator can read the system log.
pub fn is_administrator() -> bool {
    const ADMIN: libc::gid_t = 80;
    let mut groups = [0; 64];
    // SAFETY: the call writes at most the given number of groups.
    let count = unsafe { libc::getgroups(groups.len() as i32, groups.as_mut_ptr()) };
    nix::unistd::geteuid().is_root()
        || groups.iter().take(count.max(0) as usize).any(|&group| group == ADMIN)
}

unsafe extern "C" {
    fn sandbox_check(
        pid: libc::pid_t,
        operation: *const libc::c_char,
        filter: libc::c_int,
        ...
    ) -> libc::c_int;
}

/// Whether this process runs under any Seatbelt profile.
pub fn is_sandboxed() -> bool {
    // SAFETY: with no operation and no filter, the call reads no pointer and no further argument.
    unsafe { sandbox_check(libc::getpid(), std::ptr::null(), 0) == 1 }
}

/// Whether the sandbox would let this process look the service up. It need not exist.
pub fn may_reach_xpc_service(name: &std::ffi::CStr) -> bool {
    const XPC_SERVICE_NAME: libc::c_int = 12;
    // SAFETY: this filter takes one C string, and both strings outlive the call.
    unsafe {
        sandbox_check(libc::getpid(), c"mach-lookup".as_ptr(), XPC_SERVICE_NAME, name.as_ptr()) == 0
    }
}

/// Live processes that this user may inspect.
pub fn list_processes() -> Vec<ProcessRow> {
    let mut pids = vec![0i32; 16 * 1024];
    // SAFETY: the call writes at most the given number of bytes, and returns a count of pids.
    let count =
        unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.truncate(count.max(0) as usize);
    pids.into_iter().filter(|&pid| pid > 0).filter_map(row).collect()
}

fn row(pid: i32) -> Option<ProcessRow> {
    // SAFETY: the structure holds only integers.
    let mut info: libc::proc_bsdinfo = unsafe { std::mem::zeroed() };
    let size = size_of_val(&info) as i32;
    // SAFETY: the call writes at most `size` bytes.
    let written =
        unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size) };
    let name: Vec<u8> =
        info.pbi_comm.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
    (written == size && info.pbi_status != libc::SZOMB).then(|| ProcessRow {
        pid,
        parent: info.pbi_ppid as i32,
        group: info.pbi_pgid as i32,
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        name: OsStr::from_bytes(&name).to_owned(),
        threads: 1,
        is_dead: false,
    })
}

/// The processes above this one, nearest first.
pub fn ancestors() -> Vec<Process> {
    let chain = std::iter::successors(row(std::process::id() as i32), |below| row(below.parent));
    chain.skip(1).take(64).map(|row| row.process()).collect()
}

/// Fails with ELOOP if a symlink would have to be followed.
pub fn open_no_links(path: &Path, flags: OFlag) -> nix::Result<OwnedFd> {
    // The kernel refuses the two flags together.
    let flags = (flags - OFlag::O_NOFOLLOW) | OFlag::from_bits_retain(libc::O_NOFOLLOW_ANY);
    nix::fcntl::open(path, flags, nix::sys::stat::Mode::empty())
}

/// Whether it made `to` a clone of `from`, which takes no space.
pub fn clone_file(from: &File, to: &Path) -> bool {
    let cloned = to.with_nix_path(|to| {
        // SAFETY: the name is a C string that outlives the call.
        unsafe { libc::fclonefileat(from.as_raw_fd(), libc::AT_FDCWD, to.as_ptr(), 0) }
    });
    cloned == Ok(0)
}

/// macOS lists open files only through calls that the libc crate lacks. Locks are seen elsewhere.
pub fn files_written_by_others() -> Vec<OpenFile> {
    Vec::new()
}

pub fn is_open_for_writing(_file: &File) -> bool {
    false
}

/// Blocks come from the log, by when their process may be gone.
pub fn arguments(_process: i32) -> Vec<String> {
    Vec::new()
}

pub fn variables_of(_process: i32) -> Vec<String> {
    Vec::new()
}

pub fn open_paths_of(_process: i32) -> Vec<PathBuf> {
    Vec::new()
}

/// The process table does not tell a running process from one that waits.
pub fn is_runnable(_process: nix::unistd::Pid) -> bool {
    false
}

/// Only monitors on Linux take a name.
pub fn has_process_named(_name: &str) -> bool {
    false
}

pub fn process_name(_process: i32) -> std::ffi::OsString {
    "a process".into()
}

pub fn overlays() -> Vec<(u64, Vec<PathBuf>)> {
    Vec::new()
}

// Only a supervisor's events lead to the next six functions, and macOS has no supervisor.

pub fn start_of(_pid: i32) -> Option<super::process::Start> {
    None
}

pub fn reads_by(_pid: i32) -> Option<u64> {
    None
}

pub fn aliases_of(_folders: &[PathBuf]) -> Vec<(PathBuf, PathBuf)> {
    Vec::new()
}

pub fn files_being_written() -> Vec<OpenFile> {
    Vec::new()
}

pub fn lineage(_pid: i32) -> Vec<i32> {
    Vec::new()
}

pub fn executable(_process: i32) -> Option<PathBuf> {
    None
}

pub fn announce_run(_root: &Path) {}

pub fn fenced_runs(
    _is_wanted: impl Fn(i32, &std::ffi::OsStr) -> bool,
) -> Vec<super::process::FencedRun> {
    Vec::new()
}

pub const CAN_INJECT: bool = false;

pub fn hold_exit(
    _pid: i32,
    _socket: Option<i32>,
    _may_trace: impl Fn() -> bool,
    _last_words: impl FnOnce() -> Vec<u8>,
) -> bool {
    false
}

pub fn copy_descriptor(_process: i32, _fd: i32) -> nix::Result<OwnedFd> {
    Err(nix::Error::ENOSYS)
}

pub fn working_dir_of(process: nix::unistd::Pid) -> Option<PathBuf> {
    // SAFETY: the structure holds only integers.
    let mut info: libc::proc_vnodepathinfo = unsafe { std::mem::zeroed() };
    let size = size_of_val(&info) as i32;
    // SAFETY: the call writes at most `size` bytes to `info`.
    let written = unsafe {
        libc::proc_pidinfo(
            process.as_raw(),
            libc::PROC_PIDVNODEPATHINFO,
            0,
            (&raw mut info).cast(),
            size,
        )
    };
    let path = info
        .pvi_cdir
        .vip_path
        .as_flattened()
        .iter()
        .map(|&byte| byte as u8)
        .take_while(|&byte| byte != 0);
    (written == size).then(|| std::ffi::OsStr::from_bytes(&path.collect::<Vec<_>>()).into())
}
