//! Reads what an agent sends to its hooks. Claude Code, Codex and Gemini CLI share the shape, and
//! all take exit status 2 as a refusal, with stderr as its reason.

use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Value, json};

use super::guard::{FileWrite, Subject};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Event {
    hook_event_name: String,
    pub cwd: Option<PathBuf>,
    prompt: Option<String>,
    pub session_id: String,
    pub tool_name: String,
    pub tool_use_id: String,
    tool_input: Value,
}

const FILE_TOOLS: [&str; 6] =
    ["Write", "Edit", "MultiEdit", "NotebookEdit", "write_file", "replace"];
const PATCH_HEADINGS: [&str; 4] =
    ["*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: "];

impl Event {
    pub fn prompt(&self) -> Option<&str> {
        let is_prompt = ["UserPromptSubmit", "BeforeAgent"].contains(&&*self.hook_event_name);
        is_prompt.then(|| self.prompt.as_deref().unwrap_or_default())
    }

    /// Where the tool works, if it names a folder of its own.
    pub fn tools_folder(&self) -> Option<&str> {
        ["dir_path", "directory", "workdir"]
            .iter()
            .find_map(|name| self.tool_input.get(name)?.as_str())
    }

    /// The answer that passes a note to the model, and decides nothing.
    pub fn noted(&self, note: &str) -> Value {
        let event =
            if self.hook_event_name.is_empty() { "PreToolUse" } else { &self.hook_event_name };
        json!({"hookSpecificOutput": {"hookEventName": event, "additionalContext": note}})
    }

    pub fn is_after_tool(&self) -> bool {
        ["PostToolUse", "AfterTool"].contains(&&*self.hook_event_name)
    }

    /// What a tool is about to do or has done, if the guard has a say in it.
    pub fn subject(&self) -> Option<Subject> {
        let field = |name| self.tool_input.get(name)?.as_str();
        let is_before = ["", "PreToolUse", "BeforeTool"].contains(&&*self.hook_event_name);
        match &*self.tool_name {
            _ if !is_before && !self.is_after_tool() => None,
            "Bash" | "Monitor" | "run_shell_command" => {
                Some(Subject::Line(field("command")?.to_owned()))
            }
            "apply_patch" => Some(Subject::Files(patched(field("command")?))),
            tool if FILE_TOOLS.contains(&tool) => {
                let edits =
                    self.tool_input.get("edits").and_then(Value::as_array).into_iter().flatten();
                let texts = [&self.tool_input].into_iter().chain(edits).flat_map(|edit| {
                    ["content", "new_string"]
                        .into_iter()
                        .filter_map(|name| edit.get(name)?.as_str())
                });
                let path = field("file_path").or(field("notebook_path"))?.into();
                Some(Subject::Files(vec![FileWrite {
                    path,
                    text: texts.collect::<Vec<_>>().join("\n"),
                }]))
            }
            _ => None,
        }
    }

    /// The file or folder whose content a tool is about to read.
    pub fn read_path(&self) -> Option<&str> {
        let field = |name| self.tool_input.get(name)?.as_str();
        match &*self.tool_name {
            _ if !["", "PreToolUse", "BeforeTool"].contains(&&*self.hook_event_name) => None,
            "Read" | "read_file" => field("file_path"),
            "LSP" => field("filePath"),
            "Grep" | "grep_search" | "search_file_content" => {
                field("path").or(field("dir_path")).or(Some("."))
            }
            _ => None,
        }
    }

    /// The answer that has Claude Code's Grep leave out these globs, and decides nothing. `None` for other tools.
    pub fn excluding(&self, globs: &[String]) -> Option<Value> {
        let mut input = self.tool_input.clone();
        let own = input.get("glob").and_then(Value::as_str).map(str::to_owned);
        let globs: Vec<_> =
            own.into_iter().chain(globs.iter().map(|glob| format!("!{glob}"))).collect();
        input.as_object_mut()?.insert("glob".to_owned(), globs.join(" ").into());
        let answer =
            json!({"hookSpecificOutput": {"hookEventName": "PreToolUse", "updatedInput": input}});
        (self.tool_name == "Grep").then_some(answer)
    }

    /// The answer that has Codex run `line` in place of the model's.
    pub fn rewritten(&self, line: &str) -> Value {
        let mut input = self.tool_input.clone();
        input["command"] = line.into();
        json!({"hookSpecificOutput": {
            "hookEventName": "PreToolUse", "permissionDecision": "allow", "updatedInput": input,
        }})
    }
}

/// Codex carries such a line out itself, and then asks the hook about its files.
pub fn is_only_a_patch(line: &str) -> bool {
    let mut lines = line.trim().lines();
    let first = lines.next().unwrap_or_default();
    let is_plain = |at: char| at.is_alphanumeric() || "_-./ '\"".contains(at);
    let call = match first.split_once(" && ") {
        Some((moving, call)) if moving.starts_with("cd ") && moving.chars().all(is_plain) => call,
        _ => first,
    };
    let Some(end) = call.strip_prefix("apply_patch <<").map(str::trim) else { return false };
    let (is_quoted, end) = (end.starts_with(['\'', '"']), end.trim_matches(['\'', '"']));
    end.chars().all(|at| at.is_alphanumeric() || at == '_')
        && lines.next_back() == Some(end)
        && lines.all(|line| line != end && (is_quoted || !line.contains(['`', '$'])))
}

fn patched(patch: &str) -> Vec<FileWrite> {
    let mut files: Vec<FileWrite> = Vec::new();
    for line in patch.lines() {
        if let Some(path) = PATCH_HEADINGS.iter().find_map(|heading| line.strip_prefix(heading)) {
            files.push(FileWrite { path: path.trim().into(), text: String::new() });
        } else if let (Some(added), Some(file)) = (line.strip_prefix('+'), files.last_mut()) {
            file.text.extend([added, "\n"]);
        }
    }
    files
}
