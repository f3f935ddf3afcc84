//! `fenced prune`.

use std::fmt::Write;

use serde_json::json;

use super::print;
use crate::config::{Host, Policy, Request, durable_temps};
use crate::error::{Context, Result};
use crate::sys::fs::remove_tree;
use crate::text;
use crate::undo::expiry::{self, Expired};
use crate::undo::{Store, Time};

pub fn run(request: &Request, host: Host, apply: bool, json: bool) -> Result<i32> {
    let store = Store::of(&host)?;
    if apply {
        host.require_unfenced("remove undo records")?;
    }
    let temps = durable_temps(&host);
    let policy = Policy::resolve(request, &[], host).ok();
    let own = policy.as_ref().map(|policy| (store.shelf(policy.root()), policy.undo.limits));
    let mut due = Vec::new();
    for shelf in store.shelves() {
        let limits = own.as_ref().filter(|(own, _)| *own == shelf).map(|(_, limits)| limits);
        due.extend(
            expiry::on_shelf(&store, &shelf, limits, false).0.into_iter().map(|at| (at, false)),
        );
    }
    let max_age = own.map(|(_, limits)| limits).unwrap_or_default().max_age;
    for (folder, used, bytes) in temps {
        if Time::now().since(used.into()) > max_age {
            let what = format!("durable temp {}", text::inert(&folder));
            due.push((
                Expired { folder, what, why: "unused for longer than max_age", bytes },
                true,
            ));
        }
    }
    let (mut lines, mut objects) = (String::new(), Vec::new());
    for (expired, is_temp) in &due {
        let Expired { folder, what, why, bytes } = expired;
        let removed = match (apply, is_temp) {
            (false, _) => Ok(()),
            (true, false) => expiry::remove(&store, expired),
            (true, true) => remove_tree(folder).and_then(|()| expiry::log(&store, expired)),
        };
        removed.context(format_args!("cannot remove {what}"))?;
        let verb = if apply { "removed" } else { "would remove" };
        let _ = writeln!(lines, "{verb} {what}, {}: {why}", text::size(*bytes));
        objects.push(json!({"path": folder.to_string_lossy(), "bytes": bytes, "reason": why}));
    }
    if json {
        lines = format!("{}\n", json!({"version": 1, "applied": apply, "expired": objects}));
    } else if due.is_empty() {
        lines += "Nothing has expired.\n";
    } else if !apply {
        lines += "To remove them: fenced prune --apply\n";
    }
    print(&lines).map(|()| 0)
}
