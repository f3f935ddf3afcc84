//! Profiles, and use in CI.

use crate::support::{Run, World, snapshot};

#[test]
fn a_cache_is_made_only_when_something_shows_the_need() {
    let mut world = World::new();
    // A scan keeps its mirror there.
    world.variables.push(("XDG_STATE_HOME", world.top.join("state")));
    let before = snapshot(&world.home);
    world.fenced().line("echo cargo go npm").exits(0);
    world.ask("policy --profile rust").exits(0);
    assert_eq!(snapshot(&world.home), before);

    world.write("Cargo.toml", "");
    world.fenced().line("uv --version; true").exits(0);
    assert!(
        world.has("../../.cargo/registry")
            && world.has("../../.cache/uv")
            && !world.has("../../.npm")
    );
}

#[test]
fn caches_are_granted_and_folders_of_programs_are_not() {
    let world = World::new();
    let caches = [
        "~/.cargo/registry",
        "~/.m2/repository",
        "~/go/pkg/mod",
        "~/.bun/install/cache",
        "~/.nuget/packages",
    ];
    let others =
        ["~/.cargo", "~/.cargo/bin", "~/.m2", "~/go/bin", "~/.bun/bin", "~/.cache", "~/.gnupg"];
    world.prepare(&format!("mkdir -p {} {}", caches.join(" "), others.join(" ")));
    for folder in caches.iter().chain(&others) {
        assert_eq!(
            world.can_write(&[], &format!("{folder}/x")),
            caches.contains(folder),
            "{folder}"
        );
    }
    assert!(
        world.can_write(&["--profile", "gpg"], "~/.gnupg/x")
            && !world.can_write(&["--profile", "gpg"], "~/.gnupg/gpg.conf")
    );
}

#[test]
fn a_variable_moves_a_cache_but_not_onto_home() {
    let world = World::new();
    world.fenced().env("GOCACHE", &world.sibling).line("touch ../api/new").succeeds_silently();
    world
        .fenced()
        .env("GOCACHE", &world.home)
        .line("touch ~/new")
        .fails()
        .says("skipped ~ (profile go)");
    world.fenced().env("TMPDIR", &world.home).line("touch ~/new").fails().says("skipped TMPDIR");
}

#[test]
fn a_profile_adds_to_a_variable_that_the_user_has_set() {
    let world = World::new();
    world.fenced().line("echo $GRADLE_OPTS").prints("\n");
    world.write("build.gradle", "");
    world.fenced().line("echo $GRADLE_OPTS").prints("-Dorg.gradle.daemon=false\n");
    world
        .fenced()
        .env("GRADLE_OPTS", "mine")
        .line("echo $GRADLE_OPTS")
        .prints("mine -Dorg.gradle.daemon=false\n");
}

#[test]
fn users_add_profiles_of_their_own() {
    let world = World::new();
    let file = "../../.config/fenced/profiles/mine.toml";
    world.write(file, "[[tool]]\ncaches = ['$MOVED | ~/.mine']\nenv = { MINE = '@first-cache' }");
    world.fenced().args(["--profile", "mine"]).line("touch $MINE/x ~/.mine/y").succeeds_silently();
    world.write(file, "[[tool]]\nmach_lookup = ['a\")) (allow default']");
    world.ask("--profile mine true").exits(125).says("only letters");
    world.write(file, "[[tool]]\ncache = []");
    world.ask("--profile mine true").exits(125).says("mine.toml:2").says("`caches`");
}

#[test]
fn a_github_step_has_its_files_an_annotation_and_a_summary() {
    let world = World::new();
    let step = |flags: &[&str], line: &str| {
        let mut fenced = world.supervised();
        for name in ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_ENV", "GITHUB_PATH"] {
            world.write(format!("../runner/{name}"), "");
            fenced.env(name, world.home.join("code/runner").join(name));
        }
        fenced.env("GITHUB_ACTIONS", "true").args(flags).line(line)
    };
    step(&[], "echo a=1 >> $GITHUB_OUTPUT; echo hi >> $GITHUB_STEP_SUMMARY").succeeds_silently();
    step(&["--profile", "github-env"], "echo A=1 >> $GITHUB_ENV; echo /x >> $GITHUB_PATH")
        .succeeds_silently();

    let ran = step(&[], "(echo A=1 >> $GITHUB_ENV) 2>/dev/null; printf unfinished >&2; mkdir ~/100% 2>/dev/null; true").exits(0);
    let commands: Vec<_> =
        ran.stderr.lines().filter(|line| line.trim_start().starts_with("::")).collect();
    assert!(
        matches!(commands[..], [only] if only.starts_with("::warning title=fenced::blocked 2 actions") && only.contains("100%25"))
    );
    assert!(ran.stderr.ends_with("╰─\n") && world.read("../runner/GITHUB_ENV").is_empty());
    assert!(
        world
            .read("../runner/GITHUB_STEP_SUMMARY")
            .contains("```text\n╭─ fenced: blocked 2 actions")
    );
}
