//! `fenced trust`.

use std::collections::HashSet;
use std::fmt::Write;

use super::print;
use crate::config::held::{self, Restrictions};
use crate::config::settings::PROJECT_FILE;
use crate::config::{Approvals, Host, Policy, Project, Request, Widening};
use crate::error::{Context, Result};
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

pub fn trust(request: &Request) -> Result<i32> {
    // This comes first, since what is held may be what keeps the policy from resolving.
    let has_released = release_held(request, &Host::current()?)?;
    let policy = &Policy::resolve(request, &[], Host::current()?)?;
    let (project, host) = (&policy.project, &policy.host);
    let (mut asked, mut pending) = (policy.admitted.asked.clone(), policy.admitted.pending.clone());
    // The file is approved as a whole, with the tables that this command has not chosen.
    for table in policy.files.tables.iter().filter(|name| !request.profiles.contains(name)) {
        let mut with_table = request.clone();
        with_table.profiles.push(table.clone());
        match Policy::resolve(&with_table, &[], Host::current()?) {
            Ok(Policy { admitted, .. }) => {
                asked.extend(admitted.asked);
                pending.extend(admitted.pending);
            }
            Err(error) => {
                text::say(&format!("[profile.{table}] is not approved: {}", error.message))
            }
        }
    }
    let mut seen = HashSet::new();
    asked.retain(|widening| seen.insert(widening.clone()));
    if asked.is_empty() && has_released {
        return Ok(0);
    } else if asked.is_empty() {
        return print("The project's policy asks for nothing that needs approval.\n").map(|()| 0);
    }
    Approvals::update(Some(project), host, |stored| {
        stored.approved.extend(asked.iter().map(Widening::key))
    })?;
    let mut shown =
        format!("Approved for {} and its worktrees:\n", policy.show(project.identity()));
    let pending: HashSet<_> = pending.iter().collect();
    for widening in &asked {
        let is_new = if pending.contains(widening) { "  (new)" } else { "" };
        let _ = writeln!(shown, "  {}{is_new}", widening.show(host));
    }
    let asked = asked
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
    if !host.is_fenced() {
        crate::config::forget_found_secrets(&root, host);
    }
    let named = request.policy.as_ref().map(|file| host.working_dir.join(file));
    let innermost = if host.working_dir.starts_with(&root) { &host.working_dir } else { &root };
    let files = innermost
        .ancestors()
        .map(|folder| folder.join(PROJECT_FILE))
        .chain(named)
        .chain([crate::config::held_refs_at(&root)]);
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
