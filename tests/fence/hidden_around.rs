//! `hide` for a folder that holds the root, and the card for a refused read. Every secret is made up.

use std::os::unix::fs::PermissionsExt;

use crate::support::{Mode, Run, World};

fn with_home_hidden() -> World {
    let world = World::new().with_git();
    for file in [
        ".ssh/key",
        "notes",
        ".config/gh/hosts.yml",
        ".config/tool/data",
        ".cargo/credentials.toml",
        "code/api/.env",
    ] {
        world.write(world.home.join(file), "made-up\n");
    }
    world.write("fenced.toml", "hide = ['~']");
    world
}

fn script(world: &World, in_home: &str, text: &str) {
    let path = world.home.join(in_home);
    world.write(&path, text);
    std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

#[test]
fn reading_is_an_allow_list_that_the_kernel_enforces() {
    let world = with_home_hidden();
    world.write("../../.npm/cached", "cached\n");
    world.write("../../.gitconfig", "[include]\npath = .more\n[core]\nexcludesFile = ~/.ignored\n");
    world.write("../../.more", "[alias]\nst = status -s\n");
    world.write("../../.ignored", "fenced.toml\n");
    for mode in Mode::fenced() {
        let ordinary = "set -e; echo new > ~/.npm/x; mv ~/.npm/x new; cat new ~/.npm/cached; rm new; git st; ls ..";
        world.in_mode(mode).line(ordinary).exits(0).prints("new\ncached\napi\nweb\n").has_no_card();
        for file in ["~/.ssh/key", "~/notes", "~/code/api/.env", "~/.cargo/credentials.toml"] {
            world
                .in_mode(mode)
                .line(&format!("cat {file}"))
                .fails()
                .prints("")
                .never_says("readable");
            assert_eq!(world.blocks(), [format!("read {file}")]);
        }
    }
    world.write("fenced.toml", "hide = ['..']");
    world.supervised().line("cat ~/notes ../api/file").fails().prints("made-up\n");
}

#[test]
fn toolchains_in_home_run_and_their_credentials_stay_hidden() {
    let mut world = with_home_hidden();
    // Each is laid out as its installer does it.
    script(
        &world,
        ".nvm/versions/node/v22/lib/node_modules/npm/bin/npm-cli.js",
        "#!/usr/bin/env node\n",
    );
    script(&world, ".nvm/versions/node/v22/bin/node", "#!/bin/sh\necho node\n");
    script(
        &world,
        ".cargo/bin/rustup",
        "#!/bin/sh\ncat ~/.rustup/settings.toml ~/.cargo/config.toml; exec ~/.rustup/toolchains/stable/bin/cargo\n",
    );
    script(&world, ".rustup/toolchains/stable/bin/cargo", "#!/bin/sh\necho cargo\n");
    script(
        &world,
        ".pyenv/shims/python",
        "#!/bin/sh\nexec ~/.pyenv/versions/$(cat ~/.pyenv/version)/bin/python\n",
    );
    script(&world, ".pyenv/versions/3.12/bin/python", "#!/bin/sh\necho python\n");
    script(
        &world,
        ".local/share/pipx/venvs/tool/bin/tool",
        "#!/bin/sh\ncat ~/.local/share/pipx/venvs/tool/lib/text\n",
    );
    script(&world, "sdk/own/bin/own", "#!/bin/sh\ncat ~/sdk/own/share/text\n");
    world.prepare(
        "cd ~; ln -s ../lib/node_modules/npm/bin/npm-cli.js .nvm/versions/node/v22/bin/npm; ln -s rustup .cargo/bin/cargo
        echo 3.12 > .pyenv/version; touch .rustup/settings.toml .cargo/config.toml
        mkdir .local/bin .local/lib .local/share/pipx/venvs/tool/lib sdk/own/lib sdk/own/share
        echo tool > .local/share/pipx/venvs/tool/lib/text; echo own > sdk/own/share/text; echo made-up > .local/share/data
        ln -s ../share/pipx/venvs/tool/bin/tool ../../.ssh/key .local/bin",
    );
    let folders = [
        ".nvm/versions/node/v22/bin",
        ".cargo/bin",
        ".pyenv/shims",
        ".local/bin",
        "sdk/own/bin",
        "",
        "code",
        ".ssh",
    ];
    let folders = folders
        .map(|folder| world.home.join(folder))
        .into_iter()
        .chain(["/usr/bin".into(), "/bin".into()]);
    world.variables.push(("PATH", std::env::join_paths(folders).unwrap().into()));
    for mode in Mode::fenced() {
        world
            .in_mode(mode)
            .line("npm; cargo; python; tool; own")
            .exits(0)
            .has_no_card()
            .prints("node\ncargo\npython\ntool\nown\n");
        let line = "cat ~/.cargo/credentials.toml ~/.local/share/data ~/.local/bin/key ~/notes ../api/.env";
        world.in_mode(mode).line(line).fails().prints("");
    }
    world.write("../../.cargo/config.toml", "[registry]\ntoken = 'made-up'\n");
    world.supervised().line("cat ~/.cargo/config.toml").fails().prints("");
}

#[cfg(target_os = "linux")]
#[test]
fn the_card_advises_code_and_never_a_secret() {
    let world = with_home_hidden();
    script(&world, ".tool/bin/run", "#!/bin/sh\necho ran\n");
    world.prepare("cp /bin/sh ~/.tool/bin/interpreter; echo \"#!$HOME/.tool/bin/interpreter\" > own; chmod +x own");
    for line in ["~/.tool/bin/run", "./own"] {
        world.supervised().line(line).fails().says("`--readable ~/.tool`");
        world.fenced().args(["--readable", "~/.tool"]).line(line).succeeds_silently();
    }
    world.ask("--on-block stop ../../.tool/bin/run").exits(126).says("--readable");
    world.supervised().line("cat ~/.ssh/key; ~/.tool/bin/run").fails().never_says("--readable");
    world.supervised().line("cat /proc/$PPID/environ").fails().prints("").says("/environ (hidden)");
    world.supervised().line("mkdir -p ~/.cache/other").fails().says("fenced allow ~/.cache/other");
}

#[cfg(target_os = "linux")]
#[test]
fn a_tool_that_looks_for_its_own_settings_finds_them_empty() {
    let world = with_home_hidden();
    world.prepare("echo _authToken=made-up | tee ~/.npmrc ~/.toolrc; for name in npm tool gh; do cp /bin/cat $name; done");
    let own = "./npm ~/.npmrc && ./tool ~/.toolrc ~/.config/tool/data";
    world.supervised().args(["--on-block", "fail"]).line(own).succeeds_silently().prints("");
    world
        .supervised()
        .line("./npm ~/.npmrc; false")
        .has_no_card()
        .says("tools got these hidden files empty, or without credentials: ~/.npmrc");
    for line in ["cat ~/.npmrc", "./npm ~/.toolrc", "./gh ~/.config/gh/hosts.yml"] {
        world.supervised().line(line).fails().prints("").says("(hidden)");
    }
}

#[test]
fn an_exception_leaves_the_credentials_in_it_hidden_unless_it_names_them() {
    let world = with_home_hidden();
    let line = "cat ~/.config/tool/data ~/.config/gh/hosts.yml";
    world.fenced().args(["--readable", "~/.config"]).line(line).fails().prints("made-up\n");
    world
        .fenced()
        .args(["--readable", "~/.config", "--readable", "~/.config/gh"])
        .line(line)
        .exits(0);
    world.ask("--readable ~/.local/state/fenced/undo true").says("own store");
}

#[test]
fn a_project_opens_freely_only_what_it_alone_hides() {
    let world = with_home_hidden();
    let reads = |flags: &[&str]| world.fenced().args(flags).line("cat ~/notes").status.success();
    world.write("fenced.toml", "profiles = ['strict']\nreadable = ['~/notes']");
    assert!(reads(&[]) && !reads(&["--profile", "strict"]) && !reads(&["--hide", "~"]));
    world.write("../../.config/fenced/config.toml", "hide = ['~']");
    assert!(!reads(&[]) && reads(&["--trust"]));
    world.ask("trust").exits(0);
    assert!(reads(&[]));
    world.write(world.top.join("system.toml"), "hide = ['~']");
    assert!(!reads(&[]) && !reads(&["--readable", "~/notes"]));
}

#[cfg(target_os = "linux")]
#[test]
fn a_command_cannot_open_more_for_the_next_one() {
    let world = with_home_hidden();
    world.prepare(
        "echo \"readable = ['link']\" > list; cat list fenced.toml > both; mv both fenced.toml; git add -A; git commit -qm policy
        git switch -qc wider; sed -i \"s|'link'|'~/notes'|\" fenced.toml; git commit -qam wider; git switch -q main",
    );
    world.fenced().line("ln -s ~/notes link; git config core.excludesFile ~/notes").exits(0);
    world.fenced().line("cat ~/notes").fails().says("a link that a fenced command can change");
    world.fenced().line("git config --unset core.excludesFile; git switch -q wider").exits(0);
    world.fenced().line("cat ~/notes").fails().says("fenced trust");
    world.ask("trust").exits(0);
    world.fenced().line("cat ~/notes").succeeds_silently();
}

#[test]
fn a_safeguard_in_hidden_settings_still_applies_and_a_token_that_stays_readable_is_named() {
    let world = with_home_hidden();
    world.write("../../.npmrc", "ignore-scripts = true\r\n");
    world.fenced().line("echo $npm_config_ignore_scripts").succeeds_silently().prints("true\n");
    world.write("../../.gitconfig", "[github]\ntoken = made-up\n");
    world.ask("true").says("~/.gitconfig seems to hold a token").never_says("made-up");
}
