//! Step 1: turns a call's number and arguments into a request. It reads only the caller's memory.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;

use super::caller::Caller;
use super::request::{CallRequest, Decoded, Detail, Other, PathArg, PathOp, PidArg, Unresolved};
use crate::fence::events::LONGEST_QUESTION;
use crate::fence::linux::calls::{
    self, Call, FileCall, Links, MachineOp, PathPosition, ProcessCall, request,
};
use crate::rules::{Action, ProcessOp};
use crate::sys::precondition::Precondition;

/// The `adjtimex` modes that only read: none, and ADJ_OFFSET_SS_READ.
const READING_MODES: [i32; 2] = [0, 0xa001];
const PIDFD_SIGNAL_PROCESS_GROUP: i32 = 4;
const F_OWNER_PGRP: i32 = 2;
const HARMLESS: Decoded = CallRequest::Other(Other::Harmless);

type Argument = Result<PathArg, Unresolved>;

pub fn decode(caller: &Caller) -> Decoded {
    CallRequest::Other(
        match calls::numbered(caller.number, caller.is_32_bit).unwrap_or(Call::Absent) {
            Call::File(call) => return file_call(call, caller),
            Call::Process(call) => return process_call(call, caller),
            Call::Connect(at) => {
                return address(caller, at, true).map_or(HARMLESS, CallRequest::Connect);
            }
            Call::Ioctl => match caller.int(1) as u32 {
                asked if request::TYPE.contains(&asked) => Other::Type,
                asked if request::TAKE_TERMINAL.contains(&asked) => {
                    Other::TakeTerminal { sets_modes: asked != request::SET_FOREGROUND }
                }
                asked if request::HANG_UP.contains(&asked) => Other::Machine(MachineOp::HangUp),
                asked if request::SET_OWNER.contains(&asked) => {
                    let owner = caller.words(2).map(|[owner]| PidArg::Signed(owner));
                    return CallRequest::Process(ProcessOp::SetOwner, owner);
                }
                _ => {
                    return metadata(
                        caller,
                        Action::Flags,
                        PathPosition::Descriptor,
                        Links::Follow,
                    );
                }
            },
            Call::Machine(op) => Other::Machine(op),
            Call::OpenTree => Other::Machine(MachineOp::Mount),
            Call::AdjustClock(argument) => match caller.words(argument) {
                Ok([modes]) if !READING_MODES.contains(&modes) => {
                    Other::Machine(MachineOp::AdjustClock)
                }
                // The command has no CAP_SYS_TIME, so the kernel has the last word.
                _ => Other::Harmless,
            },
            // libseccomp tests for the feature by passing no program.
            Call::Seccomp if caller.pointer(2) == 0 => Other::Harmless,
            Call::Seccomp => Other::Listener,
            Call::Prctl if caller.int(0) == libc::PR_SET_DUMPABLE => {
                if caller.pointer(1) == 0 {
                    Other::HideMemory
                } else {
                    Other::Harmless
                }
            }
            Call::Prctl => match caller.text(1, LONGEST_QUESTION) {
                Ok(text) => {
                    Other::Control { question: caller.int(4) as u32, text, room: caller.pointer(3) }
                }
                Err(_) => Other::Fails(Errno::EFAULT),
            },
            Call::Chroot => Other::Chroot,
            Call::RestrictSelf => Other::RestrictSelf,
            Call::Network(_) => Other::Harmless,
            Call::Absent => Other::Fails(Errno::ENOSYS),
        },
    )
}

fn file_call(call: FileCall, caller: &Caller) -> Decoded {
    use Precondition::*;
    let on_entry = |action, needs, place| op(action, needs, entry(caller, place));
    let rename = |from, needs, to| {
        vec![on_entry(Action::Rename, Movable, from), on_entry(Action::Rename, needs, to)]
    };
    let link = |from, to, flags: i32| {
        let (follow, may_be_empty) = (flags & libc::AT_SYMLINK_FOLLOW, flags & libc::AT_EMPTY_PATH);
        let source = file(caller, from, follow != 0, may_be_empty != 0);
        vec![op(Action::Link, OwnedOrWritable, source), on_entry(Action::Link, FreeName, to)]
    };
    let ops = match call {
        FileCall::Open(place) => return open(caller, place, caller.int(place.next()), false),
        FileCall::Execute(place) => {
            return CallRequest::Read(
                file(caller, place, true, matches!(place, PathPosition::At(_))),
                None,
            );
        }
        FileCall::Creat => {
            return open(
                caller,
                PathPosition::Path(0),
                libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC,
                false,
            );
        }
        // `struct open_how`: flags, mode and resolve, each 64 bits wide.
        FileCall::Openat2 => match caller.words(2) {
            Ok([flags, _, _, _, resolve, _]) => {
                return open(
                    caller,
                    PathPosition::At(0),
                    flags,
                    resolve as u64 & libc::RESOLVE_IN_ROOT != 0,
                );
            }
            Err(why) => vec![op(Action::Write, WritableOrNew, Err(why))],
        },
        FileCall::Metadata(action, place, links) => return metadata(caller, action, place, links),
        FileCall::Bind => {
            let Some(name) = address(caller, 1, false) else { return HARMLESS };
            if matches!(name, Ok(PathArg::Abstract(_))) {
                return HARMLESS;
            }
            return CallRequest::Files(vec![op(Action::Create, FreeName, name)], Detail::Bind);
        }
        FileCall::Mknod(place) if is_device(caller.int(place.next())) => {
            return CallRequest::Other(Other::Machine(MachineOp::MakeDevice));
        }
        FileCall::Truncate => {
            vec![op(
                Action::Truncate,
                WritableFile,
                file(caller, PathPosition::Path(0), true, false),
            )]
        }
        FileCall::Mkdir(place) => vec![on_entry(Action::Mkdir, FreeName, place)],
        FileCall::Symlink(place) | FileCall::Mknod(place) => {
            vec![on_entry(Action::Create, FreeName, place)]
        }
        FileCall::Unlink => vec![on_entry(Action::Delete, RemovableFile, PathPosition::Path(0))],
        FileCall::Rmdir => vec![on_entry(Action::Delete, RemovableFolder, PathPosition::Path(0))],
        FileCall::Unlinkat => {
            let is_folder = caller.int(2) & libc::AT_REMOVEDIR != 0;
            let needs = if is_folder { RemovableFolder } else { RemovableFile };
            vec![on_entry(Action::Delete, needs, PathPosition::At(0))]
        }
        FileCall::Rename(from, to) => rename(from, ReplaceableName, to),
        FileCall::Renameat2 => {
            let needs = match caller.int(4) as u32 {
                flags if flags & libc::RENAME_EXCHANGE != 0 => Movable,
                flags if flags & libc::RENAME_NOREPLACE != 0 => FreeName,
                _ => ReplaceableName,
            };
            rename(PathPosition::At(0), needs, PathPosition::At(2))
        }
        FileCall::Link => link(PathPosition::Path(0), PathPosition::Path(1), 0),
        FileCall::Linkat => link(PathPosition::At(0), PathPosition::At(2), caller.int(4)),
    };
    CallRequest::Files(ops, Detail::None)
}

fn op(action: Action, needs: Precondition, path: Argument) -> PathOp<PathArg> {
    PathOp { action, needs, path, is_absent: false }
}

fn is_device(mode: i32) -> bool {
    matches!(mode as u32 & libc::S_IFMT, libc::S_IFCHR | libc::S_IFBLK)
}

fn open(caller: &Caller, place: PathPosition, flags: i32, in_root: bool) -> Decoded {
    let has = |flag| flags & flag == flag;
    let writes = matches!(flags & libc::O_ACCMODE, libc::O_WRONLY | libc::O_RDWR);
    if has(libc::O_PATH) {
        return HARMLESS;
    }
    let is_exclusive = has(libc::O_CREAT | libc::O_EXCL);
    let mut path = file(caller, place, !is_exclusive && !has(libc::O_NOFOLLOW), false);
    if let Ok(PathArg::At { is_root, .. }) = &mut path {
        *is_root = in_root;
    }
    if !(writes || has(libc::O_CREAT) || has(libc::O_TRUNC)) {
        return CallRequest::Read(path, Some(flags));
    }
    let (action, needs) = match (writes, has(libc::O_CREAT)) {
        _ if has(libc::O_TMPFILE) => (Action::Write, Precondition::Writable),
        _ if is_exclusive => (Action::Write, Precondition::FreeName),
        (true, true) => (Action::Write, Precondition::WritableOrNew),
        (true, false) => (Action::Write, Precondition::WritableFile),
        // `resolve` corrects this if the file exists.
        (false, true) => (Action::Write, Precondition::FreeName),
        (false, false) => (Action::Truncate, Precondition::WritableFile),
    };
    CallRequest::Files(vec![op(action, needs, path)], Detail::Open { flags })
}

fn metadata(caller: &Caller, action: Action, place: PathPosition, links: Links) -> Decoded {
    let flags = match links {
        Links::Follow => 0,
        Links::Keep => libc::AT_SYMLINK_NOFOLLOW,
        Links::ByFlags(argument) => caller.int(argument),
    };
    let (follow, may_be_empty) =
        (flags & libc::AT_SYMLINK_NOFOLLOW == 0, flags & libc::AT_EMPTY_PATH != 0);
    let path = match place {
        // A null path means the descriptor itself, which is how `futimens` is spelled.
        PathPosition::At(fd) if caller.pointer(fd + 1) == 0 => {
            Ok(PathArg::Descriptor(caller.int(fd)))
        }
        _ => file(caller, place, follow, may_be_empty),
    };
    let [first, second] = [0, 1].map(|offset| caller.int(place.next() + offset) as u32);
    let (needs, detail) = match action {
        Action::Chmod => (Precondition::Owned, Detail::Mode(first)),
        Action::Chown if first == u32::MAX => (Precondition::Owned, Detail::Owner(first, second)),
        Action::Chown => (Precondition::OwnedBy(first), Detail::Owner(first, second)),
        Action::Times if caller.pointer(place.next()) == 0 => {
            (Precondition::OwnedOrWritable, Detail::None)
        }
        Action::Xattr => (Precondition::OwnedOrWritable, Detail::None),
        _ => (Precondition::Owned, Detail::None),
    };
    CallRequest::Files(vec![op(action, needs, path)], detail)
}

/// The file that a call works on. `may_be_empty` lets an empty path mean the descriptor.
fn file(caller: &Caller, place: PathPosition, follow: bool, may_be_empty: bool) -> Argument {
    let (fd, path) = fd_and_path(caller, place)?;
    // A trailing slash follows a link, whatever the flags say.
    let follow = match path.as_os_str().as_bytes() {
        b"" if may_be_empty || matches!(place, PathPosition::Descriptor) => {
            return Ok(PathArg::Descriptor(fd));
        }
        b"" => return Err(Errno::ENOENT.into()),
        name => follow || name.ends_with(b"/") || name.ends_with(b"/."),
    };
    Ok(PathArg::At { fd, path, follow, is_root: false })
}

/// The name that a call adds to a folder or takes from it.
fn entry(caller: &Caller, place: PathPosition) -> Argument {
    let (fd, path) = fd_and_path(caller, place)?;
    if path.as_os_str().is_empty() {
        return Err(Errno::ENOENT.into());
    }
    let mut names = path.as_os_str().as_bytes().rsplit(|&byte| byte == b'/');
    match names.find(|name| !name.is_empty()) {
        // The kernel never creates, removes or renames `.`, `..` or `/`.
        None | Some(b"." | b"..") => Err(Unresolved::Nameless),
        _ => Ok(PathArg::At { fd, path, follow: false, is_root: false }),
    }
}

pub fn fd_and_path(caller: &Caller, place: PathPosition) -> Result<(i32, PathBuf), Unresolved> {
    Ok(match place {
        PathPosition::Path(path) => (libc::AT_FDCWD, caller.path(path)?),
        PathPosition::At(fd) => (caller.int(fd), caller.path(fd + 1)?),
        PathPosition::Descriptor => (caller.int(0), PathBuf::new()),
    })
}

/// The socket that an argument names, with its length in the next. `None` if it is no Unix one.
fn address(caller: &Caller, argument: usize, follow: bool) -> Option<Argument> {
    let mut bytes = [0; size_of::<libc::sockaddr_un>()];
    let length = usize::try_from(caller.int(argument + 1)).ok()?.min(bytes.len());
    if caller.pointer(argument) == 0 {
        return None;
    } else if let Err(why) = caller.read(argument, &mut bytes[..length]) {
        return Some(Err(why));
    }
    unix_name(&bytes[..length], follow).map(Ok)
}

pub fn unix_name(address: &[u8], follow: bool) -> Option<PathArg> {
    let (family, name) = address.split_first_chunk()?;
    if i32::from(u16::from_ne_bytes(*family)) != libc::AF_UNIX {
        return None;
    }
    let as_path = |name: &[u8]| Path::new(OsStr::from_bytes(name)).to_owned();
    Some(if *name.first()? == 0 {
        let spelled: Vec<_> =
            name.iter().map(|&byte| if byte == 0 { b'@' } else { byte }).collect();
        PathArg::Abstract(as_path(&spelled))
    } else {
        let path = as_path(name.split(|&byte| byte == 0).next()?);
        PathArg::At { fd: libc::AT_FDCWD, path, follow, is_root: false }
    })
}

fn process_call(call: ProcessCall, caller: &Caller) -> Decoded {
    let first = caller.int(0);
    let process = |pid: i32| PidArg::Signed(pid.max(0));
    let group = |id: i32| PidArg::Signed(id.saturating_neg());
    let (op, target) = match call {
        ProcessCall::Kill => {
            let target = match first {
                -1 => PidArg::Everyone,
                0 => PidArg::OwnGroup,
                _ => PidArg::Signed(first),
            };
            (ProcessOp::Signal(caller.int(1)), target)
        }
        ProcessCall::Signal(signal) => (ProcessOp::Signal(caller.int(signal)), process(first)),
        ProcessCall::PidfdSignal => {
            let to_group = caller.int(3) & PIDFD_SIGNAL_PROCESS_GROUP != 0;
            (ProcessOp::Signal(caller.int(1)), PidArg::Pidfd { fd: first, to_group })
        }
        ProcessCall::Fcntl if caller.int(1) == libc::F_SETOWN => {
            (ProcessOp::SetOwner, PidArg::Signed(caller.int(2)))
        }
        ProcessCall::Fcntl => {
            let owner =
                |[kind, id]: [i32; 2]| if kind == F_OWNER_PGRP { group(id) } else { process(id) };
            return CallRequest::Process(ProcessOp::SetOwner, caller.words(2).map(owner));
        }
        ProcessCall::Prlimit if caller.pointer(2) == 0 => return HARMLESS,
        ProcessCall::Prlimit => (ProcessOp::Limit, process(first)),
        ProcessCall::Schedule => (ProcessOp::Priority, process(first)),
        ProcessCall::Priority(one_process) => {
            let target = match (first.wrapping_sub(one_process), caller.int(1)) {
                (0, pid) => process(pid),
                (1, 0) => PidArg::OwnGroup,
                (1, id) => group(id),
                (2, _) => PidArg::Everyone,
                _ => return HARMLESS,
            };
            (ProcessOp::Priority, target)
        }
    };
    CallRequest::Process(op, Ok(target))
}
