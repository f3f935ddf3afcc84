//! What undo costs.

use std::fs;

use crate::bench::{Bench, Entrant};

/// Start-up in a tree of a million files, against an empty project.
pub fn huge_tree(bench: &Bench) {
    bench.fill("huge", 1_000_000, 0);
    fs::create_dir(bench.project.join("empty")).unwrap();
    let start_in = |root| {
        let mut command = bench.command("fenced", &["/bin/true"]);
        command.current_dir(bench.project.join(root));
        Entrant::new(root, command)
    };
    bench.race(1000, vec![start_in("empty"), start_in("huge")]);
}

/// Deletes a file of 5 GB. A copy would take seconds.
pub fn huge_file(bench: &Bench) {
    let line = "rm -rf ~/.local/state; fallocate -l 5G huge";
    let delete = |way| Entrant::new(way, bench.command(way, &["rm", "huge"])).after(line);
    bench.race(5, vec![delete("bare"), delete("fenced")]);
}

/// Deletes 100,000 small files that were there before, and brings them back.
pub fn mass_delete(bench: &Bench) {
    bench.fill("../model", 100_000, 200);
    let line = "rm -rf tree ~/.local/state; cp -a ../model tree";
    let delete = |way| Entrant::new(way, bench.command(way, &["rm", "-r", "tree"])).after(line);
    bench.race(3, vec![delete("bare"), delete("fenced")]);
    let line = format!("{line}; {} rm -r tree 2>&-", bench.fenced);
    let copy = Entrant::new("cp -a", bench.command("bare", &["cp", "-a", "../model", "tree"]));
    let undo = Entrant::new("undo", bench.command("fenced", &["undo", "--yes"]));
    bench.race(3, vec![copy.after(&line), undo.after(&line)]);
}

/// A snapshot of 50,000 files of which none has changed.
pub fn snapshot(bench: &Bench) {
    bench.fill("tree", 50_000, 200);
    bench.prepare(&format!(
        "git init -q; git add -A; git -c user.name=x -c user.email=x -c gc.auto=0 commit -qm x
        git gc -q; sleep 1; git status; {} snapshot",
        bench.fenced
    ));
    let status = Entrant::new("git status", bench.command("bare", &["git", "status"]));
    bench.race(21, vec![status, Entrant::new("snapshot", bench.command("fenced", &["snapshot"]))]);
}
