//! What a command destroys inside the fence comes back.

mod accidents;
mod choices;
mod damage;
mod git;
mod going_back;
mod interruptions;
mod losses;
mod migration;
mod model;
mod real_tools;
mod renames;
mod round_trip;
mod snapshots;
mod store;
mod together;
mod versions;

#[cfg(target_os = "linux")]
mod jobs;
#[cfg(target_os = "linux")]
mod recording;
#[cfg(target_os = "linux")]
mod temp;

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::support::Finish;
use crate::support::{Ran, Run, Victim, World, always_scans, eventually};

/// The values of `undo.method` that differ on this system.
fn methods() -> &'static [&'static str] {
    if always_scans() { &["scan"] } else { &["auto", "scan"] }
}

/// Runs a test once with each recorder.
fn with_each_recorder(test: impl Fn(World)) {
    for method in methods() {
        println!("method {method}");
        test(World::recording(method));
    }
}

/// A fenced shell that the test gives one line after another.
struct Shell<'a> {
    world: &'a World,
    process: Victim,
    output: BufReader<ChildStdout>,
}

impl Shell<'_> {
    /// Returns the line's output and exit status.
    fn run(&mut self, line: &str) -> (String, i32) {
        let input = self.process.0.stdin.as_mut().unwrap();
        writeln!(input, "{{ {line}\n}} 2>&1 </dev/null; printf '\\n=%s\\n' $?").unwrap();
        let mut output = String::new();
        loop {
            let start = output.len();
            assert!(self.output.read_line(&mut output).unwrap() > 0, "the shell ended: {output}");
            if let Some(status) = output[start..].strip_prefix('=') {
                return (output[..start - 1].to_owned(), status.trim().parse().unwrap());
            }
        }
    }

    /// Puts the clock forward, and lets a scanning recorder catch up.
    fn skip(&mut self, seconds: u64) {
        // Each scan writes the head of its next step to a new file.
        let scanned = || {
            let shelves = self.world.store().read_dir().into_iter().flatten().flatten();
            let folders = shelves.flat_map(|shelf| shelf.path().read_dir()).flatten().flatten();
            folders
                .filter_map(|folder| std::fs::read(folder.path().join("log")).ok())
                .collect::<Vec<_>>()
        };
        let before = scanned();
        self.world.skip(seconds);
        if self.world.is_scanning() && seconds >= 4 {
            eventually("another scan", || scanned().iter().any(|log| !before.contains(log)));
        }
    }

    fn finish(mut self) -> Ran {
        drop(self.process.0.stdin.take());
        let stderr = std::io::read_to_string(self.process.0.stderr.take().unwrap()).unwrap();
        Ran { status: self.process.0.status_in_time(), stdout: String::new(), stderr }
    }
}

/// Each path's type, mode and content or target; and each file's time.
fn tree(top: &Path) -> BTreeMap<PathBuf, String> {
    let (mut all, mut pending) = (BTreeMap::new(), vec![top.to_owned()]);
    while let Some(path) = pending.pop() {
        let found = path.symlink_metadata().unwrap();
        let content = if found.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            String::new()
        } else if found.is_symlink() {
            format!("{:?}", path.read_link().unwrap())
        } else {
            use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
            let hasher = BuildHasherDefault::<DefaultHasher>::default();
            let hash = hasher.hash_one(std::fs::read(&path).unwrap());
            format!("{hash:x} {:?}", found.modified().unwrap())
        };
        all.insert(path.strip_prefix(top).unwrap().into(), format!("{:o} {content}", found.mode()));
    }
    all
}

impl World {
    /// One with a clock that can be put forward. `tests/volumes` names another place for its store.
    fn recording(method: &str) -> Self {
        let mut world = Self::new();
        std::fs::create_dir(world.top.join("clock")).unwrap();
        world.variables.push(("FENCED_TEST_CLOCK", world.top.join("clock")));
        if let Some(state) = std::env::var_os("FENCED_TEST_STATE") {
            world
                .variables
                .push(("XDG_STATE_HOME", Path::new(&state).join(world.top.file_name().unwrap())));
        }
        world.write(world.top.join("system.toml"), format!("undo.method = '{method}'"));
        world
    }

    fn is_scanning(&self) -> bool {
        self.read(self.top.join("system.toml")).contains("scan")
    }

    fn skip(&self, seconds: u64) {
        // File times lag the clock by up to a tick.
        let pause = || std::thread::sleep(Duration::from_millis(15));
        let clock = self.top.join("clock");
        pause();
        self.write(clock.join(format!("{seconds}.{}", clock.read_dir().unwrap().count())), "");
        pause();
    }

    /// All of its lines are one job, as those of a script are.
    fn shell(&self) -> Shell<'_> {
        self.shell_with(&["sh", "/dev/stdin"])
    }

    fn shell_with(&self, words: &[&str]) -> Shell<'_> {
        let mut command = self.supervised();
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut process = Victim(command.spawn().unwrap());
        let mut shell = Shell {
            world: self,
            output: BufReader::new(process.0.stdout.take().unwrap()),
            process,
        };
        shell.run("true");
        shell
    }

    /// Kills an undo as soon as it has made `sign`.
    fn kill_undo_at(&self, id: &str, sign: &str) {
        let mut undo = Victim(
            self.fenced().args(["undo", "--yes", id]).stdout(Stdio::null()).spawn().unwrap(),
        );
        while !self.has(sign) && undo.0.try_wait().unwrap().is_none() {}
    }

    /// As the disk charges for it, each file once.
    fn stored_bytes(&self) -> u64 {
        let kilobytes = self.command("du").arg("-sk").arg(self.store()).run().stdout;
        kilobytes
            .split_whitespace()
            .next()
            .map_or(0, |number| number.parse::<u64>().unwrap() * 1024)
    }

    fn folder_of(&self, id: &str) -> PathBuf {
        let mut folders =
            self.store().read_dir().unwrap().map(|shelf| shelf.unwrap().path().join(id));
        folders.find(|folder| folder.exists()).unwrap()
    }

    fn write_random(&self, path: &str, size: usize) -> Vec<u8> {
        let mut bytes = vec![0; size];
        fastrand::Rng::with_seed(
            path.bytes().fold(size as u64, |seed, byte| seed.rotate_left(7) ^ u64::from(byte)),
        )
        .fill(&mut bytes);
        self.write(path, &bytes);
        bytes
    }

    fn bytes(&self, path: &str) -> Vec<u8> {
        std::fs::read(self.root.join(path)).unwrap()
    }

    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("{words} --json")).exits(0).stdout).unwrap()
    }

    fn records(&self) -> Vec<Value> {
        self.json("history")["records"].as_array().unwrap().clone()
    }

    fn ids(&self) -> Vec<String> {
        self.records().iter().map(|record| record["id"].as_str().unwrap().to_owned()).collect()
    }

    /// Runs a line fenced, and returns the id of its first record.
    #[track_caller]
    fn record(&self, line: &str) -> String {
        self.supervised().line(line).exits(0);
        self.report()["records"][0].as_str().unwrap().to_owned()
    }

    /// Each change as "verb path".
    fn changes(&self, id: &str) -> Vec<String> {
        let line = |change: &Value| {
            let path = Path::new(change["path"].as_str().unwrap());
            let path = path.strip_prefix(&self.root).unwrap_or(path).display();
            format!("{} {path}", change["change"].as_str().unwrap())
        };
        self.json(&format!("changes {id}"))["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(line)
            .collect()
    }

    fn undo(&self, words: &str) -> Ran {
        self.ask(format!("undo --yes {words}").trim())
    }

    /// Runs the first `fenced undo` that a message advises.
    #[track_caller]
    fn follow(&self, message: &str) -> Ran {
        let (_, rest) = message.split_once("`fenced undo ").expect(message);
        self.undo(rest.split('`').next().unwrap())
    }

    #[track_caller]
    fn assert_fsck_clean(&self) {
        self.sh().line("git fsck --full --strict --no-dangling").succeeds_silently().prints("");
    }

    fn configure_undo(&self, keys: &str) {
        self.write(self.home.join(".config/fenced/config.toml"), format!("[undo]\n{keys}"));
    }

    fn store(&self) -> PathBuf {
        let named = self.variables.iter().find(|(name, _)| *name == "XDG_STATE_HOME");
        named.map_or(self.home.join(".local/state"), |(_, state)| state.clone()).join("fenced/undo")
    }

    /// A repository with what exists nowhere else: ignored files, links, modes, an empty folder.
    fn lived_in() -> Self {
        Self::new().after_some_work()
    }

    fn after_some_work(self) -> Self {
        let world = self;
        world.write(".gitignore", ".env\nvenv/\nbackups/\nhooks/\ndist/\nnode_modules/\n*.o\n");
        let world = world.with_git();
        world.prepare(
            "echo KEY=1 > .env; chmod 600 .env; mkdir -p venv/lib backups/empty hooks
            ln -s /usr/bin/env venv/python; ln -s missing venv/dangling; echo x > venv/lib/site.py
            head -c 3000000 /dev/urandom > backups/db; echo exit > hooks/guard; chmod 750 hooks/guard hooks
            echo draft > untracked; touch -t 200102030405 untracked",
        );
        world
    }
}
