//! Profiles: what a toolchain needs besides the project. See `docs/profiles.md` for the format.

mod needs;
mod place;
mod select;
mod shells;
mod tool;

use std::path::{Path, PathBuf};

pub use needs::Needs;
pub use place::{Place, setting_in};
pub use select::select;
use serde::Deserialize;
pub use shells::{SHELLS, command_line, is_interactive_shell, is_shell_without_script};
pub use tool::Tool;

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
    if super::host::makeable(host).iter().any(|shared| shared == path) {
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

/// Whether a policy may be given this profile unseen. The others hand out the machine, a login, or a job's later steps.
pub fn is_advisable_profile(name: &str) -> bool {
    let is_plain = |found: Definition| !found.agent && !found.private && found.warning.is_none();
    built_in(name).ok().flatten().is_some_and(is_plain)
        && !["desktop", "github-env", "gpg", "keychain", INTERACTIVE].contains(&name)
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
        // A tool is large, and each page of the heap that a start touches costs a fault.
        self.tool.shrink_to_fit();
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
                &tool.programs,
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
