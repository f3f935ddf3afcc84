//! Shows untrusted text so that it stays text in a terminal, a CI log or a pasted command.

use std::ffi::OsStr;
use std::fmt::Write as _;
use std::io::Write as _;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

const WORKFLOW_COMMANDS: [&str; 12] = [
    "add-", "debug", "echo", "endgroup", "error", "group", "notice", "remove-", "save-", "set-",
    "stop-", "warning",
];

/// Prints one line of fenced's own on stderr.
pub fn say(line: &str) {
    to_stderr(&format!("fenced: {}\n", inert(line)));
}

/// A closed or full stderr must not change the outcome of a run, so failures are dropped.
pub fn to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Replaces control characters, invalid UTF-8 and CI workflow commands with `\xNN` escapes.
pub fn inert(text: impl AsRef<OsStr>) -> String {
    escape(text.as_ref(), &[])
}

/// The same, keeping line breaks and tabs.
pub fn inert_lines(text: &str) -> String {
    let line = |line: &str| line.split('\t').map(inert).collect::<Vec<_>>().join("\t") + "\n";
    text.lines().map(line).collect()
}

/// A script as a title shows it, with a semicolon for each line break.
pub fn on_one_line(word: &OsStr) -> std::ffi::OsString {
    let Some(text) = word.to_str().filter(|text| text.contains('\n')) else {
        return word.to_owned();
    };
    let lines: Vec<_> = text.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    lines.join("; ").replace('\t', " ").into()
}

/// A path made inert, with home shortened to `~`.
pub fn path(path: &Path, home: Option<&Path>) -> String {
    match below_home(path, home) {
        Some(rest) if rest.as_os_str().is_empty() => "~".to_owned(),
        Some(rest) => format!("~/{}", inert(rest)),
        None => inert(path),
    }
}

/// One shell word that means exactly `word`.
pub fn quote(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let shown = inert(word);
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-+=/.,:@%".contains(&byte);
    if shown.as_bytes() != word.as_bytes() {
        format!("$'{}'", escape(word, &['\\', '\'']))
    } else if !shown.is_empty() && shown.bytes().all(is_plain) {
        shown
    } else {
        format!("'{}'", shown.replace('\'', r"'\''"))
    }
}

/// A path as one shell word, with home shortened to an unquoted `~`.
pub fn quote_path(path: &Path, home: Option<&Path>) -> String {
    match below_home(path, home) {
        Some(rest) if !rest.as_os_str().is_empty() => format!("~/{}", quote(rest)),
        _ => quote(path),
    }
}

/// Cuts the middle out of a text that is longer than `limit` characters.
pub fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    if length <= limit {
        return text.to_owned();
    }
    let kept = limit.saturating_sub(1);
    let head: String = text.chars().take(kept - kept / 2).collect();
    let tail: String = text.chars().skip(length - kept / 2).collect();
    format!("{head}…{tail}")
}

/// "1 cache", "2 caches".
pub fn count(number: u64, one: &str, many: &str) -> String {
    format!("{number} {}", if number == 1 { one } else { many })
}

/// "a", "a and b", "a, b and c".
pub fn list(items: &[String]) -> String {
    match items {
        [rest @ .., last] if !rest.is_empty() => format!("{} and {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

pub fn size(bytes: u64) -> String {
    let units = [("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, shift)| bytes >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", bytes as f64 / f64::from(1 << shift)),
        None => count(bytes, "byte", "bytes"),
    }
}

pub fn ago(age: std::time::Duration) -> String {
    match age.as_secs() {
        seconds @ ..60 => format!("{seconds} s ago"),
        seconds @ ..7200 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    }
}

/// RFC 3339, in UTC.
pub fn timestamp(seconds: i64) -> String {
    let seconds = std::time::Duration::from_secs(seconds.clamp(0, 253_402_300_799) as u64);
    humantime::format_rfc3339_seconds(std::time::UNIX_EPOCH + seconds).to_string()
}

fn below_home<'a>(path: &'a Path, home: Option<&Path>) -> Option<&'a Path> {
    path.strip_prefix(home.filter(|home| home.parent().is_some())?).ok()
}

fn escape(text: &OsStr, also: &[char]) -> String {
    let mut shown = String::new();
    for chunk in text.as_bytes().utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            if acts(character) || also.contains(&character) || starts_ci_command(&valid[at..]) {
                push_hex(&mut shown, character.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                shown.push(character);
            }
        }
        push_hex(&mut shown, chunk.invalid());
    }
    shown
}

fn push_hex(shown: &mut String, bytes: &[u8]) {
    for byte in bytes {
        let _ = write!(shown, "\\x{byte:02x}");
    }
}

/// Controls, line separators, and the marks that hide or reorder text.
fn acts(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}' | '\u{feff}')
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}')
}

/// GitHub's `::error::` and `##[error]`, Azure's `##vso[` and TeamCity's `##teamcity[`.
fn starts_ci_command(text: &str) -> bool {
    if let Some(rest) = text.strip_prefix("##") {
        return rest.trim_start_matches(|c: char| c.is_ascii_alphabetic()).starts_with('[');
    }
    text.strip_prefix("::")
        .is_some_and(|rest| WORKFLOW_COMMANDS.iter().any(|name| rest.starts_with(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn active_text_is_escaped_and_ordinary_text_is_not() {
        assert_eq!(inert("a\x1b[2J\n::error::x"), r"a\x1b[2J\x0a\x3a:error::x");
        assert_eq!(inert("##[group] ##vso[task]"), r"\x23#[group] \x23#vso[task]");
        assert_eq!(inert("\u{202e}\u{9b}"), r"\xe2\x80\xae\xc2\x9b");
        assert_eq!(inert(OsStr::from_bytes(b"a\xffb")), r"a\xffb");
        assert_eq!(inert("naïve 文件 a.py::test_x"), "naïve 文件 a.py::test_x");
    }

    #[test]
    fn a_shell_reads_every_quoted_word_back_unchanged() {
        let pieces: [&[u8]; 14] = [
            b"a",
            b" ",
            b"'",
            b"\"",
            b"$(echo x)",
            b"`",
            b"\\",
            b"\n",
            b"\xff",
            b"\x1b",
            b"~",
            b"*",
            b"::error",
            b"##[",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        let words: Vec<Vec<u8>> = (0..300)
            .map(|_| {
                (0..random.usize(..5)).flat_map(|_| pieces[random.usize(..14)]).copied().collect()
            })
            .collect();
        let quoted: Vec<_> = words.iter().map(|word| quote(OsStr::from_bytes(word))).collect();
        let script = format!("printf '%s\\0' {}", quoted.join(" "));
        let echoed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap();
        assert_eq!(echoed.stdout, [words.join(&0), vec![0]].concat());
    }

    #[test]
    fn shortening_keeps_both_ends() {
        assert_eq!(shorten("abcdefghij", 5), "ab…ij");
        assert_eq!(shorten("abc", 5), "abc");
    }
}
