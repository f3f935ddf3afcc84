//! Runs the commands of the guide and the README's first one, and looks for the output that they show.

use crate::support::{FENCED, Run, World};

/// Each `sh` block, with the lines of the `text` block that follows it.
fn steps(page: &str) -> Vec<(&str, Vec<&str>)> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push((commands, Vec::new())),
            ("text", output) => steps.last_mut().unwrap().1.extend(output.lines()),
            (other, _) => panic!("a block of {other:?} would go untested"),
        }
    }
    steps
}

#[test]
fn the_guide_works_as_written() {
    let (world, steps) = (World::new(), steps(include_str!("../../docs/guide.md")));
    world.prepare(&format!("mkdir ~/bin; cp {FENCED} {FENCED}-shell ~/bin"));
    let script: String =
        steps.iter().map(|(commands, _)| format!("{commands}echo =====\n")).collect();
    let ran = world.sh().line(&format!("PATH=~/bin:$PATH; exec 2>&1\n{script}")).exits(0);
    let outputs: Vec<_> = ran.stdout.split_terminator("=====\n").collect();
    assert!(outputs.len() == steps.len() && steps.len() >= 10, "{}", ran.stdout);
    for ((commands, shown), output) in steps.iter().zip(outputs) {
        assert!(
            shown.iter().all(|line| output.contains(line)) && !output.contains("hint:"),
            "{commands}{output}"
        );
    }
    world.sh().line("ls -A ~ | grep -e demo -e stray-file").exits(1);
}

#[test]
fn the_readmes_first_command_shows_its_card() {
    let (command, card) = steps(include_str!("../../README.md")).remove(0);
    let ran = World::new().sh().line(&command.replace("cargo run -q --", "fenced")).exits(1);
    // The other lines depend on the machine, and on whether a person is watching.
    let lines = card
        .iter()
        .filter(|line| line.contains("~/.demo-tool") || line.contains("This is the fence"));
    assert_eq!(
        lines.filter(|line| ran.stderr.contains(&format!("{line}\n"))).count(),
        3,
        "{}",
        ran.stderr
    );
}
