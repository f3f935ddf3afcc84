//! Builds the `Policy` for one run.

use std::ffi::OsString;
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use super::layers::{Layers, Rank};
use super::paths::is_within;
use super::profiles::Needs;
use super::trust::Trust;
use super::writable::Writable;
use super::{Action, Approvals, Grant, Host, Policy, Project, Reach, Request, Source, Sourced};
use super::{Guard, Leftovers, Undo, devices, hidden, profiles, protected, sockets, temp};
use crate::error::{Context, Result};
use crate::text;

impl Policy {
    /// Changes nothing on disk.
    pub fn resolve(request: &Request, command: &[OsString], host: Host) -> Result<Self> {
        let project = Project::find(request.root.as_deref(), &host)?;
        let mut notes = Vec::new();
        if project.is_home(&host) {
            notes
                .push("warning: the root is your home folder, so all of it is writable".to_owned());
        }
        let shared_temp = temp::shared(&project, &host, &mut notes);
        let is_open = |path: &Path| {
            is_within(path, project.top()) || shared_temp.iter().any(|(temp, _)| temp.holds(path))
        };
        let is_exposed = |file: &Path| {
            host.trace(file)
                .map_or(true, |to| to.links.iter().chain([&to.path]).any(|p| is_open(p)))
        };
        let layers = Layers::read(request, &project, &host, is_exposed)?;
        let approvals = Approvals::read(&project, &host).unwrap_or_else(|error| {
            notes.push(format!("warning: {}", error.message));
            Approvals::none(&project)
        });
        let mut trust =
            Trust { approvals, admits_all: request.trust, asked: Vec::new(), pending: Vec::new() };

        let temp = layers.settle("temp", |settings| &settings.temp, &mut trust, &mut notes);
        let mut leftovers =
            layers.settle("leftovers", |settings| &settings.leftovers, &mut trust, &mut notes);
        if request.is_shell && leftovers.source == Source::Default {
            leftovers.value = Leftovers::Keep;
        }
        let on_block =
            layers.settle("on_block", |settings| &settings.on_block, &mut trust, &mut notes);
        let profiles = profiles::select(&layers, command, &host, &mut trust, &mut notes)?;

        let hidden = hidden::collect(&layers, &profiles, &project, &host)?;
        let private = profiles.iter().find(|profile| profile.is_private);
        let temp = temp::forced(temp, private, &hidden, &host);

        let mut writable = Writable::new(&project, &host);
        for layer in layers.granting() {
            for entry in &layer.settings.writable {
                writable.add_listed(layer, entry, &mut trust)?;
            }
        }
        trust.approvals.allowed.iter().for_each(|path| writable.add_allowed(path));
        let own_temp = temp::add(temp.value, shared_temp, &project, &host, &mut writable)?;
        let here = Some(&*host.working_dir).filter(|folder| is_within(folder, &project.root));
        let needs =
            Needs::of(command, [&*project.root, project.top()].into_iter().chain(here).collect());
        profiles.iter().for_each(|profile| writable.add_profile(profile, &needs));
        if let Some(profile) = private {
            let folder = temp::private_caches(&project, own_temp.as_deref(), &host)?;
            writable.add_private_caches(profile, folder, &needs);
        }
        writable.add_outer_private_caches();
        let mut grants = writable.finish()?;
        grants.extend(devices::grants(&host));
        hidden::reconcile(&hidden, &mut grants, &profiles, &host, &mut notes)?;
        let sockets = sockets::collect(&layers, &profiles, &grants, &host, &mut trust, &mut notes)?;
        let dropped = if private.is_some() { hidden::secret_variables(&host) } else { Vec::new() };
        let mut variables = writable.variables;
        let tmpdir = own_temp.clone().map(|folder| ("TMPDIR".to_owned(), folder.into()));
        variables.extend(tmpdir.map(|value| Sourced { value, source: temp.source.clone() }));
        notes.extend(writable.notes);

        let mut protections =
            protected::collect(&layers, &profiles, &grants, &project, &host, &mut trust)?;
        // What no grant reaches is read-only already.
        protections.retain(|protection| {
            let touches = |grant: &Grant| {
                grant.reaches(Action::Write, &protection.path)
                    || is_within(&grant.path, &protection.path)
            };
            grants.iter().any(touches)
        });
        let place = (&*project.root, &host);
        let undo = Undo::settle(&layers, &profiles, &grants, place, &mut trust, &mut notes)?;
        let projects =
            layers.0.iter().filter(|layer| matches!(layer.rank, Rank::Project | Rank::Explicit));
        let mut policy = Self {
            file: projects.filter_map(|layer| layer.file.clone()).next(),
            forbids_best_effort: layers
                .0
                .iter()
                .find_map(|layer| Some(layer.settings.best_effort.as_ref()?.source.clone())),
            guard: Guard::settle(&layers, &host)?,
            is_shell: request.is_shell,
            asked: trust.asked,
            pending: trust.pending,
            host,
            project,
            profiles,
            grants,
            protections,
            sockets,
            hidden,
            resolved_at: std::time::SystemTime::now(),
            dropped,
            variables,
            temp,
            own_temp,
            leftovers,
            on_block,
            undo,
            notes,
        };
        policy.notes.extend(policy.approval_note(request));
        Ok(policy)
    }

    /// Makes the caches that this run needs, and its temp folder.
    pub fn create_missing(&mut self) -> Result<()> {
        for grant in self.grants.iter_mut().filter(|grant| grant.is_missing) {
            let made = create(grant);
            grant.is_missing = made.is_err();
            // A cache that cannot be made is one that the tool could not have made either.
            if grant.source == Source::Temp {
                made.context(format_args!("cannot create {}", grant.path.display()))?;
            }
        }
        self.grants.retain(|grant| !grant.is_missing);
        // `fenced prune` goes by this time.
        if let Some(durable) = self.own_temp.as_ref().and_then(|folder| File::open(folder).ok()) {
            let _ = durable.set_modified(std::time::SystemTime::now());
        }
        Ok(())
    }

    fn approval_note(&self, request: &Request) -> Option<String> {
        let first = self.pending.first()?.show(&self.host);
        let more = if self.pending.len() > 1 {
            format!(" and {} more", self.pending.len() - 1)
        } else {
            String::new()
        };
        let flag = |name, value: &Option<std::path::PathBuf>| {
            value.as_ref().map(|path| format!(" {name} {}", text::quote(path)))
        };
        let flags: String = flag("--root", &request.root)
            .into_iter()
            .chain(flag("--policy", &request.policy))
            .collect();
        Some(format!(
            "running without what the project's policy asks for ({first}{more}); to approve it, run `fenced trust{flags}`"
        ))
    }
}

fn create(grant: &Grant) -> std::io::Result<()> {
    let mut folders = DirBuilder::new();
    folders.recursive(true).mode(0o700);
    if grant.reach == Reach::Tree {
        return folders.create(&grant.path);
    }
    folders.create(grant.path.parent().unwrap_or(&grant.path))?;
    File::options().append(true).create(true).open(&grant.path).map(drop)
}
