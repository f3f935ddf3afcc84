//! Tells what looks secret: variables, lines of settings, and a project's own files.

use std::cell::LazyCell;
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::admission::{Admission, Consequence};
use super::git::ignored::IgnoreLists;
use super::git::objects;
use super::layers::Layers;
use super::settings::saved;
use super::widening::Widening;
use super::{Disposable, Host, Project};
use crate::error::Result;
use crate::rules::{Source, Sourced};

/// A name looks secret if one of its words is one of these, or ends in one of the next.
const SECRET_WORDS: &str = "AUTH AUTHORIZATION COOKIE DSN JWT KEY KEYS PASS PAT WEBHOOK";
const SECRET_ENDINGS: &str =
    "ACCESSKEY APIKEY CREDENTIAL CREDENTIALS PASSPHRASE PASSWD PASSWORD SECRET SECRETS TOKEN";
const AGENTS: [&str; 4] =
    ["DBUS_SESSION_BUS_ADDRESS", "GPG_AGENT_INFO", "SSH_AGENT_PID", "SSH_ASKPASS"];

const VARIABLE_FILES: [&str; 5] = [".env", ".envrc", ".dev.vars", ".tfvars", ".tfvars.json"];
const KEY_FILES: &str = ".jks .key .keystore .p12 .p8 .pem .pfx .tfstate .tfstate.backup .netrc .pypirc id_ecdsa id_ed25519 id_rsa";
const SECRET_STARTS: [&str; 5] =
    ["credential", "secret", ".secret", "service-account", "service_account"];
const TEMPLATES: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];
/// Other people's code, whose certificates and fixtures have to stay readable.
const DEPENDENCIES: [&str; 7] =
    [".git", ".pixi", "Pods", "bower_components", "node_modules", "site-packages", "vendor"];
const MOST_SEARCHED: usize = 100_000;

/// The variables that a command with a private profile does not get.
pub(super) fn dropped_variables(
    layers: &Layers,
    private: Option<Source>,
    host: &Host,
    admission: &mut Admission,
) -> Result<Vec<Sourced<OsString>>> {
    let mut kept = Vec::new();
    for (layer, entry) in layers.granting("keep_env", |at| &at.keep_env, admission) {
        let name = &entry.value;
        if name.is_empty() || name.contains(['=', '$', '*', ' ']) {
            // The text is left out, since it may be the token itself.
            let error = entry.error("`keep_env` takes the name of a variable", host);
            return Err(error.hint("write NPM_TOKEN, with no `$`, `*` or value"));
        }
        let consequence = Consequence::Widens(Widening::Variable(name.clone()));
        if admission.admits(layer.rank, "keep_env", entry, consequence) {
            kept.push(&**name);
        }
    }
    let Some(source) = private else { return Ok(Vec::new()) };
    let is_dropped = |name: &str, value: &str| {
        let is_secret = is_secret_name(name) && !name.starts_with("GIT_CONFIG_KEY_")
            || name.ends_with("_PWD")
            || AGENTS.contains(&name);
        (is_secret || has_login(value) || has_password(value)) && !kept.contains(&name)
    };
    let dropped = host
        .variables()
        .filter(|(name, value)| is_dropped(&name.to_string_lossy(), &value.to_string_lossy()));
    let mut names: Vec<_> = dropped.map(|(name, _)| name.clone()).collect();
    names.sort();
    Ok(names.into_iter().map(|value| Sourced { value, source: source.clone() }).collect())
}

fn is_secret_name(name: &str) -> bool {
    name.to_uppercase().split(|at: char| !at.is_alphabetic()).any(|word| {
        SECRET_WORDS.split(' ').any(|secret| secret == word)
            || SECRET_ENDINGS.split(' ').any(|ending| word.ends_with(ending))
    })
}

/// Whether a URL in the text has a user or a token before its host.
fn has_login(text: &str) -> bool {
    let mut logins = text.split("://").skip(1).filter_map(|rest| Some(rest.split_once('@')?.0));
    // A password may hold a slash, and a port is no password.
    logins.any(|login| match login.split_once('/') {
        None => login != "git",
        Some((start, _)) => {
            start.split_once(':').is_some_and(|(_, rest)| rest.parse::<u16>().is_err())
        }
    })
}

/// As in a database's connection string.
fn has_password(value: &str) -> bool {
    ["password=", "accountkey="].iter().any(|key| value.to_lowercase().contains(key))
}

/// Whether a file of settings may hold a token. One that cannot be read may.
pub(super) fn holds_secret(file: &Path) -> bool {
    let is_secret = |line: &str| {
        let is_literal = |value: &str| !value.trim_matches([' ', '"', '\'']).starts_with('$');
        let mut pairs =
            line.match_indices(['=', ':']).map(|(at, _)| (&line[..at], &line[at + 1..]));
        let key_of = |before: &'_ str| {
            before
                .trim_end()
                .rsplit([' ', ':', '/'])
                .next()
                .is_some_and(|key| is_secret_name(key) && !key.contains("provider"))
        };
        has_login(line) || pairs.any(|(before, value)| key_of(before) && is_literal(value))
    };
    saved::read(file).map_or(true, |text| text.is_some_and(|text| text.lines().any(is_secret)))
}

/// Whether a file of this name usually holds secrets.
pub fn is_secret_file(name: &str) -> bool {
    is_variable_file(name)
        || is_key_file(name)
        || SECRET_STARTS.iter().any(|start| name.starts_with(start))
}

fn is_variable_file(name: &str) -> bool {
    // Editors mark their copies like this.
    let name = name.trim_matches(['#', '~']);
    (name.strip_prefix(".env").is_some_and(|rest| rest.starts_with(['.', '-', '_']))
        || VARIABLE_FILES.iter().any(|end| name.ends_with(end)))
        && !name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))
}

fn is_key_file(name: &str) -> bool {
    KEY_FILES.split(' ').any(|end| name.ends_with(end))
}

/// The files in the checkout that look secret and that git ignores.
///
/// A command can edit `.gitignore` and the index for the next run. So a file such as `.env` counts
/// whatever they say, unless git has exactly its content.
pub(super) fn in_project(project: &Project, host: &Host, notes: &mut Vec<String>) -> Vec<PathBuf> {
    let index = LazyCell::new(|| {
        objects::tracked(
            &project.git().map(|git| objects::read(&git.own.join("index"))).unwrap_or_default(),
        )
    });
    let tracked = |path: &Path| index.get(path.strip_prefix(project.top()).ok()?);
    let is_committed = |path: &Path| {
        tracked(path).is_some_and(|entry| {
            saved::read_bytes(path)
                .is_ok_and(|bytes| objects::blob_id(&bytes, entry.id.kind()) == Some(entry.id))
        })
    };
    let lists = project.git_config(host).ignore_lists(project.top(), project.git(), host);
    let mut ignored = IgnoreLists::new(project.top(), &lists, |list: &Path| {
        saved::read_bytes(list).unwrap_or_default()
    });
    let (mut found, mut pending, mut searched) =
        (Vec::new(), VecDeque::from([project.root.clone()]), 0);
    // `readable` may open the rest of the checkout. The root comes first, in case the search stops.
    let mut rest = Some(project.top().to_owned()).filter(|top| *top != project.root);
    while let Some(folder) = pending.pop_front().or_else(|| rest.take()) {
        let entries = match folder.read_dir() {
            // The command could open it again.
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                found.push(folder);
                continue;
            }
            entries => entries.into_iter().flatten().flatten(),
        };
        for (entry, kind) in
            entries.filter_map(|entry| entry.file_type().ok().map(|kind| (entry, kind)))
        {
            searched += 1;
            if searched > MOST_SEARCHED {
                let at = host.show(&folder);
                notes.push(format!("warning: the search for secrets stopped at {at}, after 100,000 entries; list deeper ones under `hide`"));
                return found;
            }
            let (path, spelled) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
            let name = spelled.to_lowercase();
            let is_secret = match kind {
                _ if kind.is_symlink() => {
                    is_variable_file(&name)
                        && path.canonicalize().is_ok_and(|file| {
                            file.is_file()
                                && file.starts_with(project.top())
                                && !is_committed(&file)
                        })
                }
                _ if kind.is_file() && is_variable_file(&name) => !is_committed(&path),
                _ if name == ".npmrc" => !is_committed(&path) && holds_secret(&path),
                _ if kind.is_file() && is_key_file(&name) => {
                    ignored.has(&path, false) && tracked(&path).is_none()
                }
                // Generated code in an ignored folder has such names too.
                _ if SECRET_STARTS.iter().any(|start| name.starts_with(start)) => {
                    ignored.has(&path, kind.is_dir())
                        && !ignored.has(&folder, true)
                        && tracked(&path).is_none()
                }
                _ => false,
            };
            // People leave copies of secrets in a scratch folder, and Terraform keeps its state.
            let is_generated = || {
                Disposable::folder_named(&name) == Disposable::Yes
                    && !["tmp", "temp", ".terraform"].contains(&&*name)
            };
            if is_secret {
                found.push(path);
            } else if kind.is_dir()
                && path != project.root
                && !DEPENDENCIES.contains(&&*spelled)
                && !is_generated()
            {
                pending.push_back(path);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_hold_a_secret_only_if_it_is_written_out() {
        for (text, expected) in [
            ("registry=https://mirror.example.com/npm/\nsave-exact=true", false),
            ("//mirror.example.com/:_authToken=${NPM_TOKEN}", false),
            ("//mirror.example.com/:_authToken=made-up", true),
            ("[global]\r\nindex-url = https://me:made-up@mirror.example.com/simple\r\n", true),
            ("[registries.own]\ntoken = \"made-up\"", true),
            ("registry = { token = \"made-up\" }", true),
            ("# token = \"made-up\"", true),
            ("password: made-up", true),
            ("global-credential-providers = [\"cargo:token\"]", false),
            ("extraHeader = Authorization: Bearer made-up", true),
            ("\u{feff}[build]\njobs = 2", false),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, text).unwrap();
            assert_eq!(holds_secret(file.path()), expected, "{text}");
        }
    }
}
