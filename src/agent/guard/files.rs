//! An agent's own file tools, which no shell prefix sees.

use std::path::{Path, PathBuf};

use super::verdict::{Checked, FileWrite, refuse};
use crate::config::{GuardRule, Policy};
use crate::rules::Action;

const UNIT_ENDINGS: [&str; 6] = [".service", ".timer", ".path", ".socket", ".plist", ".desktop"];
const SETTINGS: [&str; 5] =
    ["settings.json", "settings.local.json", "hooks.json", ".mcp.json", "crontab"];
/// Files in these folders are run later by another program.
const HOOK_FOLDERS: [&str; 4] = [".githooks", ".husky", "cron.d", "hooks"];
/// Files with these endings are not taken for hooks, since React projects keep source in a `hooks` folder.
const SOURCE_ENDINGS: [&str; 5] = [".jsx", ".md", ".ts", ".tsx", ".vue"];
const SCRIPT_ENDINGS: [&str; 9] = ["bash", "cjs", "js", "mjs", "pl", "py", "rb", "sh", "ts"];

pub fn check(file: &FileWrite, policy: &Policy) -> Checked {
    let Ok(path) = policy.host.resolve(&file.path) else { return Ok(()) };
    let explanation = policy.explain(&path);
    if !explanation.writable {
        let reason = format!("{} is not writable: {}", policy.show(&path), explanation.reason);
        refuse(policy, GuardRule::WriteOutside, reason)?;
    }
    check_for_temp(file, policy)
}

/// Refuses a hook, unit or settings file that would point into temp.
pub fn check_for_temp(file: &FileWrite, policy: &Policy) -> Checked {
    let Ok(path) = policy.host.resolve(&file.path) else { return Ok(()) };
    let is_scratch = policy.allows(Action::Write, &path) && policy.is_in_temp(&path);
    match temp_path_in(&file.text, policy) {
        Some(target) if runs_later(&path, policy) && !is_scratch => {
            let (path, target) = (policy.show(&path), policy.show(&target));
            refuse(
                policy,
                GuardRule::HookInTemp,
                format!("{path} would point at {target}, and temp gets emptied"),
            )
        }
        _ => Ok(()),
    }
}

/// The first path into temp that a text needs. Comments, and files that it only writes, do not count.
pub fn temp_path_in(text: &str, policy: &Policy) -> Option<PathBuf> {
    let lines =
        text.lines().filter(|line| !line.trim_start().starts_with('#') && !line.contains("mktemp"));
    let mut words = lines.flat_map(|line| {
        let needed =
            if line.contains("</") { line } else { line.split('>').next().unwrap_or(line) };
        needed.split(|at: char| at.is_whitespace() || "\"'`=;:,()[]<>|&".contains(at))
    });
    words.find_map(|word| {
        let in_variable = ["$TMPDIR/", "${TMPDIR}/"].iter().any(|start| word.starts_with(start));
        let word = word.trim_start_matches(['-', '@', '+', '!']);
        let path = word.starts_with('/').then(|| policy.host.resolve(word.as_ref()).ok()).flatten();
        path.filter(|path| policy.is_in_temp(path)).or(in_variable.then(|| word.into()))
    })
}

fn runs_later(path: &Path, policy: &Policy) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let mut folders = path.strip_prefix(policy.project.top()).unwrap_or(path).iter();
    SETTINGS.contains(&&*name)
        || path.ends_with(".codex/config.toml")
        || UNIT_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || folders.any(|folder| HOOK_FOLDERS.iter().any(|hooks| folder == *hooks))
            && !path.starts_with(policy.project.top().join("src"))
            && !SOURCE_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// A script in temp is gone after a reboot, and whatever has come to depend on it breaks.
pub fn note_on_scripts(files: &[FileWrite], policy: &Policy) -> Option<String> {
    let is_script = |file: &&FileWrite| {
        let ending = file.path.extension().unwrap_or_default();
        file.text.starts_with("#!") || SCRIPT_ENDINGS.iter().any(|script| ending == *script)
    };
    let mut paths =
        files.iter().filter(is_script).filter_map(|file| policy.host.resolve(&file.path).ok());
    let path = paths.find(|path| policy.is_in_temp(path) && !path.starts_with(policy.root()))?;
    let (path, durable) = (policy.show(&path), policy.show(&policy.root().join("scripts")));
    Some(format!(
        "fenced: {path} is in temp, which gets emptied. If it will be needed again, put it in {durable}."
    ))
}
