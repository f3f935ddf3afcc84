//! Carries an emulated call out, on what its paths were pinned to.

use std::ffi::OsString;
use std::fs::{File, Metadata};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, OFlag, open, openat};
use nix::sys::stat::{Mode, fchmod};
use nix::sys::statfs::{PROC_SUPER_MAGIC, fstatfs};
use nix::unistd::{UnlinkatFlags, linkat, truncate, unlinkat};

use super::call::EmulatedCall;
use super::domains::Domains;
use super::waiting::WaitingOpen;
use crate::fence::linux::supervisor::caller::Caller;
use crate::fence::linux::supervisor::facts::LiveFacts;
use crate::fence::linux::supervisor::judge::Judge;
use crate::fence::linux::supervisor::pinned::{Handle, Pinned};
use crate::rules::{Action, Facts, GrantKind, process_of};
use crate::sys::fs::SEARCH;
use crate::sys::linux::proc::{self, Fields, Stat};
use crate::sys::linux::rename_with_flags;

/// The monitor's files in /proc that any process may read, as `ps` does.
const PUBLIC_IN_PROC: [&str; 7] = ["cgroup", "cmdline", "comm", "stat", "statm", "status", "wchan"];
/// The major numbers of /dev/null and its like, of /dev/ptmx, and of pseudo-terminals. They open at once.
const QUICK_DEVICES: [u32; 3] = [1, 5, 136];
/// The monitor leads a session, and must not get a terminal.
const ALWAYS: OFlag = OFlag::O_CLOEXEC.union(OFlag::O_NOCTTY);

/// A call, and what its paths led to.
pub struct Emulation {
    pub call: EmulatedCall,
    pub pins: Vec<Pinned>,
}

pub enum Performed {
    Zero,
    Opened(OwnedFd),
    Waiting(WaitingOpen),
    /// The pin turned out to be this hidden file.
    Hidden(PathBuf),
    /// The name was free when it was judged, and is taken now.
    Outdated,
}

struct Performer<'a> {
    caller: &'a Caller,
    judge: &'a Judge,
    domains: &'a Domains,
}

impl Emulation {
    pub fn perform(
        self,
        caller: &Caller,
        judge: &Judge,
        domains: &Domains,
    ) -> nix::Result<Performed> {
        let performer = Performer { caller, judge, domains };
        let mut pins = self.pins.into_iter();
        let mut pin = || pins.next().ok_or_else(|| self.call.error_without_name(caller));
        match self.call {
            EmulatedCall::Open { flags, mode } => {
                performer.open(pin()?, OFlag::from_bits_retain(flags), mode)
            }
            EmulatedCall::Truncate { length } => {
                let Pinned { path, handle } = pin()?;
                let file = File::from(handle.into_file()?);
                if let Some(name) = performer.hidden_name(&path, &metadata(&file)?) {
                    return Ok(Performed::Hidden(name));
                }
                performer.change(move || truncate(&own_link(&file), length))
            }
            EmulatedCall::Remove { flags, .. } => {
                let kind = match flags {
                    0 => UnlinkatFlags::NoRemoveDir,
                    libc::AT_REMOVEDIR => UnlinkatFlags::RemoveDir,
                    _ => return Err(Errno::EINVAL),
                };
                let (folder, name) = entry(pin()?)?;
                performer.change(move || unlinkat(folder, &*name, kind))
            }
            EmulatedCall::Rename { flags } => {
                let (from, to) = (entry(pin()?)?, entry(pin()?)?);
                performer
                    .change(move || rename_with_flags((&from.0, &from.1), (&to.0, &to.1), flags))
            }
            EmulatedCall::Link { flags }
                if flags & !(libc::AT_SYMLINK_FOLLOW | libc::AT_EMPTY_PATH) != 0 =>
            {
                Err(Errno::EINVAL)
            }
            EmulatedCall::Link { .. } => {
                let (Pinned { path, handle }, (folder, name)) = (pin()?, entry(pin()?)?);
                let file = File::from(handle.into_file()?);
                if let Some(name) = performer.hidden_name(&path, &metadata(&file)?) {
                    return Ok(Performed::Hidden(name));
                }
                let follow = AtFlags::AT_SYMLINK_FOLLOW;
                performer.change(move || linkat(AT_FDCWD, &own_link(&file), folder, &*name, follow))
            }
        }
    }
}

impl Performer<'_> {
    fn open(
        &self,
        Pinned { path, handle }: Pinned,
        flags: OFlag,
        mode: u32,
    ) -> nix::Result<Performed> {
        let is_through_proc = matches!(handle, Handle::ThroughProc(_));
        let is_exclusive = flags.contains(OFlag::O_CREAT | OFlag::O_EXCL);
        let file = match handle {
            Handle::Entry { folder, name } => {
                match openat(&folder, &*name, SEARCH | OFlag::O_NOFOLLOW, Mode::empty()) {
                    Err(Errno::ENOENT) if flags.contains(OFlag::O_CREAT) => {
                        return match self.create(folder, name, flags | OFlag::O_EXCL, mode) {
                            Err(Errno::EEXIST) if !is_exclusive => Ok(Performed::Outdated),
                            created => created,
                        };
                    }
                    found => found?,
                }
            }
            Handle::File(file) | Handle::ThroughProc(file) => file,
        };
        if is_exclusive {
            return Err(Errno::EEXIST);
        } else if flags.contains(OFlag::O_TMPFILE) {
            return self.create(file, ".".into(), flags, mode);
        }
        let mut file = File::from(file);
        let found = metadata(&file)?;
        if let Some(name) = self.hidden_name(&path, &found) {
            return Ok(Performed::Hidden(name));
        } else if found.is_symlink() {
            return if flags.contains(OFlag::O_NOFOLLOW) {
                Err(Errno::ELOOP)
            } else {
                Ok(Performed::Outdated)
            };
        } else if found.file_type().is_char_device() && found.rdev() == libc::makedev(5, 0) {
            file = self.controlling_terminal()?;
        }
        let needs_no_opener = if is_in_proc(&file, &found)? {
            self.is_about_insider(&path)?
        } else {
            !is_through_proc && self.is_plain_read(&path, &found, flags)
        };
        let reopen =
            move || open(&own_link(&file), flags & !OFlag::O_NOFOLLOW | ALWAYS, Mode::empty());
        if needs_no_opener {
            return self.as_caller(reopen)().map(Performed::Opened);
        }
        let kind = found.file_type();
        let may_wait = kind.is_fifo()
            || kind.is_char_device() && !QUICK_DEVICES.contains(&libc::major(found.rdev()));
        if may_wait && !flags.contains(OFlag::O_NONBLOCK) {
            return self.confined(|| WaitingOpen::start(reopen)).map(Performed::Waiting);
        }
        self.confined(reopen).map(Performed::Opened)
    }

    /// The opener's umask is the one that the command started with, and a thread cannot have its own.
    fn create(
        &self,
        folder: OwnedFd,
        name: OsString,
        flags: OFlag,
        mode: u32,
    ) -> nix::Result<Performed> {
        static OURS: LazyLock<Option<u32>> = LazyLock::new(|| {
            let status = Fields::read(std::process::id() as i32, "status")?;
            u32::from_str_radix(status.words("Umask").next()?, 8).ok()
        });
        let other_umask = self.caller.umask().filter(|umask| Some(*umask) != *OURS);
        let mode = Mode::from_bits_truncate(mode & !other_umask.unwrap_or(0));
        self.confined(move || {
            let file = openat(folder, &*name, flags | ALWAYS, mode)?;
            if other_umask.is_some() {
                // Some filesystems have no modes.
                let _ = fchmod(&file, mode);
            }
            Ok(Performed::Opened(file))
        })
    }

    /// The path was judged before the file was pinned, and a file can have other names.
    fn hidden_name(&self, path: &Path, file: &Metadata) -> Option<PathBuf> {
        if file.is_dir() {
            return None;
        }
        let (rules, bytes) = (&self.judge.rules, path.as_os_str().as_bytes());
        let named = bytes.strip_suffix(b" (deleted)").map(std::ffi::OsStr::from_bytes);
        let names =
            [Some(path), named.map(Path::new), self.judge.hidden_files.name_of_file(file, rules)];
        let is_hidden = |name: &&Path| rules.hiding(name).is_some_and(|hidden| hidden.is_inside());
        names.into_iter().flatten().find(is_hidden).map(Path::to_owned)
    }

    /// Landlock lets the command read all of a writable folder, so such a read is spared the trip to the opener.
    fn is_plain_read(&self, path: &Path, file: &Metadata, flags: OFlag) -> bool {
        let mut trees =
            self.judge.rules.grants.iter().filter(|grant| grant.kind == GrantKind::Tree);
        file.is_file()
            && !flags.intersects(OFlag::O_ACCMODE | OFlag::O_TRUNC)
            && trees.any(|tree| tree.reaches(Action::Write, path) && !tree.excepts(path))
            && self.judge.rules.hiding(path).is_none()
            && self.domains.is_plain(self.caller.thread)
    }

    /// For a file in /proc. The opener's domain may not inspect the command's processes, and ours may.
    /// Both may inspect the monitor, which holds the variables that the command does not get.
    fn is_about_insider(&self, path: &Path) -> nix::Result<bool> {
        let Some(pid) = process_of(path) else {
            return if path.starts_with("/proc") { Ok(false) } else { Err(Errno::EACCES) };
        };
        if proc::is_own_thread(pid) {
            let is_public = PUBLIC_IN_PROC.iter().any(|name| path.ends_with(name));
            let only_reads = matches!(EmulatedCall::of(self.caller), Some(EmulatedCall::Open { flags, .. }) if flags & libc::O_ACCMODE == 0);
            return if is_public && only_reads { Ok(false) } else { Err(Errno::EACCES) };
        }
        let is_reachable = self.domains.is_plain(self.caller.thread) || !self.domains.is_plain(pid);
        let facts = LiveFacts { judge: self.judge, caller: self.caller };
        Ok(is_reachable && facts.is_inside(pid) == Some(true))
    }

    /// What /dev/tty means to the caller.
    fn controlling_terminal(&self) -> nix::Result<File> {
        let device = Stat::of(self.caller.thread).map_or(0, |process| process.terminal);
        let is_the_one = |path: &PathBuf| {
            path.symlink_metadata()
                .is_ok_and(|at| at.file_type().is_char_device() && at.rdev() == device)
        };
        let entries = ["/dev/pts", "/dev"].into_iter().flat_map(std::fs::read_dir).flatten();
        let path = entries.flatten().map(|entry| entry.path()).find(is_the_one);
        open(&path.ok_or(Errno::ENXIO)?, SEARCH, Mode::empty()).map(File::from)
    }

    fn change(
        &self,
        call: impl FnOnce() -> nix::Result<()> + Send + 'static,
    ) -> nix::Result<Performed> {
        self.confined(call).map(|()| Performed::Zero)
    }

    fn confined<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> nix::Result<T> + Send + 'static,
    ) -> nix::Result<T> {
        self.domains.opener_of(self.caller.thread).run(self.as_caller(call))
    }

    fn as_caller<T, F: FnOnce() -> nix::Result<T>>(
        &self,
        call: F,
    ) -> impl FnOnce() -> nix::Result<T> + use<T, F> {
        let credentials = self.caller.other_credentials();
        move || match credentials {
            Some(credentials) => credentials.run(call),
            None => call(),
        }
    }
}

fn entry(pinned: Pinned) -> nix::Result<(OwnedFd, OsString)> {
    match pinned.handle {
        Handle::Entry { folder, name } => Ok((folder, name)),
        _ => Err(Errno::EBUSY),
    }
}

fn metadata(file: &File) -> nix::Result<Metadata> {
    file.metadata().map_err(|error| Errno::try_from(error).unwrap_or(Errno::EIO))
}

/// /proc has no device of its own, which spares the files on a disk this call.
fn is_in_proc(file: &File, found: &Metadata) -> nix::Result<bool> {
    Ok(libc::major(found.dev()) == 0 && fstatfs(file)?.filesystem_type() == PROC_SUPER_MAGIC)
}

fn own_link(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}
