//! Random trees and operations: undo gives the first tree, and undoing that gives the second.

use fastrand::Rng;

use super::{tree, with_each_recorder};
use crate::support::{Run, World};

/// Few names, so that operations collide, and many of them fail.
fn script(random: &mut Rng, length: usize, is_building: bool) -> String {
    let mut lines = vec!["exec 2>/dev/null".to_owned()];
    for step in 0..length {
        let [one, other] = [(); 2].map(|()| {
            let names: Vec<_> =
                (0..random.usize(1..4)).map(|_| ["a", "b", "c"][random.usize(..3)]).collect();
            names.join("/")
        });
        lines.push(match random.usize(..if is_building { 7 } else { 17 }) {
            0 | 1 => format!("mkdir -p {one}"),
            2 | 3 => format!("echo {} > {one}", random.u8(..10)),
            4 => format!("ln -sn {other} {one}"),
            5 => format!("chmod {} {one}", ["700", "755", "500", "744"][random.usize(..4)]),
            6 => {
                format!("head -c {} /dev/urandom > {one}", [200_000, 1_200_000][random.usize(..2)])
            }
            7 => format!("rm -rf {one}"),
            8..=10 => format!("mv -f {one} {other}"),
            11 => format!("echo more >> {one}"),
            12 => format!("true > {one}"),
            13 => format!("touch -t 200102030405 {one}"),
            14 => format!("mv -f {one} \"$TMPDIR/{step}\" && rm -rf \"$TMPDIR/{step}\""),
            15 => format!("cp -pR {one} copy; rm -rf {other}; mv -f copy {other}"),
            _ => format!("rmdir {one}; ln {other} {one} && echo through >> {one} && rm -f {one}"),
        });
    }
    lines.join("\n") + "\ntrue"
}

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("FENCED_TEST_SEEDS").map_or(25, |seeds| seeds.parse().unwrap())
}

fn check(record: impl Fn(&World, &str)) {
    for seed in seeds() {
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        world.sh().line(&script(&mut random, 30, true)).exits(0);
        let (first, line) = (tree(&world.root), script(&mut random, 25, false) + "; touch new");
        record(&world, &line);
        let second = tree(&world.root);
        let mut range = format!("--since {}", world.ids()[0]);
        for expected in [&first, &second, &first] {
            let ran = world.undo(&range);
            range = world.ids().into_iter().rfind(|id| ran.stdout.contains(id)).unwrap();
            assert!(ran.status.success(), "seed {seed}:\n{line}\n{ran:#?}");
            assert_eq!(tree(&world.root), *expected, "seed {seed}:\n{line}\n{}", ran.stdout);
        }
        world.prepare("chmod -R u+w . \"$TMPDIR\"");
    }
}

#[test]
fn a_fenced_run_is_undone_and_redone() {
    check(|world, line| drop(world.fenced().line(line).exits(0)));
}

#[test]
fn edits_after_a_snapshot_are_undone_and_redone() {
    check(|world, line| {
        world.ask("snapshot").exits(0);
        world.sh().line(line).exits(0);
        if line.len() % 2 == 0 {
            // Sealed by the next one, it is read from its own files and not from the mirror.
            let id = world.ids().pop().unwrap();
            let next = world.json("snapshot")["id"].as_str().unwrap().to_owned();
            assert_ne!(id, next);
            let shelf = world.store().read_dir().unwrap().flatten().find(|at| at.path().is_dir());
            std::fs::remove_dir_all(shelf.unwrap().path().join(next)).unwrap();
        }
    });
}

#[test]
fn runs_and_the_edits_around_them_are_undone_back_to_a_snapshot() {
    for seed in seeds() {
        let (world, mut random) = (World::new(), Rng::with_seed(seed));
        world.sh().line(&script(&mut random, 30, true)).exits(0);
        let first = tree(&world.root);
        world.ask("snapshot --label first").exits(0);
        let (id, mut steps) = (world.ids().remove(0), String::new());
        for step in 0..7 {
            let line = script(&mut random, 6, false);
            let (way, ran) = match random.usize(..6) {
                0 if step % 2 == 0 => ("snapshot", world.ask("snapshot")),
                0 => ("snapshot", world.ask(&format!("snapshot --label {step}"))),
                3 => ("undo", world.sh().line("fenced undo --yes; true")),
                1 | 2 => ("fenced", world.fenced().line(&line)),
                _ => ("outside", world.sh().line(&line)),
            };
            ran.exits(0);
            steps += &format!("# {way}\n{line}\n");
        }
        let ran = world.undo(&format!("--since {}", if seed % 2 == 0 { &id } else { "1h" }));
        assert!(ran.status.success(), "seed {seed}:\n{steps}\n{ran:#?}");
        assert_eq!(tree(&world.root), first, "seed {seed}:\n{steps}\n{}", ran.stdout);
        world.prepare("chmod -R u+w . \"$TMPDIR\"");
    }
}

#[test]
fn a_folder_that_a_copy_has_replaced_comes_back_with_its_mode_beside_a_loss() {
    with_each_recorder(|world| {
        world.prepare(
            "mkdir -p b/a c/a; chmod 700 c; echo x > c/gone; head -c 1200000 /dev/urandom > b/big",
        );
        let first = tree(&world.root);
        world.fenced().line("true > b/big; cp -pR b copy; rm -rf c; mv copy c").exits(0);
        world.undo("--since 1h").exits(0);
        assert_eq!(tree(&world.root), first);
    });
}

#[test]
fn folders_that_are_replaced_under_an_open_snapshot_are_undone() {
    for steps in [
        "echo new > b/b/other; fenced snapshot; fenced -c 'echo new > b/c'; fenced -c 'cp -pR b copy; rm -rf b; mv copy b'",
        "fenced snapshot; mkdir b/d; fenced rm -rf b; mkdir -p b/d/e",
        "mkdir -p x/y; rmdir b/b/empty; mv x b/b/empty; fenced rm -rf b",
        "mkdir b/d; fenced -c 'chmod 700 b; cp -pR b/b copy; rm -rf b; mv copy b'; rm -rf b",
    ] {
        let world = World::new();
        world.prepare("mkdir -p b/b/empty; echo old > b/b/file; sleep 0.05");
        let first = tree(&world.root);
        world.prepare(&format!("fenced snapshot --label first; {steps}"));
        world.undo("--since 1h").exits(0);
        assert_eq!(tree(&world.root), first, "{steps}");
    }
}
