//! Turns `Rules` into Seatbelt rules. It looks at nothing else.
//!
//! Seatbelt has three rules of precedence: the last match wins, a rule with no filter is only a
//! fallback, and a specific operation beats its wildcard. So that a profile means the same under
//! any reading, grants come first, every rule has a filter, and no specific operation is granted
//! where a wildcard is denied.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::rules::paths::{is_below, is_within};
use crate::rules::{
    Extent, Grant, GrantKind, Hidden, HiddenKind, Pattern, Protection, Rules, Source, is_abstract,
};

const WRITE: &str = "file-write*";
const DATA: &str = "file-write-data";
const CREATE: &str = "file-write-create";
/// Deleting, and also renaming away.
const UNLINK: &str = "file-write-unlink";
const CONNECT: &str = "network-outbound";
const SERVERS_IN_TEMP: [&str; 6] =
    ["com.apple.launchd.", "nvim.", "podman", "tmux-", "vscode-", "zellij-"];

pub struct SeatbeltRule {
    pub allows: bool,
    pub operations: &'static [&'static str],
    /// All of them have to match.
    pub filters: Vec<SeatbeltFilter>,
}

pub enum SeatbeltFilter {
    Subpath(PathBuf),
    Literal(PathBuf),
    Prefix(PathBuf),
    /// It stands in the profile's text, so it holds no quote and no control character.
    Regex(String),
    Folder,
    Not(Box<SeatbeltFilter>),
    All(Vec<SeatbeltFilter>),
}

pub fn generate(policy: &Rules) -> Vec<SeatbeltRule> {
    // The base profile has this system's devices.
    let grants: Vec<_> =
        policy.grants.iter().filter(|grant| grant.source != Source::Device).collect();
    let mut rules: Vec<_> = grants.iter().filter_map(|grant| allow(grant, policy)).collect();
    rules.extend(policy.protections.iter().flat_map(protect));

    // Rules match names, so moving a folder would carry a protected path out from under its rule.
    let is_granted = |path: &&Path| grants.iter().any(|grant| is_within(path, &grant.path));
    let above: BTreeSet<_> = policy
        .protections
        .iter()
        .flat_map(|found| found.path.ancestors().skip(1).filter(is_granted))
        .collect();
    for folder in &above {
        rules.push(deny(&[UNLINK], vec![literal(folder)]));
        if grants.iter().all(|grant| grant.kind != GrantKind::Tree || grant.path != *folder) {
            rules.push(deny(&[CREATE, DATA], vec![literal(folder), not(SeatbeltFilter::Folder)]));
        }
    }
    // A granted place cannot itself be removed, unless another grant holds it.
    for top in grants.iter().filter(|grant| matches!(grant.kind, GrantKind::Tree | GrantKind::File))
    {
        if !above.contains(&*top.path) && !grants.iter().any(|grant| grant.holds(&top.path)) {
            rules.push(deny(&[UNLINK], vec![literal(&top.path)]));
        }
    }
    rules.extend(policy.hidden.iter().map(|hidden| hide(hidden, policy)));
    if !policy.hidden.is_empty() {
        // A clone of a folder is checked on the folder alone, and would bring the hidden files in it along.
        rules.push(deny(&["file-clone"], vec![SeatbeltFilter::Folder]));
    }
    rules.extend(sockets(policy));
    rules
}

fn hide(hidden: &Hidden, policy: &Rules) -> SeatbeltRule {
    let mut filters = match &hidden.pattern {
        Some(pattern) => vec![matching(pattern)],
        None => vec![subpath(&hidden.path)],
    };
    // Finding the working directory takes listing each folder above it.
    if hidden.kind == HiddenKind::Around {
        filters.push(not(SeatbeltFilter::Folder));
    }
    let opens = |open: &Path| match &hidden.pattern {
        Some(pattern) => pattern.match_in(open, || false).is_some(),
        None => is_below(open, &hidden.path),
    };
    let exceptions = policy.readable.iter().filter(|open| opens(&open.value));
    filters.extend(exceptions.map(|open| not(subpath(&open.value))));
    if hidden.is_inside() {
        filters.extend(policy.readable_patterns.iter().map(|open| not(matching(&open.value))));
    }
    deny(&["file-read-data"], filters)
}

/// The base travels as a parameter, and the regex only counts its names.
fn matching(pattern: &Pattern) -> SeatbeltFilter {
    let base = as_matched(&pattern.base);
    let regex = super::regex::of(pattern, base.iter().count() - 1);
    SeatbeltFilter::All(vec![SeatbeltFilter::Subpath(base), SeatbeltFilter::Regex(regex)])
}

/// Seatbelt cannot tell who made a socket, and test runners make theirs in temp. So temp is open,
/// apart from the servers that are known to live there. Here a later rule overrides an earlier one.
fn sockets(policy: &Rules) -> Vec<SeatbeltRule> {
    let reach = |filters| SeatbeltRule { allows: true, operations: &[CONNECT], filters };
    let mut rules = Vec::new();
    for temp in policy.grants.iter().filter(|grant| grant.source == Source::Temp) {
        let exceptions = temp.except.iter().map(|entry| not(subpath(entry)));
        rules.push(reach([subpath(&temp.path)].into_iter().chain(exceptions).collect()));
        if policy.own_temp.as_ref() != Some(&temp.path) {
            // With a temp folder of its own, the command would start its own ssh-agent there.
            let ssh = policy.own_temp.as_ref().map(|_| "ssh-");
            let starts = SERVERS_IN_TEMP
                .into_iter()
                .chain(ssh)
                .map(|start| as_matched(&temp.path.join(start)));
            rules.extend(starts.map(|start| deny(&[CONNECT], vec![SeatbeltFilter::Prefix(start)])));
        }
    }
    let listed = policy.sockets.iter().map(|socket| &socket.value).filter(|at| !is_abstract(at));
    let own = policy.own_temp.iter().chain(listed);
    rules.extend(own.map(|place| reach(vec![subpath(place)])));
    rules
}

fn allow(grant: &Grant, policy: &Rules) -> Option<SeatbeltRule> {
    let path = &grant.path;
    let (operations, filters): (&[_], _) = match grant.kind {
        GrantKind::Tree => {
            let exceptions = grant.except.iter().map(|entry| not(subpath(entry)));
            let not_itself = (grant.source == Source::Temp).then(|| not(literal(path)));
            (&[WRITE], [subpath(path)].into_iter().chain(not_itself).chain(exceptions).collect())
        }
        GrantKind::Names => {
            let exceptions = grant.except.iter().map(|entry| not(subpath(entry)));
            (
                &[WRITE],
                [SeatbeltFilter::Prefix(as_matched(path))].into_iter().chain(exceptions).collect(),
            )
        }
        GrantKind::File => (&[WRITE], vec![literal(path)]),
        GrantKind::Stream
            if policy.protections.iter().any(|found| is_within(path, &found.path)) =>
        {
            return None;
        }
        GrantKind::Stream => (&[DATA], vec![literal(path)]),
        GrantKind::Terminals | GrantKind::Processes => return None,
    };
    Some(SeatbeltRule { allows: true, operations, filters })
}

fn protect(protection: &Protection) -> Vec<SeatbeltRule> {
    let path = &protection.path;
    let not_ending = |extension| not(SeatbeltFilter::Regex(format!(r"\.{extension}$")));
    match protection.extent {
        // A rule cannot depend on the program, and the one that it yields to has to delete there.
        Extent::Deletion(_) => Vec::new(),
        Extent::Matching(ref pattern) => vec![deny(&[WRITE], vec![matching(pattern)])],
        Extent::Contents { except_extension } => vec![
            deny(&[WRITE], vec![subpath(path), not(literal(path)), not_ending(except_extension)]),
            deny(&[WRITE], vec![literal(path), not(SeatbeltFilter::Folder)]),
            deny(&[UNLINK], vec![literal(path)]),
        ],
        Extent::Nested(nested) => {
            let [matching, excepted] =
                nested.regexes.map(|regex| SeatbeltFilter::Regex(regex.to_owned()));
            let ending = not_ending(nested.except_extension);
            vec![deny(&[WRITE], vec![subpath(path), matching, not(excepted), ending])]
        }
        // The literal keeps it from being created where it is absent.
        Extent::Everything => {
            let below = [subpath(path)]
                .into_iter()
                .chain(protection.except.iter().map(|file| not(literal(file))));
            vec![deny(&[WRITE], vec![literal(path)]), deny(&[WRITE], below.collect())]
        }
    }
}

fn deny(operations: &'static [&'static str], filters: Vec<SeatbeltFilter>) -> SeatbeltRule {
    SeatbeltRule { allows: false, operations, filters }
}

fn not(filter: SeatbeltFilter) -> SeatbeltFilter {
    SeatbeltFilter::Not(Box::new(filter))
}

fn literal(path: &Path) -> SeatbeltFilter {
    SeatbeltFilter::Literal(as_matched(path))
}

fn subpath(path: &Path) -> SeatbeltFilter {
    SeatbeltFilter::Subpath(as_matched(path))
}

/// Rules match /Users, and never its other spelling behind the firmlink.
fn as_matched(path: &Path) -> PathBuf {
    Path::new("/").iter().chain(path.strip_prefix("/System/Volumes/Data").unwrap_or(path)).collect()
}
