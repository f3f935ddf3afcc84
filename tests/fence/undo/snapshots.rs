//! `fenced snapshot`, outside a fence.

use std::path::Path;
use std::time::Duration;

use super::{methods, tree, with_each_recorder};
use crate::support::{Run, World};

fn take(world: &World) -> String {
    world.json("snapshot")["id"].as_str().unwrap().to_owned()
}

#[test]
fn each_snapshot_covers_the_edits_up_to_the_next_and_shares_the_rest() {
    let world = World::lived_in();
    let before = tree(&world.root);
    world.ask("snapshot --label first").exits(0).lists("fenced undo");
    let size = world.stored_bytes();
    world.prepare("rm .env");
    world.ask("snapshot --label second").exits(0);
    world.ask("history").lists("snapshot: first").lists("lost 1 ignored file (.env)");
    world.prepare("rm -rf .git; touch new");
    assert!(world.stored_bytes() < size + 100_000);
    let ids = world.ids();
    assert_eq!(world.changes(&ids[0]), ["deleted .env"]);
    world.undo("").exits(0);
    world.undo(&ids[0]).exits(0);
    assert_eq!(tree(&world.root), before);
    world.assert_fsck_clean();
}

#[test]
fn an_unchanged_snapshot_is_the_same_one() {
    let world = World::lived_in();
    assert_eq!(world.json("snapshot"), world.json("snapshot"));
    world.undo("").exits(0).says("nothing to undo");
}

#[test]
fn what_a_scan_left_out_is_never_taken_for_new() {
    let world = World::new();
    world.prepare("mkdir cache; touch cache/CACHEDIR.TAG cache/old");
    world.ask("snapshot").exits(0);
    world.prepare("rm cache/CACHEDIR.TAG; mkdir -p node_modules/x");
    world.undo("").exits(0);
    assert!(world.has("cache/old") && world.has("node_modules/x"));
}

#[test]
fn a_file_that_is_rewritten_often_does_not_grow_the_store_for_ever() {
    let world = World::new();
    world.configure_undo("max_size = \"1MB\"");
    for round in 0..12_u8 {
        (0..10).for_each(|file| world.write(file.to_string(), [round * 10 + file; 100_000]));
        world.ask("snapshot").exits(0);
    }
    assert!(world.stored_bytes() < 9_000_000, "{}", world.stored_bytes());
    let before = tree(&world.root);
    world.prepare("rm 3");
    world.undo("").exits(0);
    assert_eq!(tree(&world.root), before);
}

#[test]
fn home_and_the_systems_folders_are_refused() {
    let world = World::new();
    world.fenced().current_dir(&world.home).arg("snapshot").run().exits(125).says("home");
    world.fenced().arg("--root").arg(&world.home).arg("snapshot").run().exits(125).says("home");
    for root in ["/", "/usr", "/tmp"] {
        world.ask(&format!("snapshot --root {root}")).exits(125).says("refusing");
    }
    assert!(!world.store().exists());
}

#[test]
fn a_run_that_outlasts_a_later_one_is_still_recorded() {
    let world = World::recording("scan");
    world.prepare("echo 1 > early; echo 2 > late");
    let before = tree(&world.root);
    let mut shell = world.shell();
    shell.run("rm early");
    world.ask("touch other").exits(0);
    shell.run("rm late");
    shell.finish().exits(0);
    world.undo(&format!("--since {}", world.ids()[0])).exits(0);
    assert_eq!(tree(&world.root), before);
}

#[test]
fn what_an_undo_restored_after_a_snapshot_goes_only_when_that_snapshot_is_named() {
    let world = World::new();
    world.prepare("echo only > notes; echo old > other");
    let loss = world.record("rm notes");
    let snapshot = take(&world);
    world.undo(&loss).exits(0);
    world.write("other", "edited");
    for arguments in ["--only notes", ""] {
        world.undo(arguments).exits(0);
        assert_eq!(world.read("notes"), "only\n");
    }
    assert_eq!(world.read("other"), "old\n");
    world.undo(&snapshot).exits(0);
    assert!(!world.has("notes"));
}

#[test]
fn an_agents_edits_and_commands_go_back_together_to_a_snapshot() {
    for (method, since) in methods().iter().flat_map(|method| [(method, "id"), (method, "10m")]) {
        let world = World::lived_in();
        world.configure_undo(&format!("method = \"{method}\""));
        world.write("notes", "first\n");
        let before = tree(&world.root);
        let id = world.json("snapshot --label one")["id"].as_str().unwrap().to_owned();
        world.prepare("echo second >> notes; echo print > scratch.py");
        world
            .fenced()
            .line("echo third >> notes; rm scratch.py .env; git add -A; git commit -qm x")
            .exits(0);
        world.prepare("echo fourth >> notes; git status -s");
        world.ask("snapshot --label two").exits(0);
        world.fenced().line("git commit -qam y; rm notes").exits(0);
        world.undo(&format!("--since {}", if since == "id" { &id } else { since })).exits(0);
        assert_eq!(tree(&world.root), before);
        world.assert_fsck_clean();
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_time_between_two_snapshots_gives_what_a_run_found_and_replaces_nothing_on_a_guess() {
    for by_id in [false, true] {
        let world = World::new();
        world.prepare("echo 1 > by-run; echo 1 > deleted");
        let snapshot = take(&world);
        world.prepare("echo 2 > by-run; echo 2 > deleted; echo morning > report");
        let moment = jiff::Timestamp::now().to_string();
        let run = world.record("rm by-run");
        world.prepare("rm deleted; echo oops >> report");
        let ran = world.undo(&format!("--since {}", if by_id { &run } else { &moment })).exits(1);
        ran.says(&format!("`fenced undo --since {snapshot}` goes back")).lists("leave    report");
        let texts = ["by-run", "deleted", "report"].map(|name| world.read(name));
        assert_eq!(texts, ["2\n", "1\n", "morning\noops\n"]);
    }
}

#[test]
fn undoing_twice_does_not_delete_what_came_back() {
    for (delete, arguments) in [("rm", ""), ("rm", "--since 10m"), ("fenced rm", "--since 10m")] {
        let world = World::lived_in();
        take(&world);
        world.prepare(&format!("{delete} .env"));
        for _ in 0..3 {
            world.undo(arguments).exits(0);
            assert!(world.has(".env"), "{delete}, {arguments}");
        }
    }
}

#[test]
fn a_loss_stands_for_just_as_long_as_its_file_is_gone() {
    with_each_recorder(|world| {
        let world = world.after_some_work();
        let losses = || world.json("doctor")["losses"].as_array().unwrap().len();
        let snapshot = take(&world);
        world.record("rm .env");
        world
            .undo(&format!("{}{snapshot}", if world.is_scanning() { "--since " } else { "" }))
            .exits(0);
        assert_eq!(losses(), 0);

        let snapshot = take(&world);
        let work = world.write_random("new", 2 << 20);
        let loss = world.record("rm new");
        world
            .undo(&format!("--since {snapshot}"))
            .exits(0)
            .says(&format!("`fenced undo {loss}` brings"));
        assert!(!world.has("new") && losses() == 1);
        world.undo(&loss).exits(0);
        assert!(world.bytes("new") == work);
    });
}

#[test]
fn the_id_of_a_snapshot_stays_usable_though_nothing_changed_before_the_next() {
    let world = World::new();
    let first = take(&world);
    world.ask("snapshot --label second").exits(0);
    world.write("new", "x");
    world.undo(&format!("--since {first}")).exits(0);
    assert!(!world.has("new"));
}

#[test]
fn what_came_between_a_snapshot_and_a_run_stays_when_undo_goes_back_to_that_run() {
    let world = World::lived_in();
    take(&world);
    world.prepare("mkdir by-editor; echo 1 > by-editor/old");
    world.record("mkdir by-run; rm .env; echo new > sub/file; git commit -qam first");
    let files = || {
        let mut all = tree(&world.root);
        // git has refreshed its index, which is no change.
        all.remove(Path::new(".git/index"));
        all
    };
    let before = files();
    let run = world.record("touch by-run/new by-editor/new .env; echo 2 > by-editor/old");
    world.prepare("git status -s; git update-index --index-version 4; rm by-run/new");
    let ran = world.undo(&format!("--since {run}")).exits(0);
    assert_eq!(files(), before, "{}", ran.stdout);
}

#[test]
fn a_fenced_commit_is_rewound_whatever_git_did_outside_since_the_snapshot() {
    for outside in ["git add -u", "git commit -qam outside; git checkout -qb topic"] {
        let world = World::lived_in();
        take(&world);
        world.prepare(&format!("echo outside > sub/file; {outside}"));
        // File times are coarse, and those have to be before the run.
        std::thread::sleep(Duration::from_millis(20));
        let log = || world.sh().line("git log --all --format=%H%d").exits(0).stdout;
        let before = log();
        let run = world.record("git commit -q --allow-empty -m fenced");
        world.undo(&format!("--since {run}")).exits(0);
        assert_eq!(log(), before);
    }
}

#[test]
fn a_folder_that_was_renamed_outside_comes_back_with_its_files() {
    let world = World::lived_in();
    take(&world);
    let run = world.record("touch new");
    std::thread::sleep(Duration::from_millis(20));
    world.prepare("mv sub renamed");
    world.undo(&format!("--since {run}"));
    assert!(world.has("sub/file") && !world.has("new"));
}

#[test]
fn a_bare_undo_leaves_a_restored_file_that_was_edited_since() {
    let world = World::lived_in();
    world.record("rm .env");
    take(&world);
    world.undo("").exits(0);
    world.write(".env", "edited");
    world.undo("");
    assert_eq!(world.read(".env"), "edited");
}

#[test]
fn going_back_past_overwritten_work_leaves_it_listed_as_lost() {
    let world = World::lived_in();
    let snapshot = take(&world);
    world.write("sub/file", "precious");
    let loss = world.record("git reset -q --hard");
    world
        .undo(&format!("--since {snapshot}"))
        .exits(0)
        .says(&format!("`fenced undo {loss} --force`"));
    world.ask("doctor").lists("Still lost");
    world.undo(&format!("{loss} --force"));
    assert_eq!(world.read("sub/file"), "precious");
}

#[test]
#[cfg(target_os = "linux")]
fn what_a_run_deleted_where_the_snapshot_cannot_look_comes_back() {
    let world = World::lived_in();
    let snapshot = take(&world);
    world.record("rm sub/file; chmod 300 sub");
    world.undo(&format!("--since {snapshot}")).exits(0);
    assert!(world.has("sub/file"));
}

#[test]
fn what_is_made_after_a_scanned_run_was_killed_is_not_that_runs() {
    let world = World::recording("scan");
    world.write("old", "x");
    let mut shell = world.shell();
    shell.run("rm old");
    drop(shell);
    std::thread::sleep(std::time::Duration::from_secs(4));
    world.write("mine", "made outside");
    world.undo("");
    assert!(world.has("old") && world.has("mine"));
}

#[test]
fn a_scan_says_that_it_does_not_cover_leftovers() {
    let world = World::recording("scan");
    let line = "(sleep 1 </dev/null >/dev/null 2>&1 &)";
    world.fenced().args(["--leftovers", "keep"]).line(line).exits(0).says("scan ends here");
}
