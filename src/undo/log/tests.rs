//! The log against a filesystem in memory, on which many calls fail after they were observed.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use fastrand::Rng;

use super::difference::Difference;
use super::observation::{Entry, Moment, Observation};
use super::trees::Trees;
use crate::undo::store::{Content, FileId, Kind, Stamp, Time};

/// Each path's file and content.
type Tree = BTreeMap<PathBuf, (FileId, Content)>;

struct Model {
    entries: HashMap<Entry, FileId>,
    files: HashMap<FileId, (Stamp, Content)>,
    log: Vec<Observation>,
    pending: Vec<Entry>,
    clock: i64,
}

fn top() -> Entry {
    Entry::Top { path: "/p".into(), is_temp: false }
}

impl Model {
    fn new(paths: &[&str]) -> Self {
        let (entries, files, log, pending) = Default::default();
        let mut model = Self { entries, files, log, pending, clock: 0 };
        model.make(top(), Kind::Folder);
        for path in paths {
            let kind = if path.ends_with('/') { Kind::Folder } else { Kind::File };
            model.create(path, kind, true);
        }
        model.end_step();
        model.log.clear();
        model
    }

    fn tick(&mut self) -> Time {
        self.clock += 1;
        Time(self.clock, 0)
    }

    fn make(&mut self, entry: Entry, kind: Kind) {
        let now = self.tick();
        let id = FileId::new(kind, now.0 as u64, Some(now), 0);
        let (mode, owner, links, size, is_fresh) = (0o644, (0, 0), 1, 8, false);
        let stamp = Stamp { id, mode, owner, links, size, modified: now, changed: now, is_fresh };
        let bytes = Content::Inline(now.0.to_le_bytes().into());
        self.files.insert(id, (stamp, if kind == Kind::File { bytes } else { Content::None }));
        self.entries.insert(entry, id);
    }

    fn look(&mut self, entry: &Entry, moment: Moment, keeps: bool) {
        let found = self.entries.get(entry).map(|id| self.files[id].clone());
        let mut seen = Observation::new(self.tick(), moment, entry.clone(), None);
        if let Some((stamp, content)) = found {
            seen.file = Some(stamp);
            seen.kept.content = if keeps { content } else { Content::None };
        }
        self.log.push(seen);
    }

    /// Observes a path and the folders above it. `None` if its folder is missing.
    fn before(&mut self, path: &str, is_endangered: bool) -> Option<Entry> {
        let mut entry = top();
        for name in Path::new(path) {
            let folder = *self.entries.get(&entry).filter(|id| id.kind == Kind::Folder)?;
            self.look(&entry, Moment::Context, false);
            entry = Entry::In(folder, name.to_owned());
        }
        let is_pending = self.pending.contains(&entry);
        self.look(&entry, if is_pending { Moment::Context } else { Moment::Before }, is_endangered);
        self.pending.extend((!is_pending).then(|| entry.clone()));
        Some(entry)
    }

    fn is_empty(&self, entry: &Entry) -> bool {
        let id = self.entries.get(entry).copied();
        id.is_none() || self.entries.keys().all(|other| other.folder() != id)
    }

    fn create(&mut self, path: &str, kind: Kind, succeeds: bool) {
        if let Some(entry) = self.before(path, false)
            && succeeds
            && !self.entries.contains_key(&entry)
        {
            self.make(entry, kind);
        }
    }

    fn remove(&mut self, path: &str, succeeds: bool) {
        if let Some(entry) = self.before(path, true)
            && succeeds
            && self.is_empty(&entry)
        {
            self.entries.remove(&entry);
        }
    }

    fn write(&mut self, path: &str, succeeds: bool) {
        let id = self.before(path, true).and_then(|entry| self.entries.get(&entry).copied());
        if let Some(id) = id.filter(|id| succeeds && id.kind == Kind::File) {
            let now = self.tick();
            let (stamp, content) = self.files.get_mut(&id).unwrap();
            (stamp.modified, *content) = (now, Content::Inline(now.0.to_le_bytes().into()));
        }
    }

    fn rename(&mut self, from: &str, to: &str, succeeds: bool) {
        if let (Some(source), Some(target)) = (self.before(from, false), self.before(to, true))
            && succeeds
            && !Path::new(to).starts_with(from)
            && self.is_empty(&target)
            && let Some(id) = self.entries.remove(&source)
        {
            self.entries.insert(target, id);
        }
    }

    fn end_step(&mut self) {
        let last_call = self.tick();
        for entry in std::mem::take(&mut self.pending) {
            self.look(&entry, Moment::After(last_call), false);
        }
    }

    fn call_at_random(&mut self, random: &mut Rng) {
        let [one, other] = [(); 2].map(|()| {
            let names = (0..random.usize(1..4)).map(|_| ["a", "b", "c"][random.usize(..3)]);
            names.collect::<Vec<_>>().join("/")
        });
        let succeeds = random.usize(..100) >= 15;
        match random.usize(..10) {
            0 | 1 => self.create(&one, Kind::Folder, succeeds),
            2 => self.create(&one, Kind::File, succeeds),
            3 | 5 | 6 => self.remove(&one, succeeds),
            4 => self.write(&one, succeeds),
            _ => self.rename(&one, &other, succeeds),
        }
    }

    /// The live tree, overlaid with the earliest observation of each fact in `log`.
    fn tree_before(&self, log: &[Observation]) -> Tree {
        let trees = Trees::of(log);
        let mut entries = self.entries.clone();
        for (&entry, history) in &trees.entries {
            match history.first.file {
                Some(file) => entries.insert(entry.clone(), file.id),
                None => entries.remove(entry),
            };
        }
        let (mut tree, mut pending) = (Tree::new(), vec![(PathBuf::from("/p"), entries[&top()])]);
        while let Some((path, id)) = pending.pop() {
            let inside = entries.iter().filter(|(entry, _)| entry.folder() == Some(id));
            pending.extend(inside.map(|(entry, id)| (path.join(entry.name()), *id)));
            let kept = trees.files.get(&id).map(|file| file.first_content());
            let kept = kept.filter(|kept| kept.is_observed()).map(|kept| kept.content);
            tree.insert(path, (id, kept.unwrap_or(self.files[&id].1.clone())));
        }
        tree
    }

    fn changes(mut self) -> Vec<String> {
        self.end_step();
        lines(&Difference::of(self.log))
    }
}

fn lines(difference: &Difference) -> Vec<String> {
    let line = |change: &super::Change| {
        let verb = match &change.renamed_to {
            Some(to) => format!("renamed to {}", to.display()),
            None if change.is_created() => "created".to_owned(),
            None if change.is_deleted() => "deleted".to_owned(),
            None => "changed".to_owned(),
        };
        let copy = if change.kept.is_stored() { ", kept" } else { "" };
        format!("{} {verb}{copy}", change.shown_path().display())
    };
    difference.changes.iter().map(line).collect()
}

#[test]
fn calls_that_fail_change_nothing() {
    let mut model = Model::new(&["a", "b"]);
    model.rename("a", "b", false);
    model.remove("a", false);
    model.write("b", false);
    assert_eq!(model.changes(), [""; 0]);
}

#[test]
fn a_renamed_folder_is_two_entries_and_no_copy() {
    let mut model = Model::new(&["a/", "a/b", "a/c"]);
    model.rename("a", "t", true);
    model.rename("t", "b", true);
    assert_eq!(model.changes(), ["/p/a renamed to /p/b", "/p/b created"]);
}

#[test]
fn a_file_that_is_moved_and_deleted_is_kept_under_its_first_name() {
    let mut model = Model::new(&["photo"]);
    model.create("old", Kind::Folder, true);
    model.rename("photo", "old", false);
    model.rename("photo", "old/photo", true);
    model.remove("old/photo", true);
    model.remove("old", true);
    assert_eq!(model.changes(), ["/p/photo deleted, kept"]);
}

#[test]
fn a_migrated_record_joins_a_later_one_that_knows_its_folders_by_inode() {
    let mut model = Model::new(&["src/", "src/a"]);
    let tree = model.tree_before(&[]);
    let by_path = |id: FileId| {
        let folder = tree.iter().find(|(_, (own, _))| *own == id && id.kind == Kind::Folder);
        folder.map_or(id, |(path, _)| FileId::by_path(path))
    };
    model.remove("src/a", true);
    model.end_step();
    for seen in &mut model.log {
        if let Entry::In(folder, _) = &mut seen.entry {
            *folder = by_path(*folder);
        }
        seen.file.iter_mut().for_each(|file| file.id = by_path(file.id));
    }
    model.rename("src", "lib", true);
    model.end_step();
    let difference = Difference::of(model.log);
    assert_eq!(
        lines(&difference),
        ["/p/lib created", "/p/src/a deleted, kept", "/p/src renamed to /p/lib"]
    );
    assert_eq!(difference.changes[0].id_after(), Some(tree[Path::new("/p/src")].0));
}

#[test]
fn the_tree_at_every_step_follows_from_the_log() {
    for seed in 0..500 {
        let mut random = Rng::with_seed(seed);
        let mut model = Model::new(&["a/", "a/a/", "a/b", "a/a/c", "b/", "b/a", "c"]);
        let mut steps = Vec::new();
        for _ in 0..4 {
            steps.push((model.log.len(), model.tree_before(&[])));
            (0..random.usize(..20)).for_each(|_| model.call_at_random(&mut random));
            model.end_step();
        }
        let last = model.tree_before(&[]);
        let starts: Vec<_> = steps.iter().map(|step| step.0).chain([model.log.len()]).collect();
        for (start, tree) in steps {
            let log = &model.log[start..];
            assert_eq!(model.tree_before(log), tree, "seed {seed}");
            let difference = Difference::of(log.to_vec());
            let is_gone = |content: &Content| last.values().all(|(_, other)| other != content);
            for (path, (_, content)) in tree.iter().filter(|(_, (_, content))| is_gone(content)) {
                let has_it = |change: &super::Change| change.kept.content == *content;
                assert!(difference.all().any(has_it), "seed {seed}: {path:?}");
            }
            // Each record holds only the shortest log of its step.
            let starts: Vec<_> = starts.iter().copied().filter(|other| *other >= start).collect();
            let of_records = starts.windows(2).flat_map(|range| {
                let own = Difference::of(model.log[range[0]..range[1]].to_vec());
                own.log_of(&own.part(|_| true)).collect::<Vec<_>>()
            });
            let files = |difference: &Difference| {
                let lost = difference.changes.iter().filter(|change| change.destroys());
                let mut all: Vec<_> = lost.map(|change| change.earlier_path().to_owned()).collect();
                all.sort();
                all
            };
            let of_records = Difference::of(of_records.collect());
            assert_eq!(files(&of_records), files(&difference), "seed {seed}");
            let shortest = difference.log_of(&difference.part(|_| true)).collect();
            assert_eq!(lines(&Difference::of(shortest)), lines(&difference), "seed {seed}");
        }
    }
}

#[test]
fn files_and_folders_that_had_one_inode_number_are_told_apart() {
    let mut model = Model::new(&[]);
    let mut expected = Vec::new();
    for name in ["a", "b", "c"] {
        let (mut folder, mut made) = (model.entries[&top()], Vec::new());
        for (name, kind) in [(name, Kind::Folder), ("file", Kind::File)] {
            let entry = Entry::In(folder, std::ffi::OsStr::new(name).into());
            let reused = FileId::new(kind, 1000, None, 1);
            model.make(entry.clone(), kind);
            let own = model.entries.insert(entry.clone(), reused).unwrap();
            let (stamp, content) = model.files[&own].clone();
            model.files.insert(reused, (Stamp { id: reused, ..stamp }, content));
            made.push(entry);
            folder = reused;
        }
        let file = format!("{name}/file");
        expected.push((Path::new("/p").join(name), Content::None));
        expected.push((Path::new("/p").join(&file), model.files[&folder].1.clone()));
        model.before(&file, true);
        model.before(name, true);
        model.entries.retain(|entry, _| !made.contains(entry));
        model.end_step();
    }
    let changes = Difference::of(model.log).changes.into_iter();
    assert_eq!(changes.map(|at| (at.path, at.kept.content)).collect::<Vec<_>>(), expected);
}

#[test]
fn a_new_file_with_a_deleted_files_inode_number_is_no_rename() {
    let mut model = Model::new(&["old", "moved"]);
    let id_of =
        |model: &Model, name: &str| model.entries[&Entry::In(model.entries[&top()], name.into())];
    let (old, moved) = (id_of(&model, "old"), id_of(&model, "moved"));
    model.remove("old", true);
    model.create("new", Kind::File, true);
    model.rename("moved", "renamed", true);
    model.end_step();
    let new = id_of(&model, "new");
    for file in model.log.iter_mut().filter_map(|seen| seen.file.as_mut()) {
        if file.id == old || file.id == new {
            file.id = FileId::new(Kind::File, 1000, None, 1);
        } else if file.id == moved {
            file.id = FileId::new(Kind::File, 1001, None, 1);
        }
    }
    let difference = Difference::of(model.log);
    let all = [
        "/p/moved renamed to /p/renamed",
        "/p/new created",
        "/p/old deleted, kept",
        "/p/renamed created",
    ];
    assert_eq!(lines(&difference), all);
    for (name, expected) in [("old", &[2][..]), ("new", &[1]), ("renamed", &[0, 3])] {
        let part = difference.part(|change| change.path.ends_with(name));
        assert_eq!((0..4).filter(|&index| part.has(index)).collect::<Vec<_>>(), expected, "{name}");
    }
}
