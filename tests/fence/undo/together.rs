//! Files that belong together come back together or not at all.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use super::{tree, with_each_recorder};
use crate::support::Finish;
use crate::support::{Run, Victim, World, lacks_program};

#[test]
fn hard_links_come_back_as_one_file() {
    for line in [
        "echo new > b",
        "rm b",
        "rm b sub/twin",
        "echo new > b; rm b",
        "echo new > b; rm sub/twin",
        "echo new > x; mv x b",
        "mv b c; echo new >> c",
    ] {
        with_each_recorder(|world| {
            world.prepare("echo old > b; mkdir sub; ln b sub/twin");
            let before = tree(&world.root);
            let id = world.record(line);
            world.undo(&format!("{id} --only .")).exits(0);
            assert_eq!(tree(&world.root), before, "{line}");
            let [one, other] = ["b", "sub/twin"].map(|at| world.root.join(at).metadata().unwrap());
            assert_eq!((one.ino(), one.nlink()), (other.ino(), 2), "{line}");
        });
    }
}

#[test]
fn a_write_through_an_older_link_in_a_place_that_is_left_out_is_undone() {
    for line in [
        "echo new > node_modules/lib/index.js",
        "echo more >> node_modules/lib/index.js; : > node_modules/lib/other.js",
        ": > node_modules/lib/other.js; mv lib moved; echo new > node_modules/lib/index.js",
        "ln lib/alone.js node_modules/lib; echo new > node_modules/lib/alone.js",
    ] {
        with_each_recorder(|world| {
            // This is how package managers install a folder of the same workspace.
            world.prepare(
                "mkdir -p lib node_modules/lib; for name in index other alone; do echo $name > lib/$name.js; done
                ln lib/index.js lib/other.js node_modules/lib",
            );
            let id = world.record(line);
            world.undo(&format!("{id} --only .")).exits(0);
            for name in ["index", "other", "alone"] {
                assert_eq!(world.read(format!("lib/{name}.js")), format!("{name}\n"), "{line}");
            }
        });
    }
}

#[test]
fn every_covered_name_of_a_file_comes_back_whichever_name_was_changed() {
    for line in [
        "echo new > twin",
        "echo new > node_modules/link",
        "chmod 666 node_modules/link",
        "chmod 666 node_modules/link; echo new > node_modules/link",
    ] {
        with_each_recorder(|world| {
            world.prepare(
                "mkdir node_modules; echo old > b; chmod 600 b; ln b twin; ln b node_modules/link",
            );
            let id = world.record(line);
            world.undo(&format!("{id} --only b --only twin")).exits(0);
            let mode = world.root.join("b").metadata().unwrap().mode() & 0o777;
            assert_eq!((&*world.read("b"), mode), ("old\n", 0o600), "{line}");
        });
    }
}

#[test]
fn a_link_that_is_made_outside_during_the_run_is_found() {
    with_each_recorder(|world| {
        world.prepare("mkdir node_modules; echo a > a; echo old > b; ln a node_modules/a");
        let running = world.fenced().start(
            "echo more >> node_modules/a; echo > node_modules/ready
            until [ -e node_modules/b ]; do sleep 0.02; done; echo new > node_modules/b",
        );
        world.await_line("node_modules/ready");
        world.prepare("ln b node_modules/b");
        assert!(running.output_in_time().status.success());
        world.ask("undo --yes --only b").exits(0);
        assert_eq!(world.read("b"), "old\n");
    });
}

#[test]
fn undo_leaves_a_later_hard_link_as_it_is() {
    for (line, last_name) in [("echo new > b", "b"), ("echo new > b; mv b c; mv twin d", "c")] {
        with_each_recorder(|world| {
            world.prepare("echo old > b; ln b twin");
            let id = world.record(line);
            world.prepare(&format!("ln {last_name} ../backup"));
            world.undo(&format!("{id} --only .")).exits(0);
            let contents = ["b", "twin", "../backup"].map(|name| world.read(name));
            assert_eq!(contents, ["old\n", "old\n", "new\n"], "{line}");
        });
    }
}

/// Runs statements in WAL mode, and with `hold` stays connected until its stdin closes.
const SQLITE: &str = "import sqlite3, sys
db = sqlite3.connect('app.db', isolation_level=None)
db.execute('pragma journal_mode=wal')
for row in db.execute(sys.argv[1]): print(*row)
if sys.argv[2:]: print(flush=True); sys.stdin.read()
db.close()";

fn server(world: &World, statement: &str) -> Victim {
    let mut command = world.command("python3");
    command.args(["sql.py", statement, "hold"]).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut server = Victim(command.spawn().unwrap());
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    server
}

fn with_database(world: &World) {
    world.write("sql.py", SQLITE);
    world.prepare(
        "python3 sql.py 'create table t(n)'; python3 sql.py 'insert into t values (1), (2), (3)'",
    );
}

fn rows(world: &World) -> String {
    world
        .sh()
        .line("python3 sql.py 'pragma integrity_check'; python3 sql.py 'select count(*) from t'")
        .stdout
}

#[test]
fn a_database_is_not_rewound_under_a_server_or_its_journal() {
    if lacks_program("python3") {
        return;
    }
    with_each_recorder(|world| {
        with_database(&world);
        let id = world.record("python3 sql.py 'delete from t'");
        let server = server(&world, "insert into t values (4)");
        let before = tree(&world.root);
        world
            .undo(&format!("{id} --force"))
            .exits(1)
            .lists(&format!("(pid {}) has it open", server.pid()));
        // Killed, it leaves its journal behind.
        drop(server);
        world.undo(&id).exits(1).lists("app.db: it belongs with app.db-wal");
        assert_eq!(tree(&world.root), before);
        world.undo(&format!("{id} --only app.db --force")).exits(0);
        assert_eq!(rows(&world), "ok\n3\n");
    });
}

#[test]
fn a_journal_does_not_come_back_beside_a_newer_database() {
    if lacks_program("python3") {
        return;
    }
    with_each_recorder(|world| {
        with_database(&world);
        drop(server(&world, "insert into t values (4)"));
        let id = world.record("rm app.db-wal app.db-shm");
        world.prepare("sleep 0.02; python3 sql.py 'create table other(n)'");
        let before = tree(&world.root);
        world.undo(&id).exits(1).lists("app.db-wal: it belongs with app.db");
        assert_eq!(tree(&world.root), before);
        world.undo(&format!("{id} --force")).exits(0);
        assert_eq!(rows(&world), "ok\n4\n");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_that_is_open_for_writing_is_left_also_from_inside_a_fence() {
    let world = World::new();
    world.write("log", "old");
    let id = world.record("echo new > log");
    let open = std::fs::File::options().append(true).open(world.root.join("log")).unwrap();
    world.undo(&id).exits(1).lists(&format!("(pid {}) has it open", std::process::id()));
    world.fenced().line("fenced undo --yes").exits(1).lists("another process has it open");
    drop(open);
    world.undo(&id).exits(0);
}

#[test]
fn a_session_that_lasts_is_taken_back_with_its_journal_or_not_at_all() {
    if lacks_program("python3") {
        return;
    }
    for has_loss in [false, true] {
        with_each_recorder(|world| {
            let world = world.after_some_work();
            with_database(&world);
            let mut shell = world.shell();
            shell.run("mkfifo $TMPDIR/in; python3 sql.py 'delete from t' hold <$TMPDIR/in >$TMPDIR/out & exec 9>$TMPDIR/in");
            world.await_line(world.top.join("tmp/out").to_str().unwrap());
            shell.skip(7);
            shell.run("exec 9>&-; wait");
            if has_loss {
                shell.run("rm .env");
                shell.skip(6);
                shell.run("python3 sql.py 'insert into t values (7), (8)'");
            }
            shell.finish();
            let ran = world.undo("");
            // With the clock put forward, nothing has seen who wrote to the open database.
            let whole = if ran.status.success() { "ok\n3\n" } else { "ok\n0\n" };
            let expected = if has_loss { "ok\n2\n" } else { whole };
            assert!(rows(&world) == expected && world.has(".env"), "{ran:#?}");
        });
    }
}

#[test]
fn a_row_that_was_deleted_under_a_server_comes_back_once_that_has_stopped() {
    if lacks_program("python3") {
        return;
    }
    with_each_recorder(|world| {
        with_database(&world);
        let mut server = server(&world, "insert into t values (4)");
        let id = world.record("python3 sql.py 'delete from t'");
        world.undo(&id).exits(1).lists("has it open");
        drop(server.0.stdin.take());
        server.0.status_in_time();
        world.undo(&id).exits(1).lists(&format!("fenced undo {id} --force"));
        world.undo(&format!("{id} --force")).exits(0);
        assert_eq!(rows(&world), "ok\n4\n");
    });
}

#[cfg(target_os = "linux")]
#[test]
fn a_process_that_writes_to_a_deleted_file_is_named() {
    with_each_recorder(|world| {
        world.write("data/app.db", "rows");
        let open = std::fs::File::options().append(true).open(world.root.join("data/app.db"));
        let id = world.record("rm data/*");
        world.undo(&id).exits(1).lists(&format!("(pid {}) has it open", std::process::id()));
        drop(open);
        world.undo(&id).exits(0);
    });
}

#[test]
fn a_file_that_is_only_named_like_a_journal_is_kept_like_any_other() {
    with_each_recorder(|world| {
        let mut shell = world.shell();
        shell.run("echo dear diary > travel-journal; echo x > travel");
        shell.skip(6);
        shell.run("rm travel-journal");
        shell.finish();
        world.undo("--only travel-journal").exits(0);
        assert_eq!(world.read("travel-journal"), "dear diary\n");
    });
}

#[test]
fn a_deleted_name_gets_its_own_content_if_its_twin_was_edited_since() {
    with_each_recorder(|world| {
        world.prepare("echo old > a; ln a twin");
        let id = world.record("rm a");
        world.prepare("echo changed > twin");
        world.undo(&id).exits(0).lists("apart from a hard link");
        assert_eq!([world.read("a"), world.read("twin")], ["old\n", "changed\n"]);
    });
}
