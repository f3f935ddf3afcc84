//! Decides what an undo will do, and what it leaves alone. It only reads.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::undo::git::restore_rules::{self, GitRestoreRules};
use crate::undo::store::{After, Change, Content, Kind, Repository, Stamp};
use crate::undo::tree::{Tree, parent};
use crate::undo::{Opened, git};

#[derive(Default)]
pub struct Options {
    pub only: Vec<PathBuf>,
    pub force: bool,
    /// An earlier try was interrupted, and may have left a path half made.
    pub resumes: bool,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// In the order in which they are taken.
    pub steps: Vec<Step<'a>>,
    pub left: Vec<(&'a Path, String)>,
    /// Git directories that only get missing files back, with each ref's earlier commit.
    pub cautious: Vec<(&'a Path, Vec<(String, String)>)>,
}

pub struct Step<'a> {
    pub change: &'a Change,
    pub act: Act,
    pub(super) now: Option<Stamp>,
    pub(super) awaits_objects: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act {
    Restore,
    /// Only its mode, owner and time.
    Adjust,
    Remove,
}

enum Choice {
    Take(Act),
    Leave(String),
    Nothing,
}

struct Planner<'a> {
    opened: &'a Opened,
    options: &'a Options,
    tree: Tree,
    /// With the root gone, what is missing has not "changed since".
    is_root_gone: bool,
}

impl<'a> Plan<'a> {
    pub fn new(opened: &'a Opened, options: &'a Options) -> Self {
        let mut tree = Tree::default();
        let is_root_gone = tree.stamp(&opened.record.head.root).is_none();
        let mut planner = Planner { opened, options, tree, is_root_gone };
        let mut choices: Vec<_> = (opened.changes.iter())
            .filter(|change| options.covers(change, opened))
            .map(|change| (change, planner.choose(change)))
            .collect();
        let mut plan = Self::default();
        let mut pointers = HashSet::new();
        for repository in &opened.summary.repositories {
            let is_inside = |change: &Change| change.intent.path.starts_with(&repository.path);
            let mut inside: Vec<_> = choices.iter_mut().filter(|(at, _)| is_inside(at)).collect();
            let is_idle = inside.iter().all(|(_, choice)| matches!(choice, Choice::Nothing));
            let is_blocked = inside.iter().any(|(_, choice)| matches!(choice, Choice::Leave(_)));
            if is_idle || !is_blocked && planner.is_as_left(repository) {
                continue;
            }
            let rules = GitRestoreRules::new(&repository.path, &opened.changes);
            for (change, choice) in &mut inside {
                let now = planner.tree.stamp(&change.intent.path);
                let is_half_made = options.resumes && now.is_some_and(|now| is_draft(change, &now));
                if (now.is_none() || is_half_made) && rules.admits(change) {
                    pointers.extend(rules.is_pointer(change).then_some(&change.intent.path));
                } else if matches!(choice, Choice::Nothing) || !rules.is_missed(change) {
                    *choice = Choice::Nothing;
                } else {
                    *choice = Choice::Leave("the repository has moved on without it".to_owned());
                }
            }
            plan.cautious
                .push((&repository.path, restore_rules::earlier_refs(&repository.path, opened)));
        }
        for (change, choice) in choices {
            let path = &change.intent.path;
            match choice {
                Choice::Take(act) => {
                    let (now, awaits_objects) = (planner.tree.stamp(path), pointers.contains(path));
                    plan.steps.push(Step { change, act, now, awaits_objects });
                }
                Choice::Leave(why) => plan.left.push((path, why)),
                Choice::Nothing => {}
            }
        }
        plan.leave_full_folders();
        plan.leave_what_has_no_folder(&mut planner.tree);
        plan.order();
        plan
    }

    /// A folder goes only if all that is in it goes too.
    fn leave_full_folders(&mut self) {
        let mut going = HashSet::new();
        let mut steps = std::mem::take(&mut self.steps);
        steps.reverse();
        steps.retain(|step| {
            let mut entries = step
                .clears_folder()
                .then(|| step.path().read_dir().ok())
                .flatten()
                .into_iter()
                .flatten();
            if entries.any(|entry| entry.is_ok_and(|entry| !going.contains(&*entry.path()))) {
                self.left.push((step.path(), "it holds files that are not this record's".into()));
                return false;
            }
            going.extend((step.act == Act::Remove).then(|| step.path()));
            true
        });
        steps.reverse();
        self.steps = steps;
    }

    /// Nothing is put back through a link or a file that stands where its folder was.
    fn leave_what_has_no_folder(&mut self, tree: &mut Tree) {
        let mut usable: HashMap<&OsStr, bool> = HashMap::new();
        self.steps.retain(|step| {
            let Some(folder) = parent(step.path()).filter(|_| step.act == Act::Restore) else {
                return true;
            };
            let is_usable = folder.ancestors().find_map(|above| {
                let known = usable.get(above.as_os_str()).copied();
                known.or_else(|| Some(tree.stamp(above)?.kind == Kind::Folder))
            });
            usable.insert(folder.as_os_str(), is_usable == Some(true));
            if is_usable != Some(true) {
                self.left.push((step.path(), "a link or a file is where its folder was".into()));
            } else if step.change.kind() == Kind::Folder {
                usable.insert(step.path().as_os_str(), true);
            }
            is_usable == Some(true)
        });
    }

    /// Whatever can be is put back before anything is removed, so an interruption loses nothing.
    fn order(&mut self) {
        let replaced: HashSet<_> = self
            .steps
            .iter()
            .filter(|at| at.act == Act::Restore && at.clears_folder())
            .map(Step::path)
            .collect();
        let (mut removals, mut others): (Vec<_>, Vec<_>) =
            self.steps.drain(..).partition(|step| step.act == Act::Remove);
        removals.reverse();
        let is_in_the_way = |step: &Step| {
            !replaced.is_empty() && step.path().ancestors().any(|above| replaced.contains(above))
        };
        let (first, last): (Vec<_>, Vec<_>) = removals.into_iter().partition(is_in_the_way);
        others.sort_by_key(|step| step.awaits_objects);
        self.steps = first.into_iter().chain(others).chain(last).collect();
    }
}

impl<'a> Step<'a> {
    pub fn path(&self) -> &'a Path {
        &self.change.intent.path
    }

    fn clears_folder(&self) -> bool {
        self.act != Act::Adjust && self.now.is_some_and(|now| now.kind == Kind::Folder)
    }
}

impl Options {
    fn covers(&self, change: &Change, opened: &Opened) -> bool {
        let path = &change.intent.path;
        if !opened.is_undone_by_default(change) {
            return change.intent.content != Content::InTemp
                && self.only.iter().any(|only| path.starts_with(only));
        }
        let was_folder = change.kind() == Kind::Folder && !change.is_created();
        self.only.is_empty()
            || self
                .only
                .iter()
                .any(|only| path.starts_with(only) || was_folder && only.starts_with(path))
    }
}

impl Planner<'_> {
    fn choose(&mut self, change: &Change) -> Choice {
        let (path, content) = (&change.intent.path, &change.intent.content);
        let After::Seen(now) = self.tree.look(path) else {
            return Choice::Leave("a folder above it is closed; open that, and undo again".into());
        };
        let changed_since = || Choice::Leave("it has changed since; --force takes it too".into());
        let is_as_left = self.options.force
            || match (change.after, now) {
                (After::Seen(Some(after)), Some(now)) => after.resembles(&now),
                (After::Seen(None) | After::Hidden, None) | (After::Hidden, _) => true,
                (_, None) => self.is_root_gone || self.options.resumes,
                _ => false,
            };
        let Some(before) = &change.intent.before else {
            return match now {
                None => Choice::Nothing,
                Some(_) if is_as_left => Choice::Take(Act::Remove),
                Some(_) => changed_since(),
            };
        };
        let blobs = &self.opened.blobs;
        let has_content =
            now.filter(|now| now.kind == before.kind).is_some_and(|now| match content {
                Content::None => true,
                Content::Missing(_) => now.inode == before.inode && now.modified == before.modified,
                _ => now.size == before.size && blobs.matches(content, path, &now),
            });
        let is_half_made =
            self.options.resumes && now.is_some_and(|now| has_content || is_draft(change, &now));
        match now {
            Some(now) if has_content && before.resembles(&now) && is_owned_as(before, &now) => {
                Choice::Nothing
            }
            // Somebody has put the same bytes back, or made the folder again.
            Some(_) if has_content && change.is_deleted() && !is_as_left && !is_half_made => {
                Choice::Nothing
            }
            _ if !is_as_left && !is_half_made => changed_since(),
            _ if has_content => Choice::Take(Act::Adjust),
            _ if before.kind == Kind::Folder => Choice::Take(Act::Restore),
            _ if *content == Content::None => Choice::Leave("its content was not kept".into()),
            _ => match blobs.flaw(content) {
                Some(_) if self.options.force && matches!(content, Content::Linked { .. }) => {
                    Choice::Take(Act::Restore)
                }
                Some(why) => Choice::Leave(format!("it was not kept: {why}")),
                None => Choice::Take(Act::Restore),
            },
        }
    }

    /// Whether the whole of a git directory can be taken back, which is the only safe rewind.
    fn is_as_left(&self, repository: &Repository) -> bool {
        let only = &self.options.only;
        (only.is_empty() || only.iter().any(|only| repository.path.starts_with(only)))
            && repository.fingerprint == Some(git::fingerprint(&repository.path))
    }
}

/// A file gets its mode last, and so does a folder.
fn is_draft(change: &Change, now: &Stamp) -> bool {
    now.kind == change.kind() && (now.kind == Kind::Folder || now.mode == 0)
}

/// Only root can give a file away.
fn is_owned_as(before: &Stamp, now: &Stamp) -> bool {
    before.owner == now.owner || !nix::unistd::geteuid().is_root()
}
