//! Damage to the store is reported. It is never restored, and never quietly deleted.

use super::{tree, with_each_recorder};
use crate::support::World;

#[test]
fn each_kind_of_damage_to_each_file_is_reported() {
    with_each_recorder(|world| {
        world.write("older", "x");
        world.write("small", "small content");
        world.write_random("large", 300_000);
        world.record("rm older");
        let whole = tree(&world.root);
        let id = world.record("rm small large");
        let folder = world.folder_of(&id);
        for file in folder.read_dir().unwrap().map(|entry| entry.unwrap().path()) {
            let sound = std::fs::read(&file).unwrap();
            let mut zeroed = sound.clone();
            zeroed[sound.len() / 2..][..4].fill(0);
            zeroed[sound.len() / 2] = !sound[sound.len() / 2];
            for damaged in
                [Some(zeroed), Some(sound[..sound.len() / 2].to_vec()), Some(Vec::new()), None]
            {
                match &damaged {
                    Some(bytes) => std::fs::write(&file, bytes).unwrap(),
                    None => std::fs::remove_file(&file).unwrap(),
                }
                world.ask("history").exits(0);
                world.ask("prune --apply").exits(0);
                for words in ["", &id] {
                    let ran = world.undo(words);
                    assert!(
                        !ran.status.success() && (ran.stdout + &ran.stderr).contains("damaged"),
                        "{file:?}"
                    );
                    assert!(
                        tree(&world.root)
                            .iter()
                            .all(|(path, state)| whole.get(path) == Some(state))
                    );
                    // The part that was sound has come back.
                    world.prepare("rm -f small large");
                    let undos =
                        world.records().into_iter().filter(|record| record["kind"] == "undo");
                    undos.for_each(|undo| {
                        drop(world.ask(&format!("prune --apply {}", undo["id"].as_str().unwrap())))
                    });
                }
                std::fs::write(&file, &sound).unwrap();
            }
        }
        world.undo(&id).exits(0);
        assert_eq!(tree(&world.root), whole);
    });
}

#[test]
fn a_new_record_does_not_share_a_damaged_block() {
    let world = World::new();
    let content = world.write_random("data", 300_000);
    let first = world.record("rm data");
    let packs = world.folder_of(&first).read_dir().unwrap().map(|entry| entry.unwrap().path());
    packs
        .filter(|at| at.file_name().unwrap().len() == 16)
        .for_each(|at| std::fs::write(at, [0; 300_000]).unwrap());
    world.write("data", &content);
    let second = world.record("rm data");
    world.undo(&second).exits(0);
    assert!(world.bytes("data") == content);
}

#[test]
fn a_damaged_baseline_makes_no_file_look_new() {
    let world = World::new();
    (0..20).for_each(|file| world.write(file.to_string(), "x"));
    let first = world.json("snapshot")["id"].as_str().unwrap().to_owned();
    let entries = world.folder_of(&first).join("baseline");
    let bytes = std::fs::read(&entries).unwrap();
    std::fs::write(entries, &bytes[..bytes.len() / 2]).unwrap();
    let before = tree(&world.root);
    world.undo("").exits(1).says("damaged");
    assert_eq!(tree(&world.root), before);
    let id = world.json("snapshot --label again")["id"].as_str().unwrap().to_owned();
    world.prepare("rm 1*");
    world.undo(&id).exits(0);
    assert_eq!(tree(&world.root), before);
}
