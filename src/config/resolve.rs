//! Builds the `Policy` for one run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use super::held::Restrictions;
use super::hidden::Hiding;
use super::layers::{Key, Layers, Rank};
use super::profiles::Needs;
use super::trust::Trust;
use super::writable::Writable;
use super::{
    Approval, Approvals, GuardSettings, Host, Leftovers, Policy, Profile, Project, Request,
    RunSettings, UndoSettings, advisable, devices, git, hidden, key_of, name_of, needed_reads,
    network, profiles, protected, secrets, sockets, temp,
};
use crate::error::{Context, Error, Result};
use crate::rules::paths::is_within;
use crate::rules::{Grant, GrantKind, Hidden, Rules, Source, Sourced};
use crate::sys::fs::{self, Dir};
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
        let layers = Layers::read(request, &project, &host, is_exposed, &mut notes)?;
        let [approvals, global] = [Some(&project), None].map(|whose| {
            Approvals::read(whose, &host).unwrap_or_else(|error| {
                notes.push(format!("warning: {}", error.message));
                Approvals::none(whose)
            })
        });
        let mut trust = Trust::new(approvals, request.trust);

        let key = Key("temp", |settings| &settings.temp, name_of);
        let temp = layers.settle(key, default(), &mut trust, &mut notes);
        let key = Key("leftovers", |settings| &settings.leftovers, name_of);
        let mut leftovers = layers.settle(key, default(), &mut trust, &mut notes);
        if request.is_shell && leftovers.source == Source::Default {
            leftovers.value = Leftovers::Keep;
        }
        let key = Key("on_block", |settings| &settings.on_block, name_of);
        let on_block = layers.settle(key, default(), &mut trust, &mut notes);
        let profiles = profiles::select(&layers, command, &host, &mut trust, &mut notes)?;

        let place = (&project, &host);
        let listed = hidden::collect(&layers, &profiles, place, &mut notes)?;
        let private = profiles.iter().find(|profile| profile.is_private);
        let temp = temp::forced(temp, private, &listed, &project.root, &host);

        let mut writable = Writable::new(&project, &host);
        for layer in layers.granting() {
            for entry in &layer.settings.writable {
                writable.add_listed(layer, entry, &mut trust)?;
            }
        }
        trust
            .approvals
            .allowed
            .iter()
            .chain(&global.allowed)
            .for_each(|path| writable.add_allowed(path));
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
        let Hiding { hidden, readable, protections: of_hidden } = hidden::settle(
            listed,
            (&layers, &profiles),
            &mut grants,
            place,
            &mut trust,
            &mut notes,
        )?;
        let (network_mode, mut network) =
            network::settle(&layers, &profiles, place, &mut trust, &mut notes)?;
        let sockets = sockets::collect(
            &layers,
            &profiles,
            (&grants, network.is_none()),
            &host,
            &mut trust,
            &mut notes,
        )?;
        let dropped = secrets::dropped_variables(
            &layers,
            private.map(|at| Source::Profile(at.name.clone())),
            &host,
            &mut trust,
        )?;
        let mut variables = writable.variables;
        variables.extend(needed_reads::carried(&hidden, &readable, &profiles, &host));
        // zsh has a variable of its own for this.
        let in_temp =
            |folder: &PathBuf| [("TMPDIR", folder.clone()), ("TMPPREFIX", folder.join("zsh"))];
        let tmpdir =
            own_temp.iter().flat_map(in_temp).map(|(name, path)| (name.to_owned(), path.into()));
        variables.extend(tmpdir.map(|value| Sourced { value, source: temp.source.clone() }));
        notes.extend(writable.notes);

        let mut protections =
            protected::collect(&layers, &profiles, &grants, &project, &host, &mut trust)?;
        protections.extend(of_hidden);
        notes.extend(project.git_config(&host).unusable.as_ref().map(|file| {
            format!(
                "warning: cannot read {}, so hooks that it names are not protected",
                host.show(file)
            )
        }));
        let undo =
            UndoSettings::settle(&layers, &profiles, &grants, place, &mut trust, &mut notes)?;
        let learns_hosts = network.as_ref().is_some_and(|network| !network.is_off);
        let learning = request
            .learn
            .then(|| learning_place(&layers, &hidden, private, learns_hosts, &host))
            .transpose()?
            .flatten();
        network.iter_mut().for_each(|network| network.is_learning = request.learn && learns_hosts);
        let rules = Rules {
            learning,
            network,
            makeable: if cfg!(target_os = "linux") {
                advisable::makeable(&host)
            } else {
                Vec::new()
            },
            root: project.root.clone(),
            home: host.home.clone(),
            grants,
            protections,
            sockets,
            probes: needed_reads::probes(&hidden, &profiles, &host),
            hidden,
            readable,
            withholds_variables: private.is_some(),
            services: profiles::services(&profiles)?,
            own_temp,
            // A process's name holds 15 bytes.
            peer_name: request.is_shell.then(|| format!("fenced:{}", &key_of(&project.root)[8..])),
            optional_writes: vec![git::protections::OPTIONAL_WRITE],
            programs: vec![&git::protections::GIT],
        };
        let forbids_best_effort = layers
            .0
            .iter()
            .find_map(|layer| Some(layer.settings.best_effort.as_ref()?.source.clone()));
        let mut policy = Self {
            rules: Arc::new(rules),
            run: RunSettings {
                variables,
                dropped,
                temp,
                leftovers,
                on_block,
                network: network_mode,
                forbids_best_effort,
                is_interactive: profiles::is_interactive_shell(command),
                made: Vec::new(),
            },
            guard: GuardSettings::settle(&layers, &host)?,
            approval: approval(&layers, project.top(), trust),
            host,
            project,
            profiles,
            undo,
            notes,
        };
        policy.notes.extend(policy.approval_note(request));
        Ok(policy)
    }

    /// Makes the caches that this run needs, and its temp folder.
    pub fn create_missing(&mut self) -> Result<()> {
        let rules = Arc::make_mut(&mut self.rules);
        for grant in rules.grants.iter_mut().filter(|grant| grant.is_missing) {
            let missing = grant
                .path
                .ancestors()
                .take_while(|above| !above.exists())
                .filter(|_| grant.source.is_users());
            let missing: Vec<_> = missing.map(Path::to_owned).collect();
            self.run.made.extend(missing.into_iter().rev());
            let made = create(grant);
            (grant.is_missing, grant.is_made_for_run) = (made.is_err(), made.is_ok());
            // A cache that cannot be made is one that the tool could not have made either.
            if grant.source == Source::Temp {
                made.context(format_args!("cannot create {}", grant.path.display()))?;
            }
        }
        rules.grants.retain(|grant| !grant.is_missing);
        // `fenced prune` goes by this time.
        if let Some(Ok(temp)) =
            rules.own_temp.as_ref().map(|at| fs::open_no_links(at, OFlag::O_DIRECTORY))
        {
            let _ = std::fs::File::from(temp).set_modified(std::time::SystemTime::now());
        }
        Ok(())
    }

    fn approval_note(&self, request: &Request) -> Option<String> {
        let first = self.approval.pending.first()?.show(&self.host);
        let more = if self.approval.pending.len() > 1 {
            format!(" and {} more", self.approval.pending.len() - 1)
        } else {
            String::new()
        };
        let flag = |name, value: &Option<PathBuf>| {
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

/// Home, if `--learn` may open it. Where it may not, there can still be hosts to learn.
fn learning_place(
    layers: &Layers,
    hidden: &[Hidden],
    private: Option<&Profile>,
    learns_hosts: bool,
    host: &Host,
) -> Result<Option<PathBuf>> {
    let refusal =
        |why| Error::new(why).hint("run the command without --learn, and follow its card");
    if let Some(key) = layers.0.iter().find_map(|layer| layer.settings.learn.as_ref()) {
        return Err(refusal(format!("{} forbids --learn", host.describe(&key.source))));
    }
    let why = match (private, hidden.first()) {
        (Some(profile), _) => {
            format!("--learn would open what the {} profile closes", profile.name)
        }
        _ if cfg!(target_os = "macos") => {
            "--learn needs a supervisor, and macOS has none".to_owned()
        }
        (_, Some(entry)) => format!(
            "--learn would open home, so it cannot go with `hide` ({})",
            host.describe(&entry.source)
        ),
        _ if host.home.is_none() => "--learn needs a home folder, and HOME is not set".to_owned(),
        _ => return Ok(host.home.clone()),
    };
    if learns_hosts { Ok(None) } else { Err(refusal(why)) }
}

fn default<T: Default>() -> Sourced<T> {
    Sourced { value: T::default(), source: Source::Default }
}

fn approval(layers: &Layers, top: &Path, trust: Trust) -> Approval {
    let of_rank =
        |ranks: [Rank; 2]| layers.0.iter().filter(move |layer| ranks.contains(&layer.rank));
    // A file above the checkout is read only in part, and no command here can write it.
    let restrictions = of_rank([Rank::Above, Rank::Project])
        .filter_map(|layer| Some((layer.file.clone()?, Restrictions::of(&layer.settings))))
        .filter(|(file, restrictions)| {
            !restrictions.is_empty()
                && (is_within(file, top) || !is_within(top, file.parent().unwrap_or(file)))
        });
    Approval {
        file: of_rank([Rank::Project, Rank::Explicit]).find_map(|layer| layer.file.clone()),
        asked: trust.asked,
        pending: trust.pending,
        restrictions: restrictions.collect(),
    }
}

/// The path was resolved a moment ago, so a link in it now is a swap.
fn create(grant: &Grant) -> std::io::Result<()> {
    let file =
        grant.path.parent().zip(grant.path.file_name()).filter(|_| grant.kind != GrantKind::Tree);
    let Some((folder, name)) = file else { return Dir::create(&grant.path, 0o700).map(drop) };
    let flags = OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    nix::fcntl::openat(Dir::create(folder, 0o700)?, name, flags, Mode::from_bits_truncate(0o666))?;
    Ok(())
}
