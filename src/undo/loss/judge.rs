//! Decides which changes destroyed content that exists nowhere else.

use std::cell::OnceCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::checkouts::Checkouts;
use super::evidence::Evidence;
use super::interest::{is_output_name, is_secret, output_folder_of};
use super::overwrite::{self, PROGRAM_STARTS};
use super::temp;
use super::words::{Class, describe};
use crate::config::git::ignored::IgnoreLists;
use crate::config::git::objects;
use crate::config::git::protections::HISTORY;
use crate::config::git::subcommands::DISCARD_WORK;
use crate::text;
use crate::undo::git::{self, Repositories, refs};
use crate::undo::log::{Change, Difference};
use crate::undo::store::{BY_UNDO, Head, Kind, Loss, Stamp};

/// Deleting at least this many files is announced, even if git has them.
const MANY: usize = 20;
/// Deleting at least this many untracked files is announced.
const SEVERAL: usize = 5;
const LARGE: u64 = 1 << 20;

/// An agent tidies its own state folder, so a deletion there is a loss only if one of these programs made it.
const TOOLS_THAT_WIPE: [&str; 3] = ["find", "rm", "rsync"];
const PACKED_ENDINGS: [&str; 6] = ["br", "bz2", "gz", "lz4", "xz", "zst"];

/// What the store knows besides the changes. Each function is called only if a loss is likely.
pub struct Background<'a> {
    /// The changes in the latest earlier records that have the same command line.
    pub earlier: &'a dyn Fn() -> Vec<Change>,
    /// Whether a folder is the root of another run.
    pub is_root: &'a dyn Fn(&Path) -> bool,
}

struct LossJudge<'a> {
    head: &'a Head,
    changes: &'a [Change],
    evidence: Evidence<'a>,
    repositories: Repositories,
    checkouts: Checkouts<'a>,
    /// git's ignore lists, as they were before the changes.
    ignored: IgnoreLists<'a>,
    /// Whether a scan saw git write a pack. A scan names no program, so git is recognised by the files that it writes.
    has_packed: bool,
    has_lost_objects: OnceCell<bool>,
    has_checked_out: bool,
}

/// Sets `is_lost` on the changes that are a loss, and describes the loss. `None` if nothing is worth announcing.
pub fn judge(head: &Head, difference: &mut Difference, background: &Background) -> Option<Loss> {
    let changes = &difference.changes;
    if head.is_undo() || !changes.iter().any(|change| change.kept.is_observed()) {
        return None;
    }
    let mut judge = LossJudge::new(head, changes, background);
    let mut classes: Vec<_> = changes.iter().map(|change| judge.classify(change)).collect();
    let others = classes.iter().zip(changes).filter(|(class, _)| **class == Some(Class::Other));
    let untracked = others.filter(|(_, change)| judge.is_new_work(change)).take(SEVERAL).count();
    let in_temp = temp::candidates(difference, &mut judge.checkouts, &mut classes);
    for index in judge.checkouts.backed_after_all() {
        let change = &changes[index];
        let counts = change.is_deleted() && !change.is_in_temp && !judge.is_by_git(change);
        classes[index] = counts.then_some(Class::Other);
    }
    temp::classify(difference, &in_temp, head, background.is_root, &mut classes);
    let (rewritten, stashes) = (judge.dropped_commits(), judge.dropped_stashes());
    for (class, change) in classes.iter_mut().zip(changes) {
        let is_in =
            |repositories: &[PathBuf]| repositories.iter().any(|git| change.path.starts_with(git));
        let is_object =
            || change.kind() == Kind::File && change.path.iter().any(|name| name == "objects");
        if change.is_deleted() && is_in(&rewritten) && is_object() {
            *class = Some(Class::History);
        } else if change.destroys() && is_in(&stashes) {
            *class = Some(Class::Stash);
        }
    }
    let mut lost: BTreeMap<Class, Vec<&Change>> = BTreeMap::new();
    for (class, change) in classes.iter().zip(changes) {
        if let Some(class) = class {
            lost.entry(*class).or_default().push(change);
        }
    }
    if !rewritten.is_empty() {
        lost.entry(Class::History).or_default();
    }
    let is_news = untracked >= SEVERAL
        || lost.iter().any(|(class, files)| *class != Class::Other || files.len() >= MANY);
    if !is_news {
        return None;
    }
    let all = || lost.values().flatten();
    let words = |(class, files): (&Class, &Vec<&Change>)| {
        describe(*class, files, lost.len() > 1, difference, &head.root)
    };
    let loss = Loss {
        words: text::list(&lost.iter().map(words).collect::<Vec<_>>()),
        is_overwritten: all().any(|at| at.after.is_some_and(|after| after.size > 0))
            && stashes.is_empty(),
        is_rewritten_history: !rewritten.is_empty(),
        is_in_temp: all().any(|change| change.is_in_temp),
        files: all().count() as u64,
        not_kept: all().filter(|change| !change.kept.is_stored()).count() as u64,
    };
    drop(judge);
    for (change, class) in difference.changes.iter_mut().zip(classes) {
        change.is_lost = class.is_some();
    }
    Some(loss)
}

impl<'a> LossJudge<'a> {
    fn new(head: &'a Head, changes: &'a [Change], background: &'a Background) -> Self {
        let repositories = git::repositories(head, changes);
        let git_wrote = |name: &str| {
            changes.iter().filter(|change| !change.is_deleted()).any(|change| {
                let git = repositories.holding(&change.path);
                git.is_some_and(|git| change.path.starts_with(git.join(name)))
            })
        };
        Self {
            has_packed: head.is_scan() && git_wrote("objects/pack"),
            has_lost_objects: OnceCell::new(),
            has_checked_out: head.is_scan() && git_wrote("index"),
            checkouts: Checkouts::new(changes, git_wrote("objects")),
            ignored: IgnoreLists::new(&head.top, &head.ignore_lists, |list| {
                git::as_it_was(list, changes)
            }),
            evidence: Evidence::new(head, changes, background.earlier),
            head,
            changes,
            repositories,
        }
    }

    fn classify(&mut self, change: &'a Change) -> Option<Class> {
        let (before, program) = (change.before?, change.program());
        // A file that was renamed counts as what became of it under its new name.
        let after = self.evidence.renamed(change).or(change.after);
        let is_gone =
            after.is_none_or(|after| after.is_folder() || after.size == 0 && before.size > 0);
        if !change.kept.is_observed()
            || change.is_in_temp
            || change.is_disturbed
            || change.is_unseen
            || change.is_left_out
            || program == BY_UNDO
            // jj rewrites its own state in every command, and has its own undo.
            || program == "jj" && change.path.iter().any(|name| name == ".jj")
            || self.head.is_state(&change.path) && !(is_gone && TOOLS_THAT_WIPE.contains(&program))
            || self.evidence.lives_on(change, &before)
        {
            return None;
        } else if let Some(git) = self.repositories.holding(&change.path) {
            let is_history = HISTORY.includes(&change.path, git)
                || change.path.starts_with(git.join("lfs/objects"));
            let is_tidying = program.starts_with("git")
                || self.head.is_scan() && !self.is_damage(&change.path, git);
            return (is_gone && is_history && !is_tidying).then_some(Class::History);
        }
        let class = match program.strip_prefix("git ") {
            Some(task) if !DISCARD_WORK.contains(&task) => None,
            Some("clean" | "worktree") => self.classify_deleted(change, &before, true),
            Some(_) => self.discarded(change),
            None if self.is_by_git(change) && self.checkouts.has_new_objects => None,
            None if self.is_by_git(change) => self.discarded(change),
            None if is_gone => self.classify_deleted(change, &before, false),
            None => self.classify_overwritten(change, &before, &after?),
        }?;
        let may_recur = !is_secret(change) && !self.is_by_git(change) && class != Class::Other;
        let is_routine = may_recur && self.evidence.is_own_output(change, &before);
        let is_same = after.is_some_and(|after| change.kept.matches(&change.path, &after));
        (!is_routine && !is_same && !self.evidence.was_copied(change, &before)).then_some(class)
    }

    /// The repositories in which a stash was dropped, and not applied to any file.
    fn dropped_stashes(&self) -> Vec<PathBuf> {
        let is_in_git = |change: &Change| self.repositories.holding(&change.path).is_some();
        let is_by_stash = |change: &Change| self.head.is_scan() || change.program() == "git stash";
        let has_applied =
            self.changes.iter().any(|change| is_by_stash(change) && !is_in_git(change));
        if has_applied || self.checkouts.has_new_objects || !self.changes.iter().any(is_by_stash) {
            return Vec::new();
        }
        let has_dropped = |git: &&PathBuf| {
            let log = Change::at(self.changes, &git.join("logs/refs/stash"));
            let size = |stamp: Option<Stamp>| stamp.map_or(0, |stamp| stamp.size);
            let is_stash =
                |at: &refs::Ref| at.name == "refs/stash" && at.was.is_some() && at.was != at.is;
            git.join("HEAD").exists()
                && (log.is_some_and(|log| size(log.after) < size(log.before))
                    || refs::touched(git, self.changes).iter().any(is_stash))
        };
        self.repositories.0.iter().filter(has_dropped).cloned().collect()
    }

    /// Whether deleting `path` in the git directory `git` is damage, and not git's own tidying. For scans only.
    fn is_damage(&self, path: &Path, git: &Path) -> bool {
        let is_gone =
            |name: &&str| Change::at(self.changes, &git.join(name)).is_some_and(Change::is_deleted);
        let Ok(in_objects) = path.strip_prefix(git.join("objects")) else {
            return ["HEAD", "refs", "objects"].iter().any(is_gone)
                || path.starts_with(git.join("lfs"));
        };
        let id = objects::from_hex(&in_objects.to_string_lossy().replace('/', ""));
        // Searching the packs is slow, so the answer for the first deleted object is reused for all others.
        let is_missing =
            || !objects::missing(&git.join("objects"), id.into_iter().collect()).is_empty();
        !self.has_packed && (id.is_none() || *self.has_lost_objects.get_or_init(is_missing))
    }

    fn is_by_git(&mut self, change: &Change) -> bool {
        change.program().starts_with("git ")
            || self.head.is_scan()
                && match change.after {
                    None => {
                        self.has_checked_out && self.checkouts.is_tracked(change.earlier_path())
                    }
                    Some(after) => self.checkouts.is_in_index_now(&change.path, &after),
                }
    }

    fn is_new_work(&mut self, change: &Change) -> bool {
        change.before.is_some_and(|before| {
            before.size > 0
                && self.checkouts.is_untracked(change.earlier_path())
                && !self.evidence.is_own_output(change, &before)
        })
    }

    fn discarded(&mut self, change: &'a Change) -> Option<Class> {
        self.checkouts.may_be_uncommitted(change, true).then_some(Class::Uncommitted)
    }

    fn classify_deleted(
        &mut self,
        change: &'a Change,
        before: &Stamp,
        is_by_git: bool,
    ) -> Option<Class> {
        if self.checkouts.is_tracked(change.earlier_path()) {
            let is_uncommitted = self.checkouts.may_be_uncommitted(change, false);
            return if is_uncommitted {
                Some(Class::Uncommitted)
            } else {
                (!is_by_git).then_some(Class::Other)
            };
        }
        let is_compiled = || {
            before.mode & 0o100 != 0 && before.kind() == Kind::File && {
                let start = change.kept.start();
                PROGRAM_STARTS.iter().any(|magic| start.starts_with(magic))
            }
        };
        // SQLite deletes its own write-ahead log only once the database has every row in it.
        let has_rows = change.name().ends_with(b"-wal")
            && before.size > 0
            && TOOLS_THAT_WIPE.contains(&change.program())
            && output_folder_of(change, self.head).is_none();
        let is_output = is_output_name(change, self.head) && !has_rows;
        if is_output || overwrite::is_scratch(change) || is_compiled() {
            return None;
        }
        let class = match before.size {
            _ if self.ignored.has(change.earlier_path(), false) => Class::Ignored,
            LARGE.. => Class::Large,
            1.. if is_by_git => Class::Uncommitted,
            _ => return Some(Class::Other),
        };
        (!self.was_compressed(&change.path)).then_some(class)
    }

    fn classify_overwritten(
        &mut self,
        change: &'a Change,
        before: &Stamp,
        after: &Stamp,
    ) -> Option<Class> {
        if before.size == 0
            || before.kind() != Kind::File
            || is_output_name(change, self.head)
            || overwrite::is_scratch(change)
        {
            return None;
        }
        let sides = overwrite::Sides::new(change, before, after);
        let class = if sides.went_backwards() {
            Class::Backwards
        } else if self.ignored.has(change.earlier_path(), false) && sides.is_something_else() {
            Class::Ignored
        } else if before.size >= LARGE
            && (sides.is_by_copier() || after.size < before.size / 2)
            && sides.is_something_else()
        {
            Class::Large
        } else {
            return None;
        };
        let is_backed = self.checkouts.is_tracked(change.earlier_path())
            && !self.checkouts.may_be_uncommitted(change, false);
        (!is_backed && !sides.is_program()).then_some(class)
    }

    /// Whether a compressed or uncompressed version of `path` was written. `gzip` and its like delete their input.
    fn was_compressed(&self, path: &Path) -> bool {
        let is_packed =
            path.extension().is_some_and(|ending| PACKED_ENDINGS.iter().any(|at| ending == *at));
        let others = PACKED_ENDINGS.iter().map(|ending| path.with_added_extension(ending));
        let mut others = others.chain(is_packed.then(|| path.with_extension("")));
        others.any(|other| Change::at(self.changes, &other).is_some_and(|at| at.after.is_some()))
    }

    /// The repositories in which a ref was moved and its earlier commit is gone, as after a rewrite.
    fn dropped_commits(&self) -> Vec<PathBuf> {
        let has_dropped = |git: &&PathBuf| {
            let is_own = |at: &refs::Ref| {
                at.name.starts_with("refs/heads/") || at.name.starts_with("refs/tags/")
            };
            let mut moved = refs::touched(git, self.changes)
                .into_iter()
                .filter(|at| is_own(at) && at.was != at.is);
            git.join("HEAD").exists() && moved.any(|at| at.has_lost_its_commit())
        };
        self.repositories.0.iter().filter(has_dropped).cloned().collect()
    }
}
