//! Finds the record that a subcommand means, and names it for the user.

use std::path::{Path, PathBuf};

use super::when;
use crate::config::{Host, LeftOut, Policy, Project, Request};
use crate::error::{Error, Result};
use crate::fence::events::ChangeEvents;
use crate::sys::paths::Origin as Lookup;
use crate::text;
use crate::undo::{self, Change, History, Kind, Record, Selection, Store, Time};

pub struct Records {
    pub store: Store,
    pub host: Host,
    project: Result<Project>,
    /// Why a run would not be recorded here.
    why_off: Option<String>,
    left_out: LeftOut,
}

impl Records {
    /// Works when the root or the working directory is gone, or the policy is broken.
    pub fn find(request: &Request, events: ChangeEvents) -> Result<Self> {
        let host = Host::current_or_gone();
        let policy = Policy::resolve(request, &[], Host::current_or_gone());
        let why_off = policy.as_ref().ok().and_then(|policy| undo::method(policy, events).err());
        let left_out = policy.map(|policy| policy.undo.left_out).unwrap_or_default();
        let named = request.root.as_deref().or(host.variable("FENCED_ROOT").map(Path::new));
        let project = match host.resolve(named.unwrap_or(&host.working_dir)) {
            Ok(gone) if !gone.exists() => Ok(Project::at(gone, &host)),
            _ => Project::find(request.root.as_deref(), &host),
        };
        Ok(Self { store: Store::of(&host)?, host, project, why_off, left_out })
    }

    pub fn project(&self) -> Result<&Project> {
        self.project.as_ref().map_err(Clone::clone)
    }

    pub fn history(&self) -> Result<History> {
        Ok(History::of(self.project()?, &self.host, &self.store))
    }

    /// The history that has the record whose id starts like this, and the whole id.
    pub fn holding(&self, prefix: &str) -> Result<(History, String)> {
        History::holding(
            &prefix.to_ascii_lowercase(),
            self.project.as_ref().ok(),
            &self.host,
            &self.store,
        )
    }

    /// Without an id: the latest loss that is still lost, else the latest change.
    pub fn select(&self, id: Option<&str>) -> Result<(History, Selection)> {
        if let Some(id) = id {
            return self.holding(id).map(|(history, id)| (history, Selection::Named(vec![id])));
        }
        let history = self.history()?;
        let selection = history.latest()?.ok_or_else(|| self.none_yet(&history))?;
        Ok((history, selection))
    }

    pub fn select_since(&self, since: &str) -> Result<(History, Selection)> {
        let moment = self.moment(since)?;
        let history = if is_id(since) { self.holding(since)?.0 } else { self.history()? };
        if history.records.is_empty() && history.damaged.is_empty() {
            return Err(self.none_yet(&history));
        }
        Ok((history, Selection::Since(moment)))
    }

    pub fn select_session(&self, given: &str, takes_shared: bool) -> Result<(History, Selection)> {
        let history = self.history()?;
        let id = history.session_named(given)?;
        Ok((history, Selection::Session { id, takes_shared }))
    }

    /// The time that `--since` names.
    pub fn moment(&self, since: &str) -> Result<Time> {
        if is_id(since) {
            let hint = "--since takes an id from `fenced history`, an age such as 10m, or a time such as 14:05";
            let (history, id) = self.holding(since).map_err(|error| error.hint(hint))?;
            return Ok(history.get(&id)?.head.started);
        }
        when::moment(since, &jiff::Zoned::now()).ok_or_else(|| {
            Error::new(format!("cannot read --since {}", text::quote(since)))
                .hint("give an age such as 10m, a time such as 14:05, or a record's id")
        })
    }

    /// The paths that a user may mean by `named`, the likeliest first.
    pub fn spellings(&self, named: &Path, root: Option<&Path>) -> Vec<PathBuf> {
        let here = &self.host.working_dir;
        let resolved =
            Lookup::at(here).walk(named, false, |_, target| nix::Result::Ok(target)).ok();
        // The path may lie below a link that the run put in place of a folder.
        let root = root.or(self.project.as_ref().ok().map(|project| &*project.root));
        let as_written = [&**here]
            .into_iter()
            .chain(root)
            .map(|folder| folder.join(named).components().collect());
        resolved.into_iter().chain(as_written).collect()
    }

    pub fn is_regenerated(&self, path: &Path) -> bool {
        self.left_out.names(path)
    }

    pub fn say_if_off(&self) {
        self.why_off.iter().for_each(|why| text::say(&format!("undo is off here: {why}")));
    }

    pub fn none_yet(&self, history: &History) -> Error {
        let error = Error::new("this project has no records");
        if let Some(record) = history.in_temp.iter().rfind(|at| history.is_standing_loss(at)) {
            let (root, id) = (self.host.show(&record.head.root), &record.id);
            return error.hint(format!(
                "a run in {root} deleted files in temp, and `fenced undo {id}` brings those back"
            ));
        }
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
        let words = if head.is_snapshot() { "snapshot".to_owned() } else { head.command_line() };
        let label = head.label.iter().map(|label| format!(": {}", text::shorten(label, 120)));
        let is_elsewhere = self.project.as_ref().is_ok_and(|project| project.root != head.root);
        let place = is_elsewhere.then(|| format!(" (in {})", self.host.show(&head.root)));
        let session =
            head.session.as_ref().map(|session| format!("  [session {}]", session.short_id()));
        let what: String = [text::shorten(&words, 56)]
            .into_iter()
            .chain(label)
            .chain(place)
            .chain(session)
            .collect();
        format!("{}  {:12}{}", record.id, text::ago(head.started.age()), text::inert(what))
    }

    pub fn name(&self, change: &Change, record: &Record) -> String {
        let slash = if change.kind() == Kind::Folder { "/" } else { "" };
        self.path(change.shown_path(), record) + slash
    }

    pub fn path(&self, path: &Path, record: &Record) -> String {
        match path.strip_prefix(&record.head.root) {
            Ok(inside) if !inside.as_os_str().is_empty() => text::inert(inside),
            _ => self.host.show(path),
        }
    }
}

/// A few hex digits can also be read as a number of days.
fn is_id(since: &str) -> bool {
    since.bytes().all(|byte| byte.is_ascii_hexdigit())
        && (since.len() > 3 || when::moment(since, &jiff::Zoned::now()).is_none())
}
