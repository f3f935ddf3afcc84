//! No entry of a policy is dropped in silence.

use crate::support::{Run, World};

fn status_of(world: &World, flags: &str, key: &str) -> Vec<String> {
    let answer = world.ask(format!("policy --json {flags}").trim()).exits(0).stdout;
    let answer: serde_json::Value = serde_json::from_str(&answer).unwrap();
    let own = answer["entries"].as_array().unwrap().iter().filter(|entry| entry["key"] == key);
    own.map(|entry| entry["status"].as_str().unwrap().to_owned()).collect()
}

fn add_to_system(world: &World, keys: &str) {
    let file = world.top.join("system.toml");
    world.write(&file, format!("{keys}\n{}", world.read(&file)));
}

#[test]
fn an_exact_host_stays_beside_a_wildcard() {
    let world = World::new();
    world.write("fenced.toml", "hosts = ['*.corp.test', 'db.corp.test']");
    world.ask("why db.corp.test:443").exits(0).lists("it is listed");
}

#[test]
fn a_system_config_that_is_named_has_to_exist() {
    let world = World::new();
    let ran = world.fenced().env("FENCED_SYSTEM_CONFIG", "missing.toml").line("touch ran");
    ran.exits(125).says("missing.toml, which does not exist");
    assert!(!world.has("ran"));
}

#[test]
fn a_flag_that_a_profile_overrides_is_said() {
    let world = World::new();
    let flags = "--profile untrusted --temp shared";
    world
        .ask(&format!("{flags} true"))
        .exits(0)
        .says("skipped temp shared (command line): overridden by profile untrusted");
    assert_eq!(status_of(&world, flags, "temp"), ["overridden"]);
}

#[test]
fn a_project_needs_approval_for_undos_size_and_for_the_keys_that_hide_evidence() {
    let world = World::new();
    world.write(
        "fenced.toml",
        "quiet = true\nreport = 'out.json'\nkernel_only = true\nundo.max_size = '1TB'",
    );
    for key in ["quiet", "report", "kernel_only", "undo.max_size"] {
        assert_eq!(status_of(&world, "", key), ["awaiting approval"]);
    }
    world.write("fenced.toml", "quiet = true\nreport = 'out.json'");
    world.ask("true").exits(0).says("fenced trust");
    assert!(!world.has("out.json"));
    world.ask("trust").exits(0);
    world.fenced().line("rm ../api/file 2>&-; true").succeeds_silently();
    assert!(world.read("out.json").contains("blocked"));
}

#[test]
fn a_timeout_is_a_key_and_a_flag_cannot_lengthen_the_systems() {
    let world = World::new();
    add_to_system(&world, "timeout = '100ms'");
    world.ask("--timeout 1h30m sleep 30").exits(124).says("skipped timeout 5400s");
}

#[test]
fn nothing_later_widens_a_locked_key() {
    let world = World::new();
    world.ask("allow ../api").exits(0);
    add_to_system(&world, "hosts = ['a.test']\nlocked = ['hosts', 'writable']");
    for words in ["allow ../api", "allow --host b.test", "--learn true", "--root ../.. true"] {
        world.ask(words).exits(125).says("locks `");
    }
    world.ask("why a.test:443").exits(0);
    world.ask("why b.test:443 --host b.test").exits(1);
    world.ask("why ../api -w ../api").exits(1);
    assert_eq!(status_of(&world, "-w ../api", "writable"), ["locked out"; 2]);
    assert_eq!(status_of(&world, "--profile playwright", "profiles"), ["locked out"]);
    world.write("fenced.toml", "locked = ['hosts']");
    world.ask("true").exits(125).says("only the system's config");
}

#[cfg(target_os = "linux")]
#[test]
fn the_card_names_a_lock_or_the_approval_that_would_mend_a_block() {
    let world = World::new();
    world.write("fenced.toml", "writable = ['../api']");
    let ran = world.fenced().line("touch ../api/new").fails();
    ran.says("has not been approved").says("to run: fenced trust").never_says("fenced allow");
    world.ask("trust").exits(0);
    world.fenced().line("touch ../api/new").succeeds_silently();
    add_to_system(&world, "locked = ['writable']");
    world
        .fenced()
        .line("mkdir ~/.tool")
        .fails()
        .says("locks `writable`")
        .never_says("fenced allow");
}

#[test]
fn a_table_applies_when_it_is_chosen_and_needs_the_approval_of_its_entries() {
    let world = World::new();
    world.write("fenced.toml", "[profile.install]\nwritable = ['../api']\nprotect = ['src']");
    let why =
        |path: &str| world.fenced().env("FENCED_PROFILE", "install").args(["why", path]).run();
    world.ask("why src").exits(0);
    world.ask("why src --profile install").exits(1);
    why("../api").exits(1);
    world.ask("trust").exits(0).lists("code/api");
    why("../api").exits(0);
    world.ask("why ../api").exits(1);
    world
        .fenced()
        .env("FENCED_PROFILE", "strict")
        .arg("true")
        .run()
        .exits(125)
        .says("--profile strict");
    world.write("fenced.toml", "[profile.strict]\nnetwork = 'open'");
    world.ask("true").exits(125).says("name of a built-in profile");
}

#[cfg(target_os = "linux")]
#[test]
fn a_restriction_that_a_command_takes_out_of_a_table_is_held() {
    let world = World::new();
    world.write("fenced.toml", "[profile.test]\nprotect = ['src']");
    world
        .fenced()
        .args(["--unprotect", "fenced.toml"])
        .line("echo '[profile.test]' > fenced.toml")
        .exits(0);
    world.ask("why src --profile test").exits(1);
    world.ask("why src").exits(0);
    world.ask("trust").exits(0);
    world.ask("why src --profile test").exits(0);
}

#[test]
fn a_packages_file_restricts_and_leaves_the_root_where_it_is() {
    let world = World::new().with_git();
    world.write("fenced.toml", "");
    let in_package = |words: &str| {
        world.fenced().current_dir(world.root.join("sub")).args(words.split(' ')).run()
    };
    for (keys, flags) in [("root = false", ""), ("", " --root ..")] {
        world.write(
            "sub/fenced.toml",
            format!("{keys}\nprotect = ['src']\nwritable = ['~/code/api']"),
        );
        in_package(&format!("why ../node_modules{flags}")).exits(0);
        in_package(&format!("why src{flags}")).exits(1);
        in_package(&format!("policy --trust{flags}")).exits(0).says("only the file at the root");
    }
}

#[test]
fn a_default_stands_in_for_a_variable_and_an_empty_entry_is_left_out() {
    let world = World::new();
    world.write(
        "fenced.toml",
        "writable = ['${CACHE:-}', '${CACHE:-}/etc', '${OTHER:-~/code/api}']",
    );
    world.ask("--trust touch ../api/new").succeeds_silently();
    world.ask("why /etc --trust").exits(1);
    world.write("fenced.toml", "writable = ['$CACHE']");
    world.ask("true").exits(125).says("${CACHE:-}");
}

#[test]
fn a_restriction_that_comes_out_empty_is_said() {
    let world = World::new();
    world.write("fenced.toml", "protect = ['${UNSET:-}src', '${UNSET:-}/data']");
    assert_eq!(status_of(&world, "", "protect"), ["applied", "skipped"]);
    world.ask("why src").exits(1);
    world.ask("true").exits(0).says("its variable is not set");
}

#[test]
fn a_files_report_replaces_nothing_that_is_protected() {
    let world = World::new();
    world.write("fenced.toml", "report = '.mcp.json'");
    world.ask("--trust true").exits(125).says("it is protected");
    assert!(!world.has(".mcp.json"));
}
