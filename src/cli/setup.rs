//! `fenced setup`.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::args::SetupArgs;
use super::print;
use crate::agent::wiring::{self, AgentSettings};
use crate::agent::{Agent, checks, json_edit, shell};
use crate::config::settings::expand::expand;
use crate::config::settings::saved;
use crate::config::{Adviser, Host, Policy, Request, lies_in_temp};
use crate::error::{Context, Error, Result};
use crate::rules::paths::is_within;
use crate::sys::paths::looks_like_file;
use crate::text;

const BYTE_ORDER_MARK: &str = "\u{feff}";
const FOR_CLAUDE: &str = "Start Claude Code anew. Its commands, shell-form hooks and MCP servers then run fenced, \
and its file tools are checked by the guard. No hook sees a file that you name with @, so `hide` does not cover that. \
`fenced doctor` shows whether all of it fires.\n";
const FOR_CODEX: &str = "Codex has no shell prefix, so the hook rewrites each command instead. Codex skips the hook \
until you approve it under /hooks, and input to a running command never passes it. \
It reads and searches through its shell, but no hook of fenced's sees `view_image`, so `hide` does not cover that. \
For cards and undo, start Codex with `--sandbox danger-full-access`. \
To fence all of it: fenced codex --sandbox danger-full-access\n";

pub fn run(args: &SetupArgs, request: &Request, host: Host) -> Result<i32> {
    let name = args.agent.name();
    let Some(file) = wiring::users_file(args.agent, &host) else {
        let error = Error::new(format!("fenced cannot wire {name} so that each command is fenced"));
        return Err(error.hint(format!("fence all of it: fenced {name}")));
    };
    host.require_unfenced("change an agent's settings")?;
    let shown = host.show(&file);
    let mut settings = AgentSettings::read(&file)?;
    let earlier = settings.json.clone();
    // People keep these among their dotfiles, behind a link.
    let real = host.resolve(&file).context(format_args!("cannot resolve {shown}"))?;
    let mut closed = String::new();
    if args.remove {
        settings.unwire();
    } else {
        let fenced = std::env::current_exe().context("cannot find the fenced binary")?;
        let shell = fenced.with_file_name(shell::NAME);
        check_lasting(&fenced, &shell, request, &host)?;
        let policy = Policy::resolve(request, &[], Host::current()?).ok();
        let files = policy
            .as_ref()
            .map_or(vec![file.clone()], |policy| checks::settings_files(args.agent, policy));
        let files: Vec<_> =
            files.iter().filter_map(|file| AgentSettings::read(file).ok()).collect();
        if let Some(why) = wiring::sandbox_conflict(args.agent, &files, &host) {
            return Err(Error::new(why)
                .hint("switch that off, since fenced takes its place, and run this again"));
        }
        closed = closed_folders(&files, policy.as_ref(), &host);
        settings.wire(args.agent, &fenced.to_string_lossy(), &shell.to_string_lossy())?;
    }
    if settings.json == earlier {
        let state = if args.remove { "has nothing of fenced's" } else { "is set up already" };
        return print(&format!("{shown} {state}.\n{closed}")).map(|()| 0);
    }
    let step = format!("cannot write {shown}");
    let (json, old) = (
        settings.json.clone().into(),
        if settings.text.trim().is_empty() { "{}\n" } else { &settings.text },
    );
    let text = json_edit::rewrite(old, &json).unwrap_or_else(|| format!("{json:#}\n"));
    let had_mark =
        saved::read_bytes(&real).is_ok_and(|bytes| bytes.starts_with(BYTE_ORDER_MARK.as_bytes()));
    let bytes = [if had_mark { BYTE_ORDER_MARK } else { "" }, &text].concat();
    if !args.dry_run {
        std::fs::create_dir_all(real.parent().unwrap_or(&real)).context(&step)?;
        crate::sys::fs::replace(&real, bytes.as_bytes(), 0o666).context(&step)?;
    }
    let diff = similar::TextDiff::from_lines(&settings.text, &text)
        .unified_diff()
        .header(&shown, &shown)
        .to_string();
    let advice = match args.agent {
        _ if args.dry_run => "Nothing was written.\n",
        _ if args.remove => "",
        Agent::Claude => FOR_CLAUDE,
        _ => FOR_CODEX,
    };
    print(&(text::inert_lines(&diff) + advice + &closed)).map(|()| 0)
}

/// Lines on the places that the settings name, and that fenced commands cannot write.
fn closed_folders(files: &[AgentSettings], policy: Option<&Policy>, host: &Host) -> String {
    let named = files
        .iter()
        .flat_map(AgentSettings::named_paths)
        .filter_map(|path| host.resolve(&expand(path, host).ok()??).ok());
    let is_closed = |path: &PathBuf| {
        !path.starts_with("/dev") && policy.is_none_or(|policy| !policy.explain(path).writable)
    };
    let closed: BTreeSet<_> = named.filter(is_closed).collect();
    let adviser = policy.map(Adviser::new);
    let is_plain = |path: &&PathBuf| {
        (path.exists() || !looks_like_file(path))
            && adviser.as_ref().is_some_and(|adviser| adviser.is_safe_to_name(path))
    };
    let (plain, others): (Vec<_>, Vec<_>) = closed.iter().partition(is_plain);
    let words = |paths: &[&PathBuf]| -> String {
        paths
            .iter()
            .map(|path| format!(" {}", text::quote_path(path, host.home.as_deref())))
            .collect()
    };
    let mut lines = String::new();
    if !plain.is_empty() {
        lines +=
            "Its settings name places that fenced commands and hooks cannot write. To open them:\n";
        lines += &format!("  fenced allow --global{}\n", words(&plain));
    }
    if !others.is_empty() {
        lines += "Its settings name these too, which stay closed. Each is a missing file, or holds keys, programs \
            or a repository. Use `fenced allow` only if you are sure:\n";
        lines += &format!(" {}\n", words(&others));
    }
    lines
}

/// A hook that goes missing fails open, and one that a fenced command can rewrite is worse.
fn check_lasting(fenced: &Path, shell: &Path, request: &Request, host: &Host) -> Result<()> {
    let shown = host.show(fenced);
    let is_in_temp = lies_in_temp(fenced, host);
    let project = crate::config::Project::find(request.root.as_deref(), host).ok();
    let why = match project {
        _ if is_in_temp => "it is in temp, which gets emptied",
        Some(project) if is_within(fenced, project.top()) && !project.is_home(host) => {
            "it is inside the project, where a fenced command can change it"
        }
        _ if fenced.iter().any(|name| name == "_npx") => "it is in npx's cache, which gets emptied",
        _ if !fenced.ends_with("fenced") || fenced.to_str().is_none() => {
            "its name is not a plain `fenced`"
        }
        _ if !shell.is_file() => "fenced-shell is not beside it",
        _ => return Ok(()),
    };
    let error = Error::new(format!("refusing to point the agent at {shown}: {why}"));
    Err(error.hint("install fenced for good, for example with `cargo install`, and run that one"))
}
