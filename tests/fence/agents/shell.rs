//! `fenced-shell`.

use std::process::Command;

use crate::support::pty::Terminal;
use crate::support::{Run, Victim, World, eventually, state_of};

fn shell(world: &World) -> Command {
    let mut command = world.command("fenced-shell");
    command.env("FENCED_ROOT", &world.root).env("SHELL", "/bin/bash");
    command
}

#[test]
fn it_takes_a_line_a_script_and_a_shells_options() {
    let world = World::new();
    let line = "echo ${BASH_VERSION:+bash}; rm ../api/file 2>&-";
    world.write("script", line);
    for arguments in [
        &[line][..],
        &["-c", line],
        &["-lc", line],
        &["-c", "-l", line],
        &["script"],
        &["-eo", "pipefail", "script"],
    ] {
        shell(&world).args(arguments).run().exits(1).prints("bash\n").says("fenced: blocked");
    }
    shell(&world).fed(line).exits(1).prints("bash\n");
    // As the user's own shell, it must not start itself.
    shell(&world)
        .env("SHELL", concat!(env!("CARGO_BIN_EXE_fenced"), "-shell"))
        .line("echo $FENCED")
        .prints("1\n");
    shell(&world).env("FENCED_SHELL", "/bin/sh").line("echo $0").prints("/bin/sh\n");

    let mut interactive = shell(&world);
    interactive.args(["--norc", "-i"]).env("PS1", "inner> ");
    Terminal::start(interactive)
        .expect("inner> ")
        // BSD's rm would ask first.
        .send("rm -f ../api/file; exit\n")
        .expect("fenced: blocked");
}

#[test]
fn a_github_step_stops_at_its_first_failure() {
    let world = World::new();
    world.write("../step", "false\necho went on");
    let mut step = world.command("fenced-shell");
    step.env("GITHUB_ACTIONS", "true")
        .env("GITHUB_WORKSPACE", &world.root)
        .arg("../step")
        .run()
        .exits(1)
        .prints("");
}

#[test]
fn neither_the_line_nor_its_folder_moves_the_fence() {
    let world = World::new();
    shell(&world).current_dir(&world.sibling).line("rm file").fails();
    for line in [
        "FENCED= FENCED_ROOT=$HOME/code fenced-shell -c 'rm ../api/file'",
        "--no-undo --best-effort -w .. rm ../api/file",
    ] {
        assert!(!shell(&world).arg(line).run().status.success());
    }
    let mut by_variable = world.command("fenced-shell");
    by_variable
        .env("CLAUDE_PROJECT_DIR", &world.root)
        .current_dir(&world.sibling)
        .line("rm file")
        .fails();
    // Claude Code names only itself.
    let line = "export CLAUDECODE=1 CLAUDE_PID=$$; (cd ../api; fenced-shell 'touch ../web/made; rm file'); true";
    world.sh().line(line).says("fenced: blocked");
    assert!(world.has("../api/file") && world.has("made"));
    shell(&world).env("FENCED_ROOT", ".").line("true").exits(125).says("absolute");
}

#[test]
fn the_card_and_the_history_show_what_the_model_wrote() {
    let world = World::new();
    let line =
        "source /dev/null && eval 'touch \"it'\"'\"'s\"; rm ../api/file' < /dev/null && pwd -P";
    shell(&world).arg(line).run().fails().says("rm ../api/file").never_says("source");
    world.ask("history").lists("  touch \"it's\"; rm ../api/file\n");
}

#[cfg(target_os = "linux")]
#[test]
fn a_later_command_under_the_same_root_can_end_a_background_job() {
    let (world, other, bystander) = (World::new(), World::new(), Victim::new());
    // It ends by itself once the project is gone.
    let line = "(while [ -e \"$PWD\" ]; do sleep 0.1; done) >/dev/null 2>&1 & echo $! $PPID";
    let pids = shell(&world).line(line).succeeds_silently().stdout;
    let (job, monitor) = pids.trim().split_once(' ').unwrap();
    shell(&other).line(&format!("kill {job}")).fails().says("fenced: blocked");
    world.fenced().line(&format!("kill {job}")).fails();
    for outsider in [monitor, &bystander.pid(), "$PPID"] {
        shell(&world).line(&format!("kill {outsider}")).fails();
    }
    assert!(state_of(job).is_some() && !bystander.was_signalled());
    shell(&world).line(&format!("kill {job}")).succeeds_silently();
    eventually("both end", || state_of(job).is_none() && state_of(monitor).is_none());
}

#[cfg(target_os = "linux")]
#[test]
fn it_nests_silently_both_ways_and_jobs_stay_in_reach() {
    let world = World::new();
    shell(&world).line("fenced touch made").succeeds_silently();
    let line = "job=$(fenced-shell -c 'sleep 100 >/dev/null 2>&1 & echo $!'); fenced-shell -c \"kill $job\"";
    world.fenced().env("FENCED_ROOT", &world.root).line(line).succeeds_silently();
}
