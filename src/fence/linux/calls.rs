//! Every system call that the fence cares about. The filter and the supervisor share this table.

use crate::rules::Action;

/// Calls above this number answer ENOSYS, as on an older kernel. That covers the x32 numbers.
pub const NEWEST_CALL: u32 = 471;

#[cfg(target_arch = "x86_64")]
pub const NATIVE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
pub const NATIVE: u32 = 0xc000_00b7;
pub const I386: u32 = 0x4000_0003;

/// Where a call names its file, by argument position.
#[derive(Clone, Copy, Debug)]
pub enum PathPosition {
    Path(usize),
    /// A folder's descriptor, followed by a path.
    At(usize),
    Descriptor,
}

/// Whether a final symlink is followed.
#[derive(Clone, Copy, Debug)]
pub enum Links {
    Follow,
    Keep,
    /// This argument holds `AT_*` flags.
    ByFlags(usize),
}

#[derive(Clone, Copy, Debug)]
pub enum Call {
    File(FileCall),
    Process(ProcessCall),
    /// Reaches the address in this argument.
    Connect(usize),
    /// It matters only where the network is restricted.
    Network(NetworkCall),
    Ioctl,
    /// Changes the machine, and is always refused.
    Machine(MachineOp),
    /// With OPEN_TREE_CLONE it makes a mount, whose paths the supervisor could not resolve.
    OpenTree,
    /// Reads or sets the clock, by the structure in this argument.
    AdjustClock(usize),
    Seccomp,
    Prctl,
    Chroot,
    /// Enters a Landlock domain.
    RestrictSelf,
    /// Would bypass the filter, so it appears not to exist.
    Absent,
}

#[derive(Clone, Copy, Debug)]
// Only x86 has the calls without "at".
#[cfg_attr(not(target_arch = "x86_64"), allow(dead_code))]
pub enum FileCall {
    Open(PathPosition),
    Creat,
    Openat2,
    Execute(PathPosition),
    Truncate,
    Mkdir(PathPosition),
    Symlink(PathPosition),
    Mknod(PathPosition),
    Bind,
    Unlink,
    Rmdir,
    Unlinkat,
    Rename(PathPosition, PathPosition),
    Renameat2,
    Link,
    Linkat,
    Metadata(Action, PathPosition, Links),
}

#[derive(Clone, Copy, Debug)]
pub enum NetworkCall {
    Socket,
    Pair,
    Listen,
    SetOption,
    /// Holds the position of its flags.
    SendMessage(usize),
    OwnName,
    ReceiveFrom,
    ReceiveMessage,
    /// 32-bit x86's one call for all of them, whose arguments are in memory.
    Multiplexed,
}

#[derive(Clone, Copy, Debug)]
pub enum ProcessCall {
    Kill,
    /// Signals the process or thread in the first argument; holds the signal's position.
    Signal(usize),
    PidfdSignal,
    Fcntl,
    Prlimit,
    /// Holds the `which` value that means one process; the next two mean a group and a user.
    Priority(i32),
    Schedule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MachineOp {
    Reboot,
    LoadKernel,
    LoadModule,
    UnloadModule,
    SetClock,
    AdjustClock,
    Swap,
    Accounting,
    HangUp,
    Mount,
    MakeDevice,
}

impl MachineOp {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Reboot => "reboot",
            Self::LoadKernel => "load a kernel",
            Self::LoadModule => "load a kernel module",
            Self::UnloadModule => "unload a kernel module",
            Self::SetClock => "set the clock",
            Self::AdjustClock => "adjust the clock",
            Self::Swap => "change swap",
            Self::Accounting => "change process accounting",
            Self::HangUp => "hang up the terminal",
            Self::Mount => "change a mount",
            Self::MakeDevice => "make a device node",
        }
    }
}

impl PathPosition {
    /// The position of the argument after the name.
    pub const fn next(self) -> usize {
        match self {
            Self::Path(path) => path + 1,
            Self::At(folder) => folder + 2,
            Self::Descriptor => 1,
        }
    }
}

/// The native number, the i386 numbers, and the meaning.
type CallRow = (libc::c_long, &'static [u32], Call);

pub fn of(architecture: u32) -> impl Iterator<Item = (u32, Call)> {
    table::PORTABLE.iter().chain(table::X86).flat_map(move |&(native, i386, call)| {
        let native = if architecture == NATIVE { u32::try_from(native).ok() } else { None };
        let i386 = if architecture == I386 { i386 } else { &[] };
        let i386 = i386.iter().copied();
        native.into_iter().chain(i386).map(move |number| (number, call))
    })
}

pub fn numbered(number: u32, is_32_bit: bool) -> Option<Call> {
    let fits = |(native, i386, _): &&CallRow| {
        if is_32_bit { i386.contains(&number) } else { *native == libc::c_long::from(number) }
    };
    table::X86.iter().chain(table::PORTABLE).find(fits).map(|row| row.2)
}

#[rustfmt::skip]
mod table {
    use libc::*;

    use super::Call::{self, Absent, AdjustClock, Chroot, Connect, File, Ioctl, Machine, Network, OpenTree, Prctl, Process, RestrictSelf, Seccomp};
    use super::FileCall::*;
    use super::Links::{self, ByFlags, Follow, Keep};
    use super::MachineOp::{Accounting, HangUp, LoadKernel, LoadModule, Mount, Reboot, SetClock, Swap, UnloadModule};
    use super::NetworkCall::*;
    use super::PathPosition::{self, At, Descriptor, Path};
    use super::ProcessCall::*;
    use super::CallRow;
    use crate::rules::Action::{self, Chmod, Chown, Flags, Times, Xattr};

    const fn meta(action: Action, place: PathPosition, links: Links) -> Call {
        File(Metadata(action, place, links))
    }

    pub const PORTABLE: &[CallRow] = &[
        (SYS_openat,             &[295],      File(Open(At(0)))),
        (SYS_openat2,            &[437],      File(Openat2)),
        (SYS_execve,             &[11],       File(Execute(Path(0)))),
        (SYS_execveat,           &[358],      File(Execute(At(0)))),
        (SYS_truncate,           &[92, 193],  File(Truncate)),
        (SYS_mkdirat,            &[296],      File(Mkdir(At(0)))),
        (SYS_symlinkat,          &[304],      File(Symlink(At(1)))),
        (SYS_mknodat,            &[297],      File(Mknod(At(0)))),
        (SYS_bind,               &[361],      File(Bind)),
        (SYS_connect,            &[362],      Connect(1)),
        (SYS_sendto,             &[369],      Connect(4)),
        (SYS_socket,             &[359],      Network(Socket)),
        (SYS_socketpair,         &[360],      Network(Pair)),
        (SYS_listen,             &[363],      Network(Listen)),
        (SYS_setsockopt,         &[366],      Network(SetOption)),
        (SYS_sendmsg,            &[370],      Network(SendMessage(2))),
        (SYS_sendmmsg,           &[345],      Network(SendMessage(3))),
        (SYS_getsockname,        &[367],      Network(OwnName)),
        (SYS_recvfrom,           &[371],      Network(ReceiveFrom)),
        (SYS_recvmsg,            &[372],      Network(ReceiveMessage)),
        (ONLY_I386,              &[102],      Network(Multiplexed)),
        (SYS_unlinkat,           &[301],      File(Unlinkat)),
        (RENAMEAT,               &[302],      File(Rename(At(0), At(2)))),
        (SYS_renameat2,          &[353],      File(Renameat2)),
        (SYS_linkat,             &[303],      File(Linkat)),
        (SYS_fchmod,             &[94],       meta(Chmod, Descriptor, Follow)),
        (SYS_fchmodat,           &[306],      meta(Chmod, At(0), Follow)),
        (FCHMODAT2,              &[452],      meta(Chmod, At(0), ByFlags(3))),
        (SYS_fchown,             &[95, 207],  meta(Chown, Descriptor, Follow)),
        (SYS_fchownat,           &[298],      meta(Chown, At(0), ByFlags(4))),
        (SYS_utimensat,          &[320, 412], meta(Times, At(0), ByFlags(3))),
        (SYS_setxattr,           &[226],      meta(Xattr, Path(0), Follow)),
        (SYS_lsetxattr,          &[227],      meta(Xattr, Path(0), Keep)),
        (SYS_fsetxattr,          &[228],      meta(Xattr, Descriptor, Follow)),
        (SETXATTRAT,             &[463],      meta(Xattr, At(0), ByFlags(2))),
        (SYS_removexattr,        &[235],      meta(Xattr, Path(0), Follow)),
        (SYS_lremovexattr,       &[236],      meta(Xattr, Path(0), Keep)),
        (SYS_fremovexattr,       &[237],      meta(Xattr, Descriptor, Follow)),
        (REMOVEXATTRAT,          &[466],      meta(Xattr, At(0), ByFlags(2))),
        (FILE_SETATTR,           &[469],      meta(Flags, At(0), ByFlags(4))),
        (SYS_ioctl,              &[54],       Ioctl),
        (SYS_kill,               &[37],       Process(Kill)),
        (SYS_tkill,              &[238],      Process(Signal(1))),
        (SYS_tgkill,             &[270],      Process(Signal(2))),
        (SYS_rt_sigqueueinfo,    &[178],      Process(Signal(1))),
        (SYS_rt_tgsigqueueinfo,  &[335],      Process(Signal(2))),
        (SYS_pidfd_send_signal,  &[424],      Process(PidfdSignal)),
        (SYS_fcntl,              &[55, 221],  Process(Fcntl)),
        (SYS_prlimit64,          &[340],      Process(Prlimit)),
        (SYS_setpriority,        &[97],       Process(Priority(0))),
        (SYS_ioprio_set,         &[289],      Process(Priority(1))),
        (SYS_sched_setaffinity,  &[241],      Process(Schedule)),
        (SYS_sched_setscheduler, &[156],      Process(Schedule)),
        (SYS_sched_setparam,     &[154],      Process(Schedule)),
        (SYS_sched_setattr,      &[351],      Process(Schedule)),
        (SYS_reboot,             &[88],       Machine(Reboot)),
        (SYS_kexec_load,         &[283],      Machine(LoadKernel)),
        (SYS_kexec_file_load,    &[],         Machine(LoadKernel)),
        (SYS_init_module,        &[128],      Machine(LoadModule)),
        (SYS_finit_module,       &[350],      Machine(LoadModule)),
        (SYS_delete_module,      &[129],      Machine(UnloadModule)),
        (SYS_settimeofday,       &[25, 79],   Machine(SetClock)),
        (SYS_clock_settime,      &[264, 404], Machine(SetClock)),
        (SYS_swapon,             &[87],       Machine(Swap)),
        (SYS_swapoff,            &[115],      Machine(Swap)),
        (SYS_acct,               &[51],       Machine(Accounting)),
        (SYS_vhangup,            &[111],      Machine(HangUp)),
        (SYS_mount,              &[21],       Machine(Mount)),
        (SYS_umount2,            &[22, 52],   Machine(Mount)),
        (SYS_fspick,             &[433],      Machine(Mount)),
        (SYS_mount_setattr,      &[442],      Machine(Mount)),
        (SYS_fsopen,             &[430],      Machine(Mount)),
        (SYS_move_mount,         &[429],      Machine(Mount)),
        (SYS_pivot_root,         &[217],      Machine(Mount)),
        (OPEN_TREE_ATTR,         &[467],      Machine(Mount)),
        (SYS_open_tree,          &[428],      OpenTree),
        (SYS_adjtimex,           &[124],      AdjustClock(0)),
        (SYS_clock_adjtime,      &[343, 405], AdjustClock(1)),
        (SYS_seccomp,            &[354],      Seccomp),
        (SYS_prctl,              &[172],      Prctl),
        (SYS_chroot,             &[61],       Chroot),
        (RESTRICT_SELF,          &[446],      RestrictSelf),
        (SYS_io_uring_setup,     &[425],      Absent),
        (SYS_io_uring_enter,     &[426],      Absent),
        (SYS_io_uring_register,  &[427],      Absent),
        (SYS_open_by_handle_at,  &[342],      Absent),
    ];

    #[cfg(target_arch = "x86_64")]
    pub const X86: &[CallRow] = &[
        (SYS_open,               &[5],        File(Open(Path(0)))),
        (SYS_creat,              &[8],        File(Creat)),
        (SYS_mkdir,              &[39],       File(Mkdir(Path(0)))),
        (SYS_symlink,            &[83],       File(Symlink(Path(1)))),
        (SYS_mknod,              &[14],       File(Mknod(Path(0)))),
        (SYS_unlink,             &[10],       File(Unlink)),
        (SYS_rmdir,              &[40],       File(Rmdir)),
        (SYS_rename,             &[38],       File(Rename(Path(0), Path(1)))),
        (SYS_link,               &[9],        File(Link)),
        (SYS_chmod,              &[15],       meta(Chmod, Path(0), Follow)),
        (SYS_chown,              &[182, 212], meta(Chown, Path(0), Follow)),
        (SYS_lchown,             &[16, 198],  meta(Chown, Path(0), Keep)),
        (SYS_utime,              &[30],       meta(Times, Path(0), Follow)),
        (SYS_utimes,             &[271],      meta(Times, Path(0), Follow)),
        (SYS_futimesat,          &[299],      meta(Times, At(0), Follow)),
    ];

    #[cfg(not(target_arch = "x86_64"))]
    pub const X86: &[CallRow] = &[];

    const ONLY_I386: c_long = -1;

    // Numbers that the libc crate lacks for some target.
    const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
    const RESTRICT_SELF: c_long = 446;
    const FCHMODAT2: c_long = 452;
    const SETXATTRAT: c_long = 463;
    const REMOVEXATTRAT: c_long = 466;
    const OPEN_TREE_ATTR: c_long = 467;
    const FILE_SETATTR: c_long = 469;
}

/// The `ioctl` requests that matter.
pub mod request {
    /// TIOCSTI and TIOCLINUX.
    pub const TYPE: [u32; 2] = [0x5412, 0x541c];
    /// TCSETSW in both widths, and TIOCSPGRP. A shell makes one of these before each prompt.
    pub const TAKE_TERMINAL: [u32; 3] = [0x5403, 0x402c_542c, SET_FOREGROUND];
    /// TIOCSPGRP.
    pub const SET_FOREGROUND: u32 = 0x5410;
    /// TIOCVHANGUP.
    pub const HANG_UP: [u32; 1] = [0x5437];
    /// FIOSETOWN and SIOCSPGRP, which choose who gets SIGIO.
    pub const SET_OWNER: [u32; 2] = [0x8901, 0x8902];
    /// These change a file through a read-only descriptor: FS_IOC_SETFLAGS and FS_IOC_SETVERSION
    /// in both widths, FS_IOC_FSSETXATTR, FS_IOC_ENABLE_VERITY, FS_IOC_SET_ENCRYPTION_POLICY.
    pub const SET_FLAGS: [u32; 7] =
        [0x4008_6602, 0x4004_6602, 0x4008_7602, 0x4004_7602, 0x401c_5820, 0x4080_6685, 0x800c_6613];
}

pub const F_SETOWN_EX: i32 = 15;
