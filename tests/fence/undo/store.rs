//! The store: private, versioned, and expiring.

use std::os::unix::fs::PermissionsExt;

use super::with_each_recorder;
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
fn a_loss_stays_until_it_is_undone_or_pruned() {
    let world = World::recording("auto");
    world.configure_undo("max_size = \"100kB\"");
    world.write(".gitignore", "secret*");
    let lose = |number| {
        world.write_random(&format!("secret{number}"), 20_000);
        world.record(&format!("rm secret{number}"))
    };
    let losses: Vec<_> = (0..14).map(lose).collect();
    let plain = world.record("touch plain; echo other > secret0");
    world.undo(&losses[1]).exits(0);
    world
        .ask(&format!("prune {} --apply", &losses[2][..7]))
        .exits(0)
        .lists("only copy of 1 ignored");
    world.skip(8 * 86_400);
    let latest = world.record("touch latest");
    assert_eq!(world.ids(), [&losses[..1], &losses[3..], &[latest]].concat());
    let log = world.read(world.store().join("expired.log"));
    assert!(log.contains(&plain) && log.contains("max_age"), "{log}");
    world.ask("history").lists("lost 1 ignored file (secret0)");
    world
        .ask("doctor")
        .lists(&format!("Still lost: 1 ignored file (secret0). Run `fenced undo {}`", losses[0]));
    world.undo(&format!("--since {}", losses[3])).exits(1).says("expired or was pruned");
    assert_eq!(world.json("doctor")["losses"].as_array().unwrap().len(), 1);
}

#[test]
fn a_loss_whose_undo_was_taken_back_stays_when_those_undos_expire() {
    let world = World::recording("auto");
    world.write(".gitignore", "secret");
    world.write("secret", "only copy");
    let loss = world.record("rm secret");
    (0..2).for_each(|_| drop(world.undo(&world.ids().pop().unwrap()).exits(0)));
    assert!(!world.has("secret"));
    for name in ["first", "second"] {
        world.skip(8 * 86_400);
        world.record(&format!("touch {name}"));
    }
    world.undo(&loss).exits(0);
    assert_eq!(world.read("secret"), "only copy");
}

#[test]
fn a_large_record_never_pushes_out_a_small_one_and_undo_expires_nothing() {
    with_each_recorder(|world| {
        world.configure_undo("max_size = \"3MB\"");
        world.write("notes", "morning");
        let small = world.record("rm notes");
        let rewrite = |number: usize| {
            world.write_random("data", 1_200_000 + number);
            world.record(
                "echo edited | dd of=data conv=notrunc 2>&-; head -c 1200000 /dev/urandom >> data",
            )
        };
        let large: Vec<_> = (0..5)
            .map(|number| {
                world.prepare("rm -f data");
                rewrite(number)
            })
            .collect();
        let ids = world.ids();
        assert!(ids[0] == small && !ids.contains(&large[0]) && ids.contains(&large[4]), "{ids:?}");
        (0..3).for_each(|_| drop(world.undo(&world.ids().pop().unwrap()).exits(0)));
        assert!(world.ids().starts_with(&ids));
        world.undo(&small).exits(0);
    });
}

#[test]
fn identical_blocks_are_stored_once_and_opening_costs_none() {
    with_each_recorder(|world| {
        let first = world.write_random("app.db", 8 << 20);
        (0..100).for_each(|file| drop(world.write_random(&format!("../api/dist/{file}"), 20_000)));
        world.prepare("cp -R ../api/dist .");
        world.fenced().line(": >> app.db").succeeds_silently();
        let mirror = if world.is_scanning() { 11 << 20 } else { 0 };
        assert!(world.stored_bytes() < mirror + 100_000, "{}", world.stored_bytes());
        let insert = |row| {
            format!("echo {row} | dd of=app.db bs=1k seek={} conv=notrunc 2>&-", row * 700 + 1)
        };
        let ids: Vec<_> = (0..10)
            .map(|row| world.record(&format!("{}; rm -r dist; cp -R ../api/dist .", insert(row))))
            .collect();
        assert!(world.stored_bytes() < 13 << 20, "{}", world.stored_bytes());
        // A record that shares its blocks must not depend on the one that first stored them.
        world.ask(&format!("prune --apply {}", ids[1..].join(" "))).exits(0);
        world.undo(&format!("{} --force", ids[0])).exits(0);
        assert!(world.bytes("app.db") == first);
        world.ask("prune --all").exits(0).lists("fenced prune --all --apply");
        world.ask("prune --all --apply").exits(0);
        assert!(
            world.ids().is_empty() && world.stored_bytes() < 50_000,
            "{}",
            world.stored_bytes()
        );
    });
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

/// The fixtures were recorded in a project at this path, which does not exist.
const GOLDEN_ROOT: &str = "/no/such/project";

fn with_golden_store(format: u32) -> World {
    let world = World::new();
    let golden = format!("{}/tests/fence/golden/undo-{format}", env!("CARGO_MANIFEST_DIR"));
    std::fs::create_dir_all(world.store()).unwrap();
    world
        .command("cp")
        .args(["-R", &format!("{golden}/store/.")])
        .arg(world.store())
        .run()
        .exits(0);
    world.write("changes.json", world.read(format!("{golden}/changes.json")));
    world
}

fn golden_ids(world: &World) -> Vec<String> {
    let history = world.json(&format!("history --root {GOLDEN_ROOT}"));
    history["records"]
        .as_array()
        .unwrap()
        .iter()
        .map(|at| at["id"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn records_of_every_format_list_diff_and_restore() {
    for format in [1, 2] {
        let world = with_golden_store(format);
        let ids = golden_ids(&world);
        let changes =
            ids.iter().map(|id| world.json(&format!("changes {id} --diff"))["changes"].clone());
        let expected: serde_json::Value =
            serde_json::from_str(&world.read("changes.json")).unwrap();
        assert_eq!(changes.collect::<serde_json::Value>(), expected);
        world.undo(&format!("{} --to out --only {GOLDEN_ROOT}/folder --only {GOLDEN_ROOT}/.env --only {GOLDEN_ROOT}/large", ids[0])).exits(0);
        assert_eq!([world.read("out/.env"), world.read("out/folder/file")], ["KEY=1\n", "one\n"]);
        assert!(world.bytes("out/large").len() > 131_072);
    }
}

#[test]
fn a_damaged_or_newer_record_of_format_1_is_left_alone() {
    let world = with_golden_store(1);
    let ids = golden_ids(&world);
    world.prepare("for file in ~/.local/state/fenced/undo/*/*/summary.json; do : > $file; done");
    assert_eq!(golden_ids(&world), ids);
    world.prepare("for head in ~/.local/state/fenced/undo/*/*/head.json; do echo '{\"version\": 2}' > $head; done");
    world.ask("prune --apply").exits(0);
    ids.iter().for_each(|id| drop(world.undo(id).exits(125).says("a newer fenced")));
}
