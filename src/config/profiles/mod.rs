//! Profiles: what a toolchain needs besides the project. See `docs/profiles.md` for the format.

mod needs;
mod place;
mod tool;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

pub use needs::Needs;
pub use place::{Place, setting_in};
use serde::Deserialize;
use tool::Tool;

use super::admission::{Admission, Consequence, Fate, Rank};
use super::layers::Layers;
use super::settings::{nearest, saved};
use super::widening::Widening;
use super::{Host, NetworkMode};
use crate::error::{Error, Result};
use crate::rules::{Service, Source, Sourced};

/// Each one's name, whether it is a default, and its JSON.
const BUILT_IN: &[(&str, (bool, &str))] = include!(concat!(env!("OUT_DIR"), "/profiles.rs"));

/// The profile that an interactive shell gets.
const INTERACTIVE: &str = "interactive";
/// An agent sets one of these for its commands, whose working directory the model chooses.
pub const AGENTS_MARKS: [&str; 6] =
    ["CLAUDECODE", "CODEX_THREAD_ID", "COPILOT_CLI", "GEMINI_CLI", "OPENCODE", "PI_CODING_AGENT"];
pub const SHELLS: [&str; 6] = ["bash", "dash", "fish", "ksh", "sh", "zsh"];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Definition {
    /// Only the build script reads this, to leave it out of the defaults.
    #[serde(rename = "opt_in")]
    _opt_in: bool,
    needs_approval: bool,
    /// It is chosen by a command of its name, and needs approval in a project's file.
    agent: bool,
    /// Said before that command starts, unless it has one of these words.
    note: Option<String>,
    note_unless: Vec<String>,
    /// What using it gives away, as words that follow "which".
    warning: Option<String>,
    /// It takes the place of those that need no approval, apart from the essential ones.
    private: bool,
    essential: bool,
    /// A built-in profile whose tools it has too.
    includes: Option<String>,
    hides_project_secrets: bool,
    network: NetworkMode,
    /// Reachable where the network is `hosts`. They restrict nothing.
    hosts: Vec<String>,
    /// Short for one tool with these caches.
    writable: Vec<Place>,
    tool: Vec<Tool>,
}

pub struct Profile {
    pub name: String,
    pub source: Source,
    pub tools: Vec<Tool>,
    pub warning: Option<String>,
    pub is_private: bool,
    pub hides_project_secrets: bool,
    pub network: NetworkMode,
    pub hosts: Vec<String>,
    /// Whether a private profile takes its place.
    is_shared: bool,
    /// A default that `default_profiles = false` has emptied.
    is_off: bool,
}

/// The default profiles, those that the layers name, and the agent's that `command` starts.
pub fn select(
    layers: &Layers,
    command: &[OsString],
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
    let is_private = profiles.iter().any(|profile| profile.is_private);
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

/// Every agent's settings and hooks, for a grant that happens to cover them.
pub fn agents_settings(host: &Host) -> Result<Vec<(PathBuf, Source)>> {
    let mut paths = Vec::new();
    for (name, _) in BUILT_IN.iter().filter(|(_, (is_default, _))| !is_default) {
        let tools =
            built_in(name)?.filter(|found| found.agent).into_iter().flat_map(|agent| agent.tool);
        let protected = tools.flat_map(|tool| tool.protected(host));
        paths.extend(protected.map(|path| (path, Source::Profile((*name).to_owned()))));
    }
    Ok(paths)
}

/// Whether the command is a shell with no script, which reads its lines from stdin.
pub fn is_shell_without_script(command: &[OsString]) -> bool {
    let Some((program, words)) = command.split_first() else { return false };
    Path::new(program).file_name().is_some_and(|name| SHELLS.iter().any(|shell| name == *shell))
        && words.iter().all(|word| word.as_encoded_bytes().starts_with(b"-"))
        && !has_short_option(words, b'c')
}

/// Whether the command is a shell that a person types into.
pub fn is_interactive_shell(command: &[OsString]) -> bool {
    is_shell_without_script(command)
        && (has_short_option(&command[1..], b'i')
            || std::io::IsTerminal::is_terminal(&std::io::stdin()))
}

fn has_short_option(options: &[OsString], letter: u8) -> bool {
    let mut options = options.iter().map(|option| option.as_encoded_bytes());
    options.any(|option| !option.starts_with(b"--") && option.contains(&letter))
}

/// The places that hold keys and tokens, which are those that `untrusted` hides.
pub fn credentials(host: &Host) -> Vec<PathBuf> {
    let tools =
        built_in("untrusted").ok().flatten().into_iter().flat_map(|untrusted| untrusted.tool);
    tools
        .flat_map(|tool| tool.hide)
        .filter_map(|place| host.resolve(&place.locate(host)?.0).ok())
        .collect()
}

/// A profile that is off, and would let the command change `path`. An agent's is for that agent alone.
pub fn that_would_allow(path: &Path, active: &[Profile], host: &Host) -> Option<&'static str> {
    // A missing `~/.cache` lies on the way to every tool's cache, and so points to none.
    if super::advisable::makeable(host).iter().any(|shared| shared == path) {
        return None;
    }
    let off = BUILT_IN
        .iter()
        .map(|(name, _)| *name)
        .filter(|name| active.iter().all(|at| at.name != *name || at.is_off));
    off.filter(|name| *name != INTERACTIVE).find(|name| {
        let definition = built_in(name).ok().flatten().filter(|found| !found.agent);
        definition.is_some_and(|found| found.tool.iter().any(|tool| tool.covers(path, host)))
    })
}

pub fn services(profiles: &[Profile]) -> Result<Vec<Sourced<Service>>> {
    let all = profiles.iter().flat_map(|profile| {
        profile.tools.iter().flat_map(Tool::services).map(move |service| (profile, service))
    });
    all.map(|(profile, service)| match service {
        Ok(value) => Ok(Sourced { value, source: Source::Profile(profile.name.clone()) }),
        Err(name) => {
            let error = Error::new(format!(
                "the profile {} lists the service \"{}\"",
                profile.name,
                crate::text::shorten(name, 60)
            ));
            Err(error
                .hint("a name has only letters, digits and ._@-, and a Mach name may end in *"))
        }
    })
    .collect()
}

/// A built-in profile that lists the service.
pub fn with_service(service: &Service) -> Option<&'static str> {
    let lists_it = |found: Definition| {
        !found.agent
            && found
                .tool
                .iter()
                .flat_map(Tool::services)
                .flatten()
                .any(|listed| listed.covers(service))
    };
    BUILT_IN
        .iter()
        .map(|(name, _)| *name)
        .find(|name| built_in(name).ok().flatten().is_some_and(lists_it))
}

pub fn is_built_in(name: &str) -> bool {
    BUILT_IN.iter().any(|(known, _)| *known == name)
}

pub fn is_private(name: &str) -> bool {
    built_in(name).ok().flatten().is_some_and(|definition| definition.private)
}

pub fn warning_of(name: &str) -> Option<String> {
    built_in(name).ok()??.warning
}

fn built_in(name: &str) -> Result<Option<Definition>> {
    let json = BUILT_IN.iter().find(|(known, _)| *known == name);
    let parsed = json.map(|(_, (_, json))| serde_json::from_str(json)).transpose();
    parsed.map_err(|error| Error::new(format!("the built-in profile {name} is broken: {error}")))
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

impl Definition {
    fn widens(&self) -> bool {
        self.needs_approval || self.agent
    }

    fn named(mut self, name: String, source: Source) -> Profile {
        let included = self.includes.take().and_then(|name| built_in(&name).ok().flatten());
        self.tool.extend(included.into_iter().flat_map(|other| other.tool));
        let is_shared = !(self.private || self.essential || self.widens());
        if !self.writable.is_empty() {
            self.tool.push(Tool::with_caches(self.writable));
        }
        Profile {
            name,
            source,
            tools: self.tool,
            warning: self.warning,
            is_private: self.private,
            hides_project_secrets: self.hides_project_secrets,
            is_off: false,
            network: self.network,
            hosts: self.hosts,
            is_shared,
        }
    }
}

impl Profile {
    /// The keys besides `profiles` and `hosts` that it adds to.
    fn widened_keys(&self, host: &Host) -> Vec<&'static str> {
        let writes = |tool: &Tool| {
            let others = [
                &tool.first_use,
                &tool.state,
                &tool.names,
                &tool.histories,
                &tool.files,
                &tool.devices,
                &tool.environments,
            ];
            tool.caches().next().is_some() || others.iter().any(|places| !places.is_empty())
        };
        let has = |test: &dyn Fn(&Tool) -> bool| self.tools.iter().any(test);
        let keys = [
            ("writable", has(&writes)),
            ("sockets", has(&|tool| tool.sockets(host).next().is_some())),
            ("readable", has(&|tool| !tool.readable.is_empty())),
        ];
        keys.into_iter().filter_map(|(key, is_widened)| is_widened.then_some(key)).collect()
    }

    /// Whether a folder holds a file that shows the use of one of its tools.
    pub fn is_marked(&self, folder: &Path) -> bool {
        let needs = Needs::of(&[], [folder].into());
        self.tools.iter().any(|tool| needs.include(tool))
    }
}
