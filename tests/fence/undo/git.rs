//! Undo never corrupts a repository.

use super::tree;
use crate::support::{Run, World};

fn head(world: &World) -> String {
    world.sh().line("git rev-parse HEAD").exits(0).stdout.trim().to_owned()
}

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
    for flags in ["", "--force", "--only .git/objects"] {
        world
            .undo(&format!("{id} {flags}"))
            .exits(0)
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
    let id = world.record("rm -rf .git");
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
    for pause in [10, 25, 45, 80] {
        let id = world.record("rm -rf .git");
        let mut undo = world.fenced();
        undo.args(["undo", "--yes", &id]).stdout(std::process::Stdio::null());
        let interrupted = crate::support::Victim(undo.spawn().unwrap());
        std::thread::sleep(std::time::Duration::from_millis(pause));
        drop(interrupted);
        world.undo(&id).exits(0);
        assert_eq!(tree(&world.root), before);
    }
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
    run.0.wait().unwrap();
    let latest = head(&world);
    world.undo("").exits(0);
    assert_eq!(head(&world), latest);
    world.assert_fsck_clean();
}
