//! The card and the report.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use crate::support::pty::Terminal;
use crate::support::{Mode, Run, Victim, World, is_root, lacks_program};

#[test]
fn a_swallowed_error_still_gets_its_card() {
    let world = World::new();
    world.prepare("mkdir -p ~/.cache/tool");
    world.write(
        "job.sh",
        "exec 2>/dev/null; echo x | tee ~/.cache/tool/index; chmod 700 ~/.cache/tool; true",
    );
    let ran = world.supervised().args(["sh", "job.sh"]).run().exits(0).prints("x\n");
    let gaps = if cfg!(target_os = "macos") {
        vec!["other programs' sockets in temp, apart from well-known ones"]
    } else {
        Vec::new()
    };
    let card: String = ran
        .stderr
        .split_inclusive('\n')
        .filter(|line| !gaps.iter().any(|gap| line.contains(gap)))
        .collect();
    assert_eq!(card, include_str!("golden/card.txt"));
    let mut report = world.report_without_noise();
    assert!(report["blocked"][0]["pid"].take().as_i64().unwrap() > 1);
    let target = world.home.join(".cache/tool/index");
    assert_eq!(
        report["blocked"][0],
        json!({"action": "write", "target": target, "rule": "outside", "program": "tee", "pid": null, "count": 1, "noise": false, "script": "job.sh", "cwd": world.root})
    );
    for (field, value) in [
        ("version", json!(1)),
        ("command", json!(["sh", "job.sh"])),
        ("root", json!(world.root)),
        ("exit", json!({"code": 0})),
        ("observed", json!(true)),
        ("not_enforced", json!(gaps)),
    ] {
        assert_eq!(report[field], value, "{field}");
    }
}

#[test]
fn what_the_fence_did_not_cause_makes_no_card() {
    let mut lines = vec![
        "mkdir -p ~/code/api/empty",
        "mkdir ../api",
        "rm -f ../api/missing",
        "echo x > ../api/missing/file",
        "echo x > ../api",
        "chmod 600 ../api/missing",
        "mv ../api/missing here",
        "touch $(printf %0400d 1)",
        "../api/file",
        "touch mine; rmdir \"$PWD\"",
        "echo 'open: Permission denied' >&2",
        "echo \"cannot write '$PWD/x': Permission denied\" >&2",
    ];
    if !is_root() {
        lines.extend([
            "echo x > ~/locked/file",
            "rm -f ~/locked/file",
            "mkdir ~/locked/new",
            "chown 0 ../api/file",
            "mkdir -p shut; chmod 0 shut; touch shut/a/b; chmod 700 shut",
        ]);
    }
    let world = World::new();
    world.prepare("mkdir ~/locked; touch ~/locked/file; chmod 555 ~/locked/file ~/locked");
    for line in lines {
        let bare = world.sh().line(line);
        let fenced = world.supervised().line(line);
        assert_eq!(fenced.status, bare.status, "{line}");
        // Seatbelt may be the first to refuse, with another error.
        assert!(fenced.stderr == bare.stderr || cfg!(target_os = "macos"), "{line}: {fenced:?}");
        assert_eq!(world.blocks(), [""; 0], "{line}");
        world.in_mode(Mode::KernelOnly).line(line).has_no_card();
    }
    world.prepare("chmod 755 ~/locked");
}

#[test]
fn noise_is_in_the_report_and_off_the_card() {
    if lacks_program("python3") {
        return;
    }
    let world = World::new();
    world.write("../api/library.py", "");
    let mut python = world.supervised();
    python.args(["--on-block", "fail", "python3"]).env("PYTHONPATH", &world.sibling);
    python.line("import library").succeeds_silently();
    assert!(world.report()["blocked"].to_string().contains(r#""noise":true"#));
    assert!(world.report()["blocked"].to_string().to_lowercase().contains("cache"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_flood_gives_a_short_card_and_a_capped_report_in_bounded_memory() {
    let world = World::new();
    let line = "seq -f ../api/%g 100000 | xargs mkdir 2>/dev/null; awk '/^RssAnon/ { print $2 }' /proc/$PPID/status";
    let ran = world
        .supervised()
        .line(line)
        .says("blocked 100000 actions")
        .says("~/code/api/1 and 99999 more under ~/code/api");
    let card: Vec<_> = ran.stderr.lines().skip_while(|line| !line.starts_with('╭')).collect();
    assert!(card.len() < 12 && card.iter().all(|line| line.chars().count() <= 80), "{card:#?}");
    assert!(ran.stdout.trim().parse::<u32>().unwrap() < 5000, "{} kB", ran.stdout);
    assert_eq!((world.blocks().len(), &world.report()["omitted"]), (1000, &json!(99_000)));
}

#[test]
fn file_names_stay_text() {
    let world = World::new();
    let name = "a b'$(touch ran)\x1b[2J\n::error::x ##[error]y";
    std::fs::create_dir(world.home.join(name)).unwrap();
    let try_with = |fenced: &mut std::process::Command| {
        fenced.env("NAME", name).line("(: > ~/\"$NAME\"/file) 2>/dev/null")
    };
    let ran = try_with(&mut world.supervised())
        .never_says("\x1b")
        .never_says("::error")
        .never_says("##[");
    assert!(ran.stderr.lines().all(|line| line.starts_with(['╭', '│', '╰'])), "{}", ran.stderr);
    assert_eq!(world.blocks(), [format!("write ~/{name}/file")]);

    let advice =
        ran.stderr.lines().find_map(|line| line.strip_prefix("│    fenced allow ")).unwrap();
    let echoed = world.command("bash").line(&format!("printf %s {}", advice));
    assert_eq!(echoed.stdout, world.home.join(name).to_str().unwrap());
    assert!(!world.has("ran"));
}

#[test]
fn advice_never_names_a_dangerous_place() {
    let world = World::new();
    world.prepare("mkdir -p ../api/.git ~/bin ~/.ssh ~/.cache ~/.bashrc.d ~/.claude ~/.config/nvim; touch ~/.bashrc");
    for target in [
        "~/new",
        "~/.bashrc",
        "~/code/new",
        "../api/file",
        "~/bin/tool",
        "~/.ssh/config",
        "~/.cache/new",
        "~/.bashrc.d/new",
        "~/.claude/settings.json",
        "~/.config/nvim/init.lua",
    ] {
        let path = format!("{}:/usr/bin:/bin", world.home.join("bin").display());
        world
            .supervised()
            .env("PATH", path)
            .line(&format!("echo x > {target}"))
            .says("fenced: blocked")
            .never_says("ask the user to run");
    }
}

#[test]
fn deleting_peoples_files_gets_a_warning_and_a_tools_own_gets_advice() {
    let world = World::new();
    world.prepare("mkdir -p ~/Documents ~/.cache/tool; touch ~/Documents/one ~/.cache/tool/lock");
    world.fenced().line("rm ~/Documents/*").says("runaway delete").never_says("fenced allow");
    world
        .fenced()
        .line("mkdir ~/.cache/tool/run-25f8af2dc462")
        .says("fenced allow ~/.cache/tool ╰─");
    world.fenced().line("rm ~/.cache/tool/lock").says("fenced allow ~/.cache/tool");
}

#[test]
fn a_card_that_advises_no_grant_says_why() {
    let world = World::new().with_git();
    world.prepare("touch ~/app.db ~/app.db-journal other");
    world.fenced().line("echo > ~/new.db").says("Give the database a folder of its own");
    let mut fenced = world.fenced();
    fenced.arg("--writable").arg(world.home.join("app.db-journal"));
    fenced.line("rm ~/app.db-journal").says("a folder of its own").never_says("runaway");
    let mut fenced = world.fenced();
    fenced.current_dir(world.root.join("sub"));
    fenced.line("rm ../other").says("The root is ~/code/web/sub, so the rest of the checkout");
    Terminal::shell(&world).send("fenced touch ~/stray\n").expect("sensitive.");
}

#[test]
fn on_block_can_fail_or_stop_the_run() {
    let world = World::new();
    let with =
        |choice: &str, line: &str| world.supervised().args(["--on-block", choice]).line(line);
    with("fail", "rm ../api/file; true").exits(123).says("fenced: blocked");
    with("fail", "rm ../api/file; exit 7").exits(7);
    with("fail", "true").succeeds_silently();
    with("stop", "rm ../api/file; sleep 100; touch after")
        .exits(123)
        .says("ended at the first block");
    assert!(!world.has("after"));
    world.supervised().arg("--quiet").line("rm ../api/file 2>/dev/null; true").succeeds_silently();
}

#[test]
fn a_command_that_hangs_after_a_block_gets_one_early_line() {
    let world = World::new();
    let mut command = world.supervised();
    command
        .args(["-c", "rm ../api/file 2>/dev/null; read _"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped());
    let mut run = Victim(command.spawn().unwrap());
    let mut lines = BufReader::new(run.0.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().contains("still running after a block (delete ~/code/api/file)"));
    drop(run.0.stdin.take());
    assert!(lines.next().unwrap().contains("fenced: blocked 1 action"));
}

#[test]
fn with_no_supervisor_the_card_is_inferred_from_errors() {
    let world = World::new();
    let ran = world
        .in_mode(Mode::KernelOnly)
        .line("rm ../api/file; echo x > ~/new; true")
        .exits(0)
        .says("(inferred)");
    assert!(ran.stderr.contains("rm: ") && ran.stderr.ends_with("╰─\n"));
    assert_eq!(world.blocks(), ["delete ~/code/api/file", "write ~/new"]);
    assert_eq!(world.report()["observed"], false);
    if cfg!(target_os = "linux") {
        assert!(world.report()["not_enforced"].to_string().contains("chmod"));
    }
}

#[test]
fn bsds_wording_of_a_refused_delete_is_understood() {
    let line = "echo 'rm: ../api/file: Operation not permitted' >&2";
    World::new()
        .in_mode(Mode::KernelOnly)
        .line(line)
        .says("delete ~/code/api/file")
        .says("runaway");
}

#[test]
fn a_link_left_at_the_reports_path_is_not_followed() {
    let world = World::new();
    world
        .fenced()
        .args(["--report", "out.json"])
        .line("ln -s ../api/file out.json")
        .succeeds_silently();
    assert!(world.read("out.json").starts_with('{'));
    world.fenced().args(["--report", "out/file"]).run().exits(125);
    world.prepare("mkdir out");
    world
        .fenced()
        .args(["--report", "out/file"])
        .line("rmdir out; ln -s ../api out")
        .says("leads outside");
    world.fenced().args(["--report", "out/file", "true"]).run().exits(125);
    assert_eq!(world.read("../api/file"), "intact");
    assert!(
        world
            .fenced()
            .args(["--report", "/dev/stdout", "true"])
            .run()
            .stdout
            .starts_with("{\"version\":1")
    );
}
