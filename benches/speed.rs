//! Runs each job bare, fenced and under bubblewrap, interleaved, and prints ratios.
//!
//! `cargo bench [-- JOB...]`. Needs `bwrap`, `tar` and `npm`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

const WAYS: [&str; 4] = ["bare", "fenced", "--kernel-only", "bubblewrap"];
const CACHES: [&str; 12] = [
    ".npm",
    ".cargo/registry",
    ".cargo/git",
    ".cache/pip",
    ".cache/uv",
    ".cache/go-build",
    "go/pkg/mod",
    ".m2/repository",
    ".gradle/caches",
    ".cache/yarn",
    ".cache/pnpm",
    ".cache/ccache",
];

struct Bench {
    fenced: String,
    home: PathBuf,
    project: PathBuf,
}

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let scratch = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    // Copied, as installing it would: the linker leaves its pages scattered in the cache.
    let fenced = scratch.path().join("fenced").into_os_string().into_string().unwrap();
    fs::copy(env!("CARGO_BIN_EXE_fenced"), &fenced).unwrap();
    let bench = Bench {
        fenced,
        home: scratch.path().join("home"),
        project: scratch.path().join("project"),
    };
    for folder in
        CACHES.iter().map(|cache| bench.home.join(cache)).chain([bench.project.join(".git")])
    {
        fs::create_dir_all(folder).unwrap();
    }
    type Job = fn(&Bench);
    let jobs: [(&str, Job); 5] = [
        ("start-up", start_up),
        ("npm-test", npm_test),
        ("storm", storm),
        ("memory", memory),
        ("eintr", eintr),
    ];
    for (name, job) in jobs {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            println!("{name}");
            job(&bench);
        }
    }
}

fn start_up(bench: &Bench) {
    bench.compare(1000, &["/bin/true"]);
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
    bench.compare(31, &["npm", "test"]);
}

/// Unpacks and removes 20,000 small files.
fn storm(bench: &Bench) {
    for number in 0..20_000 {
        let folder = bench.project.join(format!("tree/{}", number / 100));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join(number.to_string()), "x".repeat(200)).unwrap();
    }
    bench.output("bare", &["sh", "-c", "tar cf tree.tar tree && rm -r tree"]);
    // The two options make root's tar do what any other user's does.
    bench.compare(
        9,
        &["sh", "-c", "tar xf tree.tar --no-same-owner --no-same-permissions && rm -r tree"],
    );
}

/// The peak of both launcher processes, after 100,000 blocks.
fn memory(bench: &Bench) {
    let line = r#"seq -f "$HOME/%g" 100000 | xargs mkdir 2>/dev/null
        front=$(awk '/^PPid/ { print $2 }' /proc/$PPID/status)
        awk '/^VmHWM/ { sum += $2 } END { print sum / 1024 }' /proc/$PPID/status /proc/$front/status"#;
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

impl Bench {
    fn compare(&self, rounds: usize, job: &[&str]) {
        let mut times = WAYS.map(|_| Vec::new());
        for round in 0..rounds {
            // Rotating the order spreads the cost of what the last run left to flush.
            for way in (0..WAYS.len()).map(|turn| (turn + round) % WAYS.len()) {
                let mut command = self.command(WAYS[way], job);
                command.stdout(Stdio::null());
                let started = Instant::now();
                assert!(command.status().expect(WAYS[way]).success(), "{command:?}");
                times[way].push(started.elapsed().as_secs_f64());
            }
        }
        let medians = times.map(|mut times| {
            times.sort_by(f64::total_cmp);
            times[times.len() / 2]
        });
        for (way, median) in WAYS.iter().zip(medians) {
            let (bare, bubblewrap) = (median / medians[0], median / medians[3]);
            println!(
                "  {way:14}{:9.2} ms {bare:6.2} × bare {bubblewrap:6.2} × bubblewrap",
                median * 1e3
            );
        }
    }

    fn output(&self, way: &str, job: &[&str]) -> String {
        String::from_utf8(self.command(way, job).output().unwrap().stdout).unwrap()
    }

    fn command(&self, way: &str, job: &[&str]) -> Command {
        let project = self.project.to_str().unwrap();
        let prefix = match way {
            "bare" => vec![],
            "fenced" => vec![&*self.fenced],
            "--kernel-only" => vec![&self.fenced, way],
            _ => "bwrap --ro-bind / / --dev /dev --proc /proc --bind /tmp /tmp --unshare-pid --die-with-parent"
                .split(' ')
                .chain(["--bind", project, project])
                .collect(),
        };
        let words = [&prefix, job].concat();
        let mut command = Command::new(on_path(words[0]));
        command.args(&words[1..]).current_dir(&self.project).env_clear().env("HOME", &self.home);
        command
            .env("PATH", std::env::var_os("PATH").unwrap())
            .env("npm_config_update_notifier", "false");
        command
    }
}

/// Found beforehand, so that no way pays for the search.
fn on_path(program: &str) -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&folders)
        .map(|folder| folder.join(program))
        .find(|path| path.exists());
    found.unwrap_or_else(|| Path::new(program).to_owned())
}
