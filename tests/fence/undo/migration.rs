//! What any release has stored opens whole.

use std::fs::File;
use std::process::Stdio;
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::support::{Run, Victim, World};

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

/// A later release may add fields.
#[track_caller]
fn assert_has_all_of(found: &Value, expected: &Value) {
    match (found, expected) {
        (Value::Array(found), Value::Array(expected)) if found.len() == expected.len() => {
            found.iter().zip(expected).for_each(|(one, other)| assert_has_all_of(one, other));
        }
        (Value::Object(found), Value::Object(expected)) => {
            expected.iter().for_each(|(key, value)| assert_has_all_of(&found[key], value));
        }
        _ => assert_eq!(found, expected),
    }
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
    for format in [1, 2, 3] {
        assert_opens_whole(&with_golden_store(format));
    }
}

fn assert_opens_whole(world: &World) {
    let ids = golden_ids(world);
    let changes =
        ids.iter().map(|id| world.json(&format!("changes {id} --diff"))["changes"].clone());
    let expected: Value = serde_json::from_str(&world.read("changes.json")).unwrap();
    assert_has_all_of(&changes.collect(), &expected);
    world.undo(&format!("{} --to out --only {GOLDEN_ROOT}/folder --only {GOLDEN_ROOT}/.env --only {GOLDEN_ROOT}/large", ids[0])).exits(0);
    assert_eq!([world.read("out/.env"), world.read("out/folder/file")], ["KEY=1\n", "one\n"]);
    assert!(world.bytes("out/large").len() > 131_072);
}

#[test]
fn a_damaged_or_newer_record_of_format_1_is_left_alone() {
    let (ids, world) = (golden_ids(&with_golden_store(1)), with_golden_store(1));
    world.prepare("for file in ~/.local/state/fenced/undo/*/*/summary.json; do : > $file; done");
    assert_eq!(golden_ids(&world), ids);
    let world = with_golden_store(1);
    world.prepare("for head in ~/.local/state/fenced/undo/*/*/head.json; do echo '{\"version\": 2}' > $head; done");
    world.ask("prune --apply").exits(0);
    ids.iter().for_each(|id| drop(world.undo(id).exits(125).says("a newer fenced")));
}

#[test]
fn a_migration_that_is_killed_at_any_point_is_finished_by_the_next() {
    for format in [1, 2] {
        let (world, started) = (with_golden_store(format), Instant::now());
        golden_ids(&world);
        let whole: Duration = started.elapsed();
        for tenth in 0..10 {
            let world = with_golden_store(format);
            let mut history = world.fenced();
            history.args(["history", "--root", GOLDEN_ROOT]).stdout(Stdio::null());
            let victim = Victim(history.spawn().unwrap());
            std::thread::sleep(whole * tenth / 10);
            drop(victim);
            assert_opens_whole(&world);
        }
    }
}

#[test]
fn a_record_that_an_older_fenced_has_locked_waits_and_no_command_waits_for_it() {
    let world = with_golden_store(2);
    let folder = world.folder_of("724af4e3");
    let [record, shelf] = [&*folder, folder.parent().unwrap()].map(|at| File::open(at).unwrap());
    record.lock().unwrap();
    shelf.lock().unwrap();
    world.fenced().line("touch made").succeeds_silently();
    drop(shelf);
    world.undo("724af4e3").exits(125).says("an older fenced");
    assert!(folder.exists());
    drop(record);
    assert_opens_whole(&world);
    assert!(!folder.parent().unwrap().exists());
}
