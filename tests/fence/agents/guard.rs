//! `fenced guard`, `hook` and `pass`. No line here is ever run.

use serde_json::{Value, json};

use crate::support::{Ran, Run, World};

fn guard(world: &World, line: &str) -> Ran {
    world.fenced().args(["guard", line]).run()
}

fn hook(world: &World, agent: &str, tool: &str, input: Value) -> Ran {
    let event = json!({"cwd": world.root, "tool_name": tool, "tool_input": input});
    world.fenced().arg("hook").args(agent.split(' ')).fed(&event.to_string())
}

fn id_in(refusal: &Ran) -> &str {
    refusal.stderr.split("`fenced pass ").nth(1).unwrap().split('`').next().unwrap()
}

#[test]
fn every_line_of_the_table_gets_its_verdict() {
    let world = World::new();
    world.write("sub/build/tracked", "");
    let world = world.with_git();
    world.prepare("mkdir -p bin app/bin app/obj .terraform cmake-build-debug src tagged ~/.npm; touch tagged/CACHEDIR.TAG package-lock.json; ln -s ../api to-sibling");
    world.prepare("echo edited > sub/build/tracked; touch src/main.js src/notes.md bin/deploy");
    world.write("fenced.toml", "[guard]\nmessages = ['notify send']");
    let (mut expected, mut count, mut wrong) = ("", 0, Vec::new());
    for line in include_str!("verdicts.txt").lines().skip(2).filter(|line| !line.is_empty()) {
        if let Some(heading) = line
            .strip_prefix('[')
            .and_then(|rest| rest.strip_suffix(']'))
            .filter(|at| !at.contains(' '))
        {
            expected = heading;
            continue;
        }
        let ran = guard(&world, &line.replace('⏎', "\n"));
        let is_right = match expected {
            "pass" => ran.status.success() && ran.stderr.is_empty(),
            rule => {
                ran.status.code() == Some(2) && ran.stderr.contains(&format!("refused ({rule})"))
            }
        };
        wrong.extend((!is_right).then(|| format!("{expected}: {line}\n{}", ran.stderr)));
        count += 1;
    }
    assert!(wrong.is_empty() && count >= 200, "{}", wrong.join("\n"));
}

#[test]
fn no_option_of_fenceds_hides_the_command_after_it() {
    let world = World::new();
    let help = world.fenced().arg("--help").run().stdout;
    let words: Vec<_> = help.split_whitespace().collect();
    let with_value =
        words.windows(2).filter(|pair| pair[0].starts_with("--") && pair[1].starts_with('<'));
    let options: Vec<_> =
        with_value.map(|pair| pair[0]).filter(|&name| name != "--generate").collect();
    assert!(options.len() > 15, "{help}");
    for option in options {
        let ran = guard(&world, &format!("fenced {option} value trust"));
        assert!(ran.stderr.contains("refused (self-approval)"), "{option}");
    }
}

#[test]
fn a_line_past_the_limits_is_refused_and_one_in_another_grammar_goes_through_with_a_warning() {
    let world = World::new();
    let nested =
        |open: &str, close: &str| format!("{}true{}", open.repeat(10_000), close.repeat(10_000));
    guard(&world, "echo 'unclosed").exits(0).says("unchecked");
    for line in
        [nested("echo $(", ")"), nested("{ ", "; }"), nested("eval ", ""), "x".repeat(3 << 20)]
    {
        world.fenced().args(["guard", "-"]).fed(&line).exits(2).says("refused (too-complex)");
    }
    world
        .fenced()
        .args(["hook", "claude"])
        .fed(&" ".repeat((64 << 20) + 1))
        .exits(2)
        .says("the input is over");
    world.fenced().args(["guard", "-"]).fed(&format!("echo '{}'", "x".repeat(1 << 20))).exits(0);
    world.fenced().args(["hook", "claude"]).fed("not json").exits(0).says("unchecked");
    world.write("fenced.toml", "broken");
    guard(&world, "git clean -f").exits(0).says("unchecked");
}

#[test]
fn it_also_works_in_home() {
    let world = World::new();
    world.fenced().current_dir(&world.home).args(["guard", "rm -r code"]).run().exits(2);
}

#[test]
fn a_pass_is_for_one_line_once_and_comes_only_from_outside() {
    let world = World::new();
    let refusal = guard(&world, "git clean -f").exits(2).says("git clean -n");
    let pass = format!("pass {}", id_in(&refusal));
    world.fenced().line(&format!("fenced {pass}")).exits(125);
    world.fenced().line(&format!("env -u FENCED fenced {pass} || exit 1")).exits(1);
    world.ask("pass 0123456789").exits(125).says("no refusal");
    world.ask(&pass).exits(0).lists("git clean -f");
    guard(&world, "git clean -fd").exits(2);
    guard(&world, "git clean -f").succeeds_silently();
    guard(&world, "git clean -f").exits(2);
    if cfg!(target_os = "linux") {
        let inside = || world.fenced().args(["--", "fenced", "guard", "git reset --hard"]).run();
        world.ask(&format!("pass {}", id_in(&inside().exits(2).has_no_card()))).exits(0);
        inside().succeeds_silently();
        inside().exits(2);
    }
}

#[test]
fn only_the_user_switches_a_rule_off() {
    let world = World::new();
    let config = world.home.join(".config/fenced/config.toml");
    world.write(&config, "[guard]\noff = ['git-clean']");
    guard(&world, "git clean -f").succeeds_silently();
    guard(&world, "git clean -f; git reset --hard").exits(2);
    world.write("fenced.toml", "[guard]\noff = ['git-reset']");
    world.ask("policy").exits(125).says("a project cannot");
    world.write(&config, "[guard]\noff = ['git-claen']");
    world.ask("policy").exits(125).says("`git-clean`");
}

#[test]
fn each_agents_tools_are_understood() {
    let world = World::new();
    let outside = world.sibling.join("file");
    for (agent, shell, write) in
        [("claude", "Bash", "Write"), ("gemini", "run_shell_command", "write_file")]
    {
        hook(&world, agent, shell, json!({"command": "git clean -f"})).exits(2).prints("");
        hook(&world, agent, shell, json!({"command": "ls"})).succeeds_silently().prints("");
        hook(&world, agent, write, json!({"file_path": outside})).exits(2).says("outside");
        hook(&world, agent, write, json!({"file_path": ".mcp.json"})).exits(2).says("protected");
        hook(&world, agent, write, json!({"file_path": "src/new.js"})).succeeds_silently();
    }
    let in_home = |name| json!({"file_path": world.home.join(name)});
    hook(&world, "claude", "Write", in_home(".claude/plans/one.md")).succeeds_silently();
    hook(&world, "claude", "Edit", in_home(".claude/settings.json")).exits(2);
    hook(&world, "claude", "Read", json!({"file_path": outside})).succeeds_silently();
    let patch = json!({"command": "*** Begin Patch\n*** Update File: a\n*** Move to: ../api/a\n"});
    hook(&world, "codex", "apply_patch", patch).exits(2).says("api/a");
    world.ask("hook aider").exits(125).says("fenced aider");
}

#[test]
fn a_hook_or_unit_may_not_point_into_temp() {
    let world = World::new();
    let write = |path: &str, content: &str| {
        hook(&world, "claude", "Write", json!({"file_path": path, "content": content}))
    };
    write("deploy/app.service", "ExecStart=/tmp/work/run.sh").exits(2).says("hook-in-temp");
    write(".husky/pre-commit", "sh $TMPDIR/check.sh").exits(2);
    write(".husky/pre-commit", "# see /tmp/x\nnpm test > /tmp/log").succeeds_silently();
    write("README.md", "run /tmp/work/run.sh").succeeds_silently();
}

#[test]
fn codex_gets_its_line_back_fenced_and_otherwise_unchanged() {
    let world = World::new();
    let wrap = |line: &str| hook(&world, "codex --wrap", "Bash", json!({"command": line})).stdout;
    let patch = "apply_patch <<'EOF'\n*** Begin Patch\nEOF";
    assert!(wrap(patch).is_empty() && !wrap(&format!("{patch}\nls\nEOF")).is_empty());
    let line = "printf '%s\\n' \"it's $FENCED\"\nrm ../api/file";
    let answer = hook(&world, "codex --wrap", "Bash", json!({"command": line})).exits(0).stdout;
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let wrapped = answer["hookSpecificOutput"]["updatedInput"]["command"].as_str().unwrap();
    if cfg!(target_os = "macos") || crate::support::probe::landlock_version() > 0 {
        let ran = world.sh().current_dir(&world.sibling).line(wrapped);
        ran.fails().prints("it's 1\n").says("fenced: blocked");
    }
}

#[test]
fn each_prompt_starts_a_labelled_snapshot() {
    let world = World::new();
    for prompt in ["add a\n file", "thanks"] {
        let event =
            json!({"hook_event_name": "UserPromptSubmit", "cwd": world.root, "prompt": prompt});
        world
            .fenced()
            .args(["hook", "claude"])
            .fed(&event.to_string())
            .succeeds_silently()
            .prints("");
        world.write("new", "x");
    }
    world
        .ask("history")
        .lists("snapshot: add a file\n          1 created")
        .lists("snapshot: thanks");
}

#[test]
fn users_add_rules_of_their_own_and_a_mistake_there_names_its_line() {
    let world = World::new();
    let (file, guard) =
        ("../../.config/fenced/guard.toml", |line| world.fenced().args(["guard", line]).run());
    guard("ops wipe --env prod").exits(0);
    world.write(
        file,
        "[[rule]]\nreason = 'it empties production'\ncommands = ['ops wipe|nuke prod*']",
    );
    guard("sudo ops nuke --env prod").exits(2).says("it empties production");
    guard("ops wipe --env staging").exits(0);
    world.write(file, "[[rule]]\nreson = 'x'");
    guard("ops wipe --env prod").exits(0).says("guard.toml:2");
    guard("terraform destroy").exits(2);
}

#[test]
fn a_line_is_judged_in_the_tools_own_folder() {
    let world = World::new();
    world.write("dist/old/file", "");
    world.write("old/file", "");
    for (agent, tool, key) in
        [("gemini", "run_shell_command", "dir_path"), ("codex", "Bash", "workdir")]
    {
        for (folder, status) in [("dist", 0), (".", 2)] {
            let event = serde_json::json!({"cwd": world.root, "tool_name": tool, "tool_input": {"command": "rm -rf old", key: folder}});
            world.fenced().args(["hook", agent]).fed(&event.to_string()).exits(status);
        }
    }
}

#[test]
fn a_script_written_into_temp_gets_a_note_and_no_refusal() {
    let world = World::new();
    let write = |name: &str, content: &str| {
        let input =
            serde_json::json!({"file_path": world.top.join("tmp").join(name), "content": content});
        let event =
            serde_json::json!({"cwd": world.root, "tool_name": "Write", "tool_input": input});
        world.fenced().args(["hook", "claude"]).fed(&event.to_string()).exits(0)
    };
    write("migrate.sh", "#!/bin/sh\n").lists("additionalContext");
    write("notes.txt", "words").prints("");
}
