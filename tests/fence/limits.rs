//! Explicit caps and runaway deletes. Each runaway here stops by itself after a harmless amount.
//! `tests/runaways.py` has those that exhaust a machine.

use serde_json::json;

use crate::support::{Run, World, eventually, lacks_program, state_of};

/// Takes 300 MiB in steps, and then waits.
const HOG: &str = "import time\nheld = []\nfor _ in range(30): held.append(b'x' * (10 << 20)); time.sleep(0.005)\ntime.sleep(50)";

fn with_projects() -> World {
    let world = World::new().with_git();
    world.prepare("for name in api docs; do mkdir -p ../$name/.git ../$name/src; (cd ../$name/src; touch $(seq 12)); done; echo only > .env");
    world
}

#[test]
fn a_cap_on_memory_ends_the_run_and_says_who_took_it() {
    if lacks_program("python3") {
        return;
    }
    let world = World::new();
    let ran = world.supervised().args(["--max-memory", "100MiB", "python3", "-c", HOG]).run();
    ran.exits(123)
        .says("at its limit on memory")
        .says("the limit is 100.0 MiB (--max-memory)")
        .says("ython");
    let limit = &world.report()["limit"];
    assert_eq!((&limit["kind"], &limit["cap"]), (&json!("memory"), &json!(100 << 20)));
    assert!(limit["used"].as_u64().unwrap() > 100 << 20);
}

#[test]
#[cfg(target_os = "linux")]
fn shared_pages_count_once_and_reserved_ones_not_at_all() {
    if lacks_program("python3") {
        return;
    }
    let script = "
import mmap, os, time
reserved = mmap.mmap(-1, 64 << 30, flags=mmap.MAP_PRIVATE | 0x4000, prot=0)
held = b'x' * (60 << 20)
for _ in range(3): os.fork()
time.sleep(1)";
    let world = World::new();
    world
        .supervised()
        .args(["--leftovers", "keep", "--max-memory", "150MiB", "python3", "-c", script])
        .run()
        .succeeds_silently();
    assert_eq!(world.report()["limit"], json!(null));
}

#[test]
fn a_cap_on_processes_ends_all_of_them() {
    let world = World::new();
    let line = "for _ in $(seq 40); do sleep 50 & echo $! >> pids; done; wait";
    world.ask("--max-processes 50 true").succeeds_silently();
    world
        .supervised()
        .args(["--max-processes", "20"])
        .line(line)
        .exits(123)
        .says("processes of sleep");
    assert_eq!(world.report()["limit"]["kind"], "processes");
    assert!(world.read("pids").lines().all(|pid| state_of(pid).is_none()));
}

#[test]
fn a_cap_on_disk_counts_what_the_run_has_added_wherever_that_is() {
    let chunk = "head -c 6000000 /dev/zero";
    for flags in ["", "--kernel-only --no-undo"] {
        let world = World::new();
        let capped = |line: &str, redirection: &str| {
            world.sh().line(&format!("fenced {flags} --max-disk 4MB -c '{line}' {redirection}"))
        };
        capped(&format!("exec 3> big; {chunk} >&3; sleep 50"), "")
            .exits(123)
            .says("in ~/code/web/big");
        capped(&format!("exec 3> gone; rm gone; {chunk} >&3; sleep 50"), "").exits(123);
        capped(&format!("{chunk}; sleep 50"), "> ../log").exits(123).says("~/code/log");
        if cfg!(target_os = "linux") {
            let small = "mkdir new; for i in $(seq 60); do printf %0100000d 0 > new/$i; done; mv new moved; sleep 50";
            capped(small, "").exits(123).says("at its limit on disk");
        }
        // What was there before is not the run's, and neither is what somebody else adds.
        let unrelated = capped(
            "echo more >> big; echo more; sleep 0.6",
            &format!(">> ../log & {chunk} > other; wait $!"),
        );
        // Before Landlock 6, a run with no supervisor warns of its gaps.
        assert_eq!(unrelated.exits(0).stderr, capped("true", "").stderr);
    }
}

#[test]
fn a_project_lowers_a_limit_freely_and_loosens_one_with_approval() {
    let world = World::new();
    world.write("../../.config/fenced/config.toml", "[limits]\nmemory = '4GiB'\nprocesses = 100");
    world.write("fenced.toml", "[limits]\nmemory = '1GiB'\nprocesses = 500\ndisk = 'off'");
    let limits = || {
        world.policy()["limits"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["value"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(limits(), ["memory 1.0 GiB", "processes 100", "disk auto", "runaway_delete auto"]);
    world.ask("trust").exits(0);
    assert_eq!(limits(), ["memory 1.0 GiB", "processes 500", "disk off", "runaway_delete auto"]);
    world.ask("--max-memory 4096 true").exits(125).says("with its unit");
    world.write("fenced.toml", "[limits]\nprocesses = 'many'");
    world.ask("true").exits(125).says("fenced.toml:2: `processes` cannot be \"many\"");
}

#[test]
#[cfg(target_os = "linux")]
fn only_the_job_is_ended_and_an_agent_gets_the_card() {
    let world = with_projects();
    let script = "#!/bin/sh
sh -c 'sleep 50; :' 2> server.log & server=$!
sh -c 'for _ in $(seq 40); do sleep 50 & done; wait' 2> forks.log; echo forks $?
sh -c 'rm -rf ~/code; touch went-on' 2> delete.log; echo delete $?
kill $server && echo server lived";
    world.write("claude", script);
    world.prepare("chmod +x claude");
    let ran = world.supervised().args(["--max-processes", "20", "./claude"]).run();
    ran.exits(0).prints("forks 137\ndelete 137\nserver lived\n");
    assert!(world.read("forks.log").contains("at its limit on processes"));
    assert!(world.read("delete.log").contains("for a runaway delete"));
    assert!(world.has(".env") && !world.has("went-on"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_background_job_of_fenced_shell_stays_under_the_limits() {
    let world = World::new();
    world.write("fenced.toml", "limits.processes = 10");
    let line = "(until [ -e go ]; do sleep 0.05; done; for _ in $(seq 30); do sleep 50 & done; wait) > log 2>&1 & echo $!";
    let job = world.command("fenced-shell").env("SHELL", "/bin/sh").line(line).exits(0).stdout;
    world.write("go", "");
    eventually("the job is ended", || state_of(&job).is_none());
    assert!(world.read("log").contains("at its limit on processes"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_runaway_delete_is_ended_and_the_project_is_whole_or_announced_as_lost() {
    let mut lines = vec![
        "rm -rf ~/code",
        "rm -rf sub ~/",
        "rm -r \"$PWD\"",
        "rm -rf ../*",
        "find ~/code -delete",
    ];
    if !lacks_program("python3") && !lacks_program("node") {
        lines.push("python3 -c 'import os, shutil; shutil.rmtree(os.path.dirname(os.getcwd()))'");
        lines.push("python3 -c 'import shutil; shutil.rmtree(\"../../code\", ignore_errors=True)'");
        lines.push(
            "node -e 'fs.rmSync(path.dirname(process.cwd()), {recursive: true, force: true})'",
        );
    }
    for line in lines {
        let world = with_projects();
        // Where the project comes first, a program that stops at its first error gets no further.
        world.prepare("rm -r .git/hooks");
        let ran = world.supervised().line(&format!("{line}; touch $TMPDIR/went-on"));
        let ran =
            ran.exits(123).says("runaway delete").says("a bug to find").never_says("fenced allow");
        assert_eq!(world.report()["limit"]["kind"], "delete", "{line}");
        assert!(!world.top.join("tmp/went-on").exists() && world.has("../api/src/1"), "{line}");
        if !world.has(".env") {
            assert!(!line.starts_with("rm"), "{line}");
            ran.says("fenced undo");
        }
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_sweep_through_other_projects_is_ended_unless_that_is_switched_off() {
    let world = with_projects();
    let line = "for file in ../api/src/* ../docs/src/*; do rm -f $file; done; echo went on";
    world.fenced().line(line).exits(123).prints("").says("for a runaway delete");
    world.write("../../.config/fenced/config.toml", "limits.runaway_delete = 'off'");
    world.fenced().line(line).exits(0).prints("went on\n");
}

#[test]
fn one_refused_delete_or_a_tools_own_folder_is_no_runaway() {
    let world = with_projects();
    world.prepare("for at in ../build ../dist ~/.tool/cache; do mkdir -p $at/deep; (cd $at/deep; touch $(seq 30)); done");
    let mut lines = vec![
        "rm ../api/file",
        "rm -rf ../build ../dist ~/.tool",
        "rmdir ~ ..",
        "rm -rf sub . ..",
        "ln -s ~ link; rm -rf link",
    ];
    if !lacks_program("python3") && !lacks_program("node") {
        lines.push("python3 -c 'import shutil; shutil.rmtree(\"../build\", ignore_errors=True)'");
        lines.push("node -e 'fs.rmSync(\"../build\", {recursive: true, force: true})'");
    }
    for line in lines {
        world.supervised().line(&format!("{line}; echo went on")).exits(0).prints("went on\n");
    }
}
