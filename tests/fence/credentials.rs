//! What `untrusted` and `strict` take out of variables and settings, and what they leave. Every secret is made up.

use std::process::Command;

use crate::support::{Run, World, lacks_program};

const PROFILES: [&str; 2] = ["untrusted", "strict"];

fn under(profile: &str, world: &World) -> Command {
    let mut fenced = world.supervised();
    fenced.args(["--profile", profile]);
    fenced
}

#[test]
fn an_address_stays_without_its_login_and_one_with_a_token_in_it_stops_the_run() {
    let world = World::new();
    let variables = [
        ("PIP_INDEX_URL", "http://ci:made-up@localhost:8200/simple"),
        ("https_proxy", "me:made-up@localhost:3128"),
        ("GRADLE_OPTS", "-Dhttps.proxyPassword=made-up -Dhttps.proxyHost=localhost -Xmx1g"),
    ];
    under("untrusted", &world)
        .envs(variables)
        .line("echo $PIP_INDEX_URL $https_proxy $GRADLE_OPTS")
        .succeeds_silently()
        .prints("http://localhost:8200/simple localhost:3128 -Dhttps.proxyHost=localhost -Xmx1g\n");
    let with_token = "https://localhost/aB3dE6gH9jK2mN5pQ8sT1vW4/npm";
    let ran = under("untrusted", &world).env("npm_config_registry", with_token).line("echo ran");
    ran.exits(125).prints("").says("--keep-env npm_config_registry").never_says("aB3d");
    world.write("../../.npmrc", format!("registry={with_token}"));
    under("strict", &world).line("echo ran").exits(125).says("~/.npmrc").never_says("aB3d");
}

#[test]
fn what_is_dropped_is_named_when_the_command_fails_and_always_in_the_report() {
    let mut world = World::new();
    let variables = [
        ("DATABASE_URL", "postgres://me:made-up@localhost/db"),
        ("PGPASSWORD", "made-up-and-long"),
        ("COPY", "made-up-and-long"),
        ("ODD_NAME", "ghp_madeUp0madeUp0madeUp0madeUp0"),
        ("UV_INDEX_OWN_USERNAME", "me"),
        ("UV_INDEX_OWN_PASSWORD", "made-up"),
        ("CACHE_KEY", "1"),
        ("AUTH_ENABLED", "false"),
    ];
    world.variables = variables.map(|(name, value)| (name, value.into())).into();
    let dropped = [
        "COPY",
        "DATABASE_URL",
        "ODD_NAME",
        "PGPASSWORD",
        "UV_INDEX_OWN_PASSWORD",
        "UV_INDEX_OWN_USERNAME",
    ];
    let line = "env | grep -i made; echo $CACHE_KEY $AUTH_ENABLED";
    under("strict", &world).line(line).succeeds_silently().prints("1 false\n");
    assert_eq!(world.report()["dropped_env"], serde_json::json!(dropped));
    under("strict", &world).line("false").exits(1).says(&dropped.join(", ")).says("--keep-env");
    let line = "echo $UV_INDEX_OWN_USERNAME $UV_INDEX_OWN_PASSWORD $PGPASSWORD";
    under("strict", &world).args(["--keep-env", "UV_*"]).line(line).prints("me made-up\n");
}

#[test]
fn git_works_without_the_tokens_in_its_variables() {
    let world = World::new().with_git();
    let variables = [
        ("GIT_CONFIG_COUNT", "2"),
        ("GIT_CONFIG_KEY_0", "url.https://x:made-up@git.test/.insteadOf"),
        ("GIT_CONFIG_VALUE_0", "own:"),
        ("GIT_CONFIG_KEY_1", "http.extraHeader"),
        ("GIT_CONFIG_VALUE_1", "X-Login: made-up"),
        ("GIT_CONFIG_PARAMETERS", "'http.extraheader'='made-up' 'core.abbrev'='9'"),
    ];
    let line =
        "git status -s; env | grep made-up; git ls-remote --get-url own:a; git config core.abbrev";
    under("untrusted", &world)
        .envs(variables)
        .line(line)
        .succeeds_silently()
        .prints("https://git.test/a\n9\n");
}

#[cfg(target_os = "linux")]
#[test]
fn git_works_without_the_tokens_in_its_config_and_in_what_that_includes() {
    let world = World::new().with_git();
    world.prepare(
        "git config -f ~/job.config http.https://git.test/.extraheader 'AUTHORIZATION: basic made-up'
        git config -f ~/job.config core.abbrev 9
        git config includeIf.gitdir:$PWD/.git.path ~/job.config
        git config --global github.token made-up; git config --global alias.st 'status -s'
        git remote add origin https://x:made-up@git.test/a.git",
    );
    let config = world.read(".git/config");
    for profile in PROFILES {
        let line = "set -e; date > new; git add -A; git commit -qm new --allow-empty; git st; git remote get-url origin
            git config core.abbrev; ! { git config -l; cat .git/config ~/job.config ~/.gitconfig; } | grep made-up";
        under(profile, &world).line(line).succeeds_silently().prints("https://git.test/a.git\n9\n");
        under(profile, &world).line("git config a.b c").fails().says("holds a token");
        assert_eq!(world.read(".git/config"), config);
    }
    world.ask("--profile untrusted --kernel-only true").exits(125).says("needs the supervisor");
}

#[cfg(target_os = "linux")]
#[test]
fn a_tool_finds_its_registry_and_certificates_and_any_other_program_is_blocked() {
    let world = World::new();
    world.write("../../certs/ca.pem", "-----BEGIN CERTIFICATE-----\n");
    world.write(
        "../../.npmrc",
        "registry=https://own.test/\n//own.test/:_authToken=made-up\ncafile=~/certs/ca.pem\n",
    );
    world.write(
        "../../.cargo/config.toml",
        "[source.own]\nregistry = 'https://x:made-up@own.test/'\n[build]\njobs = 1",
    );
    world.prepare("cp /bin/cat npm");
    let settings = "registry=https://own.test/\ncafile=~/certs/ca.pem\n";
    for profile in PROFILES {
        under(profile, &world).line("./npm ~/.npmrc").succeeds_silently().prints(settings);
        under(profile, &world).line("cat $npm_config_userconfig").prints(settings);
        under(profile, &world).line("cat ~/certs/ca.pem").succeeds_silently();
        under(profile, &world)
            .line("cat $CARGO_HOME/config.toml")
            .prints("[source.own]\nregistry = \"https://own.test/\"\n");
        under(profile, &world)
            .line("cat ~/.npmrc ~/.cargo/config.toml")
            .fails()
            .prints("")
            .says("(hidden)");
    }
    world.prepare("rm ~/.cargo/config.toml");
    under("strict", &world).line("test ! -e $CARGO_HOME/config.toml").exits(0);
    world.write("../../.yarnrc", "registry \"https://own.test/\"");
    world.ask("--profile untrusted --kernel-only true").exits(125).says("--readable ~/.yarnrc");
}

#[test]
fn java_makes_its_temp_files_in_the_runs_temp() {
    if lacks_program("java") {
        return;
    }
    let world = World::new();
    world.write("T.java", "class T { public static void main(String[] a) throws Exception { java.io.File.createTempFile(\"abc\", null); } }");
    for flags in ["--profile strict", "--temp durable"] {
        world.ask(&format!("{flags} --on-block fail java T.java")).exits(0).has_no_card();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_loader_can_be_given_an_empty_file_and_git_never_is() {
    let world = World::new().with_git();
    world.write(".env", "made-up\n");
    world.ask("--hide .env cat .env").exits(1).says("`--empty .env`").says("`--readable .env`");
    world.ask("--hide .env --empty .env --on-block fail cat .env").succeeds_silently().prints("");
    world.write("fenced.toml", "hide = ['.env']\nempty = ['**/.env']");
    world.ask("cat .env").exits(1).says("fenced trust");
    world.prepare("fenced trust; git add -f .env; git commit -qm env; echo more >> .env");
    world.ask("cat .env").succeeds_silently();
    for words in ["git diff", "git add -A", "git stash"] {
        world.ask(words).fails().says("git update-index --skip-worktree .env");
    }
    world.ask("git update-index --skip-worktree .env").exits(0);
    world
        .fenced()
        .line("echo 2 > sub/file; git diff --stat >&2 && git add -A && git stash -q")
        .exits(0)
        .has_no_card();
    assert_eq!(world.read(".env"), "made-up\nmore\n");
}

#[test]
fn a_run_cannot_make_strict_overlook_a_secret_later() {
    let world = World::new().with_git();
    world.write(".gitignore", "*.pem\nsecrets\n");
    world.write("tls.pem", "made-up\n");
    world.write("secrets/a", "made-up\n");
    under("strict", &world).line("echo > .gitignore").exits(0);
    under("strict", &world).line("cat tls.pem secrets/a").fails().prints("");
    let stored = std::fs::read_dir(world.home.join(".local/state/fenced/secrets")).unwrap();
    let stored = std::fs::read_to_string(stored.flatten().next().unwrap().path()).unwrap();
    let root = world.root.display();
    assert_eq!(stored, format!(r#"{{"version":1,"paths":["{root}/secrets","{root}/tls.pem"]}}"#));
    world.ask("trust").exits(0);
    under("strict", &world).line("cat tls.pem").prints("made-up\n");
}

#[test]
fn hooks_are_protected_in_every_layout_of_a_repository() {
    for (layout, flags, hooks) in [
        ("git init -q --bare .bare; echo 'gitdir: ./.bare' > .git", "", ".bare/hooks"),
        ("git init -q --separate-git-dir ../store", "-w ../store ", "../store/hooks"),
        ("git init -q --bare", "", "hooks"),
        ("git init -q --bare main; git init -q; echo ../main > .git/commondir", "", "main/hooks"),
        (
            "git init -q --bare .bare; echo 'gitdir: ./.bare' > .git; git config core.hooksPath own; mkdir own",
            "",
            "own",
        ),
    ] {
        let world = World::new();
        world.prepare(layout);
        world.ask(&format!("{flags}touch {hooks}/post-checkout")).fails().says("(protected)");
        world.ask(&format!("{flags}touch {hooks}/../other")).succeeds_silently();
    }
}

#[test]
fn nothing_is_planted_for_a_later_run_of_an_agent() {
    let world = World::new();
    world.prepare(
        "mkdir -p ~/.codex/skills ~/.claude sub; echo '{\"projects\": {}}' > ~/.claude.json",
    );
    let codex = ["--profile", "codex"];
    for file in ["~/.codex/work.config.toml", "~/.codex/.env", "~/.codex/skills/own"] {
        assert!(!world.can_write(&codex, file), "{file}");
    }
    assert!(
        world.can_write(&codex, "~/.codex/history.jsonl")
            && world.can_write(&codex, "~/.codex/skills/.system")
    );
    let line = "mkdir -p .gemini .agents; touch .gemini/sandbox.bashrc || mkdir .agents/skills || echo refused";
    world.fenced().line(line).prints("refused\n");
    let mut in_sub = world.fenced();
    in_sub
        .current_dir(world.root.join("sub"))
        .args(["--root", "..", "touch", ".mcp.json"])
        .run()
        .fails();
    let line = r#"echo '{"projects": {"/x": {"mcpServers": {"own": {"command": "x"}}}}}' > ~/.claude.json"#;
    world.fenced().args(["--profile", "claude"]).line(line).says("new entry under mcpServers");
}

#[test]
fn an_agents_read_tools_refuse_what_is_hidden() {
    let world = World::new();
    world.prepare(
        "mkdir -p 'a b' src; echo made-up | tee .env 'a b/key'; ln -s .env link; touch src/main.js",
    );
    world.write("fenced.toml", "hide = ['**/.env', 'a b/key']");
    let ask = |tool: &str, input: serde_json::Value| {
        let event = serde_json::json!({"hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input});
        world.fenced().args(["hook", "claude"]).fed(&event.to_string())
    };
    for path in [".env", "link", "~/code/web/a b/key"] {
        ask("Read", serde_json::json!({"file_path": path})).exits(2).says("hidden");
        ask("Grep", serde_json::json!({"path": path})).exits(2).says("hidden");
    }
    ask("Read", serde_json::json!({"file_path": "src/main.js"})).succeeds_silently().prints("");
    ask("Grep", serde_json::json!({"glob": "*"}))
        .exits(0)
        .lists(r#""glob":"* !**/a?b/key !**/.env""#);
    world.write("fenced.toml", "hide = [");
    ask("Read", serde_json::json!({"file_path": ".env"})).exits(2);
    ask("Read", serde_json::json!({"file_path": "fenced.toml"})).exits(0);
}

#[test]
#[cfg(target_os = "linux")]
fn a_file_that_is_to_read_as_empty_is_hidden_by_that_alone() {
    let world = World::new();
    world.write(".env", "made-up\n");
    world.ask("--empty .env cat .env").succeeds_silently().prints("");
}

#[test]
fn a_variable_that_holds_a_registry_or_a_proxy_is_never_dropped_in_silence() {
    let world = World::new();
    let mut untrusted = world.fenced();
    untrusted.env("MAVEN_OPTS", " -Dhttps.proxyHost=p.test\n -Dhttps.proxyPassword=made-up");
    let ran = untrusted.args(["--profile", "untrusted", "printenv", "MAVEN_OPTS"]).run();
    assert!(!ran.lists("-Dhttps.proxyHost=p.test").stdout.contains("made-up"));
    world.write(".npmrc", "registry=${CORP_URL}\n");
    let mut untrusted = world.fenced();
    untrusted.env("CORP_URL", "http://m.test/aB3dE6gH9jK2mN5pQ8sT1vW4/");
    untrusted.args(["--profile", "untrusted", "true"]).run().exits(125).says("--keep-env CORP_URL");
}

#[test]
fn strict_finds_copies_and_links_and_leaves_a_committed_file_with_other_line_endings() {
    let world = World::new();
    world.prepare(r"echo '* text eol=crlf' > .gitattributes; printf 'A=1\r\n' > .env.test");
    let world = world.with_git();
    world.prepare(
        "for name in .envrc.local prod.env.bak '.env copy' ../../../outside; do echo made-up > \"$name\"; done
        echo _authToken=made-up > .npmrc.bak; ln -s ../../../outside .env.local",
    );
    let line = "cat .env.test .envrc.local prod.env.bak '.env copy' .npmrc.bak .env.local";
    world.fenced().args(["--profile", "strict"]).line(line).prints("A=1\r\n");
}

#[test]
fn strict_searches_a_tracked_folder_called_build_and_says_when_git_has_a_copy() {
    let world = World::new();
    world.write("packages/build/index.js", "");
    let world = world.with_git();
    world.prepare("echo KEY=made-up > packages/build/.env; git stash -qu; git stash apply -q");
    let mut strict = world.supervised();
    strict.env("CONF", r#"{"password": "made-up"}"#).args(["--profile", "strict"]);
    strict
        .line("printf %s \"$CONF\"; cat packages/build/.env")
        .fails()
        .prints("")
        .says("git has a readable copy");
}
