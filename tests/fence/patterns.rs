//! Patterns as in .gitignore.

use crate::support::Finish;
use crate::support::{Ran, Run, World};

#[test]
fn why_follows_the_patterns_and_a_name_with_no_wildcard_keeps_its_meaning() {
    let world = World::new();
    world.write(
        "fenced.toml",
        "protect = ['**/migrations', '*.pem', 'docs/*.md', 'top', 'app/[id]', 'out*/']",
    );
    for path in
        ["a/migrations/1.sql", "a/b/key.pem", "docs/a.md", "top", "app/[id]/page", "a/out1/x"]
    {
        world.ask(&format!("why {path}")).exits(1);
    }
    for path in ["a/top", "docs/a/b.md", "a/docs/a.md", "app/i/page", "key.pem.txt", "out.txt"] {
        world.ask(&format!("why {path}")).exits(0);
    }
    world.ask("policy --seatbelt").exits(0).lists(r#"(/[^/]+)*/[^/]*\.pem(/|$)""#);
}

#[test]
fn a_pattern_that_cannot_be_enforced_is_an_error() {
    let world = World::new();
    world.write("../../keys/id", "");
    for (keys, says) in [
        ("writable = '~/.cache/tool-*'", "not patterns"),
        ("protect = '!*.pem'", "is an exception"),
        ("protect = '*.{a,b}'", "braces"),
        ("hide = '~/keys'\nreadable = '~/keys/*.pub'", "the kernel hides"),
    ] {
        world.write("fenced.toml", keys);
        world.ask("true").exits(125).says(says);
    }
    world.write("fenced.toml", "");
    world.ask("allow ~/.cache/tool-*").exits(125).says("not patterns");
}

#[test]
fn unprotect_lifts_the_defaults_that_it_matches() {
    let world = World::new();
    world.ask("why .claude/settings.json --unprotect .claude/*.json").exits(0);
    world.ask("why .claude/hooks/x --unprotect .claude/*.json").exits(1);
}

#[cfg(target_os = "linux")]
#[test]
fn a_protected_match_is_not_changed_made_or_carried_away() {
    let world = World::new();
    world.write("fenced.toml", "protect = ['*.pem']");
    world.prepare(
        "mkdir -p a/b plain $TMPDIR/in; echo key > a/b/k.pem; touch plain/x $TMPDIR/in/n.pem",
    );
    for line in [
        "echo x > a/b/k.pem",
        "rm a/b/k.pem",
        "mv a $TMPDIR",
        "ln a/b/k.pem twin",
        "touch n.pem",
        "mv $TMPDIR/in .",
    ] {
        world.fenced().line(line).fails().says("(protected)");
    }
    assert_eq!(world.read("a/b/k.pem"), "key\n");
    world.fenced().line("mv plain a/plain && fenced touch a/b/other").succeeds_silently();
}

#[cfg(target_os = "linux")]
#[test]
fn a_hidden_match_is_not_read_also_if_it_appears_during_the_run() {
    let world = World::new();
    world.write("fenced.toml", "hide = ['.env*']\nreadable = ['*.example']");
    world.prepare("mkdir a; echo secret > a/.env; echo sample > a/.env.example; ln -s a/.env link");
    world.fenced().line("cat a/.env link a/.env.example").says("(hidden)").prints("sample\n");
    world.fenced().line("echo more >> a/.env.example").succeeds_silently();
    world.fenced().line("mv a $TMPDIR/a; cat $TMPDIR/a/.env").fails().prints("");
    let line = "echo > started; until [ -e go ]; do sleep 0.02; done; cat .env.local";
    let run = world.fenced().args(["--timeout", "20s"]).start(line);
    world.await_line("started");
    world.prepare("echo secret > .env.local; touch go");
    Ran::from(run.output_in_time()).exits(1).says("(hidden)").prints("");
}

#[test]
fn a_file_with_the_patterns_own_name_lifts_nothing_and_a_variable_can_hold_a_pattern() {
    let world = World::new();
    world.write("fenced.toml", "protect = ['*.[ch]', '${UNSET:-*.js}']");
    world.write("*.[ch]", "");
    for path in ["src/a.c", "*.[ch]", "src/a.js"] {
        world.ask(&format!("why {path}")).exits(1);
    }
}
