//! Reads git's config syntax, and knows which keys make git run a program.

use std::iter::Peekable;
use std::str::Chars;

/// `*` stands for any subsection or name.
const RUNS_A_PROGRAM: &[&str] = &[
    "browser.*.cmd",
    "browser.*.path",
    "core.alternaterefscommand",
    "core.askpass",
    "core.editor",
    "core.fsmonitor",
    "core.gitproxy",
    "core.pager",
    "core.sshcommand",
    "credential.helper",
    "credential.*.helper",
    "diff.external",
    "diff.*.command",
    "diff.*.textconv",
    "difftool.*.cmd",
    "difftool.*.path",
    "filter.*.clean",
    "filter.*.process",
    "filter.*.smudge",
    "gc.recentobjectshook",
    "gpg.program",
    "gpg.*.program",
    "gpg.*.defaultkeycommand",
    "hook.*.command",
    "imap.tunnel",
    "include.path",
    "includeif.*.path",
    "interactive.difffilter",
    "man.*.cmd",
    "man.*.path",
    "merge.*.driver",
    "mergetool.*.cmd",
    "mergetool.*.path",
    "pager.*",
    "protocol.allow",
    "protocol.ext.allow",
    "remote.*.receivepack",
    "remote.*.uploadpack",
    "remote.*.vcs",
    "sendemail.*cmd",
    "sequence.editor",
    "tar.*.command",
    "trailer.*.cmd",
    "trailer.*.command",
    "uploadpack.packobjectshook",
];

/// Whether the entry makes git run a program. A hooks folder is judged by the caller.
pub fn runs_a_program(key: &str, value: &str) -> bool {
    let fits = |pattern: &&str| match pattern.split_once('*') {
        Some((start, end)) => key.strip_prefix(start).is_some_and(|rest| rest.ends_with(end)),
        None => key == *pattern,
    };
    let is_switch =
        ["", "true", "false", "never"].iter().any(|word| value.eq_ignore_ascii_case(word));
    let is_shell_line =
        value.starts_with('!') && ["alias.*", "submodule.*.update"].iter().any(fits);
    is_shell_line || value.starts_with("ext::") || !is_switch && RUNS_A_PROGRAM.iter().any(fits)
}

/// Every entry as its full key and its value. Sections and names are in lower case.
pub fn parse(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let mut input = text.chars().peekable();
    let (mut section, mut entries) = (String::new(), Vec::new());
    while let Some(first) = input.next() {
        match first {
            '#' | ';' => skip_line(&mut input),
            '[' => section = header(&mut input),
            _ if first.is_ascii_alphabetic() => {
                let rest = std::iter::from_fn(|| {
                    input.next_if(|c| c.is_ascii_alphanumeric() || *c == '-')
                });
                let name: String = [first].into_iter().chain(rest).collect();
                let text = value(&mut input);
                let text = text.strip_prefix('=').unwrap_or("true").trim();
                entries.push((format!("{section}.{}", name.to_ascii_lowercase()), text.to_owned()));
            }
            _ => {}
        }
    }
    entries
}

fn header(input: &mut Peekable<Chars>) -> String {
    let (mut name, mut quoted) = (String::new(), false);
    while let Some(next) = input.next() {
        match (next, quoted) {
            (']', false) | ('\n', _) => break,
            ('"', _) => {
                quoted = !quoted;
                name.extend(quoted.then_some('.'));
            }
            ('\\', true) => name.extend(input.next()),
            (_, true) => name.push(next),
            (_, false) => name.extend((!next.is_whitespace()).then_some(next.to_ascii_lowercase())),
        }
    }
    name
}

/// The rest of a logical line, without quotes and comment.
fn value(input: &mut Peekable<Chars>) -> String {
    let (mut text, mut quoted) = (String::new(), false);
    while let Some(next) = input.next() {
        match next {
            '\n' => break,
            '"' => quoted = !quoted,
            '\\' => text.extend(input.next().filter(|&escaped| escaped != '\n')),
            '#' | ';' if !quoted => {
                skip_line(input);
                break;
            }
            _ => text.push(next),
        }
    }
    text.trim().to_owned()
}

fn skip_line(input: &mut Peekable<Chars>) {
    input.find(|&next| next == '\n');
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_are_read_as_git_reads_them() {
        let config = "# [x]\n[Core] FsMonitor = \"a;b\" \\\n c ; note\r\n\tbare\n[filter \"A \\\"]\"]\nclean=x\n[diff.Old]\ncommand = y";
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config.replace("bare", "bare = true")).unwrap();
        let listed = std::process::Command::new("git")
            .args(["config", "--list", "--file"])
            .arg(file.path())
            .output();
        let ours: String = parse(config.as_bytes())
            .iter()
            .map(|(key, value)| format!("{key}={value}\n"))
            .collect();
        assert_eq!(ours, String::from_utf8(listed.unwrap().stdout).unwrap());
    }

    #[test]
    fn only_keys_that_run_something_count() {
        for (key, value, runs) in [
            ("core.fsmonitor", "./watch", true),
            ("core.fsmonitor", "true", false),
            ("filter.x.y.smudge", "cat", true),
            ("includeif.gitdir:/x.path", "more", true),
            ("alias.up", "!sh x", true),
            ("alias.co", "checkout", false),
            ("remote.origin.url", "ext::sh -c x", true),
            ("remote.origin.url", "../bare.git", false),
            ("branch.main.remote", "origin", false),
        ] {
            assert_eq!(runs_a_program(key, value), runs, "{key}");
        }
    }
}
