//! The launcher, run against the stand-ins in `macos/stand-ins`. They confine nothing.

use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use serde_json::Value;

use super::{STAND_INS, Scratch};
use crate::fence::macos::Seatbelt;

/// With the stand-ins named, this test binary is fenced with the macOS back end.
extern "C" fn act_as_fenced() {
    if std::env::var_os(STAND_INS).is_some() {
        std::process::exit(crate::cli::main::<Seatbelt>());
    }
}
crate::sys::before_tests!(act_as_fenced);

struct Ran {
    status: ExitStatus,
    stdout: String,
    /// On one line, without the card's frame.
    stderr: String,
    report: Value,
    scratch: Scratch,
}

/// `mac` is the kind of Mac that the stand-ins play. A command has `deny MESSAGE` to log a denial.
fn run(mac: &str, words: &[&str]) -> Ran {
    run_plainly(mac, &[&["--report", "report.json"], words].concat(), &[])
}

fn run_plainly(mac: &str, words: &[&str], variables: &[(&str, &str)]) -> Ran {
    let scratch = Scratch::new();
    let stand_ins = Path::new(env!("CARGO_MANIFEST_DIR")).join("macos/stand-ins");
    std::fs::write(scratch.home("api/file"), "").unwrap();
    let mut fenced = Command::new(std::env::current_exe().unwrap());
    fenced.current_dir(scratch.home("web")).env_clear().env("HOME", scratch.top.join("home"));
    fenced.env("PATH", format!("{}:/usr/bin:/bin", stand_ins.display())).env(STAND_INS, &stand_ins);
    // In a shared group, one test's orphan would be named by another.
    fenced.process_group(0);
    fenced.env("MAC", mac).env("MAC_STATE", &scratch.top).env("DYLD_LIBRARY_PATH", "/lib one");
    let output = fenced
        .envs(variables.iter().copied())
        .args(["--temp", "private"])
        .args(words)
        .output()
        .unwrap();
    let report = std::fs::read(scratch.home("web/report.json")).unwrap_or_default();
    let stderr = String::from_utf8_lossy(&output.stderr);
    Ran {
        status: output.status,
        stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
        stderr: stderr.split_whitespace().filter(|&word| word != "│").collect::<Vec<_>>().join(" "),
        report: serde_json::from_slice(&report).unwrap_or_default(),
        scratch,
    }
}

fn is_running(pid: &str) -> bool {
    crate::sys::linux::proc::Stat::of(pid.trim().parse().unwrap())
        .is_some_and(|found| !found.is_dead)
}

#[test]
fn the_command_gets_its_own_name_variables_and_descriptors() {
    let ran = run("admin", &["sh", "-c", "echo $0; env | grep DYLD_; ls /proc/$$/fd"]);
    let bare = Command::new("sh").args(["-c", "ls /proc/$$/fd"]).output().unwrap().stdout;
    let expected = format!("sh\nDYLD_LIBRARY_PATH=/lib one\n{}", String::from_utf8_lossy(&bare));
    assert_eq!((&*ran.stdout, &*ran.stderr), (&*expected, ""));
    assert_eq!(
        (&ran.report["observed"], &ran.report["blocked"]),
        (&true.into(), &Value::Array(Vec::new()))
    );
    let state = |name| std::fs::read_to_string(ran.scratch.top.join(name)).unwrap();
    assert!(state("arguments").contains(&format!("-DP0={}\n", ran.scratch.home("web").display())));
    assert!(!is_running(&state("log.pid")));
}

#[test]
fn under_hosts_programs_are_sent_to_the_relay_which_reaches_only_what_is_listed() {
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listed = format!("localhost:{}", server.local_addr().unwrap().port());
    let ask = "exec 3<>/dev/tcp/127.0.0.1/${HTTPS_PROXY##*:}; printf 'CONNECT %s HTTP/1.1\\r\\n\\r\\n' $to >&3; head -c 12 <&3; exec 3>&-";
    let ran = run(
        "admin",
        &[
            "--host",
            &listed,
            "bash",
            "-c",
            &format!("for to in {listed} other.test:443; do {ask}; done"),
        ],
    );
    assert_eq!(ran.stdout, "HTTP/1.1 200HTTP/1.1 403");
    assert!(
        ran.stderr.contains("fenced allow --host other.test")
            && ran.stderr.contains("other programs on this machine"),
        "{}",
        ran.stderr
    );
    server.set_nonblocking(true).unwrap();
    assert!(server.accept().is_ok());
}

#[test]
fn the_commands_exit_is_never_taken_for_sandbox_execs() {
    for code in [0, 65, 71] {
        let ran = run("admin", &["-c", &format!("exit {code}")]);
        assert_eq!((ran.status.code(), &*ran.stderr), (Some(code), ""));
    }
    assert_eq!(run("admin", &["-c", "kill -TERM $$"]).status.signal(), Some(libc::SIGTERM));
    assert_eq!(run("admin", &["no-such-program"]).status.code(), Some(127));
    assert_eq!(run("admin", &["../api/file"]).status.code(), Some(126));
}

#[test]
fn sandbox_execs_failures_have_their_own_messages() {
    for (mac, message) in
        [("sandboxed", "already inside a sandbox"), ("strict", "rejected the profile")]
    {
        let ran = run(mac, &["echo", "ran"]);
        assert_eq!((ran.status.code(), &*ran.stdout), (Some(125), ""));
        assert!(ran.stderr.contains(message), "{}", ran.stderr);
    }
    let ran = run("sandboxed", &["--best-effort", "echo", "ran"]);
    assert!(
        ran.stdout == "ran\n" && ran.stderr.contains("Not enforced: writes outside"),
        "{}",
        ran.stderr
    );
}

#[test]
fn a_denial_in_the_commands_last_moment_makes_the_card() {
    let line = "deny \"rm(7) deny(1) file-write-unlink $HOME/api/file\"; deny 'sh(8) deny(1) mach-lookup com.apple.diagnosticd'";
    let ran = run("admin", &["--on-block", "fail", "-c", line]);
    assert!(
        ran.stderr.contains("blocked 1 action") && ran.stderr.contains("delete ~/api/file rm"),
        "{}",
        ran.stderr
    );
    assert_eq!((ran.status.code(), &ran.report["blocked"][1]["noise"]), (Some(123), &true.into()));
}

#[test]
fn a_tool_whose_sandbox_cannot_nest_is_told_its_off_switch() {
    let from_log =
        run("admin", &["-c", "deny 'sandbox-exec(7) deny(1) forbidden-sandbox-reinit'", "swift"]);
    assert!(from_log.stderr.contains("pass --disable-sandbox to SwiftPM"), "{}", from_log.stderr);
    let from_stderr = run(
        "standard",
        &["-c", "echo 'sandbox-exec: sandbox_apply: Operation not permitted' >&2", "codex"],
    );
    assert!(from_stderr.stderr.contains("--sandbox danger-full-access"), "{}", from_stderr.stderr);
}

#[test]
fn without_a_working_log_the_card_is_inferred_and_nothing_is_said_to_be_observed() {
    for mac in ["standard", "silent"] {
        let ran = run(mac, &["-c", "echo \"rm: $HOME/api/file: Operation not permitted\" >&2"]);
        assert!(
            ran.stderr.contains("(inferred)") && ran.stderr.contains("~/api/file"),
            "{}",
            ran.stderr
        );
        assert_eq!(ran.report["observed"], false);
    }
    let log_died = run("admin", &["-c", "kill $(cat $MAC_STATE/log.pid)"]);
    assert_eq!((&log_died.report["observed"], &*log_died.stderr), (&false.into(), ""));
}

#[test]
fn a_timeout_ends_what_is_certainly_ours_and_an_orphan_is_never_signalled() {
    let line =
        "(sleep 30 >/dev/null 2>&1 & echo $!); (trap '' TERM; exec sleep 30) & echo $!; wait";
    let ran = run("admin", &["--timeout", "1s", "-c", line]);
    let (orphan, child) = ran.stdout.split_once('\n').unwrap();
    let adopter = crate::sys::linux::proc::Stat::of(orphan.parse().unwrap())
        .filter(|found| !found.is_dead)
        .unwrap()
        .parent;
    crate::sys::signals::send(nix::unistd::Pid::from_raw(orphan.parse().unwrap()), libc::SIGKILL);
    assert_eq!((ran.status.code(), is_running(child)), (Some(124), false));
    // On a Mac every orphan goes to pid 1. Here a subreaper may take it first.
    assert_eq!(ran.stderr.contains(&format!("sleep ({orphan})")), adopter == 1, "{}", ran.stderr);
}

const REFUSED_DELETE: &str = "deny \"rm(7) deny(1) file-write-unlink $HOME/api/file\"";

#[test]
fn only_a_run_that_fails_or_has_to_be_exact_waits_for_a_slow_log() {
    // A run that waited would have fired a canary.
    let has_waited = |ran: &Ran| {
        std::fs::read_to_string(ran.scratch.top.join("events"))
            .is_ok_and(|events| events.contains("canary"))
    };
    let ran = run_plainly("slow", &["true"], &[]);
    assert_eq!((ran.status.code(), &*ran.stderr, has_waited(&ran)), (Some(0), "", false));

    let failed = run_plainly("slow", &["-c", &format!("{REFUSED_DELETE}; false")], &[]);
    assert!(has_waited(&failed) && failed.stderr.contains("blocked 1 action"), "{}", failed.stderr);
    let exact = run_plainly("slow", &["--on-block", "fail", "-c", REFUSED_DELETE], &[]);
    assert_eq!(exact.status.code(), Some(123));
    let reported = run("slow", &["-c", REFUSED_DELETE]).report;
    assert_eq!(
        (&reported["observed"], &reported["blocked"][0]["count"]),
        (&true.into(), &1.into())
    );
}

#[test]
fn a_denial_that_the_stream_and_the_stored_log_both_have_counts_once() {
    let line = format!(
        "until [ -e $MAC_STATE/attached ]; do sleep 0.05; done; sleep 0.2; {REFUSED_DELETE}; false"
    );
    let ran = run_plainly("admin", &["-c", &line], &[]);
    assert!(ran.stderr.contains("blocked 1 action"), "{}", ran.stderr);
}

#[test]
fn a_denied_service_is_on_the_card_only_if_the_run_fails() {
    let denials = "deny 'app(7) deny(1) mach-lookup com.apple.analyticsd'; deny 'app(7) deny(1) mach-register org.example.Port.77'
        deny 'app(7) deny(1) iokit-open-user-client AGXDeviceUserClient'";
    assert_eq!(run("admin", &["-c", denials]).stderr, "");
    let card = run("admin", &["-c", &format!("{denials}; exit 134")]).stderr;
    for words in
        ["blocked 2 actions", "`mach_register = [\"org.example.Port.*\"]`", "--profile gpu"]
    {
        assert!(card.contains(words), "{card}");
    }
}

#[test]
fn the_variable_alone_does_not_make_an_outer_sandbox_a_fence() {
    let ran = run_plainly("sandboxed", &["echo", "ran"], &[("FENCED", "1")]);
    assert_eq!((ran.status.code(), &*ran.stdout), (Some(125), ""));
}

#[test]
fn inside_a_fence_no_sandbox_is_tried_even_where_the_roots_parent_is_writable() {
    let nested = [("FENCED", "1"), ("HOME", "/no/such/home")];
    let ran = run_plainly("sandboxed", &["echo", "ran"], &nested);
    assert_eq!((ran.status.code(), &*ran.stdout), (Some(0), "ran\n"), "{}", ran.stderr);
    assert!(ran.stderr.starts_with("fenced: warning: only the sandbox"), "{}", ran.stderr);
    let bare = run_plainly("admin", &["true"], &nested);
    assert!(bare.scratch.top.join("arguments").exists(), "{}", bare.stderr);
}

#[test]
fn a_silent_log_is_named_and_does_not_outlast_a_timeout() {
    let ran = run_plainly("silent", &["--timeout", "0.2s", "sleep", "30"], &[]);
    assert_eq!(ran.status.code(), Some(124));
    assert!(
        ran.stderr.contains("did not answer") && !ran.stderr.contains("gave up"),
        "{}",
        ran.stderr
    );
}

#[test]
fn the_log_ends_when_the_command_cannot_be_started() {
    let ran = run("admin", &["no-such-program"]);
    assert!(!is_running(&std::fs::read_to_string(ran.scratch.top.join("log.pid")).unwrap()));
}

#[test]
fn on_block_says_so_when_it_could_not_see() {
    let ran = run("admin", &["--on-block", "fail", "-c", "kill $(cat $MAC_STATE/log.pid)"]);
    assert!(ran.status.success() && ran.stderr.contains("may have missed"), "{}", ran.stderr);
}
