//! What `undo` takes, what it leaves, and what it asks.

use super::tree;
use crate::support::pty::Terminal;
use crate::support::{Run, World};

#[test]
fn it_asks_on_a_terminal_needs_yes_elsewhere_and_has_a_dry_run() {
    let world = World::new();
    world.ask("undo --yes").exits(125).says("no records");
    world.write("file", "x");
    world.record("rm file");
    world.ask("undo").exits(125).says("--yes").lists("restore  file");
    world.ask("undo --dry-run").exits(0).lists("restore  file");
    world.ask("undo nonsense").exits(125).says("no record nonsense");
    let mut terminal = Terminal::shell(&world);
    terminal.send("fenced undo\n").expect("[y/N]").send("\n").expect("outer> ");
    assert!(!world.has("file"));
    terminal.send("fenced undo\n").expect("[y/N]").send("y\n").expect("Restored 1");
    assert_eq!(world.read("file"), "x");
}

#[test]
fn what_changed_since_is_left_and_listed_unless_forced() {
    let world = World::new();
    world.prepare("echo 1 > edited; echo 1 > deleted; echo 1 > plain");
    let id =
        world.record("echo 2 > edited; echo 2 > plain; rm deleted; mkdir new; touch new/its made");
    world.prepare("echo three > edited; echo three > deleted; echo three > made; touch new/mine");
    world
        .undo(&id)
        .exits(1)
        .lists("leave    edited: it has changed since")
        .lists("leave    new: it holds");
    let read = || ["edited", "deleted", "plain"].map(|file| world.read(file));
    assert_eq!(read(), ["three\n", "three\n", "1\n"]);
    assert!(world.has("made") && world.has("new/mine") && !world.has("new/its"));
    let before_force = tree(&world.root);
    world.undo(&format!("{id} --force")).exits(1);
    assert_eq!(read(), ["1\n"; 3]);
    assert!(!world.has("made") && world.has("new/mine"));
    world.undo("").exits(0);
    assert_eq!(tree(&world.root), before_force);
}

#[test]
fn only_takes_one_part_with_its_folders() {
    let world = World::new();
    world.prepare("mkdir -p a/b; chmod 750 a; touch a/b/one a/two");
    let id = world.record("rm -r a; touch new");
    world.undo("--only nothing").exits(125).says("no change at nothing");
    world.undo(&format!("{id} --only a/b")).exits(0);
    world
        .sh()
        .line("ls -d new a/* a/b/*; ls -ld a | cut -c-10")
        .prints("a/b\na/b/one\nnew\ndrwxr-x---\n");
}

#[test]
fn nothing_is_written_or_removed_through_a_link() {
    let world = World::new();
    world.prepare(
        "mkdir folder made; echo old > folder/file; echo old > folder/other; echo old > name",
    );
    let id = world.record("rm folder/* name; touch made/file");
    world.prepare(
        "rm -r folder made; ln -s ../api folder; ln -s ../api made; ln -s ../api/file name",
    );
    let outside = tree(&world.sibling);
    world.undo(&format!("{id} --force")).exits(1).lists("folder/file: a link or a file is where");
    assert_eq!(tree(&world.sibling), outside);
    assert_eq!(world.read("name"), "old\n");
}

#[test]
fn it_works_when_the_root_is_gone() {
    let world = World::new();
    world.prepare("mkdir sub; echo 1 > sub/deleted; echo 1 > edited");
    let before = tree(&world.root);
    world.record("rm sub/deleted; echo 2 > edited");
    std::fs::remove_dir_all(&world.root).unwrap();
    let mut undo = world.fenced();
    undo.current_dir(&world.home).args(["undo", "--yes", "--root", "code/web"]).run().exits(0);
    assert_eq!(tree(&world.root), before);
}

#[test]
fn read_only_folders_and_odd_names_come_back_and_stay_text() {
    let world = World::new();
    world.prepare("mkdir -p closed/in; echo x > \"closed/in/$(printf 'a\\033[2J\\n::error::b')\"; chmod 555 closed/in closed");
    let before = tree(&world.root);
    let id = world.record("chmod -R u+w closed; rm -r closed/in; chmod 555 closed");
    for words in [format!("changes {id} --diff"), "undo --yes".to_owned()] {
        let shown = world.ask(&words).exits(0).stdout;
        assert!(!shown.contains('\x1b') && !shown.contains("::error"), "{shown}");
    }
    assert_eq!(tree(&world.root), before);
    world.prepare("chmod -R u+w closed");
}

#[test]
fn changes_shows_the_lines_that_differ() {
    let world = World::new();
    world.write("notes", "same\nold\n");
    world.record("printf 'same\\nnew\\n' > notes; chmod 755 notes");
    world.ask("changes --diff").exits(0).lists("-> 0755").lists(" same\n-old\n+new\n");
    world.ask("history").exits(0).lists("chmod 755 notes").lists("1 changed");
}

#[test]
fn it_is_off_when_asked_and_on_hosted_ci_and_says_so() {
    let world = World::new();
    world.fenced().arg("--no-undo").line("touch a").succeeds_silently();
    let on_ci = |words: &[&str]| world.fenced().env("GITHUB_ACTIONS", "true").args(words).run();
    on_ci(&["touch", "b"]).succeeds_silently();
    on_ci(&["undo"]).exits(125).says("hosted CI");
    on_ci(&["policy"]).lists("hosted CI");
    assert_eq!(world.policy()["undo"]["value"], "on");
    if !crate::support::always_scans() {
        world.ask("policy --kernel-only").lists("by scanning");
    }
    assert!(!world.store().exists());
    world.configure_undo("enabled = true");
    on_ci(&["touch", "d"]).succeeds_silently();
    assert_eq!(world.ids().len(), 1);
}

#[test]
fn a_project_needs_approval_to_keep_less_and_the_system_has_the_last_word() {
    let world = World::new();
    world.write("fenced.toml", "[undo]\nenabled = false");
    assert_eq!(world.policy()["needs_approval"][0], "undo.enabled false");
    assert_eq!(world.json("policy --trust")["undo"]["value"], "off");
    world.write(world.top.join("system.toml"), "undo.enabled = true");
    assert_eq!(world.json("policy --trust --no-undo")["undo"]["value"], "on");
    for (keys, says) in [
        ("max_size = \"lots\"", "2GiB"),
        ("max_age = 7", "7d"),
        ("skipp = []", "`skip`"),
        ("temp = \"private\"", "above the line"),
    ] {
        world.write("fenced.toml", format!("[undo]\n{keys}"));
        world.ask("true").exits(125).says("fenced.toml:2").says(says);
    }
}
