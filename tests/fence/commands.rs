//! `init`, `allow`, `policy` and `why`, and slips on the command line.

use serde_json::{Value, json};

use crate::support::{Run, World};

#[test]
fn init_proposes_protecting_what_git_ignores_and_nobody_could_rebuild() {
    let world = World::new().with_git();
    world.write(".gitignore", ".env\nbackups/\nnode_modules\n*.log\n*.pem");
    for file in [
        ".env",
        "backups/1",
        "node_modules/x/.env",
        "debug.log",
        "sub/$a\"b.pem",
        "package.json",
        ".env.example",
    ] {
        world.write(file, "");
    }
    world.ask("init").succeeds_silently();
    let written = world.read("fenced.toml");
    assert!(
        written.contains("protect = [\".env\", \"backups\", 'sub/$$a\"b.pem']")
            && written.contains("caches for node"),
        "{written}"
    );
    world.fenced().arg("true").run().succeeds_silently();
    assert!(!world.can_write(&[], ".env") && !world.can_write(&[], "'sub/$a\"b.pem'"));
    world.ask("init").exits(125).says("exists already");
    assert_eq!(world.read("fenced.toml"), written);
}

#[test]
fn the_cards_advice_works_and_holds_for_this_project_only() {
    let world = World::new();
    world.prepare("mkdir ~/.cache");
    let job = "mkdir -p ~/.cache/tool/v1 && touch ~/.cache/tool/v1/index";
    let card = world.fenced().line(job).fails().stderr;
    let advice = card.lines().find_map(|line| line.strip_prefix("│    ")).unwrap();
    assert_eq!(advice, "fenced allow ~/.cache/tool");
    world.prepare(advice);
    world.fenced().line(job).succeeds_silently();
    assert!(!world.has("fenced.toml"));
    world.fenced().current_dir(&world.sibling).line(job).fails();
    world.ask("allow ../../notes.txt").exits(125).says("create the file first");
    world.prepare(&format!("{advice} --remove"));
    world.fenced().line(job).fails();
}

#[test]
fn allow_project_keeps_comments_and_approves_only_that_path() {
    for (before, after) in [
        ("", "writable = [\"~/code/api\"]\n"),
        ("# top\r\n# end", "# top\r\n# end\r\nwritable = [\"~/code/api\"]\r\n"),
        ("writable = \"~/x\" # why\n", "writable = [\"~/x\", \"~/code/api\"] # why\n"),
        (
            "# top\nwritable = [\n    \"~/x\", # why\n]\n",
            "# top\nwritable = [\n    \"~/x\", # why\n    \"~/code/api\",\n]\n",
        ),
        (
            "writable = [\n    \"~/x\" # why\n]\n",
            "writable = [\n    \"~/x\", # why\n    \"~/code/api\",\n]\n",
        ),
    ] {
        let world = World::new();
        world.prepare("mkdir ~/x");
        world.write("fenced.toml", before);
        for _twice in 0..2 {
            world.ask("allow --project ../api").exits(0);
            assert_eq!(world.read("fenced.toml"), after);
        }
        assert!(world.can_write(&[], "../api/new") && !world.can_write(&[], "~/x/new"));
        world.ask("allow --project ..").exits(125).says("refusing");
    }
}

#[test]
fn policy_names_each_entrys_source() {
    let world = World::new();
    world.prepare("mkdir ~/.npm");
    world.write("fenced.toml", "\nprotect = ['.env']\nleftovers = 'keep'");
    let policy = world.policy();
    let has = |section: &str, entry: Value| policy[section].as_array().unwrap().contains(&entry);
    assert!(has("writable", json!({"value": world.home.join(".npm"), "source": "profile node"})));
    assert!(has(
        "protect",
        json!({"value": world.root.join(".env"), "source": "~/code/web/fenced.toml:2"})
    ));
    assert_eq!(policy["leftovers"], json!({"value": "kill", "source": "default"}));
    let table = world.ask("policy -w ../api").exits(0).stdout;
    let has_row =
        |words: [&str; 2]| table.lines().any(|line| words.iter().all(|word| line.contains(word)));
    assert!(
        has_row(["~/code/api", "command line"])
            && has_row(["leftovers keep", "needs `fenced trust`"]),
        "{table}"
    );
}

#[test]
fn the_seatbelt_profile_is_printed_on_any_host() {
    let world = World::new();
    let printed = world.ask("policy --seatbelt").succeeds_silently().stdout;
    assert!(
        printed.contains("(deny default")
            && printed.contains("(allow file-write* (subpath (param \"P0\")))")
    );
    assert!(printed.contains(&format!("; -DP0={}\n", world.root.display())), "{printed}");
}

#[test]
fn why_gives_the_verdict_and_the_rule() {
    let world = World::new();
    world
        .ask("why new")
        .exits(0)
        .prints("~/code/web/new: writable\n  ~/code/web is granted (the root)\n");
    world.ask("why fenced.toml").exits(1).prints(
        "~/code/web/fenced.toml: blocked for writing\n  ~/code/web/fenced.toml is protected (default)\n",
    );
    let outside: Value =
        serde_json::from_str(&world.ask("why ../api/file --json").exits(1).stdout).unwrap();
    assert_eq!((&outside["writable"], &outside["rule"]), (&json!(false), &json!("outside")));
}

#[cfg(target_os = "linux")]
#[test]
fn why_from_inside_answers_for_the_running_fence() {
    let world = World::new();
    world.prepare("mkdir inner ~/other");
    let verdicts = "for p in ~/code/api/file ~/other/x ~/code/web/a; do fenced why $p > /dev/null; echo $?; done";
    let elsewhere = format!("cd ~/other; {verdicts}");
    for mode in crate::support::Mode::fenced() {
        world
            .in_mode(mode)
            .args(["-w", "../api"])
            .line(&elsewhere)
            .exits(0)
            .prints("0\n1\n0\n")
            .has_no_card();
    }
    world.fenced().args(["--protect", "a"]).line(verdicts).prints("1\n1\n1\n");
    world
        .fenced()
        .args(["-w", "../api", "fenced", "--temp", "private", "--root", "inner"])
        .line(verdicts)
        .prints("1\n1\n1\n");
}

#[test]
fn a_subcommands_name_is_a_program_only_after_two_dashes() {
    let world = World::new();
    world.prepare("mkdir ~/bin; for name in why undo; do echo 'echo program' > ~/bin/$name; chmod +x ~/bin/$name; done");
    let with_programs = |line: &str| world.sh().line(&format!("PATH=~/bin:$PATH; {line}"));
    with_programs("fenced -- why; fenced -- undo").prints("program\nprogram\n");
    with_programs("fenced undo").exits(125).prints("");
}

#[test]
fn allow_confirms_nothing_that_would_stay_blocked() {
    let world = World::new().with_git();
    world.write("fenced.toml", "hide = ['~/.ssh']");
    world.prepare("mkdir -p .git/hooks ~/.ssh/sockets; fenced snapshot");
    world.ask("allow .git/hooks").exits(125).says("--unprotect .git/hooks");
    world.ask("allow ~/.ssh/sockets").exits(125).says("is hidden");
    world.ask("allow ~/.local/state/fenced/undo").exits(125).says("fenced's own");
    world.ask("snapshot -w ~/.local/state/fenced").exits(0);
    world.write("new", "");
    let changes = world.ask("changes").lists("new").stdout;
    assert!(!changes.contains("state"), "{changes}");
}

#[test]
fn a_tilde_that_the_shell_left_alone_means_home() {
    let world = World::new();
    assert!(world.can_write(&["-w=~/code/api"], "../api/new"));
    assert!(!world.can_write(&["--protect=~/code/web/kept"], "kept"));
    world.ask("--hide=~/code/api cat ../api/file").fails().prints("");
    world.ask("--root=~/code/api --report=~/code/web/out touch ../api/more").succeeds_silently();
    assert!(world.has("out"));
}

#[test]
fn a_flag_with_no_effect_on_a_subcommand_is_refused_and_not_in_its_help() {
    let world = World::new();
    for words in
        ["init --hide x", "--hide x init", "setup claude --profile untrusted", "--report x doctor"]
    {
        world.ask(words).exits(125).says("has no effect on");
    }
    assert!(!world.has("fenced.toml"));
    let help = world.ask("init --help").lists("--root").stdout;
    assert!(!help.contains("--hide"), "{help}");
    world.ask("policy --help").lists("--hide");
}

#[test]
fn a_slip_gets_a_hint_and_a_guess_only_if_it_is_close() {
    let world = World::new();
    world.ask("doctr").exits(127).says("did you mean `fenced doctor`?");
    world.ask("help undo").exits(127).says("fenced --help");
    world.ask("run true").exits(127).says("straight after fenced");
    world.ask("A=1 true").exits(127).says("fenced -c");
    world.ask("xyzzy").exits(127).never_says("hint");
    world.ask("--profile xyzzy true").exits(125).says("Valid: ").never_says("did you mean");
    world.ask("--report - true").exits(125).says("/dev/stdout");
    world.ask("--socket @ true").exits(125).says("needs a name");
    world.ask("fenced doctor").exits(125).says("run it outside").has_no_card();
    world.write("fenced.toml", "trust = true");
    world.ask("true").exits(125).says("only a flag: --trust");
}

#[test]
fn a_grant_that_breaks_the_policy_can_be_taken_back() {
    let world = World::new();
    world.ask("allow ../api").exits(0);
    world.write("fenced.toml", "hide = ['../api']");
    world.ask("true").exits(125).says("drop that grant");
    world.ask("allow --remove ../api").exits(0);
    world.ask("true").succeeds_silently();
}
