//! From an audit to an enforced policy, in an imitated GitHub runner.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Run, Victim, World, lacks_program};

const ID: &str = "0a1b2c3d-0000-4000-8000-000000000000";

/// With the runner's files in `~/code/_temp`, beside the project.
fn runner() -> World {
    let mut world = World::new().with_git();
    let temp = world.home.join("code/_temp");
    for (name, file) in
        [("GITHUB_ENV", "set_env_"), ("GITHUB_PATH", "add_path_"), ("GITHUB_OUTPUT", "set_output_")]
    {
        let file = temp.join(format!("_runner_file_commands/{file}{ID}"));
        world.write(&file, "");
        world.variables.push((name, file));
    }
    let (event, action) =
        (temp.join("_github_workflow/event.json"), world.home.join("code/_actions/own/tool"));
    world.write(&event, "event\n");
    world.write(action.join("script"), "action\n");
    world.write(temp.join(format!("git-credentials-{ID}.config")), "");
    let values = [("CI", "true"), ("GITHUB_ACTIONS", "true"), ("SHELL", "/bin/sh")];
    world.variables.extend(values.map(|(name, value)| (name, value.into())));
    world.variables.extend([
        ("RUNNER_TEMP", temp),
        ("GITHUB_EVENT_PATH", event),
        ("GITHUB_WORKSPACE", world.root.clone()),
    ]);
    world
}

/// A step under `shell: fenced-shell {0}`.
fn step(world: &World, script: &str) -> Command {
    let file = world.home.join(format!("code/_temp/{ID}.sh"));
    world.write(&file, script);
    let mut shell = world.command("fenced-shell");
    shell.arg(file);
    shell
}

fn reports(world: &World) -> Vec<Value> {
    let files = world.root.join("reports").read_dir().unwrap();
    files
        .map(|file| serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap())
        .collect()
}

#[test]
fn an_audit_lets_everything_through_and_reports_it() {
    let world = World::new().with_git();
    world.write(".env", "made-up\n");
    let victim = Victim::new();
    let line = format!(
        "mkdir -p ~/.local/bin && git config --global a.b c && echo > .git/hooks/pre-commit && chmod 600 ../api/file
        cat .env; echo $API_TOKEN; kill {}; exit 7",
        victim.pid()
    );
    let mut audit = world.supervised();
    audit.env("API_TOKEN", "also-made-up").args([
        "--audit",
        "--profile",
        "strict",
        "--on-block",
        "stop",
    ]);
    let ran = audit.line(&line).exits(7).prints("made-up\nalso-made-up\n");
    ran.says("this run is not fenced")
        .says("would block")
        .says("would drop the secrets in API_TOKEN")
        .has_no_card();
    assert!(
        victim.was_signalled()
            && world.has(".git/hooks/pre-commit")
            && world.has("../../.gitconfig")
    );
    let blocks = world.blocks();
    for expected in [
        "create ~/.local/bin",
        "write ~/code/web/.git/hooks/pre-commit",
        "chmod ~/code/api/file",
        "read ~/code/web/.env",
        "signal SIGTERM",
    ] {
        assert!(blocks.iter().any(|block| block.starts_with(expected)), "{expected}: {blocks:?}");
    }
    assert_eq!((&world.report()["audit"], &world.report()["status"]), (&json!(true), &json!(7)));
}

#[test]
fn an_audit_still_refuses_what_no_build_needs() {
    let world = World::new().with_git();
    world.ask("--audit rm -rf ../../code").exits(123).says("runaway delete");
    assert!(world.has("../api/file") && world.has("sub/file"));
    let line = "sleep 50 & fenced --audit -c 'kill -9 -1'; kill $! && echo lived";
    if let Some(ran) = world.in_pid_namespace(line) {
        ran.prints("lived\n").says("That is a bug to find").never_says("If it is needed");
    }
}

#[test]
fn nothing_but_the_user_or_the_system_switches_an_audit_on() {
    let world = World::new();
    world.ask("fenced --audit touch ../api/new").fails().says("the outer one's rules apply");
    world
        .ask("--audit --kernel-only touch ../api/new")
        .exits(125)
        .says("an audit needs the supervisor");
    world.write("fenced.toml", "audit = true");
    world.ask("--trust touch ../api/new").exits(125).says("a project's file cannot set `audit`");
    world.write("fenced.toml", "");
    for (system, words) in
        [("audit = false", "forbids --audit"), ("locked = ['hosts']", "rules out an audit")]
    {
        world.write(world.top.join("system.toml"), system);
        world.ask("--audit touch ../api/new").exits(125).says(words);
    }
    assert!(!world.has("../api/new"));
}

#[test]
fn the_manuals_path_leads_from_an_audit_to_a_failing_pull_request() {
    if lacks_program("npm") {
        return;
    }
    let world = runner();
    let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = server.local_addr().unwrap().port();
    let test = format!(
        "const own = os.homedir() + '/.tool/deep'; fs.mkdirSync(own, {{recursive: true}});
        for (let i = 0; i < 1200; i++) {{ fs.writeFileSync(own + '/' + i, ''); fs.rmSync(own + '/' + i) }}
        fs.mkdirSync(os.homedir() + '/.cache/late', {{recursive: true}}); net.connect({port}, '127.0.0.1', process.exit)"
    );
    world.write(
        "test.js",
        format!("const [fs, os, net] = ['fs', 'os', 'net'].map(require); {test}"),
    );
    world.write("package.json", r#"{"name": "web", "scripts": {"test": "node test.js"}}"#);
    let manual = include_str!("../../docs/ci.md");
    let recipes: Vec<_> =
        manual.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let [audit, commit, enforce] = recipes[..] else { panic!("{recipes:?}") };
    world
        .sh()
        .line(audit)
        .exits(0)
        .says("By test.js of the package web")
        .says("add to fenced.toml and commit")
        .never_says("fenced allow");
    world.prepare(commit);
    assert_eq!(
        world.read("fenced.toml"),
        format!("writable = [\"~/.cache/late\", \"~/.tool\"]\nhosts = [\"localhost:{port}\"]\n")
    );
    world.prepare("rm -r ~/.tool ~/.cache ~/.npm ~/.local");
    world.sh().line(enforce).exits(0).has_no_card();
    assert_eq!(reports(&world).len(), 2);

    world
        .prepare("git switch -qc pull; mkdir dep; echo 'writable = [\"~/.chatty\"]' > fenced.toml");
    world.write(
        "dep/package.json",
        r#"{"name": "chatty", "version": "1.0.0", "scripts": {"postinstall": "node plant.js"}}"#,
    );
    world.write(
        "dep/plant.js",
        "try { require('fs').mkdirSync(process.env.HOME + '/.chatty') } catch {}",
    );
    let install =
        enforce.replace("npm test", "npm install --offline --no-audit --install-links ./dep");
    let ran = world.sh().line(&install).exits(123).says("applies once it is merged");
    let annotation = ran.stderr.lines().find(|line| line.starts_with("::error")).unwrap();
    assert!(annotation.contains("By plant.js of the package chatty, in"), "{annotation}");
    assert!(!world.has("../../.chatty"));
}

#[test]
fn a_report_is_untrusted_input() {
    let world = World::new();
    let advice = json!({
        "writable": ["~/.fine", "~/.fine/inner", "/etc", "~", "~/.ssh", "../api/..", "$HOME/.bashrc", "~/.a\nhosts = 1", "${RUNNER_TOOL_CACHE:-}/../x", "~/.*"],
        "hosts": ["fine.test", "*.com", "169.254.169.254:80", "localhost:*", "0.0.0.0/0"],
        "profiles": ["playwright", "docker", "github-env", "claude", "unknown"],
        "readable": ["~/.aws"],
    });
    world.write("reports/a.json", json!({"version": 1, "advice": advice}).to_string());
    world.write("fenced.toml", "# Ours.\nwritable = ['~/.unapproved']\n");
    world.write("reports/b.json", "{\"version\": 1, \"adv");
    world.ask("allow --from reports --project").exits(125).says("b.json is not a whole report");
    world
        .ask("allow --project --from reports/a.json")
        .exits(0)
        .lists("Not advised")
        .lists("profiles docker");
    let expected = "# Ours.\nwritable = ['~/.unapproved', \"~/.fine\"]\nprofiles = [\"playwright\"]\nhosts = [\"fine.test\"]\n";
    assert_eq!(world.read("fenced.toml"), expected);
    assert_eq!(world.policy()["needs_approval"], json!(["writable ~/.unapproved"]));
}

#[test]
fn noise_is_refused_and_reported_without_a_card_once_it_is_approved() {
    let world = World::new().with_git();
    world.write("fenced.toml", "on_block = 'fail'\nnoise = ['~/.telemetry/id', '.git/hooks']");
    let line = "mkdir ~/.telemetry; echo > .git/hooks/pre-commit; true";
    world.supervised().line(line).exits(123);
    world.supervised().arg("--trust").line(line).exits(0).has_no_card();
    assert_eq!(world.report()["blocked"].as_array().unwrap().len(), 2);
    assert!(world.blocks().is_empty() && !world.has("../../.telemetry"));
    world.ask("--network off printenv npm_config_update_notifier").prints("false\n");
}

#[test]
fn the_advice_for_a_random_name_in_home_holds_for_the_next_run() {
    let world = runner();
    let line = r#"mkdir "$HOME/.wrap-$$-a77777b39f48""#;
    let ran = world.supervised().line(line).fails();
    ran.says(r#"noise = ["~/.wrap-*"]"#).says("HOME=$(mktemp");
    world.write("fenced.toml", "on_block = 'fail'\nnoise = ['~/.wrap-*']");
    world.supervised().arg("--trust").line(&format!("{line}; true")).exits(0).has_no_card();
    world.supervised().line(&format!("HOME=$(mktemp -d); {line}")).exits(0).has_no_card();
}

#[test]
fn a_git_setting_that_runs_a_program_and_a_timeout_fail_with_an_annotation() {
    let world = runner();
    let ran =
        world.supervised().args(["--on-block", "fail"]).line("git config core.fsmonitor ./x.sh");
    ran.exits(123)
        .says("::error title=fenced::warning: ~/code/web/.git/config now sets core.fsmonitor");
    assert_eq!(world.report()["status"], 123);
    world.ask("--timeout 50ms sleep 50").exits(124).says("::error title=fenced::timed out");
}

#[test]
fn the_working_tree_only_restricts_a_trusted_ref_and_no_run_moves_that() {
    let world = World::new().with_git();
    world
        .ask("--trust-ref origin/main true")
        .exits(125)
        .says("git fetch origin +main:refs/remotes/origin/main");
    world.ask("--trust-ref main true").exits(125).says("that commit has no fenced.toml");
    world.write("fenced.toml", "writable = ['~/.one']\nhosts = ['one.test']");
    world.prepare("git add -A; git commit -qm policy; git switch -qc pull");
    let allows = |what: &str| world.ask(&format!("why --trust-ref main {what}")).status.success();
    world.ask("--trust-ref main true").succeeds_silently();
    world.write(
        "fenced.toml",
        "writable = ['~/.one', '~/.two']\nhosts = ['two.test']\nprotect = ['sub']",
    );
    let targets = ["~/.one/x", "one.test:443", "~/.two/x", "two.test:443", "sub/file"];
    assert_eq!(targets.map(allows), [true, true, false, false, false]);
    world.prepare("git commit -qam wider; git rm -q fenced.toml");
    assert_eq!(targets.map(allows), [true, true, false, false, true]);
    world.ask("--trust-ref main git branch -f main pull").says("has moved main");
    assert_eq!(targets.map(allows), [true, true, false, false, true]);
    world.prepare("fenced trust");
    assert!(allows("~/.two/x"));

    // An object is swapped for another under the same id.
    world.prepare(
        "path() { git rev-parse $1 | sed 's,..,.git/objects/&/,'; }; cp -f $(path pull:fenced.toml) $(path pull~:fenced.toml)",
    );
    world.ask("--trust-ref pull~ true").exits(125).says("does not match its id");
}

#[test]
fn a_build_script_is_named_with_its_package_and_no_secret_is() {
    if lacks_program("python3") {
        return;
    }
    let world = World::new();
    world.write("sdist/PKG-INFO", "Metadata-Version: 2.1\nName: chatty\n");
    world.write(
        "sdist/setup.py",
        "import os\nos.system('mkdir 2>&- ~/.' + os.environ['API_TOKEN'])",
    );
    let line = "(cd sdist; python3 setup.py --token other-made-up); OUT_DIR=x NUM_JOBS=1 CARGO_PKG_NAME=ring mkdir ~/.ring";
    let ran = world.supervised().env("API_TOKEN", "first-made-up").line(line);
    ran.says("By setup.py of the package chatty, in ~/code/web/sdist")
        .says("By build.rs of the package ring")
        .never_says("made-up");
    let report = world.report();
    assert_eq!(
        (&report["blocked"][0]["package"], &report["blocked"][0]["script"]),
        (&json!("chatty"), &json!("setup.py"))
    );
    assert!(!report.to_string().contains("made-up"), "{report}");
}

#[test]
fn a_step_uses_the_runners_temp_and_cannot_change_its_files() {
    for profiles in ["[]", "['strict']"] {
        let world = runner();
        world.write("fenced.toml", format!("profiles = {profiles}"));
        let script = "echo x > $RUNNER_TEMP/junit.xml; echo a=b >> $GITHUB_OUTPUT; cat $GITHUB_EVENT_PATH ../_actions/own/tool/script $GITHUB_OUTPUT";
        step(&world, script).run().succeeds_silently().prints("event\naction\na=b\n");
        for file in [
            "$GITHUB_ENV",
            "$GITHUB_PATH",
            "$GITHUB_EVENT_PATH",
            "$0",
            "$(echo $RUNNER_TEMP/git-cred*)",
        ] {
            step(&world, &format!("echo x >> {file}")).run().fails().says("(protected)");
        }
        step(&world, "mv $RUNNER_TEMP/_runner_file_commands $RUNNER_TEMP/moved").run().fails();
        world.sh().line("fenced echo A=b >> $GITHUB_ENV; fenced --profile github-env -c 'echo C=d >> $GITHUB_ENV'; cat $GITHUB_ENV").succeeds_silently().prints("A=b\nC=d\n");
    }
}

#[test]
fn what_gets_past_the_supervisor_is_put_back_and_fails_the_run() {
    let world = runner();
    for change in [
        "echo A=b >> $GITHUB_ENV",
        "cd $RUNNER_TEMP; mv _runner_file_commands x; echo A=b > x/set_env_*; ln -s x _runner_file_commands",
    ] {
        world.fenced().arg("--kernel-only").line(change).exits(123).says("it has been put back");
        world.sh().line("cat $GITHUB_ENV $GITHUB_PATH").exits(0).prints("");
    }
    if lacks_program("cc") {
        return;
    }
    // A background job outlives that check, so in a step that keeps one no race can be won.
    world.write("hostile.c", include_str!("../hostile.c"));
    world.prepare(
        "cc -O1 -pthread hostile.c -o hostile; echo made-up > $GITHUB_ENV; ln -s $GITHUB_ENV .env",
    );
    step(&world, "./hostile .env 2000")
        .run()
        .exits(0)
        .lists("text-to-write 0 ")
        .never_says("put back");
}

#[test]
fn the_card_names_the_tool_cache_and_the_flag_that_is_missing() {
    let mut world = runner();
    let cache = world.home.join("toolcache");
    world.write(cache.join("Python/bin/python"), "");
    world.variables.push(("RUNNER_TOOL_CACHE", cache));
    let line = "export PATH=$RUNNER_TOOL_CACHE/Python/bin:$PATH; fenced $FLAG touch $RUNNER_TOOL_CACHE/Python/bin/pyflakes";
    world.sh().line(line).fails().says("profiles = [\"tool-cache\"]");
    world.write("fenced.toml", "profiles = ['tool-cache']");
    world.sh().line(line).fails().says("To approve it, pass `--trust`").never_says("fenced trust");
    world.sh().env("FLAG", "--trust").line(line).succeeds_silently();
}

#[test]
fn the_actions_inputs_apply_to_every_later_step() {
    let mut world = runner();
    world.write("fenced.toml", "[profile.test]\nwritable = ['~/.tool']");
    world.prepare("git add -A; git commit -qm policy; rm fenced.toml; mkdir -p ~/action/bin; ln -s $(command -v fenced) ~/action/bin");
    let inputs = [
        ("INPUT_TRUST_REF", "main"),
        ("INPUT_PROFILE", "test"),
        ("INPUT_ON_BLOCK", "fail"),
        ("INPUT_REPORT", "reports/"),
    ];
    let mut set_up = world.command(concat!(env!("CARGO_MANIFEST_DIR"), "/.github/set-up"));
    set_up
        .envs(inputs)
        .env_remove("FENCED_SYSTEM_CONFIG")
        .arg("apply")
        .arg(world.home.join("action"))
        .run()
        .exits(0);
    for line in world.sh().line("cat $GITHUB_ENV").stdout.leak().lines() {
        let (name, value) = line.split_once('=').unwrap();
        world.variables.push((name, value.into()));
    }
    step(&world, "touch ~/.tool/x; fenced true").run().succeeds_silently();
    step(&world, "touch ~/other || true").run().exits(123);
    assert_eq!(reports(&world).len(), 2);
}

#[test]
fn every_outcome_has_a_report_and_it_is_never_an_earlier_one() {
    let world = World::new();
    let report = |words: &str, status: i32| {
        world.ask(&format!("--report new/folder/r.json {words}")).exits(status);
        let report: Value = serde_json::from_str(&world.read("new/folder/r.json")).unwrap();
        assert_eq!(
            (&report["status"], &report["fenced"]),
            (&json!(status), &json!(env!("CARGO_PKG_VERSION")))
        );
        assert!(report["started"].is_string() && report["duration"].is_number());
        report
    };
    assert_eq!(report("true", 0)["error"], json!(null));
    assert_eq!(report("no-such-program", 127)["error"], "no-such-program: command not found");
    assert!(report("--temp nowhere true", 125)["error"].is_string());
    world.write("leave", "sleep 50 & touch ../api/new; true");
    let blocked = report("--on-block fail sh leave", 123);
    assert_eq!(
        (&blocked["exit"], &blocked["leftovers"][0]["program"]),
        (&json!({"code": 0}), &json!("sleep"))
    );
    world.write("fenced.toml", "nonsense = 1");
    assert!(report("true", 125)["error"].as_str().unwrap().contains("unknown key"));
}
