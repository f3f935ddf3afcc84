//! A long run is a log of versions, whatever else is writing.

use super::{tree, with_each_recorder};
use crate::support::{Run, World};

#[test]
fn a_watcher_does_not_make_undo_forget_the_days_work() {
    with_each_recorder(|world| {
        let world = world.after_some_work();
        let mut shell = world.shell();
        shell.run("echo 0 >> watch.log; echo edited > sub/file; echo new > sub/new");
        for second in 1..8 {
            shell.skip(4);
            shell.run(&format!("echo {second} >> watch.log"));
        }
        shell.skip(4);
        let before = tree(&world.root);
        shell.run("rm -rf sub .env");
        shell.finish().says("ignored file (.env)").says("brings that back");
        world.undo("").exits(0);
        assert_eq!(tree(&world.root), before);
    });
}

#[test]
fn content_that_stood_comes_back_after_a_rename_and_an_overwrite() {
    with_each_recorder(|world| {
        let mut shell = world.shell();
        shell.run("echo first > a; echo second > c");
        shell.skip(4);
        shell.run("mv a b");
        shell.skip(4);
        shell.run("rm b; echo third > c");
        shell.finish();
        world.undo("--only b --only c").exits(0);
        assert_eq!([world.read("b"), world.read("c")], ["first\n", "second\n"]);
    });
}

#[test]
fn deletions_spread_over_a_run_all_come_back() {
    for (pause, files) in [(11, 10), (11, 25), (100, 10), (100, 25)] {
        with_each_recorder(|world| {
            (0..3 * files).for_each(|file| world.write(format!("{}/{file}", file % 3), "x"));
            let before = tree(&world.root);
            let mut shell = world.shell();
            for folder in 0..3 {
                shell.run(&format!("rm -r {folder}"));
                shell.skip(pause);
            }
            shell.finish();
            world.undo("").exits(0);
            assert_eq!(world.has("0"), pause < 60);
            (0..3).for_each(|_| drop(world.undo("").exits(0)));
            assert_eq!(tree(&world.root), before);
        });
    }
}

#[cfg(target_os = "linux")]
#[test]
fn an_edit_made_outside_during_a_run_is_not_taken_for_the_runs() {
    let world = World::recording("auto");
    world.prepare("echo 1 > edited; echo 1 > deleted");
    let mut shell = world.shell();
    shell.run("echo run > edited; echo run > deleted; exec 3> log");
    for _ in 0..3 {
        shell.skip(8);
        shell.run("echo line >&3; echo line >> other.log");
    }
    world.prepare("echo mine > edited; rm deleted");
    shell.finish().succeeds_silently();
    let ran = world.undo(&format!("--since {}", world.ids()[0])).exits(1);
    ran.lists("leave    edited: it");
    assert!(world.read("edited") == "mine\n" && !world.has("deleted") && !world.has("other.log"));
}

#[test]
fn a_long_run_with_no_loss_is_one_record() {
    with_each_recorder(|world| {
        let mut shell = world.shell();
        for step in 0..4 {
            shell.run(&format!("echo made > {step}; touch scratch; rm scratch"));
            shell.skip(4);
        }
        shell.finish().succeeds_silently();
        assert_eq!(world.ids().len(), 1);
    });
}

#[test]
fn a_loss_can_be_undone_from_outside_while_its_run_goes_on() {
    with_each_recorder(|world| {
        let world = world.after_some_work();
        let mut shell = world.shell();
        shell.run("echo work > new");
        shell.skip(6);
        shell.run("rm .env new");
        world.undo("").exits(0);
        world.sh().line("cat .env new").prints("KEY=1\nwork\n");
        shell.finish().never_says("brings that back");
    });
}

#[test]
fn a_file_that_grew_steadily_comes_back_after_it_is_cut_or_deleted() {
    for line in ["echo 0 > rows.csv", "rm rows.csv"] {
        with_each_recorder(|world| {
            let mut shell = world.shell();
            for row in 0..4 {
                shell.run(&format!("echo {row} >> rows.csv"));
                shell.skip(4);
            }
            shell.run(&format!("echo 4 >> rows.csv; {line}"));
            shell.finish();
            world.undo("--only rows.csv").exits(0);
            assert!(world.read("rows.csv").starts_with("0\n1\n2\n3\n"), "{line}");
        });
    }
}

#[test]
fn a_folder_that_is_renamed_and_deleted_late_in_a_run_comes_back_whole() {
    with_each_recorder(|world| {
        world.write("data/a", "small");
        world.write_random("data/big", 2_000_000);
        world.write("data/z", "small too");
        let mut shell = world.shell();
        shell.run("touch early");
        shell.skip(6);
        let before = tree(&world.root);
        shell.run("mv data old; rm -rf old");
        shell.finish();
        world.undo("").exits(0);
        assert_eq!(tree(&world.root), before);
    });
}

#[test]
fn an_undo_from_outside_is_not_taken_for_the_work_of_a_run_that_is_going() {
    with_each_recorder(|world| {
        let world = world.after_some_work();
        let mut shell = world.shell();
        world.record("rm .env");
        world.undo("").exits(0);
        shell.run("touch done");
        shell.finish();
        world.undo("").exits(0);
        assert!(world.has(".env") && !world.has("done"));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_bare_undo_never_passes_a_loss_over_without_a_word() {
    let world = World::recording("auto").with_git();
    world.write("sub/file", "mine");
    let mut shell = world.shell();
    shell.run("git reset -q --hard");
    shell.skip(6);
    shell.run("echo more >> sub/file; git commit -qam more");
    shell.finish().says("--force");
    world.undo("").exits(1).lists("sub/file: it has changed since");
    world.record("touch later");
    world.undo("").exits(0).says("does not bring back uncommitted work");
}
