//! Decides what an undo will do, and what it leaves alone. It only reads.

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::repositories::{self, GitNote};
use super::{groups, renames};
use crate::undo::git;
use crate::undo::store::{After, Change, Content, Kind, Stamp};
use crate::undo::tree::{Tree, parent};
use crate::undo::view::View;

#[derive(Clone, Default)]
pub struct Options {
    pub only: Vec<PathBuf>,
    /// Paths that belong with those.
    pub also: HashSet<PathBuf>,
    pub force: bool,
    /// An earlier try was interrupted, and may have left a path half made.
    pub resumes: bool,
    pub is_fenced: bool,
    /// What is there now and could not be kept, with the reason.
    pub unkept: HashMap<PathBuf, String>,
}

#[derive(Default)]
pub struct Plan<'a> {
    /// In the order in which they are taken.
    pub steps: Vec<Step<'a>>,
    pub left: Vec<(&'a Path, String)>,
    pub git: Vec<GitNote>,
    /// What is worth a line, and is no failure.
    pub notes: Vec<(&'a Path, String)>,
}

pub struct Step<'a> {
    pub change: &'a Change,
    pub act: Act,
    pub how: How<'a>,
    pub(super) now: Option<Stamp>,
    /// Once a step of a group has failed, the rest of that group is not taken.
    pub(super) group: Option<&'a Path>,
    /// It names git objects, and so comes after them.
    pub(super) is_pointer: bool,
    /// For a pointer: that its objects are there has yet to be checked.
    pub(super) awaits_objects: bool,
    pub(super) verdict: Verdict,
    is_checked: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Act {
    Restore,
    /// Only its mode, owner and time.
    Adjust,
    Remove,
}

#[derive(Clone, PartialEq, Eq)]
pub enum How<'a> {
    Plainly,
    /// Into the file that is there, so that its other names get the content too.
    InPlace,
    /// By renaming this back. If it is in the way of another step, it is first put aside.
    Rename {
        from: PathBuf,
        is_in_the_way: bool,
    },
    /// As a hard link to this.
    Link(&'a Path),
    /// Another step does it: by renaming it away, or by writing through another name.
    ByAnother,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Verdict {
    Take,
    Leave(String),
    /// It is as it was, or stays as it is for a reason that is given once for many.
    Nothing,
}

impl<'a> Plan<'a> {
    pub fn new(view: &'a View, options: &Options) -> Self {
        let mut tree = Tree::telling_apart(view.changes.iter().map(|change| &*change.path));
        // With the root gone, what is missing has not "changed since".
        let restores_missing = options.resumes || tree.stamp(&view.head().root).is_none();
        let covered = view.changes.iter().filter(|change| options.covers(change, view));
        let mut steps: Vec<_> =
            covered.map(|at| Step::new(at, &mut tree, options, restores_missing)).collect();
        groups::leave_moved_in(&mut steps, view, options);
        groups::leave_open_files(&mut steps, options);
        let mut repositories = repositories::Planner::new(view, options);
        // What one rule leaves can take the ground from under another.
        let count = |steps: &[Step]| steps.iter().filter(|step| step.is_taken()).count();
        loop {
            let taken = count(&steps);
            steps.iter_mut().for_each(|step| step.how = How::Plainly);
            renames::find_sources(&mut steps, view, &mut tree);
            groups::link_names(&mut steps);
            steps.iter_mut().for_each(|step| step.check(options));
            groups::keep_databases_whole(&mut steps, view);
            repositories.decide(&mut steps);
            leave_full_folders(&mut steps);
            leave_what_has_no_folder(&mut steps, &mut tree);
            if count(&steps) == taken {
                break;
            }
        }
        let mut plan = Self { notes: groups::lone_names(&steps), ..Self::default() };
        repositories.conclude(&steps, &mut plan);
        for step in &steps {
            match &step.verdict {
                Verdict::Leave(why) => plan.left.push((step.path(), why.clone())),
                Verdict::Take
                    if step.act == Act::Restore && step.change.kept.was_written_since() =>
                {
                    plan.left.push((
                        step.path(),
                        "it comes back with what was written to it since".into(),
                    ));
                }
                _ => {}
            }
        }
        steps.retain(Step::is_taken);
        plan.steps = ordered(steps, &tree);
        plan
    }
}

/// A folder goes only if all that is in it goes too.
fn leave_full_folders(steps: &mut [Step]) {
    let mut going = HashSet::new();
    for step in steps.iter_mut().rev().filter(|step| step.is_taken()) {
        let clears = step.clears_folder() && step.how != How::ByAnother;
        let mut entries =
            clears.then(|| step.path().read_dir().ok()).flatten().into_iter().flatten();
        if entries.any(|entry| entry.is_ok_and(|entry| !going.contains(&*entry.path()))) {
            step.leave("it holds files that are not this record's");
        } else if step.act == Act::Remove {
            going.insert(step.path());
        }
    }
}

/// Nothing is put back through a link or a file that stands where its folder was.
fn leave_what_has_no_folder(steps: &mut [Step], tree: &mut Tree) {
    let mut usable: HashMap<&OsStr, bool> = HashMap::new();
    for step in steps.iter_mut().filter(|step| step.is_taken() && step.act == Act::Restore) {
        let Some(folder) = parent(step.path()) else { continue };
        let is_usable = folder.ancestors().find_map(|above| {
            let known = usable.get(above.as_os_str()).copied();
            known.or_else(|| Some(tree.stamp(above)?.kind == Kind::Folder))
        });
        usable.insert(folder.as_os_str(), is_usable == Some(true));
        if is_usable != Some(true) {
            step.leave("a link or a file is where its folder was");
        } else if step.change.kind() == Kind::Folder {
            usable.insert(step.path().as_os_str(), true);
        }
    }
}

/// Whatever can be is put back before anything is removed, so git never misses an object.
fn ordered<'a>(steps: Vec<Step<'a>>, tree: &Tree) -> Vec<Step<'a>> {
    let is_replaced = |step: &&Step| {
        step.act == Act::Restore && step.clears_folder()
            || step.now.is_some() && tree.has_lookalike(step.path())
    };
    let replaced: HashSet<_> = steps.iter().filter(is_replaced).map(Step::path).collect();
    let is_in_the_way = |path: &Path| {
        !replaced.is_empty() && path.ancestors().any(|above| replaced.contains(above))
    };
    let (mut removals, mut others): (Vec<_>, Vec<_>) =
        steps.into_iter().partition(|step| step.act == Act::Remove);
    for step in &mut others {
        if let How::Rename { from, is_in_the_way: must_move } = &mut step.how {
            *must_move |= is_in_the_way(from);
        }
    }
    removals.reverse();
    let (first, last): (Vec<_>, Vec<_>) =
        removals.into_iter().partition(|step| is_in_the_way(step.path()));
    others.sort_by_key(|step| (step.is_pointer, matches!(step.how, How::Link(_))));
    first.into_iter().chain(others).chain(last).collect()
}

impl<'a> Step<'a> {
    fn new(change: &'a Change, tree: &mut Tree, options: &Options, restores_missing: bool) -> Self {
        let (now, (act, verdict)) = match tree.look(&change.path) {
            After::Seen(now) => (now, choose(change, now, options, restores_missing)),
            _ => (
                None,
                (
                    Act::Restore,
                    Verdict::Leave("a folder above it is closed; open that, and undo again".into()),
                ),
            ),
        };
        let (how, group, is_pointer, awaits_objects, is_checked) =
            (How::Plainly, None, false, false, false);
        Self { change, act, how, now, group, is_pointer, awaits_objects, verdict, is_checked }
    }

    pub fn path(&self) -> &'a Path {
        &self.change.path
    }

    pub(super) fn is_taken(&self) -> bool {
        self.verdict == Verdict::Take
    }

    pub(super) fn is_left(&self) -> bool {
        matches!(self.verdict, Verdict::Leave(_))
    }

    pub(super) fn leave(&mut self, why: impl Into<String>) {
        self.verdict = Verdict::Leave(why.into());
    }

    fn clears_folder(&self) -> bool {
        self.act != Act::Adjust && self.now.is_some_and(|now| now.kind == Kind::Folder)
    }

    /// Leaves it if what it would destroy has no copy, or what it would write has none that is sound.
    fn check(&mut self, options: &Options) {
        let writes = self.act == Act::Restore && matches!(self.how, How::Plainly | How::InPlace);
        let kept = &self.change.kept;
        if !self.is_taken() {
        } else if let Some(why) = options.unkept.get(self.path()) {
            self.leave(format!(
                "what is there now could not be kept ({why}); move it away, and undo again"
            ));
        } else if writes && !std::mem::replace(&mut self.is_checked, true) {
            match &kept.content {
                Content::None | Content::Unscanned if self.change.kind() == Kind::Folder => {}
                Content::OtherName => {
                    self.leave("it was too large to copy, and its other name is gone")
                }
                Content::None | Content::Unscanned | Content::Moved(_) => {
                    self.leave("its content was not kept")
                }
                _ if options.force && kept.original().is_some() && kept.was_written_since() => {}
                Content::Missing(_) | Content::Whole { is_link: true, .. } => {
                    kept.flaw()
                        .into_iter()
                        .for_each(|why| self.leave(format!("it was not kept: {why}")));
                }
                _ => kept.flaw().into_iter().for_each(|why| self.leave(why)),
            }
        }
    }
}

impl Options {
    pub(super) fn covers(&self, change: &Change, view: &View) -> bool {
        let path = &change.path;
        let is_named =
            || self.only.iter().any(|only| path.starts_with(only)) || self.also.contains(path);
        if !view.is_undone_by_default(change) {
            return !change.is_in_temp() && is_named();
        }
        let was_folder = change.kind() == Kind::Folder && !change.is_created();
        self.only.is_empty()
            || is_named()
            || was_folder && self.only.iter().any(|only| only.starts_with(path))
    }
}

fn choose(
    change: &Change,
    now: Option<Stamp>,
    options: &Options,
    restores_missing: bool,
) -> (Act, Verdict) {
    let may_take = options.force || is_as_left(change, now) || now.is_none() && restores_missing;
    let verdict = |may_take: bool| match change.after {
        _ if may_take => Verdict::Take,
        After::Later(_) => {
            Verdict::Leave("it was also changed outside the run; --force takes it too".into())
        }
        _ => Verdict::Leave("it has changed since; --force takes it too".into()),
    };
    let Some(before) = &change.before else {
        return (Act::Remove, if now.is_none() { Verdict::Nothing } else { verdict(may_take) });
    };
    let has_content = now.is_some_and(|now| is_back(change, &now));
    let is_half_made =
        options.resumes && now.is_some_and(|now| has_content || is_draft(change, &now));
    let is_done = match now.filter(|_| has_content) {
        Some(now) if before.resembles(&now) && is_owned_as(before, &now) => true,
        // Somebody has put the same bytes back, or made the folder again.
        Some(_) => change.is_deleted() && !may_take && !is_half_made,
        None => false,
    };
    // git refreshes its index at any time, which alters nothing that is staged.
    let is_staged_alike =
        || git::staged_now(change).is_some_and(|now| Some(now) == git::staged_before(change));
    let act = if has_content { Act::Adjust } else { Act::Restore };
    if is_done || change.staged != git::staged_before(change) && is_staged_alike() {
        (act, Verdict::Nothing)
    } else {
        (act, verdict(may_take || is_half_made))
    }
}

/// Whether nobody has touched the path since its last change in the view.
pub(super) fn is_as_left(change: &Change, now: Option<Stamp>) -> bool {
    match (change.after, now) {
        (After::Seen(Some(after)), Some(now)) if after.resembles(&now) => true,
        (After::Seen(None), None) | (After::Hidden, _) => true,
        // What git had staged when the record ended is known, but not who staged it.
        (After::Later(_), _) => false,
        _ => change.staged.is_some() && change.staged == git::staged_now(change),
    }
}

/// Whether the path has its earlier content again, whatever its mode and time.
pub fn is_back(change: &Change, now: &Stamp) -> bool {
    change.before.filter(|before| before.kind == now.kind).is_some_and(|before| {
        match change.kept.content {
            Content::None | Content::Unscanned => {
                now.kind == Kind::Folder || now.size == before.size
            }
            Content::Moved(_) if now.kind != Kind::Folder => before.is_unwritten_in(now),
            _ if change.kept.is_stored() => change.kept.matches(&change.path, now),
            _ => before.lives_on_in(now),
        }
    })
}

/// A file gets its mode last, and so does a folder.
pub(super) fn is_draft(change: &Change, now: &Stamp) -> bool {
    now.kind == change.kind() && (now.kind == Kind::Folder || now.mode == 0)
}

/// Only root can give a file away.
fn is_owned_as(before: &Stamp, now: &Stamp) -> bool {
    before.owner == now.owner || !nix::unistd::geteuid().is_root()
}
