//! fenced's entries in an agent's settings: adding them, finding them and taking them out.

use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::Agent;
use super::shell::{self, CLAUDES_PREFIX};
use crate::config::Host;
use crate::config::settings::saved;
use crate::error::{Error, Result};
use crate::text;

pub const BEFORE_TOOL: &str = "PreToolUse";
const AFTER_TOOL: &str = "PostToolUse";
const BEFORE_PROMPT: &str = "UserPromptSubmit";
/// With this, Codex's hook also sends each command through `fenced-shell`.
pub const WRAP: &str = "--wrap";

/// This too makes Claude Code start each command through bubblewrap.
const CLAUDES_SCRUB: &str = "CLAUDE_CODE_SUBPROCESS_ENV_SCRUB";

pub struct AgentSettings {
    pub path: PathBuf,
    pub text: String,
    pub json: Map<String, Value>,
}

/// The user's own settings file, for the agents that can be wired.
pub fn users_file(agent: Agent, host: &Host) -> Option<PathBuf> {
    let (variable, folder, file) = match agent {
        Agent::Claude => ("CLAUDE_CONFIG_DIR", ".claude", "settings.json"),
        Agent::Codex => ("CODEX_HOME", ".codex", "hooks.json"),
        _ => return None,
    };
    Some(host.xdg(variable, folder)?.join(file))
}

impl AgentSettings {
    /// A missing file counts as empty.
    pub fn read(path: &Path) -> Result<Self> {
        let text = saved::read(path)?.unwrap_or_default();
        let json = serde_json::from_str(if text.trim().is_empty() { "{}" } else { &text })
            .map_err(|why| {
                Error::new(format!("{} is not a JSON object: {why}", path.display()))
                    .hint("fix it, and try again")
            })?;
        Ok(Self { path: path.to_owned(), text, json })
    }

    pub fn prefix(&self) -> Option<&str> {
        self.json.get("env")?.get(CLAUDES_PREFIX)?.as_str()
    }

    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        let listed = self.json.get("env").and_then(Value::as_object).into_iter().flatten();
        listed.filter_map(|(name, value)| Some((&**name, value.as_str()?)))
    }

    /// Each hook with its event and its matcher.
    pub fn hooks(&self) -> impl Iterator<Item = (&str, &str, &Value)> {
        let events = self.json.get("hooks").and_then(Value::as_object).into_iter().flatten();
        events.flat_map(|(event, groups)| {
            groups.as_array().into_iter().flatten().flat_map(move |group| {
                let matcher = group["matcher"].as_str().unwrap_or_default();
                group["hooks"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .map(move |hook| (&**event, matcher, hook))
            })
        })
    }

    /// The setting that puts Claude Code's commands in its own sandbox, and whether it is on.
    pub fn own_sandbox(&self) -> impl Iterator<Item = (&'static str, bool)> {
        let enabled = self.json.get("sandbox").and_then(|sandbox| sandbox["enabled"].as_bool());
        let scrubs = self
            .variables()
            .find(|(name, _)| *name == CLAUDES_SCRUB)
            .map(|(_, value)| is_on(value));
        [("sandbox.enabled", enabled), (CLAUDES_SCRUB, scrubs)]
            .into_iter()
            .filter_map(|(key, is_on)| Some((key, is_on?)))
    }

    /// The paths that the settings tell the agent, or its hooks, to write.
    pub fn named_paths(&self) -> Vec<&str> {
        let lists = [
            self.json.get("additionalDirectories"),
            self.json.get("permissions").map(|at| &at["additionalDirectories"]),
            self.json.get("sandbox").map(|at| &at["filesystem"]["allowWrite"]),
        ];
        let folders = lists
            .into_iter()
            .flatten()
            .filter_map(Value::as_array)
            .flatten()
            .chain(self.json.get("plansDirectory"));
        let lines = self
            .hooks()
            .map(|(.., hook)| hook)
            .chain(self.json.get("statusLine"))
            .filter_map(|hook| hook["command"].as_str());
        let logs =
            lines.flat_map(|line| line.split('>').skip(1).chain(line.split("tee -a ").skip(1)));
        let logs = logs.filter_map(|rest| {
            Some(rest.split_whitespace().next()?.trim_matches(['"', '\'', ';']))
        });
        folders
            .filter_map(Value::as_str)
            .chain(logs.filter(|path| path.starts_with(['~', '$', '/'])))
            .collect()
    }

    /// The names under which Codex stores its trust in fenced's hooks for tools.
    pub fn codex_keys(&self) -> impl Iterator<Item = String> {
        let groups = self.json.get("hooks").and_then(|events| events[BEFORE_TOOL].as_array());
        groups.into_iter().flatten().enumerate().filter_map(|(group, hooks)| {
            let index = hooks["hooks"].as_array()?.iter().position(is_our_hook)?;
            Some(format!("{}:pre_tool_use:{group}:{index}", self.path.display()))
        })
    }

    pub fn wire(&mut self, agent: Agent, fenced: &str, shell: &str) -> Result<()> {
        if agent == Agent::Claude {
            if let Some(other) = self.prefix().filter(|prefix| !is_our_shell(prefix)) {
                let error = Error::new(format!(
                    "{} already sets {CLAUDES_PREFIX} to {other}",
                    self.path.display()
                ));
                return Err(
                    error.hint("there can be only one; remove it, or run `fenced claude` instead")
                );
            }
            self.object("env")?.insert(CLAUDES_PREFIX.to_owned(), shell.into());
        }
        let wrong = self.wrong_shape("hooks");
        for (event, group) in hook_groups(agent, fenced) {
            let list = self.object("hooks")?.entry(event).or_insert(json!([]));
            let list = list.as_array_mut().ok_or(wrong.clone())?;
            if !list.contains(&group) {
                remove_ours(list);
                list.push(group);
            }
        }
        Ok(())
    }

    /// Also takes out each list and object that held nothing else.
    pub fn unwire(&mut self) {
        if self.prefix().is_some_and(is_our_shell) {
            self.prune("env", |variables| variables.shift_remove(CLAUDES_PREFIX).is_some());
        }
        self.prune("hooks", |events| {
            let count = events.len();
            events.retain(|_, groups| {
                groups.as_array_mut().is_none_or(|list| !(remove_ours(list) && list.is_empty()))
            });
            events.len() < count
        });
    }

    fn prune(&mut self, key: &str, shrink: impl FnOnce(&mut Map<String, Value>) -> bool) {
        if let Some(object) = self.json.get_mut(key).and_then(Value::as_object_mut)
            && shrink(object)
            && object.is_empty()
        {
            self.json.shift_remove(key);
        }
    }

    fn object(&mut self, key: &str) -> Result<&mut Map<String, Value>> {
        let wrong = self.wrong_shape(key);
        self.json.entry(key).or_insert(json!({})).as_object_mut().ok_or(wrong)
    }

    fn wrong_shape(&self, key: &str) -> Error {
        Error::new(format!(
            "{}: `{key}` does not have the shape that the agent expects",
            self.path.display()
        ))
        .hint("fix it, and try again")
    }
}

/// fenced's entry for each of an agent's hook events.
pub fn hook_groups(agent: Agent, fenced: &str) -> [(&'static str, Value); 3] {
    let (hook, file_tools, others) = if agent == Agent::Claude {
        // With `args` it does not go through the prefix, and so can write snapshots.
        let hook = json!({"type": "command", "command": fenced, "args": ["hook", "claude"]});
        (hook, "Write|Edit|MultiEdit|NotebookEdit", ("Bash|Monitor|", "|Read|Grep|LSP"))
    } else {
        let command = format!("{} hook codex {WRAP}", text::quote(fenced));
        (json!({"type": "command", "command": command}), "apply_patch", ("Bash|", ""))
    };
    [
        (
            BEFORE_TOOL,
            json!({"matcher": format!("{}{file_tools}{}", others.0, others.1), "hooks": [hook]}),
        ),
        (AFTER_TOOL, json!({"matcher": file_tools, "hooks": [hook]})),
        (BEFORE_PROMPT, json!({"hooks": [hook]})),
    ]
}

/// Why the agent's own sandbox will keep every command from running, if it will.
pub fn sandbox_conflict(agent: Agent, files: &[AgentSettings], host: &Host) -> Option<String> {
    match agent {
        Agent::Claude => claudes_conflict(files, host),
        Agent::Codex if cfg!(target_os = "macos") => seatbelt_conflict(&codex_config(host)),
        _ => None,
    }
}

/// Later files win.
fn claudes_conflict(files: &[AgentSettings], host: &Host) -> Option<String> {
    let mut settled = std::collections::BTreeMap::new();
    for file in files {
        settled.extend(
            file.own_sandbox().map(|(key, is_on)| (key, is_on.then(|| host.show(&file.path)))),
        );
    }
    let by_variable = host.variable(CLAUDES_SCRUB).filter(|value| is_on(&value.to_string_lossy()));
    settled.entry(CLAUDES_SCRUB).or_insert(by_variable.map(|_| "your environment".to_owned()));
    let (key, place) = settled.into_iter().find_map(|(key, place)| Some((key, place?)))?;
    Some(format!(
        "{key} is on in {place}, and Claude Code's own sandbox cannot start inside the fence, so no command would run"
    ))
}

/// Codex's config.toml, which lies beside its hooks.
pub fn codex_config(host: &Host) -> toml::Table {
    let file = users_file(Agent::Codex, host).unwrap_or_default().with_file_name("config.toml");
    saved::read(&file).ok().flatten().and_then(|text| text.parse().ok()).unwrap_or_default()
}

/// Why no command of Codex's would run on macOS, where sandboxes do not nest.
fn seatbelt_conflict(config: &toml::Table) -> Option<String> {
    let is_off = match config.get("default_permissions").and_then(toml::Value::as_str) {
        Some(permissions) => permissions == ":danger-full-access",
        None => {
            config.get("sandbox_mode").and_then(toml::Value::as_str) == Some("danger-full-access")
        }
    };
    (!is_off).then(|| {
        "Codex's own sandbox is on, since its config.toml has neither `default_permissions = \":danger-full-access\"` \
         nor, without that key, `sandbox_mode = \"danger-full-access\"`. \
         On macOS the fence cannot start inside that, so no command would run".to_owned()
    })
}

fn is_on(value: &str) -> bool {
    ["1", "true", "yes", "on"].iter().any(|word| value.eq_ignore_ascii_case(word))
}

pub fn is_our_shell(prefix: &str) -> bool {
    Path::new(prefix).ends_with(shell::NAME)
}

pub fn is_our_hook(hook: &Value) -> bool {
    let command = hook["command"].as_str().unwrap_or_default();
    match hook["args"].as_array() {
        Some(arguments) => {
            Path::new(command).ends_with("fenced") && arguments.first() == Some(&json!("hook"))
        }
        None => command.split_once(" hook ").is_some_and(|(program, rest)| {
            Path::new(program.trim_matches(['\'', '"'])).ends_with("fenced")
                && !rest.contains([';', '&', '|', '\n'])
        }),
    }
}

/// Returns whether there were any.
fn remove_ours(groups: &mut Vec<Value>) -> bool {
    let mut has_removed = false;
    groups.retain_mut(|group| {
        let Some(hooks) = group.get_mut("hooks").and_then(Value::as_array_mut) else { return true };
        let count = hooks.len();
        hooks.retain(|hook| !is_our_hook(hook));
        has_removed |= hooks.len() < count;
        !hooks.is_empty() || count == 0
    });
    has_removed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn codexs_sandbox_is_on_unless_its_permissions_or_its_mode_switch_it_off() {
        for (config, is_on) in [
            ("", true),
            ("sandbox_mode = 'danger-full-access'", false),
            ("default_permissions = ':danger-full-access'", false),
            ("sandbox_mode = 'danger-full-access'\ndefault_permissions = ':workspace'", true),
        ] {
            assert_eq!(seatbelt_conflict(&config.parse().unwrap()).is_some(), is_on, "{config}");
        }
    }
}
