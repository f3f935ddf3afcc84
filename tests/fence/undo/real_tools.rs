//! Random runs of real tools and raw calls, with edits from outside in between.
//!
//! The model knows only the tree before and after each run. An undo of a range must exit 0 and make
//! each path that the range changed what it was, unless something else has touched one of those since.
//! Whatever an undo does, undoing it gives the tree from before it.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::Value;

use super::{methods, tree};
use crate::support::{Run, World, lacks_program};

/// From nothing, through what a log holds itself, to several blocks.
const SIZES: [usize; 6] = [0, 9, 700, 40_000, 140_000, 400_000];
const NAMES: [&str; 4] = ["a", "b", "c", "d"];
/// Only edits from outside touch the names that start like this.
const OUTSIDE: &str = "outside";

/// Each path's state, and the first name of its file.
type State = BTreeMap<PathBuf, (String, PathBuf)>;

struct Range {
    ids: Vec<String>,
    before: State,
    after: State,
}

struct Trial {
    world: World,
    random: Rng,
    counter: u64,
    runs: Vec<Range>,
    /// What has happened, for the message of a failure.
    story: String,
}

fn differing(one: &State, other: &State) -> BTreeSet<PathBuf> {
    let paths = one.keys().chain(other.keys());
    paths.filter(|path| one.get(*path) != other.get(*path)).cloned().collect()
}

fn is_outside(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(OUTSIDE.as_bytes()))
}

impl Trial {
    fn new(method: &str, seed: u64) -> Self {
        let world = World::recording(method);
        for (index, size) in SIZES.into_iter().enumerate() {
            world.write_random(&format!("../sizes/{index}"), size);
        }
        let story = format!("seed {seed}, {method}\n");
        let mut trial =
            Self { world, random: Rng::with_seed(seed), counter: 0, runs: Vec::new(), story };
        let lines: Vec<_> = (0..24).map(|_| trial.addition()).collect();
        trial.story += &format!("# first\n{}\n", lines.join("\n"));
        trial.world.sh().line(&format!("{}\ntrue", lines.join("\n"))).exits(0);
        if seed.is_multiple_of(3) {
            trial
                .world
                .prepare("git init -q --template=; git add -A; git commit -qm 1 --allow-empty");
        }
        trial
    }

    fn state(&self) -> State {
        let mut first_names = BTreeMap::new();
        let mut all = tree(&self.world.root);
        // git refreshes its index and writes its objects again whenever it likes.
        all.retain(|path, _| !path.starts_with(".git") || path.starts_with(".git/refs/heads"));
        let with_first_name = |(path, state): (PathBuf, String)| {
            let inode = self.world.root.join(&path).symlink_metadata().unwrap().ino();
            let first = first_names.entry(inode).or_insert(path.clone()).clone();
            (path, (state, first))
        };
        all.into_iter().map(with_first_name).collect()
    }

    /// Few names, so that operations collide, and many of them fail.
    fn path(&mut self) -> String {
        let depth = [1, 1, 1, 2, 2, 3][self.random.usize(..6)];
        let names: Vec<_> = (0..depth).map(|_| NAMES[self.random.usize(..NAMES.len())]).collect();
        names.join("/")
    }

    fn addition(&mut self) -> String {
        let (one, other, size) = (self.path(), self.path(), self.random.usize(..SIZES.len()));
        self.counter += 1;
        match self.random.usize(..8) {
            0..=2 => format!("mkdir -p {one}"),
            3 => format!("ln {other} {one}"),
            _ if size == 0 => format!("true > {one}"),
            _ => format!("(echo {}; cat ../sizes/{size}) > {one}", self.counter),
        }
    }

    fn operation(&mut self) -> String {
        let (one, other) = (self.path(), self.path());
        match self.random.usize(..28) {
            0..=2 => self.addition(),
            3..=5 => format!("mv -f {one} {other}"),
            6 => format!("mkdir old; mv [a-d] old; rm -r old/{one}; mv old {other}"),
            7 => format!("cp -R {one} {other}"),
            8 => format!("cp -pRf {one} {other}"),
            9 => format!("rm -rf {one}"),
            10 => format!("rm -f {one} {other}/*"),
            11 => format!("ln -f {one} {other}"),
            12 => format!("ln -sn nowhere/{} {one}", self.counter),
            13 => format!("touch -t 20010203040{} {one}", self.random.u8(..10)),
            14 => format!("sed -i.bak 1d {one} && rm {one}.bak"),
            15 => format!("rsync -aI --delete {one}/ {other}/"),
            16 => format!("rsync -aIH --inplace {one} {other}"),
            17 => format!("tar cf \"$TMPDIR/t\" {one} && rm -r {other} && tar xf \"$TMPDIR/t\""),
            18 => format!("echo more >> {one}"),
            19 => format!("chmod {} {one}", ["700", "755"][self.random.usize(..2)]),
            20 => {
                let tasks = ["checkout -q .", "clean -fdq", "reset -q --hard", "commit -qam more"];
                // Without a repository of its own, git would find the one that holds this test.
                format!("git --git-dir=.git {}", tasks[self.random.usize(..tasks.len())])
            }
            21 => {
                format!("mv {one} \"$TMPDIR/x\" && mv \"$TMPDIR/x\" {other}; rm -rf \"$TMPDIR/x\"")
            }
            22 => format!("mkdir old; mv [a-d] old; mv old/{one} old/{other} .; rm -r old"),
            _ => self.raw_call(&one, &other),
        }
    }

    #[cfg(target_os = "linux")]
    fn raw_call(&mut self, one: &str, other: &str) -> String {
        let (rename, both) = (libc::SYS_renameat2, format!("-100 s:{one} -100 s:{other}"));
        let call = match self.random.usize(..7) {
            0 | 1 => format!("{rename} {both} 0"),
            2 => format!("{rename} {both} {}", libc::RENAME_NOREPLACE),
            3 => format!("{rename} {both} {}", libc::RENAME_EXCHANGE),
            4 => format!("{} {both} 0", libc::SYS_linkat),
            5 => format!("{} -100 s:{one} {}", libc::SYS_unlinkat, 512 * self.random.u32(..2)),
            _ => format!("{} s:{one} {}", libc::SYS_truncate, self.random.i32(-1..3) * 70_000),
        };
        crate::support::probe::words(&call).join(" ")
    }

    #[cfg(not(target_os = "linux"))]
    fn raw_call(&mut self, one: &str, other: &str) -> String {
        format!("perl -e 'rename q({one}), q({other})'")
    }

    fn run(&mut self) {
        let lines: Vec<_> = (0..self.random.usize(2..14)).map(|_| self.operation()).collect();
        self.story += &format!("# fenced\n{}\n", lines.join("\n"));
        let (before, known) = (self.state(), self.world.ids());
        self.world.fenced().line(&format!("{}\ntrue", lines.join("\n"))).exits(0);
        let ids: Vec<_> = self.world.ids().into_iter().filter(|id| !known.contains(id)).collect();
        let after = self.state();
        assert!(!ids.is_empty() || before == after, "no record\n{}", self.story);
        self.runs.extend((!ids.is_empty()).then_some(Range { ids, before, after }));
    }

    /// Returns whether the edit can get in the way of an undo.
    fn edit_outside(&mut self, may_conflict: bool) -> bool {
        self.counter += 1;
        let line = match may_conflict {
            true => format!("echo mine >> {}; true", self.path()),
            false => format!("echo mine > {OUTSIDE}{}", self.counter),
        };
        self.story += &format!("# outside\n{line}\n");
        let before = self.state();
        self.world.sh().line(&line).exits(0);
        may_conflict && before != self.state()
    }

    /// Undoes everything from a run on, checks the tree, and takes that undo back.
    fn check_since(&mut self, first: usize, is_disturbed: bool) {
        let (range, now) = (&self.runs[first], self.state());
        let mut expected = range.before.clone();
        for run in &self.runs[first..] {
            // git cleans away what was made outside, too.
            expected.extend(run.before.clone().into_iter().filter(|(path, _)| is_outside(path)));
        }
        expected.extend(now.clone().into_iter().filter(|(path, _)| is_outside(path)));
        let words = match &range.ids[..] {
            [id] if first + 1 == self.runs.len() && self.world.ids().last() == Some(id) => {
                id.clone()
            }
            ids => format!("--since {}", ids[0]),
        };
        self.story += &format!("# undo {words}\n");
        let ran = self.world.undo(&format!("{words} --json"));
        let (story, restored) = (&self.story, self.state());
        let answer: Value = serde_json::from_str(&ran.stdout).expect(&ran.stderr);
        if is_disturbed {
            assert!(matches!(ran.status.code(), Some(0 | 1)), "{story}{ran:#?}");
        } else {
            assert!(ran.status.success(), "{story}{ran:#?}");
            let mut wrong = differing(&expected, &restored);
            // One that was made and cleaned away within the range may be there or not.
            wrong.retain(|path| !is_outside(path) || now.contains_key(path));
            assert!(wrong.is_empty(), "{story}{wrong:?}\n{expected:#?}\n{restored:#?}\n{ran:#?}");
        }
        if let Some(own) = answer["record"].as_str() {
            let back = self.world.undo(own);
            let wrong = differing(&now, &self.state());
            assert!(
                back.status.success() && wrong.is_empty(),
                "{story}{wrong:?}\n{ran:#?}\n{back:#?}"
            );
        } else {
            assert_eq!(restored, now, "{story}");
        }
    }

    /// A run's own records, the last first. The others' work may be in the way.
    fn check_each_record(&mut self) {
        while let Some(Range { ids, before, after }) = self.runs.pop() {
            let mut conflicts = differing(&after, &self.state());
            conflicts.retain(|path| !is_outside(path));
            if !conflicts.is_empty() {
                return;
            }
            for id in ids.iter().rev() {
                self.story += &format!("# undo {id}\n");
                let ran = self.world.undo(id);
                assert!(ran.status.success(), "{}{ran:#?}", self.story);
            }
            let mut wrong = differing(&before, &self.state());
            wrong.retain(|path| !is_outside(path) || before.contains_key(path));
            assert!(wrong.is_empty(), "{}{wrong:?}", self.story);
        }
    }
}

fn check(method: &str, seed: u64) {
    let mut trial = Trial::new(method, seed);
    // The ranges that start before this run may meet an edit from outside.
    let mut disturbed = 0;
    for _ in 0..3 {
        trial.run();
        if trial.random.usize(..3) == 0 && trial.edit_outside(seed % 4 == 1) {
            disturbed = trial.runs.len();
        }
    }
    for first in (0..trial.runs.len()).rev() {
        trial.check_since(first, first < disturbed);
    }
    trial.check_each_record();
    let left: Vec<_> = tree(&trial.world.root).into_keys().collect();
    assert!(!format!("{left:?}").contains(".fenced-undo"), "{}{left:?}", trial.story);
    if trial.world.has(".git") && trial.runs.is_empty() {
        trial.world.assert_fsck_clean();
    }
}

/// `FENCED_TEST_SEEDS` is a count, or a range such as `100..200`.
#[test]
fn every_range_is_undone_and_redone() {
    if lacks_program("rsync") {
        return;
    }
    let named = std::env::var("FENCED_TEST_SEEDS").unwrap_or("12".into());
    let (first, end) = named.split_once("..").unwrap_or(("0", &named));
    let mut failed = Vec::new();
    for seed in first.parse().unwrap()..end.parse::<u64>().unwrap() {
        for method in methods() {
            if std::panic::catch_unwind(|| check(method, seed)).is_err() {
                failed.push((seed, method));
            }
        }
    }
    assert!(failed.is_empty(), "{failed:?}");
}
