//! One step from a block to a working command: the card's line, `allow` and `--learn`.

use crate::support::{Ran, Run, World};

/// A tool that needs three places, none of which exists, and goes on past each failure.
const TOOL: &str = "s=0; for at in .cache/tool/a/b .local/share/tool/c .tool/d; do \
    mkdir -p ~/$at && echo x > ~/$at/file || s=1; done; exit $s";

fn advised_line(ran: &Ran) -> &str {
    let mut lines = ran.stderr.lines().map(|line| line.trim_start_matches(['│', ' ']));
    lines.find(|line| line.starts_with("fenced allow ")).unwrap_or_else(|| panic!("{ran:#?}"))
}

#[test]
fn the_cards_one_line_mends_every_block() {
    let world = World::new();
    // Only a supervisor can make these for the command.
    if cfg!(target_os = "macos") {
        world.prepare("mkdir -p ~/.cache ~/.local/share");
    }
    let ran = world.fenced().line(TOOL).exits(1);
    assert_eq!(advised_line(&ran), "fenced allow ~/.cache/tool ~/.local/share/tool ~/.tool");
    world.prepare(advised_line(&ran));
    world.fenced().line(TOOL).succeeds_silently();
}

#[cfg(target_os = "linux")]
#[test]
fn a_home_in_temp_gets_the_same_advice() {
    let world = World::under("/tmp");
    let ran = world.fenced().line(TOOL).exits(1);
    assert_eq!(advised_line(&ran), "fenced allow ~/.cache/tool ~/.local/share/tool ~/.tool");
    world.fenced().arg("--learn").line(TOOL).exits(0).has_no_card();
}

#[test]
fn allow_last_takes_the_last_card_only() {
    let world = World::new();
    world.ask("allow --last").exits(125).says("advised no grant");
    world.fenced().line("mkdir ~/.first").fails();
    world.fenced().line("mkdir ~/.second").fails();
    world.ask("allow --last").exits(0).lists("~/.second");
    assert!(world.can_write(&[], "~/.second/x") && !world.can_write(&[], "~/.first"));
    world.fenced().line("rm -rf ../api").fails().says("runaway delete");
    world.ask("allow --last").exits(125);
}

#[test]
fn a_global_grant_holds_in_every_project_until_it_is_removed() {
    let world = World::new();
    world.prepare("fenced allow --global ~/.one ~/.two");
    let next_door = || world.fenced().current_dir(&world.sibling).line("touch ~/.one/x ~/.two/x");
    next_door().succeeds_silently();
    world.prepare("fenced allow --global --remove ~/.two");
    next_door().fails().says("~/.two/x");
}

#[test]
fn a_missing_folder_is_made_for_the_run_and_not_left_empty() {
    let world = World::new();
    world.write("fenced.toml", "writable = ['~/.cache/tool']");
    world.ask("--trust true").succeeds_silently();
    assert!(!world.has("../../.cache/tool"));
    world
        .fenced()
        .arg("--trust")
        .line(if cfg!(target_os = "linux") {
            "mkdir ~/.cache/tool && touch ~/.cache/tool/x"
        } else {
            "touch ~/.cache/tool/x"
        })
        .succeeds_silently();
}

#[cfg(target_os = "linux")]
#[test]
fn a_tool_can_clean_its_granted_cache_away() {
    let world = World::new();
    world.prepare("mkdir -p ~/.cache/tool/a; fenced allow ~/.cache/tool");
    world.fenced().line("rm -r ~/.cache/tool && mkdir -p ~/.cache/tool/b").succeeds_silently();
    assert!(!world.has("../../.cache/tool/a") && world.has("../../.cache/tool/b"));
}

#[test]
fn advice_names_a_profile_and_never_a_dangerous_place() {
    let world = World::new();
    world.prepare("mkdir -p ~/.gnupg ~/.ssh ~/.local/bin ~/.cache/repo/.git");
    world.fenced().line("touch ~/.gnupg/lock").fails().says("--profile gpg");
    for path in ["new", ".bashrc", ".ssh/config", ".local/bin/x", ".cache/repo/x"] {
        world.fenced().line(&format!("touch ~/{path}")).fails().never_says("fenced allow");
    }
}

#[test]
fn the_default_profiles_can_be_switched_off() {
    let world = World::new();
    world.prepare("mkdir -p ~/.npm ~/.cargo/registry");
    world.write("fenced.toml", "default_profiles = false\nprofiles = ['rust']");
    assert!(!world.can_write(&[], "~/.npm/x") && world.can_write(&[], "~/.cargo/registry/x"));
}

#[cfg(target_os = "linux")]
#[test]
fn learn_lets_through_what_the_card_would_advise_and_no_more() {
    let world = World::new();
    let ran = world.fenced().arg("--learn").line(TOOL).exits(0).has_no_card();
    let ran = ran.says("guarded by the supervisor alone").says(r#"writable = ["~/.cache/tool", "#);
    assert_eq!(advised_line(&ran), "fenced allow ~/.cache/tool ~/.local/share/tool ~/.tool");
    world.fenced().line(TOOL).exits(1);

    world.write("../../.tool/kept", "");
    for line in ["touch ~/.bashrc", "touch ~/new", "rm -r ../api", "rm ~/.tool/kept"] {
        world.fenced().arg("--learn").line(line).fails().says("fenced: blocked");
    }
    assert!(world.has("../api/file") && world.has("../../.tool/kept") && !world.has("../../new"));
}

#[cfg(target_os = "linux")]
#[test]
fn learn_destroys_nothing_of_the_users_after_a_harmless_write() {
    let world = World::new();
    world.prepare(
        "cd; mkdir -p Documents .notes work/a/b/.git stow/zsh; ln -s stow/zsh/rc .zshrc
        for file in Documents/a .notes/a work/a/b/a stow/zsh/rc; do echo mine > $file; done",
    );
    let line = "cd; touch Documents/new .notes/new work/new; : > Documents/a; : > .zshrc; mv Documents/a Documents/b
        chmod 0 Documents/a Documents; ln Documents/a code/web/link && : > code/web/link
        rm -rf Documents/* .notes/* work/*";
    world.fenced().arg("--learn").line(line).fails();
    world.sh().line("cd; cat Documents/a .notes/a work/a/b/a .zshrc").prints(&"mine\n".repeat(4));
    world.sh().line("find ~/Documents -perm 0").prints("");
    for path in ["work/new", ".zshrc"] {
        world.fenced().line(&format!("echo x >> ~/{path}")).fails().never_says("fenced allow");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_new_file_in_home_gets_the_steps_that_allow_it() {
    let world = World::new();
    world.fenced().line("echo x > ~/.toolrc").fails().says("create it outside the fence");
    world.fenced().line("echo x > ~/.zshrc").fails().never_says("fenced allow");
    world.prepare("touch ~/.toolrc; fenced allow ~/.toolrc");
    world.fenced().line("echo x > ~/.toolrc").succeeds_silently();
    world.fenced().line("mkdir ~/.tool-OsCby2").fails().says("looks random").never_says("allow ~");
}

#[test]
fn cleaning_one_cache_is_no_runaway_and_partial_advice_says_so() {
    let world = World::new();
    let cache = if cfg!(target_os = "macos") { "~/Library/Caches/tool" } else { "~/.cache/tool" };
    world.prepare(&format!(
        "mkdir -p {cache} ~/.other/bin; cd {cache}; touch a b c d e f g h i j k l"
    ));
    world.fenced().line(&format!("rm {cache}/*")).says(&format!("fenced allow {cache}"));
    world
        .fenced()
        .line("mkdir ~/.other/cache; touch ~/.other/lock")
        .says("does not cover ~/.other/lock");
}

#[test]
fn learn_is_an_error_where_it_is_forbidden_or_cannot_work() {
    let world = World::new();
    world.ask("--learn --kernel-only touch made").exits(125).says("--learn needs");
    world.write("fenced.toml", "learn = true");
    world.ask("touch made").exits(125).says("fenced.toml:1");
    world.write("fenced.toml", "");
    world.write(world.top.join("system.toml"), "learn = false");
    world.ask("--learn touch made").exits(125).says("system.toml:1 forbids --learn");
    assert!(!world.has("made"));
}
