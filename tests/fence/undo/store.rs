//! The store: private, versioned, and expiring.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Run, World};

#[test]
fn it_is_private_and_out_of_reach_and_holds_no_run_that_changed_nothing() {
    let world = World::new();
    world.write("file", "x");
    world
        .fenced()
        .line("touch gone; rm gone; : >> file; mv missing other 2>&-; true")
        .succeeds_silently();
    assert!(world.ids().is_empty());
    let id = world.record("rm file");
    assert_eq!(world.store().metadata().unwrap().permissions().mode() & 0o777, 0o700);
    world.fenced().args(["-w", "../../.local"]).line("rm -r ~/.local/state/fenced/undo").fails();
    world.fenced().line("fenced prune --apply").exits(125);
    assert_eq!(world.ids(), [id]);
}

#[test]
fn old_records_expire_but_the_newest_twelve_losses_stay() {
    let world = World::new();
    world.configure_undo("max_size = \"30kB\"");
    world.write(".gitignore", "secret");
    let lose = |_| {
        world.write("secret", [0; 20_000]);
        world.record("rm secret")
    };
    let losses: Vec<_> = (0..14).map(lose).collect();
    world.write("file", [0; 20_000]);
    let small: Vec<_> = (0..4).map(|_| world.record("echo >> file")).collect();
    assert_eq!(world.ids(), [&losses[2..], &small[3..]].concat());
    let log = world.read(world.store().join("expired.log"));
    assert!(
        log.contains(&losses[0]) && log.contains(&small[0]) && log.contains("max_size"),
        "{log}"
    );
    world.undo(&losses[2]).exits(0);
    assert!(world.has("secret"));
}

#[test]
fn prune_is_a_dry_run_without_apply_and_touches_only_its_own() {
    let world = World::new();
    let ran =
        world.fenced().args(["--temp", "durable"]).line("touch file $TMPDIR/x; printf $TMPDIR");
    let (temp, id) = (ran.exits(0).stdout, world.ids().remove(0));
    world.ask("prune --apply").exits(0).prints("Nothing has expired.\n");
    let shelf =
        world.store().read_dir().unwrap().flatten().find(|at| at.path().is_dir()).unwrap().path();
    world.write(shelf.join("notes/mine"), "x");
    std::os::unix::fs::symlink(&world.sibling, shelf.join("0123abcd")).unwrap();
    std::os::unix::fs::symlink(&world.sibling, shelf.join(&id).join("link")).unwrap();
    world.configure_undo("max_age = \"1ms\"");
    world.ask("prune").exits(0).lists(&format!("would remove record {id}")).lists("durable temp");
    assert!(world.has(&temp) && world.ids().len() == 1);
    world.ask("prune --apply").exits(0).lists("removed record");
    assert!(!world.has(&temp) && world.ids().is_empty());
    assert!(world.has("../api/file") && world.has(shelf.join("notes/mine")));
}

#[test]
fn a_file_over_the_limit_is_said_at_the_time_and_by_undo() {
    let world = World::new();
    world.configure_undo("max_file_size = \"1kB\"");
    world.write("large", [0; 2000]);
    world.write("small", "x");
    world.fenced().line("rm large small").exits(0).says("undo cannot keep").says("max_file_size");
    world.undo("").exits(1).lists("large: it was not kept");
    assert!(world.has("small") && !world.has("large"));
}

#[test]
fn records_of_format_1_open_whole_and_newer_ones_are_left_alone() {
    let world = World::new();
    let golden = format!("{}/tests/fence/golden/undo-1", env!("CARGO_MANIFEST_DIR"));
    std::fs::create_dir_all(world.store()).unwrap();
    world
        .command("cp")
        .args(["-R", &format!("{golden}/store/.")])
        .arg(world.store())
        .run()
        .exits(0);
    let history = world.json("history --root /no/such/project");
    let ids = history["records"].as_array().unwrap().iter().map(|at| at["id"].as_str().unwrap());
    let changes: Vec<_> = ids
        .clone()
        .map(|id| world.json(&format!("changes {id} --diff"))["changes"].clone())
        .collect();
    let expected: serde_json::Value =
        serde_json::from_str(&world.read(format!("{golden}/changes.json"))).unwrap();
    assert_eq!(serde_json::json!(changes), expected);

    world.prepare("for head in ~/.local/state/fenced/undo/*/*/head.json; do echo '{\"version\": 2}' > $head; done");
    world.ask("prune --apply").exits(0);
    ids.for_each(|id| drop(world.undo(id).exits(125).says("a newer fenced")));
}
