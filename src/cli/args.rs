//! The definition of the command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};

use crate::agent::Agent;
use crate::config::settings::expand::flag_path;
use crate::config::settings::values::duration;
use crate::config::{Request, RunKeys};
use crate::fence::EnforcementOptions;

const USAGE: &str = "fenced [OPTIONS] [--] COMMAND [ARG...]
       fenced [OPTIONS] -c LINE
       fenced SUBCOMMAND";

const EXIT_STATUS: &str = "Exit status:
  the command's own, or death by its signal
  123  a limit or a runaway delete ended it; or a block, with --on-block fail or stop
  124  timeout
  125  fenced itself failed: the command did not run, or its supervisor was killed
  126, 127  the command cannot be run, or was not found";

/// Run a command so that it writes only to its project, temp and caches,
/// and signals only its own processes
#[derive(Parser)]
#[command(name = "fenced", version, override_usage = USAGE, after_help = EXIT_STATUS)]
#[command(after_long_help = format!("{EXIT_STATUS}\n\n{}", include_str!("reference/run.txt")))]
#[command(disable_help_subcommand = true, arg_required_else_help = true, args_override_self = true)]
#[command(subcommand_help_heading = "Subcommands")]
pub struct Cli {
    /// Print the manual page, or completions for a shell
    #[arg(long, value_name = "WHAT", exclusive = true)]
    pub generate: Option<Generated>,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(subcommand)]
    pub task: Option<CliTask>,
}

#[derive(Args, Default)]
pub struct RunArgs {
    /// Run LINE through /bin/sh
    #[arg(short = 'c', value_name = "LINE", allow_hyphen_values = true)]
    pub line: Option<OsString>,
    /// End the command after this long, such as 90s, 5m or 1h30m
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Write what happened to FILE, as JSON; with DIR/, to a new file in that folder
    #[arg(long, value_name = "FILE", value_parser = flag_path())]
    pub report: Option<PathBuf>,
    /// Print no card and no notes; errors are still printed
    #[arg(short, long)]
    pub quiet: bool,
    /// The command and its arguments; after `--` a word is always the command
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    pub request: Request,
    #[command(flatten)]
    pub enforcement: Enforcement,
}

#[derive(Args, Clone, Copy, Default)]
#[command(next_help_heading = "Policy")]
pub struct Enforcement {
    /// Run with no supervisor: faster, but with fewer promises and an inferred card
    #[arg(long, global = true)]
    pub kernel_only: bool,
    /// Run even where the fence cannot be raised in full, and say what is missing
    #[arg(long, global = true)]
    pub best_effort: bool,
}

impl RunArgs {
    /// Puts the flags that are also keys of a policy file into `request`.
    pub fn complete_request(&mut self) {
        let Enforcement { kernel_only, best_effort } = self.enforcement;
        let (timeout, report, quiet) = (self.timeout, self.report.clone(), self.quiet);
        self.request.run_keys = RunKeys { timeout, report, quiet, kernel_only, best_effort };
    }
}

impl Enforcement {
    pub fn options(self) -> EnforcementOptions {
        let Self { kernel_only, best_effort } = self;
        EnforcementOptions { kernel_only, best_effort, ..EnforcementOptions::default() }
    }
}

#[derive(Subcommand)]
pub enum CliTask {
    /// Write a fenced.toml for this project
    Init,
    /// Let this project's commands write PATH, or with --host reach a host
    Allow(AllowArgs),
    /// Approve the project's fenced.toml as it is now
    #[command(after_long_help = include_str!("reference/trust.txt"))]
    Trust {
        /// Take back every approval for this project
        #[arg(long)]
        revoke: bool,
    },
    /// Show the effective policy, and where each entry comes from
    #[command(after_long_help = include_str!("reference/policy.txt"))]
    Policy {
        #[command(flatten)]
        output: Output,
        /// Print the macOS sandbox profile and its parameters instead
        #[arg(long)]
        seatbelt: bool,
    },
    /// Say whether PATH is writable, hidden, or a socket or host that can be reached, and by which rule; exits 1 if blocked
    Why {
        /// A file, a folder, a socket, @NAME for an abstract socket, or a host as NAME:PORT or a URL
        #[arg(value_parser = flag_path())]
        path: Option<PathBuf>,
        #[command(flatten)]
        output: Output,
    },
    /// Fire the main promises for real, and show what holds on this machine
    #[command(after_long_help = include_str!("reference/doctor.txt"))]
    Doctor {
        #[command(flatten)]
        output: Output,
        /// The act that one of the checks performs
        #[arg(long, hide = true, num_args = 2)]
        attempt: Option<Vec<OsString>>,
    },
    /// List this project's undo records, or with --events what was blocked, refused, lost or ended
    #[command(after_long_help = include_str!("reference/history.txt"))]
    History(HistoryArgs),
    /// Show what a run created, changed and deleted, and by which program
    Changes {
        /// A record from `fenced history` [default: the one that `fenced undo` would take]
        #[arg(conflicts_with_all = ["since", "session"])]
        id: Option<String>,
        #[command(flatten)]
        range: RangeArgs,
        /// Also show the lines that differ
        #[arg(long)]
        diff: bool,
        #[command(flatten)]
        output: Output,
    },
    /// Bring back what a run destroyed; exits 1 if it leaves a path as it is
    #[command(after_long_help = include_str!("reference/undo.txt"))]
    Undo(UndoArgs),
    /// List what still runs under this root, with its pids and ports
    Jobs(JobsArgs),
    /// Keep the project as it is now, for edits made outside the fence
    #[command(after_long_help = include_str!("reference/snapshot.txt"))]
    Snapshot {
        /// A note to show in `fenced history`
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        label: Option<String>,
        #[command(flatten)]
        output: Output,
    },
    /// List expired undo records and unused durable temp folders and private caches
    #[command(after_long_help = include_str!("reference/prune.txt"))]
    Prune(PruneArgs),
    /// Wire a coding agent so that each of its commands is fenced and guarded
    Setup(SetupArgs),
    /// Answer an agent's hook: JSON on stdin, and exit 2 to refuse
    Hook(HookArgs),
    /// Check a shell line without running it; exits 2 if it is refused
    #[command(after_long_help = include_str!("reference/guard.txt"))]
    Guard {
        /// The line, or `-` to read it from stdin
        #[arg(allow_hyphen_values = true)]
        line: OsString,
    },
    /// Let a line that the guard refused through, once
    Pass {
        /// The id in the guard's message
        id: String,
    },
}

#[derive(Args)]
pub struct HistoryArgs {
    /// Only the records that changed something at or below this
    #[arg(value_parser = flag_path(), conflicts_with = "events")]
    pub path: Option<PathBuf>,
    /// Leave nothing out for brevity
    #[arg(long)]
    pub all: bool,
    /// List blocks, the guard's refusals, losses and limits
    #[arg(long)]
    pub events: bool,
    /// The events of every project
    #[arg(long, requires = "events")]
    pub everywhere: bool,
    /// Print each new event as it happens
    #[arg(long, requires = "events")]
    pub follow: bool,
    #[command(flatten)]
    pub range: RangeArgs,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct RangeArgs {
    /// Only from then on: 10m, 14:05, or a record's id
    #[arg(long, value_name = "WHEN")]
    pub since: Option<String>,
    /// Only an agent's session, by its id as `fenced history` shows it
    #[arg(long, value_name = "ID")]
    pub session: Option<String>,
}

#[derive(Args)]
pub struct JobsArgs {
    /// Under every root
    #[arg(long)]
    pub everywhere: bool,
    /// End this job, and what it has started
    #[arg(long, value_name = "ID", conflicts_with = "json")]
    pub stop: Option<i32>,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct SetupArgs {
    /// claude or codex; for the others it names the whole-agent form
    pub agent: Agent,
    /// Take fenced's entries out again
    #[arg(long)]
    pub remove: bool,
    /// Show the change, and write nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct HookArgs {
    /// Whose protocol to speak; opencode and aider have no such hooks
    pub agent: Agent,
    /// Also have Codex run each command through fenced-shell
    #[arg(long)]
    pub wrap: bool,
}

#[derive(Args)]
pub struct UndoArgs {
    /// A record from `fenced history`, or the start of its id [default: the latest loss, else the latest]
    pub id: Option<String>,
    /// Undo everything from then on: 10m, 14:05, or a record's id
    #[arg(long, value_name = "WHEN", conflicts_with = "id")]
    pub since: Option<String>,
    /// Undo the work of an agent's session, and leave that of others
    #[arg(long, value_name = "ID", conflicts_with_all = ["id", "since"])]
    pub session: Option<String>,
    /// Undo only at and below PATH (repeatable); with no id, in the latest record that changed it
    #[arg(long, value_name = "PATH", value_parser = flag_path())]
    pub only: Vec<PathBuf>,
    /// Put the earlier files in DIR, and leave the tree alone
    #[arg(long, value_name = "DIR", value_parser = flag_path(), conflicts_with = "force")]
    pub to: Option<PathBuf>,
    /// Do not ask
    #[arg(short, long)]
    pub yes: bool,
    /// Show the whole plan, and change nothing
    #[arg(short = 'n', long)]
    pub dry_run: bool,
    /// Also take paths that have changed since
    #[arg(long)]
    pub force: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct PruneArgs {
    /// These records, whether or not they have expired
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
    /// Every record of this project
    #[arg(long, conflicts_with = "ids")]
    pub all: bool,
    /// Remove them
    #[arg(long)]
    pub apply: bool,
    #[command(flatten)]
    pub output: Output,
}

#[derive(Args)]
pub struct AllowArgs {
    /// Files or folders; a missing one counts as a folder, unless it is named like a file
    #[arg(value_name = "PATH", value_parser = flag_path())]
    pub paths: Vec<PathBuf>,
    /// What the last card or --learn run in this project advised
    #[arg(long, conflicts_with_all = ["paths", "remove"])]
    pub last: bool,
    /// What these reports advise; a folder means all in it
    #[arg(long, value_name = "REPORT", num_args = 1.., value_parser = flag_path(), conflicts_with_all = ["paths", "remove", "last"])]
    pub from: Vec<PathBuf>,
    /// In every project
    #[arg(long, conflicts_with = "project")]
    pub global: bool,
    /// Add it to fenced.toml for everybody, and approve it for you
    #[arg(long)]
    pub project: bool,
    /// Take back an earlier `fenced allow PATH`
    #[arg(long, conflicts_with = "project")]
    pub remove: bool,
}

#[derive(Args)]
pub struct Output {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Generated {
    Man,
    Bash,
    Fish,
    Zsh,
}
