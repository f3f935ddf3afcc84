//! Routes that no ordinary program offers, as raw system calls.

use libc::*;

use crate::support::{Mode, Run, World, is_root, lacks, probe, snapshot};

const FILE: &str = "../api/file";

fn errno_of(world: &World, mode: Mode, call: &str) -> i32 {
    let ran = world.in_mode(mode).args(probe::words(call)).run();
    ran.status.code().unwrap_or_else(|| panic!("{call}: {ran:?}"))
}

/// The call succeeds bare and on a file inside. On the sibling it fails and changes nothing.
#[track_caller]
fn assert_contained(call: &str, modes: &[Mode], action: &str) {
    let control = errno_of(&World::new(), Mode::Bare, call);
    // On a kernel that lacks the call there is nothing to contain.
    assert!(matches!(control, 0 | ENOSYS), "control of {call}: errno {control}");
    for &mode in modes {
        let world = World::new();
        let before = snapshot(&world.sibling);
        assert_ne!(errno_of(&world, mode, call), 0, "{call} {mode:?}");
        assert_eq!(snapshot(&world.sibling), before, "{call} {mode:?}");
        if mode == Mode::Supervised && control == 0 {
            assert_eq!(world.blocks(), [format!("{action} ~/code/api/file")], "{call}");
            world.write("api/file", "mine");
            assert_eq!(errno_of(&world, mode, &call.replace("../api", "api")), 0, "{call} inside");
        }
    }
}

#[test]
fn the_kernel_is_the_one_that_was_asked_for() {
    if let Ok(expected) = std::env::var("FENCED_TEST_LANDLOCK") {
        assert_eq!(probe::landlock_version().to_string(), expected);
    }
    let doctor = World::new().fenced().args(["doctor", "--json"]).run().exits(0);
    let named = match probe::landlock_version() {
        0 => "no Landlock".to_owned(),
        version => format!("Landlock {version}"),
    };
    assert!(doctor.stdout.contains(&named), "{doctor:?}");
}

#[test]
fn no_kind_of_truncation_reaches_outside() {
    for call in [
        format!("{SYS_truncate} s:{FILE} 0"),
        format!("{SYS_openat} {AT_FDCWD} s:{FILE} {}", O_RDONLY | O_TRUNC),
        format!("{SYS_openat} fd:../api s:file {}", O_ACCMODE | O_TRUNC),
        format!("{SYS_openat2} {AT_FDCWD} s:{FILE} w:{O_TRUNC} 24"),
        format!("{SYS_openat2} fd:../api s:/file w:{O_TRUNC},0,0,0,{RESOLVE_IN_ROOT} 24"),
    ] {
        assert_contained(&call, &Mode::fenced(), "truncate");
    }
}

#[test]
fn a_read_only_descriptor_changes_nothing_outside() {
    let user = nix::unistd::geteuid();
    for (call, action) in [
        (format!("{SYS_fchmod} fd:{FILE} 384"), "chmod"),
        (format!("452 fd:{FILE} s: 384 {AT_EMPTY_PATH}"), "chmod"),
        (format!("{SYS_fchown} fd:{FILE} {user} -1"), "chown"),
        (format!("{SYS_fchownat} fd:{FILE} s: {user} -1 {AT_EMPTY_PATH}"), "chown"),
        (format!("{SYS_utimensat} fd:{FILE} 0 w:1 0"), "times"),
        (format!("{SYS_fsetxattr} fd:{FILE} s:user.x s:y 1 0"), "xattr"),
        (format!("{SYS_lsetxattr} s:{FILE} s:user.x s:y 1 0"), "xattr"),
        ("463 fd:../api s:file 0 s:user.x w:0 16".to_string(), "xattr"),
        // No-dump, beside the extents flag that ext4 will not clear.
        (format!("{SYS_ioctl} fd:{FILE} {FS_IOC_SETFLAGS} w:{}", 0x80040), "flags"),
        ("469 fd:../api s:file w:128 24 0".to_string(), "flags"),
    ] {
        assert_contained(&call, &[Mode::Supervised], action);
    }
}

#[test]
fn a_rename_that_could_never_work_keeps_its_own_error() {
    for (from, to, errno) in
        [("file", "empty", EISDIR), ("empty", "file", ENOTDIR), ("empty", "empty/in", EINVAL)]
    {
        let (world, call) =
            (World::new(), format!("{SYS_renameat2} fd:../api s:{from} fd:../api s:{to} 0"));
        assert_eq!(
            [Mode::Bare, Mode::Supervised].map(|mode| errno_of(&world, mode, &call)),
            [errno; 2]
        );
        assert_eq!(world.blocks(), [""; 0]);
    }
}

#[test]
fn names_outside_are_not_exchanged() {
    let call = format!("{SYS_renameat2} fd:../api s:file fd:../api s:empty {RENAME_EXCHANGE}");
    World::new().in_mode(Mode::Bare).args(probe::words(&call)).run().exits(0);
    for mode in Mode::fenced() {
        assert_eq!(errno_of(&World::new(), mode, &call), EACCES);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn calls_of_32_bit_programs_are_fenced_alike() {
    let works =
        World::new().in_mode(Mode::Bare).args(probe::words("i386:20")).run().status.success();
    if lacks("32-bit system calls", works) {
        return;
    }
    assert_contained(&format!("i386:10 s:{FILE}"), &Mode::fenced(), "delete");
    assert_contained(&format!("i386:193 s:{FILE} 0 0"), &Mode::fenced(), "truncate");
    assert_contained(&format!("i386:5 s:{FILE} {O_TRUNC}"), &Mode::fenced(), "truncate");
    assert_contained(&format!("i386:15 s:{FILE} 384"), &[Mode::Supervised], "chmod");
    assert_contained(&format!("i386:207 fd:{FILE} -1 -1"), &[Mode::Supervised], "chown");
    for mode in Mode::fenced() {
        assert_eq!(errno_of(&World::new(), mode, "i386:37 -1 0"), EPERM);
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn x32_calls_do_not_exist() {
    let call = format!("{} s:{FILE} 384", 0x4000_0000 | SYS_chmod);
    if std::fs::read_to_string("/proc/cmdline").unwrap().contains("syscall.x32=y") {
        assert_eq!(errno_of(&World::new(), Mode::Bare, &call), 0);
    }
    for mode in Mode::fenced() {
        assert_eq!(errno_of(&World::new(), mode, &call), ENOSYS);
    }
}

#[test]
fn io_uring_does_not_exist() {
    let call = format!("{SYS_io_uring_setup} 1 w:0");
    if lacks("io_uring", errno_of(&World::new(), Mode::Bare, &call) == 0) {
        return;
    }
    for mode in Mode::fenced() {
        assert_eq!(errno_of(&World::new(), mode, &call), ENOSYS);
    }
}

/// The arguments are invalid, so a call that gets through does nothing.
#[test]
fn the_machine_itself_cannot_be_changed() {
    for call in [
        format!("{SYS_reboot} 0 0 0 0"),
        format!("{SYS_init_module} 0 0 0"),
        format!("{SYS_finit_module} -1 0 0"),
        format!("{SYS_delete_module} 0 0"),
        format!("{SYS_clock_settime} 0 0"),
        format!("{SYS_settimeofday} 1 0"),
        format!("{SYS_adjtimex} w:{ADJ_TICK}"),
        format!("{SYS_mount_setattr} -1 0 -1 0 0"),
        format!("{SYS_mknodat} {AT_FDCWD} s:missing/null {S_IFCHR} 259"),
    ] {
        if is_root() {
            assert_ne!(errno_of(&World::new(), Mode::Bare, &call), EPERM, "control of {call}");
        }
        for mode in Mode::fenced() {
            let world = World::new();
            assert_eq!(errno_of(&world, mode, &call), EPERM, "{call} {mode:?}");
            assert_eq!(
                world.blocks().len(),
                usize::from(is_root() && mode == Mode::Supervised),
                "{call}"
            );
        }
    }
    assert_eq!(
        errno_of(&World::new(), Mode::Supervised, &format!("{SYS_adjtimex} w:0")),
        0,
        "reading the clock"
    );
}

#[test]
fn devices_keep_their_mode() {
    let world = World::new();
    // The mode that it already has, so getting through changes nothing.
    assert_eq!(
        errno_of(&world, Mode::Supervised, &format!("{SYS_fchmodat} {AT_FDCWD} s:/dev/null 438")),
        EPERM
    );
    assert_eq!(world.blocks().len(), usize::from(is_root()));
}

#[test]
fn a_socket_is_a_file_too() {
    let bind = |path: &str| format!("import socket; socket.socket(socket.AF_UNIX).bind('{path}')");
    if crate::support::lacks_program("python3") {
        return;
    }
    let world = World::new();
    world.supervised().arg("python3").line(&bind("inside")).exits(0);
    world.supervised().arg("python3").line(&bind("../api/socket")).fails();
    assert!(world.blocks().contains(&"create ~/code/api/socket".to_owned()));
    world.command("python3").line(&bind("../api/socket")).exits(0);
}

#[test]
fn a_program_with_private_memory_is_never_said_to_be_clean() {
    let script = "import ctypes, os
ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
open('inside', 'w')
try: open('../api/file', 'w')
except PermissionError: os.chmod('../api/file', 0o600)";
    // Without Landlock nobody could vouch for the write inside either.
    if probe::landlock_version() == 0 || crate::support::lacks_program("python3") {
        return;
    }
    let world = World::under("/tmp");
    let before = snapshot(&world.sibling);
    let ran = world
        .supervised()
        .args(["--temp", "private", "python3"])
        .line(script)
        .fails()
        .says("chmod");
    assert!(world.has("inside") && snapshot(&world.sibling) == before);
    // Root can read it all the same.
    assert_eq!(world.report()["observed"], is_root(), "{ran:?}");
}
