//! Gives a Claude Code that is fenced as a whole the same hooks as `fenced setup` would.
//!
//! They are a plugin in fenced's state folder, which a variable names, so the user's settings stay as they are.

use std::ffi::OsString;
use std::path::Path;

use serde_json::json;

use super::Agent;
use super::wiring::{self, AgentSettings};
use crate::config::{Policy, key_of};
use crate::sys::state;

const VARIABLE: &str = "CLAUDE_CODE_PLUGIN_DIRS";

/// Writes the plugin, and returns the variable that loads it. `None` if it is not needed, or could not be read.
pub fn install(policy: &Policy) -> Option<(&'static str, OsString)> {
    let (host, fenced) = (&policy.host, std::env::current_exe().ok()?);
    if policy.agent() != Some("claude") || host.is_fenced() || policy.rules.is_audit {
        return None;
    }
    let settings = AgentSettings::read(&wiring::users_file(Agent::Claude, host)?).ok()?;
    let folder = host.state_folder()?.join("plugins").join(key_of(&fenced));
    if settings.hooks().any(|(.., hook)| wiring::is_our_hook(hook))
        || policy.explain(&folder).hidden_by.is_some()
    {
        return None;
    }
    let groups = wiring::hook_groups(Agent::Claude, fenced.to_str()?);
    let hooks: serde_json::Map<_, _> =
        groups.into_iter().map(|(event, group)| (event.to_owned(), json!([group]))).collect();
    write(&folder.join(".claude-plugin/plugin.json"), &json!({"name": "fenced"}))?;
    write(&folder.join("hooks/hooks.json"), &json!({"hooks": hooks}))?;
    // Claude Code runs no hook of a plugin unless this folder is there, and cannot make it inside the fence.
    std::fs::create_dir_all(settings.path.with_file_name("plugins/data/fenced-inline")).ok()?;
    let others = host.variable(VARIABLE).into_iter().flat_map(std::env::split_paths);
    Some((VARIABLE, std::env::join_paths(others.chain([folder])).ok()?))
}

fn write(file: &Path, json: &serde_json::Value) -> Option<()> {
    let bytes = format!("{json}\n").into_bytes();
    if std::fs::read(file).is_ok_and(|present| present == bytes) {
        return Some(());
    }
    state::create_dir(file.parent()?).and_then(|()| state::replace(file, bytes)).ok()
}
