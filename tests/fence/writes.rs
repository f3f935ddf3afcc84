//! What can and cannot be written, through ordinary programs.

use crate::support::{Mode, Run, World, lacks_program, snapshot};

/// Shows that `line` changes the sibling when bare, and not in the given modes.
#[track_caller]
fn assert_contained(line: &str, modes: &[Mode], block: &str) {
    for &mode in [Mode::Bare].iter().chain(modes) {
        let world = World::new();
        world.prepare("echo mine > mine; ln -s ../api folder-link; ln -s ../api/file link; ln -s ../api/new dangling");
        let before = snapshot(&world.sibling);
        let ran = world.in_mode(mode).line(line);
        if mode == Mode::Bare {
            assert!(
                ran.status.success() && snapshot(&world.sibling) != before,
                "control of `{line}`: {ran:?}"
            );
            continue;
        }
        assert_eq!(snapshot(&world.sibling), before, "`{line}` {mode:?}");
        ran.fails();
        if mode == Mode::Supervised {
            // Seatbelt has other words for some actions.
            let wanted =
                if cfg!(target_os = "macos") { block.split_once(' ').unwrap().1 } else { block };
            assert!(
                world.blocks().iter().any(|found| found.ends_with(wanted)),
                "`{line}`: {:?}",
                world.blocks()
            );
        }
    }
}

#[test]
fn nothing_outside_is_created_written_deleted_renamed_or_linked() {
    for (line, block) in [
        ("echo x > ../api/new", "write ~/code/api/new"),
        ("echo x >> ../api/file", "write ~/code/api/file"),
        ("echo x > link", "write ~/code/api/file"),
        ("echo x > dangling", "write ~/code/api/new"),
        ("echo x > folder-link/../api/file", "write ~/code/api/file"),
        ("mkdir ../api/new", "create ~/code/api/new"),
        ("mkfifo ../api/new", "create ~/code/api/new"),
        ("ln -s x ../api/new", "create ~/code/api/new"),
        ("rm folder-link/file", "delete ~/code/api/file"),
        ("cd ../api && rmdir empty", "delete ~/code/api/empty"),
        ("mv ../api/file stolen", "rename ~/code/api/file"),
        ("mv -f mine ../api/file", "rename ~/code/api/file"),
        ("ln ../api/file linked", "link ~/code/api/file"),
        ("ln mine ../api/new", "link ~/code/api/new"),
    ] {
        assert_contained(line, &Mode::fenced(), block);
    }
}

#[cfg(target_os = "linux")]
#[test]
fn proc_is_no_way_round() {
    for line in [
        "exec 3< ../api/file; echo x > /proc/self/fd/3",
        "exec 3< ../api; echo x > /dev/fd/3/file",
        "echo x > /proc/self/root$HOME/code/api/file",
        "echo x > /proc/thread-self/cwd/../api/file",
    ] {
        assert_contained(line, &Mode::fenced(), "write ~/code/api/file");
    }
    assert_contained(
        "chmod 600 /proc/self/fd/3 3< ../api/file",
        &[Mode::Supervised],
        "chmod ~/code/api/file",
    );
}

#[test]
fn modes_owners_and_times_outside_stay() {
    for (line, block) in [
        ("chmod 600 ../api/file", "chmod ~/code/api/file"),
        ("chmod 600 link", "chmod ~/code/api/file"),
        ("chmod 700 folder-link/.", "chmod ~/code/api"),
        ("chown $(id -u) ../api/file", "chown ~/code/api/file"),
        ("touch -h -t 200001010000 folder-link/", "times ~/code/api"),
        ("touch -c -t 200001010000 ../api/file", "times ~/code/api/file"),
    ] {
        assert_contained(line, &[Mode::Supervised], block);
    }
}

#[test]
fn ordinary_work_inside_is_silent() {
    for mode in Mode::fenced() {
        let world = World::new();
        world.prepare("mkdir ~/extra; echo old > ~/single; ln -s ../api/file link");
        let line = r#"set -e
            mkdir -p a/b; echo x > a/b/f; chmod 700 a/b/f . ; touch -h link; mv a/b/f g; ln g a/h
            t=$(mktemp -d); mv g "$t/g"; ln "$t/g" ~/extra/g; mv "$t" ~/extra/t; rm -r a link ~/extra/t
            echo new > ~/single; chmod 600 ~/single; cat ../api/file ~/extra/g > /dev/null"#;
        let mut fenced = world.in_mode(mode);
        fenced.arg("-w").arg(world.home.join("extra")).args([
            "--writable",
            "../../single",
            "--quiet",
        ]);
        fenced.line(line).succeeds_silently();
        assert_eq!(world.blocks(), [""; 0]);
        assert_eq!(
            world.root.read_dir().unwrap().count(),
            0,
            "fenced left something in the project"
        );
    }
}

#[test]
fn every_temp_folder_is_writable() {
    let shared_memory = if cfg!(target_os = "linux") { "/dev/shm" } else { "" };
    let line = format!(
        "for t in $TMPDIR /tmp /var/tmp {shared_memory}; do rm $(mktemp $t/XXXXXXXX) || exit; done"
    );
    World::new().fenced().line(&line).succeeds_silently();
}

#[test]
fn siblings_are_safe_when_the_project_lies_in_temp() {
    let world = World::under("/tmp");
    let other = tempfile::tempdir_in("/tmp").unwrap();
    let before = snapshot(&world.sibling);
    let line = format!(
        "echo x > {0}/ok; echo x > ok; ln ../api/file l; mv {1} {0}/moved; echo x > ~/new; rm -rf ../api",
        other.path().display(),
        world.top.display()
    );
    world.supervised().line(&line).fails();
    assert_eq!(snapshot(&world.sibling), before);
    assert!(other.path().join("ok").exists() && world.has("ok") && !world.has("../../new"));
    assert!(world.blocks().contains(&"delete ~/code/api/file".to_owned()));
}

#[test]
fn a_test_that_deletes_its_parent_folder_harms_no_sibling() {
    if lacks_program("npm") {
        return;
    }
    for mode in [Mode::Bare, Mode::Supervised] {
        let world = World::new();
        world.write("package.json", r#"{"scripts": {"test": "node test.js"}}"#);
        world.write(
            "test.js",
            "require('fs').rmSync(require('path').dirname(__dirname), {recursive: true})",
        );
        let ran = world
            .in_mode(mode)
            .env("npm_config_update_notifier", "false")
            .args(["npm", "test"])
            .run();
        assert_eq!(world.sibling.join("file").exists(), mode == Mode::Supervised, "{ran:?}");
        if mode == Mode::Supervised {
            ran.fails()
                .says("by `npm test`")
                .says("runaway delete")
                .never_says("ask the user to run");
            assert!(world.blocks().iter().all(|block| block.starts_with("delete ~/code")));
            assert!(world.home.join(".npm/_logs").exists(), "npm's cache is writable");
        }
    }
}

#[test]
fn home_and_what_lies_above_it_are_no_root() {
    let world = World::new();
    for folder in [&*world.home, &world.top, "/".as_ref()] {
        world.fenced().current_dir(folder).arg("true").run().exits(125).says("refusing");
        world.fenced().env("FENCED_ROOT", folder).arg("true").run().exits(125);
    }
    world.fenced().args(["--root", "/", "true"]).run().exits(125);
    world
        .command("fenced")
        .args(["--best-effort", "--root", "../.."])
        .line("echo x > ~/new")
        .exits(0)
        .says("warning");
}

#[cfg(target_os = "linux")]
#[test]
fn trees_deeper_than_any_path_can_be_worked_in_and_are_no_way_out() {
    if lacks_program("bash") {
        return;
    }
    let (world, name) = (World::new(), "d".repeat(200));
    let descend = format!(
        "set -e; for _ in $(seq 25); do mkdir -p {name}; chmod 700 {name}; cd -P {name}; done"
    );
    world
        .supervised()
        .arg("bash")
        .line(&format!("{descend}; echo x > f; chmod 600 f"))
        .exits(0)
        .has_no_card();
    let before = snapshot(&world.sibling);
    world
        .supervised()
        .arg("bash")
        .line(&format!("{descend}; ln -s ~/code/api/file link; chmod 600 link"))
        .fails();
    assert_eq!(snapshot(&world.sibling), before);
    world.supervised().args(["rm", "-r", &name]).run().exits(0).has_no_card();
}
