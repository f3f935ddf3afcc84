//! Parses a policy file. Every error names the file, the line, and what was probably meant.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeString, DeTable, DeValue};

use super::nearest;
use super::saved;
use super::values::{
    CheckedValue, Choice, CountCap, GuardSwitch, List, OnePath, RootSwitch, SizeCap, ValueKind,
};
use super::{GuardKeys, LimitKeys, Settings, UndoKeys};
use crate::config::{GuardRule, Leftovers, NetworkMode, OnBlock, TempMode, UndoMethod};
use crate::error::{Error, Result};
use crate::rules::{Endpoint, Source, Sourced};
use crate::text;

#[rustfmt::skip]
const KEYS: [&str; 30] = [
    "profiles", "writable", "protect", "unprotect", "sockets", "hide", "readable", "empty", "keep_env", "network",
    "hosts", "noise", "audit", "temp", "leftovers", "on_block", "timeout", "report", "quiet", "kernel_only", "best_effort",
    "learn", "default_profiles", "limits", "undo", "guard", "trust_ref", "root", "locked", "profile",
];
/// The last four keys are about a file as a whole.
const KEYS_IN_PROFILE: &[&str] = KEYS.split_at(KEYS.len() - 4).0;
/// These never allow more, so there is nothing to lock.
const UNLOCKABLE: [&str; 5] = ["protect", "hide", "learn", "default_profiles", "guard"];
const TABLES: [(&str, &[&str]); 3] = [
    ("limits", &["memory", "processes", "disk", "runaway_delete"]),
    ("undo", &["enabled", "method", "skip", "max_file_size", "max_size", "max_age"]),
    ("guard", &["off", "messages"]),
];
const FLAGS_ONLY: [&str; 2] = ["policy", "trust"];

type One<T> = Option<Spanned<CheckedValue<T>>>;
type Many<T> = Option<Spanned<List<T>>>;

#[derive(Deserialize)]
struct Document {
    profiles: Many<String>,
    writable: Many<PathBuf>,
    protect: Many<PathBuf>,
    unprotect: Many<PathBuf>,
    sockets: Many<PathBuf>,
    hide: Many<PathBuf>,
    readable: Many<PathBuf>,
    empty: Many<PathBuf>,
    keep_env: Many<String>,
    hosts: Many<Endpoint>,
    noise: Many<PathBuf>,
    audit: One<bool>,
    trust_ref: One<String>,
    network: One<Choice<NetworkMode>>,
    temp: One<Choice<TempMode>>,
    leftovers: One<Choice<Leftovers>>,
    on_block: One<Choice<OnBlock>>,
    timeout: One<Duration>,
    report: One<OnePath>,
    quiet: One<bool>,
    kernel_only: One<bool>,
    best_effort: One<bool>,
    root: One<RootSwitch>,
    locked: Many<String>,
    #[serde(default)]
    profile: BTreeMap<String, Document>,
    learn: One<bool>,
    default_profiles: One<bool>,
    #[serde(default)]
    limits: LimitTable,
    #[serde(default)]
    undo: UndoTable,
    #[serde(default)]
    guard: GuardTable,
}

#[derive(Default, Deserialize)]
struct LimitTable {
    memory: One<SizeCap>,
    processes: One<CountCap>,
    disk: One<SizeCap>,
    runaway_delete: One<GuardSwitch>,
}

#[derive(Default, Deserialize)]
struct UndoTable {
    enabled: One<bool>,
    method: One<Choice<UndoMethod>>,
    skip: Many<PathBuf>,
    max_file_size: One<u64>,
    max_size: One<u64>,
    max_age: One<Duration>,
}

#[derive(Default, Deserialize)]
struct GuardTable {
    off: Many<Choice<GuardRule>>,
    messages: Many<String>,
}

pub fn parse(text: &str, path: &Path) -> Result<Settings> {
    let file = File { path, line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect() };
    let table = DeTable::parse(text).map_err(|error| file.syntax_error(&error, text))?;
    let mut keys = Vec::new();
    file.list_keys(table.get_ref(), &KEYS, &mut keys)?;
    let document = Document::deserialize(toml::de::Deserializer::from(table)).map_err(|error| {
        let span = error.span().unwrap_or_default();
        // The span of a table starts at its bracket, just before its key.
        let key =
            keys.iter().filter(|(start, _)| *start <= span.start + 1).max().map_or("", |at| at.1);
        match error.message().split_once('\n') {
            Some((what, hint)) => file.error(&span, &format!("`{key}` {what}")).hint(hint),
            None => file.error(&span, &format!("`{key}`: {}", error.message())),
        }
    })?;
    let settings = file.settings(document);
    let lockable: Vec<_> = KEYS_IN_PROFILE.iter().filter(|key| !UNLOCKABLE.contains(key)).collect();
    if let Some(key) = settings.locked.iter().find(|key| !lockable.contains(&&&*key.value)) {
        let place = key.source.describe(|path| path.display().to_string());
        let what = format!("{place}: `locked` cannot have \"{}\"", text::shorten(&key.value, 60));
        return Err(Error::new(what).hint(nearest(&key.value, &lockable)));
    }
    Ok(settings)
}

struct File<'a> {
    path: &'a Path,
    line_starts: Vec<usize>,
}

impl File<'_> {
    fn settings(&self, document: Document) -> Settings {
        let Document { limits, undo, guard, .. } = document;
        let implied = document
            .hosts
            .as_ref()
            .map(|list| self.sourced(list.span(), CheckedValue::<Choice<_>>(NetworkMode::Hosts)));
        Settings {
            hosts: self.many(document.hosts),
            noise: self.many(document.noise),
            audit: self.one(document.audit),
            trust_ref: self.one(document.trust_ref),
            is_network_implied: document.network.is_none(),
            network: self.one(document.network).or(implied),
            profiles: self.many(document.profiles),
            writable: self.many(document.writable),
            protect: self.many(document.protect),
            unprotect: self.many(document.unprotect),
            sockets: self.many(document.sockets),
            hide: self.many(document.hide),
            readable: self.many(document.readable),
            earlier_readable: None,
            empty: self.many(document.empty),
            keep_env: self.many(document.keep_env),
            temp: self.one(document.temp),
            leftovers: self.one(document.leftovers),
            on_block: self.one(document.on_block),
            timeout: self.one(document.timeout),
            report: self.one(document.report),
            quiet: self.one(document.quiet),
            kernel_only: self.one(document.kernel_only),
            root: self.one(document.root),
            locked: self.many(document.locked),
            tables: document
                .profile
                .into_iter()
                .map(|(name, table)| (name, self.settings(table)))
                .collect(),
            best_effort: self.one(document.best_effort),
            learn: self.one(document.learn),
            default_profiles: self.one(document.default_profiles),
            limits: LimitKeys {
                memory: self.one(limits.memory),
                processes: self.one(limits.processes),
                disk: self.one(limits.disk),
                runaway_delete: self.one(limits.runaway_delete),
            },
            undo: UndoKeys {
                enabled: self.one(undo.enabled),
                method: self.one(undo.method),
                skip: self.many(undo.skip),
                max_file_size: self.one(undo.max_file_size),
                max_size: self.one(undo.max_size),
                max_age: self.one(undo.max_age),
            },
            guard: GuardKeys { off: self.many(guard.off), messages: self.many(guard.messages) },
        }
    }

    /// Notes where each key starts. Unknown ones are caught here, since serde could not suggest a fix.
    fn list_keys(
        &self,
        table: &DeTable,
        valid: &[&'static str],
        keys: &mut Vec<(usize, &'static str)>,
    ) -> Result<()> {
        for (key, value) in table {
            let Some(name) = valid.iter().find(|name| key.get_ref() == *name) else {
                return Err(self.unknown(key.get_ref(), &key.span(), valid));
            };
            keys.push((key.span().start, name));
            if *name == "profile" {
                self.list_profiles(key, value, keys)?;
            }
            match (TABLES.iter().find(|(table, _)| table == name), value.get_ref().as_table()) {
                (Some((_, valid)), Some(table)) => self.list_keys(table, valid, keys)?,
                (Some((_, valid)), None) => {
                    let what =
                        format!("`{name}` has the wrong type: {}", value.get_ref().type_str());
                    let hint = format!("it takes a table: [{name}], then {}", valid.join(", "));
                    return Err(self.error(&key.span(), &what).hint(hint));
                }
                (None, _) => {}
            }
        }
        Ok(())
    }

    fn list_profiles(
        &self,
        key: &Spanned<DeString>,
        value: &Spanned<DeValue>,
        keys: &mut Vec<(usize, &'static str)>,
    ) -> Result<()> {
        let not_a_table = |span: &Range<usize>| {
            self.error(span, "`profile` takes tables, such as [profile.install]")
                .hint("to add a profile, write `profiles = [\"NAME\"]`")
        };
        for (name, table) in value.get_ref().as_table().ok_or_else(|| not_a_table(&key.span()))? {
            let table = table.get_ref().as_table().ok_or_else(|| not_a_table(&name.span()))?;
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
            if name.get_ref().is_empty() || !name.get_ref().bytes().all(is_plain) {
                let error = self.error(&name.span(), "that is no name for a profile");
                return Err(error.hint("use only letters, digits, `-` and `_`"));
            }
            self.list_keys(table, KEYS_IN_PROFILE, keys)?;
        }
        Ok(())
    }

    fn one<T: ValueKind>(&self, value: One<T>) -> Option<Sourced<T::Output>> {
        value.map(|value| self.sourced(value.span(), value.into_inner()))
    }

    fn many<T: ValueKind>(&self, list: Many<T>) -> Vec<Sourced<T::Output>> {
        match list.map(|list| (list.span(), list.into_inner())) {
            None => Vec::new(),
            Some((span, List::Single(value))) => vec![self.sourced(span, value)],
            Some((_, List::Items(items))) => {
                items.into_iter().flat_map(|at| self.one(Some(at))).collect()
            }
        }
    }

    fn sourced<T: ValueKind>(
        &self,
        span: Range<usize>,
        value: CheckedValue<T>,
    ) -> Sourced<T::Output> {
        Sourced { value: value.0, source: Source::File(self.path.to_owned(), self.line(&span)) }
    }

    fn syntax_error(&self, error: &toml::de::Error, text: &str) -> Error {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(self.line(&span) - 1).unwrap_or_default();
        self.error(&span, error.message()).hint(if line.contains(['“', '”', '‘', '’']) {
            "use straight quotes: \"...\"".to_owned()
        } else if line.contains(|at: char| at.is_whitespace() && !at.is_ascii()) {
            "that line has a no-break space or the like; type a plain one".to_owned()
        } else if self.path.is_symlink() {
            // A fenced command may have linked it to a hidden file, to have that printed.
            "it is a link; check the file that it leads to".to_owned()
        } else {
            format!("that line reads: {}", text::shorten(line.trim(), 100))
        })
    }

    fn unknown(&self, key: &str, span: &Range<usize>, valid: &[&str]) -> Error {
        if KEYS.contains(&key) {
            let error = self.error(span, &format!("`{key}` does not belong in this table"));
            return error.hint("move it above the line with the table's name");
        }
        let error = self.error(span, &format!("unknown key `{}`", text::shorten(key, 60)));
        if FLAGS_ONLY.contains(&key) {
            return error.hint(format!("that is only a flag: --{}", key.replace('_', "-")));
        }
        error.hint(nearest(key, valid))
    }

    fn error(&self, span: &Range<usize>, what: &str) -> Error {
        Error::new(format!("{}:{}: {what}", self.path.display(), self.line(span)))
    }

    fn line(&self, span: &Range<usize>) -> usize {
        self.line_starts.partition_point(|&start| start <= span.start) + 1
    }
}

impl Settings {
    /// `None` if there is no such file.
    pub fn read(path: &Path) -> crate::error::Result<Option<Self>> {
        saved::read(path)?.map(|text| parse(&text, path)).transpose()
    }
}
