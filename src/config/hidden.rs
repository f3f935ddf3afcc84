//! Paths whose contents cannot be read, and the variables that a command does not get.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::PathBuf;

use super::layers::Layers;
use super::path_set::PathSet;
use super::{Host, Profile, Project};
use crate::error::{Error, Result};
use crate::rules::paths::is_within;
use crate::rules::{Action, Grant, Source, Sourced};

/// A variable looks secret if a word of its name is one of these, or ends in one of the next.
const SECRET_WORDS: [&str; 9] =
    ["AUTH", "COOKIE", "DSN", "JWT", "KEY", "KEYS", "PASS", "PAT", "WEBHOOK"];
const SECRET_ENDINGS: [&str; 10] = [
    "ACCESSKEY",
    "APIKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETS",
    "TOKEN",
];
const AGENTS: [&str; 4] =
    ["DBUS_SESSION_BUS_ADDRESS", "GPG_AGENT_INFO", "SSH_AGENT_PID", "SSH_ASKPASS"];

/// Resolved, and none within another. Any file may hide, since that only tightens.
pub(super) fn collect(
    layers: &Layers,
    profiles: &[Profile],
    project: &Project,
    host: &Host,
) -> Result<Vec<Sourced<PathBuf>>> {
    let mut listed = Vec::new();
    for layer in &layers.0 {
        for entry in &layer.settings.hide {
            let path = layer.locate_restriction(entry, project, host)?;
            entry.refuse_pattern("hide", &path, host)?;
            listed.push((path, entry.source.clone()));
        }
    }
    for profile in profiles {
        let paths =
            profile.tools.iter().flat_map(|tool| &tool.hide).filter_map(|place| place.locate(host));
        // Each hidden path has a price for what lies beside it, so absent ones are left out.
        listed.extend(
            paths
                .filter(|(path, _)| path.exists())
                .map(|(path, _)| (path, Source::Profile(profile.name.clone()))),
        );
    }
    // Undo keeps copies of other projects' files, and refused lines can hold secrets too.
    let is_private = profiles.iter().any(|profile| profile.is_private);
    if let Some(state) =
        host.state_folder().filter(|at| !listed.is_empty() || is_private && at.exists())
    {
        listed.extend(["undo", "passes"].map(|name| (state.join(name), Source::Own)));
    }
    let resolve = |(path, source): (PathBuf, _)| Sourced {
        value: host.resolve(&path).unwrap_or(path),
        source,
    };
    let all: Vec<_> = listed.into_iter().map(resolve).collect();
    let (paths, mut seen): (PathSet, _) =
        (all.iter().map(|at| &*at.value).collect(), HashSet::new());
    let is_outermost =
        |at: &&Sourced<PathBuf>| !paths.has_above(&at.value) && seen.insert(at.value.clone());
    Ok(all.iter().filter(is_outermost).cloned().collect())
}

/// What is writable has to be readable, so the two cannot overlap. A cache gives way.
pub(super) fn reconcile(
    hidden: &[Sourced<PathBuf>],
    grants: &mut Vec<Grant>,
    profiles: &[Profile],
    host: &Host,
    notes: &mut Vec<String>,
) -> Result<()> {
    let place =
        |grant: &Grant| format!("{} ({})", host.show(&grant.path), host.describe(&grant.source));
    let was_asked_for = |grant: &Grant| {
        let mut named = profiles.iter().filter(|profile| profile.source != Source::Default);
        named.any(|profile| grant.source == Source::Profile(profile.name.clone()))
    };
    let granted: Vec<_> =
        grants.iter().filter(|_| !hidden.is_empty()).map(|at| at.path.clone()).collect();
    let granted: PathSet = granted.iter().map(|path| &**path).collect();
    for entry in hidden {
        let shown = host.show(&entry.value);
        if entry.source == Source::Flag && !entry.value.exists() {
            notes.push(format!("warning: --hide {shown} does not exist"));
        }
        if !granted.overlaps(&entry.value) {
            continue;
        }
        let gives_way = |grant: &mut Grant| {
            matches!(grant.source, Source::Profile(_) | Source::Inherited)
                && is_within(&grant.path, &entry.value)
        };
        let dropped = grants.extract_if(.., gives_way).filter(was_asked_for);
        notes.extend(dropped.map(|grant| format!("skipped {}: it is hidden", place(&grant))));
        for grant in grants.iter() {
            let is_users = grant.source.is_users();
            let (why, hint) = if is_within(&grant.path, &entry.value) {
                let hint = if is_users { "drop that grant" } else { "hide something narrower" };
                (format!("the command needs {}", place(grant)), hint)
            } else if grant.reaches(Action::Write, &entry.value) && !grant.excepts(&entry.value) {
                let hint = if is_users {
                    "narrow that grant, or move the path out of there"
                } else {
                    "move it out of there; `protect` only keeps it from being changed"
                };
                (format!("it lies in {}, which is writable", place(grant)), hint)
            } else {
                continue;
            };
            if entry.source == Source::Own {
                let what = format!("cannot hide {shown}, which holds copies of your files: {why}");
                return Err(Error::new(what)
                    .hint("narrow that grant, or set XDG_STATE_HOME to another place"));
            }
            return Err(entry.error(&format!("cannot hide {shown}: {why}"), host).hint(hint));
        }
    }
    Ok(())
}

pub(super) fn secret_variables(host: &Host) -> Vec<OsString> {
    let looks_secret = |name: &str, value: &str| {
        let is_secret = |word: &str| {
            SECRET_WORDS.contains(&word)
                || SECRET_ENDINGS.iter().any(|ending| word.ends_with(ending))
        };
        let has_login = value.split("://").skip(1).any(|rest| {
            rest.split('/')
                .next()
                .is_some_and(|host| host.contains('@') && !host.starts_with("git@"))
        });
        name.to_uppercase().split(|at: char| !at.is_alphanumeric()).any(is_secret)
            && !name.starts_with("GIT_CONFIG_KEY_")
            || name.ends_with("_PWD")
            || AGENTS.contains(&name)
            || has_login
    };
    let secret = host
        .variables()
        .filter(|(name, value)| looks_secret(&name.to_string_lossy(), &value.to_string_lossy()));
    let mut names: Vec<_> = secret.map(|(name, _)| name.clone()).collect();
    names.sort();
    names
}
