//! Turns a pattern into a regex for Seatbelt.

use crate::rules::Pattern;

const ANY_IN_NAME: &str = "[^/]";

/// Matches each path that the pattern covers, in a base that has `depth` names.
pub fn of(pattern: &Pattern, depth: usize) -> String {
    let mut regex = format!("^{}", "/[^/]+".repeat(depth));
    let mut names = pattern.glob.split('/').peekable();
    while let Some(name) = names.next() {
        match name {
            "**" if names.peek().is_some() => regex += "(/[^/]+)*",
            name => regex += &format!("/{}", of_name(name)),
        }
    }
    regex + if pattern.only_folders { "/" } else { "(/|$)" }
}

fn of_name(name: &str) -> String {
    let (mut regex, mut rest) = (String::new(), name);
    while let Some(character) = rest.chars().next() {
        rest = &rest[character.len_utf8()..];
        match (character, rest.split_once(']')) {
            ('*', _) => regex += &format!("{ANY_IN_NAME}*"),
            ('?', _) => regex += ANY_IN_NAME,
            ('[', Some((class, after))) => {
                regex += &of_class(class);
                rest = after;
            }
            ('\\', _) => {
                let escaped = rest.chars().next().unwrap_or('\\');
                rest = rest.get(escaped.len_utf8()..).unwrap_or_default();
                regex += &literal(escaped);
            }
            _ => regex += &literal(character),
        }
    }
    regex
}

/// A class with unusual characters matches any one.
fn of_class(class: &str) -> String {
    let (negation, members) =
        class.strip_prefix(['!', '^']).map_or(("", class), |rest| ("^/", rest));
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "-_.".contains(character);
    if members.is_empty() || !members.chars().all(is_plain) {
        return ANY_IN_NAME.to_owned();
    }
    format!("[{negation}{members}]")
}

/// A character that could end the profile's string matches any one.
fn literal(character: char) -> String {
    match character {
        '"' | '\\' => ANY_IN_NAME.to_owned(),
        _ if character.is_control() => ANY_IN_NAME.to_owned(),
        _ if ".^$|()[]{}*+?".contains(character) => format!("\\{character}"),
        _ => character.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_is_anchored_below_its_base_and_its_text_cannot_leave_the_string() {
        for (glob, expected) in [
            ("**/*.pem", r"^/[^/]+(/[^/]+)*/[^/]*\.pem(/|$)"),
            ("a?/[!x-z]", r"^/[^/]+/a[^/]/[^/x-z](/|$)"),
            ("*\")\n[\"]", r"^/[^/]+/[^/]*[^/]\)[^/][^/](/|$)"),
        ] {
            let pattern = Pattern { base: "/p".into(), glob: glob.into(), only_folders: false };
            assert_eq!(of(&pattern, 1), expected);
        }
    }
}
