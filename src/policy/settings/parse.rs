//! Parses a policy file. Every error names the file, the line, and what was probably meant.

use std::ops::Range;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::amounts::{duration, size};
use super::{GuardSettings, Settings, Sourced, UndoSettings};
use crate::error::{Error, Result};
use crate::policy::{Source, name_of};
use crate::text;

const KEYS: [&str; 12] = [
    "profiles",
    "writable",
    "protect",
    "unprotect",
    "sockets",
    "hide",
    "temp",
    "leftovers",
    "on_block",
    "best_effort",
    "undo",
    "guard",
];
const FLAGS_ONLY: [&str; 6] = ["kernel_only", "quiet", "report", "root", "timeout", "trust"];
const UNDO_KEYS: [&str; 5] = ["enabled", "skip", "max_file_size", "max_size", "max_age"];

struct File<'a> {
    path: &'a Path,
    line_starts: Vec<usize>,
}

pub fn parse(text: &str, path: &Path) -> Result<Settings> {
    let file = File { path, line_starts: text.match_indices('\n').map(|(at, _)| at + 1).collect() };
    let table = DeTable::parse(text).map_err(|error| {
        let span = error.span().unwrap_or_default();
        let line = text.lines().nth(file.line(&span) - 1).unwrap_or_default();
        let error = file.error(&span, error.message());
        if line.contains(['“', '”', '‘', '’']) {
            return error.hint("use straight quotes: \"...\"");
        }
        if line.contains(|character: char| character.is_whitespace() && !character.is_ascii()) {
            return error.hint("that line has a no-break space or the like; type a plain one");
        }
        error.hint(format!("that line reads: {}", text::shorten(line.trim(), 100)))
    })?;
    let mut settings = Settings::default();
    for (key, value) in table.get_ref() {
        let name: &str = key.get_ref();
        match name {
            "profiles" => settings.profiles = file.list(name, value)?,
            "writable" => settings.writable = file.list::<PathBuf>(name, value)?,
            "protect" => settings.protect = file.list(name, value)?,
            "unprotect" => settings.unprotect = file.list(name, value)?,
            "sockets" => settings.sockets = file.list(name, value)?,
            "hide" => settings.hide = file.list(name, value)?,
            "temp" => settings.temp = Some(file.choice(name, value)?),
            "leftovers" => settings.leftovers = Some(file.choice(name, value)?),
            "on_block" => settings.on_block = Some(file.choice(name, value)?),
            "best_effort" => settings.best_effort = Some(file.switch(name, value)?),
            "guard" => settings.guard = file.guard(value)?,
            "undo" => settings.undo = file.undo(value)?,
            _ => return Err(file.unknown(name, &key.span(), &KEYS)),
        }
    }
    Ok(settings)
}

/// A hint that names the closest of the valid names, and then all of them.
pub fn nearest(word: &str, valid: &[impl AsRef<str>]) -> String {
    let names: Vec<&str> = valid.iter().map(AsRef::as_ref).collect();
    let guess = closest(word, &names).map(|name| format!("did you mean `{name}`? "));
    format!("{}Valid: {}", guess.unwrap_or_default(), names.join(", "))
}

/// The name that `word` could be a slip for.
pub fn closest<'a>(word: &str, names: &[&'a str]) -> Option<&'a str> {
    let word = text::shorten(word, 60).to_lowercase();
    let rated = names.iter().map(|name| (strsim::jaro_winkler(&word, name), *name));
    let (likeness, name) = rated.max_by(|one, other| one.0.total_cmp(&other.0))?;
    (likeness > 0.8).then_some(name)
}

/// A single value counts as a list of one.
fn items<'a>(value: &'a Spanned<DeValue<'a>>) -> &'a [Spanned<DeValue<'a>>] {
    value.get_ref().as_array().map_or(std::slice::from_ref(value), |items| items)
}

impl File<'_> {
    fn undo(&self, value: &Spanned<DeValue>) -> Result<UndoSettings> {
        let not_a_table =
            || self.wrong_type("undo", value, "a table: [undo], then enabled = false");
        let mut undo = UndoSettings::default();
        for (key, value) in value.get_ref().as_table().ok_or_else(not_a_table)? {
            let name: &str = key.get_ref();
            match name {
                "enabled" => undo.enabled = Some(self.switch(name, value)?),
                "skip" => undo.skip = self.list(name, value)?,
                "max_file_size" => undo.max_file_size = Some(self.amount(name, value, size)?),
                "max_size" => undo.max_size = Some(self.amount(name, value, size)?),
                "max_age" if value.get_ref().as_str().is_none() => {
                    return Err(self.wrong_type(
                        name,
                        value,
                        "a string with a unit, such as \"7d\"",
                    ));
                }
                "max_age" => undo.max_age = Some(self.amount(name, value, duration)?),
                _ => return Err(self.unknown(name, &key.span(), &UNDO_KEYS)),
            }
        }
        Ok(undo)
    }

    fn guard(&self, value: &Spanned<DeValue>) -> Result<GuardSettings> {
        let not_a_table = || self.wrong_type("guard", value, "a table: [guard], then its keys");
        let mut guard = GuardSettings::default();
        for (key, value) in value.get_ref().as_table().ok_or_else(not_a_table)? {
            match &**key.get_ref() {
                "off" => {
                    guard.off = items(value)
                        .iter()
                        .map(|rule| self.choice("off", rule))
                        .collect::<Result<_>>()?
                }
                "messages" => guard.messages = self.list("messages", value)?,
                name => return Err(self.unknown(name, &key.span(), &["off", "messages"])),
            }
        }
        Ok(guard)
    }

    fn switch(&self, key: &str, value: &Spanned<DeValue>) -> Result<Sourced<bool>> {
        let wrong = || self.wrong_type(key, value, "true or false");
        Ok(self.sourced(value.get_ref().as_bool().ok_or_else(wrong)?, value))
    }

    fn amount<T>(
        &self,
        key: &str,
        value: &Spanned<DeValue>,
        read: fn(&str) -> std::result::Result<T, String>,
    ) -> Result<T> {
        let text = match value.get_ref() {
            DeValue::String(text) => text,
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            _ => return Err(self.wrong_type(key, value, "a string, such as \"500MB\"")),
        };
        let invalid = format!("`{key}` cannot be \"{}\"", text::shorten(text, 60));
        read(text).map_err(|hint| self.error(&value.span(), &invalid).hint(hint))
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

    fn list<T: From<String>>(
        &self,
        key: &str,
        value: &Spanned<DeValue>,
    ) -> Result<Vec<Sourced<T>>> {
        let entry = |item: &Spanned<DeValue>| match item.get_ref().as_str() {
            Some("") => Err(self
                .error(&item.span(), &format!("`{key}` has an empty entry"))
                .hint("remove it")),
            Some(text) => Ok(self.sourced(text.to_owned().into(), item)),
            None => Err(self.wrong_type(key, item, "a list of strings, such as [\"a\", \"b\"]")),
        };
        items(value).iter().map(entry).collect()
    }

    fn choice<T: ValueEnum>(&self, key: &str, value: &Spanned<DeValue>) -> Result<Sourced<T>> {
        let valid: Vec<_> = T::value_variants().iter().map(name_of).collect();
        let Some(word) = value.get_ref().as_str() else {
            return Err(self.wrong_type(
                key,
                value,
                &format!("one of \"{}\"", valid.join("\", \"")),
            ));
        };
        let chosen = T::from_str(word, false).map_err(|_| {
            let error = self.error(
                &value.span(),
                &format!("`{key}` cannot be \"{}\"", text::shorten(word, 60)),
            );
            error.hint(nearest(word, &valid))
        })?;
        Ok(self.sourced(chosen, value))
    }

    fn sourced<T>(&self, value: T, at: &Spanned<DeValue>) -> Sourced<T> {
        Sourced { value, source: Source::File(self.path.to_owned(), self.line(&at.span())) }
    }

    fn wrong_type(&self, key: &str, value: &Spanned<DeValue>, expected: &str) -> Error {
        let found = value.get_ref().type_str();
        self.error(&value.span(), &format!("`{key}` has the wrong type: {found}"))
            .hint(format!("it takes {expected}"))
    }

    fn error(&self, span: &Range<usize>, what: &str) -> Error {
        Error::new(format!("{}:{}: {what}", self.path.display(), self.line(span)))
    }

    fn line(&self, span: &Range<usize>) -> usize {
        self.line_starts.partition_point(|&start| start <= span.start) + 1
    }
}
