//! Restrictions that a fenced command took out of a policy file. They hold until `fenced trust`.
//!
//! A command can change such a file, for example by `git switch`, and nothing inside a fence may
//! widen a later run. Each file's are stored as `held/KEY.json` in the state folder.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::settings::{LimitKeys, Settings, Spell, saved, values};
use super::{Host, NetworkMode, key_of, name_of, profiles};
use crate::error::{Error, Result};
use crate::rules::{Cap, Endpoint, Source, Sourced};
use crate::sys::state;
use crate::text;

const VERSION: u32 = 1;
/// A key of a `[profile.NAME]` table is stored as `profile.NAME.KEY`.
const IN_TABLE: &str = "profile.";
const ONLY_HOSTS: &str = "only the hosts";
const ONLY_READABLE: &str = "only the readable paths";

/// A key, and one of its values as the file spells it.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Restrictions(BTreeSet<(String, String)>);

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    restrictions: Restrictions,
}

impl Restrictions {
    pub(super) fn of(settings: &Settings) -> Self {
        let mut all = BTreeSet::new();
        let mut add = |key: &str, values: Vec<String>| {
            all.extend(values.into_iter().map(|value| (key.to_owned(), value)));
        };
        let paths = |list: &[Sourced<PathBuf>]| {
            list.iter().map(|entry| entry.value.to_string_lossy().into_owned()).collect()
        };
        let profiles = settings.profiles.iter().map(|entry| entry.value.clone());
        add("protect", paths(&settings.protect));
        add("hide", paths(&settings.hide));
        let private: Vec<_> = profiles.filter(|name| profiles::is_private(name)).collect();
        let hides = !(settings.hide.is_empty() && private.is_empty());
        add("profiles", private);
        if hides {
            add(
                ONLY_READABLE,
                Vec::from_iter(serde_json::to_string::<Vec<_>>(&paths(&settings.readable))),
            );
        }
        add("network", steps_up_to(&settings.network));
        // These lists are held as a whole, since adding to one loosens it.
        let hosts: BTreeSet<_> = settings.hosts.iter().map(|entry| entry.value.short()).collect();
        let is_list =
            settings.network.as_ref().is_some_and(|mode| mode.value == NetworkMode::Hosts);
        add(ONLY_HOSTS, Vec::from_iter(is_list.then(|| Vec::from_iter(hosts).join(" "))));
        add("temp", steps_up_to(&settings.temp));
        add("leftovers", steps_up_to(&settings.leftovers));
        add("on_block", steps_up_to(&settings.on_block));
        let if_false = |key: &Option<Sourced<bool>>| {
            key.iter().filter(|key| !key.value).map(|_| "false".to_owned()).collect()
        };
        add("timeout", settings.timeout.iter().map(|limit| limit.value.spell()).collect());
        let LimitKeys { memory, processes, disk, .. } = &settings.limits;
        for (key, cap) in
            [("limits.memory", memory), ("limits.processes", processes), ("limits.disk", disk)]
        {
            add(
                key,
                cap.iter()
                    .filter(|cap| cap.value < Cap::Auto)
                    .map(|cap| cap.value.spell())
                    .collect(),
            );
        }
        add("best_effort", if_false(&settings.best_effort));
        add("learn", if_false(&settings.learn));
        add("default_profiles", if_false(&settings.default_profiles));
        for (name, table) in &settings.tables {
            all.extend(Self::of(table).in_table(name).0);
        }
        Self(all)
    }

    pub(super) fn in_table(self, name: &str) -> Self {
        Self(
            self.0
                .into_iter()
                .map(|(key, value)| (format!("{IN_TABLE}{name}.{key}"), value))
                .collect(),
        )
    }

    /// Keeps a trusted ref at a commit.
    pub(super) fn of_ref(name: &str, commit: &str) -> Self {
        Self([(format!("{name} at"), commit.to_owned())].into())
    }

    pub(super) fn commit_of(&self, name: &str) -> Option<String> {
        self.0
            .iter()
            .find(|(key, _)| key.strip_suffix(" at") == Some(name))
            .map(|(_, commit)| commit.clone())
    }

    /// Those of a file as it is now. One that is missing or broken has none.
    pub fn in_file(file: &Path) -> Self {
        Settings::read(file).ok().flatten().as_ref().map(Self::of).unwrap_or_default()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn without(&self, other: &Self) -> Self {
        Self(&self.0 - &other.0)
    }

    pub fn spelled(&self) -> impl Iterator<Item = String> {
        // Beside a `hide` that has gone too, its exceptions go without saying.
        let is_news = |key: &str| {
            key != ONLY_READABLE || self.0.iter().all(|(key, _)| key != "hide" && key != "profiles")
        };
        self.0
            .iter()
            .filter(move |(key, _)| is_news(key))
            .map(|(key, value)| format!("{key} {value}"))
    }

    /// "protect .env and 2 more".
    pub fn summary(&self) -> String {
        let first = self.spelled().next().map(|first| text::shorten(&first, 70));
        let more = Some(self.spelled().skip(1).count())
            .filter(|&more| more > 0)
            .map(|more| format!(" and {more} more"));
        first.into_iter().chain(more).collect()
    }

    pub(super) fn settings(&self, file: &Path) -> Settings {
        let source = Source::Held(file.to_owned());
        // A later list may have been written by a command, so only what all of them have counts.
        let lists = self.list(ONLY_HOSTS, &source, |list| {
            Some(list.split(' ').filter_map(|at| Endpoint::parse(at).ok()).collect::<BTreeSet<_>>())
        });
        let hosts = lists.into_iter().map(|list| list.value).reduce(|one, other| &one & &other);
        let implied =
            hosts.as_ref().map(|_| Sourced { value: NetworkMode::Hosts, source: source.clone() });
        let lists = self.list(ONLY_READABLE, &source, |list| {
            serde_json::from_str::<BTreeSet<PathBuf>>(list).ok()
        });
        let readable = lists.into_iter().map(|list| list.value).reduce(|one, other| &one & &other);
        let mut tables: BTreeMap<&str, Self> = BTreeMap::new();
        for (key, value) in &self.0 {
            if let Some((name, key)) = key.strip_prefix(IN_TABLE).and_then(|at| at.split_once('.'))
            {
                tables.entry(name).or_default().0.insert((key.to_owned(), value.clone()));
            }
        }
        let timeouts = self.list("timeout", &source, |text| values::duration(text).ok());
        let lowest = |key| {
            let caps = self.list(key, &source, |text| text.parse().ok().map(Cap::At));
            caps.into_iter().min_by_key(|cap| cap.value)
        };
        Settings {
            limits: LimitKeys {
                memory: lowest("limits.memory"),
                processes: lowest("limits.processes"),
                disk: lowest("limits.disk"),
                runaway_delete: None,
            },
            tables: tables
                .iter()
                .map(|(name, own)| ((*name).to_owned(), own.settings(file)))
                .collect(),
            timeout: timeouts.into_iter().min_by_key(|limit| limit.value),
            earlier_readable: readable.map(Vec::from_iter),
            network: self.strictest("network", &source).or(implied),
            hosts: hosts
                .into_iter()
                .flatten()
                .map(|value| Sourced { value, source: source.clone() })
                .collect(),
            protect: self.list("protect", &source, |path| Some(path.into())),
            hide: self.list("hide", &source, |path| Some(path.into())),
            profiles: self.list("profiles", &source, |name| Some(name.to_owned())),
            temp: self.strictest("temp", &source),
            leftovers: self.strictest("leftovers", &source),
            on_block: self.strictest("on_block", &source),
            best_effort: self.list("best_effort", &source, |_| Some(false)).pop(),
            learn: self.list("learn", &source, |_| Some(false)).pop(),
            default_profiles: self.list("default_profiles", &source, |_| Some(false)).pop(),
            ..Settings::default()
        }
    }

    fn list<T>(&self, key: &str, source: &Source, read: fn(&str) -> Option<T>) -> Vec<Sourced<T>> {
        let values = self.0.iter().filter(|(at, _)| at == key).filter_map(|(_, value)| read(value));
        values.map(|value| Sourced { value, source: source.clone() }).collect()
    }

    fn strictest<T: ValueEnum + Ord + Copy>(
        &self,
        key: &str,
        source: &Source,
    ) -> Option<Sourced<T>> {
        let values = self.list(key, source, |name| T::from_str(name, false).ok());
        values.into_iter().max_by_key(|entry| entry.value)
    }
}

/// A strict value includes the looser ones, and the loosest restricts nothing.
fn steps_up_to<T: ValueEnum + Ord>(asked: &Option<Sourced<T>>) -> Vec<String> {
    let is_included = |step: &&T| asked.as_ref().is_some_and(|asked| **step <= asked.value);
    T::value_variants().iter().skip(1).filter(is_included).map(name_of).collect()
}

/// What is held for a policy file.
pub fn read(file: &Path, host: &Host) -> Result<Restrictions> {
    let Some(path) = stored_at(file, host).filter(|path| path.exists()) else {
        return Ok(Restrictions::default());
    };
    let stored = serde_json::from_str::<Stored>(&saved::read(&path)?.unwrap_or_default());
    stored
        .ok()
        .filter(|stored| stored.version == VERSION)
        .map(|stored| stored.restrictions)
        .ok_or_else(|| {
            Error::new(format!(
                "cannot use {}: it is damaged, or a newer fenced wrote it",
                path.display()
            ))
            .hint(format!("check {}, and then run `fenced trust`", host.show(file)))
        })
}

pub fn add(file: &Path, more: &Restrictions, host: &Host) -> io::Result<()> {
    let path = stored_at(file, host).ok_or_else(|| io::Error::other("there is no HOME"))?;
    let restrictions = Restrictions(&read(file, host).unwrap_or_default().0 | &more.0);
    state::create_dir(path.parent().unwrap_or(&path))?;
    state::replace(&path, serde_json::to_vec(&Stored { version: VERSION, restrictions })?)
}

pub fn release(file: &Path, host: &Host) -> io::Result<()> {
    stored_at(file, host)
        .filter(|path| path.exists())
        .map_or(Ok(()), |path| state::remove_file(&path))
}

pub fn exists(file: &Path, host: &Host) -> bool {
    stored_at(file, host).is_some_and(|path| path.exists())
}

fn stored_at(file: &Path, host: &Host) -> Option<PathBuf> {
    Some(host.state_folder()?.join(format!("held/{}.json", key_of(file))))
}
