//! Settles what is hidden, and the exceptions that files and flags list.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use super::admission::{Admission, Consequence, Rank};
use super::host::Traced;
use super::layers::{Layer, Layers};
use super::path_set::PathSet;
use super::tool_settings;
use super::widening::Widening;
use super::{Host, Profile, Project, profiles, secrets, toolchain_paths};
use crate::error::{Error, Result};
use crate::rules::paths::{is_below, is_within};
use crate::rules::{
    Action, Extent, Grant, GrantKind, Hidden, HiddenKind, Pattern, Protection, Source, Sourced,
};

/// An entry as it was asked for, resolved.
#[derive(Clone)]
pub(super) struct Listed<'a> {
    /// For a pattern, its base.
    pub path: PathBuf,
    pub pattern: Option<Pattern>,
    pub source: Source,
    links: Vec<PathBuf>,
    /// Who asked, directly or by naming a profile.
    layer: Option<&'a Layer>,
}

#[derive(Default)]
pub(super) struct Hiding {
    pub hidden: Vec<Hidden>,
    pub readable: Vec<Sourced<PathBuf>>,
    pub readable_patterns: Vec<Sourced<Pattern>>,
    pub protections: Vec<Protection>,
}

impl Listed<'_> {
    fn covers(&self, path: &Path) -> bool {
        match &self.pattern {
            Some(pattern) => pattern.match_in(path, || path.is_dir()).is_some(),
            None => is_within(path, &self.path),
        }
    }
}

/// Any file may hide, since that only tightens.
pub(super) fn collect<'a>(
    (layers, empty): (&'a Layers, &[Sourced<Pattern>]),
    profiles: &[Profile],
    (project, host): (&Project, &Host),
    admission: &mut Admission,
    notes: &mut Vec<String>,
    found_secrets: &mut Vec<PathBuf>,
) -> Result<Vec<Listed<'a>>> {
    let entry = |path: PathBuf, source, layer| {
        let Traced { path, links } =
            host.trace(&path).unwrap_or(Traced { path, links: Vec::new() });
        Listed { path, pattern: None, source, links, layer }
    };
    let mut listed = Vec::new();
    for layer in &layers.0 {
        // What is to read as empty is hidden too.
        let is_admitted =
            |asked: &&Sourced<PathBuf>| empty.iter().any(|at| at.source == asked.source);
        for asked in
            layer.settings.hide.iter().chain(layer.settings.empty.iter().filter(is_admitted))
        {
            let Some(path) = layer.locate_in_project(asked, &project.root, host)? else {
                admission.admits(layer.rank, "hide", asked, Consequence::Empty);
                continue;
            };
            if let Some((pattern, links)) = layer.pattern(asked, &path, host)? {
                // A file can really have a wildcard in its name.
                if path.symlink_metadata().is_ok() {
                    listed.push(entry(path, asked.source.clone(), Some(layer)));
                }
                let (path, source) = (pattern.base.clone(), asked.source.clone());
                listed.push(Listed {
                    path,
                    pattern: Some(pattern),
                    source,
                    links,
                    layer: Some(layer),
                });
                continue;
            }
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
        if profile.is_private {
            paths.extend(tool_settings::with_tokens(profiles, project, host));
        }
        if profile.hides_project_secrets {
            let tools = profiles.iter().flat_map(|profile| &profile.tools);
            let settings: Vec<_> =
                tools.flat_map(|tool| &tool.project_settings).map(|name| &**name).collect();
            found_secrets.extend(secrets::in_project(project, &settings, host, notes));
            paths.extend(found_secrets.iter().cloned());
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
    // Undo keeps copies of other projects' files, and refused lines and events can hold secrets too.
    let is_private = profiles.iter().any(|profile| profile.is_private);
    if let Some(state) =
        host.state_folder().filter(|at| !listed.is_empty() || is_private && at.exists())
    {
        listed.extend(
            ["undo", "passes", super::event_log::FOLDER]
                .map(|name| entry(state.join(name), Source::Own, None)),
        );
    }
    Ok(listed)
}

pub(super) fn settle(
    mut listed: Vec<Listed>,
    (layers, profiles): (&Layers, &[Profile]),
    grants: &mut Vec<Grant>,
    (project, host): (&Project, &Host),
    admission: &mut Admission,
    notes: &mut Vec<String>,
) -> Result<Hiding> {
    let is_around = |path: &Path| is_below(&project.root, path) || host.covers_home(path);
    let around: Vec<_> = listed
        .iter()
        .filter(|entry| entry.pattern.is_none() && is_around(&entry.path))
        .cloned()
        .collect();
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
    let mut hiding = Hiding::default();
    for layer in &layers.0 {
        for entry in &layer.settings.readable {
            let exception = Exception { layer, entry, listed: &listed, layers, grants, host };
            exception.add_to(&mut hiding, &project.root, admission)?;
        }
    }
    let opened: HashSet<_> = hiding.readable.iter().map(|entry| entry.value.clone()).collect();
    let (mut seen, mut by_pattern) = (HashSet::new(), Vec::new());
    for Listed { path, pattern, source, links, .. } in listed {
        if pattern.is_none() && opened.contains(&path) {
            continue;
        }
        // A link on the way could be pointed elsewhere for the next run.
        let links = links.into_iter().filter(|link| grants.iter().any(|grant| grant.holds(link)));
        hiding.protections.extend(links.map(|link| Protection::new(link, Source::Own)));
        if pattern.is_some() {
            by_pattern.push(Hidden { path, pattern, kind: HiddenKind::Inside, source });
        } else if seen.insert(path.clone()) {
            let kind = if is_around(&path) { HiddenKind::Around } else { HiddenKind::Apart };
            hiding.hidden.push(Hidden { path, pattern: None, kind, source });
        }
    }
    reconcile(&mut hiding.hidden, grants, profiles, (project, host), notes)?;
    if !around.is_empty() {
        let needed =
            toolchain_paths::collect(&hiding.hidden, grants, profiles, (project, host), notes);
        hiding.readable.extend(needed);
    }
    hiding.hidden.append(&mut by_pattern);
    for hidden in hiding.hidden.iter().filter(|hidden| hidden.is_inside()) {
        hiding.protections.push(Protection {
            is_mandatory: true,
            extent: hidden.pattern.clone().map_or(Extent::Everything, Extent::Matching),
            ..Protection::new(hidden.path.clone(), hidden.source.clone())
        });
    }
    let mut seen = HashSet::new();
    hiding.readable.retain(|entry| seen.insert(entry.value.clone()));
    Ok(hiding)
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

/// One entry under `readable`.
struct Exception<'a> {
    layer: &'a Layer,
    entry: &'a Sourced<PathBuf>,
    listed: &'a [Listed<'a>],
    layers: &'a Layers,
    grants: &'a [Grant],
    host: &'a Host,
}

impl Exception<'_> {
    fn add_to(&self, hiding: &mut Hiding, root: &Path, admission: &mut Admission) -> Result<()> {
        let Self { layer, entry, host, .. } = *self;
        let mut admits = |consequence| admission.admits(layer.rank, "readable", entry, consequence);
        let Some(named) = layer.locate_in_project(entry, root, host)? else {
            admits(Consequence::Empty);
            return Ok(());
        };
        let source = entry.source.clone();
        if named.symlink_metadata().is_err()
            && let Some((pattern, links)) = layer.pattern(entry, &named, host)?
        {
            let holders = self.holders_of_pattern(&pattern)?;
            if admits(self.consequence(&holders, &pattern.as_path(), &links)) && !holders.is_empty()
            {
                hiding.readable_patterns.push(Sourced { value: pattern, source });
            }
            return Ok(());
        }
        let Ok(Traced { path, links }) = host.trace(&named) else {
            admits(Consequence::Unusable("it cannot be reached".to_owned()));
            return Ok(());
        };
        let holders: Vec<_> = self.listed.iter().filter(|hidden| hidden.covers(&path)).collect();
        let consequence = match self.consequence(&holders, &path, &links) {
            unusable @ Consequence::Unusable(_) => unusable,
            _ if !holders.is_empty() && source == Source::Flag && !path.exists() => {
                Consequence::Unusable("it does not exist".to_owned())
            }
            consequence => consequence,
        };
        if admits(consequence) && !holders.is_empty() {
            hiding.readable.push(Sourced { value: path, source });
        }
        Ok(())
    }

    /// The entries that a pattern could open. The kernel hides the others, and knows no patterns.
    fn holders_of_pattern(&self, pattern: &Pattern) -> Result<Vec<&Listed<'_>>> {
        let is_writable = |path: &Path| {
            self.grants.iter().any(|at| at.path == path || at.holds(path) && !at.excepts(path))
        };
        let overlapping = self.listed.iter().filter(|hidden| pattern.overlaps(&hidden.path));
        let (holders, by_kernel): (Vec<_>, Vec<_>) =
            overlapping.partition(|hidden| hidden.pattern.is_some() || is_writable(&hidden.path));
        if let Some(hidden) = by_kernel.first()
            && !is_writable(&pattern.base)
        {
            let what = format!(
                "`readable` cannot have a pattern for {}, which the kernel hides",
                self.host.show(&hidden.path)
            );
            return Err(self.entry.error(&what, self.host).hint("list each file, or their folder"));
        }
        Ok(holders)
    }

    /// A project's file makes exceptions freely only to what it alone hides.
    fn consequence(&self, holders: &[&Listed], path: &Path, links: &[PathBuf]) -> Consequence {
        let unusable = |why: &str| Consequence::Unusable(why.to_owned());
        let is_systems = |hidden: &&Listed| hidden.layer.is_some_and(|at| at.rank == Rank::System);
        let is_own_layer = |other: &Layer| std::ptr::eq(other, self.layer);
        let same_file = self.layers.0.iter().filter(|held| held.file == self.layer.file);
        let mut earlier = same_file.filter_map(|held| held.settings.earlier_readable.as_ref());
        if holders.is_empty() {
            Consequence::Harmless
        } else if holders.iter().any(|hidden| hidden.source == Source::Own) {
            unusable("it is fenced's own store")
        } else if self.layer.rank != Rank::System && holders.iter().any(is_systems) {
            unusable("the system's policy hides it")
        } else if links.iter().any(|link| self.grants.iter().any(|grant| grant.holds(link))) {
            unusable("it is reached through a link that a fenced command can change")
        } else if holders.iter().all(|hidden| hidden.layer.is_some_and(is_own_layer))
            && earlier.all(|list| list.contains(&self.entry.value))
        {
            Consequence::Harmless
        } else {
            Consequence::Widens(Widening::Readable(path.to_owned()))
        }
    }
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
    if hidden.is_empty() {
        return Ok(());
    }
    let granted: Vec<_> = grants.iter().map(|at| at.path.clone()).collect();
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

/// The entries under `empty`. They keep a block off the card, so a project's file needs approval.
pub(super) fn read_as_empty(
    layers: &Layers,
    root: &Path,
    host: &Host,
    admission: &mut Admission,
) -> Result<Vec<Sourced<Pattern>>> {
    let mut patterns = Vec::new();
    for (layer, entry) in layers.granting("empty", |at| &at.empty, admission) {
        let Some(path) = layer.locate_in_project(entry, root, host)? else {
            admission.admits(layer.rank, "empty", entry, Consequence::Empty);
            continue;
        };
        let consequence = if cfg!(target_os = "macos") {
            Consequence::Unusable("it needs a supervisor, and macOS has none".to_owned())
        } else {
            Consequence::Widens(Widening::Setting("empty".into(), crate::text::quote(&entry.value)))
        };
        let pattern = layer.pattern(entry, &path, host)?.map(|(pattern, _)| pattern);
        if admission.admits(layer.rank, "empty", entry, consequence) {
            let pattern = pattern.or_else(|| Pattern::for_path(&host.resolve(&path).ok()?));
            patterns.extend(pattern.map(|value| Sourced { value, source: entry.source.clone() }));
        }
    }
    Ok(patterns)
}

/// The kernel opens a program itself, after the supervisor has judged the path.
pub(super) fn warning_of_programs(hidden: &[Hidden], host: &Host) -> Option<String> {
    let is_program = |hidden: &&Hidden| {
        let mut magic = [0; 4];
        let file = crate::sys::fs::open_file(&hidden.path, nix::fcntl::OFlag::O_RDONLY);
        file.and_then(|mut file| std::io::Read::read_exact(&mut file, &mut magic)).is_ok()
            && magic == *b"\x7fELF"
    };
    let program = hidden.iter().filter(|hidden| hidden.is_inside()).find(is_program)?;
    let path = host.show(&program.path);
    Some(format!(
        "warning: {path} is a program in a writable folder, so hostile code could still start it"
    ))
}
