//! Going back by file and by time, from outside a fence and from inside.

use super::{tree, with_each_recorder};
use crate::support::{Run, World};

#[test]
fn by_file() {
    with_each_recorder(|world| {
        world.prepare("mkdir sub; echo 1 > sub/a; echo 1 > b");
        let ids = ["echo 2 > sub/a; echo 2 > b", "echo 3 > sub/a", "touch c"]
            .map(|line| world.record(line));
        let listed = world.json("history sub/a")["records"].clone();
        assert_eq!(
            [&listed[0]["id"], &listed[1]["id"], &listed[2]["id"]],
            [&ids[0].as_str().into(), &ids[1].as_str().into(), &serde_json::Value::Null]
        );
        world.ask("history sub").lists("changed sub/a");
        world.ask("history nothing").exits(0).says("no record has a change at nothing");
        for _ in 0..2 {
            world.undo("--only sub/a --only b").exits(0);
            world.sh().line("cat sub/a b c").prints("2\n1\n");
        }
    });
}

#[test]
fn by_time() {
    with_each_recorder(|world| {
        world.write("file", "0");
        world.record("echo 1 > file");
        let before = tree(&world.root);
        std::thread::sleep(std::time::Duration::from_millis(20));
        let moment = std::time::Instant::now();
        std::thread::sleep(std::time::Duration::from_millis(300));
        let first = world.record("echo 2 > file; touch new");
        world.record("rm file");
        world.undo("--since 1ms").exits(0).says("nothing to undo");
        let age = (moment.elapsed() - std::time::Duration::from_millis(20)).as_millis();
        let planned = world.json(&format!("undo --dry-run --since {age}ms"));
        assert!(
            planned["records"].as_array().unwrap().len() <= 2
                && planned["records"][0] != world.ids()[0]
        );
        world.undo(&format!("--since {}", &first[..6])).exits(0);
        assert_eq!(tree(&world.root), before);
        world.undo("--since 1h").exits(0);
        assert_eq!(world.read("file"), "0");
        world.undo("--since noon").exits(125).says("14:05");
    });
}

#[test]
fn an_edit_between_two_records_needs_force() {
    with_each_recorder(|world| {
        world.write("file", "0");
        world.record("echo 1 > file");
        world.write("file", "my own");
        world.record("echo 2 >> file");
        world.undo("--since 1h").exits(1).lists("also changed outside");
        world.undo("--since 1h --force").exits(0);
        assert_eq!(world.read("file"), "0");
    });
}

#[test]
fn into_another_folder() {
    with_each_recorder(|world| {
        let big = world.write_random("big", 300_000);
        world.prepare("mkdir sub; echo old > sub/a; echo gone > b");
        world.record("echo new > sub/a; rm b; touch made; mv big moved");
        let after = tree(&world.root);
        world.ask("undo --to ../api/old --dry-run").exits(0).lists("Would put 3");
        world.ask("undo --to ../api/old").exits(0).lists("Put 3 earlier files in ~/code/api/old");
        assert!(tree(&world.root) == after && world.bytes("../api/old/big") == big);
        world.write("../api/old/b", "mine");
        world.ask("undo --to ../api/old").exits(1).lists("b: something is there already");
        world.sh().line("cat ../api/old/sub/a ../api/old/b").prints("old\nmine");
    });
}

#[test]
fn any_unique_start_of_an_id_will_do() {
    let world = World::new();
    let ids: Vec<_> = (0..17).map(|file| world.record(&format!("touch {file}"))).collect();
    world.undo(&ids[3][..7].to_uppercase()).exits(0);
    assert!(!world.has("3"));
    let shared = ids
        .iter()
        .map(|id| &id[..1])
        .find(|start| ids.iter().filter(|id| id.starts_with(start)).count() > 1);
    world.undo(shared.unwrap()).exits(125).says("several records start with");
}

#[cfg(target_os = "linux")]
#[test]
fn a_fenced_shell_repairs_its_own_accident_within_its_fence() {
    with_each_recorder(|world| {
        let world = world.after_some_work();
        world.fenced().args(["-w", "../api", "rm", "../api/file"]).run().exits(0);
        let outside = world.ids().remove(0);
        let before = tree(&world.root);
        let mut shell = world.shell();
        shell.run("git clean -fdxq");
        assert!(shell.run("fenced history").0.contains("lost "));
        let (output, status) = shell.run("fenced undo --yes");
        assert!(status == 0 && output.contains("To take this back"), "{output}");
        assert_eq!(tree(&world.root), before);
        assert_eq!(shell.run(&format!("fenced undo --yes {outside}")).1, 1);
        shell.finish().never_says("brings that back");
        assert!(!world.has("../api/file"));
        let records = world.records();
        assert_eq!(
            (&records[1]["still_lost"], &records[1]["undone_by"]),
            (&false.into(), &records[2]["id"])
        );
        world.undo(records[2]["id"].as_str().unwrap()).exits(0);
        assert!(!world.has(".env"));
    });
}

#[test]
fn a_fence_that_records_nothing_lets_undo_only_add_files() {
    let world = World::new();
    world.prepare("echo 1 > edited; echo 1 > deleted");
    world.record("echo 2 > edited; rm deleted");
    world.fenced().arg("--no-undo").line("fenced undo --yes").exits(1).lists("outside the fence");
    world.sh().line("cat edited deleted").prints("2\n1\n");
}

#[test]
fn history_names_files_and_folds_the_rest_and_changes_puts_source_first() {
    let world = World::lived_in();
    (0..3)
        .for_each(|run| drop(world.record(&format!("mkdir -p dist; echo {run} > dist/{run}.js"))));
    world.record("echo 2 > sub/file; git commit -qam more");
    let history = world
        .ask("history")
        .lists("3 records of only build output")
        .lists(": sub/file, .git/refs/heads/main")
        .stdout;
    assert_eq!(history.lines().count(), 3);
    assert_eq!(world.ask("history --all").stdout.lines().count(), 8);
    assert!(world.ask("changes").stdout.lines().nth(1).unwrap().contains("sub/file"));
}
