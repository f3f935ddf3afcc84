//! `fenced policy`.

use std::fmt::Write;
use std::path::Path;

use serde::Serialize;

use super::print;
use crate::config::settings::Spell;
use crate::config::{Fate, Policy, PolicyEntry, name_of};
use crate::error::Result;
use crate::fence::events::ChangeEvents;
use crate::rules::{Cap, Extent, GrantKind, HiddenKind, Source, Sourced};
use crate::text;
use crate::undo::Method;

#[derive(Serialize)]
struct PolicyRow {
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
        policy.admitted.pending.iter().map(|widening| widening.show(&policy.host)).collect();
    if json {
        let mut object = serde_json::json!({
            "version": 1, "root": policy.root().to_string_lossy(), "needs_approval": pending, "notes": policy.notes,
        });
        let entry = |(entry, fate): &(PolicyEntry, Fate)| {
            serde_json::json!({
                "key": entry.key, "value": entry.value, "source": policy.host.describe(&entry.source),
                "status": fate.name(), "reason": fate.reason(&policy.host),
            })
        };
        object["entries"] = policy.admitted.entries.iter().map(entry).collect();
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
    for (index, (entry, fate)) in policy.admitted.entries.iter().enumerate() {
        let outcome = match (fate, fate.reason(&policy.host)) {
            (
                Fate::LockedOut(_) | Fate::Skipped(_) | Fate::Empty | Fate::AwaitingApproval,
                Some(why),
            ) => {
                format!("{}: {why}", fate.name())
            }
            (_, why) => why.unwrap_or(fate.name().to_owned()),
        };
        let (shown, source) = (entry.show(&policy.host), policy.host.describe(&entry.source));
        let title = if index == 0 { "entries" } else { "" };
        let _ = writeln!(table, "{title:11}{shown:42}  {source}; {outcome}");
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
    let profile = crate::fence::macos::SeatbeltProfile::new(&policy.rules, "fenced")?;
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

fn sections(policy: &Policy, events: ChangeEvents) -> Vec<(&'static str, Vec<PolicyRow>)> {
    let word = |value: String, source: &Source| PolicyRow {
        shown: text::inert(&value),
        value,
        source: policy.host.describe(source),
        note: None,
    };
    let path = |path: &Path, source: &Source, note| PolicyRow {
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
    let is_hidden = |path: &Path| policy.rules.hidden.iter().any(|hidden| hidden.shown() == path);
    let protected =
        policy.rules.protections.iter().filter(|at| !is_hidden(&at.shown())).map(|protection| {
            let note = match protection.extent {
                Extent::Nested(_) => Some("only the hooks".to_owned()),
                Extent::Deletion(layout) if layout.names.is_empty() => {
                    Some("only against deleting".to_owned())
                }
                Extent::Deletion(_) if protection.yields_to.is_none() => {
                    Some("only against deleting".to_owned())
                }
                Extent::Deletion(_) => Some("only git deletes history".to_owned()),
                _ => None,
            };
            path(&protection.shown(), &protection.source, note)
        });
    let hidden = policy.rules.hidden.iter().map(|hidden| {
        let note = match hidden.kind {
            _ if !hidden.path.exists() => Some("does not exist here"),
            HiddenKind::Around => Some("apart from what is readable"),
            HiddenKind::Inside if cfg!(target_os = "linux") => Some("by the supervisor"),
            _ => None,
        };
        path(&hidden.shown(), &hidden.source, note.map(str::to_owned))
    });
    let patterns =
        policy.rules.readable_patterns.iter().map(|at| path(&at.value.as_path(), &at.source, None));
    let services = policy.rules.services.iter().map(|Sourced { value, source }| {
        word(format!("{} {}", value.kind.key(), value.name()), source)
    });
    let variables = policy.run.variables.iter().map(|Sourced { value: (name, value), source }| {
        word(format!("{name}={}", value.to_string_lossy()), source)
    });
    let limits_rows = policy.run.limits.iter().map(|(key, cap)| {
        let amount = match cap.value {
            Cap::At(bytes) if *key != "processes" => text::size(bytes),
            other => other.spell(),
        };
        word(format!("{key} {amount}"), &cap.source)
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
    let note = policy.undo.enabled.value.then(|| {
        off.unwrap_or_else(|| {
            let days = limits.max_age.as_secs_f64() / 86_400.0;
            format!("up to {} for {days:.1} days{how}", text::size(limits.max_size))
        })
    });
    vec![
        ("writable", writable.collect()),
        ("protect", protected.collect()),
        (
            "sockets",
            policy.rules.sockets.iter().map(|at| path(&at.value, &at.source, None)).collect(),
        ),
        ("services", if cfg!(target_os = "macos") { services.collect() } else { Vec::new() }),
        ("hide", hidden.collect()),
        (
            "readable",
            policy
                .rules
                .readable
                .iter()
                .map(|at| path(&at.value, &at.source, None))
                .chain(patterns)
                .collect(),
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
                .map(|at| PolicyRow {
                    note: at.warning.clone(),
                    ..word(at.name.clone(), &at.source)
                })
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
        ("limits", limits_rows.collect()),
        ("undo", vec![PolicyRow { note, ..state }]),
    ]
}
