//! Protected paths.

use crate::support::{Mode, Run, World, snapshot};

fn guarded() -> World {
    let world = World::new().with_git();
    world.write("fenced.toml", "protect = ['data/backups', '.env', 'absent']");
    world.write("data/backups/one", "intact");
    world.write("real/env", "intact");
    world.prepare("ln -s real/env .env; ln -s data/backups/one link; echo x > other; echo x > .git/hooks/pre-push");
    world
}

#[test]
fn a_protected_path_cannot_be_changed_by_any_route() {
    for line in [
        "echo x >> data/backups/one",
        "echo x > link",
        "touch data/backups/two",
        "chmod 600 data/backups/one",
        "rm -rf data",
        "mv other data/backups/one",
        "mv data/backups away",
        "mv data away",
        "ln data/backups/one second",
        "echo x > real/env",
        "rm .env",
        "touch absent",
        "mkdir absent",
        "ln -s other absent",
        "echo >> fenced.toml",
        "echo x > .git/hooks/pre-commit",
        "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit",
        "mv .git away",
        "echo ../../api > .git/commondir",
        "mkdir .claude && echo {} > .claude/settings.json",
        #[cfg(target_os = "linux")]
        "mkdir made && echo {} > made/settings.json && mv made .claude",
        "mkdir made && ln -s made .claude",
        "ln -s elsewhere made && mv made .codex",
    ] {
        guarded().sh().line(line).exits(0);
        let world = guarded();
        let watched =
            || ["data/backups", "real", ".git/hooks"].map(|path| snapshot(&world.root.join(path)));
        let before = watched();
        world.supervised().line(line).fails().says("(protected)").never_says("warning");
        assert_eq!(watched(), before, "{line}");
        assert_eq!(world.report_without_noise()["blocked"][0]["rule"], "protected");
    }
}

#[test]
fn what_lies_beside_a_protected_path_is_free() {
    let line = "set -e; cat .env > data/copy; mkdir .claude; touch .claude/notes
        mkdir -p node_modules/x/.claude; touch node_modules/x/.claude/settings.json sub/fenced.toml";
    guarded().fenced().line(line).succeeds_silently();
    if cfg!(target_os = "linux") {
        guarded()
            .fenced()
            .line("mkdir .claude && mv .claude away && mv away .claude && rmdir .claude")
            .succeeds_silently();
    }
}

#[test]
fn unprotect_lifts_a_default() {
    let world = guarded();
    world
        .fenced()
        .line("echo x > .git/hooks/pre-commit")
        .fails()
        .says("fenced --unprotect .git/hooks");
    assert!(world.can_write(&["--unprotect", ".git/hooks"], ".git/hooks/pre-commit"));
    assert!(!world.can_write(&["--unprotect", ".git/hooks", "--protect", "other"], "other"));
}

#[cfg(target_os = "linux")]
#[test]
fn with_no_supervisor_a_written_rule_is_an_error_and_a_default_is_checked_afterwards() {
    let world = guarded();
    world
        .in_mode(Mode::KernelOnly)
        .arg("true")
        .run()
        .exits(125)
        .says("fenced.toml:1: protecting")
        .says("needs the supervisor");
    world.fenced().line("fenced touch nested").succeeds_silently();
    world.fenced().line("fenced --protect other true").exits(125).says("the outer fence");

    let line = "echo x > .mcp.json; echo y >> data/backups/one; rm .git/hooks/pre-push";
    let ran = world.in_mode(Mode::KernelOnly).arg("--best-effort").line(line).exits(0);
    ran.says(".mcp.json was created").says("backups/one was changed").says("pre-push was deleted");
    assert_eq!(world.report()["changed"].as_array().unwrap().len(), 3);
    assert!(world.report()["not_enforced"].to_string().contains("protected paths"));

    world.write("../../../system.toml", "protect = ['other']");
    world.in_mode(Mode::KernelOnly).args(["--best-effort", "true"]).run().exits(125);
}

#[test]
fn a_protection_holds_from_a_subfolder_whatever_the_checkouts_edge() {
    let world = World::new();
    world.write("fenced.toml", "protect = ['app/.env']");
    world.write("app/.env", "intact");
    for line in ["rm .env", "git init -q; rm .env", "rm .env"] {
        world.fenced().current_dir(world.root.join("app")).line(line).fails().says("(protected)");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn setting_the_mode_or_owner_that_it_has_is_no_change() {
    guarded().fenced().line("chmod -R u+w . && chown -R $(id -u) .").succeeds_silently();
}
