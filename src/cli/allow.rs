//! `fenced allow`.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::args::AllowArgs;
use super::{jobs, policy_file, print};
use crate::config::advised::{self, Advised};
use crate::config::settings::{Settings, expand, saved};
use crate::config::{
    Adviser, Approvals, Host, NetworkMode, Policy, Project, Request, Widening, is_pattern, too_wide,
};
use crate::error::{Context, Error, Result};
use crate::rules::paths::is_within;
use crate::rules::{Endpoint, Verdict};
use crate::sys::fs;
use crate::sys::paths::looks_like_file;
use crate::text;

/// `resolve_policy` is called for each path, since `--project` changes the file.
pub fn add(
    args: &AllowArgs,
    mut hosts: Vec<Endpoint>,
    resolve_policy: &dyn Fn() -> Result<Policy>,
) -> Result<i32> {
    let policy = resolve_policy()?;
    let last = if args.last { last_advised(&policy)? } else { Advised::default() };
    let paths = [&args.paths[..], &last.paths].concat();
    hosts.extend(last.hosts.iter().filter_map(|text| Endpoint::parse(text).ok()));
    grant(args, &paths, &hosts, resolve_policy).map(|()| 0)
}

pub fn grant(
    args: &AllowArgs,
    paths: &[PathBuf],
    hosts: &[Endpoint],
    resolve_policy: &dyn Fn() -> Result<Policy>,
) -> Result<()> {
    let policy = resolve_policy()?;
    for (key, is_asked) in [("writable", !paths.is_empty()), ("hosts", !hosts.is_empty())] {
        if is_asked && let Some(lock) = policy.admitted.lock_on(key) {
            let error = Error::new(format!("{} locks `{key}`", policy.host.describe(lock)));
            return Err(error.hint("ask whoever keeps the system's policy"));
        }
    }
    // One that is refused must not leave the others half granted.
    paths.iter().try_for_each(|path| allow_one(path, &policy, args, false))?;
    paths.iter().try_for_each(|path| allow_one(path, &resolve_policy()?, args, true))?;
    let is_new = |path: &PathBuf| {
        resolve(path, &policy.host).is_ok_and(|path| !is_within(&path, policy.root()))
    };
    if paths.iter().any(is_new) {
        jobs::say_which_need_a_restart((!args.global).then_some(&policy.project), &policy.host)?;
    }
    hosts.iter().try_for_each(|to| allow_host(to, &resolve_policy()?, args))
}

/// It works with a broken policy, since the grant may be what breaks it.
pub fn remove(args: &AllowArgs, hosts: &[Endpoint], request: &Request, host: &Host) -> Result<i32> {
    let project =
        (!args.global).then(|| Project::find(request.root.as_deref(), host)).transpose()?;
    for to in hosts {
        if !Approvals::update_hosts(project.as_ref(), host, |stored| {
            stored.remove(&to.to_string())
        })? {
            return Err(not_allowed(&to.to_string()));
        }
        print(&format!("{to} is no longer allowed, from the next run on.\n"))?;
    }
    for path in &args.paths {
        let path = resolve(path, host)?;
        let shown = host.show(&path);
        if !Approvals::update(project.as_ref(), host, |stored| stored.allowed.remove(&path))? {
            return Err(not_allowed(&shown));
        }
        print(&format!("{shown} is no longer allowed.\n"))?;
    }
    Ok(0)
}

fn not_allowed(shown: &str) -> Error {
    Error::new(format!("{shown} was not allowed with this command")).hint("try it with or without --global; if `fenced policy` shows a file as its source, take it out there")
}

fn resolve(path: &Path, host: &Host) -> Result<PathBuf> {
    Ok(host.trace(path).context(format_args!("cannot resolve {}", path.display()))?.path)
}

/// The tree may have changed since the card, so each path is judged again.
fn last_advised(policy: &Policy) -> Result<Advised> {
    let (last, adviser) = (advised::read(&policy.project, &policy.host), Adviser::new(policy));
    let is_safe = |path: &PathBuf| {
        resolve(path, &policy.host)
            .is_ok_and(|real| real == *path && adviser.is_safe_to_name(&real))
    };
    match last.paths.iter().find(|path| !is_safe(path)) {
        _ if last.is_empty() => Err(Error::new("the last card in this project advised no grant")
            .hint("name the path: fenced allow PATH")),
        Some(path) => {
            Err(Error::new(format!("{} is no longer safe to grant unseen", policy.show(path)))
                .hint("look at it, and name it: fenced allow PATH"))
        }
        None => Ok(last),
    }
}

fn allow_host(to: &Endpoint, policy: &Policy, args: &AllowArgs) -> Result<()> {
    let (project, host) = (&policy.project, &policy.host);
    if to.advisable().is_none() {
        text::say(&format!(
            "warning: {to} is a link-local or metadata address, which can hand out this machine's credentials"
        ));
    }
    if args.project {
        let file = policy_file::of(policy)?;
        let settings = Settings::read(&file)?.unwrap_or_default();
        let is_listed = settings.hosts.iter().any(|entry| entry.value == *to);
        let text = with_entry(policy, &file, "hosts", (!is_listed).then_some(&*to.short()))?;
        Approvals::update(Some(project), host, |stored| {
            stored.approved.insert(Widening::Host(to.clone()).key())
        })?;
        policy_file::write(&file, &text, policy)?;
        print(&format!("Added {to} to {}, and approved it for you.\n", policy.show(&file)))?;
        return if settings.network.is_none() {
            print("That file now keeps commands from every host that it does not list.\n")
        } else {
            Ok(())
        };
    }
    Approvals::update_hosts((!args.global).then_some(project), host, |stored| {
        stored.insert(to.to_string())
    })?;
    let whose = if args.global {
        "Fenced commands".to_owned()
    } else {
        format!("Commands fenced in {}", policy.show(project.identity()))
    };
    let when = if policy.run.network.value == NetworkMode::Hosts {
        "also those that are running"
    } else {
        "where the network is \"hosts\""
    };
    print(&format!("{whose} may now reach {to}, {when}.\n"))
}

fn allow_one(named: &Path, policy: &Policy, args: &AllowArgs, applies: bool) -> Result<()> {
    let (project, host) = (&policy.project, &policy.host);
    let path = &resolve(named, host)?;
    let shown = policy.show(path);
    if is_pattern(named, path) {
        let error = Error::new(format!("`allow` takes paths, not patterns: {shown}"));
        return Err(error.hint("name each folder, or the one that holds them"));
    } else if host.is_own(path) {
        let error = Error::new(format!("{shown} is fenced's own, and no grant opens that"));
        return Err(error.hint("change it outside the fence"));
    } else if let Some(hidden) = policy.rules.hidden_around(path) {
        let error = Error::new(format!(
            "{}: {} is hidden",
            host.describe(&hidden.source),
            policy.show(&hidden.shown())
        ));
        return Err(error.hint("what is writable can be read, so it has to leave `hide` first"));
    } else if let Verdict::Protected(protection) = policy.judge_place(path) {
        let error = Error::new(format!(
            "{shown} is protected ({}), and no grant lifts that",
            host.describe(&protection.source)
        ));
        return Err(match protection.name {
            Some(name) => {
                error.hint(format!("pass --unprotect {name}, or list it under `unprotect`"))
            }
            None => error,
        });
    } else if path.metadata().is_ok_and(|found| found.file_type().is_socket()) {
        let error = Error::new(format!("{shown} is a socket, and `allow` grants only writing"));
        return Err(error.hint("pass --socket, or list it under `sockets`"));
    } else if is_within(path, policy.root()) && !args.global {
        let line = format!("{shown} is in the project, so it is writable already.\n");
        return if applies { print(&line) } else { Ok(()) };
    }
    let spelled = expand::contract(path, host).ok_or_else(|| {
        Error::new(format!("cannot store {shown}: its name is not UTF-8"))
            .hint("pass it with --writable")
    })?;
    match too_wide(path, project, host) {
        Some(why) if args.project => {
            return Err(Error::new(format!("refusing to grant {shown}: it {why}"))
                .hint("name a narrower folder"));
        }
        Some(why) if applies => text::say(&format!("warning: {shown} {why}")),
        _ => {}
    }
    let is_missing = path.symlink_metadata().is_err();
    if is_missing && looks_like_file(path) && !named.as_os_str().as_encoded_bytes().ends_with(b"/")
    {
        let error =
            Error::new(format!("{shown} does not exist, and only what exists can be granted"));
        return Err(
            error.hint("create the file first, or end the name with / to have a folder made")
        );
    }
    let is_folder = is_missing || path.is_dir();
    let spelled = if is_folder && looks_like_file(path) { spelled + "/" } else { spelled };
    let is_listed = policy.admitted.asked.contains(&Widening::Writable(path.clone()));
    let edited = |file: PathBuf| {
        with_entry(policy, &file, "writable", (!is_listed).then_some(&*spelled))
            .map(|text| (file, text))
    };
    let edit = args.project.then(|| policy_file::of(policy).and_then(edited)).transpose()?;
    if !applies {
        return Ok(());
    }
    Approvals::update((!args.global).then_some(project), host, |stored| match edit {
        Some(_) => stored.approved.insert(Widening::Writable(path.clone()).key()),
        None => {
            stored.allowed.replace(if is_folder { path.join("") } else { path.clone() }).is_none()
        }
    })?;
    // In home, each run makes it, so that no empty folder is left to mislead the tool.
    if is_missing && !host.home.as_ref().is_some_and(|home| is_within(path, home)) {
        fs::Dir::create(path, 0o777).context(format_args!("cannot create {shown}"))?;
        print(&format!("Created the folder {shown}.\n"))?;
    } else if is_missing {
        print(&format!("While {shown} is missing, each run starts with it as an empty folder.\n"))?;
    }
    match edit {
        Some((file, text)) => {
            policy_file::write(&file, &text, policy)?;
            print(&format!("Added {shown} to {}, and approved it for you.\n", policy.show(&file)))?;
        }
        None if args.global => {
            print(&format!("Fenced commands may now write {shown}, in every project.\n"))?
        }
        None => print(&format!(
            "Commands fenced in {} may now write {shown}.\n",
            policy.show(project.identity())
        ))?,
    }
    Ok(())
}

/// The file's text, with the entry if there is one.
fn with_entry(policy: &Policy, file: &Path, key: &str, entry: Option<&str>) -> Result<String> {
    let before = saved::read(file)?.unwrap_or_default();
    match entry {
        Some(entry) => policy_file::with_entry(&before, key, entry, file, policy),
        None => Ok(before),
    }
}
