//! Paths whose contents cannot be read, and the variables that a command does not get.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::layers::{Layers, Rank};
use super::paths::{is_below, is_within};
use super::{Action, Grant, Host, Policy, Profile, Project, Source, Sourced};
use crate::error::Result;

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
            let is_global = matches!(layer.rank, Rank::System | Rank::User);
            let path = if is_global {
                project.root.join(layer.expand(entry, host)?)
            } else {
                layer.locate(entry, host)?
            };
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
    let mut hidden: Vec<Sourced<PathBuf>> = Vec::new();
    for (path, source) in listed {
        let value = host.resolve(&path).unwrap_or(path);
        if !hidden.iter().any(|have| is_within(&value, &have.value)) {
            hidden.retain(|have| !is_within(&have.value, &value));
            hidden.push(Sourced { value, source });
        }
    }
    Ok(hidden)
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
        |grant: &Grant| format!("{} ({})", host.show(&grant.path), grant.source.describe(host));
    let was_asked_for = |grant: &Grant| {
        let mut named = profiles.iter().filter(|profile| profile.source != Source::Default);
        named.any(|profile| grant.source == Source::Profile(profile.name.clone()))
    };
    for entry in hidden {
        let shown = host.show(&entry.value);
        if entry.source == Source::Flag && !entry.value.exists() {
            notes.push(format!("warning: --hide {shown} does not exist"));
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

impl Policy {
    pub fn hiding(&self, path: &Path) -> Option<&Sourced<PathBuf>> {
        self.hidden.iter().find(|hidden| is_within(path, &hidden.value))
    }

    /// The hidden path that a grant of `path` would clash with.
    pub fn hidden_around(&self, path: &Path) -> Option<&Sourced<PathBuf>> {
        self.hiding(path).or_else(|| self.hidden_below(path))
    }

    fn hidden_below(&self, folder: &Path) -> Option<&Sourced<PathBuf>> {
        self.hidden.iter().find(|hidden| is_below(&hidden.value, folder))
    }

    /// On Linux, what is made straight in such a folder during the run cannot be read.
    pub fn leads_to_hidden(&self, folder: &Path) -> bool {
        self.hidden_below(folder).is_some()
    }

    /// Whether `path` cannot be read only because it is new, and beside what is hidden.
    pub fn is_shaded(&self, path: &Path) -> bool {
        let entry = path
            .ancestors()
            .find(|at| at.parent().is_some_and(|above| self.leads_to_hidden(above)));
        let born = entry.and_then(|entry| entry.symlink_metadata().ok()?.created().ok());
        cfg!(target_os = "linux") && born.is_some_and(|born| born > self.resolved_at)
    }
}
