//! Reads the kernel's denials in the system log.

use std::path::Path;

use serde::Deserialize;

use crate::fence::events::{Block, Target};
use crate::rules::{Action, EntryKind, Operation, Rule, Rules, Service};
use crate::sys::paths::{is_full_folder, looks_like_file};
use crate::sys::precondition::Precondition;

const WRITERS: [&str; 6] = ["bash", "cp", "sh", "tee", "touch", "zsh"];
/// How the names start, after `com.apple.`, of services that ordinary programs try and do without.
const USUAL: &str = "CoreServices. SystemConfiguration. analyticsd cfprefsd coreservices. diagnosticd distributed_notifications \
    dnssd logd lsd. metadata. networkd ocspd powerlog system. tccd trustd usymptomsd";
const TIOCSTI: &str = "2147578994";

#[derive(Debug, PartialEq, Eq)]
pub struct LoggedDenial<'a> {
    pub program: &'a str,
    pub pid: Option<i32>,
    pub operation: &'a str,
    pub target: &'a str,
    /// Repeats are folded into a later line, so counts are lower bounds.
    pub times: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogEvent {
    event_message: String,
    #[serde(rename = "processID")]
    process_id: i64,
}

/// The message in one line of `log stream`, without its tag. Any process can log a look-alike, so
/// only the kernel's count.
pub fn tagged_message(line: &[u8], tag: &str) -> Option<String> {
    let event: LogEvent = serde_json::from_slice(line).ok()?;
    if event.process_id != 0 {
        return None;
    }
    let message = event.event_message.strip_suffix(tag)?;
    Some(message.strip_suffix('\n').unwrap_or(message).to_owned())
}

impl<'a> LoggedDenial<'a> {
    pub fn parse(message: &'a str) -> Option<Self> {
        let (who, rest) = message.split_once("deny(")?;
        let (_, what) = rest.split_once(") ")?;
        let (operation, target) = what.split_once(' ').unwrap_or((what, ""));
        let (lead, who) = who.split_once("Sandbox: ").unwrap_or(("", who));
        let times =
            lead.split_once(" duplicate").and_then(|(count, _)| count.parse().ok()).unwrap_or(1);
        // A name may hold parentheses of its own.
        let (program, pid) = who
            .trim_end()
            .strip_suffix(')')
            .and_then(|who| who.rsplit_once('('))
            .unwrap_or_default();
        Some(Self { program, pid: pid.parse().ok(), operation, target, times })
    }

    /// `None` for what the fence did not cause.
    pub fn block(&self, rules: &Rules) -> Option<Block> {
        let on_disk = |path: &Path| EntryKind::from(path.symlink_metadata());
        let refusal = |action, path| rules.judge(Operation::Path(action, path), &on_disk).refusal();
        if let Some((action, need)) = self.file_action() {
            let path = self.path(action);
            if action == Action::Delete && rules.is_granted_place(path) && is_full_folder(path) {
                return None;
            }
            need.check(path, nix::unistd::geteuid().as_raw()).ok()?;
            // Seatbelt also pins the folders above a protected path, which the judge allows.
            let is_above = rules.protections.iter().any(|found| found.path.starts_with(path));
            let rule = refusal(action, path).unwrap_or(if is_above {
                Rule::Protected
            } else {
                Rule::Outside
            });
            return Some(Block {
                action,
                target: Target::Path(path.to_owned()),
                rule,
                program: self.program.into(),
            });
        }
        let words =
            || Target::Other(format!("{} {}", self.operation, self.target).trim_end().to_owned());
        let (action, target, rule) = match self.operation {
            "file-read-data" if refusal(Action::Read, self.target.as_ref()).is_some() => {
                // The log names only the interpreter, so any script of its may be the tool.
                let is_interpreter = ["node", "python"]
                    .iter()
                    .any(|name| self.program.to_lowercase().starts_with(name));
                let path = Path::new(self.target);
                let is_probe =
                    rules.substitute(path, |name| self.program.starts_with(name)).is_some()
                        || is_interpreter && rules.probes.iter().any(|probe| probe.path == path);
                (
                    Action::Read,
                    Target::Path(path.into()),
                    if is_probe { Rule::Optional } else { Rule::Hidden },
                )
            }
            "network-outbound" if self.target.starts_with('/') => {
                (Action::Connect, Target::Path(self.target.into()), Rule::Socket)
            }
            // The log leaves the address out.
            "network-outbound" if rules.network.is_some() => (
                Action::Connect,
                Target::Other(self.target.trim_start_matches("remote:").to_owned()),
                Rule::Network,
            ),
            "signal" => (Action::Signal, Target::Other(self.signal()?), Rule::Outside),
            "file-ioctl" if self.target.contains(TIOCSTI) || self.target.contains("\"t\" 114") => {
                (Action::Type, Target::terminal_input(), Rule::Terminal)
            }
            "forbidden-sandbox-reinit" => (Action::Sandbox, Target::own_sandbox(), Rule::Nesting),
            "forbidden-exec-sugid"
            | "lsopen"
            | "job-creation"
            | "appleevent-send"
            | "user-preference-write"
            | "file-mount"
            | "file-unmount"
            | "system-fcntl" => (Action::System, words(), Rule::System),
            _ => {
                let service = Service::denied(&format!("{} {}", self.operation, self.target));
                let is_usual = |name: &str| {
                    name.strip_prefix("com.apple.")
                        .is_some_and(|rest| USUAL.split(' ').any(|start| rest.starts_with(start)))
                };
                let may_matter = service.is_some_and(|service| !is_usual(service.name()));
                (Action::System, words(), if may_matter { Rule::Service } else { Rule::Optional })
            }
        };
        Some(Block { action, target, rule, program: self.program.into() })
    }

    /// A refused link names its source and then its destination, and either may hold spaces.
    fn path(&self, action: Action) -> &Path {
        let mut starts =
            self.target.match_indices(" /").map(|(at, _)| Path::new(&self.target[..at]));
        let source =
            starts.find(|start| action == Action::Link && start.symlink_metadata().is_ok());
        source.unwrap_or(Path::new(self.target))
    }

    fn file_action(&self) -> Option<(Action, Precondition)> {
        if self.operation.starts_with("forbidden-link") {
            return Some((Action::Link, Precondition::OwnedOrWritable));
        }
        // The log does not say whether a file or a folder was to be made.
        let is_folder = self.program == "mkdir"
            || !WRITERS.contains(&self.program) && !looks_like_file(Path::new(self.target));
        if !self.target.starts_with('/') {
            return None;
        }
        Some(match self.operation.strip_prefix("file-")? {
            "write-create" if is_folder => (Action::Mkdir, Precondition::FreeName),
            "write-create" | "write-data" => (Action::Write, Precondition::WritableOrNew),
            "write-unlink" => (Action::Delete, Precondition::Movable),
            "write-mode" | "write-setugid" => (Action::Chmod, Precondition::Owned),
            "write-owner" => (Action::Chown, Precondition::Owned),
            "write-times" => (Action::Times, Precondition::OwnedOrWritable),
            "write-xattr" => (Action::Xattr, Precondition::OwnedOrWritable),
            "write-flags" => (Action::Flags, Precondition::Owned),
            "link" => (Action::Link, Precondition::OwnedOrWritable),
            other if other.starts_with("write") => (Action::Write, Precondition::Writable),
            _ => return None,
        })
    }

    /// From `others [Safari(5085)] signum:15`. `None` for signal 0.
    fn signal(&self) -> Option<String> {
        let (whom, number) = self.target.rsplit_once(" signum:").unwrap_or((self.target, ""));
        let name = number.parse().map_or_else(|_| "a signal".to_owned(), crate::sys::signals::name);
        let named = whom.split_once('[').and_then(|(_, named)| named.strip_suffix(']'));
        (number != "0").then(|| format!("{name} to {}", named.unwrap_or(whom)))
    }
}
