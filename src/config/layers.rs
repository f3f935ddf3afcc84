//! Finds the policy files that apply, and decides which of them wins.

use std::path::{Path, PathBuf};

use super::held::{self, Restrictions};
use super::settings::expand::{Unexpandable, expand};
use super::settings::{PROJECT_FILE, Request, Settings};
use super::trust::{Trust, Widening};
use super::{Host, NetworkMode, Project};
use crate::error::{Context, Error, Result};
use crate::rules::Sourced;
use crate::rules::paths::is_below;
use crate::sys::paths::is_shared_folder;

/// In rising order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rank {
    /// Its restrictions cannot be loosened.
    System,
    User,
    /// A file further up the checkout, or what is held of an earlier one. Only restrictions count.
    Above,
    /// A file that a fenced command or a stranger may have written. What widens needs approval.
    Project,
    /// The command line, and a `--policy` file that no fenced command can write.
    Explicit,
}

pub struct Layer {
    pub rank: Rank,
    pub file: Option<PathBuf>,
    pub settings: Settings,
}

pub struct Layers(pub Vec<Layer>);

/// A key's name, its place in the settings, and how an approval spells its value.
pub struct Key<T>(pub &'static str, pub fn(&Settings) -> &Option<Sourced<T>>, pub fn(&T) -> String);

impl Layers {
    /// `is_exposed` says whether a fenced command could have written or redirected a file.
    pub fn read(
        request: &Request,
        project: &Project,
        host: &Host,
        is_exposed: impl Fn(&Path) -> bool,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut files: Vec<_> =
            host.system_files().into_iter().map(|file| (Rank::System, file)).collect();
        files.extend(host.config_folder().map(|folder| (Rank::User, folder.join("config.toml"))));
        let named = request.policy.as_ref().map(|file| host.working_dir.join(file));
        let named_real = named.as_ref().map(|file| {
            file.canonicalize().context(format_args!("cannot read --policy {}", file.display()))
        });
        let named_real = named_real.transpose()?;
        let mut folders: Vec<_> = project.folders_upward().collect();
        folders.reverse();
        for folder in folders {
            let is_projects = folder == project.root && named.is_none();
            let file = folder.join(PROJECT_FILE);
            if named_real.as_ref() != Some(&file) {
                files.push((if is_projects { Rank::Project } else { Rank::Above }, file));
            }
        }
        files
            .extend(named.map(|file| {
                (if is_exposed(&file) { Rank::Project } else { Rank::Explicit }, file)
            }));

        let (mut layers, mut beyond) = (Vec::new(), from_beyond(project, host));
        beyond.retain(|layer| layer.file != named_real);
        for (rank, file) in files {
            if !matches!(rank, Rank::System | Rank::User) {
                layers.append(&mut beyond);
            }
            let settings = Settings::read(&file)?;
            if matches!(rank, Rank::Above | Rank::Project) {
                let present = settings.as_ref().map(Restrictions::of).unwrap_or_default();
                let removed = held::read(&file, host)?.without(&present);
                if !removed.is_empty() {
                    notes.push(format!(
                        "still applying what a fenced command removed from {} ({}); to drop it, run `fenced trust`",
                        host.show(&file),
                        removed.summary()
                    ));
                    let settings = removed.settings(&file);
                    layers.push(Layer { rank: Rank::Above, file: Some(file.clone()), settings });
                }
            }
            let Some(settings) = settings else { continue };
            if let Some(key) = settings.learn.as_ref().filter(|key| key.value) {
                let error = key.error("`learn` can only be false, which forbids --learn", host);
                return Err(error.hint("to learn what a command needs, pass the flag"));
            }
            if let Some(key) = settings.best_effort.as_ref().filter(|key| key.value) {
                let error =
                    key.error("`best_effort` can only be false, which forbids --best-effort", host);
                return Err(error.hint("to run with what the system has, pass the flag"));
            }
            layers.push(Layer { rank, file: Some(file), settings });
        }
        layers.push(Layer { rank: Rank::Explicit, file: None, settings: request.settings() });
        // A list of hosts restricts an open network, and does not open one that is off.
        let mut is_off = false;
        for Layer { settings, .. } in &mut layers {
            settings.network.take_if(|_| is_off && settings.is_network_implied);
            is_off =
                settings.network.as_ref().map_or(is_off, |mode| mode.value == NetworkMode::Off);
        }
        Ok(Self(layers))
    }

    /// The layers that may widen, with or without approval.
    pub fn granting(&self) -> impl Iterator<Item = &Layer> {
        self.0.iter().filter(|layer| layer.rank != Rank::Above)
    }

    /// The one place where precedence is decided. A greater value is a stricter one.
    pub fn settle<T: Copy + Ord>(
        &self,
        key: Key<T>,
        default: Sourced<T>,
        trust: &mut Trust,
        notes: &mut Vec<String>,
    ) -> Sourced<T> {
        let (Key(key, get, spell), mut settled) = (key, default);
        let (mut by_system, mut from_above) = (None, None);
        for layer in &self.0 {
            let Some(asked) = get(&layer.settings) else { continue };
            let loosens = asked.value < settled.value;
            let applies = match layer.rank {
                _ if Some(asked.value) < by_system => {
                    notes.push(format!(
                        "the system's policy keeps {key} at \"{}\"",
                        spell(&settled.value)
                    ));
                    false
                }
                Rank::Above => !loosens,
                Rank::Project if Some(asked.value) < from_above => false,
                Rank::Project if loosens => {
                    trust.admits(Widening::Setting(key.to_owned(), spell(&asked.value)))
                }
                _ => true,
            };
            match layer.rank {
                Rank::System => by_system = by_system.max(Some(asked.value)),
                Rank::Above => from_above = from_above.max(Some(asked.value)),
                _ => {}
            }
            if applies {
                settled = asked.clone();
            }
        }
        settled
    }
}

/// What files above the checkout protect inside this root, hide, and keep off the network. A fenced
/// `git init` moves the edge of the checkout, and must not lift those. Nothing else in such a file
/// counts, errors included.
fn from_beyond(project: &Project, host: &Host) -> Vec<Layer> {
    let mut layers = Vec::new();
    for folder in project.top().ancestors().skip(1).take_while(|above| !host.covers_home(above)) {
        let file = folder.join(PROJECT_FILE);
        let (present, held) =
            (Settings::read(&file).ok().flatten(), held::read(&file, host).unwrap_or_default());
        let removed = held.without(&present.as_ref().map(Restrictions::of).unwrap_or_default());
        let both = [(!removed.is_empty()).then(|| removed.settings(&file)), present];
        for all in both.into_iter().flatten().filter(|_| !is_shared_folder(folder)) {
            let mut layer = Layer {
                rank: Rank::Above,
                file: Some(file.clone()),
                settings: Settings::default(),
            };
            let keep = |mut entries: Vec<Sourced<PathBuf>>, applies: &dyn Fn(&Path) -> bool| {
                entries.retain(|entry| {
                    layer.locate(entry, host).is_ok_and(|path| {
                        applies(&path) && entry.refuse_pattern("", &path, host).is_ok()
                    })
                });
                entries
            };
            let Settings {
                mut profiles, earlier_readable, hosts, network, is_network_implied, ..
            } = all;
            profiles.retain(|name| super::profiles::is_private(&name.value));
            layer.settings = Settings {
                protect: keep(all.protect, &|path| is_below(path, &project.root)),
                hide: keep(all.hide, &|path| path != project.root),
                readable: keep(all.readable, &|_| true),
                profiles,
                earlier_readable,
                hosts,
                network,
                is_network_implied,
                ..Settings::default()
            };
            layers.insert(0, layer);
        }
    }
    layers
}

impl Layer {
    /// An entry made absolute: relative to its file, or for a flag to the working directory.
    pub fn locate(&self, entry: &Sourced<PathBuf>, host: &Host) -> Result<PathBuf> {
        let base = self.file.as_deref().and_then(Path::parent).unwrap_or(&host.working_dir);
        Ok(base.join(self.expand(entry, host)?))
    }

    /// The same, except that a file which serves every project can only mean "in each one".
    pub fn locate_restriction(
        &self,
        entry: &Sourced<PathBuf>,
        project: &Project,
        host: &Host,
    ) -> Result<PathBuf> {
        match self.rank {
            Rank::System | Rank::User => Ok(project.root.join(self.expand(entry, host)?)),
            _ => self.locate(entry, host),
        }
    }

    pub fn expand(&self, entry: &Sourced<PathBuf>, host: &Host) -> Result<PathBuf> {
        let Some(text) = entry.value.to_str().filter(|_| self.file.is_some()) else {
            return Ok(entry.value.clone());
        };
        expand(text, host).map_err(|why| match why {
            Unexpandable::Unset(name) => entry
                .error(&format!("${name} is unset or empty, in \"{text}\""), host)
                .hint("set it, or write the path out"),
            Unexpandable::Malformed(hint) => {
                entry.error(&format!("cannot expand \"{text}\""), host).hint(hint)
            }
        })
    }
}

impl<T> Sourced<T> {
    pub fn error(&self, what: &str, host: &Host) -> Error {
        Error::new(format!("{}: {what}", host.describe(&self.source)))
    }
}

impl Sourced<PathBuf> {
    /// A pattern would match nothing, and the rule would be dropped without a word.
    pub fn refuse_pattern(&self, key: &str, path: &Path, host: &Host) -> Result<()> {
        if self.value.to_string_lossy().contains(['*', '?']) && !path.exists() {
            let error = self.error(
                &format!("`{key}` takes paths, not patterns: {}", self.value.display()),
                host,
            );
            return Err(error.hint("list each file, or their folder"));
        }
        Ok(())
    }
}
