//! Tells from the project and the command which tools a run is likely to use.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;

use super::Tool;

/// Start-up must not depend on the size of a folder. Past this, markers are looked up one by one.
const MOST_LISTED: usize = 200;
/// In bytes. Even the first entry of a larger folder comes with a thousand others.
const LARGEST_LISTED: u64 = 16 * 1024;
/// Words after which a command is still to come.
const LEAD_INS: [&str; 11] =
    ["env", "exec", "nice", "nohup", "time", "xargs", "do", "then", "else", "if", "!"];

pub struct Needs<'a> {
    commands: BTreeSet<String>,
    names: BTreeSet<String>,
    crowded: Vec<&'a Path>,
}

impl<'a> Needs<'a> {
    pub fn of(command: &[OsString], folders: BTreeSet<&'a Path>) -> Self {
        let mut needs =
            Self { commands: commands_in(command), names: BTreeSet::new(), crowded: Vec::new() };
        for folder in folders {
            if folder.metadata().is_ok_and(|found| found.len() > LARGEST_LISTED) {
                needs.crowded.push(folder);
                continue;
            }
            let mut entries = folder.read_dir().into_iter().flatten().flatten();
            let listed = entries.by_ref().take(MOST_LISTED);
            needs.names.extend(listed.filter_map(|entry| entry.file_name().into_string().ok()));
            needs.crowded.extend(entries.next().map(|_| folder));
        }
        needs
    }

    pub fn runs_any(&self, programs: &[impl AsRef<str>]) -> bool {
        programs.iter().any(|name| self.commands.contains(name.as_ref()))
    }

    pub fn include(&self, tool: &Tool) -> bool {
        let is_there = |marker: &String| match marker.strip_prefix('*') {
            Some(ending) => self.names.iter().any(|name| name.ends_with(ending)),
            None => {
                self.names.contains(marker)
                    || self.crowded.iter().any(|folder| folder.join(marker).exists())
            }
        };
        tool.commands.iter().any(|name| self.commands.contains(name))
            || tool.markers.iter().any(is_there)
    }
}

/// The programs that a command line seems to run. A wrong guess costs one empty cache folder.
fn commands_in(command: &[OsString]) -> BTreeSet<String> {
    let words: Vec<_> = command.iter().take(64).map(|word| word.to_string_lossy()).collect();
    let mut found: BTreeSet<_> =
        first_program(words.iter().map(AsRef::as_ref)).into_iter().collect();
    // `sh -c LINE`, `bash -lc LINE` and `python -m MODULE`.
    for pair in
        words.windows(2).filter(|pair| pair[0].starts_with('-') && pair[0].ends_with(['c', 'm']))
    {
        for part in pair[1].split([';', '&', '|', '(', '\n']).take(256) {
            let words: Vec<_> = part.split_whitespace().take(16).collect();
            found.extend(first_program(words.iter().copied()));
            found.extend(
                words.windows(2).filter(|pair| pair[0] == "-m").map(|pair| pair[1].to_owned()),
            );
        }
    }
    found
}

fn first_program<'a>(mut words: impl Iterator<Item = &'a str>) -> Option<String> {
    let word = words
        .find(|word| !(LEAD_INS.contains(word) || word.contains('=') || word.starts_with('-')))?;
    word.rsplit('/').next().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_found_in_a_folder_of_any_size() {
        let tool: Tool = toml::from_str("markers = ['go.mod']").unwrap();
        for files in [0, MOST_LISTED + 1, 2000] {
            let folder = tempfile::tempdir().unwrap();
            let touch = |name: String| std::fs::write(folder.path().join(name), "").unwrap();
            let is_needed = || Needs::of(&[], [folder.path()].into()).include(&tool);
            (0..files).for_each(|number| touch(format!("{number:020}")));
            assert!(!is_needed());
            touch("go.mod".to_owned());
            assert!(is_needed());
        }
    }

    #[test]
    fn programs_are_found_in_command_position_only() {
        let found = |words: &[&str]| {
            Vec::from_iter(commands_in(&words.iter().map(Into::into).collect::<Vec<_>>()))
        };
        assert_eq!(found(&["env", "CI=1", "./gradlew", "go"]), ["gradlew"]);
        assert_eq!(found(&["python3", "-m", "pip", "install"]), ["pip", "python3"]);
        assert_eq!(
            found(&["sh", "-c", "echo go && A=b uv sync; python -m pip"]),
            ["echo", "pip", "python", "sh", "uv"]
        );
    }
}
