//! A restriction that a fenced command takes out of a policy file holds until `fenced trust`.

use crate::support::{Run, World};

/// `main` has a policy that protects `.env`, and the branch `old` has none.
fn with_policy_on_main() -> World {
    let world = World::new().with_git();
    world.write(".env", "KEY");
    world.write("fenced.toml", "protect = ['.env']\non_block = 'fail'");
    world.prepare("git branch old; git add fenced.toml; git commit -qm policy");
    world
}

#[cfg(target_os = "linux")]
#[test]
fn a_branch_without_the_policy_lifts_nothing_until_it_is_trusted() {
    let world = with_policy_on_main();
    world.ask("git switch -q old").exits(123).says("still applies until `fenced trust`");
    world.fenced().line("rm .env; true").exits(123).says("still applying");
    world.sh().line("cd sub && fenced rm ../.env").fails();
    world.fenced().line("fenced trust").exits(125).says("inside a fence");
    assert_eq!(world.read(".env"), "KEY");
    world.ask("trust").exits(0).lists("No longer applies: protect .env");
    world.ask("rm .env").exits(0);
}

#[cfg(target_os = "linux")]
#[test]
fn the_users_own_change_applies_at_once_also_after_a_round_trip() {
    let world = with_policy_on_main();
    world.fenced().line("git switch -q old && git switch -q main").succeeds_silently();
    world.prepare("git switch -q old");
    world.ask("rm .env").exits(0).never_says("still applying");
}

#[test]
fn every_way_of_changing_the_file_is_covered() {
    let mut ways = vec![
        "fenced --unprotect fenced.toml rm fenced.toml",
        "fenced --unprotect fenced.toml -c 'echo > new; mv new fenced.toml'",
    ];
    if cfg!(target_os = "linux") {
        ways.extend([
            "fenced --kernel-only --best-effort -c 'echo > fenced.toml'",
            "fenced -c 'git switch -q old; exec sleep 60' & until [ ! -e fenced.toml ]; do sleep 0.02; done; kill -9 $!",
            "mv fenced.toml real; ln -s real fenced.toml; fenced --unprotect fenced.toml -c 'echo > real'",
        ]);
    }
    for way in ways {
        let world = with_policy_on_main();
        // A changed protected path fails the run, as this policy asks.
        world.prepare(&format!("{way} || [ $? = 123 ]"));
        assert!(!world.can_write(&[], ".env"), "{way}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn the_policy_of_a_root_further_down_is_held_and_one_that_the_run_made_is_not() {
    let world = World::new().with_git();
    world.write("sub/fenced.toml", "protect = ['file']");
    let make = "sleep 0.1; mkdir new; echo 'hide = \"~/x\"' > new/fenced.toml";
    world
        .fenced()
        .line(&format!("{make}; chmod 600 sub/fenced.toml; rm new/fenced.toml sub/fenced.toml"))
        .exits(0)
        .says("`fenced trust` is run in ~/code/web/sub")
        .never_says("new/");
    world.sh().line("cd sub && fenced rm file").fails();
}

#[test]
fn what_version_1_held_is_read_and_damage_fails_closed() {
    let world = World::new();
    world.write("fenced.toml", "protect = ['other']");
    world.ask("--unprotect fenced.toml rm fenced.toml").exits(0);
    let replace =
        |with: &str| world.prepare(&format!("cp {with} ~/.local/state/fenced/held/*.json"));
    replace(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fence/golden/held-1.json"));
    assert!(!world.can_write(&[], ".env") && world.policy()["on_block"]["value"] == "stop");
    replace("/dev/null");
    world.ask("true").exits(125).says("damaged").says("fenced trust");
    world.ask("trust").exits(0);
    world.ask("true").succeeds_silently();
}
