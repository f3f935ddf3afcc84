//! Agents that nobody watches: losses in a tool's output, the event log, sessions, file tools and jobs.

use serde_json::{Value, json};

use crate::support::{Ran, Run, World, always_scans, eventually, lacks_program};

/// Runs each of its arguments as a tool call, with the kind of stderr that the first names, and prints the results.
const AGENT: &str = "#!/usr/bin/env python3
import os, socket, subprocess, sys, tempfile
for line in sys.argv[2:]:
    if sys.argv[1] == 'socket':
        ours, its = (end.detach() for end in socket.socketpair())
    elif sys.argv[1] == 'pipe':
        ours, its = os.pipe()
    else:
        its, name = tempfile.mkstemp()
        ours = os.open(name, os.O_RDONLY)
    status = subprocess.run(['bash', '-c', line], stdout=its, stderr=its).returncode
    os.close(its)
    os.set_blocking(ours, False)
    print('result', status, repr(os.read(ours, 65536).decode()))
";

/// Refuses `pidfd_getfd`, as Docker's default profile does.
const LIKE_DOCKER: &str = "import ctypes, os, struct, sys
rules = b''.join(struct.pack('HBBI', *row) for row in [(32, 0, 0, 0), (21, 0, 1, 438), (6, 0, 0, 0x50001), (6, 0, 0, 0x7fff0000)])
rules, libc = ctypes.create_string_buffer(rules), ctypes.CDLL(None)
assert libc.prctl(38, 1, 0, 0, 0) == 0 and libc.prctl(22, 2, struct.pack('HP', 4, ctypes.addressof(rules)), 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])";

fn project() -> World {
    let world = World::new();
    world.write(".gitignore", ".env\n");
    let world = world.with_git();
    world.prepare("printf 'KEY=the real one\\n' > .env; touch -d '1 minute ago' .env");
    world
}

fn in_session(world: &World, id: &str, line: &str) -> Ran {
    world.fenced().env("CLAUDE_CODE_SESSION_ID", id).line(line)
}

fn events(world: &World, flags: &str) -> Vec<Value> {
    let listed = world.ask(format!("history --events --json {flags}").trim()).exits(0).stdout;
    listed.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[cfg(target_os = "linux")]
#[test]
fn a_loss_and_a_block_are_in_the_output_of_the_tool_that_caused_them() {
    if lacks_program("python3") || lacks_program("bash") || always_scans() {
        return;
    }
    for (stderr, is_like_docker) in
        [("pipe", false), ("file", false), ("socket", false), ("pipe", true), ("socket", true)]
    {
        if is_like_docker && !cfg!(target_arch = "x86_64") {
            continue;
        }
        for wipe in
            ["git clean -fdxq", "rm .env", "rm .env 2>/dev/null", "sleep 0 & rm .env; wait; exit 0"]
        {
            let (world, case) = (project(), format!("{stderr} {is_like_docker} {wipe}"));
            let agent = world.top.join("aider");
            world.write(&agent, AGENT);
            world.prepare(&format!("chmod +x {}", agent.display()));
            let mut command =
                if is_like_docker { world.command("python3") } else { world.fenced() };
            if is_like_docker {
                command.args(["-c", LIKE_DOCKER, "fenced"]);
            }
            let ran = command
                .arg(&agent)
                .args([stderr, wipe, "rm ../api/file; exit 3", "echo fine"])
                .run()
                .exits(0);
            let results: Vec<_> = ran.stdout.lines().collect();
            assert!(
                results[0].starts_with("result 0") && results[0].contains("ignored file (.env)"),
                "{case}: {ran:#?}"
            );
            assert!(
                results[1].starts_with("result 3") && results[1].contains("fenced: blocked"),
                "{case}: {ran:#?}"
            );
            assert_eq!(results[2], r"result 0 'fine\n'");
            let id = &results[0].split("`fenced undo ").nth(1).unwrap()[..8];
            world.ask(&format!("undo --yes {id}")).exits(0);
            assert_eq!(world.read(".env"), "KEY=the real one\n");
        }
    }
}

#[test]
fn the_log_has_each_kind_of_event_and_no_routine_command() {
    let world = project();
    in_session(&world, "night-one", "echo x > made").exits(0);
    assert!(!world.home.join(".local/state/fenced/events").exists());
    for _ in 0..3 {
        world
            .supervised()
            .env("CLAUDE_CODE_SESSION_ID", "night-one")
            .line("mkdir ~/.mytool")
            .fails();
    }
    world.fenced().args(["guard", "TOKEN=hunter2hunter2 git push --force"]).run().exits(2);
    in_session(&world, "night-two", "rm .env").exits(0);
    let kinds = |flags| {
        events(&world, flags)
            .iter()
            .map(|event| event["kind"].as_str().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    assert_eq!(kinds(""), ["block", "block", "block", "refusal", "loss"]);
    assert_eq!(kinds("--session night-two"), ["loss"]);
    assert_eq!(kinds("--since 2099-01-01"), [""; 0]);
    assert!(!json!(events(&world, "")).to_string().contains("hunter2"));

    let elsewhere = |flags: &[&str]| {
        world.fenced().current_dir(&world.sibling).args(["history", "--events"]).args(flags).run()
    };
    elsewhere(&[]).exits(0).prints("");
    let table = elsewhere(&["--everywhere"])
        .exits(0)
        .lists("3 times")
        .lists("fenced pass")
        .lists("&& fenced allow ~/.mytool")
        .stdout;
    assert!(table.starts_with("LOST") && table.lines().count() == 6, "{table}");
    let next = table.lines().nth(1).unwrap().trim().strip_prefix("next: fenced ").unwrap();
    world.fenced().current_dir(&world.sibling).args(next.split(' ')).arg("--yes").run().exits(0);
    assert!(world.has(".env") && events(&world, "")[4]["still_lost"] == false);
}

#[cfg(target_os = "linux")]
#[test]
fn no_command_can_change_flood_or_with_hide_read_the_log() {
    let world = project();
    world.supervised().line("for n in $(seq 300); do mkdir ~/.tool$n; done 2>/dev/null").fails();
    assert_eq!(events(&world, "").len(), 3);
    let asks = "for n in $(seq 130); do fenced guard 'git push -f'; done 2>/dev/null";
    world.supervised().line(asks).fails();
    assert_eq!(events(&world, "").len(), 3 + 121);
    world.fenced().line("rm ~/.local/state/fenced/events/*").fails();
    world
        .supervised()
        .args(["--hide", ".env"])
        .line("cat ~/.local/state/fenced/events/*")
        .fails()
        .prints("");
}

#[test]
fn doctor_leaves_no_event_and_a_record_no_secret() {
    let world = World::new();
    world.ask("doctor");
    assert_eq!(events(&world, "--everywhere"), [] as [Value; 0]);
    world.fenced().env("API_TOKEN", "made-up-value").line("echo made-up-value > file").exits(0);
    assert!(!world.ask("history --json").lists("echo ***").stdout.contains("made-up-value"));
}

#[test]
fn follow_prints_each_new_event_once() {
    let world = project();
    let refuse = |line: &str| world.fenced().args(["guard", line]).run().exits(2);
    refuse("git push -f origin first");
    let output = std::fs::File::create(world.root.join("followed")).unwrap();
    let follow = ["history", "--events", "--follow", "--json", "--since", "1h"];
    let mut follower = world.fenced().args(follow).stdout(output).spawn().unwrap();
    eventually("the first event", || world.read("followed").contains("first"));
    refuse("git push -f origin second");
    eventually("the second event", || world.read("followed").contains("second"));
    follower.kill().unwrap();
    follower.wait().unwrap();
    assert_eq!(world.read("followed").lines().count(), 2);
}

#[test]
fn undoing_a_session_leaves_the_others_work_and_names_what_both_touched() {
    let world = project();
    world.prepare("echo start > both; echo start > ones");
    in_session(&world, "aaaa", "echo a >> ones; echo a >> both; touch new-a").exits(0);
    in_session(&world, "bbbb", "echo b >> both; touch new-b").exits(0);
    in_session(&world, "aaaa", "echo again >> ones; echo again >> both").exits(0);
    assert!(!world.ask("history --session bbbb").lists("[session bbbb]").stdout.contains("aaaa]"));
    assert!(!world.ask("changes --session aaaa").lists("new-a").stdout.contains("new-b"));
    world.ask("changes --since 1h").lists("new-a").lists("new-b");
    world.ask("undo --session cccc --yes").exits(125).says("no record of a session");
    world.ask("undo --session aaaa --yes").exits(1).says("also changed both");
    assert_eq!(
        (world.read("ones"), world.read("both")),
        ("start\n".into(), "start\na\nb\nagain\n".into())
    );
    assert!(world.has("new-b") && !world.has("new-a"));
}

#[test]
fn a_change_while_the_session_still_ran_or_after_its_refused_edit_is_not_taken_for_its_own() {
    let world = project();
    world.prepare("echo start > both; echo start > theirs");
    let input = json!({"file_path": world.root.join("theirs"), "content": "x"});
    let event =
        json!({"cwd": world.root, "session_id": "aaaa", "tool_name": "Write", "tool_input": input});
    world.fenced().args(["hook", "claude"]).fed(&event.to_string()).exits(0);
    let line = "echo a >> both; until [ -e done ]; do sleep 0.01; done";
    let mut first =
        world.fenced().env("CLAUDE_CODE_SESSION_ID", "aaaa").args(["-c", line]).spawn().unwrap();
    eventually("its change", || world.read("both") == "start\na\n");
    in_session(&world, "bbbb", "echo b >> both; echo b >> theirs; touch done").exits(0);
    first.wait().unwrap();
    world.ask("undo --session aaaa --yes").exits(1).says("both");
    assert_eq!(
        (world.read("both"), world.read("theirs")),
        ("start\na\nb\n".into(), "start\nb\n".into())
    );
}

#[test]
fn a_secret_that_was_remade_from_a_template_is_still_lost() {
    let world = project();
    world.fenced().line("rm .env").exits(0);
    world.fenced().line("echo 'KEY=the fake one' > .env").exits(0);
    world.ask("history --events").lists("LOST").lists("--force");
}

fn write_tool(world: &World, call: &str, path: &str, content: &str) -> Ran {
    let hook = |name: &str| {
        let input = json!({"file_path": world.root.join(path), "content": content});
        let event = json!({"hook_event_name": name, "cwd": world.root, "session_id": "edits", "tool_use_id": call, "tool_name": "Write", "tool_input": input});
        world.fenced().args(["hook", "claude"]).fed(&event.to_string()).succeeds_silently()
    };
    hook("PreToolUse").prints("");
    world.write(path, content);
    hook("PostToolUse")
}

#[test]
fn each_edit_of_a_file_tool_can_be_undone_and_its_loss_is_announced() {
    let world = project();
    write_tool(&world, "1", "deep/er/new.js", "the good text").prints("");
    write_tool(&world, "2", "deep/er/new.js", "a bad text").prints("");
    world.ask("history").lists("Write deep/er/new.js  [session edits]");
    world.ask("undo --yes").exits(0);
    assert_eq!(world.read("deep/er/new.js"), "the good text");
    write_tool(&world, "3", ".env", "TODO").lists("additionalContext").lists("ignored file (.env)");
    assert_eq!(events(&world, "")[0]["session"], "edits");
    world.ask("undo --yes").exits(0);
    assert_eq!(world.read(".env"), "KEY=the real one\n");

    let world = project();
    write_tool(&world, "1", "deep/er/new.js", "text");
    world.ask("undo --yes --session edits").exits(0);
    assert!(!world.has("deep"));
}

#[cfg(target_os = "linux")]
#[test]
fn jobs_finds_a_server_by_its_port_and_stops_only_that() {
    if lacks_program("python3") || always_scans() {
        return;
    }
    let world = World::new();
    world.write("serve.py", "import socket, sys, time\ns = socket.create_server(('127.0.0.1', 0))\nprint(s.getsockname()[1], flush=True)\ntime.sleep(100)");
    let shell = |session: &str, line: &str| {
        world
            .command("fenced-shell")
            .env("CODEX_THREAD_ID", session)
            .env("FENCED_ROOT", &world.root)
            .line(line)
    };
    for name in ["one", "two"] {
        shell(name, &format!("python3 serve.py > {name} 2>&1 &")).exits(0);
    }
    let ports = ["one", "two"].map(|name| world.await_line(name).trim().parse::<u64>().unwrap());
    let listed = |ran: Ran| {
        serde_json::from_str::<Value>(&ran.exits(0).stdout).unwrap()["jobs"]
            .as_array()
            .unwrap()
            .clone()
    };
    let on_port =
        |jobs: &[Value], port: u64| jobs.iter().find(|job| job["ports"] == json!([port])).cloned();
    let inside = listed(shell("one", "fenced jobs --json"));
    let job = on_port(&inside, ports[0]).unwrap();
    assert_eq!((inside.len(), &job["session"]), (2, &json!("one")));
    assert_eq!(listed(world.fenced().line("fenced jobs --json")), [] as [Value; 0]);
    world.fenced().line(&format!("fenced jobs --stop {}", job["id"])).exits(125);
    world.ask("allow ../../.mytool").exits(0).lists("need a restart");

    shell("one", &format!("fenced jobs --stop {}", job["id"])).exits(0).lists("serve.py");
    let outside = listed(world.ask("jobs --json"));
    assert_eq!(outside.len(), 1);
    world.ask(&format!("jobs --stop {}", on_port(&outside, ports[1]).unwrap()["id"])).exits(0);
    world.ask("jobs").prints("").says("nothing fenced is running");
}
