//! Node and Python given on the command line or in a heredoc.

use super::arguments::{Arguments, is_among};
use super::verdict::{Checked, refuse};
use super::walk::{Earlier, Stream, Walker};
use super::word::Word;
use crate::config::GuardRule;

const ALWAYS_RECURSIVE: &str = "rmtree rimraf rimrafSync removeSync emptyDirSync emptyDir";
const RECURSIVE_IF_ASKED: &str = "rm rmSync rmdir rmdirSync";
/// If code calls one of these, a tree that it removes through a variable is taken to be its own temp folder.
const MAKING_TEMP: [&str; 2] = ["mkdtemp", "TemporaryDirectory"];

impl Walker<'_> {
    pub fn inline_code(&mut self, name: &str, words: &[Word], input: &Stream) -> Checked {
        let (flags, others) = match name
            .trim_end_matches(|at: char| at.is_ascii_digit() || at == '.')
        {
            "python" | "pypy" => ("-c", "-m -W -X"),
            "node" | "nodejs" | "bun" | "tsx" => ("-e -p --eval --print", "-r --require --import"),
            "uv" | "poetry" | "pnpm" | "yarn"
                if words.first().is_some_and(|task| is_among(&task.text, "run exec dlx")) =>
            {
                return self
                    .run(Arguments::leading(&words[1..], "--with --python").1, input.clone())
                    .map(drop);
            }
            _ => return Ok(()),
        };
        let (options, script) = Arguments::leading(words, &format!("{flags} {others}"));
        let reads_stdin =
            !options.has("-m") && script.first().is_none_or(|script| script.text == "-");
        let given = options.values(flags).map(|code| &code.text);
        let piped = if reads_stdin { input.text.as_ref() } else { None };
        for code in given.chain(piped) {
            // The code can do anything before it deletes.
            self.earlier = Earlier::Anything;
            for (name, target, is_recursive) in calls(code) {
                if is_among(name, "system execSync")
                    && let Some(line) = target
                {
                    self.apart(|walker| walker.line(line))?;
                }
                if !(is_among(name, ALWAYS_RECURSIVE)
                    || is_among(name, RECURSIVE_IF_ASKED) && is_recursive)
                {
                    continue;
                }
                let harm = match target {
                    Some(path) => self.harm_in_removing(path),
                    None if MAKING_TEMP.iter().any(|call| code.contains(call)) => None,
                    None => Some("a tree that the line does not name".to_owned()),
                };
                harm.map_or(Ok(()), |harm| {
                    refuse(
                        self.policy,
                        GuardRule::InlineDelete,
                        format!("its code would delete {harm}"),
                    )
                })?;
            }
        }
        Ok(())
    }
}

/// Each call's name, its first argument where that is one plain string, and whether it asks to recurse.
fn calls(code: &str) -> Vec<(&str, Option<&str>, bool)> {
    let is_in_name = |character: char| character.is_alphanumeric() || character == '_';
    let (mut targets, mut rest) = (Vec::new(), code);
    while let Some(at) = rest.find(['(', '\'', '"', '`', '#']) {
        let (before, from) = rest.split_at(at);
        if from.starts_with('#') {
            rest = from.split_once('\n').map_or("", |(_, after)| after);
        } else if let Some((_, after)) = string(from) {
            rest = after;
        } else {
            rest = &from[1..];
            let name = before.trim_end().rsplit(|at| !is_in_name(at)).next().unwrap_or_default();
            let is_recursive = is_among(name, RECURSIVE_IF_ASKED)
                && rest.split([';', '}']).next().is_some_and(|call| call.contains("recursive"));
            let whole = string(rest.trim_start())
                .filter(|(_, after)| after.trim_start().starts_with([',', ')']));
            targets.push((
                name,
                whole.map(|(path, _)| path).filter(|path| !path.contains("${")),
                is_recursive,
            ));
        }
    }
    targets
}

/// The string literal at the start of `code`, and what follows it.
fn string(code: &str) -> Option<(&str, &str)> {
    let quote =
        ["'''", "\"\"\"", "'", "\"", "`"].into_iter().find(|quote| code.starts_with(quote))?;
    let inside = &code[quote.len()..];
    let (end, _) = inside.match_indices(quote).find(|(at, _)| !inside[..*at].ends_with('\\'))?;
    Some((&inside[..end], &inside[end + quote.len()..]))
}
