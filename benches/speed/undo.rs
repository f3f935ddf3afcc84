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
    bench.race(5, vec![delete("bare"), delete("fenced")]);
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

/// The storm, with undo and without.
pub fn storm(bench: &Bench) {
    let line = crate::prepare_storm(bench);
    let without = Entrant::new("--no-undo", bench.command("fenced", &["--no-undo", "-c", line]));
    bench.race(21, vec![without, Entrant::new("undo", bench.command("fenced", &["-c", line]))]);
}

/// `fenced history` over 10,000 records, and `git log` over as many commits.
pub fn history(bench: &Bench) {
    let commit = r"commit refs/heads/main\ncommitter x <x> $i +0000\ndata 7\nchange\nM 644 inline f\ndata <<E\n$i\nE\n";
    bench.prepare(&format!(
        "git init -q -b main; for i in $(seq 10000); do printf \"{commit}\"; done | git fast-import --quiet
        for i in $(seq 10000); do {} -c \"echo $i > file$((i % 100))\"; done",
        bench.fenced
    ));
    assert_eq!(bench.output("fenced", &["history"]).lines().count(), 20_000);
    let log = Entrant::new("git log", bench.command("bare", &["git", "log"]));
    bench.race(21, vec![log, Entrant::new("history", bench.command("fenced", &["history"]))]);
}

/// What the store holds after 50 builds, 50 test runs on a database of 200 MB, and 20 commits.
pub fn day(bench: &Bench) {
    let create = "db.execute('create table t(id integer primary key, value)'); \
        db.executemany('insert into t(value) values (randomblob(2000))', [()] * 100000)";
    let test = "db.executemany('update t set value = randomblob(2000) where id = ?', \
        [(random.randrange(100000),) for _ in range(20)]); db.execute('insert into t(value) values (1)')";
    for (name, statements) in [("create.py", create), ("test.py", test)] {
        let script = format!(
            "import random, sqlite3\ndb = sqlite3.connect('app.db')\n{statements}\ndb.commit()"
        );
        fs::write(bench.project.join(name), script).unwrap();
    }
    // Each build writes 40 MB in 400 files, of which a tenth differ from the last build's.
    let build = "rm -rf dist; cp -r modules dist; for n in $(seq 40); do head -c 100000 /dev/urandom > dist/$n.js; done";
    let (fenced, git) = (&bench.fenced, "git -c user.name=x -c user.email=x");
    bench.prepare(&format!(
        "git init -q; printf 'app.db\ndist\nmodules\n' > .gitignore; python3 create.py; mkdir modules
        for n in $(seq 400); do head -c 100000 /dev/urandom > modules/$n.js; done
        echo morning > notes; {fenced} rm notes
        for i in $(seq 50); do
            {fenced} -c '{build}'; {fenced} python3 test.py
            [ $i -gt 20 ] || {fenced} -c \"echo $i >> source; git add -A; {git} commit -qm $i\"
        done
        {fenced} undo --yes --only notes; grep -q morning notes"
    ));
    let size = bench.output("bare", &["sh", "-c", "du -sm ~/.local/state/fenced/undo | cut -f1"]);
    let records = bench
        .output("fenced", &["history", "--all"])
        .lines()
        .filter(|at| !at.starts_with(' '))
        .count();
    println!("  {} MiB in {records} records, and the morning's has been restored", size.trim());
}

/// Renames a folder of 50 files, and one of 50,000.
pub fn rename(bench: &Bench) {
    let entrant = |name, files: usize| {
        bench.fill(&files.to_string(), files, 200);
        let line = format!("mv {files} moved; mv moved {files}.old");
        Entrant::new(name, bench.command("fenced", &["-c", &line]))
            .after(&format!("[ -e {files} ] || mv {files}.old {files}"))
    };
    bench.race(101, vec![entrant("50 files", 50), entrant("50,000 files", 50_000)]);
}

/// Time and peak memory of a run that renames, rewrites and deletes files, and of ten times as much.
pub fn growth(bench: &Bench) {
    let script = "import glob, os
for path in glob.glob('tree/*/*'):
    os.rename(path, path + '~'); open(path, 'w').write('new'); os.unlink(path + '~')";
    let entrant = |name, files: usize| {
        bench.fill(&format!("../{files}"), files, 200);
        let line = format!("rm -rf tree ~/.local/state; cp -a ../{files} tree");
        bench.prepare(&line);
        println!("  {files} files: {} MB", peak_megabytes(bench, &["python3", "-c", script]));
        let run = bench.command("fenced", &["python3", "-c", script]);
        Entrant::new(name, run).after(&line)
    };
    bench.race(5, vec![entrant("5,000 files", 5000), entrant("50,000 files", 50_000)]);
}

/// The peak memory of an undo of 50,000 files.
pub fn memory(bench: &Bench) {
    bench.fill("tree", 50_000, 200);
    for line in ["rm -r tree", "find tree -type f | xargs sed -i s/0/1/"] {
        bench.output("fenced", &["-c", line]);
        println!("  {line}: {} MB", peak_megabytes(bench, &["undo", "--yes", "--since", "1h"]));
        bench.prepare("rm -rf ~/.local/state");
    }
}

/// Of the largest process that a command of fenced's has waited for.
fn peak_megabytes(bench: &Bench, words: &[&str]) -> String {
    let script = "import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)";
    let all = [&["python3", "-c", script, &bench.fenced], words].concat();
    bench.output("bare", &all).trim().to_owned()
}
