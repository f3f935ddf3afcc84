//! `fenced claude` and its like.

use crate::support::{Ran, Run, World};

/// Runs a line through a shell that has the agent's name.
fn as_agent(world: &World, agent: &str, line: &str) -> Ran {
    let program = world.top.join(agent);
    let _ = std::os::unix::fs::symlink("/bin/sh", &program);
    world.fenced().arg(program).line(line)
}

#[test]
fn an_agents_state_is_writable_and_its_settings_are_not() {
    for (agent, state, settings) in [
        ("claude", ".claude", ".claude/settings.json"),
        ("codex", ".codex", ".codex/hooks.json"),
        ("gemini", ".gemini", ".gemini/settings.json"),
        ("opencode", ".local/share/opencode", ".config/opencode/opencode.json"),
        ("aider", ".aider", ".aider.conf.yml"),
    ] {
        let world = World::new();
        as_agent(&world, agent, &format!("echo x > ~/{state}/notes")).exits(0).has_no_card();
        as_agent(&world, agent, &format!("echo x > ~/{settings}")).fails();
        assert!(!world.can_write(&[], &format!("~/{state}/other")));
    }
}

#[test]
fn granting_an_agents_folder_does_not_grant_its_hooks() {
    let world = World::new();
    world.prepare("mkdir ~/.claude");
    let flags = ["-w", "../../.claude"];
    assert!(
        world.can_write(&flags, "~/.claude/notes")
            && !world.can_write(&flags, "~/.claude/settings.json")
    );
}

#[test]
fn claude_locks_and_replaces_its_account_file_and_nothing_else_in_home() {
    let world = World::new();
    world.prepare("echo old > ~/.claude.json; touch ~/.bashrc");
    let line = "set -e; cd; mkdir .claude.json.lock .claude.lock; touch .claude.lock; ! mkdir .claude.lock 2>&-
        echo new > .claude.json.tmp.1; chmod 600 .claude.json.tmp.1; mv .claude.json.tmp.1 .claude.json
        echo more >> .claude.json; rmdir .claude.json.lock .claude.lock";
    as_agent(&world, "claude", line).exits(0).has_no_card();
    assert_eq!(world.read("../../.claude.json"), "new\nmore\n");
    world.prepare("ln -s .bashrc ~/.claude.json.link");
    for line in [
        "touch ~/other",
        "mv ~/.bashrc ~/.claude.json.x",
        "mv ~/.claude.json ~/.bashrc",
        "echo x > ~/.claude.json.link",
    ] {
        as_agent(&world, "claude", line).fails();
    }
    assert_eq!(world.read("../../.bashrc"), "");
}

#[test]
fn undo_brings_back_wiped_state_and_does_not_rewind_a_conversation() {
    let world = World::new();
    (0..30).for_each(|file| world.write(format!("../../.claude/projects/{file}"), "talk"));
    as_agent(&world, "claude", "echo more >> ~/.claude/projects/1; touch made").exits(0);
    world.ask("undo --yes").exits(0);
    assert!(!world.has("made"));
    if !crate::support::always_scans() {
        as_agent(&world, "claude", "rm -r ~/.claude/projects; true").says("deleted 30 files");
        world.ask("undo --yes").exits(0);
    }
    assert_eq!(world.read("../../.claude/projects/1"), "talkmore\n");
}

#[test]
fn codex_is_told_how_to_switch_its_sandbox_off() {
    let world = World::new();
    as_agent(&world, "codex", "true").exits(0).says("--sandbox danger-full-access");
    as_agent(&world, "codex", "true --sandbox danger-full-access").succeeds_silently();
}

#[cfg(target_os = "linux")]
#[test]
fn a_tools_own_output_gets_a_card_even_if_the_error_is_swallowed() {
    let world = World::new();
    let line = "sh -c 'rm ../api/file ../api/file 2>/dev/null; true' > result 2>&1";
    as_agent(&world, "aider", line).exits(0).says("blocked 2 actions");
    assert_eq!(world.read("result").matches("fenced: blocked").count(), 1);
}
