//! Finds the script and the package behind a process, from what package managers tell their scripts.

use std::path::{Path, PathBuf};

use nix::unistd::Pid;
use serde::Serialize;

use crate::config::settings::saved;
use crate::sys::os;

/// The first operand of one of these is a script.
const INTERPRETERS: [&str; 11] =
    ["bash", "bun", "dash", "deno", "node", "perl", "php", "python", "ruby", "sh", "zsh"];
/// pip and uv have a package built by a Python that is given one of these, and run in its source folder.
const PYTHON_BUILDS: [&str; 5] = [
    "_in_process.py",
    "setup.py",
    "backend.build_",
    "backend.get_requires",
    "prepare_metadata_for",
];
const LONGEST_NAME: usize = 214;

#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Author {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub package: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cwd: Option<String>,
}

struct PackageScript {
    package: String,
    /// Stands for the script where no file of it is known.
    step: String,
    /// A dependency's, as opposed to a script that the user asked for.
    is_install: bool,
}

impl Author {
    pub fn of(pid: i32) -> Self {
        let lineage = os::lineage(pid);
        let scripts: Vec<_> = lineage.iter().filter_map(|&pid| package_script(pid)).collect();
        // An install script can give its children any variables, but its own came from the package manager.
        let of_package = scripts.iter().rfind(|script| script.is_install).or(scripts.first());
        let is_inside = |pid: &&i32| of_package.is_none() || package_script(**pid).is_some();
        let file = lineage.iter().take_while(is_inside).find_map(|&pid| script_of(pid));
        Self {
            script: file.or(of_package.map(|script| script.step.clone())),
            package: of_package.map(|script| script.package.clone()),
            cwd: working_dir_of(pid).map(|folder| folder.to_string_lossy().into_owned()),
        }
    }
}

fn working_dir_of(pid: i32) -> Option<PathBuf> {
    os::working_dir_of(Pid::from_raw(pid))
}

/// Only the name of a file is taken, since any other argument may be a secret.
fn script_of(pid: i32) -> Option<String> {
    let words = os::arguments(pid);
    let program = Path::new(words.first()?).file_name()?.to_str()?;
    let is_interpreter = INTERPRETERS
        .contains(&program.trim_end_matches(|at: char| at.is_ascii_digit() || at == '.'));
    let operand = words[1..]
        .iter()
        .take_while(|word| !["-c", "-e", "-m"].contains(&&***word))
        .find(|word| !word.starts_with('-'))?;
    let is_script = is_interpreter
        && !operand.ends_with(PYTHON_BUILDS[0])
        && working_dir_of(pid)?.join(operand).is_file();
    is_script.then(|| operand.clone())
}

fn package_script(pid: i32) -> Option<PackageScript> {
    let (variables, words) = (os::variables_of(pid), os::arguments(pid));
    let variable =
        |name: &str| variables.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix('='));
    let folder = working_dir_of(pid).unwrap_or_default();
    let is_python_build = words.first()?.contains("python")
        && words[1..].iter().any(|word| PYTHON_BUILDS.iter().any(|mark| word.contains(mark)));
    let (package, step, is_install) = if is_python_build {
        let step = if folder.join("setup.py").is_file() { "setup.py" } else { "pyproject.toml" };
        (python_package_in(&folder)?, step, true)
    } else if variable("OUT_DIR").is_some() && variable("NUM_JOBS").is_some() {
        (variable("CARGO_PKG_NAME")?.to_owned(), "build.rs", true)
    } else {
        let event = variable("npm_lifecycle_event")?;
        let is_dependency =
            folder.iter().any(|name| name == "node_modules") || event.ends_with("install");
        (variable("npm_package_name")?.to_owned(), event, is_dependency)
    };
    let is_name = |text: &str| {
        text.len() <= LONGEST_NAME
            && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"@/._-:~".contains(&byte))
    };
    (is_name(&package) && is_name(step)).then(|| PackageScript {
        package,
        step: step.to_owned(),
        is_install,
    })
}

fn python_package_in(folder: &Path) -> Option<String> {
    let text = |name| saved::read(&folder.join(name)).ok().flatten();
    let of_archive = text("PKG-INFO").and_then(|text| {
        Some(text.lines().find_map(|line| line.strip_prefix("Name: "))?.trim().to_owned())
    });
    let declared = || {
        Some(
            text("pyproject.toml")?
                .parse::<toml::Table>()
                .ok()?
                .get("project")?
                .get("name")?
                .as_str()?
                .to_owned(),
        )
    };
    of_archive.or_else(declared).or_else(|| Some(folder.file_name()?.to_str()?.to_owned()))
}
