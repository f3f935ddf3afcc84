//! A record never spans two jobs, and a printed command does what its line says and no more.

use super::tree;
use crate::support::{Run, World};

fn commands(world: &World) -> Vec<String> {
    let history = world.ask("history").exits(0).stdout;
    history.lines().map(str::to_owned).collect()
}

/// A program named like the agent, which starts a shell for each of its tool calls.
fn as_agent(world: &World, calls: &[&str]) -> crate::support::Ran {
    let lines: Vec<_> = calls.iter().map(|call| format!("bash -c '{call}'\n")).collect();
    world.write("../bin/claude", format!("#!/bin/sh\n{}true\n", lines.concat()));
    world.prepare("chmod +x ../bin/claude");
    world.fenced().arg("../bin/claude").run().exits(0)
}

#[test]
fn each_tool_call_of_an_agent_is_a_record_with_its_command() {
    let world = World::lived_in();
    let calls = ["echo 2 > sub/file; git commit -qam second", "git clean -fdxq", "echo new > made"];
    let ran = as_agent(&world, &calls).says("`git clean -fdxq` deleted");
    let history = commands(&world).join("\n");
    assert!(
        calls.iter().all(|call| history.contains(call)) && !history.contains("claude"),
        "{history}"
    );
    world.follow(&ran.stderr).exits(0);
    world.sh().line("cat .env made; git log --format=%s").prints("KEY=1\nnew\nsecond\nfirst\n");
}

#[test]
fn each_line_of_a_shell_is_a_record() {
    let world = World::lived_in();
    let mut shell = world.shell_with(&["bash"]);
    shell.run("touch one");
    shell.run("git clean -fdxq -e one");
    shell.run("touch two");
    world.follow(&shell.finish().stderr).exits(0);
    assert!(world.has(".env") && world.has("one") && world.has("two"));
    let history = commands(&world).join("\n");
    assert!(
        history.contains("git clean -fdxq -e one") && history.contains("touch two"),
        "{history}"
    );
}

#[test]
fn the_id_of_a_loss_leaves_the_other_work_of_its_job() {
    let world = World::lived_in();
    let line = "echo 2 > sub/file; git commit -qam second; rm .env; echo new > made";
    world.follow(&world.fenced().line(line).stderr).exits(0);
    world
        .sh()
        .line("cat .env made sub/file; git status -s; git log --format=%s")
        .prints("KEY=1\nnew\n2\n?? made\n?? untracked\nsecond\nfirst\n");
}

#[test]
fn a_card_gives_the_id_of_what_it_is_about() {
    let world = World::new().with_git();
    world.write("sub/file", "discarded on purpose");
    world.fenced().line("git checkout -- sub/file").exits(0);
    let ran = world.fenced().line("git worktree add ../c -b c").fails();
    let (_, rest) = ran.stderr.split_once("fenced undo ").expect(&ran.stderr);
    world.undo(&rest[..8]).exits(0);
    world.sh().line("git branch --format='%(refname:short)'; cat sub/file").prints("main\n1\n");
}

#[test]
fn a_bare_undo_names_later_destruction() {
    let world = World::lived_in();
    world.record("rm .env");
    let later = world.record("rm untracked");
    world.undo("").exits(0).says("later, `rm untracked`").says(&format!("`fenced undo {later}`"));
    assert!(world.has(".env") && !world.has("untracked"));
}

#[test]
fn files_that_are_made_while_their_folder_is_renamed_are_all_known() {
    for _ in 0..3 {
        let world = World::new();
        world.prepare("mkdir src; echo 1 > src/old");
        let before = tree(&world.root);
        let line = "(i=0; while [ $i -lt 300 ]; do true > src/f$i; i=$((i+1)); done) 2>/dev/null &
            for i in 1 2 3 4 5 6 7 8 9 10; do mv src lib; mv lib src; done; mv src lib; wait";
        world.fenced().line(line).exits(0);
        world.undo("--since 1h").exits(0);
        assert_eq!(tree(&world.root), before);
    }
}

#[test]
fn without_a_supervisor_it_scans_or_says_that_it_is_off() {
    let world = World::lived_in();
    let before = tree(&world.root);
    world.follow(&world.ask("--kernel-only rm .env").exits(0).stderr).exits(0);
    assert_eq!(tree(&world.root), before);
    // Inside a fence that records, the outer one has it.
    let ran = world.fenced().line("fenced rm .env").exits(0).never_says("undo is off");
    world.follow(&ran.stderr).exits(0);
    assert_eq!(tree(&world.root), before);
    world.prepare("mkdir many; cd many; seq 20001 | xargs touch");
    let ran = world.ask("--kernel-only true").exits(0).says("undo is off").says("would be slow");
    assert_eq!(ran.stderr.lines().count(), 1);
}
