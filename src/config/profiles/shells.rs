//! Recognises a command that is a shell.

use std::ffi::OsString;
use std::path::Path;

pub const SHELLS: [&str; 6] = ["bash", "dash", "fish", "ksh", "sh", "zsh"];

/// Whether the command is a shell with no script, which reads its lines from stdin.
pub fn is_shell_without_script(command: &[OsString]) -> bool {
    let Some((program, words)) = command.split_first() else { return false };
    Path::new(program).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
        && words.iter().all(|word| word.as_encoded_bytes().starts_with(b"-"))
        && !has_short_option(words, b'c')
}

/// Whether the command is a shell that a person types into.
pub fn is_interactive_shell(command: &[OsString]) -> bool {
    is_shell_without_script(command)
        && (has_short_option(&command[1..], b'i')
            || std::io::IsTerminal::is_terminal(&std::io::stdin()))
}

fn has_short_option(options: &[OsString], letter: u8) -> bool {
    let mut options = options.iter().map(|option| option.as_encoded_bytes());
    options.any(|option| !option.starts_with(b"--") && option.contains(&letter))
}

/// A command as it was typed, without the shell that ran it.
pub fn command_line(command: &[String]) -> String {
    let is_shell =
        |program: &str| SHELLS.iter().any(|name| std::path::Path::new(program).ends_with(name));
    match command {
        [shell, flag, line, ..] if is_shell(shell) && ["-c", "-lc"].contains(&&**flag) => {
            crate::text::on_one_line(line.as_ref()).to_string_lossy().into_owned()
        }
        words => words.iter().map(crate::text::quote).collect::<Vec<_>>().join(" "),
    }
}
