//! What the card and the report say of a job that a limit has ended.

use serde_json::{Value, json};

use crate::config::Policy;
use crate::fence::events::{Excess, Limit, LimitCause};
use crate::rules::{Resource, Source};
use crate::text;

impl Limit {
    /// As the report spells it.
    pub fn kind(&self) -> &'static str {
        match &self.cause {
            LimitCause::Excess(excess) => excess.resource.name(),
            LimitCause::Delete { .. } => "delete",
        }
    }
}

/// The words that follow the command in a headline.
pub fn reason(limit: &Limit) -> String {
    match &limit.cause {
        LimitCause::Excess(Excess { resource, cap: Some(_), .. }) => {
            format!("at its limit on {}", resource.name())
        }
        LimitCause::Excess(Excess { resource, .. }) => {
            format!("before {} ran out", resource.name())
        }
        LimitCause::Delete { .. } => "for a runaway delete".to_owned(),
    }
}

/// Who took how much of what.
pub fn facts(limit: &Limit, policy: &Policy) -> String {
    let excess = match &limit.cause {
        LimitCause::Excess(excess) => excess,
        LimitCause::Delete { top, program, .. } => {
            return format!("{} was deleting in {}.", text::inert(program), policy.show(top));
        }
    };
    let amount = |number| match excess.resource {
        Resource::Processes if excess.cap.is_none() => format!("{number} processes and threads"),
        Resource::Processes => text::count(number, "process", "processes"),
        Resource::Disk if excess.counts_files => text::count(number, "file", "files"),
        _ => text::size(number),
    };
    let took = match excess.resource {
        Resource::Memory => format!("It took {} of memory", amount(excess.used)),
        Resource::Processes => format!("It had {}", amount(excess.used)),
        Resource::Disk => format!("It added {}", amount(excess.used)),
    };
    let mut sentences = match (excess.cap, excess.free, &excess.disk) {
        (Some(cap), ..) => {
            format!("{took}, and the limit is {} ({}).", amount(cap), source_of(limit, policy))
        }
        (_, Some(free), Some(disk)) => {
            format!("{took} to the disk of {}, which has {} left.", policy.show(disk), amount(free))
        }
        (_, free, _) if excess.resource == Resource::Processes => {
            format!("{took}, with room for {} more.", free.unwrap_or(0))
        }
        (_, free, _) => format!("{took}, with {} left.", amount(free.unwrap_or(0))),
    };
    if let Some(taker) = &excess.taker {
        let program = text::inert(&taker.program);
        let who = match taker.processes {
            1 => format!("{program} (pid {})", taker.pid),
            _ => format!("the processes of {program}"),
        };
        sentences += &match excess.resource {
            Resource::Memory => format!(" The most went to {who}."),
            Resource::Processes => format!(" The most belonged to {who}."),
            Resource::Disk => format!(" The most was written by {who}."),
        };
    }
    if let Some((bytes, path)) = excess.largest_file.as_ref().filter(|(bytes, _)| *bytes > 0) {
        let (size, file) = (text::size(*bytes), policy.show(path));
        sentences += &format!(" The largest part is {size} in {file}. fenced has deleted nothing.");
    }
    sentences
}

/// What to do about it.
pub fn next_step(limit: &Limit, policy: &Policy) -> String {
    let LimitCause::Excess(excess) = &limit.cause else {
        return "That is a bug to find, and never something to allow or to run unfenced. Look for a path \
            that came out empty or too short."
            .to_owned();
    };
    let name = excess.resource.name();
    if let Some(lock) = policy.admitted.lock_on("limits") {
        return format!("The system's policy locks `limits` ({}).", policy.host.describe(lock));
    }
    let (lead, value) = match (excess.cap, excess.resource) {
        (None, _) => ("Look for a loop or a leak. If it really needs all that is left,", "off"),
        (_, Resource::Processes) => ("To raise the limit,", "N"),
        (_, _) => ("To raise the limit,", "SIZE"),
    };
    let in_file = if value == "N" { value.to_owned() } else { format!("\"{value}\"") };
    format!("{lead} pass `--max-{name} {value}`, or set `{name} = {in_file}` under [limits].")
}

fn source_of(limit: &Limit, policy: &Policy) -> String {
    match policy.run.limits.iter().find(|(key, _)| *key == limit.kind()) {
        Some((_, cap)) if cap.source != Source::Flag => policy.host.describe(&cap.source),
        _ => format!("--max-{}", limit.kind()),
    }
}

pub fn to_json(limit: &Limit) -> Value {
    let kind = limit.kind();
    match &limit.cause {
        LimitCause::Delete { top, program, pid } => {
            json!({"kind": kind, "path": top.to_string_lossy(), "program": program.to_string_lossy(), "pid": pid})
        }
        LimitCause::Excess(excess) => json!({
            "kind": kind,
            "used": excess.used,
            "unit": match excess.resource {
                Resource::Processes => "processes",
                _ if excess.counts_files => "files",
                _ => "bytes",
            },
            "cap": excess.cap,
            "free": excess.free,
            "path": excess.largest_file.as_ref().map(|(_, path)| path.to_string_lossy()),
            "program": excess.taker.as_ref().map(|taker| taker.program.to_string_lossy()),
            "pid": excess.taker.as_ref().map(|taker| taker.pid),
        }),
    }
}
