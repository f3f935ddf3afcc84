//! The hooks that git-lfs installs whenever it runs. Without them a push succeeds and uploads no content.

use std::path::Path;

const HOOKS: [&str; 4] = ["post-checkout", "post-commit", "post-merge", "pre-push"];
const CHECK: &str = "command -v git-lfs >/dev/null 2>&1 || { ";
/// How older and newer releases start the message that says git-lfs is missing.
const MESSAGE_STARTS: [&str; 2] = ["echo >&2 \"", r#"printf >&2 "\n%s\n\n" ""#];
const MESSAGE_END: &str = "\"; exit 2; }";

pub fn is_hook_name(path: &Path) -> bool {
    HOOKS.iter().any(|name| path.ends_with(name))
}

/// Whether the script does nothing but call git-lfs. Only the words of its message are free.
pub fn is_stock_hook(path: &Path, script: &[u8]) -> bool {
    let (Some(name), Ok(script)) =
        (HOOKS.iter().find(|name| path.ends_with(name)), str::from_utf8(script))
    else {
        return false;
    };
    let ["#!/bin/sh", check, call] = script.split_terminator('\n').collect::<Vec<_>>()[..] else {
        return false;
    };
    let quoted = check.strip_prefix(CHECK).and_then(|rest| rest.strip_suffix(MESSAGE_END));
    let message = MESSAGE_STARTS.iter().find_map(|start| quoted?.strip_prefix(start));
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || " '().,;/-".contains(letter);
    call == format!("git lfs {name} \"$@\"")
        && message.is_some_and(|words| words.replace(r"\n", "").chars().all(is_plain))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_message_may_differ() {
        let hook = |message: &str, call: &str| {
            format!("#!/bin/sh\n{CHECK}echo >&2 \"{message}{MESSAGE_END}\n{call}\n")
        };
        let (path, call) = (Path::new("/web/.git/hooks/pre-push"), "git lfs pre-push \"$@\"");
        assert!(is_stock_hook(path, hook(r"\n'git-lfs' was not found.\n", call).as_bytes()));
        for (message, call) in [
            ("$(id)", call),
            ("`id`", call),
            ("\"; id; \"", call),
            ("a\\", call),
            ("", "git lfs pre-push \"$@\"; id"),
        ] {
            assert!(!is_stock_hook(path, hook(message, call).as_bytes()), "{message} {call}");
        }
    }
}
