//! `fenced allow` and `fenced trust`: the two ways in which a user widens a project's fence.

use std::collections::HashSet;
use std::fmt::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use super::args::AllowArgs;
use super::print;
use crate::config::held::{self, Restrictions};
use crate::config::settings::{PROJECT_FILE, expand, saved};
use crate::config::{
    Adviser, Approvals, Host, Policy, Project, Request, Widening, advised, too_wide,
};
use crate::error::{Context, Error, Result};
use crate::rules::Verdict;
use crate::rules::paths::is_within;
use crate::sys::fs;
use crate::sys::paths::looks_like_file;
use crate::text;

// Taking something back works with a broken policy, since the grant may be what breaks it.

pub fn revoke(request: &Request, host: &Host) -> Result<i32> {
    let project = Project::find(request.root.as_deref(), host)?;
    let count = Approvals::update(Some(&project), host, |stored| {
        std::mem::take(&mut stored.approved).len()
    })?;
    let approvals = text::count(count as u64, "approval", "approvals");
    print(&format!("Revoked {approvals} for {}.\n", host.show(project.identity()))).map(|()| 0)
}

pub fn disallow(args: &AllowArgs, request: &Request, host: &Host) -> Result<i32> {
    let project =
        (!args.global).then(|| Project::find(request.root.as_deref(), host)).transpose()?;
    for path in &args.paths {
        let path = resolve(path, host)?;
        let shown = host.show(&path);
        if !Approvals::update(project.as_ref(), host, |stored| stored.allowed.remove(&path))? {
            let error = Error::new(format!("{shown} was not allowed with this command"));
            return Err(error.hint("try it with or without --global; if `fenced policy` shows a file as its source, take it out there"));
        }
        print(&format!("{shown} is no longer allowed.\n"))?;
    }
    Ok(0)
}

fn resolve(path: &Path, host: &Host) -> Result<PathBuf> {
    Ok(host.trace(path).context(format_args!("cannot resolve {}", path.display()))?.path)
}

pub fn trust(request: &Request) -> Result<i32> {
    // This comes first, since what is held may be what keeps the policy from resolving.
    let has_released = release_held(request, &Host::current()?)?;
    let policy = &Policy::resolve(request, &[], Host::current()?)?;
    let (project, host) = (&policy.project, &policy.host);
    let name = policy.show(project.identity());
    if policy.approval.asked.is_empty() && has_released {
        return Ok(0);
    } else if policy.approval.asked.is_empty() {
        return print("The project's policy asks for nothing that needs approval.\n").map(|()| 0);
    }
    Approvals::update(Some(project), host, |stored| {
        stored.approved.extend(policy.approval.asked.iter().map(Widening::key))
    })?;
    let mut shown = format!("Approved for {name} and its worktrees:\n");
    let pending: HashSet<_> = policy.approval.pending.iter().collect();
    for widening in &policy.approval.asked {
        let is_new = if pending.contains(widening) { "  (new)" } else { "" };
        let _ = writeln!(shown, "  {}{is_new}", widening.show(host));
    }
    let asked = policy
        .approval
        .asked
        .iter()
        .filter_map(|at| if let Widening::Profile(name) = at { Some(name) } else { None });
    for (name, warning) in asked.filter_map(|name| Some((name, crate::config::warning_of(name)?))) {
        let _ = writeln!(shown, "The {name} profile {warning}.");
    }
    print(&(shown + "`fenced trust --revoke` takes that back.\n")).map(|()| 0)
}

/// Drops the restrictions that the project's files no longer have. Returns whether there were any.
fn release_held(request: &Request, host: &Host) -> Result<bool> {
    let root = Project::find(request.root.as_deref(), host)?.root;
    let named = request.policy.as_ref().map(|file| host.working_dir.join(file));
    let files = root.ancestors().map(|folder| folder.join(PROJECT_FILE)).chain(named);
    let mut lines = String::new();
    for file in files.filter(|file| held::exists(file, host)) {
        host.require_unfenced("widen it")?;
        let removed =
            held::read(&file, host).unwrap_or_default().without(&Restrictions::in_file(&file));
        held::release(&file, host).context("cannot drop the held restrictions")?;
        for restriction in removed.spelled() {
            let _ = writeln!(
                lines,
                "No longer applies: {} (from {})",
                text::inert(restriction),
                host.show(&file)
            );
        }
    }
    print(&lines).map(|()| !lines.is_empty())
}

/// `resolve_policy` is called for each path, since `--project` changes the file.
pub fn allow(args: &AllowArgs, resolve_policy: &dyn Fn() -> Result<Policy>) -> Result<i32> {
    let policy = resolve_policy()?;
    let paths = if args.last { last_advised(&policy)? } else { args.paths.clone() };
    // One that is refused must not leave the others half granted.
    paths.iter().try_for_each(|path| allow_one(path, &policy, args, false))?;
    paths.iter().try_for_each(|path| allow_one(path, &resolve_policy()?, args, true)).map(|()| 0)
}

/// The tree may have changed since the card, so each path is judged again.
fn last_advised(policy: &Policy) -> Result<Vec<PathBuf>> {
    let (paths, adviser) = (advised::read(&policy.project, &policy.host), Adviser::new(policy));
    let is_safe = |path: &PathBuf| {
        resolve(path, &policy.host)
            .is_ok_and(|real| real == *path && adviser.is_safe_to_name(&real))
    };
    match paths.iter().find(|path| !is_safe(path)) {
        _ if paths.is_empty() => Err(Error::new("the last card in this project advised no grant")
            .hint("name the path: fenced allow PATH")),
        Some(path) => {
            Err(Error::new(format!("{} is no longer safe to grant unseen", policy.show(path)))
                .hint("look at it, and name it: fenced allow PATH"))
        }
        None => Ok(paths),
    }
}

fn allow_one(named: &Path, policy: &Policy, args: &AllowArgs, applies: bool) -> Result<()> {
    let (project, host) = (&policy.project, &policy.host);
    let path = &resolve(named, host)?;
    let shown = policy.show(path);
    if host.is_own(path) {
        let error = Error::new(format!("{shown} is fenced's own, and no grant opens that"));
        return Err(error.hint("change it outside the fence"));
    } else if let Some(hidden) = policy.rules.hidden_around(path) {
        let error = hidden.error(&format!("{} is hidden", policy.show(&hidden.value)), host);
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
    let edit = args.project.then(|| with_grant(policy, path, &spelled)).transpose()?;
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
            fs::replace(&file, text.as_bytes(), 0o666)
                .context(format_args!("cannot write {}", policy.show(&file)))?;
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

/// The project's file, and its text with the grant added and all comments kept.
fn with_grant(policy: &Policy, path: &Path, spelled: &str) -> Result<(PathBuf, String)> {
    let file = policy.approval.file.clone().unwrap_or_else(|| policy.root().join(PROJECT_FILE));
    if file.is_symlink() {
        return Err(Error::new(format!("{} is a link", policy.show(&file)))
            .hint("edit the file that it leads to by hand"));
    }
    let before = saved::read(&file)?.unwrap_or_default();
    if policy.approval.asked.contains(&Widening::Writable(path.to_owned())) {
        return Ok((file, before));
    }
    let unusable = |why: &dyn std::fmt::Display| {
        Error::new(format!("cannot edit {}: {why}", policy.show(&file)))
    };
    let mut document: toml_edit::DocumentMut = before.parse().map_err(|error| unusable(&error))?;
    let after = match document.get_mut("writable").and_then(toml_edit::Item::as_value_mut) {
        Some(value) => {
            append(value, spelled);
            document.to_string()
        }
        // Appended as text, so that it does not jump above the closing comments.
        None => {
            let gap = if before.is_empty() || before.ends_with('\n') { "" } else { "\n" };
            format!("{before}{gap}writable = {}\n", toml_edit::Array::from_iter([spelled]))
        }
    };
    let after = after.replace("\r\n", "\n");
    Ok((file, if before.contains("\r\n") { after.replace('\n', "\r\n") } else { after }))
}

fn append(value: &mut toml_edit::Value, entry: &str) {
    let Some(list) = value.as_array_mut() else {
        let decor = value.decor().clone();
        *value = toml_edit::Array::from_iter([value.as_str().unwrap_or_default(), entry]).into();
        *value.decor_mut() = decor;
        return;
    };
    // In a list of several lines, the comment after the last entry has to stay on that line.
    let mut tail = list.trailing().as_str().unwrap_or_default().to_owned();
    let has_comma = list.trailing_comma();
    if let Some(last) = list.iter_mut().last().filter(|_| !has_comma) {
        tail.insert_str(0, last.decor().suffix().and_then(|raw| raw.as_str()).unwrap_or_default());
        last.decor_mut().set_suffix("");
    }
    if tail.contains('\n') {
        list.push_formatted(
            toml_edit::Value::from(entry).decorated(format!("{}\n    ", tail.trim_end()), ""),
        );
        list.set_trailing("\n");
        list.set_trailing_comma(true);
    } else {
        list.push(entry);
    }
}
