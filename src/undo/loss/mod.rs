//! Decides whether changes destroyed content that exists nowhere else, and puts that in words.

mod checkouts;
mod overwrite;

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::config::git::ignored::IgnoreLists;
use checkouts::Checkouts;

use super::git::{self, Repositories, refs};
use super::store::{After, Change, Content, FileId, Head, Kind, Loss, Stamp, Time, change_at};
use crate::config::git::objects;
use crate::config::git::protections::HISTORY;
use crate::config::{is_output_file, is_output_folder};
use crate::text;

/// So many files are worth a line, even if git has them.
const MANY: usize = 20;
/// So many small ones are, if git does not have them.
const SEVERAL: usize = 5;
const LARGE: u64 = 1 << 20;
const MOST_NAMED: usize = 3;

/// An agent tidies its own state, so only these make a loss there.
const TOOLS_THAT_WIPE: [&str; 3] = ["find", "rm", "rsync"];
/// Other subcommands refuse to overwrite uncommitted work, or merge with it.
#[rustfmt::skip]
const GIT_DISCARDS: [&str; 12] = [
    "checkout", "checkout-index", "clean", "mv", "read-tree", "reset", "restore", "rm", "submodule",
    "submodule--helper", "switch", "worktree"
];
const PACKED_ENDINGS: [&str; 6] = ["br", "bz2", "gz", "lz4", "xz", "zst"];
/// ELF, and Mach-O in its two forms.
const PROGRAM_STARTS: [&[u8]; 3] = [b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe"];

/// In the order in which they are named.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Class {
    History,
    Uncommitted,
    Ignored,
    Large,
    Backwards,
    Other,
}

/// What the rest of the log, and the command's earlier runs, say about where content came and went.
pub struct Evidence<'a> {
    arrivals: HashMap<FileId, (u64, Time)>,
    /// Each list is sorted by file name.
    by_size: HashMap<u64, Vec<(PathBuf, Stamp)>>,
    /// Who left which state at a path, earlier in this log.
    made: HashMap<OsString, Vec<(Stamp, String)>>,
    read_earlier: &'a dyn Fn() -> Vec<Change>,
    /// Sorted by path.
    earlier: OnceCell<Vec<Change>>,
}

struct Judge<'a> {
    head: &'a Head,
    changes: &'a [Change],
    evidence: &'a Evidence<'a>,
    repositories: Repositories,
    checkouts: Checkouts<'a>,
    /// By the lists as they were before the changes.
    ignored: IgnoreLists<'a>,
    /// A scan names no program, so git is known by its work.
    has_packed: bool,
    has_lost_objects: OnceCell<bool>,
    has_checked_out: bool,
}

impl<'a> Evidence<'a> {
    pub fn new(head: &Head, bursts: &[Vec<Change>], earlier: &'a dyn Fn() -> Vec<Change>) -> Self {
        let (mut arrivals, mut by_size, mut made) =
            (HashMap::new(), HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for change in bursts.iter().flatten() {
            let Some(after) = change.after().filter(|after| after.has_content()) else { continue };
            if bursts.len() > 1 && !head.is_scan {
                made.entry(change.path.clone().into())
                    .or_default()
                    .push((*after, change.program.clone()));
            }
            if change.before.is_none_or(|before| before.id != after.id) {
                arrivals.insert(after.id, (after.size, change.ended));
            }
            if change.successor.is_none() && after.size > 0 {
                by_size.entry(after.size).or_default().push((change.path.clone(), *after));
            }
        }
        for files in by_size.values_mut() {
            files.sort_by_cached_key(|(path, _)| path.file_name().map(ToOwned::to_owned));
        }
        Self { arrivals, by_size, made, read_earlier: earlier, earlier: OnceCell::new() }
    }

    fn was_renamed(&self, change: &Change, before: &Stamp) -> bool {
        self.arrivals.get(&before.id).is_some_and(|&(size, time)| {
            time >= change.started
                && if before.id.born.is_some() { size >= before.size } else { size == before.size }
        })
    }

    fn was_copied(&self, change: &Change, before: &Stamp) -> bool {
        let same_size = self.by_size.get(&before.size).map_or(&[][..], Vec::as_slice);
        // A copy most often has the same name.
        let start =
            same_size.partition_point(|(path, _)| path.file_name() < change.path.file_name());
        let likely = same_size[start..].iter().chain(&same_size[..start]);
        likely.take(3).any(|(path, stamp)| change.kept.matches(path, stamp))
    }

    fn earlier_at(&self, path: &Path) -> impl Iterator<Item = &Change> {
        let earlier = self.earlier.get_or_init(|| {
            let mut earlier = (self.read_earlier)();
            earlier.sort_by(|one, other| one.path.cmp(&other.path));
            earlier
        });
        earlier[earlier.partition_point(|at| at.path < path)..]
            .iter()
            .take_while(move |at| at.path == path)
    }

    /// Whether the command makes this content itself, as a test does its scratch database.
    fn is_own_output(&self, change: &Change, before: &Stamp, head: &Head) -> bool {
        let is_remade = change.after().is_some();
        let in_this_log = self.made.get(change.path.as_os_str()).into_iter().flatten();
        in_this_log
            .into_iter()
            .any(|(left, by)| *by == change.program && left.is_unwritten_in(before))
            || self.earlier_at(&change.path).any(|earlier| {
                // A command with no arguments is a shell or an agent, and does something new each time.
                let is_repeated = is_remade && earlier.ended < head.run && head.command.len() > 1;
                earlier.after().is_some_and(|left| left.is_unwritten_in(before))
                    && if head.is_scan {
                        is_repeated
                    } else {
                        earlier.program == change.program || is_repeated && earlier.is_created()
                    }
            })
    }
}

/// Marks the changes that are a loss. `changes` are sorted by path.
pub fn judge(head: &Head, changes: &mut [Change], evidence: &Evidence) -> Option<Loss> {
    let mut judge = Judge::new(head, changes, evidence);
    let mut classes: Vec<_> = changes.iter().map(|change| judge.classify(change)).collect();
    let rewritten = judge.dropped_commits();
    let others = classes.iter().zip(&*changes).filter(|(class, _)| **class == Some(Class::Other));
    let untracked = others.filter(|(_, change)| judge.is_new_work(change)).take(SEVERAL).count();
    for index in judge.checkouts.backed_after_all() {
        classes[index] = changes[index]
            .is_deleted()
            .then_some(Class::Other)
            .filter(|_| !judge.is_by_git(&changes[index]));
    }
    for (class, change) in classes.iter_mut().zip(&*changes) {
        let is_object =
            || change.kind() == Kind::File && change.path.iter().any(|name| name == "objects");
        if change.is_deleted()
            && rewritten.iter().any(|git| change.path.starts_with(git))
            && is_object()
        {
            *class = Some(Class::History);
        }
    }
    let mut lost: BTreeMap<Class, Vec<&Change>> = BTreeMap::new();
    for (class, change) in classes.iter().zip(&*changes) {
        class.iter().for_each(|class| lost.entry(*class).or_default().push(change));
    }
    if !rewritten.is_empty() {
        lost.entry(Class::History).or_default();
    }
    let is_news = untracked >= SEVERAL
        || lost.iter().any(|(class, files)| *class != Class::Other || files.len() >= MANY);
    let loss = is_news.then(|| {
        let all = || lost.values().flatten();
        let parts =
            lost.iter().map(|(class, files)| describe(*class, files, lost.len() > 1, &head.root));
        Loss {
            words: text::list(&parts.collect::<Vec<_>>()),
            is_overwritten: all().any(|at| at.after().is_some_and(|after| after.size > 0)),
            is_rewritten_history: !rewritten.is_empty(),
            files: all().count() as u64,
            not_kept: all().filter(|at| !at.kept.is_stored()).count() as u64,
        }
    });
    drop(judge);
    changes
        .iter_mut()
        .zip(classes)
        .for_each(|(change, class)| change.is_lost = is_news && class.is_some());
    loss
}

impl<'a> Judge<'a> {
    fn new(head: &'a Head, changes: &'a [Change], evidence: &'a Evidence<'a>) -> Self {
        let repositories = git::repositories(head, changes);
        let git_wrote = |names: &[&str]| {
            changes.iter().filter(|change| !change.is_deleted()).any(|change| {
                let git = repositories.holding(&change.path);
                git.is_some_and(|git| names.iter().any(|at| change.path.starts_with(git.join(at))))
            })
        };
        Self {
            has_packed: head.is_scan && git_wrote(&["objects/pack"]),
            has_lost_objects: OnceCell::new(),
            has_checked_out: head.is_scan && git_wrote(&["index"]),
            checkouts: Checkouts::new(changes, git_wrote(&["objects"])),
            ignored: IgnoreLists::new(&head.top, &head.ignore_lists, |list| {
                crate::undo::git::as_it_was(list, changes)
            }),
            head,
            changes,
            evidence,
            repositories,
        }
    }

    fn classify(&mut self, change: &'a Change) -> Option<Class> {
        let (before, After::Seen(after)) =
            (change.before.filter(Stamp::has_content)?, change.after)
        else {
            return None;
        };
        let program = &*change.program;
        let is_gone = after
            .is_none_or(|after| after.kind == Kind::Folder || after.size == 0 && before.size > 0);
        let is_at_risk =
            change.kept.is_stored() || matches!(change.kept.content, Content::Missing(_));
        if !is_at_risk
            || self.head.repeats_an_undo(change)
            || self.head.is_undo() && (program.is_empty() || program.starts_with("fenced"))
            || self.head.is_state(&change.path) && !(is_gone && TOOLS_THAT_WIPE.contains(&program))
            || self.evidence.was_renamed(change, &before)
        {
            return None;
        } else if let Some(git) = self.repositories.holding(&change.path) {
            let is_history = HISTORY.includes(&change.path, git)
                || change.path.starts_with(git.join("lfs/objects"));
            let is_tidying = program.starts_with("git")
                || self.head.is_scan && !self.is_damage(&change.path, git);
            return (is_gone && is_history && !is_tidying).then_some(Class::History);
        }
        let class = match program.strip_prefix("git ") {
            Some(task) if !GIT_DISCARDS.contains(&task) => None,
            Some("clean" | "worktree") => self.classify_deleted(change, &before, true),
            Some(_) => self.discarded(change),
            None if self.is_by_git(change) => {
                self.discarded(change).filter(|_| !self.checkouts.has_new_objects)
            }
            None if is_gone => self.classify_deleted(change, &before, false),
            None => self.classify_overwritten(change, &before, &after?),
        }?;
        let may_recur = !is_secret(change) && !self.is_by_git(change) && class != Class::Other;
        let is_routine = may_recur && self.evidence.is_own_output(change, &before, self.head);
        let is_same = after.is_some_and(|after| super::versions::has_same_content(change, &after));
        (!is_routine && !is_same && !self.evidence.was_copied(change, &before)).then_some(class)
    }

    /// For a scan, which names no program: whether git itself would not have deleted this.
    fn is_damage(&self, path: &Path, git: &Path) -> bool {
        let is_gone =
            |name: &&str| change_at(self.changes, &git.join(name)).is_some_and(Change::is_deleted);
        let Ok(in_objects) = path.strip_prefix(git.join("objects")) else {
            return ["HEAD", "refs", "objects"].iter().any(is_gone)
                || path.starts_with(git.join("lfs"));
        };
        let id = objects::from_hex(&in_objects.to_string_lossy().replace('/', ""));
        // One object stands for all, since looking in the packs is slow.
        let is_missing =
            || !objects::missing(&git.join("objects"), id.into_iter().collect()).is_empty();
        !self.has_packed && (id.is_none() || *self.has_lost_objects.get_or_init(is_missing))
    }

    fn is_by_git(&mut self, change: &Change) -> bool {
        change.program.starts_with("git ")
            || self.head.is_scan
                && match change.after() {
                    None => self.has_checked_out && self.checkouts.is_tracked(&change.path),
                    Some(after) => self.checkouts.is_in_index_now(&change.path, after),
                }
    }

    fn is_new_work(&mut self, change: &Change) -> bool {
        change.before.is_some_and(|before| {
            before.size > 0
                && self.checkouts.is_untracked(&change.path)
                && !self.evidence.is_own_output(change, &before, self.head)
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
        if self.checkouts.is_tracked(&change.path) {
            let is_uncommitted = self.checkouts.may_be_uncommitted(change, false);
            return if is_uncommitted {
                Some(Class::Uncommitted)
            } else {
                (!is_by_git).then_some(Class::Other)
            };
        }
        let is_compiled = || {
            before.mode & 0o100 != 0 && before.kind == Kind::File && {
                let start = change.kept.start();
                PROGRAM_STARTS.iter().any(|magic| start.starts_with(magic))
            }
        };
        if is_output_name(change, self.head) || overwrite::is_scratch(change) || is_compiled() {
            return None;
        }
        let class = match before.size {
            _ if self.ignored.has(&change.path, false) => Class::Ignored,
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
            || before.kind != Kind::File
            || is_output_name(change, self.head)
            || overwrite::is_scratch(change)
        {
            return None;
        }
        let sides = overwrite::Sides::new(change, before, after);
        let class = if sides.went_backwards() {
            Class::Backwards
        } else if self.ignored.has(&change.path, false) && sides.is_something_else() {
            Class::Ignored
        } else if before.size >= LARGE
            && (sides.is_by_copier() || after.size < before.size / 2)
            && sides.is_something_else()
        {
            Class::Large
        } else {
            return None;
        };
        let is_backed = self.checkouts.is_tracked(&change.path)
            && !self.checkouts.may_be_uncommitted(change, false);
        (!is_backed && !sides.is_program()).then_some(class)
    }

    /// `gzip` and its like delete what they have packed or unpacked.
    fn was_compressed(&self, path: &Path) -> bool {
        let is_packed =
            path.extension().is_some_and(|ending| PACKED_ENDINGS.iter().any(|at| ending == *at));
        let others = PACKED_ENDINGS.iter().map(|ending| path.with_added_extension(ending));
        let mut others = others.chain(is_packed.then(|| path.with_extension("")));
        others.any(|other| change_at(self.changes, &other).is_some_and(|at| at.after().is_some()))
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
        self.repositories
            .0
            .iter()
            .filter(|_| !self.head.is_undo())
            .filter(has_dropped)
            .cloned()
            .collect()
    }
}

fn describe(class: Class, files: &[&Change], has_others: bool, root: &Path) -> String {
    let count = |one: &str| text::count(files.len() as u64, one, &format!("{one}s"));
    let words = match class {
        Class::History => return "git history".to_owned(),
        Class::Other => return count(if has_others { "other file" } else { "file" }),
        Class::Uncommitted => format!("uncommitted work in {}", count("file")),
        Class::Ignored => count("ignored file"),
        Class::Large => count("large untracked file"),
        Class::Backwards => format!("newer data in {}", count("file")),
    };
    let mut paths: Vec<_> = files.iter().map(|change| &change.path).collect();
    paths.sort_by_cached_key(|path| path.iter().count());
    let name =
        |path: &&PathBuf| text::shorten(&text::inert(path.strip_prefix(root).unwrap_or(path)), 40);
    let names: Vec<_> = paths.iter().take(MOST_NAMED).map(name).collect();
    format!("{words} ({}{})", names.join(", "), if paths.len() > MOST_NAMED { ", …" } else { "" })
}

fn is_secret(change: &Change) -> bool {
    change.name().starts_with(b".env") || change.name().ends_with(b".key")
}

/// Whether its name or its folder says that a build made it.
pub fn is_output_name(change: &Change, head: &Head) -> bool {
    let path = change.path.as_os_str().as_encoded_bytes();
    let in_place = |place: &PathBuf| path.strip_prefix(place.as_os_str().as_encoded_bytes());
    let relative = String::from_utf8_lossy(head.places.iter().find_map(in_place).unwrap_or(path));
    let mut folders = relative.rsplit('/').skip(usize::from(change.kind() != Kind::Folder));
    !is_secret(change) && folders.any(is_output_folder) || is_output_file(&change.path)
}
