//! Holds the source to the table in `docs/architecture.md`.

use std::path::{Path, PathBuf};

const FEATURE: &[&str] = &["config", "fence::events", "rules", "sys", "error", "text"];
/// Each folder, and what it may name besides itself.
const LAYERS: [(&str, &[&str]); 9] = [
    ("agent", FEATURE),
    ("undo", FEATURE),
    ("report", FEATURE),
    ("config", &["rules", "sys", "error", "text"]),
    ("fence", &["rules", "sys", "error", "text"]),
    ("rules", &[]),
    ("sys", &[]),
    ("error", &["text"]),
    ("text", &[]),
];

/// Each file outside `tests` folders, with its code up to its own tests.
fn sources() -> Vec<(PathBuf, String)> {
    let top = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut pending, mut files) = (vec![top.clone()], Vec::new());
    while let Some(path) = pending.pop() {
        if path.file_stem() == Some("tests".as_ref()) {
        } else if path.is_dir() {
            pending.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.extension() == Some("rs".as_ref()) {
            let text = std::fs::read_to_string(&path).unwrap();
            let lines = text.split("mod tests {").next().unwrap().lines();
            let code =
                lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>();
            files.push((path.strip_prefix(&top).unwrap().to_owned(), code.join("\n")));
        }
    }
    assert!(files.len() > 100);
    files
}

/// The paths in a file that point up the table or sideways.
fn forbidden(file: &Path, code: &str) -> Vec<String> {
    let own = file.with_extension("").iter().next().unwrap().to_str().unwrap().to_owned();
    let Some((_, allowed)) = LAYERS.iter().find(|(layer, _)| *layer == own) else {
        return Vec::new();
    };
    let depth = file.iter().count() - usize::from(file.ends_with("mod.rs"));
    let code = code.replace(&"super::".repeat(depth), "crate::");
    let mut named = Vec::new();
    for rest in code.split("crate::").skip(1) {
        let list = rest
            .strip_prefix('{')
            .map_or(rest.lines().next().unwrap(), |at| at.split(';').next().unwrap());
        let paths = list.split(',').take(if rest.starts_with('{') { usize::MAX } else { 1 });
        named.extend(paths.map(|path| path.trim().to_owned()));
    }
    named.retain(|path| !allowed.iter().chain([&&*own]).any(|start| path.starts_with(start)));
    named
}

#[test]
fn imports_point_down_the_table() {
    for (file, code) in sources() {
        assert_eq!(forbidden(&file, &code), [] as [String; 0], "{file:?}");
    }
}

#[test]
fn the_check_sees_each_way_of_writing_an_import() {
    for (file, code) in [
        ("fence/launch/monitor.rs", "use crate::undo::Session;"),
        ("fence/mod.rs", "let x = super::config::Host::new();"),
        ("report/card.rs", "use crate::{text, undo};"),
        ("undo/tree.rs", "use crate::fence::launch;"),
        ("rules/judge.rs", "use super::super::sys;"),
    ] {
        assert_eq!(forbidden(file.as_ref(), code).len(), 1, "{code}");
    }
}

#[test]
fn the_rules_are_pure_and_unsafe_code_is_in_sys() {
    const IMPURE: [&str; 9] = [
        "clap",
        "nix::",
        "libc::",
        "std::env",
        "File::",
        ".exists()",
        ".is_file()",
        "_metadata()",
        ".metadata()",
    ];
    for (file, code) in sources() {
        assert!(
            file.starts_with("sys") || !code.replace("unsafe_code", "").contains("unsafe"),
            "{file:?}"
        );
        if file.starts_with("rules") {
            let code = code.replace("changes_metadata", "").replace("os::unix::", "");
            IMPURE.iter().for_each(|word| assert!(!code.contains(word), "{file:?}: {word}"));
        }
    }
}

#[test]
fn no_filter_ignores_its_argument() {
    for (file, code) in sources() {
        let disguised = ["filter(|_|", "filter(move |_|", "take_if(|_|"];
        assert!(
            !disguised.iter().any(|words| code.contains(words)),
            "{file:?}: write a plain `if`"
        );
    }
}

#[test]
fn each_name_of_a_type_has_one_meaning() {
    let mut known = std::collections::HashMap::new();
    // The readers of old formats keep those formats' names.
    for (file, code) in sources().iter().filter(|(file, _)| !file.starts_with("undo/migrate")) {
        for line in code.lines().filter(|line| !line.starts_with(' ')) {
            let mut words = line
                .split([' ', '<', '(', ';', ':'])
                .skip_while(|word| ["pub", "super)", "crate)"].contains(word));
            if let (Some("struct" | "enum" | "trait" | "type"), Some(name)) =
                (words.next(), words.next())
            {
                let other = known.insert(name.to_owned(), file.clone());
                assert_eq!(other, None, "{name} in {file:?}");
            }
        }
    }
}
