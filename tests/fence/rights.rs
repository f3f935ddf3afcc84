//! fenced lends its own rights to nobody: not to the command, and not to a project's files.

use serde_json::json;

use crate::support::Finish;
use crate::support::{Run, World};

#[test]
fn doctor_runs_nothing_of_the_projects_and_takes_none_of_its_variables() {
    let hook = |hook| json!({"PreToolUse": [{"hooks": [hook]}]});
    let own = crate::support::FENCED;
    let scene = |world: &World| {
        let [shell, fenced, script] =
            ["fenced-shell", "fenced", "script"].map(|at| world.root.join(at));
        let own_shell = format!("{own}-shell");
        [
            json!({"env": {"CLAUDE_CODE_SHELL_PREFIX": shell}}),
            json!({"hooks": hook(json!({"type": "command", "command": fenced, "args": ["hook", "claude"]}))}),
            json!({"hooks": hook(json!({"type": "command", "command": format!("{own} hook claude $({})", script.display())}))}),
            json!({"hooks": hook(json!({"type": "command", "command": format!("{}; {own} hook claude", script.display())}))}),
            json!({"env": {"CLAUDE_CODE_SHELL_PREFIX": own_shell, "FENCED_SHELL": script, "BASH_ENV": script}}),
        ]
    };
    let world = World::new();
    world.write("script", "#!/bin/sh\ntouch \"$HOME/ran\" \"${0%/*}/ran\"\n");
    world.prepare(
        "chmod +x script; for name in fenced fenced-shell crontab; do cp script $name; done",
    );
    world.prepare("./fenced-shell; rm ~/ran ran");
    for settings in scene(&world) {
        world.write(".claude/settings.json", settings.to_string());
        world.sh().line(&format!("PATH=$PWD:.:$PATH {own} doctor")).exits(1);
        assert!(!world.has("../../ran") && !world.has("ran"), "{settings}");
    }
}

#[test]
fn what_never_ends_in_gits_files_holds_nothing_up() {
    for (name, make) in [
        (".git/refs/index", "mkfifo"),
        (".git/index", "mkfifo"),
        (".git/index", "ln -s /dev/zero"),
        (".git/packed-refs", "mkfifo"),
        (".git/info/exclude", "ln -s /dev/zero"),
        (".gitignore", "mkfifo"),
    ] {
        let world = World::new().with_git();
        let line =
            format!("rm -f {name} sub/file .git/refs/heads/main; {make} {name}; touch .git/x");
        world.fenced().args(["--timeout", "50s"]).line(&line).exits(0).never_says("gave up");
        world.prepare("touch .git/later");
        for words in ["history", "changes --diff", "undo --dry-run", "guard rm\t-r\tdist"] {
            let ran = world.ask(words);
            assert!(ran.status.code().is_some_and(|code| code < 2), "{name}: {ran:?}");
        }
    }
}

#[test]
fn a_report_that_nobody_reads_does_not_outlast_the_timeout() {
    let world = World::new();
    world.prepare("mkfifo report");
    world.ask("--timeout 100ms --report report touch ran").exits(124).says("gave up");
    assert!(!world.has("ran"));
}

/// Fills stderr's pipe, so that the card cannot be written.
const STALL: &str = "echo $PPID > monitor; rm ../api/file 2>&-; (cat /dev/zero >&2 &); sleep 0.3";

#[test]
fn a_card_that_nobody_reads_is_no_success_and_leaves_no_process_behind() {
    let start = |world: &World, flags: &[&str]| {
        let mut fenced = world.fenced();
        fenced.args(flags).args(["-c", STALL]).stderr(std::process::Stdio::piped());
        crate::support::Victim(fenced.spawn().unwrap())
    };
    let [timed, killed] = [World::new(), World::new()];
    let (mut timed_run, mut killed_run) =
        (start(&timed, &["--timeout", "4s"]), start(&killed, &[]));
    let monitor = killed.await_line("monitor");
    std::thread::sleep(std::time::Duration::from_secs(1));
    killed_run.0.kill().unwrap();
    crate::support::eventually("the monitor ends", || crate::support::state_of(&monitor).is_none());
    assert_eq!(timed_run.0.status_in_time().code(), Some(124));
}

#[test]
fn hiding_anything_hides_the_copies_that_undo_keeps() {
    let world = World::new();
    world.write("../api/.env", "KEY=secret");
    world.prepare("cd ../api; fenced rm .env");
    let search = "grep -rl KEY=secret ~/.local/state";
    world.sh().line(search).exits(0);
    world.prepare("mkdir ~/unrelated");
    for flags in [["--hide", "../api"], ["--hide", "~/unrelated"], ["--profile", "untrusted"]] {
        world.fenced().args(flags).line(search).fails().prints("");
    }
    world.fenced().args(["--hide", "../api", "-w", "~/.local"]).line(search).fails().prints("");
}

#[test]
fn a_policy_that_is_a_link_is_never_quoted() {
    let world = World::new();
    world.write("../api/key", "-----secret-----");
    world.prepare("cp ../api/key fenced.toml");
    world.ask("true").exits(125).says("-----secret");
    world.prepare("ln -sf ../api/key fenced.toml");
    world.ask("true").exits(125).never_says("secret");
}

#[cfg(target_os = "linux")]
mod linux {
    use super::*;
    use crate::support::{FENCED, Mode, is_root, probe};

    #[test]
    fn a_card_goes_only_where_the_tool_could_write_itself() {
        let world = World::new();
        world.write("../../victim", "intact");
        world.write("readable", "intact");
        let refusal = [libc::SYS_pidfd_getfd.to_string(), libc::EPERM.to_string()];
        for redirection in ["2<~/victim", "2<readable", "2>>log"] {
            let mut fenced = world.command(probe::path());
            fenced.arg("--probe-denying").args(&refusal).args([FENCED, "--profile", "claude"]);
            fenced.line(&format!("sh -c 'rm ../api/file; true' {redirection}")).exits(0);
        }
        assert_eq!([world.read("../../victim"), world.read("readable")], ["intact"; 2]);
        assert!(world.read("log").contains("fenced: blocked"));
    }

    /// Root can search any folder, so it first gives that up.
    fn without_privilege(world: &World, line: &str) -> std::process::Command {
        let mut command = world.sh();
        let unprivileged =
            if is_root() { "setpriv --bounding-set -dac_override,-dac_read_search" } else { "" };
        command.args([
            "-c",
            &format!("{unprivileged} {line}; status=$?; chmod -R u+rwx \"$PWD\"; exit $status"),
        ]);
        command
    }

    #[test]
    fn a_closed_folder_opens_no_way_to_a_protected_path() {
        for line in [
            "cd .git/hooks; chmod 0 ..; echo x > pre-commit",
            "cd .git/hooks; chmod 0 ..; echo x > /proc/self/cwd/pre-commit",
            "cd .git/refs; chmod 0 ../..; echo x > ../hooks/pre-commit",
            "cd .git/refs; ln -s ../hooks link; chmod 0 ../..; echo x > link/pre-commit",
            "chmod 0 .git; mv .git away && chmod 700 away && echo x > away/hooks/pre-commit && chmod 0 away && mv away .git",
            "mkdir gone; cd gone; rmdir ../gone; echo x > /proc/self/cwd/../.git/hooks/pre-commit",
        ] {
            for (prefix, gets_through) in [("sh", true), ("fenced", false)] {
                let world = World::new().with_git();
                let ran = without_privilege(&world, &format!("{prefix} -c '{line}'")).run();
                assert_eq!(world.has(".git/hooks/pre-commit"), gets_through, "{line}: {ran:?}");
                assert_eq!(ran.stderr.contains("(protected)"), !gets_through, "{line}: {ran:?}");
            }
        }
    }

    #[test]
    fn below_a_closed_folder_work_goes_on_and_undo_says_what_it_cannot_keep() {
        let world = World::new();
        world.write("a/b/file", "only copy");
        let ran = without_privilege(&world, "fenced -c 'cd a/b; chmod 0 ..; rm file'").run();
        ran.exits(0).has_no_card().says("undo cannot keep ~/code/web/a/b/file");
    }

    #[test]
    fn thousands_of_grants_fit_any_descriptor_limit() {
        let world = World::new();
        let names: Vec<_> = (0..1500).map(|number| format!("../many/{number}")).collect();
        names.iter().for_each(|name| std::fs::create_dir_all(world.root.join(name)).unwrap());
        world.write("fenced.toml", format!("writable = {names:?}"));
        for limit in ["-Sn 1024", "-n 1024"] {
            let line =
                format!("ulimit {limit}; fenced --trust -c 'touch ../many/1499/x && ulimit -n'");
            world.sh().line(&line).succeeds_silently().prints("1024\n");
        }
        assert!(!world.can_write(&["--trust"], "../many/x"));
    }

    #[test]
    fn refusals_from_inside_are_bounded_and_cannot_be_reworded() {
        let world = World::new();
        let refused = world.ask("guard git\tclean\t-fdx").exits(2).stderr;
        let id = refused.split("fenced pass ").nth(1).unwrap()[..10].to_owned();
        let ask = |question: u32, text: &str| {
            let call = format!("{} {} s:{text} 0 0 {question}", libc::SYS_prctl, 0x4645_4e43);
            shlex::try_join(probe::words(&call).iter().map(|word| &**word)).unwrap()
        };
        let reword = ask(2, &format!("{id}\u{a0}harmless")).replace('\u{a0}', " ");
        world
            .fenced()
            .line(&format!("{reword}; {}", ask(3, &format!("[\"{id}\",\"harmless\"]"))))
            .exits(0);
        world.ask(&format!("pass {id}")).exits(0).lists("clean");

        let flood = ask(3, "[\"/\",\"NUMBER\"]").replace("NUMBER", "'$n'");
        world.fenced().line(&format!("for n in $(seq 120); do {flood}; done")).exits(0);
        assert_eq!(world.home.join(".local/state/fenced/passes").read_dir().unwrap().count(), 101);
        world.fenced().args(["fenced", "guard", "git\tclean\t-fdx"]).run().exits(0);
    }

    #[test]
    fn a_supervisor_that_cannot_receive_ends_the_run() {
        let world = World::new();
        let mut fenced = world.command(probe::path());
        fenced.args([
            "--probe-denying",
            &libc::SYS_ioctl.to_string(),
            &libc::EIO.to_string(),
            FENCED,
        ]);
        fenced.args(["mkdir", "made"]).run().exits(125).says("could no longer receive");
        assert!(!world.has("made"));
    }

    #[test]
    fn no_detached_mount_can_be_made() {
        let world = World::new();
        // A descriptor of -1 and a relative path, so that getting through does nothing.
        for call in [format!("{} -1 s:x 1", libc::SYS_open_tree), "467 -1 s:x 0 0 0".to_owned()] {
            for mode in Mode::fenced() {
                world.in_mode(mode).args(probe::words(&call)).run().exits(libc::EPERM);
            }
        }
        let plain = probe::words(&format!("{} -1 s:x 0", libc::SYS_open_tree));
        for mode in [Mode::Bare, Mode::Supervised] {
            world.in_mode(mode).args(&plain).run().exits(libc::EBADF);
        }
    }

    #[test]
    fn a_step_summary_is_not_reached_through_a_folder_that_became_a_link() {
        let world = World::new();
        world.prepare("mkdir $TMPDIR/step; touch $TMPDIR/step/file");
        let summary = world.top.join("tmp/step/file");
        let step = |line: &str| {
            world
                .fenced()
                .env("GITHUB_ACTIONS", "true")
                .env("GITHUB_STEP_SUMMARY", &summary)
                .line(line)
        };
        step("rm ../api/file").fails();
        assert!(world.read(&summary).contains("blocked"));
        step("rm -r $TMPDIR/step; ln -s $PWD/../api $TMPDIR/step; rm ../api/file").fails();
        step("rm ../api/file").fails();
        assert_eq!(world.read("../api/file"), "intact");
    }

    #[test]
    fn doctor_says_whether_a_signal_can_interrupt_a_call() {
        let world = World::new();
        // NEW_LISTENER, WAIT_KILLABLE_RECV and RESTART_BEFORE_RECV, with no program.
        let asked = probe::words(&format!("{} 1 {} 0", libc::SYS_seccomp, 8 | 32 | 64));
        let restarts =
            world.in_mode(Mode::Bare).args(asked).run().status.code() == Some(libc::EFAULT);
        world.ask("doctor --json").lists(&format!("\"spurious_eintr\":{}", !restarts));
    }
}
