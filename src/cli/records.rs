//! Finds the record that a subcommand means, and names it for the user.

use std::path::Path;

use crate::config::{Host, Policy, Project, Request};
use crate::error::{Error, Result};
use crate::fence::events::ChangeEvents;
use crate::text;
use crate::undo::{self, Change, Kind, Opened, Origin, Record, Store, Time, Tree};

pub struct Records {
    pub store: Store,
    pub host: Host,
    project: Result<Project>,
    /// Why a run would not be recorded here.
    why_off: Option<String>,
}

impl Records {
    /// Works when the root or the working directory is gone, or the policy is broken.
    pub fn find(request: &Request, events: ChangeEvents) -> Result<Self> {
        let host = Host::current_or_gone();
        let policy = Policy::resolve(request, &[], Host::current_or_gone());
        let why_off = policy.as_ref().ok().and_then(|policy| why_off(policy, events));
        let named = request.root.as_deref().or(host.variable("FENCED_ROOT").map(Path::new));
        let project = match host.resolve(named.unwrap_or(&host.working_dir)) {
            Ok(gone) if !gone.exists() => Ok(Project::at(gone, &host)),
            _ => Project::find(request.root.as_deref(), &host),
        };
        Ok(Self { store: Store::of(&host)?, host, project, why_off })
    }

    pub fn has_project(&self) -> Result<()> {
        self.project.as_ref().map(drop).map_err(Clone::clone)
    }

    /// Oldest first.
    pub fn of_project(&self) -> Vec<Record> {
        let all = self.project.iter().flat_map(|project| self.store.records(project, &self.host));
        all.filter_map(|record| undo::adopt(record, &self.store)).collect()
    }

    /// Without an id: the latest announced loss that is not dealt with, else the latest change.
    pub fn choose(&self, id: Option<&str>) -> Result<Opened> {
        if let Some(id) = id {
            let empty = || Error::new(format!("the record {id} held no change, and is gone"));
            return Opened::read(undo::adopt(self.store.find(id)?, &self.store).ok_or_else(empty)?);
        }
        self.has_project()?;
        let all = self.of_project();
        if let Some(Record { head, summary: Some(summary), .. }) = all.last()
            && let Origin::Undo { of, .. } = &head.origin
            && summary.was_interrupted
        {
            return self.choose(Some(of));
        }
        let latest_work = all.iter().rposition(|at| !matches!(at.head.origin, Origin::Undo { .. }));
        let mut latest = None;
        for (index, record) in all.iter().enumerate().rev() {
            let is_quiet = record.head.command.is_empty()
                || record.summary.is_some() && !record.was_announced();
            // Running `undo` twice must not delete everything again.
            let is_over = Some(index) != latest_work && Self::undo_of(record, &all).is_some();
            let is_rescue = all.iter().any(|lost| {
                matches!(&record.head.origin, Origin::Undo { of, .. } if *of == lost.id)
                    && lost.summary.as_ref().is_some_and(|summary| summary.loss.is_some())
            });
            if is_rescue || latest.is_some() && (is_quiet || is_over) {
                continue;
            }
            let opened = Opened::read(record.clone())?;
            if opened.summary.loss.is_some()
                && !is_over
                && (latest.is_none() || is_still_lost(&opened))
            {
                return Ok(opened);
            } else if opened.changes.iter().any(|change| opened.is_undone_by_default(change)) {
                latest.get_or_insert(opened);
            }
        }
        latest.map_or_else(|| Opened::read(all.last().ok_or_else(|| self.none_yet())?.clone()), Ok)
    }

    /// The undo that took all of `record` back, and still stands.
    pub fn undo_of<'a>(record: &Record, all: &'a [Record]) -> Option<&'a Record> {
        all.iter().rev().find(|undo| {
            matches!(&undo.head.origin, Origin::Undo { of, is_whole: true } if *of == record.id)
                && undo.head.started > record.head.started
                && undo.summary.as_ref().is_some_and(|summary| !summary.was_interrupted)
                && Self::undo_of(undo, all).is_none()
        })
    }

    pub fn say_if_off(&self) {
        self.why_off.iter().for_each(|why| text::say(&format!("undo is off here: {why}")));
    }

    pub fn none_yet(&self) -> Error {
        let error = Error::new("this project has no records");
        match &self.why_off {
            Some(why) => error.hint(format!("undo is off here: {why}")),
            None => error.hint(
                "a fenced command that changes a file leaves one, and so does `fenced snapshot`",
            ),
        }
    }

    /// "1a2b3c4d  5 min ago   npm test".
    pub fn title(&self, record: &Record) -> String {
        let head = &record.head;
        let words = match &head.command[..] {
            [shell, flag, line, ..] if shell == "/bin/sh" && flag == "-c" => line.clone(),
            [] => "snapshot".to_owned(),
            words => words.iter().map(text::quote).collect::<Vec<_>>().join(" "),
        };
        let label = head.label.iter().map(|label| format!(": {}", text::shorten(label, 120)));
        let is_elsewhere = self.project.as_ref().is_ok_and(|project| project.root != head.root);
        let place = is_elsewhere.then(|| format!(" (in {})", self.host.show(&head.root)));
        let what: String =
            [text::shorten(&words, 56)].into_iter().chain(label).chain(place).collect();
        format!(
            "{}  {:12}{}",
            record.id,
            text::ago(Time::now().since(head.started)),
            text::inert(what)
        )
    }

    pub fn name(&self, change: &Change, record: &Record) -> String {
        let slash = if change.kind() == Kind::Folder { "/" } else { "" };
        self.path(&change.intent.path, record) + slash
    }

    pub fn path(&self, path: &Path, record: &Record) -> String {
        match path.strip_prefix(&record.head.root) {
            Ok(inside) if !inside.as_os_str().is_empty() => text::inert(inside),
            _ => self.host.show(path),
        }
    }
}

fn is_still_lost(opened: &Opened) -> bool {
    let mut tree = Tree::default();
    let mut lost =
        opened.changes.iter().filter(|at| at.intent.before.is_some_and(|at| at.size > 0));
    lost.any(|change| {
        let is_wiped = change.after().is_none_or(|after| after.size == 0);
        is_wiped && tree.stamp(&change.intent.path).is_none_or(|now| now.size == 0)
    })
}

pub fn why_off(policy: &Policy, events: ChangeEvents) -> Option<String> {
    let enabled = &policy.undo.enabled;
    match events {
        _ if !enabled.value => {
            Some(format!("switched off ({})", policy.host.describe(&enabled.source)))
        }
        _ if policy.host.state_folder().is_none() => {
            Some("there is no HOME to keep it in".to_owned())
        }
        ChangeEvents::Unavailable(why) => Some(format!("it needs the supervisor, but {why}")),
        ChangeEvents::NeverOnThisSystem => undo::snapshot::refusal(policy.root(), &policy.host)
            .map(|why| format!("the root {why}")),
        ChangeEvents::Sent => None,
    }
}
