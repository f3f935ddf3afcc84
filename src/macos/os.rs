//! The part that only a Mac can run.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::processes::Row;
use crate::policy::Explanation;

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

/// Live processes that this user may inspect.
pub fn list_processes() -> Vec<Row> {
    let mut pids = vec![0i32; 16 * 1024];
    // SAFETY: the call writes at most the given number of bytes, and returns a count of pids.
    let count =
        unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&pids[..]) as i32) };
    pids.truncate(count.max(0) as usize);
    pids.into_iter().filter(|&pid| pid > 0).filter_map(row).collect()
}

fn row(pid: i32) -> Option<Row> {
    // SAFETY: the structure holds only integers.
    let mut info: libc::proc_bsdinfo = unsafe { std::mem::zeroed() };
    let size = size_of_val(&info) as i32;
    // SAFETY: the call writes at most `size` bytes.
    let written =
        unsafe { libc::proc_pidinfo(pid, libc::PROC_PIDTBSDINFO, 0, (&raw mut info).cast(), size) };
    let name: Vec<u8> =
        info.pbi_comm.iter().map(|&byte| byte as u8).take_while(|&byte| byte != 0).collect();
    (written == size && info.pbi_status != libc::SZOMB).then(|| Row {
        pid,
        parent: info.pbi_ppid as i32,
        group: info.pbi_pgid as i32,
        started: info.pbi_start_tvsec * 1_000_000 + info.pbi_start_tvusec,
        name: OsStr::from_bytes(&name).to_owned(),
    })
}

pub fn mechanism() -> String {
    "Seatbelt".to_owned()
}

/// There is no supervisor to ask.
pub fn ask_running_fence(_: &Path) -> Option<Explanation> {
    None
}

/// Asking Seatbelt by trying would be logged as a block.
pub fn kernel_allows(_: &Path) -> Option<bool> {
    None
}

/// There is no supervisor to ask.
pub fn ask_for_new_record(_label: Option<&str>) -> bool {
    false
}

pub fn present_pass(_id: &str, _line: &str) -> Option<bool> {
    None
}

/// The processes above this one, nearest first.
pub fn ancestors() -> Vec<crate::launch::Process> {
    super::processes::above(std::process::id() as i32, &super::processes::list())
}

pub fn working_dir_of(process: nix::unistd::Pid) -> Option<PathBuf> {
    use std::os::unix::ffi::OsStrExt;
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
