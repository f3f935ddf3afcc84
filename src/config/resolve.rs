//! Builds the `Policy` for one run.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use nix::fcntl::OFlag;
use nix::sys::stat::Mode;

use super::admission::{Admission, Authority, Rank};
use super::held::Restrictions;
use super::hidden::Hiding;
use super::layers::{Layer, Layers};
use super::noise::Noise;
use super::precedence::{Key, default};
use super::profiles::Needs;
use super::tool_settings::ToolSettings;
use super::trusted_ref::TrustedRef;
use super::variables;
use super::writable::Writable;
use super::{
    Approvals, GuardSettings, Host, Leftovers, OnBlock, Policy, Profile, Project, ProjectFiles,
    Request, RunKeys, RunSettings, TempMode, UndoSettings, audit, devices, git, github, hidden,
    key_of, limits, network, profiles, protected, secrets, sockets, temp, toolchain_paths,
};
use crate::error::{Context, Error, Result};
use crate::rules::HiddenKind;
use crate::rules::paths::is_within;
use crate::rules::{Action, Cap, Grant, GrantKind, Hidden, Rule, Rules, Source, Sourced};
use crate::sys::fs::{self, Dir};
use crate::text;

/// What the fence around this process enforces. One process has one supervisor, so a run inside another
/// fence can only rely on that one's.
pub struct OuterFence {
    pub hides: fn(&Path) -> bool,
}

impl Policy {
    /// Changes nothing on disk.
    pub fn resolve(request: &Request, command: &[OsString], host: Host) -> Result<Self> {
        let nothing = OuterFence { hides: |_| false };
        Self::resolve_inside(&nothing, request, command, host)
    }

    /// The same for a run, whose rules leave out what only the outer fence can enforce, and does.
    pub fn resolve_inside(
        outer: &OuterFence,
        request: &Request,
        command: &[OsString],
        host: Host,
    ) -> Result<Self> {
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
        let (layers, trusted_ref) = Layers::read(request, &project, &host, is_exposed, &mut notes)?;
        let [approvals, global] = [Some(&project), None].map(|whose| {
            Approvals::read(whose, &host).unwrap_or_else(|error| {
                notes.push(format!("warning: {}", error.message));
                Approvals::none(whose)
            })
        });
        let Approvals { approved, allowed, .. } = approvals;
        let trusted_file = trusted_ref.as_ref().map(|trusted| trusted.file.clone());
        let authority = Authority {
            approved,
            approves_all: request.trust,
            trusted_file,
            locks: layers.locks(),
        };
        refuse_ways_around_locks(request, &project, &authority, &host)?;
        let mut admission = Admission::new(layers.entries(), authority);
        layers.admit_restrictions(&mut admission);
        layers.admit_trust_ref(trusted_ref.as_ref(), &mut admission);
        let is_audit = audit::settle(&layers, request, &host, &mut admission)?;

        let keys = RunKeys::settle(&layers, &project.root, &host, &mut admission)?;
        let temp = Key::new("temp", |settings| &settings.temp);
        let temp = temp.settle(&layers, default(TempMode::default()), &mut admission);
        let leftovers = Key::new("leftovers", |settings| &settings.leftovers);
        let mut leftovers =
            leftovers.settle(&layers, default(Leftovers::default()), &mut admission);
        if request.is_shell && leftovers.source == Source::Default {
            leftovers.value = Leftovers::Keep;
        }
        let on_block = Key::new("on_block", |settings| &settings.on_block);
        let on_block = on_block.settle(&layers, default(OnBlock::default()), &mut admission);
        let (limits, caps) = limits::settle(&layers, &mut admission);
        let noise = Noise::settle(&layers, &project.root, &host, &mut admission)?;
        let profiles =
            profiles::select(&layers, (command, is_audit), &host, &mut admission, &mut notes)?;

        let place = (&project, &host);
        let mut found_secrets = Vec::new();
        let empty = hidden::read_as_empty(&layers, &project.root, &host, &mut admission)?;
        let listed = hidden::collect(
            (&layers, &empty),
            &profiles,
            place,
            &mut admission,
            &mut notes,
            &mut found_secrets,
        )?;
        let private = profiles.iter().find(|profile| profile.is_private);
        let mut temp = temp::forced(temp, private, &listed, &project.root, &host, &mut admission);
        if is_audit {
            temp = default(TempMode::Shared);
        }

        let mut writable = Writable::new(&project, &host);
        for (layer, entry) in layers.granting("writable", |at| &at.writable, &mut admission) {
            writable.add_listed(layer, entry, &mut admission)?;
        }
        for path in allowed.iter().chain(&global.allowed) {
            writable.add_allowed(path, &mut admission);
        }
        let own_temp = temp::add(temp.value, shared_temp, &project, &host, &mut writable)?;
        let keeps_leftovers = leftovers.value == Leftovers::Keep;
        // With no supervisor, nothing would keep a background job from the runner's files.
        let runner_temp = if keys.kernel_only && keeps_leftovers {
            None
        } else {
            github::temp_folder(&project, &host)
        };
        runner_temp.iter().for_each(|folder| {
            writable.add(Grant::new(folder.clone(), GrantKind::Tree, Source::Temp), Vec::new())
        });
        let here = Some(&*host.working_dir).filter(|folder| is_within(folder, &project.root));
        let needs =
            Needs::of(command, [&*project.root, project.top()].into_iter().chain(here).collect());
        profiles.iter().for_each(|profile| writable.add_profile(profile, &needs));
        let own_caches = (private.is_some() && !is_audit)
            .then(|| temp::private_caches(&project, own_temp.as_deref(), &host))
            .transpose()?;
        if let Some((profile, folder)) = private.zip(own_caches.clone()) {
            writable.add_private_caches(profile, folder, &needs);
        }
        writable.add_outer_private_caches();
        let mut grants = writable.finish(&mut admission)?;
        grants.extend(devices::grants(&host));
        let Hiding { mut hidden, mut readable, readable_patterns, protections: of_hidden } =
            hidden::settle(
                listed,
                (&layers, &profiles),
                &mut grants,
                place,
                &mut admission,
                &mut notes,
            )?;
        let (network_mode, mut network) =
            network::settle(&layers, &profiles, place, &mut admission)?;
        let sockets = sockets::collect(
            &layers,
            &profiles,
            (&grants, network.is_none()),
            &host,
            &mut admission,
            &mut notes,
        )?;
        let withheld = secrets::withheld_variables(&layers, &profiles, &host, &mut admission);
        let withheld = audit::tolerate(withheld, is_audit, &mut notes)?;
        let withholder = private.map_or(Source::Default, |at| Source::Profile(at.name.clone()));
        let hiding = Rules {
            hidden: hidden.clone(),
            readable: readable.clone(),
            readable_patterns: readable_patterns.clone(),
            ..Rules::default()
        };
        let own_caches = own_caches.and_then(|folder| host.resolve(&folder).ok());
        let tool_settings =
            ToolSettings::settle(&hiding, &profiles, own_caches.as_deref(), &project, &host);
        let tool_settings = audit::tolerate(tool_settings, is_audit, &mut notes)?;
        audit::tolerate(tool_settings.require_addresses(&withheld, &host), is_audit, &mut notes)?;
        let is_in_hidden_home = |file: &Sourced<PathBuf>| {
            hiding.hiding(&file.value).is_some_and(|at| at.kind == HiddenKind::Around)
        };
        readable.extend(tool_settings.certificates.into_iter().filter(is_in_hidden_home));
        notes.extend(hidden::warning_of_programs(&hidden, &host));
        let mut variables = writable.variables;
        variables.extend(tool_settings.variables);
        variables.extend(toolchain_paths::carried(&hidden, &readable, &profiles, &host));
        // zsh has a variable of its own for this.
        let in_temp =
            |folder: &PathBuf| [("TMPDIR", folder.clone()), ("TMPPREFIX", folder.join("zsh"))];
        let tmpdir =
            own_temp.iter().flat_map(in_temp).map(|(name, path)| (name.to_owned(), path.into()));
        variables.extend(tmpdir.map(|value| Sourced { value, source: temp.source.clone() }));
        let own_folders = (own_temp.as_deref(), own_caches.as_deref());
        if !is_audit {
            variables::finish(
                &mut variables,
                (&withheld, &withholder),
                &profiles,
                own_folders,
                &host,
            );
        }
        if network.is_some() {
            variables.extend(variables::for_restricted_network(&profiles, &host));
        }
        let dropped =
            withheld.into_keys().map(|value| Sourced { value, source: withholder.clone() });
        notes.extend(writable.notes);

        let mut protections =
            protected::collect(&layers, &profiles, &grants, &project, &host, &mut admission)?;
        protections.extend(of_hidden);
        protections.extend(
            runner_temp
                .iter()
                .flat_map(|temp| github::protections(temp, command, &grants, &project, &host)),
        );
        notes.extend(project.git_config(&host).unusable.as_ref().map(|file| {
            format!(
                "warning: cannot read {}, so hooks that it names are not protected",
                host.show(file)
            )
        }));
        let mut undo = UndoSettings::settle(&layers, &profiles, &grants, place, &mut admission)?;
        let learns_hosts = network.as_ref().is_some_and(|network| !network.is_off);
        let learning = request
            .learn
            .then(|| learning_place(&layers, &hidden, private, learns_hosts, &host))
            .transpose()?
            .flatten();
        network.iter_mut().for_each(|network| network.is_learning = request.learn && learns_hosts);
        let mut probes = tool_settings.probes;
        probes.retain(|probe| !(outer.hides)(&probe.path) || !probe.is_needed);
        hidden.retain(|hidden| !(hidden.is_inside() && (outer.hides)(&hidden.shown())));
        // The command cannot change these, so a scan must not take the user's edits for the run's.
        undo.left_out.skips.extend(hidden.iter().filter(|at| at.is_inside()).map(Hidden::shown));
        let rules = Rules {
            learning,
            network,
            caps,
            is_audit,
            // What a race has changed is put back at the end of the run, which a background job outlives.
            withstands_races: runner_temp.is_some() && keeps_leftovers,
            makeable: if cfg!(target_os = "linux") {
                super::host::makeable(&host)
            } else {
                Vec::new()
            },
            root: project.root.clone(),
            home: host.home.clone(),
            grants,
            protections,
            sockets,
            probes,
            empty: empty.into_iter().map(|entry| entry.value).collect(),
            hidden,
            readable,
            readable_patterns,
            withholds_variables: private.is_some(),
            services: profiles::services(&profiles)?,
            own_temp,
            // A process's name holds 15 bytes.
            peer_name: request.is_shell.then(|| format!("fenced:{}", &key_of(&project.root)[8..])),
            optional_writes: vec![git::protections::OPTIONAL_WRITE],
            programs: vec![&git::protections::GIT],
        };
        let admitted = admission.finish();
        notes.extend(admitted.notes(&host));
        let mut policy = Self {
            rules: Arc::new(rules),
            run: RunSettings {
                variables,
                dropped: dropped.collect(),
                copies: tool_settings.copies,
                found_secrets,
                temp,
                leftovers,
                on_block,
                network: network_mode,
                limits,
                noise,
                keys,
                is_interactive: profiles::is_interactive_shell(command),
                made: Vec::new(),
            },
            guard: GuardSettings::settle(&layers),
            files: project_files(&layers, trusted_ref, project.top(), request),
            admitted,
            host,
            project,
            profiles,
            undo,
            notes,
        };
        if is_audit {
            policy.leave_the_outcome_alone();
        }
        policy.notes.extend(policy.approval_note());
        if request.run_keys.report.is_none() {
            policy.check_report()?;
        }
        Ok(policy)
    }

    /// Makes the caches that this run needs, and its temp folder.
    pub fn create_missing(&mut self) -> Result<()> {
        let rules = Arc::make_mut(&mut self.rules);
        for grant in rules.grants.iter_mut().filter(|grant| grant.is_missing) {
            if grant.source.is_users() {
                let missing = grant.path.ancestors().take_while(|above| !above.exists());
                let missing: Vec<_> = missing.map(Path::to_owned).collect();
                self.run.made.extend(missing.into_iter().rev());
            }
            let made = create(grant);
            (grant.is_missing, grant.is_made_for_run) = (made.is_err(), made.is_ok());
            // A cache that cannot be made is one that the tool could not have made either.
            if grant.source == Source::Temp {
                made.context(format_args!("cannot create {}", grant.path.display()))?;
            }
        }
        rules.grants.retain(|grant| !grant.is_missing);
        self.run.copies.iter().try_for_each(|copy| copy.write())?;
        if !self.host.is_fenced() {
            // Where home is read-only, the next run searches anew.
            let _ =
                secrets::remembered::store(&self.project.root, &self.run.found_secrets, &self.host);
        }
        // `fenced prune` goes by this time.
        if let Some(Ok(temp)) =
            rules.own_temp.as_ref().map(|at| fs::open_no_links(at, OFlag::O_DIRECTORY))
        {
            let _ = std::fs::File::from(temp).set_modified(std::time::SystemTime::now());
        }
        Ok(())
    }

    /// The report is written with the user's rights, so a file's `report` must not get round the rules.
    fn check_report(&self) -> Result<()> {
        let Some(Ok(path)) = self.run.keys.report.as_ref().map(|path| self.host.resolve(path))
        else {
            return Ok(());
        };
        let why = match self.judge(Action::Write, &path).refusal() {
            Some(Rule::Protected | Rule::Hidden) => "it is protected",
            Some(_) if self.admitted.lock_on("writable").is_some() => "`writable` is locked",
            _ => return Ok(()),
        };
        let error = Error::new(format!("`report` cannot be {}: {why}", self.show(&path)));
        Err(error.hint("name a file that the command could write too"))
    }

    /// An audit ends no job, other than a runaway delete, and fails no run.
    fn leave_the_outcome_alone(&mut self) {
        let caps = &mut Arc::make_mut(&mut self.rules).caps;
        (caps.memory, caps.processes, caps.disk) = (Cap::Off, Cap::Off, Cap::Off);
        self.run.on_block = default(OnBlock::Warn);
        self.run.leftovers = default(Leftovers::Keep);
    }

    fn approval_note(&self) -> Option<String> {
        let (first, others) = self.admitted.pending.split_first()?;
        let more =
            if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        Some(format!(
            "running without what the project's policy asks for ({}{more}); to approve it, {}",
            first.show(&self.host),
            self.how_to_approve()
        ))
    }
}

/// `--learn` and a root of home allow more without being entries.
fn refuse_ways_around_locks(
    request: &Request,
    project: &Project,
    authority: &Authority,
    host: &Host,
) -> Result<()> {
    let ways = [
        ("writable", "--learn", request.learn),
        ("hosts", "--learn", request.learn),
        ("writable", "home as the root", project.is_home(host)),
    ];
    for (key, way, is_taken) in ways {
        if is_taken && let Some(lock) = authority.lock_against(key, &Source::Flag) {
            let lock = host.describe(lock);
            let error = Error::new(format!("{lock} locks `{key}`, which rules out {way}"));
            return Err(error.hint("ask whoever keeps the system's policy"));
        }
    }
    Ok(())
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

fn project_files(
    layers: &Layers,
    trusted_ref: Option<TrustedRef>,
    top: &Path,
    request: &Request,
) -> ProjectFiles {
    let of_commit = trusted_ref.as_ref().map(|trusted| trusted.file.clone());
    let is_on_disk = |layer: &&Layer| of_commit.is_none() || layer.file != of_commit;
    let of_rank = |ranks: [Rank; 2]| {
        layers.0.iter().filter(is_on_disk).filter(move |layer| ranks.contains(&layer.rank))
    };
    // A file above the checkout is read only in part, and no command here can write it.
    let restrictions = of_rank([Rank::Restricting, Rank::Project])
        .filter_map(|layer| {
            let own = Restrictions::of(&layer.settings);
            Some((
                layer.file.clone()?,
                layer.table.as_ref().map_or(own.clone(), |name| own.in_table(name)),
            ))
        })
        .filter(|(file, restrictions)| {
            !restrictions.is_empty()
                && (is_within(file, top) || !is_within(top, file.parent().unwrap_or(file)))
        });
    let flags = [("--root", &request.root), ("--policy", &request.policy)].into_iter();
    let flags =
        flags.filter_map(|(flag, path)| Some(format!(" {flag} {}", text::quote(path.as_ref()?))));
    // Whether an entry needs approval can depend on what the other flags restrict.
    let profiles = request.profiles.iter().map(|name| format!(" --profile {}", text::quote(name)));
    let hosts = request.hosts.iter().map(|to| format!(" --host {}", text::quote(to.short())));
    let network = request.network.iter().map(|mode| format!(" --network {}", super::name_of(mode)));
    let hidden = request.hide.iter().map(|path| format!(" --hide {}", text::quote(path)));
    let flags: String = flags.chain(profiles).chain(hosts).chain(network).chain(hidden).collect();
    ProjectFiles {
        file: of_rank([Rank::Project, Rank::Explicit]).find_map(|layer| layer.file.clone()),
        trust_command: format!("fenced trust{flags}"),
        is_trusted: request.trust,
        trusted_ref,
        tables: layers.table_names(),
        restrictions: restrictions.collect(),
    }
}

/// The path was resolved a moment ago, so a link in it now is a swap.
fn create(grant: &Grant) -> std::io::Result<()> {
    let (folder, name) = match (grant.path.parent(), grant.path.file_name()) {
        (Some(folder), Some(name)) if grant.kind != GrantKind::Tree => (folder, name),
        _ => return Dir::create(&grant.path, 0o700).map(drop),
    };
    let flags = OFlag::O_CREAT | OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    nix::fcntl::openat(Dir::create(folder, 0o700)?, name, flags, Mode::from_bits_truncate(0o666))?;
    Ok(())
}
