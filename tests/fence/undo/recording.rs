//! Keeping just in time, under the supervisor.

use std::os::unix::fs::MetadataExt;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::tree;
use crate::support::Finish;
use crate::support::{Ran, Run, Victim, World, eventually, lacks, probe, state_of};

#[test]
fn changes_name_the_program_and_cover_writable_paths_and_older_files_in_temp() {
    let world = World::new().with_git();
    world.prepare("touch untracked $TMPDIR/older; mkdir ~/.npm; touch ~/.npm/cached; sleep 0.05");
    let line = "git clean -fq; unlink ../api/file; touch $TMPDIR/own; rm $TMPDIR/* ~/.npm/cached";
    world.fenced().args(["-w", "../api"]).line(line).succeeds_silently();
    let changes = world.json("changes")["changes"].as_array().unwrap().clone();
    let programs: Vec<_> = changes.iter().map(|change| change["program"].clone()).collect();
    assert_eq!(programs, ["unlink", "git clean", "rm"]);
    world.undo("").exits(0);
    assert!(world.has("../../../tmp/older") && !world.has("../../../tmp/own"));
    assert_eq!(world.read("../api/file"), "intact");
}

#[test]
fn an_exchange_of_a_folder_and_a_file_is_undone() {
    let world = World::new();
    world.prepare("mkdir one; echo 1 > one/file; echo 2 > other");
    let before = tree(&world.root);
    let call = format!("{} -100 s:one -100 s:other {}", libc::SYS_renameat2, libc::RENAME_EXCHANGE);
    world.record(&format!("{}; echo 3 > other/file", probe::words(&call).join(" ")));
    assert_eq!(world.read("one"), "2\n");
    world.undo("").exits(0);
    assert_eq!(tree(&world.root), before);
}

#[test]
fn a_huge_file_is_linked_not_copied_and_a_write_through_the_link_is_noticed() {
    let world = World::new();
    world.prepare("truncate -s 300M gone held");
    let identity = || world.root.join("gone").metadata().map(|at| (at.ino(), at.nlink())).unwrap();
    let before = identity();
    world.sh().line("exec 3>> held; fenced rm gone held; echo more >&3").exits(0);
    world.undo("").exits(1).lists("held: it was not kept: it was kept as a hard link");
    assert_eq!(identity(), before);
    world.undo("--force").exits(1).lists("with what was written to it since");
    assert!(world.has("held"));
}

#[test]
fn a_file_made_and_later_deleted_in_one_run_comes_back() {
    let world = World::recording("auto");
    let mut shell = world.shell();
    shell.run("echo one > early; exec 3> open; echo 1 >&3; fenced snapshot --label later; echo 2 >&3; exec 3>&-; rm early");
    shell.run("echo two > idle");
    shell.skip(11);
    shell.run("rm idle");
    shell.finish();
    let ids = world.ids();
    assert_eq!(world.records()[1]["label"], "later");
    world.undo(&ids[2]).exits(0);
    assert_eq!(world.read("idle"), "two\n");
    world.undo(&ids[1]).exits(0);
    assert_eq!([world.read("early"), world.read("open")], ["one\n", "1\n"]);
}

#[test]
fn a_record_and_an_undo_survive_sigkill_at_any_moment() {
    let (mut cut_runs, mut cut_undos) = (0, 0);
    for round in 0..6 {
        let world = World::new();
        (0..600).for_each(|file| world.write(format!("all/{}/{file}", file % 9), file.to_string()));
        let before = tree(&world.root);
        let line = "echo $PPID $$ > $TMPDIR/pids; read _; rm -r all/*; exec sleep 100";
        let mut run = world.fenced();
        let mut run = Victim(
            run.args(["-c", line]).stdin(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap(),
        );
        let pids = world.await_line(world.top.join("tmp/pids").to_str().unwrap());
        let (monitor, command) = pids.split_once(' ').unwrap();
        drop(run.0.stdin.take());
        while world.has(format!("all/{}", round + 1)) {}
        kill(Pid::from_raw(monitor.parse().unwrap()), Signal::SIGKILL).unwrap();
        run.0.status_in_time();
        eventually("all end", || state_of(monitor).is_none() && state_of(command).is_none());
        cut_runs += usize::from(world.has("all/8"));
        let id = world.ids().pop().unwrap();
        assert_eq!(world.records()[0]["interrupted"], true);
        world.kill_undo_at(&id, "all/0/0");
        cut_undos += usize::from(world.records().last().unwrap()["interrupted"] == true);
        world.undo("").exits(0);
        assert_eq!(tree(&world.root), before);
    }
    assert!(cut_runs > 0 && cut_undos > 0, "{cut_runs} {cut_undos}");
}

#[test]
fn twenty_runs_at_once_keep_their_records_apart() {
    let world = World::new();
    (0..20).for_each(|run| world.write(format!("old/{run}"), "x"));
    let line =
        "for i in $(seq 0 19); do fenced -c \"mkdir -p new; rm old/$i; touch new/$i\" & done; wait";
    world.sh().line(line).succeeds_silently();
    let ids = world.ids();
    assert_eq!(ids.len(), 20);
    world.undo(&ids[7]);
    world.sh().line("ls old | wc -l; ls new | wc -l").prints("1\n19\n");
}

#[test]
fn a_full_disk_is_said_and_the_command_goes_on() {
    let world = World::new();
    world.prepare("mkdir -p ~/.local/state; echo x > a; head -c 100000 /dev/urandom > b; cp b c");
    let mount = "mount -t tmpfs -o size=64k none ~/.local/state";
    let Some(ran) = after_mounting(&world, mount, "fenced rm a b && fenced undo --yes") else {
        return;
    };
    let ran = ran.exits(1);
    ran.says("undo cannot keep ~/code/web/b: No space left").lists("b: it was not kept");
    assert_eq!(world.read("a"), "x\n");
    after_mounting(&world, mount, "cat /dev/zero > ~/.local/state/fill; fenced rm c")
        .unwrap()
        .exits(0)
        .says("undo cannot keep");
    assert!(!world.has("c"));
}

/// Runs a line in a mount namespace of its own, after `mount`.
fn after_mounting(world: &World, mount: &str, line: &str) -> Option<Ran> {
    let run = |line: &str| {
        let mut unshare = world.command("unshare");
        unshare
            .args(["--map-root-user", "--mount", "sh"])
            .line(&format!("{mount} || exit 99\n{line}"))
    };
    (!lacks("mount namespaces", run("true").status.success())).then(|| run(line))
}

#[test]
fn a_command_that_runs_out_of_room_is_told_why_and_prune_frees_it() {
    let world = World::new();
    let line = "mkdir ~/code ~/code/web; cd ~/code/web; new() { head -c 30000000 /dev/urandom > $1; }; new old.iso
        fenced -c 'rm old.iso; head -c 30000000 /dev/urandom > new.iso' && exit 1
        fenced prune --all --apply && new new.iso";
    if let Some(ran) = after_mounting(&world, "mount -t tmpfs -o size=50m none ~", line) {
        ran.exits(0)
            .says("undo is holding 28.6 MiB")
            .says("fenced prune --all")
            .lists("only copy of");
    }
}

#[test]
fn what_is_moved_in_from_temp_on_another_filesystem_goes_back() {
    let world = World::new();
    let line = "mkdir $TMPDIR/dl; echo a > $TMPDIR/dl/a; echo b > $TMPDIR/dl/b; seq 999 > $TMPDIR/c; sleep 0.05
        fenced -c 'mv $TMPDIR/dl/a got; mv $TMPDIR/dl .; touch made' && fenced undo --yes || exit 1
        fenced -c 'cp $TMPDIR/c copied; rm $TMPDIR/c'; fenced undo --yes >&2 || exit 1
        echo ==; ls; cd $TMPDIR; cat dl/a dl/b; tail -1 c";
    if let Some(ran) = after_mounting(&world, "mount -t tmpfs none $TMPDIR", line) {
        ran.exits(0).lists("==\na\nb\n999\n");
    }
}

#[test]
fn a_change_through_a_bind_mount_is_recorded() {
    let world = World::new();
    // Where home lies in temp, the supervisor refuses a name in it whatever is mounted there.
    let alias = if world.lies_in_temp() { "$TMPDIR/alias" } else { "~/alias" };
    world.prepare(&format!("mkdir sub {alias} $TMPDIR/part; echo 1 > .env; echo 2 > sub/file"));
    let before = tree(&world.root);
    let mount = format!("mount --bind . {alias} && mount --bind sub $TMPDIR/part");
    let line = format!("fenced rm {alias}/.env $TMPDIR/part/file");
    if let Some(ran) = after_mounting(&world, &mount, &line) {
        ran.exits(0);
        world.undo("").exits(0);
        assert_eq!(tree(&world.root), before);
    }
}

#[test]
fn scanning_needs_no_supervisor() {
    let world = World::lived_in();
    let before = tree(&world.root);
    world.ask("policy --kernel-only --undo-method scan").lists("by scanning");
    world.ask("--kernel-only --undo-method scan rm .env").exits(0).says("1 ignored file (.env)");
    world.undo("").exits(0);
    assert_eq!(tree(&world.root), before);
}

#[test]
fn what_was_moved_in_goes_back_and_a_late_cache_tag_hides_nothing() {
    let world = World::new();
    world.prepare("mkdir old; touch old/file mine $TMPDIR/report; sleep 0.05");
    world.record("mv $TMPDIR/report .; mv mine $TMPDIR/x; mv $TMPDIR/x other; touch old/CACHEDIR.TAG; rm -r old");
    world.undo("").exits(0);
    world.sh().line("ls -d * old/*").prints("mine\nold\nold/file\n");
    assert!(world.has("../../../tmp/report"));
}

#[test]
fn a_background_jobs_loss_is_announced_by_the_next_command() {
    let world = World::lived_in();
    let line =
        "(until [ -e $TMPDIR/go ]; do sleep 0.02; done; rm .env) >/dev/null 2>&1 & echo $PPID";
    let monitor =
        world.fenced().args(["--leftovers", "keep"]).line(line).succeeds_silently().stdout;
    world.write(world.top.join("tmp/go"), "");
    eventually("the job ends", || state_of(&monitor).is_none());
    world.ask("true").says("a background job deleted 1 ignored file (.env)");
    world.ask("true").succeeds_silently();
}

#[test]
fn tracked_files_and_secrets_are_never_taken_for_build_output() {
    let world = World::lived_in();
    world.prepare("mkdir -p sub/build; (cd sub/build; touch $(seq 30)); git add -A; git commit -qm x; mkdir dist; echo x > dist/.env");
    world
        .fenced()
        .line("rm -r sub/build dist venv")
        .says("1 ignored file (dist/.env) and 30 other files");
    world.prepare("git worktree add -q side; cp .env side");
    world
        .fenced()
        .line("git worktree remove --force side")
        .says("deleted 1 ignored file (side/.env);");
}
