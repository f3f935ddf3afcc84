//! The work of one agent's session, apart from what others did in the same checkout.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use super::git;
use super::history::History;
use super::log::Change;
use super::records::Record;
use super::store::Stamp;
use super::view::View;
use crate::error::{Error, Result};
use crate::rules::AgentSession;
use crate::text;

const MOST_NAMED: usize = 10;

impl History {
    /// The whole id of the one session that `given` names.
    pub fn session_named(&self, given: &str) -> Result<String> {
        let sessions = self.records.iter().filter_map(|record| record.head.session.as_ref());
        let named: BTreeSet<_> = sessions
            .filter(|session| session.is_named(given))
            .map(|session| &*session.id)
            .collect();
        match Vec::from_iter(named)[..] {
            [id] => Ok(id.to_owned()),
            [] => Err(Error::new(format!(
                "this project has no record of a session {}",
                text::quote(given)
            ))
            .hint("`fenced history` shows the session of each record")),
            ref several => {
                let ids = text::shorten(&several.join(", "), 200);
                Err(Error::new(format!("{} fits several sessions: {ids}", text::quote(given)))
                    .hint("give more of the id"))
            }
        }
    }

    /// Taking back a path that somebody else has changed since would take their work
    /// back too. Such paths are left out and named, unless `takes_shared`.
    pub(super) fn view_of_session(&self, id: &str, takes_shared: bool) -> Result<Option<View>> {
        let is_own = |session: &AgentSession| session.id == id;
        // A snapshot has everybody's changes.
        let records: Vec<_> = (self.records.iter())
            .filter(|record| {
                record.head.session.as_ref().is_some_and(is_own) && !record.head.is_snapshot()
            })
            .collect();
        let Some(last) = records.last() else { return Ok(None) };
        let shared = if takes_shared { BTreeSet::new() } else { self.shared_paths(&records)? };
        let is_shared = |path: &Path| path.ancestors().any(|above| shared.contains(above));
        let view =
            View::of_parts(&records, |_, change| is_work(change) && !is_shared(&change.path))?;
        if shared.is_empty() {
            return Ok(Some(view));
        }
        let mut names: Vec<_> = (shared.iter().take(MOST_NAMED))
            .map(|path| text::inert(path.strip_prefix(&last.head.root).unwrap_or(path)))
            .collect();
        names.extend(
            (shared.len() > MOST_NAMED).then(|| format!("{} more", shared.len() - MOST_NAMED)),
        );
        let gap = format!(
            "somebody else also changed {}, so that is left as it is; \
             `--force` takes back the work of both there",
            text::list(&names)
        );
        Ok(Some(View { gap: Some(gap), ..view }))
    }

    /// The paths that somebody else has changed since `own` first did. A git directory counts as one path.
    fn shared_paths(&self, own: &[&Record]) -> Result<BTreeSet<PathBuf>> {
        let (mut left, mut shared) = (HashMap::<PathBuf, Change>::new(), BTreeSet::new());
        let (mut first_changed, mut renames) = (HashMap::new(), Vec::new());
        for record in own {
            for (place, change) in changes_by_place(record)? {
                // An edit outside any fence has no record, and shows only as a gap between two of these.
                if left
                    .get(change.earlier_path())
                    .is_some_and(|earlier| !is_continued(earlier, &change))
                {
                    shared.insert(place.clone());
                }
                renames.extend(change.renamed_to.clone().map(|to| [place.clone(), to]));
                first_changed.entry(place).or_insert(change.started);
                left.insert(change.path.clone(), change);
            }
        }
        let is_others = |record: &&Record| {
            own.iter().all(|own| own.id != record.id)
                && own.first().is_some_and(|first| record.summary.ended >= first.head.started)
                && !record.head.is_snapshot()
                && !record.head.is_undo()
                && self.undone_by(&record.id).is_none()
        };
        for record in self.records.iter().filter(is_others) {
            for (place, change) in changes_by_place(record)? {
                if first_changed.get(&place).is_some_and(|&first| change.ended >= first) {
                    shared.insert(place);
                }
            }
        }
        // Both names of a rename go back together, or neither does.
        while let Some(index) =
            renames.iter().position(|names| names.iter().any(|name| shared.contains(name)))
        {
            shared.extend(renames.swap_remove(index));
        }
        Ok(shared)
    }
}

/// Each change with its path, or with its git directory. An agent's own state is left out.
fn changes_by_place(record: &Record) -> Result<Vec<(PathBuf, Change)>> {
    let mut changes = record.difference()?.changes;
    changes.retain(|change| is_work(change) && !record.head.is_state(&change.path));
    let repositories = git::repositories(&record.head, &changes);
    let place =
        |change: &Change| repositories.holding(&change.path).unwrap_or(&change.path).to_owned();
    Ok(changes.into_iter().map(|change| (place(&change), change)).collect())
}

/// An agent rewrites its own files in temp all the time.
fn is_work(change: &Change) -> bool {
    !change.is_in_temp || change.is_lost
}

fn is_continued(earlier: &Change, later: &Change) -> bool {
    let is_same = |left: Option<Stamp>, found: Option<Stamp>| match (left, found) {
        (Some(left), Some(found)) => left.resembles(&found),
        (left, found) => left.is_none() && found.is_none(),
    };
    // `git status` writes the index anew, with the same content staged.
    is_same(earlier.after, later.before)
        || earlier.digest_after.is_some() && earlier.digest_after == later.digest_before
}
