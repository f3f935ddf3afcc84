//! Settles what is hidden, and the exceptions that files and flags list.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::host::Traced;
use super::layers::{Layer, Layers, Rank};
use super::path_set::PathSet;
use super::trust::{Trust, Widening};
use super::{Host, Profile, Project, needed_reads, profiles, secrets};
use crate::error::{Error, Result};
use crate::rules::paths::{is_below, is_within};
use crate::rules::{Action, Grant, GrantKind, Hidden, HiddenKind, Protection, Source, Sourced};

/// An entry as it was asked for, resolved.
#[derive(Clone)]
pub(super) struct Listed<'a> {
    pub path: PathBuf,
    pub source: Source,
    links: Vec<PathBuf>,
    /// Who asked, directly or by naming a profile.
    layer: Option<&'a Layer>,
}

#[derive(Default)]
pub(super) struct Hiding {
    pub hidden: Vec<Hidden>,
    pub readable: Vec<Sourced<PathBuf>>,
    pub protections: Vec<Protection>,
}

/// Any file may hide, since that only tightens.
pub(super) fn collect<'a>(
    layers: &'a Layers,
    profiles: &[Profile],
    (project, host): (&Project, &Host),
    notes: &mut Vec<String>,
) -> Result<Vec<Listed<'a>>> {
    let entry = |path: PathBuf, source, layer| {
        let Traced { path, links } =
            host.trace(&path).unwrap_or(Traced { path, links: Vec::new() });
        Listed { path, source, links, layer }
    };
    let mut listed = Vec::new();
    for layer in &layers.0 {
        for asked in &layer.settings.hide {
            let path = layer.locate_restriction(asked, project, host)?;
            asked.refuse_pattern("hide", &path, host)?;
            if asked.source == Source::Flag && !path.exists() {
                notes.push(format!("warning: --hide {} does not exist", host.show(&path)));
            }
            listed.push(entry(path, asked.source.clone(), Some(layer)));
        }
    }
    for profile in profiles {
        let places = profile.tools.iter().flat_map(|tool| &tool.hide);
        // Each hidden path has a price for what lies beside it, so absent ones are left out.
        let mut paths: Vec<_> = places
            .filter_map(|place| Some(place.locate(host)?.0))
            .filter(|path| path.exists())
            .collect();
        if profile.hides_project_secrets {
            paths.extend(secrets::in_project(project, host, notes));
        }
        let names_it =
            |layer: &&Layer| layer.settings.profiles.iter().any(|name| name.value == profile.name);
        for path in paths {
            let found = entry(path, Source::Profile(profile.name.clone()), None);
            let before = listed.len();
            listed.extend(
                layers
                    .0
                    .iter()
                    .filter(names_it)
                    .map(|layer| Listed { layer: Some(layer), ..found.clone() }),
            );
            listed.extend((listed.len() == before).then_some(found));
        }
    }
    // Undo keeps copies of other projects' files, and refused lines can hold secrets too.
    let is_private = profiles.iter().any(|profile| profile.is_private);
    if let Some(state) =
        host.state_folder().filter(|at| !listed.is_empty() || is_private && at.exists())
    {
        listed.extend(["undo", "passes"].map(|name| entry(state.join(name), Source::Own, None)));
    }
    Ok(listed)
}

pub(super) fn settle(
    mut listed: Vec<Listed>,
    (layers, profiles): (&Layers, &[Profile]),
    grants: &mut Vec<Grant>,
    (project, host): (&Project, &Host),
    trust: &mut Trust,
    notes: &mut Vec<String>,
) -> Result<Hiding> {
    let is_around = |path: &Path| is_below(&project.root, path) || host.covers_home(path);
    let around: Vec<_> = listed.iter().filter(|entry| is_around(&entry.path)).cloned().collect();
    if !around.is_empty() {
        add_credentials(&mut listed, &around, grants, host);
        // A shell that cannot read its history would replace it.
        let histories: Vec<_> = profiles
            .iter()
            .flat_map(|at| &at.tools)
            .flat_map(|tool| &tool.histories)
            .filter_map(|place| host.resolve(&place.locate(host)?.0).ok())
            .collect();
        grants.retain(|grant| {
            !histories.contains(&grant.path)
                || around.iter().all(|at| !is_within(&grant.path, &at.path))
        });
    }
    let mut readable = listed_readable(&listed, layers, grants, (project, host), trust, notes)?;
    let opened: HashSet<_> = readable.iter().map(|entry| entry.value.clone()).collect();
    let mut seen = HashSet::new();
    let mut hiding = Hiding::default();
    for entry in listed.into_iter().filter(|entry| !opened.contains(&entry.path)) {
        // A link on the way could be pointed elsewhere for the next run.
        let links = entry.links.iter().filter(|link| grants.iter().any(|grant| grant.holds(link)));
        hiding.protections.extend(links.map(|link| Protection::new(link.clone(), Source::Own)));
        if seen.insert(entry.path.clone()) {
            let kind = if is_around(&entry.path) { HiddenKind::Around } else { HiddenKind::Apart };
            hiding.hidden.push(Hidden { path: entry.path, kind, source: entry.source });
        }
    }
    reconcile(&mut hiding.hidden, grants, profiles, (project, host), notes)?;
    let inside = hiding.hidden.iter().filter(|hidden| hidden.is_inside());
    hiding.protections.extend(inside.map(|hidden| Protection {
        is_mandatory: true,
        ..Protection::new(hidden.path.clone(), hidden.source.clone())
    }));
    if !around.is_empty() {
        readable.extend(needed_reads::collect(
            &hiding.hidden,
            grants,
            profiles,
            (project, host),
            notes,
        ));
    }
    let mut seen = HashSet::new();
    readable.retain(|entry| seen.insert(entry.value.clone()));
    Ok(Hiding { readable, ..hiding })
}

/// Within a hidden home they get entries of their own, so that no wider exception opens them.
fn add_credentials<'a>(
    listed: &mut Vec<Listed<'a>>,
    around: &[Listed<'a>],
    grants: &[Grant],
    host: &Host,
) {
    // An agent keeps its own login, and so does a tool whose store is granted by name.
    let is_granted = |store: &Path| {
        grants.iter().any(|grant| {
            is_within(&grant.path, store)
                || matches!(grant.source, Source::State(_)) && is_within(store, &grant.path)
        })
    };
    for store in
        profiles::credentials(host).into_iter().filter(|store| store.exists() && !is_granted(store))
    {
        let holders = around.iter().filter(|holder| is_below(&store, &holder.path));
        listed.extend(holders.map(|holder| Listed {
            path: store.clone(),
            links: Vec::new(),
            ..holder.clone()
        }));
    }
}

/// A project's file makes exceptions freely only to what it alone hides.
fn listed_readable(
    listed: &[Listed],
    layers: &Layers,
    grants: &[Grant],
    (project, host): (&Project, &Host),
    trust: &mut Trust,
    notes: &mut Vec<String>,
) -> Result<Vec<Sourced<PathBuf>>> {
    let mut readable = Vec::new();
    for layer in &layers.0 {
        for entry in &layer.settings.readable {
            let named = layer.locate_restriction(entry, project, host)?;
            entry.refuse_pattern("readable", &named, host)?;
            let Ok(Traced { path, links }) = host.trace(&named) else { continue };
            let holders: Vec<_> =
                listed.iter().filter(|hidden| is_within(&path, &hidden.path)).collect();
            let is_systems =
                |hidden: &&Listed| hidden.layer.is_some_and(|at| at.rank == Rank::System);
            let refusal = if holders.is_empty() {
                continue;
            } else if holders.iter().any(|hidden| hidden.source == Source::Own) {
                Some("it is fenced's own store")
            } else if layer.rank != Rank::System && holders.iter().any(is_systems) {
                Some("the system's policy hides it")
            } else if links.iter().any(|link| grants.iter().any(|grant| grant.holds(link))) {
                Some("it is reached through a link that a fenced command can change")
            } else {
                (entry.source == Source::Flag && !path.exists()).then_some("it does not exist")
            };
            if let Some(why) = refusal {
                notes.push(format!(
                    "skipped readable {} ({}): {why}",
                    host.show(&named),
                    host.describe(&entry.source)
                ));
                continue;
            }
            let mut earlier = layers
                .0
                .iter()
                .filter(|held| held.file == layer.file)
                .filter_map(|held| held.settings.earlier_readable.as_ref());
            let is_own =
                holders.iter().all(|hidden| hidden.layer.is_some_and(|at| std::ptr::eq(at, layer)))
                    && earlier.all(|list| list.contains(&entry.value));
            let applies = match layer.rank {
                Rank::Above => is_own,
                Rank::Project => is_own || trust.admits(Widening::Readable(path.clone())),
                _ => true,
            };
            readable.extend(applies.then(|| Sourced { value: path, source: entry.source.clone() }));
        }
    }
    Ok(readable)
}

/// Marks what lies in a grant. No grant can lie in a hidden path, unless that is around the root.
fn reconcile(
    hidden: &mut [Hidden],
    grants: &mut Vec<Grant>,
    profiles: &[Profile],
    (project, host): (&Project, &Host),
    notes: &mut Vec<String>,
) -> Result<()> {
    let place =
        |grant: &Grant| format!("{} ({})", host.show(&grant.path), host.describe(&grant.source));
    let was_asked_for = |grant: &Grant| {
        let mut named = profiles.iter().filter(|profile| profile.source != Source::Default);
        named.any(|profile| grant.source == Source::Profile(profile.name.clone()))
    };
    let granted: Vec<_> =
        grants.iter().filter(|_| !hidden.is_empty()).map(|at| at.path.clone()).collect();
    let granted: PathSet = granted.iter().map(|path| &**path).collect();
    for entry in hidden.iter_mut().filter(|entry| granted.overlaps(&entry.path)) {
        let (by, shown) = (host.describe(&entry.source), host.show(&entry.path));
        let error = |why: String| Error::new(format!("{by}: cannot hide {shown}: {why}"));
        if entry.path.parent().is_none() || entry.path == project.root {
            let hint = "hide something in the root, or a folder around it such as `~`";
            return Err(error("the command needs it".to_owned()).hint(hint));
        }
        if entry.kind == HiddenKind::Apart {
            // A cache gives way.
            let gives_way = |grant: &mut Grant| {
                matches!(grant.source, Source::Profile(_) | Source::Inherited)
                    && is_within(&grant.path, &entry.path)
            };
            let dropped = grants.extract_if(.., gives_way).filter(was_asked_for);
            notes.extend(dropped.map(|grant| format!("skipped {}: it is hidden", place(&grant))));
            if let Some(grant) = grants.iter().find(|grant| is_within(&grant.path, &entry.path)) {
                let hint = if grant.source.is_users() {
                    "drop that grant"
                } else {
                    "hide something narrower"
                };
                return Err(error(format!("the command needs {}", place(grant))).hint(hint));
            }
        }
        let holds_it = |grant: &&Grant| {
            grant.reaches(Action::Write, &entry.path)
                && !grant.excepts(&entry.path)
                && grant.kind != GrantKind::Processes
        };
        match grants.iter().find(holds_it) {
            Some(grant) if entry.kind == HiddenKind::Around => {
                return Err(error(format!("it lies in {}, which is writable", place(grant)))
                    .hint("narrow that grant"));
            }
            Some(_) => entry.kind = HiddenKind::Inside,
            None => {}
        }
    }
    Ok(())
}
