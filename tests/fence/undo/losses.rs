//! Destroying what exists nowhere else is announced. Routine work is not.

use super::{tree, with_each_recorder};
use crate::support::{Run, World};

/// What to do bare, what to do fenced, and what that says.
fn check(cases: &[(&str, &str, &str)]) {
    for (prepare, line, says) in cases {
        with_each_recorder(|world| {
            let world = world.after_some_work();
            world.prepare(&format!("sleep 0.02; {prepare}"));
            let before = tree(&world.root);
            println!("{line}");
            let ran = world.fenced().line(&format!("exec 2>/dev/null; {line}"));
            if says.is_empty() {
                ran.succeeds_silently();
                return;
            }
            ran.exits(0).says(says).says("brings that back");
            world.ask("git status").exits(0);
            world.ask("touch later").exits(0);
            world.undo("").exits(0);
            let mut now = tree(&world.root);
            now.remove(std::path::Path::new("later"));
            let is_file = |(path, _): &(std::path::PathBuf, String)| !path.starts_with(".git");
            assert!(
                now.into_iter().filter(is_file).eq(before.into_iter().filter(is_file)),
                "{line}"
            );
            world.assert_fsck_clean();
        });
    }
}

const EDIT: &str = "echo uncommitted >> sub/file";
const TWO_COMMITS: &str =
    "for i in 2 3; do echo $i > sub/file; git commit -qam $i; done; sleep 0.02";

#[test]
fn work_that_is_lost_to_git() {
    let rewrite = "git reset -q --hard HEAD~2; git reflog expire --expire=now --all; rm .git/ORIG_HEAD; git gc -q --prune=now";
    check(&[
        (EDIT, "git checkout -q -- sub", "uncommitted work in 1 file (sub/file)"),
        (EDIT, "git reset -q --hard", "uncommitted work in 1 file"),
        (EDIT, "rm sub/file", "uncommitted work in 1 file"),
        ("echo staged > sub/file; git add -A", "git reset -q --hard", "uncommitted work in"),
        (TWO_COMMITS, rewrite, "git history"),
        (
            "git checkout -qb f; git commit -q --allow-empty -m f; git checkout -q main",
            "git branch -qD f; git reflog expire --expire=now --all; git gc -q --prune=now",
            "git history",
        ),
        (
            "mkdir new; for n in 1 2 3 4 5; do echo $n > new/$n; done",
            "rm -r new",
            "deleted 5 files",
        ),
        (
            "mkdir -p .git/lfs/objects/ab; echo x > .git/lfs/objects/ab/cd",
            "rm -rf .git/lfs",
            "git history",
        ),
        (
            "echo '*.notes' > ~/list; git config --global core.excludesFile '~/list'; echo x > a.notes; git add untracked",
            "git clean -fxq -e .env -e hooks",
            "ignored file (a.notes)",
        ),
    ]);
}

#[test]
fn one_undo_takes_back_all_of_a_reset_that_also_lost_an_edit() {
    let reset = "git reset -q --hard HEAD~1";
    for (packs, line) in [
        ("true", reset.to_owned()),
        ("git pack-refs --all", format!("{reset}; git reset -q --hard")),
        ("true", format!("git status >/dev/null; {reset}; git status >/dev/null")),
    ] {
        with_each_recorder(|world| {
            let world = world.after_some_work();
            world.prepare(&format!(
                "echo 1 > clean; git add clean; git commit -qm one
                echo 2 | tee clean > added; git add clean added; git commit -qm two
                {packs}; {EDIT}; echo staged > staged; git add staged; sleep 0.02"
            ));
            let state =
                || world.sh().line("git rev-parse HEAD; git status -s; git diff").exits(0).stdout;
            let before = state();
            world.fenced().line(&line).exits(0).says("uncommitted work");
            world.undo("").exits(0);
            assert_eq!(state(), before, "{line}");
        });
    }
}

#[test]
fn undoing_a_resets_loss_leaves_the_runs_other_work() {
    for (work, proof) in [
        ("echo work > feature", "grep -q work feature"),
        ("git tag v1; git branch new", "git rev-parse v1 new"),
        ("git -C inner reset -q --hard HEAD~1", "test $(git -C inner rev-list --count HEAD) = 1"),
        ("git worktree add -q linked -b linked", "test -f linked/.git"),
    ] {
        with_each_recorder(|world| {
            let world = world.after_some_work();
            world.prepare(&format!(
                "{TWO_COMMITS}; git init -q inner; cd inner
                for name in one two; do touch $name; git add $name; git commit -qm $name; done
                cd ..; {EDIT}; sleep 0.02"
            ));
            let line = format!("git reset -q --hard HEAD~1; {work}");
            world.fenced().line(&line).exits(0).says("uncommitted work");
            world.undo("").exits(0);
            world.prepare(&format!("grep -q uncommitted sub/file; {proof}"));
        });
    }
}

#[test]
fn files_that_are_overwritten_deleted_or_set_back() {
    check(&[
        (
            "printf 'A=secret\\nB=2\\n' > .env; printf 'A=\\nB=2\\n' > sample",
            "cp sample .env",
            "destroyed 1 ignored file (.env)",
        ),
        ("true", "echo something else entirely > hooks/guard", "1 ignored file (hooks/guard)"),
        (
            "head -c 2000000 /dev/urandom > talk.mp4",
            "rm talk.mp4",
            "1 large untracked file (talk.mp4)",
        ),
        (
            "seq 100 > rows.csv",
            "head -n 10 rows.csv > x; mv x rows.csv",
            "newer data in 1 file (rows.csv)",
        ),
        (
            "seq 100 > old.jsonl; sleep 0.02; seq 2 101 > rows.jsonl",
            "cp -p old.jsonl rows.jsonl",
            "newer data in 1 file",
        ),
    ]);
}

#[test]
fn routine_work() {
    let rebase = "git checkout -qb side HEAD~1; echo x > other; git add other; git commit -qm other; git rebase -q main";
    check(&[
        (EDIT, "echo again > sub/file; git commit -qam more", ""),
        (EDIT, "git stash -q", ""),
        (&format!("{EDIT}; git stash -q"), "git stash pop -q", ""),
        (
            "git branch old; git tag v1; git worktree add -q side",
            "git branch -qd old; git tag -d v1; git worktree remove side",
            "",
        ),
        ("git repack -q", "git prune-packed", ""),
        (EDIT, "git commit -qam more; git checkout -q HEAD~1", ""),
        (TWO_COMMITS, "git reset -q --hard HEAD~2", ""),
        (TWO_COMMITS, &format!("{rebase}; git commit -q --amend -m x; git gc -q"), ""),
        ("true", "echo MORE=2 >> .env; sed -i.tmp s/1/2/ .env; rm .env.tmp", ""),
        ("seq 100 > rows.csv", "echo 101 >> rows.csv", ""),
        ("seq 500000 > dump.sql", "gzip dump.sql", ""),
        ("true", "cp -R backups saved; rm -r backups; touch .env", ""),
        ("echo '*.db' >> .gitignore; echo rows > test.db", "rm test.db", ""),
    ]);
}

#[test]
fn what_a_command_makes_anew_each_time_is_its_own() {
    with_each_recorder(|world| {
        world.write(".gitignore", "results");
        for _ in 0..3 {
            world
                .fenced()
                .line("rm -f results; head -c 999 /dev/urandom > results")
                .succeeds_silently();
        }
        world.fenced().line("rm results").says("1 ignored file (results)");
    });
}

#[test]
fn no_line_promises_what_was_not_kept() {
    with_each_recorder(|world| {
        world.configure_undo("max_file_size = '1kB'");
        world.write(".gitignore", "*.bin");
        for (names, says) in [
            ("big.bin", "cannot be brought back"),
            ("big.bin small.bin", "could not keep 1 of those"),
        ] {
            world.write_random("big.bin", 2000);
            world.write("small.bin", "x");
            world.fenced().line(&format!("rm {names}")).says(says).never_says("brings that back");
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn what_a_later_part_of_the_run_puts_back_is_no_loss() {
    let world = World::recording("auto").after_some_work();
    let mut shell = world.shell();
    shell.run("cp .env $TMPDIR/saved; rm .env hooks/guard");
    shell.skip(11);
    shell.run("cp $TMPDIR/saved .env; echo another thing altogether > hooks/guard");
    world.follow(&shell.finish().says("1 ignored file (hooks/guard)").stderr).exits(0);
    assert_eq!(world.read("hooks/guard"), "exit\n");
}

#[test]
fn dropped_stashes_and_tracked_files_among_regenerated_ones_are_losses() {
    with_each_recorder(|world| {
        world.write("node_modules/patched/index.js", "as published\n");
        let world = world.with_git();
        world.prepare(
            "echo mine > sub/file; git stash -q; echo patch >> node_modules/patched/index.js",
        );
        world.write("node_modules/other/index.js", "as published\n");
        world.follow(&world.fenced().line("git stash clear").says("stashed work").stderr).exits(0);
        world.sh().line("git show stash:sub/file").prints("mine\n");
        let ran = world.fenced().line("rm -r node_modules").says("uncommitted work in 1 file");
        world.follow(&ran.stderr).exits(0).lists("node_modules/. Install or build it again");
        assert_eq!(world.read("node_modules/patched/index.js"), "as published\npatch\n");
    });
}

#[test]
fn a_plan_starts_with_sources_and_folds_the_rest_and_its_counts_add_up() {
    let world = World::new();
    world.write(".gitignore", ".env\n.venv\nnode_modules\n");
    let world = world.with_git();
    (0..100).for_each(|file| world.write(format!(".venv/lib/{file}.py"), "x"));
    world.prepare(
        "mkdir -p node_modules/a; touch node_modules/a/b; echo 1 > .env; echo 2 > work.py",
    );
    let ran = world.follow(&world.fenced().line("git clean -fdxq").stderr).exits(0);
    let plan: Vec<_> = ran.stdout.lines().skip(1).map(str::trim).collect();
    assert_eq!(
        plan[..3],
        ["restore  .env", "restore  work.py", "restore  .venv/ (102 files and folders)"]
    );
    assert!(plan[3].starts_with("Restored 104, removed 0."), "{plan:?}");
    assert_eq!(plan[4], "Undo does not keep node_modules/. Install or build it again.");
}
