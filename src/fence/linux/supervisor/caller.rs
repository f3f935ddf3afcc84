//! The thread that is waiting in a system call: its arguments, memory and identity.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::io::{IoSlice, IoSliceMut};
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;
use std::sync::OnceLock;

use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv, process_vm_writev};
use nix::unistd::{Gid, Pid, Uid, geteuid, setfsgid, setfsuid};

use super::request::Unresolved;
use crate::fence::linux::calls;
use crate::sys::linux::Credentials;
use crate::sys::linux::proc::Fields;

/// The smallest page. A read that stays within one cannot half fail.
const PAGE: u64 = 4096;
/// Enough for most paths, and cheaper to copy than a page.
const FIRST_READ: u64 = 256;

pub struct Caller {
    pub id: u64,
    pub thread: i32,
    pub number: u32,
    pub is_32_bit: bool,
    arguments: [u64; 6],
    status: OnceCell<Option<Fields>>,
}

/// A caller's effective user and group.
#[derive(Clone, Copy)]
pub struct User {
    pub id: u32,
    group: u32,
}

impl User {
    /// Runs `work` with these file permissions, which differ from ours if the caller gave up root.
    pub fn run<T>(self, work: impl FnOnce() -> T) -> T {
        if self.id == 0 || !geteuid().is_root() {
            return work();
        }
        let own_group = setfsgid(Gid::from_raw(self.group));
        let own_user = setfsuid(Uid::from_raw(self.id));
        let result = work();
        setfsuid(own_user);
        setfsgid(own_group);
        result
    }

    /// The same for a socket call, whose peer and port go by the effective user.
    pub fn act<T>(self, work: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        if self.id == 0 || !geteuid().is_root() {
            work()
        } else {
            crate::sys::linux::as_user(self.id, self.group, work)?
        }
    }
}

/// Whether `process_vm_readv` is allowed, and Yama lets a parent use it.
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
            number: notification.data.nr as u32,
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
        self.read_at(self.pointer(argument), bytes)
    }

    pub fn read_at(&self, address: u64, bytes: &mut [u8]) -> Result<(), Unresolved> {
        read(Pid::from_raw(self.thread), address, bytes)
    }

    pub fn write(&self, address: u64, bytes: &[u8]) -> Result<(), Errno> {
        let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
        process_vm_writev(Pid::from_raw(self.thread), &[IoSlice::new(bytes)], &[remote]).map(drop)
    }

    /// The first `N` 32-bit words that an argument points to.
    pub fn words<const N: usize>(&self, argument: usize) -> Result<[i32; N], Unresolved> {
        let mut words = [[0; 4]; N];
        self.read(argument, words.as_flattened_mut())?;
        Ok(words.map(i32::from_ne_bytes))
    }

    pub fn path(&self, argument: usize) -> Result<PathBuf, Unresolved> {
        Ok(OsString::from_vec(self.text(argument, libc::PATH_MAX as usize)?).into())
    }

    /// The C string that an argument points to. Reading stops in the page that reaches `limit`.
    pub fn text(&self, argument: usize, limit: usize) -> Result<Vec<u8>, Unresolved> {
        let mut bytes = Vec::new();
        while bytes.len() < limit {
            let start = bytes.len();
            let address = self.pointer(argument).wrapping_add(start as u64);
            let wanted = if start == 0 { FIRST_READ } else { PAGE };
            bytes.resize(start + wanted.min(PAGE - address % PAGE) as usize, 0);
            read(Pid::from_raw(self.thread), address, &mut bytes[start..])?;
            if let Some(end) = bytes[start..].iter().position(|&byte| byte == 0) {
                bytes.truncate(start + end);
                return Ok(bytes);
            }
        }
        Err(Unresolved::Fails(Errno::ENAMETOOLONG))
    }

    pub fn process(&self) -> i32 {
        self.number("Tgid", 0).unwrap_or(self.thread)
    }

    pub fn user(&self) -> User {
        let id = self.number("Uid", 1).unwrap_or_else(|| geteuid().as_raw());
        User { id, group: self.number("Gid", 1).unwrap_or(id) }
    }

    /// `None` if they give the same access to files as ours, as they always do unless we are root.
    pub fn other_credentials(&self) -> Option<Credentials> {
        /// CAP_CHOWN, CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER and CAP_FSETID.
        const FOR_FILES: u64 = 0b1_1111;
        static OURS: OnceLock<Option<Credentials>> = OnceLock::new();
        let ours =
            OURS.get_or_init(|| Credentials::own().ok()).as_ref().filter(|at| at.user == 0)?;
        let words = |name| self.status().into_iter().flat_map(move |status| status.words(name));
        // A caller that cannot be looked at gets nobody's rights.
        let [user, group] = ["Uid", "Gid"].map(|name| self.number(name, 3).unwrap_or(65534));
        let mask = words("CapEff").next().and_then(|mask| u64::from_str_radix(mask, 16).ok());
        let its = Credentials {
            user,
            group,
            groups: words("Groups").filter_map(|id| id.parse().ok()).collect(),
            // Another user can have capabilities only in a namespace of its own.
            capabilities: if user == 0 { mask.unwrap_or(0) } else { 0 },
        };
        let is_alike = (its.user, its.group, &its.groups) == (ours.user, ours.group, &ours.groups)
            && (its.capabilities ^ ours.capabilities) & FOR_FILES == 0;
        (!is_alike).then_some(its)
    }

    pub fn umask(&self) -> Option<u32> {
        u32::from_str_radix(self.status()?.words("Umask").next()?, 8).ok()
    }

    /// Whether ordinary permissions would let it signal the process.
    pub fn may_signal(&self, pid: i32) -> bool {
        let user = self.user().id;
        let is_owner =
            |status: Fields| [0, 2].iter().any(|&at| status.number("Uid", at) == Some(user));
        user == 0 || Fields::read(pid, "status").is_some_and(is_owner)
    }

    /// Whether it lives in a PID namespace made inside the fence, and so counts pids differently.
    pub fn has_own_pids(&self) -> bool {
        self.status().is_some_and(|status| status.words("NSpid").count() > 1)
    }

    /// Whether it has made a user namespace, as a program's own sandbox does.
    pub fn has_own_users(&self) -> bool {
        static OURS: OnceLock<Option<PathBuf>> = OnceLock::new();
        self.has_own("user", &OURS)
    }

    pub fn has_own_network(&self) -> bool {
        static OURS: OnceLock<Option<PathBuf>> = OnceLock::new();
        self.has_own("net", &OURS)
    }

    fn has_own(&self, kind: &str, ours: &OnceLock<Option<PathBuf>>) -> bool {
        let namespace =
            |process: &str| std::fs::read_link(format!("/proc/{process}/ns/{kind}")).ok();
        namespace(&self.thread.to_string())
            .is_some_and(|its| Some(&its) != ours.get_or_init(|| namespace("self")).as_ref())
    }

    fn status(&self) -> Option<&Fields> {
        self.status.get_or_init(|| Fields::read(self.thread, "status")).as_ref()
    }

    fn number<T: std::str::FromStr>(&self, name: &str, column: usize) -> Option<T> {
        self.status()?.number(name, column)
    }
}

fn read(process: Pid, address: u64, bytes: &mut [u8]) -> Result<(), Unresolved> {
    let remote = RemoteIoVec { base: address as usize, len: bytes.len() };
    match process_vm_readv(process, &mut [IoSliceMut::new(bytes)], &[remote]) {
        Ok(length) if length == remote.len => Ok(()),
        Ok(_) | Err(Errno::EFAULT) => Err(Errno::EFAULT.into()),
        Err(_) => Err(Unresolved::Unreadable),
    }
}
