//! Finds a project's own secret files, for `strict`.

use std::cell::LazyCell;
use std::collections::{HashSet, VecDeque};
use std::fs::Metadata;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::redact::holds_secret;
use super::remembered;
use crate::config::git::ignored::IgnoreLists;
use crate::config::git::objects;
use crate::config::settings::saved;
use crate::config::{Disposable, Host, Project};

const VARIABLE_FILES: [&str; 5] = [".env", ".envrc", ".dev.vars", ".tfvars", ".tfvars.json"];
const KEY_FILES: &str = ".jks .key .keystore .p12 .p8 .pem .pfx .tfstate .tfstate.backup .git-credentials .my.cnf .netrc .pgpass .pypirc id_ecdsa id_ed25519 id_rsa";
const SECRET_STARTS: [&str; 5] =
    ["credential", "secret", ".secret", "service-account", "service_account"];
const COPY_ENDINGS: [&str; 7] = [" copy", ".backup", ".bak", ".local", ".old", ".orig", ".save"];
const TEMPLATES: [&str; 5] = ["defaults", "dist", "example", "sample", "template"];
/// Other people's code, whose certificates and fixtures have to stay readable.
const DEPENDENCIES: [&str; 7] =
    [".git", ".pixi", "Pods", "bower_components", "node_modules", "site-packages", "vendor"];
const MOST_SEARCHED: usize = 100_000;

/// Whether a file of this name usually holds secrets.
pub fn is_secret_file(name: &str) -> bool {
    is_variable_file(name)
        || is_key_file(name)
        || SECRET_STARTS.iter().any(|start| name.starts_with(start))
}

fn is_variable_file(name: &str) -> bool {
    let name = original_of(name);
    (name.strip_prefix(".env").is_some_and(|rest| rest.starts_with(['.', '-', '_']))
        || VARIABLE_FILES.iter().any(|end| name.ends_with(end)))
        && !name.split(['.', '-', '_']).any(|word| TEMPLATES.contains(&word))
}

/// The name without the marks that editors and people give a copy.
fn original_of(name: &str) -> &str {
    let name = name.trim_matches(['#', '~']);
    COPY_ENDINGS.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(name)
}

/// A command can plant a link, and must not have a later run hide the system's files or a program.
fn is_users_data(file: &Path) -> bool {
    let is_own = |found: &Metadata| found.uid() == nix::unistd::geteuid().as_raw();
    let is_systems = ["/etc", "/usr", "/lib", "/proc"].iter().any(|top| file.starts_with(top));
    !is_systems && file.metadata().is_ok_and(|found| found.is_file() && is_own(&found))
}

fn is_key_file(name: &str) -> bool {
    KEY_FILES.split(' ').any(|end| name.ends_with(end))
}

/// The files in the checkout that look secret and that git ignores.
///
/// A command can edit `.gitignore` and the index for the next run. So a file such as `.env` counts
/// whatever they say, unless git has exactly its content, and so does what an earlier run has found.
/// `settings` are the names of files that count if they hold a token.
pub fn in_project(
    project: &Project,
    settings: &[&Path],
    host: &Host,
    notes: &mut Vec<String>,
) -> Vec<PathBuf> {
    let index = LazyCell::new(|| {
        objects::tracked(
            &project.git().map(|git| objects::read(&git.own.join("index"))).unwrap_or_default(),
        )
    });
    let tracked = |path: &Path| index.get(path.strip_prefix(project.top()).ok()?);
    let tracked_folders = LazyCell::new(|| {
        index.keys().flat_map(|file| file.ancestors().skip(1)).collect::<HashSet<&Path>>()
    });
    let is_committed = |path: &Path| {
        tracked(path).is_some_and(|entry| {
            let Ok(bytes) = saved::read_bytes(path) else { return false };
            // git may store a file with other line endings than it checks out.
            let with_lf = String::from_utf8_lossy(&bytes).replace("\r\n", "\n");
            let is_stored = |bytes| objects::blob_id(bytes, entry.id.kind()) == Some(entry.id);
            is_stored(&bytes) || is_stored(with_lf.as_bytes())
        })
    };
    let lists = project.git_config(host).ignore_lists(project.top(), project.git(), host);
    let mut ignored = IgnoreLists::new(project.top(), &lists, |list: &Path| {
        saved::read_bytes(list).unwrap_or_default()
    });
    let (mut found, mut pending, mut searched) =
        (remembered::read(&project.root, host), VecDeque::from([project.root.clone()]), 0);
    found.retain(|path| path.starts_with(project.top()) && path.exists() && !is_committed(path));
    // A file of settings is hidden only for as long as it holds a token.
    found.retain(|path| !settings.iter().any(|name| path.ends_with(name)) || holds_secret(path));
    let earlier: HashSet<_> = found.iter().cloned().collect();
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
                        && path
                            .canonicalize()
                            .is_ok_and(|file| is_users_data(&file) && !is_committed(&file))
                }
                _ if kind.is_file() && is_variable_file(&name) => !is_committed(&path),
                _ if settings
                    .iter()
                    .any(|name| folder.join(original_of(&spelled)).ends_with(name)) =>
                {
                    !is_committed(&path) && holds_secret(&path)
                }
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
            // A package can be called `build`. Nobody commits `node_modules` for its secrets.
            let is_source = || {
                name != "node_modules"
                    && name != ".git"
                    && path
                        .strip_prefix(project.top())
                        .is_ok_and(|own| tracked_folders.contains(own))
            };
            if earlier.contains(&path) {
                continue;
            } else if is_secret {
                found.push(path);
            } else if kind.is_dir()
                && path != project.root
                && (!DEPENDENCIES.contains(&&*spelled) && !is_generated() || is_source())
            {
                pending.push_back(path);
            }
        }
    }
    notes.extend(found.iter().filter(|path| is_in_git(path, project)).take(3).map(|path| {
        format!("warning: {} is hidden, but git has a readable copy of it, in a stash or an earlier commit", host.show(path))
    }));
    found
}

fn is_in_git(file: &Path, project: &Project) -> bool {
    let (Some(git), Ok(bytes)) = (project.git(), saved::read_bytes(file)) else { return false };
    let store = git.common.join("objects");
    let ids: Vec<_> = [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256]
        .into_iter()
        .filter_map(|kind| objects::blob_id(&bytes, kind))
        .collect();
    // Searching the packs would slow every start, and a stash stays loose for weeks.
    !bytes.is_empty() && ids.iter().any(|id| objects::loose_path(&store, id).exists())
}
