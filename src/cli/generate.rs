//! The manual page and shell completions, made from the command line's definition.

use std::io::Write;

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use super::args::Generated;
use super::reading::grammar;
use crate::error::{Context, Result};

pub fn run(what: Generated) -> Result<i32> {
    let (mut command, mut bytes) = (grammar(), Vec::new());
    let mut complete = |shell| clap_complete::generate(shell, &mut command, "fenced", &mut bytes);
    match what {
        Generated::Bash => complete(Shell::Bash),
        Generated::Fish => complete(Shell::Fish),
        Generated::Zsh => complete(Shell::Zsh),
        Generated::Man => manual(command, &mut bytes).context("cannot make the manual page")?,
    }
    super::print(&String::from_utf8_lossy(&bytes)).map(|()| 0)
}

/// One page, with a section for each subcommand.
fn manual(command: Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    let whole = Man::new(command.clone());
    whole.render_title(page)?;
    whole.render_name_section(page)?;
    whole.render_synopsis_section(page)?;
    whole.render_options_section(page)?;
    for task in command.get_subcommands() {
        let (name, mut section) = (task.get_name(), Vec::new());
        let part = Man::new(task.clone().disable_help_flag(true));
        part.render_description_section(&mut section)?;
        part.render_options_section(&mut section)?;
        page.extend(format!(".SH \"FENCED {}\"\n", name.to_uppercase()).bytes());
        let lines = section.split_inclusive(|&byte| byte == b'\n');
        page.extend(lines.filter(|line| !line.starts_with(b".SH")).flatten());
    }
    let mut extra = Vec::new();
    whole.render_extra_section(&mut extra)?;
    let extra = String::from_utf8_lossy(&extra)
        .replace(".SH EXTRA\nExit status:", ".SH \"EXIT STATUS\"\n.nf");
    page.write_all(extra.as_bytes())
}
