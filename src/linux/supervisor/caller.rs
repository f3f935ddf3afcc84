//! The thread that is waiting in a system call: its arguments, memory and identity.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::{Gid, Pid, Uid, geteuid, setfsgid, setfsuid};

use crate::linux::calls;
use crate::linux::proc::Fields;

/// The smallest page. A read that stays within one cannot half fail.
const PAGE: u64 = 4096;
/// Enough for most paths, and cheaper to copy than a page.
const FIRST_READ: u64 = 256;

pub struct Caller {
    pub id: u64,
    pub thread: i32,
    pub is_32_bit: bool,
    arguments: [u64; 6],
    status: OnceCell<Option<Fields>>,
}

/// Why an argument has no path to judge.
#[derive(Debug)]
pub enum Unresolved {
    /// The call would fail with this error anyway.
    Fails(Errno),
    /// A pipe, a socket or a file that no longer has a name.
    Nameless,
    /// The supervisor is not allowed to look.
    Hidden,
    /// A folder on the way cannot be searched by the supervisor.
    Closed,
}

impl From<Errno> for Unresolved {
    fn from(errno: Errno) -> Self {
        match errno {
            Errno::ENOENT | Errno::ENOTDIR | Errno::ELOOP | Errno::EFAULT => Self::Fails(errno),
            Errno::EACCES => Self::Closed,
            _ => Self::Hidden,
        }
    }
}

/// Whether the call for it is allowed, and Yama lets a parent use it.
pub fn may_read_children() -> bool {
    static SAMPLE: u8 = 0;
    let yama_allows = match std::fs::read("/proc/sys/kernel/yama/ptrace_scope").as_deref() {
        Ok(b"2\n") => geteuid().is_root(),
        Ok(b"3\n") => false,
        _ => true,
    };
    yama_allows && read(Pid::this(), &raw const SAMPLE as u64, &mut [0]).is_ok()
}

impl Caller {
    pub fn new(notification: &libc::seccomp_notif) -> Self {
        let is_32_bit = notification.data.arch != calls::NATIVE;
        let width = if is_32_bit { u32::MAX.into() } else { u64::MAX };
        Self {
            id: notification.id,
            thread: notification.pid as i32,
            is_32_bit,
            arguments: notification.data.args.map(|argument| argument & width),
            status: OnceCell::new(),
        }
    }

    pub fn int(&self, argument: usize) -> i32 {
        self.pointer(argument) as i32
    }

    pub fn pointer(&self, argument: usize) -> u64 {
        self.arguments.get(argument).copied().unwrap_or(0)
    }

    /// Fills `bytes` from the memory that an argument points to.
    pub fn read(&self, argument: usize, bytes: &mut [u8]) -> Result<(), Unresolved> {
        Ok(read(Pid::from_raw(self.thread), self.pointer(argument), bytes)?)
    }

    pub fn write(&self, argument: usize, bytes: &[u8]) -> Result<(), Errno> {
        let remote = RemoteIoVec { base: self.pointer(argument) as usize, len: bytes.len() };
        process_vm_writev(Pid::from_raw(self.thread), &[IoSlice::new(bytes)], &[remote]).map(drop)
    }

    /// The first `N` 32-bit words that an argument points to.
    pub fn words<const N: usize>(&self, argument: usize) -> Result<[i32; N], Unresolved> {
        let mut words = [[0; 4]; N];
        self.read(argument, words.as_flattened_mut())?;
        Ok(words.map(i32::from_ne_bytes))
    }

    pub fn path(&self, argument: usize) -> Result<PathBuf, Unresolved> {
        let mut bytes = Vec::new();
        while bytes.len() < libc::PATH_MAX as usize {
            let start = bytes.len();
            let address = self.pointer(argument).wrapping_add(start as u64);
            let wanted = if start == 0 { FIRST_READ } else { PAGE };
            bytes.resize(start + wanted.min(PAGE - address % PAGE) as usize, 0);
            read(Pid::from_raw(self.thread), address, &mut bytes[start..])?;
            if let Some(end) = bytes[start..].iter().position(|&byte| byte == 0) {
                bytes.truncate(start + end);
                return Ok(OsString::from_vec(bytes).into());
            }
        }
        Err(Unresolved::Fails(Errno::ENAMETOOLONG))
    }

    pub fn process(&self) -> i32 {
        self.number("Tgid", 0).unwrap_or(self.thread)
    }

    /// The effective user.
    pub fn user(&self) -> u32 {
        self.number("Uid", 1).unwrap_or_else(|| geteuid().as_raw())
    }

    /// Whether it lives in a PID namespace made inside the fence, and so counts pids differently.
    pub fn has_own_pids(&self) -> bool {
        self.status().is_some_and(|status| status.words("NSpid").count() > 1)
    }

    /// Whether it has made a user namespace, as a program's own sandbox does.
    pub fn has_own_users(&self) -> bool {
        let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
        namespace(&self.thread.to_string()).is_some_and(|its| Some(its) != namespace("self"))
    }

    /// Runs `check` with the caller's file permissions, which differ if it has given up root.
    pub fn as_user<T>(&self, check: impl FnOnce(u32) -> T) -> T {
        let user = self.user();
        if user == 0 || !geteuid().is_root() {
            return check(user);
        }
        let own_group = setfsgid(Gid::from_raw(self.number("Gid", 1).unwrap_or(user)));
        let own_user = setfsuid(Uid::from_raw(user));
        let result = check(user);
        setfsuid(own_user);
        setfsgid(own_group);
        result
    }

    fn status(&self) -> Option<&Fields> {
        self.status.get_or_init(|| Fields::read(self.thread, "status")).as_ref()
    }

    fn number<T: std::str::FromStr>(&self, name: &str, column: usize) -> Option<T> {
        self.status()?.number(name, column)
    }
}

fn read(process: Pid, address: u64, bytes: &mut [u8]) -> Result<(), Errno> {
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    let length = process_vm_readv(process, &mut [IoSliceMut::new(bytes)], &[remote])?;
    if length == remote.len { Ok(()) } else { Err(Errno::EFAULT) }
}
