//! A random day of fenced runs, edits outside, undos, expiry and damage, checked against a model.
//!
//! The model knows only the tree before and after each step. After every step:
//!
//! - an undo that exits 0 has made each path of its view what it was, and touched no other;
//! - what the step destroyed is in its records, unless a run said that it could not keep it;
//! - no file has a link outside the tree;
//! - a loss that stands has not expired.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use serde_json::Value;

use super::{methods, tree};
use crate::support::{Ran, Run, World};

/// The commit that is checked out stands for the whole git directory.
const HEAD: &str = "HEAD";
const WATCHED: &str = "watch.log";

type State = BTreeMap<PathBuf, String>;

/// A step that left records.
struct Step {
    ids: Vec<String>,
    before: State,
    after: State,
    /// The contents that it took out of the tree, and that its records must have.
    destroyed: BTreeSet<String>,
}

struct Day {
    world: World,
    random: Rng,
    steps: Vec<Step>,
    known: BTreeSet<String>,
    /// Records that the test has damaged.
    damaged: BTreeSet<String>,
    standing: BTreeSet<String>,
    counter: usize,
}

fn contents(state: &State) -> BTreeSet<String> {
    let files =
        state.iter().filter(|(path, state)| state.starts_with("100") && !path.ends_with(WATCHED));
    let empty = tree_hash(b"");
    files
        .map(|(_, state)| state.split(' ').nth(1).unwrap().to_owned())
        .filter(|hash| *hash != empty)
        .collect()
}

fn tree_hash(bytes: &[u8]) -> String {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
    format!("{:x}", BuildHasherDefault::<DefaultHasher>::default().hash_one(bytes.to_vec()))
}

fn differing<'a>(one: &'a State, other: &'a State) -> BTreeSet<&'a PathBuf> {
    one.keys().chain(other.keys()).filter(|path| one.get(*path) != other.get(*path)).collect()
}

impl Day {
    fn new(method: &str, seed: u64, is_store_elsewhere: bool) -> (Self, Option<tempfile::TempDir>) {
        let mut world = World::recording(method);
        let elsewhere = is_store_elsewhere.then(|| tempfile::tempdir_in("/dev/shm").unwrap());
        elsewhere
            .iter()
            .for_each(|at| world.variables.insert(0, ("XDG_STATE_HOME", at.path().to_owned())));
        // Half of the days have files that are too large to copy.
        world.configure_undo(["max_size = '3MB'", "max_file_size = '250kB'"][seed as usize % 2]);
        world.write(".gitignore", "/*\n!/sub\n");
        let (steps, known, damaged, standing, counter) = Default::default();
        let mut day = Self {
            world: world.with_git(),
            random: Rng::with_seed(seed),
            steps,
            known,
            damaged,
            standing,
            counter,
        };
        let line = day.script(25, true);
        day.world.sh().line(&line).exits(0);
        (day, elsewhere)
    }

    fn state(&self) -> State {
        let mut state = tree(&self.world.root);
        state.retain(|path, _| !path.starts_with(".git"));
        state.insert(HEAD.into(), self.world.sh().line("git rev-parse HEAD").exits(0).stdout);
        state
    }

    /// Few names, so that operations collide, and many of them fail.
    fn script(&mut self, length: usize, is_building: bool) -> String {
        let mut lines = Vec::new();
        for _ in 0..length {
            let [one, other] = [(); 2].map(|()| {
                let names = (0..self.random.usize(1..3))
                    .map(|_| ["a", "b", "c", "d", "A"][self.random.usize(..5)]);
                names.collect::<Vec<_>>().join("/")
            });
            self.counter += 1;
            let unique = self.counter;
            lines.push(match self.random.usize(..if is_building { 6 } else { 15 }) {
                0 => format!("mkdir {one}"),
                1 | 2 => format!("echo {unique} > {one}"),
                3 => format!("ln {other} {one}"),
                4 | 5 => {
                    format!("seq {unique} {} > {one}", [30_000, 50_000][self.random.usize(..2)])
                }
                6 | 7 => format!("rm -rf {one}"),
                8..=10 => format!("mv -f {one} {other}"),
                11 => format!("echo {unique} >> {one}"),
                12 => format!("chmod {} {one}", ["700", "755"][self.random.usize(..2)]),
                13 => format!("echo {unique} > draft; mv -f draft {one}"),
                _ => format!("rm -f {one}; ln -s nowhere/{unique} {one}"),
            });
        }
        format!("{{ {}; }} 2>/dev/null; true", lines.join("; "))
    }

    fn step(&mut self) {
        match self.random.usize(..20) {
            0..=4 => {
                let line = self.script(4, false);
                self.run(&line);
            }
            5 => self.git(),
            6 | 7 if self.has_room() => self.long_run(),
            8 | 9 => {
                let line = self.script(2, false);
                println!("outside: {line}");
                self.world.sh().line(&line).exits(0);
            }
            10 => {
                println!("a day passes");
                self.world.skip(3 * 86_400);
            }
            11 => self.damage(),
            12 => self.fill_or_free_the_disk(),
            _ => self.undo(),
        }
        self.check_links_and_losses();
    }

    fn run(&mut self, line: &str) {
        println!("fenced: {line}");
        let before = self.state();
        let ran = self.world.fenced().line(line).exits(0);
        self.note(vec![before], Some(&ran));
    }

    fn git(&mut self) {
        self.counter += 1;
        let commit = format!("echo {} > sub/file; git commit -qam more", self.counter);
        self.run(&commit);
        let (before, count) = (self.state(), self.steps.len());
        self.run("git reset -q --hard HEAD~1");
        // The prompt refreshes the index.
        self.world.prepare("cp -p sub/file $TMPDIR/x; cp -p $TMPDIR/x sub/file; git status");
        if self.random.bool() && self.steps.len() > count && self.has_room() {
            self.undo_with(&self.steps[count].ids[0].clone()).exits(0);
            assert_eq!(self.state(), before);
        }
    }

    /// A watcher keeps the run from ever being idle.
    fn long_run(&mut self) {
        let lines: Vec<_> = (0..3).map(|phase| self.script(3, phase == 0)).collect();
        let (mut states, mut shell) = (Vec::new(), self.world.shell());
        for line in lines.iter().map(|line| &**line).chain(["rm -rf a b c d A"]) {
            println!("long run: {line}");
            states.push(self.state());
            shell.run(line);
            for _ in 0..2 {
                shell.skip(4);
                shell.run(&format!("echo tick >> {WATCHED}"));
            }
        }
        let (ran, last) = (shell.finish(), states[3].clone());
        let (lost, now) = (!contents(&last).is_subset(&contents(&self.state())), self.state());
        self.note(states, Some(&ran));
        // Only that last burst is taken back, and the work before it stays.
        if lost
            && ran.stderr.lines().count() == 1
            && ran.stderr.contains("brings that back")
            && self.damaged.is_empty()
            && self.has_room()
        {
            let ran = self.undo_with("");
            let restored = self.state();
            let wrong: Vec<_> = differing(&last, &now)
                .into_iter()
                .filter(|at| last.get(*at).is_some_and(|state| state.starts_with("100")))
                .filter(|at| !at.ends_with(WATCHED) && restored.get(*at) != last.get(*at))
                .collect();
            assert!(!ran.status.success() || wrong.is_empty(), "{wrong:?}\n{ran:#?}");
        }
    }

    fn undo(&mut self) {
        let listed = self.world.ids();
        let live: Vec<_> =
            self.steps.iter().flat_map(|step| &step.ids).filter(|id| listed.contains(id)).collect();
        let Some(id) =
            self.random.choice(live.into_iter().rev().take(4).collect::<Vec<_>>()).cloned()
        else {
            return;
        };
        let name = ["a", "b", "c", "d"][self.random.usize(..4)];
        let view = match self.random.usize(..6) {
            0 => String::new(),
            1 | 2 => format!("--since {id}"),
            3 => format!("--only {name}"),
            _ => id,
        };
        let force = if self.random.usize(..3) == 0 { " --force" } else { "" };
        self.undo_with(&format!("{view}{force}"));
    }

    fn undo_with(&mut self, words: &str) -> Ran {
        let before = self.state();
        let ran = self.world.undo(format!("{} --json", words.trim()).trim());
        println!("undo {words}: {ran:?}");
        let now = self.state();
        if ran.status.code() == Some(125) {
            assert_eq!(now, before);
            return ran;
        }
        let answer: Value = serde_json::from_str(&ran.stdout).unwrap();
        let ids: Vec<_> = answer["records"]
            .as_array()
            .unwrap()
            .iter()
            .map(|id| id.as_str().unwrap().to_owned())
            .collect();
        let steps: Vec<_> =
            self.steps.iter().filter(|step| step.ids.iter().any(|id| ids.contains(id))).collect();
        let only =
            words.strip_prefix("--only ").map(|rest| Path::new(rest.split(' ').next().unwrap()));
        let modelled: BTreeSet<_> = steps.iter().flat_map(|step| &step.ids).collect();
        if ran.status.success() && modelled == ids.iter().collect() {
            let mut expected = BTreeMap::new();
            for step in steps.iter().rev() {
                expected.extend(
                    differing(&step.before, &step.after)
                        .into_iter()
                        .map(|path| (path, step.before.get(path))),
                );
            }
            let listed = self.paths_in(&ids);
            for (path, state) in
                expected.iter().filter(|(path, _)| only.is_none_or(|only| path.starts_with(only)))
            {
                // A path that no record names is another name of a file, and may have gone its own way.
                let has_left = !listed.contains(&path.to_str().unwrap().to_lowercase())
                    && path.as_os_str() != HEAD
                    && steps.iter().all(|step| step.after.get(*path) != before.get(*path));
                assert!(
                    has_left || now.get(*path) == *state,
                    "{path:?} is {:?}, and was {state:?}",
                    now.get(*path)
                );
            }
        }
        self.note(vec![before], None);
        ran
    }

    fn paths_in(&self, ids: &[String]) -> BTreeSet<String> {
        let changes = ids.iter().flat_map(|id| self.world.changes(id));
        changes.map(|change| change.split_once(' ').unwrap().1.to_lowercase()).collect()
    }

    /// `stood` are the states that the step began with, or that lasted five seconds in it.
    /// An undo has no `run`: it must leave what it cannot keep, so no warning excuses it.
    fn note(&mut self, mut stood: Vec<State>, run: Option<&Ran>) {
        // On a full disk a record stays open, and then also covers later steps.
        let (closed, open): (Vec<_>, Vec<_>) =
            self.world.records().into_iter().partition(|at| at["open"] == false);
        let id = |record: &Value| record["id"].as_str().unwrap().to_owned();
        self.known.extend(open.iter().map(id));
        let mut ids: Vec<_> = closed.iter().map(id).collect();
        ids.retain(|id| self.known.insert(id.clone()));
        let after = self.state();
        let mut destroyed: BTreeSet<_> = stood.iter().flat_map(contents).collect();
        let lacks = |id: &String| {
            self.world.json(&format!("changes {id}")).to_string().contains("\"not_kept\":\"")
        };
        // A scan says what it cannot keep when it first meets it, and that may be long ago.
        let is_excused = !open.is_empty()
            || run.is_some_and(|ran| ran.stderr.contains("warning: ") || ids.iter().any(lacks));
        destroyed.retain(|content| !is_excused && !contents(&after).contains(content));
        let step = Step { ids, before: stood.swap_remove(0), after, destroyed };
        self.check_copies(&step);
        self.steps.extend((!step.ids.is_empty()).then_some(step));
    }

    fn check_copies(&self, step: &Step) {
        let mut missing = step.destroyed.clone();
        for id in step.ids.iter().filter(|_| !step.destroyed.is_empty()) {
            let folder = self.world.top.join("tmp/export");
            std::fs::create_dir(&folder).unwrap();
            self.world.fenced().args(["undo", id, "--to"]).arg(&folder).run();
            missing = &missing - &contents(&tree(&folder));
            std::fs::remove_dir_all(folder).unwrap();
        }
        let paths: Vec<_> = step
            .before
            .iter()
            .filter(|(_, state)| missing.iter().any(|at| state.contains(at)))
            .collect();
        assert!(missing.is_empty(), "{:?} have no copy of {missing:?}: {paths:?}", step.ids);
    }

    fn damage(&mut self) {
        let Some(id) = self.random.choice(self.world.ids()) else { return };
        let files: Vec<_> =
            self.world.folder_of(&id).read_dir().unwrap().map(|at| at.unwrap().path()).collect();
        let mut files: Vec<_> =
            files.into_iter().map(|file| (file.metadata().unwrap().len(), file)).collect();
        files.sort();
        let (length, file) = self.random.choice(files).unwrap();
        println!("damaging {file:?}");
        std::fs::File::options().write(true).open(file).unwrap().set_len(length / 2).unwrap();
        self.damaged.insert(id);
    }

    /// Only on the small filesystem that `tests/volumes` mounts for the store.
    fn filler(&self) -> Option<PathBuf> {
        std::env::var_os("FENCED_TEST_MAY_FILL")
            .map(|_| self.world.store().with_file_name("filler"))
    }

    fn has_room(&self) -> bool {
        self.filler().is_none_or(|filler| !filler.exists())
    }

    fn fill_or_free_the_disk(&mut self) {
        let Some(filler) = self.filler().filter(|filler| filler.parent().unwrap().exists()) else {
            return;
        };
        if std::fs::remove_file(&filler).is_err() {
            println!("the disk is full");
            let mut file = std::fs::File::create(filler).unwrap();
            let written = std::iter::repeat(())
                .take_while(|()| std::io::Write::write_all(&mut file, &[1; 4096]).is_ok());
            let pages = written.take(100_000).count() as u64;
            file.set_len(pages.saturating_sub(self.random.u64(..12)) * 4096).unwrap();
        }
    }

    fn check_links_and_losses(&mut self) {
        let files = self.state().into_iter().filter(|(_, state)| state.starts_with("100"));
        let files: Vec<_> =
            files.map(|(path, _)| self.world.root.join(path).metadata().unwrap()).collect();
        for file in &files {
            let names = files.iter().filter(|other| other.ino() == file.ino()).count() as u64;
            assert_eq!(file.nlink(), names);
        }
        let records = self.world.records();
        let id = |record: &Value| record["id"].as_str().unwrap().to_owned();
        let listed: BTreeSet<_> = records.iter().map(id).collect();
        assert!(self.standing.iter().all(|id| listed.contains(id) || self.damaged.contains(id)));
        self.standing = records
            .iter()
            .filter(|record| record["still_lost"] == true && record["open"] == false)
            .map(id)
            .collect();
    }

    fn end(self) {
        let listed = self.world.ids();
        // Packs are shared, so damage to one record can reach others.
        let is_sound =
            |step: &&Step| self.damaged.is_empty() && step.ids.iter().all(|id| listed.contains(id));
        self.steps.iter().filter(is_sound).for_each(|step| self.check_copies(step));
        self.world.assert_fsck_clean();
        let _ = std::fs::remove_dir_all(self.world.store().parent().unwrap());
    }
}

fn days(is_store_elsewhere: bool) {
    let named = std::env::var("FENCED_TEST_SEEDS").unwrap_or("2".into());
    let (first, end) = named.split_once("..").unwrap_or(("0", &named));
    for seed in first.parse().unwrap()..end.parse::<u64>().unwrap() {
        for method in methods() {
            println!("=== seed {seed}, {method}");
            let (mut day, _store) =
                Day::new(method, seed + 1000 * u64::from(is_store_elsewhere), is_store_elsewhere);
            (0..25).for_each(|_| day.step());
            day.end();
        }
    }
}

#[test]
fn the_invariants_hold_all_day() {
    days(false);
}

/// On this day a scan often dates a `chmod` and a deletion alike. Each needs a record of its own.
#[cfg(target_os = "linux")]
#[test]
fn two_records_that_start_together_both_stay() {
    for _ in 0..3 {
        let (mut day, _store) = Day::new("scan", 1004, true);
        (0..8).for_each(|_| day.step());
        day.end();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn with_the_store_on_another_filesystem() {
    days(true);
}
