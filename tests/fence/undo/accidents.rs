//! The accidents themselves, and what is and is not announced.

use super::tree;
use crate::support::{Run, World};

#[test]
fn a_delete_of_the_parent_folder_is_announced_and_undone() {
    let world = World::lived_in();
    let before = tree(&world.home.join("code"));
    // Otherwise the job would be ended before it got to the project.
    world.write(world.home.join(".config/fenced/config.toml"), "limits.runaway_delete = 'off'");
    let ran = world.fenced().line("rm -rf \"$HOME/code\" 2>/dev/null").fails();
    assert!(!world.has(".env") && !world.has(".git/HEAD"));
    ran.says("deleted git history").says(&format!("`fenced undo {}`", world.ids()[0]));
    world.undo("").exits(0);
    assert_eq!(tree(&world.home.join("code")), before);
    world.assert_fsck_clean();
}

#[test]
fn git_clean_in_backticks_is_announced_and_undone() {
    let world = World::lived_in();
    let before = tree(&world.root);
    let line = r#"echo "never run `git clean -fdxq` here""#;
    let ran = world.fenced().arg("--quiet").line(line).exits(0).says("ignored files (.env, ");
    assert_eq!(ran.stderr.lines().count(), 1);
    world.fenced().line("echo later > other; rm other; echo 2 > sub/file").succeeds_silently();
    world.undo("").exits(0).lists("restore  .env");
    world.undo("").exits(0).lists("restore  sub/file");
    assert_eq!(tree(&world.root), before);
}

#[test]
fn a_deleted_git_directory_comes_back_and_a_second_undo_deletes_nothing() {
    let world = World::lived_in();
    let before = tree(&world.root);
    world.fenced().args(["rm", "-rf", ".git"]).run().says("deleted git history;");
    world.undo("").exits(0);
    world.undo("").exits(0).says("undone already");
    assert_eq!(tree(&world.root), before);
    world.assert_fsck_clean();
}

#[test]
fn ordinary_work_is_not_announced_and_many_files_are() {
    let world = World::lived_in();
    world.prepare(
        "mkdir -p dist node_modules/x many; touch node_modules/x/y main.o
        for i in $(seq 30); do echo $i > dist/$i.js; echo $i > many/$i; done",
    );
    for line in [
        "rm -r dist node_modules main.o untracked",
        "git checkout -qb more && git add many && git commit -qm more",
        "git checkout -q main",
        "git checkout -q more && git gc -q --prune=now",
        "mv many moved && mv .env .env.old && mv .env.old .env",
        "git stash -qa && git stash pop -q",
    ] {
        if !crate::support::always_scans() || !line.contains("stash") {
            world.fenced().line(line).succeeds_silently();
        }
    }
    world.fenced().line("rm -r moved").exits(0).says("deleted 30 files;");
    world.fenced().line(": > .env").exits(0).says("1 ignored file (.env)");
}

#[test]
fn what_can_be_regenerated_is_left_out() {
    let world = World::new();
    world.configure_undo("skip = [\"*.iso\", \"data/raw\"]");
    for file in
        ["node_modules/a", "cache/CACHEDIR.TAG", "cache/z/b", "x/c.iso", "data/raw/d", "x/raw"]
    {
        world.write(file, "x");
    }
    let id = world.record("rm -r node_modules cache x/* data/raw");
    let mut changes = world.changes(&id);
    changes.retain(|change| {
        !change.ends_with("cache")
            && !change.ends_with("node_modules")
            && !change.ends_with("data/raw")
    });
    assert_eq!(changes, ["deleted x/raw"]);
}
