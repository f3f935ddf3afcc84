//! Blocks that programs expect and carry on from. They are in the report and off the card.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::config::Policy;
use crate::fence::events::Block;
use crate::rules::{Action, Rule};

/// Settings that a process or thread makes for itself in /proc.
const OWN_SETTINGS: [&str; 4] = ["comm", "coredump_filter", "oom_adj", "oom_score_adj"];

/// Histories that interactive programs save in home as they exit, by prefix of both names.
const HISTORIES: [(&str, &str); 9] = [
    ("bash", ".bash_history"),
    ("less", ".lessh"),
    ("node", ".node_repl_history"),
    ("pager", ".lessh"),
    ("python", ".python_history"),
    ("sqlite", ".sqlite_history"),
    ("vi", ".viminf"),
    ("wget", ".wget-hsts"),
    ("zsh", ".zsh_history"),
];

/// Programs that copy a file when they cannot hard-link it.
const LINK_OR_COPY: [&str; 4] = ["cargo", "git", "rustc", "uv"];

pub fn is_harmless(block: &Block, policy: &Policy) -> bool {
    let listed = &policy.run.noise;
    if block.target.host().is_some_and(|to| listed.has_host(to))
        || block
            .target
            .path()
            .is_some_and(|path| listed.has_path(path, block.action == Action::Mkdir))
    {
        return true;
    }
    let Some(path) = block.target.path() else {
        return matches!(block.rule, Rule::Optional | Rule::Service);
    };
    let path = path.to_str().and_then(|name| name.strip_prefix('@')).map_or(path, Path::new);
    let program = block.program.as_bytes();
    let name = path.file_name().unwrap_or_default().as_bytes();
    let is_history = || {
        path.parent() == policy.host.home.as_deref()
            && HISTORIES.iter().any(|(writer, history)| {
                program.starts_with(writer.as_bytes()) && name.starts_with(history.as_bytes())
            })
    };
    let mut tools = policy.profiles.iter().flat_map(|profile| &profile.tools);
    match block.action {
        _ if tools.any(|tool| {
            tool.is_noise(program, path, block.action == Action::Mkdir, &policy.host)
        }) =>
        {
            true
        }
        _ if block.rule != Rule::Outside => block.rule == Rule::Optional,
        Action::Write | Action::Mkdir | Action::Create => {
            is_bytecode(path)
                || path.starts_with("/proc") && OWN_SETTINGS.iter().any(|s| s.as_bytes() == name)
                || is_history()
        }
        // Some tools set the mode of each folder that they have made on the way to their own.
        Action::Chmod if policy.rules.makeable.iter().any(|folder| folder == path) => true,
        Action::Chmod | Action::Chown | Action::Rename => is_history(),
        Action::Link => path.exists() && LINK_OR_COPY.iter().any(|p| p.as_bytes() == program),
        _ => false,
    }
}

fn is_bytecode(path: &Path) -> bool {
    path.ancestors().take(2).any(|folder| folder.ends_with("__pycache__"))
}
