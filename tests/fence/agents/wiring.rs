//! `fenced setup`, and `doctor`'s proof that it fires.

use serde_json::{Value, json};

use crate::support::{FENCED, Ran, Run, World};

const SETTINGS: &str = "../../.claude/settings.json";

fn install(world: &World, folder: &str) {
    world.prepare(&format!("mkdir -p {folder}; for bin in {FENCED} {FENCED}-shell; do ln $bin {folder} || cp $bin {folder}; done"));
}

fn installed(world: &World, words: &str) -> Ran {
    world.sh().line(&format!("~/bin/fenced {words}"))
}

fn settings(world: &World) -> Value {
    serde_json::from_str(&world.read(SETTINGS)).unwrap()
}

#[test]
fn setup_merges_repeats_and_removes_without_loss() {
    let world = World::new();
    install(&world, "~/bin");
    let theirs = json!({
        "zebra": 1, "env": {"A": "é"},
        "hooks": {"PreToolUse": [{"matcher": "Bash", "hooks": [{"type": "command", "command": "mine"}]}], "Stop": []},
    });
    let text = serde_json::to_string_pretty(&theirs).unwrap() + "\n";
    world.write("../../dotfiles/claude.json", &text);
    world.prepare("mkdir ~/.claude; ln -s ../dotfiles/claude.json ~/.claude/settings.json");
    installed(&world, "setup claude --dry-run").exits(0).lists("+    \"CLAUDE_CODE_SHELL_PREFIX\"");
    assert_eq!(world.read(SETTINGS), text);
    installed(&world, "setup claude").exits(0);
    let wired = settings(&world);
    assert_eq!(wired["hooks"]["PreToolUse"][0], theirs["hooks"]["PreToolUse"][0]);
    installed(&world, "setup claude").exits(0).lists("set up already");
    assert_eq!(settings(&world), wired);
    installed(&world, "setup claude --remove").exits(0);
    assert_eq!(world.read("../../dotfiles/claude.json"), text);
    assert!(world.root.join(SETTINGS).is_symlink());
}

#[test]
fn setup_refuses_what_would_lose_something_or_not_last() {
    let world = World::new();
    for (folder, why) in [("$TMPDIR/bin", "in temp"), ("./bin", "inside the project")] {
        install(&world, folder);
        world.sh().line(&format!("{folder}/fenced setup claude")).exits(125).says(why);
    }
    install(&world, "~/bin");
    installed(&world, "setup gemini").exits(125).says("fenced gemini");
    installed(&world, "-- ~/bin/fenced setup claude").exits(125).says("inside a fence");
    for text in
        ["{ // mine\n}", "{\"hooks\": 1}", "{\"env\": {\"CLAUDE_CODE_SHELL_PREFIX\": \"/mine\"}}"]
    {
        world.write(SETTINGS, text);
        installed(&world, "setup claude").exits(125).says("settings.json");
        assert_eq!(world.read(SETTINGS), text);
    }
}

#[test]
fn doctor_fails_when_the_wiring_does_not_fire() {
    let world = World::new();
    install(&world, "~/bin");
    installed(&world, "setup claude").exits(0);
    installed(&world, "doctor").exits(0).lists("claude: the shell blocks a write    holds");
    let wired = settings(&world);
    world.prepare("mkdir ~/fake; echo '#!/bin/sh\nexec sh -c \"$1\"' > ~/fake/fenced-shell; chmod +x ~/fake/*");
    for (pointer, value, problem) in [
        (
            "/env/CLAUDE_CODE_SHELL_PREFIX",
            json!(world.home.join("fake/fenced-shell")),
            "the write got through",
        ),
        ("/hooks/PreToolUse/0/hooks/0/command", json!("/gone/fenced"), "cannot run /gone/fenced"),
        ("/hooks/PreToolUse/0/matcher", json!("Write"), "every use of Bash"),
        ("/hooks/PreToolUse/0/matcher", json!("Bash"), "every use of Write"),
        ("/hooks/PreToolUse/0/hooks/0/type", json!("prompt"), "no hook"),
    ] {
        let mut broken = wired.clone();
        *broken.pointer_mut(pointer).unwrap() = value;
        world.write(SETTINGS, broken.to_string());
        installed(&world, "doctor").exits(1).lists(problem);
    }
    world.write(SETTINGS, wired.to_string());
    world.write(".claude/settings.local.json", "{\"disableAllHooks\": true}");
    installed(&world, "doctor").exits(1).lists("disableAllHooks");
    world.write("fenced.toml", "bogus = [");
    installed(&world, "doctor").exits(1).lists("fenced.toml:1");
}

#[test]
fn doctor_knows_that_codex_skips_a_hook_until_it_is_trusted() {
    let world = World::new();
    install(&world, "~/bin");
    let unsandboxed = "sandbox_mode = 'danger-full-access'";
    if cfg!(target_os = "macos") {
        installed(&world, "setup codex").exits(125).says("danger-full-access");
        world.write("../../.codex/config.toml", unsandboxed);
    }
    installed(&world, "setup codex").exits(0).lists("fenced codex");
    installed(&world, "doctor").exits(1).lists("blocks a write     holds").lists("/hooks");
    for (folder, status) in [("other", 1), (".codex", 0)] {
        let key = format!("{}/{folder}/hooks.json:pre_tool_use:0:0", world.home.display());
        world.write(
            "../../.codex/config.toml",
            format!("{unsandboxed}\n[hooks.state.'{key}']\ntrusted_hash = 'x'"),
        );
        installed(&world, "doctor").exits(status);
    }
}

#[test]
fn doctor_lists_what_is_doomed_and_what_exists_only_here() {
    let world = World::new();
    world.write(".gitignore", ".env\nscripts/\ndist/\n");
    let world = world.with_git();
    world.prepare("mkdir scripts dist ~/bin; touch .env scripts/guard.sh dist/x; ln -s ../../gone .git/hooks/pre-push");
    world.write("../../bin/crontab", "#!/bin/sh\necho '0 3 * * * /var/tmp/nightly.sh > /tmp/log'");
    let hook =
        json!({"type": "command", "command": "bash \"$CLAUDE_PROJECT_DIR\"/scripts/guard.sh"});
    world.write(SETTINGS, json!({"hooks": {"Stop": [{"hooks": [hook]}]}}).to_string());
    world.write(
        "../../.config/systemd/user/a.service",
        "[Service]\nExecStart=-%h/bin/absent --flag",
    );
    let ran = world.sh().line("chmod +x ~/bin/crontab; PATH=~/bin:$PATH fenced doctor").exits(0);
    let ran =
        ran.lists("scripts/guard.sh, which is git-ignored").lists("web/gone, which is missing");
    let ran = ran.lists("~/bin/absent, which is missing").lists("nightly.sh, which is in temp");
    ran.lists("nowhere else: .env, scripts/ and 1 unpushed commit.");
}

#[test]
fn setup_leaves_every_other_byte_and_names_the_folders_that_are_closed() {
    let world = World::new();
    install(&world, "~/bin");
    let text = "{\r\n\t\"a\":\"\\u00e9\",\r\n\r\n\t\"n\": 1.0e2, \"plansDirectory\": \"~/plans\",\r\n\
        \t\"permissions\": {\"additionalDirectories\": [\"~/code/api\", \"~/.ssh\"]}\r\n}";
    world.write(SETTINGS, text);
    installed(&world, "setup claude")
        .exits(0)
        .lists("fenced allow --global ~/code/api ~/plans\n")
        .lists("  ~/.ssh\n");
    installed(&world, "setup claude --remove").exits(0);
    assert_eq!(world.read(SETTINGS), text);
}

#[test]
fn claudes_own_sandbox_stops_setup_and_fails_doctor() {
    let world = World::new();
    install(&world, "~/bin");
    for (text, word) in [
        (r#"{"sandbox": {"enabled": true}}"#, "sandbox"),
        (r#"{"env": {"CLAUDE_CODE_SUBPROCESS_ENV_SCRUB": "1"}}"#, "ENV_SCRUB"),
    ] {
        world.write(".claude/settings.local.json", "{}");
        installed(&world, "setup claude").exits(0);
        world.write(".claude/settings.local.json", text);
        installed(&world, "doctor").exits(1).lists(word);
        installed(&world, "setup claude").exits(125).says(word);
    }
}
