//! Policy files: where they are found, how they are read, and how they combine.

use crate::support::{Run, World};

const USERS: &str = "../../.config/fenced/config.toml";
const SYSTEMS: &str = "../../../system.toml";

#[test]
fn mistakes_name_the_file_the_line_and_the_fix() {
    for (text, what, fix) in [
        ("\nwriteable = []", "unknown key `writeable`", "did you mean `writable`"),
        ("\non-block = 'fail'", "unknown key", "did you mean `on_block`"),
        ("\nprofiles = ['playright']", "unknown profile", "did you mean `playwright`"),
        ("\ntemp = 'privat'", "cannot be", "did you mean `private`"),
        ("protect = [\n3]", "wrong type: integer", "a list of strings"),
        ("\nprotect = 3", "`protect`", "a list of strings"),
        ("\n[protect]", "`protect`", "a list of strings"),
        ("\n[[undo]]", "`undo` has the wrong type: array", "a table"),
        ("\nundo = 2020-01-01", "`undo` has the wrong type: datetime", "a table"),
        ("\nundo.max_size = 99999999999999999999", "`max_size`", ""),
        ("\nleftovers = true", "wrong type", "\"keep\", \"kill\""),
        ("\nwritable = ['$UNSET/x']", "$UNSET is unset or empty", "set it"),
        ("\nprotect = ['${EMPTY}/']", "$EMPTY is unset or empty", "set it"),
        ("\nwritable = ['']", "empty entry", "remove it"),
        ("\nprotect = ['*/../a']", "after a wildcard", "before the first"),
        ("\nprofile = 'strict'", "takes tables", "profiles = "),
        ("[profile.a]\nroot = false", "does not belong", "move it above"),
        ("[profile.a]\ntemp = 'privat'", "`temp` cannot be", "did you mean `private`"),
        ("\nlocked = ['host']", "cannot have", "did you mean `hosts`"),
        ("\nroot = '..'", "wrong type", "--root"),
        ("\nwritable = ['~/.cache/*']", "not patterns", "their folder"),
        ("\nprotect\u{a0}= []", "", "no-break space"),
        ("\nunprotect = ['.git/hook']", "only defaults", "did you mean `.git/hooks`"),
        ("\nprotect = [“a”]", "", "straight quotes"),
        ("\nsockets = ['~/*.sock']", "not patterns", "list each file"),
        ("\nwritable = ['/']", "whole filesystem", "narrower"),
        ("\nwritable = ['~']", "all of home", "narrower"),
        ("\nwritable = ['..']", "holds the project", "narrower"),
        ("\nwritable = ['~/tools']", "a folder on PATH", "narrower"),
    ] {
        let world = World::new();
        world.write("fenced.toml", text);
        let mut fenced = world.fenced();
        fenced
            .env("EMPTY", "")
            .env("PATH", format!("{}/tools/bin:/usr/bin:/bin", world.home.display()));
        fenced
            .args(["--trust", "touch", "ran"])
            .run()
            .exits(125)
            .says("fenced.toml:2:")
            .says(what)
            .says(fix);
        assert!(!world.has("ran"));
    }
}

#[test]
fn files_work_as_people_save_them() {
    let text = "# é\r\nprotect = \"kept\"";
    let utf16 = |unit: fn(u16) -> [u8; 2], text: &str| {
        text.encode_utf16().flat_map(unit).collect::<Vec<_>>()
    };
    let marked = format!("\u{feff}{text}");
    for bytes in [
        text.into(),
        marked.clone().into_bytes(),
        text.replace("\r\n", "\r").into_bytes(),
        utf16(u16::to_le_bytes, &marked),
        utf16(u16::to_be_bytes, &marked),
    ] {
        let world = World::new();
        world.write("fenced.toml", &bytes);
        assert!(!world.can_write(&[], "kept"), "{bytes:?}");
    }
}

#[test]
fn what_is_no_text_file_is_refused_at_once() {
    for (setup, why) in [
        ("mkfifo fenced.toml", "not a regular file"),
        ("mkdir fenced.toml", "not a regular file"),
        ("ln -s /dev/zero fenced.toml", "not a regular file"),
        ("ln -s gone fenced.toml", "missing"),
        ("dd if=/dev/zero of=fenced.toml bs=1024 count=1025 2>/dev/null", "larger than 1 MB"),
        ("printf 'h\\0i\\0d\\0e\\0' > fenced.toml", "save the file as UTF-8"),
        ("printf '\\n# \\351\\n' > fenced.toml", ":2: it is not valid UTF-8"),
    ] {
        let world = World::new();
        world.prepare(setup);
        world.fenced().arg("true").run().exits(125).says(why);
    }
}

#[test]
fn paths_are_expanded_and_a_missing_one_is_made_for_the_run() {
    let world = World::new().with_git();
    world.prepare("mkdir ~/a ~/b '../c$'");
    world.write(
        "fenced.toml",
        "writable = ['~/a', '${TOP}/b', '../c$$', '~/.cache/missing', '../gone']",
    );
    let mut fenced = world.fenced();
    fenced.current_dir(world.root.join("sub")).env("TOP", &world.home).arg("--trust");
    let ran = fenced.line("touch ~/a/x ~/b/x '../../c$/x' ../at-root ~/.cache/missing/x");
    ran.succeeds_silently();
    assert!(world.has("../../.cache/missing/x") && !world.has("../gone"));
}

#[test]
fn the_root_is_the_nearest_policy_within_the_checkout() {
    let world = World::new().with_git();
    let root_from_sub = || world.sh().line("cd sub && fenced policy | head -n 1").stdout;
    world.write("../fenced.toml", "not even read");
    assert!(root_from_sub().ends_with("web/sub\n"));
    world.write("fenced.toml", "protect = ['sub/file']\non_block = 'fail'\nwritable = ['../api']");
    assert!(root_from_sub().ends_with("web\n"));

    world.write("sub/fenced.toml", "on_block = 'warn'");
    assert!(root_from_sub().ends_with("web/sub\n"));
    for line in ["echo > file", "echo > ../../api/file"] {
        world.sh().line(&format!("cd sub && fenced --trust -c '({line}) || true'")).exits(123);
    }
}

#[test]
fn the_users_config_lies_under_the_project_and_needs_no_approval() {
    let world = World::new();
    world.write(USERS, "writable = ['../../code/api']\nprotect = ['.env']\non_block = 'fail'");
    assert!(world.can_write(&[], "../api/new") && !world.can_write(&[], ".env"));
    world.write("fenced.toml", "on_block = 'stop'");
    assert_eq!(world.policy()["on_block"]["value"], "stop");
    world.write(USERS, "writable = ['~']");
    world.fenced().arg("true").run().exits(0).says("warning: ~ is writable");
}

#[test]
fn nothing_loosens_the_systems_restrictions() {
    let world = World::new();
    world.write(SYSTEMS, "protect = ['.mcp.json']\non_block = 'fail'\nbest_effort = false");
    world.write(USERS, "on_block = 'warn'");
    let loosest = ["--on-block", "warn", "--unprotect", ".mcp.json", "--trust"];
    world
        .fenced()
        .args(loosest)
        .line("(echo > .mcp.json) || true")
        .exits(123)
        .says("skipped on_block warn");
    world.ask("--best-effort true").exits(125).says("system.toml:3 forbids --best-effort");
}

#[test]
fn private_temp_is_new_and_removed_and_durable_temp_stays() {
    let world = World::new();
    let line = "ls $TMPDIR; mkdir -p $TMPDIR/kept; touch $TMPDIR/kept/x; chmod 500 $TMPDIR/kept; echo $TMPDIR > where";
    for (mode, second_run) in [("private", ""), ("durable", "kept\n")] {
        world.write("fenced.toml", format!("temp = '{mode}'"));
        world.fenced().line(line).succeeds_silently().prints("");
        world.fenced().line(line).succeeds_silently().prints(second_run);
        assert_eq!(world.has(world.read("where").trim()), mode == "durable");
        assert!(!world.can_write(&[], world.top.join("tmp/shared").to_str().unwrap()));
    }
    world.prepare("chmod 700 $(cat where)/kept");
}

#[test]
fn private_temp_keeps_shared_memory_but_not_a_tmpdir_named_like_it() {
    let world = World::new();
    world.prepare("mkdir ../../../shm");
    let mut fenced = world.fenced();
    fenced.env("TMPDIR", world.top.join("shm")).args(["--temp", "private"]);
    fenced.line("touch ../../../shm/new").fails();
    if cfg!(target_os = "linux") {
        world
            .fenced()
            .args(["--temp", "private"])
            .line("rm $(mktemp /dev/shm/XXXXXXXX)")
            .succeeds_silently();
    }
}
