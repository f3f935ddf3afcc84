//! What one policy file, or the command line, asks for.

mod choices;
mod entries;
pub mod expand;
mod parse;
pub mod saved;
mod spelling;
pub mod values;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use choices::{GuardRule, Leftovers, NetworkMode, OnBlock, TempMode, UndoMethod, name_of};
pub use entries::Spell;
use expand::flag_path;
pub use parse::parse;
pub use spelling::{closest, nearest};

use crate::rules::{Cap, Endpoint, Source, Sourced};

pub const PROJECT_FILE: &str = "fenced.toml";

#[derive(Default)]
pub struct Settings {
    pub profiles: Vec<Sourced<String>>,
    /// Paths as written. Flags were already expanded by the shell.
    pub writable: Vec<Sourced<PathBuf>>,
    pub protect: Vec<Sourced<PathBuf>>,
    pub unprotect: Vec<Sourced<PathBuf>>,
    pub sockets: Vec<Sourced<PathBuf>>,
    pub hide: Vec<Sourced<PathBuf>>,
    pub readable: Vec<Sourced<PathBuf>>,
    /// Only among held restrictions: what the file listed before a command changed it.
    pub earlier_readable: Option<Vec<PathBuf>>,
    pub empty: Vec<Sourced<PathBuf>>,
    pub keep_env: Vec<Sourced<String>>,
    pub hosts: Vec<Sourced<Endpoint>>,
    pub noise: Vec<Sourced<PathBuf>>,
    pub audit: Option<Sourced<bool>>,
    pub trust_ref: Option<Sourced<String>>,
    pub network: Option<Sourced<NetworkMode>>,
    /// `network` is not set, but follows from `hosts`.
    pub is_network_implied: bool,
    pub temp: Option<Sourced<TempMode>>,
    pub leftovers: Option<Sourced<Leftovers>>,
    pub on_block: Option<Sourced<OnBlock>>,
    pub timeout: Option<Sourced<Duration>>,
    pub report: Option<Sourced<PathBuf>>,
    pub quiet: Option<Sourced<bool>>,
    pub kernel_only: Option<Sourced<bool>>,
    pub best_effort: Option<Sourced<bool>>,
    pub learn: Option<Sourced<bool>>,
    pub default_profiles: Option<Sourced<bool>>,
    /// `false` says that the file's folder is not the root.
    pub root: Option<Sourced<bool>>,
    pub locked: Vec<Sourced<String>>,
    pub limits: LimitKeys,
    pub undo: UndoKeys,
    pub guard: GuardKeys,
    /// The `[profile.NAME]` tables.
    pub tables: BTreeMap<String, Settings>,
}

#[derive(Default)]
pub struct LimitKeys {
    pub memory: Option<Sourced<Cap>>,
    pub processes: Option<Sourced<Cap>>,
    pub disk: Option<Sourced<Cap>>,
    pub runaway_delete: Option<Sourced<Cap>>,
}

#[derive(Default)]
pub struct GuardKeys {
    pub off: Vec<Sourced<GuardRule>>,
    pub messages: Vec<Sourced<String>>,
}

#[derive(Default)]
pub struct UndoKeys {
    pub enabled: Option<Sourced<bool>>,
    pub method: Option<Sourced<UndoMethod>>,
    pub skip: Vec<Sourced<PathBuf>>,
    pub max_file_size: Option<Sourced<u64>>,
    pub max_size: Option<Sourced<u64>>,
    pub max_age: Option<Sourced<Duration>>,
}

/// The policy's part of the command line.
#[derive(Clone, Debug, Default, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct Request {
    /// The project folder [default: $FENCED_ROOT, the nearest fenced.toml's, or the current one]
    #[arg(long, global = true, value_name = "DIR", value_parser = flag_path())]
    pub root: Option<PathBuf>,
    /// Use FILE as the project's policy
    #[arg(long, global = true, value_name = "FILE", value_parser = flag_path())]
    pub policy: Option<PathBuf>,
    /// Grant what the project's policy asks for without `fenced trust`; for CI
    #[arg(long, global = true)]
    pub trust: bool,
    /// Take the project's policy from this commit, approved; the working tree's can only restrict it
    #[arg(long, global = true, value_name = "REF")]
    pub trust_ref: Option<String>,
    /// Add a profile, or a [profile.NAME] table of a policy file (repeatable)
    #[arg(long = "profile", global = true, value_name = "NAME")]
    pub profiles: Vec<String>,
    /// Also let the command write PATH (repeatable)
    #[arg(short, long, global = true, value_name = "PATH", value_parser = flag_path())]
    pub writable: Vec<PathBuf>,
    /// Keep PATH read-only; a pattern as in .gitignore works too (repeatable)
    #[arg(long, global = true, value_name = "PATH", value_parser = flag_path())]
    pub protect: Vec<PathBuf>,
    /// Lift a default protection, such as .git/hooks (repeatable)
    #[arg(long, global = true, value_name = "NAME")]
    pub unprotect: Vec<PathBuf>,
    /// Let the command reach the Unix socket PATH, those in that folder, or @NAME (repeatable)
    #[arg(long = "socket", global = true, value_name = "PATH", value_parser = flag_path())]
    pub sockets: Vec<PathBuf>,
    /// Make the contents of PATH unreadable; it may lie in the project, or hold it (repeatable)
    #[arg(long, global = true, value_name = "PATH", value_parser = flag_path())]
    pub hide: Vec<PathBuf>,
    /// Let the command read PATH, within what is hidden (repeatable)
    #[arg(long, global = true, value_name = "PATH", value_parser = flag_path())]
    pub readable: Vec<PathBuf>,
    /// Let the hidden file PATH read as empty, with no card (repeatable)
    #[arg(long, global = true, value_name = "PATH", value_parser = flag_path())]
    pub empty: Vec<PathBuf>,
    /// Pass on a variable that the untrusted or strict profile would drop; `*` is a wildcard (repeatable)
    #[arg(long, global = true, value_name = "NAME")]
    pub keep_env: Vec<String>,
    /// Where the command may connect to [default: open]
    #[arg(long, global = true, value_name = "MODE")]
    pub network: Option<NetworkMode>,
    /// Let the command reach NAME, *.NAME, an address or a range; on PORT, FIRST-LAST, * or 443; and no unlisted host (repeatable)
    #[arg(long = "host", global = true, value_name = "NAME[:PORT]", value_parser = Endpoint::parse)]
    pub hosts: Vec<Endpoint>,
    /// Accept the block of a path or a host: it is still refused, with no card and no failure (repeatable)
    #[arg(long, global = true, value_name = "ENTRY", value_parser = flag_path())]
    pub noise: Vec<PathBuf>,
    /// Refuse almost nothing, and report what would have been blocked
    #[arg(long, global = true)]
    pub audit: bool,
    /// Which temp folders are writable [default: shared]
    #[arg(long, global = true, value_name = "MODE")]
    pub temp: Option<TempMode>,
    /// What happens to processes that outlive the command [default: kill]
    #[arg(long, global = true, value_name = "MODE")]
    pub leftovers: Option<Leftovers>,
    /// What a block does to the run [default: warn]
    #[arg(long, global = true, value_name = "MODE")]
    pub on_block: Option<OnBlock>,
    /// End a job that takes the command past this much memory; also `auto` or `off`
    #[arg(long, global = true, value_name = "SIZE", value_parser = values::size_cap)]
    pub max_memory: Option<Cap>,
    /// The same for the number of processes
    #[arg(long, global = true, value_name = "N", value_parser = values::count_cap)]
    pub max_processes: Option<Cap>,
    /// The same for what the command adds to the disks
    #[arg(long, global = true, value_name = "SIZE", value_parser = values::size_cap)]
    pub max_disk: Option<Cap>,
    /// Let through what the card would advise, and list it at the end
    #[arg(long)]
    pub learn: bool,
    /// Keep nothing for `fenced undo`
    #[arg(long, global = true)]
    pub no_undo: bool,
    /// How undo finds what changes [default: auto]
    #[arg(long, global = true, value_name = "METHOD")]
    pub undo_method: Option<UndoMethod>,
    /// Whether `fenced-shell` is asking.
    #[arg(skip)]
    pub is_shell: bool,
    /// The flags that the help lists apart from the policy.
    #[arg(skip)]
    pub run_keys: RunKeys,
}

impl Request {
    pub(super) fn settings(&self) -> Settings {
        fn flag<T: Clone>(value: &T) -> Sourced<T> {
            Sourced { value: value.clone(), source: Source::Flag }
        }
        Settings {
            profiles: self.profiles.iter().map(flag).collect(),
            writable: self.writable.iter().map(flag).collect(),
            protect: self.protect.iter().map(flag).collect(),
            unprotect: self.unprotect.iter().map(flag).collect(),
            sockets: self.sockets.iter().map(flag).collect(),
            hide: self.hide.iter().map(flag).collect(),
            readable: self.readable.iter().map(flag).collect(),
            empty: self.empty.iter().map(flag).collect(),
            keep_env: self.keep_env.iter().map(flag).collect(),
            hosts: self.hosts.iter().map(flag).collect(),
            noise: self.noise.iter().map(flag).collect(),
            audit: self.audit.then(|| flag(&true)),
            trust_ref: self.trust_ref.as_ref().map(flag),
            network: self
                .network
                .or((!self.hosts.is_empty()).then_some(NetworkMode::Hosts))
                .as_ref()
                .map(flag),
            is_network_implied: self.network.is_none(),
            temp: self.temp.as_ref().map(flag),
            leftovers: self.leftovers.as_ref().map(flag),
            on_block: self.on_block.as_ref().map(flag),
            timeout: self.run_keys.timeout.as_ref().map(flag),
            report: self.run_keys.report.as_ref().map(flag),
            quiet: self.run_keys.quiet.then(|| flag(&true)),
            kernel_only: self.run_keys.kernel_only.then(|| flag(&true)),
            best_effort: self.run_keys.best_effort.then(|| flag(&true)),
            limits: LimitKeys {
                memory: self.max_memory.as_ref().map(flag),
                processes: self.max_processes.as_ref().map(flag),
                disk: self.max_disk.as_ref().map(flag),
                runaway_delete: None,
            },
            undo: UndoKeys {
                enabled: self.no_undo.then(|| flag(&false)),
                method: self.undo_method.as_ref().map(flag),
                ..UndoKeys::default()
            },
            ..Settings::default()
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct RunKeys {
    pub timeout: Option<Duration>,
    pub report: Option<PathBuf>,
    pub quiet: bool,
    pub kernel_only: bool,
    pub best_effort: bool,
}
