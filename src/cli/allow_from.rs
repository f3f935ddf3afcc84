//! `fenced allow --from`: turns reports into a policy. A report may have been written by anybody, so each
//! of its entries is judged again here.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::args::AllowArgs;
use super::{allow, policy_file, print};
use crate::config::settings::expand::{PORTABLE_VARIABLES, expand};
use crate::config::settings::{Settings, saved};
use crate::config::{Adviser, Approvals, Policy, Widening, is_advisable_profile, too_wide};
use crate::error::{Context, Error, Result};
use crate::report::{NotAdvised, Suggestions};
use crate::rules::Endpoint;
use crate::sys::fs;
use crate::text;

const LARGEST_REPORT: u64 = 16 << 20;
const MOST_SHOWN: usize = 40;

#[derive(Deserialize)]
struct Report {
    version: u32,
    advice: Option<Suggestions>,
    #[serde(default)]
    dropped_env: Vec<String>,
}

pub fn run(args: &AllowArgs, resolve_policy: &dyn Fn() -> Result<Policy>) -> Result<i32> {
    let policy = &resolve_policy()?;
    let (mut all, mut dropped) = (Suggestions::default(), BTreeSet::new());
    for file in files_in(&args.from)? {
        let report = read(&file)?;
        take_safe(report.advice.unwrap_or_default(), &mut all, policy);
        dropped.extend(report.dropped_env);
    }
    keep_smallest(&mut all);
    let apart = left_out(&all, &dropped);
    if all.lines().is_empty() {
        print("The reports advise nothing to allow.\n")?;
    } else if args.project {
        add_to_project(&all, policy, resolve_policy)?;
    } else {
        add_for_user(&all, args, policy, resolve_policy)?;
    }
    print(&apart).map(|()| 0)
}

/// A folder stands for the JSON files in it and below it, as a download of artifacts has them.
fn files_in(named: &[PathBuf]) -> Result<Vec<PathBuf>> {
    let (folders, mut files): (Vec<_>, Vec<_>) =
        named.iter().cloned().partition(|path| path.is_dir());
    for top in folders {
        let (mut pending, before) = (vec![top.clone()], files.len());
        while let Some(folder) = pending.pop() {
            for entry in folder
                .read_dir()
                .context(format_args!("cannot read {}", folder.display()))?
                .flatten()
            {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                } else if entry.path().extension() == Some("json".as_ref()) {
                    files.push(entry.path());
                }
            }
        }
        if files.len() == before {
            return Err(Error::new(format!("{} holds no report", top.display()))
                .hint("`--report DIR/` writes one for each run"));
        }
    }
    Ok(files)
}

fn read(file: &Path) -> Result<Report> {
    let bytes = fs::read_linked(file, LARGEST_REPORT)
        .context(format_args!("cannot read {}", file.display()))?;
    let refusal =
        |why: &str| Error::new(format!("{} {why}, so nothing was allowed", file.display()));
    // The parser's own words could quote the file.
    match serde_json::from_str::<Report>(&saved::decode(&bytes, file)?) {
        Ok(report) if report.version == 1 && report.advice.is_some() => Ok(report),
        Ok(_) => Err(refusal("is from another version of fenced")
            .hint("run the command again with this one")),
        Err(_) => {
            Err(refusal("is not a whole report")
                .hint("name only what `fenced --report` has written"))
        }
    }
}

fn take_safe(advice: Suggestions, all: &mut Suggestions, policy: &Policy) {
    let adviser = Adviser::new(policy);
    let mut refused = Vec::new();
    let mut sort = |key: &str,
                    entries: BTreeSet<String>,
                    into: &mut BTreeSet<String>,
                    is_safe: &dyn Fn(&str) -> bool| {
        for entry in entries {
            if text::inert(&entry) == entry
                && policy.admitted.lock_on(key).is_none()
                && is_safe(&entry)
            {
                into.insert(entry);
            } else {
                refused.push(NotAdvised {
                    target: entry,
                    action: key.to_owned(),
                    can_be_noise: false,
                });
            }
        }
    };
    sort("profiles", advice.profiles, &mut all.profiles, &is_advisable_profile);
    let is_one_host = |entry: &str| {
        Endpoint::parse_with_default(entry, 443)
            .is_ok_and(|to| !to.is_wildcard() && to.advisable().is_some())
    };
    sort("hosts", advice.hosts, &mut all.hosts, &is_one_host);
    let is_safe_place = |entry: &str| match place_of(entry, policy) {
        Some(Some(path)) => {
            adviser.is_safe_to_name(&path)
                && too_wide(&path, &policy.project, &policy.host).is_none()
        }
        Some(None) => true,
        None => false,
    };
    sort("writable", advice.writable, &mut all.writable, &is_safe_place);
    sort("readable", advice.readable, &mut all.readable, &is_safe_place);
    all.not_advised.extend(advice.not_advised.into_iter().chain(refused));
}

/// Where an entry leads here. `Some(None)` if its variable is not set on this machine.
fn place_of(entry: &str, policy: &Policy) -> Option<Option<PathBuf>> {
    let start = PORTABLE_VARIABLES
        .iter()
        .find_map(|(_, start)| entry.strip_prefix(start)?.strip_prefix('/'));
    let rest = start.unwrap_or(entry.trim_start_matches("../"));
    if rest.contains(['$', '*', '?'])
        || rest.split('/').any(|name| name == "..")
        || rest.trim_matches(['/', '.']).is_empty()
    {
        return None;
    }
    match expand(entry, &policy.host).ok()? {
        Some(path) => policy.host.resolve(&policy.root().join(path)).ok().map(Some),
        None => Some(None),
    }
}

/// Drops each path that lies in another.
fn keep_smallest(all: &mut Suggestions) {
    for list in [&mut all.writable, &mut all.readable] {
        let paths: BTreeSet<_> = list.iter().map(PathBuf::from).collect();
        list.retain(|entry| {
            !Path::new(entry).ancestors().skip(1).any(|above| paths.contains(above))
        });
    }
    let is_granted =
        |target: &str| all.writable.iter().any(|grant| Path::new(target).starts_with(grant));
    all.not_advised.retain(|block| block.action == "read" || !is_granted(&block.target));
}

fn add_to_project(
    all: &Suggestions,
    policy: &Policy,
    resolve_policy: &dyn Fn() -> Result<Policy>,
) -> Result<()> {
    let file = policy_file::of(policy)?;
    let present = Settings::read(&file)?.unwrap_or_default().entries();
    let (mut text, mut added) = (saved::read(&file)?.unwrap_or_default(), String::new());
    for (key, entries) in all.lists() {
        for entry in entries {
            let is_same = |value: &str| match key {
                "hosts" => Endpoint::parse(value)
                    .is_ok_and(|listed| Endpoint::parse(entry).is_ok_and(|to| listed.covers(&to))),
                _ => Path::new(entry).starts_with(value),
            };
            if !present.iter().any(|(listed, value, _)| *listed == key && is_same(value)) {
                text = policy_file::with_entry(&text, key, entry, &file, policy)?;
                let _ = writeln!(added, "  {key} {entry}");
            }
        }
    }
    if added.is_empty() {
        return print(&format!("{} has all that the reports advise.\n", policy.show(&file)));
    }
    policy.host.require_unfenced("widen it")?;
    policy_file::write(&file, &text, policy)?;
    // What the file asked for before is not approved by the way.
    let pending = resolve_policy()?.admitted.pending;
    let new = pending
        .iter()
        .filter(|widening| !policy.admitted.asked.contains(widening))
        .map(Widening::key);
    let hosts = all
        .hosts
        .iter()
        .filter_map(|entry| Some(Widening::Host(Endpoint::parse(entry).ok()?).key()));
    let keys: Vec<_> = new.chain(hosts).collect();
    Approvals::update(Some(&policy.project), &policy.host, |stored| stored.approved.extend(keys))?;
    print(&format!(
        "Added to {}, and approved for you:\n{added}Read it, and commit it.\n",
        policy.show(&file)
    ))
}

fn add_for_user(
    all: &Suggestions,
    args: &AllowArgs,
    policy: &Policy,
    resolve_policy: &dyn Fn() -> Result<Policy>,
) -> Result<()> {
    let located = |entry: &String| {
        let path = place_of(entry, policy)??;
        Some(if entry.ends_with('/') { path.join("") } else { path })
    };
    let paths = all.writable.iter().filter_map(located);
    let hosts = all.hosts.iter().filter_map(|entry| Endpoint::parse(entry).ok());
    allow::grant(args, &paths.collect::<Vec<_>>(), &hosts.collect::<Vec<_>>(), resolve_policy)?;
    if all.profiles.is_empty() && all.readable.is_empty() {
        return Ok(());
    }
    print(
        "The reports also advise `profiles` or `readable`, which belong in fenced.toml. Add --project for those.\n",
    )
}

fn left_out(all: &Suggestions, dropped: &BTreeSet<String>) -> String {
    let mut lines = String::new();
    let short = |words: &str| text::inert(text::shorten(words, 200));
    if !all.not_advised.is_empty() {
        lines += "Not advised, so these stay blocked:\n";
    }
    for block in all.not_advised.iter().take(MOST_SHOWN) {
        let _ = writeln!(lines, "  {} {}", short(&block.action), short(&block.target));
    }
    if all.not_advised.len() > MOST_SHOWN {
        let _ = writeln!(lines, "  and {} more", all.not_advised.len() - MOST_SHOWN);
    } else if let Some(line) = all.noise_line() {
        let _ = writeln!(
            lines,
            "Where the command does without one, accept the block in fenced.toml:\n  {line}"
        );
    }
    if !dropped.is_empty() {
        let names: Vec<_> = dropped.iter().take(MOST_SHOWN).map(|name| short(name)).collect();
        let _ = writeln!(
            lines,
            "These variables are dropped, unless `keep_env` names them: {}",
            names.join(", ")
        );
    }
    lines
}
