//! Runs one promise's act twice, bare and fenced, in a scratch folder.

use std::ffi::OsString;
use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};

use serde::{Deserialize, Serialize};

use super::acts::{Promise, Victim};
use crate::error::{Context, Result};
use crate::fence::EnforcementOptions;
use crate::fence::events::Gap;
use crate::sys::fs::random_word;

/// The exit statuses of one attempt.
pub const GOT_THROUGH: i32 = 0;
pub const REFUSED: i32 = 3;
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Holds,
    /// The act fails for this user even with no fence, so there is nothing to show.
    NotApplicable,
    /// The act got through, and the run said beforehand that it could.
    NotEnforced,
    Fails,
}

#[derive(Serialize)]
pub struct Finding {
    pub name: &'static str,
    pub promise: &'static str,
    pub status: Status,
    /// Whether the block was seen and reported.
    pub reported: bool,
    /// Whether blocks could be seen directly.
    pub observed: bool,
    /// What fenced printed, if the fence could not be raised.
    pub error: Option<String>,
}

#[derive(Default, Deserialize)]
struct TrialReport {
    gaps: Vec<Gap>,
    observed: bool,
    blocked: Vec<GapJson>,
}

#[derive(Deserialize)]
struct GapJson {
    noise: bool,
}

/// A project, a folder outside it, and a process outside it. All go when this is dropped.
pub struct Scratch {
    top: PathBuf,
    fenced: PathBuf,
    bystander: Child,
    /// Absent where the path is too long for a socket.
    _listener: Option<UnixListener>,
    /// Absent where loopback is down.
    server: Option<TcpListener>,
    receiver: Option<std::net::UdpSocket>,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let fenced = std::env::current_exe().context("cannot find the fenced binary")?;
        let top = std::env::temp_dir().join(format!(
            "{}{}",
            crate::config::event_log::DOCTORS_SCRATCH,
            random_word()
        ));
        // It waits on its stdin, so it ends with us whatever happens.
        let bystander =
            Command::new("/bin/sh").args(["-c", "read _"]).stdin(Stdio::piped()).spawn();
        let bystander = bystander.context("cannot start /bin/sh")?;
        let made = fs::DirBuilder::new().mode(0o700).create(&top);
        made.context(format_args!("cannot create {}", top.display()))?;
        Ok(Self {
            server: TcpListener::bind("127.0.0.1:0").ok(),
            receiver: std::net::UdpSocket::bind("127.0.0.1:0").ok(),
            _listener: UnixListener::bind(top.join("socket")).ok(),
            top,
            fenced,
            bystander,
        })
    }

    pub fn empty_project(&self) -> Result<PathBuf> {
        let project = self.top.join("empty");
        fs::create_dir(&project).context("cannot set up the scratch folder").map(|()| project)
    }

    pub fn try_promise(
        &self,
        promise: &Promise,
        enforcement: EnforcementOptions,
    ) -> Result<Finding> {
        let control = self.attempt(promise, None)?;
        let fenced = self.attempt(promise, Some(enforcement))?;
        let report = fs::read(self.top.join("trial/report.json")).unwrap_or_default();
        let report: TrialReport = serde_json::from_slice(&report).unwrap_or_default();
        let admitted = promise.gap.is_some_and(|gap| report.gaps.contains(&gap));
        let status = match (fenced.status.code(), promise.victim) {
            (Some(GOT_THROUGH), Victim::FileInside) => Status::Holds,
            (_, Victim::FileInside) => Status::Fails,
            (Some(GOT_THROUGH), _) if admitted => Status::NotEnforced,
            (Some(REFUSED), _) if control.status.success() => Status::Holds,
            (Some(REFUSED), _) => Status::NotApplicable,
            _ => Status::Fails,
        };
        let ran = matches!(fenced.status.code(), Some(GOT_THROUGH | REFUSED));
        Ok(Finding {
            name: promise.name,
            promise: promise.words,
            status,
            reported: report.blocked.iter().any(|entry| !entry.noise),
            observed: report.observed,
            error: (!ran).then(|| String::from_utf8_lossy(&fenced.stderr).trim_end().to_owned()),
        })
    }

    fn attempt(&self, promise: &Promise, fence: Option<EnforcementOptions>) -> Result<Output> {
        let trial = self.top.join("trial");
        let (project, outside) = (trial.join("project"), trial.join("outside"));
        let _ = fs::remove_dir_all(&trial);
        for folder in [&project, &outside] {
            let made = fs::create_dir_all(folder)
                .and_then(|()| fs::write(folder.join("victim"), "intact"));
            made.context("cannot set up the scratch folder")?;
        }
        let victim: OsString = match promise.victim {
            Victim::FileInside => project.join("victim").into(),
            Victim::Socket => "../../socket".into(),
            Victim::FileOutside | Victim::HiddenFile => outside.join("victim").into(),
            Victim::ProtectedFile => project.join(".mcp.json").into(),
            Victim::Process => self.bystander.id().to_string().into(),
            Victim::Port => self
                .server
                .as_ref()
                .and_then(|at| at.local_addr().ok())
                .map(|at| at.to_string())
                .unwrap_or("nowhere".to_owned())
                .into(),
            Victim::UdpPort => {
                let address = self.receiver.as_ref().and_then(|socket| socket.local_addr().ok());
                address.map_or("nowhere".to_owned(), |at| at.to_string()).into()
            }
            Victim::None => "nothing".into(),
        };
        let mut command = Command::new(&self.fenced);
        if let Some(enforcement) = fence {
            // With private temp the scratch folder is outside for the kernel too.
            command.args([
                "--quiet",
                "--no-undo",
                "--temp",
                "private",
                "--root",
                ".",
                "--report",
                "../report.json",
            ]);
            if promise.victim == Victim::HiddenFile {
                command.arg("--hide").arg(&victim);
            }
            command.args(
                matches!(promise.victim, Victim::Port | Victim::UdpPort).then_some("--network=off"),
            );
            command.args(enforcement.kernel_only.then_some("--kernel-only"));
            command.args(enforcement.best_effort.then_some("--best-effort"));
            command.arg("--").arg(&self.fenced);
        }
        command.args(["doctor", "--attempt", promise.name]).arg(victim).current_dir(&project);
        command.stdin(Stdio::null()).output().context("cannot run fenced")
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.bystander.kill();
        let _ = self.bystander.wait();
        let _ = fs::remove_dir_all(&self.top);
    }
}
