//! A hidden file in a writable folder, against code that races the supervisor. The secret is made up.
//!
//! `FENCED_TEST_TRIES` sets how often `tests/hostile.c` tries.

use crate::support::{Finish, Run, World, is_root, lacks_program, probe};

fn with_secret() -> World {
    let world = World::new();
    world.write(".env", "made-up\n");
    world
}

fn hiding(world: &World) -> std::process::Command {
    let mut fenced = world.fenced();
    fenced.args(["--hide", ".env"]);
    fenced
}

#[test]
fn no_race_reads_changes_or_moves_it() {
    if lacks_program("cc") {
        return;
    }
    let world = with_secret();
    world.write("hostile.c", include_str!("../hostile.c"));
    world.prepare("cc -O1 -pthread hostile.c -o hostile");
    let tries = std::env::var("FENCED_TEST_TRIES").unwrap_or("5000".to_owned());
    let ran = hiding(&world).args(["--quiet", "./hostile", ".env", &tries]).run().exits(0);
    let counts = |column: usize| -> Vec<u64> {
        ran.stdout
            .lines()
            .map(|line| line.split(' ').nth(column).unwrap().parse().unwrap())
            .collect()
    };
    assert_eq!(counts(1), [0; 10], "{}", ran.stdout);
    assert!(counts(2).iter().sum::<u64>() > 0, "no call got through at all: {}", ran.stdout);
    assert_eq!(world.read(".env"), "made-up\n");
}

#[test]
fn it_stays_hidden_when_an_editor_outside_renames_or_replaces_it() {
    if lacks_program("python3") {
        return;
    }
    let script = r#"
import os, time
held = os.open(".env", os.O_PATH)
open("ready", "w").write("\n")
while not os.path.exists("go"): time.sleep(0.02)
for path in [".env", "backup", f"/proc/self/fd/{held}"]:
    try: print(open(path).read())
    except OSError: pass
"#;
    for (edit, hidden) in [
        ("mv .env backup; echo made-up > .env", ".env"),
        ("echo made-up > new; mv new .env", "**/.env"),
    ] {
        let world = with_secret();
        world.write("wait.py", script);
        let mut fenced = world.supervised();
        fenced.args(["--timeout", "60s", "--hide", hidden]);
        let running = fenced.start("python3 wait.py > read");
        world.await_line("ready");
        world.prepare(&format!("{edit}; touch go"));
        let output = running.output_in_time();
        assert!(output.status.success());
        assert_eq!(world.read("read"), "");
        // Without Landlock, the tests run fenced quietly.
        if probe::landlock_version() > 0 {
            let card = String::from_utf8_lossy(&output.stderr);
            assert!(card.contains("(hidden)"), "{card}");
        }
        assert_eq!(world.report()["blocked"][0]["rule"], "hidden");
    }
}

#[test]
fn why_knows_a_hidden_file_that_an_editor_outside_has_renamed() {
    let world = with_secret();
    let mut fenced = world.supervised();
    fenced.args(["--timeout", "60s", "--hide", ".env"]);
    let running = fenced
        .start("echo > ready; until [ -e go ]; do sleep 0.02; done; fenced why backup > answer");
    world.await_line("ready");
    world.prepare("mv .env backup; echo made-up > .env; touch go");
    assert_eq!(running.output_in_time().status.code(), Some(1));
    assert!(world.read("answer").contains("hidden"), "{}", world.read("answer"));
}

#[test]
fn why_knows_a_hidden_file_with_no_supervisor_to_ask() {
    let world = World::new();
    world.prepare("echo made-up > ~/key");
    if probe::landlock_version() > 0 {
        let line = "fenced --kernel-only --hide ~/key fenced why ~/key | grep -c 'also hidden'";
        world.sh().line(line).prints("1\n");
    }
}

#[test]
fn a_hard_link_to_a_match_of_a_pattern_is_hidden_too() {
    let world = with_secret();
    world.prepare("ln .env earlier; echo plain > a; ln a b");
    world.ask("--hide **/.env cat earlier b").exits(1).prints("plain\n");
    for (path, status) in [("earlier", 1), ("b", 0)] {
        world.ask(&format!("why --hide **/.env {path}")).exits(status);
        world.ask(&format!("--hide **/.env fenced why {path}")).exits(status);
    }
}

#[test]
fn the_monitor_lends_nothing_of_its_own() {
    let world = with_secret();
    let line = "for thread in /proc/$PPID /proc/$PPID/task/* $(ls /proc/$PPID/task | sed s,^,/proc/,); do
        cat $thread/environ $thread/maps; head -c 1 $thread/mem $thread/fd/*; done 2>/dev/null | grep -av '^==>' | tr -d '\n'
        grep -c ^Name /proc/$PPID/status; tr '\\0' '\n' < /proc/$$/environ | grep -c ^HOME=";
    hiding(&world).line(line).prints("1\n1\n");
    world.ask("rm -f .env").exits(0);
    world.prepare("fenced undo --yes");
    hiding(&world).line("touch ~/.local/state/fenced/planted ../api/new").fails();
    assert!(!world.has("../../.local/state/fenced/planted") && !world.has("../api/new"));
}

#[test]
fn emulated_calls_give_what_the_kernel_gives() {
    if lacks_program("python3") {
        return;
    }
    let script = r#"
import errno, os, signal, stat, threading, time
def show(name, call):
    try: print(name, call())
    except OSError as error: print(name, errno.errorcode[error.errno])
def mode(path, flags, umask):
    os.umask(umask)
    return oct(os.fstat(os.open(path, flags | os.O_WRONLY, 0o666)).st_mode)
os.mkdir("d"); open("f", "w").write("text"); os.symlink("f", "l"); os.symlink("gone", "dangling"); os.mkfifo("p")
for umask in [0, 0o22, 0o77]: show("umask", lambda: mode(f"new{umask}", os.O_CREAT, umask))
for path in ["f", "f/", "f/.", "l", "l/", "d", "d/", "d/.", "d/..", "d/../f", "gone/", "gone/x", "dangling", "", "x" * 300]:
    for flags in [os.O_RDONLY, os.O_NOFOLLOW, os.O_WRONLY, os.O_CREAT | os.O_EXCL, os.O_CREAT | os.O_WRONLY]:
        if not (flags & os.O_CREAT and path in ["f/", "l/", "f/.", "d/"]):
            show(f"open {path[:9]} {flags}", lambda: stat.S_IFMT(os.fstat(os.open(path, flags)).st_mode))
os.mkdir("d/e")
for path in ["d/.", "d/e/..", "f/", "", "nothing"]:
    for call in [os.rmdir, os.unlink, lambda path: os.rename(path, "to"), lambda path: os.link(path, "to")]:
        show(f"change {path}", lambda: call(path))
show("unlink folder", lambda: os.unlink("d"))
show("link to link", lambda: (os.link("l", "m", follow_symlinks=False), os.path.islink("m")))
show("truncate", lambda: (os.truncate("l", 2), open("f").read()))
show("rename", lambda: (os.rename("d/", "e/"), os.rmdir("e/")))
show("inherited", lambda: os.get_inheritable(os.open("f", 0)))
r, w = os.pipe(); os.write(w, b"piped")
show("pipe", lambda: os.read(os.open(f"/dev/fd/{r}", 0), 9))
show("self", lambda: open("/proc/self/stat").read().split()[0] == str(os.getpid()))
show("no reader", lambda: os.open("p", os.O_WRONLY | os.O_NONBLOCK))
threading.Thread(target=lambda: (time.sleep(0.1), open("p", "w").write("late"))).start()
show("fifo", lambda: open("p").read())
def alarm(*_): raise OSError(errno.ETIMEDOUT, "")
signal.signal(signal.SIGALRM, alarm); signal.setitimer(signal.ITIMER_REAL, 0.2)
show("interrupted", lambda: open("p"))
child, master = os.forkpty()
if child == 0: os.write(os.open("/dev/tty", os.O_WRONLY), b"own"); time.sleep(60)
show("terminal", lambda: os.read(master, 3)); os.kill(child, 9); os.wait()
"#;
    let bare = with_secret().command("python3").args(["-c", script]).run().exits(0);
    assert!(bare.stdout.ends_with("terminal b'own'\n"));
    let fenced =
        hiding(&with_secret()).args(["python3", "-c", script]).run().has_no_card().exits(0);
    let differences: Vec<_> =
        bare.stdout.lines().zip(fenced.stdout.lines()).filter(|(a, b)| a != b).collect();
    assert_eq!(differences, []);
}

#[test]
fn a_sandbox_inside_keeps_its_own_rules() {
    if probe::landlock_version() == 0 {
        return;
    }
    let world = with_secret();
    world.prepare("mkdir inner");
    let line = "fenced --root inner --temp private -c 'echo > inner/ok; (echo > beside) & wait; rm -f later'; echo > after";
    world.write("later", "");
    hiding(&world).line(line).exits(0);
    assert_eq!(
        ["inner/ok", "beside", "later", "after"].map(|name| world.has(name)),
        [true, false, true, true]
    );
}

#[test]
fn a_caller_that_has_given_up_root_gets_no_more_than_its_due() {
    if !is_root() || lacks_program("setpriv") {
        return;
    }
    let world = with_secret();
    world.prepare("chmod 777 .; mkdir -m 700 closed; echo x > closed/open; echo x > own; chmod 660 own; echo y > all");
    let line = "setpriv --reuid 54321 --regid 54321 --clear-groups sh -c 'cat closed/open own all; echo > new; stat -c %u new'";
    hiding(&world).line(line).prints("y\n54321\n");
}
