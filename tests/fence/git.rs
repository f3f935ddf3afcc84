//! git keeps working.

use crate::support::{Run, World};

#[test]
fn everyday_git_is_silent() {
    let line = r#"set -e; exec 2>&1; git init -q -b main; echo 1 > a; git add a; git commit -qm one
        git switch -qc topic; echo 2 > b; git add b; git commit -qm two
        git switch -q main; echo 3 >> a; git stash -q; git stash pop -q; git commit -qam three
        git rebase -q main topic; git gc -q
        git init -q --bare "$TMPDIR/remote"; git remote add origin "$TMPDIR/remote"; git push -qu origin topic
        git config branch.topic.remote; git status --porcelain"#;
    let world = World::new();
    let ran = world.fenced().line(line).succeeds_silently();
    assert_eq!(ran.stdout, "origin\n");
    if cfg!(target_os = "linux") {
        world.fenced().line("rm -rf .git").exits(0).has_no_card();
    }
}

#[test]
fn commits_work_from_a_subfolder_and_in_a_linked_worktree() {
    let world = World::new().with_git();
    world.prepare("git worktree add -q ../second");
    for (folder, elsewhere) in
        [("sub", "../new"), ("../second", "../web/new"), ("../second/sub", "../new")]
    {
        let fenced = |line: &str| world.fenced().current_dir(world.root.join(folder)).line(line);
        fenced("echo $$ > new; git add new && git commit -qm more && git gc -q")
            .succeeds_silently();
        fenced(&format!("touch {elsewhere}")).fails();
        fenced("touch $(git rev-parse --git-path hooks)/pre-commit").fails().says("(protected)");
    }
    world
        .sh()
        .line("cd ../second && fenced -c 'echo gitdir: x > .git'")
        .fails()
        .says("(protected)");
    world.sh().line("cd sub && fenced touch ../new").says("cd ~/code/web && fenced init");
}

#[test]
fn a_submodule_commits_and_keeps_its_hooks() {
    let world = World::new().with_git();
    world.prepare("git clone -q . ../library");
    world
        .fenced()
        .line("git -c protocol.file.allow=always submodule -q add ~/code/library library")
        .succeeds_silently();
    world.sh().line("cd library && fenced git commit -q --allow-empty -m more").succeeds_silently();
    assert!(!world.can_write(&[], ".git/modules/library/hooks/pre-commit"));
}

#[test]
fn a_planted_git_pointer_grants_nothing() {
    for plant in [
        "echo gitdir: ../api/.git > .git",
        "echo gitdir: ../api/.git/worktrees/other > .git",
        "ln -s ../api/.git .git",
    ] {
        let world = World::new();
        world.prepare("cd ../api; git init -q; git commit -q --allow-empty -m first; git worktree add -q ../other");
        world.prepare(plant);
        assert!(!world.can_write(&[], "../api/.git/new"), "{plant}");
    }
}

/// On macOS a rule cannot depend on the program.
#[cfg(target_os = "linux")]
#[test]
fn git_alone_may_check_out_a_protected_default() {
    let world = World::new().with_git();
    world.prepare("git switch -qc other; echo '# two' > fenced.toml; mkdir .claude; echo {} > .claude/settings.json
        git add -A; git commit -qm settings; git switch -q main");
    world
        .fenced()
        .line("git switch -q other")
        .exits(0)
        .has_no_card()
        .says("fenced.toml was created");
    world
        .fenced()
        .line("git switch -q main && git -C . pull -q --ff-only . other && git status -s")
        .succeeds_silently()
        .prints("");

    world.write(".mcp.json", "untracked");
    for line in [
        "git clean -fq",
        "git log --output=fenced.toml",
        "cp $(command -v git) git && ./git checkout -q HEAD~",
    ] {
        world.fenced().line(line).says("(protected)");
        assert!(world.read("fenced.toml") == "# two\n" && world.has(".mcp.json"), "{line}");
    }
    world.prepare("git switch -qf other");
    world
        .fenced()
        .args(["--protect", "fenced.toml"])
        .line("git checkout -q HEAD~")
        .says("(protected)");
}

#[test]
fn a_new_key_that_runs_a_program_is_reported_and_never_run() {
    let world = World::new().with_git();
    world
        .fenced()
        .line("git config user.name x; git config core.hooksPath .husky/_")
        .succeeds_silently();
    for (key, value) in [
        ("core.fsmonitor", "touch ../api/ran"),
        ("core.sshcommand", "x"),
        ("filter.a.clean", "x"),
        ("include.path", "more"),
        ("core.hookspath", "../api"),
    ] {
        world
            .supervised()
            .args(["git", "config", key, value])
            .run()
            .exits(0)
            .says(&format!(".git/config now sets {key}"));
        assert_eq!(world.report()["changed"][0]["key"], key);
    }
    world.fenced().arg("true").run().succeeds_silently();
    for subcommand in ["init", "policy", "trust", "why ."] {
        world.ask(subcommand).exits(0);
    }
    assert!(!world.has("../api/ran"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_runaway_delete_spares_the_history_outside_the_root() {
    let world = World::new().with_git();
    world.prepare("git worktree add -q ../second");
    for folder in ["../second", "sub"] {
        world
            .fenced()
            .current_dir(world.root.join(folder))
            .line("rm -rf ~/code/web")
            .fails()
            .says("runaway delete");
        world.prepare("git fsck --strict; git log -1; git -C ../second status");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn history_outside_the_root_cannot_be_moved_away_either() {
    let world = World::new().with_git();
    let in_subfolder = |line| world.supervised().current_dir(world.root.join("sub")).line(line);
    for line in [
        "mv ../.git/objects here",
        "mv ../.git/refs ../.git/old",
        "mv ../.git/HEAD ../.git/HEAD.lock",
    ] {
        in_subfolder(line).fails().says("(protected)");
    }
    // This is how the libraries that stand in for git update a file.
    in_subfolder("cd ../.git; cp HEAD HEAD.lock && mv HEAD.lock HEAD").succeeds_silently();
    in_subfolder("git commit -q --allow-empty -m more && git branch -m other && git gc -q")
        .exits(0)
        .has_no_card();
    world.prepare("git fsck --strict");

    world
        .in_mode(crate::support::Mode::KernelOnly)
        .current_dir(world.root.join("sub"))
        .line("true")
        .exits(0);
    assert!(world.report()["gaps"].as_array().unwrap().contains(&"history".into()));
}

#[cfg(target_os = "linux")]
#[test]
fn stash_takes_an_untracked_protected_file_and_brings_it_back() {
    let world = World::new().with_git();
    world.write(".claude/settings.local.json", "{}");
    world.fenced().line("echo 2 > sub/file; git stash -qu && git stash pop -q").succeeds_silently();
}

#[test]
fn hooks_are_protected_where_the_config_keeps_them() {
    let world = World::new().with_git();
    world.prepare("mkdir -p .githooks .husky/_; git config core.hooksPath ./.githooks");
    assert!(!world.can_write(&[], ".githooks/pre-commit"));
    world.prepare("git config core.hooksPath .husky/_");
    assert!(world.can_write(&[], ".husky/_/pre-commit"));
}

#[cfg(target_os = "linux")]
#[test]
fn git_that_only_looks_outside_is_silent_and_git_stopped_halfway_is_said() {
    let world = World::new().with_git();
    world.prepare("git clone -q . ../other; git switch -qc more; touch top; git add top; git commit -qm top; git switch -q main");
    world.fenced().line("git -C ../other status").succeeds_silently();
    world.sh().line("cd sub && fenced git switch more").says("`git switch` was cut short");
}
