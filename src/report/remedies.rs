//! Extra sentences for blocks that no grant can lift.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::Run;
use super::advice::went_for_credentials;
use crate::config::{Adviser, NetworkMode, that_would_allow, with_service, without_random_name};
use crate::fence::events::{Block, CONNECTED_UDP, Exit, Target};
use crate::rules::network::DNS;
use crate::rules::{Action, HiddenKind, Rule, Service, Verdict};
use crate::text;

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
    if let Some(sentence) = for_lock(run) {
        return vec![sentence];
    }
    let is_connection =
        |block: &Block| block.rule == Rule::Socket && block.action == Action::Connect;
    let sockets = run.ledger.groups.iter().filter(|group| is_connection(&group.first));
    let sockets =
        sockets.flat_map(|group| &group.samples).filter_map(|at| Some(for_socket(at.path()?, run)));
    let of_network = run.ledger.groups.iter().filter(|group| group.first.rule == Rule::Network);
    let hosts =
        of_network.flat_map(|group| &group.samples).filter_map(|target| for_host(target, run));
    let samples = run.ledger.groups.iter().flat_map(|group| {
        group.samples.iter().map(|target| Block { target: target.clone(), ..group.first.clone() })
    });
    let others = samples.filter_map(|block| for_block(&block, run));
    for sentence in others.chain(sockets).chain(hosts).chain(super::git::cut_short(run)) {
        // One remedy can be the start of another.
        if !sentences.iter().any(|earlier: &String| earlier.starts_with(&sentence)) {
            sentences.retain(|earlier| !sentence.starts_with(earlier));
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

/// No flag and no grant helps against a lock, so the card advises none.
fn for_lock(run: &Run) -> Option<String> {
    run.ledger.groups.iter().find_map(|group| {
        let key = match group.first.rule {
            Rule::Outside if group.first.target.path().is_some() => "writable",
            Rule::Network => "hosts",
            Rule::Socket => "sockets",
            _ => return None,
        };
        let lock = run.policy.host.describe(run.policy.admitted.lock_on(key)?);
        Some(format!(
            "The system's policy locks `{key}` ({lock}), so only that file can allow more."
        ))
    })
}

/// Says so if the advised grants leave a block unmended.
pub fn for_what_is_left(run: &Run, grants: &[PathBuf]) -> Option<String> {
    let outside =
        run.ledger.real.in_order().into_iter().filter(|(block, _)| block.rule == Rule::Outside);
    let mut paths = outside.filter_map(|(block, _)| block.target.path());
    let left = paths.find(|path| !grants.iter().any(|grant| path.starts_with(grant)))?;
    Some(format!("That line does not cover {}.", text::shorten(&run.policy.show(left), 60)))
}

fn for_block(block: &Block, run: &Run) -> Option<String> {
    let maps_ids = |path: &Path| {
        path.starts_with("/proc") && (path.ends_with("uid_map") || path.ends_with("setgroups"))
    };
    let is_random_in_home = |path: &Path| {
        without_random_name(path).is_some_and(|at| at.parent() == run.policy.host.home.as_deref())
            && !Adviser::new(run.policy).is_sensitive(path)
    };
    let is_database_in_home = |path: &Path| {
        let ending = path.extension().unwrap_or_default().to_string_lossy();
        ["db", "sqlite", "sqlite3"]
            .contains(&ending.trim_end_matches("-journal").trim_end_matches("-wal"))
            && path.parent() == run.policy.host.home.as_deref()
    };
    let sentence = match block.rule {
        Rule::Listener => {
            "A process can have one seccomp listener, and fenced's supervisor holds it. \
             `fenced --kernel-only` leaves it to the program."
        }
        Rule::Outside if run.policy.profiles.iter().any(|profile| profile.is_private) => {
            let name = &run.policy.profiles.iter().find(|profile| profile.is_private)?.name;
            return Some(format!(
                "The {name} profile closes the shared temp and caches on purpose, and no grant is advised under it."
            ));
        }
        Rule::Outside
            if block
                .target
                .path()
                .and_then(|at| run.policy.rules.hiding(at))
                .is_some_and(|hidden| hidden.kind != HiddenKind::Around) =>
        {
            "The policy hides that path on purpose, and what is hidden is never writable."
        }
        Rule::Socket if block.action != Action::Connect => {
            "A server outside the fence is listening on that socket, and nobody could reach it again. \
             The socket can be deleted once the server has stopped."
        }
        Rule::Inner => {
            "A fenced that ran inside this one refused that, so its own flags or policy have to allow it."
        }
        Rule::Hidden => return for_hidden(block, run),
        Rule::Service => return for_service(&block.target, run),
        Rule::System
            if run.policy.rules.withholds_variables
                && block.target == Target::Other("forbidden-exec-sugid".to_owned()) =>
        {
            "On macOS no setuid program starts in the fence. This profile does not even let `ps` out, since it would show the dropped variables."
        }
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
        Rule::Protected if block.program == "git-lfs" => {
            "git-lfs could not install its hooks, and without them a push uploads no LFS content. \
             Run `git lfs update` once outside the fence."
        }
        Rule::Protected
            if block.action == Action::Delete
                && block
                    .target
                    .path()
                    .is_some_and(|at| at.iter().any(|name| name == "worktrees")) =>
        {
            "That is the git folder of a worktree outside the fence, whose files would be left without a repository."
        }
        Rule::Protected
            if run.outcome.exit == Exit::Code(0)
                && block.target.path().is_some_and(|at| at.iter().any(|name| name == "hooks")) =>
        {
            "The program may have reported success, but the hook was not changed. To install it, run that step outside the fence."
        }
        Rule::Outside if block.program == "ssh" && block.action != Action::Write => {
            "ssh cannot share connections through a ControlPath there. Pass `-o ControlPath=none`, or set \
             `ControlPath /tmp/ssh-%C` in ~/.ssh/config."
        }
        Rule::Outside
            if block.target.path().is_some_and(|path| {
                Adviser::new(run.policy).installs_program(path)
                    && that_would_allow(path, &run.policy.profiles, &run.policy.host).is_none()
            }) =>
        {
            "That installs a program which later runs unfenced, so no grant is advised. Install it outside the fence, \
             or run it without installing, as uvx, pipx run and npx do."
        }
        Rule::Outside if block.target.path().is_some_and(is_random_in_home) => {
            "That name looks random, and no grant covers a name that changes. To give the program a home of its own, \
             run: fenced -c 'HOME=$(mktemp -d) COMMAND'. If the name is always the same, make it outside the fence, and name it to `fenced allow`."
        }
        Rule::Outside if block.target.path().is_some_and(is_database_in_home) => {
            "SQLite makes and deletes a journal beside its database, so a grant of the file alone will not do. \
             Give the database a folder of its own, and name that to `fenced allow`."
        }
        Rule::Network
            if block.program == "ssh"
                && run.policy.profiles.iter().any(|profile| profile.is_private) =>
        {
            let host = text::quote(block.target.host()?.short());
            return Some(format!(
                "ssh also needs its keys, which are hidden. Run that step by itself, with `--host {host} --readable ~/.ssh`, \
                 and keep untrusted code out of it."
            ));
        }
        Rule::Outside => {
            let path = block.target.path()?;
            let Some(name) = that_would_allow(path, &run.policy.profiles, &run.policy.host) else {
                return for_new_file(block.action, path, run);
            };
            return Some(format!(
                "The {name} profile covers that: `fenced --profile {name} ...`, or list it under `profiles`."
            ));
        }
        _ => return None,
    };
    Some(sentence.to_owned())
}

/// For a tool's dotfile whose folder, such as home, is too wide to grant.
fn for_new_file(action: Action, path: &Path, run: &Run) -> Option<String> {
    let adviser = Adviser::new(run.policy);
    let in_home = path.strip_prefix(run.policy.host.home.as_ref()?).ok()?;
    let needs_to_exist = action == Action::Write
        && in_home.as_os_str().as_encoded_bytes().starts_with(b".")
        && path.symlink_metadata().is_err()
        && adviser.grant_for(action, path).is_none()
        && adviser.is_safe_to_name(path);
    needs_to_exist.then(|| {
        "Only a file that exists can be granted. The user can create it outside the fence, and then name it to `fenced allow`."
            .to_owned()
    })
}

fn for_hidden(block: &Block, run: &Run) -> Option<String> {
    let (policy, path) = (run.policy, block.target.path()?);
    let sentence = match policy.rules.hiding(path) {
        None if block.action == Action::Read
            && !path.starts_with("/proc")
            && !has_other_names(path) =>
        {
            "What is made beside a hidden path during a run cannot be read until the next run."
        }
        Some(_) if policy.project.git_config(&policy.host).files.contains_key(path) => {
            "git's config holds a token, so it is read without that, and cannot be changed. A credential helper would keep the token out of it."
        }
        Some(hidden) if hidden.is_inside() && block.program == "git" => {
            let file = text::quote(path.strip_prefix(&policy.host.working_dir).unwrap_or(path));
            return Some(format!(
                "git leaves a hidden file alone if it is ignored and untracked. If git tracks it, its commits hold a readable copy: \
                 pass `--readable {file}`, or run `git update-index --skip-worktree {file}`."
            ));
        }
        Some(hidden)
            if hidden.is_inside()
                && block.action == Action::Read
                && !went_for_credentials(run.ledger, policy) =>
        {
            let file = text::quote(path.strip_prefix(&policy.host.working_dir).unwrap_or(path));
            let empty = if cfg!(target_os = "macos") {
                String::new()
            } else {
                format!("`--empty {file}` gives a loader an empty file, and ")
            };
            return Some(format!(
                "What is marked (hidden) is kept from the command on purpose. For the user: {empty}`--readable {file}` opens it."
            ));
        }
        _ => match Adviser::new(policy).readable_for(path) {
            Some(place) if !went_for_credentials(run.ledger, policy) => {
                let place = text::quote_path(&place, policy.host.home.as_deref());
                return Some(format!(
                    "If it needs the code there, pass `--readable {place}`, or list that under `readable`."
                ));
            }
            _ => "What is marked (hidden) is kept from the command on purpose.",
        },
    };
    Some(sentence.to_owned())
}

fn for_service(target: &Target, run: &Run) -> Option<String> {
    let Target::Other(words) = target else { return None };
    let service = Service::denied(words)?;
    if let Some(name) = with_service(&service) {
        return Some(format!(
            "The {name} profile has that service: `fenced --profile {name} ...`."
        ));
    }
    let file = run.policy.show(&run.policy.host.config_folder()?.join("profiles/own.toml"));
    let line = format!("{} = [\"{}\"]", service.kind.key(), service.name());
    Some(format!(
        "If that service is why it failed, add `{line}` under `[[tool]]` in {file}, and pass `--profile own`."
    ))
}

fn has_other_names(file: &Path) -> bool {
    file.symlink_metadata().is_ok_and(|found| found.nlink() > 1)
}

fn for_host(target: &Target, run: &Run) -> Option<String> {
    let sentence = match target.host() {
        None if *target == Target::Other(CONNECTED_UDP.to_owned()) => {
            "Before Linux 7.2, UDP between the command's own sockets works only where each datagram names its address."
        }
        _ if run.policy.run.network.value == NetworkMode::Off
            && !run.policy.admitted.entries.iter().all(|(entry, _)| entry.key != "hosts") =>
        {
            "With the network off, no host is reached, not even a listed one on this machine. Use network = \"hosts\" in its place, and list only what this command needs."
        }
        _ if run.policy.run.network.value == NetworkMode::Off => {
            "To let it reach some hosts, set network = \"hosts\", or pass --network hosts."
        }
        None if cfg!(target_os = "macos") => {
            "On macOS a program reaches a listed host only through the proxy variables, and this one did not use them."
        }
        None => {
            "Only TCP can be allowed. UDP to another program, and multicast, need network = \"open\"."
        }
        _ if went_for_credentials(run.ledger, run.policy) => {
            "This run went for credentials too, so allow no host until you know which code asked for it."
        }
        Some(to) if to.advisable().is_none() => {
            "A link-local or metadata address can hand out this machine's credentials, so it is never advised."
        }
        Some(to) if run.policy.lists_exactly(to) => {
            return Some(format!(
                "{to} is listed. Either the name leads to this machine or to a link-local address, or the program spoke no TLS on port 443. To allow that, list the address."
            ));
        }
        Some(to) if matches!(run.policy.judge_host(to), Verdict::ListedHost { .. }) => {
            "A wildcard does not cover a name that leads to a private address, or anything but TLS on port 443."
        }
        Some(to) if to.port == DNS => {
            "Port 53 means that the name was only looked up. It got a made-up address, and no resolver was asked."
        }
        Some(_) => return None,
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
        let quoted = text::quote_path(socket, run.policy.host.home.as_deref());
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
