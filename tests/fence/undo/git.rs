//! Undo never corrupts a repository.

use super::{tree, with_each_recorder};
use crate::support::Finish;
use crate::support::{Run, World};

fn head(world: &World) -> String {
    world.sh().line("git rev-parse HEAD").exits(0).stdout.trim().to_owned()
}

/// macOS refuses to remove the folders above the hooks.
const DELETE: &str = "rm -rf .git || true";
const COMMIT: &str = "echo $$ > sub/file; git commit -qam more";

#[test]
fn a_commit_is_rewound_whole_if_nothing_came_after_it() {
    let world = World::new().with_git();
    world.prepare(
        "git update-index --index-version 4; touch sub/film; git add -A; git commit -qm v4",
    );
    let before = tree(&world.root);
    let ids = [world.record(COMMIT), world.record(COMMIT)];
    world.prepare("touch sub/file; git status >/dev/null");
    world.undo(&format!("{} --force", ids[1])).exits(0);
    world.undo(&ids[0]).exits(0);
    assert_eq!(tree(&world.root), before);
    world.assert_fsck_clean();
}

#[test]
fn after_later_commits_no_ref_is_rewound_and_no_object_removed() {
    let world = World::new().with_git();
    let first = head(&world);
    let id = world.record(COMMIT);
    world.prepare("touch later; git add later; git commit -qm later");
    let git = tree(&world.root.join(".git"));
    for (flags, status) in [("", 1), ("--force", 1), ("--only .git/objects", 0)] {
        world
            .undo(&format!("{id} {flags}"))
            .exits(status)
            .lists(&format!("refs/heads/main was {first}"));
        assert_eq!(tree(&world.root.join(".git")), git);
    }
    assert_eq!(world.read("sub/file"), "1\n");
    world.assert_fsck_clean();
}

#[test]
fn a_part_of_a_git_directory_is_never_rewound() {
    let world = World::new().with_git();
    world.record(COMMIT);
    world.undo("--only .git/objects").exits(0).says("nothing to undo");
    world.assert_fsck_clean();
}

#[test]
fn a_ref_that_was_packed_or_whose_commit_was_pruned_does_not_come_back() {
    let world = World::new().with_git();
    world.prepare(&format!(
        "git checkout -qb side; {COMMIT}; git checkout -q main; git branch kept"
    ));
    let deleted = world.record("git branch -qD side kept");
    let packed = world.record("git gc -q");
    world.prepare(&format!(
        "{COMMIT}x; git reflog expire --expire=now --all; git gc -q --prune=now"
    ));
    let latest = head(&world);
    world
        .undo(&deleted)
        .exits(1)
        .lists("refs/heads/side: it names git objects that are no longer there");
    world.undo(&packed);
    assert_eq!(head(&world), latest);
    world.sh().line("git branch --format '%(refname:short)'").prints("kept\nmain\n");
    world.assert_fsck_clean();
}

#[test]
fn history_comes_back_into_a_repository_that_was_made_anew() {
    let world = World::new().with_git();
    let first = head(&world);
    let id = world.record(DELETE);
    world.prepare("git init -q -b main; git add -A; git commit -qm anew");
    let anew = head(&world);
    world.undo(&id).exits(1).lists(&first).lists("leave    .git/refs/heads/main");
    assert_eq!(head(&world), anew);
    world.sh().line(&format!("git log --format=%s {first}")).prints("first\n");
    world.assert_fsck_clean();
}

#[test]
fn an_interrupted_undo_of_a_deleted_repository_is_finished_by_the_next() {
    let world = World::new().with_git();
    world.prepare(&format!(
        "git gc -q; for i in $(seq 300); do echo $i > sub/$i; done; git add -A; {COMMIT}"
    ));
    let before = tree(&world.root);
    let mut interrupted = 0;
    for sign in ["hooks", "objects/10", "objects/80", "objects/pack", "objects/c0"] {
        let id = world.record(DELETE);
        world.kill_undo_at(&id, &format!(".git/{sign}"));
        interrupted += usize::from(!world.has(".git/refs/heads/main"));
        world.undo(&id).exits(0);
        assert_eq!(tree(&world.root), before);
    }
    assert!(interrupted > 0);
}

#[test]
fn a_loose_ref_that_is_newer_than_the_packed_one_comes_back() {
    let world = World::new().with_git();
    world.prepare(&format!("git pack-refs --all; sleep 0.02; {COMMIT}"));
    let latest = head(&world);
    world.record("rm .git/refs/heads/main");
    world.undo("--only .git/refs").exits(0);
    assert_eq!(head(&world), latest);
}

#[cfg(target_os = "linux")]
#[test]
fn a_commit_made_by_somebody_else_during_the_run_is_not_lost() {
    let world = World::new().with_git();
    let line = format!("{COMMIT}; echo > ready; until [ -e go ]; do sleep 0.02; done");
    let mut run = crate::support::Victim(world.fenced().args(["-c", &line]).spawn().unwrap());
    world.await_line("ready");
    world.prepare("sleep 0.05; touch other; git add other; git commit -qm other; touch go");
    run.0.status_in_time();
    let latest = head(&world);
    world.undo("").exits(1).lists("git reset");
    assert_eq!(head(&world), latest);
    world.assert_fsck_clean();
}

fn with_commits(world: World, init: &str) -> World {
    world.prepare(&format!("git init -q -b main {init}; mkdir sub; for i in 1 2 3 4; do echo $i > sub/file; git add -A; git commit -qm $i; done"));
    world
}

/// git 2.45 was the first to have reftable.
fn ref_formats() -> Vec<&'static str> {
    let has_reftable = World::new().sh().line("git init -q --ref-format=reftable").status.success();
    [""].into_iter().chain(has_reftable.then_some("--ref-format=reftable")).collect()
}

#[test]
fn a_reset_is_rewound_whatever_only_looked_at_the_repository_since() {
    for init in ref_formats() {
        with_each_recorder(|world| {
            let world = with_commits(world, init);
            let latest = head(&world);
            let id = world.record("git reset -q --hard HEAD~3");
            world.prepare("cp -p sub/file x; mv x sub/file; git status; git diff; git log -1");
            world.ask("git status").exits(0);
            assert_eq!(world.ids(), [id]);
            world.undo("").exits(0);
            assert_eq!(head(&world), latest);
            world.sh().line("git status --porcelain").prints("");
            world.assert_fsck_clean();
        });
    }
}

#[test]
fn work_on_another_branch_does_not_stop_a_rewind_and_keeps_its_objects() {
    with_each_recorder(|world| {
        let world = with_commits(world, "");
        let before = head(&world);
        let id = world.record(COMMIT);
        world.prepare("sleep 0.02; git tag -a -m kept kept");
        world.undo(&id).exits(0).lists("new objects");
        assert_eq!(head(&world), before);
        world.assert_fsck_clean();
    });
}

#[test]
fn the_printed_commands_finish_what_cannot_be_rewound() {
    for init in ref_formats() {
        with_each_recorder(|world| {
            let world = with_commits(world, init);
            world.prepare("git branch 'odd$(name)'");
            let refs = || world.sh().line("git for-each-ref; git symbolic-ref HEAD").stdout;
            let before = refs();
            let id = world
                .record("git reset -q --hard HEAD~2; git branch -qf 'odd$(name)'; git tag new");
            world.prepare("git commit -q --allow-empty -m later");
            let ran = world.undo(&format!("{id} --json")).exits(1);
            let answer: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
            answer["git"][0]["commands"]
                .as_array()
                .unwrap()
                .iter()
                .for_each(|at| world.prepare(at.as_str().unwrap()));
            assert_eq!(refs(), before);
            world.undo(&id).exits(0);
            world.sh().line("git status --porcelain").prints("");
        });
    }
}

#[test]
fn a_new_pack_stays_since_git_may_have_dropped_the_loose_objects() {
    with_each_recorder(|world| {
        let world = with_commits(world, "");
        let id = world.record("git repack -q");
        world.prepare("git prune-packed");
        world.undo(&id).exits(0);
        world.assert_fsck_clean();
    });
}

#[test]
fn a_snapshot_never_takes_back_another_worktrees_commits() {
    for (own, other) in [("web", "side"), ("side", "web")] {
        let world = World::new().with_git();
        world.prepare("git worktree add -q ../side");
        let in_own = |line: &str| world.sh().line(&format!("cd ../{own}; {line}"));
        let history = || world.sh().line("git log --all --format=%H%d; git fsck").exits(0).stdout;
        in_own("fenced snapshot; echo edited > sub/file").exits(0);
        world.prepare(&format!(
            "cd ../{other}; {COMMIT}; git checkout -qb topic; git commit -qm x --allow-empty"
        ));
        let before = history();
        in_own("fenced undo --yes && git diff --quiet").exits(0).lists("another worktree");
        assert_eq!(history(), before);

        // Its own commit cannot be rewound either, and is the only one that the advice names.
        in_own(&format!("fenced snapshot --label two; {COMMIT}")).exits(0);
        world.prepare(&format!("cd ../{other}; {COMMIT}"));
        let ran = in_own("fenced undo --yes").exits(1).lists("To move its refs back");
        assert!(!ran.stdout.contains("topic"), "{}", ran.stdout);
    }
}

#[test]
fn a_worktrees_commits_stay_wherever_it_is_and_after_it_has_gone() {
    for (place, afterwards) in [
        ("../side", "git worktree remove ../side"),
        ("../side", "mv ../side ../moved"),
        ("node_modules/side", "true"),
    ] {
        let world = World::lived_in();
        world.prepare(&format!("git worktree add -q {place} -b topic; fenced snapshot"));
        world.prepare(&format!(
            "(cd {place}; {COMMIT}; echo x > sub/file; git stash -q); {afterwards}; rm .env"
        ));
        let topic = || world.sh().line("git log --format=%H topic").exits(0).stdout;
        let before = topic();
        world.undo("").lists("another worktree");
        assert!(world.has(".env") && topic() == before, "{afterwards}");
    }
}

#[test]
fn a_branch_is_not_taken_for_another_worktrees_because_that_has_the_same_commit() {
    let world = World::new().with_git();
    world.prepare(&format!("git worktree add -q ../side; {COMMIT}; fenced snapshot"));
    let lost = head(&world);
    world.prepare(&format!("git reset -q --soft HEAD~; cd ../side; {COMMIT}"));
    world.undo("").exits(1).lists(&format!("git reset -q {lost}"));
}

#[test]
fn staged_work_that_a_reset_discards_is_announced_in_each_ref_format() {
    for format in ref_formats() {
        let world = with_commits(World::new(), format);
        world.prepare("echo work > staged; git add staged");
        let ran = world.fenced().line("git reset -q --hard").says("uncommitted work in 1 file");
        world.follow(&ran.stderr).exits(0);
        world.sh().line("git status -s").prints("A  staged\n");
    }
}

#[test]
fn the_printed_commands_leave_nothing_staged_beside_a_worktree() {
    let world = World::new().with_git();
    world.prepare("git worktree add -q ../other -b other");
    let id = world.record("echo bad > sub/file; git commit -qam bad");
    world.prepare("git commit -q --allow-empty -m later");
    let ran = world.undo(&id).exits(1);
    let commands = ran.stdout.lines().filter(|line| line.starts_with("  git "));
    commands.for_each(|command| world.prepare(command));
    world.sh().line("git status -s; git log --format=%s").prints("first\n");
}

#[test]
fn a_removed_worktree_comes_back_with_its_git_folder() {
    for (options, edit, status) in
        [("-b z", "echo w >> wt/sub/file", " M sub/file\n"), ("--detach", "true", "")]
    {
        with_each_recorder(|world| {
            let world = world.with_git();
            world.prepare(&format!("git worktree add -q wt {options}; {edit}"));
            world.record("git worktree remove -f wt");
            assert!(!world.undo("").exits(0).stdout.contains("are gone"));
            world.sh().line("git -C wt status -s").exits(0).prints(status);
        });
    }
}

#[test]
fn an_index_whose_objects_were_pruned_does_not_come_back() {
    let world = World::new().with_git();
    world.prepare("echo work >> sub/file; git add -A");
    let id = world.record("git reset -q --hard");
    world.prepare("git prune");
    world.undo(&id).exits(1).lists("has been pruned");
    world.prepare("git commit -qam again");
    assert_eq!(world.read("sub/file"), "1\nwork\n");
    world.assert_fsck_clean();
}

#[test]
fn the_printed_command_brings_a_dropped_stash_back_among_later_ones() {
    let world = World::new().with_git();
    let stash =
        |name: &str| world.prepare(&format!("echo {name} > sub/file; git stash -qm {name}"));
    ["s0", "s1"].into_iter().for_each(stash);
    let id = world.record("git stash drop -q 'stash@{1}'");
    stash("s2");
    let ran = world.undo(&id).exits(1);
    ran.stdout
        .lines()
        .filter(|line| line.starts_with("  git "))
        .for_each(|line| world.prepare(line));
    world
        .sh()
        .line("git stash list --format=%gs")
        .prints("On main: s0\nOn main: s2\nOn main: s1\n");
}
