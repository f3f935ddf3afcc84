//! Changes one thread's user, groups and capabilities. The C library's functions would change every thread.

use nix::errno::Errno;
use nix::unistd::{Gid, getegid, geteuid, getgroups};

const CAPABILITY_VERSION_3: u32 = 0x2008_0522;

/// The effective, permitted and inheritable sets: their low words, then their high words.
type CapabilitySets = [u32; 6];

/// All that decides which files a thread may open.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credentials {
    pub user: u32,
    pub group: u32,
    pub groups: Vec<u32>,
    /// The effective ones, as a mask.
    pub capabilities: u64,
}

impl Credentials {
    pub fn own() -> nix::Result<Self> {
        let sets = capabilities()?;
        Ok(Self {
            user: geteuid().as_raw(),
            group: getegid().as_raw(),
            groups: getgroups()?.into_iter().map(Gid::as_raw).collect(),
            capabilities: u64::from(sets[0]) | u64::from(sets[3]) << 32,
        })
    }

    /// Runs `work` with these credentials, on this thread alone. It takes root.
    pub fn run<T>(&self, work: impl FnOnce() -> nix::Result<T>) -> nix::Result<T> {
        let (own, held) = (Self::own()?, capabilities()?);
        let mut lowered = held;
        lowered[0] &= self.capabilities as u32;
        lowered[3] &= (self.capabilities >> 32) as u32;
        let has_other_groups = self.groups != own.groups;
        if has_other_groups {
            set_groups(&self.groups)?;
        }
        let with_fewer_capabilities = || {
            set_capabilities(&lowered)?;
            let result = work();
            set_capabilities(&held).and(result)
        };
        let result = as_user(self.user, self.group, with_fewer_capabilities).flatten();
        if has_other_groups {
            set_groups(&own.groups)?;
        }
        result
    }
}

/// Runs `work` with this effective user and group, on this thread alone. It takes root.
pub fn as_user<T>(user: u32, group: u32, work: impl FnOnce() -> T) -> nix::Result<T> {
    let set = |call, id: u32| {
        // SAFETY: both calls take no pointer.
        Errno::result(unsafe { libc::syscall(call, u32::MAX, id, u32::MAX) })
    };
    let (own_user, own_group) = (geteuid().as_raw(), getegid().as_raw());
    let result = set(libc::SYS_setresgid, group)
        .and_then(|_| set(libc::SYS_setresuid, user))
        .map(|_| work());
    set(libc::SYS_setresuid, own_user).and(set(libc::SYS_setresgid, own_group)).and(result)
}

/// Under `no_new_privs` no program can regain them.
pub fn drop_capabilities(mask: u64) -> nix::Result<()> {
    let held = capabilities()?;
    let mut sets = held;
    sets[..3].iter_mut().for_each(|set| *set &= !(mask as u32));
    sets[3..].iter_mut().for_each(|set| *set &= !((mask >> 32) as u32));
    if sets == held { Ok(()) } else { set_capabilities(&sets) }
}

fn capabilities() -> nix::Result<CapabilitySets> {
    let (mut header, mut sets) = ([CAPABILITY_VERSION_3, 0], CapabilitySets::default());
    // SAFETY: both arrays have the size that version 3 writes.
    let result = unsafe { libc::syscall(libc::SYS_capget, header.as_mut_ptr(), sets.as_mut_ptr()) };
    Errno::result(result).map(|_| sets)
}

fn set_capabilities(sets: &CapabilitySets) -> nix::Result<()> {
    let mut header = [CAPABILITY_VERSION_3, 0];
    // SAFETY: both arrays have the size that version 3 reads.
    Errno::result(unsafe { libc::syscall(libc::SYS_capset, header.as_mut_ptr(), sets.as_ptr()) })
        .map(drop)
}

fn set_groups(groups: &[u32]) -> nix::Result<()> {
    // SAFETY: the kernel reads as many ids as the slice holds.
    Errno::result(unsafe { libc::syscall(libc::SYS_setgroups, groups.len(), groups.as_ptr()) })
        .map(drop)
}
