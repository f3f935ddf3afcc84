//! Compares the protected paths and git's config before and after a run.
//!
//! It finds what got past the supervisor, what git checked out, and all changes where there is no
//! supervisor. It only reads.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::config::git::config::{self as git_config, GitConfig};
use crate::config::git::syntax;
use crate::config::settings::saved;
use crate::config::{Policy, on_disk};
use crate::rules::paths::is_within;
use crate::rules::{Action, Extent, Protection, Source, Verdict};
use crate::text;

/// For each protection, so that a huge folder does not hold up every run.
const MOST_FILES: usize = 2000;
const MOST_LINES: usize = 5;

pub struct ProtectedState {
    files: BTreeMap<PathBuf, FileState>,
    configs: BTreeMap<PathBuf, Vec<u8>>,
    /// Each file, key and entry under that key, in the JSON files that an agent has to write.
    commands: BTreeSet<(PathBuf, String, String)>,
}

#[derive(PartialEq)]
enum FileState {
    Folder {
        mode: u32,
    },
    /// For what git may rewrite and then put back.
    Contents {
        mode: u32,
        bytes: Vec<u8>,
    },
    Stamp {
        mode: u32,
        inode: u64,
        size: u64,
        changed: (i64, i64),
    },
}

#[derive(Serialize)]
pub struct ProtectedChange {
    #[serde(serialize_with = "lossy")]
    pub path: PathBuf,
    /// `created`, `changed`, `deleted` or `configured`.
    change: &'static str,
    /// For `configured`: the key that runs a program.
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
}

impl ProtectedChange {
    pub fn of_file(path: &Path) -> Self {
        Self { path: path.to_owned(), change: "changed", key: None }
    }
}

impl ProtectedState {
    pub fn take(policy: &Policy) -> Self {
        Self::with(policy.project.git_config(&policy.host), policy)
    }

    fn with(config: &GitConfig, policy: &Policy) -> Self {
        let mut taken = Self {
            files: BTreeMap::new(),
            configs: BTreeMap::new(),
            commands: commands_of_agents(policy),
        };
        let state = || policy.host.resolve(&policy.host.state_folder()?).ok();
        let mut missing = crate::sys::paths::MissingFolder::default();
        for protection in policy
            .rules
            .protections
            .iter()
            // The runner adds files of its own, and `runner_files` watches those that are there.
            .filter(|found| {
                !matches!(found.extent, Extent::Deletion(_)) && found.source != Source::Runner
            })
        {
            // Runs themselves write to the rest of the state folder.
            let is_state =
                protection.source == Source::Own && state().as_ref() == Some(&protection.path);
            if missing.holds(&protection.path, policy.root()) {
                continue;
            }
            let path = protection.path.clone();
            taken.walk(if is_state { path.join("approvals") } else { path }, protection);
        }
        for (file, bytes) in &config.files {
            if let Ok(traced) = policy.host.trace(file)
                && !matches!(policy.judge(Action::Write, &traced.path), Verdict::Outside)
            {
                taken.configs.insert(traced.path, bytes.clone());
            }
        }
        taken
    }

    pub fn changes(&self, policy: &Policy) -> Vec<ProtectedChange> {
        let now = Self::with(
            &GitConfig::read(&policy.project.root, policy.project.git_as_named(), &policy.host),
            policy,
        );
        let change =
            |path: &PathBuf, change| ProtectedChange { path: path.clone(), change, key: None };
        let is_gone =
            |path: &&PathBuf| !now.files.contains_key(*path) && path.symlink_metadata().is_err();
        let mut changes: Vec<_> =
            self.files.keys().filter(is_gone).map(|path| change(path, "deleted")).collect();
        let is_lfs_hook = |path: &Path| {
            crate::sys::fs::read(path, 4096)
                .is_ok_and(|script| crate::rules::lfs::is_stock_hook(path, &script))
        };
        for (path, state) in &now.files {
            match self.files.get(path) {
                None if is_lfs_hook(path) => {}
                None => changes.push(change(path, "created")),
                Some(before) if before != state => changes.push(change(path, "changed")),
                Some(_) => {}
            }
        }
        for (path, config) in
            now.configs.iter().filter(|(path, config)| self.configs.get(*path) != Some(config))
        {
            let entries = |bytes: &[u8]| syntax::parse(bytes).into_iter().flatten();
            let before: HashSet<_> =
                self.configs.get(path).into_iter().flat_map(|at| entries(at)).collect();
            let new = entries(config).filter(|entry| !before.contains(entry));
            let risky =
                new.filter(|(key, value)| runs_later(key, &value.to_string_lossy(), policy));
            changes.extend(
                risky.map(|(key, _)| ProtectedChange {
                    key: Some(key),
                    ..change(path, "configured")
                }),
            );
        }
        let new: BTreeSet<_> =
            now.commands.difference(&self.commands).map(|(path, key, _)| (path, key)).collect();
        changes.extend(new.into_iter().map(|(path, key)| ProtectedChange {
            key: Some(key.clone()),
            ..change(path, "configured")
        }));
        changes
    }

    fn walk(&mut self, top: PathBuf, protection: &Protection) {
        let (mut pending, is_nested) = (vec![top], matches!(protection.extent, Extent::Nested(_)));
        for _ in 0..MOST_FILES {
            let Some(path) = pending.pop() else { break };
            let Ok(found) = path.symlink_metadata() else { continue };
            let is_submodule = is_nested && path.join("HEAD").is_file();
            if is_submodule {
                self.read_config(path.join("config"));
                pending.extend([path.join("hooks"), path.join("modules")]);
            } else if found.is_dir() {
                let entries = path
                    .read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .take(MOST_FILES)
                    .map(|entry| entry.path());
                pending.extend(entries.filter(|entry| {
                    is_nested || protection.refuses(Action::Write, entry, &on_disk)
                }));
            }
            if protection.refuses(Action::Delete, &path, &on_disk) {
                self.files.insert(path.clone(), FileState::of(&path, &found, protection));
            }
        }
    }

    fn read_config(&mut self, path: PathBuf) {
        if !self.configs.contains_key(&path)
            && let Ok(bytes) = saved::read_bytes(&path)
        {
            self.configs.insert(path, bytes);
        }
    }
}

impl FileState {
    fn of(path: &Path, found: &Metadata, protection: &Protection) -> Self {
        let mode = found.mode();
        if found.is_dir() {
            return Self::Folder { mode };
        }
        let is_small_file = found.is_file() && found.len() <= 16 * 1024;
        match (protection.yields_to.is_some() && is_small_file).then(|| saved::read_bytes(path)) {
            Some(Ok(bytes)) => Self::Contents { mode, bytes },
            _ => Self::Stamp {
                mode,
                inode: found.ino(),
                size: found.len(),
                changed: (found.ctime(), found.ctime_nsec()),
            },
        }
    }
}

fn commands_of_agents(policy: &Policy) -> BTreeSet<(PathBuf, String, String)> {
    const LARGEST: u64 = 64 << 20;
    let mut found = BTreeSet::new();
    for (key, place) in
        policy.profiles.iter().flat_map(|at| &at.tools).flat_map(|tool| &tool.commands_in)
    {
        let Some((file, _)) = place.locate(&policy.host) else { continue };
        let bytes = crate::sys::fs::read_linked(&file, LARGEST).unwrap_or_default();
        let json: serde_json::Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let mut pending = vec![&json];
        while let Some(object) = pending.pop() {
            for (name, value) in object.as_object().into_iter().flatten() {
                let entries = if name == key { value.as_object() } else { None };
                let entries = entries.into_iter().flatten();
                found.extend(
                    entries.map(|(name, entry)| {
                        (file.clone(), key.clone(), format!("{name} {entry}"))
                    }),
                );
                pending.push(value);
            }
        }
    }
    found
}

fn runs_later(key: &str, value: &str, policy: &Policy) -> bool {
    if key != "core.hookspath" {
        return git_config::runs_a_program(key, value);
    }
    // Hooks in the project, as husky keeps them, are files that the user can see and review.
    let top = policy.project.top();
    let folder =
        if value.starts_with('~') { None } else { policy.host.resolve(&top.join(value)).ok() };
    !folder.is_some_and(|folder| {
        folder == Path::new("/dev/null")
            || is_within(&folder, top) && !is_within(&folder, &top.join(".git"))
    })
}

/// One line for each of the first few changes.
pub fn describe(changes: &[ProtectedChange], policy: &Policy) -> Vec<String> {
    let line = |ProtectedChange { path, change, key }: &ProtectedChange| match key {
        Some(key) if !key.contains('.') => {
            format!(
                "warning: {} has a new entry under {key}, which a later run of the agent starts",
                policy.show(path)
            )
        }
        Some(key) => format!(
            "warning: {} now sets {}, which makes git run a program",
            policy.show(path),
            text::shorten(key, 80)
        ),
        None => {
            format!("warning: the protected path {} was {change} during the run", policy.show(path))
        }
    };
    let more = (changes.len() > MOST_LINES)
        .then(|| format!("warning: and {} more such changes", changes.len() - MOST_LINES));
    changes.iter().take(MOST_LINES).map(line).chain(more).collect()
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&path.to_string_lossy())
}
