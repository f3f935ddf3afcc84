//! Expands `~`, `$VAR`, `${VAR}`, `${VAR:-default}` and `$$` in a listed path.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{PathBufValueParser, TypedValueParser};

use crate::config::Host;

#[derive(Debug, PartialEq, Eq)]
pub enum Unexpandable<'a> {
    /// An unset or empty variable. Dropping it could turn `$DIR/x` into `/x`.
    Unset(&'a str),
    Malformed(&'static str),
}

/// `None` if it comes out empty, or its first name does: `${DIR:-}/x` must not become `/x`.
pub fn expand<'a>(text: &'a str, host: &Host) -> Result<Option<PathBuf>, Unexpandable<'a>> {
    let mut path = OsString::new();
    let mut rest = text;
    if let Some(after) = text.strip_prefix('~') {
        if !(after.is_empty() || after.starts_with('/')) {
            return Err(Unexpandable::Malformed("only your own home can be written with `~`"));
        }
        path.push(host.home.as_ref().ok_or(Unexpandable::Unset("HOME"))?);
        rest = after;
    }
    while let Some((plain, after)) = rest.split_once('$') {
        path.push(plain);
        if let Some(after) = after.strip_prefix('$') {
            path.push("$");
            rest = after;
            continue;
        }
        let (name, default);
        (name, default, rest) = split_name(after).ok_or(Unexpandable::Malformed(
            "write $NAME, ${NAME}, ${NAME:-default}, or $$ for a dollar sign",
        ))?;
        match (host.variable(name), default) {
            (Some(value), _) => path.push(value),
            (None, None) => return Err(Unexpandable::Unset(name)),
            (None, Some(default)) => match expand(default, host)? {
                Some(default) => path.push(default),
                None if path.is_empty() && rest.starts_with('/') => return Ok(None),
                None => {}
            },
        }
    }
    path.push(rest);
    Ok((!path.is_empty()).then(|| path.into()))
}

/// A shell leaves the `~` of `--flag=~/x` alone, and a folder of that name is never what is meant.
pub fn flag_path() -> impl TypedValueParser<Value = PathBuf> {
    PathBufValueParser::new().try_map(|path| match path.as_os_str().as_bytes() {
        [b'~', rest @ ..] if matches!(rest, [] | [b'/', ..]) => {
            let mut whole = OsString::from(Host::current_or_gone().home.ok_or("HOME is not set")?);
            whole.push(OsStr::from_bytes(rest));
            Ok::<_, &str>(whole.into())
        }
        _ => Ok(path),
    })
}

/// How to write a path so that it expands to itself.
pub fn contract(path: &std::path::Path, host: &Host) -> Option<String> {
    let text = match host.home.as_deref().and_then(|home| path.strip_prefix(home).ok()) {
        Some(rest) => format!("~/{}", rest.to_str()?),
        None => path.to_str()?.to_owned(),
    };
    Some(text.replace('$', "$$"))
}

/// Variables that name a folder which differs between machines, and how a path in it starts.
pub const PORTABLE_VARIABLES: [(&str, &str); 6] = [
    ("RUNNER_TOOL_CACHE", "${RUNNER_TOOL_CACHE:-}"),
    ("XDG_CACHE_HOME", "${XDG_CACHE_HOME:-~/.cache}"),
    ("XDG_CONFIG_HOME", "${XDG_CONFIG_HOME:-~/.config}"),
    ("XDG_DATA_HOME", "${XDG_DATA_HOME:-~/.local/share}"),
    ("XDG_RUNTIME_DIR", "${XDG_RUNTIME_DIR:-}"),
    ("XDG_STATE_HOME", "${XDG_STATE_HOME:-~/.local/state}"),
];

/// How a project's file writes a path, so that it means the same on another machine.
pub fn portable(path: &std::path::Path, root: &std::path::Path, host: &Host) -> Option<String> {
    let below = |folder: &std::path::Path| {
        Some(path.strip_prefix(folder).ok()?.to_str()?.replace('$', "$$"))
    };
    let by_variable = PORTABLE_VARIABLES
        .iter()
        .find_map(|(name, start)| Some(format!("{start}/{}", below(&host.path_variable(name)?)?)));
    let beside = root.parent().filter(|above| !host.covers_home(above)).and_then(below);
    below(root)
        .or(beside.map(|rest| format!("../{rest}")))
        .or(by_variable)
        .or_else(|| contract(path, host))
}

/// A variable's name, its default, and the text after them. A default cannot hold braces.
fn split_name(text: &str) -> Option<(&str, Option<&str>, &str)> {
    let is_foreign = |character: char| !(character.is_ascii_alphanumeric() || character == '_');
    let (inner, rest) = match text.strip_prefix('{') {
        Some(braced) => braced.split_once('}')?,
        None => text.split_at(text.find(is_foreign).unwrap_or(text.len())),
    };
    let (name, default) =
        inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
    (!name.is_empty() && !name.contains(is_foreign)).then_some((name, default, rest))
}
