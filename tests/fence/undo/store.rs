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
    let undone = world.undo(&format!("--since {}", losses[3]));
    let undone = undone.exits(1).says("expired or was pruned");
    let still_lost = world.json("doctor")["losses"].clone();
    assert_eq!(still_lost.as_array().unwrap().len(), 1, "{still_lost}\n{undone:#?}");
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
fn identical_blocks_are_stored_once_and_opening_or_renaming_costs_none() {
    with_each_recorder(|world| {
        let first = world.write_random("app.db", 8 << 20);
        (0..100).for_each(|file| drop(world.write_random(&format!("../api/dist/{file}"), 20_000)));
        world.prepare("cp -R ../api/dist .");
        world.fenced().line(": >> app.db").succeeds_silently();
        world.fenced().line("mv app.db old.db").succeeds_silently();
        world.fenced().line("mv old.db app.db").succeeds_silently();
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

#[test]
fn only_the_latest_loss_of_a_path_may_take_the_store_over_its_limit() {
    let world = World::new();
    world.configure_undo("max_size = '4MiB'");
    world.write(".gitignore", "*.pt");
    world.write_random("model.pt", 1 << 20);
    let line = |seed| format!("head -c {} /dev/urandom > model.pt", (1 << 20) + seed);
    (0..12).for_each(|seed| {
        drop(world.fenced().line(&line(seed)).exits(0).never_says("over max_size"))
    });
    // A scan also holds the present file.
    let most = if crate::support::always_scans() { 6 << 20 } else { 5 << 20 };
    assert!(world.stored_bytes() < most, "{}", world.stored_bytes());
    world.write_random("large.pt", 6 << 20);
    world.follow(&world.fenced().line("rm large.pt").says("over max_size").stderr).exits(0);
}

#[test]
fn room_that_a_delete_has_not_freed_is_said_with_the_command_that_frees_it() {
    let world = World::new();
    world.write_random("dev.log", 65 << 20);
    let ran = world.fenced().line("rm dev.log").exits(0).says("not free yet");
    world.ask("prune").exits(0).lists("rm dev.log").lists("65");
    let (_, command) = ran.stderr.split_once("`fenced prune").unwrap();
    world.ask(&format!("prune{}", command.split('`').next().unwrap())).exits(0);
    assert!(world.stored_bytes() < 1 << 20);
}
