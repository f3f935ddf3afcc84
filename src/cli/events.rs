//! `fenced history --events`.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Write;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::args::HistoryArgs;
use super::print;
use super::records::Records;
use crate::config::command_line;
use crate::config::event_log::{self, EventKind, LoggedEvent};
use crate::error::{Context, Result};
use crate::text;
use crate::undo::{self, LossState};

const POLL: Duration = Duration::from_millis(250);
/// Besides the losses that still stand, unless `--all` is given.
const MOST_ROWS: usize = 15;
const PASS_OFFER: Duration = Duration::from_secs(24 * 3600);

/// Reads what has been added to the log since its last call.
struct LogReader<'a> {
    records: &'a Records,
    args: &'a HistoryArgs,
    since: String,
    /// By inode, which stays the same when a full file is renamed.
    offsets: HashMap<u64, u64>,
}

/// Events that are shown as one.
struct EventRow<'a> {
    latest: &'a LoggedEvent,
    whats: BTreeSet<&'a str>,
    count: usize,
}

pub fn events(records: &Records, args: &HistoryArgs) -> Result<i32> {
    let since = match &args.range.since {
        Some(since) => records.moment(since)?.into(),
        None if args.follow => SystemTime::now(),
        None => SystemTime::UNIX_EPOCH,
    };
    let mut reader =
        LogReader { records, args, since: event_log::spell_time(since), offsets: HashMap::new() };
    loop {
        let events = reader.read()?;
        if args.output.json {
            print(&as_json(&events, records))?;
        } else if events.is_empty() && !args.follow {
            let hint = if args.everywhere {
                ""
            } else {
                " in this project; --everywhere lists the others too"
            };
            text::say(&format!("no blocks, refusals, losses or limits{hint}"));
        } else {
            print(&table(&events, records, args))?;
        }
        if !args.follow {
            return Ok(0);
        }
        std::thread::sleep(POLL);
    }
}

impl LogReader<'_> {
    /// Oldest first.
    fn read(&mut self) -> Result<Vec<LoggedEvent>> {
        let project = if self.args.everywhere { None } else { Some(self.records.project()?) };
        let step = "cannot read the event log, which is closed where `hide` is set";
        let (mut events, mut offsets) = (Vec::new(), HashMap::new());
        for path in event_log::files(&self.records.host).context(step)? {
            let mut file = match std::fs::File::open(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                file => file.context(step)?,
            };
            let (found, mut bytes) = (file.metadata().context(step)?, Vec::new());
            let start = self
                .offsets
                .get(&found.ino())
                .copied()
                .filter(|&start| start <= found.len())
                .unwrap_or(0);
            file.seek(SeekFrom::Start(start))
                .and_then(|_| file.read_to_end(&mut bytes))
                .context(step)?;
            let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
            offsets.insert(found.ino(), start + whole as u64);
            events.extend(event_log::parse(&bytes[..whole]));
        }
        self.offsets = offsets;
        events.retain(|event| {
            let is_of_session =
                |given: &String| event.agent_session().is_some_and(|own| own.is_named(given));
            event.time >= self.since
                && self.args.range.session.as_ref().is_none_or(is_of_session)
                && project.is_none_or(|project| Path::new(&event.root).starts_with(project.top()))
        });
        events.sort_by(|one, other| one.time.cmp(&other.time));
        Ok(events)
    }
}

/// A loss's next step is worked out now, since the tree may have changed.
fn losses_now(events: &[LoggedEvent], records: &Records) -> HashMap<String, LossState> {
    undo::loss_states(
        &records.store,
        &events.iter().filter_map(|event| event.record.as_deref()).collect(),
    )
}

fn next_step(event: &LoggedEvent, losses: &HashMap<String, LossState>) -> String {
    match event.record.as_ref().map(|id| losses.get(id)) {
        Some(Some(LossState::Standing(step))) => step.clone(),
        Some(Some(LossState::Back)) => "that is back, or was made anew".to_owned(),
        Some(None) => "its undo record has expired or was pruned".to_owned(),
        None if event.next.starts_with("fenced pass") && event.age() > PASS_OFFER => {
            "nothing was run".to_owned()
        }
        None => event.next.clone(),
    }
}

fn is_standing(event: &LoggedEvent, losses: &HashMap<String, LossState>) -> bool {
    matches!(event.record.as_ref().and_then(|id| losses.get(id)), Some(LossState::Standing(_)))
}

fn as_json(events: &[LoggedEvent], records: &Records) -> String {
    let (losses, mut lines) = (losses_now(events, records), String::new());
    for event in events {
        let mut object = serde_json::to_value(event).unwrap_or_default();
        object["next"] = next_step(event, &losses).into();
        object["still_lost"] = is_standing(event, &losses).into();
        let _ = writeln!(lines, "{object}");
    }
    lines
}

fn table(events: &[LoggedEvent], records: &Records, args: &HistoryArgs) -> String {
    let losses = losses_now(events, records);
    let (mut standing, mut others): (Vec<_>, Vec<_>) =
        fold(events).into_iter().partition(|row| is_standing(row.latest, &losses));
    let mut table = String::new();
    let hidden = if args.all || args.follow { 0 } else { others.len().saturating_sub(MOST_ROWS) };
    // What has ended a job, or was refused, matters more than a block.
    others.sort_by_key(|row| {
        (row.latest.kind == EventKind::Loss, row.latest.kind, std::cmp::Reverse(&row.latest.time))
    });
    others.truncate(others.len() - hidden);
    others.sort_by_key(|row| &row.latest.time);
    // The latest loss is taken back first, so that each undo finds the tree as its job left it.
    standing.reverse();
    for row in standing.iter().chain(&others) {
        let (event, here) = (row.latest, records.project().ok().map(|project| &*project.root));
        let root = Path::new(&event.root);
        let mut facts = vec![text::ago(event.age())];
        facts.extend((row.count > 1).then(|| format!("{} times", row.count)));
        facts.extend(event.agent_session().map(|session| session.title()));
        facts.extend((args.everywhere || here != Some(root)).then(|| records.host.show(root)));
        facts.push(format!("`{}`", text::shorten(&command_line(&event.command), 60)));
        let more = if row.whats.len() > 1 {
            format!(", and {} more", row.whats.len() - 1)
        } else {
            String::new()
        };
        let mut next = next_step(event, &losses);
        let needs_root =
            next.starts_with("fenced ") && event.kind == EventKind::Block && here != Some(root);
        if needs_root {
            next = format!("cd {} && {next}", text::quote_path(root, records.host.home.as_deref()));
        }
        let kind = if is_standing(event, &losses) { "LOST" } else { event.kind.name() };
        let _ = writeln!(
            table,
            "{kind:9}{}{more} ({})",
            text::inert(&event.what),
            text::inert(facts.join(", "))
        );
        let _ = writeln!(table, "         next: {}", text::inert(next));
    }
    if hidden > 0 {
        let _ = writeln!(table, "({hidden} more; --all lists them, and --since narrows them)");
    }
    table
}

/// In the order of their latest events.
fn fold(events: &[LoggedEvent]) -> Vec<EventRow<'_>> {
    let mut rows: HashMap<_, EventRow> = HashMap::new();
    for event in events {
        let sameness = match event.kind {
            EventKind::Loss => event.record.clone().unwrap_or_default(),
            EventKind::Block if event.next.starts_with("fenced allow") => event.next.clone(),
            EventKind::Block => format!("{:?} {:?}", event.what.split(' ').next(), event.command),
            EventKind::Limit | EventKind::Refusal => format!("{:?}", event.command),
        };
        let row = rows.entry((&event.root, event.kind, sameness));
        let row = row.or_insert(EventRow { latest: event, whats: BTreeSet::new(), count: 0 });
        (row.latest, row.count) = (event, row.count + 1);
        row.whats.insert(&event.what);
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| &row.latest.time);
    rows
}
