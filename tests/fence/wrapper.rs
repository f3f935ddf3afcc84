//! A fenced command behaves like the bare one.

use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::support::Finish;
use crate::support::{Mode, Run, Victim, World, eventually, lacks_program, state_of};

/// Runs a bash line with `$RUN` as nothing, then as each kind of fence, and compares.
#[track_caller]
fn assert_same_as_bare(line: &str) {
    let outcome = |prefix: &str| {
        let ran = World::new().command("bash").env("RUN", prefix).line(line);
        // An old kernel gets a warning for `--kernel-only`.
        let own = |text: &str| {
            text.lines()
                .filter(|line| !line.starts_with("fenced: warning"))
                .collect::<Vec<_>>()
                .join("\n")
        };
        (ran.status, own(&ran.stdout), own(&ran.stderr))
    };
    let bare = outcome("env");
    assert!(!bare.1.is_empty(), "`{line}` shows nothing: {bare:?}");
    assert_eq!(outcome("fenced"), bare, "{line}");
    assert_eq!(outcome("fenced --kernel-only"), bare, "{line}");
}

fn signal(pid: impl ToString, signal: Signal) {
    kill(Pid::from_raw(pid.to_string().parse().unwrap()), signal).unwrap();
}

#[test]
fn streams_and_descriptors_are_the_callers() {
    for line in [
        "echo in | $RUN cat",
        "$RUN cat <(echo substituted)",
        "$RUN sh -c 'echo three >&3' 3>&1",
        "$RUN sh -c 'echo x > /dev/stdout; echo y > /dev/fd/5' > ../api/out 5> ../api/five; cat ../api/out ../api/five",
        "$RUN sh -c 'for i in 1 2 3; do echo out; echo err >&2; done' 2>&1",
        "$RUN sh -c 'for fd in 0 2 3 4 5 6; do [ -e /dev/fd/$fd ] || echo $fd closed; done' <&- 2>&-",
        "$RUN yes | head -n 1; echo ${PIPESTATUS[0]}",
        "$RUN sh -c 'while :; do echo x >&2; done' 2>&1 | grep -m 1 -x x; echo ${PIPESTATUS[0]}",
        "umask 027; ulimit -n 99; $RUN sh -c 'umask; ulimit -n'",
        "printf 'echo no interpreter line' > script; chmod +x script; $RUN ./script",
    ] {
        assert_same_as_bare(line);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn ignored_and_blocked_signals_are_the_callers() {
    assert_same_as_bare("$RUN grep -E '^Sig(Ign|Blk)' /proc/self/status");
    assert_same_as_bare(
        "env --ignore-signal=PIPE,HUP,CHLD --block-signal=USR1 $RUN grep -E '^Sig(Ign|Blk)' /proc/self/status",
    );
}

#[test]
fn arguments_and_environment_pass_unchanged() {
    let world = World::new();
    let odd = OsStr::from_bytes(b"\xff\n--quiet");
    let output = world.fenced().args(["printf", "[%s]", "", "--", "-c"]).arg(odd).raw_output();
    assert_eq!(output.stdout, b"[][--][-c][\xff\n--quiet]");
    let bare = world.command("env").env("ODD", odd).raw_output().stdout;
    let fenced = world.fenced().arg("env").env("ODD", odd).raw_output().stdout;
    assert_eq!(fenced, [&bare[..], b"FENCED=1\n"].concat());
}

#[test]
fn the_exit_is_the_commands() {
    let world = World::new();
    world.fenced().line("exit 42").exits(42);
    for number in [libc::SIGINT, libc::SIGKILL, libc::SIGSEGV, libc::SIGPIPE] {
        assert_eq!(
            world.supervised().line(&format!("ulimit -c 0; kill -{number} $$")).status.signal(),
            Some(number)
        );
        assert_eq!(world.report()["exit"]["signal"], number);
    }
    world.fenced().arg("no-such-program").run().exits(127).says("command not found");
    world.fenced().arg("npm test").run().exits(127).says("fenced -c 'npm test'");
    world.fenced().arg("../api/file").run().exits(126);
    world.fenced().args(["--no-such-flag", "true"]).run().exits(125);
    world.sh().line("fenced -c 'rm ../api/file; exit 5' 2>&-").exits(5);
}

#[test]
fn closing_stdout_is_seen_while_the_command_runs() {
    let world = World::new();
    let mut command = world.fenced();
    command.args(["-c", "exec >&-; read _"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut run = Victim(command.spawn().unwrap());
    assert_eq!(run.0.stdout.take().unwrap().read(&mut [0]).unwrap(), 0);
    assert!(run.0.try_wait().unwrap().is_none());
}

#[test]
fn a_signal_to_fenced_reaches_the_command() {
    for sent in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGUSR1] {
        let world = World::new();
        let line =
            format!("trap 'exit 9' {}; echo $$ > pid; while :; do sleep 0.05; done", sent as i32);
        let mut run = Victim(world.fenced().args(["-c", &line]).process_group(0).spawn().unwrap());
        world.await_line("pid");
        signal(run.pid(), sent);
        assert_eq!(run.0.status_in_time().code(), Some(9));
    }
}

#[test]
fn the_command_signals_its_own_processes_and_no_other() {
    let (world, victim) = (World::new(), Victim::new());
    world.fenced().line("sleep 100 & kill $!; wait").exits(0).has_no_card();
    world.fenced().line(&format!("kill {}", victim.pid())).fails();
    assert!(!victim.was_signalled());
}

#[test]
fn fenced_stops_and_continues_with_the_command() {
    let world = World::new();
    let run = Victim(
        world
            .fenced()
            .args(["-c", "echo $$ > pid; exec sleep 100"])
            .process_group(0)
            .spawn()
            .unwrap(),
    );
    let command = world.await_line("pid");
    for continued in [&command, &run.pid()] {
        signal(&command, Signal::SIGSTOP);
        eventually("fenced stops", || state_of(&run.pid()) == Some('T'));
        signal(continued, Signal::SIGCONT);
        eventually("both continue", || {
            [&command, &run.pid()].iter().all(|pid| state_of(pid) != Some('T'))
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn leftovers_get_term_then_kill_and_are_named() {
    let world = World::new();
    world.write(
        "polite.sh",
        "trap 'echo term > got; exit' TERM; echo $$ > polite; while :; do sleep 0.05; done",
    );
    let line = "(setsid sh -c 'trap \"\" TERM; echo $$ > stubborn; exec sleep 100' &); sh polite.sh 2>/dev/null &
        until [ -s stubborn ] && [ -s polite ]; do sleep 0.01; done";
    let ran = world.fenced().line(line).exits(0).says("leftover processes");
    assert_eq!(ran.stderr.lines().count(), 1);
    ran.says(&format!("sleep ({})", world.await_line("stubborn")));
    assert_eq!((state_of(&world.read("stubborn")), &*world.read("got")), (None, "term\n"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_helper_that_is_still_at_work_gets_time_to_finish() {
    let world = World::new();
    let now = "${EPOCHREALTIME/[.,]/}";
    world.write(
        "helper",
        format!(
            "end=$(({now} + 400000)); : > started; until (({now} > end)); do :; done; : > done"
        ),
    );
    world.fenced().line("bash helper & until [ -e started ]; do :; done").succeeds_silently();
    assert!(world.has("done"));
}

#[test]
fn a_timeout_ends_the_tree() {
    let world = World::new();
    world
        .supervised()
        .args(["--timeout", "2s"])
        .line("sleep 100 & echo $! > pid; wait")
        .exits(124)
        .says("timed out after 2s");
    assert_eq!(state_of(&world.read("pid")), None);
    assert_eq!(world.report()["timed_out"], true);
}

#[test]
fn kept_leftovers_go_on_working_and_stay_fenced() {
    let world = World::new();
    let line = "(until [ -e go ]; do sleep 0.02; done; chmod 600 go; a=$?; rm ../api/file; echo $a $? > done) >/dev/null 2>&1 &";
    world
        .fenced()
        .args(["--leftovers", "keep", "--on-block", "stop"])
        .args(crate::support::always_scans().then_some("--no-undo"))
        .line(line)
        .succeeds_silently();
    world.write("go", "");
    assert_eq!(world.await_line("done"), "0 1");
}

#[cfg(target_os = "linux")]
#[test]
fn killing_either_launcher_process_leaves_nothing_running() {
    for kill_monitor in [false, true] {
        let world = World::new();
        let line = "setsid sleep 100 & echo $PPID $$ $! > pids; exec sleep 100";
        let mut run =
            Victim(world.fenced().args(["-c", line]).stderr(Stdio::null()).spawn().unwrap());
        let pids = world.await_line("pids");
        let monitor = pids.split(' ').next().unwrap();
        signal(if kill_monitor { monitor.to_owned() } else { run.pid() }, Signal::SIGKILL);
        assert!(!run.0.status_in_time().success());
        eventually("all end", || pids.split(' ').all(|pid| state_of(pid).is_none()));
    }
}

#[test]
fn make_finds_its_jobserver() {
    if lacks_program("make") {
        return;
    }
    let world = World::new();
    world.write("Makefile", "outer:\n\t@+fenced $(MAKE) -s inner\ninner:\n\t@echo built\n");
    world
        .in_mode(Mode::Bare)
        .args(["make", "-s", "-j2"])
        .run()
        .succeeds_silently()
        .prints("built\n");
}

#[test]
fn a_quick_stop_and_continue_of_the_whole_group_leaves_nobody_stopped() {
    let world = World::new();
    let mut command = world.fenced();
    command.args(["-c", "echo > ready; read _; exit 3"]).stdin(Stdio::piped()).process_group(0);
    let mut run = Victim(command.spawn().unwrap());
    world.await_line("ready");
    let group = Pid::from_raw(run.0.id() as i32);
    for pause in 0..60 {
        killpg(group, Signal::SIGSTOP).unwrap();
        std::thread::sleep(Duration::from_micros(pause * 20));
        killpg(group, Signal::SIGCONT).unwrap();
        eventually("fenced runs", || state_of(&run.pid()) != Some('T'));
    }
    drop(run.0.stdin.take());
    eventually("fenced exits", || {
        run.0.try_wait().unwrap().is_some_and(|exit| exit.code() == Some(3))
    });
}

#[test]
fn a_full_stderr_does_not_hold_up_the_timeout() {
    let world = World::new();
    let mut command = world.fenced();
    command.args(["--timeout", "7s", "-c", "rm ../api/file; echo $$ > pid; exec yes >&2"]);
    let _run = Victim(command.stderr(Stdio::piped()).spawn().unwrap());
    let pid = world.await_line("pid");
    eventually("the command ends", || state_of(&pid).is_none());
}
