//! The guard's verdicts that depend on what is in the tree.

use crate::support::{Ran, Run, World};

fn guard(world: &World, line: &str) -> Ran {
    world.fenced().args(["guard", line]).run()
}

fn clean_checkout() -> World {
    let world = World::new();
    world.write("src/main.js", "main");
    world.write(".gitignore", ".env\n/dist\n");
    let world = world.with_git();
    world.prepare("mkdir -p empty/inner dist; echo built > dist/out.js");
    world
}

#[test]
fn a_line_that_would_destroy_nothing_passes() {
    let world = clean_checkout();
    world.prepare("touch src/main.js");
    for line in [
        "git reset --hard",
        "git status && git reset --hard HEAD",
        "git checkout -- .",
        "git clean -fd",
        "git clean -fdx",
        "rm -r empty",
        "rm -r dist empty; rm -r empty",
        "find . -name '*.orig' -delete",
        "npm run build && rm -rf dist",
    ] {
        let ran = guard(&world, line);
        assert!(ran.status.success() && ran.stderr.is_empty(), "{line}: {ran:#?}");
    }
}

#[test]
fn a_refusal_names_what_would_be_lost() {
    for (setup, line, named) in [
        ("echo more >> src/main.js", "git reset --hard", "src/main.js"),
        ("printf MAIN > src/main.js", "git checkout .", "src/main.js"),
        ("echo new > staged; git add staged", "git reset --hard", "staged"),
        ("echo new > notes", "git clean -f", "notes"),
        (
            "echo /old >> .gitignore; mkdir old; echo x > old/notes",
            "git clean -fX old/absent",
            "old/notes",
        ),
        ("mkdir -p x/.git; echo new > x/notes", "git clean -fd", "x/notes"),
        (
            "git worktree add -q wt; rm -r .git/worktrees; echo new > wt/notes",
            "git clean -fd",
            "wt/notes",
        ),
        ("git init -q nested; echo new > nested/notes", "git clean -ffd", "nested/notes"),
        ("echo new > 'a\"b'", "git clean -fq", "git-clean"),
        ("echo new > né", "git clean -fq", "né"),
        ("echo KEY=1 > .ENV; git config core.ignorecase true", "git clean -fX", ".ENV"),
        ("echo more >> src/main.js; git branch other", "git checkout -f other --", "src/main.js"),
        ("echo more >> src/main.js", "git restore -- '**'", "src/main.js"),
        ("echo more >> src/main.js", "git restore ':!dist'", "src/main.js"),
        ("echo more >> src/main.js", "git checkout -- ':(top,exclude)dist'", "src/main.js"),
        ("echo more >> src/main.js", "git checkout HEAD ':!dist'", "src/main.js"),
        ("true", "git diff --name-only | xargs git checkout --", "git-checkout"),
        ("true", "git ls-files -m | git restore --pathspec-from-file=-", "git-checkout"),
        ("true", "for f in $(git diff --name-only); do git restore $f; done", "git-checkout"),
        ("true", "git restore $(git status --porcelain | cut -c4-)", "git-checkout"),
        ("echo more >> src/main.js; git branch other", "git switch --discard other", "src/main.js"),
        ("echo more >> src/main.js", "git restore --staged --work :/:", "src/main.js"),
        ("true", "git diff --name-only | xargs git checkout", "git-checkout"),
        ("true", "git restore $(git diff --numstat | cut -f3)", "git-checkout"),
        ("echo more >> src/main.js", "git restore */", "src/main.js"),
        ("git init -q dist; echo new > dist/page", "git clean -ffdx", "dist/"),
        ("mkfifo src/.gitignore; echo new > src/notes", "git clean -f", "git-clean"),
        ("echo new > notes", "git --icase-pathspecs clean -f NOTES", "git-clean"),
        ("rm -rf .git; git init -q; echo new > notes", "git clean -f", "notes"),
        ("git update-index --split-index; echo new > notes", "git clean -f", "notes"),
        ("echo new > notes", "git clean -f 'no*'", "notes"),
        ("echo new > notes", "test -f absent && cd src; git clean -fd", "git-clean"),
        ("echo new > notes", "cd src | true; git clean -fd", "git-clean"),
        ("echo KEY=1 > .env", "git clean -fd -e '!.env'", "git-clean"),
        (
            "git update-index --split-index; echo more >> src/main.js",
            "git checkout .",
            "git-checkout",
        ),
        ("rm -r src; echo work > src", "git reset --har", "src"),
        ("ln -s src link", "find -L link -name '*.js' -delete", "find-delete"),
        ("true", "find . -name '*.zzz' , -delete", "find-delete"),
        ("echo KEY=1 > .env", "git clean -fdx", ".env"),
        ("mkdir src/build; echo x > src/build/gen.js", "rm -rf src/build", "src/build/gen.js"),
        (
            "mkdir src/build; echo x > src/build/gen.js",
            "find src/build -delete",
            "src/build/gen.js",
        ),
        ("echo x > lonely.orig", "find . -name '*.orig' -delete", "lonely.orig"),
        (
            "git commit -q --allow-empty -m more",
            "git reset --hard HEAD~1",
            "1 commit that no other branch has",
        ),
        (
            "git branch old; git rm -q --cached src/main.js; git commit -qm gone",
            "git checkout -f old",
            "src/main.js",
        ),
    ] {
        let world = clean_checkout();
        world.prepare(setup);
        println!("{line}");
        guard(&world, line).exits(2).says(named);
    }
    let world = clean_checkout();
    world.write(".env", "KEY=1");
    world.prepare("git init -q nested; touch nested/file; echo more >> src/main.js");
    for line in [
        "git restore . ':!src'",
        "cd sub && git checkout ./",
        "git status -s; git checkout $(git merge-base main other)",
        "git diff --name-only; git switch $BRANCH",
        "for b in $(git branch); do git diff --name-only $b; git checkout $b; done",
        "git diff --name-only main; git checkout main -- src/$name.txt",
        "cd sub && git restore -- *",
        "git checkout -f HEAD sub/file",
        "git checkout -- .gitignore ':!src'",
        "git clean -fd",
        "git clean -fdx -e .env",
        "git clean -fdx -e /.env",
        "git clean -fx '*.tmp'",
        "cd src && git clean -fdx",
    ] {
        guard(&world, line).succeeds_silently();
    }
}

/// Each line is really run, on a tree of its own.
#[test]
fn a_clean_is_refused_exactly_when_git_would_remove_a_file() {
    let files = ["local/a/notes", "local/b/notes", "new/notes", "src/notes"];
    let mut lost_some = 0;
    for line in [
        "git clean -fdX -- '*.log'",
        "cd local/a; git clean -fdX",
        "git clean -fX",
        "git clean -fx -e notes",
        "git clean -fd -e new -e /src/notes",
        "git clean -f ':!src' ':!new'",
        "cd src; git clean -fd ..",
        "git clean -fd s?c",
        "git clean -fd 's?c'",
        "git clean -fd */",
        "git clean -fdx -e */notes",
        "git clean -fdx -e '*/notes' -e local",
        "at=local; git clean -fdx \"$at\"/[b-c]",
    ] {
        let world = clean_checkout();
        world.prepare("echo local/ >> .git/info/exclude; git update-index --split-index");
        files.iter().for_each(|file| world.write(file, "work"));
        let status = guard(&world, line).status.code();
        world.sh().line(line);
        let has_lost = !files.iter().all(|file| world.has(file));
        assert_eq!(status, Some(if has_lost { 2 } else { 0 }), "{line}");
        lost_some += usize::from(has_lost);
    }
    assert!((4..10).contains(&lost_some));
}

#[test]
fn the_dry_run_of_a_clean_starts_no_program_of_the_repository() {
    let world = clean_checkout();
    world.prepare(
        "echo '* filter=own' > .gitattributes; touch src/main.js
        for key in core.fsmonitor core.pager pager.clean filter.own.clean; do git config $key 'touch ran'; done",
    );
    guard(&world, "git clean -fdx").exits(2).says(".gitattributes");
    assert!(!world.has("ran"));
}

#[test]
fn an_earlier_part_of_the_line_that_could_change_the_answer_is_refused() {
    let world = clean_checkout();
    for line in [
        "echo x > src/main.js; git reset --hard",
        "./generate && git clean -fd",
        "rm .gitignore; git clean -fd",
        "cp notes empty/ && rm -r empty",
        "mv src dist/ && rm -rf dist",
        "while true; do git reset --hard; ./edit; done",
        "GIT_DIR=../api/.git git reset --hard",
    ] {
        assert_eq!(guard(&world, line).status.code(), Some(2), "{line}");
    }
}

#[test]
fn backticks_in_a_message_are_called_the_mistake_and_get_no_pass() {
    let world = clean_checkout();
    for line in ["echo \"never run `git clean -fdxq` here\"", "git commit -m \"fix `parse`\""] {
        guard(&world, line)
            .exits(2)
            .says("the backticks are the mistake")
            .never_says("fenced pass");
    }
}

#[test]
fn a_shell_line_may_not_write_a_unit_that_points_into_temp() {
    let world = World::new();
    for line in [
        "cat > app.service <<'EOF'\nExecStart=/tmp/x/run\nEOF",
        "echo ExecStart=/tmp/x/run | tee app.service",
    ] {
        guard(&world, line).exits(2).says("hook-in-temp");
    }
    guard(&world, "echo /tmp/x/run > notes").succeeds_silently();
}
