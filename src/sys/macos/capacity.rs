//! What a Mac has left, and what one process has taken.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, UNIX_EPOCH};

use crate::sys::capacity::{FileSize, Gauge, Level, WrittenFile};
use crate::sys::process::ProcessRow;

const PROC_UID_ONLY: u32 = 4;
const PROC_PIDFDVNODEPATHINFO: i32 = 2;
const FWRITE: u32 = 2;

/// `vnode_fdinfowithpath` of <sys/proc_info.h>, which the libc crate lacks.
#[repr(C)]
struct DescriptorInfo {
    open_flags: u32,
    status: u32,
    offset: i64,
    kind: i32,
    guard_flags: u32,
    file: libc::vnode_info_path,
}

fn sysctl(name: &CStr) -> Option<u64> {
    // A shorter number fills the low bytes.
    let (mut value, mut size) = (0u64, size_of::<u64>());
    // SAFETY: the call writes at most `size` bytes to `value`.
    let result = unsafe {
        libc::sysctlbyname(
            name.as_ptr(),
            (&raw mut value).cast(),
            &raw mut size,
            std::ptr::null_mut(),
            0,
        )
    };
    (result == 0).then_some(value)
}

/// The level is the percentage by which macOS itself judges the pressure on memory.
pub fn memory_gauges() -> Vec<Gauge> {
    let Some(total) = sysctl(c"hw.memsize") else { return Vec::new() };
    vec![Box::new(move || {
        Some(Level { free: total / 100 * sysctl(c"kern.memorystatus_level")?, total })
    })]
}

/// The limit on one user's processes is below the machine's.
pub fn process_gauges() -> Vec<Gauge> {
    let own = crate::sys::process::process_limit().map(|limit| limit.rlim_cur);
    let Some(total) = own.into_iter().chain(sysctl(c"kern.maxprocperuid")).min() else {
        return Vec::new();
    };
    let mut pids = vec![0i32; total.min(1 << 17) as usize];
    vec![Box::new(move || {
        let (user, room) = (nix::unistd::getuid().as_raw(), size_of_val(&pids[..]) as i32);
        // SAFETY: the call writes at most `room` bytes, and returns how many.
        let bytes =
            unsafe { libc::proc_listpids(PROC_UID_ONLY, user, pids.as_mut_ptr().cast(), room) };
        let used = u64::try_from(bytes).ok()? / size_of::<i32>() as u64;
        Some(Level { free: total.saturating_sub(used), total })
    })]
}

/// A limit on the user's processes under which a new tree leaves a twentieth of what is free now.
pub fn process_backstop() -> Option<u64> {
    let Level { free, total } = process_gauges().first_mut()?()?;
    Some(total - free / 20)
}

fn usage_of(process: i32) -> Option<libc::rusage_info_v4> {
    // SAFETY: the structure holds only integers.
    let mut usage: libc::rusage_info_v4 = unsafe { std::mem::zeroed() };
    // SAFETY: the call fills the structure of the version that it is given.
    let result =
        unsafe { libc::proc_pid_rusage(process, libc::RUSAGE_INFO_V4, (&raw mut usage).cast()) };
    (result == 0).then_some(usage)
}

/// The footprint, as Activity Monitor shows it.
pub fn memory_of(process: &ProcessRow) -> u64 {
    usage_of(process.pid).map_or(0, |usage| usage.ri_phys_footprint)
}

pub fn most_memory_of(process: &ProcessRow) -> u64 {
    memory_of(process)
}

pub fn bytes_written_by(process: i32) -> u64 {
    usage_of(process).map_or(0, |usage| usage.ri_logical_writes.max(usage.ri_diskio_byteswritten))
}

pub fn files_written_by(process: i32) -> Vec<WrittenFile> {
    let mut listed = [libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }; 1024];
    let room = size_of_val(&listed) as i32;
    // SAFETY: the call writes at most `room` bytes, and returns how many.
    let bytes = unsafe {
        libc::proc_pidinfo(process, libc::PROC_PIDLISTFDS, 0, listed.as_mut_ptr().cast(), room)
    };
    let descriptors = listed.iter().take(bytes.max(0) as usize / size_of::<libc::proc_fdinfo>());
    let files = descriptors.filter(|entry| entry.proc_fdtype == libc::PROX_FDTYPE_VNODE as u32);
    files.filter_map(|entry| written_file(process, entry.proc_fd)).collect()
}

fn written_file(process: i32, fd: i32) -> Option<WrittenFile> {
    // SAFETY: the structure holds only integers.
    let mut info: DescriptorInfo = unsafe { std::mem::zeroed() };
    let size = size_of_val(&info) as i32;
    // SAFETY: the call writes at most `size` bytes to `info`.
    let written = unsafe {
        libc::proc_pidfdinfo(process, fd, PROC_PIDFDVNODEPATHINFO, (&raw mut info).cast(), size)
    };
    let found = info.file.vip_vi.vi_stat;
    if written != size
        || info.open_flags & FWRITE == 0
        || found.vst_mode & libc::S_IFMT != libc::S_IFREG
    {
        return None;
    }
    let path = info.file.vip_path.as_flattened().iter().map(|&byte| byte as u8);
    let path: Vec<u8> = path.take_while(|&byte| byte != 0).collect();
    let born = Duration::new(found.vst_birthtime.max(0) as u64, found.vst_birthtimensec as u32);
    let size = FileSize {
        device: found.vst_dev.into(),
        inode: found.vst_ino,
        bytes: found.vst_blocks.max(0) as u64 * 512,
        born: UNIX_EPOCH.checked_add(born),
        is_deleted: found.vst_nlink == 0,
    };
    Some(WrittenFile { path: OsStr::from_bytes(&path).into(), size })
}
