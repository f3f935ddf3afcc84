//! The manual page and shell completions, made from the command line's definition.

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
        reference(task, ".SS", page);
    }
    reference(&command, ".SH", page);
    Ok(())
}

/// The text that `--help` ends with. It is laid out already, and each line that is not indented is a heading.
fn reference(command: &Command, heading: &str, page: &mut Vec<u8>) {
    let Some(text) = command.get_after_long_help() else { return };
    for line in text.to_string().lines() {
        let roff = match line.strip_suffix(':') {
            Some(title) if !line.starts_with(' ') => {
                format!(".fi\n{heading} \"{}\"\n.nf\n", title.to_uppercase())
            }
            _ => format!(
                "\\&{}\n",
                line.strip_prefix("  ").unwrap_or(line).replace('\\', "\\e").replace('-', "\\-")
            ),
        };
        page.extend(roff.bytes());
    }
    page.extend(b".fi\n");
}
