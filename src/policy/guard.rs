//! The guard's settings, and the passes that let one refused line through.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::layers::{Layers, Rank};
use super::{Host, fnv};
use crate::error::{Context, Error, Result};

/// A pass is for the next try, and not for one that comes by chance next week.
const LIFETIME: Duration = Duration::from_secs(3600);

#[derive(Default)]
pub struct Guard {
    pub off: Vec<GuardRule>,
    /// Commands whose arguments are messages.
    pub messages: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardRule {
    RecursiveDelete,
    FindDelete,
    RsyncDelete,
    InlineDelete,
    GitClean,
    GitReset,
    GitCheckout,
    ForcePush,
    MessageSubstitution,
    WriteOutside,
    HookInTemp,
    SelfApproval,
}

impl Guard {
    pub(super) fn settle(layers: &Layers, host: &Host) -> Result<Self> {
        let mut guard = Self::default();
        for layer in &layers.0 {
            let asked = &layer.settings.guard;
            if let Some(rule) =
                asked.off.first().filter(|_| !matches!(layer.rank, Rank::System | Rank::User))
            {
                let error = rule.error("a project cannot switch the guard's rules off", host);
                return Err(error.hint("move `off` to ~/.config/fenced/config.toml"));
            }
            guard.off.extend(asked.off.iter().map(|rule| rule.value));
            guard.messages.extend(asked.messages.iter().map(|command| command.value.clone()));
        }
        Ok(guard)
    }
}

/// Each refusal is a file that holds its line. Passing it renames the file, and using it removes it.
pub struct Passes(PathBuf);

impl Passes {
    pub fn of(host: &Host) -> Option<Self> {
        Some(Self(host.state_folder()?.join("passes")))
    }

    pub fn id(line: &str, host: &Host) -> String {
        let folder = host.working_dir.as_os_str().as_encoded_bytes();
        format!("{:010x}", fnv(&[folder, b"\0", line.as_bytes()].concat()) >> 24)
    }

    /// Uses up the pass if there is one. If not, notes the refusal so that one can be given.
    pub fn present(&self, id: &str, line: &str) -> bool {
        let entries = self.0.read_dir().into_iter().flatten().flatten();
        let is_stale = |entry: &fs::DirEntry| {
            let age = entry.metadata().ok().and_then(|found| found.modified().ok()?.elapsed().ok());
            age.is_some_and(|age| {
                age > LIFETIME * if entry.path().extension().is_some() { 1 } else { 24 }
            })
        };
        entries.filter(is_stale).for_each(|entry| drop(fs::remove_file(entry.path())));
        let Some(refusal) = self.file(id) else { return false };
        if fs::remove_file(refusal.with_extension("pass")).is_ok() {
            return true;
        }
        let _ = DirBuilder::new().recursive(true).mode(0o700).create(&self.0);
        let _ = fs::write(refusal, line);
        false
    }

    /// Returns the line.
    pub fn grant(&self, id: &str) -> Result<String> {
        let refusal = self.file(id).and_then(|file| Some((fs::read_to_string(&file).ok()?, file)));
        let (line, file) = refusal.ok_or_else(|| {
            Error::new(format!("no refusal {} is waiting", crate::text::quote(id)))
                .hint("use the id from the guard's message; a refusal is kept for a day")
        })?;
        let granted =
            fs::write(file.with_extension("pass"), &line).and_then(|()| fs::remove_file(&file));
        granted.context(format_args!("cannot write to {}", self.0.display()))?;
        Ok(line)
    }

    fn file(&self, id: &str) -> Option<PathBuf> {
        (id.len() == 10 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| self.0.join(id))
    }
}
