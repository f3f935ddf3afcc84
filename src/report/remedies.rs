//! Extra sentences for blocks that no grant can lift.

use std::path::Path;

use super::Run;
use crate::fence::events::Block;
use crate::rules::{Action, Rule};

/// Part of a program's name, and how to switch its own sandbox off.
const OFF_SWITCHES: [(&str, &str); 10] = [
    ("swift", "pass --disable-sandbox to SwiftPM"),
    ("xcodebuild", "pass -IDEPackageSupportDisableManifestSandbox=YES to xcodebuild"),
    ("chrom", "pass --no-sandbox to Chromium"),
    ("electron", "pass --no-sandbox to Electron"),
    ("playwright", "pass --no-sandbox to Chromium"),
    ("firefox", "set MOZ_DISABLE_CONTENT_SANDBOX=1 for Firefox"),
    ("codex", "pass --sandbox danger-full-access to Codex"),
    ("claude", "set sandbox.enabled to false in Claude Code's settings"),
    ("gemini", "set GEMINI_SANDBOX=false for Gemini CLI"),
    ("bazel", "pass --spawn_strategy=local to Bazel"),
];

pub fn for_run(run: &Run) -> Vec<String> {
    let mut sentences = Vec::new();
    let sockets = run.ledger.groups.iter().filter(|group| group.first.rule == Rule::Socket);
    let sockets =
        sockets.flat_map(|group| &group.samples).filter_map(|at| Some(for_socket(at.path()?, run)));
    let others = run.ledger.groups.iter().filter_map(|group| for_block(&group.first, run));
    for sentence in others.chain(sockets) {
        if !sentences.contains(&sentence) {
            sentences.push(sentence);
        }
    }
    let warnings =
        run.policy.profiles.iter().filter_map(|at| Some((&at.name, at.warning.as_ref()?)));
    sentences.extend(
        warnings.map(|(name, warning)| format!("The {name} profile is on, which {warning}.")),
    );
    sentences
}

fn for_block(block: &Block, run: &Run) -> Option<String> {
    let maps_ids = |path: &Path| {
        path.starts_with("/proc") && (path.ends_with("uid_map") || path.ends_with("setgroups"))
    };
    let sentence = match block.rule {
        Rule::Listener => {
            "A process can have one seccomp listener, and fenced's supervisor holds it. \
             `fenced --kernel-only` leaves it to the program."
        }
        Rule::Outside if run.policy.profiles.iter().any(|profile| profile.is_private) => {
            "The untrusted profile closes the shared temp and caches on purpose."
        }
        Rule::Outside
            if block.target.path().is_some_and(|at| run.policy.rules.hiding(at).is_some()) =>
        {
            "The policy hides that path on purpose, and what is hidden is never writable."
        }
        Rule::Hidden
            if block.target.path().is_some_and(|path| run.policy.rules.hiding(path).is_none()) =>
        {
            "What is made beside a hidden path during a run cannot be read until the next run."
        }
        Rule::Hidden => "The policy hides that path on purpose.",
        Rule::Unreadable => {
            "The path could not be checked: the program keeps its memory private, or the path is \
             longer than 4,096 bytes. \
             `fenced --kernel-only` does not check such changes."
        }
        rule if rule == Rule::Nesting || block.target.path().is_some_and(maps_ids) => {
            return Some(format!(
                "A program's own sandbox cannot start inside this one. To switch it off, {}.",
                off_switch(block, run)
            ));
        }
        _ if cfg!(target_os = "macos")
            && run.policy.rules.peer_name.is_some()
            && block.action == Action::Signal =>
        {
            "On macOS each command has a sandbox of its own, and cannot signal an earlier one's \
             processes. Run a server as the agent's own background task, and stop it with the \
             agent's tool for that."
        }
        _ if block.program == "git"
            && block
                .target
                .path()
                .is_some_and(|path| path.starts_with(run.policy.project.top())) =>
        {
            "git may have left the checkout half updated. Look at `git status` before the next commit."
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}

fn for_socket(socket: &Path, run: &Run) -> String {
    let name = socket.to_string_lossy();
    let is_any = |parts: &str| parts.split(' ').any(|part| name.contains(part));
    if is_any("docker podman containerd") {
        "The user can allow it with `--profile docker`, which amounts to full access to the host."
            .to_owned()
    } else if is_any("tmux screen/ zellij systemd") {
        "That server runs commands outside the fence. Start one of your own inside, as `tmux -L NAME` does.".to_owned()
    } else if is_any("dbus /bus X11-unix wayland pulse pipewire") {
        "The user can allow the desktop's sockets with `--profile desktop`.".to_owned()
    } else {
        let quoted = crate::text::quote_path(socket, run.policy.host.home.as_deref());
        format!(
            "Its server acts outside the fence. The user can allow it with `--socket {quoted}`, or under `sockets`."
        )
    }
}

/// The log often names only `sandbox-exec`, so the command line is searched too.
fn off_switch(block: &Block, run: &Run) -> &'static str {
    let words = [&block.program].into_iter().chain(run.command);
    let named = run.policy.profiles.iter().map(|profile| profile.name.clone());
    let mut names = words.map(|word| word.to_string_lossy().to_lowercase()).chain(named);
    let known = names.find_map(|name| OFF_SWITCHES.iter().find(|(tool, _)| name.contains(tool)));
    known.map_or(
        "see its manual (SwiftPM: --disable-sandbox; Chromium: --no-sandbox)",
        |(_, switch)| switch,
    )
}
