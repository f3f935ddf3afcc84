//! Runs and undos that are killed or meet each other. Nothing is lost, and nothing of undo's own stays.

use std::process::Stdio;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{tree, with_each_recorder};
use crate::support::Finish;
use crate::support::{Run, Victim, World, eventually};

const SHUFFLE: &str =
    "rm x/big*; mv x t; mv y x; mv t y; echo new > x/small1; mkdir z; mv x/big2 z";

fn with_two_folders(world: &World) {
    for number in 0..12 {
        for folder in ["x", "y"] {
            world.write_random(&format!("{folder}/big{number}"), 200_000);
            world.write(format!("{folder}/small{number}"), format!("{folder}{number}"));
        }
    }
}

fn start(world: &World, words: &[&str]) -> Victim {
    Victim(world.fenced().args(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap())
}

#[test]
fn an_undo_that_is_killed_at_any_point_is_finished_by_the_next() {
    with_each_recorder(|world| {
        with_two_folders(&world);
        let (before, mut random) = (tree(&world.root), Rng::with_seed(1));
        let mut whole = Duration::ZERO;
        for round in 0..rounds() {
            let since = world.record(SHUFFLE);
            let words = ["undo", "--yes", "--since", &since];
            for _ in 0..round % 3 {
                let _undo = start(&world, &words);
                std::thread::sleep(whole.mul_f64(random.f64()));
            }
            let started = Instant::now();
            world.fenced().args(words).run().exits(0);
            if round == 0 {
                whole = started.elapsed();
            }
            assert_eq!(tree(&world.root), before, "round {round}");
        }
    });
}

#[test]
fn what_a_killed_run_has_done_is_undone() {
    with_each_recorder(|world| {
        with_two_folders(&world);
        let (before, mut random) = (tree(&world.root), Rng::with_seed(2));
        let pid_file = world.top.join("tmp/pid");
        for round in 0..rounds() {
            let known = world.ids();
            let run =
                start(&world, &["-c", &format!("echo $$ > $TMPDIR/pid; {SHUFFLE}; exec sleep 9")]);
            let pid = world.await_line(pid_file.to_str().unwrap());
            std::thread::sleep(Duration::from_millis(random.u64(..60)));
            drop(run);
            eventually("the command's end", || {
                crate::support::state_of(&pid).is_none_or(|state| state == 'Z')
            });
            std::fs::remove_file(&pid_file).unwrap();
            eventually("its record", || world.records().iter().all(|at| at["open"] == false));
            if let Some(first) = world.ids().into_iter().find(|id| !known.contains(id)) {
                world.undo(&format!("--since {first}")).exits(0);
            }
            assert_eq!(tree(&world.root), before, "round {round}");
        }
    });
}

#[test]
fn two_undos_at_once_give_the_tree_once() {
    with_each_recorder(|world| {
        with_two_folders(&world);
        let before = tree(&world.root);
        for _ in 0..3 {
            let id = world.record(SHUFFLE);
            let both = [(); 2].map(|()| start(&world, &["undo", "--yes", "--since", &id]));
            assert_eq!(both.map(|mut undo| undo.0.status_in_time().code()), [Some(0); 2]);
            assert_eq!(tree(&world.root), before);
        }
    });
}

fn rounds() -> u64 {
    std::env::var("FENCED_TEST_ROUNDS").map_or(9, |rounds| rounds.parse().unwrap())
}
