//! What `fenced-shell` makes of its arguments and environment.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::unistd::{AccessFlags, access};

use crate::config::{AGENTS_MARKS, Host, Needs, Policy, SHELLS};
use crate::error::{Error, Result};
use crate::sys::os;

pub const NAME: &str = "fenced-shell";
pub const CLAUDES_PREFIX: &str = "CLAUDE_CODE_SHELL_PREFIX";

const ROOT_VARIABLES: [&str; 5] = [
    "FENCED_ROOT",
    "CLAUDE_PROJECT_DIR",
    "GEMINI_PROJECT_DIR",
    "GITHUB_WORKSPACE",
    "CI_PROJECT_DIR",
];

/// The real shell and its arguments. None of them is ever an option of fenced's.
pub fn command(words: &[OsString], host: &Host) -> Vec<OsString> {
    let is_login = words.first().is_some_and(|own| own.as_bytes().starts_with(b"-"));
    let arguments = words.get(1..).unwrap_or_default();
    let (shell, options): (_, &[&str]) = match arguments {
        [line] if is_line(line, host) => (real_shell(host, &["bash", "zsh"]), &["-c"]),
        // As GitHub runs a step by default.
        [script] if host.variable("GITHUB_ACTIONS").is_some() && Path::new(script).is_file() => {
            (real_shell(host, &["bash"]), &["-e"])
        }
        _ => (real_shell(host, &[]), if is_login { &["-l"] } else { &[] }),
    };
    [shell.into()]
        .into_iter()
        .chain(options.iter().map(Into::into))
        .chain(arguments.to_vec())
        .collect()
}

/// The root, unless whoever started this shell is to choose it by the working directory.
pub fn pinned_root(host: &Host) -> Result<Option<PathBuf>> {
    let named = named_root(host)?;
    if named.is_some() || AGENTS_MARKS.iter().all(|mark| host.variable(mark).is_none()) {
        return Ok(named);
    }
    let unknown =
        || Error::new("cannot tell which folder the agent was started in").hint("set FENCED_ROOT");
    agents_folder(host).map(Some).ok_or_else(unknown)
}

pub fn named_root(host: &Host) -> Result<Option<PathBuf>> {
    match ROOT_VARIABLES.iter().find_map(|name| Some((name, Path::new(host.variable(name)?)))) {
        Some((name, root)) if root.is_relative() => {
            let error = Error::new(format!("{name} is not an absolute path, so it pins nothing"));
            Err(error.hint("set it to the project's full path"))
        }
        named => Ok(named.map(|(_, root)| root.to_owned())),
    }
}

fn agents_folder(host: &Host) -> Option<PathBuf> {
    let named = host.variable("CLAUDE_PID").and_then(|pid| pid.to_str()?.parse().ok());
    let ancestors = os::ancestors();
    let is_go_between =
        |name: &OsString| SHELLS.iter().chain(&[NAME, "fenced"]).any(|own| name == own);
    let by_name = || ancestors.iter().find(|process| !is_go_between(&process.name));
    let agent =
        ancestors.iter().find(|process| Some(process.pid.as_raw()) == named).or_else(by_name)?;
    os::working_dir_of(agent.pid)
}

/// A prefix gets the whole line as one argument, where a shell would get a script.
fn is_line(word: &OsStr, host: &Host) -> bool {
    let is_prefix = host.variable(CLAUDES_PREFIX).is_some();
    let is_program = || !word.as_bytes().contains(&b'/') || access(word, AccessFlags::X_OK).is_ok();
    let is_option = word.as_bytes().starts_with(b"-") && !word.as_bytes().contains(&b' ');
    !is_option && (!Path::new(word).is_file() || is_prefix && is_program())
}

/// The user's shell, if it is one of `dialects` or there are none.
fn real_shell(host: &Host, dialects: &[&str]) -> PathBuf {
    if let Some(chosen) = host.variable("FENCED_SHELL").filter(|shell| !is_ours(shell.as_ref())) {
        return chosen.into();
    }
    let claudes = if dialects.len() > 1 { host.variable("CLAUDE_CODE_SHELL") } else { None };
    let named = claudes.into_iter().chain(host.variable("SHELL")).map(PathBuf::from);
    let accounts = std::iter::once_with(Host::login_shell).flatten();
    let usual = ["/bin/bash", "/usr/bin/bash", "/bin/zsh"].map(PathBuf::from);
    let is_fit = |shell: &PathBuf| {
        let name = shell.file_name().unwrap_or_default().to_string_lossy();
        (dialects.is_empty() || dialects.iter().any(|dialect| name.contains(dialect)))
            && !["nologin", "false"].contains(&&*name)
            && !is_ours(shell)
            && shell.is_file()
    };
    named.chain(accounts).chain(usual).find(is_fit).unwrap_or_else(|| "/bin/sh".into())
}

/// Also under another name, as Claude Code's own shell variable needs.
fn is_ours(shell: &Path) -> bool {
    shell.ends_with(NAME) || shell.canonicalize().is_ok_and(|real| real.ends_with(NAME))
}

/// The part of a shell's arguments that a person would know the command by.
pub fn title(command: &[OsString]) -> Option<Vec<OsString>> {
    let [_, .., line] = command else { return None };
    let line = line.to_str()?;
    // Claude Code puts pages of set-up around what the model wrote.
    let is_claudes = line.starts_with("source ") || line.contains(" && pwd -P >| ");
    let (_, rest) = line.split_once("&& eval ")?;
    let written = shlex::Shlex::new(rest).next();
    is_claudes.then_some(vec!["/bin/sh".into(), "-c".into(), written?.into()])
}

/// Each command has a Landlock domain of its own, which hides the others' descriptors from it.
pub fn note_on_peers(command: &[OsString], policy: &Policy) -> Option<&'static str> {
    let name = policy.rules.peer_name.as_deref()?;
    let looks =
        Needs::of(command, Default::default()).runs_any(&["lsof", "fuser", "ss", "netstat"]);
    (looks && os::has_process_named(name)).then_some(
        "lsof, fuser and ss cannot look into an earlier command's processes; `fenced jobs` lists those with their ports, and `fenced jobs --stop ID` ends one",
    )
}
