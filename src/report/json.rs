//! `--report FILE`.

use std::borrow::Cow;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};
use serde::Serialize;

use super::audit::Change;
use super::ledger::Entries;
use super::{Exit, Run, Target};
use crate::error::{Context, Error, Result};
use crate::policy::paths::Origin;
use crate::policy::settings::saved;
use crate::policy::{Action, Policy, Rule};

#[derive(Serialize)]
struct Report<'a> {
    version: u32,
    command: Vec<Cow<'a, str>>,
    root: Cow<'a, str>,
    exit: Exit,
    timed_out: bool,
    stopped: bool,
    observed: bool,
    inferred: bool,
    not_enforced: Vec<&'static str>,
    blocked: Vec<Entry<'a>>,
    omitted: u64,
    changed: &'a [Change],
    records: &'a [String],
}

#[derive(Serialize)]
struct Entry<'a> {
    action: &'static str,
    target: Cow<'a, str>,
    rule: Rule,
    program: Cow<'a, str>,
    pid: Option<i32>,
    count: u64,
    noise: bool,
}

/// Where the report goes.
pub enum Destination {
    /// A descriptor, device or FIFO, opened at once.
    Stream(File),
    /// Replaced in one step at the end, so that a link left in its place is not followed.
    File(PathBuf),
}

impl Destination {
    pub fn open(path: &Path) -> Result<Self> {
        if path.as_os_str() == "-" {
            return Err(Error::new("--report takes a file").hint("for stdout, give /dev/stdout"));
        }
        let names_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"]
            .iter()
            .any(|prefix| path.starts_with(prefix));
        let kind = path.symlink_metadata().map(|found| found.file_type()).ok();
        if names_descriptor || kind.is_some_and(|kind| kind.is_fifo() || kind.is_char_device()) {
            return OpenOptions::new()
                .append(true)
                .open(path)
                .map(Self::Stream)
                .context(step(path));
        }
        if kind.is_some_and(|kind| kind.is_dir()) {
            return Err(Errno::EISDIR).context(step(path));
        }
        Ok(Self::File(path.to_owned()))
    }

    /// So that a bad path is found before the command runs.
    pub fn check(&self, policy: &Policy) -> Result<()> {
        let Self::File(path) = self else { return Ok(()) };
        let file = locate(path, policy)?;
        access(file.parent().unwrap_or(&file), AccessFlags::W_OK)
            .context(step(path))
            .map_err(|error| error.hint("name a file in a writable folder that exists"))
    }

    pub fn write(self, run: &Run) -> Result<()> {
        let json = render(run).context("cannot build the report")?;
        let path = match self {
            Self::Stream(mut stream) => {
                return stream.write_all(&json).context("cannot write the report");
            }
            Self::File(path) => path,
        };
        let file = locate(&path, run.policy)?;
        // The command may have cleaned the folder away.
        let written = std::fs::create_dir_all(file.parent().unwrap_or(&file))
            .and_then(|()| saved::replace(&file, &json));
        written.context(step(&path))
    }
}

fn step(path: &Path) -> String {
    format!("cannot write the report {}", path.display())
}

/// The report is written unfenced, so a link that a command could have made must not lead out.
fn locate(path: &Path, policy: &Policy) -> Result<PathBuf> {
    let mut planted = None;
    let file = Origin::at(&policy.host.working_dir)
        .walk(path, false, |link, target| {
            if policy.allows(Action::Create, link) {
                planted = Some(link.to_owned());
            }
            Ok::<_, Errno>(target)
        })
        .context(step(path))?;
    match planted {
        Some(link) if !policy.allows(Action::Create, &file) => {
            let why =
                format!("{}: the link {} leads outside the fence", step(path), link.display());
            Err(Error::new(why).hint("give --report the real path"))
        }
        _ => Ok(file),
    }
}

fn render(run: &Run) -> serde_json::Result<Vec<u8>> {
    let ledger = run.ledger;
    let mut json = serde_json::to_vec(&Report {
        version: 1,
        command: run.command.iter().map(|word| word.to_string_lossy()).collect(),
        root: run.policy.root().to_string_lossy(),
        exit: run.exit,
        timed_out: run.timed_out,
        stopped: run.stopped,
        observed: !ledger.blind,
        inferred: ledger.inferred,
        not_enforced: run.gaps.iter().map(|gap| gap.describe()).collect(),
        blocked: entries(&ledger.real, false).chain(entries(&ledger.noise, true)).collect(),
        omitted: ledger.real.omitted + ledger.noise.omitted,
        changed: run.changes,
        records: run.records,
    })?;
    json.push(b'\n');
    Ok(json)
}

fn entries(entries: &Entries, noise: bool) -> impl Iterator<Item = Entry<'_>> {
    entries.in_order().into_iter().map(move |(block, tally)| Entry {
        action: block.action.name(),
        target: match &block.target {
            Target::Path(path) => path.to_string_lossy(),
            Target::Other(words) => words.into(),
        },
        rule: block.rule,
        program: block.program.to_string_lossy(),
        pid: tally.pid,
        count: tally.count,
        noise,
    })
}
