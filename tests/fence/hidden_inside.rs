//! `hide` for a path in a writable folder, and the project's secrets under `strict`. All are made up.

use crate::support::{Run, World, lacks_program};

fn with_env() -> World {
    let world = World::new().with_git();
    world.write("fenced.toml", "hide = ['.env', 'config/keys']");
    world.write(".gitignore", ".env\nconfig/keys\n");
    world.write(".env", "made-up\n");
    world.write("config/keys/one", "made-up\n");
    world.prepare("git add -A; git commit -qm policy");
    world
}

fn hidden_under_strict(world: &World) -> Vec<String> {
    let policy: serde_json::Value =
        serde_json::from_str(&world.ask("policy --json --profile strict").exits(0).stdout).unwrap();
    let root = format!("{}/", world.root.display());
    let paths = policy["hide"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|entry| entry["value"].as_str()?.strip_prefix(&root));
    let mut paths: Vec<_> = paths.map(str::to_owned).collect();
    paths.sort();
    paths
}

#[test]
fn it_cannot_be_read_changed_or_moved() {
    let world = with_env();
    for line in [
        "cat .env",
        "cat sub/../.env",
        "ln -sf .env soft; cat soft",
        "ln .env hard; cat hard",
        "cp .env copy; cat copy",
        "mv .env moved; cat moved",
        "cat <>.env",
        "cat config/keys/one",
        "mv config other; cat other/keys/one",
        "echo x >> .env",
        "echo x > new; mv -f new .env",
        "rm -f .env",
        "rm -rf config",
        "chmod 0 .env",
    ] {
        world.supervised().line(line).fails().prints("").says("fenced: blocked");
        assert_eq!([world.read(".env"), world.read("config/keys/one")], ["made-up\n"; 2], "{line}");
    }
    world.supervised().line("cat .env 2>/dev/null; true").exits(0).says("(hidden)").says("cat");
    assert_eq!(world.blocks(), ["read ~/code/web/.env"]);
    world.fenced().args(["--on-block", "fail"]).line("cat .env 2>/dev/null; true").exits(123);
    world.ask("why .env").exits(1).lists("hidden");
    world.sh().line("cat .env").prints("made-up\n");
}

#[cfg(target_os = "linux")]
#[test]
fn nor_by_another_name_or_by_a_program_that_hides_its_memory() {
    if lacks_program("python3") {
        return;
    }
    let world = with_env();
    world.prepare("ln .env earlier; ln config/keys/one ../api/earlier");
    let python = |code: &str| {
        format!("/usr/bin/env -i PATH=/usr/bin:/bin python3 -c 'import os, ctypes; {code}'")
    };
    for line in [
        "cat earlier".to_owned(),
        "echo x > earlier".to_owned(),
        "cat ../api/earlier".to_owned(),
        "cat /proc/self/cwd/.env".to_owned(),
        "cat /proc/self/root/$PWD/.env".to_owned(),
        python(r#"print(open("/proc/self/fd/%d" % os.open(".env", os.O_PATH)).read())"#),
        python(r#"print(os.read(os.open(".env", os.O_RDONLY | os.O_CREAT), 9))"#),
        python(
            r#"ctypes.CDLL(None).prctl(4, 0, 0, 0, 0); open("sub/file"); print(open(".env").read())"#,
        ),
    ] {
        world.supervised().line(&line).fails().prints("").says("(hidden)").never_says("next run");
    }
    assert_eq!(world.read(".env"), "made-up\n");
}

#[test]
fn git_and_all_else_go_on_working() {
    let world = with_env();
    let line = "set -e; echo 2 > sub/file; echo x > new; cat new; git status -s; git stash -qu; git stash pop -q
        git add -A; git commit -qm next; git gc -q; git status -s";
    world.supervised().line(line).succeeds_silently().prints("x\n M sub/file\n?? new\n");
    assert_eq!(world.read(".env"), "made-up\n");
}

#[cfg(target_os = "linux")]
#[test]
fn it_needs_a_supervisor_which_may_be_an_outer_one() {
    let world = with_env();
    for flags in ["--kernel-only", "--kernel-only --best-effort"] {
        world.ask(&format!("{flags} cat .env")).exits(125).prints("").says("needs the supervisor");
    }
    world.ask("fenced cat .env").exits(1).prints("").says("(hidden)");
    world.ask("fenced --hide sub/file true").exits(125).says("needs the supervisor");
}

#[test]
fn a_hidden_link_stays_where_it_points() {
    let world = World::new();
    world.prepare("ln -s ../api/file .env");
    world.fenced().args(["--hide", ".env"]).line("cat .env; rm -f .env").fails().prints("");
    assert!(world.has(".env"));
}

#[test]
fn strict_hides_the_secrets_that_git_does_not_have() {
    let world = World::new().with_git();
    world.write(".gitignore", ".env\n*.local\n*.pem\nsecrets\nnode_modules\ncerts\n.npmrc\n");
    let secret = [".env", ".npmrc", "apps/web/.env.local", "certs/own.key", "secrets", "tls.pem"];
    for file in [
        ".env",
        "apps/web/.env.local",
        "certs/own.key",
        "secrets/a",
        "tls.pem",
        "node_modules/x/ca.pem",
        ".env.test",
        "src/secrets.ts",
    ] {
        world.write(file, "made-up\n");
    }
    world.write(".npmrc", "//mirror.example.com/:_authToken=made-up\n");
    world.prepare("git add -A; git commit -qm more; touch .env.example src/credentials.ts");
    assert_eq!(hidden_under_strict(&world), secret);

    // A run must not open them for the next one.
    let line = "echo > .gitignore; git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:sub/file),.env";
    world.fenced().args(["--profile", "strict"]).line(line).exits(0);
    world
        .ask("--profile strict cat .env apps/web/.env.local .env.test")
        .fails()
        .prints("made-up\n");
    world.ask("--profile strict --readable .env cat .env").exits(0).prints("made-up\n");
    world.ask("--profile untrusted cat .env").succeeds_silently();
}

#[test]
fn strict_follows_a_link_and_covers_the_checkout_around_the_root() {
    let world = World::new().with_git();
    world.prepare("echo made-up | tee .env sub/dev sub/.env~; ln -s dev sub/.env");
    let line = "cat ../.env .env .env~ file";
    world
        .fenced()
        .current_dir(world.root.join("sub"))
        .args(["--profile", "strict", "--readable", ".."])
        .line(line)
        .prints("1\n");
}

#[test]
fn a_new_checkout_in_a_subfolder_hides_no_less() {
    let world = with_env();
    world.write("fenced.toml", "hide = ['.env', '~']\nnetwork = 'off'");
    world.fenced().line("git init -q sub").exits(0);
    let in_sub = |words: &str| {
        world.fenced().current_dir(world.root.join("sub")).args(words.split(' ')).run()
    };
    in_sub("cat ../.env ../../api/file").fails().prints("");
    in_sub("why example.com:443").exits(1);
}

#[test]
fn a_scan_does_not_take_the_users_edit_of_a_hidden_file_for_the_runs() {
    let world = World::new();
    world.write(".env", "old\n");
    let line = "fenced --undo-method scan touch first
        (until [ -e ready ]; do sleep 0.02; done; echo new > .env; touch go) &
        fenced --undo-method scan --hide .env -c 'touch ready; until [ -e go ]; do sleep 0.02; done' && fenced undo --yes";
    world.sh().line(line).exits(0).never_says("destroyed");
    assert_eq!(world.read(".env"), "new\n");
    world.ask("--undo-method scan rm .env").exits(0);
    world.ask("undo --yes").exits(0);
    assert_eq!(world.read(".env"), "new\n");
}

#[test]
fn a_token_is_passed_by_naming_its_variable() {
    let mut world = World::new();
    world.variables = vec![("NPM_TOKEN", "made-up".into()), ("OTHER_TOKEN", "other".into())];
    let shown =
        |flags: &str| world.fenced().args(flags.split(' ')).line("echo $NPM_TOKEN$OTHER_TOKEN");
    shown("--profile strict").prints("\n");
    let policy = world.ask("policy --json --profile untrusted --temp private").exits(0).stdout;
    let policy: serde_json::Value = serde_json::from_str(&policy).unwrap();
    assert_eq!(policy["unset"][0]["source"], "profile untrusted");
    shown("--profile strict --keep-env NPM_TOKEN").prints("made-up\n");
    shown("--keep-env NPM_TOKEN=made-up")
        .exits(125)
        .says("name of a variable")
        .never_says("made-up");
    world.write("fenced.toml", "keep_env = ['NPM_TOKEN']");
    shown("--profile strict").prints("\n").says("fenced trust");
    world.ask("trust").exits(0);
    shown("--profile strict").prints("made-up\n");
}
