//! What stays readable when a folder around the root is hidden: the grants, toolchains and settings.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::profiles::{Place, setting_in};
use super::{Host, Profile, Project, secrets};
use crate::rules::paths::is_within;
use crate::rules::{Action, Grant, GrantKind, Hidden, HiddenKind, Rules, Source, Sourced};

/// A folder that has one of these beside its `bin` is an installation.
const LIBRARIES: [&str; 4] = ["lib", "lib64", "libexec", "pkg"];

pub(super) fn collect(
    hidden: &[Hidden],
    grants: &[Grant],
    profiles: &[Profile],
    (project, host): (&Project, &Host),
    notes: &mut Vec<String>,
) -> Vec<Sourced<PathBuf>> {
    let is_planted = |link: &PathBuf| grants.iter().any(|grant| grant.holds(link));
    let is_around = |path: &Path| {
        let holding = hidden.iter().filter(|entry| is_within(path, &entry.path));
        let innermost = holding.max_by_key(|entry| entry.path.as_os_str().len());
        innermost.is_some_and(|entry| entry.kind == HiddenKind::Around && entry.path != path)
    };
    // A fenced command must not choose what the next one can read, by a link or by a variable.
    let follow = |path: &Path| {
        let found = host.trace(path).ok().filter(|found| !found.links.iter().any(is_planted))?.path;
        (is_around(&found)
            && !is_within(&project.root, &found)
            && !host.covers_home(&found)
            && found.exists())
        .then_some(found)
    };
    let mut readable: Vec<Sourced<PathBuf>> = Vec::new();
    let mut add = |paths: Vec<PathBuf>, source: &Source| {
        for value in paths {
            if !readable.iter().any(|known| is_within(&value, &known.value)) {
                readable.push(Sourced { value, source: source.clone() });
            }
        }
    };
    for grant in grants {
        let paths = match grant.kind {
            GrantKind::Tree | GrantKind::File => vec![grant.path.clone()],
            GrantKind::Names => entries(grant.path.parent().unwrap_or(&grant.path))
                .filter(|path| grant.reaches(Action::Write, path) && !path.is_symlink())
                .collect(),
            _ => Vec::new(),
        };
        add(paths.into_iter().filter(|path| is_around(path)).collect(), &grant.source);
    }
    for profile in profiles {
        for tool in &profile.tools {
            let find = |place: &Place| follow(&place.locate(host)?.0);
            let settings =
                tool.settings.iter().filter_map(find).filter(|file| !secrets::holds_secret(file));
            let above = project
                .root
                .ancestors()
                .skip(1)
                .flat_map(|folder| tool.settings_above.iter().map(|name| folder.join(name)));
            let above = above.filter(|file| file.is_file()).filter_map(|file| follow(&file));
            add(
                tool.readable.iter().filter_map(find).chain(settings).chain(above).collect(),
                &Source::Profile(profile.name.clone()),
            );
        }
    }
    let on_path = std::env::split_paths(host.variable("PATH").unwrap_or_default())
        .filter(|folder| folder.is_absolute());
    for folder in on_path
        .filter_map(|folder| follow(&folder))
        .filter(|folder| !grants.iter().any(|grant| grant.holds(&folder.join("file"))))
    {
        // Installers such as pipx put only a link there.
        let linked =
            entries(&folder).filter(|entry| entry.is_symlink()).filter_map(|link| follow(&link));
        let programs: Vec<_> = linked
            .filter(|file| {
                file.metadata().is_ok_and(|at| at.is_file() && at.permissions().mode() & 0o100 != 0)
            })
            .collect();
        let mut places = installation_of(&folder, host);
        places.extend(programs.iter().flat_map(|program| package_of(program, host)));
        add(places.iter().filter_map(|place| follow(place)).collect(), &Source::Path);
    }
    // Any command can edit the repository's config, so what that names is not followed.
    let git = project.git_config(host);
    add(git.users_files.iter().filter_map(|file| follow(file)).collect(), &Source::GitConfig);
    // git needs these. A private profile has hidden each one that holds a token.
    let mut configs = git.users_files.iter().filter(|file| git.files.contains_key(*file));
    if let Some(file) = configs.find(|file| follow(file).is_some() && secrets::holds_secret(file)) {
        notes.push(format!(
            "warning: {} seems to hold a token, and stays readable because git needs it; the untrusted profile hides it",
            host.show(file)
        ));
    }
    let state = host.state_folder().into_iter().flat_map(|state| {
        ["approvals", "held", "hosts", "plugins", "secrets"].map(|name| state.join(name))
    });
    let binaries = std::env::current_exe()
        .into_iter()
        .flat_map(|own| ["fenced", "fenced-shell"].map(|name| own.with_file_name(name)));
    let own =
        host.config_folder().into_iter().chain(state).chain(binaries).chain(host.system_files());
    add(own.filter_map(|path| follow(&path)).collect(), &Source::Own);
    readable
}

/// A folder of programs, with the libraries that they load.
fn installation_of(programs: &Path, host: &Host) -> Vec<PathBuf> {
    let prefix =
        programs.parent().filter(|prefix| programs.ends_with("bin") && !host.covers_home(prefix));
    let Some(prefix) = prefix else { return vec![programs.to_owned()] };
    let libraries: Vec<_> =
        LIBRARIES.iter().map(|name| prefix.join(name)).filter(|at| at.is_dir()).collect();
    // These hold other things besides: every tool's data, or a project's secrets.
    let is_mixed = prefix.ends_with(".local")
        || [".git", ".env"].iter().any(|name| prefix.join(name).exists());
    if libraries.is_empty() || is_mixed {
        return libraries.into_iter().chain([programs.to_owned()]).collect();
    }
    vec![prefix.to_owned()]
}

/// What a program that is not itself on PATH needs.
fn package_of(program: &Path, host: &Host) -> Vec<PathBuf> {
    let modules = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
    match (modules, program.parent()) {
        (Some(modules), _) => vec![modules.to_owned()],
        (_, Some(folder)) if folder.ends_with("bin") => installation_of(folder, host),
        _ => vec![program.to_owned()],
    }
}

/// A safeguard in hidden settings, such as npm's `ignore-scripts`, goes on applying as a variable.
pub(super) fn carried(
    hidden: &[Hidden],
    readable: &[Sourced<PathBuf>],
    profiles: &[Profile],
    host: &Host,
) -> Vec<Sourced<(String, OsString)>> {
    if hidden.is_empty() {
        return Vec::new();
    }
    let rules = Rules { hidden: hidden.to_vec(), readable: readable.to_vec(), ..Rules::default() };
    let mut variables = Vec::new();
    for profile in profiles {
        for safeguard in profile
            .tools
            .iter()
            .flat_map(|tool| &tool.safeguards)
            .filter(|at| host.variable(&at.variable).is_none())
        {
            let file = safeguard.file.locate(host).and_then(|(file, _)| host.resolve(&file).ok());
            let set = file
                .filter(|file| rules.hiding(file).is_some())
                .and_then(|file| setting_in(&file, &safeguard.key));
            let value = set
                .filter(|set| *set == safeguard.value)
                .map(|set| (safeguard.variable.clone(), set.into()));
            variables.extend(
                value.map(|value| Sourced { value, source: Source::Profile(profile.name.clone()) }),
            );
        }
    }
    variables
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
