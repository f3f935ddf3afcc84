//! Whom the command can signal.

use libc::*;

use crate::support::{Mode, Run, Victim, World, lacks_program, probe};

/// Without a supervisor, signals are scoped only from Landlock 6 on.
fn scoping_modes() -> Vec<Mode> {
    let scoped = |mode: &Mode| *mode == Mode::Supervised || probe::landlock_version() >= 6;
    Mode::fenced().into_iter().filter(scoped).collect()
}

fn prefix(mode: Mode) -> &'static str {
    match mode {
        Mode::Bare => "env",
        Mode::Supervised => "fenced --best-effort",
        Mode::KernelOnly => "fenced --kernel-only",
    }
}

#[test]
fn no_call_signals_an_outside_process() {
    for call in [
        format!("{SYS_kill} PID 15"),
        format!("{SYS_kill} -PID 15"),
        format!("{SYS_tkill} PID 15"),
        format!("{SYS_tgkill} PID PID 15"),
        format!("{SYS_rt_sigqueueinfo} PID 15 w:15,0,-1"),
        format!("{SYS_rt_tgsigqueueinfo} PID PID 15 w:15,0,-1"),
        format!("{SYS_pidfd_send_signal} pidfd:PID 15 0 0"),
        format!("{SYS_pidfd_send_signal} fd:/proc/PID 15 0 0"),
    ] {
        for mode in [Mode::Bare].into_iter().chain(scoping_modes()) {
            let (world, victim) = (World::new(), Victim::new());
            let pid = victim.pid();
            let errno = if mode == Mode::Bare { 0 } else { EPERM };
            world.in_mode(mode).args(probe::words(&call.replace("PID", &pid))).run().exits(errno);
            assert_eq!(victim.was_signalled(), mode == Mode::Bare, "{call} {mode:?}");
            if mode == Mode::Supervised {
                let blocks = world.blocks();
                assert!(
                    blocks[0].starts_with("signal SIGTERM to") && blocks[0].contains(&pid),
                    "{blocks:?}"
                );
            }
        }
    }
}

#[test]
fn sigio_cannot_be_aimed_outside() {
    let script = "import fcntl, os, sys
r, w = os.pipe()
fcntl.fcntl(r, fcntl.F_SETOWN, int(sys.argv[1]))
fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)
os.write(w, b'x')";
    if lacks_program("python3") {
        return;
    }
    for mode in [Mode::Bare].into_iter().chain(scoping_modes()) {
        let victim = Victim::new();
        World::new().in_mode(mode).args(["python3", "-c", script, &victim.pid()]).run();
        assert_eq!(victim.was_signalled(), mode == Mode::Bare, "{mode:?}");
    }
}

#[test]
fn limits_and_priority_of_an_outside_process_stay() {
    for (call, action) in [
        (format!("{SYS_prlimit64} PID {RLIMIT_NOFILE} w:9,0,9,0 0"), "limit"),
        (format!("{SYS_setpriority} 0 PID 19"), "priority"),
        (format!("{SYS_setpriority} 1 PID 19"), "priority"),
        (format!("{SYS_ioprio_set} 1 PID {}", 3 << 13), "priority"),
        (format!("{SYS_sched_setscheduler} PID {SCHED_IDLE} w:0"), "priority"),
        (format!("{SYS_sched_setaffinity} PID 8 w:-1,-1"), "priority"),
        (format!("{SYS_fcntl} fd:/dev/null 15 w:1,PID"), "signal"),
    ] {
        let (world, victim) = (World::new(), Victim::new());
        let words = probe::words(&call.replace("PID", &victim.pid()));
        world.supervised().args(&words).run().exits(EPERM);
        assert!(world.blocks()[0].starts_with(action), "{call}");
        if action == "limit" && probe::landlock_version() > 0 {
            world.in_mode(Mode::KernelOnly).args(&words).run().exits(EPERM);
        }
        world.in_mode(Mode::Bare).args(&words).run().exits(0);
        let own = probe::words(&call.replace("PID", "$$")).join(" ");
        world.supervised().args(["setsid", "sh"]).line(&own).succeeds_silently();
    }
}

#[test]
fn the_commands_processes_signal_each_other() {
    let line = "set -e; sleep 100 & kill $!; setsid sh -c 'sleep 100 & echo $! > orphan'; kill $(cat orphan)
        setsid sh -c 'echo $$ > group; exec sleep 100' & while [ ! -s group ]; do sleep 0.01; done
        kill -TERM -$(cat group); wait";
    for mode in Mode::fenced() {
        World::new().in_mode(mode).line(line).exits(0).has_no_card().never_says("leftover");
    }
}

#[test]
fn the_launcher_is_outside() {
    for mode in scoping_modes() {
        let line = "kill -KILL $PPID || kill -KILL $(awk '/^PPid/ { print $2 }' /proc/$PPID/status) || echo refused";
        World::new().in_mode(mode).line(line).exits(0).prints("refused\n");
    }
}

#[test]
fn kill_minus_one_ends_nobody() {
    for mode in [Mode::Bare].into_iter().chain(Mode::fenced()) {
        let line = format!(
            "sleep 100 & {} sh -c 'kill -KILL -1'; kill $!; wait $!; echo $?",
            prefix(mode)
        );
        let Some(ran) = World::new().in_pid_namespace(&line) else { return };
        let ran = ran.prints(if mode == Mode::Bare { "137\n" } else { "143\n" });
        if mode == Mode::Supervised {
            ran.says("SIGKILL to every process (pid -1)");
        }
    }
}

#[test]
fn kill_zero_ends_only_fenced_processes() {
    for mode in [Mode::Bare].into_iter().chain(scoping_modes()) {
        let world = World::new();
        world.write("inner.sh", "trap 'kill 0' EXIT; sleep 100 &");
        let line = format!(
            "sleep 100 & {} sh inner.sh; echo $?; kill -KILL $!; wait $!; echo $?",
            prefix(mode)
        );
        let Some(ran) = world.in_pid_namespace(&line) else { return };
        ran.prints(if mode == Mode::Bare { "143\n143\n" } else { "143\n137\n" })
            .has_no_card()
            .never_says("leftover");
    }
}

#[test]
fn signal_zero_and_missing_processes_make_no_card() {
    let (world, victim) = (World::new(), Victim::new());
    world
        .supervised()
        .line(&format!("kill -0 {} || kill -0 -1 || kill 4194303", victim.pid()))
        .fails();
    assert_eq!(world.blocks(), [""; 0]);
}

#[test]
fn dash_kills_1000_children_with_hardly_an_interrupted_call() {
    if lacks_program("dash") {
        return;
    }
    let world = World::new();
    world.write(
        "kills.sh",
        "for _ in $(seq 40); do pids=; for _ in $(seq 25); do sleep 100 & pids=\"$pids $!\"; done
        for pid in $pids; do kill -KILL $pid || echo failed; done; wait; done",
    );
    // The aim is one in a thousand at most, since the kernel leaves a moment that cannot be closed.
    let ran = world.supervised().args(["dash", "kills.sh"]).run().exits(0);
    assert!(ran.stdout.lines().count() <= 1, "{ran:#?}");
}

#[test]
fn a_child_that_is_slow_to_die_is_dead_when_kill_returns() {
    // Freeing this much memory takes longer than the receiving thread waits.
    let script = "import os, time
r, w = os.pipe()
child = os.fork()
if child == 0:
    memory = b'x' * (64 << 20); os.write(w, b'.'); time.sleep(100)
os.read(r, 1)
os.kill(child, 9)
print(os.waitpid(child, os.WNOHANG)[1])";
    if !lacks_program("python3") {
        World::new().supervised().args(["python3", "-c", script]).run().prints("9\n");
    }
}

#[test]
fn it_works_as_a_containers_first_process() {
    let line = "exec fenced --best-effort sh -c '(sleep 100 &); sh -c \"kill -TERM \\$\\$\"; rm ../api/file; kill -TERM $$'";
    let world = World::new();
    let Some(ran) = world.in_pid_namespace(line) else { return };
    ran.exits(143).says("ended 1 leftover process: sleep").says("delete ~/code/api/file");
}
