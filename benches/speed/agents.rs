//! The guard and the event log.

use std::fs;

use crate::bench::{Bench, Entrant};

/// The guard on lines that make it look at a clean checkout of 10,000 files, and on one that does not.
pub fn guard(bench: &Bench) {
    bench.fill("tree", 10_000, 200);
    bench.prepare("git init -q; git add -A; git -c user.name=x -c user.email=x -c gc.auto=0 commit -qm x; sleep 1; git status");
    let status = Entrant::new("git status", bench.command("bare", &["git", "status"]));
    let lines = ["git reset --hard", "git clean -fdx", "npm test"];
    let guards = lines.map(|line| Entrant::new(line, bench.command("fenced", &["guard", line])));
    bench.race(41, [status].into_iter().chain(guards).collect());
}

/// A year of 30 events a day.
pub fn events(bench: &Bench) {
    const COUNT: usize = 11_000;
    let commit = r"commit refs/heads/main\ncommitter x <x> $i +0000\ndata 7\nchange\n";
    bench.prepare(&format!(
        "git init -q -b main; for i in $(seq {COUNT}); do printf \"{commit}\"; done | git fast-import --quiet
        {} mkdir ~/.tool-number || true",
        bench.fenced
    ));
    let file = fs::read_dir(bench.home.join(".local/state/fenced/events"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path();
    let event = fs::read_to_string(&file).unwrap();
    let year: String =
        (0..COUNT).map(|number| event.replace("-number", &(number % 500).to_string())).collect();
    fs::write(file, year).unwrap();
    let log = Entrant::new("git log", bench.command("bare", &["git", "log"]));
    bench.race(
        21,
        vec![log, Entrant::new("events", bench.command("fenced", &["history", "--events"]))],
    );
}
