//! A GitHub Actions runner's temp folder. A step may use it as temp, but the runner keeps files there
//! that steer later steps, which may run unfenced.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::{Host, Project};
use crate::rules::paths::{is_below, is_within};
use crate::rules::{Extent, Grant, GrantKind, Pattern, Protection, Source};

const FOLDERS: [&str; 3] = ["_github_home", "_github_workflow", "_runner_file_commands"];
const VARIABLES: [&str; 4] = ["GITHUB_ENV", "GITHUB_EVENT_PATH", "GITHUB_PATH", "GITHUB_STATE"];
/// A step's script is named by a UUID, and so is each tool that an action has unpacked.
const UUID: &str = "????????-????-????-????-????????????";
/// The checkout action keeps the job's token, or an ssh key and its known hosts, in such files.
const CREDENTIALS: [&str; 2] = ["git-credentials-*", "*_known_hosts"];

/// `None` outside a runner, and where the variable names a folder that would open too much.
pub fn temp_folder(project: &Project, host: &Host) -> Option<PathBuf> {
    let folder = host.path_variable("RUNNER_TEMP")?;
    (folder.is_dir() && !host.covers_home(&folder) && !is_within(&project.root, &folder))
        .then_some(folder)
}

/// A file that has a grant of its own, such as `$GITHUB_OUTPUT` or a redirected stdout, stays writable.
pub fn protections(
    temp: &Path,
    command: &[OsString],
    grants: &[Grant],
    project: &Project,
    host: &Host,
) -> Vec<Protection> {
    let is_one_file = |grant: &&Grant| matches!(grant.kind, GrantKind::File | GrantKind::Stream);
    let except: Vec<_> =
        grants.iter().filter(is_one_file).map(|grant| grant.path.clone()).collect();
    let pattern =
        |glob: &str| Pattern { base: temp.to_owned(), glob: glob.to_owned(), only_folders: false };
    let runners = [UUID, &format!("{UUID}.*"), CREDENTIALS[0], CREDENTIALS[1]].map(pattern);
    let entries = temp.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    let present =
        entries.filter(|path| runners.iter().any(|names| names.match_in(path, || false).is_some()));
    let script = match command {
        [_, option, script] if option == "-e" => host.resolve(script.as_ref()).ok(),
        _ => None,
    };
    let named = VARIABLES.iter().filter_map(|name| host.path_variable(name)).chain(script);
    let included = project.git_config(host).files.keys().filter_map(|file| host.resolve(file).ok());
    let folders = FOLDERS.map(|name| temp.join(name));
    let mut files: Vec<_> = present.chain(named).chain(included).collect();
    files.retain(|path| {
        is_below(path, temp)
            && !except.contains(path)
            && !folders.iter().any(|at| is_within(path, at))
    });
    files.sort();
    files.dedup();
    let protect = |path: PathBuf| {
        let except = except.iter().filter(|file| is_below(file, &path)).cloned().collect();
        Protection { except, ..Protection::new(path, Source::Runner) }
    };
    // A background job lives on while later steps' scripts are written.
    let later_scripts = Protection {
        extent: Extent::Matching(pattern(&format!("{UUID}.sh"))),
        ..Protection::new(temp.to_owned(), Source::Runner)
    };
    folders.into_iter().chain(files).map(protect).chain([later_scripts]).collect()
}
