//! The keys that say how a run is carried out, as opposed to what it may do.

use std::path::{Path, PathBuf};
use std::time::Duration;

use super::RunKeys;
use super::admission::{Admission, Consequence, Fate, Rank};
use super::host::Host;
use super::layers::Layers;
use super::precedence::{Key, Order, default};
use super::widening::Widening;
use crate::error::{Error, Result};
use crate::rules::{Source, Sourced};
use crate::text;

impl RunKeys {
    pub(super) fn settle(
        layers: &Layers,
        root: &Path,
        host: &Host,
        admission: &mut Admission,
    ) -> Result<Self> {
        let timeout = Key::new("timeout", |settings| &settings.timeout);
        let timeout = timeout.ordered(Order::LessIsStricter).settle(
            layers,
            default(Duration::MAX),
            admission,
        );
        let mut switch = |key: Key<bool>| {
            key.ordered(Order::LessIsStricter).settle(layers, default(false), admission).value
        };
        Ok(Self {
            timeout: (timeout.source != Source::Default).then_some(timeout.value),
            quiet: switch(Key::new("quiet", |settings| &settings.quiet)),
            kernel_only: switch(Key::new("kernel_only", |settings| &settings.kernel_only)),
            best_effort: forbiddable(
                Key::new("best_effort", |settings| &settings.best_effort),
                layers,
                host,
                admission,
            )?
            .is_some(),
            report: report(layers, root, host, admission)?,
        })
    }
}

/// Returns who has switched the key on. `false` in any file forbids that, whatever that file's rank.
pub(super) fn forbiddable(
    key: Key<bool>,
    layers: &Layers,
    host: &Host,
    admission: &mut Admission,
) -> Result<Option<Source>> {
    let entries =
        || layers.0.iter().filter_map(|at| Some((at.rank, (key.get)(&at.settings).as_ref()?)));
    let ban = entries().find(|(_, entry)| !entry.value).map(|(_, entry)| &entry.source);
    let mut switched_by = None;
    for (rank, entry) in entries() {
        let consequence = match ban {
            _ if !entry.value => Consequence::Harmless,
            Some(ban) if entry.source == Source::Flag => {
                return Err(Error::new(format!(
                    "{} forbids --{}",
                    host.describe(ban),
                    key.name.replace('_', "-")
                )));
            }
            Some(ban) => Consequence::Contradicts(ban.clone()),
            None => Consequence::Widens(Widening::Setting(key.name.into(), "true".into())),
        };
        if admission.admits(rank, key.name, entry, consequence) && entry.value {
            switched_by.get_or_insert(entry.source.clone());
        }
    }
    Ok(switched_by)
}

/// A report is written with the user's rights, so a project's file needs approval for its place.
fn report(
    layers: &Layers,
    root: &Path,
    host: &Host,
    admission: &mut Admission,
) -> Result<Option<PathBuf>> {
    let mut settled: Option<(&Sourced<PathBuf>, PathBuf)> = None;
    for layer in &layers.0 {
        let Some(entry) = &layer.settings.report else { continue };
        if layer.rank == Rank::Restricting {
            admission.ignore("report", entry);
            continue;
        }
        // The fence around this one reads the same file, and writes the report.
        if host.is_fenced() && matches!(layer.rank, Rank::System | Rank::User) {
            admission.admits(layer.rank, "report", entry, Consequence::Harmless);
            continue;
        }
        let located = match entry.source {
            Source::Flag => Some(entry.value.clone()),
            _ => layer.locate_in_project(entry, &host.working_dir, host)?,
        };
        let Some(path) = located else {
            admission.admits(layer.rank, "report", entry, Consequence::Empty);
            continue;
        };
        // An approval holds in every worktree.
        let in_project = path.strip_prefix(root).unwrap_or(&path);
        let widening = Widening::Setting("report".into(), text::quote(in_project));
        if admission.admits(layer.rank, "report", entry, Consequence::Widens(widening))
            && let Some((earlier, _)) = settled.replace((entry, path))
        {
            admission.revise("report", earlier, Fate::Replaced(entry.source.clone()));
        }
    }
    Ok(settled.map(|(_, path)| path))
}
