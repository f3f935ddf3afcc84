//! Chooses the profiles of one run.

use super::{
    BUILT_IN, Definition, INTERACTIVE, Profile, built_in, is_interactive_shell, is_private,
};
use crate::config::Host;
use crate::config::admission::{Admission, Consequence, Fate, Rank};
use crate::config::layers::Layers;
use crate::config::settings::{nearest, saved};
use crate::config::widening::Widening;
use crate::error::{Error, Result};
use crate::rules::{Source, Sourced};
use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The default profiles, those that the layers name, and the agent's that `command` starts.
pub fn select(
    layers: &Layers,
    (command, is_audit): (&[OsString], bool),
    host: &Host,
    admission: &mut Admission,
    notes: &mut Vec<String>,
) -> Result<Vec<Profile>> {
    let mut profiles: Vec<Profile> = Vec::new();
    let is_new =
        |name: &str, profiles: &[Profile]| profiles.iter().all(|profile| profile.name != name);
    for layer in &layers.0 {
        for entry in &layer.settings.profiles {
            let name = &entry.value;
            let is_table =
                layer.file.is_none() && layers.0.iter().any(|at| at.table.as_ref() == Some(name));
            let mut admits =
                |consequence| admission.admits(layer.rank, "profiles", entry, consequence);
            if !is_new(name, &profiles) || is_table && !own_files(host).contains_key(name) {
                admits(Consequence::Harmless);
                continue;
            } else if layer.rank == Rank::Restricting && !is_private(name) {
                admission.ignore("profiles", entry);
                continue;
            }
            let definition = match built_in(name)? {
                Some(known) => known,
                None => Definition { needs_approval: true, ..users_own(entry, layers, host)? },
            };
            let consequence = match definition.widens() {
                _ if definition.private && !definition.widens() => Consequence::Harmless,
                true => Consequence::Widens(Widening::Profile(name.clone())),
                false => Consequence::WidensFreely,
            };
            let profile = definition.named(name.clone(), entry.source.clone());
            let is_default =
                BUILT_IN.iter().any(|(known, (is_default, _))| known == name && *is_default);
            let mut locks = profile
                .widened_keys(host)
                .into_iter()
                .filter_map(|key| admission.authority.lock_against(key, &entry.source));
            let lock = locks.next().cloned();
            if !admission.admits(layer.rank, "profiles", entry, consequence) {
                continue;
            }
            match lock {
                Some(lock) if !profile.is_private && !is_default => {
                    admission.revise("profiles", entry, Fate::LockedOut(lock));
                }
                _ => profiles.push(profile),
            }
        }
    }
    let program = command.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(name) = program.filter(|name| is_new(name, &profiles))
        && let Some(mut agent) = built_in(name)?.filter(|definition| definition.agent)
    {
        let has_word =
            |word: &String| command.iter().any(|given| given.to_string_lossy().contains(word));
        if !agent.note_unless.iter().any(has_word) {
            notes.extend(agent.note.take());
        }
        profiles.push(agent.named(name.to_owned(), Source::Flag));
    }
    for (name, (is_default, _)) in BUILT_IN {
        if (*is_default || *name == INTERACTIVE && is_interactive_shell(command))
            && is_new(name, &profiles)
            && let Some(default) = built_in(name)?
        {
            profiles.push(default.named((*name).to_owned(), Source::Default));
        }
    }
    // Any project's file can name these, so naming one must not open a shared cache again.
    // An audit moves no cache, so there the shared ones stand for the project's own.
    let is_private = !is_audit && profiles.iter().any(|profile| profile.is_private);
    let mut switches = layers.0.iter().filter_map(|layer| layer.settings.default_profiles.as_ref());
    let are_defaults_off = switches.any(|switch| !switch.value);
    let is_closed = |profile: &&mut Profile| {
        profile.is_shared && (is_private || are_defaults_off && profile.source == Source::Default)
    };
    for profile in profiles.iter_mut().filter(is_closed) {
        profile.is_off = !is_private;
        profile.tools =
            profile.tools.drain(..).map(|tool| tool.without_grants(is_private)).collect();
    }
    Ok(profiles)
}

/// The user's own profiles, by name.
fn own_files(host: &Host) -> BTreeMap<String, PathBuf> {
    let folder = host.config_folder().map(|folder| folder.join("profiles"));
    let files = folder.iter().filter_map(|folder| folder.read_dir().ok()).flatten().flatten();
    files
        .filter_map(|file| {
            Some((file.file_name().to_str()?.strip_suffix(".toml")?.to_owned(), file.path()))
        })
        .collect()
}

fn users_own(entry: &Sourced<String>, layers: &Layers, host: &Host) -> Result<Definition> {
    let own = own_files(host);
    let Some(path) = own.get(&entry.value) else {
        let tables = layers.table_names();
        if tables.contains(&entry.value) {
            let error = entry.error(
                &format!("`profiles` cannot name the table [profile.{}]", entry.value),
                host,
            );
            return Err(error.hint("choose it with --profile or FENCED_PROFILE"));
        }
        let others = own.keys().chain(&tables).map(|name| &**name);
        let known: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).chain(others).collect();
        let unknown = format!("unknown profile `{}`", crate::text::shorten(&entry.value, 60));
        return Err(entry.error(&unknown, host).hint(nearest(&entry.value, &known)));
    };
    let text = saved::read(path)?.unwrap_or_default();
    toml::from_str(&text).map_err(|error| {
        let before = text.get(..error.span().unwrap_or_default().start).unwrap_or_default();
        Error::new(format!(
            "{}:{}: {}",
            path.display(),
            before.split('\n').count(),
            error.message()
        ))
    })
}
