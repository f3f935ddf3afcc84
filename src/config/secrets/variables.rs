//! The variables that a command with a private profile does not get, or gets without their credentials.

use std::collections::BTreeMap;
use std::ffi::OsString;

use gix_ignore::glob::wildmatch;

use super::redact::Redacted;
use super::tokens::{Secrecy, secrecy};
use crate::config::admission::{Admission, Consequence};
use crate::config::layers::Layers;
use crate::config::widening::Widening;
use crate::config::{Host, Profile};
use crate::error::{Error, Result};

/// These lead to a program that signs or answers with the user's keys.
const AGENTS: [&str; 4] =
    ["DBUS_SESSION_BUS_ADDRESS", "GPG_AGENT_INFO", "SSH_AGENT_PID", "SSH_ASKPASS"];
/// A shorter secret could stand in another variable by chance.
const SHORTEST_COPY: usize = 12;

/// Each name, with what is left of its value.
pub type Withheld = BTreeMap<OsString, Option<String>>;

pub fn withheld_variables(
    layers: &Layers,
    profiles: &[Profile],
    host: &Host,
    admission: &mut Admission,
) -> Result<Withheld> {
    let mut kept = Vec::new();
    for (layer, entry) in layers.granting("keep_env", |at| &at.keep_env, admission) {
        let name = &entry.value;
        if name.is_empty() || name.contains(['=', '$', ' ']) {
            // The text is left out, since it may be the token itself.
            let error = entry.error("`keep_env` takes the name of a variable", host);
            return Err(error.hint("write NPM_TOKEN or AWS_*, with no `$` or value"));
        }
        let consequence = Consequence::Widens(Widening::Variable(name.clone()));
        if admission.admits(layer.rank, "keep_env", entry, consequence) {
            kept.push(&**name);
        }
    }
    let Some(private) = profiles.iter().find(|profile| profile.is_private) else {
        return Ok(Withheld::new());
    };
    let tools = profiles.iter().flat_map(|profile| &profile.tools);
    let addresses: Vec<_> = tools.flat_map(|tool| &tool.address_variables).collect();
    let mut variables: Vec<_> = host
        .variables()
        .map(|(name, value)| (name, name.to_string_lossy(), value.to_string_lossy()))
        .collect();
    variables.retain(|(_, name, _)| {
        !kept.iter().any(|pattern| fits(pattern, name, wildmatch::Mode::empty()))
    });
    variables.sort();

    let mut withheld = Withheld::new();
    for (raw_name, name, value) in &variables {
        let is_address =
            addresses.iter().any(|pattern| fits(pattern, name, wildmatch::Mode::IGNORE_CASE));
        let left = match judge(name, value, is_address, host) {
            Secrecy::Plain => continue,
            Secrecy::WithoutLogin(rest) => Some(rest),
            Secrecy::Secret => None,
            Secrecy::TokenInAddress => {
                let why = format!(
                    "the {} profile cannot keep the address in {name}, which has a token in it",
                    private.name
                );
                return Err(Error::new(why)
                    .hint(format!("give the address without one, or pass --keep-env {name}")));
            }
        };
        withheld.insert((*raw_name).clone(), left);
    }
    let is_dropped = |name: &str| withheld.get(&OsString::from(name)) == Some(&None);
    let secrets = variables.iter().filter(|(_, name, value)| {
        is_dropped(name)
            && value.len() >= SHORTEST_COPY
            && !value.starts_with('/')
            && !AGENTS.contains(&&**name)
    });
    let secrets: Vec<_> = secrets.map(|(_, _, value)| value).collect();
    let goes_too = |name: &str, value: &str| {
        // With half of a login, a tool asks for the rest or fails.
        let password = name.strip_suffix("_USERNAME").map(|start| format!("{start}_PASSWORD"));
        password.is_some_and(|password| is_dropped(&password))
            || secrets.iter().any(|secret| value == **secret)
    };
    let others = variables.iter().filter(|(_, name, value)| goes_too(name, value));
    let others: Vec<_> = others.map(|(name, ..)| ((*name).clone(), None)).collect();
    withheld.extend(others);
    Ok(withheld)
}

fn fits(pattern: &str, name: &str, mode: wildmatch::Mode) -> bool {
    wildmatch(pattern.into(), name.into(), mode)
}

fn judge(name: &str, value: &str, is_address: bool, host: &Host) -> Secrecy {
    let changed_to =
        |new: String| if new == value { Secrecy::Plain } else { Secrecy::WithoutLogin(new) };
    // git fails if one of a numbered pair is missing, so a pair with a secret becomes one that does nothing.
    let pair = |number: &str| {
        let text = |kind| {
            host.variable(&format!("GIT_CONFIG_{kind}_{number}"))
                .unwrap_or_default()
                .to_string_lossy()
        };
        let kept = Redacted::default().keep_git_entry(&text("KEY"), &text("VALUE"));
        kept.unwrap_or(("fenced.withheld".to_owned(), "true".to_owned()))
    };
    if AGENTS.contains(&name) {
        Secrecy::Secret
    } else if let Some(number) = name.strip_prefix("GIT_CONFIG_KEY_") {
        changed_to(pair(number).0)
    } else if let Some(number) = name.strip_prefix("GIT_CONFIG_VALUE_") {
        changed_to(pair(number).1)
    } else if name == "GIT_CONFIG_PARAMETERS" {
        git_parameters(value)
    } else if value.trim_start().starts_with('-') && value.contains("-D") {
        java_options(&value.split_whitespace().collect::<Vec<_>>().join(" "))
    } else {
        secrecy(name, value, is_address)
    }
}

/// What `git -c` passes on: quoted words, each `key=value`.
fn git_parameters(line: &str) -> Secrecy {
    let (mut redacted, mut kept) = (Redacted::default(), Vec::new());
    let Some(words) = shlex::split(line) else { return Secrecy::Secret };
    for word in words {
        let (key, value) = word.split_once('=').unwrap_or((&word, "true"));
        let quoted = |text: String| format!("'{}'", text.replace('\'', r"'\''"));
        kept.extend(
            redacted
                .keep_git_entry(key, value)
                .map(|(key, value)| format!("{}={}", quoted(key), quoted(value))),
        );
    }
    if redacted.had_secret { Secrecy::WithoutLogin(kept.join(" ")) } else { Secrecy::Plain }
}

/// One variable holds a proxy, its password and the size of the heap. Each option is judged alone.
fn java_options(line: &str) -> Secrecy {
    let mut kept = Vec::new();
    // A quoted value may hold spaces.
    for option in line.split(" -") {
        let (name, value) = option.split_once('=').unwrap_or(("", option));
        match secrecy(name.rsplit('.').next().unwrap_or(name), value, value.contains("://")) {
            Secrecy::Plain => kept.push(option.to_owned()),
            Secrecy::WithoutLogin(address) => kept.push(format!("{name}={address}")),
            Secrecy::TokenInAddress => return Secrecy::TokenInAddress,
            Secrecy::Secret => {}
        }
    }
    let options: Vec<_> = kept
        .iter()
        .map(|option| if line.starts_with(option) { option.clone() } else { format!("-{option}") })
        .collect();
    let kept = options.join(" ");
    if kept == line { Secrecy::Plain } else { Secrecy::WithoutLogin(kept) }
}
