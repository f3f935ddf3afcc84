//! A block leaves nothing half done without saying so, and life goes on in a fenced shell.

use crate::support::pty::Terminal;
use crate::support::{Run, World, eventually, lacks_program};

#[test]
fn a_checkout_that_was_cut_short_is_named_and_can_be_taken_back() {
    let world = World::new().with_git();
    world.prepare(
        "git switch -qc other; echo 2 > sub/file; touch a b; git add -A; git commit -qm other",
    );
    let mut fenced = world.fenced();
    let ran = fenced.current_dir(world.root.join("sub")).args(["git", "checkout", "main"]).run();
    ran.says("`git checkout` was cut short").says("`fenced undo ").never_says("runaway");
    world.fenced().current_dir(world.root.join("sub")).args(["undo", "--yes"]).run().exits(0);
    world.sh().line("git status -sb").prints("## other\n");
}

#[test]
fn removing_a_worktree_next_door_is_no_runaway_delete() {
    let world = World::new().with_git();
    world.prepare("git worktree add -q ../sib");
    let ran = world.ask("git worktree remove ../sib").fails().never_says("runaway");
    ran.says("That worktree lies outside the fence");
}

#[test]
fn a_push_that_cannot_carry_lfs_content_says_so_even_when_quiet() {
    let world = World::new().with_git();
    world.prepare("git init -q --bare remote.git; git remote add origin remote.git");
    world.ask("git push -q origin main").succeeds_silently();
    world.write(".git/lfs/objects/ab/cd/abcd", "content");
    world.ask("--quiet git push -q origin main:other").exits(0).says("does not upload LFS content");
}

#[test]
fn reinstalling_the_same_hook_is_no_failure_and_another_is_blocked() {
    let world = World::new().with_git();
    world.write(".git/hooks/pre-commit", "same\n");
    world.write(
        "lefthook",
        "#!/bin/sh\nrm .git/hooks/pre-commit && echo $1 > .git/hooks/pre-commit",
    );
    world.prepare("chmod +x lefthook");
    world.ask("./lefthook same").succeeds_silently();
    world.ask("./lefthook other").says("fenced: blocked").says("was not changed");
    assert_eq!(world.read(".git/hooks/pre-commit"), "same\n");
}

#[test]
fn gits_housekeeping_finishes() {
    let world = World::new().with_git();
    world.prepare(
        "git config gc.autoPackLimit 1; git config maintenance.strategy gc; git repack -q
        git commit -qm two --allow-empty; git repack -q",
    );
    // The hook keeps gc at work past the grace that leftovers get.
    world.prepare("git config gc.recentObjectsHook 'sleep 1; touch .git/survived'; echo junk | git hash-object -w --stdin
        touch -t 200101010000 .git/objects/??/*");
    world.ask("git commit -qm three --allow-empty").exits(0).never_says("ended");
    eventually("the end of git gc", || world.has(".git/survived") && !world.has(".git/gc.pid"));
}

#[test]
fn zsh_finds_a_private_temp() {
    if !lacks_program("zsh") {
        World::new()
            .fenced()
            .args(["--temp", "private", "zsh", "-c", "cat <<<hi"])
            .run()
            .succeeds_silently()
            .prints("hi\n");
    }
}

#[test]
fn a_fenced_shell_shows_each_card_before_its_prompt_and_keeps_history() {
    for (shell, history) in [("bash", ".bash_history"), ("zsh", ".zsh_history")] {
        if lacks_program(shell) {
            continue;
        }
        let world = World::new();
        let prompt = "PS1='inner''> '\n";
        world.write("../../.bashrc", prompt);
        world.write("../../.zshrc", format!("{prompt}HISTFILE=~/.zsh_history SAVEHIST=9"));
        let mut fenced = world.fenced();
        fenced.arg(shell);
        let mut terminal = Terminal::start(fenced);
        let shown = terminal.expect("inner> ").send("mkdir ~/.tool\n").read_until("╰─");
        assert!(
            shown.contains("fenced allow ~/.tool") && !shown.contains("ask the user"),
            "{shown}"
        );
        terminal.expect("inner> ").send("echo x >> ~/.bashrc\n").expect("╰─").expect("inner> ");
        terminal.send("exit\n");
        eventually("the shell's exit", || terminal.leader.0.try_wait().unwrap().is_some());
        assert!(world.read(format!("../../{history}")).contains("mkdir ~/.tool"));
        assert_eq!(world.read("../../.bashrc"), prompt);
    }
}

#[test]
fn a_fenced_shell_can_make_its_dump_and_cannot_delete_histories() {
    let world = World::new();
    world.prepare("cd; echo old | tee .bash_history .bash_history.2024");
    let inside = |line| world.fenced().args(["--profile", "interactive"]).line(line);
    inside("cd; echo a > .zcompdump.x && mv -f .zcompdump.x .zcompdump").succeeds_silently();
    inside("cd; echo new >> .bash_history; rm -f .bash_history*; : > .bash_history.2024")
        .says("blocked 3 actions");
    world.sh().line("cat ~/.bash_history*").prints("old\nnew\nold\n");
}
