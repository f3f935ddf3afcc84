//! `fenced policy`.

use std::fmt::Write;
use std::path::Path;

use serde::Serialize;

use super::print;
use crate::config::{Policy, name_of};
use crate::error::Result;
use crate::fence::events::ChangeEvents;
use crate::rules::{Extent, GrantKind, HiddenKind, Source, Sourced};
use crate::text;
use crate::undo::Method;

#[derive(Serialize)]
struct Entry {
    #[serde(skip)]
    shown: String,
    value: String,
    source: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    note: Option<String>,
}

pub fn policy(policy: &Policy, events: ChangeEvents, json: bool) -> Result<i32> {
    let sections = sections(policy, events);
    let pending: Vec<_> =
        policy.approval.pending.iter().map(|widening| widening.show(&policy.host)).collect();
    if json {
        let mut object = serde_json::json!({
            "version": 1, "root": policy.root().to_string_lossy(), "needs_approval": pending, "notes": policy.notes,
        });
        for (name, entries) in &sections {
            let is_single = ["network", "temp", "leftovers", "on_block", "undo"].contains(name);
            object[name] = if is_single {
                serde_json::json!(entries.first())
            } else {
                serde_json::json!(entries)
            };
        }
        return print(&format!("{object}\n")).map(|()| 0);
    }
    let mut table = format!("{:11}{}\n", "root", policy.show(policy.root()));
    for (name, entries) in &sections {
        for (index, entry) in entries.iter().enumerate() {
            let note = entry.note.as_ref().map(|note| format!("; {note}")).unwrap_or_default();
            let _ = writeln!(
                table,
                "{:11}{:42}  {}{note}",
                if index == 0 { name } else { "" },
                entry.shown,
                entry.source
            );
        }
    }
    for widening in &pending {
        let _ = writeln!(table, "{:11}{widening:42}  needs `fenced trust`", "left out");
    }
    print(&table)?;
    policy.notes.iter().for_each(|note| text::say(note));
    if policy.host.is_fenced() {
        text::say(
            "this is the policy of a new run; the fence around you may differ, and `fenced why PATH` asks it",
        );
    }
    Ok(0)
}

/// The parameters are comments at the end, so the output is itself a profile.
pub fn seatbelt(policy: &Policy, json: bool) -> Result<i32> {
    let profile = crate::fence::macos::Profile::new(&policy.rules, "fenced")?;
    if json {
        let values = profile
            .parameters
            .iter()
            .enumerate()
            .map(|(index, path)| (format!("P{index}"), path.to_string_lossy().into()));
        let parameters: serde_json::Map<_, _> = values.collect();
        return print(&format!(
            "{}\n",
            serde_json::json!({"version": 1, "profile": profile.text, "parameters": parameters})
        ))
        .map(|()| 0);
    }
    let lines: Vec<_> =
        profile.definitions().map(|word| format!("; {}\n", text::quote(word))).collect();
    print(&format!(
        "{}\n; The parameters, as arguments for sandbox-exec.\n{}",
        profile.text,
        lines.concat()
    ))
    .map(|()| 0)
}

fn sections(policy: &Policy, events: ChangeEvents) -> Vec<(&'static str, Vec<Entry>)> {
    let word = |value: String, source: &Source| Entry {
        shown: text::inert(&value),
        value,
        source: policy.host.describe(source),
        note: None,
    };
    let path = |path: &Path, source: &Source, note| Entry {
        shown: policy.show(path),
        note,
        ..word(path.to_string_lossy().into_owned(), source)
    };
    let writable = policy.rules.grants.iter().map(|grant| {
        let except: Vec<_> = grant.except.iter().map(|entry| policy.show(entry)).collect();
        let note = match grant.kind {
            _ if grant.is_missing => Some("made when a command runs".to_owned()),
            GrantKind::Names => Some("and names that start so".to_owned()),
            GrantKind::Terminals | GrantKind::Processes => {
                Some("only the command's own".to_owned())
            }
            _ => (!except.is_empty()).then(|| format!("except {}", except.join(", "))),
        };
        path(&grant.path, &grant.source, note)
    });
    let is_hidden = |path: &Path| policy.rules.hidden.iter().any(|hidden| hidden.path == path);
    let protected =
        policy.rules.protections.iter().filter(|at| !is_hidden(&at.path)).map(|protection| {
            let note = match protection.extent {
                Extent::Nested(_) => Some("only the hooks".to_owned()),
                Extent::Deletion(layout) if layout.names.is_empty() => {
                    Some("only against deleting".to_owned())
                }
                Extent::Deletion(_) => Some("only git deletes history".to_owned()),
                _ => None,
            };
            path(&protection.path, &protection.source, note)
        });
    let hidden = policy.rules.hidden.iter().map(|hidden| {
        let note = match hidden.kind {
            _ if !hidden.path.exists() => Some("does not exist here"),
            HiddenKind::Around => Some("apart from what is readable"),
            HiddenKind::Inside if cfg!(target_os = "linux") => Some("by the supervisor"),
            _ => None,
        };
        path(&hidden.path, &hidden.source, note.map(str::to_owned))
    });
    let services = policy.rules.services.iter().map(|Sourced { value, source }| {
        word(format!("{} {}", value.kind.key(), value.name()), source)
    });
    let variables = policy.run.variables.iter().map(|Sourced { value: (name, value), source }| {
        word(format!("{name}={}", value.to_string_lossy()), source)
    });
    let (limits, method) = (&policy.undo.limits, crate::undo::method(policy, events));
    let how = match method {
        Ok(Method::Scan) => ", by scanning",
        Ok(Method::ScanInstead(_)) => ", by scanning if that is quick",
        Ok(Method::ByOuterFence) => ", by the fence around this one",
        Ok(Method::Calls) | Err(_) => "",
    };
    let off = method.err();
    let state =
        word(if off.is_some() { "off" } else { "on" }.to_owned(), &policy.undo.enabled.source);
    let note = off.filter(|_| policy.undo.enabled.value).or(policy.undo.enabled.value.then(|| {
        let days = limits.max_age.as_secs_f64() / 86_400.0;
        format!("up to {} for {days:.1} days{how}", text::size(limits.max_size))
    }));
    vec![
        ("writable", writable.collect()),
        ("protect", protected.collect()),
        (
            "sockets",
            policy.rules.sockets.iter().map(|at| path(&at.value, &at.source, None)).collect(),
        ),
        ("services", services.filter(|_| cfg!(target_os = "macos")).collect()),
        ("hide", hidden.collect()),
        (
            "readable",
            policy.rules.readable.iter().map(|at| path(&at.value, &at.source, None)).collect(),
        ),
        ("network", vec![word(name_of(&policy.run.network.value), &policy.run.network.source)]),
        (
            "hosts",
            policy
                .rules
                .network
                .iter()
                .flat_map(|at| &at.hosts)
                .map(|at| word(at.value.to_string(), &at.source))
                .collect(),
        ),
        (
            "profiles",
            policy
                .profiles
                .iter()
                .map(|at| Entry { note: at.warning.clone(), ..word(at.name.clone(), &at.source) })
                .collect(),
        ),
        ("env", variables.collect()),
        (
            "unset",
            policy
                .run
                .dropped
                .iter()
                .map(|name| word(name.value.to_string_lossy().into(), &name.source))
                .collect(),
        ),
        ("temp", vec![word(name_of(&policy.run.temp.value), &policy.run.temp.source)]),
        (
            "leftovers",
            vec![word(name_of(&policy.run.leftovers.value), &policy.run.leftovers.source)],
        ),
        ("on_block", vec![word(name_of(&policy.run.on_block.value), &policy.run.on_block.source)]),
        ("undo", vec![Entry { note, ..state }]),
    ]
}
