//! Hostile surroundings: no hang, no panic, no wrong verdict.

use crate::support::{Run, World, lacks};

const INSIDE_AND_OUT: &str = "echo x > made; rm ../api/file";

#[track_caller]
fn assert_verdicts(world: &World) {
    assert!(world.has("made") && world.has("../api/file"));
    std::fs::remove_file(world.root.join("made")).unwrap();
}

#[test]
fn paths_past_path_max() {
    let script = "
import os
for _ in range(100):
    os.mkdir('d' * 200); os.chdir('d' * 200)
open('file', 'w').close(); os.rename('file', 'other'); os.chmod('other', 0o600); os.remove('other')
try: os.remove('../' * 101 + 'api/file')
except PermissionError: print('refused')";
    let world = World::new();
    world.fenced().args(["python3", "-I"]).line(script).exits(0).prints("refused\n");
    world.ask("changes").exits(0);
    world.fenced().line("rm -r ddd*").succeeds_silently();
}

#[test]
fn a_fifo_with_no_reader_holds_up_nobody_else() {
    let world = World::new();
    let line =
        format!("mkfifo pipe; echo > pipe & sleep 0.5; mv pipe moved; {INSIDE_AND_OUT}; cat moved");
    world.fenced().args(["--timeout", "60s"]).line(&line).exits(0);
    assert_verdicts(&world);
}

#[test]
fn a_stalled_filesystem_holds_up_nobody_else() {
    let world = World::new();
    // Nobody ever answers this mount.
    let mount = "mkdir -p stalled; exec 3<>/dev/fuse && mount -i -t fuse -o fd=3,rootmode=40000,user_id=0,group_id=0 none stalled";
    let beside_it = |line: &str| {
        world
            .command("unshare")
            .args(["--map-root-user", "--mount", "sh"])
            .line(&format!("{mount} || exit 99\n{line}"))
    };
    if lacks("FUSE in a namespace", beside_it("true").status.success()) {
        return;
    }
    let stuck =
        "for i in 1 2 3; do touch stalled/$i & mkdir stalled/a/$i & done; rmdir stalled & sleep 1";
    beside_it(&format!(
        "timeout -s KILL 90 fenced --timeout 60s -c '{stuck}; {INSIDE_AND_OUT}; exit 7'"
    ))
    .exits(7);
    assert_verdicts(&world);
}

#[test]
fn a_deleted_working_directory() {
    let world = World::new();
    world
        .sh()
        .line("mkdir gone; cd gone; rmdir ../gone; fenced true")
        .exits(125)
        .says("`cd` to a folder");
    let line =
        "mkdir gone; cd gone; rmdir ../gone; touch lost; echo x > ../made; rm ../../api/file";
    world.fenced().line(line).exits(1);
    assert_verdicts(&world);
}

#[test]
fn a_closed_or_full_stderr() {
    let world = World::new();
    for redirection in ["2>&-", "2>/dev/full", "<&- >&- 2>&-"] {
        for flag in ["", "--kernel-only --temp private"] {
            world
                .sh()
                .line(&format!("fenced {flag} -c '{INSIDE_AND_OUT}; exit 7' {redirection}"))
                .exits(7);
            assert_verdicts(&world);
        }
    }
}

/// With no HOME the account's own would be used, so the user here has no account.
#[test]
fn no_home() {
    let world = World::new();
    let homeless = |line: &str| {
        let mut command = world.command("unshare");
        command.env_remove("HOME").args(["--map-user=54329", "--map-group=54329", "sh"]).line(line)
    };
    if lacks("user namespaces", homeless("! getent passwd 54329").status.success()) {
        return;
    }
    homeless(&format!("fenced -c '{INSIDE_AND_OUT}'")).exits(1).says("fenced: blocked");
    assert_verdicts(&world);
    homeless("fenced policy").exits(0).lists("no HOME");
    homeless("fenced undo").exits(125).says("set HOME");
    homeless("git init -q && echo draft > notes && fenced guard 'git clean -f'").exits(2);
}

#[test]
fn a_low_descriptor_limit() {
    let (world, mut has_run) = (World::new(), false);
    world.prepare("mkdir -p ~/.npm ~/.cache/pip ~/.cargo/registry");
    for limit in 4..64 {
        world.write("folder/old", "kept");
        let line = "echo x > made; rm ../api/file; chmod 0 ../api/file; rm folder/old .mcp.json/x; mkdir .mcp.json; exit 7";
        let ran = world
            .sh()
            .line(&format!("ulimit -n {limit}; exec fenced -c '{line}'"))
            .never_says("panicked");
        if ran.status.code() == Some(125) {
            assert!(!has_run && !world.has("made"), "{limit}: {ran:?}");
            ran.says("Too many open files");
            continue;
        }
        has_run = true;
        assert!(!world.has("folder/old") && !world.has(".mcp.json"), "{limit}: {ran:?}");
        assert_verdicts(&world);
        let is_kept = !ran.exits(7).says("blocked 3 actions").stderr.contains("cannot keep");
        assert!(
            !is_kept || world.ask("undo --yes").status.success() && world.has("folder/old"),
            "{limit}"
        );
    }
    assert!(has_run);
}
