//! Step 2: finds the files and processes that a request names, as the kernel will.

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{OFlag, open, openat, readlink, readlinkat};
use nix::sys::stat::{Mode, fstat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};

use super::caller::Caller;
use super::pinned::{Handle, Pinned};
use super::request::{
    CallRequest, Decoded, Detail, Other, PathArg, PathOp, PidArg, Resolved, Unresolved,
};
use crate::rules::{Action, Aim, process_of};
use crate::sys::fs::SEARCH;
use crate::sys::linux::proc::{Fields, Stat, is_own_thread};
use crate::sys::linux::{open_no_links, proc_cache};
use crate::sys::paths::{MOST_LINKS, PathStep, push_steps};
use crate::sys::precondition::Precondition;

/// Stands for the folders in a path that is too long for the kernel to spell.
const TOO_DEEP: &str = "…";
const FOLDER: OFlag = SEARCH.union(OFlag::O_DIRECTORY);

type Located = Result<PathBuf, Unresolved>;

struct Resolver<'a> {
    caller: &'a Caller,
    /// Until some process calls `chroot`, `/` means the same to all of them.
    may_be_chrooted: bool,
    /// Whether the last path turned out not to exist.
    saw_absence: bool,
    /// The call cannot make the file, so a missing one needs no pin.
    only_reads: bool,
    /// For a call that is emulated: what each of its paths led to.
    pins: Option<&'a mut Vec<Pinned>>,
}

pub fn resolve(request: Decoded, caller: &Caller, may_be_chrooted: bool) -> Resolved {
    resolve_with(
        request,
        Resolver { caller, may_be_chrooted, saw_absence: false, only_reads: false, pins: None },
    )
}

/// Also holds open what the paths lead to. A path that leads nowhere gets no pin.
pub fn resolve_and_pin(
    request: Decoded,
    caller: &Caller,
    may_be_chrooted: bool,
) -> (Resolved, Vec<Pinned>) {
    let mut pins = Vec::new();
    let resolver = Resolver {
        caller,
        may_be_chrooted,
        saw_absence: false,
        only_reads: false,
        pins: Some(&mut pins),
    };
    (resolve_with(request, resolver), pins)
}

fn resolve_with(request: Decoded, mut resolver: Resolver) -> Resolved {
    let caller = resolver.caller;
    resolver.only_reads = matches!(request, CallRequest::Read(..));
    match request {
        CallRequest::Files(ops, detail) => {
            let locate = |PathOp { action, needs, path, .. }: PathOp<PathArg>| {
                let path = path.and_then(|path| resolver.locate_with_slash(path));
                PathOp { action, needs, path, is_absent: std::mem::take(&mut resolver.saw_absence) }
            };
            refine(ops.into_iter().map(locate).collect(), detail)
        }
        CallRequest::Read(name, flags) => match name.and_then(|name| resolver.locate(name)) {
            // Most of a program's reads are of files that are not there.
            Ok(_) if resolver.saw_absence => CallRequest::Other(Other::Fails(Errno::ENOENT)),
            path => CallRequest::Read(path, flags),
        },
        CallRequest::Connect(name) => {
            CallRequest::Connect(name.and_then(|name| resolver.locate(name)))
        }
        CallRequest::Process(op, target) => {
            CallRequest::Process(op, target.and_then(|at| aim(at, caller)))
        }
        CallRequest::Other(other) => CallRequest::Other(other),
    }
}

/// What two calls do depends on what is at the path.
fn refine(mut ops: Vec<PathOp<PathBuf>>, detail: Detail) -> Resolved {
    let found = |op: &PathOp<PathBuf>| op.path.as_ref().ok()?.symlink_metadata().ok();
    match (&mut ops[..], detail) {
        // The kernel never links a folder.
        ([source, _], _)
            if source.action == Action::Link && found(source).is_some_and(|at| at.is_dir()) =>
        {
            return CallRequest::Other(Other::Harmless);
        }
        // A read-only open that makes the file if it is missing, as `flock` does.
        ([op], Detail::Open { flags })
            if op.needs == Precondition::FreeName && flags & libc::O_EXCL == 0 =>
        {
            if flags & libc::O_TRUNC != 0 && !op.is_absent {
                (op.action, op.needs) = (Action::Truncate, Precondition::WritableOrNew);
            } else if op.path == Err(Unresolved::Unreadable) || found(op).is_some() {
                return CallRequest::Read(op.path.clone(), Some(flags));
            }
        }
        _ => {}
    }
    CallRequest::Files(ops, detail)
}

impl Resolver<'_> {
    /// A slash after the name of anything but a folder makes the call fail, fence or no fence.
    fn locate_with_slash(&mut self, argument: PathArg) -> Located {
        let has_slash = matches!(&argument, PathArg::At { path, .. } if path.as_os_str().as_bytes().ends_with(b"/"));
        let path = self.locate(argument)?;
        if has_slash && path.symlink_metadata().is_ok_and(|found| found.is_file()) {
            let is_emulated = self.pins.is_some();
            return Err(if is_emulated { Errno::ENOTDIR.into() } else { Unresolved::Nameless });
        }
        Ok(path)
    }

    fn locate(&mut self, argument: PathArg) -> Located {
        let (fd, path, follow, is_root) = match argument {
            PathArg::Abstract(name) => return Ok(name),
            PathArg::Descriptor(fd) if self.pins.is_some() => {
                let file = open(&self.link_to(fd), SEARCH, Mode::empty());
                return self.pin_through_proc(file.map_err(|_| Errno::EBADF)?);
            }
            PathArg::Descriptor(fd) => return named_file(|| self.link_to(fd), self.target_of(fd)?),
            PathArg::At { fd, path, follow, is_root } => (fd, path, follow, is_root),
        };
        let is_absolute = path.is_absolute() && !is_root;
        let folder = if is_absolute { "/".into() } else { self.target_of(fd)? };
        if !folder.is_absolute() {
            return Err(Errno::ENOTDIR.into());
        }
        let plain = match self.pins {
            _ if is_absolute && self.may_be_chrooted => None,
            Some(_) => self.pin_without_links(folder, &path, follow),
            None => self.without_links(folder, &path, follow),
        };
        if let Some(plain) = plain {
            return Ok(plain);
        }
        let top = if is_root { self.link_to(fd) } else { self.in_proc("root") };
        let start = if is_absolute { top.clone() } else { self.link_to(fd) };
        self.walk(&start, &top, &path, follow)
    }

    /// The usual case: with no `..` and no symlink on the way, a path means what it says.
    fn without_links(&mut self, mut whole: PathBuf, path: &Path, follow: bool) -> Option<PathBuf> {
        let is_spelled_out = !whole.as_os_str().as_bytes().ends_with(TOO_DEEP.as_bytes());
        whole.reserve(path.as_os_str().len() + 1);
        let mut names = 0;
        for component in path.components() {
            match component {
                Component::Normal(name) => whole.push(name),
                Component::ParentDir => return None,
                _ => continue,
            }
            names += 1;
        }
        if names <= usize::from(!follow) {
            return Some(whole);
        }
        let flags = if follow { SEARCH } else { SEARCH | OFlag::O_NOFOLLOW };
        let opened = is_spelled_out.then(|| open_no_links(&whole, flags))?;
        self.saw_absence = matches!(opened, Err(Errno::ENOENT));
        (opened.is_ok() || self.saw_absence).then_some(whole)
    }

    /// The same for a call that is emulated.
    fn pin_without_links(&mut self, folder: PathBuf, path: &Path, follow: bool) -> Option<PathBuf> {
        let is_plain = !folder.ends_with(TOO_DEEP)
            && !must_be_folder(path)
            && path.components().all(|step| step != Component::ParentDir)
            && self.caller.other_credentials().is_none();
        if !is_plain {
            return None;
        }
        let whole: PathBuf = folder.join(path).components().collect();
        let file = follow.then(|| open_no_links(&whole, SEARCH));
        let handle = match file {
            Some(Ok(file)) => Handle::File(file),
            None | Some(Err(Errno::ENOENT)) => {
                self.saw_absence = file.is_some();
                if self.saw_absence && self.only_reads {
                    return Some(whole);
                }
                let folder = open_no_links(whole.parent()?, FOLDER).ok()?;
                Handle::Entry { folder, name: whole.file_name()?.to_owned() }
            }
            Some(Err(_)) => return None,
        };
        Some(self.pin(whole, handle))
    }

    fn pin(&mut self, path: PathBuf, handle: Handle) -> PathBuf {
        if let Some(pins) = &mut self.pins {
            pins.push(Pinned { path: path.clone(), handle });
        }
        path
    }

    /// The name is read from our own descriptor, since the caller can change what its own leads to.
    fn pin_through_proc(&mut self, file: OwnedFd) -> Located {
        let target = path_of(&file)?;
        let located = named_file(|| own_link(&file), target.clone());
        self.pin(target, Handle::ThroughProc(file));
        located
    }

    /// Goes name by name from the caller's own folder, so that it works where a folder further up
    /// is closed, or the whole path is too long. `start` and `top` are links in /proc.
    fn walk(&mut self, start: &Path, top: &Path, path: &Path, follow: bool) -> Located {
        let open_link = |link| match open(link, FOLDER, Mode::empty()) {
            Err(Errno::EACCES | Errno::EPERM) => Err(Unresolved::Unreadable),
            opened => Ok(opened?),
        };
        let identity = |folder: &OwnedFd| fstat(folder).map(|at| (at.st_dev, at.st_ino));
        let (mut folder, mut pending, mut links) = (open_link(start)?, Vec::new(), 0);
        // A continued call is checked by the kernel, and an emulated one has to be checked here.
        let credentials = if self.pins.is_some() { self.caller.other_credentials() } else { None };
        push_steps(&mut pending, path);
        while let Some(step) = pending.pop() {
            let name = match step {
                PathStep::Down(name) => name,
                PathStep::Top => {
                    folder = open_link(top)?;
                    continue;
                }
                PathStep::Up => {
                    if identity(&folder)? != identity(&open_link(top)?)? {
                        folder = openat(&folder, "..", FOLDER, Mode::empty())?;
                    }
                    continue;
                }
            };
            if let Some(credentials) = &credentials
                && fstatfs(&folder)?.filesystem_type() != PROC_SUPER_MAGIC
            {
                credentials.run(|| openat(&folder, ".", FOLDER, Mode::empty()))?;
            }
            let is_last = pending.is_empty();
            let target = match readlinkat(&folder, &*name) {
                Ok(target) if follow || !is_last => PathBuf::from(target),
                Ok(_) | Err(Errno::EINVAL | Errno::ENOENT) if is_last => {
                    let (whole, mut name) = (path_of(&folder)?.join(&name), name);
                    if must_be_folder(path) {
                        name.push("/");
                    }
                    return Ok(self.pin(whole, Handle::Entry { folder, name }));
                }
                Ok(_) | Err(Errno::EINVAL) => {
                    folder = openat(&folder, &*name, FOLDER | OFlag::O_NOFOLLOW, Mode::empty())?;
                    continue;
                }
                Err(errno) => return Err(errno.into()),
            };
            links += 1;
            if links > MOST_LINKS {
                return Err(Errno::ELOOP.into());
            }
            let is_proc = fstatfs(&folder)?.filesystem_type() == PROC_SUPER_MAGIC;
            let (process, thread) = (|| self.caller.process(), self.caller.thread);
            match name.as_bytes() {
                b"self" if is_proc => push_steps(&mut pending, process().to_string().as_ref()),
                b"thread-self" if is_proc => {
                    push_steps(&mut pending, format!("{}/task/{thread}", process()).as_ref());
                }
                // A link such as /proc/PID/cwd leads to the file itself, whatever its text says.
                _ if is_proc
                    && (target.is_absolute() || target.as_os_str().as_bytes().contains(&b':')) =>
                {
                    if process_of(&path_of(&folder)?).is_some_and(is_own_thread) {
                        return Err(Errno::EACCES.into());
                    } else if is_last && self.pins.is_some() {
                        let file = openat(&folder, &*name, SEARCH, Mode::empty())?;
                        return self.pin_through_proc(file);
                    } else if is_last {
                        return named_file(|| own_link(&folder).join(&name), target);
                    }
                    folder = openat(&folder, &*name, FOLDER, Mode::empty())?;
                }
                _ => push_steps(&mut pending, &target),
            }
        }
        Ok(self.pin(path_of(&folder)?, Handle::File(folder)))
    }

    /// Where a descriptor leads, or for AT_FDCWD the working directory.
    fn target_of(&self, fd: i32) -> Located {
        proc_cache::link(self.caller.thread, fd)
            .map_or_else(|| read_proc_link(&self.link_to(fd)), |target| Ok(target.into()))
    }

    fn link_to(&self, fd: i32) -> PathBuf {
        if fd == libc::AT_FDCWD { self.in_proc("cwd") } else { self.in_proc(&format!("fd/{fd}")) }
    }

    fn in_proc(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.caller.thread).into()
    }
}

fn must_be_folder(path: &Path) -> bool {
    let bytes = path.as_os_str().as_bytes();
    bytes.ends_with(b"/") || bytes.ends_with(b"/.")
}

fn path_of(folder: &OwnedFd) -> Located {
    read_proc_link(&own_link(folder))
}

fn own_link(fd: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

fn read_proc_link(link: &Path) -> Located {
    match readlink(link) {
        Ok(target) => Ok(target.into()),
        Err(Errno::ENOENT) => Err(Errno::EBADF.into()),
        Err(Errno::ENAMETOOLONG) => nearest_spellable(link),
        Err(_) => Err(Unresolved::Unreadable),
    }
}

/// Checks the target of a link in /proc/PID/fd.
fn named_file(link: impl Fn() -> PathBuf, target: PathBuf) -> Located {
    let is_unlinked = target.as_os_str().as_bytes().ends_with(b" (deleted)")
        && link().metadata().is_ok_and(|file| file.nlink() == 0);
    if target.is_absolute() && !is_unlinked { Ok(target) } else { Err(Unresolved::Nameless) }
}

/// An ancestor decides the verdict just as well as the folder itself.
fn nearest_spellable(link: &Path) -> Located {
    let mut folder = open(link, FOLDER, Mode::empty()).map_err(|_| Unresolved::Unreadable)?;
    loop {
        folder = openat(&folder, "..", FOLDER, Mode::empty())?;
        match readlink(&own_link(&folder)) {
            Err(Errno::ENAMETOOLONG) => {}
            spelled => return Ok(Path::new(&spelled?).join(TOO_DEEP)),
        }
    }
}

fn aim(target: PidArg, caller: &Caller) -> Result<Aim, Unresolved> {
    let own_group = || Stat::of(caller.thread).map_or(Aim::Inside, |at| Aim::Group(at.group));
    let (fd, to_group) = match target {
        PidArg::Everyone => return Ok(Aim::Everyone),
        PidArg::OwnGroup => return Ok(own_group()),
        // In a PID namespace made inside the fence, every pid that can be named is inside.
        PidArg::Signed(id) if id == 0 || id == caller.thread || caller.has_own_pids() => {
            return Ok(Aim::Inside);
        }
        PidArg::Signed(id @ ..0) => return Ok(Aim::Group(id.saturating_neg())),
        PidArg::Signed(pid) => return Ok(Aim::Process(pid)),
        PidArg::Pidfd { fd, to_group } => (fd, to_group),
    };
    let link = match read_proc_link(format!("/proc/{}/fd/{fd}", caller.thread).as_ref()) {
        // Negative numbers name the caller itself; anything else is not open.
        Err(Unresolved::Fails(_)) => return Ok(if to_group { own_group() } else { Aim::Inside }),
        link => link?,
    };
    let info =
        Fields::read(caller.thread, &format!("fdinfo/{fd}")).ok_or(Unresolved::Unreadable)?;
    // A descriptor of /proc/PID serves as a pidfd too.
    Ok(match info.number("Pid", 0).or_else(|| link.file_name()?.to_str()?.parse().ok()) {
        // The process lives beyond this PID namespace, which the kernel refuses; or it has gone.
        None | Some(..=0) => Aim::Inside,
        Some(pid) if to_group => Aim::Group(pid),
        Some(pid) => Aim::Process(pid),
    })
}
