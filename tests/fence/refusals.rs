//! Every refusal gets a card, and nothing else does.

use crate::support::Finish;
use crate::support::{Ran, Run, Victim, World};

#[test]
fn a_signal_to_an_outside_process_that_is_newer_than_the_run_is_a_block() {
    let world = World::new();
    let line = "echo > started; until [ -s victim ]; do sleep 0.02; done; kill $(cat victim); true";
    let run = world.fenced().args(["--on-block", "fail", "--timeout", "20s"]).start(line);
    world.await_line("started");
    let victim = Victim::new();
    world.write("victim", victim.pid());
    Ran::from(run.output_in_time()).exits(123).says("SIGTERM to cat");
    assert!(!victim.was_signalled());
}

#[test]
fn a_child_that_is_killed_dies_of_that_signal() {
    let line = "sleep 30 & sleep 0.1; kill $!; wait $!; echo $?";
    World::new().fenced().line(line).exits(0).has_no_card().prints("143\n");
}

#[test]
fn a_call_that_fails_bare_too_is_no_block() {
    let world = World::new();
    for line in [
        "rmdir ../api",
        "unlink ../api/file/",
        "chmod 600 ../api/file/",
        "echo > ../api/file/",
        "mv ../api/file/ x",
    ] {
        let bare = world.sh().line(line).fails();
        let fenced = world.fenced().args(["--on-block", "fail"]).line(line).has_no_card();
        assert_eq!((fenced.status.code(), fenced.stderr), (bare.status.code(), bare.stderr));
    }
}

#[test]
fn deleting_a_hook_fails_under_an_installer_too() {
    let world = World::new().with_git();
    world.write(".git/hooks/pre-commit", "exit 0\n");
    world.prepare("cp /bin/sh $TMPDIR/make");
    let line = "$TMPDIR/make -c 'rm .git/hooks/pre-commit && touch done; true'";
    world.fenced().args(["--on-block", "stop"]).line(line).exits(123);
    assert!(world.has(".git/hooks/pre-commit") && !world.has("done"));
}

#[test]
fn a_worktree_outside_is_not_cut_off_from_its_repository() {
    let world = World::new().with_git();
    world.prepare("git worktree add -q ../sibling -b other; git worktree add -q own -b own");
    world.fenced().line("git worktree remove ../sibling").fails().never_says("unlinked");
    world.fenced().line("mv .git/worktrees/sibling .git/aside").fails();
    world.sh().line("git -C ../sibling status -sb").exits(0).prints("## other\n");
    world.fenced().line("git worktree remove own && git gc -q").succeeds_silently();
    world.prepare("rm -r ../sibling");
    world.fenced().line("git worktree prune").succeeds_silently();
}

#[test]
fn the_title_of_a_script_is_one_plain_line() {
    World::new().fenced().line("true\nrm ../api/file").says("'true; rm ../api/file'");
}

#[test]
#[cfg(target_os = "linux")]
fn a_signal_to_a_thread_of_a_newer_process_is_a_block_too() {
    let world = World::new();
    let call =
        crate::support::probe::words(&format!("{} $pid $pid 15", libc::SYS_tgkill)).join(" ");
    let line = format!(
        "echo > started; until [ -s victim ]; do sleep 0.02; done; pid=$(cat victim); {call}"
    );
    let run = world.fenced().start(&line);
    world.await_line("started");
    let victim = Victim::new();
    world.write("victim", victim.pid());
    Ran::from(run.output_in_time()).says("SIGTERM to cat");
    assert!(!victim.was_signalled());
}

#[test]
#[cfg(target_os = "linux")]
fn an_installer_that_writes_another_hook_is_stopped_and_sees_an_error() {
    let world = World::new().with_git();
    world.write(".git/hooks/pre-commit", "exit 0\n");
    world.prepare("chmod 755 .git/hooks/pre-commit; cp /bin/sh $TMPDIR/make");
    let install = |text: &str| {
        let hook = ".git/hooks/pre-commit";
        format!("$TMPDIR/make -c 'echo {text} > {hook}; chmod 755 {hook} && touch done'")
    };
    world.fenced().args(["--on-block", "stop"]).line(&install("exit 1")).exits(123);
    world.fenced().line(&install("exit 1")).exits(1).says("blocked 1 action");
    assert!(!world.has("done"));
    world.fenced().line(&install("exit 0")).succeeds_silently();
    assert_eq!(world.read(".git/hooks/pre-commit"), "exit 0\n");
}
