//! What a command destroys inside the fence comes back.

mod accidents;
mod choices;
mod git;
mod property;
mod snapshots;
mod store;

#[cfg(target_os = "linux")]
mod recording;

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::support::{Ran, Run, World};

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
    fn json(&self, words: &str) -> Value {
        serde_json::from_str(&self.ask(&format!("{words} --json")).exits(0).stdout).unwrap()
    }

    fn records(&self) -> Vec<Value> {
        self.json("history")["records"].as_array().unwrap().clone()
    }

    fn ids(&self) -> Vec<String> {
        self.records().iter().map(|record| record["id"].as_str().unwrap().to_owned()).collect()
    }

    /// Runs a line fenced, and returns its record's id.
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

    #[track_caller]
    fn assert_fsck_clean(&self) {
        self.sh().line("git fsck --full --strict --no-dangling").succeeds_silently().prints("");
    }

    fn configure_undo(&self, keys: &str) {
        self.write(self.home.join(".config/fenced/config.toml"), format!("[undo]\n{keys}"));
    }

    fn store(&self) -> PathBuf {
        self.home.join(".local/state/fenced/undo")
    }

    /// A repository with what exists nowhere else: ignored files, links, modes, an empty folder.
    fn lived_in() -> Self {
        let world = Self::new();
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
