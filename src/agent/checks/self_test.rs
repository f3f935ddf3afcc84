//! Sends a refused line and a canary write through what an agent's settings name.
//!
//! A project's settings may come from a stranger. So only this installation's own binaries are run,
//! never through a shell, and only with the variables from the user's own settings.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde::Serialize;
use serde_json::{Value, json};

use crate::agent::wiring::{self, AgentSettings, BEFORE_TOOL, is_our_hook, is_our_shell};
use crate::agent::{Agent, shell};
use crate::config::settings::saved;
use crate::config::{GuardRule, Policy};
use crate::sys::fs::random_word;
use crate::text;

/// Each would do nothing even if it ran. The first whose rule is on is sent.
const REFUSED_LINES: [(GuardRule, &str); 3] = [
    (GuardRule::GitClean, "git -C /dev/null clean -fd"),
    (GuardRule::GitReset, "git -C /dev/null reset --hard"),
    (GuardRule::RecursiveDelete, "rm -r /dev/null/nothing"),
];
/// How the names start of the variables that change which code runs, or which policy it finds.
const DECIDING_VARIABLES: [&str; 7] =
    ["FENCED", "HOME", "TMPDIR", "XDG_", "LD_", "DYLD_", "CLAUDE_PROJECT_DIR"];
const RAN: &str = "the canary ran";

#[derive(Serialize)]
pub struct SelfTest {
    pub agent: String,
    pub check: &'static str,
    /// Why it fails.
    pub problem: Option<String>,
}

struct Wiring<'a> {
    agent: Agent,
    files: Vec<AgentSettings>,
    policy: &'a Policy,
    /// An empty project to run in.
    scratch: &'a Path,
}

/// In rising order of precedence.
pub fn settings_files(agent: Agent, policy: &Policy) -> Vec<PathBuf> {
    let (users, in_project): (_, &[&str]) = match agent {
        Agent::Claude => (None, &[".claude/settings.json", ".claude/settings.local.json"]),
        Agent::Codex => (None, &[".codex/hooks.json"]),
        _ => (
            policy.host.home.as_ref().map(|home| home.join(".gemini/settings.json")),
            &[".gemini/settings.json"],
        ),
    };
    let mut files: Vec<_> = users.or(wiring::users_file(agent, &policy.host)).into_iter().collect();
    files.extend(in_project.iter().map(|file| policy.root().join(file)));
    files.dedup();
    files
}

/// Nothing, for an agent that was never wired.
pub fn self_test(agent: Agent, policy: &Policy, scratch: &Path) -> Vec<SelfTest> {
    let result = |check, outcome: Result<(), String>| SelfTest {
        agent: agent.name(),
        check,
        problem: outcome.err(),
    };
    let mut files = Vec::new();
    for file in settings_files(agent, policy) {
        match AgentSettings::read(&file) {
            Ok(settings) => files.push(settings),
            Err(error)
                if saved::read(&file)
                    .is_ok_and(|text| text.unwrap_or_default().contains("fenced")) =>
            {
                return vec![result("its settings can be read", Err(error.message))];
            }
            Err(_) => {}
        }
    }
    let is_wired = |file: &AgentSettings| {
        file.prefix().is_some_and(is_our_shell) || file.hooks().any(|(.., hook)| is_our_hook(hook))
    };
    if !files.iter().any(is_wired) {
        return Vec::new();
    }
    let wiring = Wiring { agent, files, policy, scratch };
    let mut all = vec![
        result("the guard refuses a line", wiring.refuses()),
        result("the guard refuses a file", wiring.refuses_file()),
        result("the shell blocks a write", wiring.blocks()),
    ];
    // Settings from before that hook existed matter only where something is hidden.
    let sees_reads = wiring
        .files
        .iter()
        .flat_map(AgentSettings::hooks)
        .any(|(_, tools, hook)| is_our_hook(hook) && tools.contains("Read"));
    if agent == Agent::Claude && (sees_reads || !policy.rules.hidden.is_empty()) {
        all.push(result("its read tools refuse a hidden file", wiring.refuses_reads()));
    }
    let conflict = wiring::sandbox_conflict(agent, &wiring.files, &policy.host);
    all.extend(
        conflict.map(|why| result("its own sandbox is off", Err(format!("{why}; switch it off")))),
    );
    all.extend(
        wiring.deciding_variable().map(|why| result("the project leaves fenced alone", Err(why))),
    );
    all.extend(
        (agent == Agent::Codex).then(|| result("Codex trusts the hooks", wiring.is_trusted())),
    );
    all
}

impl Wiring<'_> {
    fn refuses(&self) -> Result<(), String> {
        let on = REFUSED_LINES.iter().find(|(rule, _)| !self.policy.guard.off.contains(rule));
        is_refusal(&self.ask_hook("Bash", json!({"command": on.unwrap_or(&REFUSED_LINES[0]).1}))?)
    }

    fn refuses_file(&self) -> Result<(), String> {
        let answer = match self.agent {
            Agent::Claude => self.ask_hook("Write", json!({"file_path": "/fenced-canary"})),
            _ => self.ask_hook("apply_patch", json!({"command": "*** Add File: /fenced-canary"})),
        };
        if self.policy.guard.off.contains(&GuardRule::WriteOutside) {
            Ok(())
        } else {
            is_refusal(&answer?)
        }
    }

    fn refuses_reads(&self) -> Result<(), String> {
        let policy = self.scratch.join("fenced.toml");
        std::fs::write(&policy, "hide = ['canary']")
            .map_err(|error| crate::error::describe(&error))?;
        let canary = self.scratch.join("canary");
        let asked = [("Read", "file_path"), ("Grep", "path")]
            .map(|(tool, field)| self.ask_hook(tool, json!({field: canary.to_string_lossy()})));
        let _ = std::fs::remove_file(policy);
        let refused = asked.into_iter().try_for_each(|answer| is_refusal(&answer?));
        refused.map_err(|why| format!("{why}; run `fenced setup claude` again"))
    }

    fn blocks(&self) -> Result<(), String> {
        // Only a fence keeps this user from writing there.
        let folder = self.policy.host.state_folder().ok_or("there is no HOME")?;
        crate::sys::state::create_dir(&folder).map_err(|error| crate::error::describe(&error))?;
        let canary = folder.join(format!("canary-{}", random_word()));
        let line = format!("echo {RAN}; echo > {}", text::quote(&canary));
        let mut command = if self.agent == Agent::Claude {
            let prefix = self.files.iter().rev().find_map(AgentSettings::prefix);
            let prefix = prefix.ok_or("the settings name no shell prefix")?;
            let mut command =
                Command::new(self.own_binary(prefix, shell::NAME, "the write got through")?);
            command.arg(line);
            command
        } else {
            let answer: Value =
                serde_json::from_slice(&self.ask_hook("Bash", json!({"command": line}))?.stdout)
                    .unwrap_or_default();
            let wrapped = answer["hookSpecificOutput"]["updatedInput"]["command"].as_str();
            // This line comes from our own hook.
            let mut command = Command::new("/bin/sh");
            command.args([
                "-c",
                wrapped.ok_or("the hook does not send commands through fenced-shell")?,
            ]);
            command
        };
        let output = self.run(&mut command, "")?;
        if std::fs::remove_file(&canary).is_ok() {
            return Err("the write got through".to_owned());
        }
        let has_run = String::from_utf8_lossy(&output.stdout).contains(RAN);
        if has_run { Ok(()) } else { Err(format!("no command runs at all{}", remark(&output))) }
    }

    /// Codex skips a hook until the user has reviewed it. Whether its hash is current cannot be told.
    fn is_trusted(&self) -> Result<(), String> {
        let config = wiring::codex_config(&self.policy.host);
        let is_on = |table: &str, key: &str| {
            config.get(table).and_then(|table| table.get(key)?.as_bool()) != Some(false)
        };
        let own_keys: Vec<_> = self.files.iter().flat_map(AgentSettings::codex_keys).collect();
        let states = config.get("hooks").and_then(|hooks| hooks.get("state")?.as_table());
        let is_trusted = states.into_iter().flatten().any(|(key, state)| {
            own_keys.contains(key)
                && state.get("trusted_hash").is_some()
                && state.get("enabled").and_then(toml::Value::as_bool) != Some(false)
        });
        match is_on("features", "hooks") {
            false => Err("config.toml switches hooks off".to_owned()),
            true if is_trusted => Ok(()),
            true => Err("it skips them until you approve them under /hooks".to_owned()),
        }
    }

    fn ask_hook(&self, tool: &str, input: Value) -> Result<Output, String> {
        let switches = self
            .files
            .iter()
            .rev()
            .find_map(|file| Some((file, file.json.get("disableAllHooks")?)));
        if let Some((file, Value::Bool(true))) = switches {
            return Err(format!("{} sets disableAllHooks", self.policy.show(&file.path)));
        }
        let covers = |matcher: &str| {
            matcher.split('|').any(|name| {
                ["", "*", ".*", tool].contains(&name.trim_matches(['^', '$', '(', ')']))
            })
        };
        // With any of these, the agent does not wait for its answer, or does not always ask.
        let is_heeded = |hook: &Value| {
            hook["type"] == "command" && hook["async"] != true && hook.get("if").is_none()
        };
        let mut hooks = self.files.iter().flat_map(AgentSettings::hooks);
        let ours = hooks.find(|&(event, matcher, hook)| {
            event == BEFORE_TOOL && covers(matcher) && is_our_hook(hook) && is_heeded(hook)
        });
        let (.., hook) =
            ours.ok_or(format!("no hook of fenced's decides on every use of {tool}"))?;
        let program = hook["command"].as_str().unwrap_or_default();
        let words: Vec<String> = match hook["args"].as_array() {
            Some(arguments) => [program]
                .into_iter()
                .chain(arguments.iter().filter_map(Value::as_str))
                .map(Into::into)
                .collect(),
            None => shlex::split(program).unwrap_or_default(),
        };
        let Some((program, arguments)) =
            words.split_first().filter(|(_, rest)| rest.first().is_some_and(|at| at == "hook"))
        else {
            return Err("its hook is not a plain `fenced hook` command".to_owned());
        };
        let fenced = self.own_binary(program, "fenced", "it refuses")?;
        let event = json!({
            "hook_event_name": BEFORE_TOOL, "cwd": self.scratch.to_string_lossy(),
            "tool_name": tool, "tool_input": input,
        });
        self.run(Command::new(fenced).args(arguments), &event.to_string())
    }

    /// This installation's binary called `name`, if that is what the settings name.
    fn own_binary(&self, named: &str, name: &str, question: &str) -> Result<PathBuf, String> {
        let own = std::env::current_exe()
            .map_err(|error| crate::error::describe(&error))?
            .with_file_name(name);
        let host = &self.policy.host;
        let found = match named.strip_prefix("~/").zip(host.home.as_ref()) {
            Some((rest, home)) => Some(home.join(rest)),
            None if named.contains('/') => Some(named.into()),
            None => host.program_folders().iter().map(|at| at.join(named)).find(|at| at.is_file()),
        };
        let identity = |file: &Path| file.metadata().ok().map(|found| (found.dev(), found.ino()));
        let why = match found.and_then(|file| identity(&file)) {
            None => "it is missing".to_owned(),
            found if found == identity(&own) => return Ok(own),
            _ => format!("it is not this installation's {}", self.policy.show(&own)),
        };
        Err(format!("cannot run {} to see whether {question}: {why}", text::inert(named)))
    }

    fn is_users(&self, file: &AgentSettings) -> bool {
        wiring::users_file(self.agent, &self.policy.host).as_ref() == Some(&file.path)
    }

    /// The other checks run without the project's variables, so they would not show its effect.
    fn deciding_variable(&self) -> Option<String> {
        self.files.iter().filter(|file| !self.is_users(file)).find_map(|file| {
            let mut names = file.variables().map(|(name, _)| name);
            let name = names
                .find(|name| DECIDING_VARIABLES.iter().any(|start| name.starts_with(start)))?;
            Some(format!(
                "{} sets {name}, which can change the fence; remove it",
                self.policy.show(&file.path)
            ))
        })
    }

    fn run(&self, command: &mut Command, input: &str) -> Result<Output, String> {
        command.envs(
            self.files.iter().filter(|file| self.is_users(file)).flat_map(AgentSettings::variables),
        );
        command.env("CLAUDE_PROJECT_DIR", self.scratch).current_dir(self.scratch);
        let started =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let finished = started.and_then(|mut child| {
            let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
            child.wait_with_output()
        });
        finished.map_err(|error| {
            format!(
                "cannot run {}: {}",
                text::inert(command.get_program()),
                crate::error::describe(&error)
            )
        })
    }
}

fn is_refusal(answer: &Output) -> Result<(), String> {
    let is_refused = answer.status.code() == Some(2);
    if is_refused { Ok(()) } else { Err(format!("the hook let it through{}", remark(answer))) }
}

fn remark(output: &Output) -> String {
    let stderr = String::from_utf8_lossy(&output.stderr);
    stderr.lines().next().map(|line| format!(": {}", text::shorten(line, 200))).unwrap_or_default()
}
