//! A rename is undone by renaming, and never costs the only copy.

use std::os::unix::fs::MetadataExt;

use super::{methods, tree, with_each_recorder};
use crate::support::{Run, World};

#[test]
fn what_is_too_large_to_copy_is_renamed_back() {
    for line in [
        "mv big moved",
        "mkdir new; mv big new/big; chmod 600 new/big",
        "mv big x; mv folder/huge big; mv x folder/huge",
        "mv folder other",
        "mv folder/huge x; rm -r folder/node_modules; rmdir folder; mv x folder",
    ] {
        with_each_recorder(|world| {
            world.configure_undo("max_file_size = '1MiB'");
            world.write_random("big", 2_000_000);
            world.write_random("folder/huge", 2_000_001);
            std::fs::create_dir(world.root.join("folder/node_modules")).unwrap();
            if !line.contains("rm -r") {
                world.write("folder/node_modules/package", "x");
            }
            let inode = || world.root.join("big").metadata().unwrap().ino();
            let without_caches = |mut tree: std::collections::BTreeMap<std::path::PathBuf, _>| {
                tree.retain(|path, _| !line.contains("rm -r") || !path.ends_with("node_modules"));
                tree
            };
            let (before, first) = (without_caches(tree(&world.root)), inode());
            let id = world.record(line);
            let after = tree(&world.root);
            world.undo(&format!("{id} --force")).exits(0).lists("by renaming");
            assert_eq!((without_caches(tree(&world.root)), inode()), (before, first), "{line}");
            world.undo(&world.ids().pop().unwrap()).exits(0);
            assert_eq!(tree(&world.root), after, "{line}");
        });
    }
}

#[test]
fn files_that_are_moved_into_a_folder_and_deleted_with_it_come_back() {
    with_each_recorder(|world| {
        let world = world.with_git();
        (0..6).for_each(|photo| drop(world.write_random(&format!("{photo}.jpg"), 300_000)));
        let before = tree(&world.root);
        world.fenced().line("mkdir old; mv * old 2>&-; rm -r old").says("brings that back");
        world.undo("").exits(0);
        assert_eq!(tree(&world.root), before);
    });
}

#[test]
fn nothing_is_overwritten_or_removed_that_cannot_be_kept() {
    with_each_recorder(|world| {
        world.configure_undo("max_file_size = '1MiB'");
        world.write_random("big", 2_000_000);
        world.write("small", "x");
        let id = world.record("mv big moved; rm small; touch made");
        world.prepare("echo more >> moved; cp moved small; cp moved made");
        let before = tree(&world.root);
        let ran = world.undo(&format!("{id} --force")).exits(1);
        ran.lists("big: it was renamed to moved")
            .lists("small: what is there now could not be kept");
        assert_eq!(tree(&world.root), before);
    });
}

#[test]
fn a_renamed_file_that_is_changed_later_comes_back_whole() {
    for later in [
        "echo x >> old.db",
        "rm old.db",
        "gzip old.db",
        "touch old.db",
        "mv old.db older.db; : > older.db",
    ] {
        for way in ["one run", "each undone", "since"] {
            with_each_recorder(|world| {
                world.write_random("app.db", 2_000_000);
                let before = tree(&world.root);
                let lines = ["mv app.db old.db", later];
                let ids: Vec<_> = match way {
                    "one run" => vec![world.record(&lines.join("; "))],
                    _ => lines.iter().map(|line| world.record(line)).collect(),
                };
                match way {
                    "since" => drop(world.undo(&format!("--since {}", ids[0])).exits(0)),
                    _ => world.ids().iter().rev().for_each(|id| drop(world.undo(id).exits(0))),
                }
                assert_eq!(tree(&world.root), before, "{later}, {way}");
            });
        }
    }
}

#[test]
fn keeping_adds_no_link_to_a_file_in_the_tree() {
    let world = World::new();
    world.prepare("truncate -s 300M huge twinned 2>&- || { dd if=/dev/null of=huge bs=1m seek=300; cp huge twinned; }; ln twinned twin");
    world.write_random("dump.sql", 2_000_000);
    world
        .fenced()
        .line("mv dump.sql dump.1 && gzip dump.1 && mv huge moved && rm twinned")
        .exits(0);
    let links = |name: &str| world.root.join(name).metadata().unwrap().nlink();
    assert_eq!([links("moved"), links("twin")], [1, 1]);
    if !crate::support::always_scans() {
        world.undo("--since 1h").exits(0);
        assert_eq!([links("huge"), links("twinned")], [1, 2]);
    }
}

/// `tests/volumes` also runs this on a case-insensitive volume.
#[test]
fn a_new_spelling_is_taken_back() {
    for line in [
        "mv Button.tsx x; mv x button.tsx",
        "mv Src x; mv x src",
        "rm Button.tsx; echo other > button.tsx",
        "perl -e 'rename q(Button.tsx), q(button.tsx); rename q(Src), q(src)'",
    ] {
        with_each_recorder(|world| {
            world.write("Button.tsx", "only copy");
            world.write_random("Src/deep/file", 200_000);
            let before = tree(&world.root);
            let id = world.record(line);
            let after = tree(&world.root);
            world.undo(&id).exits(0);
            assert_eq!(tree(&world.root), before, "{line}");
            world.undo(&world.ids().pop().unwrap()).exits(0);
            assert_eq!(tree(&world.root), after, "{line}");
        });
    }
}

#[test]
fn a_project_that_is_moved_keeps_its_history() {
    with_each_recorder(|world| {
        let mut world = world.after_some_work();
        let id = world.record("rm .env");
        world.prepare("mv ../web ../shop");
        let old = std::mem::replace(&mut world.root, world.home.join("code/shop"));
        let later = world.record("rm untracked");
        assert_eq!(world.ids(), [&*id, &later]);
        world.fenced().current_dir(&world.home).args(["undo", "--yes", &id]).run().exits(0);
        assert!(world.has(".env") && !old.exists());
        world.prepare("mkdir -p ../web ~/elsewhere; mv ../shop ~/elsewhere");
        world.root = world.home.join("elsewhere/shop");
        world.undo(&later).exits(0);
        assert!(world.has("untracked"));
    });
}

#[test]
fn a_folder_that_is_given_the_name_of_a_cache_is_kept() {
    with_each_recorder(|world| {
        world.write("notes/a", "only copy");
        let before = tree(&world.root);
        world.record("mv notes node_modules");
        world.fenced().line("rm -r node_modules").exits(0);
        world.undo("--since 1h").exits(0);
        assert_eq!(tree(&world.root), before);
    });
}

#[test]
fn a_loss_in_a_renamed_folder_is_over_once_the_rename_is_undone_too() {
    for lines in [&["mv data old; rm old/a"][..], &["mv data old", "rm old/a"]] {
        let world = World::new();
        world.prepare("echo a > .gitignore; mkdir data; echo 1 > data/a; echo 2 > data/b");
        let world = world.with_git();
        let before = tree(&world.root);
        lines.iter().for_each(|line| drop(world.record(line)));
        world.undo("--since 1h").exits(0).never_says("still lost");
        assert!(world.records().iter().all(|record| record["still_lost"] == false));
        assert_eq!(tree(&world.root), before);
    }
}

#[test]
fn a_folder_that_one_run_renames_and_the_next_makes_anew_comes_back() {
    with_each_recorder(|world| {
        world.write("old/a", "x");
        let before = tree(&world.root);
        for is_one_range in [true, false] {
            let ids =
                ["mv old new", "rm -r new; mkdir new; echo y > new/b"].map(|at| world.record(at));
            if is_one_range {
                world.undo(&format!("--since {}", ids[0])).exits(0);
            } else {
                ids.iter().rev().for_each(|id| drop(world.undo(id).exits(0)));
            }
            assert_eq!(tree(&world.root), before);
        }
    });
}

#[test]
fn copies_of_a_renamed_folder_that_is_gone_are_said_to_be_missing() {
    let world = World::new();
    world.write("src/a", "x");
    world.record("mv src lib");
    world.prepare("rm -r lib");
    world.undo("--to out").exits(1).lists("src: it was only renamed");
}

#[test]
fn a_folder_that_is_made_after_another_is_deleted_is_no_rename() {
    for method in methods() {
        let world = World::recording(method);
        world.prepare(
            "git init -q; mkdir old; for i in 1 2 3 4 5 6; do echo $i > old/$i; done; sleep 0.02",
        );
        world.fenced().line("rm -r old; mkdir out; echo work > out/file").says("deleted 6 files");
        world.undo("").exits(0);
        world.sh().line("cat old/* out/*").prints("1\n2\n3\n4\n5\n6\nwork\n");
    }
}

#[test]
fn a_renamed_file_that_an_equal_copy_replaced_comes_back() {
    for method in methods() {
        let world = World::recording(method);
        world.write("notes", "only copy");
        let first = world.record("mv notes moved");
        world.record("cp -p moved copy; mv copy moved; touch other");
        world.record("rm moved");
        world.undo(&format!("--since {first}")).exits(0);
        assert_eq!(world.read("notes"), "only copy");
        assert!(!world.has("moved") && !world.has("other"));
    }
}
