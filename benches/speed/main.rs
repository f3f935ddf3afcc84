//! Runs each job bare, fenced and under each peer that is installed, interleaved, and prints ratios.
//!
//! `cargo bench [-- JOB...]`. See `docs/speed.md`.

mod agents;
mod bench;
mod old_kernel;
mod undo;

use std::fs;

use bench::{Bench, Entrant};

type Job = fn(&Bench);

const JOBS: &[(&str, Job)] = &[
    ("start-up", start_up),
    ("start-up-with-policy", start_up_with_policy),
    ("npm-test", npm_test),
    ("npm-ci", npm_ci),
    ("cargo-build", cargo_build),
    ("git-checkout", git_checkout),
    ("writers", writers),
    ("storm", storm),
    ("patterns", patterns),
    ("grep", grep),
    ("connections", connections),
    ("memory", memory),
    ("eintr", eintr),
    ("kills", kills),
    ("huge-tree", undo::huge_tree),
    ("huge-file", undo::huge_file),
    ("mass-delete", undo::mass_delete),
    ("snapshot", undo::snapshot),
    ("undo-storm", undo::storm),
    ("rename", undo::rename),
    ("growth", undo::growth),
    ("undo-memory", undo::memory),
    ("history", undo::history),
    ("day", undo::day),
    ("guard", agents::guard),
    ("events", agents::events),
];

/// nono refuses npm by its name, and sandbox-runtime names a temp folder that does not exist.
const NPM: &[&str] = &["env", "TMPDIR=/tmp", "npm"];

fn main() {
    old_kernel::intercept();
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, job) in JOBS {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("{name}");
            job(&Bench::new());
        }
    }
}

fn start_up(bench: &Bench) {
    // As on any day but the first, when a broker stands in for the missing state folder.
    fs::create_dir_all(bench.home.join(".local/state/fenced")).unwrap();
    bench.compare(300, None, &["/bin/true"]);
}

fn start_up_with_policy(bench: &Bench) {
    fs::write(
        bench.project.join("fenced.toml"),
        "protect = ['.env', 'backups']\nprofiles = ['playwright']",
    )
    .unwrap();
    start_up(bench);
}

/// Twelve test files on Node's own runner, each working through files in temp.
fn npm_test(bench: &Bench) {
    const TEST: &str = r"
        const fs = require('fs'), os = require('os'), assert = require('assert');
        for (let i = 0; i < 20; i++) require('node:test')(`round trip ${i}`, () => {
            const folder = fs.mkdtempSync(os.tmpdir() + '/bench-');
            fs.writeFileSync(folder + '/data.json', JSON.stringify({i}));
            assert.equal(require(folder + '/data.json').i, i);
            fs.rmSync(folder, {recursive: true});
        });";
    fs::write(bench.project.join("package.json"), r#"{"scripts": {"test": "node --test"}}"#)
        .unwrap();
    for number in 0..12 {
        fs::write(bench.project.join(format!("{number}.test.js")), TEST).unwrap();
    }
    bench.compare(15, None, &[NPM, &["test"]].concat());
}

/// Installs 200 packages of 20 files each, from npm's cache.
fn npm_ci(bench: &Bench) {
    bench.fill("package", 20, 2000);
    bench.prepare(
        r#"for i in $(seq 200); do
            echo "{\"name\": \"p$i\", \"version\": \"1.0.0\"}" > package/package.json; tar czf p$i.tgz package
        done; echo {} > package.json; npm install --offline --no-audit ./*.tgz"#,
    );
    bench.compare(
        15,
        Some("rm -rf node_modules"),
        &[NPM, &["ci", "--offline", "--no-audit"]].concat(),
    );
}

/// A cold build of a workspace of 8 crates.
fn cargo_build(bench: &Bench) {
    bench.prepare(
        r#"printf '[workspace]\nresolver = "2"\nmembers = ["c*"]' > Cargo.toml
        for i in $(seq 8); do
            cargo new --vcs none c$i
            for f in $(seq 100); do echo "pub fn f$f(v: Vec<[u8; $f]>) -> String { format!(\"{v:?}\") }"; done > c$i/src/lib.rs
        done"#,
    );
    bench.compare(11, Some("rm -rf target"), &["cargo", "build", "--offline"]);
}

/// Switches to a branch in which all of 10,000 files differ.
fn git_checkout(bench: &Bench) {
    let commit = "git add -A; git -c user.name=x -c user.email=x -c gc.auto=0 commit -qm x";
    bench.fill("tree", 10_000, 200);
    bench.prepare(&format!("git init -q -b one; {commit}; git checkout -qb two"));
    bench.fill("tree", 10_000, 300);
    bench.prepare(&format!("{commit}; git gc -q"));
    bench.compare(7, None, &["git", "checkout", "-q", "-"]);
}

/// Eight processes at once, each of which copies and removes 2,000 files.
fn writers(bench: &Bench) {
    bench.fill("tree", 2000, 200);
    bench.compare(
        7,
        None,
        &["sh", "-c", "for i in 1 2 3 4 5 6 7 8; do (cp -r tree $i && rm -r $i) & done; wait"],
    );
}

/// Unpacks and removes 20,000 small files.
fn storm(bench: &Bench) {
    bench.compare(15, None, &["sh", "-c", prepare_storm(bench)]);
}

fn prepare_storm(bench: &Bench) -> &'static str {
    bench.fill("tree", 20_000, 200);
    bench.prepare("tar cf tree.tar tree; rm -r tree");
    // The two options make root's tar do what any other user's does.
    "tar xf tree.tar --no-same-owner --no-same-permissions && rm -r tree"
}

/// Reads 50,000 small files.
fn grep(bench: &Bench) {
    bench.fill("tree", 50_000, 200);
    bench.compare(11, None, &["grep", "-r", "49999", "tree"]);
}

/// 10,000 TCP connections on loopback, each of which the supervisor sees.
fn connections(bench: &Bench) {
    let script = "
import socket, struct
server = socket.create_server(('127.0.0.1', 0))
address = server.getsockname()
for _ in range(10000):
    with socket.socket() as client:
        # A reset, so that no port is left waiting.
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack('ii', 1, 0))
        client.connect(address)
        accepted = server.accept()[0]
    accepted.close()";
    bench.compare(11, None, &["/usr/bin/python3", "-c", script]);
}

/// The peak of both launcher processes, after 100,000 blocks.
fn memory(bench: &Bench) {
    let line = r#"seq -f "$HOME/%g" 100000 | xargs mkdir 2>/dev/null
        launcher=$(awk '/^PPid/ { print $2 }' /proc/$PPID/status)
        awk '/^VmHWM/ { sum += $2 } END { print sum / 1024 }' /proc/$PPID/status /proc/$launcher/status"#;
    println!(
        "  {} MB, counting shared pages twice",
        bench.output("fenced", &["sh", "-c", line]).trim()
    );
}

/// How often a supervised call fails with EINTR, under a 1 kHz timer without SA_RESTART.
fn eintr(bench: &Bench) {
    let script = "
import os, signal
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
hits = 0
for _ in range(60000):
    try: os.chmod('.', 0o755)
    except InterruptedError: hits += 1
signal.setitimer(signal.ITIMER_REAL, 0)
print(hits)";
    println!("  {} of 60000 calls", bench.output("fenced", &["python3", "-c", script]).trim());
}

/// The storm with ten patterns that match nothing, and with none.
fn patterns(bench: &Bench) {
    let line = prepare_storm(bench);
    let patterns = "**/migrations *.pem *.key **/.env *.sqlite docs/*.md **/gen/*.rs id_* *.tfstate **/secrets";
    let flags = patterns.split(' ').flat_map(|pattern| ["--protect", pattern]);
    let ten: Vec<_> = flags.chain(["-c", line]).collect();
    let none = Entrant::new("none", bench.command("fenced", &["-c", line]));
    bench.race(21, vec![none, Entrant::new("ten patterns", bench.command("fenced", &ten))]);
}

/// How often `kill` fails with EINTR in dash, whose handler for SIGCHLD lacks SA_RESTART.
fn kills(bench: &Bench) {
    let line = r#"for _ in $(seq 400); do pids=; for _ in $(seq 25); do sleep 100 & pids="$pids $!"; done
        for pid in $pids; do kill -KILL $pid 2>/dev/null || { echo; kill -KILL $pid; }; done; wait; done | wc -l"#;
    println!("  {} of 10000 kills", bench.output("fenced", &["dash", "-c", line]).trim());
}
