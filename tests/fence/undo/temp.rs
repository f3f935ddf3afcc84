//! What was in temp before a job comes back. What the job made there is never kept.

use std::os::unix::net::UnixListener;

use super::tree;
use crate::support::{Run, World};

/// A moment passes, so that what was made is older than the next job.
fn prepare_older(world: &World, line: &str) {
    world.prepare(&format!("{line}; sleep 0.05"));
}

#[test]
fn a_checkout_and_scripts_of_another_root_come_back_and_its_history_names_the_job() {
    let world = World::new();
    prepare_older(
        &world,
        "cd ../api; git init -q; git add -A; git commit -qm 1; git worktree add -q $TMPDIR/review
        echo edited > $TMPDIR/review/file; mkdir $TMPDIR/scratch; echo 1 > $TMPDIR/scratch/run.sh",
    );
    let (temp, line) = (world.top.join("tmp"), "rm -rf $TMPDIR/review $TMPDIR/scratch");
    let before = tree(&temp);
    let ran = world.fenced().line(line).exits(0).says("uncommitted work in 1 file");
    world
        .fenced()
        .current_dir(&world.sibling)
        .arg("history")
        .run()
        .exits(0)
        .lists("rm -rf $TMPDIR/review");
    world.follow(&ran.stderr).exits(0);
    assert_eq!(tree(&temp), before);
}

#[test]
fn a_sweep_is_announced_and_one_old_file_is_not() {
    let world = World::new();
    prepare_older(
        &world,
        "cd $TMPDIR; for n in a b c d e f; do mkdir $n; echo $n > $n/file; done; echo 1 > lock",
    );
    world.fenced().line("rm $TMPDIR/lock").succeeds_silently();
    let ran = world.fenced().line("rm -rf $TMPDIR/*").exits(0).says("6 files in temp");
    world.follow(&ran.stderr).exits(0);
    assert_eq!(world.read(world.top.join("tmp/f/file")), "f\n");
}

#[test]
fn a_jobs_own_files_and_shared_memory_are_never_kept() {
    let world = World::new();
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let key = memory.path().join("key");
    prepare_older(&world, &format!("echo secret > {}", key.display()));
    let line = format!(
        "mkdir $TMPDIR/d; echo secret > $TMPDIR/d/plain; sleep 0.1; rm -r $TMPDIR/d {}",
        key.display()
    );
    world.fenced().line(&line).succeeds_silently();
    assert!(!world.store().exists());
}

#[test]
fn temp_expires_before_the_project() {
    let world = World::new();
    world.configure_undo("max_size = '2MB'");
    world.write_random("notes", 300_000);
    let own = world.record("rm notes");
    for round in 0..8 {
        world.write_random(&format!("../../../tmp/old{round}"), 300_000);
        prepare_older(&world, "true");
        world.record(&format!("rm $TMPDIR/old{round}"));
    }
    assert!(world.stored_bytes() < 1_500_000, "{}", world.stored_bytes());
    world.undo(&own).exits(0);
}

#[test]
fn the_socket_of_a_live_server_outside_stays_and_a_stale_one_goes() {
    // A socket's path has to be short.
    let world = World::under("/tmp");
    let [live, stale] = ["live", "stale"].map(|name| world.top.join("tmp").join(name));
    let _server = UnixListener::bind(&live).unwrap();
    drop(UnixListener::bind(&stale).unwrap());
    world.fenced().line("rm $TMPDIR/stale").succeeds_silently();
    for line in ["rm $TMPDIR/live", "mv $TMPDIR/live $TMPDIR/other"] {
        world.fenced().line(line).fails().says("server");
    }
    assert!(live.exists() && !stale.exists());
}
