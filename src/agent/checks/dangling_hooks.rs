//! Hooks, user units and cron entries that point at something missing, git-ignored or in temp.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde::Serialize;

use super::self_test::settings_files;
use crate::agent::Agent;
use crate::agent::guard::temp_path_in;
use crate::agent::wiring::AgentSettings;
use crate::config::Policy;
use crate::config::settings::saved;
use crate::rules::Action;
use crate::rules::paths::is_below;

const SCRIPT_ENDINGS: [&str; 7] = [".bash", ".cjs", ".js", ".mjs", ".py", ".rb", ".sh"];

#[derive(Serialize, PartialEq)]
pub struct DanglingHook {
    /// The file that does the pointing, or `crontab`.
    pub source: String,
    pub target: String,
    /// `missing`, `git-ignored` or `in temp`.
    pub problem: &'static str,
}

pub fn dangling_hooks(policy: &Policy) -> Vec<DanglingHook> {
    let lines = [agents_hooks(policy), git_hooks(policy), units(policy), cron(policy)].concat();
    let mut found = Vec::new();
    for (source, line) in lines {
        let needed = needed_by(&line, policy);
        let problems =
            needed.iter().filter_map(|path| Some((path.clone(), problem_with(path, policy)?)));
        let in_temp = temp_path_in(&line, policy).map(|path| (path, "in temp"));
        for (path, problem) in in_temp.into_iter().chain(problems) {
            let dangling =
                DanglingHook { source: policy.show(&source), target: policy.show(&path), problem };
            if !found.contains(&dangling) {
                found.push(dangling);
            }
        }
    }
    found
}

fn problem_with(path: &Path, policy: &Policy) -> Option<&'static str> {
    let real = policy.host.resolve(path).ok()?;
    let is_ignored = || {
        let is_remade = real.iter().any(|name| name == "node_modules" || name == ".husky");
        is_below(&real, policy.project.top())
            && !is_remade
            && super::git(policy, &["check-ignore".as_ref(), "--".as_ref(), real.as_ref()])
                .is_some()
    };
    if policy.is_in_temp(&real) {
        Some("in temp")
    } else if !real.exists() {
        Some("missing")
    } else {
        is_ignored().then_some("git-ignored")
    }
}

/// The program and the scripts that a command line names by path.
fn needed_by(line: &str, policy: &Policy) -> Vec<PathBuf> {
    let (root, home) =
        (policy.root().to_string_lossy(), policy.host.home.clone().unwrap_or_default());
    let home = home.to_string_lossy();
    let known = [("CLAUDE_PROJECT_DIR", &root), ("GEMINI_PROJECT_DIR", &root), ("HOME", &home)];
    let words = shlex::Shlex::new(line.split('>').next().unwrap_or(line));
    let paths = words.enumerate().filter_map(|(index, mut word)| {
        for (name, value) in known {
            word = word.replace(&format!("${{{name}}}"), value).replace(&format!("${name}"), value);
        }
        let in_home = ["~/", "%h/"].iter().find_map(|start| word.strip_prefix(start));
        let word = in_home.map_or(word.clone(), |rest| format!("{home}/{rest}"));
        let is_run = index == 0 || SCRIPT_ENDINGS.iter().any(|ending| word.ends_with(ending));
        (is_run && word.contains('/') && !word.contains(['$', '%', '=', '*', ':']))
            .then(|| policy.root().join(word))
    });
    paths.collect()
}

fn agents_hooks(policy: &Policy) -> Vec<(PathBuf, String)> {
    let files = [Agent::Claude, Agent::Codex, Agent::Gemini]
        .into_iter()
        .flat_map(|agent| settings_files(agent, policy));
    let mut lines = Vec::new();
    for settings in files.filter_map(|file| AgentSettings::read(&file).ok()) {
        let commands = settings.hooks().filter_map(|(_, _, hook)| {
            let command = hook["command"].as_str()?;
            let Some(arguments) = hook["args"].as_array() else { return Some(command.to_owned()) };
            let words =
                [command].into_iter().chain(arguments.iter().filter_map(|word| word.as_str()));
            Some(words.map(|word| format!("\"{word}\"")).collect::<Vec<_>>().join(" "))
        });
        let all = commands.chain(settings.prefix().map(crate::text::quote));
        lines.extend(all.map(|line| (settings.path.clone(), line)));
    }
    lines
}

fn git_hooks(policy: &Policy) -> Vec<(PathBuf, String)> {
    let Some(git) = policy.project.git() else { return Vec::new() };
    let moved = super::git(policy, &["config".as_ref(), "core.hooksPath".as_ref()]);
    let moved = moved
        .map(|folder| format!("{}/", folder.trim_end()))
        .filter(|folder| folder != "/dev/null/");
    let mut lines: Vec<_> =
        moved.iter().map(|at| (git.common.join("config"), crate::text::quote(at))).collect();
    for hook in files_in(&git.common.join("hooks")).filter(|hook| hook.extension().is_none()) {
        if hook.is_symlink() {
            lines.push((
                hook.clone(),
                crate::text::quote(policy.host.resolve(&hook).unwrap_or(hook)),
            ));
            continue;
        }
        let script = saved::read(&hook).ok().flatten().unwrap_or_default();
        let commands = script.lines().map(|line| line.trim().trim_start_matches("exec "));
        lines.extend(
            commands
                .filter(|line| !line.starts_with('#'))
                .map(|line| (hook.clone(), line.to_owned())),
        );
    }
    lines
}

fn units(policy: &Policy) -> Vec<(PathBuf, String)> {
    let host = &policy.host;
    let systemd = host.xdg("XDG_CONFIG_HOME", ".config").map(|config| config.join("systemd/user"));
    let launchd = host.home.as_ref().map(|home| home.join("Library/LaunchAgents"));
    let mut lines = Vec::new();
    for unit in systemd.iter().chain(&launchd).flat_map(|folder| files_in(folder)) {
        let text = saved::read(&unit).ok().flatten().unwrap_or_default();
        let commands = text.lines().filter_map(|line| {
            let (key, value) = line.trim().split_once('=')?;
            let is_needed = key.starts_with("Exec")
                || ["WorkingDirectory", "EnvironmentFile"].contains(&key.trim());
            is_needed.then(|| value.trim().trim_start_matches(['-', '@', '+', '!']).to_owned())
        });
        let programs =
            text.split("<key>").filter(|entry| entry.starts_with("Program")).map(|entry| {
                let words = entry
                    .split("<string>")
                    .skip(1)
                    .filter_map(|rest| rest.split("</string>").next());
                words.map(crate::text::quote).collect::<Vec<_>>().join(" ")
            });
        let link =
            unit.is_symlink().then(|| host.resolve(&unit).ok().map(crate::text::quote)).flatten();
        lines.extend(commands.chain(programs).chain(link).map(|line| (unit.clone(), line)));
    }
    lines
}

fn cron(policy: &Policy) -> Vec<(PathBuf, String)> {
    // It is setgid, so it cannot run fenced. One that a command could have put on PATH is passed over.
    let is_safe = |file: &PathBuf| {
        let Ok(traced) = policy.host.trace(file) else { return false };
        let mut steps = traced.links.iter().chain([&traced.path]);
        file.is_absolute()
            && file.is_file()
            && steps.all(|step| !policy.allows(Action::Write, step))
    };
    let folders = std::env::split_paths(policy.host.variable("PATH").unwrap_or_default());
    let Some(crontab) = folders.map(|folder| folder.join("crontab")).find(is_safe) else {
        return Vec::new();
    };
    let mut command = Command::new(crontab);
    let listed = command
        .arg("-l")
        .current_dir("/")
        .stdin(Stdio::null())
        .output()
        .map(|output| output.stdout);
    let table = String::from_utf8_lossy(&listed.unwrap_or_default()).into_owned();
    let commands = table.lines().map(str::trim).filter_map(|line| {
        let times = match line.chars().next()? {
            '@' => 1,
            '*' | '0'..='9' => 5,
            _ => return None,
        };
        Some(line.split_whitespace().skip(times).collect::<Vec<_>>().join(" "))
    });
    commands.map(|command| ("crontab".into(), command)).collect()
}

fn files_in(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}
