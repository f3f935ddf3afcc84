//! Nothing inside widens a later run.

use crate::support::{FENCED, Run, World};

#[test]
fn a_grant_waits_for_approval_and_the_command_still_runs() {
    let world = World::new().with_git();
    world.write("fenced.toml", "writable = ['../api']");
    let ran = world.fenced().arg("true").run().exits(0).says("run `fenced trust`");
    assert_eq!(ran.stderr.lines().count(), 1);
    assert!(!world.can_write(&[], "../api/new"));
    assert!(world.can_write(&["--trust"], "../api/new"));
    assert!(!world.can_write(&[], "../api/new"), "--trust stores nothing");

    assert!(world.ask("trust").exits(0).stdout.contains("writable ~/code/api"));
    world.write("fenced.toml", "# why\nwritable = \"~/code/api\" # spelled differently");
    world.fenced().line("touch ../api/new").succeeds_silently();
    world.prepare(
        "git add -A; git commit -qm policy; git worktree add -q ../second; git clone -q . ../clone",
    );
    world.sh().line("cd ../second && fenced touch ../api/new").succeeds_silently();
    world.sh().line("cd ../clone && fenced touch ../api/other").fails();

    world.prepare("mkdir ~/more");
    world.write("fenced.toml", "writable = ['../api', '~/more']");
    assert!(world.can_write(&[], "../api/new") && !world.can_write(&[], "~/more/new"));
    world.ask("trust --revoke").exits(0);
    assert!(!world.can_write(&[], "../api/new"));
    assert_eq!(
        world.sh().line("ls -ld ~/.local/state/fenced | cut -c 1-10").stdout,
        "drwx------\n"
    );
}

#[test]
fn only_what_widens_needs_approval() {
    for (text, widens) in [
        (
            "profiles = ['playwright', 'go']\nprotect = ['a']\ntemp = 'private'\non_block = 'stop'\nwritable = ['build']",
            false,
        ),
        ("leftovers = 'keep'", true),
        ("unprotect = ['.git/hooks']", true),
        ("profiles = ['gpg']", true),
        ("profiles = ['github-env']", true),
        ("profiles = ['mine']", true),
    ] {
        let world = World::new();
        world.write("../../.config/fenced/profiles/mine.toml", "writable = ['~/mine']");
        world.write("fenced.toml", text);
        assert_eq!(
            world.policy()["needs_approval"].as_array().unwrap().len(),
            usize::from(widens),
            "{text}"
        );
        world.ask("trust").exits(0);
        world.fenced().arg("true").run().succeeds_silently();
    }
}

#[test]
fn approvals_stored_by_version_1_are_read() {
    let world = World::new();
    world.prepare("mkdir ~/asked ~/given");
    world.write(
        "fenced.toml",
        "writable = ['~/asked']\nleftovers = 'keep'\nunprotect = ['.mcp.json']\nprofiles = ['gpg']",
    );
    let key = world.root.to_str().unwrap().bytes().fold(0xcbf29ce484222325_u64, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100000001b3)
    });
    let file = format!("../../.local/state/fenced/approvals/{key:016x}.json");
    let stored =
        include_str!("golden/approvals-1.json").replace("HOME", world.home.to_str().unwrap());
    world.write(&file, &stored);
    world.fenced().line("touch ~/asked/x ~/given/x").succeeds_silently();

    let newer = stored.replace("\"version\": 1", "\"version\": 99");
    world.write(&file, &newer);
    world.fenced().arg("true").run().exits(0).says("a newer fenced wrote them");
    world.ask("trust").exits(125);
    assert_eq!(world.read(&file), newer);
}

#[test]
fn a_planted_link_redirects_no_grant() {
    let world = World::new();
    world.prepare("mkdir -p out ~/tool/cache ../../../tmp/mine");
    world.write("fenced.toml", "writable = ['out', '~/tool', '~/tool/cache']");
    world.ask("trust").exits(0);
    let plant = "for place in out ~/tool/cache $TMPDIR/mine npm; do rm -rf $place; ln -s ~/code/api $place; done";
    world.fenced().line(plant).exits(0);
    assert!(!world.can_write(&[], "../api/new") && !world.can_write(&["--trust"], "../api/new"));
    for (variable, link) in
        [("TMPDIR", world.root.join("out")), ("npm_config_cache", world.root.join("npm"))]
    {
        world
            .fenced()
            .env(variable, link)
            .line("touch ../api/new")
            .fails()
            .says("a link that a fenced command can change");
    }
    world.ask("-w out true").exits(125).says("real path");

    world.prepare("ln -s code/api ~/my-own-link");
    assert!(world.can_write(&["-w", "../../my-own-link"], "../api/new"));
}

#[test]
fn a_policy_file_named_by_flag_needs_approval_only_where_a_command_could_write_it() {
    let world = World::new();
    world.write("ci.toml", "writable = ['../api']");
    world.write("../../mine.toml", "writable = ['code/api']");
    assert!(world.can_write(&["--policy", "../../mine.toml"], "../api/new"));
    assert!(!world.can_write(&["--policy", "ci.toml"], "../api/new"));
    world.ask("trust --policy ci.toml").exits(0);
    assert!(world.can_write(&["--policy", "ci.toml"], "../api/new"));
    assert!(!world.can_write(&["--policy", "ci.toml"], "ci.toml"));
}

#[test]
fn config_state_and_binary_stay_even_under_a_writable_path() {
    let world = World::new();
    world.prepare(&format!(
        "mkdir -p ~/bin ~/.config/fenced; touch ~/.config/fenced/config.toml; cp {FENCED} ~/bin/"
    ));
    world.write("fenced.toml", "leftovers = 'keep'");
    for line in [
        "echo 'temp = 1' > ~/.config/fenced/config.toml",
        "mv ~/.config ~/away",
        "mkdir -p ~/.local/state/fenced/approvals",
        "mkdir -p ~/made/fenced && rm -rf ~/.local/state && mv ~/made ~/.local/state",
        "rm ~/bin/fenced",
        "mv ~/bin ~/away",
        "env -u FENCED fenced trust",
    ] {
        world
            .command(world.home.join("bin/fenced"))
            .args(["--no-undo", "-w"])
            .arg(&world.home)
            .line(&format!("{line} || exit 1"))
            .exits(1)
            .says("(protected)");
    }
    world
        .fenced()
        .line("fenced allow ../api")
        .exits(125)
        .says("nothing inside a fence can widen it");
}
