//! `--trust-ref`: the project's policy as a commit has it.

use std::path::{Path, PathBuf};

use super::git::commits::{ObjectReader, Unreadable};
use super::held::{self, Restrictions};
use super::settings::{Settings, parse, saved};
use super::{Host, Project};
use crate::error::{Error, Result};
use crate::text;

pub struct TrustedRef {
    pub name: String,
    /// The working tree's file, with `@` and the commit after its name. There is no such file.
    pub file: PathBuf,
    commit: String,
    in_checkout: PathBuf,
    bytes: Vec<u8>,
}

impl TrustedRef {
    pub(super) fn read(
        name: &str,
        file: &Path,
        project: &Project,
        host: &Host,
        notes: &mut Vec<String>,
    ) -> Result<(Self, Settings)> {
        let shown = text::quote(name);
        let outside =
            || Error::new(format!("--trust-ref {shown} needs a policy file in a git checkout"));
        let in_checkout = project
            .git()
            .and(file.strip_prefix(project.top()).ok())
            .ok_or_else(outside)?
            .to_owned();
        if name.is_empty() || name.contains(char::is_whitespace) {
            return Err(Error::new(format!("--trust-ref cannot be {shown}"))
                .hint("name a branch, a tag or a commit"));
        }
        let held_commit = held::read(&held_at(&project.root), host)?.commit_of(name);
        if let Some(commit) = &held_commit {
            notes.push(format!("a fenced command has moved {shown}, so the policy is still that of {commit}; to follow it again, run `fenced trust`"));
        }
        let (commit, bytes) =
            read_at(held_commit.as_deref().unwrap_or(name), &in_checkout, project, host)
                .map_err(|why| refusal(why, name, &in_checkout))?;
        let file = file.with_file_name(format!(
            "{}@{commit:.10}",
            file.file_name().unwrap_or_default().display()
        ));
        let settings = parse(&saved::decode(&bytes, &file)?, &file)?;
        Ok((Self { name: name.to_owned(), file, commit, in_checkout, bytes }, settings))
    }

    /// If the run has made the ref give another policy, later runs keep to this commit. Returns whether it has.
    pub fn hold_if_moved(&self, project: &Project, host: &Host) -> bool {
        let is_held = held::read(&held_at(&project.root), host)
            .is_ok_and(|held| held.commit_of(&self.name).is_some());
        let has_moved = !is_held
            && !self.commit.starts_with(&self.name)
            && !read_at(&self.name, &self.in_checkout, project, host)
                .is_ok_and(|(_, bytes)| bytes == self.bytes);
        if has_moved {
            let _ = held::add(
                &held_at(&project.root),
                &Restrictions::of_ref(&self.name, &self.commit),
                host,
            );
        }
        has_moved
    }
}

/// The name under which the commits are held.
pub fn held_at(root: &Path) -> PathBuf {
    root.join("--trust-ref")
}

fn read_at(
    name: &str,
    file: &Path,
    project: &Project,
    host: &Host,
) -> std::result::Result<(String, Vec<u8>), Unreadable> {
    let mut reader = ObjectReader::start(project.top(), host)?;
    let commit = reader.commit_named(name)?;
    Ok((commit.to_string(), reader.file_in(commit, file)?))
}

fn refusal(why: Unreadable, name: &str, file: &Path) -> Error {
    let shown = text::quote(name);
    let fetch = match name.split_once('/') {
        Some(("refs", _)) => format!("git fetch origin {}", text::quote(format!("+{name}:{name}"))),
        Some((remote, branch)) => {
            format!(
                "git fetch {} {}",
                text::quote(remote),
                text::quote(format!("+{branch}:refs/remotes/{name}"))
            )
        }
        None if name.len() >= 40 => format!("git fetch origin {shown}"),
        None => format!("git fetch origin {}", text::quote(format!("{name}:{name}"))),
    };
    let (what, hint) = match why {
        Unreadable::NoGit => (
            "git is not on PATH".to_owned(),
            "install git, outside the project and temp".to_owned(),
        ),
        Unreadable::NoCommit => {
            ("this checkout has no such commit".to_owned(), format!("first run: {fetch}"))
        }
        Unreadable::NoFile => (
            format!("that commit has no {}", file.display()),
            format!(
                "commit the file there, even if it is empty; if it is there already, run: {fetch}"
            ),
        ),
        Unreadable::Damaged => {
            ("an object does not match its id".to_owned(), "clone the repository again".to_owned())
        }
    };
    Error::new(format!("cannot take the policy from {shown}: {what}")).hint(hint)
}
