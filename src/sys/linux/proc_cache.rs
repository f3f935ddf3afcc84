//! Keeps `/proc/TID` open for the last few callers, since looking it up is the slowest part of
//! a call. A handle stays tied to its thread, so a reused id only makes it fail.

use std::cell::RefCell;
use std::ffi::OsString;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::fcntl::{OFlag, open, openat, readlinkat};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::stat::Mode;

const SLOTS: usize = 16;
const LINKS: usize = 8;
const HANDLE: OFlag = OFlag::O_PATH.union(OFlag::O_NOFOLLOW).union(OFlag::O_CLOEXEC);
/// No process can become another program and make its next call in less.
const QUICKEST_EXEC: Duration = Duration::from_micros(150);

thread_local! {
    static CACHE: RefCell<[Option<Handles>; SLOTS]> = const { RefCell::new([const { None }; SLOTS]) };
}

struct Handles {
    thread: i32,
    folder: OwnedFd,
    /// Handles on the links themselves, which say where each leads at the time of asking.
    links: [Option<(i32, OwnedFd)>; LINKS],
    program: Option<CachedProgram>,
}

struct CachedProgram {
    name: Arc<str>,
    file: File,
    comm: [u8; 16],
    checked: Instant,
}

/// Where a descriptor leads, or AT_FDCWD. On `None`, read the link without the cache.
pub fn link(thread: i32, fd: i32) -> Option<OsString> {
    with(thread, |handles| {
        let place = if fd == libc::AT_FDCWD { 0 } else { 1 + fd as usize % (LINKS - 1) };
        let slot = &mut handles.links[place];
        if slot.as_ref().is_none_or(|(known, _)| *known != fd) {
            let name = if fd == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{fd}") };
            *slot = Some((fd, openat(&handles.folder, &*name, HANDLE, Mode::empty()).ok()?));
        }
        readlinkat(&slot.as_ref()?.1, c"").ok()
    })
}

/// The thread's program, which `find` names when it is new or has changed.
pub fn program(thread: i32, find: impl Fn() -> Arc<str>) -> Arc<str> {
    let comm_in = |file: &File| {
        let mut comm = [0; 16];
        file.read_at(&mut comm, 0).ok().map(|_| comm)
    };
    let known = with(thread, |handles| {
        let checked = Instant::now();
        if let Some(known) = &mut handles.program
            && (checked - known.checked < QUICKEST_EXEC || comm_in(&known.file) == Some(known.comm))
        {
            known.checked = checked;
            return Some(known.name.clone());
        }
        let file =
            File::from(openat(&handles.folder, c"comm", OFlag::O_CLOEXEC, Mode::empty()).ok()?);
        Some(
            handles
                .program
                .insert(CachedProgram { comm: comm_in(&file)?, file, name: find(), checked })
                .name
                .clone(),
        )
    });
    known.unwrap_or_else(find)
}

/// Handles that fail are closed.
fn with<T>(thread: i32, work: impl FnOnce(&mut Handles) -> Option<T>) -> Option<T> {
    CACHE.with_borrow_mut(|cache| {
        let slot = &mut cache[thread as usize % SLOTS];
        if slot.as_ref().is_none_or(|handles| handles.thread != thread) {
            *slot = None;
            // Under a low limit, the rest of the supervisor needs the descriptors more.
            getrlimit(Resource::RLIMIT_NOFILE).ok().filter(|&(limit, _)| limit >= 1024)?;
            let folder = open(format!("/proc/{thread}").as_str(), HANDLE, Mode::empty()).ok()?;
            *slot = Some(Handles { thread, folder, links: Default::default(), program: None });
        }
        let result = work(slot.as_mut()?);
        if result.is_none() {
            *slot = None;
        }
        result
    })
}
