//! Failing closed, nesting, and `doctor`.

use crate::support::{Run, World};

#[test]
fn a_missing_path_is_a_clear_error() {
    let world = World::new();
    world
        .fenced()
        .args(["-w", "missing", "touch", "ran"])
        .run()
        .exits(125)
        .says("--writable missing")
        .says("create it");
    world
        .fenced()
        .args(["--root", "missing", "touch", "ran"])
        .run()
        .exits(125)
        .says("--root missing");
    world.fenced().args(["--timeout", "soon", "touch", "ran"]).run().exits(125).says("such as 90s");
    assert!(!world.has("ran"));
}

#[test]
fn no_home_is_needed() {
    let world = World::new();
    let mut fenced = world.fenced();
    // With no HOME the account's own would be searched for a config.
    fenced.env_remove("HOME").env("XDG_CONFIG_HOME", &world.top).env("XDG_STATE_HOME", &world.top);
    fenced.args(["touch", "ran"]).run().succeeds_silently();
}

#[test]
fn doctor_finds_every_promise_kept_and_leaves_nothing() {
    let world = World::new();
    let ran = world.fenced().arg("doctor").run().succeeds_silently();
    assert!(
        ran.stdout.contains("no delete outside") && ran.stdout.contains("Every promise holds"),
        "{}",
        ran.stdout
    );
    assert_eq!(world.top.join("tmp").read_dir().unwrap().count(), 0);
}

#[cfg(target_os = "linux")]
mod linux {
    use std::process::Command;

    use super::*;
    use crate::support::{FENCED, Mode, probe};

    fn denying(world: &World, call: i64, errno: i32) -> Command {
        let mut command = world.command(probe::path());
        command.args(["--probe-denying", &call.to_string(), &errno.to_string(), FENCED]);
        command
    }

    /// The real thing where the kernel has none.
    fn without_landlock(world: &World) -> Command {
        if probe::landlock_version() == 0 {
            return world.command(FENCED);
        }
        denying(world, libc::SYS_landlock_create_ruleset, libc::EOPNOTSUPP)
    }

    #[test]
    fn without_landlock_the_command_does_not_run() {
        let world = World::new();
        without_landlock(&world)
            .args(["touch", "ran"])
            .run()
            .exits(125)
            .says("Landlock is switched off")
            .says("lsm=")
            .says("--best-effort");
        assert!(!world.has("ran"));
        let doctor = without_landlock(&world).arg("doctor").run().exits(1);
        assert!(
            doctor.stdout.contains("no promise was tried") && doctor.stdout.contains("lsm="),
            "{}",
            doctor.stdout
        );
    }

    #[test]
    fn without_landlock_best_effort_runs_and_says_what_is_missing() {
        let world = World::new();
        let ran =
            without_landlock(&world).arg("--best-effort").line("touch ran; rm ../api/file; true");
        ran.exits(0)
            .says("no Landlock. Not enforced: writes outside")
            .says("delete ~/code/api/file");
        assert!(world.has("ran") && world.has("../api/file"));
    }

    #[test]
    fn fenced_inside_fenced_is_silent_and_can_only_narrow() {
        let world = World::new();
        world.prepare("mkdir inner");
        world.supervised().line("fenced -c 'touch a; chmod 600 a'").succeeds_silently();
        world.supervised().line("fenced -w ../api rm ../api/file").fails();
        assert_eq!(world.blocks(), ["delete ~/code/api/file"]);
        world.in_mode(Mode::KernelOnly).line("fenced --root ../api rm ../api/file").fails();
        world
            .supervised()
            .line("fenced --temp private --root inner -c 'touch inner/b; touch b'")
            .fails();
        assert!(world.has("../api/file") && world.has("inner/b") && !world.has("b"));
    }

    #[test]
    fn a_program_that_needs_a_listener_is_told_of_kernel_only() {
        let world = World::new();
        let listen = [&probe::path(), "--probe-listening", "true"];
        world
            .supervised()
            .args(listen)
            .run()
            .exits(libc::EBUSY)
            .says("fenced: blocked")
            .says("--kernel-only");
        world.in_mode(Mode::KernelOnly).args(listen).run().exits(0);
    }

    #[test]
    fn where_no_supervisor_is_possible_the_kernel_holds_and_the_gaps_are_said() {
        let world = World::new();
        let mut listener_taken = world.command(probe::path());
        listener_taken.args(["--probe-listening", FENCED]);
        let memory_closed = denying(&world, libc::SYS_process_vm_readv, libc::EPERM);
        for (mut fenced, why) in
            [(listener_taken, "holds the one seccomp listener"), (memory_closed, "memory")]
        {
            let ran = fenced.args(["--temp", "private"]).line("echo once; rm ../api/file");
            ran.exits(1).prints("once\n").says(why).says("Not enforced:").says("(inferred)");
        }
    }

    #[test]
    fn no_namespace_is_needed() {
        let world = World::new();
        denying(&world, libc::SYS_unshare, libc::EPERM)
            .line("rm ../api/file")
            .fails()
            .says("delete ~/code/api/file");
        let namespaces = "readlink /proc/self/ns/user /proc/self/ns/mnt /proc/self/ns/pid";
        world.fenced().line(namespaces).prints(&world.sh().line(namespaces).stdout);
    }

    /// Under Yama, only an ancestor may read a process's memory.
    #[test]
    fn an_orphan_is_still_observed() {
        let world = World::new();
        let line = "(setsid sh -c 'sleep 0.2; chmod 600 ../api/file; echo > done' &); until [ -s done ]; do sleep 0.02; done";
        world.supervised().line(line).exits(0);
        assert_eq!(
            (world.blocks(), &world.report()["observed"]),
            (vec!["chmod ~/code/api/file".to_owned()], &true.into())
        );
    }

    #[test]
    fn doctor_shows_the_gaps_of_kernel_only() {
        let ran = World::new().fenced().args(["--kernel-only", "doctor", "--json"]).run().exits(0);
        let findings: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
        let status = |name| {
            &findings["promises"]
                .as_array()
                .unwrap()
                .iter()
                .find(|found| found["name"] == name)
                .unwrap()["status"]
        };
        assert_eq!([status("delete"), status("chmod")], ["holds", "not-enforced"]);
    }
}
