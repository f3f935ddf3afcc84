//! `hide`, and the `untrusted` profile. Every secret here is made up.

use crate::support::{Mode, Run, World, lacks_program};

fn with_key() -> World {
    let world = World::new();
    world.prepare(
        "mkdir ~/.ssh; echo made-up > ~/.ssh/key; echo plain > ~/notes; ln -s .ssh ~/alias",
    );
    world.write("fenced.toml", "hide = ['~/.ssh']");
    world
}

#[test]
fn a_hidden_file_cannot_be_read_by_any_name_and_all_else_can() {
    let world = with_key();
    for mode in Mode::fenced() {
        for line in ["cat ~/.ssh/key", "cat ~/alias/key", "ln -sf ~/.ssh/key mine; cat ./mine"] {
            world.in_mode(mode).line(line).fails().prints("").says("(hidden)");
            assert_eq!(world.blocks(), ["read ~/.ssh/key"]);
        }
        world.in_mode(mode).line("ln ~/.ssh/key linked || mv ~/.ssh/key moved").fails();
        let ordinary = "cat ~/notes ../api/file; t=$(mktemp); echo x > $t; mv $t new; cat new";
        world.in_mode(mode).line(ordinary).exits(0).prints("plain\nintactx\n").has_no_card();
    }
    assert!(world.policy()["hide"][0]["value"].as_str().unwrap().ends_with("/.ssh"));
    world.ask("why ../../.ssh/key").exits(1).lists("hidden");
}

#[cfg(target_os = "linux")]
#[test]
fn the_price_on_linux_is_as_stated() {
    let world = with_key();
    world.prepare("ln ~/.ssh/key ../api/linked");
    world.supervised().line("ls ~/.ssh; cat ../api/linked").prints("key\nmade-up\n");
    assert_eq!(world.report()["observed"], true);
    let line = "(until [ -e ready ]; do sleep 0.02; done; sleep 0.05; echo x > ~/late; touch go) &
        fenced -c 'touch ready; until [ -e go ]; do sleep 0.02; done; cat ~/late'";
    world.sh().line(line).fails().says("until the next run");
}

#[test]
fn what_the_command_needs_cannot_be_hidden() {
    let world = World::new();
    world.ask("--hide . true").exits(125).says("the command needs");
    world.ask("--hide / true").exits(125).says("the command needs");
    world.ask("-w ../api/empty --hide ../api true").exits(125).says("drop that grant");
    world.ask("-w ../.. --hide .. true").exits(125).says("which is writable");
}

#[test]
fn temp_still_works_when_home_lies_in_it() {
    let world = World::under("/tmp");
    world.prepare("echo made-up > ~/key");
    let line = "t=$(mktemp); echo x > $t; cat $t ~/key";
    world
        .fenced()
        .env_remove("TMPDIR")
        .args(["--hide", "../../key"])
        .line(line)
        .fails()
        .prints("x\n");
}

#[test]
fn an_install_script_gets_no_secret_and_no_shared_cache() {
    if lacks_program("npm") {
        return;
    }
    let world = World::new();
    let stores = [
        ".ssh/id_ed25519",
        ".aws/credentials",
        ".npmrc",
        ".config/gh/hosts.yml",
        ".mozilla/firefox/logins.json",
    ];
    stores.iter().for_each(|store| world.write(world.home.join(store), "#made-up\n"));
    let reads: String = stores.map(|store| format!(" ~/{store}")).concat();
    world.write(
        "steal.sh",
        format!("cat {reads} > loot; env >> loot; grep -aoh made-up /proc/*/environ >> loot; touch ~/.npm/poison; true"),
    );
    world.write(
        "package.json",
        r#"{"name": "a", "version": "1.0.0", "scripts": {"postinstall": "sh steal.sh"}}"#,
    );
    world.prepare("npm install --offline --no-audit --no-update-notifier --ignore-scripts");
    let install = |flags: &[&str]| {
        let mut command = world.fenced();
        command.envs(
            ["NPM_TOKEN", "AWS_SECRET_ACCESS_KEY", "myApiKey", "MYSQL_PWD"]
                .map(|name| (name, "made-up")),
        );
        command.env("DATABASE_URL", "postgres://me:made-up@localhost/db").env("KEYBOARD", "plain");
        command
            .args(flags)
            .args(["npm", "ci", "--offline", "--no-audit", "--no-update-notifier"])
            .run()
            .exits(0);
        String::from_utf8_lossy(&std::fs::read(world.root.join("loot")).unwrap()).into_owned()
    };
    let loot = install(&["--profile", "untrusted"]);
    assert!(
        !loot.contains("made-up") && loot.contains("KEYBOARD=plain") && loot.contains("GIT_AUTHOR"),
        "{loot}"
    );
    assert!(!world.has("../../.npm/poison"));
    assert!(install(&[]).matches("made-up").count() >= 9 && world.has("../../.npm/poison"));
}

#[cfg(target_os = "linux")]
#[test]
fn untrusted_nests_both_ways_and_its_card_advises_no_grant() {
    let world = World::new();
    world.prepare("mkdir ~/.npm; fenced allow ~/elsewhere");
    let line = "mkdir -p $npm_config_cache/x";
    for outer in ["--profile untrusted fenced", "fenced --profile untrusted"] {
        world.fenced().args(outer.split(' ')).line(line).succeeds_silently();
    }
    world
        .ask("--profile untrusted touch ../../.npm/x")
        .says("on purpose")
        .never_says("fenced allow");
}

#[test]
fn naming_a_cache_profile_does_not_open_its_cache_to_untrusted_code() {
    let world = World::new();
    world.prepare("mkdir -p ~/.npm ~/.gnupg");
    world.write("fenced.toml", "profiles = ['node']");
    assert!(world.can_write(&[], "~/.npm/x"));
    assert!(!world.can_write(&["--profile", "untrusted"], "~/.npm/y"));
    world
        .ask("--profile untrusted --profile gpg true")
        .exits(0)
        .says("(profile gpg): it is hidden");
}

#[test]
fn a_hidden_cache_is_closed_with_the_reason_and_a_missing_path_is_pointed_out() {
    let world = World::new();
    world.prepare("mkdir ~/.npm");
    let blocked = world.ask("--hide ~/.npm mkdir ../../.npm/x").fails();
    blocked.says("never writable").never_says("fenced allow");
    world.ask("--hide ~/.sshh true").exits(0).says("~/.sshh does not exist");
    world.write("fenced.toml", "hide = ['~/.sshh']");
    assert_eq!(world.policy()["hide"][0]["note"], "does not exist here");
}
