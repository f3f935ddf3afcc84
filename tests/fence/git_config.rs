//! git's config is read from where git reads it. Each case asks git too.

use crate::support::{Run, World};

#[test]
fn a_hooks_folder_is_protected_exactly_when_git_would_use_it() {
    let include =
        |condition: &str| format!("git config --global 'includeIf.{condition}.path' named");
    for (setup, is_used) in [
        ("true".to_owned(), false),
        ("git config --global core.hooksPath mine".to_owned(), true),
        ("git config --global core.hooksPath '~/code/web/mine'".to_owned(), true),
        ("mkdir -p ~/.config/git; cp ~/named ~/.config/git/config".to_owned(), true),
        ("git config include.path '~/named'".to_owned(), true),
        (
            "git config -f outer include.path ../../named; git config include.path ../outer"
                .to_owned(),
            true,
        ),
        (
            "git config include.path '~/named'; git config --global core.hooksPath other"
                .to_owned(),
            true,
        ),
        (
            "git config --global core.hooksPath mine; git config core.hooksPath other".to_owned(),
            false,
        ),
        ("cp ~/named .git/config.worktree".to_owned(), false),
        (
            "cp ~/named .git/config.worktree; git config extensions.worktreeConfig true".to_owned(),
            true,
        ),
        (include("gitdir:~/code/"), true),
        (include("gitdir:./code/"), true),
        (include("gitdir/i:WEB/.git"), true),
        (include("gitdir:~/work/"), false),
        (include("onbranch:ma*"), true),
        (include("onbranch:other"), false),
        (include("hasconfig:remote.*.url:/srv/**") + "; git remote add origin /srv/a/b", true),
        (include("hasconfig:remote.*.url:/srv/**"), false),
    ] {
        let world = World::new().with_git();
        world.write("../../named", "[CORE]\r\n\thooksPath = \"mine\" ; note\r\n");
        world.prepare(&format!("mkdir mine; {setup}"));
        let by_git = world.sh().line("git rev-parse --git-path hooks").stdout;
        assert_eq!(by_git.ends_with("mine\n"), is_used, "{setup}");
        assert_eq!(world.can_write(&[], "mine/pre-commit"), !is_used, "{setup}");
    }
}

#[test]
fn hooks_are_protected_in_the_git_directory_and_under_other_config_files() {
    let world = World::new().with_git();
    world.prepare("mkdir .git/mine mine; git config core.hooksPath .git/mine");
    assert!(!world.can_write(&[], ".git/mine/pre-commit"));
    world.prepare("git config --unset core.hooksPath; git config -f ~/named core.hooksPath mine");
    for variables in [
        "GIT_CONFIG_GLOBAL=~/named",
        "GIT_CONFIG_NOSYSTEM=0 GIT_CONFIG_SYSTEM=~/named",
        "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=core.hooksPath GIT_CONFIG_VALUE_0=mine",
        "GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=include.path GIT_CONFIG_VALUE_0=~/named",
        "GIT_CONFIG_PARAMETERS=\"'core.hooksPath'='mine'\"",
        "ln -sfn code ~/work; git config --global includeIf.gitdir:~/work/.path named; cd ~/work/web;",
    ] {
        world.sh().line(&format!("{variables} git config core.hooksPath")).prints("mine\n");
        world.sh().line(&format!("{variables} fenced touch mine/pre-commit")).fails();
    }
}

#[test]
fn a_program_added_to_an_included_file_is_reported() {
    let world = World::new().with_git();
    world.prepare(
        "git config include.path ../team; git config includeIf.onbranch:later.path ../later",
    );
    for file in ["team", "later"] {
        world.fenced().line(&format!("git config -f {file} user.name x")).succeeds_silently();
        let ran = world.fenced().line(&format!("git config -f {file} core.fsmonitor ./watch"));
        ran.exits(0).says(&format!("web/{file} now sets core.fsmonitor"));
    }
}

#[test]
fn an_include_that_would_never_end_is_passed_over() {
    let world = World::new().with_git();
    world.prepare(
        "mkfifo fifo; printf '[include]\\npath = ../fifo\\npath = /dev/zero\\n' >> .git/config",
    );
    world.ask("true").succeeds_silently();
    world.prepare("printf 'path = config\\npath = config\\npath = config\\n' >> .git/config");
    world.ask("true").exits(0).says("cannot read");
}
