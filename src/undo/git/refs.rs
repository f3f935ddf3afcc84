//! Which refs some changes moved, and the git commands that would move them back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::files::as_it_was;
use super::reftable;
use crate::config::git::subcommands::REPACK;
use crate::config::git::{checkout_of_worktree, objects};
use crate::text;
use crate::undo::log::Change;
use crate::undo::store::Kind;

const STASH: &str = "refs/stash";
const SYMBOLIC: &str = "ref: ";

pub struct Ref {
    /// The git directory that it belongs to, which may be a submodule's or a worktree's.
    pub git: PathBuf,
    pub name: String,
    /// An id in hex, or "ref: NAME".
    pub was: Option<String>,
    pub is: Option<String>,
    /// For `refs/stash`: the id and message of each entry that has been dropped, oldest first.
    pub dropped_stashes: Vec<(String, String)>,
}

/// The refs whose files `changes` touch below `top`.
pub fn touched(top: &Path, changes: &[Change]) -> Vec<Ref> {
    let mut loose: BTreeMap<&Path, Vec<String>> = BTreeMap::new();
    let files = changes.iter().filter(|at| at.kind() == Kind::File && at.path.starts_with(top));
    let is_repacking = |change: &Change| {
        change.program().strip_prefix("git ").is_some_and(|task| REPACK.contains(&task))
    };
    for change in files.filter(|change| !is_repacking(change)) {
        let path = &change.path;
        let inner = path.ancestors().take_while(|above| *above != top);
        let refs = inner.filter(|above| above.ends_with("refs")).last().and_then(Path::parent);
        let git = match (refs, change.name()) {
            (Some(git), _) if !git.ends_with("logs") => Some(git),
            (None, b"HEAD" | b"packed-refs") => path.parent().filter(|git| !git.ends_with("logs")),
            (None, b"tables.list") => path.ancestors().nth(2),
            _ => None,
        };
        if let Some((git, Ok(name))) = git.map(|git| (git, path.strip_prefix(git))) {
            let is_ref = refs.is_some() || change.name() == b"HEAD";
            loose
                .entry(git)
                .or_default()
                .extend(is_ref.then(|| name.to_string_lossy().into_owned()));
        }
    }
    let of_one = |(git, mut names): (&Path, Vec<String>)| {
        let (before, now) =
            (|file: &Path| as_it_was(file, changes), |file: &Path| objects::read(file));
        let (packed_before, packed_now) = (packed(git, &before), packed(git, &now));
        // Compare packed refs only if these changes wrote their file. Otherwise any difference comes from later work.
        let was_repacked = ["packed-refs", "reftable/tables.list"]
            .iter()
            .any(|name| changes.iter().any(|at| at.path == git.join(name)));
        if was_repacked {
            let all = packed_before.keys().chain(packed_now.keys());
            names.extend(
                all.filter(|name| packed_before.get(*name) != packed_now.get(*name)).cloned(),
            );
        }
        names.sort();
        names.dedup();
        let value = |name: &str, read: &dyn Fn(&Path) -> Vec<u8>, packed: &BTreeMap<_, String>| {
            let line = String::from_utf8_lossy(&read(&git.join(name))).trim().to_owned();
            let is_valid = objects::from_hex(&line).is_some() || line.starts_with(SYMBOLIC);
            // A repository with reftable has a HEAD file only to keep older gits out.
            (is_valid && !line.ends_with("/.invalid")).then_some(line).or(packed.get(name).cloned())
        };
        let one = |name: String| {
            let (was, is) =
                (value(&name, &before, &packed_before), value(&name, &now, &packed_now));
            let dropped_stashes =
                if name == STASH { dropped_stashes(git, changes) } else { Vec::new() };
            Ref { git: git.to_owned(), name, was, is, dropped_stashes }
        };
        names.into_iter().map(one).collect::<Vec<_>>()
    };
    loose.into_iter().flat_map(of_one).filter(|at| at.was.is_some() || at.is.is_some()).collect()
}

fn packed(git: &Path, read: &dyn Fn(&Path) -> Vec<u8>) -> BTreeMap<String, String> {
    let mut refs = BTreeMap::new();
    for line in String::from_utf8_lossy(&read(&git.join("packed-refs"))).lines() {
        let entry = line.split_once(' ').filter(|(id, _)| objects::from_hex(id).is_some());
        refs.extend(entry.map(|(id, name)| (name.to_owned(), id.to_owned())));
    }
    let folder = git.join("reftable");
    for table in String::from_utf8_lossy(&read(&folder.join("tables.list"))).lines() {
        if !table.contains('/') {
            reftable::read_into(&read(&folder.join(table)), &mut refs);
        }
    }
    refs
}

impl Ref {
    pub fn objects(&self) -> PathBuf {
        let worktrees = self.git.parent().filter(|above| above.ends_with("worktrees"));
        worktrees.and_then(Path::parent).unwrap_or(&self.git).join("objects")
    }

    /// Whether the commit that the ref used to name is no longer in the repository.
    pub fn has_lost_its_commit(&self) -> bool {
        let id = self.was.as_deref().and_then(objects::from_hex);
        !objects::missing(&self.objects(), id.into_iter().collect()).is_empty()
    }

    /// The command that gives the ref its earlier value, for a shell in `here`.
    ///
    /// Where the ref is checked out, the command also sets that checkout's index. The files stay as
    /// undo has restored them, and nothing is left staged.
    pub fn command(&self, here: &Path) -> String {
        let git_in = |git: &Path| match checkout_of(git) {
            Some(top) if here == top => "git".to_owned(),
            Some(top) => format!("git -C {}", text::quote(top)),
            None => format!("git --git-dir {}", text::quote(git)),
        };
        let (git, name) = (git_in(&self.git), text::quote(&self.name));
        if !self.dropped_stashes.is_empty() {
            let store = |(id, message): &(String, String)| {
                format!("{git} stash store -m {} {id}", text::quote(message))
            };
            return self.dropped_stashes.iter().map(store).collect::<Vec<_>>().join(" && ");
        }
        let Some(was) = &self.was else { return format!("{git} update-ref -d {name}") };
        let linked = self.git.join("worktrees").read_dir().into_iter().flatten().flatten();
        let mut checkouts = [self.git.clone()].into_iter().chain(linked.map(|entry| entry.path()));
        let user = checkouts.find(|git| {
            checkout_of(git).is_some() && head_of(git).strip_prefix(SYMBOLIC) == Some(&self.name)
        });
        let command = match (was.strip_prefix(SYMBOLIC), user) {
            (Some(target), _) => format!("{git} symbolic-ref {name} {}", text::quote(target)),
            (None, Some(user)) => format!("{} reset -q {was}", git_in(&user)),
            (None, None) => format!("{git} update-ref --no-deref {name} {was}"),
        };
        if self.name == "HEAD" && checkout_of(&self.git).is_some() {
            return format!("{command} && {git} reset -q");
        }
        command
    }
}

/// The list of stashes is the log of their ref.
fn dropped_stashes(git: &Path, changes: &[Change]) -> Vec<(String, String)> {
    let entries = |log: Vec<u8>| -> Vec<_> {
        let entry = |line: &str| {
            let (ids, message) = line.split_once('\t')?;
            Some((objects::from_hex(ids.split(' ').nth(1)?)?.to_string(), message.to_owned()))
        };
        String::from_utf8_lossy(&log).lines().filter_map(entry).collect()
    };
    let log = git.join("logs").join(STASH);
    let (mut earlier, present) = (entries(as_it_was(&log, changes)), entries(objects::read(&log)));
    earlier.retain(|(id, _)| present.iter().all(|(other, _)| other != id));
    earlier
}

/// The top of the checkout that has this git directory.
fn checkout_of(git: &Path) -> Option<PathBuf> {
    if git.ends_with(".git") { git.parent().map(Path::to_owned) } else { checkout_of_worktree(git) }
}

fn head_of(git: &Path) -> String {
    let file = || String::from_utf8_lossy(&objects::read(&git.join("HEAD"))).trim().to_owned();
    packed(git, &objects::read).remove("HEAD").unwrap_or_else(file)
}
